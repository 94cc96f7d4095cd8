//! Merging under the second-path check, in an order that the caller chooses.

use anabranch_core::cluster::Clusters;
use numpy::{PyArray1, PyReadonlyArray2};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::convert::error;

fn rows(flat: &[u32]) -> impl Iterator<Item = (usize, usize)> {
    flat.chunks_exact(2).map(|row| (row[0] as usize, row[1] as usize))
}

/// Merges the clusters of each pair in turn, unless that would close a cycle. Returns for each
/// node the one that names its cluster. Every edge must lead to a higher number.
#[pyfunction]
fn contract<'py>(
    py: Python<'py>,
    nodes: usize,
    edges: PyReadonlyArray2<u32>,
    pairs: PyReadonlyArray2<u32>,
) -> PyResult<Bound<'py, PyArray1<i64>>> {
    let (edges, pairs) = (edges.as_slice()?, pairs.as_slice()?);
    if rows(edges).any(|(from, to)| from >= to || to >= nodes) {
        return Err(error::<PyValueError>("the nodes are not in a topological order"));
    }
    if pairs.iter().any(|&node| node as usize >= nodes) {
        return Err(error::<PyValueError>("a pair names a node that the graph lacks"));
    }
    let names = py.detach(|| {
        let edges = rows(edges).map(|(from, to)| (from, to, true));
        let mut clusters = Clusters::new(nodes, edges).exact();
        for (a, b) in rows(pairs) {
            let (a, b) = (clusters.find(a), clusters.find(b));
            if a != b {
                // A refusal leaves the two apart, which is the answer.
                let _ = clusters.merge(a, b);
            }
        }
        (0..nodes).map(|node| clusters.find(node) as i64).collect()
    });
    Ok(PyArray1::from_vec(py, names))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(contract, module)?)
}
