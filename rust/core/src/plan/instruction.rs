//! The instructions of a stream.

use super::{Address, Body, Check, Launch, NestLaunch, Tiled};
use crate::ir::{BufferId, EventId, Expr, Node, SymbolId, View};

#[derive(Clone, Debug)]
pub enum Instruction {
    Launch(Launch),
    /// A whole loop, as one kernel.
    Nest(Box<NestLaunch>),
    Tiled(Box<Tiled>),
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
        /// Its position in [`Plan::hosted`](super::Plan::hosted).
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
            Self::Tiled(tiled) => {
                tiled.stages.iter().for_each(|stage| stage.instruction.for_each_buffer(visit))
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
