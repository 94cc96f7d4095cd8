//! Poses a recording to the scheduler, and gives the answer in the recording's own numbers.

use super::{Analysis, Hints, Recording};
use crate::schedule::dag::Sort;
use crate::schedule::{self, Arena, Failure, Limits, Schedule, Stop, Streams, Task, Workload};

/// Nanoseconds to wake another thread and hand it the GIL.
const EVENT_COST: f64 = 50e3;
/// Whoever asks for several streams expects the ops to be long enough to gain from them.
const COST_WITH_STREAMS: f64 = 1e6;
const COST_WITH_AUTO: f64 = 1e3;
/// Inside a CUDA graph, the shortest kernel and a dependency between streams.
const COST_IN_GRAPH: f64 = 3e3;
const EVENT_COST_IN_GRAPH: f64 = 1e3;
/// By default a device takes work from so many queues at once.
const DEVICE_QUEUES: usize = 8;
/// Other labels are numbered upwards from 0.
const CALLERS_LABEL: u32 = u32::MAX;
const HOST_ALIGNMENT: i64 = 64;
const DEVICE_ALIGNMENT: i64 = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// In the order of submission, on one stream.
    Serial,
    Graph(Streams),
}

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub mode: Mode,
    pub threads: usize,
    pub memory: Option<i64>,
    /// The streams become those of a CUDA graph instead of threads.
    pub captured: bool,
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub order: Vec<u32>,
    /// The first belongs to the caller's thread.
    pub streams: Vec<Vec<u32>>,
    pub events: Vec<(u32, u32)>,
    pub offsets: Vec<i64>,
    /// With the device of each, ascending.
    pub arenas: Vec<(Option<u32>, Arena)>,
    /// The last op in `order` to use each block, unless the block is kept.
    pub freed_after: Vec<Option<u32>>,
}

pub fn plan(
    recording: &Recording,
    analysis: &Analysis,
    options: &Options,
    stop: Stop,
) -> Result<Plan, Failure> {
    let count = recording.ops.len() as u32;
    // The scheduler breaks ties by task number, so tasks are numbered in the preferred order.
    let (op_of, streams) = match options.mode {
        Mode::Serial => ((0..count).collect(), Streams::AtMost(1)),
        Mode::Graph(it) => (analysis.successors.sort(Sort::Fifo).expect("edges lead upwards"), it),
    };
    let mut task_of = vec![0; op_of.len()];
    (0..).zip(&op_of).for_each(|(task, &op)| task_of[op as usize] = task);
    let edges = match options.mode {
        Mode::Serial => (1..count).map(|op| (op - 1, op)).collect(),
        Mode::Graph(_) => {
            let edges = analysis.successors.edges();
            edges.map(|(a, b)| (task_of[a as usize], task_of[b as usize])).collect()
        }
    };

    let mut devices: Vec<Option<u32>> = recording.blocks().map(|block| block.device).collect();
    devices.sort_unstable();
    devices.dedup();
    let blocks = recording.blocks().map(|block| schedule::Block {
        bytes: block.bytes,
        device: devices.partition_point(|&device| device < block.device) as u32,
    });
    let task = |hints| task(hints, streams, options.captured);
    let first_label = recording.ops.iter().find_map(|op| task(op.hints).label);
    let mut workload = Workload {
        tasks: op_of.iter().map(|&op| task(recording.ops[op as usize].hints)).collect(),
        edges,
        blocks: blocks.collect(),
        uses: uses(recording, &op_of),
        overwrites: Vec::new(),
    };
    let phases: Vec<_> = op_of.iter().map(|&op| recording.ops[op as usize].hints.phase).collect();
    schedule::overlap_background(&mut workload, &phases);
    hold_kept_blocks(recording, &mut workload);
    // A barrier runs alone, so it must not claim a stream that two labels would then have to share.
    for task in 0..workload.tasks.len() {
        if op_of.get(task).is_none_or(|&op| recording.ops[op as usize].is_barrier()) {
            workload.tasks[task].label = workload.tasks[task].label.or(first_label);
        }
    }

    let on_host = devices.iter().all(Option::is_none);
    let limits = Limits {
        streams,
        threads: if options.captured { DEVICE_QUEUES } else { options.threads },
        event_cost: if options.captured { EVENT_COST_IN_GRAPH } else { EVENT_COST },
        memory: options.memory,
        alignment: if on_host { HOST_ALIGNMENT } else { DEVICE_ALIGNMENT },
    };
    let schedule = schedule::schedule(&workload, &limits, stop)?;
    Ok(renumber(recording, &workload, schedule, &op_of, devices))
}

