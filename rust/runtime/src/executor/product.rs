//! A matrix product instruction, bound to its strategy.

use anabranch_core::ir::{Axis, DType, Expr, View};
use anabranch_core::plan::Body;

use super::launch;
use super::tables::{Pointer, Tables};
use crate::matmul::{BatchAxis, Element, Product, Shape, Weights};
use crate::pool::{Seat, Stopped};

pub struct MatMul {
    sizes: Sizes,
    operands: [Pointer; 3],
    /// Multiply-adds, if they are known before the run.
    pub points: i64,
}

enum Sizes {
    Fixed(Product, Option<Box<Weights>>),
    /// The strategy is chosen afresh for each run.
    Varying(Box<[View; 3]>),
}

impl MatMul {
    pub fn new(body: &Body, views: &[View; 3]) -> Self {
        let operands = views.each_ref().map(|view| Pointer::new(body, &view.into()));
        if !views.iter().all(View::has_fixed_layout) {
            return Self { sizes: Sizes::Varying(Box::new(views.clone())), operands, points: 0 };
        }
        let shape = product_shape(views, Expr::constant_term);
        Self { operands, points: points(&shape), sizes: Sizes::Fixed(Product::new(shape), None) }
    }

    /// # Safety
    ///
    /// As for `Executable::pack_weights`.
    pub unsafe fn pack_weights(&mut self, constants: &[Option<usize>]) {
        if let Sizes::Fixed(product, weights) = &mut self.sizes
            && let Some(b) = self.operands[1].within(constants)
        {
            // SAFETY: by the caller's promise.
            *weights = unsafe { Weights::new(product, b as *const u8) }.map(Box::new);
        }
    }

    /// Returns the multiply-adds that `points` does not count.
    ///
    /// # Safety
    ///
    /// As for `Executable::run`.
    #[inline]
    pub unsafe fn run(&self, tables: &Tables, seat: &Seat) -> Result<i64, Stopped> {
        let [a, b, c] = self.operands.each_ref().map(|pointer| tables.resolve(pointer));
        // SAFETY: the caller vouches for the memory. Placement checked the layouts, and `c` was
        // isolated from both inputs.
        let run = |(it, b): (&Product, _)| unsafe { it.run(a as *const u8, b, c as *mut u8, seat) };
        let views = match &self.sizes {
            Sizes::Fixed(product, weights) => {
                let packed = match weights {
                    Some(it) => it.pack(seat)?.map(|b| (&it.product, b)),
                    None => None,
                };
                return run(packed.unwrap_or((product, b as *const u8))).map(|()| 0);
            }
            Sizes::Varying(views) => views,
        };
        let shape = product_shape(views, |extent| tables.evaluate(extent));
        let points = points(&shape);
        if points == 0 {
            // SAFETY: as above.
            unsafe { clear(c, &views[2].axes, views[2].dtype, tables) };
            return Ok(0);
        }
        run((&Product::new(shape), b as *const u8)).map(|()| points)
    }
}

fn points(shape: &Shape) -> i64 {
    let extents = shape.batch.iter().map(|axis| axis.extent).chain([shape.m, shape.n, shape.k]);
    launch::points(extents.map(|extent| extent as i64))
}

/// Stores the result of a product without terms.
///
/// # Safety
///
/// The elements must be writable.
unsafe fn clear(address: usize, axes: &[Axis], dtype: DType, tables: &Tables) {
    // SAFETY: by the caller's promise.
    unsafe {
        let Some((axis, inner)) = axes.split_first() else {
            return (address as *mut u8).write_bytes(0, dtype.size() as usize);
        };
        for index in 0..tables.evaluate(&axis.extent) {
            let distance = index * axis.stride.constant_term();
            clear(address.wrapping_add_signed(distance as isize), inner, dtype, tables);
        }
    }
}

pub fn element(dtype: DType) -> Element {
    match dtype {
        DType::Float32 => Element::F32,
        DType::Float64 => Element::F64,
        DType::Complex64 => Element::C64,
        DType::Complex128 => Element::C128,
        _ => unreachable!("placement leaves other dtypes to the reference engine"),
    }
}

pub fn product_shape(views: &[View; 3], evaluate: impl Fn(&Expr) -> i64) -> Shape {
    let dtype = views[2].dtype;
    let stride = |operand: usize, axis: usize| {
        (views[operand].axes[axis].stride.constant_term() / dtype.size()) as isize
    };
    let extent = |operand: usize, axis: usize| evaluate(&views[operand].axes[axis].extent) as usize;
    let rows = views[2].axes.len() - 2;
    let batch = (0..rows)
        .map(|axis| BatchAxis {
            extent: extent(2, axis),
            strides: [0, 1, 2].map(|operand| stride(operand, axis)),
        })
        .collect();
    let [a, b, c] = [0, 1, 2].map(|operand| [stride(operand, rows), stride(operand, rows + 1)]);
    Shape {
        element: element(dtype),
        batch,
        m: extent(2, rows),
        n: extent(2, rows + 1),
        k: extent(0, rows + 1),
        a,
        b,
        c,
    }
}
