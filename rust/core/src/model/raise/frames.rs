//! Finds the loops of a graph, and the nodes of each.

use rustc_hash::FxHashMap;

use super::FRAME_NAME;
use super::sweep::sweep;
use crate::limits::MOST_SUBGRAPH_NESTING;
use crate::model::error::invalid;
use crate::model::{Attribute, Edge, GraphId, Model, NodeId, Order, Result, op};

/// The graph itself, or one of its loops. Enters and Exits are members of their loop.
#[derive(Default)]
pub struct Frame {
    pub parent: Option<usize>,
    depth: usize,
    /// In program order, as far as the edges allow when each inner loop counts as one member.
    pub members: Vec<Member>,
    /// Between positions in `members`. Back edges are left out.
    pub edges: Vec<(u32, u32)>,
    pub enters: Vec<NodeId>,
    pub condition: Option<NodeId>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Member {
    Node(NodeId),
    Loop(usize),
}

/// The edges that a node waits for, from nodes of its own graph.
pub fn awaited(model: &Model, node: NodeId) -> impl Iterator<Item = Edge> {
    let graph = model.graph_of(node);
    model
        .incoming(node)
        .filter(move |&edge| !model.is_back_edge(edge) && model.graph_of(edge.source.node) == graph)
}

/// `(the Enter, the NextIteration)` if the node is the Merge of a loop's variable.
pub fn loop_inputs(model: &Model, node: NodeId) -> Option<(NodeId, NodeId)> {
    let find = |op| model.inputs(node).flatten().map(|it| it.node).find(|&it| model.op(it) == op);
    let is_pair = model.op(node) == op::MERGE && model.inputs(node).len() == 2;
    is_pair.then(|| find(op::ENTER).zip(find(op::NEXT_ITERATION)))?
}

struct Finder<'a> {
    model: &'a Model,
    frames: Vec<Frame>,
    by_name: FxHashMap<(usize, &'a str), usize>,
    homes: FxHashMap<NodeId, usize>,
}

/// The first frame is the graph's own.
pub fn frames(model: &Model, graph: GraphId) -> Result<Vec<Frame>> {
    let nodes = model.sorted(graph, Order::Stable, None)?;
    let (by_name, homes) = Default::default();
    let mut finder = Finder { model, frames: vec![Frame::default()], by_name, homes };
    nodes.iter().try_for_each(|&node| finder.place(node))?;
    nodes.iter().try_for_each(|&node| finder.check_back_edges(node))?;
    for port in model.graph_outputs(graph).flatten() {
        if finder.homes.contains_key(&port.node) && finder.delivered(port.node) != 0 {
            let node = model.describe(port.node);
            return invalid(format!("{node} is an output, but leaves its loop by no Exit"));
        }
    }
    if let Some(frame) = finder.frames[1..].iter().find(|frame| frame.condition.is_none()) {
        let enter = model.describe(frame.enters[0]);
        return invalid(format!("the loop that {enter} enters has no LoopCond"));
    }
    (0..finder.frames.len()).try_for_each(|frame| finder.order(frame))?;
    Ok(finder.frames)
}

impl<'a> Finder<'a> {
    /// The frame in which the node's outputs are.
    fn delivered(&self, node: NodeId) -> usize {
        let home = self.homes[&node];
        self.frames[home].parent.filter(|_| self.model.op(node) == op::EXIT).unwrap_or(home)
    }

