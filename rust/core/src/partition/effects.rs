//! The order that writes in place and impure ops need, whether or not an edge gives it.
//!
//! A view stands for the value that it looks at. A feed may turn out to be any array, even a
//! variable's own, so it conflicts with every write.

use rustc_hash::FxHashMap;

use super::PLACEHOLDER;
use crate::model::{GraphId, Model, NodeId, Port, op};
use crate::ops::{Class, OpTable};

/// Between a run of reads of feeds and a run of writes, up to so many edges join each to each.
/// Beyond that the writes form a chain, which keeps the edges linear.
const MOST_PAIRS: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Place {
    /// A feed, or a value from around the graph.
    Any,
    /// Variables whose bytes may overlap have one number.
    Variable(u32),
    Value(Port),
    /// What impure ops write.
    World,
}

/// Nodes are numbered by their place in the serial order.
#[derive(Default)]
pub struct Effects {
    pub edges: Vec<(u32, u32)>,
    /// Views of a variable or a feed that are read after a write, so that they must be copies.
    pub snapshots: Vec<NodeId>,
}

/// `regions` numbers the Variable nodes.
pub fn effects(
    model: &Model,
    graph: GraphId,
    order: &[NodeId],
    regions: &FxHashMap<NodeId, u32>,
    table: &OpTable,
) -> Effects {
    let declared = |node| table.find(model.op(node)).map(|id| &table[id].effects);
    if model.all_nodes(graph).filter_map(declared).all(|it| *it == Default::default()) {
        return Effects::default();
    }
    let mut roots = Roots { model, graph, regions, table, known: FxHashMap::default() };
    let mut history = History::default();
    let (mut positions, mut last_write) = (FxHashMap::default(), None);
    let mut snapshots = Vec::new();
    for (position, &node) in (0..).zip(order.iter().chain([&model.sink(graph)])) {
        positions.insert(node, position);
        let inner = model.subgraphs(node).iter().flat_map(|&it| model.all_graphs(it));
        let inner = inner.flat_map(|it| model.nodes(it).chain([model.sink(it)]));
        let (mut accesses, mut views) = (Vec::new(), Vec::new());
        for node in inner.chain([node]) {
            let effects = declared(node);
            accesses.extend(effects.filter(|it| it.impure).map(|_| (Place::World, true)));
            for (index, source) in model.inputs(node).enumerate() {
                let Some((place, view)) = source.and_then(|it| roots.of(it)) else { continue };
                accesses.push((place, effects.is_some_and(|it| it.writes.contains(&index))));
                views.extend(view.filter(|_| !matches!(place, Place::Value(_))));
            }
        }
        if accesses.iter().any(|&(place, writes)| writes && place != Place::World) {
            last_write = Some(position);
        }
        let is_stale = |view: &NodeId| positions.get(view).is_some_and(|&at| last_write > Some(at));
        snapshots.extend(views.into_iter().filter(is_stale));
        if !model.is_sink(node) {
            accesses
                .into_iter()
                .for_each(|(place, writes)| history.access(position, place, writes));
        }
    }
    Effects { edges: history.finish(), snapshots }
}

/// Where a value lies, and the first view on the way to it. Constants lie nowhere.
type Root = Option<(Place, Option<NodeId>)>;

struct Roots<'a> {
    model: &'a Model,
    graph: GraphId,
    regions: &'a FxHashMap<NodeId, u32>,
    table: &'a OpTable,
    known: FxHashMap<Port, Root>,
}

impl Roots<'_> {
    fn of(&mut self, mut port: Port) -> Root {
        let mut path = Vec::new();
        let mut root = loop {
            if let Some(&root) = self.known.get(&port) {
                break root;
            }
            match self.behind(port.node) {
                Some(source) => path.push(std::mem::replace(&mut port, source)),
                None => break self.place(port).map(|place| (place, None)),
            }
        };
        for port in path.into_iter().rev() {
            let view = Some(port.node).filter(|&it| self.model.op(it) != op::DATA);
            root = root.map(|(place, first)| (place, first.or(view)));
            self.known.insert(port, root);
        }
        root
    }

    fn is_inside(&self, node: NodeId) -> bool {
        self.model.ancestor_in(self.graph, node).is_some()
    }

    /// The value for which the node's result is only another name.
    fn behind(&self, node: NodeId) -> Option<Port> {
        let (model, graph) = (self.model, self.model.graph_of(node));
        if !self.is_inside(node) {
            return None;
        }
        if model.op(node) == op::DATA && graph != self.graph {
            let owner = model.owner(graph)?;
            let index = model.graph_inputs(graph).position(|it| it == node)?;
            return model.input(owner, index + usize::from(model.op(owner) == op::IF));
        }
        let id = self.table.find(model.op(node))?;
        model.input(node, 0).filter(|_| self.table[id].class == Class::View)
    }

    fn place(&self, port: Port) -> Option<Place> {
        match self.model.op(port.node) {
            op::CONST => None,
            PLACEHOLDER if self.model.attributes(port.node).contains_key(op::VALUE) => None,
            name if name == op::DATA || !self.is_inside(port.node) => Some(Place::Any),
            _ => Some(
                self.regions.get(&port.node).map_or(Place::Value(port), |&it| Place::Variable(it)),
            ),
        }
    }
}

#[derive(Default)]
struct History {
    edges: Vec<(u32, u32)>,
    /// The last write to each place, and the reads since.
    places: FxHashMap<Place, (Option<u32>, Vec<u32>)>,
    /// In order, the reads of feeds and the writes of variables, with whether each is a write.
    unrelated: Vec<(u32, bool)>,
}

impl History {
    fn access(&mut self, node: u32, place: Place, writes: bool) {
        match (place, writes) {
            (Place::Any, false) => self.unrelated.push((node, false)),
            (Place::Variable(_), _) => {
                // So a write to a feed comes between the accesses to all variables.
                self.conflict(node, Place::Any, false);
                self.unrelated.extend(writes.then_some((node, true)));
            }
            _ => {}
        }
        self.conflict(node, place, writes);
    }

    fn conflict(&mut self, node: u32, place: Place, writes: bool) {
        let (write, reads) = self.places.entry(place).or_default();
        self.edges.extend(write.map(|before| (before, node)));
        if writes {
            self.edges.extend(reads.drain(..).map(|before| (before, node)));
            *write = Some(node);
        } else {
            reads.push(node);
        }
    }

    fn finish(mut self) -> Vec<(u32, u32)> {
        let runs: Vec<_> = self.unrelated.chunk_by(|a, b| a.1 == b.1).collect();
        for pair in runs.windows(2) {
            let (mut early, mut late) = (pair[0], pair[1]);
            if early.len() * late.len() > MOST_PAIRS {
                let writes = if early[0].1 { early } else { late };
                self.edges.extend(writes.windows(2).map(|it| (it[0].0, it[1].0)));
                if early[0].1 { early = &early[early.len() - 1..] } else { late = &late[..1] }
            }
            self.edges.extend(early.iter().flat_map(|a| late.iter().map(|b| (a.0, b.0))));
        }
        self.edges.retain(|(before, after)| before != after);
        self.edges
    }
}
