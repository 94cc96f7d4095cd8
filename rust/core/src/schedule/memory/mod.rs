//! Gives every block an offset in its device's arena.

mod by_birth;
mod by_size;
mod orderings;
mod spans;

use super::dag::Dag;
use super::lists::Lists;
use super::pack::{Lifetime, pack_until};
use super::problem::Problem;
use super::slots::Slots;
use super::streams::{Events, Timetable};
use super::{Arena, OverLimit, Stopped};
use spans::Spans;

/// Every pair of slots is compared if there are few, and few pairs of their first and last users.
const COMPARED_SLOTS: usize = 2_000;
const COMPARED_USERS: usize = 1 << 26;

pub struct Arenas {
    pub offsets: Vec<i64>,
    pub arenas: Vec<Arena>,
}

/// Reuses bytes only where the streams and events already make that safe.
pub fn place_concurrently(
    problem: &Problem,
    timetable: &Timetable,
    events: &Events,
) -> Result<Arenas, Stopped> {
    if timetable.streams <= 1 || !problem.needs_memory() {
        return Ok(Packed::new(problem, timetable)?.arenas);
    }
    let slots = Slots::new(problem, &timetable.order, |overwrite| {
        let in_order = |first: u32, second: u32| first == second || events.precedes(first, second);
        problem.users[overwrite.input].iter().all(|&user| in_order(user, overwrite.task))
            && problem.users[overwrite.output].iter().all(|&user| in_order(overwrite.task, user))
    });
    problem.proceed()?;
    let spans = Spans::new(problem, &slots, timetable, events);
    lay_out(problem, &slots, |members| {
        let count = |users: &Lists| members.iter().map(|&slot| users[slot].len()).sum::<usize>();
        let is_small = members.len() <= COMPARED_SLOTS
            && count(&spans.firsts) * count(&spans.lasts) <= COMPARED_USERS;
        let by_size = is_small.then(|| by_size::place(&spans, members));
        let layouts = by_size.into_iter().chain([by_birth::place(problem, &spans, members)?]);
        Ok(layouts.min_by_key(|offsets| extent(&slots, members, offsets)).unwrap_or_default())
    })
}

/// A layout for the run that a timetable expects. On several streams it needs more events.
pub struct Packed {
    slots: Slots,
    pub arenas: Arenas,
}

impl Packed {
    pub fn new(problem: &Problem, timetable: &Timetable) -> Result<Self, Stopped> {
        let slots = Slots::new(problem, &timetable.order, |_| true);
        let mut ends = vec![0; slots.slots.len()];
        for (task, block) in problem.touched.pairs() {
            let end = &mut ends[slots.homes[block as usize] as usize];
            *end = timetable.ends[task as usize].max(*end);
        }
        let lifetime = |&member: &u32| {
            let slot = slots.slots[member as usize];
            Lifetime {
                lower: slot.lower.into(),
                upper: ends[member as usize].into(),
                bytes: slot.bytes,
            }
        };
        let arenas = lay_out(problem, &slots, |members| {
            let lifetimes: Vec<_> = members.iter().map(lifetime).collect();
            let layout = pack_until(&lifetimes, problem.alignment, None, problem.stop);
            Ok(layout.ok_or(Stopped)?.offsets)
        })?;
        Ok(Self { slots, arenas })
    }

    /// The fewest events that enforce the edges and keep this layout safe in every run.
    pub fn events(&self, problem: &Problem, timetable: &Timetable) -> Result<Events, Stopped> {
        let reduce = |backward: &Dag| {
            let events = Events::new(problem, backward, timetable)?;
            Ok(events.expect("with blocks, every stream can have a clock"))
        };
        let given = reduce(&problem.backward)?;
        if timetable.streams <= 1 {
            return Ok(given);
        }
        let spans = Spans::new(problem, &self.slots, timetable, &given);
        let mut edges = given.pairs.clone();
        let devices = by_device(problem, &self.slots);
        for device in 0..devices.keys() as u32 {
            problem.proceed()?;
            orderings::for_reuse(&spans, &devices[device], &self.arenas.offsets, &mut edges);
        }
        orderings::for_overwrites(problem, &spans, &mut edges);
        let backward = edges.iter().filter(|edge| edge.0 != edge.1).map(|edge| (edge.1, edge.0));
        reduce(&Dag::new(problem.tasks(), backward))
    }

    /// The largest arena's size, with the device that has it.
    pub fn needed(&self) -> (i64, u32) {
        self.arenas.arenas.iter().map(|arena| arena.bytes).zip(0..).max().unwrap_or_default()
    }

    pub fn over_limit(&self, problem: &Problem, order: &[u32]) -> OverLimit {
        let (needed, device) = self.needed();
        let at = self.slots.peak(by_device(problem, &self.slots)[device].iter().copied()).at;
        let (blocks, unmerged) = (&problem.workload.blocks, Slots::new(problem, order, |_| false));
        let mut live: Vec<u32> = ((0..).zip(unmerged.slots).zip(blocks))
            .filter(|((_, it), block)| block.device == device && (it.lower..it.upper).contains(&at))
            .map(|((number, _), _)| number)
            .collect();
        live.sort_by_key(|&block| std::cmp::Reverse(blocks[block as usize].bytes));
        OverLimit { needed, live }
    }
}

/// The slots in use on each device. There is always a device 0.
fn by_device(problem: &Problem, slots: &Slots) -> Lists {
    let devices = problem.workload.blocks.iter().map(|block| block.device);
    let count = devices.clone().max().unwrap_or(0) as usize + 1;
    Lists::new(count, devices.zip(0..).filter(|&(_, slot)| slots.slots[slot as usize].bytes > 0))
}

/// `place` finds the offsets of one device's slots.
fn lay_out(
    problem: &Problem,
    slots: &Slots,
    place: impl Fn(&[u32]) -> Result<Vec<i64>, Stopped>,
) -> Result<Arenas, Stopped> {
    let devices = by_device(problem, slots);
    let mut offsets = vec![0; slots.slots.len()];
    let mut arenas = vec![Arena::default(); devices.keys()];
    for (device, arena) in (0..).zip(&mut arenas).filter(|(it, _)| !devices[*it].is_empty()) {
        let members = &devices[device];
        problem.proceed()?;
        let placed = place(members)?;
        arena.bytes = extent(slots, members, &placed);
        arena.lower_bound = slots.peak(members.iter().copied()).bytes;
        members.iter().zip(placed).for_each(|(&slot, offset)| offsets[slot as usize] = offset);
    }
    let offsets = slots.homes.iter().map(|&home| offsets[home as usize]).collect();
    Ok(Arenas { offsets, arenas })
}

fn extent(slots: &Slots, members: &[u32], offsets: &[i64]) -> i64 {
    let end = |(&slot, offset): (&u32, &i64)| offset + slots.slots[slot as usize].bytes;
    members.iter().zip(offsets).map(end).max().unwrap_or(0)
}
