//! Computes a value where it is about to be copied to, as in `c[:] = a @ b`.
//!
//! Maps need no such help, because they fuse with the copy.

use crate::ir::{BufferId, Graph, IdVec, Op, Operand};

pub fn compute_in_destination(graph: &mut Graph) {
    let writers = graph.writers();
    let mut last_use: IdVec<BufferId, usize> = graph.buffers.side_table();
    for (position, node) in graph.nodes.iter().enumerate() {
        node.views().for_each(|view| last_use[view.buffer] = position);
    }

    let mut moved: IdVec<BufferId, Option<(BufferId, i64)>> = graph.buffers.side_table();
    let mut latest_use: IdVec<BufferId, Option<usize>> = graph.buffers.side_table();
    let mut last_fallible = None;
    let mut needless = vec![false; graph.nodes.len()];
    for (position, node) in graph.nodes.iter().enumerate() {
        if let (Op::Copy, [Operand::View(value)], [target]) =
            (&node.op, &*node.inputs, &*node.outputs)
            && let &[producer] = writers[value.buffer].as_slice()
            && let Some(offset) = target.offset.as_constant()
            && matches!(graph.nodes[producer].op, Op::MatMul | Op::Reduce { .. })
            && graph.is_temporary(value.buffer)
            && graph.is_whole(value)
            && graph.is_whole(&graph.nodes[producer].outputs[0])
            && value.axes == target.axes
            && last_use[value.buffer] == position
            && latest_use[target.buffer].max(last_fallible).is_none_or(|at| at < producer)
            && graph.buffers[target.buffer].alignment >= target.dtype.size().min(8)
            && offset % target.dtype.size() == 0
        {
            moved[value.buffer] = Some((target.buffer, offset));
            needless[position] = true;
        }
        if node.can_fail() {
            last_fallible = Some(position);
        }
        node.views().for_each(|view| latest_use[view.buffer] = Some(position));
    }
    graph.relocate(|buffer| moved[buffer]);
    let mut needless = needless.into_iter();
    graph.nodes.retain(|_| needless.next() == Some(false));
}
