//! Gives equal loops equal domains, by dropping axes of extent 1, and drops loops that are empty.

use crate::ir::{Expr, Graph, Node, Op};

pub fn canonicalise(graph: &mut Graph) {
    graph.nodes.retain_mut(|node| {
        let Some(domain) = node.domain() else { return true };
        if domain.iter().any(|axis| axis.extent == Expr::from(0)) {
            return false;
        }
        let units: Vec<usize> =
            (0..domain.len()).filter(|&axis| domain[axis].extent == Expr::from(1)).collect();
        units.into_iter().rev().for_each(|axis| remove_axis(node, axis));
        if let Op::Reduce { op, axes: 0 } = node.op {
            node.op = Op::Elementwise(op);
        }
        true
    });
}

fn remove_axis(node: &mut Node, removed: usize) {
    for view in node.views_mut() {
        view.axes.edit(|axes| _ = axes.remove(removed));
    }
    match &mut node.op {
        Op::Reduce { axes, .. } => {
            let below = (1 << removed) - 1;
            *axes = *axes & below | *axes >> 1 & !below;
        }
        Op::Scan { op, axis } if *axis == removed => node.op = Op::Elementwise(*op),
        Op::Scan { axis, .. } if *axis > removed => *axis -= 1,
        _ => {}
    }
}
