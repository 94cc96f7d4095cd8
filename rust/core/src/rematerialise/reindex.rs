//! Expresses a producer in the index space of a view of its result.

use crate::ir::{Dims, Expr, Node, View};

/// An axis of the producer, with the stride of each input along it.
struct Level {
    extent: i64,
    stride: i64,
    inputs: Dims,
}

/// A copy of `producer`, which fills a buffer, whose inputs give at each point the element that
/// `read` has there. `None` if no strided views can: when `read` wraps round the end of a row.
pub fn reindex(producer: &Node, read: &View) -> Option<Node> {
    let output = &producer.outputs[0];
    if read.dtype != output.dtype || !read.is_aligned_to(read.dtype.size()) {
        return None;
    }
    let levels = levels(producer);
    let unravel = |offset: i64| -> Dims {
        levels.iter().map(|level| offset / level.stride % level.extent).collect()
    };
    let offset = read.offset.as_constant()?;
    let start = unravel(offset);
    let steps: Vec<Dims> = read
        .strides()
        .iter()
        .map(|stride| {
            unravel(offset + stride).iter().zip(&start).map(|(next, start)| next - start).collect()
        })
        .collect();
    let shape = read.shape();
    for (index, level) in levels.iter().enumerate() {
        let travels = || steps.iter().zip(&shape).map(|(step, extent)| step[index] * (extent - 1));
        let lowest = start[index] + travels().filter(|travel| *travel < 0).sum::<i64>();
        let highest = start[index] + travels().filter(|travel| *travel > 0).sum::<i64>();
        if lowest < 0 || highest >= level.extent {
            return None;
        }
    }

    let mut clone = producer.clone();
    for (input, view) in clone.input_views_mut().enumerate() {
        let bytes = |point: &Dims| {
            point.iter().zip(&levels).map(|(at, level)| at * level.inputs[input]).sum::<i64>()
        };
        let strides: Dims = steps.iter().map(bytes).collect();
        *view = View::new(
            view.buffer,
            view.dtype,
            &view.offset + &Expr::from(bytes(&start)),
            &shape,
            &strides,
        );
    }
    Some(clone)
}

/// The producer's axes from the innermost out, joined wherever all inputs run on across them.
fn levels(producer: &Node) -> Vec<Level> {
    let (shape, strides) = (producer.outputs[0].shape(), producer.outputs[0].strides());
    let input_strides: Vec<Dims> = producer.input_views().map(View::strides).collect();
    let mut order: Vec<usize> = (0..shape.len()).collect();
    order.sort_by_key(|&axis| strides[axis]);
    let mut levels: Vec<Level> = Vec::new();
    for axis in order {
        let inputs: Dims = input_strides.iter().map(|strides| strides[axis]).collect();
        match levels.last_mut() {
            Some(inner)
                if inner.inputs.iter().zip(&inputs).all(|(a, b)| a * inner.extent == *b) =>
            {
                inner.extent *= shape[axis];
            }
            _ => levels.push(Level { extent: shape[axis], stride: strides[axis], inputs }),
        }
    }
    levels
}
