//! The edges to a node's data inputs. Up to two lie in the node itself, and more in a table.
//!
//! That keeps a node small and without a destructor, and a pass over a large graph is bound by the
//! bytes that it reads.

use super::store::EdgeId;
use super::{Model, NodeId};

/// Stands in the places that a short list does not need.
const UNUSED: EdgeId = EdgeId(u32::MAX - 1);
/// Stands first if the list is in the table. Its number there follows.
const LONG: EdgeId = EdgeId(u32::MAX - 2);

#[derive(Clone, Copy, Debug)]
pub(super) struct Inputs([EdgeId; 2]);

impl Inputs {
    pub const EMPTY: Self = Self([UNUSED; 2]);
}

impl Model {
    /// [`EdgeId::NONE`] where an input is not connected.
    #[inline]
    pub(super) fn input_edges(&self, node: NodeId) -> &[EdgeId] {
        match &self.nodes[node].inputs.0 {
            [LONG, list] => &self.long_inputs[list.0 as usize],
            [UNUSED, _] => &[],
            short @ [_, UNUSED] => &short[..1],
            short => short,
        }
    }

    /// Returns the edge that the input had.
    pub(super) fn replace_input_edge(&mut self, node: NodeId, index: usize, id: EdgeId) -> EdgeId {
        let edges = match &mut self.nodes[node].inputs.0 {
            [LONG, list] => &mut self.long_inputs[list.0 as usize][..],
            short => short,
        };
        std::mem::replace(&mut edges[index], id)
    }

    /// Adds an input, and returns its index.
    #[inline(always)]
    pub(super) fn push_input_edge(&mut self, node: NodeId, id: EdgeId) -> u32 {
        match &mut self.nodes[node].inputs.0 {
            [first @ UNUSED, _] => {
                *first = id;
                0
            }
            [_, second @ UNUSED] => {
                *second = id;
                1
            }
            [LONG, list] => {
                let edges = &mut self.long_inputs[list.0 as usize];
                edges.push(id);
                edges.len() as u32 - 1
            }
            full => {
                let list = EdgeId(self.long_inputs.len() as u32);
                self.long_inputs.push(vec![full[0], full[1], id]);
                *full = [LONG, list];
                2
            }
        }
    }

    /// Keeps the first `count` inputs. The others must not be connected.
    pub(super) fn truncate_inputs(&mut self, node: NodeId, count: usize) {
        match &mut self.nodes[node].inputs.0 {
            [LONG, list] => {
                let edges = &mut self.long_inputs[list.0 as usize];
                edges.truncate(count);
                edges.shrink_to_fit();
            }
            short => short[count.min(2)..].fill(UNUSED),
        }
    }
}
