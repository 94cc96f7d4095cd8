//! Convolution as an implicit matrix product: the windows are gathered a block at a time, straight
//! into the panels that the microkernels read, so their matrix never exists.

use std::ops::Range;

use pulp::Arch;

use super::blocked::{self, Panels};
use super::microkernel::Real;
use super::operands::{Matrix, Operands, chunks, part_of};
use super::schedule::{grid, tiles_per_item};
use super::scratch::{PACKED_B, Scratch};
use super::shape::{Element, Shape};
use super::strategy::{Kernel, Strategy};
use crate::pool::{Seat, Stopped};

/// Neighbouring positions are tested for contiguity this many at a time.
const RUN: usize = 4;

/// Axes that count as one, the last fastest: each an extent and a stride in elements.
pub type Axes = Vec<(usize, isize)>;

/// A batch of products `c = a @ b` in which the rows and the columns of `b` each span several axes.
#[derive(Clone, Debug)]
pub struct Convolution {
    /// Its strides for the rows and columns of `b` mean nothing.
    shape: Shape,
    /// The offset of each row of `b`.
    taps: Vec<isize>,
    positions: Axes,
    strategy: Strategy,
    arch: Arch,
}

impl Convolution {
    /// # Panics
    ///
    /// If the product is empty or complex, or the rows of `c` are not contiguous.
    pub fn new(shape: Shape, taps: &Axes, positions: Axes) -> Self {
        assert!(shape.m > 0 && shape.n > 0 && shape.k > 0 && shape.c[1] == 1, "{shape:?}");
        let strategy = match shape.element {
            Element::F32 => Strategy::with::<f32>(&shape, Kernel::Blocked),
            Element::F64 => Strategy::with::<f64>(&shape, Kernel::Blocked),
            Element::C64 | Element::C128 => panic!("complex convolution"),
        };
        let taps = (0..shape.k).map(|row| offset(taps, row)).collect();
        Self { shape, taps, positions, strategy, arch: Arch::new() }
    }

    /// # Safety
    ///
    /// As for `Product::run`.
    pub unsafe fn run(&self, operands: [*mut u8; 3], seat: &Seat) -> Result<(), Stopped> {
        // SAFETY: by the caller's promise.
        unsafe {
            match self.shape.element {
                Element::F32 => self.run_as::<f32>(operands, seat),
                _ => self.run_as::<f64>(operands, seat),
            }
        }
    }

    /// # Safety
    ///
    /// As for [`Convolution::run`], with `R` the element.
    unsafe fn run_as<R: Real<Real = R>>(
        &self,
        [a, b, c]: [*mut u8; 3],
        seat: &Seat,
    ) -> Result<(), Stopped> {
        let &Shape { m, n, k, .. } = &self.shape;
        let (a, c) = (Matrix::new(a.cast(), self.shape.a), Matrix::new(c.cast(), self.shape.c));
        // Without strides, every block of `b` keeps the origin of its item.
        let first = Operands::<R> { a, b: Matrix::new(b.cast(), [0, 0]), c, m, n, k };
        let items = self.shape.batch_size();
        let threads = seat.threads().min(self.strategy.useful_threads).max(1);
        let tiles = tiles_per_item(items, threads);
        let tiles = tiles * self.strategy.fewest_tasks.div_ceil(items * tiles).next_power_of_two();
        let [row_unit, column_unit] = blocked::tile_size::<R>(self.arch);
        let [down, across] = grid(&first, [row_unit, column_unit], tiles);
        seat.run(threads, items * tiles, &|task| {
            let rows = part_of(m, row_unit, down, task % tiles / across);
            let columns = part_of(n, column_unit, across, task % tiles % across);
            if rows.is_empty() || columns.is_empty() {
                return;
            }
            let item = first.shifted(self.shape.batch_offsets(task / tiles));
            let tile = item.block(rows, columns.clone(), 0..k);
            // SAFETY: the tiles are disjoint, and each block is within the item's windows.
            unsafe {
                blocked::multiply_by(self.arch, &tile, None, |block, [row, column]| {
                    let start = columns.start + column;
                    let taps = &self.taps[row..row + block.k];
                    self.gather(item.b.origin, taps, start..start + block.n, column_unit)
                });
            }
        })
    }

    /// # Safety
    ///
    /// The element at each of these taps and positions is readable from `origin`.
    unsafe fn gather<R: Real>(
        &self,
        origin: *const R,
        taps: &[isize],
        positions: Range<usize>,
        width: usize,
    ) -> Panels<R> {
        let size = positions.len().next_multiple_of(width) * taps.len();
        let mut storage = Scratch::take::<R>(&PACKED_B, size);
        for lines in chunks(positions.len(), width) {
            let panel = storage.start::<R>().wrapping_add(lines.start * taps.len());
            for run in chunks(width, RUN) {
                // Lines past the end repeat the last, and their results are never stored.
                let starts: [*const R; RUN] = std::array::from_fn(|line| {
                    let line = (lines.start + run.start + line).min(lines.end - 1);
                    origin.wrapping_offset(offset(&self.positions, positions.start + line))
                });
                let is_contiguous = (1..RUN).all(|at| starts[at] == starts[0].wrapping_add(at));
                let targets = (0..).map(|step| panel.wrapping_add(step * width + run.start));
                // SAFETY: the caller vouches for the sources, and the storage holds every panel.
                unsafe {
                    if is_contiguous && run.len() == RUN {
                        for (&tap, target) in taps.iter().zip(targets) {
                            starts[0].offset(tap).copy_to_nonoverlapping(target, RUN);
                        }
                    } else {
                        for (&tap, target) in taps.iter().zip(targets) {
                            for line in (0..RUN).take_while(|&line| line < run.len()) {
                                target.add(line).write(*starts[line].offset(tap));
                            }
                        }
                    }
                }
            }
        }
        Panels::of_columns(storage, width, taps.len())
    }
}

fn offset(axes: &Axes, mut index: usize) -> isize {
    let mut offset = 0;
    for &(extent, stride) in axes.iter().rev() {
        offset += (index % extent) as isize * stride;
        index /= extent;
    }
    offset
}
