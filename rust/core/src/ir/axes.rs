//! The extents and strides of a view.
//!
//! A program has many views but few layouts. So a list of axes is immutable and shared, and what
//! the passes keep asking about it is worked out once.

use std::cell::RefCell;
use std::hash::{BuildHasher, Hash, Hasher};
use std::ops::Deref;
use std::sync::Arc;

use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;

use super::Expr;

const REMEMBERED: usize = 256;

thread_local! {
    /// Lists made lately, by hash. Equal ones share memory through it; nothing else depends on it.
    static RECENT: RefCell<Vec<Option<Axes>>> = RefCell::new(vec![None; REMEMBERED]);
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Axis {
    pub extent: Expr,
    pub stride: Expr,
}

#[derive(Clone, Debug)]
pub struct Axes(Arc<Shared>);

#[derive(Debug, PartialEq, Eq)]
struct Shared {
    hash: u64,
    list: Box<[Axis]>,
    fixed: Option<Fixed>,
}

/// Facts about axes whose extents and strides are all constants. Counts saturate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Fixed {
    /// Positions, repeated ones included.
    pub size: i64,
    /// Positions, each broadcast axis counted as one.
    pub footprint: i64,
    pub spacing: Spacing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Spacing {
    OneAddress,
    /// In ascending order, each address is this far from the one before.
    Even(i64),
    Uneven,
}

impl Axes {
    pub(super) fn fixed(&self) -> Option<Fixed> {
        self.0.fixed
    }

    pub fn edit(&mut self, change: impl FnOnce(&mut Vec<Axis>)) {
        let mut list = self.to_vec();
        change(&mut list);
        *self = list.into_iter().collect();
    }
}

impl FromIterator<Axis> for Axes {
    fn from_iter<I: IntoIterator<Item = Axis>>(axes: I) -> Self {
        let list: SmallVec<[Axis; 4]> = axes.into_iter().collect();
        let hash = FxBuildHasher.hash_one(&list);
        RECENT.with_borrow_mut(|recent| match &mut recent[hash as usize % REMEMBERED] {
            Some(known) if **known == *list => known.clone(),
            slot => {
                let shared =
                    Shared { hash, fixed: Fixed::of(&list), list: list.into_boxed_slice() };
                slot.insert(Self(Arc::new(shared))).clone()
            }
        })
    }
}

impl Fixed {
    fn of(list: &[Axis]) -> Option<Self> {
        let pairs =
            list.iter().map(|axis| axis.stride.as_constant().zip(axis.extent.as_constant()));
        let mut axes: SmallVec<[(i64, i64); 4]> = pairs.collect::<Option<_>>()?;
        let count = |axes: &[(i64, i64)]| axes.iter().map(|it| it.1).fold(1, i64::saturating_mul);
        let size = count(&axes);
        axes.retain(|&mut (stride, extent)| extent == 0 || (stride != 0 && extent != 1));
        axes.sort_unstable();
        let nests = axes.windows(2).all(|pair| pair[0].0.checked_mul(pair[0].1) == Some(pair[1].0));
        let spacing = match axes.first() {
            None => Spacing::OneAddress,
            Some(&(stride, _)) if nests => Spacing::Even(stride),
            Some(_) => Spacing::Uneven,
        };
        Some(Self { size, footprint: count(&axes), spacing })
    }
}

impl Deref for Axes {
    type Target = [Axis];

    fn deref(&self) -> &[Axis] {
        &self.0.list
    }
}

impl PartialEq for Axes {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.0 == other.0
    }
}

impl Eq for Axes {}

impl Hash for Axes {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.0.hash);
    }
}
