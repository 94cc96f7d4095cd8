//! The intermediate representation: nodes that read and write strided views of buffers.

mod axes;
mod control;
mod display;
mod facts;
mod graph;
mod labels;
mod node;
mod view;

pub use crate::ops::{Declaration, OpTable, Signature};
pub(crate) use crate::types::ids;
pub use crate::types::{
    Atom, BufferId, DType, EngineId, EventId, Expr, Id, IdVec, Interval, KernelId, Literal, NestId,
    OpId, Origin, RegisterId, SymbolId, SymbolRanges,
};
pub use axes::{Axes, Axis};
pub use control::{Capture, Closed, Closure, Control, Effects, Mode, Region};
pub use facts::Facts;
pub(crate) use facts::gcd;
pub use graph::{Buffer, Graph, Storage, Writers};
pub use labels::Labels;
pub use node::{Access, Node, Op, Operand};
pub use view::{Dims, View};
