//! The recorder of opaque operations: the Python objects that go with a recording.

mod analysis;
mod buffers;

use std::sync::Arc;

use anabranch_core::limits::MOST_NODES;
use anabranch_core::recorder::{self as core, Hints, Refusal};
use anabranch_core::schedule::Phase;
use pyo3::exceptions::{PyMemoryError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyString, PyTuple};
use pyo3::{PyTraverseError, PyVisit};

use crate::convert::error;
use crate::room;
use analysis::Analysis;
use buffers::{Declared, Span, number_in};

/// Seconds. It keeps sums of costs finite.
const HIGHEST_COST: f64 = 1e9;

type Any<'py> = Bound<'py, PyAny>;

/// It only grows, so the numbers in an earlier analysis stay valid. No method calls into Python
/// while it borrows this mutably: a key's hash, for one, may do anything.
#[pyclass(module = "anabranch._native.recorder")]
struct Recording {
    /// Shared with analyses, which work without the GIL.
    inner: Arc<core::Recording>,
    /// The recorder whose blocks it takes.
    recorder: u64,
    /// The callable and the name of each op.
    ops: Vec<(Py<PyAny>, Option<Py<PyString>>)>,
    /// The buffer of each access. Holding an array keeps its address from being reused.
    buffers: Vec<Py<PyAny>>,
    is_passed: Vec<bool>,
    /// The numbers of keys, and of stream labels.
    keys: Py<PyDict>,
    labels: Py<PyDict>,
}

#[pymethods]
impl Recording {
    #[new]
    fn new(py: Python<'_>, recorder: u64) -> Self {
        Self {
            inner: Arc::default(),
            recorder,
            ops: Vec::new(),
            buffers: Vec::new(),
            is_passed: Vec::new(),
            keys: PyDict::new(py).unbind(),
            labels: PyDict::new(py).unbind(),
        }
    }

    fn __len__(&self) -> usize {
        self.ops.len()
    }

