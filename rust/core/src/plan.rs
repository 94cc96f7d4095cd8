//! The Plan: what an engine runs. It is immutable, and shared by concurrent calls.

use crate::ir::{BufferId, Expr, IdVec, KernelId, Node, Origin, SymbolId, View};
use crate::kernel::Kernel;

pub use crate::arena::ALIGNMENT as ARENA_ALIGNMENT;

#[derive(Clone, Debug)]
pub struct Plan {
    pub instructions: Vec<Instruction>,
    pub kernels: IdVec<KernelId, Kernel>,
    /// Where each buffer that the instructions mention lives.
    pub homes: IdVec<BufferId, Option<Home>>,
    /// The inputs and outputs that the caller supplies, in the order of `Home::External`.
    pub externals: Vec<BufferId>,
    pub symbols: usize,
    pub arena_bytes: i64,
    /// The most temporary bytes live at once in this order.
    pub lower_bound_bytes: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Home {
    External(usize),
    Arena(i64),
    /// A counter, which starts at address 0.
    Nowhere,
}

#[derive(Clone, Debug)]
pub struct Address {
    pub buffer: BufferId,
    pub offset: Expr,
}

impl From<&View> for Address {
    fn from(view: &View) -> Self {
        Self { buffer: view.buffer, offset: view.offset.clone() }
    }
}

#[derive(Clone, Debug)]
pub enum Instruction {
    Launch(Launch),
    /// `[a, b, c]` as in `Op::MatMul`.
    MatMul(Box<[View; 3]>),
    Index {
        source: Address,
        symbol: SymbolId,
        check: Check,
    },
    /// A node left to the reference engine.
    Host {
        node: Node,
        reason: &'static str,
    },
}

/// A condition that can fail in mid-run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Check {
    pub origin: Origin,
    /// For a bounds check: which of the node's indices it tests, and against what extent.
    pub bound: Option<(usize, i64)>,
}

#[derive(Clone, Debug)]
pub struct Launch {
    pub kernel: KernelId,
    pub pointers: Vec<Address>,
    pub extents: Vec<i64>,
    pub words: Vec<i64>,
    pub checks: Vec<Check>,
    pub split: Option<Split>,
}

/// Cuts one loop into tasks. A task is the same kernel with moved pointers and a shorter loop.
/// The cut depends on shapes alone, so results do not depend on the number of threads.
#[derive(Clone, Debug)]
pub struct Split {
    pub level: usize,
    /// Iterations per task; the last may have fewer.
    pub chunk: i64,
    pub tasks: usize,
    /// Bytes that each pointer moves from one task to the next.
    pub steps: Vec<i64>,
    /// When the loop is a reduced one: adds up the tasks' partial results afterwards.
    pub combine: Option<Box<Launch>>,
}

impl Instruction {
    pub fn for_each_buffer(&self, visit: &mut dyn FnMut(BufferId)) {
        match self {
            Self::Launch(launch) => {
                let combine = launch.split.iter().filter_map(|split| split.combine.as_deref());
                combine
                    .chain([launch])
                    .flat_map(|launch| &launch.pointers)
                    .for_each(|at| visit(at.buffer));
            }
            Self::MatMul(views) => views.iter().for_each(|view| visit(view.buffer)),
            Self::Index { source, .. } => visit(source.buffer),
            Self::Host { node, .. } => node.views().for_each(|view| visit(view.buffer)),
        }
    }

    fn is_host(&self) -> bool {
        matches!(self, Self::Host { .. })
    }
}

impl Plan {
    /// Generated kernels and library calls.
    pub fn launches(&self) -> usize {
        self.instructions
            .iter()
            .filter(|it| matches!(it, Instruction::Launch(_) | Instruction::MatMul(_)))
            .count()
    }

    /// Runs of instructions on one engine.
    pub fn partitions(&self) -> usize {
        self.instructions.chunk_by(|a, b| a.is_host() == b.is_host()).count()
    }
}
