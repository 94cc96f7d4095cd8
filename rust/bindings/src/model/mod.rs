//! The graph that frameworks build. `anabranch.graph` wraps these ids in handles.

mod edit;
pub mod partition;
mod passes;
mod read;
pub mod scopes;
pub mod values;

use anabranch_core::model::{self as core, GraphId, Inference, Kind, NodeId, Port};
use pyo3::exceptions::{PyIndexError, PyKeyError, PyMemoryError, PyValueError};
use pyo3::prelude::*;

use crate::convert::error;
use crate::room;
use values::Text;

/// `(node, index)`, where no index means the control port.
type PortFields = (u32, Option<u32>);

/// A graph with its subgraphs and their types. Its methods are functions of this module.
#[pyclass(module = "anabranch._native.model")]
pub struct Model {
    pub graph: core::Model,
    types: Inference,
}

impl From<core::Model> for Model {
    fn from(graph: core::Model) -> Self {
        Self { graph, types: Inference::default() }
    }
}

#[pymethods]
impl Model {
    #[new]
    fn new(name: Text) -> Self {
        core::Model::new(&name.0).into()
    }
}

impl Model {
    fn require_room(&self, bytes_each: usize) -> PyResult<()> {
        let bytes = self.graph.id_limit() * bytes_each + self.graph.edge_limit() * room::SWEEP;
        room::require_room(bytes, "work on this graph")
    }

    fn node_id(&self, id: u32) -> PyResult<NodeId> {
        let node = Some(NodeId(id)).filter(|&it| self.graph.holds(it));
        node.ok_or_else(|| error::<PyValueError>("this node has been removed from its graph"))
    }

    fn node_ids(&self, ids: Vec<u32>) -> PyResult<Vec<NodeId>> {
        ids.into_iter().map(|id| self.node_id(id)).collect()
    }

    fn graph_id(&self, id: u32) -> PyResult<GraphId> {
        let graph = Some(GraphId(id)).filter(|&it| self.graph.holds_graph(it));
        graph.ok_or_else(|| error::<PyValueError>("this subgraph has been removed with its node"))
    }

    fn port(&self, (node, index): PortFields) -> PyResult<Port> {
        Ok(self.node_id(node)?.port(index.unwrap_or(Port::CONTROL)))
    }

    fn ports(&self, ports: Vec<PortFields>) -> PyResult<Vec<Port>> {
        ports.into_iter().map(|it| self.port(it)).collect()
    }

    fn open_ports(&self, ports: Vec<Option<PortFields>>) -> PyResult<Vec<Option<Port>>> {
        ports.into_iter().map(|it| it.map(|port| self.port(port)).transpose()).collect()
    }
}

fn port_fields(port: Port) -> PortFields {
    (port.node.0, (!port.is_control()).then_some(port.index))
}

fn ids(nodes: impl IntoIterator<Item = NodeId>) -> Vec<u32> {
    nodes.into_iter().map(|node| node.0).collect()
}

pub fn raise(failure: core::Error) -> PyErr {
    match failure.kind {
        Kind::Invalid => error::<PyValueError>(failure.message),
        Kind::Missing => error::<PyKeyError>(failure.message),
        Kind::OutOfRange => error::<PyIndexError>(failure.message),
        Kind::OutOfMemory => error::<PyMemoryError>(failure.message),
        Kind::Aborted => Python::attach(PyErr::fetch),
    }
}

/// Leaves a Python error pending, for [`raise`] to take up.
fn abort(py: Python<'_>, failure: PyErr) -> core::Error {
    failure.restore(py);
    core::Error::new(Kind::Aborted, "")
}

macro_rules! functions {
    ($($name:ident),* $(,)?) => {
        pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
            $(module.add_function(wrap_pyfunction!($name, module)?)?;)*
            Ok(())
        }
    };
}
use functions;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Model>()?;
    read::register(module)?;
    edit::register(module)?;
    passes::register(module)
}
