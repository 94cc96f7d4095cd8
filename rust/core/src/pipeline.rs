//! From a graph to a Plan. Every door and every engine goes through [`plan`].

use crate::cluster::Clusters;
use crate::error::{Error, Problem};
use crate::fuse::fuse;
use crate::hazards::{Tie, hazards};
use crate::ir::{Graph, Op, View};
use crate::isolate::isolate_overlaps;
use crate::lower::lower;
use crate::memory::assign_memory;
use crate::order::order;
use crate::pieces::read_pieces_in_place;
use crate::place::{REFERENCE, place};
use crate::plan::Plan;
use crate::rematerialise::rematerialise;
use crate::simplify::{canonicalise, remove_dead_nodes, simplify};
use crate::verify::{verify, verify_sizes};

pub use crate::simplify::Evaluate;

pub fn plan(mut graph: Graph, evaluate: &mut Evaluate) -> Result<Plan, Error> {
    verify(&graph)?;
    verify_sizes(&graph)?;
    require_fixed_straight_line(&graph)?;
    isolate_overlaps(&mut graph);
    canonicalise(&mut graph);
    // The reference engine is the oracle, so it runs the program as written.
    let mut inflated = Vec::new();
    if graph.engine != REFERENCE {
        simplify(&mut graph, evaluate);
        read_pieces_in_place(&mut graph);
        canonicalise(&mut graph);
        remove_dead_nodes(&mut graph);
        inflated = rematerialise(&mut graph);
        remove_dead_nodes(&mut graph);
        verify(&graph)?;
    }

    let placements = place(&graph)?;
    let engines: Vec<_> = placements.iter().map(|it| it.engine).collect();
    let hazards = hazards(&graph, &graph.nodes);
    let edges = hazards.iter().map(|edge| (edge.before, edge.after, edge.tie != Tie::Rigid));
    let mut clusters = Clusters::new(engines.len(), edges);
    fuse(&graph, &hazards, &placements, &inflated, &mut clusters);
    let groups = order(&mut clusters, &engines);
    let (instructions, kernels) = lower(&mut graph, &groups, &placements);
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
        Err(Error::new(Problem::Unsupported, node, cause))
    })
}

#[cfg(test)]
mod tests;
