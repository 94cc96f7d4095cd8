//! Spreads layouts, such as NCHW, from the ports that declare one to those that do not.
//!
//! Every port has a *slot*, and slots that hold the same value are *peers*: the two ends of an
//! edge, or a port of a node and the matching port of its subgraph. A slot is filled at most once.
//! Peers that end up with different layouts are a conflict.

use std::collections::VecDeque;
use std::ops::Range;

use super::error::invalid;
use super::{GraphId, Inference, Model, NodeId, Port, Result, op};
use crate::ir::Id;
use crate::ops::{Class, Declaration, Layout, LayoutRule, OpTable};
use crate::schedule::lists::Lists;

/// Below rank 4, what these ops make of a layout cannot be told.
const REARRANGING: [&str; 3] = ["Permute", "ExpandDims", "Squeeze"];

/// The layouts of a node's ports. Those beyond the ends are unspecified.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Layouts {
    pub inputs: Vec<Layout>,
    pub outputs: Vec<Layout>,
}

impl Layouts {
    pub(super) fn trimmed(mut self) -> Option<Self> {
        for side in [&mut self.inputs, &mut self.outputs] {
            side.truncate(side.iter().rposition(Option::is_some).map_or(0, |at| at + 1));
        }
        (self != Self::default()).then_some(self)
    }
}

/// A port that is given one layout and wants another.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Conflict {
    pub port: Port,
    pub is_input: bool,
    pub given: String,
    pub wanted: String,
}

pub struct LayoutInference<'a> {
    model: &'a Model,
    table: &'a OpTable,
    /// For each node, where its inputs start, where its outputs start, and where they end.
    bounds: Vec<[u32; 3]>,
    slots: Vec<Slot>,
    pub conflicts: Vec<Conflict>,
}

struct Slot {
    node: NodeId,
    layout: Layout,
    takes_layout: bool,
}

impl<'a> LayoutInference<'a> {
    /// Inputs of rank 4 or more that nothing reaches take `default`. `types` must be up to date.
    pub fn run(
        model: &'a Model,
        table: &'a OpTable,
        types: &Inference,
        default: Option<&str>,
    ) -> Result<Self> {
        let nodes: Vec<_> = model.all_nodes(GraphId::ROOT).collect();
        let bounds = vec![[0; 3]; model.id_limit()];
        let mut this = Self { model, table, bounds, slots: Vec::new(), conflicts: Vec::new() };
        nodes.iter().try_for_each(|&node| this.add_slots(node, types))?;
        let pairs: Vec<_> = nodes.iter().flat_map(|&node| this.pairs(node)).collect();
        let peers = Lists::new(this.slots.len(), pairs.iter().flat_map(|&(a, b)| [(a, b), (b, a)]));

        for &anchor in nodes.iter().filter(|&&it| model.declared_layouts(it).is_some()) {
            this.spread(anchor, &peers)?;
        }
        for input in
            model.graph_inputs(GraphId::ROOT).filter(|it| types.rank(it.port(0)) >= Some(4))
        {
            let slot = this.outputs(input).start;
            if default.is_some_and(|layout| this.fill(slot, layout)) {
                this.spread(input, &peers)?;
            }
        }
        for (from, to) in pairs {
            let [given, wanted] = [from, to].map(|it| this.slots[it as usize].layout.clone());
            this.compare(to, given, wanted);
        }
        this.conflicts.sort_unstable();
        this.conflicts.dedup();
        Ok(this)
    }

    pub fn of(&self, node: NodeId) -> Layouts {
        let read =
            |slots: Range<u32>| slots.map(|it| self.slots[it as usize].layout.clone()).collect();
        Layouts { inputs: read(self.inputs(node)), outputs: read(self.outputs(node)) }
    }

    fn inputs(&self, node: NodeId) -> Range<u32> {
        self.bounds[node.index()][0]..self.bounds[node.index()][1]
    }

    fn outputs(&self, node: NodeId) -> Range<u32> {
        self.bounds[node.index()][1]..self.bounds[node.index()][2]
    }

