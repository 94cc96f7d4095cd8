//! The loop-level IR that engines render into code.
//!
//! A kernel is one loop nest around one straight-line body. It holds no address and no extent,
//! and only such strides and literals as shape the code, so equal loops share one kernel. The
//! rest are run-time arguments:
//!
//! ```text
//! i64 kernel(ptr pointers, ptr extents, ptr words, ptr culprit)
//! ```
//!
//! `words` starts with a stride per pointer and loop, and goes on with the parameters. The result
//! is 0, or 1 plus the number of the check that failed, with the bad index stored in `culprit`.

use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap};
use serde::Serialize;

use crate::ir::{IdVec, KernelId, Node, Op};

/// Along which axes of its domain a loop nest carries values from one point to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Carry {
    Nothing,
    Reduce(u64),
    Scan(usize),
    /// Any point may depend on any earlier one.
    Everything,
}

impl Carry {
    pub fn of(node: &Node) -> Self {
        match node.op {
            Op::Reduce { axes, .. } => Self::Reduce(axes),
            Op::Scan { axis, .. } => Self::Scan(axis),
            Op::Scatter { .. } => Self::Everything,
            _ => Self::Nothing,
        }
    }

    /// That of nodes which share a kernel.
    pub fn of_all(nodes: &[&Node]) -> Self {
        let mut carries = nodes.iter().map(|node| Self::of(node));
        carries.find(|&carry| carry != Self::Nothing).unwrap_or(Self::Nothing)
    }

    /// The carry of a nest that runs both, if one can.
    pub fn join(self, other: Self) -> Option<Self> {
        match (self, other) {
            (Self::Nothing, carry) | (carry, Self::Nothing) => Some(carry),
            _ => (self == other).then_some(self),
        }
    }

    pub fn along(self, axis: usize) -> bool {
        match self {
            Self::Nothing => false,
            Self::Reduce(axes) => axes >> axis & 1 == 1,
            Self::Scan(scanned) => scanned == axis,
            Self::Everything => true,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Kernel {
    /// For each loop, from the outermost in, whether it carries accumulators. Extents are positive.
    pub carried: Vec<bool>,
    /// The loop whose iterations may run side by side in vector lanes.
    pub vector: Option<usize>,
    /// Whether that loop is long enough to repay several vectors per iteration.
    pub long: bool,
    /// Per pointer and loop, the stride in bytes if it is part of the code.
    pub strides: Vec<Vec<Option<i64>>>,
    pub places: Vec<Place>,
    /// The time for one pass through the body, in additions.
    pub cost: u32,
    pub steps: Vec<Step>,
}

impl Kernel {
    /// The text that an engine renders, and the key to its cache.
    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("a kernel is plain data")
    }
}

/// Where an operand's element is at each point: a fixed distance from one of the pointers.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Place {
    pub pointer: usize,
    pub shift: i64,
    pub dtype: &'static str,
}

/// An index value, and the word that holds the stride by which it counts.
pub type Subscript = (usize, usize);

/// A value is named by the position of the step that makes it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(tag = "step", rename_all = "snake_case")]
pub enum Step {
    Load {
        place: usize,
    },
    /// The address of the place, in elements: a counter has no memory and starts at address 0.
    Count {
        place: usize,
    },
    Parameter {
        dtype: &'static str,
        word: usize,
    },
    Constant {
        dtype: &'static str,
        bytes: Vec<u8>,
    },
    Apply {
        op: String,
        arguments: Vec<usize>,
        dtype: &'static str,
    },
    /// Wraps a negative index, and fails unless it is then below the extent in the given word.
    Bound {
        index: usize,
        extent: usize,
        check: usize,
    },
    Check {
        condition: usize,
        check: usize,
    },
    Gather {
        place: usize,
        subscripts: Vec<Subscript>,
    },
    Scatter {
        place: usize,
        subscripts: Vec<Subscript>,
        value: usize,
        op: Option<String>,
    },
    /// Combines the value over the carried loops, and stores the total.
    Reduce {
        op: String,
        value: usize,
        identity: usize,
        place: usize,
    },
    /// The running total along the carried loop.
    Scan {
        op: String,
        value: usize,
        identity: usize,
    },
    Store {
        place: usize,
        value: usize,
    },
}

/// The distinct kernels of a Plan.
#[derive(Default)]
pub struct Kernels {
    table: IdVec<KernelId, Kernel>,
    /// By hash. A collision only costs a second copy of some kernel.
    known: FxHashMap<u64, KernelId>,
}

impl Kernels {
    pub(crate) fn add(&mut self, kernel: Kernel) -> KernelId {
        let hash = FxBuildHasher.hash_one(&kernel);
        let known = self.known.get(&hash).copied().filter(|&id| self.table[id] == kernel);
        let id = known.unwrap_or_else(|| self.table.push(kernel));
        self.known.insert(hash, id);
        id
    }

    pub fn into_table(self) -> IdVec<KernelId, Kernel> {
        self.table
    }
}
