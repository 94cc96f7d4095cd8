//! Removes nodes whose writes nobody can see.

use crate::ir::{BufferId, Graph, IdVec};

pub fn remove_dead_nodes(graph: &mut Graph) {
    let mut needed: IdVec<BufferId, bool> = graph.buffers.side_table();
    for (buffer, _) in graph.buffers.iter() {
        needed[buffer] = !graph.is_temporary(buffer);
    }
    let mut kept = Vec::new();
    for node in std::mem::take(&mut graph.nodes).into_iter().rev() {
        if !graph.must_run(&node) && !node.outputs.iter().any(|view| needed[view.buffer]) {
            continue;
        }
        for access in node.accesses().iter().rev() {
            if !access.overwrites {
                needed[access.view.buffer] = true;
            } else if graph.is_whole(access.view) {
                needed[access.view.buffer] = false;
            }
        }
        kept.push(node);
    }
    kept.reverse();
    graph.nodes = kept;
}
