//! Checks the invariants that generated code relies on to stay in bounds.

use crate::error::Error;
use crate::ir::{DType, Graph, Node, Op, Operand, Storage, View};

type Verdict = Result<(), &'static str>;

fn require(holds: bool, cause: &'static str) -> Verdict {
    if holds { Ok(()) } else { Err(cause) }
}

pub fn verify(graph: &Graph) -> Result<(), Error> {
    let mut pending: Vec<&Node> = graph.nodes.iter().rev().collect();
    while let Some(node) = pending.pop() {
        verify_node(graph, node)
            .map_err(|cause| Error::Malformed { origin: node.origin, cause })?;
        if let Op::Control(control) = &node.op {
            pending.extend(control.nodes());
        }
    }
    Ok(())
}

fn verify_node(graph: &Graph, node: &Node) -> Verdict {
    node.views().try_for_each(|view| verify_view(graph, view))?;
    let is_counter = |view: &View| graph.buffers[view.buffer].storage == Storage::Counter;
    require(!node.outputs.iter().any(is_counter), "a counter is written")?;
    require(
        node.op == Op::Copy || !node.input_views().any(is_counter),
        "only a copy may read a counter",
    )?;
    verify_operands(graph, node)?;
    if let Some((op, inputs)) = node.function() {
        let found = graph.ops[op].signature(&inputs, node.outputs[0].dtype);
        require(found.is_some(), "the op is not declared for these dtypes")?;
    }
    let Some(domain) = node.domain() else { return Ok(()) };
    let indexed = node.inputs.len() - 1;
    for (position, view) in node.views().enumerate() {
        let trailing = match node.op {
            Op::Gather if position == 0 => indexed,
            Op::Scatter { .. } if std::ptr::eq(view, &node.outputs[0]) => indexed,
            _ => 0,
        };
        let matches = view.axes.len() == domain.len() + trailing
            && view.axes.iter().zip(domain).all(|(a, b)| a.extent == b.extent);
        require(matches, "an operand does not have the node's domain")?;
    }
    require(domain.len() <= 64, "the domain has more than 64 axes")
}

fn verify_view(graph: &Graph, view: &View) -> Verdict {
    let buffer = graph.buffers.get(view.buffer).ok_or("a view of an unknown buffer")?;
    let mut known = true;
    view.for_each_symbol(&mut |symbol| known &= graph.symbols.get(symbol).is_some());
    require(known, "a view uses an unknown symbol")?;
    require(
        view.axes.iter().all(|axis| axis.extent.bounds(&graph.symbols).low >= 0),
        "a negative extent",
    )?;
    let reach = view.reach(&graph.symbols);
    require(
        view.is_empty() || (reach.low >= 0 && reach.high < buffer.bytes),
        "a view leaves its buffer",
    )
}

fn verify_operands(graph: &Graph, node: &Node) -> Verdict {
    let indices = |operands: &[Operand]| operands.iter().all(|index| index.dtype() == DType::Int64);
    let well_formed = match (&node.op, node.inputs.as_slice(), node.outputs.as_slice()) {
        (Op::Copy, [source], [target]) => source.dtype() == target.dtype,
        (Op::Elementwise(_), [_, ..], [_]) | (Op::Call, _, _) | (Op::Control(_), [] | [_], []) => {
            true
        }
        (Op::Reduce { axes, .. }, [Operand::View(_), Operand::Literal(identity)], [result]) => {
            let reduced = |axis: usize| axis < 64 && axes >> axis & 1 == 1;
            let mut strides = result.axes.iter().map(|axis| axis.stride.as_constant()).enumerate();
            identity.dtype == result.dtype
                && !result.is_empty()
                && !(result.axes.len()..64).any(reduced)
                && strides.all(|(axis, stride)| !reduced(axis) || stride == Some(0))
        }
        (Op::Scan { axis, .. }, [Operand::View(_), Operand::Literal(identity)], [result]) => {
            identity.dtype == result.dtype && *axis < result.axes.len()
        }
        (Op::Gather, [Operand::View(source), rest @ ..], [result]) => {
            source.dtype == result.dtype && indices(rest)
        }
        (Op::Scatter { .. }, [values, rest @ ..], [target]) => {
            values.dtype() == target.dtype && indices(rest) && rest.len() <= target.axes.len()
        }
        (Op::MatMul, [Operand::View(a), Operand::View(b)], [c]) => is_product(a, b, c),
        (Op::Check, [Operand::View(condition)], []) => condition.dtype == DType::Bool,
        (Op::Index(symbol), [Operand::View(index)], []) => {
            let from_zero = graph.symbols.get(*symbol).is_some_and(|range| range.low == 0);
            from_zero && index.dtype == DType::Int64 && index.axes.is_empty()
        }
        _ => false,
    };
    require(well_formed, "the operands do not fit the op")
}

fn is_product(a: &View, b: &View, c: &View) -> bool {
    let extents =
        |view: &View| view.axes.iter().map(|axis| axis.extent.clone()).collect::<Vec<_>>();
    let same_dtype = a.dtype == c.dtype && b.dtype == c.dtype;
    match (extents(a).as_slice(), extents(b).as_slice(), extents(c).as_slice()) {
        ([batch_a @ .., m, k], [batch_b @ .., inner, n], [batch @ .., rows, columns]) => {
            same_dtype
                && batch_a == batch
                && batch_b == batch
                && (m, k, n) == (rows, inner, columns)
        }
        _ => false,
    }
}
