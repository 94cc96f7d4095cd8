//! Joins the graphs of partitions, which may have been rewritten, into one graph again.

use super::copier::{Copier, Ports, fresh};
use super::{END, PAIR, PLACEHOLDER, Split};
use crate::model::{
    Attribute, Attributes, Edge, Error, GraphId, Kind, Model, NodeId, Order, Port, Position, Result,
};

pub struct Part<'a> {
    pub model: &'a Model,
    /// Given to the nodes that a rewrite has added, unless they have attributes of these names.
    pub labels: Attributes,
}

/// `target` starts as a copy of `source`, whose `graph` was split. That graph's nodes are replaced
/// by those of the parts. They come part by part, which is a valid order whatever was rewritten,
/// or in their old order if nothing was.
pub fn merge(
    target: &mut Model,
    source: &Model,
    graph: GraphId,
    split: &Split,
    parts: &[Part],
) -> Result<()> {
    target.delete(&source.nodes(graph).collect::<Vec<_>>());
    let (mut copiers, mut ends) = (Vec::new(), Vec::new());
    let (mut is_in_order, mut clashes) = (true, 0);
    for (rank, Part { model, labels }) in parts.iter().enumerate() {
        let (mut copier, mut previous) = (Copier::new(model), None);
        for node in model.sorted(GraphId::ROOT, Order::Stable, None)? {
            ends.extend((model.op(node) == END).then_some((rank, node)));
            if [END, PLACEHOLDER].contains(&model.op(node)) {
                continue;
            }
            let name = model.name(node).into_owned();
            let home = source.find(graph, &name).and_then(|it| split.homes.get(&it));
            if let Some(&(_, position)) = home.filter(|it| it.0 == rank) {
                is_in_order &= previous.replace(position) < Some(position);
                copier.node(target, graph, node, &name)?;
                continue;
            }
            let is_taken =
                |name: &str| source.find(graph, name).or(target.find(graph, name)).is_some();
            let name = fresh(name, &mut clashes, is_taken);
            let copy = copier.node(target, graph, node, &name)?;
            for (key, label) in
                labels.iter().filter(|it| !model.attributes(node).contains_key(it.0))
            {
                target.set_attribute(copy, key, Some(label.clone()));
            }
        }
        copiers.push(copier);
    }

    let mut pairs = Pairs { split, parts, sources: vec![None; split.pairs.len()] };
    for (number, pair) in split.pairs.iter().enumerate().filter(|it| it.1.producer.is_none()) {
        pairs.sources[number] = captured(source, graph, pair.edge);
    }
    for (rank, end) in ends {
        pairs.resolve(rank, end, &copiers[rank])?;
    }
    for (rank, copier) in copiers.iter().enumerate() {
        copier.link(target, |_, edge| pairs.behind(rank, edge.source))?;
    }

    let [outputs, targets] = split.results.each_ref().map(|numbers| {
        let sources = numbers.iter().map(|&number| pairs.sources(number));
        sources.collect::<Result<Vec<_>>>().map(|it| it.into_iter().flatten())
    });
    target.set_graph_outputs(graph, &outputs?.map(Some).collect::<Vec<_>>())?;
    let targets = targets?.map(|it| it.node).filter(|&it| target.graph_of(it) == graph);
    target.set_targets(graph, &targets.collect::<Vec<_>>())?;
    let namesakes = |target: &Model, nodes: &mut dyn Iterator<Item = NodeId>| -> Vec<_> {
        nodes.filter_map(|it| target.find(graph, &source.name(it))).collect()
    };
    let inputs = namesakes(target, &mut source.graph_inputs(graph));
    if inputs.len() != source.graph_inputs(graph).count() {
        return invalid(format!("an input of {} has been removed", source.describe_graph(graph)));
    }
    target.set_graph_inputs(graph, inputs)?;
    if is_in_order && source.difference(graph, target, graph, false).is_none() {
        for node in namesakes(target, &mut source.nodes(graph)) {
            target.reposition(node, Position::End)?;
        }
    }
    Ok(())
}

/// Where an edge into the graph comes from now. The graph around may have been edited.
fn captured(model: &Model, graph: GraphId, Edge { source, target }: Edge) -> Option<Ports> {
    if !model.holds(target.node) {
        return None;
    } else if !target.is_control() {
        return model.input(target.node, target.index as usize).map(|it| [it].into());
    }
    let mut sources = model.after(target.node);
    let is_intact = sources.contains(&source);
    sources.retain(|it| {
        if is_intact { *it == source } else { model.ancestor_in(graph, it.node).is_none() }
    });
    Some(sources.into())
}

struct Pairs<'a> {
    split: &'a Split,
    parts: &'a [Part<'a>],
    /// In the merged graph, the one value of each pair, or all that a control pair waits for.
    sources: Vec<Option<Ports>>,
}

impl Pairs<'_> {
    fn resolve(&mut self, rank: usize, end: NodeId, copier: &Copier) -> Result<()> {
        let (model, number) = (self.parts[rank].model, self.number(rank, end, END)?);
        let ports = match model.input(end, 0) {
            _ if self.split.pairs[number].edge.target.is_control() => model.after(end),
            Some(value) => vec![value],
            None => {
                return invalid(format!(
                    "{} of partition {rank} reads nothing",
                    model.describe(end)
                ));
            }
        };
        let mut sources = Ports::new();
        for port in ports {
            match copier.port(port) {
                Some(copy) => sources.push(copy),
                None => sources.extend(self.behind(rank, port)?),
            }
        }
        if self.sources[number].replace(sources).is_some() {
            return invalid(format!("partition {rank} has two Ends for pair {number}"));
        }
        Ok(())
    }

    /// What the port of a PlaceHolder stands for.
    fn behind(&self, rank: usize, port: Port) -> Result<Ports> {
        self.sources(self.number(rank, port.node, PLACEHOLDER)?)
    }

    fn sources(&self, number: usize) -> Result<Ports> {
        match (&self.sources[number], self.split.pairs[number].producer) {
            (Some(ports), _) => Ok(ports.clone()),
            (_, Some(rank)) => {
                invalid(format!("partition {rank} has lost the End of pair {number}"))
            }
            (_, None) => invalid(format!("the outer value of pair {number} has been disconnected")),
        }
    }

    fn number(&self, rank: usize, node: NodeId, op: &str) -> Result<usize> {
        let model = self.parts[rank].model;
        if let Some(&Attribute::Int(number)) = model.attributes(node).get(PAIR)
            && let Some(pair) = self.split.pairs.get(number as usize)
            && model.op(node) == op
            && Some(rank) == if op == END { pair.producer } else { pair.consumer }
        {
            return Ok(number as usize);
        }
        invalid(format!("{} is no {op} that partition {rank} was given", model.describe(node)))
    }
}

fn invalid<T>(message: String) -> Result<T> {
    Err(Error::new(Kind::Invalid, message))
}
