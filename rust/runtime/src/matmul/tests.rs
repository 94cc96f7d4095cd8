//! Every strategy against the definition of a product.
//!
//! Operands are small integers, so that any order of summation gives exactly the same answer. The
//! memory around their elements holds NaN, so that a stray read or write shows.

use pulp::bytemuck::cast_slice;

use super::strategy::Kernel;
use super::*;

trait Sample: Scalar + PartialEq + std::fmt::Debug {
    const ELEMENT: Element;

    fn from_parts(real: f64, imaginary: f64) -> Self;
    fn has_nan(self) -> bool;
}

macro_rules! sample {
    ($type:ty, $element:ident, $from_parts:expr) => {
        impl Sample for $type {
            const ELEMENT: Element = Element::$element;

            fn from_parts(real: f64, imaginary: f64) -> Self {
                $from_parts(real, imaginary)
            }
            fn has_nan(self) -> bool {
                self.is_nan()
            }
        }
    };
}

sample!(f32, F32, |real, _| real as f32);
sample!(f64, F64, |real, _| real);
sample!(c32, C64, |real, imaginary| c32::new(real as f32, imaginary as f32));
sample!(c64, C128, c64::new);

macro_rules! for_each_element {
    ($function:ident($($argument:expr),*)) => {{
        $function::<f32>($($argument),*);
        $function::<f64>($($argument),*);
        $function::<c32>($($argument),*);
        $function::<c64>($($argument),*);
    }};
}

struct Random(u64);

impl Random {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % bound
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    fn strides(&mut self, rows: usize, columns: usize) -> [isize; 2] {
        let (rows, columns) = (rows as isize, columns as isize);
        let mut strides = self.pick(&[
            [columns, 1],
            [1, rows],
            [columns + 3, 1],
            [1, rows + 5],
            [-columns, 1],
            [1, -rows],
            [2 * columns, -2],
            [3, 3 * rows],
            [0, 1],
            [1, 0],
            [1, 1],
        ]);
        for (stride, extent) in strides.iter_mut().zip([rows, columns]) {
            if extent == 1 {
                *stride = self.pick(&[*stride, 0, 1, -977]);
            }
        }
        strides
    }
}

/// One operand, with a margin on either side.
#[derive(Clone)]
struct Array<T> {
    memory: Vec<T>,
    origin: usize,
    /// Where each element lies in `memory`, in the order batch, row, column.
    places: Vec<usize>,
}

impl<T: Sample> Array<T> {
    fn of_nan(shape: &Shape, operand: usize) -> Self {
        const MARGIN: isize = 70;
        let &Shape { m, n, k, a, b, c, .. } = shape;
        let (extents, strides) = [([m, k], a), ([k, n], b), ([m, n], c)][operand];
        let batch = shape.batch.iter().map(|axis| (axis.extent, axis.strides[operand]));
        let mut offsets = vec![0];
        for (extent, stride) in batch.chain(extents.into_iter().zip(strides)) {
            let along = |start| (0..extent as isize).map(move |index| start + index * stride);
            offsets = offsets.into_iter().flat_map(along).collect();
        }
        let origin = MARGIN - offsets.iter().min().unwrap_or(&0);
        let length = origin + offsets.iter().max().unwrap_or(&0) + MARGIN;
        Array {
            memory: vec![T::from_parts(f64::NAN, f64::NAN); length as usize],
            origin: origin as usize,
            places: offsets.iter().map(|offset| (origin + offset) as usize).collect(),
        }
    }

    fn random(shape: &Shape, operand: usize, scale: f64) -> Self {
        let (mut array, mut random) = (Array::of_nan(shape, operand), Random(operand as u64));
        let mut part = || (random.below(7) as f64 - 3.0) * scale;
        for &place in &array.places {
            array.memory[place] = T::from_parts(part(), part());
        }
        array
    }

    fn start(&self) -> *const u8 {
        self.memory.as_ptr().wrapping_add(self.origin).cast()
    }

