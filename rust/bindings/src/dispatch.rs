//! The call path of a jitted function: find the program that fits, and run it.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anabranch_runtime::executor::{Timer, Times};
use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyTuple};
use pyo3::{PyTraverseError, PyVisit};

use crate::bound_plan::Workspace;
use crate::program::Program;

pyo3::create_exception!(
    anabranch._native,
    WrongGuessError,
    PyException,
    "A run has found that its plan rests on a wrong guess about the data, and has been undone."
);

/// A subclass supplies `_miss(args, kwargs)`, which returns a program that fits the call, and
/// `_stop_guessing(reason)`, which drops the programs that can raise a [`WrongGuessError`].
#[pyclass(frozen, subclass, module = "anabranch._native")]
pub struct Dispatcher {
    /// The most recently used comes first.
    #[pyo3(get, name = "_programs")]
    programs: Py<PyList>,
    hits: AtomicU64,
    /// One per concurrent call, shared by all programs. The lock is never held across Python code.
    idle: Mutex<Vec<Workspace>>,
}

#[pymethods]
impl Dispatcher {
    #[new]
    #[pyo3(signature = (*_args, **_kwargs))]
    fn new(
        py: Python<'_>,
        _args: &Bound<'_, PyTuple>,
        _kwargs: Option<&Bound<'_, PyDict>>,
    ) -> Self {
        Self {
            programs: PyList::empty(py).unbind(),
            hits: AtomicU64::new(0),
            idle: Mutex::default(),
        }
    }

    #[pyo3(signature = (*args, **kwargs))]
    fn __call__<'py>(
        slf: &Bound<'py, Self>,
        args: &Bound<'py, PyTuple>,
        kwargs: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let mut workspace = slf.get().idle().pop().unwrap_or_default();
        let result = Self::run(slf, &mut workspace, args, kwargs, false).map(|(result, _)| result);
        workspace.clear();
        slf.get().idle().push(workspace);
        result
    }

    /// A call that gives its result, the program that ran, and the totals and spans
    /// of its instructions.
    #[expect(clippy::type_complexity, reason = "they are the fields of `Times`")]
    fn _timed<'py>(
        slf: &Bound<'py, Self>,
        args: &Bound<'py, PyTuple>,
        kwargs: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<(Bound<'py, PyAny>, Bound<'py, Program>, Vec<(u64, f64)>, Vec<(u32, f64, f64)>)>
    {
        let mut workspace = slf.get().idle().pop().unwrap_or_default();
        let (result, program) = Self::run(slf, &mut workspace, args, kwargs, true)?;
        let Times { totals, spans } =
            workspace.state.timer.take().map(Timer::into_times).unwrap_or_default();
        workspace.clear();
        slf.get().idle().push(workspace);
        Ok((result, program, totals, spans))
    }

    #[getter]
    fn _hits(&self) -> u64 {
        self.hits.load(Ordering::Relaxed)
    }

    #[setter(_hits)]
    fn set_hits(&self, hits: u64) {
        self.hits.store(hits, Ordering::Relaxed);
    }

    fn _free_arenas(&self) {
        let _freed_after_unlocking = std::mem::take(&mut *self.idle());
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.programs)
    }
}

impl Dispatcher {
    fn idle(&self) -> MutexGuard<'_, Vec<Workspace>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The result of a call, and the program that gave it.
    fn run<'py>(
        slf: &Bound<'py, Self>,
        workspace: &mut Workspace,
        args: &Bound<'py, PyTuple>,
        kwargs: Option<&Bound<'py, PyDict>>,
        is_timed: bool,
    ) -> PyResult<(Bound<'py, PyAny>, Bound<'py, Program>)> {
        loop {
            let program = Self::select(slf, workspace, args, kwargs)?;
            if is_timed {
                workspace.state.timer = Some(Timer::default());
            }
            match program.get().run(slf.py(), workspace) {
                Err(error) if error.is_instance_of::<WrongGuessError>(slf.py()) => {
                    workspace.clear();
                    slf.call_method1("_stop_guessing", (error.value(slf.py()).str()?,))?;
                }
                outcome => return Ok((outcome?, program)),
            }
        }
    }

    fn select<'py>(
        slf: &Bound<'py, Self>,
        workspace: &mut Workspace,
        args: &Bound<'py, PyTuple>,
        kwargs: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, Program>> {
        let programs = slf.get().programs.bind(slf.py());
        for (position, program) in programs.iter().enumerate() {
            let program = program.cast_into::<Program>()?;
            if program.get().admit(workspace, args, kwargs)?.is_none() {
                // Another thread may have changed the list while a test ran Python code.
                if position > 0 && programs.get_item(position).is_ok_and(|found| found.is(&program))
                {
                    programs.del_item(position)?;
                    programs.insert(0, &program)?;
                }
                slf.get().hits.fetch_add(1, Ordering::Relaxed);
                return Ok(program);
            }
        }
        loop {
            // A fresh program misfits only if another thread has rebound one of its inputs since.
            let program = slf.call_method1("_miss", (args, kwargs))?.cast_into::<Program>()?;
            if program.get().admit(workspace, args, kwargs)?.is_none() {
                return Ok(program);
            }
        }
    }
}
