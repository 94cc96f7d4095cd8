//! Groups nodes into kernels.
//!
//! Nodes may share a loop nest if they have one domain and one stream label, carry along the same
//! axes, and every hazard between them is aligned.
//!
//! Merges are tried from the most valuable to the least, because
//! each can rule out others: first those that keep a temporary out of memory altogether, then
//! those that only save loading something twice.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::cluster::{Clusters, Refusal};
use crate::hazards::{Hazard, Tie};
use crate::ir::{BufferId, Graph, IdVec, Node, Op, View};
use crate::kernel::Carry;
use crate::place::Placement;

/// The size of a kernel's code, in additions. It bounds compile time, and cuts long unrolled
/// loops into pieces that share code.
const MOST_WEIGHT: u32 = 640;
/// Arrays that one loop may walk when merging only saves loads. More run out of registers and
/// of hardware prefetch streams.
const MOST_ARRAYS: usize = 16;
/// A scan may not vectorise, so it takes in only this much other work.
const MOST_SCAN_WEIGHT: u32 = 12;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Gain {
    /// Unfused, the temporary would be larger than anything in the program as written.
    AvoidsInflation,
    RemovesTemporary,
    RemovesSharedTemporary,
    SavesTraffic,
    SharesInput,
    SavesLaunch,
}

struct Summary {
    carry: Carry,
    label: Option<u32>,
    weight: u32,
    /// Ascending.
    arrays: SmallVec<[BufferId; 4]>,
}

/// The positions of producers and their consumers, and why they are in different loops.
pub struct Unfused(Vec<(usize, usize, &'static str)>);

impl Unfused {
    /// Those that ended in different instructions, by their origins.
    pub fn still_apart<'a>(
        self,
        graph: &Graph,
        instructions: impl Iterator<Item = &'a [usize]>,
    ) -> Vec<(u32, u32, &'static str)> {
        let mut owners = vec![0; graph.nodes.len()];
        for (number, nodes) in instructions.enumerate() {
            nodes.iter().for_each(|&node| owners[node] = number);
        }
        let origin = |node: usize| graph.nodes[node].origin.0;
        let apart =
            self.0.into_iter().filter(|&(before, after, _)| owners[before] != owners[after]);
        apart.map(|(before, after, reason)| (origin(before), origin(after), reason)).collect()
    }
}

/// `inflated` comes from rematerialisation.
pub fn fuse(
    graph: &Graph,
    hazards: &[Hazard],
    placements: &[Placement],
    inflated: &[BufferId],
    clusters: &mut Clusters,
) -> Unfused {
    let gains = buffer_gains(graph, hazards, inflated);
    let mut summaries: Vec<Option<Summary>> = graph
        .nodes
        .iter()
        .zip(placements)
        .map(|(node, placement)| {
            summarise(graph, node, &gains).filter(|_| placement.reason.is_none())
        })
        .collect();

    let mut candidates: Vec<(Gain, usize, usize)> = hazards
        .iter()
        .filter(|edge| edge.tie == Tie::Aligned)
        .map(|edge| {
            (
                edge.flow.and_then(|buffer| gains[buffer]).unwrap_or(Gain::SavesTraffic),
                edge.after,
                edge.before,
            )
        })
        .collect();
    candidates.extend(siblings(graph).map(|(before, after)| (Gain::SharesInput, after, before)));
    candidates.extend(scalars(graph).map(|(before, after)| (Gain::SavesLaunch, after, before)));
    candidates.sort_unstable();

    let mut refused = Vec::new();
    for (gain, after, before) in candidates {
        let (a, b) = (clusters.find(before), clusters.find(after));
        let (Some(first), Some(second)) = (&summaries[a], &summaries[b]) else { continue };
        if a == b {
            continue;
        }
        let (label, weight) = (first.label, first.weight + second.weight);
        let arrays = || distinct(first.arrays.iter().chain(&second.arrays).copied());
        let mut attempt = || {
            let carry =
                first.carry.join(second.carry).ok_or("they reduce or scan along different axes")?;
            let most = if matches!(carry, Carry::Scan(_)) { MOST_SCAN_WEIGHT } else { MOST_WEIGHT };
            if label != second.label {
                return Err("they are on different streams");
            } else if weight > most && gain != Gain::AvoidsInflation {
                return Err("the kernel would be too large");
            } else if gain >= Gain::SavesTraffic && arrays().len() > MOST_ARRAYS {
                return Err("the kernel would walk too many arrays");
            }
            let kept = clusters.merge(a, b).map_err(explain)?;
            Ok((kept, Summary { carry, label, weight, arrays: arrays() }))
        };
        match attempt() {
            Ok((kept, merged)) => {
                (summaries[a], summaries[b]) = (None, None);
                summaries[kept] = Some(merged);
            }
            Err(reason) if gain <= Gain::SavesTraffic => refused.push((before, after, reason)),
            Err(_) => {}
        }
    }

    let out_of_step = hazards.iter().filter(|edge| edge.flow.is_some() && edge.tie == Tie::Rigid);
    refused.extend(out_of_step.map(|edge| {
        let reason = match graph.nodes[edge.before].op {
            Op::Reduce { .. } => "it needs the finished reduction",
            _ => explain(Refusal::RigidEdge),
        };
        (edge.before, edge.after, reason)
    }));
    refused.retain(|&(before, after, _)| {
        let (a, b) = (clusters.find(before), clusters.find(after));
        a != b && summaries[a].is_some() && summaries[b].is_some()
    });
    Unfused(refused)
}

fn explain(refusal: Refusal) -> &'static str {
    match refusal {
        Refusal::RigidEdge => {
            "one uses elements that the other handles at other points of its loop"
        }
        Refusal::SecondPath => "another kernel has to run between them",
        Refusal::TooFarApart => "they are too far apart in the program",
    }
}

