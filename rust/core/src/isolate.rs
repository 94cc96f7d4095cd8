//! Makes it safe to run each node as a plain loop.
//!
//! A node reads all its inputs before it writes, as NumPy's ufuncs do. A loop does not, so an
//! input that overlaps the output anywhere but at the same point is copied first.

use crate::ir::{Axis, Expr, Graph, Node, Op, Operand};
use crate::overlap::may_overlap;

pub fn isolate_overlaps(graph: &mut Graph) {
    let nodes = Vec::with_capacity(graph.nodes.len());
    for mut node in std::mem::replace(&mut graph.nodes, nodes) {
        for input in 0..node.inputs.len() {
            let (Operand::View(view), [output]) = (&node.inputs[input], node.outputs.as_slice())
            else {
                continue;
            };
            let in_step = view == output && node.is_map();
            if matches!(node.op, Op::Call | Op::Closed(_))
                || in_step
                || !may_overlap(view, output, &graph.symbols)
            {
                continue;
            }
            // Broadcast axes are copied once, and broadcast again afterwards.
            let is_broadcast = |axis: &Axis| axis.stride == Expr::from(0);
            let mut source = view.clone();
            source.axes.edit(|axes| {
                axes.iter_mut()
                    .filter(|axis| is_broadcast(axis))
                    .for_each(|axis| axis.extent = Expr::from(1));
            });
            let copy = graph.add_bounded_array(source.dtype, &source.extents());
            let mut replacement = copy.clone();
            let pairs = view.axes.iter().zip(copy.axes.iter());
            replacement.axes = pairs
                .map(|(old, new)| if old.extent == new.extent { new } else { old })
                .cloned()
                .collect();
            graph.nodes.push(Node::copy(Operand::View(source), copy, node.origin));
            node.inputs[input] = Operand::View(replacement);
        }
        graph.nodes.push(node);
    }
}
