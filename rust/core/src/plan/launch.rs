//! How generated code is called, and how its work is cut up for threads.

use super::{Address, Instruction};
use crate::ir::{Expr, KernelId, NestId, Origin};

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
    pub extents: Vec<Expr>,
    /// An upper bound on each extent.
    pub most: Vec<i64>,
    pub words: Vec<i64>,
    pub checks: Vec<Check>,
    pub split: Option<Split>,
    /// When an extent turns out to be 0 the kernel is not called. This runs instead, and gives
    /// its reductions their identities.
    pub if_empty: Option<Box<Launch>>,
}

/// Cuts one loop into tasks. A task is the same kernel with moved pointers and a shorter loop.
/// The cut depends on shapes alone, so results do not depend on the number of threads.
#[derive(Clone, Debug)]
pub struct Split {
    pub level: usize,
    /// Iterations per task; the last may have fewer.
    pub chunk: i64,
    /// When the loop has its largest extent. A shorter one leaves the last tasks out.
    pub tasks: usize,
    /// The fewest points that repay threads. With fewer, the tasks run one after another.
    pub worthwhile: i64,
    /// Bytes that each pointer moves from one task to the next.
    pub steps: Vec<i64>,
    /// When the loop is a reduced one: adds up the tasks' partial results afterwards.
    pub combine: Option<Box<Launch>>,
}

#[derive(Clone, Debug)]
pub struct NestLaunch {
    pub nest: NestId,
    pub arrays: Vec<Address>,
    /// The memory for its temporaries, if it needs any. It is passed as one more array.
    pub arena: Option<Address>,
    /// Those of a For begin with its start and its number of trips.
    pub inputs: Vec<Expr>,
    pub words: Vec<i64>,
    pub checks: Vec<Check>,
    /// The likely time for one iteration, in additions.
    pub work: i64,
    pub sharing: Option<Sharing>,
}

/// Cuts a For with independent iterations into tasks. A task is the same nest with a later start,
/// fewer trips and an arena of its own.
#[derive(Clone, Debug)]
pub struct Sharing {
    pub step: i64,
    pub most_tasks: i64,
    /// Of each task.
    pub arena_bytes: i64,
    /// Arrays, with their bytes, to copy behind the tasks' arenas first. After a failure they are
    /// put back and the loop runs again in order, so the caller sees no later iteration's write.
    pub saved: Vec<(usize, i64)>,
}

/// Kernels and matrix products that run a tile at a time: each tile goes through all the stages on
/// one thread. Tiles are independent, and no sum is cut, so their size changes no result.
#[derive(Clone, Debug)]
pub struct Tiled {
    pub axes: Vec<TileAxis>,
    pub stages: Vec<TileStage>,
    /// The memory that each thread needs for the buffers at [`Base::Tile`](super::Base::Tile).
    pub scratch_bytes: i64,
    /// The most threads that it repays.
    pub threads: usize,
    /// An estimate, for one thread.
    pub nanoseconds: f64,
}

#[derive(Clone, Copy, Debug)]
pub struct TileAxis {
    pub extent: i64,
    /// Positions per tile; the last may have fewer.
    pub chunk: i64,
}

#[derive(Clone, Debug)]
pub struct TileStage {
    /// A launch or a product over all tiles. Its pointers into the scratch do not move with them.
    pub instruction: Instruction,
    /// For each axis, the loop that it cuts and that loop's iterations per position. The loops of
    /// a product are the axes of its result.
    pub cuts: Vec<(usize, i64)>,
}
