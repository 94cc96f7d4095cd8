//! A product with a constant `b`, which is packed once, whatever the number of rows.

use std::sync::Arc;

use super::axes::Axes;
use super::constant::{Constant, Layout};
use super::scalar::Scalar;
use super::shape::Element;
use super::strategy::{Kernel, Strategy};
use super::{Product, blocked};
use crate::pool::{Seat, Stopped};

/// A smaller matrix is read where it lies, or packed in no time.
const FEWEST_ELEMENTS: usize = 4096;

#[derive(Debug)]
pub struct Weights {
    constant: Arc<Constant>,
    /// The same product, with the panels as its `b`. It gives the same bits.
    pub product: Product,
}

impl Weights {
    /// `None` if the product would gain nothing.
    ///
    /// # Safety
    ///
    /// `b` is the product's second operand, and stays valid and unchanged while the result lives.
    pub unsafe fn new(product: &Product, b: *const u8) -> Option<Self> {
        let shape = &product.shape;
        let gains = product.strategy.kernel == Kernel::Blocked
            && !product.swaps_operands
            && shape.k * shape.n >= FEWEST_ELEMENTS
            && shape.batch.iter().all(|axis| axis.strides[1] == 0);
        // SAFETY: by the caller's promise.
        unsafe {
            match shape.element {
                Element::F32 if gains => Some(Self::typed::<f32>(product, b.cast())),
                Element::F64 if gains => Some(Self::typed::<f64>(product, b.cast())),
                _ => None,
            }
        }
    }

    /// # Safety
    ///
    /// As for [`Weights::new`].
    unsafe fn typed<T: Scalar>(product: &Product, b: *const T) -> Self {
        let mut product = product.clone();
        let shape = &mut product.shape;
        let (rows, columns) = (Axes::new([(shape.k, shape.b[0])]), (shape.n, shape.b[1]));
        // These strides reach the start of any panel, which is where every tile starts.
        let [_, width] = blocked::tile_size::<T>(product.arch);
        shape.b = [width as isize, shape.k as isize];
        product.strategy = Strategy { kernel: Kernel::Packed, ..product.strategy };
        let layout = Layout { groups: (1, 0), rows, columns };
        // SAFETY: by the caller's promise.
        Self { constant: unsafe { Constant::shared(product.arch, b, layout) }, product }
    }

    /// The operand `b` for `self.product`, unless there is no memory for it. The first call packs
    /// it, on the seat's threads.
    #[inline]
    pub fn pack(&self, seat: &Seat) -> Result<Option<*const u8>, Stopped> {
        self.constant.pack(seat)
    }

    /// What an earlier call of [`Weights::pack`] gave.
    #[inline]
    pub fn packed(&self) -> Option<*const u8> {
        self.constant.packed()
    }
}
