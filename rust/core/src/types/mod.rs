//! What both levels of graph are made of: handles, dtypes, integer expressions and attributes.
//!
//! [`crate::ir`] and [`crate::model`] each offer those that their own types are made of.

mod attribute;
mod dtype;
mod expr;
mod ids;
mod tensor;

pub use attribute::{Attribute, Attributes, SharedBytes, Tensor};
pub use dtype::{DType, Literal};
pub use expr::{Atom, Expr, Interval, SymbolRanges};
pub(crate) use ids::ids;
pub use ids::{
    BufferId, EngineId, EventId, Id, IdVec, KernelId, NestId, OpId, Origin, RegisterId, SymbolId,
};
pub use tensor::{Dimension, TensorType};
