//! Why a graph refused a request.

use std::fmt;

use crate::limits::MOST_AXES;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Invalid,
    /// Nothing has the name.
    Missing,
    /// A port or position does not exist.
    OutOfRange,
    OutOfMemory,
    /// The caller's own code asked to stop, and knows why.
    Aborted,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    pub kind: Kind,
    pub message: String,
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub fn new(kind: Kind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }
}

pub(super) fn invalid<T>(message: impl Into<String>) -> Result<T> {
    Err(Error::new(Kind::Invalid, message))
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

pub fn check_rank(axes: usize) -> Result<()> {
    if axes > MOST_AXES {
        return invalid(format!("a shape may have at most {MOST_AXES} axes, not {axes}"));
    }
    Ok(())
}