    fn add<'py>(
        slf: &Bound<'py, Self>,
        function: Any<'py>,
        reads: &Any<'py>,
        writes: &Any<'py>,
        name: Option<Any<'py>>,
        cost: Option<Any<'py>>,
        stream: Option<Any<'py>>,
    ) -> PyResult<usize> {
        if !function.is_callable() {
            let kind = function.get_type().name()?;
            return Err(error::<PyTypeError>(format!("an op must be callable, not a {kind}")));
        }
        let name = name.map(|name| name.cast_into::<PyString>()).transpose();
        let name = name.map_err(|_| error::<PyTypeError>("name must be a string"))?;
        let count = slf.borrow().ops.len();
        room::require_room_to_grow(count, room::REWRITE, "add an op")?;
        let mut declared = Self::declared(slf);
        declared.extend(reads, false)?;
        let read_count = declared.regions.len();
        declared.extend(writes, true)?;
        let hints = Hints {
            nanoseconds: cost.as_ref().map(nanoseconds).transpose()?,
            label: stream.map(|label| Self::label(slf, &label)).transpose()?,
            stays_with_caller: declared.touches_device,
            ..Hints::default()
        };

        let mut this = slf.borrow_mut();
        let (reads, writes) = declared.regions.split_at(read_count);
        let added = Arc::make_mut(&mut this.inner).add(reads, writes, hints);
        if added.is_ok() {
            this.ops.push((function.unbind(), name.map(Bound::unbind)));
            for (buffer, is_passed) in declared.buffers.drain(..) {
                this.buffers.push(buffer.unbind());
                this.is_passed.push(is_passed);
            }
        }
        drop(this);
        added.map_err(|refusal| match refusal {
            Refusal::Unwritten(position) => error::<PyValueError>(format!(
                "reads[{position}] is {:?}, which has bytes that are never written before this op",
                declared.buffers[position].0
            )),
            Refusal::TooMany => {
                error::<PyValueError>(format!("a recorder may have at most {MOST_NODES} ops"))
            }
            Refusal::TooLarge => error::<PyMemoryError>("the blocks are too large for any memory"),
        })
    }

    /// States that one op starts work in the background, and that another waits for it.
    fn pair(&mut self, start: usize, wait: usize) {
        let inner = Arc::make_mut(&mut self.inner);
        inner.set_phase(start, Phase::Starts);
        inner.set_phase(wait, Phase::Awaits);
    }

    /// `(callable, name, reads, writes)`.
    fn op<'py>(slf: &Bound<'py, Self>, number: usize) -> PyResult<Bound<'py, PyTuple>> {
        let (py, this) = (slf.py(), slf.borrow());
        let ((function, name), op) = (&this.ops[number], &this.inner.ops()[number]);
        let (function, name) = (function.clone_ref(py), name.as_ref().map(|it| it.clone_ref(py)));
        let [reads, writes] = [&op.reads, &op.writes].map(|accesses| {
            this.buffers[accesses.clone()].iter().map(|it| it.clone_ref(py)).collect::<Vec<_>>()
        });
        // Making a tuple can start a garbage collection, and with it any code.
        drop(this);
        (function, name, PyTuple::new(py, reads)?, PyTuple::new(py, writes)?).into_pyobject(py)
    }

    /// `(number, callable, arguments)` of each op, with `view(block)` in place of each block.
    fn calls<'py>(
        slf: &Bound<'py, Self>,
        numbers: Vec<usize>,
        view: &Any<'py>,
    ) -> PyResult<Bound<'py, PyList>> {
        let py = slf.py();
        let calls = PyList::empty(py);
        for number in numbers {
            py.check_signals()?;
            let this = slf.borrow();
            let function = this.ops[number].0.clone_ref(py);
            let passed = this.inner.ops()[number].accesses().filter(|&it| this.is_passed[it]);
            let mut arguments: Vec<Any> =
                passed.map(|it| this.buffers[it].bind(py).clone()).collect();
            drop(this);
            for block in arguments.iter_mut().filter(|it| it.is_instance_of::<Span>()) {
                *block = view.call1((&*block,))?;
            }
            calls.append((number, function, PyTuple::new(py, arguments)?))?;
        }
        Ok(calls)
    }

    /// The number of the region that a buffer covers, if an op has declared exactly that.
    fn find(slf: &Bound<'_, Self>, buffer: &Any<'_>) -> PyResult<Option<u32>> {
        let mut declared = Self::declared(slf);
        declared.push(buffer.clone(), false)?;
        Ok(slf.borrow().inner.region_number(&declared.regions[0]))
    }

    /// `(buffer, accesses)` of each region. The buffer is the first that was declared for it.
    fn regions(&self, py: Python<'_>) -> Vec<(Py<PyAny>, usize)> {
        let mut regions = Vec::new();
        for (&region, buffer) in self.inner.accesses().iter().zip(&self.buffers) {
            if region as usize == regions.len() {
                regions.push((buffer.clone_ref(py), 0));
            }
            regions[region as usize].1 += 1;
        }
        regions
    }

    /// For each block of a plan, the first part of it that was declared.
    fn blocks(&self, py: Python<'_>) -> Vec<Py<PyAny>> {
        let mut blocks = Vec::new();
        for span in self.buffers.iter().filter_map(|it| it.bind(py).cast::<Span>().ok()) {
            if self.inner.block_number(&span.get().block) == Some(blocks.len() as u32) {
                blocks.push(span.clone().into_any().unbind());
            }
        }
        blocks
    }

    fn analyse(slf: &Bound<'_, Self>) -> PyResult<Analysis> {
        let snapshot = slf.borrow().inner.clone();
        Analysis::of(slf.py(), snapshot)
    }

    // Only its recorder refers to it, so clearing that breaks any cycle.
    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        for (function, name) in &self.ops {
            visit.call(function)?;
            visit.call(name)?;
        }
        self.buffers.iter().try_for_each(|buffer| visit.call(buffer))?;
        [&self.keys, &self.labels].into_iter().try_for_each(|table| visit.call(table))
    }
}

impl Recording {
    fn declared<'py>(slf: &Bound<'py, Self>) -> Declared<'py> {
        let this = slf.borrow();
        Declared::new(this.recorder, this.keys.bind(slf.py()).clone())
    }

    fn label(slf: &Bound<'_, Self>, label: &Any<'_>) -> PyResult<u32> {
        label.hash().map_err(|_| error::<PyTypeError>("stream must be a hashable label"))?;
        let labels = slf.borrow().labels.bind(slf.py()).clone();
        number_in(&labels, label)
    }
}

fn nanoseconds(cost: &Any<'_>) -> PyResult<f64> {
    match cost.extract::<f64>() {
        Ok(seconds) if (0.0..=HIGHEST_COST).contains(&seconds) => Ok(seconds * 1e9),
        Ok(seconds) => Err(error::<PyValueError>(format!(
            "cost must be from 0 to {HIGHEST_COST:e} seconds, not {seconds:?}"
        ))),
        Err(_) => Err(error::<PyTypeError>("cost must be a number of seconds")),
    }
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("MOST_BYTES", core::MOST_BYTES)?;
    module.add_class::<Recording>()?;
    module.add_class::<Analysis>()?;
    module.add_class::<Span>()
}
