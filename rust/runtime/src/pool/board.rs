//! Where one thread offers the tasks of its jobs, one job at a time.
//!
//! A job is split into one [`Share`] of consecutive task numbers per thread. Each thread drains
//! its own share and then steals from the others. The publisher takes part and steals too, so it
//! waits only for tasks that are already running, never for a worker to wake up.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use super::MAX_THREADS;
use super::share::{Job, Share, Task};
use super::sync::atomic::Ordering::Relaxed;
use super::sync::atomic::{AtomicBool, AtomicUsize};
use super::sync::{Isolated, Mutex, lock, poll, yield_now};

pub struct Board {
    /// Share `i` belongs to thread `i`, whoever publishes, so the same data goes to the same core.
    pub shares: Box<[Share]>,
    /// The serial number of the next job.
    jobs: Isolated<AtomicUsize>,
    panicked: AtomicBool,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

impl Board {
    pub fn new() -> Self {
        Self {
            shares: (0..MAX_THREADS).map(|_| Share::default()).collect(),
            jobs: Isolated::default(),
            panicked: AtomicBool::new(false),
            panic: Mutex::default(),
        }
    }

    /// Offers the tasks to threads `0..threads`.
    ///
    /// # Safety
    ///
    /// The board's last job was closed, no other thread is publishing on it, and `task` stays
    /// alive until this job is closed too.
    pub unsafe fn publish(&self, threads: usize, tasks: usize, task: &Task) -> Job {
        let serial = self.jobs.0.load(Relaxed);
        self.jobs.0.store(serial.wrapping_add(1), Relaxed);
        let job = Job::new(serial, threads);
        let shares = &self.shares[..threads.min(tasks)];
        let boundary = |index: usize| index * tasks / shares.len();
        // Workers come first, so that they start while the caller is still publishing.
        for (index, share) in shares.iter().enumerate().rev() {
            // SAFETY: by the caller's promise.
            unsafe { share.publish(boundary(index)..boundary(index + 1), job, task) };
        }
        job
    }

    /// The latest job whose shares have all been published.
    pub fn job(&self) -> Job {
        self.shares[0].job()
    }

    /// Runs tasks from the share of thread `index`, then from the others, until none is left or
    /// `carry_on`, which is asked between two tasks, says no. Returns whether it ran any.
    pub fn work(&self, index: usize, job: Job, mut carry_on: impl FnMut() -> bool) -> bool {
        let mut worked = false;
        for owner in (index..job.threads()).chain(0..index) {
            let share = &self.shares[owner];
            while share.offers(job) {
                if worked && !carry_on() {
                    return true;
                }
                worked |= share.claim(job, owner == index, |task, number| {
                    if let Err(payload) = catch_unwind(AssertUnwindSafe(|| task(number))) {
                        lock(&self.panic).get_or_insert(payload);
                        self.panicked.store(true, Relaxed);
                    }
                });
            }
        }
        worked
    }

    /// Withdraws the tasks that nobody has claimed, and waits for the rest unless the threads
    /// that run them are `gone`. A task's panic resumes here.
    pub fn close(&self, job: Job, gone: impl Fn() -> bool) {
        let shares = &self.shares[..job.threads()];
        for share in shares {
            while share.claim(job, true, |_, _| ()) {}
        }
        for share in shares {
            while !share.is_finished() && !poll(|| share.is_finished()) && !gone() {
                yield_now();
            }
        }
        if self.panicked.load(Relaxed) && !gone() {
            self.panicked.store(false, Relaxed);
            let payload = lock(&self.panic).take();
            resume_unwind(payload.expect("the flag follows the payload"));
        }
    }
}
