//! A convolution instruction, as the batch of matrix products that it is.

use anabranch_core::ir::View;
use anabranch_core::plan::Body;

use super::product::element;
use super::tables::{Pointer, Tables};
use crate::matmul::{self, BatchAxis, Shape};
use crate::pool::{Seat, Stopped};

pub struct Convolution {
    products: matmul::Convolution,
    /// The weights, the windows and the result.
    operands: [Pointer; 3],
    /// Multiply-adds.
    pub points: i64,
}

impl Convolution {
    pub fn new(body: &Body, views: &[View; 3]) -> Self {
        let dtype = views[2].dtype;
        let [windows, weights, result] = views.each_ref().map(|view| {
            let axes = view.shape().into_iter().zip(view.strides());
            axes.map(|(extent, stride)| (extent as usize, (stride / dtype.size()) as isize))
                .collect::<Vec<_>>()
        });
        let (taps, positions) = windows[2..].split_at(weights.len() - 2);
        let count = |axes: &[(usize, isize)]| axes.iter().map(|axis| axis.0).product();
        // Placement checked that the taps of a filter are evenly spaced.
        let tap_stride = weights[2..].iter().rfind(|axis| axis.0 > 1).map_or(1, |axis| axis.1);
        let shape = Shape {
            element: element(dtype),
            batch: vec![
                BatchAxis { extent: result[0].0, strides: [0, windows[0].1, result[0].1] },
                BatchAxis {
                    extent: result[1].0,
                    strides: [weights[0].1, windows[1].1, result[1].1],
                },
            ],
            m: result[2].0,
            n: count(positions),
            k: count(taps),
            a: [weights[1].1, tap_stride],
            b: [0, 0],
            c: [result[2].1, 1],
        };
        Self {
            operands: [1, 0, 2].map(|operand| Pointer::new(body, &(&views[operand]).into())),
            points: views[2].size().saturating_mul(shape.k as i64),
            products: matmul::Convolution::new(shape, &taps.to_vec(), positions.to_vec()),
        }
    }

    /// # Safety
    ///
    /// As for `Executable::run`.
    pub unsafe fn run(&self, tables: &Tables, seat: &Seat) -> Result<(), Stopped> {
        let operands = self.operands.each_ref().map(|pointer| tables.resolve(pointer) as *mut u8);
        // SAFETY: the caller vouches for the memory. Placement checked the layouts, and the
        // result was isolated from both inputs.
        unsafe { self.products.run(operands, seat) }
    }
}
