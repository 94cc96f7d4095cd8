//! What an op reads or writes: a set of bytes, whatever dtype or shape it was seen through.

use std::ops::Range;

use smallvec::SmallVec;

use crate::ir::{BufferId, DType, Dims, SymbolRanges, View};
use crate::overlap::may_overlap;

/// No address reaches this, so sums of two stay in range.
pub const ADDRESS_LIMIT: i64 = 1 << 61;

/// Memory that the plan owns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Block {
    pub id: u64,
    pub bytes: i64,
    /// `None` is the host.
    pub device: Option<u32>,
    /// It must outlive the run.
    pub kept: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Owner {
    /// The footprint holds addresses. CUDA gives host and devices one address space, so memory
    /// that names no device may be the same as any device's.
    Caller {
        device: Option<u32>,
    },
    /// The footprint is one run of offsets.
    Block(Block),
    Key(u32),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Region {
    pub owner: Owner,
    pub footprint: Footprint,
}

/// Runs of bytes, repeated along axes. Transposing, reversing or reshaping an array does not
/// change its footprint.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Footprint {
    pub(super) start: i64,
    pub(super) run: i64,
    /// `(stride, extent)` by ascending stride. The first stride is longer than the run.
    pub(super) axes: SmallVec<[(i64, i64); 1]>,
}

impl Footprint {
    #[inline]
    pub fn contiguous(start: i64, bytes: i64) -> Self {
        if bytes == 0 { Self::default() } else { Self { start, run: bytes, axes: SmallVec::new() } }
    }

    /// Of an array with these `(stride, extent)` axes. `None` if it leaves the address space.
    pub fn strided(
        mut start: i64,
        item_bytes: i64,
        axes: impl Iterator<Item = (i64, i64)>,
    ) -> Option<Self> {
        let mut moving: SmallVec<[(i64, i64); 4]> = axes.collect();
        if item_bytes == 0 || moving.iter().any(|axis| axis.1 == 0) {
            return Some(Self::default());
        }
        if item_bytes < 0 || moving.iter().any(|axis| axis.1 < 0) {
            return None;
        }
        moving.retain(|&mut (stride, extent)| stride != 0 && extent != 1);
        let mut end = start.checked_add(item_bytes)?;
        for (stride, extent) in &mut moving {
            let side = if *stride < 0 { &mut start } else { &mut end };
            *side = side.checked_add(stride.checked_mul(*extent - 1)?)?;
            *stride = stride.checked_abs()?;
        }
        if start < 0 || end > ADDRESS_LIMIT {
            return None;
        }
        moving.sort_unstable();
        let mut result = Self::contiguous(start, item_bytes);
        for (stride, extent) in moving {
            match result.axes.last_mut() {
                None if stride <= result.run => result.run += stride * (extent - 1),
                Some(inner) if inner.0 * inner.1 == stride => inner.1 *= extent,
                _ => result.axes.push((stride, extent)),
            }
        }
        Some(result)
    }

    pub fn is_empty(&self) -> bool {
        self.run == 0
    }

    /// From the lowest byte to just past the highest.
    pub fn span(&self) -> Range<i64> {
        self.start..self.start + self.length(|_| true)
    }

    pub fn strides(&self) -> impl Iterator<Item = i64> {
        self.axes.iter().map(|axis| axis.0)
    }

    /// A range that holds `(byte - origin) % period` for every byte.
    pub fn residues(&self, origin: i64, period: i64) -> Range<i64> {
        let low = (self.start - origin) % period;
        let high = low + self.length(|stride| stride % period != 0);
        if high <= period { low..high } else { 0..period }
    }

    fn length(&self, counts: impl Fn(i64) -> bool) -> i64 {
        let axes = self.axes.iter().filter(|axis| counts(axis.0));
        self.run + axes.map(|(stride, extent)| stride * (extent - 1)).sum::<i64>()
    }

    fn view(&self) -> View {
        let (strides, shape): (Dims, Dims) =
            self.axes.iter().copied().chain([(1, self.run)]).unzip();
        View::new(BufferId(0), DType::UInt8, self.start.into(), &shape, &strides)
    }
}

impl Region {
    #[inline]
    pub fn key(number: u32) -> Self {
        Self { owner: Owner::Key(number), footprint: Footprint::contiguous(0, 1) }
    }

    #[inline]
    pub fn block(&self) -> Option<Block> {
        if let Owner::Block(block) = self.owner { Some(block) } else { None }
    }

    /// Footprints can be compared only within one space.
    pub(super) fn space(&self) -> Owner {
        if let Owner::Caller { .. } = self.owner {
            Owner::Caller { device: None }
        } else {
            self.owner
        }
    }

    pub(super) fn may_overlap(&self, other: &Self) -> bool {
        let comparable = match (self.owner, other.owner) {
            (Owner::Caller { device: Some(a) }, Owner::Caller { device: Some(b) }) => a == b,
            _ => self.space() == other.space(),
        };
        comparable
            && may_overlap(
                &self.footprint.view(),
                &other.footprint.view(),
                &SymbolRanges::default(),
            )
    }

    /// True only if every byte of `other` is one of these.
    pub(super) fn covers(&self, other: &Self) -> bool {
        let (outer, inner) = (self.footprint.span(), other.footprint.span());
        let encloses = outer.start <= inner.start && inner.end <= outer.end;
        self == other || (self.owner == other.owner && self.footprint.axes.is_empty() && encloses)
    }
}
