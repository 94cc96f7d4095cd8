//! The fewest events that enforce the edges, and the happens-before order that results.
//!
//! A task's vector clock holds, for each stream, the last task there that surely ends before it
//! starts. Its senders are taken latest first, so an edge that others imply is always found
//! covered already. What remains is the transitive reduction, which is unique.

use super::Timetable;
use crate::schedule::Stopped;
use crate::schedule::dag::Dag;
use crate::schedule::problem::{Problem, positions};

/// Bounds the memory of the clocks, and with it their time.
const CLOCK_ENTRIES: usize = 1 << 26;
const FEWEST_COLUMNS: usize = 64;

pub struct Events {
    /// `(sender, receiver)`, in the order of the receivers.
    pub pairs: Vec<(u32, u32)>,
    stamps: Vec<Stamp>,
    /// Of each stream in a clock, if it has one.
    columns: Vec<Option<u32>>,
    width: usize,
    clocks: Vec<u32>,
}

/// All that it takes to compare a task with another.
#[derive(Clone, Copy)]
pub struct Stamp {
    position: u32,
    pub stream: u32,
    /// Its row of `clocks`. A task that receives no event shares that of the one before it.
    clock: u32,
}

/// So many streams can always be given a column each.
pub fn affordable_streams(tasks: usize) -> usize {
    (CLOCK_ENTRIES / tasks.max(1)).max(FEWEST_COLUMNS)
}

impl Events {
    /// `backward` lists each task's predecessors. `None` if the clocks would be too large.
    pub fn new(
        problem: &Problem,
        backward: &Dag,
        timetable: &Timetable,
    ) -> Result<Option<Self>, Stopped> {
        problem.proceed()?;
        let affordable = affordable_streams(timetable.order.len());
        let tracked = match timetable.streams <= affordable {
            true => vec![true; timetable.streams],
            false => streams_in_doubt(backward, timetable),
        };
        let mut numbers = 0..;
        let columns = tracked.iter().map(|&it| if it { numbers.next() } else { None }).collect();
        let width = numbers.start as usize;
        if width > affordable {
            return Ok(None);
        }
        let stamps = (positions(&timetable.order).into_iter().zip(&timetable.stream))
            .map(|(position, &stream)| Stamp { position, stream, clock: 0 })
            .collect();
        let mut events = Self { pairs: Vec::new(), stamps, columns, width, clocks: vec![0; width] };
        if timetable.streams > 1 {
            events.reduce(problem, backward, timetable)?;
        }
        Ok(Some(events))
    }

    fn reduce(
        &mut self,
        problem: &Problem,
        backward: &Dag,
        timetable: &Timetable,
    ) -> Result<(), Stopped> {
        let width = self.width;
        let mut current = vec![0; timetable.streams];
        let mut senders = Vec::new();
        let mut rows = 1;
        for &task in &timetable.order {
            let stream = timetable.stream[task as usize];
            let inherited = current[stream as usize];
            self.stamps[task as usize].clock = inherited;
            senders.clear();
            senders
                .extend(backward.successors(task).iter().filter(|&&it| !self.precedes(it, task)));
            if senders.is_empty() {
                continue;
            }
            senders.sort_unstable_by_key(|&it| std::cmp::Reverse(self.position(it)));
            senders.dedup();
            self.clocks
                .extend_from_within(inherited as usize * width..(inherited as usize + 1) * width);
            (current[stream as usize], self.stamps[task as usize].clock) = (rows, rows);
            for &sender in &senders {
                if self.precedes(sender, task) {
                    continue;
                }
                self.pairs.push((sender, task));
                problem.pulse(self.pairs.len())?;
                let stamp = self.stamps[sender as usize];
                let (earlier, clock) = self.clocks.split_at_mut(rows as usize * width);
                for (mine, theirs) in clock.iter_mut().zip(&earlier[stamp.clock as usize * width..])
                {
                    *mine = (*mine).max(*theirs);
                }
                if let Some(column) = self.columns[stamp.stream as usize] {
                    clock[column as usize] = stamp.position + 1;
                }
            }
            rows += 1;
        }
        Ok(())
    }

    fn position(&self, task: u32) -> u32 {
        self.stamps[task as usize].position
    }

    #[inline]
    pub fn stamp(&self, task: u32) -> Stamp {
        self.stamps[task as usize]
    }

    /// Whether `first` surely ends before `second` starts. Exact up to [`affordable_streams`].
    #[inline]
    pub fn precedes(&self, first: u32, second: u32) -> bool {
        self.orders(self.stamp(first), self.stamp(second))
    }

    /// [`Self::precedes`], for callers that keep stamps at hand so as not to miss the cache.
    #[inline]
    pub fn orders(&self, first: Stamp, second: Stamp) -> bool {
        if first.stream == second.stream {
            return first.position < second.position;
        }
        self.columns[first.stream as usize].is_some_and(|column| {
            first.position < self.clocks[second.clock as usize * self.width + column as usize]
        })
    }
}

/// The streams that send along an edge which a longer path might imply. Such a path needs another
/// way out of the sender, and a level between the two ends.
fn streams_in_doubt(backward: &Dag, timetable: &Timetable) -> Vec<bool> {
    let count = timetable.order.len();
    let (mut levels, mut ways_out) = (vec![0_u32; count], vec![0_u32; count]);
    let mut last = vec![None; timetable.streams];
    for &task in &timetable.order {
        let previous = last[timetable.stream[task as usize] as usize].replace(task);
        for before in backward.successors(task).iter().copied().chain(previous) {
            levels[task as usize] = levels[task as usize].max(levels[before as usize] + 1);
            ways_out[before as usize] += 1;
        }
    }
    let mut doubted = vec![false; timetable.streams];
    for (after, before) in backward.edges().map(|(a, b)| (a as usize, b as usize)) {
        let stream = timetable.stream[before];
        doubted[stream as usize] |= stream != timetable.stream[after]
            && ways_out[before] > 1
            && levels[after] > levels[before] + 1;
    }
    doubted
}
