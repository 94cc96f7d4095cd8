//! Checking a schedule, on arrays whose ids `anabranch.plan` has found to be in range.

use anabranch_core::checker::{
    Access, Buffer, Failure, Footprint, Op, Place, Schedule, Step, check_until,
};
use numpy::{PyReadonlyArray1, PyReadonlyArray2};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::convert::error;
use crate::room;
use crate::signals::interruptibly;

/// The fields of `anabranch.plan._checking.Description`.
#[derive(FromPyObject)]
struct Description<'py> {
    ops: PyReadonlyArray1<'py, u32>,
    lengths: Vec<usize>,
    events: PyReadonlyArray2<'py, u32>,
    edges: PyReadonlyArray2<'py, u32>,
    reads: PyReadonlyArray2<'py, i64>,
    writes: PyReadonlyArray2<'py, i64>,
    pointwise: PyReadonlyArray1<'py, u32>,
    overwrites: PyReadonlyArray2<'py, u32>,
    buffers: PyReadonlyArray2<'py, i64>,
    arenas: Vec<i64>,
}

impl Description<'_> {
    fn schedule(self) -> PyResult<Schedule> {
        let count = self.ops.as_slice()?.len();
        room::require_room(count * room::PIPELINE, "check this schedule")?;
        let mut ops = vec![Op::default(); count];
        for (write, rows) in [(false, &self.reads), (true, &self.writes)] {
            for &[op, buffer, start, stop] in rows.as_slice()?.as_chunks().0 {
                let (buffer, position, footprint) =
                    (buffer as u32, op as u64, Footprint::range(start..stop));
                ops[op as usize].accesses.push(Access { buffer, write, position, footprint });
            }
        }
        self.pointwise.as_slice()?.iter().for_each(|&op| ops[op as usize].pointwise = true);
        let buffers =
            self.buffers.as_slice()?.as_chunks().0.iter().map(|&[bytes, arena, offset]| {
                let place = u32::try_from(arena)
                    .map_or(Place::External, |arena| Place::Arena { arena, offset });
                Buffer { bytes, place }
            });
        Ok(Schedule {
            streams: self.streams()?,
            ops,
            buffers: buffers.collect(),
            must_precede: self
                .edges
                .as_slice()?
                .as_chunks()
                .0
                .iter()
                .map(|&[a, b]| (a, b))
                .collect(),
            overwrites: self.overwrites.as_slice()?.as_chunks().0.iter().copied().collect(),
            arenas: self.arenas,
        })
    }

    /// Each row of `events` is recorded just after its sender, and awaited just before its receiver.
    fn streams(&self) -> PyResult<Vec<Vec<Step>>> {
        let ops = self.ops.as_slice()?;
        let mut around = vec![[Vec::new(), Vec::new()]; ops.len()];
        for (event, &[sender, receiver]) in (0..).zip(self.events.as_slice()?.as_chunks().0) {
            around[receiver as usize][0].push(Step::Wait(event));
            around[sender as usize][1].push(Step::Record(event));
        }
        let mut ops = ops.iter();
        let stream = |&length: &usize| {
            let steps = ops.by_ref().take(length).flat_map(|&op| {
                let [waits, records] = std::mem::take(&mut around[op as usize]);
                waits.into_iter().chain([Step::Op(op)]).chain(records)
            });
            steps.collect()
        };
        Ok(self.lengths.iter().map(stream).collect())
    }
}

/// An `ab.Error` with the details of the failure as attributes.
fn raised(py: Python<'_>, failure: &Failure) -> PyResult<PyErr> {
    use std::slice::from_ref as one;
    let none = &[][..];
    let (kind, ops, buffers, bytes, events) = match failure {
        Failure::Race { ops, buffer, bytes, .. } => {
            ("race", &ops[..], one(buffer), Some(bytes), none)
        }
        Failure::Clash { ops, buffers, bytes, .. } => {
            ("reuse", &ops[..], &buffers[..], Some(bytes), none)
        }
        Failure::Unordered { ops } => ("edge", &ops[..], none, None, none),
        Failure::Deadlock { events } => ("deadlock", none, none, None, &events[..]),
        Failure::OutsideBuffer { op, buffer, bytes } => {
            ("bounds", one(op), one(buffer), Some(bytes), none)
        }
        Failure::OutsideArena { buffer, bytes, .. } => {
            ("bounds", none, one(buffer), Some(bytes), none)
        }
        _ => return Ok(error::<PyValueError>(failure.to_string())),
    };
    let raised = error::<PyValueError>(failure.to_string());
    let value = raised.value(py);
    value.setattr("kind", kind)?;
    value.setattr("bytes", bytes.map(|it| (it.start, it.end)))?;
    for (name, ids) in [("ops", ops), ("buffers", buffers), ("events", events)] {
        value.setattr(name, PyTuple::new(py, ids)?)?;
    }
    Ok(raised)
}

#[pyfunction]
fn check(py: Python<'_>, description: Description) -> PyResult<()> {
    let schedule = description.schedule()?;
    let verdict = interruptibly(py, move |stop| check_until(&schedule, stop))?;
    verdict.or_else(|failure| Err(raised(py, &failure)?))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(check, module)?)
}
