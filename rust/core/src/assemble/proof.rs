//! Puts a finished body before the checker.
//!
//! Streams, events and offsets are read from the body, and what the ops mean from the graph's
//! nodes. The hazards play no part, so a fault in finding them is caught too.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use super::Unit;
use crate::checker::{
    self, Access, Extent, Failure, Footprint, Guard, Place, Schedule, Step, Term,
};
use crate::error::{Error, Problem};
use crate::ir::{Atom, BufferId, Closed, DType, Expr, Graph, Node, Op, Storage, View};
use crate::plan::{Base, Body, Home, Instruction};
use crate::schedule::Phase;

/// What the instructions of a body mean. Op `i` is unit `i`.
pub fn describe(graph: &Graph, nodes: &[Node], units: &[Unit]) -> Schedule {
    let mut atoms = BTreeMap::new();
    let mut owners = vec![0; nodes.len()];
    let ops = (0..).zip(units).map(|(number, unit)| {
        unit.nodes.iter().for_each(|&node| owners[node] = number);
        describe_unit(graph, nodes, unit, &mut atoms)
    });
    let ops = ops.collect();
    Schedule { ops, must_precede: orderings(graph, nodes, &owners), ..Schedule::default() }
}

/// The size of each external, and whether any op writes it.
pub fn reach(schedule: &Schedule, graph: &Graph, externals: &[BufferId]) -> Vec<(i64, bool)> {
    let accesses = schedule.ops.iter().flat_map(|op| &op.accesses);
    let written: BTreeSet<u32> = accesses.filter(|it| it.write).map(|it| it.buffer).collect();
    externals.iter().map(|&it| (graph.buffers[it].bytes, written.contains(&it.0))).collect()
}

/// `streams` has the unit of each instruction that is not an event.
pub fn prove(
    mut schedule: Schedule,
    graph: &Graph,
    body: &Body,
    streams: &[Vec<u32>],
    arena_bytes: i64,
) -> Result<(), Failure> {
    let steps = body.streams.iter().zip(streams).map(|(stream, units)| {
        let mut units = units.iter().copied();
        let steps = stream.instructions.iter().filter_map(|instruction| match instruction {
            Instruction::Record(event) => Some(Step::Record(event.0)),
            Instruction::Wait(event) => Some(Step::Wait(event.0)),
            _ => units.next().map(Step::Op),
        });
        steps.collect()
    });
    schedule.streams = steps.collect();
    let buffers = graph.buffers.iter().map(|(buffer, it)| {
        let place = match body.homes.get(buffer) {
            Some(Some(Home { base: Base::Arena, offset })) => {
                Place::Arena { arena: 0, offset: offset.constant_term() }
            }
            _ => Place::External,
        };
        checker::Buffer { bytes: it.bytes, place }
    });
    schedule.buffers = buffers.collect();
    schedule.arenas = vec![arena_bytes];
    checker::check(&schedule)
}

pub fn prove_tiles(graph: &Graph, units: &[Unit]) -> Result<(), Failure> {
    let mut tilings = (0..).zip(units).filter_map(|(op, unit)| Some((op, unit.tiling.as_ref()?)));
    tilings.try_for_each(|(op, tiling)| {
        let mut atoms = BTreeMap::new();
        let accesses = tiling.accesses.iter().map(|(view, write)| Access {
            buffer: view.buffer.0,
            write: *write,
            position: 0,
            footprint: footprint(graph, view, &mut atoms),
        });
        checker::check_tiles(op, &accesses.collect::<Vec<_>>(), tiling.axes)
    })
}

pub fn blame(failure: &Failure, nodes: &[Node], units: &[Unit]) -> Error {
    let ops = match failure {
        Failure::Unordered { ops }
        | Failure::Race { ops, .. }
        | Failure::Clash { ops, .. }
        | Failure::Undecided { ops, .. } => ops.as_slice(),
        Failure::OutsideBuffer { op, .. } => std::slice::from_ref(op),
        _ => &[],
    };
    let node = |op: u32| &nodes[units[op as usize].nodes[0]];
    let cause = format!("the plan is unsafe, which is a fault in anabranch: {failure}");
    Error {
        related: ops.iter().map(|&op| (node(op).origin, format!("op {op}"))).collect(),
        ..Error::new(Problem::Unsafe, node(ops.first().copied().unwrap_or(0)), cause)
    }
}

