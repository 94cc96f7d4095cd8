//! How a graph and its subgraphs are stored, and what can be read from them.
//!
//! One [`Model`] holds all nodes and edges in flat tables, so dropping it never recurses. Ids are
//! never used twice, which is how a stale handle is recognised. Each graph has a hidden *sink*
//! node, whose inputs are the graph's outputs and whose control inputs are its targets. So whatever
//! moves the users of a value also moves the outputs.
//!
//! Methods expect ids that [`Model::holds`] and [`Model::holds_graph`] accept.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::successors;

use rustc_hash::FxHashMap;

use super::inputs::Inputs;
use super::{Attribute, Attributes, Layouts, Symbols, Tensor, TensorType, Variable, op};
use crate::ir::{Id, IdVec, ids};

ids!(GraphId, NodeId, EdgeId, OpName);

impl GraphId {
    pub const ROOT: Self = Self(0);
    pub(super) const REMOVED: Self = Self(u32::MAX);
}

impl EdgeId {
    pub(super) const NONE: Self = Self(u32::MAX);
}

/// A numbered data port of a node, or its control port.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Port {
    pub node: NodeId,
    pub index: u32,
}

impl Port {
    pub const CONTROL: u32 = u32::MAX;

    #[inline]
    pub fn is_control(self) -> bool {
        self.index == Self::CONTROL
    }
}

impl NodeId {
    #[inline]
    pub fn port(self, index: u32) -> Port {
        Port { node: self, index }
    }

    pub fn control(self) -> Port {
        self.port(Port::CONTROL)
    }
}

/// From an output to an input. A data output may lead to a control input, but not the reverse.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Edge {
    pub source: Port,
    pub target: Port,
}

/// An edge, in the ring of all that leave its source node. Ids and rings follow link order.
#[derive(Clone, Debug)]
pub(super) struct Link {
    pub edge: Edge,
    pub previous: EdgeId,
    pub next: EdgeId,
}

/// A node, in the ring of its graph, which starts and ends at the sink.
#[derive(Clone, Debug)]
pub(super) struct Node {
    pub op: OpName,
    pub graph: GraphId,
    pub previous: NodeId,
    pub next: NodeId,
    pub first_use: EdgeId,
    pub inputs: Inputs,
}

impl Node {
    #[inline]
    pub fn new(op: OpName, graph: GraphId, previous: NodeId, next: NodeId) -> Self {
        Self { op, graph, previous, next, first_use: EdgeId::NONE, inputs: Inputs::EMPTY }
    }
}

/// What many nodes do without.
#[derive(Clone, Debug)]
pub(super) struct Details {
    pub name: Option<Box<str>>,
    pub attributes: Attributes,
    pub after: BTreeMap<Port, EdgeId>,
    pub declared: Option<Vec<TensorType>>,
    pub layouts: Option<Box<Layouts>>,
    pub subgraphs: Vec<GraphId>,
    pub variable: Option<Variable>,
}

const NO_DETAILS: Details = Details {
    name: None,
    attributes: BTreeMap::new(),
    after: BTreeMap::new(),
    declared: None,
    layouts: None,
    subgraphs: Vec::new(),
    variable: None,
};

#[derive(Clone, Debug)]
pub(super) struct Graph {
    /// For a subgraph, its role.
    pub name: String,
    pub attributes: Attributes,
    pub owner: Option<NodeId>,
    pub depth: usize,
    pub sink: NodeId,
    pub len: usize,
    /// Removed nodes stay in it, to be skipped.
    pub inputs: Vec<NodeId>,
    /// Only the names that were given.
    pub names: FxHashMap<Box<str>, NodeId>,
    /// The numbers of future nodes whose default name may be taken.
    pub reserved: BTreeSet<u32>,
    /// The edges that come from outside and end in this graph or below it.
    pub captures: BTreeSet<EdgeId>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Journal {
    /// Nodes from this number on are new, and need no entry.
    pub seen: u32,
    pub edited: BTreeSet<NodeId>,
}

/// A graph with all its subgraphs.
#[derive(Clone, Debug)]
pub struct Model {
    pub(super) nodes: IdVec<NodeId, Node>,
    /// By node, as far as the last that has any.
    pub(super) details: Vec<Option<Box<Details>>>,
    pub(super) long_inputs: Vec<Vec<EdgeId>>,
    pub(super) links: IdVec<EdgeId, Link>,
    pub(super) graphs: IdVec<GraphId, Graph>,
    pub(super) ops: IdVec<OpName, Box<str>>,
    pub(super) op_names: FxHashMap<Box<str>, OpName>,
    /// What inference has yet to look at.
    pub(super) journal: Journal,
    pub symbols: Symbols,
}

impl Model {
    pub fn holds(&self, node: NodeId) -> bool {
        self.nodes.get(node).is_some_and(|it| it.graph != GraphId::REMOVED)
    }

    pub fn holds_graph(&self, graph: GraphId) -> bool {
        self.graphs.get(graph).is_some_and(|it| self.holds(it.sink))
    }

    /// More than any id of a node: the length of a side table.
    pub fn id_limit(&self) -> usize {
        self.nodes.as_slice().len()
    }

    /// The edges that have ever been made, removed ones included.
    pub fn edge_limit(&self) -> usize {
        self.links.as_slice().len()
    }

    pub fn graph_name(&self, graph: GraphId) -> &str {
        &self.graphs[graph].name
    }

