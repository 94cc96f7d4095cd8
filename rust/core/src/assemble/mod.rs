//! Hands a graph's instructions to the scheduler, and makes a Body of its answer.

mod costs;
mod gpu_costs;
mod outline;
mod proof;
mod seal;
mod unit;
mod workload;

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use crate::error::{Error, Problem};
use crate::hazards::Hazard;
use crate::ir::{BufferId, EventId, Expr, Graph, Id, IdVec, KernelId, Node, Storage};
use crate::kernel::Kernel;
use crate::options::Options;
use crate::plan::outline::Outline;
use crate::plan::{
    ARENA_ALIGNMENT, Base, Body, GPU_ARENA_ALIGNMENT, Home, Instruction, Plan, Stream,
};
use crate::schedule::{Arena, Failure, Limits, OverLimit, Schedule, schedule};
pub use unit::{Tiling, Unit};
use workload::Work;

/// The largest live buffers that an error lists.
const LISTED_BUFFERS: usize = 5;

/// A planned graph. Its homes count from an arena and from externals of its own.
pub struct Part {
    body: Body,
    pub outline: Outline,
    externals: Vec<BufferId>,
    /// For the checker, if it runs: the size of each external, and whether anything writes it.
    reach: Vec<(i64, bool)>,
    arena: Arena,
    /// Nanoseconds for one run on one thread.
    cost: f64,
    /// The threads that it keeps busy, on average.
    width: u32,
}

pub fn assemble(
    graph: &mut Graph,
    mut nodes: Vec<Node>,
    hazards: Vec<Hazard>,
    mut units: Vec<Unit>,
    options: &Options,
) -> Result<Part, Error> {
    unit::add_scratch(graph, &mut units);
    let (threads, event_cost) = if graph.is_for_gpu() {
        (gpu_costs::SHARES, gpu_costs::EVENT)
    } else {
        (options.threads, costs::EVENT)
    };
    let work = Work::new(graph, &nodes, hazards, &units, threads);
    let tasks = outline::tasks(&nodes, &mut units, &work.workload);
    // Only an error looks at the nodes again, and the scheduler can use their memory.
    if !options.check && options.memory_limit.is_none() {
        nodes = Vec::new();
    }
    let nodes = nodes.as_slice();
    let limits = Limits {
        streams: options.streams,
        threads,
        event_cost,
        memory: options.memory_limit,
        alignment: if graph.is_for_gpu() { GPU_ARENA_ALIGNMENT } else { ARENA_ALIGNMENT },
    };
    let schedule =
        schedule(&work.workload, &limits, options.stop).map_err(|failure| match failure {
            Failure::OverLimit(over) => explain_limit(&over, &work, nodes, &units, options),
            Failure::Stopped => Error::stopped(),
            Failure::Cycle(_) => unreachable!("hazards lead forwards"),
        })?;

    let mut homes: IdVec<BufferId, Option<Home>> = graph.buffers.side_table();
    for (&buffer, &offset) in work.temporaries.iter().zip(&schedule.offsets) {
        homes[buffer] = Some(Home { base: Base::Arena, offset: offset.into() });
    }
    let mut externals = Vec::new();
    for unit in &units {
        unit.for_each_buffer(&mut |buffer| {
            homes[buffer].get_or_insert_with(|| {
                let (base, offset) = match graph.buffers[buffer].storage {
                    Storage::Counter => (Base::Nowhere, 0),
                    Storage::Register(register) => (Base::Register(register), 0),
                    Storage::Tile(offset) => (Base::Tile, offset),
                    _ => {
                        externals.push(buffer);
                        (Base::External(externals.len() - 1), 0)
                    }
                };
                Home { base, offset: Expr::from(i64::from(offset)) }
            });
        });
    }
    let meaning = options.check.then(|| proof::describe(graph, nodes, &units));
    let reach = meaning.as_ref().map(|it| proof::reach(it, graph, &externals)).unwrap_or_default();

    let mut locals: BTreeSet<BufferId> = work.temporaries.iter().copied().collect();
    for unit in units.iter().filter(|unit| !unit.regions.is_empty()) {
        unit.for_each_buffer(&mut |buffer| _ = locals.remove(&buffer));
    }

    let mut body = interleave_events(&schedule, |task| units[task].take_instruction(&homes));
    for (stream, tasks) in body.streams.iter_mut().zip(&schedule.streams) {
        let label = tasks.iter().find_map(|&task| work.workload.tasks[task as usize].label);
        stream.label = label.map(|label| graph.labels.name(label).to_owned());
    }
    (body.homes, body.locals) = (homes, locals.into_iter().collect());
    let (cost, width) = costs::total(&work.workload.tasks, body.streams.len(), threads);
    let arena = schedule.arenas.first().copied().unwrap_or_default();
    if let Some(meaning) = meaning {
        proof::prove(meaning, graph, &body, &schedule.streams, arena.bytes)
            .and_then(|()| proof::prove_tiles(graph, &units))
            .map_err(|failure| proof::blame(&failure, nodes, &units))?;
    }
    let outline = outline::finish(tasks, work.workload, schedule, &body);
    Ok(Part { body, outline, externals, reach, arena, cost, width })
}

