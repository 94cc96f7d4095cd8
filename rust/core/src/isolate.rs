//! Makes it safe to run each node as a plain loop.
//!
//! A node reads all its inputs before it writes, as NumPy's ufuncs do. A loop does not, so an
//! input that overlaps the output anywhere but at the same point is copied first.

use crate::ir::{Expr, Graph, Node, Op, Operand};
use crate::overlap::may_overlap;

pub fn isolate_overlaps(graph: &mut Graph) {
    for mut node in std::mem::take(&mut graph.nodes) {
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
            let mut source = view.clone();
            for axis in source.axes.iter_mut().filter(|axis| axis.stride == Expr::from(0)) {
                axis.extent = Expr::from(1);
            }
            let copy = graph.add_array(source.dtype, &source.shape());
            let mut replacement = copy.clone();
            for (axis, original) in replacement.axes.iter_mut().zip(&view.axes) {
                if axis.extent != original.extent {
                    *axis = original.clone();
                }
            }
            graph.nodes.push(Node::copy(Operand::View(source), copy, node.origin));
            node.inputs[input] = Operand::View(replacement);
        }
        graph.nodes.push(node);
    }
}
