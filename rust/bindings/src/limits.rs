//! The limits, for the doors that are written in Python.

use anabranch_core::limits;
use pyo3::prelude::*;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    macro_rules! export {
        ($($name:ident),*) => { $(module.add(stringify!($name), limits::$name)?;)* };
    }
    export!(MOST_NODES, MOST_EDGES, MOST_COMPILED_NODES, MOST_OUTPUTS, MOST_AXES, MOST_NESTING);
    export!(MOST_TRACED_OPERATIONS, MOST_TRACED_NODES, MOST_TRACED_ITEMS);
    export!(MOST_OPEN_ENDED_OPERATIONS);
    Ok(())
}
