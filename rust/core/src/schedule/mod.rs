//! Plans order, streams and memory together, for any graph of tasks.
//!
//! Nothing here knows what a task does. The pipeline, the recorder and `ab.plan` all come here.

pub mod dag;
pub mod lists;
pub mod pack;

use pack::{Lifetime, pack};

/// Tasks are numbered from 0 in the order of the program, so every edge leads upwards.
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
    pub bytes: i64,
    /// Each device has an arena of its own. Devices are numbered from 0.
    pub device: u32,
}

/// A permission to work in place: `task` may write `output` at the offset of `input`, provided
/// that it comes after every other user of `input` and before every other user of `output`.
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
    /// The most bytes live at once in `order`.
    pub lower_bound: i64,
}

/// Even the most frugal schedule that was found needs more than `Limits::memory`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OverLimit {
    pub needed: i64,
    /// The blocks live at the peak, the largest first.
    pub live: Vec<u32>,
}

pub fn schedule(workload: &Workload, limits: &Limits) -> Result<Schedule, OverLimit> {
    let mut lifetimes: Vec<Lifetime> = workload
        .blocks
        .iter()
        .map(|block| Lifetime { lower: i64::MAX, upper: 0, bytes: block.bytes })
        .collect();
    for &(task, block) in &workload.uses {
        let lifetime = &mut lifetimes[block as usize];
        lifetime.lower = lifetime.lower.min(task.into());
        lifetime.upper = lifetime.upper.max(i64::from(task) + 1);
    }
    let layout = pack(&lifetimes, limits.alignment);
    let order: Vec<u32> = (0..workload.tasks.len() as u32).collect();
    Ok(Schedule {
        streams: if order.is_empty() { vec![] } else { vec![order.clone()] },
        order,
        events: Vec::new(),
        offsets: layout.offsets,
        arenas: vec![Arena { bytes: layout.bytes, lower_bound: layout.lower_bound }],
    })
}
