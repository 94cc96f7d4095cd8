//! Chooses the engine for each node.

use crate::error::Error;
use crate::ir::{DType, EngineId, Graph, Node, Op};

/// Generates kernels.
pub const CPU: EngineId = EngineId(0);
/// Runs one node at a time in NumPy, through the host.
pub const REFERENCE: EngineId = EngineId(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Placement {
    pub engine: EngineId,
    /// Why the node runs through the host, if it does.
    pub reason: Option<&'static str>,
}

pub fn place(graph: &Graph) -> Result<Vec<Placement>, Error> {
    let placements = graph.nodes.iter().map(|node| {
        let reason = fallback_reason(graph, node, graph.engine);
        Placement { engine: reason.map_or(CPU, |_| REFERENCE), reason }
    });
    Ok(placements.collect())
}

pub fn has_kernel(graph: &Graph, node: &Node) -> bool {
    fallback_reason(graph, node, CPU).is_none()
}

/// Why `engine` leaves a node to the reference engine, if it does.
fn fallback_reason(graph: &Graph, node: &Node, engine: EngineId) -> Option<&'static str> {
    match node.op {
        Op::Index(_) => None,
        Op::Call => Some("it has no kernel"),
        _ if engine == REFERENCE => Some("the reference engine was asked for"),
        Op::MatMul => product_fallback_reason(graph, node),
        _ => {
            let (op, inputs) = node.function()?;
            let native = graph.ops[op].signature(&inputs, node.outputs[0].dtype)?.native;
            (!native).then_some("it has no kernel for this dtype")
        }
    }
}

fn product_fallback_reason(graph: &Graph, node: &Node) -> Option<&'static str> {
    let result = &node.outputs[0];
    let alignment = match result.dtype {
        DType::Float32 | DType::Complex64 => 4,
        DType::Float64 | DType::Complex128 => 8,
        _ => return Some("the matrix library lacks this dtype"),
    };
    let suits_library = node.views().all(|view| {
        let aligned =
            graph.buffers[view.buffer].alignment >= alignment && view.is_aligned_to(alignment);
        aligned
            && !view.is_empty()
            && view.strides().iter().all(|stride| stride % view.dtype.size() == 0)
    });
    let mut matrix = result.clone();
    matrix.axes.drain(..result.axes.len() - 2);
    (!suits_library || matrix.dense_bytes().is_none())
        .then_some("the matrix library cannot take this layout")
}
