//! The intermediate representation: nodes that read and write strided views of buffers.

mod declaration;
mod dtype;
mod expr;
mod graph;
mod ids;
mod node;
mod view;

pub use declaration::{Declaration, OpTable, Signature};
pub use dtype::{DType, Literal};
pub use expr::{Atom, Expr, Interval, SymbolRanges};
pub use graph::{Buffer, Graph, Storage};
pub use ids::{BufferId, EngineId, EventId, Id, IdVec, KernelId, OpId, Origin, SymbolId};
pub use node::{Access, Control, Node, Op, Operand, Region};
pub use view::{Axis, Dims, View};
