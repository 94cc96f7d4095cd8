//! Chooses the engine for each node: the one that was asked for, or else the cheapest that has a
//! kernel for the node's op and dtypes.

use smallvec::SmallVec;

use crate::error::{Error, Problem};
use crate::ir::{DType, EngineId, Graph, Node, Op, Operand, Storage, View};
use crate::ops::Declaration;

/// Generates kernels. Every table starts with this engine and the next.
pub const CPU: EngineId = EngineId(0);
/// Runs one node at a time in NumPy, through the host.
pub const REFERENCE: EngineId = EngineId(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Placement {
    pub engine: EngineId,
    /// Why the node is not native code of the engine that was asked for, if it is not.
    pub reason: Option<&'static str>,
}

/// The error names every node that no engine takes.
pub fn place(graph: &Graph) -> Result<Vec<Placement>, Error> {
    let placements: Vec<_> = graph.nodes.iter().map(|node| choose(graph, node)).collect();
    let mut refused = graph.nodes.iter().zip(&placements).filter(|(_, found)| found.is_none());
    if let Some((first, _)) = refused.next() {
        let cause = "no engine has a kernel for it";
        let related = refused.map(|(node, _)| (node.origin, cause.into())).collect();
        return Err(Error { related, ..Error::new(Problem::Unsupported, first, cause) });
    }
    Ok(placements.into_iter().flatten().collect())
}

/// Whether the node will be native code of the engine that was asked for.
pub fn has_kernel(graph: &Graph, node: &Node) -> bool {
    choose(graph, node).is_some_and(|placement| placement.reason.is_none())
}

fn choose(graph: &Graph, node: &Node) -> Option<Placement> {
    let native = if graph.is_for_gpu() { graph.engine } else { CPU };
    let Some(primitive) = graph.primitive(&node.op) else {
        return Some(Placement { engine: native, reason: None });
    };
    // A host cannot be handed a view of a counter, so it would not see where the view starts.
    let reads_symbol = |view: &View| {
        graph.buffers[view.buffer].storage == Storage::Counter
            && view.offset.as_constant() != Some(0)
    };
    if graph.ops.engines()[graph.engine].hosted && node.input_views().any(reads_symbol) {
        return Some(Placement { engine: CPU, reason: None });
    }
    let engines = graph.ops.engines();
    let Some(reason) = refusal(graph, node, primitive, graph.engine) else {
        let reason = match node.op {
            _ if !engines[graph.engine].hosted => None,
            Op::Call => Some(NO_KERNEL),
            _ if graph.engine == REFERENCE => Some("the reference engine was asked for"),
            _ => Some("the engine that was asked for runs through the host"),
        };
        return Some(Placement { engine: graph.engine, reason });
    };
    let willing = engines.iter().filter(|&(id, engine)| {
        (engine.hosted || engine.is_gpu == graph.is_for_gpu())
            && refusal(graph, node, primitive, id).is_none()
    });
    let (engine, _) = willing.min_by_key(|(_, engine)| engine.cost)?;
    Some(Placement { engine, reason: Some(reason) })
}

const NO_KERNEL: &str = "it has no kernel";

/// Why an engine does not take a node, if it does not.
fn refusal(
    graph: &Graph,
    node: &Node,
    primitive: &Declaration,
    engine: EngineId,
) -> Option<&'static str> {
    let library = matches!(node.op, Op::MatMul | Op::Convolution)
        && graph.ops.engines()[engine].uses_matrix_library;
    let takes = |op: &Declaration, inputs: &[DType]| match node.outputs.first() {
        Some(output) => op.kernels(inputs, output.dtype).contains(engine),
        None => op.engines.contains(engine),
    };
    let inputs: SmallVec<[DType; 4]> = node.inputs.iter().map(Operand::dtype).collect();
    if !takes(primitive, &inputs) {
        return Some(if library { "the matrix library lacks this dtype" } else { NO_KERNEL });
    }
    if node.function().is_some_and(|(op, inputs)| !takes(&graph.ops[op], &inputs)) {
        return Some("it has no kernel for this dtype");
    }
    (library && !suits_matrix_library(graph, node))
        .then_some("the matrix library cannot take this layout")
}

