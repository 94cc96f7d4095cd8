//! Finds the hazards between ops, in one sweep in the order of submission.
//!
//! After each op, every earlier op that conflicts with it has a path to it. An edge that this
//! makes redundant may therefore be left out. A path leads only where a conflict or a sync asks
//! for one, as long as the array has credit: n writers of slices and then n readers of the whole
//! have n² hazards, of which none implies another. An op that overdraws is put after all earlier
//! accesses to that array and stands for them, which keeps time and edges near-linear.

use std::cmp::Reverse;
use std::mem::take;

use smallvec::SmallVec;

use super::analysis::{Analysis, Edge, Hazard, Kind, successors};
use super::index::{Index, Subset};
use super::{Recording, Region};
use crate::schedule::Stop;

/// Credit is counted in steps through the index. An edge weighs more, as it must be scheduled.
const EDGE: usize = 16;
const CREDIT_AT_FIRST: usize = EDGE << 14;
const CREDIT_PER_ACCESS: usize = EDGE << 4;
const OPS_BETWEEN_STOPS: u32 = 256;

/// `None` if told to stop.
pub fn analyse(recording: &Recording, stop: Stop) -> Option<Analysis> {
    let regions = recording.regions();
    let index = Index::new(&regions);
    let mut sweep = Sweep {
        histories: vec![History::default(); regions.len()],
        arrays: vec![Array { credit: CREDIT_AT_FIRST, stand_in: None }; index.group_count()],
        regions: &regions,
        index: &index,
        written: Subset::new(&index),
        read: Subset::new(&index),
        op: 0,
        since_sync: 0,
        unawaited: Vec::new(),
        found: Vec::new(),
        incoming: Vec::new(),
    };
    let mut edges: Vec<Edge> = Vec::new();
    let mut is_followed = vec![false; recording.ops.len()];
    for (number, op) in (0..).zip(&recording.ops) {
        if number % OPS_BETWEEN_STOPS == 0 && stop() {
            return None;
        }
        sweep.op = number;
        let last_sync = sweep.since_sync.checked_sub(1);
        if op.is_barrier() {
            sweep.sync(&is_followed);
        }
        for access in op.accesses() {
            sweep.access(access, recording.accesses[access] as usize, op.writes.contains(&access));
        }
        if let Some(sync) = last_sync.filter(|_| sweep.incoming.is_empty()) {
            sweep.follow(sync, Hazard::Barrier, None, None);
        }
        let incoming = &mut sweep.incoming;
        incoming.sort_by_key(|it| (it.source, it.region, it.hazard, Reverse(it.first_use_of)));
        incoming.dedup_by_key(|it| (it.source, it.region));
        incoming.iter().for_each(|edge| is_followed[edge.source as usize] = true);
        edges.append(incoming);
    }
    let histories = &sweep.histories;
    Some(Analysis {
        successors: successors(recording.ops.len(), &edges),
        edges,
        kinds: histories.iter().map(|it| it.kind.expect("every region is accessed")).collect(),
        leaves: (0..).zip(histories).filter(|it| it.1.is_leaf).map(|it| it.0).collect(),
    })
}

#[derive(Clone, Default)]
struct History {
    /// The last op to write exactly this region. Older accesses that overlap it precede that op.
    writer: u32,
    /// The access by which it did, until an op depends on that.
    unused_write: Option<usize>,
    /// The ops that have read it since, ascending.
    readers: SmallVec<[u32; 4]>,
    kind: Option<Kind>,
    is_leaf: bool,
}

#[derive(Clone)]
struct Array {
    credit: usize,
    stand_in: Option<u32>,
}

struct Sweep<'a> {
    regions: &'a [&'a Region],
    index: &'a Index,
    histories: Vec<History>,
    arrays: Vec<Array>,
    /// The regions whose writer, and whose readers, no later op has taken the place of.
    written: Subset<'a>,
    read: Subset<'a>,
    op: u32,
    /// The first op after the last sync. Earlier ops precede the current one in any case.
    since_sync: u32,
    /// The regions written since then.
    unawaited: Vec<usize>,
    found: Vec<usize>,
    /// The current op's edges.
    incoming: Vec<Edge>,
}

