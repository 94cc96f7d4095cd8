//! A matrix product instruction, bound to its strategy.

use anabranch_core::ir::{DType, View};
use anabranch_core::plan::Body;

use super::tables::{Pointer, Tables};
use crate::matmul::{BatchAxis, Element, Product, Shape, Weights};
use crate::pool::{Seat, Stopped};

pub struct MatMul {
    product: Product,
    weights: Option<Weights>,
    operands: [Pointer; 3],
    /// Multiply-adds.
    pub points: i64,
}

impl MatMul {
    pub fn new(body: &Body, views: &[View; 3]) -> Self {
        let shape = product_shape(views);
        Self {
            operands: views.each_ref().map(|view| Pointer::new(body, &view.into())),
            points: views[2].shape().iter().fold(shape.k as i64, |a, &b| a.saturating_mul(b)),
            product: Product::new(shape),
            weights: None,
        }
    }

    /// # Safety
    ///
    /// As for `Executable::pack_weights`.
    pub unsafe fn pack_weights(&mut self, constants: &[Option<usize>]) {
        if let Some(b) = self.operands[1].within(constants) {
            // SAFETY: by the caller's promise.
            self.weights = unsafe { Weights::new(&self.product, b as *const u8) };
        }
    }

    /// # Safety
    ///
    /// As for `Executable::run`.
    #[inline]
    pub unsafe fn run(&self, tables: &Tables, seat: &Seat) -> Result<(), Stopped> {
        let [a, b, c] = self.operands.each_ref().map(|pointer| tables.resolve(pointer));
        let packed = self.weights.as_ref().and_then(|it| Some((&it.product, it.packed()?)));
        let (product, b) = packed.unwrap_or((&self.product, b as *const u8));
        // SAFETY: the caller vouches for the memory. Placement checked the layouts, and `c` was
        // isolated from both inputs.
        unsafe { product.run(a as *const u8, b, c as *mut u8, seat) }
    }
}

pub fn element(dtype: DType) -> Element {
    match dtype {
        DType::Float32 => Element::F32,
        DType::Float64 => Element::F64,
        DType::Complex64 => Element::C64,
        DType::Complex128 => Element::C128,
        _ => unreachable!("placement leaves other dtypes to the reference engine"),
    }
}

fn product_shape(views: &[View; 3]) -> Shape {
    let dtype = views[2].dtype;
    let stride =
        |operand: usize, axis: usize| (views[operand].strides()[axis] / dtype.size()) as isize;
    let extent = |operand: usize, axis: usize| views[operand].shape()[axis] as usize;
    let rows = views[2].axes.len() - 2;
    let batch = (0..rows)
        .map(|axis| BatchAxis {
            extent: extent(2, axis),
            strides: [0, 1, 2].map(|operand| stride(operand, axis)),
        })
        .collect();
    let [a, b, c] = [0, 1, 2].map(|operand| [stride(operand, rows), stride(operand, rows + 1)]);
    Shape {
        element: element(dtype),
        batch,
        m: extent(2, rows),
        n: extent(2, rows + 1),
        k: extent(0, rows + 1),
        a,
        b,
        c,
    }
}
