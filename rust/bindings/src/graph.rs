//! Building a graph from Python, and planning it.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use anabranch_core::error::Problem;
use anabranch_core::ir::{
    self, Buffer, BufferId, Control, EngineId, Interval, Literal, Node, Op, Origin, Region,
    Storage, SymbolId,
};
use anabranch_core::limits::MOST_NESTING;
use anabranch_core::ops::Callee;
use anabranch_core::schedule::Phase;
use anabranch_core::{overlap, pipeline, verify};

use anabranch_core::schedule::Streams;
use anabranch_runtime::pool;
use pyo3::exceptions::{PyException, PyRecursionError, PyValueError};
use pyo3::prelude::*;

use crate::convert;
use crate::dump::Dump;
use crate::ops::OpTable;
use crate::plan::Plan;
use crate::room;
use crate::signals::interruptibly;

pyo3::create_exception!(
    anabranch._native,
    PlanError,
    PyException,
    "(origin, is too large, cause, [(related origin, remark)])"
);

/// `(most streams, threads, memory limit, check)`.
type OptionFields = (Option<usize>, Option<usize>, Option<i64>, bool, Option<PathBuf>);

#[pyclass(module = "anabranch._native")]
pub struct Graph {
    graph: ir::Graph,
    /// For each region being recorded, the nodes of the one around it, and its own locals.
    open: Vec<Region>,
    /// By handle, until a node takes them.
    closed: Vec<Option<Region>>,
    /// In all regions together.
    node_count: usize,
}

impl Graph {
    fn take_region(&mut self, handle: usize) -> PyResult<Region> {
        let region = self.closed.get_mut(handle).and_then(Option::take);
        region.ok_or_else(|| PyValueError::new_err("the region is unknown, or in use"))
    }

    fn enter(&mut self, mut region: Region) -> PyResult<()> {
        if self.open.len() >= MOST_NESTING {
            let message = format!("branches and loops nest more than {MOST_NESTING} deep");
            return Err(convert::error::<PyRecursionError>(message));
        }
        std::mem::swap(&mut region.nodes, &mut self.graph.nodes);
        self.open.push(region);
        Ok(())
    }

    fn add_control(
        &mut self,
        mut control: Control,
        predicate: Option<&Bound<'_, PyAny>>,
        origin: u32,
    ) -> PyResult<()> {
        for region in control.regions_mut() {
            region.locals.retain(|&buffer| self.graph.is_temporary(buffer));
        }
        let inputs = predicate.map(convert::operand).into_iter().collect::<PyResult<_>>()?;
        let op = Op::Control(Box::new(control));
        self.graph.nodes.push(Node {
            op,
            inputs,
            outputs: Default::default(),
            origin: Origin(origin),
        });
        Ok(())
    }
}

#[pymethods]
impl Graph {
    #[new]
    fn new(ops: &OpTable) -> Self {
        Self {
            graph: ir::Graph::new(Arc::clone(&ops.0)),
            open: Vec::new(),
            closed: Vec::new(),
            node_count: 0,
        }
    }

    /// Adds a temporary, which `set_buffer` can turn into any other kind.
    fn add_buffer(&mut self, bytes: i64) -> u32 {
        let buffer = self.graph.add_temporary(bytes);
        if let Some(region) = self.open.last_mut() {
            region.locals.push(buffer);
        }
        buffer.0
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
        self.graph.buffers[BufferId(buffer)] = Buffer { storage, bytes, alignment };
        Ok(())
    }

    /// Undoes `set_buffer`.
    fn make_temporary(&mut self, buffer: u32) {
        self.graph.buffers[BufferId(buffer)].storage = Storage::Temporary;
    }

    fn add_symbol(&mut self, low: i64, high: i64) -> u32 {
        self.graph.symbols.push(Interval { low, high }).0
    }