    fn values(&self) -> Vec<T> {
        self.places.iter().map(|&place| self.memory[place]).collect()
    }
}

fn run<T: Sample>(
    shape: &Shape,
    arch: Arch,
    a: &Array<T>,
    b: &Array<T>,
    threads: usize,
) -> Array<T> {
    run_product(&product_on::<T>(shape, arch), shape, a, b.start(), threads)
}

fn product_on<T: Sample>(shape: &Shape, arch: Arch) -> Product {
    Product { arch, ..Product::new(Shape { element: T::ELEMENT, ..shape.clone() }) }
}

fn run_product<T: Sample>(
    product: &Product,
    shape: &Shape,
    a: &Array<T>,
    b: *const u8,
    threads: usize,
) -> Array<T> {
    let mut c = Array::<T>::of_nan(shape, 2);
    let target = c.memory.as_mut_ptr().wrapping_add(c.origin).cast();
    // SAFETY: the operands were laid out for this product.
    unsafe { product.run(a.start(), b, target, &Seat::new(threads)) }.unwrap();
    c
}

/// AVX2 where there is something wider.
fn narrower_arch() -> Arch {
    #[cfg(target_arch = "x86_64")]
    if let Some(simd) = pulp::x86::V3::try_new() {
        return Arch::V3(simd);
    }
    Arch::new()
}

fn assert_matches_definition<T: Sample>(shape: &Shape, a: &Array<T>, b: &Array<T>) {
    let &Shape { m, n, k, .. } = shape;
    let (left, right) = (a.values(), b.values());
    let element = |index: usize| {
        let (row, column, item) = (index / n, index % n, index / (m * n));
        let terms = (0..k).map(|step| left[row * k + step] * right[(item * k + step) * n + column]);
        terms.fold(T::zeroed(), T::add)
    };
    let mut expected = Array::<T>::of_nan(shape, 2);
    for (index, &place) in expected.places.iter().enumerate() {
        expected.memory[place] = element(index);
    }
    for (arch, threads) in
        [(Arch::new(), 1), (narrower_arch(), 2), (Arch::new(), 6), (Arch::Scalar, 3)]
    {
        let actual = run(shape, arch, a, b, threads);
        let same = |(&x, &y): (&T, &T)| x == y || (x.has_nan() && y.has_nan());
        let matches = actual.memory.iter().zip(&expected.memory).all(same);
        assert!(matches, "{:?} on {threads} threads, {arch:?}: {shape:?}", T::ELEMENT);
    }
}

fn check<T: Sample>(shape: &Shape) {
    assert_matches_definition::<T>(
        shape,
        &Array::random(shape, 0, 1.0),
        &Array::random(shape, 1, 1.0),
    );
}

fn row_major([m, n, k]: [usize; 3]) -> Shape {
    let rows_of = |columns: usize| [columns as isize, 1];
    Shape {
        element: Element::F64,
        batch: vec![],
        m,
        n,
        k,
        a: rows_of(k),
        b: rows_of(n),
        c: rows_of(n),
    }
}

fn dense_layouts(extents @ [m, _, k]: [usize; 3]) -> impl Iterator<Item = Shape> {
    (0..8).map(move |layout| {
        let dense = row_major(extents);
        let choose = |bit, strides, rows: usize| {
            if layout & bit == 0 { strides } else { [1, rows as isize] }
        };
        Shape {
            a: choose(1, dense.a, m),
            b: choose(2, dense.b, k),
            c: choose(4, dense.c, m),
            ..dense
        }
    })
}

/// `[m, n, k]` that cross each limit of blocking and threading.
const LARGE: [[usize; 3]; 13] = [
    [9001, 3, 3],
    [67, 301, 1030],
    [2051, 19, 9],
    [13, 1100, 40],
    [7, 16, 9001],
    [40, 33, 2100],
    [301, 211, 1],
    [1, 531, 703],
    [703, 1, 531],
    [1, 1, 70001],
    [3, 1, 140003],
    [20011, 1, 3],
    [1, 17000, 9],
];

