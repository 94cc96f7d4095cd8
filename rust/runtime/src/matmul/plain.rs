//! Scalar loops, for products too small to repay any set-up and for layouts no kernel takes.

use super::operands::Operands;
use super::scalar::Scalar;

/// # Safety
///
/// `operands` are valid.
#[inline]
pub unsafe fn multiply<T: Scalar>(operands: &Operands<T>) {
    // SAFETY: by the caller's promise.
    unsafe {
        // The depths of geometry, as constants, so that the innermost loop unrolls.
        match operands.k {
            2 => multiply_to_depth(operands, 2),
            3 => multiply_to_depth(operands, 3),
            4 => multiply_to_depth(operands, 4),
            k => multiply_to_depth(operands, k),
        }
    }
}

/// # Safety
///
/// `operands` are valid, and `k` is their depth.
#[inline(always)]
unsafe fn multiply_to_depth<T: Scalar>(operands: &Operands<T>, k: usize) {
    let &Operands { a, b, c, m, n, .. } = operands;
    for row in 0..m {
        for column in 0..n {
            // SAFETY: every index is within its extent.
            unsafe {
                let terms = (0..k).map(|step| *a.at(row, step) * *b.at(step, column));
                c.at(row, column).write(terms.fold(T::zeroed(), T::add));
            }
        }
    }
}
