//! The Plan: what an engine runs. It is immutable, and shared by concurrent calls.
//!
//! A [`Body`] is a set of streams, each a list of instructions. Streams run side by side, ordered
//! only by their events, and a body ends when all of its streams have. Branches and loops are
//! instructions that hold bodies of their own. No event crosses the boundary of a body.

mod last_uses;
mod listing;
pub mod nest;
pub mod outline;

pub use last_uses::LastUses;

use std::sync::Arc;

use crate::ir::{
    BufferId, EventId, Expr, Facts, IdVec, KernelId, NestId, Node, Origin, RegisterId, SymbolId,
    SymbolRanges, View,
};
use crate::kernel::Kernel;
use nest::{Nest, Verdict};

/// A cache line, so that no vector straddles two and no two arrays share one.
pub const ARENA_ALIGNMENT: i64 = 64;
/// What the fastest kernels of cuBLAS ask of their operands.
pub const GPU_ARENA_ALIGNMENT: i64 = 256;

#[derive(Clone, Debug)]
pub struct Plan {
    pub body: Body,
    pub kernels: IdVec<KernelId, Kernel>,
    pub nests: IdVec<NestId, Nest>,
    pub outline: Arc<outline::Outline>,
    /// What became of each loop, if nests were asked for.
    pub loops: Vec<Verdict>,
    /// The inputs and outputs that the caller supplies, in the order of `Home::External`.
    pub externals: Vec<BufferId>,
    pub symbols: usize,
    /// What is known of their values.
    pub knowledge: (SymbolRanges, Arc<Facts>),
    pub arena_bytes: i64,
    /// The most temporary bytes live at once in the chosen order.
    pub lower_bound_bytes: i64,
}

#[derive(Clone, Debug, Default)]
pub struct Body {
    pub streams: Vec<Stream>,
    /// Each event is recorded once in a run of the body, and may be waited for several times.
    pub events: usize,
    /// Where each buffer that this body's own instructions mention lives.
    pub homes: IdVec<BufferId, Option<Home>>,
    /// The temporaries that no other body touches, ascending.
    pub locals: Vec<BufferId>,
}

