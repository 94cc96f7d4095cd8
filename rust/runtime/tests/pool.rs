//! The pool runs every task once, within its thread limit, whatever its callers do.

use std::collections::HashSet;
use std::panic::catch_unwind;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Barrier, Mutex, MutexGuard, PoisonError};
use std::thread;

use anabranch_runtime::pool::{self, Seat, Stopped};

/// Tests take turns, because a job that finds the pool busy runs inline.
fn exclusive() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

fn run(threads: usize, tasks: usize, task: &(dyn Fn(usize) + Sync)) {
    Seat::new(threads).run(threads, tasks, task).unwrap();
}

fn assert_each_runs_once(threads: usize, tasks: usize) {
    let counts: Vec<_> = (0..tasks).map(|_| AtomicUsize::new(0)).collect();
    run(threads, tasks, &|task| {
        counts[task].fetch_add(1, Relaxed);
    });
    assert!(counts.iter().all(|count| count.load(Relaxed) == 1));
}

/// Returns only if `threads` threads run tasks at the same time.
fn meet(threads: usize) {
    let barrier = Barrier::new(threads);
    run(threads, threads, &|_| {
        barrier.wait();
    });
}

#[test]
fn every_task_runs_once() {
    let _turn = exclusive();
    for round in 0..20_000 {
        assert_each_runs_once(round % 6, round % 37);
    }
}

#[test]
fn more_tasks_than_a_share_can_number() {
    let _turn = exclusive();
    let tasks = (1 << 24) + 3;
    let last_ones = AtomicUsize::new(0);
    run(2, tasks, &|task| {
        if task >= tasks - 5 {
            last_ones.fetch_add(1, Relaxed);
        }
    });
    assert_eq!(last_ones.into_inner(), 5);
}

#[test]
fn workers_of_a_wider_job_stay_out_of_a_narrower_one() {
    let _turn = exclusive();
    for _ in 0..200 {
        meet(5);
        let seen = Mutex::new(HashSet::new());
        run(2, 64, &|_| {
            seen.lock().unwrap().insert(thread::current().id());
        });
        assert!(seen.into_inner().unwrap().len() <= 2);
    }
}

#[test]
fn each_thread_starts_on_its_own_share() {
    let _turn = exclusive();
    let (caller, barrier) = (thread::current().id(), Barrier::new(2));
    run(2, 8, &|task| {
        assert_eq!(thread::current().id() == caller, task < 4);
        barrier.wait();
    });
}

#[test]
fn parked_workers_wake_for_the_next_job() {
    let _turn = exclusive();
    for _ in 0..500 {
        pool::park();
        meet(3);
    }
}

#[test]
fn nested_and_concurrent_calls_complete() {
    let _turn = exclusive();
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                for _ in 0..500 {
                    run(3, 5, &|_| assert_each_runs_once(2, 7));
                }
            });
        }
    });
}

#[test]
fn a_panic_reaches_the_caller_and_leaves_the_pool_usable() {
    let _turn = exclusive();
    for failing in 0..2 {
        let barrier = Barrier::new(2);
        let outcome = catch_unwind(|| {
            run(2, 2, &|task| {
                barrier.wait();
                assert!(task != failing, "task failed");
            });
        });
        assert_eq!(outcome.unwrap_err().downcast_ref(), Some(&"task failed"));
        meet(2);
    }
}

#[test]
fn a_stopped_job_starts_no_more_tasks_and_waits_for_those_that_run() {
    let _turn = exclusive();
    for threads in [1, 3] {
        let (started, ended) = (AtomicUsize::new(0), AtomicUsize::new(0));
        let seat = Seat::new(threads).watched(&|| Err(Stopped));
        let outcome = seat.run(threads, 100_000, &|_| {
            started.fetch_add(1, Relaxed);
            thread::sleep(std::time::Duration::from_millis(1));
            ended.fetch_add(1, Relaxed);
        });
        assert_eq!(outcome, Err(Stopped));
        assert_eq!(ended.load(Relaxed), started.load(Relaxed));
        assert!(ended.into_inner() < 100_000);
        meet(threads);
    }
}

#[cfg(unix)]
#[test]
fn a_forked_child_starts_its_own_workers() {
    let _turn = exclusive();
    meet(2);
    let mut status = -1;
    // SAFETY: the child uses only the pool and the allocator, and exits without unwinding.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(60);
            meet(2);
            libc::_exit(0);
        }
        libc::waitpid(child, &mut status, 0);
    }
    assert_eq!(status, 0);
}
