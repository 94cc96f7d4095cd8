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

use indexmap::{IndexMap, IndexSet};
use rustc_hash::FxBuildHasher;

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
    regions: IndexSet<Region, FxBuildHasher>,
    blocks: IndexMap<Block, Written, FxBuildHasher>,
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
            let written = self.blocks.entry(block).or_insert_with(|| {
                self.block_bytes += block.bytes;
                Written::default()
            });
            written.insert(region.footprint.span());
        }
        let start = self.accesses.len();
        for region in reads.iter().chain(writes) {
            self.accesses.push(self.regions.insert_full(region.clone()).0 as u32);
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
        self.regions.get_index_of(region).map(|it| it as u32)
    }

    pub fn block_number(&self, block: &Block) -> Option<u32> {
        self.blocks.get_index_of(block).map(|it| it as u32)
    }

    /// By number.
    pub fn blocks(&self) -> impl Iterator<Item = Block> {
        self.blocks.keys().copied()
    }

    fn regions(&self) -> Vec<&Region> {
        self.regions.iter().collect()
    }

    /// False only for bytes of a block that no op writes.
    pub fn is_written(&self, region: &Region) -> bool {
        region.block().is_none_or(|block| {
            self.blocks.get(&block).is_some_and(|it| it.contains(region.footprint.span()))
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
