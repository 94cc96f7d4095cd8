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

/// The task numbers that nobody has claimed, and how many threads the job may use.
#[derive(Clone, Copy)]
struct Unclaimed {
    start: usize,
    end: usize,
    threads: usize,
}

impl Unclaimed {
    fn encode(self) -> u64 {
        self.start as u64
            | (self.end as u64) << TASK_BITS
            | (self.threads as u64) << (2 * TASK_BITS)
    }

    fn decode(word: u64) -> Unclaimed {
        Unclaimed {
            start: word as usize & MAX_TASKS,
            end: (word >> TASK_BITS) as usize & MAX_TASKS,
            threads: (word >> (2 * TASK_BITS)) as usize,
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
    /// Offers `tasks` to threads `0..threads`.
    ///
    /// # Safety
    ///
    /// The share is finished, no other thread is publishing, and `task` stays alive until the
    /// share is finished again.
    pub unsafe fn publish(&self, tasks: Range<usize>, threads: usize, task: &Task) {
        // SAFETY: a finished share has no readers, and the caller vouches for the lifetime.
        unsafe {
            *self.task.get() = Some(std::mem::transmute::<&Task, &'static Task<'static>>(task))
        };
        self.unfinished.store(tasks.len(), Relaxed);
        let unclaimed = Unclaimed { start: tasks.start, end: tasks.end, threads };
        self.unclaimed.store(unclaimed.encode(), SeqCst);
    }

    /// Claims tasks for `thread` and passes them to `call`, which must not unwind, until none is
    /// left. Thieves take from the back, so the owner keeps a contiguous run.
    pub fn drain(&self, thread: usize, is_owner: bool, call: impl Fn(&Task, usize)) {
        while let Some(number) = self.claim(thread, is_owner) {
            // SAFETY: the claim synchronises with `publish`, and keeps the share unfinished.
            if let Some(task) = unsafe { *self.task.get() } {
                call(task, number);
            }
            self.unfinished.fetch_sub(1, Release);
        }
    }

    fn claim(&self, thread: usize, from_front: bool) -> Option<usize> {
        let shrink = |word| {
            let mut rest = Unclaimed::decode(word);
            if rest.start == rest.end || thread >= rest.threads {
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

    /// The thread count of the latest job that used this share.
    pub fn threads(&self) -> usize {
        Unclaimed::decode(self.unclaimed.load(Relaxed)).threads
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
