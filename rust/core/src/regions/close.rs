//! Cuts regions out of a graph, so that each can be planned as a graph of its own.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::{FxHashMap, FxHashSet};

use crate::ir::{
    Buffer, BufferId, Capture, Closed, Closure, DType, Graph, Node, Op, Operand, Region, Storage,
    View,
};

/// Closes the outermost regions. Those inside them wait for their own graph's turn.
pub fn close_regions(graph: &mut Graph) {
    let mut nodes = std::mem::take(&mut graph.nodes);
    for node in nodes.iter_mut().filter(|node| node.has_open_regions()) {
        let Op::Control(control) = std::mem::replace(&mut node.op, Op::Call) else { continue };
        // Each outer buffer, and whether any region writes it.
        let mut outer: BTreeMap<BufferId, bool> = BTreeMap::new();
        let closed = control.map(|region| {
            let (closure, captured) = close(graph, region);
            for (capture, &buffer) in closure.captures.iter().zip(&captured) {
                *outer.entry(buffer).or_default() |= capture.written;
            }
            (closure, captured)
        });
        for (&buffer, &written) in &outer {
            let bytes = View::row_major(buffer, DType::UInt8, &[graph.buffers[buffer].bytes]);
            if written { node.outputs.push(bytes) } else { node.inputs.push(Operand::View(bytes)) }
        }
        // The predicate comes first, so it loses to the operand that has the whole of its buffer.
        let operands: FxHashMap<BufferId, usize> =
            node.views().enumerate().map(|(position, view)| (view.buffer, position)).collect();
        node.op = Op::Closed(Box::new(Closed::Control(closed.map(|(mut closure, captured)| {
            for (capture, buffer) in closure.captures.iter_mut().zip(captured) {
                capture.operand = operands[&buffer];
            }
            closure
        }))));
    }
    graph.nodes = nodes;
}

/// Also returns the outer buffer of each capture.
fn close(graph: &Graph, mut region: Region) -> (Closure, Vec<BufferId>) {
    let locals = region.all_locals();
    let (mut used, mut bound) = (BTreeSet::new(), FxHashSet::default());
    let mut written = FxHashSet::default();
    Node::walk(&region.nodes, &mut |node| {
        node.for_each_symbol(&mut |symbol| _ = used.insert(symbol));
        bound.extend(node.bound_symbol());
        written.extend(node.outputs.iter().map(|view| view.buffer));
    });

    let mut closure = Closure {
        symbols: used.into_iter().filter(|symbol| !bound.contains(symbol)).collect(),
        effects: region.nodes.iter().map(Node::effects).sum(),
        mode: region.mode,
        ..Closure::default()
    };
    let mut captured = Vec::new();
    let mut renamed: FxHashMap<BufferId, BufferId> = FxHashMap::default();
    let mut rename = |outer: &mut BufferId| {
        *outer = *renamed.entry(*outer).or_insert_with(|| {
            let buffer = closure.buffers.push(graph.buffers[*outer]);
            if !locals.contains(outer) && graph.buffers[*outer].storage != Storage::Counter {
                let written = written.contains(outer);
                closure.captures.push(Capture { buffer, operand: 0, written });
                captured.push(*outer);
            }
            buffer
        });
    };
    Node::walk_mut(&mut region.nodes, &mut |node| {
        node.views_mut().for_each(|view| rename(&mut view.buffer));
        if let Op::Control(control) = &mut node.op {
            control.regions_mut().flat_map(|inner| &mut inner.locals).for_each(&mut rename);
        }
    });
    closure.nodes = region.nodes;
    (closure, captured)
}

/// The graph of a closure. It takes the symbols of `outer`, which wants them back afterwards.
///
/// Captures are described only now, because the outer passes may have moved the operands.
pub fn open(outer: &mut Graph, operands: &[View], closure: Closure) -> Graph {
    let mut buffers = closure.buffers;
    for capture in &closure.captures {
        let operand = &operands[capture.operand];
        let home = outer.buffers[operand.buffer];
        let steps = operand.offset.terms().iter().map(|term| term.1);
        let bits =
            steps.fold(home.alignment | operand.offset.constant_term(), |bits, it| bits | it);
        buffers[capture.buffer] = Buffer {
            storage: if home.storage == Storage::Input { Storage::Input } else { Storage::Outer },
            alignment: 1 << bits.trailing_zeros(),
            ..buffers[capture.buffer]
        };
    }
    Graph {
        ops: outer.ops.clone(),
        engine: outer.engine,
        facts: outer.facts.clone(),
        labels: outer.labels.clone(),
        callees: outer.callees.clone(),
        symbols: std::mem::take(&mut outer.symbols),
        buffers,
        nodes: closure.nodes,
    }
}
