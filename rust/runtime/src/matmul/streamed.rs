//! Rows of `a` times a `b` that is packed already, on one thread.
//!
//! Weights seldom fit a cache, and with few rows most of the time would go on waiting for them. So
//! while one block of `b` is multiplied, the microkernels fetch the next, each its share.
//! The sums are those of `blocked`, bit for bit.

use std::ops::Range;

use pulp::{Arch, Simd};

use super::axes::Axes;
use super::blocked::{block_depth, even_block};
use super::microkernel::Real;
use super::operands::{Operands, chunks};
use super::panel_tile::{Ahead, MOST_ROWS, Run, Tile, UNROLL};
use super::scratch::CacheLine;

/// Each block of rows reads all of `b` again, from wherever it lies.
const BLOCK_ROWS: usize = 240;
/// Two blocks of `b` share the second-level cache with the rows of `a` and `c`.
const BLOCK_OF_B_BYTES: usize = 64 << 10;

/// The rows of an `a` whose rows and depth each span several axes.
#[derive(Debug)]
pub struct Windows {
    positions: Axes,
    /// For each block of the depth.
    runs: Vec<Vec<Run>>,
}

impl Windows {
    pub fn new<R>(positions: Axes, taps: &Axes) -> Self {
        let runs_of = |depth: Range<usize>| {
            let mut runs: Vec<Run> = Vec::new();
            for offset in depth.map(|step| taps.offset(step)) {
                match runs.last_mut() {
                    Some(run) if run.offset + run.length as isize == offset => run.length += 1,
                    _ => runs.push(Run { offset, length: 1 }),
                }
            }
            runs
        };
        let runs = chunks(taps.count(), block_depth::<R>(taps.count())).map(runs_of).collect();
        Self { positions, runs }
    }
}

/// With windows and the number of the first, `a` is the origin of their image.
///
/// # Safety
///
/// As for `blocked::multiply_packed`. Without windows, the rows of `a` are contiguous.
pub unsafe fn multiply<R: Real>(
    arch: Arch,
    operands: &Operands<R>,
    windows: Option<(&Windows, usize)>,
) {
    // SAFETY: by the caller's promise.
    unsafe {
        match arch {
            #[cfg(target_arch = "x86_64")]
            Arch::V4(simd) => multiply_with::<R, _, 4>(simd, operands, windows),
            #[cfg(target_arch = "x86_64")]
            Arch::V3(simd) => multiply_with::<R, _, 2>(simd, operands, windows),
            #[cfg(target_arch = "aarch64")]
            Arch::Neon(simd) => multiply_with::<R, _, 4>(simd, operands, windows),
            _ => multiply_with::<R, _, 2>(pulp::Scalar::new(), operands, windows),
        }
    }
}

/// # Safety
///
/// As for [`multiply`].
unsafe fn multiply_with<R: Real, S: Simd, const PANEL: usize>(
    simd: S,
    operands: &Operands<R>,
    windows: Option<(&Windows, usize)>,
) {
    let &Operands { a, b, c, m, n, k } = operands;
    let step_bytes = PANEL * size_of::<R::Vector<S>>();
    let width = step_bytes / size_of::<R>();
    assert_eq!(width as isize, b.row_stride, "the panels are those of the library");
    let block_depth = block_depth::<R>(k);
    let block_rows = even_block(m, BLOCK_ROWS, MOST_ROWS);
    let block_columns = (BLOCK_OF_B_BYTES / (block_depth * step_bytes)).max(1) * width;
    for rows in chunks(m, block_rows) {
        let strips = rows.len().div_ceil(MOST_ROWS);
        // Even strips, since a short one cannot hide the latency of its sums.
        let (height, taller) = (rows.len() / strips, rows.len() % strips);
        let first_row = |strip: usize| rows.start + strip * height + strip.min(taller);
        // A single strip reads in sequence, which the processor foresees.
        let share = if strips > 1 { (UNROLL * step_bytes).div_ceil(strips) } else { 0 };
        let count = share.div_ceil(size_of::<CacheLine>());
        let stride = share.div_ceil(count.max(1));
        for columns in chunks(n, block_columns) {
            for (number, depth) in chunks(k, block_depth).enumerate() {
                let next = match (depth.end < k, columns.end == n && rows.end < m) {
                    (true, _) => b.starting_at(depth.end, columns.start),
                    (_, true) => b,
                    // After the last columns, those of a neighbouring tile are the likeliest.
                    _ => b.starting_at(0, columns.end),
                };
                let whole = [Run { offset: depth.start as isize, length: depth.len() }];
                let runs = windows.map_or(&whole[..], |(it, _)| &it.runs[number]);
                for strip in 0..strips {
                    let (row, end) = (first_row(strip), first_row(strip + 1));
                    let offsets = match windows {
                        Some((it, first)) => it.positions.offsets(first + row),
                        None => std::array::from_fn(|line| (row + line) as isize * a.row_stride),
                    };
                    let rows = offsets.map(|offset| a.origin.wrapping_offset(offset).cast_const());
                    let fetched = strip * share * (depth.len() / UNROLL);
                    for panel in chunks(columns.len(), width) {
                        let start = next.at(0, panel.start).wrapping_byte_add(fetched).cast();
                        let tile = Tile {
                            rows,
                            runs,
                            b: b.at(depth.start, columns.start + panel.start),
                            c: c.starting_at(row, columns.start + panel.start),
                            m: end - row,
                            n: panel.len(),
                            accumulate: depth.start > 0,
                            ahead: Ahead { start, count, stride },
                        };
                        // SAFETY: the tile is within the operands, and its panel is padded.
                        unsafe { tile.multiply::<S, PANEL>(simd) };
                    }
                }
            }
        }
    }
}
