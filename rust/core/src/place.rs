//! Chooses the engine for each node.

use crate::ir::{DType, Graph, Node, Op};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Engine {
    Cpu,
    /// Runs one node at a time in NumPy, through the host.
    Reference,
}

pub fn has_kernel(graph: &Graph, node: &Node) -> bool {
    fallback_reason(graph, node, Engine::Cpu).is_none()
}

/// Why `engine` leaves a node to the reference engine, if it does.
pub fn fallback_reason(graph: &Graph, node: &Node, engine: Engine) -> Option<&'static str> {
    match node.op {
        Op::Index(_) => None,
        Op::Call => Some("it has no kernel"),
        _ if engine == Engine::Reference => Some("the reference engine was asked for"),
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
