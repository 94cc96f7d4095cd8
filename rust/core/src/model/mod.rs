//! The graph that frameworks build: named nodes with numbered ports, joined by edges.

mod build;
mod copy;
mod delete;
mod edges;
mod edit;
mod equal;
mod error;
mod infer;
mod inputs;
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

pub use crate::types::{Attribute, Attributes, Dimension, SharedBytes, Tensor, TensorType};
pub use build::{NewNode, Position};
pub use error::{Error, Kind, Result, check_rank};
pub use infer::Inference;
pub use layout::{Conflict, LayoutInference, Layouts};
pub use sort::Order;
pub use store::{Edge, GraphId, Model, NodeId, Port};
pub use symbols::Symbols;
pub use variable::{State, Variable};
