//! The planning algorithms on bare arrays, which `anabranch.plan` has checked and copied.

use anabranch_core::schedule::dag::{Cycle, Dag, Sort};
use numpy::{PyArray1, PyReadonlyArray2};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::convert::error;

type Numbers<'py> = Bound<'py, PyArray1<i64>>;

fn numbers<'py>(py: Python<'py>, values: &[u32]) -> Numbers<'py> {
    PyArray1::from_iter(py, values.iter().map(|&value| value.into()))
}

fn pairs(flat: &[u32]) -> impl Iterator<Item = (u32, u32)> + Clone {
    flat.chunks_exact(2).map(|pair| (pair[0], pair[1]))
}

fn cycle_error(py: Python<'_>, cycle: Cycle) -> PyErr {
    let raised = error::<PyValueError>(format!("the graph has a cycle: {cycle}"));
    raised.value(py).setattr("cycle", cycle.0).err().unwrap_or(raised)
}

#[pyfunction]
fn toposort<'py>(
    py: Python<'py>,
    nodes: usize,
    edges: PyReadonlyArray2<u32>,
    order: &str,
) -> PyResult<Numbers<'py>> {
    let edges = pairs(edges.as_slice()?);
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

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(toposort, module)?)
}
