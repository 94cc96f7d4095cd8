//! Scope fusion: finds groups of nodes, by their scopes or by their wiring, and replaces them.
//!
//! Finding only proposes. [`Model::fuse`](super::Model::fuse) checks each proposal against the
//! graph, and refuses with a reason those that would change what it means.

mod apply;
mod liveness;
mod pattern;
mod tree;
mod validate;
mod wiring;

pub use apply::Replacement;
pub use pattern::{Count, Matches, Pattern};
pub use tree::ScopeTree;
pub use wiring::{Term, Wired};

use super::{Attribute, Model, NodeId, op};

/// Attributes that say where a node runs. Fused nodes must agree on them.
const LABELS: [&str; 3] = ["stream", "engine", "together"];

impl Model {
    fn text(&self, node: NodeId, key: &str) -> Option<&str> {
        match self.attributes(node).get(key) {
            Some(Attribute::String(text)) => Some(text),
            _ => None,
        }
    }

    fn differing_label(&self, a: NodeId, b: NodeId) -> Option<&'static str> {
        LABELS.into_iter().find(|key| self.text(a, key) != self.text(b, key))
    }

    fn is_source(&self, node: NodeId) -> bool {
        matches!(self.op(node), op::DATA | op::CONST | op::VARIABLE)
    }
}
