//! One compiled form of a function: the tests that admit a call, and the scripts around its Plan.

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use pyo3::{PyTraverseError, PyVisit};
use smallvec::SmallVec;

use crate::arrays;
use crate::bound_plan::{BoundPlan, Workspace};
use crate::script::{Frame, Script, Slot, StepFields};

/// Input arrays that make up one buffer.
#[derive(FromPyObject)]
struct Span {
    /// Each array, and the offset of its first element from the start of the buffer.
    members: Vec<(Slot, usize)>,
    size: usize,
    written: bool,
}

/// What happens between the scripts.
#[derive(FromPyObject)]
enum Work {
    Plan(Py<BoundPlan>),
    /// The first script has run a plan on a GPU, and left the values of its symbols in this slot.
    Symbols(Slot),
}

#[pyclass(frozen, module = "anabranch._native")]
pub struct Program {
    constants: Vec<Py<PyAny>>,
    slots: usize,
    tests: Script,
    spans: Vec<Span>,
    before: Script,
    plan: Option<Work>,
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
        plan: Option<Work>,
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
            plan,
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
        match &self.plan {
            Some(Work::Plan(plan)) => plan.get().run(py, constants, workspace)?,
            Some(Work::Symbols(slot)) => {
                let frame = Frame { slots: &mut workspace.slots, constants, py };
                workspace.symbols = frame.get(*slot).extract()?;
            }
            None => {}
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
                arrays::address_anywhere(frame.get(slot)).map(|at| at.wrapping_sub(offset))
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
