//! Checks the invariants that generated code relies on to stay in bounds.

use rustc_hash::FxHashMap;

use crate::error::{Error, Problem};
use crate::ir::{
    BufferId, Control, DType, Expr, Graph, IdVec, Interval, Node, Op, Operand, Storage, SymbolId,
    View,
};

type Verdict = Result<(), &'static str>;

fn require(holds: bool, cause: &'static str) -> Verdict {
    if holds { Ok(()) } else { Err(cause) }
}

/// Limits under which no size, offset or sum of them overflows in any pass.
const MOST_POINTS: i64 = 1 << 52;
const MOST_BYTES: i64 = 1 << 61;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Binding {
    /// Used without being bound, so the caller supplies it.
    Free,
    InScope,
    Expired,
}

/// Where each symbol, and each buffer that is local to a region, may be used by now.
#[derive(Default)]
struct Scopes {
    symbols: FxHashMap<SymbolId, Binding>,
    locals: FxHashMap<BufferId, Binding>,
}

pub fn verify(graph: &Graph) -> Result<(), Error> {
    let mut scopes = Scopes::default();
    Node::walk(&graph.nodes, &mut |node| {
        if let Op::Control(control) = &node.op {
            let locals = control.regions().flat_map(|region| &region.locals);
            scopes.locals.extend(locals.map(|&buffer| (buffer, Binding::Expired)));
        }
    });
    verify_region(graph, &graph.nodes, &mut scopes)
}

/// Checks the sizes of a graph as its door built it. Passes only add what fusion removes again.
pub fn verify_sizes(graph: &Graph) -> Result<(), Error> {
    let mut counted: IdVec<BufferId, bool> = graph.buffers.side_table();
    let mut bytes = 0_i64;
    for node in &graph.nodes {
        let mut points = 1;
        Node::walk(std::slice::from_ref(node), &mut |inner| {
            for view in inner.views() {
                let extents = view.axes.iter().map(|axis| graph.most(&axis.extent).max(1));
                points = extents.fold(1, i64::saturating_mul).max(points);
                if let Some(buffer) = graph.buffers.get(view.buffer)
                    && buffer.storage != Storage::Counter
                    && !std::mem::replace(&mut counted[view.buffer], true)
                {
                    bytes = bytes.saturating_add(buffer.bytes);
                }
            }
        });
        if points > MOST_POINTS || bytes > MOST_BYTES {
            return Err(Error::new(Problem::TooLarge, node, "the arrays are too large to plan"));
        }
    }
    Ok(())
}

/// Recurses once per level of nesting, not per node.
fn verify_region(graph: &Graph, nodes: &[Node], scopes: &mut Scopes) -> Result<(), Error> {
    let mut bound = Vec::new();
    for node in nodes {
        let malformed = |cause| Error::new(Problem::Malformed, node, cause);
        verify_node(graph, node).and_then(|()| scopes.admit(node)).map_err(malformed)?;
        let Op::Control(control) = &node.op else {
            bound.extend(node.bound_symbol());
            continue;
        };
        for region in control.regions() {
            let is_temporary = |&buffer: &BufferId| {
                graph.buffers.get(buffer).is_some_and(|it| it.storage == Storage::Temporary)
            };
            require(region.locals.iter().all(is_temporary), "a local is not a temporary")
                .map_err(malformed)?;
            scopes.locals.extend(region.locals.iter().map(|&buffer| (buffer, Binding::InScope)));
            verify_region(graph, &region.nodes, scopes)?;
            scopes.locals.extend(region.locals.iter().map(|&buffer| (buffer, Binding::Expired)));
        }
        scopes.symbols.extend(control.index().map(|index| (index, Binding::Expired)));
    }
    scopes.symbols.extend(bound.into_iter().map(|symbol| (symbol, Binding::Expired)));
    Ok(())
}

impl Scopes {
    /// Overlap analysis takes a symbol to have one value wherever it is seen.
    fn admit(&mut self, node: &Node) -> Verdict {
        let mut in_scope = true;
        node.for_each_symbol(&mut |symbol| {
            in_scope &= *self.symbols.entry(symbol).or_insert(Binding::Free) != Binding::Expired;
        });
        require(in_scope, "a symbol is used outside its region")?;
        let is_gone = |view: &View| self.locals.get(&view.buffer) == Some(&Binding::Expired);
        require(!node.views().any(is_gone), "a buffer is used outside its region")?;
        let Some(symbol) = node.bound_symbol() else { return Ok(()) };
        let before = self.symbols.insert(symbol, Binding::InScope);
        require(before.is_none(), "a symbol is bound twice, or after it is used")
    }
}

