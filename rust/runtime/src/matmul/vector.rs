//! A vector times a matrix on one thread: `m` is 1, and `c` is contiguous.
//!
//! The matrix is read once, so it is read where it lies. Cutting the columns at multiples of
//! [`COLUMN_UNIT`] changes no element's order of summation.

use std::slice;

use pulp::bytemuck::{Zeroable, cast};
use pulp::{Arch, Simd, WithSimd};

use super::operands::{Operands, chunks};
use super::scalar::Scalar;
use super::scratch::{PACKED_A, Scratch};

pub const COLUMN_UNIT: usize = 16;

/// Bounds the contiguous copy of a strided vector, and the length of one running sum.
const DOT_DEPTH: usize = 8192;
/// Rows added to `c` in one sweep. Few enough for the prefetcher to follow each.
const ROWS_PER_SWEEP: usize = 8;
/// Rows this short form one stream, so more of them fit in a sweep.
const SHORT_ROW_BYTES: usize = 512;
const SHORT_ROWS_PER_SWEEP: usize = 64;

/// Computes each element of `c` as a dot product.
///
/// # Safety
///
/// `operands` are valid, and the columns of `b` are contiguous.
pub unsafe fn dot_columns<T: Scalar>(arch: Arch, operands: &Operands<T>) {
    for depth in chunks(operands.k, DOT_DEPTH) {
        let mut block = operands.block(0..1, 0..operands.n, depth.clone());
        let mut copy = (block.a.column_stride != 1).then(|| Scratch::take::<T>(&PACKED_A, block.k));
        if let Some(copy) = copy.as_mut().map(Scratch::start::<T>) {
            for step in 0..block.k {
                // SAFETY: `a` is readable, and the copy has room for `k` elements.
                unsafe { copy.add(step).write(*block.a.at(0, step)) };
            }
            (block.a.origin, block.a.column_stride) = (copy, 1);
        }
        arch.dispatch(DotColumns { operands: &block, accumulate: depth.start > 0 });
    }
}

/// Computes `c` as a weighted sum of the rows of `b`.
///
/// # Safety
///
/// `operands` are valid, and the rows of `b` are contiguous.
pub unsafe fn sum_rows<T: Scalar>(arch: Arch, operands: &Operands<T>) {
    arch.dispatch(SumRows(operands));
}

const fn lanes<T: Scalar, S: Simd>() -> usize {
    size_of::<T::Vector<S>>() / size_of::<T>()
}

/// # Safety
///
/// `count` elements, at most one register, are readable.
#[inline(always)]
unsafe fn load<T: Scalar, S: Simd>(simd: S, from: *const T, count: usize) -> T::Vector<S> {
    // SAFETY: by the caller's promise.
    unsafe {
        if count == lanes::<T, S>() {
            from.cast::<T::Vector<S>>().read_unaligned()
        } else {
            T::load_partial(simd, slice::from_raw_parts(from, count))
        }
    }
}

/// The register that ends at `end`, with all but its last `count` elements cleared. This is several
/// times quicker than a partial load.
///
/// # Safety
///
/// A whole register before `end` is readable, and `count` is less than a register.
#[inline(always)]
unsafe fn load_last<T: Scalar, S: Simd>(simd: S, end: *const T, count: usize) -> T::Vector<S> {
    const WORDS: usize = 16;
    static MASKS: [[u32; WORDS]; 2] = [[0; WORDS], [u32::MAX; WORDS]];
    let cleared = (lanes::<T, S>() - count) * size_of::<T>() / size_of::<u32>();
    // SAFETY: by the caller's promise, and no register is wider than `WORDS`.
    unsafe {
        let mask =
            MASKS.as_ptr().cast::<u32>().add(WORDS - cleared).cast::<S::u32s>().read_unaligned();
        cast(simd.and_u32s(end.cast::<S::u32s>().sub(1).read_unaligned(), mask))
    }
}

struct DotColumns<'a, T> {
    operands: &'a Operands<T>,
    accumulate: bool,
}

impl<T: Scalar> WithSimd for DotColumns<'_, T> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let n = self.operands.n;
        // SAFETY: only `dot_columns` makes this value, and every column is below `n`.
        unsafe {
            for group in 0..n / 4 {
                self.columns::<S, 4, 2>(simd, 4 * group);
            }
            for column in n / 4 * 4..n {
                self.columns::<S, 1, 4>(simd, column);
            }
        }
    }
}

