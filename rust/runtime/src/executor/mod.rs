//! Runs a Plan on the CPU. Nothing here knows of Python, and a repeated run allocates nothing.

mod convolution;
mod launch;
mod nest;
mod product;
mod runner;
mod shuffle;
mod steps;
mod tables;
mod tiles;
mod timer;

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use anabranch_core::plan::{Check, Plan};

use crate::pool::sync::atomic::AtomicUsize;
use crate::pool::{self, Seat, Stopped};
use runner::{Run, Runner};
use shuffle::Shuffle;
use steps::{Action, Steps};

pub use launch::KernelCode;
pub use tables::{ARENA_BASE, FIRST_EXTERNAL_BASE, Pointer, Tables};
pub use timer::{Timer, Times};

/// The least and the most time between two polls. Both feel immediate.
const POLL_INTERVALS: [Duration; 2] = [Duration::from_millis(30), Duration::from_millis(250)];
/// A poll is slow when it has to wait for a lock. Then they are spaced out, to this share of the run.
const TIME_PER_POLL_TIME: u32 = 50;

/// Why a run ended early.
#[derive(Debug, PartialEq, Eq)]
pub enum Stop<E> {
    /// `culprit` is the index, if the check was a bounds check.
    Failed { check: Check, culprit: i64 },
    /// One of the caller's functions failed.
    Caller(E),
    /// One of them forked while other threads had work, and this is the child.
    Forked,
}

/// What a run changes. It can be reused, for any plan.
#[derive(Default)]
pub struct State {
    pub tables: Tables,
    /// While there is one, it is told of every instruction that does work.
    pub timer: Option<Timer>,
    /// For each gate, the streams that have reached it since it last opened.
    arrivals: Vec<AtomicUsize>,
    /// The ready streams, when one thread runs them all.
    ready: RefCell<VecDeque<usize>>,
}

/// A Plan bound to machine code.
pub struct Executable {
    steps: Steps,
    shuffle: Option<Shuffle>,
}

impl Executable {
    /// `code` has an entry for each of the plan's kernels, then for each nest. With a seed to
    /// `shuffle` by, each run poisons the arena and takes a new random interleaving of the streams
    /// on one thread.
    pub fn new(plan: &Plan, code: &[KernelCode], shuffle: Option<u64>) -> Self {
        let steps = Steps::new(plan, code);
        let shuffle = shuffle.map(|seed| Shuffle::new(seed, &steps, plan.arena_bytes as usize));
        Self { steps, shuffle }
    }

    /// Lets matrix products keep packed copies of constants, which they share with other plans.
    /// `constants` has an entry for each external: its address, if it is a constant.
    ///
    /// # Safety
    ///
    /// Every run has those externals at those addresses, and their memory stays valid and
    /// unchanged for as long as `self` lives.
    pub unsafe fn pack_weights(&mut self, constants: &[Option<usize>]) {
        for step in &mut self.steps.steps {
            // SAFETY: by the caller's promise.
            unsafe {
                match &mut step.action {
                    Action::MatMul(product) => product.pack_weights(constants),
                    Action::Convolution(convolution) => convolution.pack_weights(constants),
                    Action::Tiled(tiled) => tiled.pack_weights(constants),
                    _ => {}
                }
            }
        }
    }

    /// Runs the plan on at most `threads` threads, and returns when none of them works on it.
    ///
    /// `host` is called with the number of each host instruction, and `poll` now and then during
    /// a long run. Both are called on this thread, and stop the run by failing.
    ///
    /// # Safety
    ///
    /// The code must be that of the plan's kernels. The tables must have the plan's symbols, an
    /// aligned arena of its size that no other run uses, and each external buffer at its declared
    /// size and alignment. No external that the plan writes may overlap another. `host` may supply
    /// the base of a buffer that its instruction is the first to touch.
    pub unsafe fn run<E>(
        &self,
        state: &mut State,
        threads: usize,
        host: impl FnMut(usize, &Tables) -> Result<(), E>,
        poll: impl FnMut() -> Result<(), E>,
    ) -> Result<(), Stop<E>> {
        state.arrivals.clear();
        state.arrivals.resize_with(self.steps.gates.len(), AtomicUsize::default);
        let State { tables, timer, arrivals, ready } = &*state;

        let (host, poll, error) = (RefCell::new(host), RefCell::new(poll), Cell::new(None));
        let keep_error = |cause| {
            error.set(Some(cause));
            Stopped
        };
        let call_host = |number| {
            pool::park();
            host.borrow_mut()(number, tables).map_err(keep_error)
        };
        // The clock starts at the first check, so a short run never reads it.
        let due = Cell::new(None);
        let watch = || {
            let now = Instant::now();
            match due.get() {
                Some(due) if now < due => return Ok(()),
                Some(_) => poll.borrow_mut()().map_err(keep_error)?,
                None => {}
            }
            let [least, most] = POLL_INTERVALS;
            let spent = now.elapsed();
            due.set(Some(now + spent + (spent * TIME_PER_POLL_TIME).clamp(least, most)));
            Ok(())
        };

        // SAFETY: the caller vouches for the arena.
        let order = self.shuffle.as_ref().map(|shuffle| unsafe { shuffle.start(tables.arena()) });
        let seat = Seat::new(if order.is_some() { 1 } else { threads }).watched(&watch);
        let run = Run {
            steps: &self.steps,
            tables,
            timer: timer.as_ref(),
            arrivals,
            failure: Mutex::new(None),
        };
        if Runner::alone(&run, &seat, &call_host, ready, order.as_ref()).resume(0).is_ok() {
            let waiting = arrivals.iter().any(|count| count.load(Relaxed) != 0);
            assert!(!waiting, "a stream waits for an event that never comes");
            return Ok(());
        }
        let failure = run.failure.into_inner().unwrap_or_else(PoisonError::into_inner);
        Err(match (error.into_inner(), failure) {
            (Some(error), _) => Stop::Caller(error),
            (None, Some((check, culprit))) => Stop::Failed { check, culprit },
            (None, None) => Stop::Forked,
        })
    }
}
