//! What is known about each op and each engine. It is data, supplied by whoever declares them.

mod declaration;
mod dimension;
mod engine;
mod inference;
mod options;
mod promotion;
mod shape;
mod table;
mod window;

pub use declaration::{Class, Declaration, Effects, Signature};
pub use dimension::Arithmetic;
pub use engine::{Engine, EngineSet};
pub use inference::{InferLayouts, InferTypes, Layout, LayoutRule, Rule};
pub use promotion::Promotion;
pub use shape::ShapeRule;
pub use table::{Callee, OpTable, Primitive};
