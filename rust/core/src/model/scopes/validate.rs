//! Why a replacement may not be made. Each reason is a clause that calls it "it".

use rustc_hash::{FxHashMap, FxHashSet};

use super::Replacement;
use super::liveness::{keeps_liveness, mortal_nodes};
use crate::cluster::Clusters;
use crate::ir::Id;
use crate::model::{Edge, GraphId, Inference, Model, NodeId, Port, TensorType, op};
use crate::ops::{Effects, OpTable};

type Checked<T = ()> = Result<T, String>;

/// What has been learnt of a replacement that may be made.
pub(super) struct Accepted {
    /// In program order.
    pub members: Vec<NodeId>,
    /// For each pair of its outputs, what is known of the value, if the body does not tell it all.
    pub types: Vec<Option<TensorType>>,
}

/// Judges replacements one after another, on a sorted model that stays as it is.
pub(super) struct Validator<'a> {
    model: &'a Model,
    types: &'a Inference,
    table: &'a OpTable,
    /// Each node, then those of its subgraphs, then the next.
    order: Vec<NodeId>,
    positions: Vec<usize>,
    /// The positions of the nodes that have effects.
    effects: Vec<usize>,
    is_mortal: Vec<bool>,
    /// The name of the accepted replacement that takes each node.
    claims: FxHashMap<NodeId, &'a str>,
    /// Made when the first replacement needs them.
    clusters: Option<Clusters>,
    is_needed: Option<Vec<bool>>,
}

impl Model {
    pub(super) fn has_own_effects(&self, node: NodeId, table: &OpTable) -> bool {
        let name = self.op(node);
        name == op::PARTITION
            || table.find(name).is_some_and(|it| table[it].effects != Effects::default())
    }

    /// The node, and all in its subgraphs.
    fn with_inner(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        [node].into_iter().chain(self.subgraphs(node).iter().flat_map(|&it| self.all_nodes(it)))
    }
}

impl<'a> Validator<'a> {
    pub fn new(model: &'a Model, types: &'a Inference, table: &'a OpTable) -> Self {
        let order: Vec<_> = model.all_nodes(GraphId::ROOT).collect();
        let mut positions = vec![0; model.id_limit()];
        order.iter().enumerate().for_each(|(at, node)| positions[node.index()] = at);
        let effects =
            (0..order.len()).filter(|&at| model.has_own_effects(order[at], table)).collect();
        let is_mortal = mortal_nodes(model, &order);
        let (claims, clusters, is_needed) = Default::default();
        Self {
            model,
            types,
            table,
            order,
            positions,
            effects,
            is_mortal,
            claims,
            clusters,
            is_needed,
        }
    }

    pub fn accept(&mut self, replacement: &'a Replacement) -> Checked<Accepted> {
        let model = self.model;
        let members = self.members(replacement)?;
        let inside: FxHashSet<_> = members.iter().flat_map(|&it| model.with_inner(it)).collect();
        let is_outside = |port: Port| !inside.contains(&port.node);
        let entering = members.iter().flat_map(|&it| model.incoming(it));
        let entering: Vec<_> = entering.filter(|it| is_outside(it.source)).collect();
        let leaving = members.iter().flat_map(|&it| model.uses(it));
        let leaving: Vec<_> = leaving.filter(|it| is_outside(it.target)).collect();
        if let Some(edge) = entering.iter().chain(&leaving).find(|&&it| model.is_back_edge(it)) {
            return Err(format!("it cuts the loop through {}", model.describe(edge.source.node)));
        }
        self.check_inputs(replacement, &entering, model.graph_of(members[0]))?;
        self.check_outputs(replacement, &leaving, &inside)?;
        let types = self.check_types(replacement)?;
        let mut mortal = entering.clone();
        mortal.retain(|it| self.is_mortal[it.source.node.index()]);
        if !keeps_liveness(model, replacement, &members, &mortal, &leaving) {
            return Err("a Switch could leave some of its values dead, and others live".into());
        }

        // If all lead to the last, and only that one is used, every path through the fused node
        // was a path before. Otherwise nodes between the members may have to move.
        let (&last, others) = members.split_last().expect("there are members");
        let is_funnel = leaving.iter().all(|it| it.source.node == last)
            && others.iter().all(|&node| model.uses(node).any(|it| !model.is_back_edge(it)));
        let can_change = |it: &Edge| matches!(model.op(it.source.node), op::DATA | op::VARIABLE);
        if !is_funnel || entering.iter().any(can_change) {
            self.check_no_effects_between(members[0], last)?;
        }
        if !is_funnel {
            self.check_nothing_wakes(replacement, &members, &entering)?;
            self.contract(&members)?;
        }
        self.claims.extend(inside.into_iter().map(|it| (it, replacement.name.as_str())));
        Ok(Accepted { members, types })
    }

