//! A product that its caller cuts up, and runs a block at a time on threads of its own choice.

use super::operands::{Matrix, Operands};
use super::scalar::Scalar;
use super::shape::{Element, Shape};
use super::strategy::{Kernel, Strategy};
use super::{Product, blocked};

impl Product {
    /// A product for [`Product::run_block`]. Its axes stay as they are given, and any cut gives the
    /// same bits.
    ///
    /// # Panics
    ///
    /// If it is empty or complex, or the rows of `c` are not contiguous.
    pub fn for_blocks(shape: Shape) -> Self {
        assert!(matches!(shape.element, Element::F32 | Element::F64) && shape.c[1] == 1);
        let whole = Self::new(shape.clone());
        let strategy = Strategy { kernel: Kernel::Blocked, depth_parts: 1, ..whole.strategy };
        Self { shape, strategy, swaps_operands: false, ..whole }
    }

    /// With packed weights, a block has to start at a multiple of this many columns.
    pub fn panel_width(&self) -> usize {
        match self.shape.element {
            Element::F32 => blocked::tile_size::<f32>(self.arch)[1],
            _ => blocked::tile_size::<f64>(self.arch)[1],
        }
    }

    /// The bytes that `a`, `b` and `c` move for one step along an axis of `c`.
    pub fn steps(&self, axis: usize) -> [isize; 3] {
        let Shape { element, ref batch, a, b, c, .. } = self.shape;
        let strides = match axis.checked_sub(batch.len()) {
            None => batch[axis].strides,
            Some(0) => [a[0], 0, c[0]],
            Some(_) => [0, b[1], c[1]],
        };
        strides.map(|stride| stride * if element == Element::F32 { 4 } else { 8 })
    }

    /// Computes a block on this thread. `extents` are those of its part of `c`.
    ///
    /// # Safety
    ///
    /// As for [`Product::run`], with the addresses those of the block's first elements. The product
    /// comes from [`Product::for_blocks`], or from the `Weights` of one that does.
    pub unsafe fn run_block(&self, addresses: [usize; 3], extents: &[i64]) {
        // SAFETY: by the caller's promise.
        unsafe {
            match self.shape.element {
                Element::F32 => self.run_block_as::<f32>(addresses, extents),
                _ => self.run_block_as::<f64>(addresses, extents),
            }
        }
    }

    /// # Safety
    ///
    /// As for [`Product::run_block`], with `T` the element.
    unsafe fn run_block_as<T: Scalar>(&self, [a, b, c]: [usize; 3], extents: &[i64]) {
        let (shape, &[ref batch @ .., m, n]) = (&self.shape, extents) else {
            unreachable!("a block has rows and columns")
        };
        let first = Operands::<T> {
            a: Matrix::new(a as *mut T, shape.a),
            b: Matrix::new(b as *mut T, shape.b),
            c: Matrix::new(c as *mut T, shape.c),
            m: m as usize,
            n: n as usize,
            k: shape.k,
        };
        for number in 0..batch.iter().product() {
            let (mut item, mut rest) = (first, number);
            for (axis, extent) in shape.batch.iter().zip(batch).rev() {
                item = item.shifted(axis.strides.map(|stride| stride * (rest % extent) as isize));
                rest /= extent;
            }
            // SAFETY: the item lies within the block, and the rows of `c` are contiguous.
            unsafe { self.run_kernel(&item) };
        }
    }
}
