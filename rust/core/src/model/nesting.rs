//! Edits across the boundary of a subgraph.

use std::collections::BTreeSet;

use rustc_hash::FxHashSet;

use super::error::invalid;
use super::store::EdgeId;
use super::{Error, GraphId, Kind, Model, NodeId, Position, Result, op};

impl Model {
    /// Moves nodes of the parent graph to the end of a subgraph, in the order given, with their ids
    /// and edges. What they read outside becomes a capture. Nothing outside may use them.
    pub fn adopt(&mut self, graph: GraphId, nodes: &[NodeId]) -> Result<()> {
        let parent = self.check_adoption(graph, nodes)?;
        let mut edges = BTreeSet::<EdgeId>::new();
        for &node in nodes {
            let details = self.details(node);
            edges.extend(self.input_edges(node).iter().filter(|&&id| id != EdgeId::NONE));
            edges.extend(details.after.values());
            edges.extend(details.subgraphs.iter().flat_map(|&it| &self.graphs[it].captures));
        }
        edges.extend(&self.graphs[graph].captures);
        for &id in &edges {
            self.for_each_crossed(self.links[id].edge, |captures| captures.remove(&id));
        }
        for &node in nodes {
            let name = self.name(node).into_owned();
            self.forget_name(node);
            self.leave_ring(node);
            self.nodes[node].graph = graph;
            self.enter_ring(node, self.node_before(graph, Position::End)?);
            self.give_name(node, &name);
            self.graphs[parent].len -= 1;
            self.graphs[graph].len += 1;
            self.below(node).into_iter().for_each(|it| self.graphs[it].depth += 1);
            self.touch(node);
        }
        for &id in &edges {
            self.for_each_crossed(self.links[id].edge, |captures| captures.insert(id));
            // It may have become a back edge, or ceased to be one.
            self.touch(self.links[id].edge.target.node);
        }
        Ok(())
    }

    /// Moves each input of `(old, new)` to its new position. The others stay.
    pub fn remap_inputs(&mut self, graph: GraphId, mapping: &[(u32, u32)]) -> Result<()> {
        self.set_graph_inputs(graph, remapped(self.graph_inputs(graph).collect(), mapping)?)
    }

    pub fn remap_outputs(&mut self, graph: GraphId, mapping: &[(u32, u32)]) -> Result<()> {
        self.set_graph_outputs(graph, &remapped(self.graph_outputs(graph).collect(), mapping)?)
    }

    /// Lets two subgraphs of nodes of one graph change places. Each takes the other's role.
    pub fn swap_subgraphs(&mut self, a: GraphId, b: GraphId) -> Result<()> {
        let (Some(first), Some(second), true) =
            (self.owner(a), self.owner(b), self.parent(a) == self.parent(b))
        else {
            return invalid("a subgraph can swap only with another subgraph of the same graph");
        };
        let place =
            |owner, graph| self.subgraphs(owner).iter().take_while(|&&it| it != graph).count();
        let moves = [
            (b, first, place(first, a), self.graph_name(a).to_owned()),
            (a, second, place(second, b), self.graph_name(b).to_owned()),
        ];
        for (graph, owner, place, role) in moves {
            self.details_mut(owner).subgraphs[place] = graph;
            (self.graphs[graph].owner, self.graphs[graph].name) = (Some(owner), role);
            self.touch(owner);
        }
        Ok(())
    }

    /// Returns the parent graph.
    fn check_adoption(&self, graph: GraphId, nodes: &[NodeId]) -> Result<GraphId> {
        let Some(owner) = self.owner(graph) else {
            return invalid(format!(
                "{} has no parent to take nodes from",
                self.describe_graph(graph)
            ));
        };
        let parent = self.graph_of(owner);
        let moving: FxHashSet<_> = nodes.iter().copied().collect();
        if moving.len() != nodes.len() {
            return invalid("a node is named twice");
        }
        let stays_outside = |&user: &NodeId| {
            self.ancestor_in(graph, user).is_none()
                && !self.ancestor_in(parent, user).is_some_and(|it| moving.contains(&it))
        };
        for &node in nodes {
            self.check_member(node, parent)?;
            self.check_name(graph, &self.name(node))?;
            if node == owner || self.op(node) == op::DATA {
                return invalid(format!("{} cannot leave its graph", self.describe(node)));
            }
            if let Some(user) = self.uses(node).map(|edge| edge.target.node).find(stays_outside) {
                return invalid(format!(
                    "{} is still used by {}",
                    self.describe(node),
                    self.describe(user)
                ));
            }
            let deepest = self.below(node).into_iter().map(|it| self.graphs[it].depth).max();
            self.check_depth(owner, 1 + deepest.map_or(0, |it| it - self.graphs[parent].depth))?;
        }
        Ok(parent)
    }

    fn below(&self, node: NodeId) -> Vec<GraphId> {
        self.subgraphs(node).iter().flat_map(|&it| self.all_graphs(it)).collect()
    }
}

fn remapped<T: Copy>(items: Vec<T>, mapping: &[(u32, u32)]) -> Result<Vec<T>> {
    let mut places: Vec<_> = (0..items.len()).collect();
    for &(old, new) in mapping {
        if old.max(new) as usize >= items.len() {
            let message = format!("cannot map {old} to {new} among {} positions", items.len());
            return Err(Error::new(Kind::OutOfRange, message));
        }
        places[old as usize] = new as usize;
    }
    let mut result = vec![None; items.len()];
    for (item, place) in items.into_iter().zip(places) {
        if result[place].replace(item).is_some() {
            return invalid(format!("the mapping puts two at position {place}"));
        }
    }
    Ok(result.into_iter().flatten().collect())
}