    /// Inputs, variables and constants stay. But control edges may tie a constant to the members.
    fn members(&self, replacement: &Replacement) -> Checked<Vec<NodeId>> {
        let model = self.model;
        let is_tied = |node: NodeId| {
            model.op(node) == op::CONST
                && !model.after(node).is_empty()
                && !replacement.inputs.contains(&node.port(0))
        };
        let mut members = replacement.nodes.clone();
        members.retain(|&it| !model.is_sink(it) && (!model.is_source(it) || is_tied(it)));
        members.sort_unstable_by_key(|it| self.positions[it.index()]);
        members.dedup();
        let &first = members.first().ok_or("it has no ops to replace")?;
        for &member in &members {
            let pair = || format!("{} and {}", model.describe(first), model.describe(member));
            if model.graph_of(member) != model.graph_of(first) {
                return Err(format!("{} are in different graphs", pair()));
            }
            if let Some(key) = model.differing_label(first, member) {
                return Err(format!("{} differ in their attribute '{key}'", pair()));
            }
            for node in model.with_inner(member) {
                if let Some(other) = self.claims.get(&node) {
                    return Err(format!("it overlaps '{other}' at {}", model.describe(node)));
                }
                if model.has_own_effects(node, self.table) {
                    return Err(format!("{} has effects", model.describe(node)));
                }
            }
        }
        Ok(members)
    }

    fn check_inputs(
        &self,
        replacement: &Replacement,
        entering: &[Edge],
        graph: GraphId,
    ) -> Checked {
        let (model, given) = (self.model, replacement.inputs.len());
        let wanted = replacement.body.graph_inputs(GraphId::ROOT).count();
        if given != wanted {
            return Err(format!("its graph has {wanted} inputs, but is given {given}"));
        }
        // Any other value could depend on the members.
        let read: FxHashSet<_> =
            entering.iter().filter(|it| !it.target.is_control()).map(|it| it.source).collect();
        for &port in &replacement.inputs {
            let is_free = model.op(port.node) == op::CONST && model.after(port.node).is_empty();
            if !(read.contains(&port) || (is_free && model.check_value(port, graph).is_ok())) {
                let source = model.describe(port.node);
                return Err(format!(
                    "its input from {source} is no input of the nodes it replaces"
                ));
            }
        }
        Ok(())
    }

    fn check_outputs(
        &self,
        replacement: &Replacement,
        leaving: &[Edge],
        inside: &FxHashSet<NodeId>,
    ) -> Checked {
        let (model, count) = (self.model, replacement.body.graph_outputs(GraphId::ROOT).len());
        let describe = |it: Port| format!("output {} of {}", it.index, model.describe(it.node));
        let mut mapped = FxHashSet::default();
        for &(port, index) in &replacement.outputs {
            if !inside.contains(&port.node) {
                return Err(format!("{} is not among those that it replaces", describe(port)));
            }
            if index >= count {
                return Err(format!("it has no output {index} to stand for {}", describe(port)));
            }
            if !mapped.insert(port) {
                return Err(format!("it has two values for {}", describe(port)));
            }
        }
        let is_cut = |it: &&Edge| !it.target.is_control() && !mapped.contains(&it.source);
        leaving.iter().find(is_cut).map_or(Ok(()), |edge| {
            let (value, user) = (describe(edge.source), model.describe(edge.target.node));
            Err(format!("it cuts a live value: {value} goes to {user}"))
        })
    }

