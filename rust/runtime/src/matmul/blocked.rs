//! A matrix times a matrix on one thread, blocked for the caches.
//!
//! A block of `b` stays in the second-level cache while panels of `a` pass through the first.
//! The order of each element's sum depends only on `k`, so any tiling of `c` gives the same bits.

use pulp::Arch;

use super::microkernel::{Microkernels, Real};
use super::operands::{Matrix, Operands, chunks};
use super::pack::{Packing, Side};
use super::scalar::Scalar;
use super::scratch::{PACKED_A, PACKED_B, Scratch};
use super::streamed;

/// The length of a row of `a` in one call of a microkernel.
const BLOCK_DEPTH_BYTES: usize = 2048;
/// Half of the smallest second-level cache in common use.
const BLOCK_OF_B_BYTES: usize = 256 << 10;
/// Bounds the packed copy of `a`. Each block of rows packs `b` again.
const BLOCK_ROWS: usize = 2040;
/// A block that spans no more than this stays in the first-level cache without being packed.
const COMPACT_BYTES: usize = 32 << 10;
/// Steps of depth no further apart than this are prefetched as well as packed ones.
const SHORT_STRIDE_BYTES: usize = 128;
/// With no more columns than this, rows of `a` are read too few times to repay packing them.
const FEW_COLUMNS: usize = 256;
/// The processor does not prefetch rows of `c` that lie this far apart.
const LONG_ROW_BYTES: usize = 512;

/// The rows and columns of the largest microkernel.
pub fn tile_size<T: Scalar>(arch: Arch) -> [usize; 2] {
    let kernels = T::Real::microkernels(arch);
    [kernels.rows, kernels.columns / T::PARTS]
}

/// Computes `c`. Given a `diagonal`, it may skip elements with `row > column + diagonal`.
///
/// # Safety
///
/// `operands` are valid, and the rows of `c` are contiguous.
pub unsafe fn multiply<T: Scalar>(arch: Arch, operands: &Operands<T>, diagonal: Option<usize>) {
    let kernels = T::Real::microkernels(arch);
    // SAFETY: by the caller's promise; a block is part of valid operands.
    unsafe { multiply_by(arch, operands, diagonal, |block, _| Panels::of_b(arch, &kernels, block)) }
}

/// # Safety
///
/// As for [`multiply`], but `b` is real, and starts at a step of one of the panels of a packed
/// matrix. Its strides are the width and the depth of a panel.
pub unsafe fn multiply_packed<T: Scalar>(arch: Arch, operands: &Operands<T>) {
    if operands.a.column_stride == 1 {
        // SAFETY: by the caller's promise, which makes `T` real.
        return unsafe { streamed::multiply::<T::Real>(arch, &operands.cast(), None) };
    }
    let panels = |block: &Operands<T>, _| Panels {
        first: Matrix::new(block.b.origin.cast(), [block.b.row_stride, 1]),
        line_stride: block.b.column_stride,
        _storage: None,
    };
    // SAFETY: by the caller's promise; blocks start at whole panels.
    unsafe { multiply_by(arch, operands, None, panels) }
}

/// Like [`multiply`], with each block of `b` supplied by `panels`, which is also told the block's
/// first row and column.
///
/// # Safety
///
/// As for [`multiply`], but `b` is read only through `panels`.
#[inline(always)]
pub unsafe fn multiply_by<T: Scalar>(
    arch: Arch,
    operands: &Operands<T>,
    diagonal: Option<usize>,
    panels: impl Fn(&Operands<T>, [usize; 2]) -> Panels<T::Real>,
) {
    let kernels = T::Real::microkernels(arch);
    let &Operands { m, n, k, .. } = operands;
    let width = kernels.columns / T::PARTS;
    let block_depth = block_depth::<T>(k);
    let most_columns = BLOCK_OF_B_BYTES / (block_depth * T::PARTS * size_of::<T>());
    let block_columns = even_block(n, most_columns, width);
    let diagonal = diagonal.unwrap_or(m);
    for rows in chunks(m, even_block(m, BLOCK_ROWS, kernels.rows)) {
        for depth in chunks(k, block_depth) {
            let slab = operands.block(rows.clone(), 0..n, depth.clone());
            // SAFETY: the slab is part of valid operands.
            let a = unsafe { Panels::of_a(arch, &kernels, &slab) };
            for columns in chunks(n, block_columns) {
                let needed_rows = (columns.end + diagonal).saturating_sub(rows.start);
                let block = slab.block(0..slab.m.min(needed_rows), columns.clone(), 0..slab.k);
                if block.m > 0 {
                    let diagonal = (columns.start + diagonal) as isize - rows.start as isize;
                    let b = panels(&block, [depth.start, columns.start]);
                    // SAFETY: so is the block, whose rows are the first rows of `a`.
                    unsafe {
                        multiply_panels(&kernels, &block, &a, &b, diagonal, depth.start > 0);
                    }
                }
            }
        }
    }
}

/// The terms that are summed before they are added to `c`.
#[inline(always)]
pub fn block_depth<T>(k: usize) -> usize {
    even_block(k, BLOCK_DEPTH_BYTES / size_of::<T>(), 1)
}

/// The block size, a multiple of `unit` unless one block is enough, that cuts `extent` evenly
/// into the fewest blocks of about `limit` or less.
#[inline(always)]
pub fn even_block(extent: usize, limit: usize, unit: usize) -> usize {
    if extent <= limit {
        return extent;
    }
    extent.div_ceil(extent.div_ceil(limit)).next_multiple_of(unit)
}

