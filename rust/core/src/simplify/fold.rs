//! Constant folding. Values come from the op's reference, so folding cannot disagree with it.

use smallvec::smallvec;

use crate::ir::{BufferId, DType, Graph, IdVec, Literal, Node, Op, OpId, OpTable, Operand};

/// Applies a scalar function to literals, or declines to.
pub type Evaluate<'a> = dyn FnMut(OpId, &[Literal], DType) -> Option<Literal> + 'a;

pub fn fold_constants(graph: &mut Graph, evaluate: &mut Evaluate) {
    let mut filled_with: IdVec<BufferId, Option<Literal>> = graph.buffers.side_table();
    let mut nodes = std::mem::take(&mut graph.nodes);
    for node in &mut nodes {
        if node.is_map() {
            for input in &mut node.inputs {
                if let Operand::View(view) = input
                    && let Some(literal) =
                        filled_with[view.buffer].filter(|fill| fill.dtype == view.dtype)
                    && view.is_aligned_to(view.dtype.size())
                {
                    *input = Operand::Literal(literal);
                }
            }
            fold(node, &graph.ops, evaluate);
        }
        for view in &node.outputs {
            filled_with[view.buffer] = match (&node.op, node.inputs.as_slice()) {
                (Op::Copy, [Operand::Literal(literal)]) if graph.is_whole(view) => Some(*literal),
                _ => None,
            };
        }
    }
    graph.nodes = nodes;
}

fn fold(node: &mut Node, ops: &OpTable, evaluate: &mut Evaluate) {
    let Op::Elementwise(op) = node.op else { return };
    let literals: Option<Vec<Literal>> = node
        .inputs
        .iter()
        .map(|input| if let Operand::Literal(literal) = input { Some(*literal) } else { None })
        .collect();
    if let Some(value) =
        literals.and_then(|literals| evaluate(op, &literals, node.outputs[0].dtype))
    {
        node.op = Op::Copy;
        node.inputs = smallvec![Operand::Literal(value)];
    } else if ops[op].name == "divide"
        && let [_, Operand::Literal(divisor)] = node.inputs.as_mut_slice()
        && let (Some(reciprocal), Some(multiply)) =
            (divisor.exact_reciprocal(), ops.find("multiply"))
    {
        *divisor = reciprocal;
        node.op = Op::Elementwise(multiply);
    }
}
