//! Puts the nodes of small graphs in the place of groups of nodes.

use rustc_hash::{FxHashMap, FxHashSet};

use super::LABELS;
use super::validate::{Accepted, Validator};
use crate::model::{
    Attribute, GraphId, Inference, Model, NewNode, NodeId, Order, Port, Position, Result, op,
};
use crate::ops::OpTable;

#[derive(Clone, Debug)]
pub struct Replacement {
    /// The new nodes are named beneath it. One whose name is empty takes this name itself.
    pub name: String,
    pub nodes: Vec<NodeId>,
    pub body: Model,
    /// What each input of the body reads.
    pub inputs: Vec<Port>,
    /// Old values, each with the output of the body that stands for it.
    pub outputs: Vec<(Port, usize)>,
}

/// The copy of a body in the graph.
#[derive(Default)]
struct Inserted {
    names: Vec<(NodeId, String)>,
    outputs: Vec<Port>,
    /// The ops that follow no other of the body, and those that no other follows.
    firsts: Vec<NodeId>,
    lasts: Vec<NodeId>,
}

impl Model {
    /// Makes the replacements that keep the graph whole, earlier ones first, and says of each of
    /// the others why not. The model is sorted. `types` must be up to date.
    pub fn fuse(
        &mut self,
        mut replacements: Vec<Replacement>,
        types: &Inference,
        table: &OpTable,
        poll: &dyn Fn() -> Result<()>,
    ) -> Result<Vec<Option<String>>> {
        self.sort(GraphId::ROOT, Order::Stable, None)?;
        for replacement in &mut replacements {
            replacement.body.sort(GraphId::ROOT, Order::Stable, None)?;
        }
        let mut validator = Validator::new(self, types, table);
        let verdicts = replacements.iter().map(|it| poll().map(|()| validator.accept(it)));
        let verdicts = verdicts.collect::<Result<Vec<_>>>()?;
        let accepted = replacements.iter().zip(&verdicts);
        let accepted: Vec<_> =
            accepted.filter_map(|(it, why)| Some((it, why.as_ref().ok()?))).collect();
        // All new nodes read old values first, and are then moved on like any other user.
        let inserted = accepted.iter().map(|(it, accepted)| self.insert(it, &accepted.members));
        let inserted = inserted.collect::<Result<Vec<_>>>()?;
        for ((replacement, accepted), new) in accepted.into_iter().zip(inserted) {
            self.take_over(replacement, accepted, &new, table)?;
            for (node, name) in new.names {
                self.forget_name(node);
                self.give_name(node, &self.unused_name(self.graph_of(node), name));
            }
        }
        self.sort(GraphId::ROOT, Order::Stable, None)?;
        Ok(verdicts.into_iter().map(Result::err).collect())
    }

