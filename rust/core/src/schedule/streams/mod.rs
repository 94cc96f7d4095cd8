//! Assigns tasks to streams, and decides whether more streams pay.

mod events;
mod list;
mod pools;

use super::memory::Arenas;
use super::problem::{Problem, positions};
use super::{Limits, Schedule, Stopped, Streams};
use events::affordable_streams;
pub use events::{Events, Stamp};
use list::Priority;
use pools::Pools;

/// Costs are estimates, so `Streams::Auto` wants a run to shrink to this fraction.
const CLEARLY_FASTER: f64 = 0.85;
/// This much time is given up for less memory, and under `Streams::Auto` for fewer streams.
const SLACK: f64 = 1.02;
const WINDOW_PER_STREAM: usize = 32;
/// Sums of the same times in another order differ by less.
const ROUNDING_SLACK: f64 = 1.0 + 1e-9;
/// The search for the fewest streams schedules about this many tasks in all.
const SEARCH_TASKS: usize = 200_000;

pub struct Timetable {
    /// The tasks as they start.
    pub order: Vec<u32>,
    /// Of each task.
    pub stream: Vec<u32>,
    pub streams: usize,
    /// For each task, how many have started by the time it is expected to end.
    pub ends: Vec<u32>,
}

impl Timetable {
    /// Numbers the streams as they start.
    pub fn schedule(&self, events: Events, arenas: Arenas) -> Schedule {
        let mut numbers = vec![None; self.streams];
        let mut streams: Vec<Vec<u32>> = Vec::new();
        for &task in &self.order {
            let number = *numbers[self.stream[task as usize] as usize].get_or_insert_with(|| {
                streams.push(Vec::new());
                streams.len() - 1
            });
            streams[number].push(task);
        }
        let Arenas { offsets, arenas } = arenas;
        Schedule { order: self.order.clone(), streams, events: events.pairs, offsets, arenas }
    }
}

pub struct Planner<'a> {
    problem: &'a Problem<'a>,
    limits: &'a Limits,
    /// The order for low memory, and each task's place in it.
    order: &'a [u32],
    position: Vec<u32>,
    pools: Pools,
    /// How many streams may be opened beyond one for each pool.
    spare: usize,
    /// The time from the start of each task to the end of the run, at the least.
    paths: Vec<f64>,
}

impl<'a> Planner<'a> {
    pub fn fastest(
        problem: &'a Problem,
        limits: &'a Limits,
        order: &'a [u32],
    ) -> Result<(Self, Timetable, Events), Stopped> {
        // Reusing memory takes a clock for every stream. Events alone often need far fewer.
        let affordable = affordable_streams(problem.tasks());
        for most in [usize::MAX, affordable].into_iter().skip(problem.needs_memory().into()) {
            let planner = Self::new(problem, limits, order, most);
            if let Some((timetable, events)) = planner.choose()? {
                return Ok((planner, timetable, events));
            }
        }
        unreachable!("the last attempt has few enough streams")
    }

    fn new(problem: &'a Problem, limits: &'a Limits, order: &'a [u32], most: usize) -> Self {
        let (most, wanted) = match limits.streams {
            Streams::Auto => (most, limits.threads.saturating_sub(1)),
            Streams::AtMost(count) => (count.clamp(1, most), problem.tasks()),
        };
        let pools = Pools::new(&problem.workload.tasks, most, limits.streams != Streams::Auto);
        let spare = wanted.min(most - pools.count);
        let (position, paths) = (positions(order), vec![0.0; order.len()]);
        let mut planner = Self { problem, limits, order, position, pools, spare, paths };
        if planner.pools.count + spare > 1 {
            for &task in order.iter().rev() {
                let after = problem.forward.successors(task).iter();
                let rest = after.map(|&it| planner.paths[it as usize]).fold(0.0, f64::max);
                planner.paths[task as usize] = planner.duration(task) + rest;
            }
        }
        planner
    }

    /// `None` if there are too many streams to find their events.
    fn choose(&self) -> Result<Option<(Timetable, Events)>, Stopped> {
        if self.may_pay() {
            let timetable = self.concurrent()?;
            let Some(events) = self.events(&timetable)? else { return Ok(None) };
            if self.pays(&timetable, &events)? {
                return Ok(Some((timetable, events)));
            }
        }
        let timetable = self.serial(self.order);
        Ok(self.events(&timetable)?.map(|events| (timetable, events)))
    }

    fn events(&self, timetable: &Timetable) -> Result<Option<Events>, Stopped> {
        Events::new(self.problem, &self.problem.backward, timetable)
    }

    pub fn required_streams(&self) -> usize {
        self.pools.count
    }

    /// Follows `order`, on no more streams than labels and engines ask for.
    pub fn serial(&self, order: &[u32]) -> Timetable {
        Timetable {
            order: order.to_vec(),
            stream: self.pools.numbers.clone(),
            streams: self.pools.count,
            ends: positions(order).into_iter().map(|at| at + 1).collect(),
        }
    }

    /// Stays within `window` places of the order for low memory.
    pub fn windowed(&self, window: usize) -> Result<Timetable, Stopped> {
        Ok(list::assign(self, Priority { critical: false, window }, self.spare)?.0)
    }

