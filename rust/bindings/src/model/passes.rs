//! Whatever walks a whole graph. It runs without the GIL.

use anabranch_core::model::{self as core, Conflict, GraphId, LayoutInference, NodeId, Order};
use anabranch_core::ops::Layout;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use super::values::{self, Text, TypeFields};
use super::{Model, PortFields, abort, functions, ids, raise};
use crate::convert::error;
use crate::ops::OpTable;
use crate::room;

functions! {
    sort, sorted, place_events, prune,  raised, copy, difference, to_text, to_text_and_data, parse, verify_edges, infer,
    type_of, infer_layouts,
}

/// The most memory that parsing takes, over the length of the text.
const BYTES_PER_LETTER: usize = 32;

fn order(name: &str) -> PyResult<Order> {
    Ok(match name {
        "stable" => Order::Stable,
        "dfs" => Order::Dfs,
        "reverse_dfs" => Order::ReverseDfs,
        "bfs" => Order::Bfs,
        _ => {
            let message =
                format!("the order must be 'stable', 'dfs', 'reverse_dfs' or 'bfs', not '{name}'");
            return Err(error::<PyValueError>(message));
        }
    })
}

#[pyfunction]
fn sort(
    py: Python<'_>,
    model: &mut Model,
    graph: u32,
    kind: Text,
    inputs: Option<Vec<u32>>,
) -> PyResult<()> {
    let (graph, order) = (model.graph_id(graph)?, order(&kind.0)?);
    let inputs = inputs.map(|it| model.node_ids(it)).transpose()?;
    model.require_room(room::SWEEP)?;
    py.detach(|| model.graph.sort(graph, order, inputs.as_deref())).map_err(raise)
}

#[pyfunction]
fn sorted(
    py: Python<'_>,
    model: &Model,
    graph: u32,
    kind: Text,
    inputs: Option<Vec<u32>>,
) -> PyResult<Vec<u32>> {
    let (graph, order) = (model.graph_id(graph)?, order(&kind.0)?);
    let inputs = inputs.map(|it| model.node_ids(it)).transpose()?;
    model.require_room(room::SWEEP)?;
    py.detach(|| model.graph.sorted(graph, order, inputs.as_deref())).map(ids).map_err(raise)
}

#[pyfunction]
fn place_events(py: Python<'_>, model: &mut Model, graph: u32) -> PyResult<()> {
    let graph = model.graph_id(graph)?;
    model.require_room(room::REWRITE)?;
    py.detach(|| model.graph.place_events(graph)).map_err(raise)
}

#[pyfunction]
fn prune(py: Python<'_>, model: &mut Model, graph: u32, table: &OpTable) -> PyResult<usize> {
    let graph = model.graph_id(graph)?;
    model.require_room(room::SWEEP)?;
    Ok(py.detach(|| model.graph.prune(graph, &table.0)))
}

#[pyfunction]
fn raised(py: Python<'_>, model: &Model, table: &OpTable) -> PyResult<Option<Model>> {
    model.require_room(room::REWRITE)?;
    Ok(py.detach(|| model.graph.raised(&table.0)).map_err(raise)?.map(Model::from))
}

#[pyfunction]
fn copy(py: Python<'_>, model: &Model, graph: u32) -> PyResult<Model> {
    let graph = model.graph_id(graph)?;
    model.require_room(room::REWRITE)?;
    py.detach(|| model.graph.copy(graph)).map(Model::from).map_err(raise)
}

#[pyfunction]
fn difference(
    py: Python<'_>,
    model: &Model,
    graph: u32,
    other: &Model,
    other_graph: u32,
    ordered: bool,
) -> PyResult<Option<String>> {
    let (graph, other_graph) = (model.graph_id(graph)?, other.graph_id(other_graph)?);
    model.require_room(room::SWEEP)?;
    Ok(py.detach(|| model.graph.difference(graph, &other.graph, other_graph, ordered)))
}

#[pyfunction]
fn to_text(py: Python<'_>, model: &Model, graph: u32) -> PyResult<String> {
    let graph = model.graph_id(graph)?;
    model.require_room(room::REWRITE)?;
    py.detach(|| model.graph.to_text(graph)).map_err(raise)
}

/// An array, and its offset in the data.
type Placed<'py> = (usize, Bound<'py, PyAny>);

