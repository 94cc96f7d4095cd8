//! Taking nodes out of a graph, and putting others in their place.

use rustc_hash::FxHashSet;

use super::error::invalid;
use super::{Edge, Error, Kind, Model, NewNode, NodeId, Port, Position, Result, op};

/// Beyond this many control edges around one node, they go through a `NoOp`.
const MOST_BYPASS_EDGES: usize = 4096;

impl Model {
    /// Makes whatever uses `old` use `new`, but for the node of `new` itself.
    pub fn redirect(&mut self, old: Port, new: Port) -> Result<()> {
        let moves = |edge: &Edge| edge.source == old && edge.target.node != new.node;
        let edges: Vec<_> = self.uses(old.node).filter(moves).collect();
        edges.iter().try_for_each(|it| self.check_value(new, self.graph_of(it.target.node)))?;
        edges.into_iter().for_each(|edge| self.move_source(edge, new));
        Ok(())
    }

    /// Cuts all edges of the node. Each `(output, input)` of `forward` hands the users of that
    /// output to what that input reads; by default output 0 gets the first input that is not a
    /// constant. Whatever ran before the node still runs before whatever ran after it.
    pub fn isolate(&mut self, node: NodeId, forward: Option<&[(u32, u32)]>) -> Result<()> {
        let values = self.forwarded(node, forward)?;
        let sources = self.prerequisites(node, self.incoming(node));
        self.bypass(node, &values, sources)?;
        self.cut_incoming(node);
        Ok(())
    }

    /// Strikes the node from its graph's inputs, outputs and targets, isolates it, and deletes it
    /// with its subgraphs and with the constants that only it used.
    pub fn remove(&mut self, node: NodeId, forward: Option<&[(u32, u32)]>) -> Result<()> {
        let values = self.forwarded(node, forward)?;
        self.strike(node, |_| true);
        let sources = self.prerequisites(node, self.incoming(node));
        self.bypass(node, &values, sources)?;
        self.delete_with_constants(node);
        Ok(())
    }

    /// Gives the users of `old` the same-numbered outputs of `new`, and deletes `old`. A `new`
    /// that nothing uses yet also takes its place in program order and waits for what it waited for.
    pub fn replace(&mut self, old: NodeId, new: NodeId) -> Result<()> {
        let mut values: Vec<_> = self.uses(old).map(|edge| edge.source.index).collect();
        values.sort_unstable();
        values.dedup();
        let values: Vec<_> = values.into_iter().map(|index| (index, new.port(index))).collect();
        self.check_replacement(old, new)?;
        values.iter().try_for_each(|&(_, port)| self.check_source(port, self.graph_of(old)))?;
        let graph = self.graph_of(old);
        if self.graph_of(new) == graph && self.uses(new).next().is_none() {
            self.reposition(new, Position::After(old))?;
            for source in self.after(old) {
                self.remove_control(source, old);
                self.link_control(source, new);
            }
        }
        self.hand_over(old, &values)
    }

    /// Gives the users of each output of `old` the value at that position, and deletes `old`.
    pub fn replace_by_values(&mut self, old: NodeId, values: &[Port]) -> Result<()> {
        for &value in values {
            self.check_replacement(old, value.node)?;
            self.check_value(value, self.graph_of(old))?;
        }
        let unserved = |port: &Port| !port.is_control() && port.index as usize >= values.len();
        if let Some(port) = self.uses(old).map(|edge| edge.source).find(unserved) {
            let old = self.describe(old);
            return invalid(format!(
                "output {} of {old} is in use, but has no replacement",
                port.index
            ));
        }
        let waits = values.iter().map(|it| (Port::CONTROL, it.node.control()));
        self.hand_over(old, &(0..).zip(values.iter().copied()).chain(waits).collect::<Vec<_>>())
    }

    fn check_replacement(&self, old: NodeId, new: NodeId) -> Result<()> {
        self.check_source(new.control(), self.graph_of(old))?;
        if new == old || self.incoming(new).any(|edge| edge.source.node == old) {
            let (old, new) = (self.describe(old), self.describe(new));
            return invalid(format!("{new} depends on {old}, so it cannot replace it"));
        }
        Ok(())
    }

    fn hand_over(&mut self, old: NodeId, values: &[(u32, Port)]) -> Result<()> {
        let waits = self.incoming(old).filter(|edge| edge.target.is_control());
        self.bypass(old, values, self.prerequisites(old, waits))?;
        self.delete_with_constants(old);
        Ok(())
    }

