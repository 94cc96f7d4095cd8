//! What Python needs to know of a Plan, to give it code and to report on it.

use std::sync::Arc;

use anabranch_core::ir::{Node, Op, OpTable, Operand};
use anabranch_core::kernel::Kernel;
use anabranch_core::plan::nest::{Nest, Verdict};
use anabranch_core::plan::{self, Base, Body, Home, LastUses};
use pyo3::prelude::*;

use crate::convert::{LiteralFields, literal_fields};
use crate::plan_data::{self, Streams};

#[pyclass(frozen, module = "anabranch._native")]
pub struct Plan {
    pub plan: plan::Plan,
    pub ops: Arc<OpTable>,
}

/// Is kept after the Plan has gone, and read only if somebody looks closely.
#[pyclass(frozen, module = "anabranch._native")]
pub struct Outline(Arc<plan::outline::Outline>);

#[pymethods]
impl Outline {
    fn to_json(&self) -> String {
        self.0.to_json()
    }
}

/// `(kind, op, attribute, each input's literal, origin, reason)`, named as in `Graph.add_node`.
type HostFields =
    (&'static str, Option<String>, u64, Vec<Option<LiteralFields>>, u32, &'static str);

#[pymethods]
impl Plan {
    #[getter]
    fn launches(&self) -> usize {
        self.plan.launches()
    }

    #[getter]
    fn partitions(&self) -> usize {
        self.plan.partitions()
    }

    #[getter]
    fn arena_bytes(&self) -> i64 {
        self.plan.arena_bytes
    }

    #[getter]
    fn lower_bound_bytes(&self) -> i64 {
        self.plan.lower_bound_bytes
    }

    #[getter]
    fn streams(&self) -> usize {
        self.plan.streams()
    }

    #[getter]
    fn events(&self) -> usize {
        self.plan.events()
    }

    fn outline(&self) -> Outline {
        Outline(Arc::clone(&self.plan.outline))
    }

    fn listing(&self) -> String {
        self.plan.to_string()
    }

    /// Each buffer that the caller supplies, with the first host node that surely starts after
    /// its last use; and for each host node, the first that surely starts after its last run.
    fn last_uses(&self) -> (Vec<(u32, usize)>, Vec<usize>) {
        let LastUses { externals, hosts } = self.plan.last_uses();
        (self.plan.externals.iter().map(|buffer| buffer.0).zip(externals).collect(), hosts)
    }

    /// The number of symbols, and the instructions of each outermost stream.
    fn instructions(&self, py: Python<'_>) -> PyResult<(usize, Streams)> {
        Ok((self.plan.symbols, plan_data::describe(py, &self.plan, &self.plan.body)?))
    }

    fn kernels(&self) -> Vec<String> {
        self.plan.kernels.as_slice().iter().map(Kernel::to_json).collect()
    }

    fn nests(&self) -> Vec<String> {
        self.plan.nests.as_slice().iter().map(Nest::to_json).collect()
    }

    /// `(origin, is in a kernel, runs on all threads, reason)` for each loop.
    fn loops(&self) -> Vec<(u32, bool, bool, &'static str)> {
        let fields = |it: &Verdict| (it.origin.0, it.is_in_kernel, it.is_parallel, it.reason);
        self.plan.loops.iter().map(fields).collect()
    }

    fn host_nodes(&self) -> Vec<HostFields> {
        let describe = |(body, node, reason): (&Body, &Node, &'static str)| {
            let counts = node.input_views().any(|view| {
                matches!(body.homes[view.buffer], Some(Home { base: Base::Nowhere, .. }))
            });
            let (kind, attribute) = match node.op {
                Op::Copy if counts => ("count", 0),
                Op::Copy => ("copy", 0),
                Op::Elementwise(_) => ("elementwise", 0),
                Op::Reduce { axes, .. } => ("reduce", axes),
                Op::Scan { axis, .. } => ("scan", axis as u64),
                Op::Gather => ("gather", 0),
                Op::Scatter { .. } => ("scatter", 0),
                Op::MatMul => ("matmul", 0),
                Op::Convolution => ("convolution", 0),
                Op::Check => ("check", 0),
                Op::Call => ("call", 0),
                Op::Index(_) | Op::Control(_) | Op::Closed(_) => {
                    unreachable!("the executor runs these itself")
                }
            };
            let op = node.function().map(|(op, _)| self.ops[op].name.clone());
            let literals = node.inputs.iter().map(|input| match input {
                Operand::Literal(literal) => Some(literal_fields(literal)),
                Operand::View(_) => None,
            });
            (kind, op, attribute, literals.collect(), node.origin.0, reason)
        };
        self.plan.hosted().into_iter().map(describe).collect()
    }
}
