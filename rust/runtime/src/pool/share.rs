//! One thread's share of a job, and the protocol for claiming its tasks.
//!
//! A claim is a compare-and-swap on one word that holds everything the claim depends on. A thread
//! that was descheduled across jobs therefore either fails or makes a valid claim on the current
//! job. It reads the closure only afterwards, when its unfinished claim keeps the job alive.

use std::ops::Range;

use super::sync::UnsafeCell;
use super::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use super::sync::atomic::{AtomicU64, AtomicUsize};

pub type Task<'a> = dyn Fn(usize) + Sync + 'a;

const TASK_BITS: u32 = 24;
pub const MAX_TASKS: usize = (1 << TASK_BITS) - 1;

/// Tells a job from its neighbours in time, and says how many threads it may use.
///
/// A worker claims tasks only of a job whose share for it is published. Otherwise a straggler
/// could steal from the next job before it has all been published, and the worker that it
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
    fn offers(self, job: Job) -> bool {
        self.start < self.end && self.job == job
    }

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

/// All that passes between the publisher and one other thread sits in one cache line.
#[derive(Default)]
#[repr(align(128))]
pub struct Share {
    unclaimed: AtomicU64,
    unfinished: AtomicUsize,
    task: UnsafeCell<Option<&'static Task<'static>>>,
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
        self.task.with_mut(|slot| unsafe {
            *slot = Some(std::mem::transmute::<&Task, &'static Task<'static>>(task));
        });
        self.unfinished.store(tasks.len(), Relaxed);
        let unclaimed = Unclaimed { start: tasks.start, end: tasks.end, job };
        self.unclaimed.store(unclaimed.encode(), Release);
    }

    /// Claims a task of `job`, if one is left, and passes it to `call`, which must not unwind.
    /// Thieves take from the back, so the owner keeps a contiguous run.
    pub fn claim(&self, job: Job, is_owner: bool, call: impl FnOnce(&Task, usize)) -> bool {
        let shrink = |word| {
            let mut rest = Unclaimed::decode(word);
            if !rest.offers(job) {
                return None;
            }
            if is_owner {
                rest.start += 1;
            } else {
                rest.end -= 1;
            }
            Some(rest.encode())
        };
        let Ok(before) = self.unclaimed.fetch_update(Acquire, Relaxed, shrink) else {
            return false;
        };
        let before = Unclaimed::decode(before);
        // SAFETY: the claim synchronises with `publish`, and keeps the share unfinished.
        if let Some(task) = self.task.with(|slot| unsafe { *slot }) {
            call(task, if is_owner { before.start } else { before.end - 1 });
        }
        self.unfinished.fetch_sub(1, Release);
        true
    }

    pub fn offers(&self, job: Job) -> bool {
        Unclaimed::decode(self.unclaimed.load(Relaxed)).offers(job)
    }

    /// The job that has unclaimed tasks here.
    pub fn open_job(&self) -> Option<Job> {
        let rest = Unclaimed::decode(self.unclaimed.load(Relaxed));
        (rest.start < rest.end).then_some(rest.job)
    }

    /// The latest job that used this share.
    pub fn job(&self) -> Job {
        Unclaimed::decode(self.unclaimed.load(Acquire)).job
    }

    pub fn is_finished(&self) -> bool {
        self.unfinished.load(Acquire) == 0
    }
}
