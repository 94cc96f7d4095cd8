//! Gives each version of a buffer a buffer of its own.
//!
//! After `t = a + b; t *= c` the first value of `t` is a temporary written once, as if the
//! program had no mutation. That is the form which the other rewrites look for.

use crate::ir::{BufferId, Graph, IdVec};

pub fn split_versions(graph: &mut Graph) {
    let writers = graph.writers();
    let mut earlier: IdVec<BufferId, Option<BufferId>> = graph.buffers.side_table();
    let mut nodes = std::mem::take(&mut graph.nodes);
    for (position, node) in nodes.iter_mut().enumerate().rev() {
        let replaced = node
            .outputs
            .first()
            .filter(|view| node.overwrites() && graph.is_whole(view))
            .map(|view| view.buffer)
            .filter(|&buffer| !graph.is_given(buffer))
            .filter(|&buffer| writers[buffer][0] < position);
        for view in &mut node.outputs {
            view.buffer = earlier[view.buffer].unwrap_or(view.buffer);
        }
        if let Some(buffer) = replaced {
            earlier[buffer] = Some(graph.add_temporary(graph.buffers[buffer].bytes));
        }
        for view in node.input_views_mut() {
            view.buffer = earlier[view.buffer].unwrap_or(view.buffer);
        }
    }
    graph.nodes = nodes;
}
