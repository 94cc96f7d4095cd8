//! The graph whose nodes are the partitions of another.

use crate::cluster::Clusters;
use crate::schedule::dag::{Cycle, Dag, Sort};
use crate::schedule::partition::Partitions;

impl Partitions {
    /// A partition for each distinct key, in ascending order.
    pub(super) fn by_key<K: Copy + Ord>(keys: impl Iterator<Item = K>) -> Self {
        let mut sorted: Vec<(K, u32)> = keys.zip(0..).collect();
        sorted.sort_unstable();
        let mut result = Self { numbers: vec![0; sorted.len()], count: 0 };
        for run in sorted.chunk_by(|a, b| a.0 == b.0) {
            run.iter().for_each(|&(_, node)| result.numbers[node as usize] = result.count);
            result.count += 1;
        }
        result
    }

    pub(super) fn of(&self, node: u32) -> u32 {
        self.numbers[node as usize]
    }

    pub(super) fn quotient(&self, dag: &Dag) -> Dag {
        let edges = dag.edges().map(|(before, after)| (self.of(before), self.of(after)));
        Dag::new(self.count as usize, edges.filter(|(a, b)| a != b)).linked_by_number()
    }

    /// The same partitions, numbered depth first, so that neighbours stay close.
    pub(super) fn in_run_order(&self, dag: &Dag) -> Result<Self, Cycle> {
        let mut ranks = Self { numbers: vec![0; self.count as usize], count: self.count };
        for (rank, partition) in (0..).zip(self.quotient(dag).sort(Sort::ReverseDfs)?) {
            ranks.numbers[partition as usize] = rank;
        }
        Ok(self.then(&ranks))
    }

    /// `coarser` partitions the quotient.
    pub(super) fn then(&self, coarser: &Self) -> Self {
        let numbers = self.numbers.iter().map(|&it| coarser.of(it)).collect();
        Self { numbers, count: coarser.count }
    }

    pub(super) fn sizes(&self, weights: impl IntoIterator<Item = usize>) -> Vec<usize> {
        let mut sizes = vec![0; self.count as usize];
        self.numbers.iter().zip(weights).for_each(|(&at, weight)| sizes[at as usize] += weight);
        sizes
    }

    /// For each partition, the value that all its nodes have.
    pub(super) fn shared(&self, values: &[u32]) -> Vec<u32> {
        let mut shared = vec![0; self.count as usize];
        self.numbers.iter().zip(values).for_each(|(&at, &value)| shared[at as usize] = value);
        shared
    }
}

/// A cluster for each node. Every edge must lead to a higher number.
pub fn clusters(dag: &Dag) -> Clusters {
    Clusters::new(dag.nodes(), dag.edges().map(|(a, b)| (a as usize, b as usize, true)))
}

/// The clusters of `dag` as partitions, in a run order.
pub fn merged(mut clusters: Clusters, dag: &Dag) -> Partitions {
    let named = Partitions::by_key((0..dag.nodes()).map(|node| clusters.find(node)));
    named.in_run_order(dag).expect("clusters close no cycle")
}
