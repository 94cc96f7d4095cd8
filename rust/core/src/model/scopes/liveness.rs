//! Whether a replacement runs exactly when the nodes that it stands for would have.
//!
//! Behind a Switch, a node with one dead input is dead as a whole. So whatever can kill a member
//! has to kill every member that is used outside, and every output of the replacement.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::Replacement;
use crate::ir::Id;
use crate::model::{Edge, GraphId, Model, NodeId, Port, op};

/// The values that are sure to kill a node if they are dead.
type Killers = BTreeSet<Port>;

/// By node, whether a Switch leads to it. `order` is sorted, but for the back edges of loops.
pub fn mortal_nodes(model: &Model, order: &[NodeId]) -> Vec<bool> {
    let mut is_mortal = vec![false; model.id_limit()];
    if order.iter().any(|&it| model.op(it) == op::SWITCH) {
        for &node in order {
            is_mortal[node.index()] = matches!(model.op(node), op::SWITCH | op::ENTER)
                || model.incoming(node).any(|it| is_mortal[it.source.node.index()]);
        }
    }
    is_mortal
}

/// `mortal` has the entering edges whose sources may be dead, and `members` are in order.
pub fn keeps_liveness(
    model: &Model,
    replacement: &Replacement,
    members: &[NodeId],
    mortal: &[Edge],
    leaving: &[Edge],
) -> bool {
    if mortal.is_empty() && members.iter().all(|&it| model.op(it) != op::SWITCH) {
        return true;
    }
    let all: Killers = mortal.iter().map(|it| it.source).collect();
    let old = killers(model, members.iter().copied(), |it| all.contains(&it).then_some(it));

    // The result waits for whatever a member waited for.
    let waits: Killers =
        mortal.iter().filter(|it| it.target.is_control()).map(|it| it.source).collect();
    let body = &replacement.body;
    let given: FxHashMap<_, _> =
        body.graph_inputs(GraphId::ROOT).zip(&replacement.inputs).collect();
    let outer = |it: Port| given.get(&it.node).map(|it| **it).filter(|it| all.contains(it));
    let new = killers(body, body.nodes(GraphId::ROOT), outer);
    let is_alike = |port: Port| {
        let mut own = &new[&port.node] | &waits;
        own.extend(outer(port));
        own == all
    };
    leaving.iter().all(|it| model.op(it.source.node) != op::SWITCH && old[&it.source.node] == all)
        && body.graph_outputs(GraphId::ROOT).flatten().all(is_alike)
        && body.targets(GraphId::ROOT).iter().all(|it| is_alike(it.control()))
}

/// `source` says what a value from outside the nodes counts as, if it may be dead.
fn killers(
    model: &Model,
    nodes: impl Iterator<Item = NodeId>,
    source: impl Fn(Port) -> Option<Port>,
) -> FxHashMap<NodeId, Killers> {
    let mut found: FxHashMap<NodeId, Killers> = FxHashMap::default();
    for node in nodes {
        let each = model.incoming(node).filter(|&it| !model.is_back_edge(it)).map(|edge| {
            let earlier = found.get(&edge.source.node);
            let is_own_switch = earlier.is_some() && model.op(edge.source.node) == op::SWITCH;
            let mut killers = earlier.cloned().unwrap_or_default();
            killers.extend(source(edge.source).or(is_own_switch.then_some(edge.source)));
            killers
        });
        let is_merge = model.op(node) == op::MERGE;
        let killers = each.reduce(|a, b| if is_merge { &a & &b } else { &a | &b });
        found.insert(node, killers.unwrap_or_default());
    }
    found
}