#[test]
fn random_small_products_of_any_strides() {
    let mut random = Random(1);
    let mut kernels_seen = vec![];
    for _ in 0..3000 {
        let extents @ [m, n, k] = [(); 3].map(|()| {
            let limit = random.pick(&[1, 5, 20, 70]);
            1 + random.below(limit)
        });
        let (rows, columns) = (m as isize, n as isize);
        let c = random.pick(&[[columns, 1], [1, rows], [columns + 1, 1], [2, 2 * rows]]);
        let shape =
            Shape { a: random.strides(m, k), b: random.strides(k, n), c, ..row_major(extents) };
        kernels_seen.push(Product::new(shape.clone()).strategy.kernel);
        for_each_element!(check(&shape));
    }
    for kernel in [Kernel::Plain, Kernel::DotColumns, Kernel::SumRows, Kernel::Blocked] {
        assert!(kernels_seen.contains(&kernel));
    }
}

#[test]
fn large_products_in_every_dense_layout() {
    for shape in LARGE.into_iter().flat_map(dense_layouts) {
        for_each_element!(check(&shape));
    }
}

#[test]
fn large_products_of_any_strides() {
    let mut random = Random(2);
    for extents @ [m, n, k] in LARGE.repeat(4) {
        let shape =
            Shape { a: random.strides(m, k), b: random.strides(k, n), ..row_major(extents) };
        for_each_element!(check(&shape));
    }
}

#[test]
fn batches_with_shared_and_reversed_operands() {
    let mut random = Random(3);
    let extents =
        [[4, 4, 4], [3, 3, 3], [1, 9, 17], [9, 1, 17], [1, 1, 40], [50, 41, 33], [5, 6, 2100]];
    for mut shape in extents.repeat(4).into_iter().flat_map(dense_layouts) {
        let Shape { m, n, k, .. } = shape;
        let mut sizes = [m * k, k * n, m * n].map(|size| size as isize);
        for _ in 0..1 + random.below(2) {
            let extent = random.pick(&[0, 1, 2, 3, 3, if m * n * k < 200 { 50 } else { 5 }]);
            let signs = [random.pick(&[1, 1, 0, -1]), random.pick(&[1, 1, 0, -1]), 1];
            let strides = [0, 1, 2].map(|operand| sizes[operand] * signs[operand]);
            shape.batch.insert(0, BatchAxis { extent, strides });
            sizes = sizes.map(|size| size * extent as isize);
        }
        for_each_element!(check(&shape));
    }
}

#[test]
fn a_stack_times_one_matrix_is_one_product() {
    let batch = vec![BatchAxis { extent: 10, strides: [35, 0, 30] }];
    let product = Product::new(Shape { batch, ..row_major([5, 6, 7]) });
    assert_eq!(product.shape, row_major([50, 6, 7]));
}

#[test]
fn a_matrix_times_its_own_transpose() {
    fn check_aliased<T: Sample>(shape: &Shape) {
        let a = Array::<T>::random(shape, 0, 1.0);
        let b = Array { places: Array::<T>::of_nan(shape, 1).places, ..a.clone() };
        let expected = run(shape, Arch::new(), &a, &b, 1).values();
        assert_matches_definition(shape, &a, &b);
        for threads in [1, 2, 7] {
            assert!(run(shape, Arch::new(), &a, &a, threads).values() == expected, "{shape:?}");
        }
    }
    for [n, k] in [[5, 5], [24, 24], [61, 35], [290, 270], [37, 4200]] {
        for shape in dense_layouts([n, n, k]).filter(|shape| shape.a == [shape.b[1], shape.b[0]]) {
            for_each_element!(check_aliased(&shape));
        }
    }
    check_aliased::<f32>(&Shape { b: [1, 25], ..row_major([2100, 2100, 25]) });
}

