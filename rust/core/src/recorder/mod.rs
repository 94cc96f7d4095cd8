//! Finds the dependencies between opaque operations from their declared reads and writes.
//!
//! A [`Recording`] only stores, so that adding is cheap. [`analyse`] finds its edges, and
//! [`plan`] hands those to the scheduler.

mod analysis;
mod check;
mod index;
mod plan;
mod region;
mod sweep;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::limits::MOST_NODES;
use crate::schedule::Phase;

pub use analysis::{Analysis, Edge, Hazard, Kind};
pub use check::check;
pub use plan::{Mode, Options, Plan, plan};
pub use region::{Block, Footprint, Owner, Region};
pub use sweep::analyse;

/// The most bytes in all blocks together, which keeps the planner's sums far from overflow.
pub const MOST_BYTES: i64 = 1 << 56;

#[derive(Clone, Debug, Default)]
pub struct Recording {
    ops: Vec<Op>,
    /// The region of each access, op after op.
    accesses: Vec<u32>,
    /// Regions and blocks are numbered by first appearance, so nothing depends on addresses.
    regions: FxHashMap<Region, u32>,
    block_numbers: FxHashMap<Block, u32>,
    blocks: Vec<(Block, Written)>,
    block_bytes: i64,
}

#[derive(Clone, Debug)]
pub struct Op {
    /// Positions among all accesses. The writes follow the reads.
    pub reads: Range<usize>,
    pub writes: Range<usize>,
    pub hints: Hints,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Hints {
    pub nanoseconds: Option<f64>,
    pub label: Option<u32>,
    /// Device work is queued on a stream that belongs to the thread, so it must not change thread.
    pub stays_with_caller: bool,
    pub phase: Phase,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// The read at this position takes in bytes of a block that no earlier op writes.
    Unwritten(usize),
    TooLarge,
    TooMany,
}

impl Op {
    pub fn accesses(&self) -> Range<usize> {
        self.reads.start..self.writes.end
    }

    /// An op that declares nothing may touch anything.
    fn is_barrier(&self) -> bool {
        self.accesses().is_empty()
    }
}

impl Recording {
    pub fn set_phase(&mut self, op: usize, phase: Phase) {
        self.ops[op].hints.phase = phase;
    }

    /// Appends an op and returns its number. A refused op leaves no trace.
    pub fn add(
        &mut self,
        reads: &[Region],
        writes: &[Region],
        hints: Hints,
    ) -> Result<usize, Refusal> {
        if self.ops.len() == MOST_NODES {
            return Err(Refusal::TooMany);
        }
        if let Some(position) = reads.iter().position(|region| !self.is_written(region)) {
            return Err(Refusal::Unwritten(position));
        }
        let blocks = || writes.iter().filter_map(|region| Some((region.block()?, region)));
        if blocks().fold(self.block_bytes, |sum, it| sum.saturating_add(it.0.bytes)) > MOST_BYTES {
            return Err(Refusal::TooLarge);
        }
        for (block, region) in blocks() {
            let number = *self.block_numbers.entry(block).or_insert_with(|| {
                self.blocks.push((block, Written::default()));
                self.block_bytes += block.bytes;
                self.blocks.len() as u32 - 1
            });
            self.blocks[number as usize].1.insert(region.footprint.span());
        }
        let start = self.accesses.len();
        for region in reads.iter().chain(writes) {
            let number = self.region_number(region).unwrap_or_else(|| {
                let next = self.regions.len() as u32;
                self.regions.insert(region.clone(), next);
                next
            });
            self.accesses.push(number);
        }
        let (middle, end) = (start + reads.len(), self.accesses.len());
        self.ops.push(Op { reads: start..middle, writes: middle..end, hints });
        Ok(self.ops.len() - 1)
    }

    pub fn ops(&self) -> &[Op] {
        &self.ops
    }

    /// The number of each access's region.
    pub fn accesses(&self) -> &[u32] {
        &self.accesses
    }

    pub fn region_number(&self, region: &Region) -> Option<u32> {
        self.regions.get(region).copied()
    }

    pub fn block_number(&self, block: &Block) -> Option<u32> {
        self.block_numbers.get(block).copied()
    }

    /// By number.
    pub fn blocks(&self) -> impl Iterator<Item = Block> {
        self.blocks.iter().map(|entry| entry.0)
    }

    fn regions(&self) -> Vec<&Region> {
        let mut numbered: Vec<_> = self.regions.iter().map(|(it, &number)| (number, it)).collect();
        numbered.sort_unstable_by_key(|entry| entry.0);
        numbered.into_iter().map(|entry| entry.1).collect()
    }

    /// False only for bytes of a block that no op writes.
    pub fn is_written(&self, region: &Region) -> bool {
        region.block().is_none_or(|block| {
            self.block_number(&block)
                .is_some_and(|it| self.blocks[it as usize].1.contains(region.footprint.span()))
        })
    }
}

/// The bytes of a block that hold a value: those below `prefix`, and ranges from key to value.
/// No two of these touch.
#[derive(Clone, Debug, Default)]
struct Written {
    prefix: i64,
    ranges: BTreeMap<i64, i64>,
}

impl Written {
    fn insert(&mut self, Range { mut start, mut end }: Range<i64>) {
        while !self.ranges.is_empty()
            && let Some((&low, &high)) = self.ranges.range(..=end).next_back()
            && high >= start
        {
            self.ranges.remove(&low);
            (start, end) = (start.min(low), end.max(high));
        }
        if start <= self.prefix {
            self.prefix = self.prefix.max(end);
        } else {
            self.ranges.insert(start, end);
        }
    }

    fn contains(&self, Range { start, end }: Range<i64>) -> bool {
        end <= self.prefix || self.ranges.range(..=start).next_back().is_some_and(|it| end <= *it.1)
    }
}
