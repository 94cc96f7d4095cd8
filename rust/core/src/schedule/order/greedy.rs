//! List heuristics, which take the best of the ready tasks at each step.
//!
//! Each gives up when its peak passes a ceiling.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::walk::Walk;

/// A task's change and then its number, in one integer because that compares without a branch.
type Entry = i128;
const ABSENT: Entry = Entry::MAX;

fn entry(walk: &Walk, task: u32) -> Entry {
    Entry::from(walk.change(task)) << 32 | Entry::from(task)
}

/// Frees the most and allocates the least. Ties go to the lowest number.
pub fn least_change(mut walk: Walk, ceiling: i64) -> Option<Vec<u32>> {
    let mut ready = BinaryHeap::new();
    while walk.peak <= ceiling {
        while let Some(task) = walk.woken.pop() {
            ready.push(Reverse(entry(&walk, task)));
        }
        // A task's change only falls, so its stale entries come out after it has run.
        let Some(Reverse(best)) = ready.pop() else { return Some(walk.order) };
        if walk.is_ready(best as u32) {
            walk.run(best as u32);
        }
    }
    None
}

/// Raises the peak the least, and among such tasks chooses like [`least_change`].
///
/// Tasks are sorted by the bytes that are `born` with them, so those that fit are a prefix.
pub fn least_peak(mut walk: Walk, born: &[i64], ceiling: i64) -> Option<Vec<u32>> {
    let mut sorted: Vec<(i64, u32)> = born.iter().copied().zip(0..).collect();
    sorted.sort_unstable();
    let mut leaves = vec![0; born.len()];
    sorted.iter().enumerate().for_each(|(leaf, &(_, task))| leaves[task as usize] = leaf);
    let mut ready = Tournament::new(born.len());
    while walk.peak <= ceiling {
        while let Some(task) = walk.woken.pop() {
            ready.set(leaves[task as usize], entry(&walk, task));
        }
        let Some(smallest) = ready.first() else { return Some(walk.order) };
        let room = sorted[smallest].0.max(walk.peak - walk.live);
        let task = ready.least_before(sorted.partition_point(|&(bytes, _)| bytes <= room)) as u32;
        ready.set(leaves[task as usize], ABSENT);
        walk.run(task);
    }
    None
}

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
            node = 2 * node + usize::from(self.nodes[2 * node] == ABSENT);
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
