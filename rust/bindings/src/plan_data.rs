//! A Plan as nested tuples, for an engine that is written in Python.
//!
//! `anabranch.engines.cuda.lowering` names the fields.

use std::collections::{HashMap, HashSet};

use anabranch_core::ir::{Atom, BufferId, Expr, View};
use anabranch_core::plan::{Address, Base, Body, Check, Instruction, Plan};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;

/// A constant, and `(symbol, coefficient)` terms.
type Sum = (i64, Vec<(u32, i64)>);
/// The base is the number of an external, -1 for the arena or -2 for address 0.
type Location = (isize, Sum);
/// With its upper bound.
type Extent = (Sum, i64);
type ViewFields = (Location, &'static str, Vec<Extent>, Vec<i64>);
/// The instructions of each stream.
pub type Streams = Vec<Vec<Py<PyAny>>>;

pub fn describe(py: Python<'_>, plan: &Plan, body: &Body) -> PyResult<Streams> {
    let describer = Describer { py, plan, body, private: private_buffers(body) };
    let streams = body.streams.iter();
    streams.map(|it| it.instructions.iter().map(|it| describer.instruction(it)).collect()).collect()
}

/// The temporaries that only one run of launches touches. Their values need never reach memory.
fn private_buffers(body: &Body) -> HashSet<BufferId> {
    let is_launch = |it: &Instruction| matches!(it, Instruction::Launch(_));
    let streams = body.streams.iter().map(|stream| &stream.instructions);
    let runs = streams.flat_map(|it| it.chunk_by(|a, b| is_launch(a) && is_launch(b)));
    let mut owners = HashMap::new();
    for (number, run) in runs.enumerate() {
        for instruction in run {
            instruction.for_each_buffer(&mut |buffer| {
                let owner = owners.entry(buffer).or_insert(Some(number));
                *owner = owner.filter(|&it| it == number);
            });
        }
    }
    body.locals.iter().copied().filter(|it| owners.get(it).is_some_and(Option::is_some)).collect()
}

struct Describer<'a> {
    py: Python<'a>,
    plan: &'a Plan,
    body: &'a Body,
    private: HashSet<BufferId>,
}

impl Describer<'_> {
    fn instruction(&self, instruction: &Instruction) -> PyResult<Py<PyAny>> {
        let py = self.py;
        let nested = |body| describe(py, self.plan, body);
        match instruction {
            Instruction::Launch(launch) => {
                let pointers: Vec<_> = launch
                    .pointers
                    .iter()
                    .map(|it| (self.location(it), self.private.get(&it.buffer).map(|it| it.0)))
                    .collect();
                let extents: Vec<Extent> =
                    launch.extents.iter().map(sum).zip(launch.most.iter().copied()).collect();
                let checks: Vec<_> = launch.checks.iter().map(check).collect();
                ("launch", launch.kernel.0, pointers, extents, &launch.words, checks)
                    .into_py_any(py)
            }
            Instruction::Nest(_) | Instruction::Tiled(_) => unreachable!("only the CPU has these"),
            Instruction::MatMul(views) => ("matmul", self.views(views.iter())).into_py_any(py),
            Instruction::Convolution(views) => {
                ("convolution", self.views(views.iter())).into_py_any(py)
            }
            Instruction::Index { source, symbol, check: it } => {
                ("index", self.location(source), symbol.0, check(it)).into_py_any(py)
            }
            Instruction::Host { number, node, .. } => {
                let (inputs, outputs) = (node.input_views(), node.outputs.iter());
                ("host", number, self.views(inputs), self.views(outputs)).into_py_any(py)
            }
            Instruction::Record(event) => ("record", event.0).into_py_any(py),
            Instruction::Wait(event) => ("wait", event.0).into_py_any(py),
            Instruction::Switch { predicate, switch } => {
                ("switch", self.location(predicate), switch.0).into_py_any(py)
            }
            Instruction::Activate { switch, side, body } => {
                ("activate", switch.0, side, nested(body)?).into_py_any(py)
            }
            Instruction::Merge => ("merge",).into_py_any(py),
            Instruction::While { condition, predicate, body } => {
                ("while", nested(condition)?, self.location(predicate), nested(body)?)
                    .into_py_any(py)
            }
            Instruction::For { index, start, stop, step, body } => {
                ("for", index.0, sum(start), sum(stop), step, nested(body)?).into_py_any(py)
            }
        }
    }

    fn location(&self, address: &Address) -> Location {
        let home = self.body.homes[address.buffer].as_ref().expect("every operand has a home");
        let base = match home.base {
            Base::External(index) => index as isize,
            Base::Arena => -1,
            Base::Nowhere => -2,
            Base::Register(_) | Base::Tile => unreachable!("only the CPU has these"),
        };
        (base, sum(&(&home.offset + &address.offset)))
    }

    fn extent(&self, extent: &Expr) -> Extent {
        let (ranges, facts) = &self.plan.knowledge;
        let most = || facts.bounds(extent, &[], ranges).map_or(1, |it| it.high.max(1));
        (sum(extent), extent.as_constant().unwrap_or_else(most))
    }

    fn views<'v>(&self, views: impl Iterator<Item = &'v View>) -> Vec<ViewFields> {
        let fields = |view: &View| {
            let extents = view.axes.iter().map(|axis| self.extent(&axis.extent)).collect();
            (self.location(&view.into()), view.dtype.name(), extents, view.strides().to_vec())
        };
        views.map(fields).collect()
    }
}

fn sum(expr: &Expr) -> Sum {
    let terms = expr.terms().iter().map(|(atom, coefficient)| match atom {
        Atom::Symbol(symbol) => (symbol.0, *coefficient),
        _ => unreachable!("only the tasks of a CPU need more than sums of symbols"),
    });
    (expr.constant_term(), terms.collect())
}

fn check(check: &Check) -> (u32, Option<(usize, i64)>) {
    (check.origin.0, check.bound)
}
