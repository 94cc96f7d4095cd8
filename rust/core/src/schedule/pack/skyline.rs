//! Builds the layout from the bottom up: each valley takes the most urgent block that fits in it,
//! and is filled up to its lower side when none does. Its time does not grow with the overlap.

use super::{Problem, Watch};

/// A level stretch of the skyline, over the sections `start..end`.
#[derive(Clone, Copy)]
struct Ledge {
    start: u32,
    end: u32,
    height: i64,
}

/// `urgency` is positive for each block.
pub(super) fn place(
    problem: &Problem,
    urgency: &[f32],
    ceiling: i64,
    watch: &Watch,
) -> Option<Vec<i64>> {
    let mut waiting = Waiting::new(problem, urgency);
    let mut offsets = vec![0; problem.blocks.len()];
    // The ledges on either side, the nearest last. Those on the left step down towards `here`.
    let (mut left, mut right): (Vec<Ledge>, Vec<Ledge>) = (Vec::new(), Vec::new());
    let mut here = Ledge { start: 0, end: problem.loads.len() as u32, height: 0 };
    loop {
        watch.spend(256)?;
        if let Some(level) = left.pop_if(|it| it.height == here.height) {
            here.start = level.start;
        }
        while let Some(next) = right.pop_if(|it| it.height <= here.height) {
            if next.height < here.height {
                left.push(here);
                here = next;
            }
            here.end = next.end;
        }
        let Some(number) = waiting.take(here.start, here.end) else {
            let sides = left.last().into_iter().chain(right.last());
            let Some(height) = sides.map(|it| it.height).min() else { return Some(offsets) };
            here.height = height;
            continue;
        };
        let block = problem.blocks[number];
        offsets[number] = here.height;
        let roof = Ledge { start: block.start, end: block.end, height: here.height + block.size };
        if roof.height >= ceiling {
            return None;
        }
        let pieces = [Ledge { start: block.end, ..here }, roof, Ledge { end: block.start, ..here }];
        right.extend(pieces.into_iter().filter(|it| it.start < it.end));
        here = left.pop().or_else(|| right.pop())?;
    }
}

const LEAF: usize = 16;

/// A block, or the best that any of a group of blocks can offer in each respect.
#[derive(Clone, Copy, Default, PartialEq)]
struct Offer {
    start: u32,
    /// Counted back from the end of time, so that more is better here too.
    spare: u32,
    /// Zero once taken.
    urgency: f32,
}

impl Offer {
    fn or(self, other: Self) -> Self {
        Self {
            start: self.start.max(other.start),
            spare: self.spare.max(other.spare),
            urgency: self.urgency.max(other.urgency),
        }
    }
}

/// The blocks not yet placed, in a k-d tree over their two ends. Node `n` has the children `2n` and
/// `2n + 1`, and each node of the second half has `LEAF` blocks.
struct Waiting {
    blocks: Vec<(Offer, u32)>,
    nodes: Vec<Offer>,
}

impl Waiting {
    fn new(problem: &Problem, urgency: &[f32]) -> Self {
        let offers = problem.blocks.iter().zip(urgency);
        let offers =
            offers.map(|(it, &urgency)| Offer { start: it.start, spare: !it.end, urgency });
        let mut blocks: Vec<_> = offers.zip(0..).collect();
        let leaves = blocks.len().div_ceil(LEAF).next_power_of_two();
        arrange(&mut blocks, leaves * LEAF);
        blocks.resize(leaves * LEAF, Default::default());
        let mut tree = Self { blocks, nodes: vec![Offer::default(); 2 * leaves] };
        (1..2 * leaves).rev().for_each(|node| tree.nodes[node] = tree.summary(node));
        tree
    }

    fn summary(&self, node: usize) -> Offer {
        match node.checked_sub(self.nodes.len() / 2) {
            Some(leaf) => self.blocks[leaf * LEAF..][..LEAF]
                .iter()
                .fold(Offer::default(), |all, it| all.or(it.0)),
            None => self.nodes[2 * node].or(self.nodes[2 * node + 1]),
        }
    }

    /// Removes the most urgent block that lies within `start..end`.
    fn take(&mut self, start: u32, end: u32) -> Option<usize> {
        let at = self.find(1, &mut Offer { start, spare: !end, urgency: 0.0 })?;
        let (_, number) = std::mem::take(&mut self.blocks[at]);
        let mut node = self.nodes.len() / 2 + at / LEAF;
        while node > 0 {
            let summary = self.summary(node);
            if std::mem::replace(&mut self.nodes[node], summary) == summary {
                break;
            }
            node /= 2;
        }
        Some(number as usize)
    }

    /// The best block under `node` that beats `wanted`, whose urgency it raises to its own.
    fn find(&self, node: usize, wanted: &mut Offer) -> Option<usize> {
        let beats = |it: &Offer, wanted: &Offer| {
            it.start >= wanted.start && it.spare >= wanted.spare && it.urgency > wanted.urgency
        };
        if !beats(&self.nodes[node], wanted) {
            return None;
        }
        let Some(leaf) = node.checked_sub(self.nodes.len() / 2) else {
            let likelier = 2 * node
                + usize::from(self.nodes[2 * node + 1].urgency > self.nodes[2 * node].urgency);
            let first = self.find(likelier, wanted);
            return self.find(likelier ^ 1, wanted).or(first);
        };
        let mut best = None;
        for at in leaf * LEAF..(leaf + 1) * LEAF {
            if beats(&self.blocks[at].0, wanted) {
                (best, wanted.urgency) = (Some(at), self.blocks[at].0.urgency);
            }
        }
        best
    }
}

/// Orders the blocks of a node with `room` places, cutting across whichever end varies more
/// in a sample.
fn arrange(blocks: &mut [(Offer, u32)], room: usize) {
    if room == LEAF {
        return;
    }
    if blocks.len() <= room / 2 {
        return arrange(blocks, room / 2);
    }
    let spread = |end: fn(&Offer) -> u32| {
        let ends = blocks.iter().step_by(blocks.len() / LEAF).map(|it| end(&it.0));
        let (least, most) =
            ends.fold((u32::MAX, 0), |(least, most), it| (it.min(least), it.max(most)));
        most - least
    };
    if spread(|it| it.start) >= spread(|it| it.spare) {
        blocks.select_nth_unstable_by_key(room / 2, |(it, _)| it.start);
    } else {
        blocks.select_nth_unstable_by_key(room / 2, |(it, _)| !it.spare);
    }
    let (early, late) = blocks.split_at_mut(room / 2);
    arrange(early, room / 2);
    arrange(late, room / 2);
}
