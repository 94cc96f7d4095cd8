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
    /// The checker has found a fault in the planner's work.
    Unsafe,
    /// The caller asked for it, and knows why.
    Stopped,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    pub problem: Problem,
    pub origin: Origin,
    pub cause: String,
    /// Further nodes that the user should look at, each with a remark.
    pub related: Vec<(Origin, String)>,
}

impl Error {
    pub fn new(problem: Problem, node: &Node, cause: impl Into<String>) -> Self {
        Self { problem, origin: node.origin, cause: cause.into(), related: Vec::new() }
    }

    pub fn stopped() -> Self {
        let cause = "planning was stopped".to_owned();
        Self { problem: Problem::Stopped, origin: Origin(0), cause, related: Vec::new() }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause)
    }
}

impl std::error::Error for Error {}
