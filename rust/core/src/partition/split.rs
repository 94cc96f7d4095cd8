//! Makes a graph of each partition.
//!
//! What crosses from one to another leaves by an End and arrives by a PlaceHolder, once for each
//! partition that needs it. The two carry the number of their pair. An output or a target of the
//! whole graph has only an End, and a value from around it only a PlaceHolder.

use rustc_hash::FxHashMap;

use super::copier::{Copier, Ports, fresh};
use super::survey::constant;
use crate::model::{
    Attribute, Attributes, Edge, GraphId, Inference, Model, NewNode, NodeId, Position, Result, op,
};

pub const PLACEHOLDER: &str = "PlaceHolder";
pub const END: &str = "End";
/// The attribute that holds the number of the pair.
pub const PAIR: &str = "pair";
/// The attribute of a PlaceHolder that holds the op of the node that it stands for.
const PEER: &str = "peer";

#[derive(Clone, Copy, Debug)]
pub struct Pair {
    /// The first edge of the whole graph that passes through it.
    pub edge: Edge,
    pub producer: Option<usize>,
    pub consumer: Option<usize>,
}

/// What it takes to merge the parts again.
pub struct Split {
    pub pairs: Vec<Pair>,
    /// The part of each node, and its place in that part's order.
    pub(super) homes: FxHashMap<NodeId, (usize, usize)>,
    /// The pair of each output, and of each target.
    pub(super) results: [Vec<usize>; 2],
}

/// `members` has the nodes of each part, in order. `types` is up to date.
pub fn split(
    model: &Model,
    types: &mut Inference,
    graph: GraphId,
    members: &[Vec<NodeId>],
) -> Result<(Split, Vec<Model>)> {
    let mut split =
        Split { pairs: Vec::new(), homes: FxHashMap::default(), results: Default::default() };
    let (mut parts, mut copiers, mut clashes) = (Vec::new(), Vec::new(), 0);
    for (rank, nodes) in members.iter().enumerate() {
        let mut part = Model::new(&format!("{}.{rank}", model.graph_name(graph)));
        let mut copier = Copier::new(model);
        for (position, &node) in nodes.iter().enumerate() {
            copier.node(&mut part, GraphId::ROOT, node, &model.name(node))?;
            split.homes.insert(node, (rank, position));
        }
        parts.push(part);
        copiers.push(copier);
    }

    for (rank, (part, copier)) in parts.iter_mut().zip(&copiers).enumerate() {
        let (mut placeholders, mut position) = (FxHashMap::default(), Position::Front);
        copier.link(part, |part, edge| {
            let (source, is_control) = (edge.source, edge.target.is_control());
            if let Some(&port) = placeholders.get(&(source, is_control)) {
                return Ok(Ports::from([port]));
            }
            let mut attributes = numbered(split.add(edge, Some(rank)));
            let outer = model
                .attributes(source.node)
                .get(PEER)
                .filter(|_| model.op(source.node) == PLACEHOLDER);
            let peer = outer.cloned().unwrap_or(Attribute::String(model.op(source.node).into()));
            attributes.insert(PEER.into(), peer);
            let mut declared = Vec::new();
            if !is_control {
                declared.push(part.symbols.adopt(&types.type_of(model, source)?, &model.symbols)?);
                attributes
                    .extend(constant(model, source.node).map(|it| (op::VALUE.into(), it.clone())));
            }
            let is_taken = |name: &str| part.find(GraphId::ROOT, name).is_some();
            let name = fresh(model.name(source.node).into_owned(), &mut clashes, is_taken);
            let (op, name, declared) = (PLACEHOLDER, Some(name.as_str()), Some(declared));
            let new = NewNode { op, name, attributes, declared, position, ..NewNode::default() };
            let node = part.add(GraphId::ROOT, new)?;
            position = Position::After(node);
            let port = if is_control { node.control() } else { node.port(0) };
            placeholders.insert((source, is_control), port);
            Ok(Ports::from([port]))
        })?;
    }
    for edge in model.incoming(model.sink(graph)) {
        let pair = split.add(edge, None);
        split.results[usize::from(edge.target.is_control())].push(pair);
    }
    // Targets keep their order, which is that of their links.
    let targets: FxHashMap<_, _> = model.targets(graph).into_iter().zip(0_usize..).collect();
    split.results[1].sort_by_key(|&pair| targets[&split.pairs[pair].edge.source.node]);

    for (number, pair) in split.pairs.iter().enumerate() {
        let Some(rank) = pair.producer else { continue };
        let (part, source) = (&mut parts[rank], copiers[rank].port(pair.edge.source));
        let mut end = NewNode { op: END, attributes: numbered(number), ..NewNode::default() };
        let (inputs, after) = ([source], source.as_slice());
        if pair.edge.target.is_control() {
            end.after = after
        } else {
            end.inputs = &inputs
        }
        end.declared = Some(Vec::new());
        let end = part.add(GraphId::ROOT, end)?;
        // As a target it survives pruning.
        part.add_control(end.control(), part.sink(GraphId::ROOT))?;
    }
    Ok((split, parts))
}

impl Split {
    fn add(&mut self, edge: Edge, consumer: Option<usize>) -> usize {
        let producer = self.homes.get(&edge.source.node).map(|&(rank, _)| rank);
        self.pairs.push(Pair { edge, producer, consumer });
        self.pairs.len() - 1
    }
}

fn numbered(pair: usize) -> Attributes {
    Attributes::from([(PAIR.into(), Attribute::Int(pair as i64))])
}