    fn check_types(&self, replacement: &Replacement) -> Checked<Vec<Option<TensorType>>> {
        let (model, body) = (self.model, &replacement.body);
        let given = replacement.inputs.iter().map(|&it| vec![self.types.known(it)]);
        let mut types: FxHashMap<_, _> = body.graph_inputs(GraphId::ROOT).zip(given).collect();
        let type_of = |types: &FxHashMap<NodeId, Vec<TensorType>>, port: Option<Port>| {
            let Some((port, all)) = port.and_then(|it| Some((it, types.get(&it.node)?))) else {
                return Ok(TensorType::default());
            };
            all.get(port.index as usize).cloned().ok_or_else(|| body.no_output(port).message)
        };
        for node in body.nodes(GraphId::ROOT).filter(|&it| body.op(it) != op::DATA) {
            let name = body.op(node);
            if let Some(tensor) = body.constant(node) {
                types.insert(node, vec![TensorType::fixed(tensor.dtype, &tensor.shape)]);
            } else if op::is_structural(name) || !body.subgraphs(node).is_empty() {
                return Err(format!("a replacement cannot hold {}", body.describe(node)));
            } else if let Some(id) = self.table.find(name) {
                let inputs = body.inputs(node).map(|it| type_of(&types, it));
                let found = self.table[id]
                    .infer(&inputs.collect::<Checked<Vec<_>>>()?, body.attributes(node));
                types.insert(node, found.map_err(|why| format!("{name} does not fit: {why}"))?);
            }
        }
        let outputs: Vec<_> = body.graph_outputs(GraphId::ROOT).collect();
        if outputs.contains(&None) {
            return Err("an output of its graph is not connected".into());
        }
        let check = |&(port, index): &(Port, usize)| {
            let (old, new) = (self.types.known(port), type_of(&types, outputs[index])?);
            let both = new.both(&old).ok_or_else(|| {
                let [old, new] = [&old, &new].map(|it| model.symbols.show_type(it));
                format!("it yields {new} where {} yields {old}", model.describe(port.node))
            })?;
            Ok((both != new).then_some(both))
        };
        replacement.outputs.iter().map(check).collect()
    }

    /// What only an unused member reads would have to be fed or computed, and might fail.
    fn check_nothing_wakes(
        &mut self,
        replacement: &Replacement,
        members: &[NodeId],
        entering: &[Edge],
    ) -> Checked {
        let (model, table) = (self.model, self.table);
        let needed = self.is_needed.get_or_insert_with(|| model.needed(GraphId::ROOT, table));
        let is_needed = |node: NodeId| needed[node.index()];
        let wakes = |&&Edge { source, target }: &&Edge| {
            (target.is_control() || replacement.inputs.contains(&source))
                && !matches!(model.op(source.node), op::CONST | op::VARIABLE)
                && !model.uses(source.node).any(|it| is_needed(it.target.node))
        };
        let woken = entering.iter().find(wakes).filter(|_| members.iter().any(|&it| is_needed(it)));
        woken.map_or(Ok(()), |it| {
            Err(format!(
                "it would need {}, which nothing needs now",
                model.describe(it.source.node)
            ))
        })
    }

    /// The fused node reads all its inputs at one moment.
    fn check_no_effects_between(&self, first: NodeId, last: NodeId) -> Checked {
        let [start, end] = [first, last].map(|it| self.positions[it.index()]);
        let next = self.effects.get(self.effects.partition_point(|&at| at < start));
        next.filter(|&&at| at < end).map_or(Ok(()), |&at| {
            let between = self.model.describe(self.order[at]);
            Err(format!("{between} may write between its nodes"))
        })
    }

    /// Makes one cluster of the members, so that later replacements see the paths through it.
    fn contract(&mut self, members: &[NodeId]) -> Checked {
        let (model, positions) = (self.model, &self.positions);
        let clusters = self.clusters.get_or_insert_with(|| {
            let edges = self.order.iter().flat_map(|&node| {
                let is_beside = move |it: &Edge| {
                    model.graph_of(it.source.node) == model.graph_of(node)
                        && !model.is_back_edge(*it)
                };
                let sources = model.incoming(node).filter(is_beside).map(|it| it.source.node);
                sources.map(move |it| (positions[it.index()], positions[node.index()], true))
            });
            Clusters::new(self.order.len(), edges).exact()
        });
        let own: FxHashSet<_> = members.iter().map(|it| positions[it.index()]).collect();
        let hull = clusters.hull(own.iter().copied());
        if let Some(&other) = hull.iter().find(|it| !own.contains(it)) {
            let node = self.order[other];
            let through =
                self.claims.get(&node).map_or(model.describe(node), |it| format!("'{it}'"));
            return Err(format!("it would close a cycle through {through}"));
        }
        let merge = |a, b| clusters.merge(a, b).expect("a hull merges one by one");
        hull.into_iter().reduce(merge);
        Ok(())
    }
}
