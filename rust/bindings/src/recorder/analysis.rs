//! The edges and the plans of a recording as it was at one moment.

use std::sync::Arc;

use anabranch_core::recorder::{self as core, Hazard, Kind, Mode, Options};
use anabranch_core::schedule::{Failure, Streams};
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use super::buffers::Span;
use crate::convert::error;
use crate::room;
use crate::signals::interruptibly;

#[pyclass(frozen, module = "anabranch._native.recorder")]
pub struct Analysis {
    recording: Arc<core::Recording>,
    inner: core::Analysis,
}

impl Analysis {
    pub fn of(py: Python<'_>, recording: Arc<core::Recording>) -> PyResult<Self> {
        room::require_room(recording.ops().len() * room::REWRITE, "analyse these ops")?;
        let inner = interruptibly(py, |stop| core::analyse(&recording, stop))?;
        Ok(Self { recording, inner: inner.expect("it stops only for an exception") })
    }
}

#[pymethods]
impl Analysis {
    fn __len__(&self) -> usize {
        self.recording.ops().len()
    }

    /// `(source, target, region, hazard)`.
    fn edges(&self) -> Vec<(u32, u32, Option<u32>, &'static str)> {
        let name = |hazard| match hazard {
            Hazard::ReadAfterWrite => "read after write",
            Hazard::WriteAfterRead => "write after read",
            Hazard::WriteAfterWrite => "write after write",
            Hazard::Barrier => "barrier",
        };
        self.inner
            .edges
            .iter()
            .map(|it| (it.source, it.target, it.region, name(it.hazard)))
            .collect()
    }

    fn successors(&self, op: u32) -> &[u32] {
        self.inner.successors.successors(op)
    }

    fn predecessor_counts(&self) -> Vec<u32> {
        self.inner.successors.in_degrees()
    }

    fn kinds(&self) -> Vec<&'static str> {
        let name = |kind: &Kind| match kind {
            Kind::Input => "input",
            Kind::Parameter => "parameter",
            Kind::Intermediate => "intermediate",
            Kind::End => "end",
        };
        self.inner.kinds.iter().map(name).collect()
    }

    fn has_written(&self, block: &Span) -> bool {
        self.recording.is_written(&block.region())
    }

    fn leaves(&self) -> &[u32] {
        &self.inner.leaves
    }

    /// `(plan, None)`, or `(None, (bytes needed, live blocks))`. No `streams` means "auto".
    fn plan<'py>(
        &self,
        py: Python<'py>,
        serial: bool,
        streams: Option<usize>,
        memory: Option<i64>,
        check: bool,
        captured: bool,
    ) -> PyResult<Bound<'py, PyTuple>> {
        room::require_room(self.recording.ops().len() * room::PIPELINE, "plan these ops")?;
        let streams = streams.map_or(Streams::Auto, Streams::AtMost);
        let options = Options {
            mode: if serial { Mode::Serial } else { Mode::Graph(streams) },
            threads: std::thread::available_parallelism().map_or(1, usize::from),
            memory,
            captured,
        };
        let planned =
            interruptibly(py, |stop| core::plan(&self.recording, &self.inner, &options, stop));
        let plan = match planned? {
            Ok(plan) => plan,
            Err(Failure::OverLimit(over)) => {
                return (py.None(), (over.needed, over.live)).into_pyobject(py);
            }
            Err(_) => unreachable!("edges lead upwards, and it stops only for an exception"),
        };
        if check {
            interruptibly(py, |stop| core::check(&self.recording, &plan, stop))?.map_err(|it| {
                error::<PyRuntimeError>(format!("a fault in anabranch made an unsafe plan: {it}"))
            })?;
        }
        let arenas: Vec<_> =
            plan.arenas.iter().map(|(device, it)| (*device, it.bytes, it.lower_bound)).collect();
        let fields =
            (plan.order, plan.streams, plan.events, plan.offsets, arenas, plan.freed_after);
        (fields, py.None()).into_pyobject(py)
    }
}
