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
use crate::schedule::lists::Lists;

/// How to choose among the nodes that are ready.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// Program order, but for a node that comes after one of its users: that is pulled forward,
    /// as little as will do. So nodes added by an edit never push the others out of order.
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
        let mut sorter = Sorter::new(self, order);
        let (sorted, positions) = (sorter.sort_all(graph, inputs)?, sorter.positions);
        for (graph, nodes) in sorted {
            let sink = self.sink(graph);
            self.join(sink, *nodes.first().unwrap_or(&sink));
            self.join(*nodes.last().unwrap_or(&sink), sink);
            for pair in nodes.windows(2) {
                if positions[pair[0].index()] + 1 != positions[pair[1].index()] {
                    self.join(pair[0], pair[1]);
                }
            }
        }
        Ok(())
    }

    pub fn check_acyclic(&self, graph: GraphId) -> Result<()> {
        Sorter::new(self, Order::Stable).sort_all(graph, None).map(drop)
    }

    /// Moves each `Recv` just before the first node that waits for it, and each `Send` just
    /// behind the last node that it waits for.
    pub fn place_events(&mut self, graph: GraphId) -> Result<()> {
        let mut sorter = Sorter::new(self, Order::Stable);
        let mut moves = Vec::new();
        for graph in self.all_graphs(graph) {
            for node in sorter.survey(graph).0 {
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
}

impl<'a> Sorter<'a> {
    fn new(model: &'a Model, order: Order) -> Self {
        Self { model, order, positions: vec![0; model.id_limit()] }
    }

    fn sort_all(
        &mut self,
        top: GraphId,
        inputs: Option<&[NodeId]>,
    ) -> Result<Vec<(GraphId, Vec<NodeId>)>> {
        let graphs = self.model.all_graphs(top).into_iter();
        graphs.map(|it| Ok((it, self.sort(it, inputs.filter(|_| it == top))?))).collect()
    }

    fn sort(&mut self, graph: GraphId, inputs: Option<&[NodeId]>) -> Result<Vec<NodeId>> {
        let (nodes, mut dag) = self.survey(graph);
        let sorted = if self.order == Order::Stable {
            if let Some(inputs) = inputs {
                let sources = self.requested(graph, inputs, &dag.in_degrees())?;
                let steps = sources.windows(2).map(|pair| (pair[0], pair[1]));
                dag = Dag::new(nodes.len(), dag.edges().chain(steps));
            }
            if dag.edges().all(|(before, after)| before < after) {
                return Ok(nodes);
            }
            pull_forward(&dag)
        } else {
            let degrees = dag.in_degrees();
            let starts = self.starts(graph, &nodes, &degrees, inputs)?;
            let sort = if self.order == Order::Bfs { Sort::Bfs } else { Sort::Dfs };
            dag.sort_from(sort, starts, degrees)
        };
        match sorted {
            Ok(order) => Ok(order.into_iter().map(|at| nodes[at as usize]).collect()),
            Err(Cycle(path)) => {
                let path: Vec<_> = path.into_iter().map(|at| nodes[at as usize]).collect();
                invalid(self.describe_cycle(graph, &path))
            }
        }
    }

    /// Numbers the nodes, and gives each its edges in the order in which it releases its users.
    /// It is the only pass over the model's tables, which are far larger than its result.
    fn survey(&mut self, graph: GraphId) -> (Vec<NodeId>, Dag) {
        let (model, count) = (self.model, self.model.node_count(graph));
        let (sink, is_flat) = (model.sink(graph), model.graphs.as_slice().len() == 1);
        let next_iteration = model.op_names.get(op::NEXT_ITERATION).copied();
        let edges = if is_flat { model.links.as_slice().len() } else { count };
        let keeps_link_order = matches!(self.order, Order::Stable | Order::Dfs);
        let (mut nodes, mut users) = (Vec::with_capacity(count), Vec::new());
        let mut successors = Lists::with_capacity(count, edges);
        for node in model.nodes(graph) {
            self.positions[node.index()] = nodes.len() as u32;
            nodes.push(node);
            // Most nodes feed their first output to nodes beside them, which leaves nothing to sort.
            let mut is_plain = keeps_link_order && Some(model.nodes[node].op) != next_iteration;
            successors.push(model.uses(node).map(|Edge { source, target }| {
                is_plain &= (source.index == 0 && !target.is_control() && target.node != sink)
                    && (is_flat || model.graph_of(target.node) == graph);
                target.node.0
            }));
            if !is_plain {
                successors.pop();
                self.find_users(graph, node, &mut users);
                successors.push(users.drain(..).map(|(_, user)| user.0));
            }
        }
        (nodes, successors.map_items(|node| self.positions[node as usize]).into())
    }

    /// The nodes of `graph` that wait for `node`, in the order in which it releases them.
    fn find_users(&self, graph: GraphId, node: NodeId, users: &mut Vec<(Edge, NodeId)>) {
        let (model, sink) = (self.model, self.model.sink(graph));
        let group = |(edge, _): &(Edge, NodeId)| (edge.source.index, edge.target.is_control());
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
    }

    /// The sources in the order in which they start.
    fn starts(
        &self,
        graph: GraphId,
        nodes: &[NodeId],
        degrees: &[u32],
        inputs: Option<&[NodeId]>,
    ) -> Result<Vec<u32>> {
        let own: Vec<_> = self.model.graph_inputs(graph).collect();
        let requested = self.requested(graph, inputs.unwrap_or(&own), degrees)?;
        let mut starts: Vec<_> =
            (0..nodes.len() as u32).filter(|&at| degrees[at as usize] == 0).collect();
        starts.sort_by_key(|&at| self.model.op(nodes[at as usize]) != op::DATA);
        let named: FxHashSet<_> = requested.iter().copied().collect();
        let places = starts.iter_mut().filter(|at| named.contains(at));
        places.zip(requested).for_each(|(place, at)| *place = at);
        Ok(starts)
    }

    /// The positions of those of `inputs` that are sources.
    fn requested(&self, graph: GraphId, inputs: &[NodeId], degrees: &[u32]) -> Result<Vec<u32>> {
        let mut named = FxHashSet::default();
        for &node in inputs {
            self.model.check_member(node, graph)?;
            if !named.insert(node) {
                return invalid(format!(
                    "the order of inputs names {} twice",
                    self.model.describe(node)
                ));
            }
        }
        let positions = inputs.iter().map(|node| self.positions[node.index()]);
        Ok(positions.filter(|&at| degrees[at as usize] == 0).collect())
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

/// Fills the order from its end, always with the highest node whose users are all placed.
fn pull_forward(dag: &Dag) -> Result<Vec<u32>, Cycle> {
    let reversed = dag.reversed();
    let mut waiting = reversed.in_degrees();
    let mut ready: BinaryHeap<_> =
        (0..dag.nodes() as u32).filter(|&node| waiting[node as usize] == 0).collect();
    let mut order = Vec::with_capacity(dag.nodes());
    while let Some(node) = ready.pop() {
        order.push(node);
        for &source in reversed.successors(node) {
            waiting[source as usize] -= 1;
            if waiting[source as usize] == 0 {
                ready.push(source);
            }
        }
    }
    order.reverse();
    // Nodes are left over only if there is a cycle, which any sort can name.
    if order.len() == dag.nodes() { Ok(order) } else { dag.sort(Sort::Dfs) }
}
