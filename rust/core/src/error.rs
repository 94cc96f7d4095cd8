//! Why a graph could not be planned.

use std::fmt;

use crate::ir::Origin;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Error {
    /// A node breaks an invariant of the IR.
    Malformed { origin: Origin, cause: &'static str },
    /// A node is well formed, but no engine runs it.
    Unsupported { origin: Origin, cause: &'static str },
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Malformed { cause, .. } => write!(f, "malformed node: {cause}"),
            Self::Unsupported { cause, .. } => write!(f, "unsupported node: {cause}"),
        }
    }
}

impl std::error::Error for Error {}
