//! Checks that buffers which share bytes of an arena are never in use together.
//!
//! Buffers are laid down in order of first use, each on top of those that had its bytes. Being
//! wholly before another buffer is transitive, so a new buffer need only be compared with what it
//! covers directly. The exceptions, guards and work in place, are not transitive: each buffer
//! remembers those that it was excused from, and they are compared with its successors too.

use std::collections::BTreeMap;
use std::ops::Range;

use smallvec::SmallVec;

use super::{Failure, Place, Precedence, Pulse, Schedule, Uses};

type Few = SmallVec<[u32; 4]>;

struct Tenant {
    buffer: u32,
    arena: u32,
    bytes: Range<i64>,
    /// Every user is reached by one of `first`, and reaches one of `last`.
    first: Few,
    last: Few,
    /// Earlier tenants of its bytes that are wholly before it. On each byte, any other such tenant
    /// is wholly before one of these.
    before: Few,
    /// All the earlier tenants of its bytes that are not.
    excused: Few,
}

pub(super) fn check(
    schedule: &Schedule,
    uses: &Uses,
    order: &Precedence,
    pulse: &Pulse,
) -> Result<(), Failure> {
    let judge = Judge { schedule, uses, order, pulse };
    let mut tenants: Vec<Tenant> =
        (0..schedule.buffers.len() as u32).filter_map(|buffer| judge.tenant(buffer)).collect();
    tenants.sort_by_cached_key(|tenant| order.moment(tenant.first[0]).rank);

    let mut surface = Surface::default();
    let mut compared_with = vec![usize::MAX; tenants.len()];
    let mut pending = Vec::new();
    for index in 0..tenants.len() {
        let (earlier, later) = tenants.split_at_mut(index);
        let new = &mut later[0];
        surface.cover(new.arena, new.bytes.clone(), index as u32, &mut pending);
        for at in 0..pending.len() {
            pending.extend(&earlier[pending[at] as usize].excused);
        }
        while let Some(number) = pending.pop() {
            pulse.beat()?;
            let old = &earlier[number as usize];
            let is_fresh = std::mem::replace(&mut compared_with[number as usize], index) != index;
            if !is_fresh || common(old, new).is_empty() {
                continue;
            }
            if judge.is_wholly_before(old, new) {
                new.before.push(number);
                continue;
            }
            if let Some(ops) = judge.obstacle(old, new)?
                && judge.obstacle(new, old)?.is_some()
            {
                let (buffers, bytes) = ([old.buffer, new.buffer], common(old, new));
                return Err(Failure::Clash { ops, buffers, arena: new.arena, bytes });
            }
            pending.extend(old.before.iter().chain(&old.excused));
            new.excused.push(number);
        }
        // Or else the list would grow all along a chain of work in place.
        if let Some(latest) = new.before.iter().max().map(|&it| &earlier[it as usize]) {
            let mut before = std::mem::take(&mut new.before);
            before.retain(|&mut number| {
                let old = &earlier[number as usize];
                let Range { start, end } = common(old, new);
                let is_hidden = latest.bytes.start <= start && end <= latest.bytes.end;
                !(is_hidden && judge.is_wholly_before(old, latest))
            });
            new.before = before;
        }
    }
    Ok(())
}

fn common(a: &Tenant, b: &Tenant) -> Range<i64> {
    a.bytes.start.max(b.bytes.start)..a.bytes.end.min(b.bytes.end)
}

struct Judge<'a> {
    schedule: &'a Schedule,
    uses: &'a Uses<'a>,
    order: &'a Precedence,
    pulse: &'a Pulse<'a>,
}

