//! Reading, making and cutting edges, each in constant time.

use std::collections::BTreeSet;
use std::iter::successors;

use rustc_hash::FxHashSet;

use super::error::invalid;
use super::store::{EdgeId, Link};
use super::{Edge, Error, GraphId, Kind, Model, NodeId, Port, Result, op};
use crate::ir::Id;
use crate::limits::MOST_OUTPUTS;
use crate::ops::OpTable;

impl Model {
    /// What each data input reads, or `None` where it is not connected.
    pub fn inputs(&self, node: NodeId) -> impl ExactSizeIterator<Item = Option<Port>> {
        self.input_edges(node).iter().map(|&id| self.links.get(id).map(|it| it.edge.source))
    }

    pub fn input(&self, node: NodeId, index: usize) -> Option<Port> {
        self.links.get(*self.input_edges(node).get(index)?).map(|it| it.edge.source)
    }

    /// The sources of the node's control edges, in link order.
    pub fn after(&self, node: NodeId) -> Vec<Port> {
        let mut edges: Vec<_> = self.details(node).after.iter().collect();
        edges.sort_unstable_by_key(|&(_, id)| id);
        edges.into_iter().map(|(&source, _)| source).collect()
    }

    /// The edges that leave the node, in link order. They may end in a subgraph, or at a sink.
    #[inline]
    pub fn uses(&self, node: NodeId) -> impl Iterator<Item = Edge> {
        let first = self.nodes[node].first_use;
        let next = move |&id: &EdgeId| Some(self.links[id].next).filter(|&it| it != first);
        successors(Some(first).filter(|&it| it != EdgeId::NONE), next).map(|id| self.links[id].edge)
    }

    /// The edges that enter the graph or its subgraphs from outside, in link order.
    pub fn entering(&self, graph: GraphId) -> impl Iterator<Item = Edge> {
        self.graphs[graph].captures.iter().map(|&id| self.links[id].edge)
    }

    /// The outer values that the graph or its subgraphs read, once each.
    pub fn captures(&self, graph: GraphId) -> Vec<Port> {
        let mut seen = FxHashSet::default();
        let reads = self.entering(graph).filter(|edge| !edge.target.is_control());
        reads.map(|edge| edge.source).filter(|&it| seen.insert(it)).collect()
    }

    /// The edges to the node's data inputs, to its control input, and into its subgraphs.
    pub fn incoming(&self, node: NodeId) -> impl Iterator<Item = Edge> {
        let details = self.details(node);
        let own = self.input_edges(node).iter().chain(details.after.values());
        let captured = details.subgraphs.iter().flat_map(|&graph| self.entering(graph));
        own.filter_map(|&id| self.links.get(id)).map(|it| it.edge).chain(captured)
    }

    /// Whether the edge carries a value to the next trip of a loop, and so orders nothing.
    pub fn is_back_edge(&self, edge: Edge) -> bool {
        !edge.target.is_control()
            && self.op(edge.source.node) == op::NEXT_ITERATION
            && self.graph_of(edge.source.node) == self.graph_of(edge.target.node)
    }

    /// Makes a data input read `source`, or nothing. The index after the last adds an input.
    pub fn connect(&mut self, source: Option<Port>, target: Port) -> Result<()> {
        let count = self.input_edges(target.node).len();
        if target.index as usize > count {
            let (node, index) = (self.describe(target.node), target.index);
            let message = format!("{node} has {count} inputs, so input {index} would leave a gap");
            return Err(Error::new(Kind::OutOfRange, message));
        }
        if let Some(source) = source {
            self.check_value(source, self.graph_of(target.node))?;
        }
        self.set_input(source, target);
        Ok(())
    }

    pub fn set_inputs(&mut self, node: NodeId, sources: &[Option<Port>]) -> Result<()> {
        let graph = self.graph_of(node);
        sources.iter().flatten().try_for_each(|&source| self.check_value(source, graph))?;
        for index in sources.len()..self.input_edges(node).len() {
            self.set_input(None, node.port(index as u32));
        }
        self.truncate_inputs(node, sources.len());
        for (index, &source) in (0..).zip(sources) {
            self.set_input(source, node.port(index));
        }
        Ok(())
    }

    /// Adds a control edge, unless it is there already.
    pub fn add_control(&mut self, source: Port, node: NodeId) -> Result<()> {
        self.check_source(source, self.graph_of(node))?;
        self.link_control(source, node);
        Ok(())
    }

    /// Whether there was such an edge.
    pub fn remove_control(&mut self, source: Port, node: NodeId) -> bool {
        let found = self.existing_details(node).and_then(|it| it.after.remove(&source));
        found.inspect(|&id| self.unlink(id)).is_some()
    }

    pub fn set_after(&mut self, node: NodeId, sources: &[Port]) -> Result<()> {
        let graph = self.graph_of(node);
        sources.iter().try_for_each(|&source| self.check_source(source, graph))?;
        for source in self.after(node) {
            self.remove_control(source, node);
        }
        sources.iter().for_each(|&source| self.link_control(source, node));
        Ok(())
    }

    pub fn set_graph_outputs(&mut self, graph: GraphId, outputs: &[Option<Port>]) -> Result<()> {
        self.set_inputs(self.sink(graph), outputs)
    }

    pub fn set_targets(&mut self, graph: GraphId, targets: &[NodeId]) -> Result<()> {
        targets.iter().try_for_each(|&node| self.check_member(node, graph))?;
        let sources: Vec<_> = targets.iter().map(|node| node.control()).collect();
        self.set_after(self.sink(graph), &sources)
    }