/// Makes a Plan of the outermost part.
pub fn finish(graph: &Graph, mut root: Part, kernels: IdVec<KernelId, Kernel>) -> Plan {
    number_hosts(&mut root.body, &mut 0);
    Plan {
        body: root.body,
        outline: root.outline.into(),
        kernels,
        nests: IdVec::default(),
        loops: Vec::new(),
        externals: root.externals,
        symbols: graph.symbols.as_slice().len(),
        knowledge: (graph.symbols.clone(), graph.facts.clone()),
        arena_bytes: root.arena.bytes,
        lower_bound_bytes: root.arena.lower_bound,
    }
}

/// Deals the instructions out to their streams, with a record after each sender and a wait
/// before each receiver.
fn interleave_events(
    schedule: &Schedule,
    mut instruction: impl FnMut(usize) -> Instruction,
) -> Body {
    let mut records: FxHashMap<u32, EventId> = FxHashMap::default();
    let mut waits: FxHashMap<u32, Vec<EventId>> = FxHashMap::default();
    for &(sender, receiver) in &schedule.events {
        let next = EventId::new(records.len());
        waits.entry(receiver).or_default().push(*records.entry(sender).or_insert(next));
    }
    let streams = schedule.streams.iter().map(|tasks| {
        let mut stream = Stream { label: None, instructions: Vec::with_capacity(tasks.len()) };
        for task in tasks {
            let awaited = waits.get(task).into_iter().flatten().copied();
            stream.instructions.extend(awaited.map(Instruction::Wait));
            stream.instructions.push(instruction(*task as usize));
            stream.instructions.extend(records.get(task).copied().map(Instruction::Record));
        }
        stream
    });
    Body { streams: streams.collect(), events: records.len(), ..Body::default() }
}

fn number_hosts(body: &mut Body, next: &mut usize) {
    for instruction in body.instructions_mut() {
        if let Instruction::Host { number, .. } = instruction {
            *number = std::mem::replace(next, *next + 1);
        }
        instruction.bodies_mut().for_each(|body| number_hosts(body, next));
    }
}

fn explain_limit(
    over: &OverLimit,
    work: &Work,
    nodes: &[Node],
    units: &[Unit],
    options: &Options,
) -> Error {
    let describe = |&block: &u32| {
        let (task, _) = *work.workload.uses.iter().find(|&&(_, used)| used == block)?;
        let members = units[task as usize].nodes.iter().map(|&node| &nodes[node]);
        let buffer = work.temporaries[block as usize];
        let writes = |node: &&Node| node.outputs.iter().any(|view| view.buffer == buffer);
        let maker = members.clone().find(writes).or_else(|| members.clone().next_back())?;
        Some((maker.origin, format!("{} bytes", work.workload.blocks[block as usize].bytes)))
    };
    let related: Vec<_> = over.live.iter().take(LISTED_BUFFERS).filter_map(describe).collect();
    let cause = format!(
        "the plan needs {} bytes, but memory_limit is {}; the largest live buffers are",
        over.needed,
        options.memory_limit.unwrap_or_default()
    );
    let origin = related.first().map_or(nodes[0].origin, |(origin, _)| *origin);
    Error { problem: Problem::TooLarge, origin, cause, related }
}
