//! Lays blocks out in one arena, reusing the bytes of those that have died.
//!
//! The problem is NP-hard. A few quick strategies take turns until one meets the lower bound, and
//! a search can then go on from the best of them. A strategy is given the size to beat as its
//! `ceiling`, and returns `None` as soon as it cannot, or when its [`Watch`] says to stop.

mod anytime;
mod by_size;
mod partial;
mod problem;
mod search;
mod skyline;
#[cfg(test)]
mod tests;

use std::cell::Cell;
use std::time::{Duration, Instant};

use by_size::Fit;
use problem::{Block, Problem};

/// A block that is live from `lower` up to `upper`, which is left out.
#[derive(Clone, Copy, Debug)]
pub struct Lifetime {
    pub lower: i64,
    pub upper: i64,
    pub bytes: i64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layout {
    /// A block that is empty or never live takes no room, and is at 0.
    pub offsets: Vec<i64>,
    pub bytes: i64,
    /// The most bytes live at once, which no layout can beat.
    pub lower_bound: i64,
}

/// Up to this many blocks, every form of greedy by size is tried, although it is quadratic.
const GUARANTEED_BLOCKS: usize = 10_000;
/// Above it, these bound the time: the blocks placed by all skylines, and those seen by one greedy.
const SKYLINE_BLOCKS: usize = 1_000_000;
const GREEDY_WORK: u64 = 100_000_000;
/// A greedy that sees no more than this for each block is quicker than a skyline.
const LIGHT_WORK: u64 = 256;
/// A poor layout of up to so many blocks is worth a few milliseconds more.
const BRIEFLY_SEARCHED_BLOCKS: usize = 1_000;
const BRIEF_SEARCH_PERIODS: usize = 8;

/// Sizes count as rounded up to the alignment, and must then add up to at most 2^62.
pub fn pack(lifetimes: &[Lifetime], alignment: i64) -> Layout {
    pack_until(lifetimes, alignment, None, &|| false).expect("nothing interrupts it")
}

/// Like [`pack`], but with a time limit it spends what is left of that on a search. It asks
/// `interrupted` about once a millisecond, and returns `None` after a yes.
pub fn pack_until(
    lifetimes: &[Lifetime],
    alignment: i64,
    time_limit: Option<Duration>,
    interrupted: &dyn Fn() -> bool,
) -> Option<Layout> {
    let started = Instant::now();
    let problem = Problem::new(lifetimes, alignment);
    let height = if problem.blocks.is_empty() { 0 } else { i64::MAX };
    let mut best = Best { problem, offsets: Vec::new(), height };
    let watch = Watch::new(interrupted);
    try_quick_strategies(&mut best, lifetimes, &watch)?;
    search_briefly(&mut best, &watch)?;
    if let Some(limit) = time_limit {
        let is_over = || watch.spend(Watch::PERIOD).is_none() || started.elapsed() >= limit;
        if best.height > best.problem.lower_bound && !is_over() {
            anytime::improve(&mut best, &Watch::new(&is_over));
        }
        watch.spend(0)?;
    }
    let mut offsets = vec![0; lifetimes.len()];
    for (block, offset) in best.problem.blocks.iter().zip(best.offsets) {
        offsets[block.source as usize] = offset;
    }
    Some(Layout { offsets, bytes: best.height, lower_bound: best.problem.lower_bound })
}

fn try_quick_strategies(best: &mut Best, lifetimes: &[Lifetime], watch: &Watch) -> Option<()> {
    let problem = &best.problem;
    let (count, bound) = (problem.blocks.len(), problem.lower_bound);
    if count <= GUARANTEED_BLOCKS {
        try_skylines(best, bound, watch);
        try_greedy(best, lifetimes, bound, watch);
        return watch.spend(0);
    }
    let enough = close_enough(bound);
    let work = by_size::work(problem);
    if work <= LIGHT_WORK * count as u64 {
        // Optimal when all sizes are equal, and often good enough when there are few.
        let order = problem.ordered_by(|it| (-it.size, it.start));
        best.offer(by_size::place(&best.problem, &order, Fit::First, best.height, watch));
    }
    try_skylines(best, enough, watch);
    if work <= GREEDY_WORK + 32 * count as u64 {
        try_greedy(best, lifetimes, enough, watch);
    }
    watch.spend(0)
}

/// Its budget is work and not time, so the result repeats.
fn search_briefly(best: &mut Best, watch: &Watch) -> Option<()> {
    if best.problem.blocks.len() <= BRIEFLY_SEARCHED_BLOCKS
        && best.height > close_enough(best.problem.lower_bound)
    {
        let periods = Cell::new(0);
        let is_over = || {
            periods.set(periods.get() + 1);
            watch.spend(Watch::PERIOD).is_none() || periods.get() >= BRIEF_SEARCH_PERIODS
        };
        anytime::improve(best, &Watch::new(&is_over));
    }
    watch.spend(0)
}

/// Within 3% of the bound is within 3% of whatever else might be tried.
fn close_enough(bound: i64) -> i64 {
    bound + bound / 34
}

fn try_skylines(best: &mut Best, enough: i64, watch: &Watch) {
    let urgencies: [fn(&Block) -> f64; 5] = [
        |it| it.area() * f64::from(it.length()),
        |it| it.length().into(),
        Block::area,
        |it| it.size as f64,
        // Earliest first, which is optimal when all sizes are equal.
        |it| 1.0 / f64::from(it.start + 1),
    ];
    let affordable = (SKYLINE_BLOCKS / best.problem.blocks.len().max(1)).max(1);
    for urgency in urgencies.into_iter().take(affordable) {
        if best.height <= enough || watch.spend(0).is_none() {
            return;
        }
        let urgency: Vec<f32> = best.problem.blocks.iter().map(|it| urgency(it) as f32).collect();
        best.offer(skyline::place(&best.problem, &urgency, best.height, watch));
    }
}

fn try_greedy(best: &mut Best, lifetimes: &[Lifetime], enough: i64, watch: &Watch) {
    if best.height <= enough || watch.spend(0).is_none() {
        return;
    }
    let is_large = best.problem.blocks.len() > GUARANTEED_BLOCKS;
    // Greedy by size is known with several ways to break ties.
    type Key = fn(&Lifetime, &Block) -> (i64, i64);
    let keys: [Key; 4] = [
        |it, _| (-it.bytes, 0),
        |it, _| (-it.bytes, it.lower.saturating_sub(it.upper)),
        |it, _| (-it.bytes, it.lower),
        |_, padded| (-padded.size, 0),
    ];
    let mut tried = Vec::new();
    for key in keys.into_iter().take(if is_large { 1 } else { keys.len() }) {
        let order = best.problem.ordered_by(|it| key(&lifetimes[it.source as usize], it));
        if !tried.contains(&order) {
            for fit in [Fit::First, Fit::Best] {
                best.offer(by_size::place(&best.problem, &order, fit, best.height, watch));
                if best.height <= enough {
                    return;
                }
            }
            tried.push(order);
        }
    }
}

/// The smallest layout so far.
struct Best {
    problem: Problem,
    offsets: Vec<i64>,
    height: i64,
}

impl Best {
    fn offer(&mut self, offsets: Option<Vec<i64>>) {
        if let Some(offsets) = offsets {
            (self.height, self.offsets) = (self.problem.height(&offsets), offsets);
        }
    }
}

/// Counts work in units of about a nanosecond, to ask now and then whether to stop.
struct Watch<'a> {
    stop: &'a dyn Fn() -> bool,
    spent: Cell<usize>,
    stopped: Cell<bool>,
}

impl<'a> Watch<'a> {
    const PERIOD: usize = 1 << 19;

    fn new(stop: &'a dyn Fn() -> bool) -> Self {
        Self { stop, spent: Cell::new(0), stopped: Cell::new(false) }
    }

    /// `None` from the first yes onwards.
    fn spend(&self, work: usize) -> Option<()> {
        self.spent.set(self.spent.get() + work);
        if self.spent.get() >= Self::PERIOD && !self.stopped.get() {
            self.spent.set(0);
            self.stopped.set((self.stop)());
        }
        (!self.stopped.get()).then_some(())
    }
}
