//! Rewrites that leave less to run and never change a bit of any result.

mod canonical;
mod dead;
mod destination;
mod fold;
mod reuse;
mod versions;

pub use canonical::canonicalise;
pub use dead::remove_dead_nodes;
pub use fold::Evaluate;

use crate::ir::Graph;

pub fn simplify(graph: &mut Graph, evaluate: &mut Evaluate) {
    versions::split_versions(graph);
    fold::fold_constants(graph, evaluate);
    reuse::reuse_values(graph);
    remove_dead_nodes(graph);
    destination::compute_in_destination(graph);
}
