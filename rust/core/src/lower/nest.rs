//! Chooses the loops of a kernel: their order, which of them join, and which is vectorised.

use std::cmp::Reverse;

use crate::ir::{Axis, DType, Dims, Expr, Graph, View};
use crate::kernel::Carry;

/// A loop shorter than this, such as one over x, y and z, cannot fill vectors.
const SHORT: i64 = 8;
/// From this extent on, several vectors per iteration leave a small enough remainder.
const LONG: i64 = 64;
/// Strides up to this many elements are part of the code: dense, reversed and interleaved data.
const BAKED_ELEMENTS: i64 = 4;

#[derive(Clone, Debug)]
pub struct Loop {
    /// The most iterations, which all choices go by.
    pub extent: i64,
    /// The iterations at run time.
    pub trips: Expr,
    pub carried: bool,
    /// The stride of each place.
    pub strides: Dims,
    /// The axis of a tiling that runs along it, and its iterations for each position on that axis.
    pub cut: Option<(usize, i64)>,
}

impl Loop {
    pub fn fixed(extent: i64, carried: bool, strides: Dims) -> Self {
        Self { extent, trips: extent.into(), carried, strides, cut: None }
    }
}

pub struct Nest {
    /// From the outermost in.
    pub loops: Vec<Loop>,
    pub vector: Option<usize>,
}

/// The fewest loops that cover a domain, with the longest strides outside.
pub fn loops(graph: &Graph, domain: &[Axis], carry: Carry, places: &[View]) -> Vec<Loop> {
    let strides: Vec<Dims> = places.iter().map(View::strides).collect();
    let mut loops: Vec<Loop> = (0..domain.len())
        .map(|axis| Loop {
            extent: graph.most(&domain[axis].extent),
            trips: domain[axis].extent.clone(),
            carried: carry.along(axis),
            strides: strides.iter().map(|strides| strides[axis]).collect(),
            cut: None,
        })
        .collect();
    if carry != Carry::Everything {
        loops.sort_by_key(|level| {
            Reverse(level.strides.iter().map(|stride| stride.abs()).sum::<i64>())
        });
    }
    coalesce(loops)
}

impl Nest {
    pub fn new(mut loops: Vec<Loop>, carry: Carry) -> Self {
        if carry == Carry::Everything {
            return Self { loops, vector: None };
        }
        let innermost_of_length =
            (0..loops.len()).max_by_key(|&level| loops[level].extent.min(SHORT));
        let Some(chosen) = innermost_of_length.filter(|_| carry != Carry::Nothing) else {
            return Self { loops, vector: innermost_of_length };
        };

        // Accumulators stay in registers across the carried loops at the inside of the nest. Only
        // long reduced loops around a kept vector loop, as in column sums, stay outside and
        // accumulate in memory, because moving them in would walk against the cache.
        let scans = matches!(carry, Carry::Scan(_));
        let vector_is_carried = loops[chosen].carried;
        let mut ranked: Vec<(usize, Loop)> = loops.drain(..).enumerate().collect();
        ranked.sort_by_key(|(level, it)| match it.carried {
            true if scans || vector_is_carried || *level > chosen || it.extent < SHORT => 2,
            _ => usize::from(*level == chosen),
        });
        let vector = ranked
            .iter()
            .position(|(level, _)| *level == chosen)
            .filter(|_| !(scans && vector_is_carried));
        Self { loops: ranked.into_iter().map(|(_, level)| level).collect(), vector }
    }

    pub fn is_long(&self) -> bool {
        self.vector.is_some_and(|level| self.loops[level].extent >= LONG)
    }

    pub fn baked_strides(&self, place: usize, dtype: DType) -> Vec<Option<i64>> {
        let innermost = self.vector.unwrap_or(self.loops.len().saturating_sub(1));
        let baked = self.loops.iter().enumerate().map(|(level, it)| {
            let stride = it.strides[place];
            (stride == 0 || (level >= innermost && stride.abs() <= BAKED_ELEMENTS * dtype.size()))
                .then_some(stride)
        });
        baked.collect()
    }
}

/// Joins neighbouring loops wherever every place runs straight on from one into the next.
pub fn coalesce(loops: Vec<Loop>) -> Vec<Loop> {
    let mut joined: Vec<Loop> = Vec::new();
    for inner in loops {
        match joined.last_mut() {
            Some(outer)
                if outer.carried == inner.carried
                    && inner.trips.as_constant().is_some()
                    && outer
                        .strides
                        .iter()
                        .zip(&inner.strides)
                        .all(|(a, b)| *a == b * inner.extent) =>
            {
                let trips = &outer.trips * &inner.trips;
                *outer = Loop { extent: outer.extent * inner.extent, trips, ..inner };
            }
            _ => joined.push(inner),
        }
    }
    joined
}
