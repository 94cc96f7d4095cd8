//! Removes the overflow checks of counters, which would keep `if x: count += 1` a branch.
//!
//! A counter is an int64 that starts in the middle half of its range and only moves by small steps.
//! It would take 2⁵⁸ of them, one after another, to overflow: centuries of plain Python.

use crate::ir::{BufferId, DType, Graph, IdVec, Node, Op, Operand, Storage, View};

const LARGEST_START: u64 = 1 << 62;
const LARGEST_STEP: u64 = 16;

pub fn trust_counters(graph: &mut Graph) {
    if !graph.nodes.iter().any(Node::has_open_regions) {
        return;
    }
    let is_wild = wild_buffers(graph);
    let mut nodes = std::mem::take(&mut graph.nodes);
    Node::walk_mut(&mut nodes, &mut |node| {
        let Op::Control(control) = &mut node.op else { return };
        for region in control.regions_mut() {
            let tests = region.nodes.windows(3).map(|three| {
                tested_for_overflow(graph, three).is_some_and(|it| !is_wild[it.buffer])
            });
            let mut needless = [false; 2].into_iter().chain(tests.collect::<Vec<_>>());
            region.nodes.retain(|_| needless.next() == Some(false));
        }
    });
    graph.nodes = nodes;
}

/// Those that may hold anything but a counter.
fn wild_buffers(graph: &Graph) -> IdVec<BufferId, bool> {
    let mut followers: IdVec<BufferId, Vec<BufferId>> = graph.buffers.side_table();
    let given = graph.buffers.iter().filter(|(_, buffer)| buffer.storage == Storage::Input);
    let mut pending: Vec<BufferId> = given.map(|(id, _)| id).collect();
    let is_cell = |view: &View| {
        let home = graph.buffers[view.buffer];
        view.dtype == DType::Int64 && (home.bytes == 8 || home.storage == Storage::Counter)
    };
    Node::walk(&graph.nodes, &mut |node| {
        let source = match (&node.op, node.inputs.as_slice()) {
            (Op::Copy, [source]) => Some(source),
            _ => step(graph, node).map(|_| &node.inputs[0]),
        };
        for output in &node.outputs {
            match source.filter(|_| is_cell(output)) {
                Some(Operand::View(view)) if is_cell(view) => {
                    followers[view.buffer].push(output.buffer)
                }
                Some(start)
                    if integer(start).is_some_and(|it| it.unsigned_abs() <= LARGEST_START) => {}
                _ => pending.push(output.buffer),
            }
        }
    });
    let mut is_wild: IdVec<BufferId, bool> = graph.buffers.side_table();
    while let Some(buffer) = pending.pop() {
        is_wild[buffer] = true;
        pending.append(&mut followers[buffer]);
    }
    is_wild
}

/// The sum, if the nodes add a step to a number and check that it has moved the right way.
fn tested_for_overflow<'a>(graph: &Graph, nodes: &'a [Node]) -> Option<&'a View> {
    let [addition, comparison, check] = nodes else { return None };
    let expected = if step(graph, addition)? > 0 { "greater_equal" } else { "less_equal" };
    let (number, sum) = (addition.inputs[0].view()?, &addition.outputs[0]);
    let is_test = check.op == Op::Check
        && name(graph, comparison) == Some(expected)
        && comparison.input_views().eq([sum, number])
        && check.input_views().eq(&comparison.outputs);
    is_test.then_some(sum)
}

/// What the node adds to its first input, if that is a small constant.
fn step(graph: &Graph, node: &Node) -> Option<i64> {
    let amount = integer(node.inputs.get(1)?).filter(|it| it.unsigned_abs() <= LARGEST_STEP)?;
    match name(graph, node)? {
        "add" => Some(amount),
        "subtract" => Some(-amount),
        _ => None,
    }
}

fn name<'a>(graph: &'a Graph, node: &Node) -> Option<&'a str> {
    if let Op::Elementwise(op) = node.op { Some(&graph.ops[op].name) } else { None }
}

fn integer(operand: &Operand) -> Option<i64> {
    match operand {
        Operand::Literal(literal) if literal.dtype == DType::Int64 => literal.words().next(),
        _ => None,
    }
}
