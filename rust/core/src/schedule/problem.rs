//! A workload, indexed in every direction that the planners walk.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::dag::{Cycle, Dag, Sort};
use super::lists::Lists;
use super::slots::Slots;
use super::{Stop, Stopped, Workload};

/// A step of a pass takes about a microsecond.
const STEPS_BETWEEN_STOPS: usize = 1 << 10;

pub struct Problem<'a> {
    pub workload: &'a Workload,
    pub forward: Dag,
    pub backward: Dag,
    pub program: Vec<u32>,
    /// The blocks of each task and the tasks of each block. Blocks without bytes are left out.
    pub touched: Lists,
    pub users: Lists,
    /// Of each block, rounded up to the alignment.
    pub bytes: Vec<i64>,
    pub alignment: i64,
    pub stop: Stop<'a>,
}

impl<'a> Problem<'a> {
    pub fn new(workload: &'a Workload, alignment: i64, stop: Stop<'a>) -> Result<Self, Cycle> {
        let count = workload.tasks.len();
        let edges = workload.edges.iter().copied();
        let forward = Dag::new(count, edges.clone());
        let bytes: Vec<i64> = workload
            .blocks
            .iter()
            .map(|block| (block.bytes + alignment - 1) & -alignment)
            .collect();
        let uses = workload.uses.iter().copied().filter(|&(_, block)| bytes[block as usize] > 0);
        let touched = Lists::new(count, uses).into_sets();
        Ok(Self {
            workload,
            program: program_order(&forward)?,
            backward: Dag::new(count, edges.map(|(before, after)| (after, before))),
            forward,
            users: touched.transposed(bytes.len()),
            touched,
            bytes,
            alignment,
            stop,
        })
    }

    pub fn tasks(&self) -> usize {
        self.program.len()
    }

    pub fn proceed(&self) -> Result<(), Stopped> {
        if (self.stop)() { Err(Stopped) } else { Ok(()) }
    }

    /// Like [`Self::proceed`], but cheap enough for each step of a pass.
    #[inline]
    pub fn pulse(&self, step: usize) -> Result<(), Stopped> {
        if step.is_multiple_of(STEPS_BETWEEN_STOPS) { self.proceed() } else { Ok(()) }
    }

    pub fn needs_memory(&self) -> bool {
        !self.touched.items().is_empty()
    }

    pub fn engine(&self, task: u32) -> u32 {
        self.workload.tasks[task as usize].engine
    }

    /// The most bytes live at once, on all devices together.
    pub fn peak(&self, order: &[u32]) -> i64 {
        Slots::new(self, order, |_| true).peak(0..self.bytes.len() as u32).bytes
    }
}

/// Always the ready node with the lowest number.
pub fn program_order(dag: &Dag) -> Result<Vec<u32>, Cycle> {
    let nodes = 0..dag.nodes() as u32;
    if dag.edges().all(|(before, after)| before < after) {
        return Ok(nodes.collect());
    }
    let mut waiting = dag.in_degrees();
    let mut order = Vec::with_capacity(dag.nodes());
    // Only nodes that the scan has passed over need a heap.
    let mut overdue = BinaryHeap::new();
    for scanned in nodes {
        let mut next = (waiting[scanned as usize] == 0).then_some(scanned);
        while let Some(node) = next {
            order.push(node);
            for &successor in dag.successors(node) {
                waiting[successor as usize] -= 1;
                if waiting[successor as usize] == 0 && successor < scanned {
                    overdue.push(Reverse(successor));
                }
            }
            next = overdue.pop().map(|it| it.0);
        }
    }
    if order.len() == dag.nodes() { Ok(order) } else { dag.sort(Sort::Dfs) }
}

/// Where each task stands in `order`.
pub fn positions(order: &[u32]) -> Vec<u32> {
    let mut positions = vec![0; order.len()];
    for (at, &task) in (0..).zip(order) {
        positions[task as usize] = at;
    }
    positions
}
