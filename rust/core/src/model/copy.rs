//! Copies of graphs. They share the data of constants, and the variables themselves.

use rustc_hash::FxHashMap;

use super::store::EdgeId;
use super::{Edge, GraphId, Model, NewNode, NodeId, Port, Result, op};

impl Model {
    /// A graph that stands alone. The outer values that a subgraph reads become further inputs,
    /// in the order of [`Self::captures`]. Control edges from outside are dropped.
    pub fn copy(&self, graph: GraphId) -> Result<Self> {
        if graph == GraphId::ROOT {
            return Ok(Self { journal: Default::default(), ..self.clone() });
        }
        let mut copy = Self::new(self.graph_name(graph));
        copy.fill(GraphId::ROOT, self, graph)?;
        Ok(copy)
    }

    /// Hangs a copy of a whole model on the node.
    pub fn add_subgraph_like(
        &mut self,
        node: NodeId,
        role: &str,
        source: &Self,
    ) -> Result<GraphId> {
        let depths = source.all_graphs(GraphId::ROOT).into_iter().map(|it| source.graphs[it].depth);
        self.check_depth(node, 1 + depths.max().unwrap_or(0))?;
        let graph = self.add_subgraph(node, role)?;
        self.fill(graph, source, GraphId::ROOT)?;
        Ok(graph)
    }

    fn fill(&mut self, empty: GraphId, source: &Self, top: GraphId) -> Result<()> {
        let mut nodes = FxHashMap::default();
        let mut pending = vec![(top, empty)];
        let mut edges = Vec::new();
        while let Some((from, to)) = pending.pop() {
            self.graphs[to].attributes = source.graph_attributes(from).clone();
            nodes.insert(source.sink(from), self.sink(to));
            for node in source.nodes(from) {
                let copy = self.add_like(to, source, node, &source.name(node))?;
                nodes.insert(node, copy);
                for &subgraph in source.subgraphs(node) {
                    pending.push((subgraph, self.add_subgraph(copy, source.graph_name(subgraph))?));
                }
            }
            self.graphs[to].inputs = source.graph_inputs(from).map(|it| nodes[&it]).collect();
            for node in source.nodes(from).chain([source.sink(from)]) {
                let inputs = source.input_edges(node);
                while self.input_edges(nodes[&node]).len() < inputs.len() {
                    self.push_input_edge(nodes[&node], EdgeId::NONE);
                }
                edges.extend(inputs.iter().chain(source.details(node).after.values()));
            }
        }
        let mut captured = FxHashMap::default();
        for port in source.captures(top) {
            let name = self.unused_name(empty, source.name(port.node).into_owned());
            let input = NewNode { op: op::DATA, name: Some(&name), ..NewNode::default() };
            captured.insert(port, self.add(empty, input)?.port(0));
        }
        // Sorts break ties by link order, so the copy is linked in the same order.
        edges.sort_unstable();
        for link in edges.into_iter().filter_map(|id: EdgeId| source.links.get(id)) {
            let Edge { source: from, target } = link.edge;
            let inner = nodes.get(&from.node).map(|&node| Port { node, ..from });
            let node = nodes[&target.node];
            if !target.is_control() {
                self.set_input(inner.or_else(|| Some(captured[&from])), node.port(target.index));
            } else if let Some(inner) = inner {
                self.link_control(inner, node);
            }
        }
        Ok(())
    }

    /// A node without edges or subgraphs.
    pub(crate) fn add_like(
        &mut self,
        graph: GraphId,
        source: &Self,
        node: NodeId,
        name: &str,
    ) -> Result<NodeId> {
        let details = source.details(node);
        let declared = details.declared.as_ref().map(|types| {
            types.iter().map(|it| self.symbols.adopt(it, &source.symbols)).collect::<Result<_>>()
        });
        let new = NewNode {
            op: source.op(node),
            name: Some(name),
            attributes: details.attributes.clone(),
            declared: declared.transpose()?,
            variable: details.variable.clone(),
            ..NewNode::default()
        };
        let copy = self.add(graph, new)?;
        if let Some(layouts) = source.declared_layouts(node) {
            self.declare_layouts(copy, layouts.clone());
        }
        Ok(copy)
    }
}
