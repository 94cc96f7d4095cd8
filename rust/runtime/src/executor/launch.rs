//! Calls one generated kernel, whole or as tasks on the pool.

use std::mem::MaybeUninit;
use std::sync::{Mutex, PoisonError};

use anabranch_core::ir::Id;
use anabranch_core::plan::{self, Body, Check};

use super::tables::{Pointer, Tables};
use crate::pool::{Seat, Stopped};

/// The calling convention that `anabranch_core::kernel` describes.
pub type KernelCode = unsafe extern "C" fn(
    pointers: *const usize,
    extents: *const i64,
    words: *const i64,
    culprit: *mut i64,
) -> i64;

/// Addresses that fit on the stack. Only freak kernels have more.
const STACK_ADDRESSES: usize = 256;

/// Why a stream ends early.
pub enum Halt {
    /// A check of its own, with the culprit.
    Failed(Check, i64),
    Stopped,
}

impl From<Stopped> for Halt {
    fn from(_: Stopped) -> Self {
        Self::Stopped
    }
}

type Outcome = Result<(), Halt>;

pub struct Launch {
    code: KernelCode,
    pointers: Vec<Pointer>,
    extents: Vec<i64>,
    words: Vec<i64>,
    checks: Vec<Check>,
    split: Option<Box<Split>>,
}

struct Split {
    /// The extents of every task but the last, then those of the last.
    extents: [Vec<i64>; 2],
    tasks: usize,
    steps: Vec<i64>,
    combine: Option<Launch>,
}

impl Launch {
    pub fn new(body: &Body, launch: &plan::Launch, code: &[KernelCode]) -> Self {
        let split = launch.split.as_ref().map(|split| {
            let remainder = launch.extents[split.level] - split.chunk * (split.tasks as i64 - 1);
            let extents = [split.chunk, remainder].map(|extent| {
                let mut extents = launch.extents.clone();
                extents[split.level] = extent;
                extents
            });
            let combine = split.combine.as_ref().map(|combine| Self::new(body, combine, code));
            Box::new(Split { extents, tasks: split.tasks, steps: split.steps.clone(), combine })
        });
        Self {
            code: code[launch.kernel.index()],
            pointers: launch.pointers.iter().map(|address| Pointer::new(body, address)).collect(),
            extents: launch.extents.clone(),
            words: launch.words.clone(),
            checks: launch.checks.clone(),
            split,
        }
    }

    pub fn points(&self) -> i64 {
        self.extents.iter().fold(1, |points, &extent| points.saturating_mul(extent))
    }

    /// # Safety
    ///
    /// As for `Executable::run`.
    #[inline]
    pub unsafe fn run(&self, tables: &Tables, seat: &Seat) -> Outcome {
        let addresses = self.pointers.iter().map(|pointer| tables.resolve(pointer));
        // SAFETY: the caller vouches for the memory.
        unsafe {
            match &self.split {
                None => self.call(addresses, &self.extents),
                Some(split) => self.run_tasks(split, tables, seat),
            }
        }
    }

    #[inline(never)]
    unsafe fn run_tasks(&self, split: &Split, tables: &Tables, seat: &Seat) -> Outcome {
        // The earliest task's failure is the one reported, whichever thread meets one first.
        let failure = Mutex::new((usize::MAX, Ok(())));
        seat.run(seat.threads(), split.tasks, &|task| {
            let addresses = self.pointers.iter().zip(&split.steps).map(|(pointer, &step)| {
                tables.resolve(pointer).wrapping_add_signed(step as isize * task as isize)
            });
            // SAFETY: as for `run`; the planner cuts only loops whose iterations write apart.
            let outcome = unsafe {
                self.call(addresses, &split.extents[usize::from(task + 1 == split.tasks)])
            };
            if outcome.is_err() {
                let mut earliest = failure.lock().unwrap_or_else(PoisonError::into_inner);
                if task < earliest.0 {
                    *earliest = (task, outcome);
                }
            }
        })?;
        failure.into_inner().unwrap_or_else(PoisonError::into_inner).1?;
        // SAFETY: as for `run`.
        split.combine.as_ref().map_or(Ok(()), |combine| unsafe { combine.run(tables, seat) })
    }

    #[inline]
    unsafe fn call(
        &self,
        addresses: impl ExactSizeIterator<Item = usize>,
        extents: &[i64],
    ) -> Outcome {
        // Left uninitialised: a `SmallVec` of this size doubles the cost of a launch.
        let mut stack = [MaybeUninit::uninit(); STACK_ADDRESSES];
        let mut heap = Vec::new();
        let table = match stack.get_mut(..addresses.len()) {
            Some(table) => table,
            None => {
                heap.reserve(addresses.len());
                heap.spare_capacity_mut()
            }
        };
        for (entry, address) in table.iter_mut().zip(addresses) {
            entry.write(address);
        }
        let mut culprit = 0;
        // SAFETY: the tables are filled to the lengths that the kernel was generated for.
        match unsafe {
            (self.code)(table.as_ptr().cast(), extents.as_ptr(), self.words.as_ptr(), &mut culprit)
        } {
            0 => Ok(()),
            status => Err(Halt::Failed(self.checks[status as usize - 1], culprit)),
        }
    }
}
