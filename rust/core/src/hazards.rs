//! Finds the order that a region's nodes must keep: read after write, write after read and
//! write after write, between views that overlap.
//!
//! An edge is left out when a chain of others implies it. If every edge of that chain is aligned
//! then so is the one left out, so fusion may judge a cluster by the edges it has.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::ir::{
    Access, BufferId, Closed, Effects, Graph, IdVec, Node, Op, Storage, SymbolId, View,
};
use crate::overlap::may_overlap;
use crate::schedule::Phase;

/// Accesses remembered per buffer. Past it, the next write is ordered after all of them and
/// stands for them, which costs a little freedom and keeps the analysis linear.
const REMEMBERED: usize = 96;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tie {
    /// The two nodes meet only at equal points of one domain, so one loop can run both.
    Aligned,
    /// The first must have finished before the second starts.
    Rigid,
    /// They share no data, but the first can fail, and then the second must not show. It does not
    /// keep them from sharing a kernel.
    Failure,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hazard {
    pub before: usize,
    pub after: usize,
    pub tie: Tie,
    /// The buffer through which `after` reads what `before` wrote.
    pub flow: Option<BufferId>,
}

#[derive(Default)]
struct History<'a> {
    /// A node that every later access must follow.
    barrier: Option<usize>,
    reads: SmallVec<[(usize, Access<'a>); 1]>,
    writes: SmallVec<[(usize, Access<'a>); 1]>,
}

/// Edges between positions in `nodes`, by ascending `after`. A pair may appear more than once.
/// Regions must have been closed.
pub fn hazards(graph: &Graph, nodes: &[Node]) -> Vec<Hazard> {
    let mut histories: IdVec<BufferId, History> = graph.buffers.side_table();
    let mut definitions: FxHashMap<SymbolId, usize> = FxHashMap::default();
    let (mut last_call, mut last_wait, mut last_fallible) = (None, None, None);
    let mut edges = Vec::new();
    for (after, node) in nodes.iter().enumerate() {
        let mut follow = |before: usize, tie: Tie, flow: Option<BufferId>| {
            let edge = Hazard { before, after, tie, flow };
            if before != after && edges.last() != Some(&edge) {
                edges.push(edge);
            }
        };
        // The branches of an If only look at what went before, so neither waits for the other.
        // Their merge then stands for both.
        let closed = if let Op::Closed(closed) = &node.op { Some(&**closed) } else { None };
        let is_branch = matches!(closed, Some(Closed::Activate { .. }));
        if let Some(Closed::Merge(_)) = closed {
            (after - 2..after).for_each(|branch| follow(branch, Tie::Rigid, None));
        }
        for access in node.accesses() {
            let history = &mut histories[access.view.buffer];
            if is_branch {
                history.consult(graph, access, &mut follow);
            } else {
                history.record(graph, after, access, &mut follow);
            }
        }
        node.for_each_symbol(&mut |symbol| {
            if let Some(&before) = definitions.get(&symbol) {
                follow(before, Tie::Rigid, None);
            }
        });
        definitions.extend(node.bound_symbol().map(|symbol| (symbol, after)));

        let Effects { fails, calls } = node.effects();
        let is_callers = |view: &View| graph.buffers[view.buffer].storage == Storage::Input;
        if let Some(before) = last_fallible
            && (fails || node.outputs.iter().any(is_callers))
        {
            follow(before, Tie::Failure, None);
        }
        if let Some(before) = last_call.filter(|_| calls) {
            follow(before, Tie::Rigid, None);
        }
        let phase = graph.phase(node);
        if let Some(before) = last_wait.filter(|_| calls && phase != Phase::Starts) {
            follow(before, Tie::Rigid, None);
        }
        if phase == Phase::Awaits {
            last_wait = Some(after);
        } else if !is_branch {
            last_fallible = if fails { Some(after) } else { last_fallible };
            last_call = if calls { Some(after) } else { last_call };
        }
    }
    edges
}

impl<'a> History<'a> {
    /// Finds what an access has to follow, without remembering it.
    fn consult(
        &self,
        graph: &Graph,
        access: Access,
        follow: &mut impl FnMut(usize, Tie, Option<BufferId>),
    ) {
        let reads = if access.writes { self.reads.as_slice() } else { &[] };
        let met = self
            .writes
            .iter()
            .chain(reads)
            .filter(|(_, earlier)| may_overlap(earlier.view, access.view, &graph.symbols));
        met.map(|(before, _)| *before)
            .chain(self.barrier)
            .for_each(|before| follow(before, Tie::Rigid, None));
    }

    fn record(
        &mut self,
        graph: &Graph,
        position: usize,
        access: Access<'a>,
        follow: &mut impl FnMut(usize, Tie, Option<BufferId>),
    ) {
        if let Some(barrier) = self.barrier {
            follow(barrier, Tie::Rigid, None);
        }
        if access.writes && self.reads.len() + self.writes.len() > REMEMBERED {
            for (before, _) in self.reads.drain(..).chain(self.writes.drain(..)) {
                follow(before, Tie::Rigid, None);
            }
            self.barrier = Some(position);
            return;
        }
        let whole = access.overwrites && graph.is_whole(access.view);
        let mut meet = |&mut (before, earlier): &mut (usize, Access)| {
            if !may_overlap(earlier.view, access.view, &graph.symbols) {
                return true;
            }
            let same = earlier.view == access.view;
            let flow = (!access.writes).then_some(access.view.buffer);
            let aligned = same && earlier.pointwise && access.pointwise;
            follow(before, if aligned { Tie::Aligned } else { Tie::Rigid }, flow);
            let superseded = whole || (same && access.overwrites);
            !superseded
        };
        self.writes.retain(&mut meet);
        if access.writes {
            self.reads.retain(&mut meet);
            self.writes.push((position, access));
            self.barrier = self.barrier.filter(|_| !whole);
        } else {
            self.reads.push((position, access));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    use crate::testing::{self, slice};

    fn pairs(graph: &Graph) -> Vec<(usize, usize, bool)> {
        hazards(graph, &graph.nodes)
            .iter()
            .filter(|edge| edge.tie != Tie::Failure)
            .map(|edge| (edge.before, edge.after, edge.tie == Tie::Aligned))
            .collect()
    }

    #[test]
    fn disjoint_slices_stay_independent() {
        let mut graph = testing::graph();
        let [a, b] = testing::inputs(&mut graph, 10);
        testing::copy(&mut graph, &slice(&b, 0, 5), &slice(&a, 0, 5));
        testing::copy(&mut graph, &slice(&b, 5, 10), &slice(&a, 5, 10));
        assert_eq!(pairs(&graph), []);
        testing::copy(&mut graph, &slice(&a, 0, 5), &slice(&b, 1, 6));
        assert_eq!(pairs(&graph), [(0, 2, true), (0, 2, false), (1, 2, false)]);
    }

    #[test]
    fn many_small_writes_make_a_linear_number_of_edges() {
        let mut graph = testing::graph();
        let [a, b] = testing::inputs(&mut graph, 5000);
        for i in 0..5000 {
            testing::copy(&mut graph, &slice(&b, 0, 1), &slice(&a, i, i + 1));
        }
        testing::copy(&mut graph, &a, &b);
        let edges = hazards(&graph, &graph.nodes);
        assert!(edges.len() < 4 * 5000);
        let mut precedes_last = vec![false; 5001];
        precedes_last[5000] = true;
        for edge in edges.iter().rev() {
            precedes_last[edge.before] |= precedes_last[edge.after];
        }
        assert!(precedes_last.iter().all(|&ordered| ordered));
    }
}
