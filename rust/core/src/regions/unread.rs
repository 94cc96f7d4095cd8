//! Removes work on temporaries that nothing ever needs, at any depth of nesting.
//!
//! Once a region is closed, whatever it writes outside itself counts as needed. So a carried value
//! that only feeds itself has to go before that.

use crate::ir::{BufferId, Graph, IdVec, Node, Op, Region};

pub fn remove_unread(graph: &mut Graph) {
    if !graph.nodes.iter().any(Node::has_open_regions) {
        return;
    }
    let mut sources: IdVec<BufferId, Vec<BufferId>> = graph.buffers.side_table();
    let mut pending: Vec<BufferId> =
        graph.buffers.iter().map(|(id, _)| id).filter(|&id| !graph.is_temporary(id)).collect();
    Node::walk(&graph.nodes, &mut |node| {
        if is_removable(node) {
            sources[node.outputs[0].buffer].extend(node.input_views().map(|view| view.buffer));
        } else {
            pending.extend(node.views().map(|view| view.buffer));
        }
    });
    let mut needed: IdVec<BufferId, bool> = graph.buffers.side_table();
    while let Some(buffer) = pending.pop() {
        needed[buffer] = true;
        pending.append(&mut sources[buffer]);
    }

    let keeps = |node: &Node| !is_removable(node) || needed[node.outputs[0].buffer];
    graph.nodes.retain(keeps);
    Node::walk_mut(&mut graph.nodes, &mut |node| {
        if let Op::Control(control) = &mut node.op {
            control.regions_mut().for_each(|region: &mut Region| region.nodes.retain(keeps));
        }
    });
}

fn is_removable(node: &Node) -> bool {
    node.outputs.len() == 1 && !node.can_fail()
}
