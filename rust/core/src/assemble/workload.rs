//! States a graph's instructions in the scheduler's terms.

use rustc_hash::FxHashMap;

use super::{Unit, costs, gpu_costs};
use crate::hazards::Hazard;
use crate::ir::{Access, BufferId, Graph, IdVec, Node, View};
use crate::plan::Instruction;
use crate::schedule::{Block, Overwrite, Task, Workload, overlap_background};

/// A task for each unit, and a block for each temporary that is really in memory.
pub struct Work {
    pub workload: Workload,
    /// The buffer of each block.
    pub temporaries: Vec<BufferId>,
}

impl Work {
    pub fn new(
        graph: &Graph,
        nodes: &[Node],
        hazards: Vec<Hazard>,
        units: &[Unit],
        threads: usize,
    ) -> Self {
        let (mut workload, mut temporaries) = (Workload::default(), Vec::new());
        let mut blocks: IdVec<BufferId, Option<u32>> = graph.buffers.side_table();
        let mut task_of = vec![0; nodes.len()];
        for (task, unit) in (0..).zip(units) {
            unit.nodes.iter().for_each(|&node| task_of[node] = task);
            let on_cpu = costs::estimate(graph, nodes, unit, threads);
            let (cost, width) =
                if graph.is_for_gpu() { gpu_costs::convert(unit, on_cpu) } else { on_cpu };
            let label = graph.labels.of(nodes[unit.nodes[0]].origin);
            workload.tasks.push(Task { cost, width, engine: unit.engine.0, label });
            unit.for_each_buffer(&mut |buffer| {
                if graph.is_temporary(buffer) {
                    let block = *blocks[buffer].get_or_insert_with(|| {
                        let bytes = graph.buffers[buffer].bytes;
                        workload.blocks.push(Block { bytes, device: 0 });
                        temporaries.push(buffer);
                        temporaries.len() as u32 - 1
                    });
                    workload.uses.push((task, block));
                }
            });
            if matches!(unit.instruction, Instruction::Launch(_)) {
                let members = unit.nodes.iter().map(|&node| &nodes[node]);
                let pairs = in_place_pairs(graph, members, &blocks);
                workload.overwrites.extend(pairs.map(|[input, output]| Overwrite {
                    task,
                    input,
                    output,
                }));
            }
        }
        let edges = hazards.into_iter().map(|edge| (task_of[edge.before], task_of[edge.after]));
        workload.edges = edges.filter(|(before, after)| before != after).collect();
        workload.edges.dedup();
        let phases: Vec<_> = units.iter().map(|unit| graph.phase(&nodes[unit.nodes[0]])).collect();
        overlap_background(&mut workload, &phases);
        workload.edges.shrink_to_fit();
        Self { workload, temporaries }
    }
}

/// `[input, output]` blocks that a kernel walks in step. At each point it loads before it stores,
/// so the output may lie on the input.
fn in_place_pairs<'a>(
    graph: &Graph,
    members: impl Iterator<Item = &'a Node>,
    blocks: &IdVec<BufferId, Option<u32>>,
) -> impl Iterator<Item = [u32; 2]> {
    // The first access to each block, for as long as all later ones are to the same elements.
    let mut walks: FxHashMap<u32, Option<Access>> = FxHashMap::default();
    for access in members.flat_map(Node::accesses) {
        let Some(block) = blocks[access.view.buffer] else { continue };
        let walk = walks.entry(block).or_insert(Some(access));
        *walk = walk.filter(|first| {
            access.pointwise && access.view == first.view && (first.writes || !access.writes)
        });
    }
    let is_whole = |view: &View| graph.is_whole(view) && view.footprint() == view.size();
    let mut walks: Vec<(u32, Access)> = walks
        .into_iter()
        .filter_map(|(block, walk)| Some((block, walk.filter(|it| is_whole(it.view))?)))
        .collect();
    walks.sort_unstable_by_key(|(block, _)| *block);
    let mut pairs = Vec::new();
    for (output, written) in walks.iter().filter(|(_, access)| access.writes) {
        let fits = |read: &Access| {
            !read.writes
                && read.view.axes == written.view.axes
                && read.view.dtype.size() == written.view.dtype.size()
        };
        pairs.extend(walks.iter().filter(|it| fits(&it.1)).map(|(input, _)| [*input, *output]));
    }
    pairs.into_iter()
}
