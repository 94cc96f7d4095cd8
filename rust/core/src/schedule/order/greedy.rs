//! List heuristics, which take the best of the ready tasks at each step.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::walk::Walk;

/// Frees the most and allocates the least. Ties go to the lowest number.
pub fn least_change(mut walk: Walk) -> Vec<u32> {
    let mut ready = BinaryHeap::new();
    loop {
        while let Some(task) = walk.woken.pop() {
            ready.push(Reverse((walk.change(task), task)));
        }
        // A task's change only falls, so its stale entries come out after it has run.
        match ready.pop() {
            Some(Reverse((_, task))) if walk.is_ready(task) => walk.run(task),
            Some(_) => {}
            None => return walk.order,
        }
    }
}

/// Raises the peak the least, and among such tasks chooses like [`least_change`].
///
/// Tasks are sorted by the bytes that are `born` with them, so those that fit are a prefix.
pub fn least_peak(mut walk: Walk, born: &[i64]) -> Vec<u32> {
    let mut sorted: Vec<(i64, u32)> = born.iter().copied().zip(0..).collect();
    sorted.sort_unstable();
    let mut leaves = vec![0; born.len()];
    sorted.iter().enumerate().for_each(|(leaf, &(_, task))| leaves[task as usize] = leaf);
    let mut ready = Tournament::new(born.len());
    loop {
        while let Some(task) = walk.woken.pop() {
            ready.set(leaves[task as usize], (walk.change(task), task));
        }
        let Some(smallest) = ready.first() else { return walk.order };
        let room = sorted[smallest].0.max(walk.peak - walk.live);
        let (_, task) = ready.least_before(sorted.partition_point(|&(bytes, _)| bytes <= room));
        ready.set(leaves[task as usize], ABSENT);
        walk.run(task);
    }
}

type Entry = (i64, u32);
const ABSENT: Entry = (i64::MAX, u32::MAX);

/// A complete binary tree, rooted at 1, in which each node holds the least entry below it.
struct Tournament {
    leaves: usize,
    nodes: Vec<Entry>,
}

impl Tournament {
    fn new(count: usize) -> Self {
        let leaves = (count + 1).next_power_of_two();
        Self { leaves, nodes: vec![ABSENT; 2 * leaves] }
    }

    fn set(&mut self, leaf: usize, mut entry: Entry) {
        let mut node = self.leaves + leaf;
        while node > 0 && self.nodes[node] != entry {
            self.nodes[node] = entry;
            entry = entry.min(self.nodes[node ^ 1]);
            node /= 2;
        }
    }

    fn first(&self) -> Option<usize> {
        let mut node = 1;
        while node < self.leaves {
            node = 2 * node + usize::from(self.nodes[2 * node].1 == ABSENT.1);
        }
        (self.nodes[node] != ABSENT).then(|| node - self.leaves)
    }

    fn least_before(&self, leaf: usize) -> Entry {
        let (mut node, mut least) = (self.leaves + leaf, ABSENT);
        while node > 1 {
            node >>= node.trailing_zeros();
            least = least.min(self.nodes[node - 1]);
            node /= 2;
        }
        least
    }
}
