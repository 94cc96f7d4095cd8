//! Adding nodes and subgraphs, and setting what they hold. A refused request changes nothing.

use super::error::invalid;
use super::store::{EdgeId, Graph, Node, OpName};
use super::{
    Attribute, Attributes, Edge, Error, GraphId, Kind, Layouts, Model, NodeId, Port, Result,
    TensorType, Variable, op,
};
use crate::ir::Id;
use crate::limits::{MOST_EDGES, MOST_NODES, MOST_SUBGRAPH_NESTING};
use crate::ops::OpTable;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Position {
    Front,
    Before(NodeId),
    After(NodeId),
    #[default]
    End,
}

#[derive(Clone, Debug, Default)]
pub struct NewNode<'a> {
    pub op: &'a str,
    pub name: Option<&'a str>,
    pub inputs: &'a [Option<Port>],
    pub after: &'a [Port],
    pub attributes: Attributes,
    pub declared: Option<Vec<TensorType>>,
    pub variable: Option<Variable>,
    pub position: Position,
}

impl Model {
    pub fn new(name: &str) -> Self {
        let mut model = Self {
            nodes: Default::default(),
            details: Default::default(),
            long_inputs: Default::default(),
            links: Default::default(),
            graphs: Default::default(),
            ops: Default::default(),
            op_names: Default::default(),
            journal: Default::default(),
            symbols: Default::default(),
        };
        model.push_graph(name, None);
        model
    }

    pub fn add(&mut self, graph: GraphId, new: NewNode) -> Result<NodeId> {
        self.check_size(graph, 1)?;
        new.name.map_or(Ok(()), |name| self.check_name(graph, name))?;
        new.inputs.iter().flatten().try_for_each(|&it| self.check_value(it, graph))?;
        new.after.iter().try_for_each(|&it| self.check_source(it, graph))?;
        let previous = self.node_before(graph, new.position)?;

        let op = self.intern(new.op);
        let node = self.push_node(graph, op, previous);
        match new.name {
            Some(name) => self.give_name(node, name),
            None => self.avoid_clash(node),
        }
        if new.op == op::DATA {
            self.graphs[graph].inputs.push(node);
        }
        if !new.attributes.is_empty() || new.declared.is_some() || new.variable.is_some() {
            let details = self.details_mut(node);
            details.attributes = new.attributes;
            details.declared = new.declared;
            details.variable = new.variable;
        }
        (0..).zip(new.inputs).for_each(|(index, &it)| self.set_input(it, node.port(index)));
        new.after.iter().for_each(|&source| self.link_control(source, node));
        Ok(node)
    }

    /// Appends `count` nodes with consecutive ids, and returns the first id. They take `ops` in
    /// turn. Each pair of `edges` makes output 0 of one new node the next input of another.
    pub fn add_many(
        &mut self,
        graph: GraphId,
        count: usize,
        ops: &[&str],
        edges: &[[i64; 2]],
    ) -> Result<NodeId> {
        if ops.len() != count && ops.len() != 1 {
            return invalid(format!("{} ops were given for {count} nodes", ops.len()));
        }
        self.check_size(graph, count)?;
        if edges.len() > MOST_EDGES {
            return invalid(format!("at most {MOST_EDGES} edges may be added at once"));
        }
        let outside = |end: &i64| !usize::try_from(*end).is_ok_and(|it| it < count);
        if let Some(at) = edges.iter().position(|ends| ends.iter().any(outside)) {
            let message = format!("edge {at} is {:?}, but there are {count} nodes", edges[at]);
            return Err(Error::new(Kind::OutOfRange, message));
        }
        let first = self.id_limit();
        let most = (first + count).max(self.links.as_slice().len() + edges.len());
        if most > i32::MAX as usize
            || !self.nodes.try_reserve(count)
            || !self.links.try_reserve(edges.len())
        {
            let message = format!("there is no room for {count} nodes and {} edges", edges.len());
            return Err(Error::new(Kind::OutOfMemory, message));
        }
        let ops: Vec<_> = ops.iter().map(|it| self.intern(it)).collect();
        self.push_nodes(graph, count as u32, |at| ops[(at as usize).min(ops.len() - 1)]);
        let node = |number: i64| NodeId(first as u32 + number as u32);
        for &[source, target] in edges {
            let (source, target) = (node(source), node(target));
            let id = EdgeId(self.links.as_slice().len() as u32);
            let target = target.port(self.push_input_edge(target, id));
            self.enter_uses(Edge { source: source.port(0), target });
        }
        Ok(NodeId::new(first))
    }

    pub fn add_subgraph(&mut self, node: NodeId, role: &str) -> Result<GraphId> {
        if self.subgraph(node, role).is_some() {
            return invalid(format!("{} has a subgraph '{role}' already", self.describe(node)));
        }
        self.check_depth(node, 1)?;
        let graph = self.push_graph(role, Some(node));
        self.details_mut(node).subgraphs.push(graph);
        self.touch(node);
        Ok(graph)
    }

    /// Changes the node's place in the program order of its graph.
    pub fn reposition(&mut self, node: NodeId, position: Position) -> Result<()> {
        let previous = self.node_before(self.graph_of(node), position)?;
        if previous != node && position != Position::Before(node) {
            self.leave_ring(node);
            self.enter_ring(node, previous);
        }
        Ok(())
    }

