//! Building and editing.

use anabranch_core::model::{Attribute, Layouts, NewNode, Position};
use numpy::PyReadonlyArray2;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use super::values::{self, Text};
use super::{Model, PortFields, functions, raise};
use crate::ops::OpTable;
use crate::room;

functions! {
    add, add_many, add_subgraph, rename, rename_graph, connect, set_inputs, set_after, add_control,
    set_graph_inputs, set_targets, set_attribute, delete_attribute, declare_type, declare_layouts,
    reposition, redirect, isolate, remove, replace, replace_by_values, remove_constant_inputs,
    remap, adopt, swap_subgraphs,
}

type Any<'py> = Bound<'py, PyAny>;

/// `(behind, node)`: behind or before a node, or else at the end or the front.
type PositionFields = (bool, Option<u32>);

/// The number of outputs, and the shape and dtype of each.
type Outputs<'py> = (usize, Any<'py>, Any<'py>);

/// `(op, name, inputs, after, attributes, outputs, variable)`.
type NodeFields<'py> = (
    Text,
    Option<Text>,
    Vec<Option<PortFields>>,
    Vec<PortFields>,
    Bound<'py, PyDict>,
    Option<Outputs<'py>>,
    Option<Any<'py>>,
);

fn position(model: &Model, (behind, node): PositionFields) -> PyResult<Position> {
    Ok(match (behind, node) {
        (true, None) => Position::End,
        (false, None) => Position::Front,
        (true, Some(node)) => Position::After(model.node_id(node)?),
        (false, Some(node)) => Position::Before(model.node_id(node)?),
    })
}

#[pyfunction]
fn add(model: &mut Model, graph: u32, fields: NodeFields<'_>) -> PyResult<u32> {
    room::require_room_to_grow(model.graph.id_limit(), room::REWRITE, "add a node")?;
    let (op, name, inputs, after, attributes, outputs, variable) = fields;
    let declared = outputs.map(|(count, shape, dtype)| {
        values::tensor_type(&mut model.graph.symbols, &shape, &dtype).map(|it| vec![it; count])
    });
    let new = NewNode {
        op: &op.0,
        name: name.as_ref().map(|it| it.0.as_str()),
        inputs: &model.open_ports(inputs)?,
        after: &model.ports(after)?,
        attributes: values::attributes(&attributes)?,
        declared: declared.transpose()?,
        variable: variable.as_ref().map(values::variable).transpose()?,
        position: Position::End,
    };
    Ok(model.graph.add(model.graph_id(graph)?, new).map_err(raise)?.0)
}

/// `edges` is dense, with two columns. The GIL stays held, so that nothing writes to it meanwhile.
#[pyfunction]
fn add_many(
    model: &mut Model,
    graph: u32,
    count: usize,
    ops: Vec<Text>,
    edges: PyReadonlyArray2<'_, i64>,
) -> PyResult<u32> {
    model.graph.check_size(model.graph_id(graph)?, count).map_err(raise)?;
    room::require_room((count + edges.as_slice()?.len() / 2) * room::SWEEP, "add these nodes")?;
    let ops: Vec<_> = ops.iter().map(|it| it.0.as_str()).collect();
    let (edges, _) = edges.as_slice()?.as_chunks();
    Ok(model.graph.add_many(model.graph_id(graph)?, count, &ops, edges).map_err(raise)?.0)
}

#[pyfunction]
fn add_subgraph(model: &mut Model, node: u32, role: Text, like: Option<&Model>) -> PyResult<u32> {
    let node = model.node_id(node)?;
    let graph = match like {
        Some(source) => model.graph.add_subgraph_like(node, &role.0, &source.graph),
        None => model.graph.add_subgraph(node, &role.0),
    };
    Ok(graph.map_err(raise)?.0)
}

#[pyfunction]
fn rename(model: &mut Model, node: u32, name: Text) -> PyResult<()> {
    model.graph.rename(model.node_id(node)?, &name.0).map_err(raise)
}

#[pyfunction]
fn rename_graph(model: &mut Model, graph: u32, name: Text) -> PyResult<()> {
    model.graph.rename_graph(model.graph_id(graph)?, &name.0).map_err(raise)
}

#[pyfunction]
fn connect(model: &mut Model, source: Option<PortFields>, target: PortFields) -> PyResult<()> {
    let source = source.map(|it| model.port(it)).transpose()?;
    model.graph.connect(source, model.port(target)?).map_err(raise)
}

#[pyfunction]
fn set_inputs(model: &mut Model, node: u32, sources: Vec<Option<PortFields>>) -> PyResult<()> {
    model.graph.set_inputs(model.node_id(node)?, &model.open_ports(sources)?).map_err(raise)
}

#[pyfunction]
fn set_after(model: &mut Model, node: u32, sources: Vec<PortFields>) -> PyResult<()> {
    model.graph.set_after(model.node_id(node)?, &model.ports(sources)?).map_err(raise)
}