    fn place(&mut self, node: NodeId) -> Result<()> {
        let model = self.model;
        let mut sources = awaited(model, node).map(|edge| edge.source.node);
        let first = sources.next();
        let mut frame = first.map_or(0, |source| self.delivered(source));
        if let Some((other, first)) = sources.find(|&it| self.delivered(it) != frame).zip(first) {
            let [node, first, other] = [node, first, other].map(|it| model.describe(it));
            return invalid(format!(
                "{node} uses {first} and {other}, which are not in the same loop; \
                 values come in by an Enter and leave by an Exit"
            ));
        }
        match model.op(node) {
            op::ENTER => frame = self.enter(frame, node)?,
            op::EXIT | op::NEXT_ITERATION | op::LOOP_COND if frame == 0 => {
                return invalid(format!("{} is in no loop", model.describe(node)));
            }
            op::LOOP_COND => {
                if let Some(other) = self.frames[frame].condition.replace(node) {
                    let [a, b] = [other, node].map(|it| model.describe(it));
                    return invalid(format!("{a} and {b} are in one loop"));
                }
                let parent = self.frames[frame].parent.unwrap_or(0);
                self.frames[parent].members.push(Member::Loop(frame));
            }
            _ => {}
        }
        self.frames[frame].members.push(Member::Node(node));
        self.homes.insert(node, frame);
        Ok(())
    }

    fn enter(&mut self, parent: usize, node: NodeId) -> Result<usize> {
        let name = match self.model.attributes(node).get(FRAME_NAME) {
            None => "",
            Some(Attribute::String(name)) => name,
            Some(_) => {
                let node = self.model.describe(node);
                return invalid(format!("the attribute '{FRAME_NAME}' of {node} must be a string"));
            }
        };
        let depth = self.frames[parent].depth + 1;
        if depth > MOST_SUBGRAPH_NESTING {
            return invalid(format!("loops may nest at most {MOST_SUBGRAPH_NESTING} deep"));
        }
        let frame = *self.by_name.entry((parent, name)).or_insert_with(|| {
            self.frames.push(Frame { parent: Some(parent), depth, ..Frame::default() });
            self.frames.len() - 1
        });
        self.frames[frame].enters.push(node);
        Ok(frame)
    }

    fn check_back_edges(&self, node: NodeId) -> Result<()> {
        let model = self.model;
        let mut back = model.uses(node).filter(|&edge| model.is_back_edge(edge));
        let fits = |merge: NodeId| {
            loop_inputs(model, merge).is_some() && self.homes.get(&merge) == self.homes.get(&node)
        };
        back.find(|edge| !fits(edge.target.node)).map_or(Ok(()), |edge| {
            let [node, user] = [node, edge.target.node].map(|it| model.describe(it));
            invalid(format!(
                "{node} feeds {user}, but may feed only a Merge of its own loop \
                 whose one other input is an Enter"
            ))
        })
    }

    /// Sorts the members of a frame, and notes the edges between them.
    fn order(&mut self, frame: usize) -> Result<()> {
        let (model, members) = (self.model, &self.frames[frame].members);
        let positions: FxHashMap<Member, u32> = members.iter().copied().zip(0..).collect();
        let mut edges = Vec::new();
        for (position, member) in (0..).zip(members) {
            let nodes = match member {
                Member::Node(node) if model.op(*node) == op::ENTER => &[],
                Member::Node(node) => std::slice::from_ref(node),
                Member::Loop(inner) => self.frames[*inner].enters.as_slice(),
            };
            for edge in nodes.iter().flat_map(|&node| awaited(model, node)) {
                let source = match self.homes[&edge.source.node] {
                    home if home == frame => Member::Node(edge.source.node),
                    inner => Member::Loop(inner),
                };
                edges.push((positions[&source], position));
            }
        }
        let order = sweep::<()>(&vec![None; members.len()], &edges).or_else(|cycle| {
            let enter = cycle.0.iter().find_map(|&at| match members[at as usize] {
                Member::Loop(inner) => Some(model.describe(self.frames[inner].enters[0])),
                Member::Node(_) => None,
            });
            let enter = enter.unwrap_or_default();
            invalid(format!("the loop that {enter} enters needs one of its own results to start"))
        })?;
        let mut moved = vec![0; order.len()];
        order.iter().zip(0..).for_each(|(&old, new)| moved[old as usize] = new);
        edges.iter_mut().for_each(|(a, b)| (*a, *b) = (moved[*a as usize], moved[*b as usize]));
        self.frames[frame].members = order.iter().map(|&at| members[at as usize]).collect();
        self.frames[frame].edges = edges;
        Ok(())
    }
}
