//! Runs a Plan on the objects of a call, and calls back into Python for its host nodes.

use std::env;

use anabranch_core::plan::ARENA_ALIGNMENT;
use anabranch_runtime::executor::{
    ARENA_BASE, Executable, FIRST_EXTERNAL_BASE, KernelCode, Pointer, State, Stop, Tables,
};
use anabranch_runtime::pool::ThreadLimit;
use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::arrays::{self, Layout};
use crate::convert::error;
use crate::plan::Plan;
use crate::room;
use crate::script::{Frame, Slot};

/// The memory of one call. It is reused, so a call in steady state allocates only its results.
#[derive(Default)]
pub struct Workspace {
    pub slots: Vec<Option<Py<PyAny>>>,
    pub state: State,
    /// Their values when the plan ended.
    pub symbols: Vec<i64>,
    /// A NumPy array, so that views handed to the reference engine can keep it alive.
    arena: Option<(Py<PyAny>, usize)>,
}

impl Workspace {
    /// Lets go of the call's objects.
    pub fn clear(&mut self) {
        self.slots.clear();
    }

    fn reserve(&mut self, py: Python<'_>, bytes: usize) -> PyResult<usize> {
        let padded = bytes + ARENA_ALIGNMENT as usize;
        let arena = match self.arena.take().filter(|(_, size)| *size >= padded) {
            Some(arena) => arena,
            None => {
                let array = py
                    .import("numpy")?
                    .call_method1("empty", (padded, "uint8"))
                    .map_err(|cause| arrays::explain_shortage(py, cause, "the arena"))?;
                (array.unbind(), padded)
            }
        };
        let address = arrays::address(self.arena.insert(arena).0.bind(py))?;
        Ok(address.next_multiple_of(ARENA_ALIGNMENT as usize))
    }
}

/// A node on the reference engine: `function(*objects, *arrays)`, its result kept in `target`.
struct HostCall {
    function_and_objects: Vec<Slot>,
    arrays: Vec<(Pointer, Layout)>,
    target: Slot,
    /// The externals that the function returns arrays for, so that its results need no copy.
    results: Vec<usize>,
    /// Results of earlier calls that are dead by now. They can only be freed while holding the GIL.
    releases: Vec<Slot>,
}

/// `(kind, slot, offset)`, and the array if it never changes.
type ExternalFields = ((String, Slot, isize), Option<Py<PyAny>>);

/// `(function and objects, target, number of results, releases)`.
type HostFields = (Vec<Slot>, Slot, usize, Vec<Slot>);

#[derive(Clone, Copy)]
enum Source {
    /// An array, with the offset of the buffer from its first element.
    Array(isize),
    Scalar,
    /// An array that a host call will return.
    Result,
}

/// A Plan with its machine code, its host calls, and the slots that its buffers come from.
#[pyclass(frozen, module = "anabranch._native")]
pub struct BoundPlan {
    executable: Executable,
    /// They outlive the executable, which knows their addresses.
    _constants: Vec<Option<Py<PyAny>>>,
    _code: Vec<Py<PyAny>>,
    threads: ThreadLimit,
    externals: Vec<(Slot, Source)>,
    hosts: Vec<HostCall>,
    arena_bytes: usize,
    symbols: usize,
    /// Raises the error of a failed check, given `(origin, bound, culprit)`.
    fail: Slot,
}

const SCALAR_BYTES: usize = size_of::<[f64; 2]>();

