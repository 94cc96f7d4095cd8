//! Writes the new model: each node inside the Ifs of its guard, and each loop as a While.

use std::collections::BTreeSet;

use rustc_hash::{FxHashMap, FxHashSet};

use super::GROUP;
use super::frames::{Frame, Member, frames, loop_inputs};
use super::guards::{Guards, Literal, side_of};
use super::sweep::sweep;
use super::values::Values;
use crate::model::error::invalid;
use crate::model::{Attribute, GraphId, Model, NewNode, NodeId, Port, Result, op};
use crate::ops::{Effects, OpTable};

/// Something to write, in its place among the members of a frame.
#[derive(Clone)]
struct Item {
    member: Member,
    /// For a Merge, there is also an item for each input, which gives the Merge that value.
    choice: Option<Port>,
    /// The literals that no region around it has settled yet.
    guard: Vec<Literal>,
    /// It writes in place or has outside effects, so it keeps its place in program order.
    is_barrier: bool,
    /// Ascending. It waits for the items whose numbers are in `needs`.
    number: u32,
    needs: Vec<u32>,
}

struct Emitter<'a> {
    old: &'a Model,
    new: Model,
    table: &'a OpTable,
    guards: Guards<'a>,
    values: Values,
    /// The copies of each node, and for an Exit its While.
    copies: FxHashMap<NodeId, Vec<NodeId>>,
    /// For each bypassed node, the new nodes that its control edges make its users wait for.
    passed_on: FxHashMap<NodeId, BTreeSet<NodeId>>,
}

/// `changing` has the variables and inputs that may be written in place.
pub fn raise(old: &Model, changing: FxHashSet<NodeId>, table: &OpTable) -> Result<Model> {
    let (values, copies, passed_on) = Default::default();
    let new = Model::new(old.graph_name(GraphId::ROOT));
    let mut emitter =
        Emitter { old, new, table, guards: Guards::new(old, changing), values, copies, passed_on };
    emitter.graph(GraphId::ROOT, GraphId::ROOT)?;
    emitter.values.finish(&mut emitter.new)?;
    Ok(emitter.new)
}

