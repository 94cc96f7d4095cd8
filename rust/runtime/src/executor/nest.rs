//! Calls the kernel of a whole loop, on one thread or with its iterations shared out.

use std::cell::Cell;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Mutex, PoisonError};

use anabranch_core::ir::Expr;
use anabranch_core::plan::nest::STOPPED;
use anabranch_core::plan::{Body, Check, NestLaunch, Sharing};
use smallvec::SmallVec;

use super::launch::{Halt, KernelCode};
use super::tables::{Pointer, Tables};
use crate::pool::Seat;

/// Work, in additions, below which a task does not repay being handed to another thread.
const TASK_WORK: i64 = 50_000;

thread_local! {
    /// Whom a task asks whether to go on. A task does not know which thread has taken it, and only
    /// the calling thread can look for signals.
    static WATCHER: Cell<Option<NonNull<Seat<'static>>>> = const { Cell::new(None) };
}

/// Runs `work`, and has the tasks of nests that this thread takes meanwhile ask `seat`.
pub fn watched_by<T>(seat: &Seat, work: impl FnOnce() -> T) -> T {
    struct Restore(Option<NonNull<Seat<'static>>>);
    impl Drop for Restore {
        fn drop(&mut self) {
            WATCHER.set(self.0);
        }
    }
    let _restore = Restore(WATCHER.replace(Some(NonNull::from(seat).cast())));
    work()
}

fn watcher_agrees() -> bool {
    // SAFETY: the pointer is set only while `watched_by` borrows the seat, on this same thread.
    WATCHER.get().is_none_or(|seat| unsafe { seat.as_ref() }.carry_on().is_ok())
}

/// Starts as `anabranch_core::nest` describes.
#[repr(C)]
struct Context<'a> {
    culprit: i64,
    go_on: extern "C" fn(&Context) -> bool,
    ask: &'a dyn Fn() -> bool,
}

extern "C" fn go_on(context: &Context) -> bool {
    (context.ask)()
}

type Addresses = SmallVec<[usize; 32]>;
type Inputs = SmallVec<[i64; 8]>;

pub struct Nest {
    code: KernelCode,
    arrays: Vec<Pointer>,
    arena: Option<Pointer>,
    inputs: Vec<Expr>,
    words: Vec<i64>,
    checks: Vec<Check>,
    work: i64,
    sharing: Option<Sharing>,
}

impl Nest {
    pub fn new(body: &Body, launch: &NestLaunch, code: KernelCode) -> Self {
        Self {
            code,
            arrays: launch.arrays.iter().map(|address| Pointer::new(body, address)).collect(),
            arena: launch.arena.as_ref().map(|address| Pointer::new(body, address)),
            inputs: launch.inputs.clone(),
            words: launch.words.clone(),
            checks: launch.checks.clone(),
            work: launch.work,
            sharing: launch.sharing.clone(),
        }
    }

    /// # Safety
    ///
    /// As for `Executable::run`.
    #[inline(never)]
    pub unsafe fn run(&self, tables: &Tables, seat: &Seat) -> Result<(), Halt> {
        let mut addresses: Addresses = self.arrays.iter().map(|it| tables.resolve(it)).collect();
        addresses.push(self.arena.as_ref().map_or(0, |arena| tables.resolve(arena)));
        let inputs: Inputs = self.inputs.iter().map(|input| tables.evaluate(input)).collect();
        // SAFETY: the caller vouches for the memory.
        let in_order = || unsafe { self.call(&addresses, &inputs, &|| seat.carry_on().is_ok()) };
        let sharing = self.sharing.as_ref().filter(|_| seat.threads() > 1);
        let Some((sharing, tasks @ 2..)) = sharing.map(|it| (it, tasks(it, inputs[1], self.work)))
        else {
            return in_order();
        };
        let copy = |restores: bool| {
            let mut kept =
                addresses[self.arrays.len()] + (sharing.arena_bytes * sharing.most_tasks) as usize;
            for &(array, bytes) in &sharing.saved {
                let (from, to) =
                    if restores { (kept, addresses[array]) } else { (addresses[array], kept) };
                // SAFETY: the nest alone writes this array, and its arena has room for the copy.
                unsafe {
                    ptr::copy_nonoverlapping(from as *const u8, to as *mut u8, bytes as usize)
                };
                kept += bytes as usize;
            }
        };
        copy(false);
        // SAFETY: as above.
        match unsafe { self.share(sharing, tasks, &addresses, &inputs, seat) } {
            Err(Halt::Failed(..)) if !sharing.saved.is_empty() => {
                copy(true);
                in_order()
            }
            outcome => outcome,
        }
    }

    /// The failure of the earliest iteration is the one reported. Tasks before it run to their
    /// end, since they may fail too. Those after it are stopped, since they may never end.
    unsafe fn share(
        &self,
        sharing: &Sharing,
        tasks: i64,
        addresses: &[usize],
        inputs: &[i64],
        seat: &Seat,
    ) -> Result<(), Halt> {
        let (stop, earliest) = (AtomicBool::new(false), AtomicUsize::new(usize::MAX));
        let failure = Mutex::new(Ok(()));
        let run_task = |task: usize| {
            let is_wanted = || task < earliest.load(Relaxed) && !stop.load(Relaxed);
            let ask = || {
                if !watcher_agrees() {
                    stop.store(true, Relaxed);
                }
                is_wanted()
            };
            let [first, last] = [task, task + 1].map(|task| inputs[1] * task as i64 / tasks);
            let (mut addresses, mut inputs) = (Addresses::from(addresses), Inputs::from(inputs));
            (inputs[0], inputs[1]) = (inputs[0] + first * sharing.step, last - first);
            addresses[self.arrays.len()] += sharing.arena_bytes as usize * task;
            // SAFETY: as for `run`; iterations were proved independent, and each task has an arena.
            let outcome = is_wanted().then(|| unsafe { self.call(&addresses, &inputs, &ask) });
            if let Some(outcome @ Err(Halt::Failed(..))) = outcome {
                let mut failure = failure.lock().unwrap_or_else(PoisonError::into_inner);
                if task < earliest.fetch_min(task, Relaxed) {
                    *failure = outcome;
                }
            }
        };
        watched_by(seat, || seat.run_stoppable(tasks as usize, &run_task, &stop))?;
        if stop.into_inner() {
            return Err(Halt::Stopped);
        }
        failure.into_inner().unwrap_or_else(PoisonError::into_inner)
    }

    unsafe fn call(
        &self,
        addresses: &[usize],
        inputs: &[i64],
        ask: &dyn Fn() -> bool,
    ) -> Result<(), Halt> {
        let mut context = Context { culprit: 0, go_on, ask };
        let (words, shared) = (self.words.as_ptr(), ptr::from_mut(&mut context).cast());
        // SAFETY: the tables are filled to the lengths that the nest was generated for.
        match unsafe { (self.code)(addresses.as_ptr(), inputs.as_ptr(), words, shared) } {
            0 => Ok(()),
            STOPPED => Err(Halt::Stopped),
            status => Err(Halt::Failed(self.checks[status as usize - 1], context.culprit)),
        }
    }
}

/// A power of two, which suits the usual numbers of threads, unless memory allows only fewer.
fn tasks(sharing: &Sharing, trips: i64, work: i64) -> i64 {
    let wanted = (trips.saturating_mul(work) / TASK_WORK).min(trips).max(1);
    (1 << wanted.ilog2()).min(sharing.most_tasks)
}