#[pymethods]
impl BoundPlan {
    #[new]
    fn new(
        py: Python<'_>,
        plan: &Plan,
        code: Vec<Py<PyAny>>,
        threads: Option<usize>,
        externals: Vec<ExternalFields>,
        hosts: Vec<HostFields>,
        fail: Slot,
    ) -> PyResult<Self> {
        let hosted = plan.plan.hosted();
        let functions = plan.plan.kernels.as_slice().len() + plan.plan.nests.as_slice().len();
        let expected = (functions, plan.plan.externals.len(), hosted.len());
        assert_eq!((code.len(), externals.len(), hosts.len()), expected);
        let hosts = hosted.into_iter().zip(hosts).map(
            |((body, node, _), (function_and_objects, target, results, releases))| {
                let (passed, returned) = node.outputs.split_at(node.outputs.len() - results);
                let results = returned
                    .iter()
                    .map(|view| Pointer::new(body, &view.into()).base - FIRST_EXTERNAL_BASE)
                    .collect();
                let views = node
                    .input_views()
                    .map(|view| (view, false))
                    .chain(passed.iter().map(|view| (view, true)));
                let arrays = views
                    .map(|(view, writeable)| (Pointer::new(body, &view.into()), view, writeable))
                    .filter(|(pointer, ..)| pointer.base >= ARENA_BASE)
                    .map(|(pointer, view, writeable)| {
                        Ok((pointer, Layout::new(py, view, writeable)?))
                    });
                Ok(HostCall {
                    function_and_objects,
                    arrays: arrays.collect::<PyResult<_>>()?,
                    target,
                    results,
                    releases,
                })
            },
        );
        let (externals, constants): (Vec<_>, Vec<_>) = externals.into_iter().unzip();
        let addresses = constants.iter().zip(&externals).map(|(array, &(_, _, offset))| {
            let address = |array: &Py<PyAny>| {
                Ok(arrays::address(array.bind(py))?.wrapping_add_signed(offset))
            };
            array.as_ref().map(address).transpose()
        });
        let addresses = addresses.collect::<PyResult<Vec<_>>>()?;
        let externals = externals.into_iter().map(|(kind, slot, offset)| match kind.as_str() {
            "scalar" => (slot, Source::Scalar),
            "result" => (slot, Source::Result),
            "input" | "output" => (slot, Source::Array(offset)),
            _ => unreachable!("unknown kind of external"),
        });
        let entry = |it: &Py<PyAny>| {
            let address = it.getattr(py, "address")?.extract(py)?;
            // SAFETY: it is one of the plan's kernels, and stays loaded while its object is kept.
            Ok(unsafe { std::mem::transmute::<usize, KernelCode>(address) })
        };
        let entries = code.iter().map(entry).collect::<PyResult<Vec<_>>>()?;
        let mut executable = Executable::new(&plan.plan, &entries, shuffle_seed()?);
        // SAFETY: the door vouches that these arrays never change, and they are kept here.
        unsafe { executable.pack_weights(&addresses) };
        Ok(Self {
            executable,
            _constants: constants,
            _code: code,
            threads: ThreadLimit::new(threads),
            externals: externals.collect(),
            hosts: hosts.collect::<PyResult<_>>()?,
            arena_bytes: plan.plan.arena_bytes as usize,
            symbols: plan.plan.symbols,
            fail,
        })
    }
}

