//! Forms partitions of one kind each, under groups and limits.
//!
//! The sweep gives the fewest partitions that it can. Those that break a rule are then divided,
//! and lastly neighbours merge wherever the rules and the second-path check allow. So every edge
//! left between two partitions of one kind has a reason.

use std::iter::repeat;

use rustc_hash::FxHashMap;

use super::groups::{Broken, units};
use super::quotient::{clusters, merged};
use crate::schedule::Stop;
use crate::schedule::dag::{Cycle, Dag};
use crate::schedule::partition::{Partitions, partition};

/// A merge can remove the second path that ruled out an earlier one, though it seldom does.
const MERGE_ROUNDS: usize = 4;

/// For the partitions of one kind.
#[derive(Clone, Copy, Debug)]
pub struct Rules {
    pub max_size: usize,
    pub connected: bool,
}

impl Rules {
    pub const NONE: Self = Self { max_size: usize::MAX, connected: false };
}

pub struct Problem<'a> {
    pub dag: &'a Dag,
    /// Of each node, as an index into `rules`. Only nodes of one kind share a partition.
    pub kinds: &'a [u32],
    pub rules: &'a [Rules],
    /// Of each node. The members of a group are of one kind.
    pub groups: &'a [Option<u32>],
}

pub struct Cut {
    pub partitions: Partitions,
    pub broken: Vec<Broken>,
}

/// After `stop` the result is still free of cycles, but groups may be broken without notice.
pub fn cut(problem: &Problem, stop: Stop) -> Result<Cut, Cycle> {
    let (units, broken) = units(problem, stop)?;
    let graph = Units {
        dag: units.quotient(problem.dag),
        kinds: units.shared(problem.kinds),
        sizes: units.sizes(repeat(1)),
        rules: problem.rules,
    };
    let mut pieces = partition(&graph.dag, &graph.kinds)?;
    pieces = graph.components(pieces);
    if problem.rules.iter().any(|it| it.max_size < problem.kinds.len()) {
        pieces = graph.components(graph.chopped(&pieces));
    }
    Ok(Cut { partitions: units.then(&graph.joined(pieces, stop)), broken })
}

/// What [`cut_with_leftovers`] asks of every partition.
pub struct Limits {
    pub rules: Rules,
    pub min_size: usize,
}

/// Like [`cut`], where nodes of no kind, and partitions that are too small, are left over. The
/// others close no cycle even through the leftovers, and for one kind are as few as can be.
pub fn cut_with_leftovers(
    edges: impl Iterator<Item = (u32, u32)> + Clone,
    kinds: &[Option<u32>],
    groups: &[Option<u32>],
    limits: &Limits,
    stop: Stop,
) -> Result<Vec<Option<u32>>, Cycle> {
    // Leftovers are kind 0. They count for nothing, so a further node makes them go first.
    let start = kinds.len() as u32;
    let dag = Dag::new(kinds.len() + 1, edges.chain((0..start).map(|node| (start, node))));
    let groups = kinds.iter().zip(groups).map(|(kind, &group)| kind.and(group));
    let groups: Vec<_> = groups.chain([None]).collect();
    let kinds: Vec<_> = kinds.iter().map(|it| it.map_or(0, |it| it + 1)).chain([0]).collect();
    let mut rules = vec![limits.rules; kinds.iter().max().map_or(0, |&it| it as usize) + 1];
    rules[0] = Rules::NONE;
    let problem = Problem { dag: &dag, kinds: &kinds, rules: &rules, groups: &groups };
    let found = cut(&problem, stop)?.partitions;
    let mut next = 0..;
    let kept = found.shared(&kinds).into_iter().zip(found.sizes(repeat(1)));
    let numbers: Vec<_> = kept
        .map(|(kind, size)| (kind != 0 && size >= limits.min_size).then(|| next.next()).flatten())
        .collect();
    Ok((0..start).map(|node| numbers[found.of(node) as usize]).collect())
}

