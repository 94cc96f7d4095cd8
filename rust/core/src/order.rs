//! Puts clusters in a run order.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::cluster::Clusters;

/// The nodes of each cluster, in run order.
///
/// There is a ready queue per engine, and each is emptied before the other gets its turn, which
/// gives few partitions. Within a queue the cluster that ends first in the program goes first, so
/// that values live about as long as their author had them live.
pub fn order(clusters: &mut Clusters, native: &[bool]) -> Vec<Vec<usize>> {
    let count = native.len();
    let mut members = vec![Vec::new(); count];
    for node in 0..count {
        members[clusters.find(node)].push(node);
    }
    let mut waiting = vec![0_usize; count];
    for successor in (0..count).flat_map(|cluster| clusters.successors(cluster)) {
        waiting[successor] += 1;
    }
    let mut ready = [BinaryHeap::new(), BinaryHeap::new()];
    let entry = |members: &[Vec<usize>], cluster: usize| {
        Reverse((members[cluster].last().copied(), cluster))
    };
    for cluster in
        (0..count).filter(|&cluster| waiting[cluster] == 0 && !members[cluster].is_empty())
    {
        ready[usize::from(native[cluster])].push(entry(&members, cluster));
    }

    let mut engine = native.first().map_or(0, |&native| usize::from(native));
    let mut ordered = Vec::new();
    loop {
        if ready[engine].is_empty() {
            engine = 1 - engine;
        }
        let Some(Reverse((_, cluster))) = ready[engine].pop() else { return ordered };
        for successor in clusters.successors(cluster) {
            waiting[successor] -= 1;
            if waiting[successor] == 0 {
                ready[usize::from(native[successor])].push(entry(&members, successor));
            }
        }
        ordered.push(std::mem::take(&mut members[cluster]));
    }
}