fn describe_unit(
    graph: &Graph,
    nodes: &[Node],
    unit: &Unit,
    atoms: &mut BTreeMap<Atom, u32>,
) -> checker::Op {
    let mut op = checker::Op::default();
    match unit.instruction {
        Instruction::Merge => return op,
        Instruction::Launch(_) => op.pointwise = true,
        Instruction::Activate { switch, side, .. } => {
            op.guard = Some(Guard { switch: switch.0, side });
        }
        _ => {}
    }
    let first = unit.nodes[0];
    let mut add = |view: &View, write, position: usize| {
        let footprint = footprint(graph, view, atoms);
        op.accesses.push(Access {
            buffer: view.buffer.0,
            write,
            position: position as u64,
            footprint,
        });
    };
    let bytes = |buffer, offset: &Expr, length| {
        View::new(buffer, DType::UInt8, offset.clone(), &[length], &[1])
    };
    // A region is judged by what its planned instructions touch, not by what its node declares.
    for region in &unit.regions {
        for (at, &(length, written)) in region.arguments.iter().zip(&region.part.reach) {
            add(&bytes(at.buffer, &at.offset, length), written, first);
        }
        if let Some(scratch) = unit.scratch {
            add(&bytes(scratch, &0.into(), region.part.arena.bytes), true, first);
        }
    }
    if let Instruction::While { predicate, .. } = &unit.instruction {
        add(&bytes(predicate.buffer, &predicate.offset, 1), false, first);
    }
    if unit.regions.is_empty() {
        // What no node mentions holds the partial results of a reduction.
        let mut partial = BTreeSet::new();
        unit.for_each_buffer(&mut |buffer| _ = partial.insert(buffer));
        for &position in &unit.nodes {
            for access in nodes[position].accesses() {
                partial.remove(&access.view.buffer);
                add(access.view, access.writes, position);
            }
        }
        partial
            .into_iter()
            .for_each(|it| add(&bytes(it, &0.into(), graph.buffers[it].bytes), true, first));
    }
    op
}

fn footprint(graph: &Graph, view: &View, atoms: &mut BTreeMap<Atom, u32>) -> Footprint {
    let mut terms = |expr: &Expr| -> Vec<Term> {
        let terms = expr.terms().iter().map(|(atom, coefficient)| {
            let (next, bounds) = (atoms.len() as u32, atom.bounds(&graph.symbols));
            let symbol = *atoms.entry(atom.clone()).or_insert(next);
            Term {
                symbol,
                coefficient: *coefficient,
                low: bounds.low,
                high: bounds.high.max(bounds.low),
            }
        });
        terms.collect()
    };
    let extents = view.axes.iter().map(|axis| &axis.extent).enumerate();
    let varying =
        extents.filter(|(_, extent)| extent.as_constant().is_none()).map(|(axis, extent)| Extent {
            axis,
            constant: extent.constant_term(),
            terms: terms(extent),
        });
    Footprint {
        offset: view.offset.constant_term(),
        element: view.dtype.size(),
        axes: graph.widest(view).shape().into_iter().zip(view.strides()).collect(),
        varying: varying.collect(),
        terms: terms(&view.offset),
    }
}

/// A symbol is bound before it is used. Whatever can fail, or writes to the caller's arrays,
/// follows all that could fail before it, other than a wait for work in the background.
fn orderings(graph: &Graph, nodes: &[Node], owners: &[u32]) -> Vec<(u32, u32)> {
    let mut pairs = Vec::new();
    let mut binders = FxHashMap::default();
    let (mut fallible, mut fallible_branches) = (Vec::new(), Vec::new());
    for (node, &op) in nodes.iter().zip(owners) {
        let closed = if let Op::Closed(closed) = &node.op { Some(&**closed) } else { None };
        if let Some(Closed::Merge(_)) = closed {
            if !fallible_branches.is_empty() {
                fallible = std::mem::take(&mut fallible_branches);
            }
            continue;
        }
        node.for_each_symbol(&mut |symbol| pairs.extend(binders.get(&symbol).map(|&it| (it, op))));
        binders.extend(node.bound_symbol().map(|symbol| (symbol, op)));
        let is_callers = |view: &View| graph.buffers[view.buffer].storage == Storage::Input;
        if node.can_fail() || node.outputs.iter().any(is_callers) {
            pairs.extend(fallible.iter().map(|&earlier| (earlier, op)));
        }
        match closed {
            _ if !node.can_fail() || graph.phase(node) == Phase::Awaits => {}
            Some(Closed::Activate { .. }) => fallible_branches.push(op),
            _ => fallible = vec![op],
        }
    }
    pairs.retain(|(before, after)| before != after);
    pairs
}
