//! Topological sorts of a graph's nodes.
//!
//! An edge into a subgraph counts as an edge to the node that owns it. Back edges do not count.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rustc_hash::FxHashSet;

use super::error::invalid;
use super::{Edge, GraphId, Model, NodeId, Position, Result, op};
use crate::ir::Id;
use crate::schedule::dag::{Cycle, Dag, Sort};

/// How to choose among the nodes that are ready.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// The first in program order. A sorted graph stays as it is.
    Stable,
    /// A stack. A node pushes its users in groups: for each output in turn those that read it and
    /// then those that wait for it, and lastly those that wait for the node.
    Dfs,
    /// Likewise, with each group reversed.
    ReverseDfs,
    /// A queue, which a node's users enter by name. A source enters only when it is empty.
    Bfs,
}

/// Sorts the graphs of a model, numbering their nodes in a table that all of them share.
struct Sorter<'a> {
    model: &'a Model,
    order: Order,
    positions: Vec<u32>,
}

impl Model {
    /// The graph's own nodes. The sources named by `inputs` start in that order; by default they
    /// follow the graph's inputs.
    pub fn sorted(
        &self,
        graph: GraphId,
        order: Order,
        inputs: Option<&[NodeId]>,
    ) -> Result<Vec<NodeId>> {
        Sorter::new(self, order).sort(graph, inputs)
    }

    /// Makes [`Self::sorted`] the program order, in subgraphs too, or changes nothing.
    pub fn sort(&mut self, graph: GraphId, order: Order, inputs: Option<&[NodeId]>) -> Result<()> {
        for (graph, nodes) in self.all_sorted(graph, order, inputs)? {
            let sink = self.sink(graph);
            let mut previous = sink;
            for node in nodes.into_iter().chain([sink]) {
                self.join(std::mem::replace(&mut previous, node), node);
            }
        }
        Ok(())
    }

    pub fn check_acyclic(&self, graph: GraphId) -> Result<()> {
        self.all_sorted(graph, Order::Stable, None).map(drop)
    }

    /// Moves each `Recv` just before the first node that waits for it, and each `Send` just
    /// behind the last node that it waits for.
    pub fn place_events(&mut self, graph: GraphId) -> Result<()> {
        let mut sorter = Sorter::new(self, Order::Stable);
        let mut moves = Vec::new();
        for graph in self.all_graphs(graph) {
            for node in sorter.number(graph) {
                let here = |it: &NodeId| self.graph_of(*it) == graph && !self.is_sink(*it);
                let position = |it: &NodeId| sorter.positions[it.index()];
                if self.op(node) == op::RECV {
                    let waiting = self.uses(node).filter(|it| it.target.is_control());
                    let nodes = waiting.filter_map(|it| self.ancestor_in(graph, it.target.node));
                    let first = nodes.filter(here).min_by_key(position);
                    moves.extend(first.map(|it| (node, Position::Before(it))));
                } else if self.op(node) == op::SEND {
                    let nodes = self.after(node).into_iter().map(|it| it.node);
                    let last = nodes.filter(here).max_by_key(position);
                    moves.extend(last.map(|it| (node, Position::After(it))));
                }
            }
        }
        // Moved last to first, several behind one node keep their order.
        let (receives, sends): (Vec<_>, Vec<_>) =
            moves.into_iter().partition(|(_, to)| matches!(to, Position::Before(_)));
        let mut moves = sends.into_iter().rev().chain(receives);
        moves.try_for_each(|(node, position)| self.reposition(node, position))
    }

    fn all_sorted(
        &self,
        top: GraphId,
        order: Order,
        inputs: Option<&[NodeId]>,
    ) -> Result<Vec<(GraphId, Vec<NodeId>)>> {
        let mut sorter = Sorter::new(self, order);
        let sorted = |graph| Ok((graph, sorter.sort(graph, inputs.filter(|_| graph == top))?));
        self.all_graphs(top).into_iter().map(sorted).collect()
    }
}

impl<'a> Sorter<'a> {
    fn new(model: &'a Model, order: Order) -> Self {
        Self { model, order, positions: vec![0; model.id_limit()] }
    }

    fn number(&mut self, graph: GraphId) -> Vec<NodeId> {
        let mut nodes = Vec::with_capacity(self.model.node_count(graph));
        for (position, node) in (0..).zip(self.model.nodes(graph)) {
            self.positions[node.index()] = position;
            nodes.push(node);
        }
        nodes
    }

    fn sort(&mut self, graph: GraphId, inputs: Option<&[NodeId]>) -> Result<Vec<NodeId>> {
        let nodes = self.number(graph);
        let edges = self.edges(graph, &nodes);
        let is_stable = self.order == Order::Stable;
        if is_stable && inputs.is_none() && edges.iter().all(|(before, after)| before < after) {
            return Ok(nodes);
        }
        let dag = Dag::new(nodes.len(), edges.iter().copied());
        let starts = self.starts(graph, &nodes, &dag, inputs)?;
        let sorted = match self.order {
            Order::Stable => by_priority(&dag, &starts),
            Order::Dfs | Order::ReverseDfs => dag.sort_from(Sort::Dfs, starts),
            Order::Bfs => dag.sort_from(Sort::Bfs, starts),
        };
        match sorted {
            Ok(order) => Ok(order.into_iter().map(|at| nodes[at as usize]).collect()),
            Err(Cycle(path)) => {
                let path: Vec<_> = path.into_iter().map(|at| nodes[at as usize]).collect();
                invalid(self.describe_cycle(graph, &path))
            }
        }
    }

