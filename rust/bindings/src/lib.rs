//! The extension module `anabranch._native`. It converts, delegates and converts back.
//!
//! Nothing here is public API: its callers are trusted to describe their arrays truthfully.

mod algorithms;
#[cfg(target_os = "linux")]
mod allocator;
mod arrays;
mod bound_plan;
mod checker;
mod contraction;
mod convert;
mod device_arrays;
mod dispatch;
mod dump;
mod graph;
mod limits;
mod model;
mod ops;
mod packing;
mod plan;
mod plan_data;
mod program;
mod recorder;
#[cfg(target_os = "linux")]
mod reserve;
mod room;
mod script;
mod signals;

use pyo3::prelude::*;

#[pyfunction]
fn default_threads() -> usize {
    anabranch_runtime::pool::default_threads()
}

#[pymodule(gil_used = true)]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add("PlanError", module.py().get_type::<graph::PlanError>())?;
    module.add("WrongGuessError", module.py().get_type::<dispatch::WrongGuessError>())?;

    module.add_class::<graph::Graph>()?;
    module.add_function(wrap_pyfunction!(default_threads, module)?)?;
    module.add_function(wrap_pyfunction!(room::require_room, module)?)?;
    module.add_class::<plan::Outline>()?;
    module.add_class::<plan::Plan>()?;
    module.add_class::<bound_plan::BoundPlan>()?;
    module.add_class::<program::Program>()?;
    module.add_class::<dispatch::Dispatcher>()?;
    add_submodule(module, "algorithms", algorithms::register)?;
    add_submodule(module, "checker", checker::register)?;
    add_submodule(module, "contraction", contraction::register)?;
    add_submodule(module, "limits", limits::register)?;
    add_submodule(module, "model", model::register)?;
    add_submodule(module, "ops", ops::register)?;
    add_submodule(module, "packing", packing::register)?;
    add_submodule(module, "partition", model::partition::register)?;
    add_submodule(module, "recorder", recorder::register)?;
    add_submodule(module, "scopes", model::scopes::register)
}

fn add_submodule(
    parent: &Bound<'_, PyModule>,
    name: &str,
    register: fn(&Bound<'_, PyModule>) -> PyResult<()>,
) -> PyResult<()> {
    let path = format!("anabranch._native.{name}");
    let module = PyModule::new(parent.py(), &path)?;
    register(&module)?;
    // The import system cannot find a module inside an extension by itself.
    parent.py().import("sys")?.getattr("modules")?.set_item(path, &module)?;
    parent.add(name, module)
}
