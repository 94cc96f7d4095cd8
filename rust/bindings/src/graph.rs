//! Building a graph from Python, and planning it.

use std::collections::HashMap;
use std::sync::Arc;

use anabranch_core::error::Problem;
use anabranch_core::ir::{
    self, Buffer, BufferId, EngineId, Interval, Literal, Node, Op, Origin, Storage, SymbolId,
};
use anabranch_core::pipeline;

use pyo3::exceptions::{PyException, PyValueError};
use pyo3::prelude::*;

use crate::convert;
use crate::ops::OpTable;
use crate::plan::Plan;

pyo3::create_exception!(anabranch._native, PlanError, PyException, "(origin, is too large, cause)");

#[pyclass(module = "anabranch._native")]
pub struct Graph(ir::Graph);

#[pymethods]
impl Graph {
    #[new]
    fn new(ops: &OpTable) -> Self {
        Self(ir::Graph::new(Arc::clone(&ops.0)))
    }

    /// Adds a temporary, which `set_buffer` can turn into any other kind.
    fn add_buffer(&mut self, bytes: i64) -> u32 {
        self.0.add_temporary(bytes).0
    }

    fn set_buffer(
        &mut self,
        buffer: u32,
        storage: &str,
        bytes: i64,
        alignment: i64,
    ) -> PyResult<()> {
        let storage = match storage {
            "input" => Storage::Input,
            "output" => Storage::Output,
            "counter" => Storage::Counter,
            _ => return Err(PyValueError::new_err(format!("unknown storage {storage}"))),
        };
        self.0.buffers[BufferId(buffer)] = Buffer { storage, bytes, alignment };
        Ok(())
    }

    fn add_symbol(&mut self, low: i64, high: i64) -> u32 {
        self.0.symbols.push(Interval { low, high }).0
    }

    /// `attribute` is the mask of a reduction, the axis of a scan or the symbol of an index.
    fn add_node(
        &mut self,
        kind: &str,
        op: Option<&str>,
        attribute: u64,
        inputs: Vec<Bound<'_, PyAny>>,
        outputs: Vec<Bound<'_, PyAny>>,
        origin: u32,
    ) -> PyResult<()> {
        let find = |name| {
            self.0.ops.find(name).ok_or_else(|| PyValueError::new_err(format!("unknown op {name}")))
        };
        let op = match (kind, op.map(find).transpose()?) {
            ("copy", None) => Op::Copy,
            ("elementwise", Some(op)) => Op::Elementwise(op),
            ("reduce", Some(op)) => Op::Reduce { op, axes: attribute },
            ("scan", Some(op)) => Op::Scan { op, axis: attribute.try_into()? },
            ("gather", None) => Op::Gather,
            ("scatter", op) => Op::Scatter { op },
            ("matmul", None) => Op::MatMul,
            ("check", None) => Op::Check,
            ("index", None) => Op::Index(SymbolId(attribute.try_into()?)),
            ("call", None) => Op::Call,
            _ => return Err(PyValueError::new_err(format!("unknown node {kind}"))),
        };
        let inputs = inputs.iter().map(convert::operand).collect::<PyResult<_>>()?;
        let outputs = outputs.iter().map(convert::view).collect::<PyResult<_>>()?;
        self.0.nodes.push(Node { op, inputs, outputs, origin: Origin(origin) });
        Ok(())
    }

    fn relocate(&mut self, homes: HashMap<u32, (u32, i64)>) {
        self.0.relocate(|buffer| {
            homes.get(&buffer.0).map(|&(home, offset)| (BufferId(home), offset))
        });
    }

    /// Plans the graph and leaves it empty. `evaluate(op, literals, dtype)` folds constants.
    fn plan(&mut self, py: Python<'_>, engine: u32, evaluate: Py<PyAny>) -> PyResult<Plan> {
        let ops = Arc::clone(&self.0.ops);
        let mut graph = std::mem::replace(&mut self.0, ir::Graph::new(Arc::clone(&ops)));
        graph.engine = EngineId(engine);
        let mut interruption = None;
        let planned = py.detach(|| {
            pipeline::plan(graph, &mut |op, literals, dtype| {
                let literals: Vec<_> = literals.iter().map(convert::literal_fields).collect();
                let arguments = (&ops[op].name, literals, dtype.name());
                match Python::attach(|py| evaluate.call1(py, arguments)?.extract::<Vec<u8>>(py)) {
                    Ok(bytes) => Literal::new(dtype, &bytes),
                    Err(error) => {
                        interruption.get_or_insert(error);
                        None
                    }
                }
            })
        });
        match (interruption, planned) {
            (Some(error), _) => Err(error),
            (None, Err(error)) => Err(PlanError::new_err((
                error.origin.0,
                error.problem == Problem::TooLarge,
                error.cause,
            ))),
            (None, Ok(plan)) => Ok(Plan { plan, ops }),
        }
    }
}
