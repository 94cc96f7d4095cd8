//! The queue of ready streams, which the threads of one call share.
//!
//! A stream is queued as a [`Cursor`], which says where to resume it. A stream that has to wait
//! is in no queue and holds no thread: whoever ends its wait posts it again.

use std::any::Any;
use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::sleep::wake;
use super::sync::atomic::AtomicUsize;
use super::sync::atomic::Ordering::{Acquire, Release};
use super::sync::{Isolated, Mutex, MutexGuard, lock};
use super::{Pool, Seat, Stopped};

#[derive(Clone, Copy)]
pub struct Cursor {
    pub position: usize,
    pub needs_caller: bool,
}

/// Runs a stream from a position until it ends or has to wait.
pub type Resume<'a> = dyn Fn(&Seat, usize) -> Result<(), Stopped> + Sync + 'a;

#[derive(Default)]
pub struct Crew {
    queue: Isolated<Mutex<Queue>>,
    /// A summary of the queue for idle threads to poll, written only under its lock.
    status: Isolated<AtomicUsize>,
}

#[derive(Default)]
struct Queue {
    for_anyone: VecDeque<usize>,
    for_caller: VecDeque<usize>,
    /// The workers that are in `resume`, which keeps it alive.
    running: usize,
    resume: Option<&'static Resume<'static>>,
    threads: usize,
    /// Only the first threads take streams, no more than there can be streams at once. The
    /// others sleep until a kernel has tasks for them.
    takers: usize,
    stopped: bool,
    panic: Option<Box<dyn Any + Send>>,
}

#[derive(Clone, Copy)]
pub struct Status(usize);

impl Status {
    const CALLER_NEEDED: usize = 1;
    const IDLE: usize = 2;
    const STOPPED: usize = 4;
    const FLAG_BITS: u32 = 3;

    fn of(queue: &Queue) -> Self {
        let flag = |flag, holds| if holds { flag } else { 0 };
        let (for_anyone, for_caller) = (!queue.for_anyone.is_empty(), !queue.for_caller.is_empty());
        Self(
            flag(queue.takers << Self::FLAG_BITS, for_anyone)
                | flag(Self::CALLER_NEEDED, for_caller)
                | flag(Self::IDLE, queue.running == 0 && !for_anyone && !for_caller)
                | flag(Self::STOPPED, queue.stopped),
        )
    }

    pub fn has_stream_for(self, index: usize) -> bool {
        index < self.0 >> Self::FLAG_BITS || (index == 0 && self.needs_caller())
    }

    pub fn needs_caller(self) -> bool {
        self.0 & Self::CALLER_NEEDED != 0
    }

    /// No stream is queued, and no worker runs one.
    pub fn is_idle(self) -> bool {
        self.0 & Self::IDLE != 0
    }

    pub fn is_stopped(self) -> bool {
        self.0 & Self::STOPPED != 0
    }
}

impl Queue {
    fn push(&mut self, cursor: Cursor) {
        match cursor.needs_caller {
            _ if self.stopped => {}
            true => self.for_caller.push_back(cursor.position),
            false => self.for_anyone.push_back(cursor.position),
        }
    }

    fn stop(&mut self) {
        self.stopped = true;
        self.for_anyone.clear();
        self.for_caller.clear();
    }
}

impl Crew {
    pub fn status(&self) -> Status {
        Status(self.status.0.load(Acquire))
    }

    fn unlock(&self, queue: MutexGuard<Queue>) -> Status {
        let status = Status::of(&queue);
        self.status.0.store(status.0, Release);
        status
    }

    /// Starts no more streams, and tells those that run to stop.
    pub fn stop(&self) {
        let mut queue = lock(&self.queue.0);
        queue.stop();
        self.unlock(queue);
    }

    pub fn take_for_caller(&self) -> Option<usize> {
        if !self.status().has_stream_for(0) {
            return None;
        }
        let mut queue = lock(&self.queue.0);
        let position = queue.for_caller.pop_front().or_else(|| queue.for_anyone.pop_front());
        self.unlock(queue);
        position
    }

    /// The first panic on a worker since the last call.
    pub fn take_panic(&self) -> Option<Box<dyn Any + Send>> {
        lock(&self.queue.0).panic.take()
    }
}

impl Pool {
    /// Queues streams, of which at most `width` will ever be queued or running at once.
    ///
    /// # Safety
    ///
    /// The caller holds the pool, and `resume` stays alive until the crew is idle again.
    pub(super) unsafe fn open_crew(
        &self,
        threads: usize,
        width: usize,
        cursors: &[Cursor],
        resume: &Resume,
    ) {
        self.set_resting(false);
        let mut queue = lock(&self.crew.queue.0);
        // SAFETY: by the caller's promise.
        queue.resume = Some(unsafe { std::mem::transmute::<&Resume, &'static Resume>(resume) });
        (queue.threads, queue.takers, queue.stopped) = (threads, threads.min(width), false);
        queue.for_anyone.reserve(width);
        queue.for_caller.reserve(width);
        self.offer(queue, cursors);
    }

    pub(super) fn post(&self, cursors: &[Cursor]) {
        self.offer(lock(&self.crew.queue.0), cursors);
    }

    fn offer(&self, mut queue: MutexGuard<Queue>, cursors: &[Cursor]) {
        cursors.iter().for_each(|&cursor| queue.push(cursor));
        let (caller, workers) = self.sleepers[..queue.takers].split_at(1);
        let status = self.crew.unlock(queue);
        // The caller comes last, since it may have to leave these streams for one of its own.
        wake(workers.iter().chain(caller), cursors.iter().filter(|it| !it.needs_caller).count());
        if status.needs_caller() {
            wake(caller, 1);
        }
    }

    /// Runs ready streams on a worker until there are none.
    pub(super) fn run_streams(&'static self, index: usize) {
        let mut queue = lock(&self.crew.queue.0);
        while index < queue.takers
            && let Some(resume) = queue.resume
            && let Some(position) = queue.for_anyone.pop_front()
        {
            queue.running += 1;
            let seat = Seat::new(queue.threads).in_crew(self, index);
            self.crew.unlock(queue);
            let outcome = catch_unwind(AssertUnwindSafe(|| resume(&seat, position)));
            queue = lock(&self.crew.queue.0);
            queue.running -= 1;
            if !matches!(outcome, Ok(Ok(()))) {
                queue.stop();
                queue.panic = queue.panic.take().or(outcome.err());
            }
        }
        if self.crew.unlock(queue).is_idle() {
            wake(&self.sleepers[..1], 1);
        }
    }
}
