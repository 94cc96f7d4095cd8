//! The Plan: what an engine runs. It is immutable, and shared by concurrent calls.
//!
//! A [`Body`] is a set of streams, each a list of instructions. Streams run side by side, ordered
//! only by their events, and a body ends when all of its streams have. Branches and loops are
//! instructions that hold bodies of their own. No event crosses the boundary of a body.

mod instruction;
mod last_uses;
mod launch;
mod listing;
pub mod nest;
pub mod outline;

pub use instruction::Instruction;
pub use last_uses::LastUses;
pub use launch::{Check, Launch, NestLaunch, Sharing, Split, TileAxis, TileStage, Tiled};

use std::sync::Arc;

use crate::ir::{
    BufferId, Expr, Facts, IdVec, KernelId, NestId, Node, RegisterId, SymbolRanges, View,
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
    /// The scratch of the thread that runs a tile.
    Tile,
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
                    | Instruction::Tiled(_)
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
