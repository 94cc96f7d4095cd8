//! Computes a value where it is about to be copied to, as in `c[:] = a @ b`, or in the state that
//! a loop carries to its next iteration.

use crate::ir::{BufferId, Graph, IdVec, Node, Op, Operand, Storage, View};

#[derive(Clone, Copy, Default)]
struct Reads {
    count: usize,
    last: usize,
}

pub fn compute_in_destination(graph: &mut Graph) {
    let writers = graph.writers();
    let mut reads: IdVec<BufferId, Reads> = graph.buffers.side_table();
    for (last, node) in graph.nodes.iter().enumerate() {
        for view in node.input_views() {
            reads[view.buffer] = Reads { count: reads[view.buffer].count + 1, last };
        }
    }

    let mut moved: IdVec<BufferId, Option<(BufferId, i64)>> = graph.buffers.side_table();
    let mut is_home: IdVec<BufferId, bool> = graph.buffers.side_table();
    let mut latest_use: IdVec<BufferId, Option<usize>> = graph.buffers.side_table();
    let mut last_fallible = None;
    let mut needless = vec![false; graph.nodes.len()];
    for (position, node) in graph.nodes.iter().enumerate() {
        if let (Op::Copy, [Operand::View(value)], [target]) =
            (&node.op, &*node.inputs, &*node.outputs)
            && let &[at] = writers[value.buffer].as_slice()
            && let Some(offset) = target.offset.as_constant()
            && let producer = &graph.nodes[at]
            // A map that has no other reader fuses with the copy anyway.
            && (matches!(producer.op, Op::MatMul | Op::Reduce { .. })
                || producer.is_map() && reads[value.buffer].count > 1)
            && graph.is_temporary(value.buffer)
            && !is_home[value.buffer]
            && graph.is_whole(value)
            && graph.is_whole(&producer.outputs[0])
            && value.axes == target.axes
            && reads[value.buffer].last == position
            && latest_use[target.buffer].is_none_or(|last| {
                last < at || last == at && reads_in_step(producer, target)
            })
            && last_fallible.filter(|_| is_visible(graph, target)).is_none_or(|last| last < at)
            && graph.buffers[target.buffer].alignment >= target.dtype.size().min(8)
            && offset % target.dtype.size() == 0
        {
            moved[value.buffer] = Some((target.buffer, offset));
            is_home[target.buffer] = true;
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

/// Whether the caller could look at the view after a failure.
fn is_visible(graph: &Graph, view: &View) -> bool {
    graph.buffers[view.buffer].storage == Storage::Input
}

/// Whether the producer reads the target's buffer only at the very element that it would write.
fn reads_in_step(producer: &Node, target: &View) -> bool {
    let output = &producer.outputs[0];
    let in_step = |view: &View| {
        (&view.offset, &view.axes, view.dtype) == (&target.offset, &output.axes, output.dtype)
    };
    producer.is_map()
        && producer.input_views().filter(|view| view.buffer == target.buffer).all(in_step)
}
