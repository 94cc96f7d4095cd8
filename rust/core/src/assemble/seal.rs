//! Turns a unit that is a loop into the launch of its nest.

use super::Unit;
use crate::ir::{Graph, IdVec, Mode, NestId, Node, Storage};
use crate::nest::{Draft, Operand, PlannedLoop, build};
use crate::plan::nest::Nest;
use crate::plan::{ARENA_ALIGNMENT, Instruction, NestLaunch, Sharing};

const MOST_TASKS: i64 = 64;
/// Each task has an arena of its own. Beyond one per thread, they may take this many bytes in all.
const SPARE_BYTES: i64 = 256 << 10;

impl Unit {
    /// The regions stay with the unit, which is how the scheduler and the checker know what the nest
    /// touches. `threads` is the most that the caller wants to spend memory on.
    pub fn seal(
        &mut self,
        graph: &Graph,
        node: &Node,
        (mode, draft): (Mode, Draft),
        threads: usize,
        nests: &mut IdVec<NestId, Nest>,
    ) {
        let reads = node.input_views().count();
        let operands = node.views().enumerate().map(|(position, view)| Operand {
            address: view.into(),
            bytes: view.size() * view.dtype.size(),
            is_written: position >= reads,
            is_private: !mode.threads && graph.buffers[view.buffer].storage != Storage::Input,
        });
        let mut symbols = Vec::new();
        node.for_each_symbol(&mut |it| symbols.extend((!symbols.contains(&it)).then_some(it)));
        let planned = PlannedLoop {
            instruction: &self.instruction,
            regions: self.regions.iter().map(|it| (&it.part.body, &*it.arguments)).collect(),
            operands: operands.collect(),
            symbols,
            ranges: &graph.symbols,
        };
        let (nest, arguments) = build(&planned, draft);

        let sharing = match self.instruction {
            Instruction::For { step, .. } if mode.threads => {
                let saves = mode.saves && threads > 1;
                let written = planned.operands.iter().enumerate().filter(|(_, it)| it.is_written);
                let saved: Vec<_> =
                    written.filter(|_| saves).map(|(at, it)| (at, it.bytes)).collect();
                let part = &mut self.regions[0].part;
                let bytes = (part.arena.bytes + ARENA_ALIGNMENT - 1) & -ARENA_ALIGNMENT;
                let spare = if threads > 1 { SPARE_BYTES / bytes.max(1) } else { 0 };
                let tasks = spare.max(threads as i64).min(MOST_TASKS);
                part.arena.bytes = bytes * tasks + saved.iter().map(|it| it.1).sum::<i64>();
                part.width = threads.min(tasks as usize) as u32;
                Some(Sharing { step, most_tasks: tasks, arena_bytes: bytes, saved })
            }
            _ => None,
        };
        let known = nests.iter().find(|(_, known)| **known == nest).map(|(id, _)| id);
        self.instruction = Instruction::Nest(Box::new(NestLaunch {
            nest: known.unwrap_or_else(|| nests.push(nest)),
            arrays: arguments.arrays,
            arena: None,
            inputs: arguments.inputs,
            words: arguments.words,
            checks: arguments.checks,
            work: mode.work,
            sharing,
        }));
    }
}
