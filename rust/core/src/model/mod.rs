//! The graph that frameworks build: named nodes with numbered ports, joined by edges.

mod attribute;
mod tensor;

pub use attribute::{Attribute, Attributes, Tensor};
pub use tensor::{Dimension, TensorType};
