//! The graph: buffers, symbols, and nodes in the order that defines the program's meaning.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use smallvec::SmallVec;

use super::{
    BufferId, DType, EngineId, Expr, IdVec, Labels, Node, Op, OpTable, Origin, SymbolRanges, View,
};
use crate::ops::Callee;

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
        let own = self.ops.primitive(&node.op).map_or(1, |primitive| primitive.cost);
        match node.op {
            Op::Elementwise(op) | Op::Reduce { op, .. } | Op::Scan { op, .. } => {
                own + self.ops[op].cost
            }
            Op::Gather | Op::Scatter { .. } => own * node.inputs.len() as u32,
            Op::Call => self.callees.get(&node.origin).map_or(own, |callee| callee.cost),
            _ => own,
        }
    }

    /// Whether the node is kept even when nothing uses its outputs.
    pub fn must_run(&self, node: &Node) -> bool {
        let is_pure = |origin| self.callees.get(origin).is_some_and(|callee| callee.pure);
        node.can_fail() && !(node.op == Op::Call && is_pure(&node.origin))
    }
}
