//! One thread's access to the pool during a call.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use super::crew::{Cursor, Resume};
use super::share::{MAX_TASKS, Task};
use super::sleep::wake;
use super::sync::atomic::Ordering::{Relaxed, Release};
use super::{Lease, MAX_THREADS, Pool};

/// How long a caller with nothing to do sleeps before it asks its watch again.
const CALLER_NAP: Duration = Duration::from_millis(20);

/// The work was cut short. Whoever stopped it knows why.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stopped;

#[derive(Clone, Copy)]
pub struct Seat<'a> {
    threads: usize,
    watch: &'a dyn Fn() -> Result<(), Stopped>,
    /// The pool and this thread's number in it, while streams run there.
    crew: Option<(&'static Pool, usize)>,
}

impl<'a> Seat<'a> {
    /// For a call that may keep `threads` threads busy, its own included.
    pub fn new(threads: usize) -> Self {
        Self { threads: threads.clamp(1, MAX_THREADS), watch: &|| Ok(()), crew: None }
    }

    /// `watch` is asked often, and only on this thread, whether the work should go on.
    pub fn watched(self, watch: &'a dyn Fn() -> Result<(), Stopped>) -> Self {
        Self { watch, ..self }
    }

    pub(super) fn in_crew(self, pool: &'static Pool, index: usize) -> Self {
        Self { crew: Some((pool, index)), ..self }
    }

    pub fn threads(&self) -> usize {
        self.threads
    }

    pub(crate) fn carry_on(&self) -> Result<(), Stopped> {
        let Some((pool, _)) = self.crew else { return (self.watch)() };
        if pool.crew.status().is_stopped() {
            return Err(Stopped);
        }
        (self.watch)()?;
        if pool.is_abandoned() { Err(Stopped) } else { Ok(()) }
    }

    /// Runs `task(0)` to `task(tasks - 1)` on at most `threads` threads, this one included, and
    /// returns when none is running. In a crew, any of its idle threads may take a task.
    ///
    /// # Panics
    ///
    /// A task's panic resumes here, once no other task is running.
    pub fn run(&self, threads: usize, tasks: usize, task: &Task) -> Result<(), Stopped> {
        self.run_tasks(threads, tasks, task, None)
    }

    /// Like `run`, for tasks that may never end unless they see `stop`. This thread keeps watching
    /// while it waits for them, and raises the flag if the work is not to go on.
    pub(crate) fn run_stoppable(
        &self,
        tasks: usize,
        task: &Task,
        stop: &AtomicBool,
    ) -> Result<(), Stopped> {
        self.run_tasks(self.threads, tasks, task, Some(stop))
    }

    fn run_tasks(
        &self,
        threads: usize,
        tasks: usize,
        task: &Task,
        stop: Option<&AtomicBool>,
    ) -> Result<(), Stopped> {
        let threads = threads.min(self.threads).min(tasks);
        if threads > 1 {
            if tasks > MAX_TASKS {
                let group = tasks.div_ceil(MAX_TASKS);
                let run_group = |index: usize| (index * group..tasks).take(group).for_each(task);
                return self.run_tasks(threads, tasks.div_ceil(group), &run_group, stop);
            }
            if let Some((pool, index)) = self.crew {
                return self.run_job(pool, index, self.threads, tasks, task, stop);
            }
            if let Some(lease) = Lease::take(threads) {
                return self.run_job(lease.0, 0, threads, tasks, task, stop);
            }
        }
        for number in 0..tasks {
            if number > 0 {
                self.carry_on()?;
            }
            task(number);
        }
        Ok(())
    }

