//! Copies nodes from one model to another: first the nodes, and then their edges.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::model::{Edge, GraphId, Model, NodeId, Port, Result};

pub type Ports = SmallVec<[Port; 1]>;

pub struct Copier<'a> {
    source: &'a Model,
    copies: FxHashMap<NodeId, NodeId>,
    /// The nodes of the source that have a copy, with the sinks of their subgraphs.
    copied: Vec<NodeId>,
}

impl<'a> Copier<'a> {
    pub fn new(source: &'a Model) -> Self {
        Self { source, copies: FxHashMap::default(), copied: Vec::new() }
    }

    pub fn port(&self, port: Port) -> Option<Port> {
        self.copies.get(&port.node).map(|&node| Port { node, ..port })
    }

    /// Appends the node with its subgraphs.
    pub fn node(
        &mut self,
        target: &mut Model,
        graph: GraphId,
        node: NodeId,
        name: &str,
    ) -> Result<NodeId> {
        let source = self.source;
        let top = self.bare(target, graph, node, name)?;
        let mut owners = vec![(node, top)];
        while let Some((owner, copy)) = owners.pop() {
            for &from in source.subgraphs(owner) {
                let to = target.add_subgraph(copy, source.graph_name(from))?;
                *target.graph_attributes_mut(to) = source.graph_attributes(from).clone();
                for inner in source.nodes(from) {
                    owners.push((inner, self.bare(target, to, inner, &source.name(inner))?));
                }
                target.set_graph_inputs(
                    to,
                    source.graph_inputs(from).map(|it| self.copies[&it]).collect(),
                )?;
                self.copies.insert(source.sink(from), target.sink(to));
                self.copied.push(source.sink(from));
            }
        }
        Ok(top)
    }

    /// Gives all copies their edges. `outside` says what stands for a source that has no copy.
    pub fn link(
        &self,
        target: &mut Model,
        mut outside: impl FnMut(&mut Model, Edge) -> Result<Ports>,
    ) -> Result<()> {
        let mut sources = |target: &mut Model, edge: Edge| match self.port(edge.source) {
            Some(port) => Ok(Ports::from([port])),
            None => outside(target, edge),
        };
        for &node in &self.copied {
            let copy = self.copies[&node];
            for (index, source) in (0..).zip(self.source.inputs(node)) {
                let edge = source.map(|source| Edge { source, target: node.port(index) });
                let found = edge.map(|edge| sources(target, edge)).transpose()?;
                target.connect(found.and_then(|it| it.first().copied()), copy.port(index))?;
            }
            for source in self.source.after(node) {
                for port in sources(target, Edge { source, target: node.control() })? {
                    target.add_control(port, copy)?;
                }
            }
        }
        Ok(())
    }

    fn bare(
        &mut self,
        target: &mut Model,
        graph: GraphId,
        node: NodeId,
        name: &str,
    ) -> Result<NodeId> {
        let copy = target.add_like(graph, self.source, node, name)?;
        self.copies.insert(node, copy);
        self.copied.push(node);
        Ok(copy)
    }
}

/// `name`, or else the first of `name.1`, `name.2` and so on that is not taken.
pub fn fresh(name: String, counter: &mut usize, is_taken: impl Fn(&str) -> bool) -> String {
    let mut candidate = name.clone();
    while is_taken(&candidate) {
        *counter += 1;
        candidate = format!("{name}.{counter}");
    }
    candidate
}
