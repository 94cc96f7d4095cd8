//! Deleting nodes that nothing needs any longer.

use rustc_hash::FxHashSet;

use super::{GraphId, Model, NodeId, Port, op};
use crate::ir::Id;
use crate::ops::{Effects, OpTable};

impl Model {
    /// Disconnects the inputs that read constants, and deletes the constants left without users.
    /// The node then waits for whatever they waited for.
    pub fn remove_constant_inputs(&mut self, node: NodeId) {
        for (index, source) in (0..).zip(self.inputs(node).collect::<Vec<_>>()) {
            if let Some(Port { node: constant, .. }) =
                source.filter(|it| self.op(it.node) == op::CONST)
            {
                self.set_input(None, node.port(index));
                self.after(constant).into_iter().for_each(|it| self.link_control(it, node));
                self.delete_if_orphan(constant);
            }
        }
    }

    /// Deletes the nodes that no output or target needs, in subgraphs too, and returns how many.
    /// Inputs stay. So do ops that are declared to have effects, and the owners of subgraphs that
    /// have such ops or targets.
    pub fn prune(&mut self, graph: GraphId, table: &OpTable) -> usize {
        let needed = self.needed(graph, table);
        let dead: Vec<_> = self.all_nodes(graph).filter(|node| !needed[node.index()]).collect();
        self.delete(&dead);
        dead.len()
    }

    /// By node, whether [`Self::prune`] would keep it.
    pub(super) fn needed(&self, graph: GraphId, table: &OpTable) -> Vec<bool> {
        let has_effects =
            |op| table.find(op).is_some_and(|id| table[id].effects != Effects::default());
        let is_root = |&node: &NodeId| {
            has_effects(self.op(node))
                || (self.op(node) == op::DATA && self.graph_of(node) == graph)
        };
        let mut pending: Vec<_> = self.all_nodes(graph).filter(is_root).collect();
        let graphs = self.all_graphs(graph);
        let wanted = graphs.iter().filter(|&&it| it == graph || !self.targets(it).is_empty());
        pending.extend(wanted.map(|&it| self.sink(it)));
        let mut needed = vec![false; self.id_limit()];
        let inside: FxHashSet<_> = graphs.into_iter().collect();
        while let Some(node) = pending.pop() {
            if !inside.contains(&self.graph_of(node))
                || std::mem::replace(&mut needed[node.index()], true)
            {
                continue;
            }
            pending.extend(self.inputs(node).flatten().chain(self.after(node)).map(|it| it.node));
            pending.extend(self.owner(self.graph_of(node)));
            for &subgraph in self.subgraphs(node) {
                pending.extend(self.graph_inputs(subgraph).chain([self.sink(subgraph)]));
            }
        }
        needed
    }

    /// Deletes the nodes with their subgraphs and all their edges, and keeps no dependency.
    pub fn delete(&mut self, nodes: &[NodeId]) {
        let mut doomed = nodes.to_vec();
        let mut seen: FxHashSet<_> = nodes.iter().copied().collect();
        let mut next = 0;
        while let Some(&node) = doomed.get(next) {
            next += 1;
            for &graph in self.subgraphs(node) {
                doomed.extend(
                    self.nodes(graph).chain([self.sink(graph)]).filter(|&it| seen.insert(it)),
                );
            }
        }
        // Cutting an edge follows the links to owners, so every edge goes before any node does.
        for &node in &doomed {
            let edges: Vec<_> = self.uses(node).collect();
            edges.into_iter().for_each(|edge| self.cut(edge));
            self.cut_incoming(node);
        }
        for node in doomed {
            let graph = self.graph_of(node);
            if self.op(node) == op::DATA {
                self.touch(self.sink(graph));
            }
            self.graphs[graph].len -= usize::from(!self.is_sink(node));
            self.forget_name(node);
            self.leave_ring(node);
            self.truncate_inputs(node, 0);
            self.nodes[node].graph = GraphId::REMOVED;
            if let Some(details) = self.details.get_mut(node.0 as usize) {
                *details = None;
            }
        }
    }

    pub(super) fn cut_incoming(&mut self, node: NodeId) {
        let own: Vec<_> = self.incoming(node).filter(|edge| edge.target.node == node).collect();
        own.into_iter().for_each(|edge| self.cut(edge));
    }

    pub(super) fn delete_with_constants(&mut self, node: NodeId) {
        let sources: Vec<_> = self.incoming(node).map(|edge| edge.source.node).collect();
        self.delete(&[node]);
        sources.into_iter().for_each(|source| self.delete_if_orphan(source));
    }

    pub(super) fn delete_if_orphan(&mut self, node: NodeId) {
        if self.holds(node) && self.op(node) == op::CONST && self.uses(node).next().is_none() {
            self.delete(&[node]);
        }
    }
}