#[derive(Clone, Debug, Default)]
pub struct Stream {
    /// The name that the program gave it, if any.
    pub label: Option<String>,
    pub instructions: Vec<Instruction>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Home {
    pub base: Base,
    pub offset: Expr,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Base {
    External(usize),
    Arena,
    /// Address 0, where a counter starts.
    Nowhere,
    /// Only in the regions of a nest, which no finished Plan holds.
    Register(RegisterId),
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
    /// A whole loop, as one kernel.
    Nest(Box<NestLaunch>),
    /// `[a, b, c]` as in `Op::MatMul`. Extents may vary, down to 0.
    MatMul(Box<[View; 3]>),
    /// The windows, the weights and the result, as in `Op::Convolution`.
    Convolution(Box<[View; 3]>),
    Index {
        source: Address,
        symbol: SymbolId,
        check: Check,
    },
    /// A node left to an engine that runs in the host language.
    Host {
        /// Its position in [`Plan::hosted`].
        number: usize,
        node: Node,
        reason: &'static str,
    },
    Record(EventId),
    Wait(EventId),
    /// A pair of stream switches, one for true and one for false. It reads a bool once, and sets
    /// the symbol to 1 or 0, which opens one side for every `Activate` that names the symbol.
    Switch {
        predicate: Address,
        switch: SymbolId,
    },
    /// Runs a branch if its side of the switch is open, and otherwise does nothing at all.
    Activate {
        switch: SymbolId,
        side: bool,
        body: Box<Body>,
    },
    /// Where the two branches of an If join. The events before it do the waiting.
    Merge,
    /// Runs `condition`, and then `body` and `condition` again for as long as the bool is true.
    While {
        condition: Box<Body>,
        predicate: Address,
        body: Box<Body>,
    },
    /// Runs `body` with the symbol at each value of `range(start, stop, step)`.
    For {
        index: SymbolId,
        start: Expr,
        stop: Expr,
        step: i64,
        body: Box<Body>,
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

impl Instruction {
    /// The buffers that the instruction itself touches, leaving out those of its bodies.
    pub fn for_each_buffer(&self, visit: &mut dyn FnMut(BufferId)) {
        match self {
            Self::Launch(launch) => {
                let combine = launch.split.iter().filter_map(|split| split.combine.as_deref());
                combine
                    .chain([launch])
                    .flat_map(|launch| &launch.pointers)
                    .for_each(|at| visit(at.buffer));
            }
            Self::MatMul(views) | Self::Convolution(views) => {
                views.iter().for_each(|view| visit(view.buffer))
            }
            Self::Nest(nest) => {
                nest.arrays.iter().chain(&nest.arena).for_each(|at| visit(at.buffer))
            }
            Self::Index { source: at, .. }
            | Self::Switch { predicate: at, .. }
            | Self::While { predicate: at, .. } => visit(at.buffer),
            Self::Host { node, .. } => node.views().for_each(|view| visit(view.buffer)),
            Self::Record(_)
            | Self::Wait(_)
            | Self::Activate { .. }
            | Self::Merge
            | Self::For { .. } => {}
        }
    }

    pub fn bodies(&self) -> impl Iterator<Item = &Body> {
        let bodies = match self {
            Self::Activate { body, .. } | Self::For { body, .. } => [None, Some(body)],
            Self::While { condition, body, .. } => [Some(condition), Some(body)],
            _ => [None, None],
        };
        bodies.into_iter().flatten().map(|body| &**body)
    }

    pub fn bodies_mut(&mut self) -> impl Iterator<Item = &mut Body> {
        let bodies = match self {
            Self::Activate { body, .. } | Self::For { body, .. } => [None, Some(body)],
            Self::While { condition, body, .. } => [Some(condition), Some(body)],
            _ => [None, None],
        };
        bodies.into_iter().flatten().map(|body| &mut **body)
    }
}

impl Body {
    pub fn instructions(&self) -> impl Iterator<Item = &Instruction> {
        self.streams.iter().flat_map(|stream| &stream.instructions)
    }

    pub fn instructions_mut(&mut self) -> impl Iterator<Item = &mut Instruction> {
        self.streams.iter_mut().flat_map(|stream| &mut stream.instructions)
    }

    /// Every instruction with the body that it is in, each followed by those of its own bodies.
    pub fn walk<'a>(&'a self, visit: &mut dyn FnMut(&'a Self, &'a Instruction)) {
        for instruction in self.instructions() {
            visit(self, instruction);
            instruction.bodies().for_each(|body| body.walk(visit));
        }
    }
}

impl Plan {
    pub fn count(&self, counts: impl Fn(&Instruction) -> bool) -> usize {
        let mut count = 0;
        self.body.walk(&mut |_, instruction| count += usize::from(counts(instruction)));
        count
    }

    /// Generated kernels and library calls.
    pub fn launches(&self) -> usize {
        self.count(|it| {
            matches!(
                it,
                Instruction::Launch(_)
                    | Instruction::Nest(_)
                    | Instruction::MatMul(_)
                    | Instruction::Convolution(_)
            )
        })
    }

    /// Runs of work on one engine, within each stream.
    pub fn partitions(&self) -> usize {
        let mut count = 0;
        for stream in &self.body.streams {
            let mut last = None;
            let mut visit = |instruction: &Instruction| {
                let is_host = match instruction {
                    Instruction::Host { .. } => Some(true),
                    Instruction::Record(_) | Instruction::Wait(_) => last,
                    _ => Some(false),
                };
                count += usize::from(std::mem::replace(&mut last, is_host) != is_host);
            };
            for instruction in &stream.instructions {
                visit(instruction);
                instruction.bodies().for_each(|body| body.walk(&mut |_, inner| visit(inner)));
            }
        }
        count
    }

    /// The most streams in any one body.
    pub fn streams(&self) -> usize {
        let mut most = 1;
        self.body.walk(&mut |body, _| most = body.streams.len().max(most));
        most
    }

    /// Pairs of a record and a wait.
    pub fn events(&self) -> usize {
        self.count(|it| matches!(it, Instruction::Wait(_)))
    }

    /// The node and the reason of each `Host` instruction, by number, with the body that it is in.
    pub fn hosted(&self) -> Vec<(&Body, &Node, &'static str)> {
        let mut hosted = Vec::new();
        self.body.walk(&mut |body, instruction| {
            if let Instruction::Host { number, node, reason } = instruction {
                hosted.push((*number, (body, node, *reason)));
            }
        });
        hosted.sort_by_key(|(number, _)| *number);
        hosted.into_iter().map(|(_, host)| host).collect()
    }
}
