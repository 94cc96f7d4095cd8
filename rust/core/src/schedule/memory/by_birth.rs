//! Places slots as they are born, in the bytes of slots that are surely dead. Near-linear.
//!
//! A gap remembers the slot that left it. Gaps are shelved by the stream that used them last, and
//! then by size and age: if the oldest of a size is not yet safe, no other on that shelf is. Gaps
//! that several streams may still be using have shelves of their own, so as not to hide the rest.

use std::collections::{BTreeMap, BTreeSet};

use super::spans::Spans;

/// Besides its own, a slot looks at the shelves of this many streams that freed something lately.
const RECENT_STREAMS: usize = 8;
const SIZES_PER_SHELF: usize = 3;

/// The offset of each of `members`.
pub fn place(spans: &Spans, members: &[u32]) -> Vec<i64> {
    let mut steps = Vec::with_capacity(2 * members.len());
    for (at, &member) in (0_u32..).zip(members) {
        let slot = spans.slots.slots[member as usize];
        steps.extend([(slot.lower, true, -slot.bytes, at), (slot.upper, false, 0, at)]);
    }
    steps.sort_unstable();
    let mut space = Space {
        spans,
        end: 0,
        gaps: BTreeMap::new(),
        shelves: BTreeSet::new(),
        recent: Vec::new(),
    };
    let mut offsets = vec![0; members.len()];
    for (_, born, _, at) in steps {
        let (slot, offset) = (members[at as usize], &mut offsets[at as usize]);
        if born {
            *offset = space.take(slot);
        } else {
            space.release(*offset, slot);
        }
    }
    offsets
}

#[derive(Clone, Copy)]
struct Gap {
    offset: i64,
    bytes: i64,
    left_by: u32,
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
}

impl Space<'_> {
    fn take(&mut self, slot: u32) -> i64 {
        let bytes = self.spans.bytes(slot);
        let own = self.spans.timetable.stream[self.spans.firsts[slot][0] as usize];
        let others = self.recent.iter().copied().filter(|&stream| stream != own);
        let shelves = [own].into_iter().chain(others).flat_map(|it| [(it, false), (it, true)]);
        let mut tightest: Option<Gap> = None;
        for gap in shelves.filter_map(|shelf| self.find(shelf, slot)) {
            if tightest.is_none_or(|it| gap.bytes < it.bytes) {
                tightest = Some(gap);
            }
            if gap.bytes == bytes {
                break;
            }
        }
        if let Some(gap) = tightest {
            self.remove(gap);
            if gap.bytes > bytes {
                self.insert(Gap { offset: gap.offset + bytes, bytes: gap.bytes - bytes, ..gap });
            }
            return gap.offset;
        }
        let mut offset = self.end;
        while let Some(gap) = self
            .ending_at(offset)
            .filter(|gap| self.end - offset < bytes && self.spans.precedes(gap.left_by, slot))
        {
            self.remove(gap);
            let used = gap.bytes.min(bytes - (self.end - offset));
            if used < gap.bytes {
                self.insert(Gap { bytes: gap.bytes - used, ..gap });
            }
            offset -= used;
        }
        self.end = offset + bytes;
        offset
    }

    fn find(&self, shelf: Shelf, slot: u32) -> Option<Gap> {
        let mut least = self.spans.bytes(slot);
        for _ in 0..SIZES_PER_SHELF {
            let oldest = self.shelves.range((shelf, least, 0, 0)..).next();
            let gap = self.gaps[&oldest.filter(|it| it.0 == shelf)?.3];
            if self.spans.precedes(gap.left_by, slot) {
                return Some(gap);
            }
            least = gap.bytes + 1;
        }
        None
    }

    /// Absorbs the neighbours that are surely dead once `slot` is.
    fn release(&mut self, offset: i64, slot: u32) {
        let spans = self.spans;
        let last = spans.lasts[slot][0];
        let outlived = |gap: &Gap| {
            spans.lasts[gap.left_by].iter().all(|&it| it == last || spans.events.precedes(it, last))
        };
        let (mut start, mut end) = (offset, offset + spans.bytes(slot));
        while let Some(gap) = self.ending_at(start).filter(outlived) {
            self.remove(gap);
            start = gap.offset;
        }
        while let Some(gap) = self.gaps.get(&end).copied().filter(outlived) {
            self.remove(gap);
            end += gap.bytes;
        }
        self.insert(Gap { offset: start, bytes: end - start, left_by: slot });
        let stream = spans.timetable.stream[last as usize];
        self.recent.retain(|&it| it != stream);
        self.recent.insert(0, stream);
        self.recent.truncate(RECENT_STREAMS);
    }

    fn ending_at(&self, end: i64) -> Option<Gap> {
        let (_, &gap) = self.gaps.range(..end).next_back()?;
        (gap.offset + gap.bytes == end).then_some(gap)
    }

    fn insert(&mut self, gap: Gap) {
        self.gaps.insert(gap.offset, gap);
        self.shelves.insert(self.key(gap));
    }

    fn remove(&mut self, gap: Gap) {
        self.gaps.remove(&gap.offset);
        self.shelves.remove(&self.key(gap));
    }

    fn key(&self, gap: Gap) -> (Shelf, i64, u32, i64) {
        let lasts = &self.spans.lasts[gap.left_by];
        let shelf = (self.spans.timetable.stream[lasts[0] as usize], lasts.len() > 1);
        (shelf, gap.bytes, self.spans.events.position(lasts[0]), gap.offset)
    }
}