fn suits_matrix_library(graph: &Graph, node: &Node) -> bool {
    let result = &node.outputs[0];
    let is_complex = matches!(result.dtype, DType::Complex64 | DType::Complex128);
    let alignment = result.dtype.size() / if is_complex { 2 } else { 1 };
    let operands_suit = node.views().all(|view| {
        let aligned =
            graph.buffers[view.buffer].alignment >= alignment && view.is_aligned_to(alignment);
        aligned
            && !view.is_empty()
            && view.strides().iter().all(|stride| stride % view.dtype.size() == 0)
    });
    if let (Op::Convolution, Some(weights)) = (&node.op, node.inputs[1].view()) {
        let (size, rank) = (result.dtype.size(), result.axes.len());
        return operands_suit
            && if result.strides()[2] == size {
                even_stride(result, [0].into_iter().chain(3..rank)).is_some()
            } else {
                even_stride(weights, 2..weights.axes.len()).is_some()
                    && even_stride(result, 0..rank) == Some(size)
            };
    }
    let mut matrix = result.clone();
    matrix.axes = result.axes[result.axes.len() - 2..].iter().cloned().collect();
    let has_rows = matrix.strides()[1] == result.dtype.size();
    operands_suit
        && if result.has_fixed_layout() { matrix.dense_bytes().is_some() } else { has_rows }
}

/// The one stride with which these axes can be walked in row-major order.
fn even_stride(view: &View, axes: impl DoubleEndedIterator<Item = usize>) -> Option<i64> {
    let (shape, strides) = (view.shape(), view.strides());
    let axes = axes.rev().map(|axis| (shape[axis], strides[axis]));
    let mut axes = axes.filter(|&(extent, _)| extent > 1);
    let (extent, stride) = axes.next().unwrap_or((1, view.dtype.size()));
    axes.try_fold(extent * stride, |run, (extent, next)| (next == run).then_some(run * extent))?;
    Some(stride)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::ir::Origin;
    use crate::ops::Engine;
    use crate::testing::{apply, graph, inputs};

    /// `exp`, `add` and `exp` again, where only the given engines have `exp`. Engines 2 and 3
    /// are native, and cost 7 and 3.
    fn program(with_exp: &[u32]) -> Graph {
        let mut graph = graph();
        let ops = Arc::make_mut(&mut graph.ops);
        for cost in [7, 3] {
            let name = format!("device {cost}");
            ops.add_engine(Engine { name, cost, ..Engine::default() });
        }
        for (name, engines) in [("ir.elementwise", &[0, 1, 2, 3][..]), ("exp", with_exp)] {
            let mut op = ops[ops.find(name).unwrap()].clone();
            op.engines = engines.iter().copied().map(EngineId).collect();
            op.signatures.clear();
            ops.declare(op);
        }
        let [x] = inputs(&mut graph, 4);
        let y = apply(&mut graph, "exp", &[&x]);
        let z = apply(&mut graph, "add", &[&x, &y]);
        apply(&mut graph, "exp", &[&z]);
        graph.nodes.iter_mut().zip(0..).for_each(|(node, number)| node.origin = Origin(number));
        graph
    }

    fn engines(graph: &Graph) -> Vec<(u32, bool)> {
        place(graph).unwrap().iter().map(|it| (it.engine.0, it.reason.is_some())).collect()
    }

    #[test]
    fn a_declined_node_goes_to_the_cheapest_engine_that_takes_it() {
        assert_eq!(engines(&program(&[1, 2, 3])), [(3, true), (0, false), (3, true)]);
        assert_eq!(engines(&program(&[1, 2])), [(2, true), (0, false), (2, true)]);
    }

    #[test]
    fn the_engine_that_was_asked_for_beats_cheaper_ones() {
        let graph = Graph { engine: EngineId(2), ..program(&[0, 1, 2, 3]) };
        assert_eq!(engines(&graph), [(2, false), (0, true), (2, false)]);
    }

    #[test]
    fn all_unplaceable_nodes_are_reported_at_once() {
        let error = place(&program(&[])).unwrap_err();
        let others: Vec<_> = error.related.iter().map(|(origin, _)| *origin).collect();
        assert_eq!((error.origin, others), (Origin(0), vec![Origin(2)]));
    }
}
