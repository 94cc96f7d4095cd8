//! The process-wide fork-join pool.
//!
//! A job is split into one [`Share`] of consecutive task numbers per thread. Each thread drains
//! its own share and then steals from the others. The caller takes part and steals too, so it
//! waits only for tasks that are already running, never for a worker to wake up.

mod share;

use std::any::Any;
use std::hint::spin_loop;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use share::{Job, MAX_TASKS, Share, Task};

const MAX_THREADS: usize = 256;

/// How long an idle worker spins. Several times the cost of waking one, so that the serial
/// stretches between two kernels do not put it to sleep.
const SPIN_TIME: Duration = Duration::from_micros(200);

/// Polls between two offers of the core to another thread, which may be the one waited for.
const POLLS_PER_YIELD: usize = 1024;

/// The same as a main thread's, so that a task may run on either.
const STACK_BYTES: usize = 8 << 20;

/// Null until first use, and again in a forked child. A published pool is never freed.
static POOL: AtomicPtr<Pool> = AtomicPtr::new(null_mut());

/// Runs `task(0)` to `task(tasks - 1)` on at most `threads` threads, the caller included, and
/// returns when all are done.
///
/// One job uses the pool at a time: a concurrent or nested call runs its tasks inline.
///
/// # Panics
///
/// A task's panic resumes in the caller, once no other task is running.
pub fn run(threads: usize, tasks: usize, task: &(dyn Fn(usize) + Sync)) {
    let threads = threads.min(tasks).min(MAX_THREADS);
    if threads <= 1 {
        return (0..tasks).for_each(task);
    }
    if tasks > MAX_TASKS {
        let group = tasks.div_ceil(MAX_TASKS);
        let run_group = |index: usize| (index * group..tasks).take(group).for_each(task);
        return run(threads, tasks.div_ceil(group), &run_group);
    }
    let pool = Pool::get();
    if pool.busy.0.swap(true, Acquire) {
        return (0..tasks).for_each(task);
    }
    let panic = pool.run(threads, tasks, task);
    pool.busy.0.store(false, Release);
    if let Some(payload) = panic {
        resume_unwind(payload);
    }
}

/// Tells idle workers to sleep now, leaving their cores to code that has its own threads.
pub fn park() {
    // SAFETY: the pointer is null or points to a pool that is never freed.
    if let Some(pool) = unsafe { POOL.load(Acquire).as_ref() } {
        pool.set_resting(true);
    }
}

/// The threads that this process can run at once, given its affinity and cgroup quota when
/// first asked.
pub fn available_threads() -> usize {
    // Not a `OnceLock`: a child forked during its initialisation would wait for ever.
    static COUNT: AtomicUsize = AtomicUsize::new(0);
    if COUNT.load(Relaxed) == 0 {
        COUNT.store(thread::available_parallelism().map_or(1, usize::from), Relaxed);
    }
    COUNT.load(Relaxed)
}

/// Keeps a value that callers write off the cache lines that idle workers poll.
#[derive(Default)]
#[repr(align(128))]
struct Isolated<T>(T);

#[derive(Default)]
struct Pool {
    /// Held by the caller whose job is running.
    busy: Isolated<AtomicBool>,
    /// The serial number of the next job.
    jobs: Isolated<AtomicUsize>,
    /// Set by [`park`], cleared by the next job.
    resting: AtomicBool,
    /// Share 0 is the caller's; share `i` is worker `i`'s.
    shares: Box<[Share]>,
    /// `None` where the system refused a thread. That worker's share always gets stolen.
    workers: Box<[OnceLock<Option<Thread>>]>,
    panicked: AtomicBool,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

impl Pool {
    fn get() -> &'static Pool {
        let mut pool = POOL.load(Acquire);
        if pool.is_null() {
            pool = Pool::create();
        }
        // SAFETY: a published pool is never freed.
        unsafe { &*pool }
    }

