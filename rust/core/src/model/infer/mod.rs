//! Shapes and dtypes, kept up to date as a graph is edited.
//!
//! An edit marks the nodes that it touches as stale. A stale node is inferred after the stale nodes
//! that it depends on, and makes its users stale only if its types changed. Nodes are taken by
//! their last known level, the length of the longest path to them. An edit can outdate levels, and
//! a node may then be inferred twice, but nothing has to be sorted.

mod rules;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::error::invalid;
use super::{GraphId, Model, NodeId, Port, Result, TensorType, op};
use crate::ir::Id;
use crate::ops::OpTable;

/// How many nodes are inferred between two chances to stop.
const POLL_INTERVAL: usize = 4096;

/// A type, or the node because of which there is none.
type Found = Result<TensorType, NodeId>;
type Types = SmallVec<[TensorType; 1]>;

#[derive(Clone, Debug, Default, PartialEq)]
enum Outcome {
    /// Not even the number of outputs is known.
    #[default]
    Unknown,
    Known(Types),
    /// Because of that node, which is this one or lies upstream.
    Failed(NodeId),
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Progress {
    #[default]
    Fresh,
    Stale,
    /// Being inferred, or waiting for what it depends on.
    Open,
}

#[derive(Clone, Debug, Default)]
struct Entry {
    outcome: Outcome,
    level: u32,
    progress: Progress,
}

/// The types in one model. It follows that model's journal, so a model has only one.
#[derive(Debug, Default)]
pub struct Inference {
    table: Arc<OpTable>,
    entries: Vec<Entry>,
    stale: FxHashMap<GraphId, BinaryHeap<Reverse<(u32, NodeId)>>>,
    failures: BTreeMap<NodeId, String>,
    /// The failure last reported. A user's rule may have been interrupted, so it is tried again.
    reported: Option<NodeId>,
    /// What owners pass to the inputs of their subgraphs.
    arguments: FxHashMap<NodeId, Found>,
    /// For each graph, the Merges to which a back edge brings more than they start with.
    widened: FxHashMap<GraphId, BTreeMap<NodeId, TensorType>>,
}

struct Pass<'a> {
    model: &'a Model,
    state: &'a mut Inference,
    poll: &'a dyn Fn() -> Result<()>,
    count: usize,
    /// The state that each loop body was last given.
    carried: FxHashMap<GraphId, Vec<Found>>,
    is_widening: bool,
}

impl Inference {
    /// Catches up with the edits, and returns how many nodes that took. What is wrong with a
    /// node is kept for whoever asks; only a cycle, or an error from `poll`, fails the update.
    pub fn update(
        &mut self,
        model: &mut Model,
        table: &Arc<OpTable>,
        poll: &dyn Fn() -> Result<()>,
    ) -> Result<usize> {
        if !Arc::ptr_eq(&self.table, table) {
            *self = Self { table: table.clone(), ..Self::default() };
        }
        let new = (self.entries.len()..model.id_limit()).map(NodeId::new);
        let edited = std::mem::take(&mut model.journal.edited);
        model.journal.seen = model.id_limit() as u32;
        self.entries.resize_with(model.id_limit(), Entry::default);
        for node in
            edited.into_iter().chain(self.reported.take()).chain(new).filter(|&it| model.holds(it))
        {
            self.mark(model, node);
        }
        let mut pass = Pass {
            model,
            state: self,
            poll,
            count: 0,
            carried: FxHashMap::default(),
            is_widening: false,
        };
        let result = pass.graph(GraphId::ROOT).map(|()| pass.count);
        result.inspect_err(|_| *self = Self::default())
    }

    /// The nodes that the next update meets for the first time.
    pub fn unseen(&self, model: &Model) -> usize {
        model.id_limit() - self.entries.len()
    }

    /// Whether an update would have nothing to do.
    pub fn is_current(&self, model: &Model, table: &Arc<OpTable>) -> bool {
        Arc::ptr_eq(&self.table, table)
            && self.entries.len() == model.id_limit()
            && model.journal.edited.is_empty()
            && self.reported.is_none()
    }

    /// Fails if any node of the graph, or of its subgraphs, could not be inferred.
    pub fn check(&mut self, model: &Model, graph: GraphId) -> Result<()> {
        self.failures.retain(|&node, _| model.holds(node));
        let first = self.failures.keys().find(|&&it| model.ancestor_in(graph, it).is_some());
        first.copied().map_or(Ok(()), |culprit| self.report(model, culprit))
    }

    /// Fails only if the port's own node, or one upstream, could not be inferred.
    pub fn type_of(&mut self, model: &Model, port: Port) -> Result<TensorType> {
        match self.lookup(port) {
            Some(found) => found.or_else(|culprit| self.report(model, culprit)),
            None => Err(model.no_output(port)),
        }
    }

    /// Nothing is known of a value that could not be inferred.
    pub(super) fn known(&self, port: Port) -> TensorType {
        self.lookup(port).and_then(Result::ok).unwrap_or_default()
    }

    pub(super) fn rank(&self, port: Port) -> Option<usize> {
        Some(self.lookup(port)?.ok()?.shape?.len())
    }

    /// `None` if there is no such port.
    fn lookup(&self, port: Port) -> Option<Found> {
        match &self.entries[port.node.index()].outcome {
            Outcome::Unknown => Some(Ok(TensorType::default())),
            Outcome::Known(types) => types.get(port.index as usize).cloned().map(Ok),
            Outcome::Failed(culprit) => Some(Err(*culprit)),
        }
    }