impl Judge<'_> {
    fn users(&self, buffer: u32) -> impl Iterator<Item = u32> {
        self.uses.of_buffer(buffer).iter().map(|it| it.op)
    }

    fn tenant(&self, buffer: u32) -> Option<Tenant> {
        let (order, it) = (self.order, self.schedule.buffers[buffer as usize]);
        let Place::Arena { arena, offset } = it.place else { return None };
        let earliest = self.users(buffer).min_by_key(|&op| order.moment(op).rank)?;
        let latest = self.users(buffer).max_by_key(|&op| order.moment(op).rank)?;
        let mut users: Few = self.users(buffer).collect();
        users.sort_unstable_by_key(|&op| (order.moment(op).stream, order.moment(op).count));
        let (mut first, mut last) = (Few::from_elem(earliest, 1), Few::from_elem(latest, 1));
        for stream in users.chunk_by(|&a, &b| order.moment(a).stream == order.moment(b).stream) {
            first.extend(stream.first().copied().filter(|&op| !order.reaches(earliest, op)));
            last.extend(stream.last().copied().filter(|&op| !order.reaches(op, latest)));
        }
        let (bytes, before, excused) = (offset..offset + it.bytes, Few::new(), Few::new());
        (it.bytes > 0).then_some(Tenant { buffer, arena, bytes, first, last, before, excused })
    }

    fn is_wholly_before(&self, old: &Tenant, new: &Tenant) -> bool {
        old.last.iter().all(|&op| self.precedes_all(op, new))
    }

    fn precedes_all(&self, op: u32, tenant: &Tenant) -> bool {
        tenant.first.iter().all(|&user| op != user && self.order.reaches(op, user))
    }

    /// A user of each that keeps `new` from taking over the bytes of `old`.
    fn obstacle(&self, old: &Tenant, new: &Tenant) -> Result<Option<[u32; 2]>, Failure> {
        let mut late: Few =
            self.users(old.buffer).filter(|&op| !self.precedes_all(op, new)).collect();
        late.dedup();
        let mut users: Few = self.users(new.buffer).collect();
        users.dedup();
        for &a in late.iter().rev() {
            for &b in &users {
                self.pulse.beat()?;
                let is_safe = if a == b {
                    self.works_in_place(a, old, new)
                } else {
                    self.order.reaches(a, b) || self.schedule.exclusive(a, b)
                };
                if !is_safe {
                    return Ok(Some([a, b]));
                }
            }
        }
        Ok(None)
    }

    /// Whether `op` only reads `input`, starts `output` with a write, and at each point overwrites
    /// nothing but what it reads at that point. Or else whether it is trusted to.
    fn works_in_place(&self, op: u32, input: &Tenant, output: &Tenant) -> bool {
        let shift = output.bytes.start - input.bytes.start;
        if shift == 0 && self.schedule.overwrites.contains(&[op, input.buffer, output.buffer]) {
            return true;
        }
        let op = &self.schedule.ops[op as usize];
        let accesses = |buffer: u32| {
            op.accesses.iter().filter(move |it| it.buffer == buffer && !it.footprint.is_empty())
        };
        let opening = accesses(output.buffer).min_by_key(|it| (it.position, it.write));
        op.pointwise
            && opening.is_some_and(|it| it.write)
            && accesses(input.buffer).all(|read| {
                !read.write
                    && accesses(output.buffer).filter(|it| it.write).all(|write| {
                        read.footprint.coincides(&write.footprint, shift)
                            || matches!(read.footprint.shared(&write.footprint, shift), Ok(None))
                    })
            })
    }
}

/// The latest tenant of each byte, as disjoint pieces: `(arena, start)` to `(end, tenant)`.
#[derive(Default)]
struct Surface(BTreeMap<(u32, i64), (i64, u32)>);

impl Surface {
    fn cover(&mut self, arena: u32, bytes: Range<i64>, tenant: u32, covered: &mut Vec<u32>) {
        while let Some((&(_, start), &(end, old))) =
            self.0.range((arena, 0)..(arena, bytes.end)).next_back()
            && end > bytes.start
        {
            covered.push(old);
            if start < bytes.start {
                self.0.insert((arena, start), (bytes.start, old));
            } else {
                self.0.remove(&(arena, start));
            }
            if end > bytes.end {
                self.0.insert((arena, bytes.end), (end, old));
            }
        }
        self.0.insert((arena, bytes.start), (bytes.end, tenant));
    }
}
