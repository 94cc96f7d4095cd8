//! Packs a panel whose lines are contiguous, by transposing in registers.

use super::operands::Matrix;
use super::scalar::Scalar;

/// Copies as many of the first steps of a panel as it can do quickly, and returns how many.
///
/// # Safety
///
/// `source` is readable over `depth` by `width`, and `panel` has room for as many elements.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
pub unsafe fn leading_steps<T: Scalar>(
    source: Matrix<T>,
    depth: usize,
    width: usize,
    panel: *mut T,
) -> usize {
    use std::arch::x86_64::*;

    if T::PARTS != 1 || source.row_stride != 1 || !width.is_multiple_of(2) {
        return 0;
    }
    let steps_per_register = size_of::<__m128i>() / size_of::<T>();
    let registers = depth / steps_per_register;
    for step in (0..registers).map(|register| register * steps_per_register) {
        let target =
            |offset: usize, line: usize| panel.wrapping_add((step + offset) * width + line).cast();
        // SAFETY: every x86-64 processor has SSE2. Steps are below `depth`, and lines below `width`.
        unsafe {
            let load = |line: usize| _mm_loadu_si128(source.at(0, line).add(step).cast());
            if size_of::<T>() == 8 {
                for line in (0..width / 2).map(|pair| 2 * pair) {
                    let (first, second) = (load(line), load(line + 1));
                    _mm_storeu_si128(target(0, line), _mm_unpacklo_epi64(first, second));
                    _mm_storeu_si128(target(1, line), _mm_unpackhi_epi64(first, second));
                }
                continue;
            }
            // Two lines at steps 0 and 1, and the same two at steps 2 and 3.
            let interleave = |line: usize| {
                let (first, second) = (load(line), load(line + 1));
                [_mm_unpacklo_epi32(first, second), _mm_unpackhi_epi32(first, second)]
            };
            for line in (0..width / 4).map(|group| 4 * group) {
                let (left, right) = (interleave(line), interleave(line + 2));
                for half in 0..2 {
                    _mm_storeu_si128(
                        target(2 * half, line),
                        _mm_unpacklo_epi64(left[half], right[half]),
                    );
                    _mm_storeu_si128(
                        target(2 * half + 1, line),
                        _mm_unpackhi_epi64(left[half], right[half]),
                    );
                }
            }
            if !width.is_multiple_of(4) {
                for (half, pairs) in interleave(width - 2).into_iter().enumerate() {
                    _mm_storel_epi64(target(2 * half, width - 2), pairs);
                    _mm_storel_epi64(
                        target(2 * half + 1, width - 2),
                        _mm_unpackhi_epi64(pairs, pairs),
                    );
                }
            }
        }
    }
    registers * steps_per_register
}

/// Other processors leave every step to the scalar loop.
#[cfg(not(target_arch = "x86_64"))]
pub unsafe fn leading_steps<T: Scalar>(_: Matrix<T>, _: usize, _: usize, _: *mut T) -> usize {
    0
}
