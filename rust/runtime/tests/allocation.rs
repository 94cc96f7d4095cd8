//! A repeated job, product or plan allocates nothing.

mod plans;

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use anabranch_runtime::matmul::{Element, Product, Shape};
use anabranch_runtime::pool::Seat;
use plans::*;

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: every request goes unchanged to the system allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's contract is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's contract is the same.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn assert_repeats_without_allocating(mut action: impl FnMut()) {
    action();
    let before = ALLOCATIONS.get();
    (0..10).for_each(|_| action());
    assert_eq!(ALLOCATIONS.get(), before);
}

/// One test, because a call that finds the pool taken works alone.
#[test]
fn jobs_streams_and_loops_allocate_nothing() {
    assert_repeats_without_allocating(|| Seat::new(3).run(3, 10, &|_| ()).unwrap());
    let pair = || [vec![tasks(4, |_| ()), record(0)], vec![wait(0), kernel(|| ()), host(0)]];
    let looping = || vec![repeat(0, 20, body(pair()))];
    for plan in [body([looping()]), body(pair().into_iter().chain([looping()]))] {
        for threads in [1, 3] {
            let mut bound = Bound::new(plan.clone());
            assert_repeats_without_allocating(|| bound.run(threads).unwrap());
        }
    }
}

#[test]
fn products_allocate_nothing() {
    for [m, n, k] in [[3, 3, 3], [1, 300, 500], [300, 1, 500], [70, 90, 300], [9, 9, 5000]] {
        let (a, b, mut c) = (vec![1.0; m * k], vec![1.0; k * n], vec![0.0f64; m * n]);
        let (element, rows) = (Element::F64, [n as isize, 1]);
        let product = Product::new(Shape {
            element,
            batch: vec![],
            m,
            n,
            k,
            a: [1, m as isize],
            b: rows,
            c: rows,
        });
        assert_repeats_without_allocating(|| {
            // SAFETY: the vectors have the shape's sizes.
            unsafe {
                product.run(
                    a.as_ptr().cast(),
                    b.as_ptr().cast(),
                    c.as_mut_ptr().cast(),
                    &Seat::new(1),
                )
            }
            .unwrap();
        });
    }
}