impl<T: Scalar> DotColumns<'_, T> {
    /// Computes `COLUMNS` elements, each in `CHAINS` independent sums that hide the latency of
    /// a multiply-add.
    ///
    /// # Safety
    ///
    /// The columns exist, and they and `a` are contiguous.
    #[inline(always)]
    unsafe fn columns<S: Simd, const COLUMNS: usize, const CHAINS: usize>(
        &self,
        simd: S,
        first: usize,
    ) {
        let &Operands { a, b, c, k, .. } = self.operands;
        let lanes = lanes::<T, S>();
        let mut chains = [[T::Vector::<S>::zeroed(); COLUMNS]; CHAINS];
        let mut step = 0;
        // SAFETY: every load ends at or before step `k`.
        unsafe {
            // A macro, because a closure would not inherit the instruction set.
            macro_rules! advance {
                ($sums:expr, $count:expr) => {
                    let x = load(simd, a.origin.add(step), $count);
                    for (column, sum) in $sums.iter_mut().enumerate() {
                        let y = load(simd, b.at(0, first + column).add(step), $count);
                        *sum = T::multiply_add(simd, x, y, *sum);
                    }
                    step += $count;
                };
            }
            while step + CHAINS * lanes <= k {
                for sums in &mut chains {
                    advance!(sums, lanes);
                }
            }
            let mut totals = chains[0];
            for sums in &chains[1..] {
                for (total, &sum) in totals.iter_mut().zip(sums) {
                    *total = T::add_vectors(simd, *total, sum);
                }
            }
            while step + lanes <= k {
                advance!(totals, lanes);
            }
            if k < lanes {
                advance!(totals, k);
            }
            if step < k {
                let x = load_last(simd, a.origin.add(k), k - step);
                for (column, total) in totals.iter_mut().enumerate() {
                    let y = load_last(simd, b.at(0, first + column).add(k), k - step);
                    *total = T::multiply_add(simd, x, y, *total);
                }
            }
            for (column, &total) in totals.iter().enumerate() {
                let (target, sum) = (c.origin.add(first + column), T::sum_lanes(simd, total));
                target.write(if self.accumulate { *target + sum } else { sum });
            }
        }
    }
}

struct SumRows<'a, T>(&'a Operands<T>);

impl<T: Scalar> WithSimd for SumRows<'_, T> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let &Operands { b, n, k, .. } = self.0;
        let lanes = lanes::<T, S>();
        let is_short = b.row_stride.unsigned_abs() <= SHORT_ROW_BYTES / size_of::<T>();
        for depth in chunks(k, if is_short { SHORT_ROWS_PER_SWEEP } else { ROWS_PER_SWEEP }) {
            let mut column = 0;
            macro_rules! sweep {
                ($registers:literal, $count:expr) => {
                    while column < n && column + $registers * $count <= n {
                        let end = column + $registers * $count;
                        let block = self.0.block(0..1, column..end, depth.clone());
                        // SAFETY: only `sum_rows` makes `self`, and the block is part of it.
                        unsafe {
                            sum_block::<T, S, $registers>(
                                simd,
                                &block,
                                $count,
                                depth.start > 0,
                                b.row_stride == n as isize,
                            )
                        };
                        column = end;
                    }
                };
            }
            sweep!(8, lanes);
            sweep!(4, lanes);
            sweep!(2, lanes);
            sweep!(1, lanes);
            sweep!(1, n - column);
        }
    }
}

/// # Safety
///
/// `block` is valid, with contiguous rows of `REGISTERS * count` elements, and `count` elements
/// fit in a register. With `rows_touch`, the elements between its rows are readable too.
#[inline(always)]
unsafe fn sum_block<T: Scalar, S: Simd, const REGISTERS: usize>(
    simd: S,
    block: &Operands<T>,
    count: usize,
    accumulate: bool,
    rows_touch: bool,
) {
    let &Operands { a, b, c, k, .. } = block;
    let mut sums = [T::Vector::<S>::zeroed(); REGISTERS];
    // SAFETY: by the caller's promise. `c` is read only after an earlier block has written it.
    unsafe {
        // Where rows touch, a whole register may run on into the next ones, which is quicker than a
        // partial load. Its surplus lanes are never stored.
        let (lanes, mut whole) = (lanes::<T, S>(), 0);
        if count < lanes && rows_touch {
            whole = k.saturating_sub(lanes.div_ceil(b.row_stride as usize));
            for step in 0..whole {
                let (weight, values) =
                    (T::splat(simd, *a.at(0, step)), load(simd, b.at(step, 0), lanes));
                sums[0] = T::multiply_add(simd, weight, values, sums[0]);
            }
        }
        for step in whole..k {
            let weight = T::splat(simd, *a.at(0, step));
            for (register, sum) in sums.iter_mut().enumerate() {
                let values = load(simd, b.at(step, 0).add(register * count), count);
                *sum = T::multiply_add(simd, weight, values, *sum);
            }
        }
        for (register, mut sum) in sums.into_iter().enumerate() {
            let target = c.origin.add(register * count);
            if accumulate {
                sum = T::add_vectors(simd, load(simd, target, count), sum);
            }
            target.copy_from_nonoverlapping((&raw const sum).cast(), count);
        }
    }
}