    /// Sets or removes an attribute, and returns what it was.
    pub fn set_attribute(
        &mut self,
        node: NodeId,
        key: &str,
        value: Option<Attribute>,
    ) -> Option<Attribute> {
        self.touch(node);
        let attributes = &mut self.details_mut(node).attributes;
        match value {
            Some(value) => attributes.insert(key.into(), value),
            None => attributes.remove(key),
        }
    }

    /// Says what is known of an output. That fixes the number of the node's outputs.
    pub fn declare_type(&mut self, port: Port, tensor: TensorType, table: &OpTable) -> Result<()> {
        self.check_value(port, self.graph_of(port.node))?;
        let count = self.output_count(port.node, table).max(port.index as usize + 1);
        let types = self.details_mut(port.node).declared.get_or_insert_default();
        types.resize(count, TensorType::default());
        types[port.index as usize] = tensor;
        self.touch(port.node);
        Ok(())
    }

    pub fn declare_layouts(&mut self, node: NodeId, layouts: Layouts) {
        self.details_mut(node).layouts = layouts.trimmed().map(Box::new);
    }

    pub fn set_graph_inputs(&mut self, graph: GraphId, inputs: Vec<NodeId>) -> Result<()> {
        let (mut present, mut wanted): (Vec<_>, _) =
            (self.graph_inputs(graph).collect(), inputs.clone());
        present.sort_unstable();
        wanted.sort_unstable();
        if present != wanted {
            let graph = self.describe_graph(graph);
            return invalid(format!("the inputs of {graph} must name each of its Data nodes once"));
        }
        self.graphs[graph].inputs = inputs;
        self.touch(self.sink(graph));
        Ok(())
    }

    pub fn check_size(&self, graph: GraphId, new_nodes: usize) -> Result<()> {
        if self.node_count(graph) + new_nodes > MOST_NODES {
            return invalid(format!("a graph may have at most {MOST_NODES} nodes"));
        }
        Ok(())
    }

    /// Fails unless `levels` of subgraphs may hang on the node.
    pub(super) fn check_depth(&self, node: NodeId, levels: usize) -> Result<()> {
        if self.graphs[self.graph_of(node)].depth + levels > MOST_SUBGRAPH_NESTING {
            return invalid(format!("subgraphs may nest at most {MOST_SUBGRAPH_NESTING} deep"));
        }
        Ok(())
    }

    fn intern(&mut self, op: &str) -> OpName {
        self.op_names.get(op).copied().unwrap_or_else(|| {
            let name = self.ops.push(op.into());
            self.op_names.insert(op.into(), name);
            name
        })
    }

    fn push_graph(&mut self, name: &str, owner: Option<NodeId>) -> GraphId {
        let sink = NodeId::new(self.id_limit());
        let graph = self.graphs.push(Graph {
            name: name.into(),
            attributes: Attributes::new(),
            owner,
            depth: owner.map_or(0, |it| self.graphs[self.graph_of(it)].depth + 1),
            sink,
            len: 0,
            inputs: Vec::new(),
            names: Default::default(),
            reserved: Default::default(),
            captures: Default::default(),
        });
        let op = self.intern("");
        self.push_node(graph, op, sink);
        self.graphs[graph].len = 0;
        graph
    }

    fn push_node(&mut self, graph: GraphId, op: OpName, previous: NodeId) -> NodeId {
        let node = NodeId::new(self.id_limit());
        self.nodes.push(Node::new(op, graph, node, node));
        self.enter_ring(node, previous);
        self.graphs[graph].len += 1;
        node
    }

    fn push_nodes(&mut self, graph: GraphId, count: u32, op_at: impl Fn(u32) -> OpName) {
        let (sink, first) = (self.sink(graph), self.id_limit() as u32);
        let numbers = first..first + count;
        let Some(last) = numbers.clone().next_back() else { return };
        let node = |it: u32| Node::new(op_at(it - first), graph, NodeId(it - 1), NodeId(it + 1));
        self.nodes.extend(numbers.clone().map(node));
        self.join(self.nodes[sink].previous, NodeId(first));
        self.join(NodeId(last), sink);
        if let Some(&data) = self.op_names.get(op::DATA) {
            let inputs = numbers.clone().filter(|it| op_at(it - first) == data);
            self.graphs[graph].inputs.extend(inputs.map(NodeId));
        }
        self.graphs[graph].len += numbers.len();
        while let Some(&number) = self.graphs[graph].reserved.range(numbers.clone()).next() {
            self.avoid_clash(NodeId(number));
        }
    }

    pub(super) fn node_before(&self, graph: GraphId, position: Position) -> Result<NodeId> {
        Ok(match position {
            Position::Front => self.sink(graph),
            Position::End => self.nodes[self.sink(graph)].previous,
            Position::After(node) => self.check_member(node, graph).map(|()| node)?,
            Position::Before(node) => {
                self.check_member(node, graph).map(|()| self.nodes[node].previous)?
            }
        })
    }

    pub(super) fn enter_ring(&mut self, node: NodeId, previous: NodeId) {
        let next = self.nodes[previous].next;
        self.join(previous, node);
        self.join(node, next);
    }

    pub(super) fn leave_ring(&mut self, node: NodeId) {
        self.join(self.nodes[node].previous, self.nodes[node].next);
    }

    #[inline]
    pub(super) fn join(&mut self, previous: NodeId, next: NodeId) {
        self.nodes[previous].next = next;
        self.nodes[next].previous = previous;
    }
}
