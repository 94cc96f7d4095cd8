//! Stages that run tile by tile, and the axes along which they may be cut.
//!
//! The invariant: if two stages touch one byte and either writes it, they do so at the same position
//! along every axis. Part of such an axis is one too, so a join need only compare across its halves.

use std::cmp::Reverse;

use smallvec::{SmallVec, smallvec};

use super::size::Model;
use super::stage::{Digit, Stage};
use crate::assemble::Tiling;
use crate::ir::{Graph, View};
use crate::overlap::may_overlap;

/// It bounds the work of a join, and the arrays that a chain keeps alive.
const MOST_STAGES: usize = 16;
const MOST_AXES: usize = 4;
/// Joins are judged for this many threads, whatever the machine: a sum that is joined is not cut
/// into parts, which changes its rounding.
const NOMINAL_THREADS: usize = 8;

pub struct Axis {
    pub extent: i64,
    /// A tile takes a multiple of this many positions.
    pub unit: i64,
    /// One for each stage.
    pub digits: SmallVec<[Digit; 4]>,
}

pub struct Chain {
    pub stages: Vec<Stage>,
    pub axes: Vec<Axis>,
    /// On the nominal threads.
    nanoseconds: f64,
}

/// What two chains would be as one.
pub struct Joint {
    axes: Vec<Axis>,
    nanoseconds: f64,
}

/// A stage of a chain, and one of its places.
type Use = (usize, usize);

impl Chain {
    pub fn new(stage: Stage) -> Self {
        let free = stage.loops.iter().enumerate().filter(|(_, it)| !it.carried);
        let axes = free.filter_map(|(level, it)| {
            Axis::new(it.extent, smallvec![Digit { level, scale: 1 }], [&stage].into_iter())
        });
        let axes: Vec<Axis> = axes.collect();
        let model = Model::new([&stage].into_iter(), &axes);
        let in_tiles = model.best(NOMINAL_THREADS).map_or(f64::INFINITY, |it| it.nanoseconds);
        // Alone, a kernel can also be cut along its sums.
        let nanoseconds = if stage.is_product() {
            in_tiles
        } else {
            in_tiles.min(model.cut_freely(NOMINAL_THREADS))
        };
        Self { stages: vec![stage], axes, nanoseconds }
    }

    pub fn is_joined(&self) -> bool {
        self.stages.len() > 1
    }

    pub fn first_group(&self) -> usize {
        self.stages.iter().map(|stage| stage.group).min().expect("a chain has a stage")
    }

    /// `None` unless the two can run tile by tile, and would be quicker so.
    pub fn joint(&self, other: &Self, graph: &Graph) -> Option<Joint> {
        if self.stages.len() + other.stages.len() > MOST_STAGES
            || self.stages[0].label != other.stages[0].label
        {
            return None;
        }
        let conflicts = self.conflicts(other, graph);
        // Only whole temporaries shrink to a tile. Others would all be alive at once.
        let stays_large = |view: &View| graph.is_temporary(view.buffer) && !graph.is_whole(view);
        if conflicts.iter().any(|&(a, b)| stays_large(self.place(a)) || stays_large(other.place(b)))
        {
            return None;
        }
        let &(mine, theirs) = conflicts.iter().max_by_key(|(it, _)| self.place(*it).footprint())?;
        let stages = self.stages.iter().chain(&other.stages);
        let mut axes = Vec::new();
        for (a, b) in self.axes.iter().flat_map(|a| other.axes.iter().map(move |b| (a, b))) {
            let strides = [self.stride(mine, a), other.stride(theirs, b)];
            let Some((extent, digits)) = intersect([a, b], strides) else { continue };
            let (left, right) = digits.split_at(self.stages.len());
            let keeps_apart = |&(a, b): &(Use, Use)| {
                let a = (&self.stages[a.0], a.1, left[a.0]);
                meet_in_step([a, (&other.stages[b.0], b.1, right[b.0])], extent, graph)
            };
            if conflicts.iter().all(keeps_apart) {
                axes.extend(Axis::new(extent, digits, stages.clone()));
            }
        }
        axes.sort_by_key(|axis| Reverse(self.stride(mine, axis).abs()));
        axes.truncate(MOST_AXES);
        if axes.is_empty() {
            return None;
        }
        let nanoseconds = Model::new(stages, &axes).best(NOMINAL_THREADS)?.nanoseconds;
        (nanoseconds < self.nanoseconds + other.nanoseconds).then_some(Joint { axes, nanoseconds })
    }

