//! What belongs to the process, and what becomes of it in a forked child.

use std::num::NonZeroUsize;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::{env, thread};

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
fn available_threads() -> usize {
    thread::available_parallelism().map_or(1, usize::from)
}

/// The threads for a plan that asks for no number. Process pools such as Dask's say in
/// `OMP_NUM_THREADS` how many each worker may have, and MPI launchers how many ranks share the machine.
pub fn default_threads() -> usize {
    let count = |name: &str| {
        let text = env::var(name).ok()?;
        text.split(',').next()?.trim().parse::<NonZeroUsize>().ok().map(usize::from)
    };
    let share = || {
        let ranks = count("MPI_LOCALNRANKS").or_else(|| count("OMPI_COMM_WORLD_LOCAL_SIZE"))?;
        Some((processors() / ranks).max(1))
    };
    count("OMP_NUM_THREADS").or_else(share).unwrap_or(usize::MAX).min(available_threads())
}

/// Those of the whole machine, since a launcher may already have bound this process to its share.
fn processors() -> usize {
    #[cfg(unix)]
    // SAFETY: the call has no requirements.
    if let Ok(count) = usize::try_from(unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) }) {
        return count;
    }
    available_threads()
}

/// The threads that a plan may use: those asked for, but no more than are available. That takes
/// many microseconds to find out, so it is done at the plan's first run in each process.
pub struct ThreadLimit {
    requested: Option<usize>,
    threads: AtomicUsize,
    /// The value of `FORKS` for which `threads` holds.
    forks: AtomicUsize,
}

impl ThreadLimit {
    pub fn new(requested: Option<usize>) -> Self {
        watch_for_forks();

        Self { requested, threads: 1.into(), forks: usize::MAX.into() }
    }

    #[inline]
    pub fn get(&self) -> usize {
        let forks = FORKS.load(Relaxed);
        if self.forks.load(Acquire) != forks {
            let threads =
                self.requested.map_or_else(default_threads, |it| it.min(available_threads()));
            self.threads.store(threads, Relaxed);
            self.forks.store(forks, Release);
        }
        self.threads.load(Relaxed)
    }
}
