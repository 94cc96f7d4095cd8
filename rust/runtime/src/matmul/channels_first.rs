//! Convolution with filters as rows and positions as columns.
//!
//! The filters are read where they lie. The windows are gathered a block at a time, straight into
//! the panels that the microkernels read, so their matrix never exists.

use std::ops::Range;

use pulp::Arch;

use super::axes::Axes;
use super::blocked::{self, Panels};
use super::microkernel::Real;
use super::operands::{Matrix, Operands, chunks};
use super::schedule::run_tiles;
use super::scratch::{PACKED_B, Scratch};
use super::shape::{Element, Shape};
use super::strategy::{Kernel, Strategy};
use crate::pool::{Seat, Stopped};

/// Neighbouring positions are tested for contiguity this many at a time.
const RUN: usize = 4;

/// A batch of products `c = a @ b` in which the rows and the columns of `b` each span several axes.
#[derive(Clone, Debug)]
pub struct ChannelsFirst {
    /// Its strides for the rows and columns of `b` mean nothing.
    shape: Shape,
    /// The offset of each row of `b`.
    taps: Vec<isize>,
    positions: Axes,
    strategy: Strategy,
    arch: Arch,
}

impl ChannelsFirst {
    /// # Panics
    ///
    /// If the product is empty or complex, or the rows of `c` are not contiguous.
    pub fn new(shape: Shape, taps: &Axes, positions: Axes) -> Self {
        let strategy = Strategy::of_convolution(&shape, Kernel::Blocked);
        let taps = (0..shape.k).map(|row| taps.offset(row)).collect();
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
    /// As for [`ChannelsFirst::run`], with `R` the element.
    unsafe fn run_as<R: Real<Real = R>>(
        &self,
        [a, b, c]: [*mut u8; 3],
        seat: &Seat,
    ) -> Result<(), Stopped> {
        let &Shape { m, n, k, .. } = &self.shape;
        let (a, c) = (Matrix::new(a.cast(), self.shape.a), Matrix::new(c.cast(), self.shape.c));
        // Without strides, every block of `b` keeps the origin of its item.
        let first = Operands::<R> { a, b: Matrix::new(b.cast(), [0, 0]), c, m, n, k };
        let (items, unit) = (self.shape.batch_size(), blocked::tile_size::<R>(self.arch));
        run_tiles(&first, items, self.arch, &self.strategy, seat, |item, rows, columns| {
            let item = first.shifted(self.shape.batch_offsets(item));
            let tile = item.block(rows, columns.clone(), 0..k);
            // SAFETY: the tiles are disjoint, and each block is within the item's windows.
            unsafe {
                blocked::multiply_by(self.arch, &tile, None, |block, [row, column]| {
                    let start = columns.start + column;
                    let taps = &self.taps[row..row + block.k];
                    self.gather(item.b.origin, taps, start..start + block.n, unit[1])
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
                    origin.wrapping_offset(self.positions.offset(positions.start + line))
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
