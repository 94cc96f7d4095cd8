//! Numbers clusters for the scheduler, whose ties go to the lower number.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use smallvec::SmallVec;

use crate::cluster::Clusters;

/// The ascending positions of the nodes that become one instruction.
pub type Group = SmallVec<[usize; 2]>;

/// The nodes of each cluster, in an order that the edges allow. Of those that are ready, the one
/// that ends first in the program goes first, so that values live as their author had them live.
pub fn in_program_order(mut clusters: Clusters, nodes: usize) -> Vec<Group> {
    let mut members = vec![Group::new(); nodes];
    for node in 0..nodes {
        members[clusters.find(node)].push(node);
    }
    let mut waiting = vec![0_usize; nodes];
    for successor in (0..nodes).flat_map(|cluster| clusters.successors(cluster)) {
        waiting[successor] += 1;
    }
    let entry = |members: &[usize], cluster| Some(Reverse((*members.last()?, cluster)));
    let sources = (0..nodes).filter(|&cluster| waiting[cluster] == 0);
    let mut ready: BinaryHeap<_> = sources.filter_map(|it| entry(&members[it], it)).collect();
    let mut ordered = Vec::new();
    while let Some(Reverse((_, cluster))) = ready.pop() {
        for successor in clusters.successors(cluster) {
            waiting[successor] -= 1;
            ready.extend(entry(&members[successor], successor).filter(|_| waiting[successor] == 0));
        }
        ordered.push(std::mem::take(&mut members[cluster]));
    }
    ordered
}