    /// The value that stands in for each output, sorted by output.
    fn forwarded(&self, node: NodeId, forward: Option<&[(u32, u32)]>) -> Result<Vec<(u32, Port)>> {
        let Some(forward) = forward else {
            let usable = |it: &Port| it.node != node && self.op(it.node) != op::CONST;
            return Ok(self
                .inputs(node)
                .flatten()
                .find(usable)
                .map(|it| (0, it))
                .into_iter()
                .collect());
        };
        let value = |&(output, input): &(u32, u32)| {
            self.check_output(node.port(output))?;
            let value = self.input(node, input as usize).filter(|it| it.node != node);
            value.map(|it| (output, it)).ok_or_else(|| {
                let message =
                    format!("input {input} of {} reads no other node", self.describe(node));
                Error::new(Kind::OutOfRange, message)
            })
        };
        let mut values = forward.iter().map(value).collect::<Result<Vec<_>>>()?;
        values.sort_unstable();
        Ok(values)
    }

    /// The sources of control edges that stand for these edges into the node.
    fn prerequisites(&self, node: NodeId, edges: impl Iterator<Item = Edge>) -> Vec<Port> {
        let mut sources = Vec::new();
        for edge in edges.filter(|&it| !self.is_back_edge(it) && it.source.node != node) {
            let source = edge.source.node;
            match self.op(source) {
                // A constant does nothing that could be waited for, and may be about to go.
                op::CONST => sources.extend(self.after(source)),
                // Which output is waited for decides on which branch a node runs.
                op::SWITCH => sources.push(edge.source),
                _ if edge.target.is_control() => sources.push(edge.source),
                _ => sources.push(source.control()),
            }
        }
        let mut seen = FxHashSet::default();
        sources.retain(|&it| it.node != node && seen.insert(it));
        sources
    }

    /// Moves or cuts every edge that leaves the node, and has its users wait for `sources`.
    /// `values` are sorted by the output that they stand in for.
    fn bypass(
        &mut self,
        node: NodeId,
        values: &[(u32, Port)],
        mut sources: Vec<Port>,
    ) -> Result<()> {
        let graph = self.graph_of(node);
        let edges: Vec<_> = self.uses(node).collect();
        let crossing = sources.len().saturating_mul(edges.len());
        if crossing > MOST_BYPASS_EDGES.max(sources.len() + edges.len()) {
            let position = Position::After(node);
            let join = NewNode { op: op::NO_OP, after: &sources, position, ..NewNode::default() };
            sources = vec![self.add(graph, join)?.control()];
        }
        let stand_ins = |output: u32| {
            let start = values.partition_point(|it| it.0 < output);
            values[start..].iter().take_while(move |it| it.0 == output).map(|it| it.1)
        };
        self.strike(node, |output| output != Port::CONTROL && stand_ins(output).next().is_none());
        for edge in self.uses(node).collect::<Vec<_>>() {
            let user = self.ancestor_in(graph, edge.target.node).filter(|&it| it != node);
            let orders = !self.is_back_edge(edge);
            self.cut(edge);
            let Some(user) = user else { continue };
            for value in stand_ins(edge.source.index) {
                if !edge.target.is_control() {
                    self.set_input(Some(value), edge.target);
                } else {
                    self.wait(edge.target.node, value);
                }
            }
            let reads = stand_ins(edge.source.index).next();
            let implied =
                |it: &Port| reads.is_some_and(|read| *it == read || *it == read.node.control());
            sources.iter().filter(|it| orders && !implied(it)).for_each(|&it| self.wait(user, it));
        }
        Ok(())
    }

    /// Like a control edge, but a target is a whole node of the graph itself.
    fn wait(&mut self, node: NodeId, source: Port) {
        let graph = self.graph_of(node);
        match self.owner(graph) {
            _ if !self.is_sink(node) => self.link_control(source, node),
            Some(owner) if self.graph_of(source.node) != graph => self.link_control(source, owner),
            _ => self.link_control(source.node.control(), node),
        }
    }

    fn move_source(&mut self, edge: Edge, source: Port) {
        if edge.target.is_control() {
            self.remove_control(edge.source, edge.target.node);
            self.link_control(source, edge.target.node);
        } else {
            self.set_input(Some(source), edge.target);
        }
    }

    /// Drops the chosen ports of the node from the outputs and targets of its own graph.
    fn strike(&mut self, node: NodeId, chosen: impl Fn(u32) -> bool) {
        let sink = self.sink(self.graph_of(node));
        if chosen(Port::CONTROL) {
            self.remove_control(node.control(), sink);
        }
        let struck = |port: Port| port.node == node && chosen(port.index);
        if self.uses(node).any(|edge| edge.target.node == sink && struck(edge.source)) {
            let kept: Vec<_> = self.inputs(sink).filter(|it| !it.is_some_and(struck)).collect();
            self.set_inputs(sink, &kept).expect("these were outputs before");
        }
    }
}