    /// Copies the body to just behind the last member.
    fn insert(&mut self, replacement: &Replacement, members: &[NodeId]) -> Result<Inserted> {
        let Replacement { name, body, inputs, .. } = replacement;
        let last = members[members.len() - 1];
        let (graph, mut previous) = (self.graph_of(last), last);
        let given: FxHashMap<_, _> = body.graph_inputs(GraphId::ROOT).zip(inputs).collect();
        let mut copies: FxHashMap<NodeId, NodeId> = FxHashMap::default();
        let copy_of = |copies: &FxHashMap<_, _>, port: Port| match given.get(&port.node) {
            Some(outer) if port.is_control() => outer.node.control(),
            Some(&&outer) => outer,
            None => Port { node: copies[&port.node], ..port },
        };
        let is_op = |node: NodeId| !body.is_source(node) && !body.is_sink(node);
        let mut new = Inserted::default();
        for node in body.nodes(GraphId::ROOT).filter(|it| !given.contains_key(it)) {
            let own = body.name(node);
            let name = if own.is_empty() { name.clone() } else { format!("{name}/{own}") };
            let copy = self.add_like(graph, body, node, &self.unused_name(graph, name.clone()))?;
            self.reposition(copy, Position::After(std::mem::replace(&mut previous, copy)))?;
            let sources: Vec<_> = body.inputs(node).map(|it| Some(copy_of(&copies, it?))).collect();
            self.set_inputs(copy, &sources)?;
            body.after(node)
                .into_iter()
                .for_each(|it| self.link_control(copy_of(&copies, it), copy));
            copies.insert(node, copy);
            new.names.push((copy, name));
            if is_op(node) {
                self.copy_labels(last, copy);
                new.firsts
                    .extend(body.incoming(node).all(|it| !is_op(it.source.node)).then_some(copy));
                new.lasts.extend(body.uses(node).all(|it| !is_op(it.target.node)).then_some(copy));
            }
        }
        for port in body.graph_outputs(GraphId::ROOT).flatten() {
            let mut value = copy_of(&copies, port);
            if !is_op(port.node) {
                // Each output has an op of its own, to take over control edges.
                let (inputs, position) = (&[Some(value)], Position::After(previous));
                previous = self.add(
                    graph,
                    NewNode { op: op::IDENTITY, inputs, position, ..NewNode::default() },
                )?;
                self.copy_labels(last, previous);
                new.names.push((previous, format!("{name}/output_{}", new.outputs.len())));
                new.firsts.push(previous);
                new.lasts.push(previous);
                value = previous.port(0);
            }
            new.outputs.push(value);
        }
        for target in body.targets(GraphId::ROOT).iter().filter_map(|it| copies.get(it)) {
            self.link_control(target.control(), self.sink(graph));
        }
        Ok(new)
    }

    fn copy_labels(&mut self, from: NodeId, to: NodeId) {
        for key in LABELS {
            if let (Some(label), None) = (self.text(from, key), self.attributes(to).get(key)) {
                self.set_attribute(to, key, Some(Attribute::String(label.into())));
            }
        }
    }

    /// Moves the members' users and control edges to the new nodes, and deletes the members.
    fn take_over(
        &mut self,
        replacement: &Replacement,
        Accepted { members, types }: &Accepted,
        new: &Inserted,
        table: &OpTable,
    ) -> Result<()> {
        let graph = self.graph_of(members[0]);
        let own: FxHashSet<_> = members.iter().copied().collect();
        let is_outside =
            |it: Port| !self.ancestor_in(graph, it.node).is_some_and(|it| own.contains(&it));
        let entering = members.iter().flat_map(|&it| self.incoming(it));
        let entering: Vec<_> = entering.filter(|it| is_outside(it.source)).collect();
        let leaving = members.iter().flat_map(|&it| self.uses(it));
        let leaving: Vec<_> = leaving.filter(|it| is_outside(it.target)).collect();

        let mut values = FxHashMap::default();
        for (&(old, index), known) in replacement.outputs.iter().zip(types) {
            let value = new.outputs[index];
            values.insert(old, value);
            if let Some(known) = known {
                self.declare_type(value, known.clone(), table)?;
            }
            self.inherit_layout(old, value);
        }
        for edge in &entering {
            // A constant may be about to go, and stands for what it waits for.
            let sources = match self.op(edge.source.node) {
                op::CONST => self.after(edge.source.node),
                _ => Vec::from_iter(edge.target.is_control().then_some(edge.source)),
            };
            for source in sources {
                new.firsts.iter().for_each(|&node| self.link_control(source, node));
            }
        }
        for edge in leaving {
            if edge.target.is_control() {
                new.lasts.iter().for_each(|it| self.link_control(it.control(), edge.target.node));
            } else {
                self.set_input(Some(values[&edge.source]), edge.target);
            }
        }
        self.delete(members);
        entering.into_iter().for_each(|it| self.delete_if_orphan(it.source.node));
        Ok(())
    }

    fn inherit_layout(&mut self, old: Port, new: Port) {
        let declared = self.declared_layouts(old.node);
        let Some(layout) = declared.and_then(|it| it.outputs.get(old.index as usize)?.clone())
        else {
            return;
        };
        let mut layouts = self.declared_layouts(new.node).cloned().unwrap_or_default();
        layouts.outputs.resize(layouts.outputs.len().max(new.index as usize + 1), None);
        layouts.outputs[new.index as usize].get_or_insert(layout);
        self.declare_layouts(new.node, layouts);
    }
}
