//! The process-wide pool, which runs both streams and the tasks of their kernels.
//!
//! One caller holds the pool at a time, for one job or for one set of streams, and counts as
//! thread 0. A caller that finds it taken works alone. While streams run, their threads form a
//! crew: each takes a ready stream if there is one, and otherwise helps with another's job.

mod board;
mod crew;
mod process;
mod seat;
mod share;
mod sleep;
pub(crate) mod sync;

use std::sync::OnceLock;

use board::Board;
use crew::Crew;
use sleep::{Sleeper, wake};
use sync::Isolated;
use sync::atomic::Ordering::{Acquire, Relaxed, Release};
use sync::atomic::{AtomicBool, AtomicUsize};

pub(crate) use crew::Cursor;
pub use process::{ThreadLimit, default_threads};
pub use seat::{Seat, Stopped};

const MAX_THREADS: usize = if cfg!(feature = "loom") { 3 } else { 256 };

/// Tells idle workers to sleep now, leaving their cores to code that has its own threads.
pub fn park() {
    if let Some(pool) = Pool::existing() {
        pool.set_resting(true);
    }
}

/// Ends the workers, as each execution of a model must.
#[cfg(feature = "loom")]
pub fn shut_down() {
    if let Some(pool) = Pool::abandon() {
        wake(&pool.sleepers, MAX_THREADS);
    }
}

struct Pool {
    held: Isolated<AtomicBool>,
    /// The threads that have a board, the caller included. Only the holder changes it.
    hired: AtomicUsize,
    boards: Box<[OnceLock<Board>]>,
    sleepers: Box<[Sleeper]>,
    crew: Crew,
    /// The threads of the latest crew.
    crew_threads: AtomicUsize,
    /// Counts the jobs that crews have published, so that an idle thread need not poll every board.
    notices: Isolated<AtomicUsize>,
    /// Set by [`park`], cleared by the next job or crew.
    resting: AtomicBool,
    /// Set in a forked child, where the workers are gone.
    abandoned: AtomicBool,
}

/// The right to use the pool.
struct Lease(&'static Pool);

impl Lease {
    fn take(threads: usize) -> Option<Lease> {
        let pool = Pool::get();
        if pool.held.0.swap(true, Acquire) {
            return None;
        }
        if pool.hired.load(Relaxed) < threads {
            pool.hire(threads);
        }
        Some(Lease(pool))
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.0.held.0.store(false, Release);
    }
}

impl Pool {
    fn new() -> Self {
        Self {
            held: Isolated::default(),
            hired: AtomicUsize::new(0),
            boards: (0..MAX_THREADS).map(|_| OnceLock::new()).collect(),
            sleepers: (0..MAX_THREADS).map(|_| Sleeper::default()).collect(),
            crew: Crew::default(),
            crew_threads: AtomicUsize::new(0),
            notices: Isolated::default(),
            resting: AtomicBool::new(false),
            abandoned: AtomicBool::new(false),
        }
    }

    #[cold]
    fn hire(&'static self, threads: usize) {
        for index in self.hired.swap(threads, Relaxed)..threads {
            self.boards[index].get_or_init(Board::new);
            if index > 0 {
                sync::spawn(format!("anabranch-{index}"), move || self.serve(index));
            }
        }
    }

    fn board(&self, index: usize) -> &Board {
        self.boards[index].get().expect("a hired thread has a board")
    }

    fn serve(&'static self, index: usize) {
        // A lone caller's job costs a worker one cache line: it sees its share and nothing else.
        let share = &self.board(0).shares[index];
        let has_stream = || self.crew.status().has_stream_for(index);
        let mut seen = 0;
        while !self.is_abandoned() {
            if has_stream() {
                self.run_streams(index);
            } else if let Some(job) = share.open_job() {
                self.board(0).work(index, job, || !has_stream());
            } else if !self.help(index, &mut seen, || !has_stream()) {
                let called = || {
                    share.open_job().is_some()
                        || has_stream()
                        || self.has_news(index, seen)
                        || self.is_abandoned()
                };
                self.sleepers[index].wait(called, || self.resting.load(Relaxed), None);
            }
        }
    }

    /// Tells a crew of a job on one of its boards, and wakes up to `helpers` of its threads.
    fn announce(&self, threads: usize, helpers: usize) {
        self.notices.0.fetch_add(1, Release);
        wake(&self.sleepers[..threads], helpers);
    }

    fn has_news(&self, index: usize, seen: usize) -> bool {
        self.notices.0.load(Relaxed) != seen && index < self.crew_threads.load(Relaxed)
    }

    /// Works on one of the crew's jobs, and says whether there was any. If not, it notes in `seen`
    /// how far it has looked.
    fn help(&self, index: usize, seen: &mut usize, mut carry_on: impl FnMut() -> bool) -> bool {
        let notices = self.notices.0.load(Acquire);
        let helped = notices != *seen
            && (0..self.crew_threads.load(Acquire)).any(|publisher| {
                let board = self.board(publisher);
                let job = board.job();
                index < job.threads() && board.work(index, job, &mut carry_on)
            });
        if !helped {
            *seen = notices;
        }
        helped
    }

    fn is_abandoned(&self) -> bool {
        self.abandoned.load(Relaxed)
    }

    fn set_resting(&self, resting: bool) {
        // Even a store of the same value would take the cache line from every spinning worker.
        if self.resting.load(Relaxed) != resting {
            self.resting.store(resting, Relaxed);
        }
    }
}
