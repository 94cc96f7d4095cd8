//! Puts clusters in a run order.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use crate::cluster::Clusters;

/// The nodes of each cluster, in run order.
///
/// There is a ready queue per engine, and each is emptied before another gets its turn, which
/// gives few partitions. Within a queue the cluster that ends first in the program goes first, so
/// that values live about as long as their author had them live.
pub fn order<E: Copy + Ord>(clusters: &mut Clusters, engines: &[E]) -> Vec<Vec<usize>> {
    let count = engines.len();
    let mut members = vec![Vec::new(); count];
    for node in 0..count {
        members[clusters.find(node)].push(node);
    }
    let mut waiting = vec![0_usize; count];
    for successor in (0..count).flat_map(|cluster| clusters.successors(cluster)) {
        waiting[successor] += 1;
    }
    let entries: Vec<_> =
        (0..count).map(|cluster| Reverse((members[cluster].last().copied(), cluster))).collect();
    let mut ready: BTreeMap<E, BinaryHeap<_>> = BTreeMap::new();
    for cluster in
        (0..count).filter(|&cluster| waiting[cluster] == 0 && !members[cluster].is_empty())
    {
        ready.entry(engines[cluster]).or_default().push(entries[cluster]);
    }

    let mut ordered = Vec::new();
    while let Some((_, engine)) =
        ready.iter().filter_map(|(&engine, queue)| Some((*queue.peek()?, engine))).max()
    {
        while let Some(Reverse((_, cluster))) = ready.get_mut(&engine).and_then(BinaryHeap::pop) {
            for successor in clusters.successors(cluster) {
                waiting[successor] -= 1;
                if waiting[successor] == 0 {
                    ready.entry(engines[successor]).or_default().push(entries[successor]);
                }
            }
            ordered.push(std::mem::take(&mut members[cluster]));
        }
    }
    ordered
}
