//! Copies blocks of `a` and `b` into the panels that a microkernel reads in sequence.
//!
//! A panel holds `width` lines (rows of `a`, columns of `b`), stored one step of depth after
//! another. A complex step becomes two real ones, which lets real microkernels multiply complex
//! matrices: `x * z = x.re * z + x.im * (i z)`. So `a` stores real parts and then imaginary parts,
//! and `b` stores `z` and then `i z`.

use pulp::{Arch, Simd, WithSimd};

use super::operands::{Matrix, chunks};
use super::scalar::Scalar;
use super::transpose;

/// Steps of depth copied across all panels at a time, when the source is contiguous that way.
/// Few enough for the prefetcher to follow each.
const STEPS_PER_SWEEP: usize = 8;

#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    A,
    B,
}

#[derive(Clone, Copy)]
pub struct Packing<T> {
    pub side: Side,
    /// `depth` by `lines`.
    pub source: Matrix<T>,
    pub depth: usize,
    pub lines: usize,
    pub width: usize,
}

impl<T: Scalar> Packing<T> {
    /// The elements that one line takes up when packed.
    #[inline]
    pub fn line_size(&self) -> usize {
        self.depth * if self.side == Side::B { T::PARTS } else { 1 }
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.lines.next_multiple_of(self.width) * self.line_size()
    }

    /// Fills `panels`, padding the last with zeros.
    ///
    /// # Safety
    ///
    /// The source is readable, and `panels` has room for `size()` elements.
    pub unsafe fn write(self, arch: Arch, panels: *mut T) {
        arch.dispatch(Write { packing: self, panels });
    }

    /// # Safety
    ///
    /// As for [`Packing::write`]; `width` is `self.width`.
    #[inline(always)]
    unsafe fn write_panels(self, panels: *mut T, width: usize) {
        let Packing { source, depth, lines, .. } = self;
        let whole = lines / width * width;
        let panel = |line: usize| panels.wrapping_add(line * self.line_size());
        // SAFETY: every step and line is within the source, and every panel within `size()`.
        unsafe {
            if source.column_stride == 1 {
                for steps in chunks(depth, STEPS_PER_SWEEP) {
                    for line in chunks(whole, width).map(|lines| lines.start) {
                        for step in steps.clone() {
                            self.write_step(
                                panel(line),
                                width,
                                step,
                                source.at(step, line),
                                1,
                                width,
                            );
                        }
                    }
                }
            } else {
                for line in chunks(whole, width).map(|lines| lines.start) {
                    let block = source.starting_at(0, line);
                    let done = transpose::leading_steps(block, depth, width, panel(line));
                    for step in done..depth {
                        let from = source.at(step, line);
                        self.write_step(
                            panel(line),
                            width,
                            step,
                            from,
                            source.column_stride,
                            width,
                        );
                    }
                }
            }
            if whole < lines {
                panel(whole).write_bytes(0, width * self.line_size());
                for step in 0..depth {
                    let from = source.at(step, whole);
                    self.write_step(
                        panel(whole),
                        width,
                        step,
                        from,
                        source.column_stride,
                        lines - whole,
                    );
                }
            }
        }
    }

    /// Copies one step of the first `count` lines of a panel.
    ///
    /// # Safety
    ///
    /// Those elements are readable, and the panel has room for this step.
    #[inline(always)]
    unsafe fn write_step(
        self,
        panel: *mut T,
        width: usize,
        step: usize,
        from: *const T,
        stride: isize,
        count: usize,
    ) {
        // SAFETY: by the caller's promise. A complex number is two reals.
        unsafe {
            if T::PARTS == 1 && stride == 1 && count == width {
                return from.copy_to_nonoverlapping(panel.add(step * width), width);
            }
            // The bound is `width`, a constant, so that the loop unrolls.
            for line in (0..width).take_while(|&line| line < count) {
                let value = from.offset(line as isize * stride);
                if T::PARTS == 1 {
                    *panel.add(step * width + line) = *value;
                } else if self.side == Side::B {
                    *panel.add(2 * step * width + line) = *value;
                    *panel.add((2 * step + 1) * width + line) = (*value).times_i();
                } else {
                    let (reals, parts) = (panel.cast::<T::Real>(), value.cast::<T::Real>());
                    *reals.add(2 * step * width + line) = *parts;
                    *reals.add((2 * step + 1) * width + line) = *parts.add(1);
                }
            }
        }
    }
}

/// A call of [`Packing::write`], to be compiled once for each instruction set.
struct Write<T> {
    packing: Packing<T>,
    panels: *mut T,
}

impl<T: Scalar> WithSimd for Write<T> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, _: S) {
        let Write { packing, panels } = self;
        let lanes = size_of::<T::Vector<S>>() / size_of::<T>();
        // SAFETY: only `Packing::write` makes this value, and its caller vouches for it.
        unsafe {
            // The widths of the microkernels, as constants.
            match packing.width {
                6 => packing.write_panels(panels, 6),
                width if width == 2 * lanes => packing.write_panels(panels, 2 * lanes),
                width if width == 4 * lanes => packing.write_panels(panels, 4 * lanes),
                width => packing.write_panels(panels, width),
            }
        }
    }
}
