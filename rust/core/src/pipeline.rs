//! From a graph to a Plan. Every door and every engine goes through [`plan`].

use crate::arena::{Lifetime, pack};
use crate::cluster::Clusters;
use crate::error::Error;
use crate::fuse::fuse;
use crate::hazards::hazards;
use crate::ir::{BufferId, Graph, IdVec, KernelId, Op, Storage, View};
use crate::isolate::isolate_overlaps;
use crate::kernel::Kernel;
use crate::lower::lower;
use crate::order::order;
use crate::pieces::read_pieces_in_place;
use crate::place::{Engine, refusal};
use crate::plan::{Home, Instruction, Plan};
use crate::rematerialise::rematerialise;
use crate::simplify::{canonicalise, remove_dead_nodes, simplify};
use crate::verify::verify;

pub use crate::simplify::Evaluate;

pub fn plan(mut graph: Graph, engine: Engine, evaluate: &mut Evaluate) -> Result<Plan, Error> {
    verify(&graph)?;
    require_fixed_straight_line(&graph)?;
    isolate_overlaps(&mut graph);
    canonicalise(&mut graph);
    // The reference engine is the oracle, so it runs the program as written.
    let mut inflated = Vec::new();
    if engine != Engine::Reference {
        simplify(&mut graph, evaluate);
        read_pieces_in_place(&mut graph);
        canonicalise(&mut graph);
        remove_dead_nodes(&mut graph);
        inflated = rematerialise(&mut graph);
        remove_dead_nodes(&mut graph);
        verify(&graph)?;
    }

    let refusals: Vec<_> = graph.nodes.iter().map(|node| refusal(&graph, node, engine)).collect();
    let native: Vec<bool> = refusals.iter().map(Option::is_none).collect();
    let hazards = hazards(&graph, &graph.nodes);
    let mut clusters =
        Clusters::new(native.len(), hazards.iter().map(|it| (it.before, it.after, it.aligned)));
    fuse(&graph, &hazards, &native, &inflated, &mut clusters);
    let groups = order(&mut clusters, &native);
    let (instructions, kernels) = lower(&mut graph, &groups, &refusals);
    Ok(assign_memory(&graph, instructions, kernels))
}

/// The IR and its analyses take regions and symbolic extents; the passes after them do not.
fn require_fixed_straight_line(graph: &Graph) -> Result<(), Error> {
    graph.nodes.iter().try_for_each(|node| {
        let cause = match node.op {
            Op::Control(_) => "no engine runs branches or loops",
            _ if !node.views().all(View::has_fixed_layout) => {
                "no engine runs symbolic extents or strides"
            }
            _ => return Ok(()),
        };
        Err(Error::Unsupported { origin: node.origin, cause })
    })
}

fn assign_memory(
    graph: &Graph,
    instructions: Vec<Instruction>,
    kernels: IdVec<KernelId, Kernel>,
) -> Plan {
    let mut lifetimes: IdVec<BufferId, Option<Lifetime>> = graph.buffers.side_table();
    for (at, instruction) in instructions.iter().enumerate() {
        instruction.for_each_buffer(&mut |buffer| {
            let bytes = graph.buffers[buffer].bytes;
            lifetimes[buffer].get_or_insert(Lifetime { first: at, last: at, bytes }).last = at;
        });
    }
    let mut homes: IdVec<BufferId, Option<Home>> = graph.buffers.side_table();
    let (mut externals, mut temporaries, mut blocks) = (Vec::new(), Vec::new(), Vec::new());
    for (buffer, lifetime) in lifetimes.iter() {
        let Some(lifetime) = lifetime else { continue };
        match graph.buffers[buffer].storage {
            Storage::Counter => homes[buffer] = Some(Home::Nowhere),
            Storage::Input | Storage::Output => {
                homes[buffer] = Some(Home::External(externals.len()));
                externals.push(buffer);
            }
            Storage::Temporary => {
                temporaries.push(buffer);
                blocks.push(*lifetime);
            }
        }
    }
    let layout = pack(&blocks);
    for (buffer, offset) in temporaries.into_iter().zip(layout.offsets) {
        homes[buffer] = Some(Home::Arena(offset));
    }
    Plan {
        instructions,
        kernels,
        homes,
        externals,
        symbols: graph.symbols.as_slice().len(),
        arena_bytes: layout.bytes,
        lower_bound_bytes: layout.lower_bound,
    }
}

#[cfg(test)]
mod tests;
