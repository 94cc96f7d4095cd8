//! Merges the nodes of a directed acyclic graph into clusters, keeping it acyclic.
//!
//! Two clusters may merge unless a *second path* joins them through a third. Clusters carry
//! ranks in topological order, so the search stays between the two ranks, and a merge repairs
//! the order within that window (Pearce and Kelly's method).

mod neighbours;

use std::collections::VecDeque;
use std::iter::successors;

use rustc_hash::{FxHashMap, FxHashSet};

use neighbours::Neighbours;

/// Edges that one search may look at. Giving up only refuses a merge.
const SEARCH_BUDGET: usize = 4096;
/// All searches draw on one fund, which each of them adds to. So hard searches are affordable in
/// any small graph, and in a large one for as long as they are rare.
const INITIAL_FUND: usize = 1 << 21;
const INCOME: usize = 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// An edge between the two may not lie inside a cluster.
    RigidEdge,
    SecondPath,
    TooFarApart,
}

const FORWARDS: usize = 0;
const BACKWARDS: usize = 1;

/// A cluster is named by one of its nodes.
pub struct Clusters {
    parent: Vec<usize>,
    rank: Vec<usize>,
    fund: usize,
    budget: usize,
    /// The number of the latest search that found each cluster.
    found_by: Vec<usize>,
    searches: usize,
    /// Successors, then predecessors.
    neighbours: [Vec<Neighbours>; 2],
}

impl Clusters {
    /// Edges are `(from, to, contractible)`, with `from < to`.
    pub fn new(nodes: usize, edges: impl Iterator<Item = (usize, usize, bool)>) -> Self {
        let mut clusters = Self {
            parent: (0..nodes).collect(),
            rank: (0..nodes).collect(),
            fund: INITIAL_FUND,
            budget: SEARCH_BUDGET,
            found_by: vec![0; nodes],
            searches: 0,
            neighbours: [(); 2].map(|()| vec![Neighbours::default(); nodes]),
        };
        for (from, to, contractible) in edges {
            clusters.link(FORWARDS, from, to, contractible);
        }
        clusters
    }

    /// Lifts the bound on searches, for merges that have to happen if they can.
    pub fn exact(self) -> Self {
        Self { fund: usize::MAX / 2, budget: usize::MAX, ..self }
    }

    pub fn find(&mut self, mut node: usize) -> usize {
        while self.parent[node] != node {
            self.parent[node] = self.parent[self.parent[node]];
            node = self.parent[node];
        }
        node
    }

    pub fn successors(&self, cluster: usize) -> impl Iterator<Item = usize> {
        self.neighbours[FORWARDS][cluster].clusters()
    }

    /// Merges two distinct clusters, and returns which of the two names the result.
    pub fn merge(&mut self, a: usize, b: usize) -> Result<usize, Refusal> {
        let (early, late) = if self.rank[a] < self.rank[b] { (a, b) } else { (b, a) };
        if self.neighbours[FORWARDS][early].get(late) == Some(false) {
            return Err(Refusal::RigidEdge);
        }
        let rank = self.make_adjacent(early, late)?;
        let degree =
            |cluster: usize| self.neighbours.iter().map(|side| side[cluster].len()).sum::<usize>();
        let (kept, gone) = if degree(a) >= degree(b) { (a, b) } else { (b, a) };
        for direction in [FORWARDS, BACKWARDS] {
            for (other, contractible) in
                std::mem::take(&mut self.neighbours[direction][gone]).entries()
            {
                self.neighbours[1 - direction][other].remove(gone);
                if other != kept {
                    self.link(direction, kept, other, contractible);
                }
            }
        }
        self.parent[gone] = kept;
        self.rank[kept] = rank;
        Ok(kept)
    }

    /// The clusters of these nodes and all on the paths between them, in an order in which they
    /// can be merged one by one. The search has no bound.
    pub fn hull(&mut self, nodes: impl Iterator<Item = usize>) -> Vec<usize> {
        let members: FxHashSet<usize> = nodes.map(|node| self.find(node)).collect();
        let ranks = || members.iter().map(|&cluster| self.rank[cluster]);
        let window = ranks().min().unwrap_or(0)..ranks().max().unwrap_or(0);
        let reach = |direction: usize, admits: &dyn Fn(usize) -> bool| {
            let (mut found, mut pending) = (members.clone(), Vec::from_iter(members.clone()));
            while let Some(cluster) = pending.pop() {
                let neighbours = self.neighbours[direction][cluster].clusters();
                pending.extend(neighbours.filter(|&other| admits(other) && found.insert(other)));
            }
            found
        };
        let later = reach(FORWARDS, &|cluster| window.contains(&self.rank[cluster]));
        let mut hull = Vec::from_iter(reach(BACKWARDS, &|cluster| later.contains(&cluster)));
        hull.sort_unstable_by_key(|&cluster| self.rank[cluster]);
        hull
    }

