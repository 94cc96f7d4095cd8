//! Minimum cuts, by pushing from the highest label and relabelling globally now and then.
//!
//! Excess gathers as it moves, so a long chain costs one pass where augmenting paths cost many.

use std::collections::BinaryHeap;

use crate::schedule::Stop;
use crate::schedule::lists::Lists;

const CUT_OFF: u32 = u32::MAX;

#[derive(Default)]
pub struct Network {
    /// What the source gives each node, less what the sink would take from it.
    excess: Vec<f64>,
    /// Arcs come in pairs, so `arc ^ 1` is the reverse of `arc`.
    heads: Vec<u32>,
    room: Vec<f64>,
}

impl Network {
    /// `bias` is how much dearer the node is on the sink's side than on the source's.
    pub fn add_node(&mut self, bias: f64) -> u32 {
        self.excess.push(bias);
        self.excess.len() as u32 - 1
    }

    /// If `from` is on the source's side, then so is `to`.
    pub fn imply(&mut self, from: u32, to: u32) {
        self.heads.extend([to, from]);
        self.room.extend([f64::INFINITY, 0.0]);
    }

    /// Whether each node is on the source's side of the minimum cut that has the most there.
    pub fn source_side(mut self, stop: Stop) -> Vec<bool> {
        let tails = (0..self.heads.len() as u32).map(|arc| (self.heads[arc as usize ^ 1], arc));
        let arcs = Lists::new(self.excess.len(), tails);
        loop {
            let mut labels = self.distances(&arcs);
            let active = (0..)
                .zip(&labels)
                .filter(|&(node, &label)| label != CUT_OFF && self.excess[node as usize] > 0.0);
            let active: BinaryHeap<_> = active.map(|(node, &label)| (label, node)).collect();
            if active.is_empty() || stop() {
                return labels.into_iter().map(|label| label == CUT_OFF).collect();
            }
            self.discharge(&arcs, &mut labels, active);
        }
    }

    /// From each node to one that the sink would still take from.
    fn distances(&self, arcs: &Lists) -> Vec<u32> {
        let mut labels = vec![CUT_OFF; self.excess.len()];
        let mut queue: Vec<u32> =
            (0..).zip(&self.excess).filter(|it| *it.1 < 0.0).map(|it| it.0).collect();
        queue.iter().for_each(|&node| labels[node as usize] = 0);
        let mut next = 0;
        while let Some(&node) = queue.get(next) {
            next += 1;
            for &arc in &arcs[node] {
                let other = self.heads[arc as usize];
                if self.room[arc as usize ^ 1] > 0.0 && labels[other as usize] == CUT_OFF {
                    labels[other as usize] = labels[node as usize] + 1;
                    queue.push(other);
                }
            }
        }
        labels
    }

    /// Stops once relabelling has cost as much as finding all distances afresh would.
    fn discharge(&mut self, arcs: &Lists, labels: &mut [u32], mut active: BinaryHeap<(u32, u32)>) {
        let mut budget = self.heads.len() + labels.len();
        let mut cursors = vec![0; labels.len()];
        while let Some((_, node)) = active.pop() {
            let (at, own) = (node as usize, &arcs[node]);
            while self.excess[at] > 0.0 && labels[at] != CUT_OFF {
                let Some(arc) = own.get(cursors[at]).map(|&arc| arc as usize) else {
                    if own.len() >= budget {
                        // The nodes still waiting get their turn, but no new label.
                        break;
                    }
                    budget -= own.len() + 1;
                    let open = own.iter().filter(|&&arc| self.room[arc as usize] > 0.0);
                    let lowest = open.map(|&arc| labels[self.heads[arc as usize] as usize]).min();
                    (labels[at], cursors[at]) =
                        (lowest.map_or(CUT_OFF, |it| it.saturating_add(1)), 0);
                    continue;
                };
                let head = self.heads[arc] as usize;
                if self.room[arc] <= 0.0 || labels[head] >= labels[at] {
                    cursors[at] += 1;
                    continue;
                }
                let (amount, was_idle) =
                    (self.excess[at].min(self.room[arc]), self.excess[head] <= 0.0);
                self.room[arc] -= amount;
                self.room[arc ^ 1] += amount;
                self.excess[at] -= amount;
                self.excess[head] += amount;
                if was_idle && self.excess[head] > 0.0 {
                    active.push((labels[head], head as u32));
                }
            }
        }
    }
}