    #[cold]
    fn create() -> *mut Pool {
        forget_pool_on_fork();
        let fresh = Box::into_raw(Box::new(Pool {
            shares: (0..MAX_THREADS).map(|_| Share::default()).collect(),
            workers: (0..MAX_THREADS).map(|_| OnceLock::new()).collect(),
            ..Pool::default()
        }));
        match POOL.compare_exchange(null_mut(), fresh, AcqRel, Acquire) {
            Ok(_) => fresh,
            Err(published) => {
                // SAFETY: `fresh` came from a box, and no other thread has seen it.
                drop(unsafe { Box::from_raw(fresh) });
                published
            }
        }
    }

    /// Runs one job and returns its first panic. The caller holds `busy`.
    fn run(
        &'static self,
        threads: usize,
        tasks: usize,
        task: &Task,
    ) -> Option<Box<dyn Any + Send>> {
        self.set_resting(false);
        let job = Job::new(self.jobs.0.fetch_add(1, Relaxed), threads);
        let shares = &self.shares[..threads];
        let boundary = |index: usize| index * tasks / threads;
        // Workers come first, so that they start while the caller is still publishing.
        for (index, share) in shares.iter().enumerate().rev() {
            // SAFETY: `busy` excludes other publishers, the previous job finished every share,
            // and nothing below returns or unwinds until this job has too.
            unsafe { share.publish(boundary(index)..boundary(index + 1), job, task) };
        }
        for (index, share) in shares.iter().enumerate().skip(1) {
            let worker = self.workers[index].get_or_init(|| self.spawn(index));
            if let Some(worker) = worker {
                share.wake(worker);
            }
        }
        self.work(0, job);
        for share in shares {
            while !poll(|| share.is_finished()) {
                thread::yield_now();
            }
        }
        if !self.panicked.load(Relaxed) {
            return None;
        }
        self.panicked.store(false, Relaxed);
        self.panic.lock().unwrap_or_else(PoisonError::into_inner).take()
    }

    /// Drains the share of thread `index`, then the others.
    fn work(&self, index: usize, job: Job) {
        for owner in (index..job.threads()).chain(0..index) {
            self.shares[owner].drain(job, owner == index, |task, number| {
                if let Err(payload) = catch_unwind(AssertUnwindSafe(|| task(number))) {
                    let mut first = self.panic.lock().unwrap_or_else(PoisonError::into_inner);
                    first.get_or_insert(payload);
                    self.panicked.store(true, Relaxed);
                }
            });
        }
    }

    #[cold]
    fn spawn(&'static self, index: usize) -> Option<Thread> {
        let builder =
            thread::Builder::new().name(format!("anabranch-{index}")).stack_size(STACK_BYTES);
        let handle = builder.spawn(move || self.serve(index)).ok()?;
        Some(handle.thread().clone())
    }

    fn serve(&self, index: usize) {
        let share = &self.shares[index];
        let mut idle_since = Instant::now();
        loop {
            poll(|| share.has_tasks() || self.resting.load(Relaxed));
            if share.has_tasks() {
                self.work(index, share.job());
                idle_since = Instant::now();
            } else if self.resting.load(Relaxed) || idle_since.elapsed() > SPIN_TIME {
                share.sleep();
                idle_since = Instant::now();
            } else {
                thread::yield_now();
            }
        }
    }

    fn set_resting(&self, resting: bool) {
        // Even a store of the same value would take the cache line from every spinning worker.
        if self.resting.load(Relaxed) != resting {
            self.resting.store(resting, Relaxed);
        }
    }
}

/// Spins for a few microseconds, or until `ready` holds, and says whether it did.
fn poll(ready: impl Fn() -> bool) -> bool {
    for _ in 0..POLLS_PER_YIELD {
        if ready() {
            return true;
        }
        spin_loop();
    }
    false
}

/// A forked child has none of the workers and may inherit a job in mid-run, so it abandons the
/// pool and starts another. Registering more than once is harmless.
fn forget_pool_on_fork() {
    #[cfg(unix)]
    {
        unsafe extern "C" fn forget() {
            POOL.store(null_mut(), Relaxed);
        }
        // SAFETY: the handler only stores to an atomic, which is async-signal-safe.
        unsafe { libc::pthread_atfork(None, None, Some(forget)) };
    }
}