impl BoundPlan {
    pub fn run(
        &self,
        py: Python<'_>,
        constants: &[Py<PyAny>],
        workspace: &mut Workspace,
    ) -> PyResult<()> {
        let arena =
            workspace.reserve(py, self.arena_bytes + SCALAR_BYTES * self.externals.len())?;
        // A thread's scratch for products may have to come from the reserve.
        room::require_room(0, "run this call")?;
        let Workspace { slots, state, symbols, arena: owner } = workspace;
        let frame = Frame { slots, constants, py };
        state.tables.reset(arena, self.symbols);
        for (position, &(slot, source)) in self.externals.iter().enumerate() {
            state.tables.push_external(match source {
                Source::Result => 0,
                Source::Array(offset) => {
                    arrays::address(frame.get(slot))?.wrapping_add_signed(offset)
                }
                Source::Scalar => {
                    let address = arena + self.arena_bytes + SCALAR_BYTES * position;
                    // SAFETY: room was reserved behind the arena, and the scalar's type was tested.
                    unsafe {
                        (address as *mut [f64; 2]).write(arrays::scalar_bytes(frame.get(slot)))
                    };
                    address
                }
            });
        }

        let host = |number: usize, tables: &Tables| {
            Python::attach(|py| {
                let owner = owner.as_ref().expect("the arena was reserved").0.bind(py);
                self.call_host(
                    &self.hosts[number],
                    &mut Frame { slots, constants, py },
                    owner,
                    tables,
                )
            })
        };
        // SAFETY: the program's tests gave the arrays their traced layouts and overlaps, the frame
        // keeps them alive, and this workspace belongs to this call.
        let run =
            || unsafe { self.executable.run(state, self.threads.get(), host, signal_poller()) };
        match py.detach(run) {
            Ok(()) => {
                symbols.clear();
                symbols.extend(state.tables.symbols());
                Ok(())
            }
            Err(Stop::Caller(error)) => Err(error),
            Err(Stop::Forked) => Err(error::<PyRuntimeError>(
                "the process forked in the middle of this call, and lost the threads that were \
                 running part of it. Use threads=1 for a function that forks",
            )),
            Err(Stop::Failed { check, culprit }) => {
                let frame = Frame { slots, constants, py };
                Err(PyErr::from_value(frame.get(self.fail).call1((
                    check.origin.0,
                    check.bound,
                    culprit,
                ))?))
            }
        }
    }

    fn call_host<'py>(
        &self,
        call: &HostCall,
        frame: &mut Frame<'_, 'py>,
        arena: &Bound<'py, PyAny>,
        tables: &Tables,
    ) -> PyResult<()> {
        for &slot in &call.releases {
            frame.slots[slot as usize] = None;
        }
        let mut arguments: Vec<_> =
            call.function_and_objects[1..].iter().map(|&slot| frame.get(slot).clone()).collect();
        for (pointer, layout) in &call.arrays {
            let external =
                pointer.base.checked_sub(FIRST_EXTERNAL_BASE).map(|index| self.externals[index]);
            let owner = external
                .filter(|(_, source)| !matches!(source, Source::Scalar))
                .map_or(arena, |(slot, _)| frame.get(slot));
            // SAFETY: the view was verified to lie in the buffer that this owner holds.
            arguments.push(unsafe {
                layout.view(owner, tables.resolve(pointer), |it| tables.evaluate(it))?
            });
        }
        let result =
            frame.get(call.function_and_objects[0]).call1(PyTuple::new(frame.py, arguments)?)?;
        for (position, &external) in call.results.iter().enumerate() {
            let array = result.get_item(position)?;
            tables.set_external(external, arrays::address(&array)?);
            frame.set(self.externals[external].0, array);
        }
        frame.set(call.target, result);
        Ok(())
    }
}

/// Runs Python's signal handlers. Only the main thread has any, so another thread finds that out
/// once and then leaves the GIL alone.
fn signal_poller() -> impl FnMut() -> PyResult<()> {
    let mut is_main = None;
    move || {
        if is_main == Some(false) {
            return Ok(());
        }
        let poll = |py: Python<'_>| {
            py.check_signals()?;
            if is_main.is_none() {
                let threading = py.import("threading")?;
                let main = threading.call_method0("main_thread")?.getattr("ident")?;
                is_main = Some(main.eq(threading.call_method0("get_ident")?)?);
            }
            Ok(())
        };
        Python::try_attach(poll).unwrap_or(Ok(()))
    }
}

fn shuffle_seed() -> PyResult<Option<u64>> {
    let parse = |text: std::ffi::OsString| {
        text.to_str().and_then(|text| text.parse().ok()).ok_or_else(|| {
            error::<PyValueError>(format!(
                "ANABRANCH_SHUFFLE must be an integer from 0 to 2**64 - 1, not {text:?}"
            ))
        })
    };
    env::var_os("ANABRANCH_SHUFFLE").filter(|text| !text.is_empty()).map(parse).transpose()
}
