//! Packing lifetimes into an arena, on arrays that `anabranch.plan` has checked and copied.

use std::time::Duration;

use anabranch_core::schedule::pack::{Lifetime, pack_until};
use numpy::{PyArray1, PyReadonlyArray1};
use pyo3::prelude::*;

use crate::room;
use crate::signals::interruptibly;

/// Returns the offsets, the size and the lower bound.
#[pyfunction]
fn pack<'py>(
    py: Python<'py>,
    lower: PyReadonlyArray1<i64>,
    upper: PyReadonlyArray1<i64>,
    sizes: PyReadonlyArray1<i64>,
    alignment: i64,
    time_limit: Option<f64>,
) -> PyResult<(Bound<'py, PyArray1<i64>>, i64, i64)> {
    room::require_room(sizes.as_slice()?.len() * room::REWRITE, "pack these buffers")?;
    let columns = lower.as_slice()?.iter().zip(upper.as_slice()?).zip(sizes.as_slice()?);
    let lifetimes: Vec<Lifetime> =
        columns.map(|((&lower, &upper), &bytes)| Lifetime { lower, upper, bytes }).collect();
    let limit = time_limit.map(|it| Duration::try_from_secs_f64(it).unwrap_or(Duration::MAX));
    let layout = interruptibly(py, |stop| pack_until(&lifetimes, alignment, limit, stop))?
        .expect("only a signal stops it, and that has been raised");
    Ok((PyArray1::from_vec(py, layout.offsets), layout.bytes, layout.lower_bound))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(pack, module)?)
}
