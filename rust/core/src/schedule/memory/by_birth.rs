//! Places slots as they are born, in the bytes of slots that are surely dead. Near-linear.
//!
//! A gap remembers the slot that left it. Gaps are shelved by the stream that used them last, and
//! then by size and age: if the oldest of a size is not yet safe, no other on that shelf is. Gaps
//! that several streams may still be using have shelves of their own, so as not to hide the rest.
//!
//! Neighbouring gaps are not joined, since the whole would be no safer than its youngest part. A
//! slot that fits no single gap looks along all of them instead, as often as linear time allows.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::spans::Spans;
use crate::schedule::Stopped;
use crate::schedule::lists::Lists;
use crate::schedule::problem::Problem;
use crate::schedule::slots::Slot;
use crate::schedule::streams::Stamp;

/// Besides its own, a slot looks at the shelves of this many streams that freed something lately.
const RECENT_STREAMS: usize = 8;
const SIZES_PER_SHELF: usize = 3;
/// Each slot earns the right to look along this many gaps.
const LOOKS_PER_SLOT: usize = 12;

/// The offset of each of `members`.
pub fn place(problem: &Problem, spans: &Spans, members: &[u32]) -> Result<Vec<i64>, Stopped> {
    let slots = (0..).zip(members).map(|(at, &member)| (at, spans.slots.slots[member as usize]));
    let steps = problem.tasks() + 1;
    let births = Lists::new(steps, slots.clone().map(|(at, slot)| (slot.lower, at)));
    let deaths = Lists::new(steps, slots.map(|(at, slot)| (slot.upper, at)));
    let mut space = Space {
        spans,
        end: 0,
        gaps: BTreeMap::new(),
        shelves: BTreeSet::new(),
        recent: Vec::new(),
        looks: 0,
        firsts: Vec::new(),
    };
    let mut offsets = vec![0; members.len()];
    let mut born = Vec::new();
    for step in 0..steps as u32 {
        problem.pulse(step as usize)?;
        for &at in &deaths[step] {
            space.release(offsets[at as usize], members[at as usize]);
        }
        born.extend_from_slice(&births[step]);
        born.sort_by_key(|&at| Reverse(spans.bytes(members[at as usize])));
        born.drain(..).for_each(|at| offsets[at as usize] = space.take(members[at as usize]));
    }
    Ok(offsets)
}

#[derive(Clone, Copy)]
struct Gap {
    offset: i64,
    bytes: i64,
    left_by: u32,
    left_at: u32,
    /// Of its latest user, which mostly settles whether it is safe.
    last: Stamp,
    shelf: Shelf,
}

/// A stream, and whether others may be using the gap too.
type Shelf = (u32, bool);

struct Space<'a> {
    spans: &'a Spans<'a>,
    end: i64,
    gaps: BTreeMap<i64, Gap>,
    /// Each gap's shelf, bytes, time of death and offset.
    shelves: BTreeSet<(Shelf, i64, u32, i64)>,
    recent: Vec<u32>,
    looks: usize,
    /// Of the first users of the slot that is being placed.
    firsts: Vec<Stamp>,
}

impl Space<'_> {
    fn take(&mut self, slot: u32) -> i64 {
        self.looks += LOOKS_PER_SLOT;
        self.firsts.clear();
        self.firsts.extend(self.spans.firsts[slot].iter().map(|&it| self.spans.events.stamp(it)));
        let offset =
            self.tightest_gap(slot).or_else(|| self.first_stretch(slot)).unwrap_or(self.end);
        let end = offset + self.spans.bytes(slot);
        let mut claimed = offset;
        while claimed < end.min(self.end) {
            let gap = self.gaps.remove(&claimed).expect("a slot is placed on gaps");
            self.shelves.remove(&gap.key());
            claimed += gap.bytes;
            if claimed > end {
                self.insert(Gap { offset: end, bytes: claimed - end, ..gap });
            }
        }
        self.end = self.end.max(end);
        offset
    }

    fn tightest_gap(&self, slot: u32) -> Option<i64> {
        let own = self.firsts[0].stream;
        let others = self.recent.iter().copied().filter(|&stream| stream != own);
        let shelves = [own].into_iter().chain(others).flat_map(|it| [(it, false), (it, true)]);
        let mut tightest: Option<Gap> = None;
        for gap in shelves.filter_map(|shelf| self.find(shelf, slot)) {
            if tightest.is_none_or(|it| gap.bytes < it.bytes) {
                tightest = Some(gap);
            }
            if gap.bytes == self.spans.bytes(slot) {
                break;
            }
        }
        tightest.map(|gap| gap.offset)
    }

    /// The start of the first row of safe gaps that is long enough or reaches the arena's end.
    fn first_stretch(&mut self, slot: u32) -> Option<i64> {
        if self.looks < self.gaps.len() {
            return None;
        }
        let mut stretch = 0..0;
        for gap in self.gaps.values() {
            self.looks -= 1;
            if self.is_safe(gap, slot) {
                let start = if stretch.end == gap.offset { stretch.start } else { gap.offset };
                stretch = start..gap.offset + gap.bytes;
                if stretch.end - start >= self.spans.bytes(slot) || stretch.end == self.end {
                    return Some(start);
                }
            }
        }
        None
    }

    #[inline]
    fn is_safe(&self, gap: &Gap, slot: u32) -> bool {
        let (_, is_shared) = gap.shelf;
        self.firsts.iter().all(|&first| self.spans.events.orders(gap.last, first))
            && (!is_shared || self.spans.precedes(gap.left_by, slot))
    }

    fn find(&self, shelf: Shelf, slot: u32) -> Option<Gap> {
        let mut least = self.spans.bytes(slot);
        for _ in 0..SIZES_PER_SHELF {
            let oldest = self.shelves.range((shelf, least, 0, 0)..).next();
            let gap = self.gaps[&oldest.filter(|it| it.0 == shelf)?.3];
            if self.is_safe(&gap, slot) {
                return Some(gap);
            }
            least = gap.bytes + 1;
        }
        None
    }

    fn release(&mut self, offset: i64, slot: u32) {
        let Slot { bytes, upper, .. } = self.spans.slots.slots[slot as usize];
        let lasts = &self.spans.lasts[slot];
        let last = self.spans.events.stamp(lasts[0]);
        let stream = last.stream;
        self.insert(Gap {
            offset,
            bytes,
            left_by: slot,
            left_at: upper,
            last,
            shelf: (stream, lasts.len() > 1),
        });
        self.recent.retain(|&it| it != stream);
        self.recent.insert(0, stream);
        self.recent.truncate(RECENT_STREAMS);
    }

    fn insert(&mut self, gap: Gap) {
        self.gaps.insert(gap.offset, gap);
        self.shelves.insert(gap.key());
    }
}

impl Gap {
    fn key(self) -> (Shelf, i64, u32, i64) {
        (self.shelf, self.bytes, self.left_at, self.offset)
    }
}