    /// States that a constant plus terms is not negative wherever its latest symbol is bound.
    fn add_fact(&mut self, constant: i64, terms: Vec<(u32, i64)>) {
        Arc::make_mut(&mut self.graph.facts).add(convert::offset(constant, &terms));
    }

    /// The least and the most that a constant plus terms can be.
    fn bounds(&self, constant: i64, terms: Vec<(u32, i64)>) -> (i64, i64) {
        let expr = convert::offset(constant, &terms);
        let bounds = self.graph.bounds(&expr).unwrap_or_else(|| expr.bounds(&self.graph.symbols));
        (bounds.low, bounds.high)
    }

    /// Whether the view can be shown to stay in its buffer.
    fn fits(&self, view: &Bound<'_, PyAny>) -> PyResult<bool> {
        Ok(verify::verify_view(&self.graph, &convert::view(view)?).is_ok())
    }

    fn may_overlap(&self, first: &Bound<'_, PyAny>, second: &Bound<'_, PyAny>) -> PyResult<bool> {
        Ok(overlap::may_overlap(
            &convert::view(first)?,
            &convert::view(second)?,
            &self.graph.symbols,
        ))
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
        room::require_room_to_grow(self.node_count, room::PIPELINE, "trace this call")?;
        self.node_count += 1;
        let find = |name| {
            self.graph
                .ops
                .find(name)
                .ok_or_else(|| PyValueError::new_err(format!("unknown op {name}")))
        };
        let op = match (kind, op.map(find).transpose()?) {
            ("copy", None) => Op::Copy,
            ("elementwise", Some(op)) => Op::Elementwise(op),
            ("reduce", Some(op)) => Op::Reduce { op, axes: attribute },
            ("scan", Some(op)) => Op::Scan { op, axis: attribute.try_into()? },
            ("gather", None) => Op::Gather,
            ("scatter", op) => Op::Scatter { op },
            ("matmul", None) => Op::MatMul,
            ("convolution", None) => Op::Convolution,
            ("check", None) => Op::Check,
            ("index", None) => Op::Index(SymbolId(attribute.try_into()?)),
            ("call", None) => Op::Call,
            _ => return Err(PyValueError::new_err(format!("unknown node {kind}"))),
        };
        let inputs = inputs.iter().map(convert::operand).collect::<PyResult<_>>()?;
        let outputs = outputs.iter().map(convert::view).collect::<PyResult<_>>()?;
        self.graph.nodes.push(Node { op, inputs, outputs, origin: Origin(origin) });
        Ok(())
    }

    /// Nodes and temporaries that are added from now on belong to a new region.
    fn open_region(&mut self) -> PyResult<()> {
        self.enter(Region::default())
    }

    /// Adds to a closed region. Closing it again gives a new handle.
    fn reopen_region(&mut self, handle: usize) -> PyResult<()> {
        let region = self.take_region(handle)?;
        self.enter(region)
    }

    fn close_region(&mut self) -> PyResult<usize> {
        let mut region =
            self.open.pop().ok_or_else(|| PyValueError::new_err("no region is open"))?;
        std::mem::swap(&mut region.nodes, &mut self.graph.nodes);
        self.closed.push(Some(region));
        Ok(self.closed.len() - 1)
    }

    fn add_if(
        &mut self,
        predicate: &Bound<'_, PyAny>,
        if_true: usize,
        if_false: usize,
        group: i64,
        origin: u32,
    ) -> PyResult<()> {
        let (if_true, if_false) = (self.take_region(if_true)?, self.take_region(if_false)?);
        self.add_control(Control::If { group, if_true, if_false }, Some(predicate), origin)
    }

    fn add_while(
        &mut self,
        predicate: &Bound<'_, PyAny>,
        condition: usize,
        body: usize,
        origin: u32,
    ) -> PyResult<()> {
        let (condition, body) = (self.take_region(condition)?, self.take_region(body)?);
        self.add_control(Control::While { condition, body }, Some(predicate), origin)
    }

