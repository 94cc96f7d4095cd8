//! The extension module `anabranch._native`. It converts, delegates and converts back.
//!
//! Nothing here is public API: its callers are trusted to describe their arrays truthfully.

mod arrays;
mod bound_plan;
mod convert;
mod dispatch;
mod graph;
mod plan;
mod program;
mod script;

use pyo3::prelude::*;

#[pymodule(gil_used = true)]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add("PlanError", module.py().get_type::<graph::PlanError>())?;
    module.add_class::<graph::OpTable>()?;
    module.add_class::<graph::Graph>()?;
    module.add_class::<plan::Plan>()?;
    module.add_class::<bound_plan::BoundPlan>()?;
    module.add_class::<program::Program>()?;
    module.add_class::<dispatch::Dispatcher>()
}