/// For pairs of partitions, the edges by which a path leads from one to the other through
/// others. There are none if a bounded search finds no such path.
pub fn detours(dag: &Dag, found: &Partitions, pairs: &[(u32, u32)]) -> Vec<Vec<(u32, u32)>> {
    let mut crossings = FxHashMap::default();
    for (before, after) in dag.edges().filter(|&(a, b)| found.of(a) != found.of(b)) {
        let ends = (found.of(before) as usize, found.of(after) as usize);
        crossings.entry(ends).or_insert((before, after));
    }
    let mut clusters = clusters(&found.quotient(dag));
    let edges = |&(early, late): &(u32, u32)| {
        let path = clusters.second_path(early as usize, late as usize).unwrap_or_default();
        path.windows(2).map(|hop| crossings[&(hop[0], hop[1])]).collect()
    };
    pairs.iter().map(edges).collect()
}

/// Every edge leads to a higher number.
struct Units<'a> {
    dag: Dag,
    kinds: Vec<u32>,
    sizes: Vec<usize>,
    rules: &'a [Rules],
}

impl Units<'_> {
    fn rules(&self, unit: usize) -> Rules {
        self.rules[self.kinds[unit] as usize]
    }

    /// No edge joins two components of a partition, so they can run in any order.
    fn components(&self, pieces: Partitions) -> Partitions {
        fn find(parents: &mut [u32], mut unit: u32) -> u32 {
            while parents[unit as usize] != unit {
                parents[unit as usize] = parents[parents[unit as usize] as usize];
                unit = parents[unit as usize];
            }
            unit
        }
        if !self.rules.iter().any(|it| it.connected) {
            return pieces;
        }
        let mut parents: Vec<u32> = (0..self.kinds.len() as u32).collect();
        for (a, b) in self.dag.edges().filter(|&(a, b)| pieces.of(a) == pieces.of(b)) {
            let (a, b) = (find(&mut parents, a), find(&mut parents, b));
            parents[a.max(b) as usize] = a.min(b);
        }
        Partitions::by_key((0..self.kinds.len() as u32).map(|unit| {
            let is_divided = self.rules(unit as usize).connected;
            (pieces.of(unit), if is_divided { find(&mut parents, unit) } else { 0 })
        }))
    }

    /// Divides what is too large into runs of about equal size, which leaves no small remainder.
    fn chopped(&self, pieces: &Partitions) -> Partitions {
        let mut left = pieces.sizes(self.sizes.iter().copied());
        // The first unit of each piece's present run, its size, and the size that it aims for.
        let mut runs = vec![(0, 0, 0); left.len()];
        Partitions::by_key(self.sizes.iter().enumerate().map(|(unit, &size)| {
            let (piece, most) = (pieces.numbers[unit] as usize, self.rules(unit).max_size);
            let (first, filled, aim) = &mut runs[piece];
            if filled >= aim || *filled + size > most {
                (*first, *filled) = (unit, 0);
                *aim = left[piece].div_ceil(left[piece].div_ceil(most));
            }
            *filled += size;
            left[piece] -= size;
            (piece, *first)
        }))
    }

    fn joined(&self, pieces: Partitions, stop: Stop) -> Partitions {
        let (dag, kinds) = (pieces.quotient(&self.dag), pieces.shared(&self.kinds));
        let mut sizes = pieces.sizes(self.sizes.iter().copied());
        let edges = dag.edges().map(|(before, after)| (before as usize, after as usize));
        let mut candidates: Vec<_> = edges.filter(|&(a, b)| kinds[a] == kinds[b]).collect();
        if candidates.is_empty() {
            return pieces;
        }
        // The latest parent first, since the path from an earlier one may lead through it.
        candidates.sort_unstable_by_key(|&(before, after)| (after, std::cmp::Reverse(before)));
        let (mut clusters, mut merges) = (clusters(&dag), 0);
        for _ in (0..MERGE_ROUNDS).take_while(|_| !stop()) {
            let earlier = merges;
            candidates.retain(|&(before, after)| {
                let (a, b) = (clusters.find(before), clusters.find(after));
                let size = sizes[a] + sizes[b];
                if a == b || size > self.rules[kinds[a] as usize].max_size {
                    return false;
                }
                let kept = clusters.merge(a, b).inspect(|&kept| sizes[kept] = size);
                merges += usize::from(kept.is_ok());
                kept.is_err()
            });
            if merges == earlier {
                break;
            }
        }
        if merges == 0 { pieces } else { pieces.then(&merged(clusters, &dag)) }
    }
}
