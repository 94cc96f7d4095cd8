//! Checks the pool and the streams under loom, in every order and with every stale read that the
//! memory model allows, up to a number of preemptions, which LOOM_MAX_PREEMPTIONS overrides.
//!
//! `cargo test --release -p anabranch-runtime --features loom --test model`
//!
//! A missing ordering shows as a race on a [`Datum`]. The caller could do all the work itself, so
//! a lost wake-up shows only because tasks wait for each other at a [`Meeting`], as a deadlock.
//! Timeouts never expire here, so they hide nothing.

mod plans;

use std::sync::PoisonError;

use anabranch_core::plan::Instruction;
use anabranch_runtime::executor::Stop;
use anabranch_runtime::pool::{self, Seat, Stopped};
use loom::cell::UnsafeCell;
use loom::sync::{Condvar, Mutex};
use plans::*;

fn check(preemptions: usize, scenario: fn()) {
    // The pool is one per process.
    static TURN: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(preemptions);
    builder.max_branches = 10_000;
    builder.check(move || {
        scenario();
        loom::stop_exploring();
        pool::shut_down();
    });
}

/// Plain memory.
#[derive(Default)]
struct Datum(UnsafeCell<usize>);

// SAFETY: loom fails the test on any access that is not ordered.
unsafe impl Sync for Datum {}

impl Datum {
    fn get(&self) -> usize {
        // SAFETY: as for `Sync`.
        self.0.with(|value| unsafe { *value })
    }

    fn add(&self, amount: usize) {
        // SAFETY: as for `Sync`.
        self.0.with_mut(|value| unsafe { *value += amount });
    }
}

/// A barrier for two.
#[derive(Default)]
struct Meeting(Mutex<usize>, Condvar);

impl Meeting {
    fn attend(&self) {
        let mut arrived = self.0.lock().unwrap();
        *arrived += 1;
        let complete = arrived.next_multiple_of(2);
        self.1.notify_all();
        while *arrived < complete {
            arrived = self.1.wait(arrived).unwrap();
        }
    }
}

fn data() -> &'static [Datum; 3] {
    leak(Default::default())
}

fn meeting() -> Instruction {
    let meeting = leak(Meeting::default());
    kernel(|| meeting.attend())
}

#[test]
fn jobs_run_each_task_once_and_publish_its_writes() {
    check(2, || {
        let data = data();
        for _ in 0..2 {
            Seat::new(2).run(2, 2, &|task| data[task].add(1)).unwrap();
        }
        assert_eq!(data.each_ref().map(Datum::get), [2, 2, 0]);
    });
}

#[test]
fn a_job_wakes_a_worker_that_is_falling_asleep() {
    check(3, || {
        let meeting = Meeting::default();
        for _ in 0..2 {
            Seat::new(2).run(2, 2, &|_| meeting.attend()).unwrap();
            pool::park();
        }
    });
}

#[test]
fn a_stopped_job_leaves_no_task_running() {
    check(2, || {
        let data = data();
        let _ = Seat::new(2).watched(&|| Err(Stopped)).run(2, 3, &|task| data[task].add(1));
        assert!(data.iter().all(|datum| datum.get() <= 1));
    });
}

#[test]
fn events_and_the_final_join_order_the_streams() {
    check(2, || {
        let [a, b, c] = data();
        let first = vec![kernel(|| a.add(1)), record(0), wait(1), kernel(|| c.add(b.get()))];
        let second = vec![wait(0), kernel(|| b.add(a.get())), record(1), kernel(|| a.add(1))];
        Bound::new(body([first, second])).run(2).unwrap();
        assert_eq!([a, b, c].map(Datum::get), [2, 1, 1]);
    });
}

#[test]
fn an_event_wakes_a_thread_for_its_stream() {
    for scenario in [|| wake_for_stream(0), || wake_for_stream(1)] {
        check(2, scenario);
    }
}

fn wake_for_stream(recorder: usize) {
    let meeting = meeting();
    let mut streams = vec![vec![wait(0), meeting.clone()]];
    streams.insert(recorder, vec![record(0), meeting]);
    Bound::new(body(streams)).run(2).unwrap();
}

#[test]
fn a_job_on_a_stream_wakes_the_other_thread() {
    for scenario in [|| wake_for_job(0), || wake_for_job(1)] {
        check(2, scenario);
    }
}

fn wake_for_job(publisher: usize) {
    let (meeting, data) = (leak(Meeting::default()), data());
    let job = tasks(2, |task| {
        meeting.attend();
        data[task].add(1);
    });
    let mut streams = vec![vec![kernel(|| ())]];
    streams.insert(publisher, vec![job, kernel(|| data[2].add(data[0].get() + data[1].get()))]);
    Bound::new(body(streams)).run(2).unwrap();
    assert_eq!(data[2].get(), 2);
}

#[test]
fn a_host_call_wakes_the_caller_and_leaves_the_rest_to_workers() {
    check(2, || {
        let (meeting, [a, ..]) = (leak(Meeting::default()), data());
        let native = vec![host(0), wait(0), kernel(|| meeting.attend())];
        let hosted = vec![kernel(|| a.add(1)), host(0), record(0), host(1)];
        let host = |number| {
            if number == 1 {
                a.add(1);
                meeting.attend();
            }
            Ok(())
        };
        Bound::new(body([native, hosted])).run_with(2, host, || Ok(())).unwrap();
        assert_eq!(a.get(), 2);
    });
}

#[test]
fn gates_reset_between_iterations_of_a_nested_body() {
    check(2, || {
        let [a, b, _] = data();
        let first = vec![kernel(|| a.add(b.get() + 1)), record(0)];
        let second = vec![wait(0), kernel(|| b.add(a.get()))];
        let looping = vec![repeat(0, 2, body([first, second]))];
        Bound::new(body([looping, vec![kernel(|| ())]])).run(2).unwrap();
        assert_eq!([a, b].map(Datum::get), [3, 4]);
    });
}

#[test]
fn a_failure_leaves_nothing_running_and_the_pool_usable() {
    for scenario in [|| fail_on(0), || fail_on(1)] {
        check(2, scenario);
    }
}

fn fail_on(failing: usize) {
    let [a, b, _] = data();
    let mut streams = vec![vec![kernel(|| a.add(1)), wait(0), kernel(|| b.add(1))]];
    streams.insert(failing, vec![failure(3), record(0)]);
    let outcome = Bound::new(body(streams)).run(2);
    assert_eq!(outcome, Err(Stop::Failed { check: CHECK, culprit: 3 }));
    assert!(a.get() <= 1 && b.get() == 0);
    Bound::new(body(vec![vec![meeting()]; 2])).run(2).unwrap();
}

#[test]
fn two_offers_wake_two_workers() {
    check(1, || {
        let [one, other] = [meeting(), meeting()];
        let first = vec![record(0), one.clone(), other.clone()];
        let streams = [first, vec![wait(0), other], vec![wait(0), one]];
        Bound::new(body(streams)).run(3).unwrap();
    });
}

#[test]
fn two_callers_take_turns_with_the_pool() {
    check(1, || {
        let call = || {
            let [a, b, _] = data();
            Bound::new(body([vec![kernel(|| a.add(1))], vec![kernel(|| b.add(1))]]))
                .run(2)
                .unwrap();
            assert_eq!([a, b].map(Datum::get), [1, 1]);
        };
        // Loom cannot see the pointer by which a new pool is published.
        Seat::new(2).run(2, 2, &|_| ()).unwrap();
        let other = loom::thread::spawn(call);
        call();
        other.join().unwrap();
    });
}
