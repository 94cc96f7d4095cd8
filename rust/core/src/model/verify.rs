//! What may be wrong with a graph, beyond what editing refuses and inference finds.

use super::error::invalid;
use super::{GraphId, Model, Result, op};
use crate::ops::OpTable;

impl Model {
    /// Fails at a cycle or an unconnected input. An unknown op may leave inputs open, since they
    /// may be optional.
    pub fn verify_edges(
        &self,
        graph: GraphId,
        table: &OpTable,
        allow_isolated: bool,
    ) -> Result<()> {
        self.check_acyclic(graph)?;
        for graph in self.all_graphs(graph) {
            if let Some(index) = self.graph_outputs(graph).position(|it| it.is_none()) {
                return invalid(format!(
                    "output {index} of {} is not connected",
                    self.describe_graph(graph)
                ));
            }
        }
        for node in self.all_nodes(graph) {
            let name = self.op(node);
            if let Some(index) = self.inputs(node).position(|it| it.is_none())
                && (op::is_structural(name) || table.find(name).is_some())
            {
                return invalid(format!(
                    "input {index} of {} is not connected",
                    self.describe(node)
                ));
            }
            if !allow_isolated
                && name != op::DATA
                && self.uses(node).chain(self.incoming(node)).next().is_none()
            {
                return invalid(format!("{} has no edges", self.describe(node)));
            }
        }
        Ok(())
    }
}
