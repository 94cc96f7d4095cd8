//! Structural equality.

use std::borrow::Cow;

use rustc_hash::FxHashMap;

use super::{Attributes, GraphId, Model, NodeId, Port};

/// Two models side by side.
struct Comparison<'a> {
    models: [&'a Model; 2],
    ordered: bool,
    /// For each side, the other side's variable that each variable was first met with.
    partners: [FxHashMap<usize, usize>; 2],
}

/// A port as a graph sees it: how many graphs up, the node's name, and the port's index.
type Reference<'a> = (usize, Cow<'a, str>, u32);

impl Model {
    /// The first way in which two graphs differ. Nodes are paired by name, and subgraphs by
    /// position. Variables are equal if they hold the same values and are shared alike.
    /// Program order counts only if `ordered`, and link order never does.
    pub fn difference(
        &self,
        graph: GraphId,
        other: &Self,
        other_graph: GraphId,
        ordered: bool,
    ) -> Option<String> {
        let mut comparison =
            Comparison { models: [self, other], ordered, partners: Default::default() };
        let mut pending = vec![[graph, other_graph]];
        while let Some(graphs) = pending.pop() {
            if let Err(difference) = comparison.graphs(graphs, &mut pending) {
                return Some(difference);
            }
        }
        None
    }

    pub(super) fn reference(&self, graph: GraphId, port: Port) -> Reference<'_> {
        let levels = self.graphs[graph].depth - self.graphs[self.graph_of(port.node)].depth;
        (levels, self.name(port.node), port.index)
    }
}

impl<'a> Comparison<'a> {
    fn graphs(
        &mut self,
        graphs: [GraphId; 2],
        pending: &mut Vec<[GraphId; 2]>,
    ) -> Result<(), String> {
        let [left, right] = self.models;
        let subject =
            |aspect: String| format!("{} differs in {aspect}", left.describe_graph(graphs[0]));
        self.same(graphs, "its name", Model::graph_name).map_err(subject)?;
        same_attributes(self.each(graphs, Model::graph_attributes)).map_err(subject)?;
        if let Some(extra) =
            right.nodes(graphs[1]).find(|&it| left.find(graphs[0], &right.name(it)).is_none())
        {
            return Err(format!("only the second graph has {}", right.describe(extra)));
        }
        for node in left.nodes(graphs[0]) {
            let Some(partner) = right.find(graphs[1], &left.name(node)) else {
                return Err(format!("only the first graph has {}", left.describe(node)));
            };
            self.nodes([node, partner])
                .map_err(|aspect| format!("{} differs in {aspect}", left.describe(node)))?;
            let subgraphs = left.subgraphs(node).iter().zip(right.subgraphs(partner));
            pending.extend(subgraphs.map(|(&a, &b)| [a, b]));
        }
        self.interface(graphs).map_err(subject)
    }

    fn interface(&self, graphs: [GraphId; 2]) -> Result<(), String> {
        fn names(model: &Model, nodes: impl IntoIterator<Item = NodeId>) -> Vec<Cow<'_, str>> {
            nodes.into_iter().map(|it| model.name(it)).collect()
        }
        self.same(graphs, "its inputs", |model, it| names(model, model.graph_inputs(it)))?;
        self.same(self.each(graphs, Model::sink), "its outputs", inputs)?;
        self.same(graphs, "its targets", |model, it| names(model, model.targets(it)))?;
        if !self.ordered {
            return Ok(());
        }
        self.same(graphs, "the order of its nodes", |model, it| names(model, model.nodes(it)))
    }

    fn nodes(&mut self, nodes: [NodeId; 2]) -> Result<(), String> {
        self.same(nodes, "its op", Model::op)?;
        self.same(nodes, "its inputs", inputs)?;
        self.same(nodes, "its control edges", |model, node| {
            let sources = model.details(node).after.keys();
            let mut sources: Vec<_> =
                sources.map(|&it| model.reference(model.graph_of(node), it)).collect();
            sources.sort_unstable();
            sources
        })?;
        same_attributes(self.each(nodes, Model::attributes))?;
        self.same(nodes, "its declared types", |model, node| {
            let types = model.declared_types(node)?;
            Some(types.iter().map(|it| model.symbols.show_type(it)).collect::<Vec<_>>())
        })?;
        self.same(nodes, "its declared layouts", Model::declared_layouts)?;
        self.same(nodes, "the number of its subgraphs", |model, it| model.subgraphs(it).len())?;
        let is_same = match self.each(nodes, Model::variable) {
            [Some(a), Some(b)] => {
                let (x, y) = (a.identity(), b.identity());
                match [self.partners[0].insert(x, y), self.partners[1].insert(y, x)] {
                    [None, None] => x == y || a.read().is_some_and(|it| Some(it) == b.read()),
                    earlier => earlier == [Some(y), Some(x)],
                }
            }
            [a, b] => a.is_none() && b.is_none(),
        };
        if is_same { Ok(()) } else { Err("its variable".into()) }
    }

    fn each<I: Copy, T>(&self, ids: [I; 2], read: impl Fn(&'a Model, I) -> T) -> [T; 2] {
        [0, 1].map(|side| read(self.models[side], ids[side]))
    }

    fn same<I: Copy, T: PartialEq>(
        &self,
        ids: [I; 2],
        aspect: &str,
        read: impl Fn(&'a Model, I) -> T,
    ) -> Result<(), String> {
        let [a, b] = self.each(ids, read);
        if a == b { Ok(()) } else { Err(aspect.into()) }
    }
}

fn inputs(model: &Model, node: NodeId) -> Vec<Option<Reference<'_>>> {
    model.inputs(node).map(|it| Some(model.reference(model.graph_of(node), it?))).collect()
}

fn same_attributes([a, b]: [&Attributes; 2]) -> Result<(), String> {
    let differing = a.keys().chain(b.keys()).find(|&key| a.get(key) != b.get(key));
    differing.map_or(Ok(()), |key| Err(format!("the attribute '{key}'")))
}
