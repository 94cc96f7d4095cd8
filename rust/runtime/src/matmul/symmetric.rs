//! A matrix times its own transpose: the upper triangle is computed, and the lower copied.

use std::ops::Range;

use pulp::Arch;

use super::blocked;
use super::operands::{Operands, chunks};
use super::scalar::Scalar;

/// Below this, in `n` or `k`, the copy costs as much as the arithmetic that it saves.
const LEAST_EXTENT: usize = 24;
/// The side of a square whose rows and columns both stay in cache while it is copied.
const MIRROR_BLOCK: usize = 8;

#[inline]
pub fn applies<T: Scalar>(operands: &Operands<T>) -> bool {
    operands.n.min(operands.k) >= LEAST_EXTENT && operands.is_symmetric()
}

/// One of `parts` ranges of columns that hold equal areas of the triangle.
pub fn part_of(n: usize, unit: usize, parts: usize, part: usize) -> Range<usize> {
    let boundary = |part: usize| n.min((n * n * part / parts).isqrt().next_multiple_of(unit));
    boundary(part)..boundary(part + 1)
}

/// Computes the elements of `c` whose larger index is in `columns`, and touches no others.
///
/// # Safety
///
/// `operands` are symmetric and valid for those elements, and the rows of `c` are contiguous.
pub unsafe fn multiply<T: Scalar>(arch: Arch, operands: &Operands<T>, columns: Range<usize>) {
    let upper = operands.block(0..columns.end, columns.clone(), 0..operands.k);
    // SAFETY: the block holds only such elements.
    unsafe { blocked::multiply(arch, &upper, Some(columns.start)) };
    let c = operands.c;
    for band in chunks(columns.len(), MIRROR_BLOCK) {
        let band = columns.start + band.start..columns.start + band.end;
        for rows in chunks(band.end, MIRROR_BLOCK) {
            for column in band.clone() {
                for row in rows.start..rows.end.min(column) {
                    // SAFETY: `column` is the larger index, and the upper element is written.
                    unsafe { c.at(column, row).write(*c.at(row, column)) };
                }
            }
        }
    }
}
