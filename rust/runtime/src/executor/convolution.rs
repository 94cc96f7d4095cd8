//! A convolution instruction, as the batch of matrix products that it is.

use std::cmp::Reverse;

use anabranch_core::ir::View;
use anabranch_core::plan::Body;

use super::product::element;
use super::tables::{Pointer, Tables};
use crate::matmul::{Axes, BatchAxis, ChannelsFirst, ChannelsLast, Element, Layout, Shape};
use crate::pool::{Seat, Stopped};

pub struct Convolution {
    products: Products,
    /// The windows, the weights and the result.
    operands: [Pointer; 3],
    /// Multiply-adds.
    pub points: i64,
}

/// By the layout of the result. Placement checked that it is one of the two.
enum Products {
    ChannelsFirst(ChannelsFirst),
    ChannelsLast(ChannelsLast),
}

/// The extents and strides, in elements, of the windows, the weights and the result.
type Layouts<'a> = [&'a [(usize, isize)]; 3];

impl Convolution {
    pub fn new(body: &Body, views: &[View; 3]) -> Self {
        let dtype = views[2].dtype;
        let layouts = views.each_ref().map(|view| {
            let axes = view.shape().into_iter().zip(view.strides());
            axes.map(|(extent, stride)| (extent as usize, (stride / dtype.size()) as isize))
                .collect::<Vec<_>>()
        });
        let layouts = layouts.each_ref().map(Vec::as_slice);
        let products = if layouts[2][2].1 == 1 {
            Products::ChannelsLast(channels_last(element(dtype), layouts))
        } else {
            Products::ChannelsFirst(channels_first(element(dtype), layouts))
        };
        Self {
            products,
            operands: views.each_ref().map(|view| Pointer::new(body, &view.into())),
            points: views[2].size().saturating_mul(views[1].shape()[2..].iter().product()),
        }
    }

    /// # Safety
    ///
    /// As for `Executable::pack_weights`.
    pub unsafe fn pack_weights(&mut self, constants: &[Option<usize>]) {
        if let Products::ChannelsLast(products) = &mut self.products
            && let Some(filters) = self.operands[1].within(constants)
        {
            // SAFETY: by the caller's promise.
            unsafe { products.keep_packed(filters as *const u8) };
        }
    }

    /// # Safety
    ///
    /// As for `Executable::run`.
    pub unsafe fn run(&self, tables: &Tables, seat: &Seat) -> Result<(), Stopped> {
        let [windows, weights, result] =
            self.operands.each_ref().map(|pointer| tables.resolve(pointer) as *mut u8);
        // SAFETY: the caller vouches for the memory. Placement checked the layouts, and the
        // result was isolated from both inputs.
        unsafe {
            match &self.products {
                Products::ChannelsFirst(it) => it.run([weights, windows, result], seat),
                Products::ChannelsLast(it) => it.run([windows, weights, result], seat),
            }
        }
    }
}

fn channels_first(element: Element, [windows, weights, result]: Layouts) -> ChannelsFirst {
    let (taps, positions) = windows[2..].split_at(weights.len() - 2);
    let [taps, positions, filter] =
        [taps, positions, &weights[2..]].map(|it| Axes::new(it.to_vec()));
    let shape = Shape {
        element,
        batch: vec![
            BatchAxis { extent: result[0].0, strides: [0, windows[0].1, result[0].1] },
            BatchAxis { extent: result[1].0, strides: [weights[0].1, windows[1].1, result[1].1] },
        ],
        m: result[2].0,
        n: positions.count(),
        k: taps.count(),
        a: [weights[1].1, filter.innermost().1],
        b: [0, 0],
        c: [result[2].1, 1],
    };
    ChannelsFirst::new(shape, &taps, positions)
}

fn channels_last(element: Element, [windows, weights, result]: Layouts) -> ChannelsLast {
    // Terms are summed as they lie in the image, which makes the longest runs.
    let mut order: Vec<usize> = (2..weights.len()).collect();
    order.sort_by_key(|&axis| Reverse(windows[axis].1.unsigned_abs()));
    let [taps, rows] = [windows, weights].map(|it| Axes::new(order.iter().map(|&axis| it[axis])));
    let [positions, lines] = [(windows, weights.len()), (result, 3)]
        .map(|(it, first)| Axes::new([&it[..1], &it[first..]].concat()));
    let strides = [windows[1].1, weights[0].1, result[1].1];
    let shape = Shape {
        element,
        batch: vec![BatchAxis { extent: result[1].0, strides }],
        m: positions.count(),
        n: result[2].0,
        k: taps.count(),
        a: [0, 0],
        b: [0, 0],
        c: [lines.innermost().1, 1],
    };
    let filters = Layout { groups: weights[0], rows, columns: weights[1] };
    ChannelsLast::new(shape, positions, &taps, filters)
}