#[pyfunction]
fn add_control(model: &mut Model, source: PortFields, node: u32) -> PyResult<()> {
    model.graph.add_control(model.port(source)?, model.node_id(node)?).map_err(raise)
}

#[pyfunction]
fn set_graph_inputs(model: &mut Model, graph: u32, nodes: Vec<u32>) -> PyResult<()> {
    model.graph.set_graph_inputs(model.graph_id(graph)?, model.node_ids(nodes)?).map_err(raise)
}

#[pyfunction]
fn set_targets(model: &mut Model, graph: u32, nodes: Vec<u32>) -> PyResult<()> {
    model.graph.set_targets(model.graph_id(graph)?, &model.node_ids(nodes)?).map_err(raise)
}

/// A sink stands for its graph. Returns whether there was such an attribute.
fn store(model: &mut Model, node: u32, key: String, value: Option<Attribute>) -> PyResult<bool> {
    let (node, model) = (model.node_id(node)?, &mut model.graph);
    let before = match value {
        _ if !model.is_sink(node) => model.set_attribute(node, &key, value),
        Some(value) => model.graph_attributes_mut(model.graph_of(node)).insert(key, value),
        None => model.graph_attributes_mut(model.graph_of(node)).remove(&key),
    };
    Ok(before.is_some())
}

#[pyfunction]
fn set_attribute(model: &mut Model, node: u32, key: Text, value: &Any<'_>) -> PyResult<()> {
    store(model, node, key.0, Some(values::attribute(value)?)).map(drop)
}

#[pyfunction]
fn delete_attribute(model: &mut Model, node: u32, key: Text) -> PyResult<bool> {
    store(model, node, key.0, None)
}

#[pyfunction]
fn declare_type(
    model: &mut Model,
    port: PortFields,
    shape: &Any<'_>,
    dtype: &Any<'_>,
    table: &OpTable,
) -> PyResult<()> {
    let (port, model) = (model.port(port)?, &mut model.graph);
    let tensor = values::tensor_type(&mut model.symbols, shape, dtype)?;
    model.declare_type(port, tensor, &table.0).map_err(raise)
}

#[pyfunction]
fn declare_layouts(
    model: &mut Model,
    node: u32,
    inputs: Vec<Option<Text>>,
    outputs: Vec<Option<Text>>,
) -> PyResult<()> {
    let [inputs, outputs] =
        [inputs, outputs].map(|side| side.into_iter().map(|it| Some(it?.0)).collect());
    model.graph.declare_layouts(model.node_id(node)?, Layouts { inputs, outputs });
    Ok(())
}

#[pyfunction]
fn reposition(model: &mut Model, node: u32, at: PositionFields) -> PyResult<()> {
    model.graph.reposition(model.node_id(node)?, position(model, at)?).map_err(raise)
}

#[pyfunction]
fn redirect(model: &mut Model, old: PortFields, new: PortFields) -> PyResult<()> {
    model.graph.redirect(model.port(old)?, model.port(new)?).map_err(raise)
}

#[pyfunction]
fn isolate(model: &mut Model, node: u32, forward: Option<Vec<(u32, u32)>>) -> PyResult<()> {
    model.graph.isolate(model.node_id(node)?, forward.as_deref()).map_err(raise)
}

#[pyfunction]
fn remove(model: &mut Model, node: u32, forward: Option<Vec<(u32, u32)>>) -> PyResult<()> {
    model.graph.remove(model.node_id(node)?, forward.as_deref()).map_err(raise)
}

#[pyfunction]
fn replace(model: &mut Model, old: u32, new: u32) -> PyResult<()> {
    model.graph.replace(model.node_id(old)?, model.node_id(new)?).map_err(raise)
}

#[pyfunction]
fn replace_by_values(model: &mut Model, old: u32, values: Vec<PortFields>) -> PyResult<()> {
    model.graph.replace_by_values(model.node_id(old)?, &model.ports(values)?).map_err(raise)
}

#[pyfunction]
fn remove_constant_inputs(model: &mut Model, node: u32) -> PyResult<()> {
    model.graph.remove_constant_inputs(model.node_id(node)?);
    Ok(())
}

#[pyfunction]
fn remap(model: &mut Model, graph: u32, outputs: bool, mapping: Vec<(u32, u32)>) -> PyResult<()> {
    let (graph, model) = (model.graph_id(graph)?, &mut model.graph);
    if outputs { model.remap_outputs(graph, &mapping) } else { model.remap_inputs(graph, &mapping) }
        .map_err(raise)
}

#[pyfunction]
fn adopt(model: &mut Model, graph: u32, nodes: Vec<u32>) -> PyResult<()> {
    model.graph.adopt(model.graph_id(graph)?, &model.node_ids(nodes)?).map_err(raise)
}

#[pyfunction]
fn swap_subgraphs(model: &mut Model, first: u32, second: u32) -> PyResult<()> {
    model.graph.swap_subgraphs(model.graph_id(first)?, model.graph_id(second)?).map_err(raise)
}
