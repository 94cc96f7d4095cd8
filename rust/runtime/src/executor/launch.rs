//! Calls one generated kernel, whole or as tasks on the pool.

use std::mem::MaybeUninit;
use std::sync::{Mutex, PoisonError};

use anabranch_core::ir::{Expr, Id};
use anabranch_core::plan::{self, Body, Check};
use smallvec::SmallVec;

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

type Extents = SmallVec<[i64; 8]>;

/// Machine code, with the arguments that never change.
pub struct Kernel {
    code: KernelCode,
    pub words: Vec<i64>,
    checks: Vec<Check>,
}

pub struct Launch {
    kernel: Kernel,
    pointers: Vec<Pointer>,
    /// Each extent, or its bound if it varies.
    extents: Vec<i64>,
    varying: Option<Box<Varying>>,
    split: Option<Box<Split>>,
}

struct Varying {
    extents: Vec<Expr>,
    if_empty: Option<Launch>,
}

struct Split {
    level: usize,
    chunk: i64,
    worthwhile: i64,
    steps: Vec<i64>,
    combine: Option<Launch>,
}

impl Launch {
    pub fn new(body: &Body, launch: &plan::Launch, code: &[KernelCode]) -> Self {
        let part = |launch: &Option<Box<_>>| launch.as_deref().map(|it| Self::new(body, it, code));
        let varies = launch.extents.iter().any(|extent| extent.as_constant().is_none());
        let split = launch.split.as_ref().map(|split| Split {
            level: split.level,
            chunk: split.chunk,
            worthwhile: if varies { split.worthwhile } else { 0 },
            steps: split.steps.clone(),
            combine: part(&split.combine),
        });
        let varying =
            || Varying { extents: launch.extents.clone(), if_empty: part(&launch.if_empty) };
        Self {
            kernel: Kernel::new(launch, code),
            pointers: launch.pointers.iter().map(|address| Pointer::new(body, address)).collect(),
            extents: launch.most.clone(),
            varying: varies.then(varying).map(Box::new),
            split: split.map(Box::new),
        }
    }

    /// The points of its loops, if they are known before the run.
    pub fn points(&self) -> i64 {
        if self.varying.is_some() { 0 } else { points(self.extents.iter().copied()) }
    }

    /// Returns the points that `points` does not count.
    ///
    /// # Safety
    ///
    /// As for `Executable::run`.
    #[inline]
    pub unsafe fn run(&self, tables: &Tables, seat: &Seat) -> Result<i64, Halt> {
        // SAFETY: the caller vouches for the memory.
        unsafe {
            match &self.varying {
                None => self.run_over(&self.extents, tables, seat).map(|()| 0),
                Some(varying) => self.run_varying(varying, tables, seat),
            }
        }
    }

    #[inline(never)]
    unsafe fn run_varying(
        &self,
        varying: &Varying,
        tables: &Tables,
        seat: &Seat,
    ) -> Result<i64, Halt> {
        let extents: Extents = varying.extents.iter().map(|it| tables.evaluate(it)).collect();
        // SAFETY: as for `run`.
        unsafe {
            match (points(extents.iter().copied()), &varying.if_empty) {
                (0, None) => Ok(0),
                (0, Some(fill)) => Ok(fill.run(tables, seat)? + fill.points()),
                (points, _) => self.run_over(&extents, tables, seat).map(|()| points),
            }
        }
    }

    #[inline]
    unsafe fn run_over(&self, extents: &[i64], tables: &Tables, seat: &Seat) -> Outcome {
        let addresses = self.pointers.iter().map(|pointer| tables.resolve(pointer));
        // SAFETY: as for `run`.
        unsafe {
            match &self.split {
                None => self.kernel.call(addresses, extents),
                Some(split) => self.run_tasks(split, extents, tables, seat),
            }
        }
    }

    #[inline(never)]
    unsafe fn run_tasks(
        &self,
        split: &Split,
        whole: &[i64],
        tables: &Tables,
        seat: &Seat,
    ) -> Outcome {
        let Split { level, chunk, .. } = *split;
        let tasks = (whole[level] + chunk - 1) / chunk;
        let run_task = |task: i64| {
            let addresses = self.pointers.iter().zip(&split.steps).map(|(pointer, &step)| {
                tables.resolve(pointer).wrapping_add_signed((step * task) as isize)
            });
            let mut extents = Extents::from_slice(whole);
            extents[level] = chunk.min(whole[level] - chunk * task);
            // SAFETY: as for `run`; the planner cuts only loops whose iterations write apart.
            unsafe { self.kernel.call(addresses, &extents) }
        };
        if tasks == 1 || points(whole.iter().copied()) < split.worthwhile {
            (0..tasks).try_for_each(run_task)?;
        } else {
            share(seat, tasks as usize, |task| run_task(task as i64))?;
        }
        // SAFETY: as for `run`.
        split.combine.as_ref().map_or(Ok(()), |it| unsafe { it.run(tables, seat) }.map(drop))
    }
}

impl Kernel {
    pub fn new(launch: &plan::Launch, code: &[KernelCode]) -> Self {
        let code = code[launch.kernel.index()];
        Self { code, words: launch.words.clone(), checks: launch.checks.clone() }
    }

    /// # Safety
    ///
    /// There is an address for each of its pointers and a positive extent for each of its loops,
    /// and all that these reach is its own to read or write.
    #[inline]
    pub unsafe fn call(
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

pub fn points(extents: impl IntoIterator<Item = i64>) -> i64 {
    extents.into_iter().fold(1, i64::saturating_mul)
}

/// The earliest task's failure is the one reported, whichever thread meets one first.
fn share(seat: &Seat, tasks: usize, run: impl Fn(usize) -> Outcome + Sync) -> Outcome {
    let failure = Mutex::new((usize::MAX, Ok(())));
    seat.run(seat.threads(), tasks, &|task| {
        let outcome = run(task);
        if outcome.is_err() {
            let mut earliest = failure.lock().unwrap_or_else(PoisonError::into_inner);
            if task < earliest.0 {
                *earliest = (task, outcome);
            }
        }
    })?;
    failure.into_inner().unwrap_or_else(PoisonError::into_inner).1
}
