//! The AVX2 microkernel for a tile with no ragged edge, where nearly all the time goes.
//!
//! The library's kernels take every stride at run time, which costs an integer addition for each
//! pair of multiply-adds: about 15% on a core shared with another thread. Here the usual strides
//! are constants. The order of summation is the library's, so the two agree bit for bit.

use pulp::bytemuck::Zeroable;
use pulp::x86::V3;

use super::operands::Operands;
use super::scalar::Scalar;

const ROWS: usize = 6;
const UNROLL: usize = 4;

/// Does the work of `Microkernels::multiply` if the tile suits, and says whether it did.
///
/// # Safety
///
/// `tile` is valid, and the rows of `b` and `c` are contiguous.
#[inline(always)]
pub unsafe fn try_multiply<R: Scalar>(simd: V3, tile: &Operands<R>, accumulate: bool) -> bool {
    let lanes = size_of::<R::Vector<V3>>() / size_of::<R>();
    // SAFETY: `simd` proves the instruction set, and the size of the tile is checked.
    unsafe {
        match (tile.m, tile.n) {
            (ROWS, n) if n == 2 * lanes => multiply::<R, 2>(simd, tile, accumulate),
            (ROWS, n) if n == lanes => multiply::<R, 1>(simd, tile, accumulate),
            _ => return false,
        }
    }
    true
}

/// # Safety
///
/// As for [`try_multiply`], and the tile is `ROWS` by `REGISTERS` registers.
#[target_feature(enable = "avx2,fma")]
#[inline(never)]
unsafe fn multiply<R: Scalar, const REGISTERS: usize>(
    simd: V3,
    tile: &Operands<R>,
    accumulate: bool,
) {
    const PACKED_A: [isize; 2] = [1, ROWS as isize];
    let packed_b = (2 * size_of::<R::Vector<V3>>() / size_of::<R>()) as isize;
    macro_rules! sweep {
        ($a:expr, $b:expr) => {
            // SAFETY: the strides passed equal the tile's own.
            unsafe { sweep::<R, REGISTERS>(simd, tile, $a, $b, accumulate) }
        };
    }
    match ([tile.a.row_stride, tile.a.column_stride], tile.b.row_stride) {
        (PACKED_A, b) if b == packed_b => sweep!(PACKED_A, packed_b),
        ([row, 1], b) if b == packed_b => sweep!([row, 1], packed_b),
        ([row, 1], b) => sweep!([row, 1], b),
        ([1, column], b) => sweep!([1, column], b),
        (a, b) => sweep!(a, b),
    }
}

/// # Safety
///
/// As for [`multiply`], and the strides are those of `a` and of the rows of `b`.
#[inline(always)]
unsafe fn sweep<R: Scalar, const REGISTERS: usize>(
    simd: V3,
    tile: &Operands<R>,
    [a_row, a_step]: [isize; 2],
    b_step: isize,
    accumulate: bool,
) {
    let mut sums = [[R::Vector::<V3>::zeroed(); REGISTERS]; ROWS];
    let (mut a, mut b) = (tile.a.origin, tile.b.origin);
    // SAFETY: every access is within the tile. `c` is read only if it holds earlier sums.
    unsafe {
        // A macro, because a closure would not inherit the instruction set.
        macro_rules! step {
            () => {
                let values = b.cast::<[R::Vector<V3>; REGISTERS]>().read_unaligned();
                for (row, sums) in sums.iter_mut().enumerate() {
                    let weight = R::splat(simd, *a.offset(row as isize * a_row));
                    for (sum, &value) in sums.iter_mut().zip(&values) {
                        *sum = R::multiply_add(simd, weight, value, *sum);
                    }
                }
                (a, b) = (a.wrapping_offset(a_step), b.wrapping_offset(b_step));
            };
        }
        for _ in 0..tile.k / UNROLL {
            for _ in 0..UNROLL {
                step!();
            }
        }
        for _ in 0..tile.k % UNROLL {
            step!();
        }
        for (row, sums) in sums.iter().enumerate() {
            for (register, &(mut sum)) in sums.iter().enumerate() {
                let target = tile.c.at(row, 0).cast::<R::Vector<V3>>().add(register);
                if accumulate {
                    sum = R::add_vectors(simd, target.read_unaligned(), sum);
                }
                target.write_unaligned(sum);
            }
        }
    }
}
