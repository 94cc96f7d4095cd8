//! An index of a buffer's accesses, to find those that a new one may meet and does not follow.
//!
//! It is a k-d tree over where the accesses lie. Each node also knows the latest op of each stream
//! below it, so a search skips what is elsewhere in the buffer and what is already ordered.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use smallvec::SmallVec;

use super::footprint::narrow;
use super::precedence::Moment;
use super::{Failure, Pulse, Use};

const DIMENSIONS: usize = 4;
const LEAF: usize = 8;
/// A node with ops of more streams than this stops listing them, and is always searched.
const STREAMS: usize = 128;

/// A box around a footprint: the first and last of its addresses, and of their remainders by the
/// buffer's commonest strides. The remainders are what tells columns and tiles apart.
#[derive(Clone, Copy)]
pub(super) struct Region([(i64, i64); DIMENSIONS]);

impl Region {
    const NOWHERE: Self = Self([(i64::MAX, i64::MIN); DIMENSIONS]);

    pub fn of_each(uses: &[Use]) -> Vec<Self> {
        let footprints = || uses.iter().map(|it| &it.access.footprint);
        let mut counts: BTreeMap<i128, usize> = BTreeMap::new();
        for footprint in footprints() {
            for (step, low, high) in footprint.moves() {
                if low < high && step.abs() > footprint.element.into() {
                    *counts.entry(step.abs()).or_default() += 1;
                }
            }
        }
        let mut strides: Vec<i128> = counts.keys().copied().collect();
        strides.sort_by_key(|stride| Reverse(counts[stride]));
        let regions = footprints().map(|footprint| {
            Self(std::array::from_fn(|dimension| {
                let hull = match dimension.checked_sub(1) {
                    None => footprint.hull(),
                    Some(at) => strides.get(at).map_or(0..1, |&it| footprint.hull_modulo(it)),
                };
                let ends = narrow(hull.start..hull.end - 1);
                (ends.start, ends.end)
            }))
        });
        regions.collect()
    }

    fn meets(&self, other: &Self) -> bool {
        self.0.iter().zip(&other.0).all(|(a, b)| a.0 <= b.1 && b.0 <= a.1)
    }

    fn include(&mut self, other: &Self) {
        self.0.iter_mut().zip(&other.0).for_each(|(a, b)| *a = (a.0.min(b.0), a.1.max(b.1)));
    }
}

#[derive(Clone)]
struct Node {
    /// Around the accesses recorded so far.
    region: Region,
    /// `(stream, count)` of each stream's latest op among them.
    latest: SmallVec<[(u32, u32); 2]>,
}

/// Node 1 is the root and holds all members. Node `n` gives half to each of `2n` and `2n + 1`.
pub(super) struct History<'a> {
    regions: &'a [Region],
    members: Vec<usize>,
    /// Where each access is in `members`.
    places: Vec<usize>,
    nodes: Vec<Node>,
}

impl<'a> History<'a> {
    /// An empty history with room for `members`, which must be recorded in ascending order.
    pub fn new(regions: &'a [Region], members: impl Iterator<Item = usize>) -> Self {
        let mut members: Vec<usize> = members.collect();
        arrange(regions, &mut members);
        let mut places = vec![0; regions.len()];
        members.iter().enumerate().for_each(|(place, &member)| places[member] = place);
        let empty = Node { region: Region::NOWHERE, latest: SmallVec::new() };
        let nodes = vec![empty; 2 * members.len().div_ceil(LEAF).next_power_of_two()];
        Self { regions, members, places, nodes }
    }

    pub fn record(&mut self, access: usize, moment: Moment) {
        let (mut number, mut start, mut end) = (1, 0, self.members.len());
        loop {
            let Node { region, latest } = &mut self.nodes[number];
            region.include(&self.regions[access]);
            if latest.len() <= STREAMS {
                match latest.iter_mut().find(|it| it.0 == moment.stream) {
                    Some((_, count)) => *count = moment.count.max(*count),
                    None => latest.push((moment.stream, moment.count)),
                }
            }
            if end - start <= LEAF {
                return;
            }
            let middle = start.midpoint(end);
            (number, start, end) = if self.places[access] < middle {
                (2 * number, start, middle)
            } else {
                (2 * number + 1, middle, end)
            };
        }
    }

    /// Visits at least the members before `access` that share a byte with it and do not reach it.
    /// `seen` gives the number of a stream's ops that do reach it.
    pub fn suspects(
        &self,
        access: usize,
        seen: &impl Fn(u32) -> u32,
        pulse: &Pulse,
        visit: &mut impl FnMut(usize) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let region = &self.regions[access];
        let mut pending: SmallVec<[_; 32]> = smallvec::smallvec![(1, 0, self.members.len())];
        while let Some((number, start, end)) = pending.pop() {
            pulse.beat()?;
            let Node { region: around, latest } = &self.nodes[number];
            let ordered = || latest.iter().all(|&(stream, count)| count <= seen(stream));
            if !around.meets(region) || latest.len() <= STREAMS && ordered() {
                continue;
            }
            if end - start > LEAF {
                let middle = start.midpoint(end);
                pending.extend([(2 * number + 1, middle, end), (2 * number, start, middle)]);
                continue;
            }
            for &member in &self.members[start..end] {
                if member < access && self.regions[member].meets(region) {
                    visit(member)?;
                }
            }
        }
        Ok(())
    }
}

/// Halves the members again and again, each time where they are most spread out for their width.
fn arrange(regions: &[Region], members: &mut [usize]) {
    if members.len() <= LEAF {
        return;
    }
    let spread = |dimension: usize| {
        let (mut least, mut most, mut widths) = (f64::MAX, f64::MIN, 0.0);
        for &member in members.iter() {
            let (first, last) = regions[member].0[dimension];
            let (first, last) = (first as f64, last as f64);
            (least, most) = (least.min(first + last), most.max(first + last));
            widths += last - first + 1.0;
        }
        (most - least) / widths
    };
    let spreads: [f64; DIMENSIONS] = std::array::from_fn(spread);
    let widest = (0..DIMENSIONS).max_by(|&a, &b| spreads[a].total_cmp(&spreads[b])).unwrap_or(0);
    let middle = members.len() / 2;
    members.select_nth_unstable_by_key(middle, |&member| {
        let (first, last) = regions[member].0[widest];
        (first.midpoint(last), member)
    });
    let (low, high) = members.split_at_mut(middle);
    arrange(regions, low);
    arrange(regions, high);
}