    fn report<T>(&mut self, model: &Model, culprit: NodeId) -> Result<T> {
        let Some(cause) = self.failures.get(&culprit).filter(|_| model.holds(culprit)).cloned()
        else {
            // Only a cycle keeps a failure alive after its cause has gone.
            model.check_acyclic(GraphId::ROOT)?;
            return invalid("a type could not be inferred");
        };
        self.reported = Some(culprit);
        invalid(format!("{}: {cause}", model.describe(culprit)))
    }

    fn mark(&mut self, model: &Model, node: NodeId) {
        let mut next = Some(node);
        while let Some(node) =
            next.filter(|it| self.entries[it.index()].progress == Progress::Fresh)
        {
            let (entry, graph) = (&mut self.entries[node.index()], model.graph_of(node));
            entry.progress = Progress::Stale;
            self.stale.entry(graph).or_default().push(Reverse((entry.level, node)));
            next = model.owner(graph);
        }
    }
}

impl Pass<'_> {
    fn graph(&mut self, graph: GraphId) -> Result<()> {
        if self.state.stale.get(&graph).is_none_or(BinaryHeap::is_empty) {
            return Ok(());
        }
        // Widening never narrows, so after an edit each loop starts again from what enters it.
        for (merge, _) in self.state.widened.remove(&graph).unwrap_or_default() {
            if self.model.holds(merge) {
                self.state.mark(self.model, merge);
            }
        }
        let (mut stack, mut loops) = (Vec::new(), Vec::new());
        loop {
            while let Some(Reverse((_, node))) = self.state.stale.entry(graph).or_default().pop() {
                stack.extend(self.model.holds(node).then_some((node, false)));
                self.settle(graph, &mut stack, &mut loops)?;
            }
            if loops.is_empty() {
                return Ok(());
            }
            loops.sort_unstable();
            loops.dedup();
            loops.drain(..).for_each(|merge| self.widen(merge));
        }
    }

    /// Infers the stale nodes of `stack`, each after its own stale sources. Adds to `loops` the
    /// Merges whose back edges then need a look.
    fn settle(
        &mut self,
        graph: GraphId,
        stack: &mut Vec<(NodeId, bool)>,
        loops: &mut Vec<NodeId>,
    ) -> Result<()> {
        let model = self.model;
        let sources = |node| {
            let edges = model
                .incoming(node)
                .filter(|&it| !it.target.is_control() && !model.is_back_edge(it));
            edges.map(|it| it.source.node).filter(|&it| model.graph_of(it) == graph)
        };
        while let Some((node, is_ready)) = stack.pop() {
            let entries = &mut self.state.entries;
            if is_ready {
                let level =
                    sources(node).map(|it| entries[it.index()].level.saturating_add(1)).max();
                entries[node.index()].level = level.unwrap_or(0);
                self.node(node)?;
                match model.op(node) {
                    op::MERGE => loops.push(node),
                    op::NEXT_ITERATION => loops.extend(
                        model
                            .uses(node)
                            .filter(|&it| model.is_back_edge(it))
                            .map(|it| it.target.node),
                    ),
                    _ => {}
                }
            } else if entries[node.index()].progress == Progress::Stale {
                entries[node.index()].progress = Progress::Open;
                stack.push((node, true));
                stack.extend(sources(node).map(|it| (it, false)));
            } else if entries[node.index()].progress == Progress::Open {
                model.check_acyclic(graph)?;
            }
        }
        Ok(())
    }

    fn node(&mut self, node: NodeId) -> Result<()> {
        let model = self.model;
        self.state.failures.remove(&node);
        let outcome = self.outcome(node)?;
        let entry = &mut self.state.entries[node.index()];
        entry.progress = Progress::Fresh;
        if entry.outcome != outcome {
            entry.outcome = outcome;
            let level = entry.level.saturating_add(1);
            for edge in
                model.uses(node).filter(|&it| !it.target.is_control() && !model.is_back_edge(it))
            {
                let user = &mut self.state.entries[edge.target.node.index()];
                user.level = user.level.max(level);
                self.state.mark(model, edge.target.node);
            }
        }
        if model.is_sink(node) {
            return Ok(());
        }
        self.count += 1;
        // A change could go round a cycle for ever.
        if self.count == model.id_limit() {
            model.check_acyclic(GraphId::ROOT)?;
        }
        if self.count.is_multiple_of(POLL_INTERVAL) { (self.poll)() } else { Ok(()) }
    }

    /// Makes a Merge stale if its back edges bring what its type does not cover.
    fn widen(&mut self, merge: NodeId) {
        let model = self.model;
        let (op::MERGE, Some(Ok(present))) = (model.op(merge), self.state.lookup(merge.port(0)))
        else {
            return;
        };
        let returning = model.incoming(merge).filter(|&it| model.is_back_edge(it));
        let returning: Vec<_> =
            returning.filter_map(|it| self.state.lookup(it.source)?.ok()).collect();
        let widened = self.state.widened.entry(model.graph_of(merge)).or_default();
        let covering =
            returning.iter().chain(widened.get(&merge)).fold(present.clone(), |a, b| a.either(b));
        // Passed on as it is, another dtype makes the Merge fail.
        let wanted =
            returning.into_iter().find(|it| it.differs_in_dtype(&present)).unwrap_or(covering);
        if wanted != present && widened.insert(merge, wanted.clone()) != Some(wanted) {
            self.state.mark(model, merge);
        }
    }
}