    fn add_slots(&mut self, node: NodeId, types: &Inference) -> Result<()> {
        let model = self.model;
        let declared = model.declared_layouts(node).cloned().unwrap_or_default();
        let count = model.output_count(node, self.table);
        let outputs = (0..count as u32).map(|index| Some(node.port(index))).collect();
        let sides: [(Vec<_>, _); 2] =
            [(model.inputs(node).collect(), declared.inputs), (outputs, declared.outputs)];
        let least_rank = if REARRANGING.contains(&model.op(node)) { 4 } else { 1 };
        self.bounds[node.index()][0] = self.slots.len() as u32;
        for (side, (values, mut layouts)) in sides.into_iter().enumerate() {
            if layouts.len() > values.len() {
                return invalid(format!(
                    "{} declares a layout for a port that it lacks",
                    model.describe(node)
                ));
            }
            layouts.resize(values.len(), None);
            self.slots.extend(values.into_iter().zip(layouts).map(|(value, layout)| {
                let rank = value.and_then(|port| types.rank(port));
                Slot { node, layout, takes_layout: rank.is_none_or(|it| it >= least_rank) }
            }));
            self.bounds[node.index()][side + 1] = self.slots.len() as u32;
        }
        if let (op::SWITCH, Some(predicate)) = (model.op(node), self.inputs(node).nth(1)) {
            self.slots[predicate as usize].takes_layout = false;
        }
        Ok(())
    }

    /// The peers that the node brings together, each pair in the direction of the data.
    fn pairs(&self, node: NodeId) -> Vec<(u32, u32)> {
        let model = self.model;
        let slot = |port: Port| self.outputs(port.node).nth(port.index as usize);
        let edges = model.inputs(node).zip(self.inputs(node));
        let mut pairs: Vec<_> =
            edges.filter_map(|(source, to)| Some((slot(source?)?, to))).collect();
        let is_loop = model.op(node) == op::WHILE;
        for &graph in model.subgraphs(node) {
            let operands = self.inputs(node).skip(usize::from(model.op(node) == op::IF));
            let parameters = model.graph_inputs(graph).map(|it| slot(it.port(0)));
            pairs.extend(operands.zip(parameters).filter_map(|(from, to)| Some((from, to?))));
            if !is_loop || model.graph_name(graph) == op::BODY {
                let results = model.graph_outputs(graph).zip(self.outputs(node));
                pairs.extend(results.filter_map(|(source, to)| Some((slot(source?)?, to))));
            }
        }
        if is_loop {
            pairs.extend(self.inputs(node).zip(self.outputs(node)));
        }
        pairs
    }

    /// Breadth first, and from each node backwards before forwards.
    fn spread(&mut self, anchor: NodeId, peers: &Lists) -> Result<()> {
        let mut queue: VecDeque<_> = self.inputs(anchor).chain(self.outputs(anchor)).collect();
        while let Some(slot) = queue.pop_front() {
            let Some(layout) = self.slots[slot as usize].layout.clone() else { continue };
            for &peer in &peers[slot] {
                if self.fill(peer, &layout) {
                    queue.push_back(peer);
                    self.apply_rule(self.slots[peer as usize].node, &mut queue)?;
                }
            }
        }
        Ok(())
    }

    /// Queues the slots that the rule fills.
    fn apply_rule(&mut self, node: NodeId, queue: &mut VecDeque<u32>) -> Result<()> {
        let model = self.model;
        let unknown = Declaration::new("", Class::Opaque);
        let declaration = self.table.find(model.op(node)).map_or(&unknown, |id| &self.table[id]);
        if !model.subgraphs(node).is_empty() || matches!(declaration.layout, LayoutRule::Stop) {
            return Ok(());
        }
        let Layouts { mut inputs, mut outputs } = self.of(node);
        declaration
            .infer_layouts(&mut inputs, &mut outputs, model.attributes(node))
            .or_else(|cause| invalid(format!("{}: {cause}", model.describe(node))))?;
        for (slot, wanted) in (self.inputs(node).start..).zip(inputs.into_iter().chain(outputs)) {
            if wanted.as_ref().is_some_and(|layout| self.fill(slot, layout)) {
                queue.push_back(slot);
            }
            self.compare(slot, self.slots[slot as usize].layout.clone(), wanted);
        }
        Ok(())
    }

    fn fill(&mut self, slot: u32, layout: &str) -> bool {
        let slot = &mut self.slots[slot as usize];
        let is_open = slot.takes_layout && slot.layout.is_none();
        if is_open {
            slot.layout = Some(layout.into());
        }
        is_open
    }

    fn compare(&mut self, slot: u32, given: Layout, wanted: Layout) {
        if let Some((given, wanted)) = given.zip(wanted).filter(|(a, b)| a != b) {
            let node = self.slots[slot as usize].node;
            let is_input = self.inputs(node).contains(&slot);
            let first = if is_input { self.inputs(node) } else { self.outputs(node) }.start;
            self.conflicts.push(Conflict {
                port: node.port(slot - first),
                is_input,
                given,
                wanted,
            });
        }
    }
}