    /// Between positions, each node's in the order in which it releases its users.
    fn edges(&self, graph: GraphId, nodes: &[NodeId]) -> Vec<(u32, u32)> {
        let model = self.model;
        let sink = model.sink(graph);
        let group = |(edge, _): &(Edge, NodeId)| (edge.source.index, edge.target.is_control());
        let mut edges = Vec::with_capacity(nodes.len());
        let mut users = Vec::new();
        for (position, &node) in (0..).zip(nodes) {
            users.clear();
            for edge in model.uses(node).filter(|&it| !model.is_back_edge(it)) {
                let user = model.ancestor_in(graph, edge.target.node).filter(|&it| it != sink);
                users.extend(user.map(|user| (edge, user)));
            }
            match self.order {
                _ if users.len() < 2 => {}
                Order::Stable => {}
                Order::Bfs => users.sort_by_cached_key(|&(_, user)| model.name(user)),
                Order::Dfs => users.sort_by_key(group),
                Order::ReverseDfs => {
                    // A user becomes ready at its last link, so only that one has a place.
                    users.reverse();
                    users.sort_by_key(|it| Reverse(group(it)));
                    let mut seen = FxHashSet::default();
                    users.retain(|&(_, user)| seen.insert(user));
                    users.sort_by_key(group);
                }
            }
            edges.extend(users.iter().map(|(_, user)| (position, self.positions[user.index()])));
        }
        edges
    }

    /// The sources in the order in which they start. For a stable sort, all nodes by priority.
    fn starts(
        &self,
        graph: GraphId,
        nodes: &[NodeId],
        dag: &Dag,
        inputs: Option<&[NodeId]>,
    ) -> Result<Vec<u32>> {
        let model = self.model;
        let degrees = dag.in_degrees();
        let mut starts: Vec<u32> = (0..nodes.len() as u32).collect();
        let mut requested = inputs.unwrap_or_default().to_vec();
        if self.order != Order::Stable {
            starts.retain(|&at| degrees[at as usize] == 0);
            starts.sort_by_key(|&at| model.op(nodes[at as usize]) != op::DATA);
            if inputs.is_none() {
                requested.extend(model.graph_inputs(graph));
            }
        }
        let mut named = FxHashSet::default();
        for &node in &requested {
            model.check_member(node, graph)?;
            if !named.insert(node) {
                return invalid(format!(
                    "the order of inputs names {} twice",
                    model.describe(node)
                ));
            }
        }
        let is_source = |at: u32| degrees[at as usize] == 0;
        let places =
            starts.iter_mut().filter(|at| is_source(**at) && named.contains(&nodes[**at as usize]));
        let wanted = requested.iter().map(|node| self.positions[node.index()]);
        places.zip(wanted.filter(|&at| is_source(at))).for_each(|(place, at)| *place = at);
        Ok(starts)
    }

    fn describe_cycle(&self, graph: GraphId, path: &[NodeId]) -> String {
        const SHOWN: usize = 50;
        let name = |&node: &NodeId| self.model.name(node).into_owned();
        let mut names: Vec<_> = path.iter().take(SHOWN).map(name).collect();
        names.extend((path.len() > SHOWN).then(|| format!("({} more)", path.len() - SHOWN)));
        names.extend(path.first().map(name));
        format!("{} has a cycle: {}", self.model.describe_graph(graph), names.join(" -> "))
    }
}

/// Of the ready nodes, always takes the first in `preferred`, which names them all.
fn by_priority(dag: &Dag, preferred: &[u32]) -> Result<Vec<u32>, Cycle> {
    let mut ranks = vec![0; preferred.len()];
    preferred.iter().enumerate().for_each(|(rank, &node)| ranks[node as usize] = rank);
    let mut waiting = dag.in_degrees();
    let sources = preferred.iter().filter(|&&node| waiting[node as usize] == 0);
    let mut ready: BinaryHeap<_> = sources.map(|&node| Reverse(ranks[node as usize])).collect();
    let mut order = Vec::with_capacity(preferred.len());
    while let Some(Reverse(rank)) = ready.pop() {
        order.push(preferred[rank]);
        for &successor in dag.successors(preferred[rank]) {
            waiting[successor as usize] -= 1;
            if waiting[successor as usize] == 0 {
                ready.push(Reverse(ranks[successor as usize]));
            }
        }
    }
    // Nodes are left over only if there is a cycle, which any sort can name.
    if order.len() == preferred.len() { Ok(order) } else { dag.sort(Sort::Dfs) }
}