    pub fn join(mut self: Box<Self>, mut other: Self, joint: Joint) -> Box<Self> {
        self.stages.append(&mut other.stages);
        (self.axes, self.nanoseconds) = (joint.axes, joint.nanoseconds);
        self
    }

    /// The digit and the extent of each axis in one stage.
    pub fn digits(&self, stage: usize) -> SmallVec<[(Digit, i64); MOST_AXES]> {
        self.axes.iter().map(|axis| (axis.digits[stage], axis.extent)).collect()
    }

    pub fn tiling(&self) -> Tiling {
        let accesses = self.uses().map(|(stage, place)| {
            let it = &self.stages[stage];
            (it.view(place, &self.digits(stage)), it.writes[place])
        });
        Tiling { axes: self.axes.len(), accesses: accesses.collect() }
    }

    pub fn uses(&self) -> impl Iterator<Item = Use> + Clone {
        let stages = self.stages.iter().enumerate();
        stages.flat_map(|(stage, it)| (0..it.places.len()).map(move |place| (stage, place)))
    }

    pub fn place(&self, (stage, place): Use) -> &View {
        &self.stages[stage].places[place]
    }

    pub fn writes(&self, (stage, place): Use) -> bool {
        self.stages[stage].writes[place]
    }

    pub fn stride(&self, (stage, place): Use, axis: &Axis) -> i64 {
        self.stages[stage].stride(place, axis.digits[stage])
    }

    fn conflicts(&self, other: &Self, graph: &Graph) -> SmallVec<[(Use, Use); 8]> {
        let pairs = self.uses().flat_map(|a| other.uses().map(move |b| (a, b)));
        let conflict = |&(a, b): &(Use, Use)| {
            (self.writes(a) || other.writes(b))
                && may_overlap(self.place(a), other.place(b), &graph.symbols)
        };
        pairs.filter(conflict).collect()
    }
}

impl Axis {
    /// `None` if it could never be cut.
    fn new<'a>(
        extent: i64,
        digits: SmallVec<[Digit; 4]>,
        stages: impl Iterator<Item = &'a Stage>,
    ) -> Option<Self> {
        let mut units = stages.zip(&digits).map(|(stage, &digit)| stage.unit(digit, extent));
        // They are powers of two.
        let unit = units.try_fold(1, |most, unit| Some(unit?.max(most)))?;
        (extent > unit).then_some(Self { extent, unit, digits })
    }
}

/// The part that two axes have in common, given their strides in one buffer: its extent, and its
/// digits in the stages of both.
fn intersect(axes: [&Axis; 2], strides: [i64; 2]) -> Option<(i64, SmallVec<[Digit; 4]>)> {
    if strides[0].signum() * strides[1].signum() != 1 {
        return None;
    }
    let bottoms = strides.map(i64::abs);
    let tops = [0, 1].map(|side| bottoms[side] * axes[side].extent);
    let (bottom, top) = (bottoms[0].max(bottoms[1]), tops[0].min(tops[1]));
    let divides = |side: usize| bottom % bottoms[side] == 0 && tops[side] % top == 0;
    let digits = (0..2).flat_map(|side| {
        let factor = bottom / bottoms[side];
        axes[side].digits.iter().map(move |&it| Digit { scale: it.scale * factor, ..it })
    });
    (top > bottom && top % bottom == 0 && divides(0) && divides(1))
        .then(|| (top / bottom, digits.collect()))
}

/// Whether two places share bytes only at equal positions along an axis.
fn meet_in_step(sides: [(&Stage, usize, Digit); 2], extent: i64, graph: &Graph) -> bool {
    let [stride, other] = sides.map(|(stage, place, digit)| stage.stride(place, digit));
    if stride != other || stride == 0 {
        return false;
    }
    // In a dense layout, the position along the axis can be read off the address.
    if sides.iter().all(|(stage, place, _)| graph.is_whole(&stage.places[*place])) {
        return true;
    }
    let views = sides.map(|(stage, place, digit)| stage.view(place, &[(digit, extent)]));
    let positions = |view: &View, start: i64, count: i64| {
        let mut part = View { offset: &view.offset + &(start * stride).into(), ..view.clone() };
        part.axes.edit(|axes| axes[0].extent = count.into());
        part
    };
    (0..2).all(|side| {
        let later = positions(&views[1 - side], 1, extent - 1);
        !may_overlap(&positions(&views[side], 0, 1), &later, &graph.symbols)
    })
}
