//! What a caller may ask of the pipeline.

use crate::error::Error;
use crate::ir::Graph;
use crate::schedule::{Stop, Streams};

#[derive(Clone, Copy)]
pub struct Options<'a> {
    pub streams: Streams,
    pub threads: usize,
    /// The most bytes in the arena.
    pub memory_limit: Option<i64>,
    /// Whether the checker has to prove the Plan safe.
    pub check: bool,
    /// Whether the CPU may run a loop of small ops as one kernel. Other engines never do.
    pub nests: bool,
    /// Asked between the passes, and all through the scheduler, whether to give up.
    pub stop: Stop<'a>,
    /// Is shown the graph, or a region of it, after each pass that may have changed it.
    pub watch: &'a dyn Fn(&str, &Graph),
}

impl Options<'_> {
    pub(crate) fn go_on(&self) -> Result<(), Error> {
        if (self.stop)() { Err(Error::stopped()) } else { Ok(()) }
    }
}
