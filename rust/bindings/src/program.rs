//! One compiled form of a function: the tests that admit a call, and how to run it.

use anabranch_core::plan::ARENA_ALIGNMENT;
use anabranch_runtime::executor::{
    ARENA_BASE, Executable, FIRST_EXTERNAL_BASE, KernelCode, Pointer, Stop,
};
use anabranch_runtime::pool;
use numpy::PyArray1;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use pyo3::{PyTraverseError, PyVisit};
use smallvec::SmallVec;

use crate::arrays::{self, Layout};
use crate::plan::Plan;
use crate::script::{Frame, Script, Slot, StepFields};

/// The memory of one call. It is reused, so a call in steady state allocates only its results.
#[derive(Default)]
pub struct Workspace {
    slots: Vec<Option<Py<PyAny>>>,
    bases: Vec<usize>,
    symbols: Vec<i64>,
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
                let array = py.import("numpy")?.call_method1("empty", (padded, "uint8"))?;
                (array.cast_into::<PyArray1<u8>>()?.into_any().unbind(), padded)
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
}

/// A Plan with its machine code, its host calls, and the slots that its buffers come from.
#[pyclass(frozen, module = "anabranch._native")]
pub struct Engine {
    executable: Executable,
    /// An array and the offset of the buffer from its first element, or a scalar.
    externals: Vec<(Slot, Option<isize>)>,
    hosts: Vec<HostCall>,
    arena_bytes: usize,
    symbols: usize,
    /// Raises the error of a failed check, given `(origin, bound, culprit)`.
    fail: Slot,
}

const SCALAR_BYTES: usize = size_of::<[f64; 2]>();

#[pymethods]
impl Engine {
    #[new]
    fn new(
        py: Python<'_>,
        plan: &Plan,
        code: Vec<usize>,
        threads: Option<usize>,
        externals: Vec<(Slot, Option<isize>)>,
        hosts: Vec<(Vec<Slot>, Slot)>,
        fail: Slot,
    ) -> PyResult<Self> {
        let hosts = plan.hosted().zip(hosts).map(|((node, _), (function_and_objects, target))| {
            let views = node
                .input_views()
                .map(|view| (view, false))
                .chain(node.outputs.iter().map(|view| (view, true)));
            let arrays = views
                .map(|(view, writeable)| (Pointer::new(&plan.plan, &view.into()), view, writeable))
                .filter(|(pointer, ..)| pointer.base >= ARENA_BASE)
                .map(|(pointer, view, writeable)| {
                    Ok((
                        pointer,
                        Layout::new(py, view.dtype, &view.shape(), &view.strides(), writeable)?,
                    ))
                });
            Ok(HostCall { function_and_objects, arrays: arrays.collect::<PyResult<_>>()?, target })
        });
        // SAFETY: these are the addresses of the plan's kernels, which stay loaded for good.
        let code: Vec<_> = code
            .iter()
            .map(|&at| unsafe { std::mem::transmute::<usize, KernelCode>(at) })
            .collect();
        Ok(Self {
            executable: Executable::new(
                &plan.plan,
                &code,
                threads.unwrap_or_else(pool::available_threads),
            ),
            externals,
            hosts: hosts.collect::<PyResult<_>>()?,
            arena_bytes: plan.plan.arena_bytes as usize,
            symbols: plan.plan.symbols,
            fail,
        })
    }
}