fn task(hints: Hints, streams: Streams, captured: bool) -> Task {
    let unknown = match streams {
        _ if captured => COST_IN_GRAPH,
        Streams::Auto => COST_WITH_AUTO,
        _ => COST_WITH_STREAMS,
    };
    let label =
        if hints.stays_with_caller && !captured { Some(CALLERS_LABEL) } else { hints.label };
    Task { cost: hints.nanoseconds.unwrap_or(unknown), label, ..Task::default() }
}

fn uses(recording: &Recording, op_of: &[u32]) -> Vec<(u32, u32)> {
    let regions = recording.regions();
    let block_of: Vec<Option<u32>> =
        regions.iter().map(|region| recording.block_number(&region.block()?)).collect();
    let mut uses = Vec::new();
    for (task, &op) in (0..).zip(op_of) {
        let accessed = &recording.accesses[recording.ops[op as usize].accesses()];
        uses.extend(accessed.iter().filter_map(|&it| Some((task, block_of[it as usize]?))));
    }
    uses
}

/// Adds a task after all others that uses the kept blocks. It is no op, and never runs.
fn hold_kept_blocks(recording: &Recording, workload: &mut Workload) {
    if !recording.blocks().any(|block| block.kept) {
        return;
    }
    let end = workload.tasks.len() as u32;
    let mut is_last = vec![true; workload.tasks.len()];
    workload.edges.iter().for_each(|edge| is_last[edge.0 as usize] = false);
    workload.edges.extend((0..end).filter(|&it| is_last[it as usize]).map(|task| (task, end)));
    let kept = (0..).zip(recording.blocks()).filter(|it| it.1.kept);
    workload.uses.extend(kept.map(|it| (end, it.0)));
    workload.tasks.push(Task::default());
}

fn renumber(
    recording: &Recording,
    workload: &Workload,
    schedule: Schedule,
    op_of: &[u32],
    devices: Vec<Option<u32>>,
) -> Plan {
    let op = |task: u32| op_of.get(task as usize).copied();
    let ops = |tasks: &Vec<u32>| tasks.iter().filter_map(|&task| op(task)).collect::<Vec<u32>>();
    let mut streams: Vec<_> = schedule.streams.iter().map(ops).collect();
    streams.retain(|stream| !stream.is_empty());
    streams.sort_by_cached_key(|stream| {
        !stream.iter().any(|&op| recording.ops[op as usize].hints.stays_with_caller)
    });

    let mut positions = vec![0; schedule.order.len()];
    (0..).zip(&schedule.order).for_each(|(position, &task)| positions[task as usize] = position);
    let mut deaths = vec![0; workload.blocks.len()];
    for &(task, block) in &workload.uses {
        deaths[block as usize] = positions[task as usize].max(deaths[block as usize]);
    }
    Plan {
        order: ops(&schedule.order),
        streams,
        events: schedule.events.iter().filter_map(|&(a, b)| op(a).zip(op(b))).collect(),
        offsets: schedule.offsets,
        arenas: devices.into_iter().zip(schedule.arenas).collect(),
        freed_after: deaths.into_iter().map(|position| op(schedule.order[position])).collect(),
    }
}