    pub fn graph_attributes(&self, graph: GraphId) -> &Attributes {
        &self.graphs[graph].attributes
    }

    pub fn graph_attributes_mut(&mut self, graph: GraphId) -> &mut Attributes {
        &mut self.graphs[graph].attributes
    }

    pub fn owner(&self, graph: GraphId) -> Option<NodeId> {
        self.graphs[graph].owner
    }

    pub fn parent(&self, graph: GraphId) -> Option<GraphId> {
        self.owner(graph).map(|node| self.graph_of(node))
    }

    /// The graph, and then those around it.
    pub fn scopes(&self, graph: GraphId) -> impl Iterator<Item = GraphId> {
        successors(Some(graph), |&it| self.parent(it))
    }

    /// The node of `graph` that is `node` or has it in a subgraph.
    pub fn ancestor_in(&self, graph: GraphId, node: NodeId) -> Option<NodeId> {
        successors(Some(node), |&it| self.owner(self.graph_of(it)))
            .find(|&it| self.graph_of(it) == graph)
    }

    pub fn sink(&self, graph: GraphId) -> NodeId {
        self.graphs[graph].sink
    }

    pub fn is_sink(&self, node: NodeId) -> bool {
        self.sink(self.graph_of(node)) == node
    }

    pub fn node_count(&self, graph: GraphId) -> usize {
        self.graphs[graph].len
    }

    /// The graph's own nodes, in program order.
    pub fn nodes(&self, graph: GraphId) -> impl Iterator<Item = NodeId> {
        let sink = self.sink(graph);
        successors(Some(self.nodes[sink].next), |&it| Some(self.nodes[it].next))
            .take_while(move |&it| it != sink)
    }

    /// Each node, then the nodes of its subgraphs, then the next node.
    pub fn all_nodes(&self, graph: GraphId) -> impl Iterator<Item = NodeId> {
        let mut open = vec![self.nodes(graph)];
        std::iter::from_fn(move || {
            loop {
                if let Some(node) = open.last_mut()?.next() {
                    open.extend(self.subgraphs(node).iter().rev().map(|&it| self.nodes(it)));
                    return Some(node);
                }
                open.pop();
            }
        })
    }

    /// The graph, and all below it in the order of [`Self::all_nodes`] of their owners.
    pub fn all_graphs(&self, graph: GraphId) -> Vec<GraphId> {
        let mut graphs = vec![graph];
        if self.graphs.as_slice().len() > 1 {
            graphs.extend(self.all_nodes(graph).flat_map(|node| self.subgraphs(node)));
        }
        graphs
    }

    pub fn graph_inputs(&self, graph: GraphId) -> impl Iterator<Item = NodeId> {
        self.graphs[graph].inputs.iter().copied().filter(|&it| self.holds(it))
    }

    /// An output is `None` once the outer value that it returned has been removed.
    pub fn graph_outputs(&self, graph: GraphId) -> impl ExactSizeIterator<Item = Option<Port>> {
        self.inputs(self.sink(graph))
    }

    pub fn targets(&self, graph: GraphId) -> Vec<NodeId> {
        self.after(self.sink(graph)).iter().map(|port| port.node).collect()
    }

    #[inline]
    pub fn graph_of(&self, node: NodeId) -> GraphId {
        self.nodes[node].graph
    }

    pub fn op(&self, node: NodeId) -> &str {
        &self.ops[self.nodes[node].op]
    }

    pub fn attributes(&self, node: NodeId) -> &Attributes {
        &self.details(node).attributes
    }

    pub fn constant(&self, node: NodeId) -> Option<&Tensor> {
        match self.attributes(node).get(op::VALUE) {
            Some(Attribute::Tensor(tensor)) if self.op(node) == op::CONST => Some(tensor),
            _ => None,
        }
    }

    pub fn variable(&self, node: NodeId) -> Option<&Variable> {
        self.details(node).variable.as_ref()
    }

    /// The number of outputs and what is known of each, if the user has said so.
    pub fn declared_types(&self, node: NodeId) -> Option<&[TensorType]> {
        self.details(node).declared.as_deref()
    }

    pub fn declared_layouts(&self, node: NodeId) -> Option<&Layouts> {
        self.details(node).layouts.as_deref()
    }

    pub fn subgraphs(&self, node: NodeId) -> &[GraphId] {
        &self.details(node).subgraphs
    }

    pub fn subgraph(&self, node: NodeId, role: &str) -> Option<GraphId> {
        self.subgraphs(node).iter().copied().find(|&it| self.graph_name(it) == role)
    }

    pub(super) fn details(&self, node: NodeId) -> &Details {
        static EMPTY: Details = NO_DETAILS;
        self.details.get(node.index()).and_then(Option::as_deref).unwrap_or(&EMPTY)
    }

    pub(super) fn existing_details(&mut self, node: NodeId) -> Option<&mut Details> {
        self.details.get_mut(node.index())?.as_deref_mut()
    }

    pub(super) fn details_mut(&mut self, node: NodeId) -> &mut Details {
        if self.details.len() <= node.index() {
            self.details.resize_with(node.index() + 1, || None);
        }
        self.details[node.index()].get_or_insert_with(|| Box::new(NO_DETAILS))
    }

    /// Notes that the node's types may have changed.
    pub(super) fn touch(&mut self, node: NodeId) {
        if node.0 < self.journal.seen {
            self.journal.edited.insert(node);
        }
    }
}
