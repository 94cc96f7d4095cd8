//! Keeps for the report what the Plan itself does not need.

use super::Unit;
use crate::ir::Node;
use crate::plan::outline::{Outline, Task};
use crate::plan::{Body, Instruction};
use crate::schedule::{Schedule, Workload};

/// Takes the outlines of the units' regions.
pub fn tasks(nodes: &[Node], units: &mut [Unit], workload: &Workload) -> Vec<Task> {
    let describe = |(unit, task): (&mut Unit, &crate::schedule::Task)| {
        let mut origins: smallvec::SmallVec<_> =
            unit.nodes.iter().map(|&node| nodes[node].origin.0).collect();
        origins.dedup();
        let bodies = unit.regions.iter_mut().map(|it| std::mem::take(&mut it.part.outline));
        let (kind, nanoseconds) = (kind(&unit.instruction), task.cost as f32);
        Task { kind, engine: unit.engine.0, nanoseconds, origins, bodies: bodies.collect() }
    };
    units.iter_mut().zip(&workload.tasks).map(describe).collect()
}

pub fn finish(tasks: Vec<Task>, workload: Workload, schedule: Schedule, body: &Body) -> Outline {
    let sizes = workload.blocks.iter().map(|block| block.bytes);
    Outline {
        tasks,
        streams: schedule.streams,
        labels: body.streams.iter().map(|stream| stream.label.clone()).collect(),
        order: schedule.order,
        edges: workload.edges,
        events: schedule.events,
        blocks: schedule.offsets.into_iter().zip(sizes).collect(),
        uses: workload.uses,
        unfused: Vec::new(),
    }
}

fn kind(instruction: &Instruction) -> &'static str {
    match instruction {
        Instruction::Launch(_) => "kernel",
        Instruction::Nest(_) => "nest",
        Instruction::Tiled(_) => "tiles",
        Instruction::MatMul(_) => "matmul",
        Instruction::Convolution(_) => "convolution",
        Instruction::Index { .. } => "index",
        Instruction::Host { .. } => "fallback",
        Instruction::Switch { .. } => "switch",
        Instruction::Activate { .. } => "branch",
        Instruction::Merge => "merge",
        Instruction::While { .. } => "while",
        Instruction::For { .. } => "for",
        Instruction::Record(_) | Instruction::Wait(_) => unreachable!("events are not units"),
    }
}
