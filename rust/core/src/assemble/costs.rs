//! Rough run times, in nanoseconds on one thread. They only steer the choice of streams.

use super::Unit;
use crate::ir::{Expr, Graph, Node, Op, View};
use crate::plan::Instruction;
use crate::rates::{ADDITION, BYTE, DISPATCH, PRODUCT_TERM};
use crate::schedule::Task;

/// Handing work to another thread, and the cache misses that follow.
pub const EVENT: f64 = 5_000.0;
const HOST_CALL: f64 = 2_000.0;
/// A product that takes longer than this spreads over the threads by itself.
const WIDE_PRODUCT: f64 = 8_000.0;
/// Assumed of a loop whose count is not known.
const TRIPS: f64 = 16.0;

/// The cost of a unit, and the threads that it keeps busy.
pub fn estimate(graph: &Graph, nodes: &[Node], unit: &Unit, threads: usize) -> (f64, u32) {
    let members = || unit.nodes.iter().map(|&node| &nodes[node]);
    let arithmetic = || -> f64 {
        let points = |node: &Node| -> f64 {
            if node.op == Op::Call {
                return node
                    .views()
                    .map(|view| graph.widest(view).size() as f64)
                    .fold(0.0, f64::max);
            }
            let extents = node.domain().unwrap_or_default().iter();
            extents.map(|axis| graph.most(&axis.extent) as f64).product()
        };
        members().map(|node| points(node) * f64::from(1 + graph.cost(node)) * ADDITION).sum()
    };
    let bytes = |view: &View| graph.widest(view).footprint() as f64 * view.dtype.size() as f64;
    let all_threads = u32::try_from(threads).unwrap_or(u32::MAX);
    let regions = || unit.regions.iter().map(|region| &region.part);
    let repeated = |times: f64| {
        let cost = times * regions().map(|part| DISPATCH + part.cost).sum::<f64>();
        (cost, regions().map(|part| part.width).max().unwrap_or(1))
    };
    match &unit.instruction {
        Instruction::Launch(launch) => {
            // Little of a gather's source, or of a scatter's target, need be touched.
            let walked = members().flat_map(|node| {
                let rank = node.domain().map(<[_]>::len);
                node.views().filter(move |view| Some(view.axes.len()) == rank)
            });
            let largest = walked.map(bytes).fold(0.0, f64::max);
            let traffic = largest * launch.pointers.len() as f64 * BYTE;
            let width = launch.split.as_ref().map_or(1, |split| split.tasks as u32);
            (DISPATCH + arithmetic().max(traffic), width)
        }
        Instruction::Tiled(tiled) => (tiled.nanoseconds, tiled.threads as u32),
        Instruction::MatMul(views) => {
            let [a, _, c] = &**views;
            let depth = a.axes.last().map_or(0.0, |depth| graph.most(&depth.extent) as f64);
            let traffic = views.iter().map(bytes).sum::<f64>() * BYTE;
            let cost = DISPATCH + (bytes(c) * depth * PRODUCT_TERM).max(traffic);
            (cost, if cost > WIDE_PRODUCT { all_threads } else { 1 })
        }
        Instruction::Convolution(views) => {
            let depth: i64 = views[1].shape()[2..].iter().product();
            let cost = DISPATCH + bytes(&views[2]) * depth as f64 * PRODUCT_TERM;
            (cost, if cost > WIDE_PRODUCT { all_threads } else { 1 })
        }
        // The library behind a call may have threads of its own.
        Instruction::Host { node, .. } => {
            (HOST_CALL + arithmetic() + node.views().map(bytes).sum::<f64>() * BYTE, all_threads)
        }
        // Counted as sure to run, the two branches would seem to gain from a stream each.
        Instruction::Activate { .. } => repeated(0.5),
        Instruction::While { .. } => repeated(TRIPS),
        Instruction::Nest(nest) => {
            let trips = nest.inputs.get(1).and_then(Expr::as_constant);
            let work = nest.work as f64 * trips.map_or(TRIPS, |trips| trips.max(0) as f64);
            (DISPATCH + work * ADDITION, repeated(0.0).1)
        }
        Instruction::For { start, stop, step, .. } => {
            let span = (stop - start).as_constant();
            repeated(span.map_or(TRIPS, |span| (span as f64 / *step as f64).max(0.0)))
        }
        _ => (1.0, 1),
    }
}

/// The cost of a whole body, and the threads that it keeps busy on average.
pub fn total(tasks: &[Task], streams: usize, threads: usize) -> (f64, u32) {
    let cost: f64 = tasks.iter().map(|task| task.cost).sum();
    let time = |task: &Task| task.cost / (task.width.max(1) as f64).min(threads as f64);
    let width = cost / tasks.iter().map(time).sum::<f64>().max(1.0);
    (cost, (width.round() as u32).max(streams as u32))
}