    /// The symbol counts from 0. `trips` is a constant and `(symbol, coefficient)` terms.
    fn add_for(
        &mut self,
        symbol: u32,
        trips: (i64, Vec<(u32, i64)>),
        body: usize,
        origin: u32,
    ) -> PyResult<()> {
        let (stop, body) = (convert::offset(trips.0, &trips.1), self.take_region(body)?);
        let control =
            Control::For { index: SymbolId(symbol), start: 0.into(), stop, step: 1, body };
        self.add_control(control, None, origin)
    }

    /// Gives the nodes of an origin a stream label.
    fn label_origin(&mut self, origin: u32, label: &str) {
        Arc::make_mut(&mut self.graph.labels).set(Origin(origin), label);
    }

    /// States what the declaration of its op says about the call with this origin.
    fn describe_call(&mut self, origin: u32, cost: u32, pure: bool) {
        Arc::make_mut(&mut self.graph.callees)
            .insert(Origin(origin), Callee { cost, pure, phase: Phase::Neither });
    }

    /// States that one call starts work in the background, and that another waits for it.
    fn pair_calls(&mut self, start: u32, wait: u32) {
        for (origin, phase) in [(start, Phase::Starts), (wait, Phase::Awaits)] {
            Arc::make_mut(&mut self.graph.callees)
                .insert(Origin(origin), Callee { cost: 1, pure: false, phase });
        }
    }

    fn relocate(&mut self, homes: HashMap<u32, (u32, i64)>) {
        self.graph.relocate(|buffer| {
            homes.get(&buffer.0).map(|&(home, offset)| (BufferId(home), offset))
        });
    }

    /// Plans the graph and leaves it empty. `evaluate(op, literals, dtype)` folds constants.
    fn plan(
        &mut self,
        py: Python<'_>,
        engine: u32,
        options: OptionFields,
        evaluate: Py<PyAny>,
    ) -> PyResult<Plan> {
        room::require_room(self.node_count * room::PIPELINE, "plan this call")?;
        let (streams, threads, memory_limit, check, folder) = options;
        let streams = streams.map_or(Streams::Auto, Streams::AtMost);
        let threads = threads.unwrap_or_else(pool::default_threads);
        let ops = Arc::clone(&self.graph.ops);
        let mut graph = std::mem::replace(&mut self.graph, ir::Graph::new(Arc::clone(&ops)));
        graph.engine = EngineId(engine);
        let nests = std::env::var_os("ANABRANCH_NESTS").is_none_or(|text| text != "0");
        let mut interruption = None;
        let (planned, dumped) = interruptibly(py, |stop| {
            let dump = folder.map(Dump::new);
            let watch =
                &|pass: &str, graph: &ir::Graph| dump.iter().for_each(|it| it.write(pass, graph));
            let options =
                pipeline::Options { streams, threads, memory_limit, check, nests, stop, watch };
            let planned = pipeline::plan(graph, options, &mut |op, literals, dtype| {
                let literals: Vec<_> = literals.iter().map(convert::literal_fields).collect();
                let arguments = (&ops[op].name, literals, dtype.name());
                match Python::attach(|py| evaluate.call1(py, arguments)?.extract::<Vec<u8>>(py)) {
                    Ok(bytes) => Literal::new(dtype, &bytes),
                    Err(error) => {
                        interruption.get_or_insert(error);
                        None
                    }
                }
            });
            (planned, dump.map_or(Ok(()), Dump::finish))
        })?;
        dumped?;
        match (interruption, planned) {
            (Some(error), _) => Err(error),
            (None, Err(error)) => Err(PlanError::new_err((
                error.origin.0,
                error.problem == Problem::TooLarge,
                error.cause,
                error
                    .related
                    .into_iter()
                    .map(|(origin, remark)| (origin.0, remark))
                    .collect::<Vec<_>>(),
            ))),
            (None, Ok(plan)) => Ok(Plan { plan, ops }),
        }
    }
}
