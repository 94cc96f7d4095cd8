//! Orders tasks for few changes of engine first, and a low peak of live bytes second.
//!
//! No one rule wins on all graphs, so several are tried, and the best few orders are improved. An
//! order replaces the program's only if it is strictly better.

mod demand;
mod gauge;
mod greedy;
mod search;
mod walk;

use super::Stopped;
use super::dag::Sort;
use super::lists::Lists;
use super::partition::{Partitions, partition};
use super::problem::{Problem, positions};
use super::slots::Slots;
use gauge::Gauge;
use walk::Walk;

/// Above this many tasks, a walk misses the cache so often that polishing would double the time.
const HUGE: usize = 200_000;
/// Above this many, the rules that seldom win are left out.
const LARGE: usize = 10_000;
/// Up to this many, there is time to polish several orders and to search.
const SMALL: usize = 2_000;
const POLISHED_ORDERS: usize = 3;
const SEARCHED_WINDOWS: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Engines {
    Together,
    Ignored,
}

pub fn order(problem: &Problem, engines: Engines) -> Result<Vec<u32>, Stopped> {
    problem.proceed()?;
    let mut contest = Contest::new(problem, engines);
    contest.enter(problem.program.clone());
    if !contest.is_over() {
        let forwards = Walk::new(problem);
        try_rules(&mut contest, &forwards);
        if problem.tasks() <= HUGE {
            polish(&mut contest, &forwards);
        }
        if problem.tasks() <= SMALL {
            search_peaks(&mut contest);
        }
    }
    problem.proceed()?;
    Ok(contest.leaders.swap_remove(0).order)
}

fn try_rules(contest: &mut Contest, forwards: &Walk) {
    let problem = contest.problem;
    let (forward, backward) = (&problem.forward, &problem.backward);
    let born = born_with(problem);
    let sinks = || problem.program.iter().copied().filter(|&it| forward.successors(it).is_empty());
    let sorted = |sort| forward.sort(sort).ok();
    let hungriest = demand::hungriest_first(backward, &problem.program, &born);
    contest.try_rule(|| Some(demand::post_order(&hungriest, sinks())));
    contest.try_rule(|| Some(demand::shallowest_first(problem, &hungriest, sinks())));
    contest.try_rule(|| sorted(Sort::Dfs));
    contest.try_rule(|| sorted(Sort::ReverseDfs));
    contest.try_rule(|| forward.clone().linked_by_number().sort(Sort::Bfs).ok());
    // Numbers that are not even a valid order may say nothing about which tasks belong together.
    if problem.tasks() <= LARGE || !problem.program.is_sorted() {
        contest.try_rule(|| Some(demand::nearest_first(forward, &hungriest, sinks())));
    }
    if problem.tasks() <= LARGE {
        contest.try_rule(|| Some(demand::post_order(backward, sinks())));
        contest.try_rule(|| sorted(Sort::Fifo));
    }
    // The list heuristics are the slowest, so they come last and give up once they have lost.
    let ceiling = if problem.tasks() <= SMALL { i64::MAX } else { contest.leaders[0].peak };
    contest.try_rule(|| greedy::least_change(forwards.clone(), ceiling));
    if problem.tasks() <= LARGE && born.iter().any(|&bytes| bytes != born[0]) {
        contest.try_rule(|| greedy::least_peak(forwards.clone(), &born, ceiling));
    }
}

/// The bytes of the blocks that each task is the first to use in the program.
fn born_with(problem: &Problem) -> Vec<i64> {
    let mut unborn = problem.bytes.clone();
    let mut born = vec![0; problem.tasks()];
    for &task in &problem.program {
        for &block in &problem.touched[task] {
            born[task as usize] += std::mem::take(&mut unborn[block as usize]);
        }
    }
    born
}

/// Moves tasks that free memory earlier, and then those that take it later.
fn polish(contest: &mut Contest, forwards: &Walk) {
    let mixed = contest.is_mixed();
    for Entry { order, peak, .. } in contest.leaders.clone() {
        contest.try_rule(|| {
            let early = demand::hoist(forwards.clone(), order.into_iter(), peak, mixed);
            let mut late = demand::hoist(forwards.reversed(), early.into_iter().rev(), peak, mixed);
            late.reverse();
            Some(late)
        });
    }
}

