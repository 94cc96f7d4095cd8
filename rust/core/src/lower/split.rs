//! Decides whether a loop nest is worth threads, and where to cut it.

use rustc_hash::FxHashMap;

use super::body::Body;
use super::nest::Nest;
use crate::ir::Graph;
use crate::kernel::Carry;

/// Work, in additions, below which a task does not repay being handed to another thread.
const TASK_WORK: i64 = 40_000;
/// Arrays smaller than this stay in one core's cache. Cutting one kernel over them but not the next
/// would send them back and forth between cores, so size alone decides for all light kernels.
const CACHED_BYTES: i64 = 256 << 10;
/// Work per byte, in additions, that repays moving even such arrays to another core.
const WORK_PER_MOVED_BYTE: i64 = 2;
const MOST_TASKS: i64 = 64;
/// A loop with this many iterations balances well enough to be cut rather than one further in.
const BALANCED: i64 = 8;
/// Chunks of the vector loop are multiples of this, so that only the last has a remainder and
/// tasks seldom write to the same cache line.
const VECTOR_CHUNK: i64 = 64;
/// Elements that a task must reduce per partial result, for combining them to be negligible.
const PER_PARTIAL: i64 = 32;

#[derive(Clone, Copy, Debug)]
pub struct Cut {
    pub level: usize,
    pub chunk: i64,
    pub tasks: usize,
}

pub fn choose(graph: &Graph, nest: &Nest, carry: Carry, body: &Body) -> Option<Cut> {
    let points = |all: bool| {
        nest.loops.iter().filter(|it| all || it.carried).map(|it| it.extent).product::<i64>()
    };
    let wanted = wanted_tasks(graph, points(true), body);
    if wanted < 2 {
        return None;
    }
    let cuts = nest.loops.iter().enumerate().filter_map(|(level, it)| {
        // Chunks have to stay balanced as a loop that varies gets shorter.
        let wanted = if it.trips.as_constant().is_some() { wanted } else { wanted.max(BALANCED) };
        let most = match carry {
            _ if !it.carried => wanted,
            Carry::Reduce(_) => wanted.min(points(false) / PER_PARTIAL),
            _ => return None,
        };
        // An even count suits the usual numbers of threads.
        let tasks = 1 << most.max(1).ilog2();
        let unit = if nest.vector == Some(level) { VECTOR_CHUNK } else { 1 };
        let chunk = divide_up(divide_up(it.extent, tasks), unit) * unit;
        Some(Cut { level, chunk, tasks: divide_up(it.extent, chunk) as usize })
    });
    // The outermost cut with enough tasks, else the one with most. Rounding a chunk up to whole
    // vectors may cost a task, which is no reason to prefer an inner loop.
    let enough = ((1 << wanted.min(BALANCED).ilog2()) - 1).max(2);
    cuts.rev().max_by_key(|cut| cut.tasks.min(enough)).filter(|cut| cut.tasks > 1)
}

/// The fewest points that make two tasks.
pub fn worthwhile(cost: u32) -> i64 {
    2 * TASK_WORK / i64::from(cost.max(1))
}

fn wanted_tasks(graph: &Graph, points: i64, body: &Body) -> i64 {
    let mut arrays = FxHashMap::default();
    for view in &body.places {
        let bytes: &mut i64 = arrays.entry(view.buffer).or_default();
        *bytes = (*bytes).max(graph.widest(view).footprint().min(points) * view.dtype.size());
    }
    tasks_repaid(points.saturating_mul(body.cost.into()), arrays.into_values())
}

/// The tasks that so many additions repay, on arrays of these sizes.
pub fn tasks_repaid(work: i64, arrays: impl Iterator<Item = i64>) -> i64 {
    let by_work = (work / TASK_WORK).min(MOST_TASKS);
    let (largest, total) =
        arrays.fold((0, 0_i64), |(most, sum), bytes| (bytes.max(most), sum.saturating_add(bytes)));
    if largest >= CACHED_BYTES {
        by_work.max(2)
    } else if work >= WORK_PER_MOVED_BYTE * total {
        by_work
    } else {
        1
    }
}

pub fn divide_up(value: i64, divisor: i64) -> i64 {
    (value + divisor - 1) / divisor
}
