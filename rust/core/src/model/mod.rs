//! The graph that frameworks build: named nodes with numbered ports, joined by edges.

mod build;
mod copy;
mod delete;
mod edges;
mod edit;
mod equal;
mod error;
mod infer;
mod layout;
mod names;
mod nesting;
pub mod op;
mod raise;
pub mod scopes;
mod sort;
mod store;
mod symbols;
mod text;
mod variable;
mod verify;

pub use crate::types::{
    Attribute, Attributes, Dimension, MAX_LIST_DEPTH, SharedBytes, Tensor, TensorType,
};
pub use build::{NewNode, Position};
pub use error::{Error, Kind, Result};
pub use infer::Inference;
pub use layout::{Conflict, LayoutInference, Layouts};
pub use sort::Order;
pub use store::{Edge, GraphId, MAX_DEPTH, MAX_PORTS, Model, NodeId, Port};
pub use symbols::Symbols;
pub use variable::{State, Variable};
