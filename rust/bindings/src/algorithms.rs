//! The planning algorithms on bare arrays, which `anabranch.plan` has checked and copied.

use anabranch_core::schedule::dag::{Cycle, Dag, Sort};
use anabranch_core::schedule::{
    self as planner, Block, Failure, Limits, OverLimit, Overwrite, Streams, Task, Workload,
};
use numpy::{PyArray1, PyReadonlyArray1, PyReadonlyArray2};
use pyo3::exceptions::{PyMemoryError, PyValueError};
use pyo3::prelude::*;

use crate::convert::error;
use crate::room;
use crate::signals::interruptibly;

const BLOCKS_NAMED: usize = 5;

type Numbers<'py> = Bound<'py, PyArray1<i64>>;

fn numbers<'py>(py: Python<'py>, values: &[u32]) -> Numbers<'py> {
    PyArray1::from_iter(py, values.iter().map(|&value| value.into()))
}

pub fn pairs(flat: &[u32]) -> impl Iterator<Item = (u32, u32)> + Clone {
    flat.chunks_exact(2).map(|pair| (pair[0], pair[1]))
}

pub fn cycle_error(py: Python<'_>, cycle: Cycle) -> PyErr {
    let raised = error::<PyValueError>(format!("the graph has a cycle: {cycle}"));
    raised.value(py).setattr("cycle", cycle.0).err().unwrap_or(raised)
}

fn over_limit_error(py: Python<'_>, workload: &Workload, over: OverLimit) -> PyErr {
    let describe = |&it: &u32| format!("block {it} ({} bytes)", workload.blocks[it as usize].bytes);
    let largest: Vec<String> = over.live.iter().take(BLOCKS_NAMED).map(describe).collect();
    let raised = error::<PyMemoryError>(format!(
        "the most frugal plan needs {} bytes, which is over memory_limit; the largest of the {} \
         blocks live at its peak: {}",
        over.needed,
        over.live.len(),
        largest.join(", ")
    ));
    let value = raised.value(py);
    let noted =
        value.setattr("needed", over.needed).and_then(|()| value.setattr("live", over.live));
    noted.err().unwrap_or(raised)
}

fn failure_error(py: Python<'_>, workload: &Workload, failure: Failure) -> PyErr {
    match failure {
        Failure::Cycle(cycle) => cycle_error(py, cycle),
        Failure::OverLimit(over) => over_limit_error(py, workload, over),
        Failure::Stopped => unreachable!("only a signal stops it, and that has been raised"),
    }
}

/// The fields of `anabranch.plan._workload.Workload`.
#[derive(FromPyObject)]
struct Arrays<'py> {
    edges: PyReadonlyArray2<'py, u32>,
    costs: PyReadonlyArray1<'py, f64>,
    widths: PyReadonlyArray1<'py, u32>,
    engines: PyReadonlyArray1<'py, u32>,
    labels: PyReadonlyArray1<'py, i64>,
    sizes: PyReadonlyArray1<'py, i64>,
    devices: PyReadonlyArray1<'py, u32>,
    uses: PyReadonlyArray2<'py, u32>,
    overwrites: PyReadonlyArray2<'py, u32>,
}

impl Arrays<'_> {
    fn workload(&self) -> PyResult<Workload> {
        let (costs, widths) = (self.costs.as_slice()?, self.widths.as_slice()?);
        let (engines, labels) = (self.engines.as_slice()?, self.labels.as_slice()?);
        let links = (self.edges.as_slice()?.len() + self.uses.as_slice()?.len()) / 2;
        let entries = costs.len() + self.sizes.as_slice()?.len();
        room::require_room(entries * room::REWRITE + links * room::SWEEP, "plan this graph")?;
        let task = |at: usize| Task {
            cost: costs[at],
            width: widths[at],
            engine: engines[at],
            label: labels[at].try_into().ok(),
        };
        let blocks = self.sizes.as_slice()?.iter().zip(self.devices.as_slice()?);
        let overwrite = |row: &[u32]| Overwrite { task: row[0], input: row[1], output: row[2] };
        Ok(Workload {
            tasks: (0..costs.len()).map(task).collect(),
            edges: pairs(self.edges.as_slice()?).collect(),
            blocks: blocks.map(|(&bytes, &device)| Block { bytes, device }).collect(),
            uses: pairs(self.uses.as_slice()?).collect(),
            overwrites: self.overwrites.as_slice()?.chunks_exact(3).map(overwrite).collect(),
        })
    }
}

