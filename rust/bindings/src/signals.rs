//! Lets long calls answer Ctrl-C.

use std::cell::{Cell, OnceCell};
use std::time::{Duration, Instant};

use pyo3::prelude::*;

/// Taking the GIL can mean a wait, so signals are not looked for more often than this.
const INTERVAL: Duration = Duration::from_millis(50);

/// Runs `work` without the GIL, and tells it to stop when a signal handler raises.
pub fn interruptibly<T: Send>(
    py: Python<'_>,
    work: impl FnOnce(&dyn Fn() -> bool) -> T + Send,
) -> PyResult<T> {
    py.detach(|| {
        let (looked, raised) = (Cell::new(Instant::now()), OnceCell::new());
        let result = work(&|| {
            if raised.get().is_none() && looked.get().elapsed() >= INTERVAL {
                if let Err(error) = Python::attach(|py| py.check_signals()) {
                    raised.get_or_init(|| error);
                }
                looked.set(Instant::now());
            }
            raised.get().is_some()
        });
        raised.into_inner().map_or(Ok(result), Err)
    })
}
