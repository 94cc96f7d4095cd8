//! Helpers for building small graphs in tests.

use std::sync::Arc;

use smallvec::smallvec;

use crate::ir::{
    Buffer, BufferId, Control, DType, Declaration, Graph, Id, Node, Op, OpTable, Operand, Origin,
    Region, Signature, Storage, View,
};
use crate::ops::{Class, Engine, EngineSet, Promotion, Rule, ShapeRule};
use crate::place::{CPU, REFERENCE};

/// A seeded generator (SplitMix64), so that property tests repeat.
pub struct Random(u64);

impl Random {
    pub fn new(seed: u64) -> Self {
        Self(seed)
    }

    pub fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((mixed ^ mixed >> 31) % limit as u64) as usize
    }
}

/// An empty graph that knows `add` and `exp` on float64.
pub fn graph() -> Graph {
    let mut ops = OpTable::default();
    for (name, cost, hosted) in [("cpu", 1, false), ("reference", 100, true)] {
        let (name, uses_matrix_library) = (name.into(), !hosted);
        ops.add_engine(Engine { name, cost, hosted, uses_matrix_library, is_gpu: false });
    }
    let both: EngineSet = [CPU, REFERENCE].into_iter().collect();
    for (name, class, cost, engines) in [
        ("ir.copy", Class::Elementwise, 0, both),
        ("ir.elementwise", Class::Elementwise, 0, both),
        ("ir.reduce", Class::Reduce, 0, both),
        ("ir.scan", Class::Scan, 0, both),
        ("ir.gather", Class::Gather, 6, both),
        ("ir.scatter", Class::Scatter, 6, both),
        ("ir.matmul", Class::MatMul, 1, both),
        ("ir.check", Class::Reduce, 1, both),
        ("ir.call", Class::Opaque, 20, [REFERENCE].into_iter().collect()),
    ] {
        ops.declare(Declaration { cost, engines, ..Declaration::new(name, class) });
    }
    for (name, arity, cost) in [("add", 2, 1), ("exp", 1, 20)] {
        let inputs = vec![DType::Float64; arity];
        ops.declare(Declaration {
            inputs: arity..=arity,
            rule: Some(Rule::Declared(ShapeRule::Broadcast, Promotion::Loop)),
            signatures: vec![Signature { inputs, output: DType::Float64, engines: both }],
            cost,
            ..Declaration::new(name, Class::Elementwise)
        });
    }
    Graph::new(Arc::new(ops))
}

pub fn inputs<const N: usize>(graph: &mut Graph, length: i64) -> [View; N] {
    [(); N].map(|()| {
        let buffer =
            graph.buffers.push(Buffer { storage: Storage::Input, bytes: 8 * length, alignment: 8 });
        View::row_major(buffer, DType::Float64, &[length])
    })
}

pub fn slice(view: &View, start: i64, stop: i64) -> View {
    View::new(view.buffer, view.dtype, (8 * start).into(), &[stop - start], &[8])
}

pub fn copy(graph: &mut Graph, source: &View, target: &View) {
    graph.nodes.push(Node::copy(Operand::View(source.clone()), target.clone(), Origin(0)));
}

pub fn control(control: Control, predicate: Option<&View>) -> Node {
    let inputs = predicate.into_iter().cloned().map(Operand::View).collect();
    Node { op: Op::Control(Box::new(control)), inputs, outputs: smallvec![], origin: Origin(0) }
}

pub fn apply(graph: &mut Graph, name: &str, arguments: &[&View]) -> View {
    let result = graph.add_array(DType::Float64, &arguments[0].shape());
    graph.nodes.push(Node {
        op: Op::Elementwise(graph.ops.find(name).unwrap()),
        inputs: arguments.iter().map(|&view| Operand::View(view.clone())).collect(),
        outputs: smallvec![result.clone()],
        origin: Origin(0),
    });
    result
}

/// The nodes that `build` adds, with the temporaries that it makes as their locals.
pub fn region<T>(graph: &mut Graph, build: impl FnOnce(&mut Graph) -> T) -> (Region, T) {
    let (outer, first) = (std::mem::take(&mut graph.nodes), graph.buffers.as_slice().len());
    let result = build(graph);
    let locals = (first..graph.buffers.as_slice().len()).map(BufferId::new).collect();
    (
        Region { nodes: std::mem::replace(&mut graph.nodes, outer), locals, ..Region::default() },
        result,
    )
}
