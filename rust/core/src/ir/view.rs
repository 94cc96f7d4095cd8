//! Strided views of buffers. Offsets and strides count bytes, so that views of one buffer with
//! different dtypes or alignments are compared like any others.

use smallvec::SmallVec;

use super::axes::{Fixed, Spacing};
use super::{Axes, Axis, BufferId, DType, Expr, SymbolId, SymbolRanges};

const ONLY_FIXED: &str = "a view whose extents vary has to be widened first";

pub type Dims = SmallVec<[i64; 4]>;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct View {
    pub buffer: BufferId,
    pub dtype: DType,
    pub offset: Expr,
    pub axes: Axes,
}

impl View {
    pub fn new(
        buffer: BufferId,
        dtype: DType,
        offset: Expr,
        shape: &[i64],
        strides: &[i64],
    ) -> Self {
        let axes = shape
            .iter()
            .zip(strides)
            .map(|(&extent, &stride)| Axis { extent: extent.into(), stride: stride.into() })
            .collect();
        Self { buffer, dtype, offset, axes }
    }

    /// The whole of a buffer, in row-major order.
    pub fn row_major(buffer: BufferId, dtype: DType, shape: &[i64]) -> Self {
        let mut strides = Dims::from_elem(dtype.size(), shape.len());
        for axis in (1..shape.len()).rev() {
            strides[axis - 1] = strides[axis] * shape[axis];
        }
        Self::new(buffer, dtype, Expr::default(), shape, &strides)
    }

    /// Whether extents and strides are constants. The offset may still be symbolic.
    pub fn has_fixed_layout(&self) -> bool {
        self.axes.fixed().is_some()
    }

    /// The extents of a view with a fixed layout.
    pub fn shape(&self) -> Dims {
        self.axes.iter().map(|axis| fixed(&axis.extent)).collect()
    }

    pub fn extents(&self) -> SmallVec<[Expr; 4]> {
        self.axes.iter().map(|axis| axis.extent.clone()).collect()
    }

    /// Strides are constants in every verified graph.
    pub fn strides(&self) -> Dims {
        self.axes.iter().map(|axis| fixed(&axis.stride)).collect()
    }

    /// Positions in a view with a fixed layout, repeated ones included.
    pub fn size(&self) -> i64 {
        self.facts().size
    }

    /// Positions in a view with a fixed layout, each broadcast axis counted as one.
    pub fn footprint(&self) -> i64 {
        self.facts().footprint
    }

    /// Whether this view, of fixed layout, reaches every byte of a buffer of the given size.
    pub fn fills(&self, bytes: i64) -> bool {
        self.offset.as_constant() == Some(0) && self.dense_bytes() == Some(bytes)
    }

    /// The length of the gapless run of bytes from the offset upwards, if that is what this is.
    pub fn dense_bytes(&self) -> Option<i64> {
        let Fixed { footprint, spacing, .. } = self.axes.fixed()?;
        let size = self.dtype.size();
        (spacing == Spacing::OneAddress || spacing == Spacing::Even(size))
            .then(|| footprint.saturating_mul(size))
    }

    /// The offsets of the lowest element and of the highest, if the strides' signs are known.
    /// Staying symbolic lets the start and the extent of `x[i:]` cancel.
    pub fn ends(&self, ranges: &SymbolRanges) -> Option<[Expr; 2]> {
        let mut ends = [self.offset.clone(), self.offset.clone()];
        for axis in self.axes.iter() {
            let stride = axis.stride.bounds(ranges);
            let end = if stride.low >= 0 { 1 } else { (stride.high <= 0).then_some(0)? };
            ends[end] = &ends[end] + &(&(&axis.extent - &Expr::from(1)) * &axis.stride);
        }
        Some(ends)
    }

    /// Whether every element starts a multiple of `unit` bytes into the buffer.
    pub fn is_aligned_to(&self, unit: i64) -> bool {
        let mut steps = self.offset.terms().iter().map(|term| term.1).chain(self.strides());
        self.offset.constant_term() % unit == 0 && steps.all(|step| step % unit == 0)
    }

    pub fn is_empty(&self) -> bool {
        self.axes.iter().any(|axis| axis.extent.as_constant() == Some(0))
    }

    pub fn for_each_symbol(&self, visit: &mut dyn FnMut(SymbolId)) {
        self.offset.for_each_symbol(visit);
        for axis in self.axes.iter() {
            axis.extent.for_each_symbol(visit);
            axis.stride.for_each_symbol(visit);
        }
    }

    fn facts(&self) -> Fixed {
        self.axes.fixed().expect(ONLY_FIXED)
    }
}

fn fixed(expr: &Expr) -> i64 {
    expr.as_constant().expect(ONLY_FIXED)
}