impl Emitter<'_> {
    fn graph(&mut self, from: GraphId, to: GraphId) -> Result<()> {
        let (old, frames) = (self.old, frames(self.old, from)?);
        self.guards.find(&frames, &frames[0], &Some(Vec::new()))?;
        let items = self.items(&frames, &frames[0]);
        self.block(&frames, items, to)?;

        *self.new.graph_attributes_mut(to) = old.graph_attributes(from).clone();
        let inputs = old.graph_inputs(from).filter_map(|it| self.copies.get(&it)?.last().copied());
        self.new.set_graph_inputs(to, inputs.collect())?;
        for port in old.graph_outputs(from).flatten() {
            if self.guards.of_port(port, old.sink(from)).is_none_or(|guard| !guard.is_empty()) {
                let node = old.describe(port.node);
                return invalid(format!("{node} is an output, but may be dead; it needs a Merge"));
            }
        }
        self.wire(old.sink(from), self.new.sink(to))
    }

    /// The members of a frame that can be live, without the literals of the frame's own guard.
    fn items(&self, frames: &[Frame], frame: &Frame) -> Vec<Item> {
        let base = frame.enters.first().and_then(|&enter| self.guards.of_node(enter).clone());
        let is_open =
            |it: &Literal| side_of(base.as_deref().unwrap_or(&[]), it.predicate).is_none();
        let mut needs = vec![Vec::new(); frame.members.len()];
        frame.edges.iter().for_each(|&(before, after)| needs[after as usize].push(before));

        let (mut items, mut numbers) = (Vec::<Item>::new(), Vec::<u32>::new());
        for (&member, needs) in frame.members.iter().zip(needs) {
            let mut needs: Vec<u32> = needs.into_iter().map(|at| numbers[at as usize]).collect();
            let mut push = |choice, guard: Option<Vec<Literal>>, needs| {
                let guard = guard?.into_iter().filter(is_open).collect();
                let (number, is_barrier) = (items.len() as u32, self.has_effects(frames, member));
                items.push(Item { member, choice, guard, is_barrier, number, needs });
                Some(number)
            };
            let node = match member {
                Member::Node(node) => node,
                Member::Loop(inner) => frames[inner].enters[0],
            };
            if self.old.op(node) == op::MERGE && loop_inputs(self.old, node).is_none() {
                let choices = self.guards.choices(node);
                needs = choices
                    .filter_map(|(it, guard)| push(Some(it), guard, needs.clone()))
                    .collect();
            }
            // An Exit's guard is that of its results. The node itself comes after the last trip.
            let guard = match self.old.op(node) {
                op::EXIT => self.guards.of_inputs(node),
                _ => self.guards.of_node(node).clone(),
            };
            numbers.push(push(None, guard, needs).unwrap_or(u32::MAX));
        }
        items
    }

    fn has_effects(&self, frames: &[Frame], member: Member) -> bool {
        let (old, table) = (self.old, self.table);
        let declared = |node| {
            table.find(old.op(node)).is_some_and(|id| table[id].effects != Effects::default())
        };
        match member {
            Member::Node(node) => {
                let mut inner = old.subgraphs(node).iter().flat_map(|&it| old.all_nodes(it));
                declared(node) || inner.any(declared)
            }
            Member::Loop(it) => frames[it].members.iter().any(|&it| self.has_effects(frames, it)),
        }
    }

    /// Writes items into a graph, with as few Ifs as the sweep finds.
    fn block(&mut self, frames: &[Frame], items: Vec<Item>, to: GraphId) -> Result<()> {
        let kind = |item: &Item| item.guard.first().map(|it| (it.predicate, it.group));
        let kinds: Vec<_> = items.iter().map(kind).collect();
        let order = sweep(&kinds, &edges(&items)).expect("every edge leads to a higher number");
        for run in order.chunk_by(|&a, &b| kinds[a as usize] == kinds[b as usize]) {
            let mut run: Vec<Item> = run.iter().map(|&at| items[at as usize].clone()).collect();
            match kind(&run[0]) {
                None => run.iter().try_for_each(|item| self.item(frames, item, to))?,
                Some((predicate, group)) => {
                    run.sort_by_key(|item| item.number);
                    self.branch(frames, run, predicate, group, to)?;
                }
            }
        }
        Ok(())
    }

    fn branch(
        &mut self,
        frames: &[Frame],
        mut items: Vec<Item>,
        predicate: Port,
        group: i64,
        to: GraphId,
    ) -> Result<()> {
        let node = self.add_region_node(to, op::IF, predicate.node)?;
        let value = self.value(predicate)?;
        self.new.connect(value, node.port(0))?;
        self.new.set_attribute(node, GROUP, (group != 0).then_some(Attribute::Int(group)));
        let mut made = [Vec::new(), Vec::new()];
        for (made, (role, side)) in
            made.iter_mut().zip([(op::IF_TRUE, true), (op::IF_FALSE, false)])
        {
            let (graph, mark) = (self.new.add_subgraph(node, role)?, self.values.mark());
            self.block(frames, take_side(&mut items, predicate, side), graph)?;
            *made = self.values.rewind(mark);
        }
        self.values.join(node, made);
        Ok(())
    }

    /// What a loop does before its test is written twice: ahead of the While, and at the end of
    /// its body. So the condition only has to return a value that the loop carries.
    fn repeat(&mut self, frames: &[Frame], frame: &Frame, to: GraphId) -> Result<()> {
        let (old, test) = (self.old, frame.condition.expect("every loop has one").port(0));
        let mut head = self.items(frames, frame);
        let [body, tail] = [true, false].map(|side| take_side(&mut head, test, side));
        let nodes = |items: &[Item]| -> Vec<NodeId> {
            let node =
                |it: &Item| if let Member::Node(node) = it.member { Some(node) } else { None };
            items.iter().filter_map(node).collect()
        };
        let merges = nodes(&head).into_iter().filter_map(|it| Some((it, loop_inputs(old, it)?)));
        let merges: Vec<_> = merges.collect();

        let mark = self.values.mark();
        self.assign_together(merges.iter().map(|&(merge, (enter, _))| (merge, enter.port(0))))?;
        self.block(frames, head.clone(), to)?;
        let initial = self.values.since(mark);

        let node = self.add_region_node(to, op::WHILE, test.node)?;
        let condition = self.new.add_subgraph(node, op::CONDITION)?;
        let graph = self.new.add_subgraph(node, op::BODY)?;
        let mark = self.values.mark();
        self.values.carry(node, &initial, true);
        self.values.slot(&mut self.new, node, test)?;
        let goes_on = self.new.graph_inputs(condition).next().map(|it| it.port(0));
        self.new.set_graph_outputs(condition, &[goes_on])?;
        let ends = nodes(&body).into_iter().filter(|&it| old.op(it) == op::NEXT_ITERATION);
        self.block(frames, body, graph)?;
        for earlier in ends.flat_map(|it| self.passed_on[&it].clone()).collect::<Vec<_>>() {
            self.follow(earlier, self.new.sink(graph))?;
        }
        self.assign_together(merges.iter().map(|&(merge, (_, next))| (merge, next.port(0))))?;
        self.block(frames, head, graph)?;
        let made = self.values.rewind(mark);
        self.values.repeat(node, &made);

        self.values.carry(node, &initial, false);
        for exit in nodes(&tail).into_iter().filter(|&it| old.op(it) == op::EXIT) {
            self.copies.entry(exit).or_default().push(node);
        }
        self.block(frames, tail, to)
    }

    /// Gives each node the value that its partner has now. Asking for it at once keeps chains of
    /// lazy values, and so the recursion over them, short.
    fn assign_together(&mut self, pairs: impl Iterator<Item = (NodeId, Port)>) -> Result<()> {
        let values = pairs.map(|(node, partner)| Ok((node, self.value(partner)?)));
        for (node, value) in values.collect::<Result<Vec<_>>>()? {
            value.inspect(|&port| self.values.define(node.port(0), port));
        }
        Ok(())
    }

    fn item(&mut self, frames: &[Frame], item: &Item, to: GraphId) -> Result<()> {
        let old = self.old;
        let node = match item.member {
            Member::Loop(inner) => return self.repeat(frames, &frames[inner], to),
            Member::Node(node) => node,
        };
        if let Some(source) = item.choice {
            return self.assign_together([(node, source)].into_iter());
        }
        if old.op(node) == op::LOOP_COND {
            self.assign_together(old.input(node, 0).map(|source| (node, source)).into_iter())?;
        }
        if super::DATAFLOW.contains(&old.op(node)) {
            let awaited = self.awaited(node)?;
            self.passed_on.entry(node).or_default().extend(awaited);
            return Ok(());
        }
        let copy = self.new.add_like(to, old, node, &old.name(node))?;
        self.wire(node, copy)?;
        for &graph in old.subgraphs(node) {
            let subgraph = self.new.add_subgraph(copy, old.graph_name(graph))?;
            self.graph(graph, subgraph)?;
        }
        let used = old.uses(node).map(|edge| edge.source).filter(|port| !port.is_control());
        for port in used.collect::<BTreeSet<_>>() {
            self.values.define(port, copy.port(port.index));
        }
        self.copies.entry(node).or_default().push(copy);
        Ok(())
    }

    fn wire(&mut self, node: NodeId, copy: NodeId) -> Result<()> {
        let inputs = self.old.inputs(node).map(|it| it.map_or(Ok(None), |port| self.value(port)));
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        self.new.set_inputs(copy, &inputs)?;
        self.awaited(node)?.into_iter().try_for_each(|earlier| self.follow(earlier, copy))
    }

    fn value(&mut self, port: Port) -> Result<Option<Port>> {
        let value = self.values.current(self.guards.origin(port));
        value.map(|value| self.values.port(&mut self.new, value)).transpose()
    }

    /// The new nodes that an old one waits for, besides those whose values it reads.
    fn awaited(&mut self, node: NodeId) -> Result<BTreeSet<NodeId>> {
        let (old, mut awaited) = (self.old, BTreeSet::new());
        for source in old.inputs(node).flatten().chain(old.after(node)) {
            awaited.extend(self.passed_on.get(&source.node).into_iter().flatten());
        }
        for source in old.after(node) {
            awaited.extend(self.copies.get(&source.node).into_iter().flatten());
            if self.passed_on.contains_key(&source.node) {
                awaited.extend(self.value(source.node.port(0))?.map(|port| port.node));
            }
        }
        Ok(awaited)
    }

    /// Adds a control edge. One that leaves a region becomes a target there, and goes on from the
    /// region's node.
    fn follow(&mut self, mut earlier: NodeId, mut later: NodeId) -> Result<()> {
        let new = &mut self.new;
        while new.ancestor_in(new.graph_of(earlier), later).is_none() {
            let graph = new.graph_of(earlier);
            new.add_control(earlier.control(), new.sink(graph))?;
            earlier = new.owner(graph).expect("the outermost graph holds every node");
        }
        let beside = new.ancestor_in(new.graph_of(earlier), later).unwrap_or(later);
        if new.is_sink(later) {
            later = beside;
        }
        if beside == earlier { Ok(()) } else { new.add_control(earlier.control(), later) }
    }

    fn add_region_node(&mut self, to: GraphId, op: &str, predicate: NodeId) -> Result<NodeId> {
        let name = format!("{}/{op}/{}", self.old.name(predicate), self.new.id_limit());
        self.new.add(to, NewNode { op, name: Some(&name), ..NewNode::default() })
    }
}

/// Takes out the items that need this side of a predicate, and strikes it from their guards.
fn take_side(items: &mut Vec<Item>, predicate: Port, side: bool) -> Vec<Item> {
    let mut taken: Vec<Item> =
        items.extract_if(.., |item| side_of(&item.guard, predicate) == Some(side)).collect();
    taken.iter_mut().for_each(|item| item.guard.retain(|it| it.predicate != predicate));
    taken
}

/// Between positions in `items`. What they need from elsewhere has been written already.
fn edges(items: &[Item]) -> Vec<(u32, u32)> {
    let (mut edges, mut barrier) = (Vec::new(), None);
    for (after, item) in (0..).zip(items) {
        let position = |number: &u32| items.binary_search_by_key(number, |it| it.number).ok();
        edges.extend(item.needs.iter().filter_map(position).map(|before| (before as u32, after)));
        edges.extend(barrier.map(|before| (before, after)));
        if item.is_barrier {
            edges.extend((barrier.unwrap_or(0)..after).map(|before| (before, after)));
            barrier = Some(after);
        }
    }
    edges
}