#[pyfunction]
fn to_text_and_data<'py>(
    py: Python<'py>,
    model: &Model,
    graph: u32,
) -> PyResult<(String, Vec<Placed<'py>>)> {
    let graph = model.graph_id(graph)?;
    model.require_room(room::REWRITE)?;
    let (text, tensors) = py.detach(|| model.graph.to_text_and_data(graph)).map_err(raise)?;
    let arrays =
        tensors.iter().map(|(at, tensor)| Ok((*at, values::tensor_to_python(py, tensor)?)));
    Ok((text, arrays.collect::<PyResult<_>>()?))
}

/// `data` has the bytes of the tensors that the text gives by offset.
#[pyfunction]
#[pyo3(signature = (text, data=None))]
fn parse(
    py: Python<'_>,
    text: Text,
    data: Option<Bound<'_, numpy::PyUntypedArray>>,
) -> PyResult<Model> {
    room::require_room(text.0.len() * BYTES_PER_LETTER, "read this graph")?;
    let data = data.as_ref().map(values::tensor).transpose()?.map(|tensor| tensor.data);
    let new_variable = |tensor: &_| {
        let made =
            Python::attach(|py| values::new_variable(py, tensor).map_err(|it| it.to_string()));
        made.map_err(|cause| core::Error::new(core::Kind::Invalid, cause))
    };
    py.detach(|| core::Model::parse(&text.0, data, &new_variable)).map(Model::from).map_err(raise)
}

#[pyfunction]
fn verify_edges(
    py: Python<'_>,
    model: &Model,
    graph: u32,
    table: &OpTable,
    allow_isolated: bool,
) -> PyResult<()> {
    let graph = model.graph_id(graph)?;
    model.require_room(room::SWEEP)?;
    py.detach(|| model.graph.verify_edges(graph, &table.0, allow_isolated)).map_err(raise)
}

pub(super) fn update(py: Python<'_>, model: &mut Model, table: &OpTable) -> PyResult<usize> {
    if model.types.is_current(&model.graph, &table.0) {
        return Ok(0);
    }
    room::require_room(model.types.unseen(&model.graph) * room::REWRITE, "infer these types")?;
    let poll = || Python::attach(|py| py.check_signals().map_err(|failure| abort(py, failure)));
    py.detach(|| model.types.update(&mut model.graph, &table.0, &poll)).map_err(raise)
}

#[pyfunction]
fn infer(py: Python<'_>, model: &mut Model, graph: u32, table: &OpTable) -> PyResult<usize> {
    let graph = model.graph_id(graph)?;
    let count = update(py, model, table)?;
    model.types.check(&model.graph, graph).map(|()| count).map_err(raise)
}

#[pyfunction]
fn type_of<'py>(
    py: Python<'py>,
    model: &mut Model,
    port: PortFields,
    table: &OpTable,
) -> PyResult<TypeFields<'py>> {
    let port = model.port(port)?;
    update(py, model, table)?;
    let tensor = model.types.type_of(&model.graph, port).map_err(raise)?;
    values::type_to_python(py, &model.graph.symbols, &tensor)
}

/// `(node, inputs, outputs)` for each node with a layout.
type LayoutFields = Vec<(u32, Vec<Layout>, Vec<Layout>)>;
/// `(node, is_input, index, given, wanted)`.
type ConflictFields = Vec<(u32, bool, u32, String, String)>;

#[pyfunction]
fn infer_layouts(
    py: Python<'_>,
    model: &mut Model,
    table: &OpTable,
    default: Option<Text>,
) -> PyResult<(LayoutFields, ConflictFields)> {
    infer(py, model, GraphId::ROOT.0, table)?;
    model.require_room(room::REWRITE)?;
    let Model { graph, types } = &*model;
    py.detach(|| {
        let default = default.as_ref().map(|it| it.0.as_str());
        let found = LayoutInference::run(graph, &table.0, types, default)?;
        let fields = |node: NodeId| {
            let core::Layouts { inputs, outputs } = found.of(node);
            inputs.iter().chain(&outputs).any(Option::is_some).then_some((node.0, inputs, outputs))
        };
        let layouts = graph.all_nodes(GraphId::ROOT).filter_map(fields).collect();
        let conflict = |Conflict { port, is_input, given, wanted }| {
            (port.node.0, is_input, port.index, given, wanted)
        };
        Ok((layouts, found.conflicts.into_iter().map(conflict).collect()))
    })
    .map_err(raise)
}
