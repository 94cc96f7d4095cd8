//! The graph: buffers, symbols, and nodes in the order that defines the program's meaning.

use std::borrow::Cow;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use smallvec::SmallVec;

use super::{
    Axis, BufferId, DType, Dims, EngineId, Expr, Facts, IdVec, Interval, Labels, Node, Op, OpTable,
    Origin, RegisterId, SymbolRanges, View,
};
use crate::ops::{Callee, Declaration, Primitive};
use crate::schedule::Phase;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Storage {
    /// The caller's memory. Distinct inputs do not overlap if either is written.
    Input,
    /// Fresh memory that the caller keeps.
    Output,
    /// Memory that the plan owns, if it needs any at all.
    Temporary,
    /// To a region, a temporary or an output of the graph around it. Like an input it holds a
    /// value on entry, but after a failure nobody sees it.
    Outer,
    /// Read-only int64 elements that equal their own position. It takes no memory.
    Counter,
    /// A small temporary inside a nest. It takes no room in the arena.
    Register(RegisterId),
    /// A temporary of which only one tile exists on each thread, at this offset in its scratch.
    Tile(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Buffer {
    pub storage: Storage,
    pub bytes: i64,
    /// A power of two that divides the address of the first byte.
    pub alignment: i64,
}

/// For each buffer, the ascending positions of the nodes that write it.
pub type Writers = IdVec<BufferId, SmallVec<[usize; 2]>>;

#[derive(Clone, Debug)]
pub struct Graph {
    pub ops: Arc<OpTable>,
    /// The engine that was asked for. Nodes that it cannot take fall back to others.
    pub engine: EngineId,
    pub buffers: IdVec<BufferId, Buffer>,
    pub symbols: SymbolRanges,
    pub facts: Arc<Facts>,
    pub labels: Arc<Labels>,
    pub nodes: Vec<Node>,
    /// The calls of declared ops, by their origins.
    pub callees: Arc<FxHashMap<Origin, Callee>>,
}

impl Graph {
    pub fn new(ops: Arc<OpTable>) -> Self {
        Self {
            ops,
            engine: EngineId(0),
            buffers: IdVec::default(),
            symbols: IdVec::default(),
            facts: Arc::default(),
            labels: Arc::default(),
            nodes: Vec::new(),
            callees: Arc::default(),
        }
    }

    pub fn add_temporary(&mut self, bytes: i64) -> BufferId {
        self.buffers.push(Buffer { storage: Storage::Temporary, bytes, alignment: 16 })
    }

    /// The row-major view of a new temporary.
    pub fn add_array(&mut self, dtype: DType, shape: &[i64]) -> View {
        let buffer = self.add_temporary(shape.iter().product::<i64>() * dtype.size());
        View::row_major(buffer, dtype, shape)
    }

    /// Like `add_array`, for extents that may vary. The strides leave room for their bounds.
    pub fn add_bounded_array(&mut self, dtype: DType, extents: &[Expr]) -> View {
        let shape: Dims = extents.iter().map(|extent| self.most(extent)).collect();
        let mut view = self.add_array(dtype, &shape);
        let axes = view.axes.iter().zip(extents);
        view.axes =
            axes.map(|(axis, extent)| Axis { extent: extent.clone(), ..axis.clone() }).collect();
        view
    }

    /// Bounds under all that is known of the symbols. `None` in code that never runs.
    pub fn bounds(&self, expr: &Expr) -> Option<Interval> {
        self.facts.bounds(expr, &[], &self.symbols)
    }

    /// An upper bound on an extent. It is positive if the extent varies.
    pub fn most(&self, extent: &Expr) -> i64 {
        extent.as_constant().unwrap_or_else(|| self.bounds(extent).map_or(1, |it| it.high.max(1)))
    }

    /// The view with each extent at its bound, for estimates. It may reach outside the buffer.
    pub fn widest<'a>(&self, view: &'a View) -> Cow<'a, View> {
        if view.has_fixed_layout() {
            return Cow::Borrowed(view);
        }
        let widen = |axis: &Axis| Axis { extent: self.most(&axis.extent).into(), ..axis.clone() };
        Cow::Owned(View { axes: view.axes.iter().map(widen).collect(), ..view.clone() })
    }

    pub fn is_for_gpu(&self) -> bool {
        self.ops.engines()[self.engine].is_gpu
    }

    pub fn is_temporary(&self, buffer: BufferId) -> bool {
        self.buffers[buffer].storage == Storage::Temporary
    }

    /// Whether the buffer holds a value before the first node runs.
    pub fn is_given(&self, buffer: BufferId) -> bool {
        matches!(self.buffers[buffer].storage, Storage::Input | Storage::Outer)
    }

    pub fn is_whole(&self, view: &View) -> bool {
        view.fills(self.buffers[view.buffer].bytes)
    }

    /// Makes buffers into parts of others: `placement` gives a buffer's new home and its offset
    /// there. This is how a door states that arguments overlap.
    pub fn relocate(&mut self, placement: impl Fn(BufferId) -> Option<(BufferId, i64)>) {
        Node::walk_mut(&mut self.nodes, &mut |node| {
            for view in node.views_mut() {
                if let Some((home, offset)) = placement(view.buffer) {
                    view.buffer = home;
                    view.offset = &view.offset + &Expr::from(offset);
                }
            }
        });
    }

    pub fn writers(&self) -> Writers {
        let mut writers: Writers = self.buffers.side_table();
        for (position, node) in self.nodes.iter().enumerate() {
            Node::walk(std::slice::from_ref(node), &mut |inner| {
                inner.outputs.iter().for_each(|view| writers[view.buffer].push(position));
            });
        }
        writers
    }

    /// Time in additions: per point of a looping node's domain, per element of a call's largest
    /// operand, or per term of a matrix product.
    pub fn cost(&self, node: &Node) -> u32 {
        let own = self.primitive(&node.op).map_or(1, |primitive| primitive.cost);
        match node.op {
            Op::Elementwise(op) | Op::Reduce { op, .. } | Op::Scan { op, .. } => {
                own + self.ops[op].cost
            }
            Op::Gather | Op::Scatter { .. } => own * node.inputs.len() as u32,
            Op::Call => self.callees.get(&node.origin).map_or(own, |callee| callee.cost),
            _ => own,
        }
    }

    /// The declaration of an op, if it has one.
    pub fn primitive(&self, op: &Op) -> Option<&Declaration> {
        self.ops.primitive(match op {
            Op::Copy => Primitive::Copy,
            Op::Elementwise(_) => Primitive::Elementwise,
            Op::Reduce { .. } => Primitive::Reduce,
            Op::Scan { .. } => Primitive::Scan,
            Op::Gather => Primitive::Gather,
            Op::Scatter { .. } => Primitive::Scatter,
            Op::MatMul => Primitive::MatMul,
            Op::Check => Primitive::Check,
            Op::Call => Primitive::Call,
            Op::Convolution => Primitive::Convolution,
            _ => return None,
        })
    }

    pub fn phase(&self, node: &Node) -> Phase {
        let callee = (node.op == Op::Call).then(|| self.callees.get(&node.origin));
        callee.flatten().map_or(Phase::Neither, |callee| callee.phase)
    }

    /// Whether the node is kept even when nothing uses its outputs.
    pub fn must_run(&self, node: &Node) -> bool {
        let is_pure = |origin| self.callees.get(origin).is_some_and(|callee| callee.pure);
        node.can_fail() && !(node.op == Op::Call && is_pure(&node.origin))
    }
}