/// What fusing all readers of a buffer with its writer would gain; `None` if it stays in memory.
fn buffer_gains(
    graph: &Graph,
    hazards: &[Hazard],
    inflated: &[BufferId],
) -> IdVec<BufferId, Option<Gain>> {
    // Each buffer's first reader, whether it has another, and whether any read is out of step.
    let mut readers: IdVec<BufferId, (Option<usize>, bool, bool)> = graph.buffers.side_table();
    for edge in hazards {
        if let Some(buffer) = edge.flow {
            let (first, shared, stored) = &mut readers[buffer];
            *shared |= *first.get_or_insert(edge.after) != edge.after;
            *stored |= edge.tie != Tie::Aligned;
        }
    }
    let mut gains: IdVec<BufferId, Option<Gain>> = graph.buffers.side_table();
    for (buffer, &(_, shared, stored)) in readers.iter() {
        let gain = if shared { Gain::RemovesSharedTemporary } else { Gain::RemovesTemporary };
        gains[buffer] = (graph.is_temporary(buffer) && !stored).then_some(gain);
    }
    for &buffer in inflated {
        gains[buffer] = Some(Gain::AvoidsInflation);
    }
    gains
}

fn summarise(graph: &Graph, node: &Node, gains: &IdVec<BufferId, Option<Gain>>) -> Option<Summary> {
    // A scatter runs in order on one thread, which would hold back whatever joined it.
    node.domain().filter(|_| !matches!(node.op, Op::Scatter { .. }))?;
    let in_memory = node
        .views()
        .filter(|view| gains[view.buffer].is_none() && graph.widest(view).footprint() > 1);
    Some(Summary {
        carry: Carry::of(node),
        label: graph.labels.of(node.origin),
        weight: 1 + graph.cost(node),
        arrays: distinct(in_memory.map(|view| view.buffer)),
    })
}

fn distinct(buffers: impl Iterator<Item = BufferId>) -> SmallVec<[BufferId; 4]> {
    let mut buffers: SmallVec<_> = buffers.collect();
    buffers.sort();
    buffers.dedup();
    buffers
}

/// Neighbouring maps of scalars, which cost more to launch than to run. Joining them across work
/// on arrays would tie independent chains together, and keep all their arrays alive at once.
fn scalars(graph: &Graph) -> impl Iterator<Item = (usize, usize)> {
    let is_scalar = |node: &Node| node.is_map() && node.domain().is_some_and(<[_]>::is_empty);
    let pairs = graph.nodes.windows(2).enumerate();
    pairs.filter(move |(_, pair)| pair.iter().all(is_scalar)).map(|(at, _)| (at, at + 1))
}

/// Pairs of nodes with one domain that read the same buffer in turn.
fn siblings(graph: &Graph) -> impl Iterator<Item = (usize, usize)> {
    let mut last_reader = FxHashMap::default();
    let reads = graph.nodes.iter().enumerate().flat_map(|(position, node)| {
        let streams = |view: &View| {
            let widest = graph.widest(view);
            widest.footprint() == widest.size()
        };
        let accesses = node
            .accesses()
            .into_iter()
            .filter(move |it| !it.writes && it.pointwise && streams(it.view));
        accesses.map(move |access| (position, access.view))
    });
    reads.filter_map(move |(position, view)| {
        Some((last_reader.insert((view.buffer, view.extents()), position)?, position))
    })
}
