//! Plans order, streams and memory together, for any graph of tasks.
//!
//! Nothing here knows what a task does. The pipeline, the recorder and `ab.plan` all come here.

mod background;
mod budget;
pub mod dag;
pub mod lists;
mod memory;
mod order;
pub mod pack;
pub mod partition;
mod problem;
mod slots;
mod streams;

#[cfg(test)]
mod tests;

pub use background::{Phase, overlap_background};
use dag::Cycle;
use order::Engines;
use problem::Problem;
pub(crate) use problem::program_order;
use streams::Planner;

/// Tasks are numbered from 0. The order of the program is that of their numbers, as far as the
/// edges allow it.
#[derive(Clone, Debug, Default)]
pub struct Workload {
    pub tasks: Vec<Task>,
    /// `(before, after)`. Duplicates and implied edges are allowed.
    pub edges: Vec<(u32, u32)>,
    pub blocks: Vec<Block>,
    /// `(task, block)`, for every block that a task touches. Duplicates are allowed. A block is
    /// live from the start of its first user to the end of its last.
    pub uses: Vec<(u32, u32)>,
    pub overwrites: Vec<Overwrite>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Task {
    /// Nanoseconds on one thread.
    pub cost: f64,
    /// How many threads it can keep busy by itself. 0 counts as 1.
    pub width: u32,
    /// Changing engine costs time, so an order keeps an engine's tasks together. When there are
    /// enough streams, tasks of different engines do not share one.
    pub engine: u32,
    /// Tasks with one label run on one stream, which they share with others only if there are
    /// too few streams.
    pub label: Option<u32>,
}

#[derive(Clone, Copy, Debug)]
pub struct Block {
    /// A block without bytes or without users takes no room, and gets offset 0.
    pub bytes: i64,
    /// Each device has an arena of its own. Devices are numbered from 0.
    pub device: u32,
}

/// A permission to work in place: `task` may write `output` at the offset of `input`, provided
/// that it comes after every other user of `input` and before every other user of `output`.
/// It is taken up only for blocks of about one size, since both then hold the room of the larger.
#[derive(Clone, Copy, Debug)]
pub struct Overwrite {
    pub task: u32,
    pub input: u32,
    pub output: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limits {
    pub streams: Streams,
    /// The threads that streams and wide tasks have to share.
    pub threads: usize,
    /// Nanoseconds that an edge between two streams adds.
    pub event_cost: f64,
    /// The most bytes in any one arena.
    pub memory: Option<i64>,
    /// A power of two that divides every offset.
    pub alignment: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Streams {
    /// One for unlabelled tasks, unless the costs say that more will pay.
    Auto,
    /// As many as shorten the run on a machine with a thread for each, up to this number.
    AtMost(usize),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Schedule {
    /// All tasks, in an order that agrees with the edges and with every stream.
    pub order: Vec<u32>,
    /// None is empty.
    pub streams: Vec<Vec<u32>>,
    /// `(sender, receiver)`: the receiver starts after the sender ends. None is implied by the
    /// others together with the order of the streams.
    pub events: Vec<(u32, u32)>,
    /// Of each block in its device's arena. Two blocks share bytes only if streams and events put
    /// every user of one before every user of the other, or under an [`Overwrite`].
    pub offsets: Vec<i64>,
    pub arenas: Vec<Arena>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Arena {
    pub bytes: i64,
    /// The most bytes live at once in `order`. Blocks that overwrite each other count as one.
    pub lower_bound: i64,
}

/// Even the most frugal schedule that was found needs more than `Limits::memory`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OverLimit {
    pub needed: i64,
    /// The blocks live at the peak, the largest first.
    pub live: Vec<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Failure {
    Cycle(Cycle),
    OverLimit(OverLimit),
    Stopped,
}

/// A [`Stop`] has said yes.
#[derive(Clone, Copy, Debug)]
struct Stopped;

impl From<Stopped> for Failure {
    fn from(_: Stopped) -> Self {
        Self::Stopped
    }
}

/// Asked now and then whether to give up. Once it has said yes, it keeps saying so.
pub type Stop<'a> = &'a dyn Fn() -> bool;

pub fn schedule(workload: &Workload, limits: &Limits, stop: Stop) -> Result<Schedule, Failure> {
    let problem = &Problem::new(workload, limits.alignment, stop).map_err(Failure::Cycle)?;
    let order = order::order(problem, Engines::Together)?;
    let (planner, timetable, events) = Planner::fastest(problem, limits, &order)?;
    let arenas = memory::place_concurrently(problem, &timetable, &events)?;
    let fastest = timetable.schedule(events, arenas);
    let fit = |limit| budget::fit(problem, &planner, &order, &timetable, limit);
    let bytes = fastest.largest_arena();
    if let Some(limit) = limits.memory.filter(|&limit| bytes > limit) {
        return fit(limit);
    }
    // A stream that never waits can reuse nothing that others read, and fresh memory is slow in a
    // way that costs do not show. So streams that nobody asked for get a serial run's bytes each.
    if limits.streams == Streams::Auto && fastest.streams.len() > planner.required_streams() {
        let share = problem.peak(&order).saturating_mul(fastest.streams.len() as i64);
        if bytes > share {
            return match fit(share) {
                Err(Failure::OverLimit(_)) => Ok(fastest),
                fitted => fitted,
            };
        }
    }
    Ok(fastest)
}

/// Only the order of a schedule on one stream.
pub fn low_memory_order(workload: &Workload, stop: Stop) -> Result<Vec<u32>, Failure> {
    let problem = Problem::new(workload, 1, stop).map_err(Failure::Cycle)?;
    Ok(order::order(&problem, Engines::Together)?)
}

impl Schedule {
    fn largest_arena(&self) -> i64 {
        self.arenas.iter().map(|arena| arena.bytes).max().unwrap_or(0)
    }
}