    fn run_job(
        &self,
        pool: &Pool,
        index: usize,
        threads: usize,
        tasks: usize,
        task: &Task,
        stop: Option<&AtomicBool>,
    ) -> Result<(), Stopped> {
        pool.set_resting(false);
        let board = pool.board(index);
        // SAFETY: the board is this thread's while the pool is held, and nothing below returns or
        // unwinds before the job is closed.
        let job = unsafe { board.publish(threads, tasks, task) };
        match self.crew {
            Some(_) => pool.announce(threads, tasks - 1),
            None => wake(&pool.sleepers[1..threads], threads),
        }
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            let mut outcome = Ok(());
            board.work(index, job, || {
                outcome = self.carry_on();
                outcome.is_ok()
            });
            outcome
        }));
        board.close(job, || {
            if let Some(stop) = stop.filter(|stop| !stop.load(Relaxed))
                && !(matches!(outcome, Ok(Ok(()))) && self.carry_on().is_ok())
            {
                stop.store(true, Relaxed);
            }
            pool.is_abandoned()
        });
        let outcome = outcome.unwrap_or_else(|payload| resume_unwind(payload));
        if pool.is_abandoned() { Err(Stopped) } else { outcome }
    }

    /// Runs the streams at `starts`, and those that they post, until none is ready or running. At
    /// most `width` exist at once. This thread takes the first. Returns `None`, having done
    /// nothing, if it can get no other thread.
    pub(crate) fn run_streams(
        &self,
        starts: &[Cursor],
        width: usize,
        on_caller: &dyn Fn(&Seat, usize) -> Result<(), Stopped>,
        on_worker: &Resume,
    ) -> Option<Result<(), Stopped>> {
        let lease = (self.threads > 1).then(|| Lease::take(self.threads))??;
        let pool = lease.0;
        if pool.crew_threads.load(Relaxed) != self.threads {
            pool.crew_threads.store(self.threads, Release);
        }
        let seat = self.in_crew(pool, 0);
        // SAFETY: nothing below returns or unwinds until the crew is idle or its threads are gone.
        unsafe { pool.open_crew(self.threads, width, &starts[1..], on_worker) };
        let outcome =
            catch_unwind(AssertUnwindSafe(|| seat.lead(pool, starts[0].position, on_caller)));
        if !matches!(outcome, Ok(Ok(()))) && !pool.is_abandoned() {
            pool.crew.stop();
            let is_idle = || pool.crew.status().is_idle();
            while !is_idle() {
                pool.sleepers[0].wait(is_idle, || false, None);
            }
            if let Some(payload) = pool.crew.take_panic() {
                resume_unwind(payload);
            }
        }
        Some(outcome.unwrap_or_else(|payload| resume_unwind(payload)))
    }

    /// The caller's part in a crew. It succeeds only when the crew is idle.
    fn lead(
        &self,
        pool: &Pool,
        first: usize,
        resume: &dyn Fn(&Seat, usize) -> Result<(), Stopped>,
    ) -> Result<(), Stopped> {
        resume(self, first)?;
        let mut seen = 0;
        loop {
            self.carry_on()?;
            let status = pool.crew.status();
            if status.is_idle() {
                return if status.is_stopped() { Err(Stopped) } else { Ok(()) };
            }
            if let Some(position) = pool.crew.take_for_caller() {
                resume(self, position)?;
                continue;
            }
            let has_stream = || pool.crew.status().has_stream_for(0);
            let mut outcome = Ok(());
            let helped = pool.help(0, &mut seen, || {
                outcome = self.carry_on();
                outcome.is_ok() && !has_stream()
            });
            outcome?;
            if !helped {
                let called =
                    || pool.crew.status().is_idle() || has_stream() || pool.has_news(0, seen);
                pool.sleepers[0].wait(called, || false, Some(CALLER_NAP));
            }
        }
    }

    /// Makes streams ready. This thread is in a crew.
    pub(crate) fn post(&self, cursors: &[Cursor]) {
        self.crew.expect("only a crew has a queue").0.post(cursors);
    }

    /// Whether this is the calling thread, and a stream that no other may run is waiting for it.
    pub(crate) fn is_needed(&self) -> bool {
        self.crew.is_some_and(|(pool, index)| index == 0 && pool.crew.status().needs_caller())
    }
}
