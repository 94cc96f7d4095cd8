//! Raises the dataflow form of control flow into If and While nodes.
//!
//! In that form a Switch makes one of its outputs *dead*, a node with a dead input is dead, and a
//! Merge passes on its one live input. So each node runs under a *guard*: a conjunction of
//! predicates, each true or false. `guards` finds them, `frames` finds the loops, and `emit` nests
//! the nodes by guard. Values then cross the borders of regions wherever `values` is asked for them.

mod emit;
mod frames;
mod guards;
mod readings;
mod sweep;
mod values;

use super::{GraphId, Model, Result, op};
use crate::ops::OpTable;

const DATAFLOW: [&str; 6] =
    [op::SWITCH, op::MERGE, op::ENTER, op::EXIT, op::NEXT_ITERATION, op::LOOP_COND];

/// On a Switch, and on the If that it becomes. Only those of one group are combined.
const GROUP: &str = "group";
/// On an Enter: the loop that it enters.
const FRAME_NAME: &str = "frame_name";

impl Model {
    /// A pruned model that computes the same without any op of the dataflow form, or `None` if
    /// this one has none.
    pub fn raised(&self, table: &OpTable) -> Result<Option<Self>> {
        if !self.all_nodes(GraphId::ROOT).any(|node| DATAFLOW.contains(&self.op(node))) {
            return Ok(None);
        }
        let mut pinned = self.clone();
        let changing = readings::pin_readings(&mut pinned, table)?;
        let mut raised = emit::raise(&pinned, changing, table)?;
        raised.prune(GraphId::ROOT, table);
        Ok(Some(raised))
    }
}
