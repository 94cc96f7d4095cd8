//! Scalar loops, for products too small or narrow to fill a register, and for layouts that no
//! other kernel takes. Each element sums its terms in order of depth.

use std::array;

use super::operands::{Operands, chunks};
use super::scalar::Scalar;

/// The most columns summed side by side, and the greatest depth at which `b` stays in registers.
pub const NARROW: usize = 4;

/// # Safety
///
/// `operands` are valid.
pub unsafe fn multiply<T: Scalar>(operands: &Operands<T>) {
    // The rows are the cheaper loop, so they take the longer axis.
    let operands =
        if operands.n > operands.m.max(NARROW) { operands.transposed() } else { *operands };
    for columns in chunks(operands.n, NARROW) {
        let band = operands.block(0..operands.m, columns, 0..operands.k);
        // SAFETY: the band is part of valid operands, and has as many columns as it is said to.
        unsafe {
            match band.n {
                1 => multiply_band::<T, 1>(&band),
                2 => multiply_band::<T, 2>(&band),
                3 => multiply_band::<T, 3>(&band),
                _ => multiply_band::<T, NARROW>(&band),
            }
        }
    }
}

/// # Safety
///
/// `band` is valid and has `N` columns.
#[inline(always)]
unsafe fn multiply_band<T: Scalar, const N: usize>(band: &Operands<T>) {
    // SAFETY: by the caller's promise; only steps below `k` are asked for.
    unsafe {
        let row_of_b = |step| array::from_fn::<T, N, _>(|column| *band.b.at(step, column));
        macro_rules! with_b_in_registers {
            ($depth:expr) => {{
                let b: [_; $depth] = array::from_fn(row_of_b);
                multiply_rows(band, $depth, |step| b[step])
            }};
        }
        match band.k {
            2 => with_b_in_registers!(2),
            3 => with_b_in_registers!(3),
            NARROW => with_b_in_registers!(NARROW),
            k => multiply_rows(band, k, row_of_b),
        }
    }
}

/// # Safety
///
/// `band` is valid, with `N` columns and depth `k`.
#[inline(always)]
unsafe fn multiply_rows<T: Scalar, const N: usize>(
    band: &Operands<T>,
    k: usize,
    row_of_b: impl Fn(usize) -> [T; N],
) {
    let &Operands { a, c, m, .. } = band;
    for row in 0..m {
        let mut sums = [T::zeroed(); N];
        for step in 0..k {
            // SAFETY: both indices are within their extents.
            let weight = unsafe { *a.at(row, step) };
            for (sum, value) in sums.iter_mut().zip(row_of_b(step)) {
                *sum = *sum + weight * value;
            }
        }
        for (column, sum) in sums.into_iter().enumerate() {
            // SAFETY: both indices are within their extents.
            unsafe { c.at(row, column).write(sum) };
        }
    }
}
