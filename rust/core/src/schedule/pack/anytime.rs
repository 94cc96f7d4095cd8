//! Improves a layout until it is proved the smallest, or time is up.
//!
//! How long one search takes is a matter of luck with a heavy tail, so there are many short ones,
//! each with its own order of blocks and its own capacity.

use std::collections::BinaryHeap;

use super::search::{Outcome, Search};
use super::{Best, Lifetime, Problem, Watch, skyline};

/// The dead ends that the shortest searches may meet, besides one for each block.
const PATIENCE: u64 = 100;
/// A search lists each block in each of its sections, and looks at all sections for each move.
const SEARCH_CELLS: u64 = 1 << 23;
const SEARCH_BLOCKS: usize = 20_000;
/// A skyline costs far less than a search, and the more so the larger the part.
const BLOCKS_PER_SKYLINE: usize = 50;

pub(super) fn improve(best: &mut Best, watch: &Watch) {
    let sizes = best.problem.blocks.iter().map(|block| block.size);
    let mut goal = Goal { bound: best.problem.lower_bound, unit: sizes.fold(0, gcd) };
    let mut parts = Part::of_each_above_bound(best);
    let mut tallest: BinaryHeap<(i64, usize)> =
        parts.iter().map(|it| it.best.height).zip(0..).collect();
    let mut random = Random(0);
    while let Some(mut top) = tallest.peek_mut()
        && top.0 > goal.bound
        && watch.spend(4096).is_some()
    {
        let part = &mut parts[top.1];
        part.take_turn(&mut goal, &mut random, watch);
        top.0 = part.best.height;
    }
    let mut offsets = std::mem::take(&mut best.offsets);
    for part in parts {
        part.members
            .iter()
            .zip(part.best.offsets)
            .for_each(|(&block, offset)| offsets[block] = offset);
    }
    best.offer(Some(offsets));
}

struct Goal {
    /// No layout is smaller.
    bound: i64,
    /// Divides all sizes, and so the height of any layout that is worth having.
    unit: i64,
}

/// Blocks that are never live together with any block outside them.
struct Part {
    members: Vec<usize>,
    best: Best,
    search: Option<Search>,
    /// For each block, the highest load among its sections, as a fraction of the highest of all.
    pressure: Vec<f64>,
    /// Raises the urgency of blocks that keep ending up on top of a skyline.
    boosts: Vec<f32>,
    /// Knuth's pair for Luby's sequence 1, 1, 2, 1, 1, 2, 4, ..., which scales the patience. It
    /// grows without limit, so the search is complete.
    luby: (u64, u64),
}

impl Part {
    fn of_each_above_bound(whole: &Best) -> Vec<Self> {
        let blocks = &whole.problem.blocks;
        let mut groups: Vec<Vec<usize>> = Vec::new();
        let mut end = 0;
        for block in whole.problem.ordered_by(|block| block.start) {
            match groups.last_mut() {
                Some(group) if blocks[block].start < end => group.push(block),
                _ => groups.push(vec![block]),
            }
            end = blocks[block].end.max(end);
        }
        let is_above =
            |&it: &usize| whole.offsets[it] + blocks[it].size > whole.problem.lower_bound;
        groups.retain(|members| members.iter().any(is_above));
        groups.into_iter().map(|members| Self::new(whole, members)).collect()
    }

    fn new(whole: &Best, members: Vec<usize>) -> Self {
        let blocks = members.iter().map(|&it| whole.problem.blocks[it]);
        let lifetimes: Vec<Lifetime> = blocks
            .map(|it| Lifetime { lower: it.start.into(), upper: it.end.into(), bytes: it.size })
            .collect();
        let problem = Problem::new(&lifetimes, 1);
        let offsets: Vec<i64> = members.iter().map(|&it| whole.offsets[it]).collect();
        let best = Best { height: problem.height(&offsets), problem, offsets };
        let boosts = vec![1.0; members.len()];
        Self { members, best, search: None, pressure: Vec::new(), boosts, luby: (1, 1) }
    }

