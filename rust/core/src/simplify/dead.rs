//! Removes nodes whose writes nobody can see.

use crate::ir::{BufferId, Graph, IdVec};

pub fn remove_dead_nodes(graph: &mut Graph) {
    let mut needed: IdVec<BufferId, bool> = graph.buffers.side_table();
    for (buffer, _) in graph.buffers.iter() {
        needed[buffer] = !graph.is_temporary(buffer);
    }
    let mut kept = vec![false; graph.nodes.len()];
    for (node, kept) in graph.nodes.iter().zip(&mut kept).rev() {
        *kept = graph.must_run(node) || node.outputs.iter().any(|view| needed[view.buffer]);
        if *kept {
            for view in &node.outputs {
                needed[view.buffer] = !(node.overwrites() && graph.is_whole(view));
            }
            node.input_views().for_each(|view| needed[view.buffer] = true);
        }
    }
    let mut kept = kept.into_iter();
    graph.nodes.retain(|_| kept.next() == Some(true));
}
