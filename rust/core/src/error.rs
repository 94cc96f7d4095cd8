//! Why a graph could not be planned.

use std::fmt;

use crate::ir::{Node, Origin};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Problem {
    /// The node breaks an invariant of the IR.
    Malformed,
    /// The node is well formed, but no engine runs it.
    Unsupported,
    TooLarge,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    pub problem: Problem,
    pub origin: Origin,
    pub cause: &'static str,
}

impl Error {
    pub fn new(problem: Problem, node: &Node, cause: &'static str) -> Self {
        Self { problem, origin: node.origin, cause }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.cause)
    }
}

impl std::error::Error for Error {}
