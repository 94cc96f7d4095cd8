//! Branches and loops, in their two forms.
//!
//! A door writes a [`Control`], whose regions name outer buffers freely. The pipeline turns it
//! into a [`Closed`] node, whose operands are all the outer buffers that its regions touch. The
//! passes then treat it like any opaque node, and each region is planned as a graph of its own.

use rustc_hash::FxHashSet;

use super::{Buffer, BufferId, Expr, IdVec, Node, Op, SymbolId};

/// Nodes in program order. Values are carried in outer buffers, which a region updates in place.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Region {
    pub nodes: Vec<Node>,
    /// Temporaries that last for one run of the region, and that nothing outside it mentions.
    pub locals: Vec<BufferId>,
    pub mode: Mode,
}

impl Region {
    /// Its own, and those of the regions inside it.
    pub fn all_locals(&self) -> FxHashSet<BufferId> {
        let mut locals: FxHashSet<BufferId> = self.locals.iter().copied().collect();
        Node::walk(&self.nodes, &mut |node| {
            if let Op::Control(control) = &node.op {
                locals.extend(control.regions().flat_map(|inner| &inner.locals));
            }
        });
        locals
    }
}

/// How the loop that a region belongs to runs. By default it is instructions of the Plan.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Mode {
    /// It is one kernel, or part of one.
    pub is_nest: bool,
    /// Its ops are scalar, and its iterations may run side by side in vector lanes.
    pub lanes: bool,
    /// Its iterations may run on several threads, unless it is part of another nest.
    pub threads: bool,
    /// On threads, it could fail after a later iteration has written to the caller's arrays.
    pub saves: bool,
    /// The likely time for one iteration of a nest, in additions.
    pub work: i64,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Control<R = Region> {
    /// The node's first input is the predicate. Ifs of one group share a switch where they can.
    If {
        group: i64,
        if_true: R,
        if_false: R,
    },
    /// The node's first input is the predicate, which `condition` writes before each test.
    While {
        condition: R,
        body: R,
    },
    For {
        index: SymbolId,
        start: Expr,
        stop: Expr,
        step: i64,
        body: R,
    },
}

impl<R> Control<R> {
    pub fn regions(&self) -> impl Iterator<Item = &R> {
        let (first, second) = match self {
            Self::If { if_true, if_false, .. } => (if_true, Some(if_false)),
            Self::While { condition, body } => (condition, Some(body)),
            Self::For { body, .. } => (body, None),
        };
        [first].into_iter().chain(second)
    }

    pub fn regions_mut(&mut self) -> impl Iterator<Item = &mut R> {
        let (first, second) = match self {
            Self::If { if_true, if_false, .. } => (if_true, Some(if_false)),
            Self::While { condition, body } => (condition, Some(body)),
            Self::For { body, .. } => (body, None),
        };
        [first].into_iter().chain(second)
    }

    pub fn map<S>(self, mut convert: impl FnMut(R) -> S) -> Control<S> {
        match self {
            Self::If { group, if_true, if_false } => {
                Control::If { group, if_true: convert(if_true), if_false: convert(if_false) }
            }
            Self::While { condition, body } => {
                Control::While { condition: convert(condition), body: convert(body) }
            }
            Self::For { index, start, stop, step, body } => {
                Control::For { index, start, stop, step, body: convert(body) }
            }
        }
    }

    pub fn index(&self) -> Option<SymbolId> {
        if let Self::For { index, .. } = self { Some(*index) } else { None }
    }

    pub fn for_each_symbol_of_bounds(&self, visit: &mut dyn FnMut(SymbolId)) {
        if let Self::For { start, stop, .. } = self {
            start.for_each_symbol(visit);
            stop.for_each_symbol(visit);
        }
    }
}

impl Control {
    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.regions().flat_map(|region| &region.nodes)
    }
}

/// A region with buffers of its own.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Closure {
    pub buffers: IdVec<BufferId, Buffer>,
    pub nodes: Vec<Node>,
    pub captures: Vec<Capture>,
    /// The symbols that it uses and does not bind.
    pub symbols: Vec<SymbolId>,
    pub effects: Effects,
    pub mode: Mode,
}

/// A buffer of a closure that stands for the bytes of one of its node's operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Capture {
    pub buffer: BufferId,
    /// A position in `Node::views`.
    pub operand: usize,
    pub written: bool,
}

/// What a node does besides reading and writing its operands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Effects {
    /// It may raise an error, or never end.
    pub fails: bool,
    /// It makes an opaque call.
    pub calls: bool,
}

impl std::iter::Sum for Effects {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |a, b| Self {
            fails: a.fails || b.fails,
            calls: a.calls || b.calls,
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Closed {
    Control(Control<Closure>),
    /// `[predicate] -> []`. With the two below, this is what an If is lowered to.
    Switch(SymbolId),
    /// Its operands are those of its own branch. The true side, the false side and their `Merge`
    /// are neighbours in the program.
    Activate {
        switch: SymbolId,
        side: bool,
        branch: Closure,
    },
    /// Stands for both branches to every later node, and so has their operands and effects.
    Merge(Effects),
}

impl Closed {
    pub fn mode(&self) -> Mode {
        let Self::Control(control) = self else { return Mode::default() };
        control.regions().next().map_or(Mode::default(), |closure| closure.mode)
    }

    pub fn effects(&self) -> Effects {
        match self {
            Self::Control(control) => {
                let fails = matches!(control, Control::While { .. });
                let own = Effects { fails, calls: false };
                control.regions().map(|closure| closure.effects).chain([own]).sum()
            }
            Self::Switch(_) => Effects::default(),
            Self::Activate { branch, .. } => branch.effects,
            Self::Merge(effects) => *effects,
        }
    }

    pub fn for_each_symbol(&self, visit: &mut dyn FnMut(SymbolId)) {
        match self {
            Self::Control(control) => {
                control.for_each_symbol_of_bounds(visit);
                let used = control.regions().flat_map(|closure| &closure.symbols).copied();
                used.filter(|&symbol| Some(symbol) != control.index()).for_each(visit);
            }
            Self::Activate { switch, branch, .. } => {
                branch.symbols.iter().chain([switch]).copied().for_each(visit);
            }
            Self::Switch(_) | Self::Merge(_) => {}
        }
    }
}