    fn take_turn(&mut self, goal: &mut Goal, random: &mut Random, watch: &Watch) {
        for _ in 0..self.members.len().div_ceil(BLOCKS_PER_SKYLINE) {
            if self.rebuild_skyline(goal, random, watch).is_none() || self.best.height <= goal.bound
            {
                return;
            }
        }
        if self.members.len() <= SEARCH_BLOCKS && self.best.problem.cells() <= SEARCH_CELLS {
            self.search(goal, random, watch);
        }
    }

    fn rebuild_skyline(&mut self, goal: &Goal, random: &mut Random, watch: &Watch) -> Option<()> {
        let problem = &self.best.problem;
        let blocks = problem.blocks.iter().zip(&self.boosts);
        let by_size = random.fraction().powi(2) as f32;
        let urgency: Vec<f32> = blocks
            .map(|(it, boost)| boost * it.length() as f32 * (it.size as f32).powf(by_size))
            .collect();
        let offsets = skyline::place(problem, &urgency, i64::MAX, watch)?;
        let limit = goal.bound.midpoint(self.best.height);
        for ((block, offset), boost) in problem.blocks.iter().zip(&offsets).zip(&mut self.boosts) {
            if offset + block.size > limit {
                *boost = (*boost * (1.0 + 0.2 * random.fraction() as f32)).min(1e9);
            } else {
                *boost = 1.0 + (*boost - 1.0) * 0.99;
            }
        }
        if problem.height(&offsets) < self.best.height {
            self.best.offer(Some(offsets));
        }
        Some(())
    }

    fn search(&mut self, goal: &mut Goal, random: &mut Random, watch: &Watch) {
        let problem = &self.best.problem;
        let search = self.search.get_or_insert_with(|| {
            let peaks =
                problem.blocks.iter().filter_map(|it| problem.loads[it.span()].iter().max());
            self.pressure = peaks.map(|&peak| peak as f64 / problem.lower_bound as f64).collect();
            Search::new(problem)
        });

        // The weights of pressure, length and size.
        let orders = [[0.0, 1.0, 0.01], [0.0, 1.0, 1.0], [1000.0, 1.0, 1.0], [1000.0, 1.0, 0.01]];
        let [by_pressure, by_length, by_size] = orders[(4.0 * random.fraction()) as usize];
        let urgency = problem.blocks.iter().zip(&self.pressure).map(|(block, pressure)| {
            let shape =
                by_length * f64::from(block.length()).ln() + by_size * (block.size as f64).ln();
            by_pressure * pressure + shape + 0.3 * random.fraction()
        });
        let urgency: Vec<f64> = urgency.collect();

        // The bound itself is often easier than a little more, as it prunes the hardest. So half
        // of the searches aim for it, and the rest for gains of all sizes, more of them small.
        let gap = (self.best.height - goal.bound) / goal.unit;
        let share = (2.0 * random.fraction()).powi(3);
        let capacity = self.best.height - ((gap as f64 * share) as i64).clamp(1, gap) * goal.unit;

        let (turn, scale) = self.luby;
        self.luby =
            if turn & turn.wrapping_neg() == scale { (turn + 1, 1) } else { (turn, 2 * scale) };
        match search.run(capacity, &urgency, scale * (PATIENCE + urgency.len() as u64), watch) {
            Outcome::Found(offsets) => self.best.offer(Some(offsets)),
            Outcome::Impossible => goal.bound = capacity + goal.unit,
            Outcome::Unfinished => {}
        }
    }
}

fn gcd(mut a: i64, mut b: i64) -> i64 {
    while b != 0 {
        (a, b) = (b, a % b);
    }
    a
}

/// SplitMix64.
struct Random(u64);

impl Random {
    /// From 0 up to 1, which is left out.
    fn fraction(&mut self) -> f64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((mixed ^ mixed >> 31) >> 11) as f64 / (1_u64 << 53) as f64
    }
}