fn verify_node(graph: &Graph, node: &Node) -> Verdict {
    let mut known = true;
    node.for_each_symbol(&mut |symbol| known &= graph.symbols.get(symbol).is_some());
    require(known, "a symbol is unknown")?;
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

/// Whether the view stays in its buffer for all values of its symbols.
pub fn verify_view(graph: &Graph, view: &View) -> Verdict {
    let buffer = graph.buffers.get(view.buffer).ok_or("a view of an unknown buffer")?;
    require(view.axes.iter().all(|axis| axis.stride.as_constant().is_some()), "a stride varies")?;
    // Only its own symbols count, so the view is safe wherever a pass may move it.
    let mut context = Vec::new();
    view.for_each_symbol(&mut |symbol| context.push(symbol));
    let within = |assumed: &[Expr], expr: &Expr, low: i64, high: i64| {
        let holds = |bounds: Interval| low <= bounds.low && bounds.high <= high;
        holds(expr.bounds(&graph.symbols))
            || graph.facts.bounds_if(assumed, expr, &context, &graph.symbols).is_none_or(holds)
    };
    require(
        view.axes.iter().all(|axis| within(&[], &axis.extent, 0, i64::MAX)),
        "a negative extent",
    )?;
    // An empty view touches nothing, unless it is the result of a reduction over no elements.
    let steps =
        view.axes.iter().filter(|it| it.extent.as_constant().is_none() && it.stride != 0.into());
    let filled: Vec<Expr> = steps.map(|axis| &axis.extent - &1.into()).collect();
    let fits = |view: &View| {
        view.ends(&graph.symbols).is_some_and(|[first, last]| {
            within(&filled, &first, 0, i64::MAX)
                && within(&filled, &last, i64::MIN, buffer.bytes - view.dtype.size())
        })
    };
    require(view.is_empty() || fits(view) || fits(&graph.widest(view)), "a view leaves its buffer")
}

fn verify_operands(graph: &Graph, node: &Node) -> Verdict {
    let indices = |operands: &[Operand]| operands.iter().all(|index| index.dtype() == DType::Int64);
    let well_formed = match (&node.op, node.inputs.as_slice(), node.outputs.as_slice()) {
        (Op::Copy, [source], [target]) => source.dtype() == target.dtype,
        (Op::Elementwise(_), [_, ..], [_]) | (Op::Call | Op::Closed(_), _, _) => true,
        (Op::Control(control), inputs, []) => is_control(graph, control, inputs),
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
        (Op::Convolution, [Operand::View(windows), Operand::View(weights)], [result]) => {
            is_convolution([windows, weights, result])
        }
        (Op::Check, [Operand::View(condition)], []) => condition.dtype == DType::Bool,
        (Op::Index(symbol), [Operand::View(index)], []) => {
            let from_zero = graph.symbols.get(*symbol).is_some_and(|range| range.low == 0);
            from_zero && index.dtype == DType::Int64 && index.axes.is_empty()
        }
        _ => false,
    };
    require(well_formed, "the operands do not fit the op")
}

fn is_control(graph: &Graph, control: &Control, inputs: &[Operand]) -> bool {
    match (control, inputs) {
        (Control::For { index, start, stop, step, .. }, []) => {
            let (Some(start), Some(stop)) = (graph.bounds(start), graph.bounds(stop)) else {
                return *step != 0 && graph.symbols.get(*index).is_some();
            };
            let (low, high) = match step.signum() {
                1 => (start.low, stop.high.saturating_sub(1)),
                _ => (stop.low.saturating_add(1), start.high),
            };
            *step != 0
                && graph
                    .symbols
                    .get(*index)
                    .is_some_and(|range| range.low <= low && high <= range.high)
        }
        (Control::If { .. } | Control::While { .. }, [Operand::View(predicate)]) => {
            predicate.dtype == DType::Bool && predicate.axes.is_empty()
        }
        _ => false,
    }
}

fn is_product(a: &View, b: &View, c: &View) -> bool {
    let same_dtype = a.dtype == c.dtype && b.dtype == c.dtype;
    match (a.extents().as_slice(), b.extents().as_slice(), c.extents().as_slice()) {
        ([batch_a @ .., m, k], [batch_b @ .., inner, n], [batch @ .., rows, columns]) => {
            same_dtype
                && batch_a == batch
                && batch_b == batch
                && (m, k, n) == (rows, inner, columns)
        }
        _ => false,
    }
}

fn is_convolution(views: [&View; 3]) -> bool {
    if !views.iter().all(|view| view.has_fixed_layout() && view.dtype == views[0].dtype) {
        return false;
    }
    match views.map(View::shape).each_ref().map(|shape| shape.as_slice()) {
        [windows, [group, filter, taps @ ..], [batch, groups, filters, positions @ ..]] => {
            (group, filter) == (groups, filters)
                && windows == [&[*batch, *group], taps, positions].concat()
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests;