impl Sweep<'_> {
    fn sync(&mut self, is_followed: &[bool]) {
        for source in (self.since_sync..self.op).filter(|&op| !is_followed[op as usize]) {
            self.follow(source, Hazard::Barrier, None, None);
        }
        self.since_sync = self.op + 1;
        for region in self.unawaited.drain(..) {
            let history = &mut self.histories[region];
            history.kind = history.kind.map(|kind| kind.after(false));
        }
    }

    fn access(&mut self, access: usize, region: usize, writes: bool) {
        let has_bytes = !self.regions[region].footprint.is_empty();
        let inherited = if has_bytes { self.follow_conflicts(region, writes) } else { None };
        let history = &mut self.histories[region];
        let fresh = if writes { Kind::End } else { Kind::Input };
        history.kind = Some(history.kind.or(inherited).unwrap_or(fresh).after(writes));
        history.is_leaf = writes;
        if writes {
            (history.writer, history.unused_write) = (self.op, Some(access));
            self.unawaited.push(region);
            self.written.set(region, has_bytes);
        } else {
            history.readers.push(self.op);
            self.read.set(region, has_bytes);
        }
    }

    /// Returns the kind that a new view takes over from the regions that it meets.
    fn follow_conflicts(&mut self, region: usize, writes: bool) -> Option<Kind> {
        let group = self.index.group(region);
        let oldest = self.since_sync.max(self.histories[region].writer);
        let edges_before = self.incoming.len();
        if let Some(stand_in) = self.arrays[group].stand_in.filter(|&op| op >= oldest) {
            self.follow(stand_in, Hazard::Barrier, Some(region), None);
        }
        let mut found = take(&mut self.found);
        let mut steps = self.written.near(region, &mut found);
        let written = found.len();
        if writes {
            steps += self.read.near(region, &mut found);
        }
        let mut inherited = None;
        for (position, other) in found.drain(..).enumerate() {
            if other != region && !self.regions[region].may_overlap(self.regions[other]) {
                continue;
            }
            if position < written {
                self.meet_writer(region, writes, other, oldest);
            } else {
                self.meet_readers(region, other, oldest);
            }
            let kind = &mut self.histories[other].kind;
            inherited = inherited.into_iter().chain(*kind).min();
            *kind = kind.map(|kind| kind.after(writes));
        }
        self.found = found;

        let cost = steps + EDGE * (self.incoming.len() - edges_before);
        match (self.arrays[group].credit + CREDIT_PER_ACCESS).checked_sub(cost) {
            Some(credit) => self.arrays[group].credit = credit,
            None => self.stand_in(region),
        }
        inherited
    }

    fn meet_writer(&mut self, region: usize, writes: bool, other: usize, oldest: u32) {
        let history = &mut self.histories[other];
        let (writer, first_use_of) = (history.writer, history.unused_write);
        // A write follows the readers, which follow the writer.
        if (oldest..self.op).contains(&writer) && (!writes || history.readers.is_empty()) {
            history.unused_write = None;
            let hazard = if writes { Hazard::WriteAfterWrite } else { Hazard::ReadAfterWrite };
            self.follow(writer, hazard, Some(region), first_use_of);
        }
        let replaces = writes && self.regions[region].covers(self.regions[other]);
        self.histories[other].is_leaf &= writes && !replaces;
        if replaces && other != region {
            self.written.set(other, false);
        }
    }

    fn meet_readers(&mut self, region: usize, other: usize, oldest: u32) {
        let readers = take(&mut self.histories[other].readers);
        for &reader in readers.iter().rev().take_while(|&&reader| reader >= oldest) {
            self.follow(reader, Hazard::WriteAfterRead, Some(region), None);
        }
        if self.regions[region].covers(self.regions[other]) {
            self.read.set(other, false);
        } else {
            self.histories[other].readers = readers;
        }
    }

    /// Puts the current op after every access to the region's array, and forgets those.
    fn stand_in(&mut self, region: usize) {
        let group = self.index.group(region);
        let (mut written, mut read, mut sources) = (Vec::new(), Vec::new(), Vec::new());
        self.written.in_group(group, &mut written);
        self.read.in_group(group, &mut read);
        for other in written {
            sources.push(self.histories[other].writer);
            self.written.set(other, false);
        }
        for other in read {
            sources.extend(take(&mut self.histories[other].readers));
            self.read.set(other, false);
        }
        sources.retain(|&source| source >= self.since_sync);
        for source in sources {
            self.follow(source, Hazard::Barrier, Some(region), None);
        }
        self.arrays[group] = Array { credit: 0, stand_in: Some(self.op) };
    }

    fn follow(
        &mut self,
        source: u32,
        hazard: Hazard,
        region: Option<usize>,
        first_use_of: Option<usize>,
    ) {
        if source != self.op {
            let region = region.map(|region| region as u32);
            self.incoming.push(Edge { source, target: self.op, hazard, region, first_use_of });
        }
    }
}
