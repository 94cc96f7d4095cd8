//! Proves that a schedule is safe under every interleaving. It shares no logic with the planner.
//!
//! Op `a` *precedes* op `b` if stream order and events lead from `a` to `b`. Exactly then does `a`
//! end before `b` starts in every interleaving, so safety comes down to these conditions:
//!
//! 1. Every wait is served: its event is recorded once, and no waits form a cycle.
//! 2. Two accesses of different ops that share a byte, one of them a write, are ordered as in the
//!    program. So each read sees the write that the program meant, and the right write comes last.
//! 3. Accesses lie inside their buffers, and buffers inside their arenas.
//! 4. Of two buffers that share a byte of an arena, every user of one precedes every user of the
//!    other, except for a [pointwise](Op::pointwise) op that works in place.
//!
//! Ops under opposite [guards](Guard) never both run, so no condition applies between them.

mod conflicts;
mod failure;
mod footprint;
mod history;
mod precedence;
mod reuse;
#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;
mod tiles;
mod validate;

use std::cell::Cell;
use std::collections::BTreeSet;

pub use failure::Failure;
pub use footprint::{Extent, Footprint, Term};
use precedence::Precedence;
pub use tiles::check_tiles;

/// One body. Ops, buffers and arenas are numbered by their places in these lists.
#[derive(Clone, Debug, Default)]
pub struct Schedule {
    /// Each op is on exactly one stream, once.
    pub streams: Vec<Vec<Step>>,
    pub ops: Vec<Op>,
    pub buffers: Vec<Buffer>,
    /// The size of each arena.
    pub arenas: Vec<i64>,
    /// `(before, after)`: ops that must be ordered for reasons other than memory.
    pub must_precede: Vec<(u32, u32)>,
    /// `[op, input, output]`: the op is trusted to work in place if the two start at one byte.
    pub overwrites: BTreeSet<[u32; 3]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Op(u32),
    Record(u32),
    Wait(u32),
}

#[derive(Clone, Debug, Default)]
pub struct Op {
    pub accesses: Vec<Access>,
    /// The axes of its footprints are the loops of one nest, and at each point it reads before it
    /// writes. So it may write one buffer for the first time over another that it reads for the
    /// last time, if the footprints coincide.
    pub pointwise: bool,
    pub guard: Option<Guard>,
}

/// The op runs only if the switch has this side open. Its stream goes on either way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Guard {
    pub switch: u32,
    pub side: bool,
}

#[derive(Clone, Debug)]
pub struct Access {
    pub buffer: u32,
    pub write: bool,
    /// Its place in the serial program. At one position, reads come before writes.
    pub position: u64,
    pub footprint: Footprint,
}

#[derive(Clone, Copy, Debug)]
pub struct Buffer {
    pub bytes: i64,
    pub place: Place,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// Memory that no other buffer shares.
    External,
    Arena {
        arena: u32,
        offset: i64,
    },
}

/// Returns the first failure found, which depends on the schedule alone.
pub fn check(schedule: &Schedule) -> Result<(), Failure> {
    check_until(schedule, &|| false)
}

/// Like [`check`], but asks `interrupted` every few milliseconds whether to give up.
pub fn check_until(schedule: &Schedule, interrupted: &dyn Fn() -> bool) -> Result<(), Failure> {
    let pulse = Pulse { interrupted, beats: Cell::new(0) };
    validate::validate(schedule)?;
    let order = Precedence::of(schedule, &pulse)?;
    for &(before, after) in &schedule.must_precede {
        if !order.reaches(before, after) && !schedule.exclusive(before, after) {
            return Err(Failure::Unordered { ops: [before, after] });
        }
    }
    let uses = Uses::of(schedule);
    conflicts::check(schedule, &uses, &order, &pulse)?;
    reuse::check(schedule, &uses, &order, &pulse)
}

impl Schedule {
    fn exclusive(&self, a: u32, b: u32) -> bool {
        let guards = self.ops[a as usize].guard.zip(self.ops[b as usize].guard);
        guards.is_some_and(|(a, b)| a.switch == b.switch && a.side != b.side)
    }
}

#[derive(Clone, Copy)]
struct Use<'a> {
    op: u32,
    access: &'a Access,
}

/// The accesses that touch at least one byte, by buffer and then in the order of the program.
struct Uses<'a> {
    all: Vec<Use<'a>>,
    starts: Vec<usize>,
}

impl<'a> Uses<'a> {
    fn of(schedule: &'a Schedule) -> Self {
        let mut all: Vec<Use> = (0..)
            .zip(&schedule.ops)
            .flat_map(|(op, it)| it.accesses.iter().map(move |access| Use { op, access }))
            .filter(|it| !it.access.footprint.is_empty())
            .collect();
        all.sort_by_cached_key(|it| (it.access.buffer, it.access.position, it.access.write));
        let mut starts = vec![0; schedule.buffers.len() + 1];
        all.iter().for_each(|it| starts[it.access.buffer as usize + 1] += 1);
        (1..starts.len()).for_each(|buffer| starts[buffer] += starts[buffer - 1]);
        Self { all, starts }
    }

    fn of_buffer(&self, buffer: u32) -> &[Use<'a>] {
        &self.all[self.starts[buffer as usize]..self.starts[buffer as usize + 1]]
    }
}

/// Counts units of work, to look for an interruption now and then.
struct Pulse<'a> {
    interrupted: &'a dyn Fn() -> bool,
    beats: Cell<u16>,
}

impl Pulse<'_> {
    fn beat(&self) -> Result<(), Failure> {
        self.beats.set(self.beats.get().wrapping_add(1));
        if self.beats.get() == 0 && (self.interrupted)() {
            return Err(Failure::Interrupted);
        }
        Ok(())
    }
}
