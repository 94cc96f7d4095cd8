//! Cuts a graph into few partitions of one engine each, by a sweep with a ready queue per engine.
//!
//! A turn runs everything that its engine can reach, so after k turns the sweep has done whatever
//! any partitioning with the same sequence of engines has. All that is left to choose is that
//! sequence. With two engines it alternates, and starting on the path with the most changes of
//! engine is best. With more the problem is NP-hard, and the best of four rules is kept.

use std::collections::BinaryHeap;

use super::dag::{Cycle, Dag, Sort};
use super::problem::{positions, program_order};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Partitions {
    /// Of each node. No edge leads to a lower number.
    pub numbers: Vec<u32>,
    pub count: u32,
}

/// `engines` holds any label for each node. Nodes go into the earliest partition that they can.
pub fn partition<E: Copy + Ord>(dag: &Dag, engines: &[E]) -> Result<Partitions, Cycle> {
    let (engines, kinds) = numbered(engines);
    let mut order = dag.sort(Sort::Fifo)?;
    let depths = turns_ahead(dag, &order, &engines);
    let mut best = sweep(dag, &engines, kinds, &depths);
    let least = depths.iter().copied().max().unwrap_or(0).max(kinds as u32);
    if kinds <= 2 || best.count == least {
        return Ok(best);
    }
    let mut consider = |other: Partitions| {
        if other.count < best.count {
            best = other;
        }
    };
    let reversed = dag.reversed();
    order.reverse();
    let depths = turns_ahead(&reversed, &order, &engines);
    consider(sweep(&reversed, &engines, kinds, &depths).mirrored());
    // Following the program never gives more partitions than it has runs of one engine.
    let mut program = program_order(dag)?;
    consider(sweep(&reversed, &engines, kinds, &positions(&program)).mirrored());
    program.reverse();
    consider(sweep(dag, &engines, kinds, &positions(&program)));
    Ok(best)
}

impl Partitions {
    /// Turns the partitions of a reversed graph into those of the graph.
    pub fn mirrored(mut self) -> Self {
        self.numbers.iter_mut().for_each(|number| *number = self.count - 1 - *number);
        self
    }
}

/// Renumbers labels from 0 in ascending order, and counts them.
pub(super) fn numbered<E: Copy + Ord>(labels: &[E]) -> (Vec<u32>, usize) {
    let mut distinct = labels.to_vec();
    distinct.sort_unstable();
    distinct.dedup();
    let number = |label| distinct.partition_point(|it| it < label) as u32;
    (labels.iter().map(number).collect(), distinct.len())
}

/// The most runs of one engine on any path from each node.
fn turns_ahead(dag: &Dag, order: &[u32], engines: &[u32]) -> Vec<u32> {
    let mut turns = vec![1; order.len()];
    for &node in order.iter().rev() {
        let through = |&next: &u32| {
            turns[next as usize] + u32::from(engines[next as usize] != engines[node as usize])
        };
        turns[node as usize] = dag.successors(node).iter().map(through).max().unwrap_or(1);
    }
    turns
}

#[derive(Clone, Default)]
struct Queue {
    ready: Vec<u32>,
    blocked: usize,
    /// An engine that can finish all its nodes loses nothing by going now. Else urgency decides.
    claim: Option<(bool, u32)>,
}

fn sweep(dag: &Dag, engines: &[u32], kinds: usize, urgency: &[u32]) -> Partitions {
    let mut queues = vec![Queue::default(); kinds];
    engines.iter().for_each(|&engine| queues[engine as usize].blocked += 1);
    let mut claims = BinaryHeap::new();
    let release = |node: u32, queues: &mut [Queue], claims: &mut BinaryHeap<_>| {
        let engine = engines[node as usize] as usize;
        let queue = &mut queues[engine];
        queue.ready.push(node);
        queue.blocked -= 1;
        let claim = Some((queue.blocked == 0 && kinds > 2, urgency[node as usize]));
        if claim > queue.claim {
            queue.claim = claim;
            claims.push((claim, std::cmp::Reverse(engine)));
        }
    };
    let mut waiting = dag.in_degrees();
    for node in (0..dag.nodes() as u32).filter(|&node| waiting[node as usize] == 0) {
        release(node, &mut queues, &mut claims);
    }
    let mut result = Partitions { numbers: vec![0; dag.nodes()], count: 0 };
    while let Some((claim, std::cmp::Reverse(engine))) = claims.pop() {
        if claim != queues[engine].claim {
            continue;
        }
        while let Some(node) = queues[engine].ready.pop() {
            result.numbers[node as usize] = result.count;
            for &successor in dag.successors(node) {
                waiting[successor as usize] -= 1;
                if waiting[successor as usize] == 0 {
                    release(successor, &mut queues, &mut claims);
                }
            }
        }
        queues[engine].claim = None;
        result.count += 1;
    }
    result
}
