//! One thread's share of a job, and the protocol for claiming its tasks.
//!
//! A claim is a compare-and-swap on one word that holds everything the claim depends on. A thread
//! that was descheduled across jobs therefore either fails or makes a valid claim on the current
//! job. It reads the closure only afterwards, when its unfinished claim keeps the job alive.

use std::cell::UnsafeCell;
use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::thread::{self, Thread};

pub type Task<'a> = dyn Fn(usize) + Sync + 'a;

const TASK_BITS: u32 = 24;
pub const MAX_TASKS: usize = (1 << TASK_BITS) - 1;

/// Tells a job from its neighbours in time, and says how many threads it may use.
///
/// A worker claims tasks only of the job that it found in its own share. Otherwise a straggler
/// could steal from the next job before its own share of it is published, and the worker that it
/// robbed would sit that job out. Serial numbers wrap, which at worst allows such a steal.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Job(u16);

impl Job {
    const THREAD_BITS: u32 = 9;

    pub fn new(serial: usize, threads: usize) -> Job {
        assert!(threads < 1 << Job::THREAD_BITS);
        Job((serial << Job::THREAD_BITS | threads) as u16)
    }

    pub fn threads(self) -> usize {
        usize::from(self.0) & ((1 << Job::THREAD_BITS) - 1)
    }
}

/// The task numbers that nobody has claimed.
#[derive(Clone, Copy)]
struct Unclaimed {
    start: usize,
    end: usize,
    job: Job,
}

impl Unclaimed {
    fn encode(self) -> u64 {
        self.start as u64
            | (self.end as u64) << TASK_BITS
            | u64::from(self.job.0) << (2 * TASK_BITS)
    }

    fn decode(word: u64) -> Unclaimed {
        Unclaimed {
            start: word as usize & MAX_TASKS,
            end: (word >> TASK_BITS) as usize & MAX_TASKS,
            job: Job((word >> (2 * TASK_BITS)) as u16),
        }
    }
}

/// All that passes between the caller and one worker sits in one cache line.
#[derive(Default)]
#[repr(align(128))]
pub struct Share {
    unclaimed: AtomicU64,
    unfinished: AtomicUsize,
    task: UnsafeCell<Option<&'static Task<'static>>>,
    owner_asleep: AtomicBool,
}

// SAFETY: `task` is written only while the share is finished, and read only under a claim.
unsafe impl Sync for Share {}

impl Share {
    /// Offers `tasks` to the job's threads.
    ///
    /// # Safety
    ///
    /// The share is finished, no other thread is publishing, and `task` stays alive until the
    /// share is finished again.
    pub unsafe fn publish(&self, tasks: Range<usize>, job: Job, task: &Task) {
        // SAFETY: a finished share has no readers, and the caller vouches for the lifetime.
        unsafe {
            *self.task.get() = Some(std::mem::transmute::<&Task, &'static Task<'static>>(task))
        };
        self.unfinished.store(tasks.len(), Relaxed);
        let unclaimed = Unclaimed { start: tasks.start, end: tasks.end, job };
        self.unclaimed.store(unclaimed.encode(), SeqCst);
    }

    /// Claims tasks of `job` and passes them to `call`, which must not unwind, until none is
    /// left. Thieves take from the back, so the owner keeps a contiguous run.
    pub fn drain(&self, job: Job, is_owner: bool, call: impl Fn(&Task, usize)) {
        while let Some(number) = self.claim(job, is_owner) {
            // SAFETY: the claim synchronises with `publish`, and keeps the share unfinished.
            if let Some(task) = unsafe { *self.task.get() } {
                call(task, number);
            }
            self.unfinished.fetch_sub(1, Release);
        }
    }

    fn claim(&self, job: Job, from_front: bool) -> Option<usize> {
        let shrink = |word| {
            let mut rest = Unclaimed::decode(word);
            if rest.start == rest.end || rest.job != job {
                return None;
            }
            if from_front {
                rest.start += 1;
            } else {
                rest.end -= 1;
            }
            Some(rest.encode())
        };
        let before = Unclaimed::decode(self.unclaimed.fetch_update(Acquire, Relaxed, shrink).ok()?);
        Some(if from_front { before.start } else { before.end - 1 })
    }

    pub fn has_tasks(&self) -> bool {
        let rest = Unclaimed::decode(self.unclaimed.load(SeqCst));
        rest.start < rest.end
    }

    /// The latest job that used this share.
    pub fn job(&self) -> Job {
        Unclaimed::decode(self.unclaimed.load(Relaxed)).job
    }

    pub fn is_finished(&self) -> bool {
        self.unfinished.load(Acquire) == 0
    }

    /// Blocks the owner until [`Share::wake`]. Each side stores and then loads in sequentially
    /// consistent order, so either the owner sees the tasks or the publisher sees the flag.
    pub fn sleep(&self) {
        self.owner_asleep.store(true, SeqCst);
        if !self.has_tasks() {
            thread::park();
        }
        self.owner_asleep.store(false, SeqCst);
    }

    /// Wakes the owner if it sleeps. Follows [`Share::publish`].
    pub fn wake(&self, owner: &Thread) {
        if self.owner_asleep.load(SeqCst) {
            owner.unpark();
        }
    }
}