/// A block of `a` or `b` as real panels, packed or in place.
pub struct Panels<R> {
    first: Matrix<R>,
    /// Reals from the panel that starts at one line to the panel that would start at the next.
    line_stride: isize,
    _storage: Option<Scratch>,
}

impl<R: Real> Panels<R> {
    /// Panels of `b` that have been written to `storage`, one after another.
    pub fn of_columns(mut storage: Scratch, width: usize, depth: usize) -> Self {
        let first = Matrix::new(storage.start(), [width as isize, 1]);
        Panels { first, line_stride: depth as isize, _storage: Some(storage) }
    }

    /// # Safety
    ///
    /// `block` is valid.
    #[inline(always)]
    unsafe fn of_a<T: Scalar<Real = R>>(
        arch: Arch,
        kernels: &Microkernels<R>,
        block: &Operands<T>,
    ) -> Self {
        let (a, parts) = (block.a, T::PARTS as isize);
        let in_place = if a.column_stride == 1 {
            // The NEON kernels load a register of `a` at a time, but only from packed panels.
            block.n <= if cfg!(target_arch = "aarch64") { kernels.columns } else { FEW_COLUMNS }
        } else {
            T::PARTS == 1 && is_compact::<T>(a.column_stride, block.k)
        };
        if in_place {
            let first = Matrix::new(a.origin.cast(), [a.row_stride * parts, a.column_stride]);
            return Panels { first, line_stride: first.row_stride, _storage: None };
        }
        let (source, width) = (a.transposed(), kernels.rows);
        let packing = Packing { side: Side::A, source, depth: block.k, lines: block.m, width };
        let storage = Scratch::take::<T>(&PACKED_A, packing.size());
        // SAFETY: `a` is readable and the storage has the size asked for.
        unsafe { Panels::packed(arch, packing, storage, [1, width as isize]) }
    }

    /// # Safety
    ///
    /// `block` is valid.
    #[inline(always)]
    unsafe fn of_b<T: Scalar<Real = R>>(
        arch: Arch,
        kernels: &Microkernels<R>,
        block: &Operands<T>,
    ) -> Self {
        let b = block.b;
        let whole_registers = b.column_stride == 1 && block.n & (kernels.lanes - 1) == 0;
        if T::PARTS == 1 && whole_registers && is_compact::<T>(b.row_stride, block.k) {
            let first = Matrix::new(b.origin.cast(), [b.row_stride, 1]);
            return Panels { first, line_stride: 1, _storage: None };
        }
        let width = kernels.columns / T::PARTS;
        let packing = Packing { side: Side::B, source: b, depth: block.k, lines: block.n, width };
        let storage = Scratch::take::<T>(&PACKED_B, packing.size());
        // SAFETY: `b` is readable and the storage has the size asked for.
        unsafe { Panels::packed(arch, packing, storage, [kernels.columns as isize, 1]) }
    }

    /// # Safety
    ///
    /// As for [`Packing::write`].
    #[inline(always)]
    unsafe fn packed<T: Scalar<Real = R>>(
        arch: Arch,
        packing: Packing<T>,
        mut storage: Scratch,
        strides: [isize; 2],
    ) -> Self {
        // SAFETY: by the caller's promise.
        unsafe { packing.write(arch, storage.start()) };
        Panels {
            first: Matrix::new(storage.start(), strides),
            line_stride: (packing.line_size() * T::PARTS) as isize,
            _storage: Some(storage),
        }
    }

    #[inline(always)]
    fn starting_at(&self, line: usize) -> Matrix<R> {
        self.first.shifted(line as isize * self.line_stride)
    }
}

#[inline(always)]
fn is_compact<T>(stride: isize, depth: usize) -> bool {
    let bytes = stride.unsigned_abs().saturating_mul(size_of::<T>());
    bytes <= SHORT_STRIDE_BYTES || bytes.saturating_mul(depth) <= COMPACT_BYTES
}

/// Runs a microkernel on each tile of `block` that has an element with `row <= column + diagonal`.
///
/// # Safety
///
/// `block` is valid, the rows of its `c` are contiguous, and `a` and `b` are its panels.
#[inline(always)]
unsafe fn multiply_panels<T: Scalar>(
    kernels: &Microkernels<T::Real>,
    block: &Operands<T>,
    a: &Panels<T::Real>,
    b: &Panels<T::Real>,
    diagonal: isize,
    accumulate: bool,
) {
    let c_strides = [block.c.row_stride * T::PARTS as isize, 1];
    for rows in chunks(block.m, kernels.rows) {
        for columns in chunks(block.n, kernels.columns / T::PARTS) {
            if rows.start as isize >= columns.end as isize + diagonal {
                continue;
            }
            let tile = Operands {
                a: a.starting_at(rows.start),
                b: b.starting_at(columns.start),
                c: Matrix::new(block.c.at(rows.start, columns.start).cast(), c_strides),
                m: rows.len(),
                n: columns.len() * T::PARTS,
                k: block.k * T::PARTS,
            };
            prefetch_results(&tile);
            // SAFETY: the tile is within the block; a panel of `b` is in place only if it is
            // whole registers wide, and is padded otherwise.
            unsafe { kernels.multiply(tile, accumulate) };
        }
    }
}

/// Starts loading a tile of `c`, which the microkernel touches only when it ends.
#[inline(always)]
fn prefetch_results<R: Real>(tile: &Operands<R>) {
    if (tile.c.row_stride as usize * size_of::<R>()) < LONG_ROW_BYTES {
        return;
    }
    #[cfg(target_arch = "x86_64")]
    for row in 0..tile.m {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        // SAFETY: every x86-64 processor has SSE, and a prefetch never faults.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(tile.c.at(row, tile.n - 1).cast()) };
    }
}