/// Searches round the highest point, for as long as that lowers it.
fn search_peaks(contest: &mut Contest) {
    let (problem, count) = (contest.problem, contest.problem.tasks());
    let mut order = contest.leaders[0].order.clone();
    let length = count.min(search::LONGEST_WINDOW);
    for _ in 0..if length == count { 1 } else { SEARCHED_WINDOWS } {
        if contest.is_over() {
            return;
        }
        let peak = Slots::new(problem, &order, |_| true).peak(0..problem.bytes.len() as u32);
        let start = (peak.at as usize).saturating_sub(length / 2).min(count - length);
        let (window, position) = (start..start + length, positions(&order));
        match search::improve(problem, &order, &position, window.clone(), contest.is_mixed()) {
            Some(improved) => order[window].copy_from_slice(&improved),
            None => return,
        }
        contest.enter(order.clone());
    }
}

#[derive(Clone)]
struct Entry {
    partitions: u32,
    peak: i64,
    order: Vec<u32>,
}

struct Contest<'a> {
    problem: &'a Problem<'a>,
    /// The fewest partitions, with tasks as early and as late as can be. None for one engine.
    groupings: Vec<Partitions>,
    /// No order has a lower peak.
    floor: i64,
    gauge: Gauge<'a>,
    /// The best first, and the earlier among equals.
    leaders: Vec<Entry>,
}

impl<'a> Contest<'a> {
    fn new(problem: &'a Problem, engines: Engines) -> Self {
        let mut groupings = Vec::new();
        let labels: Vec<u32> = problem.workload.tasks.iter().map(|task| task.engine).collect();
        if engines == Engines::Together && labels.iter().any(|&engine| engine != labels[0]) {
            groupings.extend(partition(&problem.forward, &labels));
            groupings.extend(partition(&problem.backward, &labels).map(Partitions::mirrored));
        }
        let mut needs: Vec<i64> = (0..problem.tasks() as u32)
            .map(|task| problem.touched[task].iter().map(|&it| problem.bytes[it as usize]).sum())
            .collect();
        for overwrite in &problem.workload.overwrites {
            let need = &mut needs[overwrite.task as usize];
            *need = need.saturating_sub(problem.bytes[overwrite.output as usize]);
        }
        let floor = needs.into_iter().fold(0, i64::max);
        Self { problem, groupings, floor, gauge: Gauge::new(problem), leaders: Vec::new() }
    }

    fn is_mixed(&self) -> bool {
        !self.groupings.is_empty()
    }

    fn is_over(&self) -> bool {
        self.leaders[0].peak <= self.floor || (self.problem.stop)()
    }

    fn try_rule(&mut self, rule: impl FnOnce() -> Option<Vec<u32>>) {
        if !self.is_over()
            && let Some(order) = rule()
        {
            self.enter(order);
        }
    }

    /// An order with too many partitions is regrouped, so the leader never has too many.
    fn enter(&mut self, order: Vec<u32>) {
        let engine = |task: &u32| self.problem.engine(*task);
        let partitions = match self.is_mixed() {
            true => order.chunk_by(|a, b| engine(a) == engine(b)).count() as u32,
            false => 1,
        };
        if self.groupings.iter().all(|grouping| partitions <= grouping.count) {
            return self.rank(partitions, order);
        }
        for index in 0..self.groupings.len() {
            let Partitions { numbers, count } = &self.groupings[index];
            let members = order.iter().map(|&task| (numbers[task as usize], task));
            self.rank(*count, Lists::new(*count as usize, members).items().to_vec());
        }
    }

    fn rank(&mut self, partitions: u32, order: Vec<u32>) {
        let places = if self.problem.tasks() <= SMALL { POLISHED_ORDERS } else { 1 };
        let rival = self.leaders.get(places - 1).filter(|it| it.partitions <= partitions);
        if self.leaders.iter().all(|leader| leader.order != order)
            && let Some(peak) = self.gauge.peak_below(&order, rival.map_or(i64::MAX, |it| it.peak))
        {
            let at =
                self.leaders.partition_point(|it| (it.partitions, it.peak) <= (partitions, peak));
            self.leaders.insert(at, Entry { partitions, peak, order });
            self.leaders.truncate(places);
        }
    }
}
