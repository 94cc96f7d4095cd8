//! The text form of a graph, which parses back to an equal graph. `docs/framework/graph.md` has its grammar.

pub(super) mod cursor;
mod number;
mod parse;
mod print;

/// Of the offsets of tensors that are kept apart from the text.
const ALIGNMENT: usize = 64;