#[pyfunction]
fn toposort<'py>(
    py: Python<'py>,
    nodes: usize,
    edges: PyReadonlyArray2<u32>,
    order: &str,
) -> PyResult<Numbers<'py>> {
    let edges = pairs(edges.as_slice()?);
    room::require_room((nodes + edges.size_hint().0) * room::SWEEP, "sort this graph")?;
    let sorted = py.detach(|| {
        let dag = Dag::new(nodes, edges);
        match order {
            "bfs" => dag.linked_by_number().sort(Sort::Bfs),
            "reverse_dfs" => dag.sort(Sort::ReverseDfs),
            _ => dag.sort(Sort::Dfs),
        }
    });
    Ok(numbers(py, &sorted.map_err(|cycle| cycle_error(py, cycle))?))
}

#[pyfunction]
fn partition<'py>(
    py: Python<'py>,
    edges: PyReadonlyArray2<u32>,
    engines: PyReadonlyArray1<i64>,
) -> PyResult<Numbers<'py>> {
    let entries = engines.as_slice()?.len() + edges.as_slice()?.len() / 2;
    room::require_room(entries * room::SWEEP, "partition this graph")?;
    let (edges, engines) = (pairs(edges.as_slice()?), engines.as_slice()?);
    let found =
        py.detach(|| planner::partition::partition(&Dag::new(engines.len(), edges), engines));
    Ok(numbers(py, &found.map_err(|cycle| cycle_error(py, cycle))?.numbers))
}

#[pyfunction]
fn order<'py>(py: Python<'py>, workload: Arrays) -> PyResult<Numbers<'py>> {
    let workload = workload.workload()?;
    let order = interruptibly(py, |stop| planner::low_memory_order(&workload, stop))?;
    Ok(numbers(py, &order.map_err(|failure| failure_error(py, &workload, failure))?))
}

/// The order, the streams end to end, their lengths, the events end to end, the offsets, and each
/// arena's size and lower bound.
type Planned<'py> =
    (Numbers<'py>, Numbers<'py>, Vec<usize>, Numbers<'py>, Numbers<'py>, Vec<(i64, i64)>);

/// Without `max_streams`, the costs decide whether streams pay.
#[pyfunction]
fn schedule<'py>(
    py: Python<'py>,
    workload: Arrays,
    max_streams: Option<usize>,
    threads: usize,
    event_cost: f64,
    memory: Option<i64>,
    alignment: i64,
) -> PyResult<Planned<'py>> {
    let workload = workload.workload()?;
    let streams = max_streams.map_or(Streams::Auto, Streams::AtMost);
    let limits = Limits { streams, threads, event_cost, memory, alignment };
    let planned = interruptibly(py, |stop| planner::schedule(&workload, &limits, stop))?;
    let planned = planned.map_err(|failure| failure_error(py, &workload, failure))?;
    let events: Vec<u32> = planned.events.into_iter().flat_map(<[u32; 2]>::from).collect();
    Ok((
        numbers(py, &planned.order),
        numbers(py, &planned.streams.concat()),
        planned.streams.iter().map(Vec::len).collect(),
        numbers(py, &events),
        PyArray1::from_vec(py, planned.offsets),
        planned.arenas.iter().map(|arena| (arena.bytes, arena.lower_bound)).collect(),
    ))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(order, module)?)?;
    module.add_function(wrap_pyfunction!(partition, module)?)?;
    module.add_function(wrap_pyfunction!(schedule, module)?)?;
    module.add_function(wrap_pyfunction!(toposort, module)?)
}