    /// A shortest path from `early` to `late` through other clusters, if the bounded search
    /// meets one.
    pub fn second_path(&mut self, early: usize, late: usize) -> Option<Vec<usize>> {
        self.fund += INCOME;
        let reserve = self.fund.saturating_sub(self.budget);
        let mut reached_from = FxHashMap::default();
        let mut queue = VecDeque::from([early]);
        while let Some(cluster) = queue.pop_front() {
            let neighbours = &self.neighbours[FORWARDS][cluster];
            if cluster != early && neighbours.get(late).is_some() {
                let back = successors(Some(cluster), |it| reached_from.get(it).copied());
                let mut path: Vec<usize> = [late].into_iter().chain(back).collect();
                path.reverse();
                return Some(path);
            }
            self.fund = self.fund.checked_sub(neighbours.len()).filter(|&left| left >= reserve)?;
            let mut next: Vec<usize> = neighbours.clusters().collect();
            next.retain(|it| self.rank[*it] < self.rank[late] && !reached_from.contains_key(it));
            next.sort_unstable();
            reached_from.extend(next.iter().map(|&other| (other, cluster)));
            queue.extend(next);
        }
        None
    }

    fn link(&mut self, direction: usize, from: usize, to: usize, contractible: bool) {
        self.neighbours[direction][from].add(to, contractible);
        self.neighbours[1 - direction][to].add(from, contractible);
    }

    /// Returns a rank that follows all that either cluster needs, and precedes all that needs them.
    fn make_adjacent(&mut self, early: usize, late: usize) -> Result<usize, Refusal> {
        let needed = self.between(BACKWARDS, late, early);
        match &needed {
            Ok(needed) if needed.is_empty() => return Ok(self.rank[early]),
            Err(Refusal::SecondPath) => return Err(Refusal::SecondPath),
            _ => {}
        }
        let dependent = self.between(FORWARDS, early, late)?;
        if dependent.is_empty() {
            return Ok(self.rank[late]);
        }
        let order: Vec<usize> = needed?.into_iter().chain([early, late]).chain(dependent).collect();
        let mut ranks: Vec<usize> = order.iter().map(|&cluster| self.rank[cluster]).collect();
        ranks.sort_unstable();
        for (cluster, rank) in order.into_iter().zip(ranks) {
            self.rank[cluster] = rank;
        }
        Ok(self.rank[early])
    }

    /// What `start` reaches among the ranks between its own and that of `end`, in rank order.
    fn between(
        &mut self,
        direction: usize,
        start: usize,
        end: usize,
    ) -> Result<Vec<usize>, Refusal> {
        let window = self.rank[start].min(self.rank[end]) + 1..self.rank[start].max(self.rank[end]);
        self.fund += INCOME;
        self.searches += 1;
        let reserve = self.fund.saturating_sub(self.budget);
        let mut found = Vec::new();
        let (mut next, mut expanded) = (Some(start).filter(|_| !window.is_empty()), 0);
        while let Some(cluster) = next {
            let neighbours = &self.neighbours[direction][cluster];
            if cluster != start && neighbours.get(end).is_some() {
                return Err(Refusal::SecondPath);
            }
            let left = self.fund.checked_sub(neighbours.len()).filter(|&left| left >= reserve);
            self.fund = left.ok_or(Refusal::TooFarApart)?;
            for other in neighbours.clusters().filter(|&other| window.contains(&self.rank[other])) {
                if std::mem::replace(&mut self.found_by[other], self.searches) != self.searches {
                    found.push(other);
                }
            }
            next = found.get(expanded).copied();
            expanded += 1;
        }
        found.sort_unstable_by_key(|&cluster| self.rank[cluster]);
        Ok(found)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Random;

    #[test]
    fn a_merge_can_rule_out_another() {
        // Chains 0 -> 2 -> 5 and 1 -> 3 -> 4.
        let edges = [(0, 2), (2, 5), (1, 3), (3, 4)];
        let mut clusters = Clusters::new(6, edges.into_iter().map(|(from, to)| (from, to, true)));
        assert!(clusters.merge(0, 4).is_ok());
        assert_eq!(clusters.merge(1, 5), Err(Refusal::SecondPath));
    }

    #[test]
    fn a_hub_keeps_its_edges_as_they_grow_many() {
        // Node 0 leads to 100 others, by edges that alternate between contractible and rigid.
        let mut clusters = Clusters::new(101, (1..=100).map(|to| (0, to, to % 2 == 0)));
        for other in 1..=100 {
            let hub = clusters.find(0);
            assert_eq!(clusters.merge(hub, other).is_ok(), other % 2 == 0);
        }
        let hub = clusters.find(0);
        assert_eq!(clusters.successors(hub).count(), 50);
    }

    #[test]
    fn refuses_exactly_the_merges_that_close_a_cycle() {
        let mut random = Random::new(2);
        for _ in 0..500 {
            let n = 2 + random.below(14);
            let edges: Vec<(usize, usize)> = (0..2 * n)
                .map(|_| (random.below(n), random.below(n)))
                .filter(|(from, to)| from < to)
                .collect();
            let mut clusters = Clusters::new(n, edges.iter().map(|&(from, to)| (from, to, true)));
            for _ in 0..n {
                let (a, b) = (clusters.find(random.below(n)), clusters.find(random.below(n)));
                if a == b {
                    continue;
                }
                let name: Vec<usize> = (0..n)
                    .map(|node| clusters.find(node))
                    .map(|c| if c == b { a } else { c })
                    .collect();
                let mut reached = vec![false; n];
                for _ in 0..n {
                    for (from, to) in edges.iter().map(|&(from, to)| (name[from], name[to])) {
                        reached[to] |= from != to && (from == a || reached[from]);
                    }
                }
                assert_eq!(clusters.merge(a, b).is_err(), reached[a]);
            }
        }
    }
}
