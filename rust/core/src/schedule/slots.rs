//! When blocks are live in a given order, and which of them overwrite each other.

use super::Overwrite;
use super::problem::{Problem, positions};

/// A block may waste this fraction of its size in order to work in place.
const WASTE_DIVISOR: i64 = 8;

/// The room of a chain of blocks that overwrite each other, from position `lower` up to `upper`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Slot {
    pub lower: u32,
    pub upper: u32,
    pub bytes: i64,
}

/// Slots are numbered like blocks. A chain lives in its first block's, and the others are empty.
pub struct Slots {
    pub slots: Vec<Slot>,
    /// The permissions that were taken up, in run order.
    pub overwrites: Vec<Overwrite>,
    pub homes: Vec<u32>,
    steps: usize,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Peak {
    pub bytes: i64,
    /// The first position at which that many are live.
    pub at: u32,
}

impl Slots {
    /// Takes up the overwrites that `order` allows and `safe` agrees to.
    pub fn new(problem: &Problem, order: &[u32], safe: impl Fn(&Overwrite) -> bool) -> Self {
        let position = positions(order);
        let mut spans = vec![(u32::MAX, 0); problem.bytes.len()];
        for &(task, block) in &problem.workload.uses {
            let (at, span) = (position[task as usize], &mut spans[block as usize]);
            *span = (span.0.min(at), span.1.max(at + 1));
        }
        let slot = |((lower, upper), &bytes)| match upper > 0 && bytes > 0 {
            true => Slot { lower, upper, bytes },
            false => Slot::default(),
        };
        let slots = spans.into_iter().zip(&problem.bytes).map(slot).collect();
        let mut result = Self {
            slots,
            overwrites: Vec::new(),
            homes: (0..problem.bytes.len() as u32).collect(),
            steps: order.len(),
        };
        if !problem.workload.overwrites.is_empty() {
            result.overwrite(problem, &position, safe);
        }
        result
    }

    fn overwrite(
        &mut self,
        problem: &Problem,
        position: &[u32],
        safe: impl Fn(&Overwrite) -> bool,
    ) {
        let blocks = &problem.workload.blocks;
        let mut offered = problem.workload.overwrites.clone();
        offered.retain(|it| {
            let at = position[it.task as usize];
            let [input, output] = [it.input, it.output].map(|block| self.slots[block as usize]);
            (input.lower < at && input.upper == at + 1 && output.lower == at && output.bytes > 0)
                && blocks[it.input as usize].device == blocks[it.output as usize].device
        });
        offered.sort_by_key(|it| position[it.task as usize]);
        let mut overwritten = vec![false; blocks.len()];
        for offer in offered {
            let (input, output) = (offer.input as usize, offer.output as usize);
            let home = self.homes[input];
            let (old, new) = (self.slots[home as usize], self.slots[output]);
            let bytes = old.bytes.max(new.bytes);
            let least = problem.bytes[home as usize].min(new.bytes);
            if !overwritten[input] && bytes - least <= least / WASTE_DIVISOR && safe(&offer) {
                overwritten[input] = true;
                self.slots[home as usize] = Slot { lower: old.lower, upper: new.upper, bytes };
                self.slots[output] = Slot::default();
                self.homes[output] = home;
                self.overwrites.push(offer);
            }
        }
    }

    pub fn peak(&self, slots: impl Iterator<Item = u32>) -> Peak {
        let mut changes = vec![0; self.steps + 1];
        for slot in slots.map(|slot| self.slots[slot as usize]) {
            changes[slot.lower as usize] += slot.bytes;
            changes[slot.upper as usize] -= slot.bytes;
        }
        let (mut live, mut peak) = (0, Peak::default());
        for (at, change) in (0..).zip(changes) {
            live += change;
            if live > peak.bytes {
                peak = Peak { bytes: live, at };
            }
        }
        peak
    }
}
