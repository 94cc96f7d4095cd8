//! Narrows down which regions can overlap a given one, without trying them all.
//!
//! Regions whose spans touch, directly or through others, form a group: in effect, one array.
//! Spans tell rows apart but not columns, so a region's box also bounds its addresses modulo the
//! group's commonest strides. Each group is a k-d tree of boxes, laid out as a range of slots with
//! its root in the middle.

use std::cmp::Reverse;
use std::ops::Range;

use super::Region;

const PERIODS: usize = 2;

/// Half-open `(low, high)` of the address, and of its residue for each period.
#[derive(Clone, Copy)]
struct Bounds([(i64, i64); 1 + PERIODS]);

impl Bounds {
    const EMPTY: Self = Self([(i64::MAX, i64::MIN); 1 + PERIODS]);

    fn meets(&self, other: &Self) -> bool {
        self.0.iter().zip(&other.0).all(|(a, b)| a.0 < b.1 && b.0 < a.1)
    }

    fn hull(self, other: Self) -> Self {
        Self(std::array::from_fn(|i| {
            (self.0[i].0.min(other.0[i].0), self.0[i].1.max(other.0[i].1))
        }))
    }
}

pub struct Index {
    /// A region's number and its box.
    slots: Vec<(usize, Bounds)>,
    groups: Vec<Range<usize>>,
    /// The group and the slot of each region.
    places: Vec<(usize, usize)>,
}

impl Index {
    pub fn new(regions: &[&Region]) -> Self {
        let mut sorted: Vec<usize> = (0..regions.len()).collect();
        sorted.sort_by_cached_key(|&it| (regions[it].space(), regions[it].footprint.span().start));
        let mut index = Self {
            slots: Vec::with_capacity(regions.len()),
            groups: Vec::new(),
            places: vec![(0, 0); regions.len()],
        };
        let (mut first, mut reach) = (0, 0);
        for (position, &number) in sorted.iter().enumerate() {
            reach = reach.max(regions[number].footprint.span().end);
            let continues =
                sorted.get(position + 1).map(|&next| regions[next]).is_some_and(|next| {
                    next.space() == regions[number].space() && next.footprint.span().start < reach
                });
            if !continues {
                index.add_group(&sorted[first..=position], regions);
                (first, reach) = (position + 1, 0);
            }
        }
        index
    }

    pub fn group_count(&self) -> usize {
        self.groups.len()
    }

    pub fn group(&self, region: usize) -> usize {
        self.places[region].0
    }

    fn add_group(&mut self, members: &[usize], regions: &[&Region]) {
        let footprint = |number: usize| &regions[number].footprint;
        let periods = commonest(members.iter().flat_map(|&it| footprint(it).strides()).collect());
        let origin = footprint(members[0]).span().start;
        let group = self.slots.len()..self.slots.len() + members.len();
        self.slots.extend(members.iter().map(|&number| {
            let [first, second] = periods.map(|period| footprint(number).residues(origin, period));
            (number, Bounds([footprint(number).span(), first, second].map(|it| (it.start, it.end))))
        }));
        arrange(&mut self.slots[group.clone()]);
        for slot in group.clone() {
            self.places[self.slots[slot].0] = (self.groups.len(), slot);
        }
        self.groups.push(group);
    }
}

/// Padded with 1, a period that tells nothing apart.
fn commonest(mut strides: Vec<i64>) -> [i64; PERIODS] {
    strides.sort_unstable();
    let mut runs: Vec<&[i64]> = strides.chunk_by(|a, b| a == b).collect();
    runs.sort_by_key(|run| Reverse(run.len()));
    std::array::from_fn(|rank| runs.get(rank).map_or(1, |run| run[0]))
}

/// Splits along the side on which the boxes are spread furthest, measured in their own lengths.
fn arrange(slots: &mut [(usize, Bounds)]) {
    if slots.len() < 2 {
        return;
    }
    let spreads: [f64; 1 + PERIODS] = std::array::from_fn(|side| {
        let (mut least, mut most, mut lengths) = (i64::MAX, i64::MIN, 0.0);
        for (low, high) in slots.iter().map(|slot| slot.1.0[side]) {
            (least, most) = (least.min(low), most.max(low));
            lengths += (high - low) as f64;
        }
        (most - least) as f64 / lengths
    });
    let side =
        (1..=PERIODS).fold(0, |best, it| if spreads[it] > spreads[best] { it } else { best });
    let (below, _, above) =
        slots.select_nth_unstable_by_key(slots.len() / 2, |slot| (slot.1.0[side], slot.0));
    arrange(below);
    arrange(above);
}

fn root(tree: &Range<usize>) -> usize {
    tree.start + tree.len() / 2
}

/// A changing set of an index's regions.
pub struct Subset<'a> {
    index: &'a Index,
    present: Vec<bool>,
    /// Around the members in the subtree of each slot.
    hulls: Vec<Bounds>,
}

impl<'a> Subset<'a> {
    pub fn new(index: &'a Index) -> Self {
        let slots = index.slots.len();
        Self { index, present: vec![false; slots], hulls: vec![Bounds::EMPTY; slots] }
    }

    pub fn set(&mut self, region: usize, present: bool) {
        let (group, slot) = self.index.places[region];
        if std::mem::replace(&mut self.present[slot], present) != present {
            self.refresh(self.index.groups[group].clone(), slot);
        }
    }

    /// Appends the members whose boxes meet the region's, and returns the steps taken.
    pub fn near(&self, region: usize, found: &mut Vec<usize>) -> usize {
        let (group, slot) = self.index.places[region];
        self.search(self.index.groups[group].clone(), &self.index.slots[slot].1, found)
    }

    pub fn in_group(&self, group: usize, found: &mut Vec<usize>) {
        let everywhere = Bounds([(i64::MIN, i64::MAX); 1 + PERIODS]);
        self.search(self.index.groups[group].clone(), &everywhere, found);
    }

    fn search(&self, tree: Range<usize>, target: &Bounds, found: &mut Vec<usize>) -> usize {
        if !self.hull(&tree).meets(target) {
            return 0;
        }
        let root = root(&tree);
        let (region, bounds) = &self.index.slots[root];
        if self.present[root] && bounds.meets(target) {
            found.push(*region);
        }
        1 + self.search(tree.start..root, target, found)
            + self.search(root + 1..tree.end, target, found)
    }

    fn refresh(&mut self, tree: Range<usize>, changed: usize) {
        let root = root(&tree);
        let (below, above) = (tree.start..root, root + 1..tree.end);
        if changed != root {
            self.refresh(if changed < root { below.clone() } else { above.clone() }, changed);
        }
        let own = if self.present[root] { self.index.slots[root].1 } else { Bounds::EMPTY };
        self.hulls[root] = own.hull(self.hull(&below)).hull(self.hull(&above));
    }

    fn hull(&self, tree: &Range<usize>) -> Bounds {
        if tree.is_empty() { Bounds::EMPTY } else { self.hulls[root(tree)] }
    }
}
