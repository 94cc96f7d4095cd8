//! Lays temporaries out in one arena, reusing the bytes of those that have died.

use std::collections::{BTreeMap, BTreeSet};

/// A block that is live from `lower` up to `upper`, which is left out.
#[derive(Clone, Copy, Debug)]
pub struct Lifetime {
    pub lower: i64,
    pub upper: i64,
    pub bytes: i64,
}

pub struct Layout {
    pub offsets: Vec<i64>,
    pub bytes: i64,
    /// The most bytes live at once, which no layout can beat.
    pub lower_bound: i64,
}

/// Best fit in order of birth, the largest of each instruction first.
pub fn pack(lifetimes: &[Lifetime], alignment: i64) -> Layout {
    let padded =
        |block: usize| (lifetimes[block].bytes.max(1) + alignment - 1) / alignment * alignment;
    let mut events: Vec<(i64, bool, i64, usize)> = Vec::new();
    for (block, lifetime) in lifetimes.iter().enumerate().filter(|(_, it)| it.lower < it.upper) {
        events.push((lifetime.lower, false, -padded(block), block));
        events.push((lifetime.upper - 1, true, 0, block));
    }
    events.sort_unstable();

    let mut space = Space::default();
    let mut offsets = vec![0; lifetimes.len()];
    let (mut live, mut lower_bound) = (0, 0);
    for (_, dies, _, block) in events {
        if dies {
            space.release(offsets[block], padded(block));
            live -= padded(block);
        } else {
            offsets[block] = space.take(padded(block));
            live += padded(block);
            lower_bound = lower_bound.max(live);
        }
    }
    Layout { offsets, bytes: space.end, lower_bound }
}

/// The gaps below `end`, none adjacent to another.
#[derive(Default)]
struct Space {
    end: i64,
    by_offset: BTreeMap<i64, i64>,
    by_size: BTreeSet<(i64, i64)>,
}

impl Space {
    fn take(&mut self, bytes: i64) -> i64 {
        if let Some(&(size, offset)) = self.by_size.range((bytes, 0)..).next() {
            self.claim(offset);
            if size > bytes {
                self.release(offset + bytes, size - bytes);
            }
            return offset;
        }
        let offset = self.claim_gap_ending_at(self.end);
        self.end = offset + bytes;
        offset
    }

    fn release(&mut self, offset: i64, bytes: i64) {
        let end = offset + bytes + self.claim(offset + bytes);
        let start = self.claim_gap_ending_at(offset);
        self.by_offset.insert(start, end - start);
        self.by_size.insert((end - start, start));
    }

    /// Removes the gap that starts at `offset` and returns its size, or 0 if there is none.
    fn claim(&mut self, offset: i64) -> i64 {
        let size = self.by_offset.remove(&offset).unwrap_or(0);
        self.by_size.remove(&(size, offset));
        size
    }

    /// Removes the gap that ends at `end` and returns its start, or `end` if there is none.
    fn claim_gap_ending_at(&mut self, end: i64) -> i64 {
        match self.by_offset.range(..end).next_back() {
            Some((&offset, &size)) if offset + size == end => end - self.claim(offset),
            _ => end,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Random;

    #[test]
    fn live_blocks_never_share_bytes() {
        let mut random = Random::new(3);
        for _ in 0..300 {
            let blocks: Vec<Lifetime> = (0..random.below(40))
                .map(|_| {
                    let lower = random.below(30) as i64;
                    Lifetime {
                        lower,
                        upper: lower + 1 + random.below(8) as i64,
                        bytes: random.below(900) as i64,
                    }
                })
                .collect();
            let layout = pack(&blocks, 64);
            assert!(layout.lower_bound <= layout.bytes);
            let placed: Vec<_> = blocks.iter().zip(layout.offsets).collect();
            for (index, &(a, at)) in placed.iter().enumerate() {
                assert!(at % 64 == 0 && at + a.bytes <= layout.bytes);
                for &(b, other) in &placed[..index] {
                    let apart_in_time = a.upper <= b.lower || b.upper <= a.lower;
                    assert!(apart_in_time || at + a.bytes <= other || other + b.bytes <= at);
                }
            }
        }
    }

    #[test]
    fn a_chain_needs_two_blocks() {
        let chain: Vec<Lifetime> =
            (0..100).map(|lower| Lifetime { lower, upper: lower + 2, bytes: 640 }).collect();
        assert_eq!(pack(&chain, 64).bytes, 1280);
    }
}
