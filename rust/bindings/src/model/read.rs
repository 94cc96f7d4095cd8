//! Reading graphs and nodes.

use anabranch_core::model::{Attributes, NodeId};
use numpy::PyArray1;
use pyo3::prelude::*;

use super::values::{self, Text};
use super::{Model, PortFields, functions, ids, port_fields, raise};
use crate::ops::OpTable;

functions! {
    graph_name, owner, node_count, total_node_count, nodes, find, resolve, graph_inputs, sink, captures, holds,
    graph_of, name, op, inputs, after, consumers, neighbours, output_count, check_output, subgraphs,
    variable, attribute_names, attribute, unchanging,
}

#[pyfunction]
fn graph_name(model: &Model, graph: u32) -> PyResult<String> {
    Ok(model.graph.graph_name(model.graph_id(graph)?).into())
}

#[pyfunction]
fn owner(model: &Model, graph: u32) -> PyResult<Option<u32>> {
    Ok(model.graph.owner(model.graph_id(graph)?).map(|node| node.0))
}

#[pyfunction]
fn node_count(model: &Model, graph: u32) -> PyResult<usize> {
    Ok(model.graph.node_count(model.graph_id(graph)?))
}

/// With those of all subgraphs.
#[pyfunction]
fn total_node_count(model: &Model, graph: u32) -> PyResult<usize> {
    Ok(model.graph.all_nodes(model.graph_id(graph)?).count())
}

#[pyfunction]
fn nodes(model: &Model, graph: u32, op: Option<Text>, recursive: bool) -> PyResult<Vec<u32>> {
    let (graph, model) = (model.graph_id(graph)?, &model.graph);
    let wanted = |&node: &NodeId| op.as_ref().is_none_or(|op| model.op(node) == op.0);
    Ok(if recursive {
        ids(model.all_nodes(graph).filter(wanted))
    } else {
        ids(model.nodes(graph).filter(wanted))
    })
}

#[pyfunction]
fn find(model: &Model, graph: u32, name: Text) -> PyResult<Option<u32>> {
    Ok(model.graph.find(model.graph_id(graph)?, &name.0).map(|node| node.0))
}

#[pyfunction]
fn resolve(model: &Model, graph: u32, text: Text) -> PyResult<PortFields> {
    let (node, index) = model.graph.resolve(model.graph_id(graph)?, &text.0).map_err(raise)?;
    Ok((node.0, index))
}

#[pyfunction]
fn graph_inputs(model: &Model, graph: u32) -> PyResult<Vec<u32>> {
    Ok(ids(model.graph.graph_inputs(model.graph_id(graph)?)))
}

/// The hidden node that reads the graph's outputs and waits for its targets.
#[pyfunction]
fn sink(model: &Model, graph: u32) -> PyResult<u32> {
    Ok(model.graph.sink(model.graph_id(graph)?).0)
}

#[pyfunction]
fn captures(model: &Model, graph: u32) -> PyResult<Vec<PortFields>> {
    Ok(model.graph.captures(model.graph_id(graph)?).into_iter().map(port_fields).collect())
}

#[pyfunction]
fn holds(model: &Model, node: u32) -> bool {
    model.graph.holds(NodeId(node))
}

#[pyfunction]
fn graph_of(model: &Model, node: u32) -> PyResult<u32> {
    Ok(model.graph.graph_of(model.node_id(node)?).0)
}

#[pyfunction]
fn name(model: &Model, node: u32) -> PyResult<String> {
    Ok(model.graph.name(model.node_id(node)?).into_owned())
}

#[pyfunction]
fn op(model: &Model, node: u32) -> PyResult<String> {
    Ok(model.graph.op(model.node_id(node)?).into())
}

#[pyfunction]
fn inputs(model: &Model, node: u32) -> PyResult<Vec<Option<PortFields>>> {
    Ok(model.graph.inputs(model.node_id(node)?).map(|it| it.map(port_fields)).collect())
}

#[pyfunction]
fn after(model: &Model, node: u32) -> PyResult<Vec<PortFields>> {
    Ok(model.graph.after(model.node_id(node)?).into_iter().map(port_fields).collect())
}

/// The inputs of nodes that read the port.
#[pyfunction]
fn consumers(model: &Model, port: PortFields) -> PyResult<Vec<(u32, u32)>> {
    let (port, model) = (model.port(port)?, &model.graph);
    let targets = model.uses(port.node).filter(|edge| edge.source == port).map(|edge| edge.target);
    Ok(targets
        .filter(|it| !it.is_control() && !model.is_sink(it.node))
        .map(|it| (it.node.0, it.index))
        .collect())
}

/// The other end of each edge that leaves the node, or else enters it. There may be repeats.
#[pyfunction]
fn neighbours(model: &Model, node: u32, forward: bool) -> PyResult<Vec<u32>> {
    let (node, model) = (model.node_id(node)?, &model.graph);
    if !forward {
        return Ok(ids(model.incoming(node).map(|edge| edge.source.node)));
    }
    let users =
        model.uses(node).filter_map(|it| model.ancestor_in(model.graph_of(node), it.target.node));
    Ok(ids(users.filter(|&it| !model.is_sink(it))))
}

#[pyfunction]
fn output_count(model: &Model, node: u32, table: &OpTable) -> PyResult<usize> {
    Ok(model.graph.output_count(model.node_id(node)?, &table.0))
}

#[pyfunction]
fn check_output(model: &Model, port: PortFields) -> PyResult<()> {
    model.graph.check_output(model.port(port)?).map_err(raise)
}

#[pyfunction]
fn subgraphs(model: &Model, node: u32) -> PyResult<Vec<u32>> {
    Ok(model.graph.subgraphs(model.node_id(node)?).iter().map(|graph| graph.0).collect())
}

#[pyfunction]
fn variable(py: Python<'_>, model: &Model, node: u32) -> PyResult<Option<Py<PyAny>>> {
    Ok(model.graph.variable(model.node_id(node)?).and_then(|it| values::variable_to_python(py, it)))
}

/// A sink stands for its graph.
fn attributes(model: &Model, node: u32) -> PyResult<&Attributes> {
    let (node, model) = (model.node_id(node)?, &model.graph);
    Ok(if model.is_sink(node) {
        model.graph_attributes(model.graph_of(node))
    } else {
        model.attributes(node)
    })
}

#[pyfunction]
fn attribute_names(model: &Model, node: u32) -> PyResult<Vec<String>> {
    Ok(attributes(model, node)?.keys().cloned().collect())
}

/// In a tuple of one, if there is such an attribute.
#[pyfunction]
fn attribute<'py>(
    py: Python<'py>,
    model: &Model,
    node: u32,
    key: Text,
) -> PyResult<Option<(Bound<'py, PyAny>,)>> {
    attributes(model, node)?
        .get(&key.0)
        .map(|it| Ok((values::attribute_to_python(py, it)?,)))
        .transpose()
}

#[pyfunction]
#[pyo3(signature = (bytes, *, mapped = false))]
fn unchanging<'py>(bytes: &Bound<'py, PyArray1<u8>>, mapped: bool) -> PyResult<Bound<'py, PyAny>> {
    values::unchanging(bytes, mapped)
}
