//! What belongs to the process, and what becomes of it in a forked child.

use std::ptr::null_mut;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::thread;

use super::Pool;

/// Null until first use, and again in a forked child. A published pool is never freed.
static POOL: AtomicPtr<Pool> = AtomicPtr::new(null_mut());

/// How many forks lie between this process and the one that loaded the library.
static FORKS: AtomicUsize = AtomicUsize::new(0);

impl Pool {
    pub(super) fn existing() -> Option<&'static Pool> {
        // SAFETY: the pointer is null or points to a pool that is never freed.
        unsafe { POOL.load(Acquire).as_ref() }
    }

    pub(super) fn get() -> &'static Pool {
        Pool::existing().unwrap_or_else(Pool::create)
    }

    #[cold]
    fn create() -> &'static Pool {
        watch_for_forks();
        let fresh = Box::into_raw(Box::new(Pool::new()));
        // SAFETY: a published pool is never freed, and no other thread has seen a rejected one.
        unsafe {
            match POOL.compare_exchange(null_mut(), fresh, AcqRel, Acquire) {
                Ok(_) => &*fresh,
                Err(published) => {
                    drop(Box::from_raw(fresh));
                    &*published
                }
            }
        }
    }

    /// Leaves the next caller to start another pool.
    pub(super) fn abandon() -> Option<&'static Pool> {
        // SAFETY: the pointer is null or points to a pool that is never freed.
        let pool = unsafe { POOL.swap(null_mut(), AcqRel).as_ref() }?;
        pool.abandoned.store(true, Relaxed);
        Some(pool)
    }
}

/// A forked child has none of the workers, and may inherit a job in mid-run and locks that are held.
fn watch_for_forks() {
    // Not a `Once`: a child forked during its call would wait for ever. Watching twice is harmless.
    static WATCHING: AtomicBool = AtomicBool::new(false);
    if !WATCHING.load(Acquire) {
        #[cfg(unix)]
        {
            unsafe extern "C" fn in_child() {
                FORKS.fetch_add(1, Relaxed);
                Pool::abandon();
            }
            // SAFETY: the handler only touches atomics, which is async-signal-safe.
            unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
        }
        WATCHING.store(true, Release);
    }
}

/// The threads that this process can run at once, given its affinity and cgroup quota.
pub fn available_threads() -> usize {
    thread::available_parallelism().map_or(1, usize::from)
}

/// The threads that a plan may use: those asked for, but no more than are available. That takes
/// many microseconds to find out, so it is done at the plan's first run in each process.
pub struct ThreadLimit {
    requested: usize,
    threads: AtomicUsize,
    /// The value of `FORKS` for which `threads` holds.
    forks: AtomicUsize,
}

impl ThreadLimit {
    pub fn new(requested: Option<usize>) -> Self {
        watch_for_forks();
        let requested = requested.unwrap_or(usize::MAX);
        Self { requested, threads: 1.into(), forks: usize::MAX.into() }
    }

    #[inline]
    pub fn get(&self) -> usize {
        let forks = FORKS.load(Relaxed);
        if self.forks.load(Acquire) != forks {
            self.threads.store(self.requested.min(available_threads()), Relaxed);
            self.forks.store(forks, Release);
        }
        self.threads.load(Relaxed)
    }
}
