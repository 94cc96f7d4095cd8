//! Several axes that count as one index.

/// Each an extent and a stride in elements, the last fastest. There is at least one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Axes(Vec<(usize, isize)>);

impl Axes {
    /// Neighbours that one stride can walk are joined.
    pub fn new(axes: impl IntoIterator<Item = (usize, isize)>) -> Self {
        let mut joined: Vec<(usize, isize)> = Vec::new();
        for (extent, stride) in axes.into_iter().filter(|axis| axis.0 != 1) {
            match joined.last_mut() {
                Some(outer) if outer.1 == extent as isize * stride => {
                    *outer = (outer.0 * extent, stride);
                }
                _ => joined.push((extent, stride)),
            }
        }
        if joined.is_empty() {
            joined.push((1, 1));
        }
        Self(joined)
    }

    pub fn count(&self) -> usize {
        self.0.iter().map(|axis| axis.0).product()
    }

    pub fn innermost(&self) -> (usize, isize) {
        self.0[self.0.len() - 1]
    }

    #[inline]
    pub fn offset(&self, mut index: usize) -> isize {
        let mut offset = 0;
        for &(extent, stride) in self.0[1..].iter().rev() {
            offset += (index % extent) as isize * stride;
            index /= extent;
        }
        offset + index as isize * self.0[0].1
    }

    /// The offsets of `N` consecutive indices, which may run past the last.
    #[inline]
    pub fn offsets<const N: usize>(&self, first: usize) -> [isize; N] {
        let (extent, stride) = self.innermost();
        let (mut inner, mut offset) = (first % extent, self.offset(first));
        std::array::from_fn(|line| {
            if inner == extent {
                (inner, offset) = (0, self.offset(first + line));
            }
            (inner, offset) = (inner + 1, offset + stride);
            offset - stride
        })
    }

    /// The offset at which each run along the innermost axis starts.
    pub fn runs(&self) -> impl Iterator<Item = isize> {
        (0..self.count()).step_by(self.innermost().0).map(|index| self.offset(index))
    }

    /// The least and the greatest offset.
    pub fn reach(&self) -> [isize; 2] {
        let ends = || self.0.iter().map(|&(extent, stride)| (extent as isize - 1) * stride);
        [ends().filter(|&end| end < 0).sum(), ends().filter(|&end| end > 0).sum()]
    }
}
