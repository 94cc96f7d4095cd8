//! Batched, strided matrix products on the pool.
//!
//! The arithmetic of a matrix times a matrix runs in the microkernels of the `gemm` crates, except
//! for whole tiles on AVX2 and for constants, which are packed once.
//! Blocking, packing and threading are done here, so that a call allocates nothing once its
//! threads have their scratch memory, and its result does not depend on how many there are.

mod axes;
mod block;
mod blocked;
mod channels_first;
mod channels_last;
mod constant;
mod microkernel;
mod operands;
mod pack;
mod panel_tile;
mod plain;
mod scalar;
mod schedule;
mod scratch;
mod shape;
mod strategy;
mod streamed;
mod symmetric;
#[cfg(test)]
mod tests;
mod transpose;
mod vector;
mod weights;
#[cfg(target_arch = "x86_64")]
mod whole_tile;

use pulp::{Arch, c32, c64};

use crate::pool::{Seat, Stopped};
pub use axes::Axes;
pub use channels_first::ChannelsFirst;
pub use channels_last::ChannelsLast;
pub use constant::Layout;
use scalar::Scalar;
pub(crate) use scratch::{CacheLine, Scratch};
pub use shape::{BatchAxis, Element, Shape};
use strategy::Strategy;
pub use weights::Weights;

/// A product whose strategy is decided, ready to run on any operands of its shape.
#[derive(Clone, Debug)]
pub struct Product {
    /// Normalised.
    shape: Shape,
    swaps_operands: bool,
    strategy: Strategy,
    arch: Arch,
    run_typed: unsafe fn(&Product, *const u8, *const u8, *mut u8, &Seat) -> Result<(), Stopped>,
}

impl Product {
    /// # Panics
    ///
    /// If `m`, `n` or `k` is 0.
    pub fn new(shape: Shape) -> Product {
        assert!(shape.m > 0 && shape.n > 0 && shape.k > 0, "empty product: {shape:?}");
        match shape.element {
            Element::F32 => Product::typed::<f32>(shape),
            Element::F64 => Product::typed::<f64>(shape),
            Element::C64 => Product::typed::<c32>(shape),
            Element::C128 => Product::typed::<c64>(shape),
        }
    }

    fn typed<T: Scalar>(mut shape: Shape) -> Product {
        let swaps_operands = shape.normalise();
        let strategy = Strategy::choose::<T>(&shape);
        let arch = strategy.instructions::<T>(&shape);
        Product { shape, swaps_operands, strategy, arch, run_typed: Product::run_as::<T> }
    }

    /// Stores `a @ b` in `c`, using the seat's threads. The old contents of `c` are never read.
    /// If it is stopped, `c` is left partly written.
    ///
    /// # Safety
    ///
    /// Each pointer is aligned for the element and addresses index zero of an operand with the
    /// shape's extents and strides. The elements of `c` are distinct, writable and overlap neither
    /// input. No other thread writes to an operand, or reads `c`, during the call.
    #[inline]
    pub unsafe fn run(
        &self,
        a: *const u8,
        b: *const u8,
        c: *mut u8,
        seat: &Seat,
    ) -> Result<(), Stopped> {
        let (a, b) = if self.swaps_operands { (b, a) } else { (a, b) };
        // SAFETY: by the caller's promise; `run_typed` was chosen for the shape's element.
        unsafe { (self.run_typed)(self, a, b, c, seat) }
    }
}
