//! Turns a shortage of memory into a `MemoryError`, where Rust and LLVM would end the process.
//!
//! Neither can give up in the middle of its work. So work asks first whether its estimate is to be
//! had, and the allocator has a reserve for small requests and for estimates that fall short.

use pyo3::exceptions::PyMemoryError;
use pyo3::prelude::*;

use crate::convert::error;
#[cfg(target_os = "linux")]
use crate::reserve::has_room;

/// Bytes per node or edge, for a sweep that keeps a few numbers about each.
pub const SWEEP: usize = 64;
/// The same, for work that makes or rewrites a whole graph or schedule.
pub const REWRITE: usize = 512;
/// Bytes per node of the IR, for all the passes.
pub const PIPELINE: usize = 2048;

/// A table that grows asks once for so many entries.
const GROWTH_STEP: usize = 1 << 12;

#[cfg(not(target_os = "linux"))]
fn has_room(_bytes: usize) -> bool {
    true
}

#[pyfunction]
#[inline]
pub fn require_room(bytes: usize, purpose: &str) -> PyResult<()> {
    if has_room(bytes) {
        return Ok(());
    }
    Err(error::<PyMemoryError>(format!("too little memory is left to {purpose}")))
}

/// Before each new entry of tables that have `count`, and may double.
#[inline]
pub fn require_room_to_grow(count: usize, bytes_each: usize, purpose: &str) -> PyResult<()> {
    require_room(if count.is_multiple_of(GROWTH_STEP) { count * bytes_each } else { 0 }, purpose)
}
