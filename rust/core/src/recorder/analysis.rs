//! What is known about a recording before it is planned.

use crate::schedule::dag::Dag;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hazard {
    ReadAfterWrite,
    WriteAfterRead,
    WriteAfterWrite,
    /// One end is a sync, or stands for earlier accesses.
    Barrier,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Edge {
    pub source: u32,
    pub target: u32,
    pub hazard: Hazard,
    /// What the target accesses, unless one end is a sync.
    pub region: Option<u32>,
    /// The access by which the source wrote, if the target is the first to depend on that.
    pub(super) first_use_of: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// Read first, and written later.
    Parameter,
    /// Only read.
    Input,
    /// Written first, and later read or awaited by a sync.
    Intermediate,
    /// Only written.
    End,
}

impl Kind {
    pub(super) fn after(self, writes: bool) -> Self {
        match (self, writes) {
            (Self::Input, true) => Self::Parameter,
            (Self::End, false) => Self::Intermediate,
            _ => self,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Analysis {
    /// By ascending target, then source.
    pub edges: Vec<Edge>,
    /// Of each op, once each: the first users of its writes, in their order, and then the others.
    pub successors: Dag,
    /// Of each region.
    pub kinds: Vec<Kind>,
    /// The regions whose last write nothing reads or replaces.
    pub leaves: Vec<u32>,
}

pub(super) fn successors(ops: usize, edges: &[Edge]) -> Dag {
    let mut outgoing: Vec<&Edge> = edges.iter().collect();
    outgoing.sort_by_key(|edge| (edge.source, edge.first_use_of.unwrap_or(usize::MAX)));
    // Of two edges to one op it is the later that makes the op ready, so that one counts.
    let mut listed_by = vec![None; ops];
    outgoing.reverse();
    outgoing.retain(|it| listed_by[it.target as usize].replace(it.source) != Some(it.source));
    Dag::new(ops, outgoing.iter().rev().map(|edge| (edge.source, edge.target)))
}
