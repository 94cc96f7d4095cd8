//! Convolution with positions as rows and filters as columns.
//!
//! The filters are then the operand that is packed, once if they are constant. A window of a
//! channels-last image is a few long runs, which are read where they lie.

use std::sync::Arc;

use pulp::Arch;

use super::axes::Axes;
use super::constant::{Constant, Layout};
use super::microkernel::Real;
use super::operands::{Matrix, Operands, chunks};
use super::schedule::run_tiles;
use super::scratch::{PACKED_B, Scratch};
use super::shape::{Element, Shape};
use super::strategy::{Kernel, Strategy};
use super::streamed::Windows;
use super::{blocked, streamed};
use crate::pool::{Seat, Stopped};

/// Filters that are not constant are packed this much at a time.
const UNPACKED_BYTES: usize = 1 << 20;

/// A product `c = a @ b` for each group, in which the rows and the depth each span several axes.
#[derive(Debug)]
pub struct ChannelsLast {
    /// Its batch is the groups. Its strides for the matrices `a` and `b` mean nothing.
    shape: Shape,
    windows: Windows,
    filters: Layout,
    constant: Option<Arc<Constant>>,
    strategy: Strategy,
    arch: Arch,
}

impl ChannelsLast {
    /// `taps` are the axes of a window, in the order of the rows of `filters`.
    ///
    /// # Panics
    ///
    /// If the product is empty or complex, or the rows of `c` are not contiguous.
    pub fn new(shape: Shape, positions: Axes, taps: &Axes, filters: Layout) -> Self {
        let (strategy, arch) = (Strategy::of_convolution(&shape, Kernel::Packed), Arch::new());
        let windows = match shape.element {
            Element::F32 => Windows::new::<f32>(positions, taps),
            _ => Windows::new::<f64>(positions, taps),
        };
        Self { shape, windows, filters, constant: None, strategy, arch }
    }

    /// # Safety
    ///
    /// Every run has these filters, which stay valid and unchanged while `self` lives.
    pub unsafe fn keep_packed(&mut self, filters: *const u8) {
        let layout = self.filters.clone();
        // SAFETY: by the caller's promise.
        self.constant = Some(unsafe {
            match self.shape.element {
                Element::F32 => Constant::shared::<f32>(self.arch, filters.cast(), layout),
                _ => Constant::shared::<f64>(self.arch, filters.cast(), layout),
            }
        });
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
    /// As for [`ChannelsLast::run`], with `R` the element.
    unsafe fn run_as<R: Real<Real = R>>(
        &self,
        [a, b, c]: [*mut u8; 3],
        seat: &Seat,
    ) -> Result<(), Stopped> {
        let &Shape { m, n, k, .. } = &self.shape;
        let unit = blocked::tile_size::<R>(self.arch);
        let panels = |start: *mut R| Matrix::new(start, [unit[1] as isize, k as isize]);
        let packed = match &self.constant {
            Some(it) => it.pack(seat)?.map(|at| (panels(at.cast_mut().cast()), it.group_size())),
            None => None,
        };
        // Without strides, every block keeps the origin of its group.
        let [a, b] = [a, b].map(|origin| Matrix::new(origin.cast(), [0, 0]));
        let first = Operands::<R> { a, b, c: Matrix::new(c.cast(), self.shape.c), m, n, k };
        let groups = self.shape.batch_size();
        run_tiles(&first, groups, self.arch, &self.strategy, seat, |group, rows, columns| {
            let item = first.shifted(self.shape.batch_offsets(group));
            let multiply = |columns, b| {
                let tile = Operands { b, ..item.block(rows.clone(), columns, 0..k) };
                // SAFETY: the tiles are disjoint, and `b` is the panels of these columns.
                unsafe { streamed::multiply(self.arch, &tile, Some((&self.windows, rows.start))) };
            };
            if let Some((b, size)) = packed {
                let b = b.shifted((group * size) as isize).starting_at(0, columns.start);
                return multiply(columns, b);
            }
            let most = UNPACKED_BYTES.div_ceil(k * size_of::<R>()).next_multiple_of(unit[1]);
            let mut scratch = Scratch::take::<R>(&PACKED_B, most * k);
            for part in chunks(columns.len(), most) {
                let part = columns.start + part.start..columns.start + part.end;
                // SAFETY: the filters are readable, and the scratch has room for `most`.
                unsafe {
                    self.filters.pack(self.arch, item.b.origin, part.clone(), scratch.start());
                }
                multiply(part, panels(scratch.start()));
            }
        })
    }
}
