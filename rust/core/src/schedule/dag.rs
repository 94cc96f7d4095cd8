//! A directed graph in compressed rows, and its deterministic topological sorts.

use std::fmt;

use super::lists::Lists;

/// Nodes are numbered from 0. Only sorting finds out whether the graph really is acyclic.
#[derive(Clone, Debug)]
pub struct Dag {
    successors: Lists,
}

/// How to choose among ready nodes. A node is ready once its last incoming edge has been passed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sort {
    /// A stack. Of the successors that a node makes ready, the last linked runs first.
    Dfs,
    /// A stack. Of the successors that a node makes ready, the first linked runs first.
    ReverseDfs,
    /// A queue, in link order. The next source enters only when the queue is empty.
    Bfs,
    /// A queue, in link order, that starts with all the sources.
    Fifo,
}

/// Each node has an edge to the next, and the last to the first. The lowest comes first.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cycle(pub Vec<u32>);

impl From<Lists> for Dag {
    fn from(successors: Lists) -> Self {
        Self { successors }
    }
}

impl Dag {
    /// A node's successors are linked in the order of `edges`. Duplicates are allowed.
    pub fn new(nodes: usize, edges: impl Iterator<Item = (u32, u32)> + Clone) -> Self {
        Self { successors: Lists::new(nodes, edges) }
    }

    /// Links each node's successors in ascending order, once each.
    pub fn linked_by_number(self) -> Self {
        Self { successors: self.successors.into_sets() }
    }

    pub fn reversed(&self) -> Self {
        Self { successors: self.successors.transposed(self.nodes()) }
    }

    pub fn lists(&self) -> &Lists {
        &self.successors
    }

    pub fn nodes(&self) -> usize {
        self.successors.keys()
    }

    #[inline]
    pub fn successors(&self, node: u32) -> &[u32] {
        &self.successors[node]
    }

    pub fn edges(&self) -> impl Iterator<Item = (u32, u32)> + Clone {
        self.successors.pairs()
    }

    pub fn in_degrees(&self) -> Vec<u32> {
        let mut degrees = vec![0; self.nodes()];
        self.successors.items().iter().for_each(|&node| degrees[node as usize] += 1);
        degrees
    }

    /// Sorts, starting the sources in ascending order.
    pub fn sort(&self, sort: Sort) -> Result<Vec<u32>, Cycle> {
        let degrees = self.in_degrees();
        let sources = (0..).zip(&degrees).filter(|it| *it.1 == 0).map(|it| it.0).collect();
        self.sort_from(sort, sources, degrees)
    }

    /// Sorts, starting all the `sources` in the order given. `waiting` is [`Self::in_degrees`].
    pub fn sort_from(
        &self,
        sort: Sort,
        sources: Vec<u32>,
        mut waiting: Vec<u32>,
    ) -> Result<Vec<u32>, Cycle> {
        let mut order = Vec::with_capacity(self.nodes());
        if matches!(sort, Sort::Dfs | Sort::ReverseDfs) {
            let mut stack = sources;
            stack.reverse();
            while let Some(node) = stack.pop() {
                order.push(node);
                let below = stack.len();
                self.release(node, &mut waiting, &mut stack);
                if sort == Sort::ReverseDfs {
                    stack[below..].reverse();
                }
            }
        } else {
            let mut head = 0;
            for entering in sources.chunks(if sort == Sort::Bfs { 1 } else { usize::MAX }) {
                order.extend(entering);
                while let Some(&node) = order.get(head) {
                    head += 1;
                    self.release(node, &mut waiting, &mut order);
                }
            }
        }
        if order.len() == self.nodes() { Ok(order) } else { Err(self.cycle_among(&waiting)) }
    }

    /// Passes the edges that leave `node`, and adds those that then wait no more to `ready`.
    #[inline(always)]
    pub(super) fn release(&self, node: u32, waiting: &mut [u32], ready: &mut Vec<u32>) {
        for &successor in self.successors(node) {
            waiting[successor as usize] -= 1;
            if waiting[successor as usize] == 0 {
                ready.push(successor);
            }
        }
    }

    /// Every node still waiting has a predecessor that waits too, so walking back must repeat.
    fn cycle_among(&self, waiting: &[u32]) -> Cycle {
        let mut behind = vec![None; self.nodes()];
        for (before, after) in self.edges().filter(|&(before, _)| waiting[before as usize] > 0) {
            behind[after as usize].get_or_insert(before);
        }
        let mut node = waiting.iter().position(|&count| count > 0).unwrap_or(0) as u32;
        let mut path = Vec::new();
        while let Some(before) = behind[node as usize].take() {
            path.push(node);
            node = before;
        }
        path.drain(..path.iter().position(|&it| it == node).unwrap_or(0));
        path.reverse();
        let lowest = (0..path.len()).min_by_key(|&at| path[at]).unwrap_or(0);
        path.rotate_left(lowest);
        Cycle(path)
    }
}

impl fmt::Display for Cycle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 50;
        for node in self.0.iter().take(SHOWN) {
            write!(f, "{node} -> ")?;
        }
        if self.0.len() > SHOWN {
            write!(f, "({} more) -> ", self.0.len() - SHOWN)?;
        }
        self.0.first().map_or(Ok(()), |first| write!(f, "{first}"))
    }
}
