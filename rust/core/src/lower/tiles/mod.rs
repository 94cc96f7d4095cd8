//! Joins kernels and matrix products that cannot share a loop, but can share a tile.
//!
//! A softmax needs a row's maximum before its exponentials, and a bias needs the finished product.
//! But each row, or block, is independent of the others. So a *chain* of such *stages* runs one tile
//! at a time: what passes between them stays in a core's cache, a temporary shrinks to one tile, and
//! the threads meet once. Epilogues, norms and blocked attention are all this one rule.
//!
//! Which stages join depends on shapes alone. Only the size of a tile depends on the threads.

mod chain;
mod emit;
mod size;
mod stage;

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::Owners;
use crate::cluster::Clusters;
use crate::hazards::Hazard;
use crate::ir::Graph;
use crate::order::{Group, in_program_order};
use crate::place::Placement;
use chain::Chain;
use stage::Stage;

/// With fewer points in every stage, there is nothing to keep in the cache or to share out.
const FEWEST_POINTS: i64 = 1024;
/// Far more than a real model has. Tiling doubles the memory that planning takes.
const MOST_GROUPS: usize = 20_000;

/// The nodes that become one instruction.
pub struct Job {
    pub nodes: Group,
    pub(super) chain: Option<Box<Chain>>,
}

impl From<Group> for Job {
    fn from(nodes: Group) -> Self {
        Self { nodes, chain: None }
    }
}

/// `groups` are in an order that the hazards allow, and so is the result.
pub fn join_into_tiles(
    graph: &Graph,
    hazards: &[Hazard],
    placements: &[Placement],
    mut groups: Vec<Group>,
) -> Vec<Job> {
    if groups.len() > MOST_GROUPS {
        return groups.into_iter().map(Job::from).collect();
    }
    let points = |group: &Group| {
        let is_native = placements[group[0]].reason.is_none();
        if is_native { stage::points(graph, group) } else { None }
    };
    let points: Vec<Option<i64>> = groups.iter().map(points).collect();
    let is_large = |group: usize| points[group] >= Some(FEWEST_POINTS);
    if !(0..groups.len()).any(is_large) {
        return groups.into_iter().map(Job::from).collect();
    }
    let mut group_of = vec![0; graph.nodes.len()];
    for (index, group) in groups.iter().enumerate() {
        group.iter().for_each(|&node| group_of[node] = index);
    }
    let edges = hazards.iter().map(|edge| (group_of[edge.before], group_of[edge.after], edge.flow));
    let edges = edges.filter(|(before, after, _)| before != after);
    // A merge can rule out others, so those that keep the most out of memory come first.
    let mut candidates: Vec<_> = edges
        .clone()
        .filter(|&(before, after, _)| points[before].is_some() && points[after].is_some())
        .filter_map(|(before, after, flow)| {
            Some((Reverse(graph.buffers[flow?].bytes), after, before))
        })
        .collect();
    candidates.sort_unstable();
    candidates.dedup();

    let owners = Owners::new(graph, &graph.nodes, groups.iter());
    let mut clusters = Clusters::new(groups.len(), edges.map(|(from, to, _)| (from, to, true)));
    let mut chains: FxHashMap<usize, Box<Chain>> = FxHashMap::default();
    for (_, after, before) in candidates {
        let [a, b] = [before, after].map(|group| clusters.find(group));
        let matters = |it| is_large(it) || chains.get(&it).is_some_and(|chain| chain.is_joined());
        if a == b || !(matters(a) || matters(b)) {
            continue;
        }
        let [first, second] = [a, b].map(|group| {
            chains.remove(&group).unwrap_or_else(|| {
                let is_private = &|buffer| owners.is_private(buffer, group);
                Box::new(Chain::new(Stage::new(graph, group, &groups[group], is_private)))
            })
        });
        let joint = first.joint(&second, graph);
        match joint.and_then(|joint| Some((joint, clusters.merge(a, b).ok()?))) {
            Some((joint, kept)) => _ = chains.insert(kept, first.join(*second, joint)),
            None => chains.extend([(a, first), (b, second)]),
        }
    }

    let joined = chains.into_values().filter(|chain| chain.is_joined());
    let mut chains: FxHashMap<usize, _> = joined.map(|it| (it.first_group(), it)).collect();
    let jobs = in_program_order(clusters, groups.len()).into_iter().map(|members| {
        let mut nodes: Group =
            members.iter().flat_map(|&group| std::mem::take(&mut groups[group])).collect();
        nodes.sort_unstable();
        Job { nodes, chain: chains.remove(&members[0]) }
    });
    jobs.collect()
}