#[test]
fn rounding_does_not_depend_on_the_number_of_threads() {
    fn check_bits<T: Sample>(shape: &Shape) {
        let (a, b) = (Array::<T>::random(shape, 0, 0.1), Array::random(shape, 1, 0.37));
        let bits = |threads| {
            cast_slice::<T, u8>(&run(shape, Arch::new(), &a, &b, threads).values()).to_vec()
        };
        let serial = bits(1);
        assert!([2, 3, 20].into_iter().all(|threads| bits(threads) == serial), "{shape:?}");
    }
    for shape in LARGE.into_iter().flat_map(dense_layouts) {
        for_each_element!(check_bits(&shape));
    }
}

#[test]
fn packed_weights_give_the_same_bits() {
    fn check_packed<T: Sample>(shape: &Shape) {
        let (a, b) = (Array::<T>::random(shape, 0, 0.1), Array::random(shape, 1, 0.37));
        for (arch, threads) in [(Arch::new(), 1), (Arch::new(), 3), (narrower_arch(), 2)] {
            // SAFETY: `b` outlives the weights.
            let weights = unsafe { Weights::new(&product_on::<T>(shape, arch), b.start()) };
            let weights = weights.expect("the matrix is large enough");
            let panels = weights.pack(&Seat::new(threads)).unwrap().unwrap();
            let found = run_product(&weights.product, shape, &a, panels, threads);
            let expected = run(shape, arch, &a, &b, 1);
            let same = cast_slice::<T, u8>(&found.memory) == cast_slice::<T, u8>(&expected.memory);
            assert!(same, "{:?} on {threads} threads, {arch:?}: {shape:?}", T::ELEMENT);
        }
    }
    let mut random = Random(4);
    let ragged =
        (0..60).map(|_| [2 + random.below(30), 17 + random.below(140), 250 + random.below(9)]);
    for extents in ragged.chain([[67, 301, 1030], [500, 128, 40], [7, 16, 9001], [5, 3000, 600]]) {
        for shape in dense_layouts(extents).filter(|shape| shape.c[1] == 1) {
            check_packed::<f32>(&shape);
            check_packed::<f64>(&shape);
        }
    }
}

#[test]
fn infinity_spreads_to_its_own_row_and_column_even_through_zeros() {
    fn check_infinite<T: Sample>(shape: &Shape) {
        let (mut a, mut b) = (Array::<T>::random(shape, 0, 1.0), Array::random(shape, 1, 1.0));
        a.memory[a.places[0]] = T::from_parts(f64::INFINITY, 0.0);
        b.memory[b.places[b.places.len() - 1]] = T::from_parts(f64::NEG_INFINITY, 0.0);
        assert_matches_definition(shape, &a, &b);
    }
    for shape in
        [[3, 3, 3], [1, 37, 21], [37, 1, 21], [23, 37, 300]].into_iter().flat_map(dense_layouts)
    {
        check_infinite::<f32>(&shape);
        check_infinite::<f64>(&shape);
    }
}

#[test]
fn a_long_product_is_cut_further_and_can_be_stopped() {
    let (m, n, k) = (150, 170, 40);
    let [a, b, c] = [k, n, n].map(|row| [row as isize, 1]);
    let shape = Shape { element: Element::F64, batch: vec![], m, n, k, a, b, c };
    let huge = Product::new(Shape { m: 8000, n: 8000, k: 8000, ..shape.clone() });
    let mut product = Product::new(shape);
    product.strategy.fewest_tasks = huge.strategy.fewest_tasks;
    let ones = vec![1.0_f64; n * k];
    let run = |seat: Seat| {
        let (ones, mut c) = (ones.as_ptr().cast(), vec![0.0_f64; m * n]);
        // SAFETY: the vectors are large enough for the shape.
        let outcome = unsafe { product.run(ones, ones, c.as_mut_ptr().cast(), &seat) };
        (outcome, c.iter().all(|&sum| sum == k as f64))
    };
    assert_eq!(run(Seat::new(1)), (Ok(()), true));
    assert_eq!(run(Seat::new(3)), (Ok(()), true));
    assert_eq!(run(Seat::new(1).watched(&|| Err(Stopped))), (Err(Stopped), false));
}