    /// The shortest run, on the fewest streams and with the least memory that achieve it.
    fn concurrent(&self) -> Result<Timetable, Stopped> {
        let (priority, mut best, deadline) = self.prioritise()?;
        let needed = (self.total(Self::duration) / deadline).ceil() as usize;
        let mut fewest = needed.saturating_sub(self.pools.count);
        let mut spare = fewest;
        for _ in 0..(SEARCH_TASKS / self.order.len()).max(1) {
            if self.pools.count + fewest >= best.streams {
                break;
            }
            match list::assign(self, priority, spare)? {
                (timetable, length) if length <= deadline => best = timetable,
                _ => fewest = spare + 1,
            }
            spare = (fewest + best.streams - self.pools.count) / 2;
        }
        Ok(best)
    }

    /// The most frugal priority that is nearly as fast as the critical path, which by itself would
    /// put off every task that only frees memory. Also its timetable, and a length as good as its.
    fn prioritise(&self) -> Result<(Priority, Timetable, f64), Stopped> {
        let attempt = |critical, window| {
            let priority = Priority { critical, window };
            list::assign(self, priority, self.spare).map(|it| (priority, it.0, it.1))
        };
        let streams = (self.pools.count + self.spare) as f64;
        let mut shortest = self.critical_path().max(self.total(Self::duration) / streams);
        let frugal = self.problem.needs_memory().then(|| attempt(false, usize::MAX)).transpose()?;
        let (priority, timetable, length) = match frugal {
            Some(frugal) if frugal.2 <= shortest * SLACK => frugal,
            _ => {
                let critical = attempt(true, usize::MAX)?;
                shortest = critical.2;
                let window = WINDOW_PER_STREAM * critical.1.streams;
                let frugal = match frugal {
                    Some(frugal) if frugal.2 > shortest * SLACK => Some(attempt(true, window)?),
                    frugal => frugal,
                };
                frugal.filter(|it| it.2 <= shortest * SLACK).unwrap_or(critical)
            }
        };
        let deadline = match self.limits.streams {
            Streams::Auto => shortest * SLACK,
            Streams::AtMost(_) => length * ROUNDING_SLACK,
        };
        Ok((priority, timetable, deadline))
    }

    fn critical_path(&self) -> f64 {
        self.paths.iter().copied().fold(0.0, f64::max)
    }

    /// False if no assignment could pass [`Self::pays`].
    fn may_pay(&self) -> bool {
        if self.pools.count + self.spare <= 1 || self.order.is_empty() {
            return false;
        }
        let mut least = self.critical_path();
        if self.limits.streams == Streams::Auto {
            let work = self.total(|it, task| it.problem.workload.tasks[task as usize].cost);
            least = least.max(work / self.threads()) + self.stream_cost();
        }
        self.pools.count > 1 || self.beats(least, self.total(Self::duration))
    }

    /// Whether the timetable is worth having instead of the serial one.
    pub fn pays(&self, timetable: &Timetable, events: &Events) -> Result<bool, Stopped> {
        let serial = if self.pools.count == 1 {
            self.total(Self::duration)
        } else {
            let serial = self.serial(self.order);
            self.events(&serial)?.map_or(f64::INFINITY, |events| self.simulate(&serial, &events))
        };
        Ok(self.beats(self.simulate(timetable, events), serial))
    }

    fn beats(&self, length: f64, serial: f64) -> bool {
        match self.limits.streams {
            Streams::Auto => length < serial * CLEARLY_FASTER,
            Streams::AtMost(_) => length * ROUNDING_SLACK < serial,
        }
    }

    /// The length of a run. Under `Streams::Auto`, while the running tasks could use more threads
    /// than there are, all slow down in proportion; that stretches time but reorders nothing.
    fn simulate(&self, timetable: &Timetable, events: &Events) -> f64 {
        let mut finishes = vec![0.0; timetable.order.len()];
        let mut free_at = vec![0.0_f64; timetable.streams];
        let mut demands = Vec::new();
        let mut pairs = events.pairs.iter().peekable();
        for &task in &timetable.order {
            let free_at = &mut free_at[timetable.stream[task as usize] as usize];
            let mut start = *free_at;
            while let Some(&(sender, _)) = pairs.next_if(|pair| pair.1 == task) {
                start = start.max(finishes[sender as usize]) + self.limits.event_cost;
            }
            *free_at = start + self.duration(task);
            finishes[task as usize] = *free_at;
            if self.limits.streams == Streams::Auto {
                demands.extend([(start, self.width(task)), (*free_at, -self.width(task))]);
            }
        }
        if self.limits.streams != Streams::Auto {
            return free_at.into_iter().fold(0.0, f64::max);
        }
        demands.sort_by_key(|&(time, _)| time.to_bits());
        let mut length = self.stream_cost() * (timetable.streams - 1) as f64;
        let (mut previous, mut demand) = (0.0, 0.0_f64);
        for (time, change) in demands {
            length += (time - previous) * (demand / self.threads()).max(1.0);
            (previous, demand) = (time, demand + change);
        }
        length
    }

    /// A stream has to be started and waited for.
    fn stream_cost(&self) -> f64 {
        2.0 * self.limits.event_cost
    }

    #[inline]
    fn threads(&self) -> f64 {
        self.limits.threads.max(1) as f64
    }

    #[inline]
    fn width(&self, task: u32) -> f64 {
        f64::from(self.problem.workload.tasks[task as usize].width).clamp(1.0, self.threads())
    }

    #[inline]
    fn duration(&self, task: u32) -> f64 {
        self.problem.workload.tasks[task as usize].cost / self.width(task)
    }

    fn total(&self, of: impl Fn(&Self, u32) -> f64) -> f64 {
        (0..self.order.len() as u32).map(|task| of(self, task)).sum()
    }
}