impl Engine {
    fn run(
        &self,
        py: Python<'_>,
        constants: &[Py<PyAny>],
        workspace: &mut Workspace,
    ) -> PyResult<()> {
        let arena =
            workspace.reserve(py, self.arena_bytes + SCALAR_BYTES * self.externals.len())?;
        let Workspace { slots, bases, symbols, arena: owner } = workspace;
        let frame = Frame { slots, constants, py };
        bases.clear();
        bases.extend([0, arena]);
        for (position, &(slot, offset)) in self.externals.iter().enumerate() {
            bases.push(match offset {
                Some(offset) => arrays::address(frame.get(slot))?.wrapping_add_signed(offset),
                None => {
                    let address = arena + self.arena_bytes + SCALAR_BYTES * position;
                    // SAFETY: room was reserved behind the arena, and the scalar's type was tested.
                    unsafe {
                        (address as *mut [f64; 2]).write(arrays::scalar_bytes(frame.get(slot)))
                    };
                    address
                }
            });
        }
        symbols.resize(self.symbols, 0);

        let host = |number: usize, symbols: &[i64]| {
            Python::attach(|py| {
                let owner = owner.as_ref().expect("the arena was reserved").0.bind(py);
                self.call_host(
                    &self.hosts[number],
                    &mut Frame { slots, constants, py },
                    owner,
                    bases,
                    symbols,
                )
            })
        };
        // SAFETY: the program's tests gave the arrays their traced layouts and overlaps, the frame
        // keeps them alive, and this workspace belongs to this call.
        match py.detach(|| unsafe { self.executable.run(bases, symbols, host) }) {
            Ok(()) => Ok(()),
            Err(Stop::Host(error)) => Err(error),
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
        bases: &[usize],
        symbols: &[i64],
    ) -> PyResult<()> {
        let mut arguments: Vec<_> =
            call.function_and_objects[1..].iter().map(|&slot| frame.get(slot).clone()).collect();
        for (pointer, layout) in &call.arrays {
            let external =
                pointer.base.checked_sub(FIRST_EXTERNAL_BASE).map(|index| self.externals[index]);
            let owner = external
                .filter(|(_, offset)| offset.is_some())
                .map_or(arena, |(slot, _)| frame.get(slot));
            // SAFETY: the view was verified to lie in the buffer that this owner holds.
            arguments.push(unsafe { layout.view(owner, pointer.resolve(bases, symbols))? });
        }
        let result =
            frame.get(call.function_and_objects[0]).call1(PyTuple::new(frame.py, arguments)?)?;
        frame.set(call.target, result);
        Ok(())
    }
}

/// Input arrays that make up one buffer.
#[derive(FromPyObject)]
struct Span {
    /// Each array, and the offset of its first element from the start of the buffer.
    members: Vec<(Slot, usize)>,
    size: usize,
    written: bool,
}

#[pyclass(frozen, module = "anabranch._native")]
pub struct Program {
    constants: Vec<Py<PyAny>>,
    slots: usize,
    tests: Script,
    spans: Vec<Span>,
    before: Script,
    engine: Option<Py<Engine>>,
    after: Script,
    result: Slot,
    /// Whatever the Python side keeps with the program.
    #[pyo3(get)]
    notes: Py<PyAny>,
}

#[pymethods]
impl Program {
    #[new]
    fn new(
        constants: Vec<Py<PyAny>>,
        slots: usize,
        scripts: [Vec<StepFields<'_>>; 3],
        spans: Vec<Span>,
        engine: Option<Py<Engine>>,
        result: Slot,
        notes: Py<PyAny>,
    ) -> PyResult<Self> {
        let [tests, before, after] = scripts.map(Script::new);
        Ok(Self {
            constants,
            slots,
            tests: tests?,
            spans,
            before: before?,
            engine,
            after: after?,
            result,
            notes,
        })
    }

    /// `None` if the program fits the call; else the test that fails, or -1 for the overlaps.
    fn misfit(
        &self,
        args: &Bound<'_, PyTuple>,
        kwargs: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<Option<isize>> {
        self.admit(&mut Workspace::default(), args, kwargs)
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        self.constants.iter().chain([&self.notes]).try_for_each(|object| visit.call(object))
    }
}

impl Program {
    /// Like `misfit`, and leaves the call's inputs in the workspace.
    pub fn admit(
        &self,
        workspace: &mut Workspace,
        args: &Bound<'_, PyTuple>,
        kwargs: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<Option<isize>> {
        let py = args.py();
        workspace.slots.resize_with(self.slots, || None);
        let mut frame = Frame { slots: &mut workspace.slots, constants: &self.constants, py };
        frame.set(0, args.clone().into_any());
        frame.set(
            1,
            kwargs
                .filter(|kwargs| !kwargs.is_empty())
                .map_or(py.None().into_bound(py), |it| it.clone().into_any()),
        );
        match self.tests.first_failure(&mut frame)? {
            Some(position) => Ok(Some(position as isize)),
            None => Ok((!self.overlaps_as_traced(&frame)?).then_some(-1)),
        }
    }

    /// Runs the call that was admitted into the workspace.
    pub fn run<'py>(
        &self,
        py: Python<'py>,
        workspace: &mut Workspace,
    ) -> PyResult<Bound<'py, PyAny>> {
        let constants = &self.constants;
        self.before.run(&mut Frame { slots: &mut workspace.slots, constants, py }, &[])?;
        if let Some(engine) = &self.engine {
            engine.get().run(py, constants, workspace)?;
        }
        let mut frame = Frame { slots: &mut workspace.slots, constants, py };
        self.after.run(&mut frame, &workspace.symbols)?;
        Ok(frame.get(self.result).clone())
    }

    /// Whether each span's arrays lie as they did, and no written span meets another.
    fn overlaps_as_traced(&self, frame: &Frame) -> PyResult<bool> {
        let mut extents: SmallVec<[(usize, usize, bool); 64]> = SmallVec::new();
        for span in &self.spans {
            let start = |&(slot, offset): &(Slot, usize)| {
                arrays::address(frame.get(slot)).map(|at| at.wrapping_sub(offset))
            };
            let first = start(&span.members[0])?;
            for member in &span.members[1..] {
                if start(member)? != first {
                    return Ok(false);
                }
            }
            extents.push((first, first + span.size, span.written));
        }
        extents.sort_unstable();
        let (mut end, mut written_end) = (0, 0);
        Ok(extents.into_iter().all(|(start, stop, written)| {
            let clear = start >= if written { end } else { written_end };
            end = end.max(stop);
            written_end = if written { stop } else { written_end };
            clear
        }))
    }
}
