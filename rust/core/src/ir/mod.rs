//! The intermediate representation: nodes that read and write strided views of buffers.

mod axes;
mod control;
mod display;
mod dtype;
mod expr;
mod facts;
mod graph;
mod ids;
mod labels;
mod node;
mod view;

pub use crate::ops::{Declaration, OpTable, Signature};
pub use axes::{Axes, Axis};
pub use control::{Capture, Closed, Closure, Control, Effects, MOST_NESTING, Mode, Region};
pub use dtype::{DType, Literal};
pub use expr::{Atom, Expr, Interval, SymbolRanges};
pub use facts::Facts;
pub(crate) use facts::gcd;
pub use graph::{Buffer, Graph, Storage, Writers};
pub(crate) use ids::ids;
pub use ids::{
    BufferId, EngineId, EventId, Id, IdVec, KernelId, NestId, OpId, Origin, RegisterId, SymbolId,
};
pub use labels::Labels;
pub use node::{Access, Node, Op, Operand};
pub use view::{Dims, View};