    pub fn check_member(&self, node: NodeId, graph: GraphId) -> Result<()> {
        if self.graph_of(node) == graph {
            return Ok(());
        }
        invalid(format!("{} is not in {}", self.describe(node), self.describe_graph(graph)))
    }

    /// Fails unless nodes of `graph` may read `source`.
    pub(super) fn check_value(&self, source: Port, graph: GraphId) -> Result<()> {
        if source.is_control() {
            return invalid(format!(
                "the control port of {} has no value",
                self.describe(source.node)
            ));
        }
        self.check_source(source, graph)
    }

    pub(super) fn check_source(&self, source: Port, graph: GraphId) -> Result<()> {
        if !self.scopes(graph).any(|it| it == self.graph_of(source.node)) {
            let (node, graph) = (self.describe(source.node), self.describe_graph(graph));
            return invalid(format!("{node} is neither in {graph} nor in a graph around it"));
        }
        self.check_output(source)
    }

    /// For an op that says nothing of its outputs, as many as are in use, and at least one.
    pub fn output_count(&self, node: NodeId, table: &OpTable) -> usize {
        let in_use = || {
            let ports = self.uses(node).map(|it| it.source).filter(|it| !it.is_control());
            ports.map(|it| it.index as usize + 1).max().unwrap_or(1)
        };
        match (self.declared_types(node), self.op(node)) {
            (Some(types), _) => types.len(),
            (_, op::IF) => self
                .subgraph(node, op::IF_TRUE)
                .map_or_else(in_use, |it| self.graph_outputs(it).len()),
            (_, op::WHILE) => self.inputs(node).len(),
            (_, op::NO_OP) => 0,
            (_, name) => {
                let declared = || table.find(name).map(|id| table[id].outputs);
                op::output_count(name).or_else(declared).unwrap_or_else(in_use)
            }
        }
    }

    /// Fails if the node is known not to have the port. Inference finds out about the others.
    pub fn check_output(&self, port: Port) -> Result<()> {
        let declared = self.declared_types(port.node).map(<[_]>::len);
        let counts = [declared, op::output_count(self.op(port.node)), Some(MOST_OUTPUTS as usize)];
        if port.is_control()
            || counts.into_iter().flatten().all(|count| count > port.index as usize)
        {
            return Ok(());
        }
        Err(self.no_output(port))
    }

    pub(super) fn no_output(&self, port: Port) -> Error {
        let message = format!("{} has no output {}", self.describe(port.node), port.index);
        Error::new(Kind::OutOfRange, message)
    }

    pub(super) fn set_input(&mut self, source: Option<Port>, target: Port) {
        let index = target.index as usize;
        if index == self.input_edges(target.node).len() {
            self.push_input_edge(target.node, EdgeId::NONE);
        } else if self.input(target.node, index) == source {
            return self.touch(target.node);
        }
        let new = source.map_or(EdgeId::NONE, |source| self.link(Edge { source, target }));
        let old = self.replace_input_edge(target.node, index, new);
        if old != EdgeId::NONE {
            self.unlink(old);
        }
        self.touch(target.node);
    }

    pub(super) fn link_control(&mut self, source: Port, node: NodeId) {
        if !self.details(node).after.contains_key(&source) {
            let id = self.link(Edge { source, target: node.control() });
            self.details_mut(node).after.insert(source, id);
        }
    }

    pub(super) fn cut(&mut self, edge: Edge) {
        if edge.target.is_control() {
            self.remove_control(edge.source, edge.target.node);
        } else {
            self.set_input(None, edge.target);
        }
    }

    /// Enters the edge at its source. The caller enters it at its target.
    fn link(&mut self, edge: Edge) -> EdgeId {
        let id = self.enter_uses(edge);
        self.for_each_crossed(edge, |captures| captures.insert(id));
        id
    }

    /// All of [`Self::link`] that an edge within one graph needs.
    #[inline(always)]
    pub(super) fn enter_uses(&mut self, edge: Edge) -> EdgeId {
        let id = EdgeId::new(self.links.as_slice().len());
        let first = self.nodes[edge.source.node].first_use;
        if first == EdgeId::NONE {
            self.nodes[edge.source.node].first_use = id;
            self.links.push(Link { edge, previous: id, next: id });
        } else {
            let last = std::mem::replace(&mut self.links[first].previous, id);
            self.links[last].next = id;
            self.links.push(Link { edge, previous: last, next: first });
        }
        id
    }

    fn unlink(&mut self, id: EdgeId) {
        let Link { edge, previous, next } = self.links[id];
        self.links[previous].next = next;
        self.links[next].previous = previous;
        let first = &mut self.nodes[edge.source.node].first_use;
        if *first == id {
            *first = if next == id { EdgeId::NONE } else { next };
        }
        self.for_each_crossed(edge, |captures| captures.remove(&id));
    }

    /// Updates the captures of each graph that the edge enters.
    pub(super) fn for_each_crossed(
        &mut self,
        edge: Edge,
        update: impl Fn(&mut BTreeSet<EdgeId>) -> bool,
    ) {
        let mut graph = self.graph_of(edge.target.node);
        while graph != self.graph_of(edge.source.node) {
            update(&mut self.graphs[graph].captures);
            graph = self.parent(graph).expect("a source lies in or around its target's graph");
        }
    }
}
