//! The microkernel for a `b` that is packed already.
//!
//! Each row of `a` has an address of its own, and is read in runs, so the windows of a convolution
//! are multiplied where they lie. The order of summation is that of the library's microkernels.

use pulp::bytemuck::Zeroable;
use pulp::{Simd, WithSimd};

use super::operands::Matrix;
use super::scalar::Scalar;

pub const MOST_ROWS: usize = 6;
/// The steps of depth between two rounds of prefetching.
pub const UNROLL: usize = 4;

/// Neighbouring elements of a row of `a`.
#[derive(Clone, Copy, Debug)]
pub struct Run {
    pub offset: isize,
    pub length: usize,
}

/// Memory that will soon be read. It need not exist.
#[derive(Clone, Copy)]
pub struct Ahead {
    pub start: *const u8,
    /// The prefetches in each round, and the bytes from one to the next.
    pub count: usize,
    pub stride: usize,
}

pub struct Tile<'a, R> {
    /// Those past `m` are not read.
    pub rows: [*const R; MOST_ROWS],
    pub runs: &'a [Run],
    /// A step of a panel, which has as many more as the runs have elements.
    pub b: *const R,
    /// Its rows are contiguous.
    pub c: Matrix<R>,
    pub m: usize,
    pub n: usize,
    pub accumulate: bool,
    pub ahead: Ahead,
}

impl<R: Scalar> Tile<'_, R> {
    /// Stores the product in `c`, or adds it.
    ///
    /// # Safety
    ///
    /// The operands are valid, the panel is `PANEL` registers wide, and the tile is no wider.
    #[inline(always)]
    pub unsafe fn multiply<S: Simd, const PANEL: usize>(&self, simd: S) {
        macro_rules! with_registers {
            ($registers:literal) => {
                match self.m {
                    1 => simd.vectorize(Sweep::<R, 1, $registers, PANEL>(self)),
                    2 => simd.vectorize(Sweep::<R, 2, $registers, PANEL>(self)),
                    3 => simd.vectorize(Sweep::<R, 3, $registers, PANEL>(self)),
                    4 => simd.vectorize(Sweep::<R, 4, $registers, PANEL>(self)),
                    5 => simd.vectorize(Sweep::<R, 5, $registers, PANEL>(self)),
                    _ => simd.vectorize(Sweep::<R, MOST_ROWS, $registers, PANEL>(self)),
                }
            };
        }
        match (self.n * size_of::<R>()).div_ceil(size_of::<R::Vector<S>>()) {
            1 => with_registers!(1),
            3 if const { PANEL > 2 } => with_registers!(3),
            4 if const { PANEL > 2 } => with_registers!(4),
            _ => with_registers!(2),
        }
    }
}

/// A tile of `ROWS` rows, each of which ends within the last of `REGISTERS` registers.
struct Sweep<'a, R, const ROWS: usize, const REGISTERS: usize, const PANEL: usize>(&'a Tile<'a, R>);

impl<R: Scalar, const ROWS: usize, const REGISTERS: usize, const PANEL: usize> WithSimd
    for Sweep<'_, R, ROWS, REGISTERS, PANEL>
{
    type Output = ();

    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "an iterator left uninlined spills the sums")]
    fn with_simd<S: Simd>(self, simd: S) {
        let tile = self.0;
        let mut sums = [[R::Vector::<S>::zeroed(); REGISTERS]; ROWS];
        let (mut b, mut ahead) = (tile.b.cast::<R::Vector<S>>(), tile.ahead);
        // SAFETY: only `Tile::multiply` makes this value, and every access is within its tile.
        // `c` is read only if it holds earlier sums.
        unsafe {
            for run in tile.runs {
                let mut rows: [*const R; ROWS] =
                    std::array::from_fn(|row| tile.rows[row].offset(run.offset));
                // A macro, because a closure would not inherit the instruction set.
                macro_rules! steps {
                    ($count:expr) => {
                        for step in 0..$count {
                            let values = b.add(step * PANEL).cast::<[R::Vector<S>; REGISTERS]>();
                            let values = values.read_unaligned();
                            for row in 0..ROWS {
                                let weight = R::splat(simd, *rows[row].add(step));
                                for at in 0..REGISTERS {
                                    sums[row][at] =
                                        R::multiply_add(simd, weight, values[at], sums[row][at]);
                                }
                            }
                        }
                        b = b.add($count * PANEL);
                        rows.iter_mut().for_each(|row| *row = row.add($count));
                    };
                }
                for _ in 0..run.length / UNROLL {
                    for _ in 0..ahead.count {
                        prefetch(ahead.start);
                        ahead.start = ahead.start.wrapping_add(ahead.stride);
                    }
                    steps!(UNROLL);
                }
                for _ in 0..run.length % UNROLL {
                    steps!(1);
                }
            }
            if tile.n * size_of::<R>() < REGISTERS * size_of::<R::Vector<S>>() {
                // A copy, since the sums would stay in memory if their own address were taken.
                let spilt = std::hint::black_box(sums);
                let lanes = size_of::<R::Vector<S>>() / size_of::<R>();
                return store_ragged(tile, spilt.as_ptr().cast(), REGISTERS * lanes);
            }
            let (c, accumulate) = (tile.c, tile.accumulate);
            for row in 0..ROWS {
                let first = c.at(row, 0).cast::<R::Vector<S>>();
                for register in 0..REGISTERS {
                    let mut sum = sums[row][register];
                    if accumulate {
                        sum = R::add_vectors(simd, first.add(register).read_unaligned(), sum);
                    }
                    first.add(register).write_unaligned(sum);
                }
            }
        }
    }
}

/// # Safety
///
/// The tile is valid, and `sums` has a row of `stride` elements for each of its rows.
#[inline(never)]
unsafe fn store_ragged<R: Scalar>(tile: &Tile<R>, sums: *const R, stride: usize) {
    for row in 0..tile.m {
        // SAFETY: by the caller's promise.
        unsafe {
            let (from, to) = (sums.add(row * stride), tile.c.at(row, 0));
            if tile.accumulate {
                (0..tile.n).for_each(|at| *to.add(at) = *to.add(at) + *from.add(at));
            } else {
                from.copy_to_nonoverlapping(to, tile.n);
            }
        }
    }
}

/// Into the second-level cache.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
fn prefetch(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has SSE, and a prefetch never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast());
    }
}
