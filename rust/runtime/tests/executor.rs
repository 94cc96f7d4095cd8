//! Streams, loops, failures and interruptions, on plans built by hand.
//!
//! A barrier proves that work overlaps: the test ends only if it does.

mod plans;

use std::collections::HashSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Barrier, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use anabranch_core::ir::SymbolId;
use anabranch_core::plan::{Body, Instruction};
use anabranch_runtime::executor::Stop;
use plans::*;

/// Tests take turns, because a call that finds the pool taken works alone.
fn exclusive() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A kernel whose tasks each wait at the barrier.
fn meet(barrier: &'static Barrier, count: usize) -> Instruction {
    tasks(count, |_| _ = barrier.wait())
}

fn side_by_side(streams: usize) -> Body {
    let barrier = leak(Barrier::new(streams));
    body(vec![vec![meet(barrier, 1)]; streams])
}

fn nap() {
    thread::sleep(Duration::from_millis(2));
}

#[test]
fn streams_overlap_also_in_loops_within_streams() {
    let _turn = exclusive();
    Bound::new(side_by_side(4)).run(4).unwrap();
    let inner = repeat(0, 50, side_by_side(3));
    Bound::new(body([vec![kernel(nap)], vec![inner]])).run(3).unwrap();
}

#[test]
fn a_kernel_on_any_stream_spreads_over_threads_that_become_idle() {
    let _turn = exclusive();
    for wide in 0..2 {
        let barrier = leak(Barrier::new(4));
        let mut streams = [vec![kernel(nap)], vec![kernel(nap)]];
        streams[wide] = vec![meet(barrier, 4)];
        Bound::new(body(streams)).run(4).unwrap();
    }
}

#[test]
fn a_waiting_stream_holds_no_thread() {
    let _turn = exclusive();
    let barrier = leak(Barrier::new(2));
    let mut streams = vec![vec![wait(0), wait(1), kernel(|| ())]; 6];
    streams.extend([0, 1].map(|event| vec![meet(barrier, 1), record(event)]));
    Bound::new(body(streams)).run(2).unwrap();
}

#[test]
fn no_more_threads_work_than_were_asked_for() {
    let _turn = exclusive();
    for threads in [1, 2, 3].repeat(20) {
        Bound::new(side_by_side(6)).run(6).unwrap();
        let seen = leak(Mutex::new(HashSet::new()));
        let note = tasks(16, |_| _ = seen.lock().unwrap().insert(thread::current().id()));
        Bound::new(body(vec![vec![note; 5]; 8])).run(threads).unwrap();
        assert!(seen.lock().unwrap().len() <= threads);
    }
}

#[test]
fn native_streams_carry_on_during_a_host_call() {
    let _turn = exclusive();
    let barrier = leak(Barrier::new(2));
    let streams = [vec![kernel(nap), meet(barrier, 1)], vec![kernel(|| ()), host(0)]];
    let host = |_| {
        barrier.wait();
        Ok(())
    };
    Bound::new(body(streams)).run_with(2, host, || Ok(())).unwrap();
}

#[test]
fn the_caller_leaves_a_loop_for_a_host_call() {
    let _turn = exclusive();
    let flag = leak(AtomicBool::new(true));
    let looping = while_set(flag, Body::default(), Body::default());
    let streams = [vec![looping, host(0)], vec![kernel(nap), host(1)]];
    let host = |_| {
        flag.store(false, Relaxed);
        Ok(())
    };
    Bound::new(body(streams)).run_with(2, host, || Ok(())).unwrap();
}

#[test]
fn loops_count_like_range() {
    let last = i64::MAX;
    let cases: [(_, _, _, &[i64]); 5] = [
        (2, 9, 3, &[2, 5, 8]),
        (3, -2, -2, &[3, 1, -1]),
        (4, 4, 1, &[]),
        (0, 5, -1, &[]),
        (last - 3, last, 2, &[last - 3, last - 1]),
    ];
    for (start, stop, step, expected) in cases {
        let seen = leak(Mutex::new(Vec::new()));
        let note = launch(absolute(symbol(0)), 1, |index| {
            seen.lock().unwrap().push(index as i64);
            None
        });
        let counted = range(0, [start.into(), stop.into()], step, body([vec![note]]));
        Bound::new(body([vec![counted]])).run(1).unwrap();
        assert_eq!(*seen.lock().unwrap(), expected);
    }
}

#[test]
fn a_loaded_index_wraps_once_and_can_bound_a_loop() {
    for (index, expected) in [(4, Ok(4)), (-3, Ok(7)), (10, Err(10)), (-11, Err(-11))] {
        let count = leak(AtomicUsize::new(0));
        let source = address_of::<i64>(leak(index));
        let step = kernel(|| _ = count.fetch_add(1, Relaxed));
        let stream = vec![
            Instruction::Index { source, symbol: SymbolId(1), check: CHECK },
            range(0, [0.into(), symbol(1)], 1, body([vec![step]])),
        ];
        let outcome = Bound::new(body([stream])).run(1).map(|()| count.load(Relaxed));
        assert_eq!(outcome, expected.map_err(|culprit| Stop::Failed { check: CHECK, culprit }));
    }
}

#[test]
fn a_failure_waits_for_running_work_and_starts_none_that_depends_on_it() {
    let _turn = exclusive();
    for failing in 0..2 {
        let (barrier, ended) = (leak(Barrier::new(2)), leak(AtomicBool::new(false)));
        let slow = kernel(|| {
            barrier.wait();
            nap();
            ended.store(true, Relaxed);
        });
        let mut streams = vec![vec![slow], vec![wait(0), kernel(|| unreachable!())]];
        streams.insert(failing, vec![meet(barrier, 1), failure(5), record(0)]);
        let mut bound = Bound::new(body(streams));
        for _ in 0..3 {
            assert_eq!(bound.run(2), Err(Stop::Failed { check: CHECK, culprit: 5 }));
            assert!(ended.swap(false, Relaxed));
        }
    }
}

#[test]
fn the_earliest_failing_task_is_reported() {
    let _turn = exclusive();
    let failing = launch(absolute(0), 64, |task| (task >= 20).then_some(task as i64));
    let mut bound = Bound::new(body([vec![kernel(|| ())], vec![failing]]));
    for _ in 0..100 {
        assert_eq!(bound.run(3), Err(Stop::Failed { check: CHECK, culprit: 20 }));
    }
}

#[test]
fn a_host_call_that_fails_or_panics_stops_an_endless_stream() {
    let _turn = exclusive();
    let streams = [vec![kernel(nap), host(0)], vec![endless(Body::default())]];
    let mut bound = Bound::new(body(streams));
    assert_eq!(bound.run_with(2, |_| Err("host"), || Ok(())), Err(Stop::Caller("host")));
    let panicking = || bound.run_with(2, |_| panic!("host"), || Ok(()));
    assert!(catch_unwind(AssertUnwindSafe(panicking)).is_err());
    Bound::new(side_by_side(2)).run(2).unwrap();
}

#[test]
fn polling_stops_every_kind_of_long_run() {
    let _turn = exclusive();
    let (empty, light) = (Body::default, || kernel(|| ()));
    let long_kernel = || tasks(1 << 20, |_| nap());
    let plans = [
        body([vec![endless(empty())]]),
        body([vec![repeat(0, i64::MAX, empty())]]),
        body([vec![endless(body([vec![light()], vec![light()]]))]]),
        body([vec![kernel(nap)], vec![endless(empty())]]),
        body([vec![kernel(nap)], vec![endless(body([vec![light()], vec![light()]]))]]),
        body([vec![long_kernel()]]),
        body([vec![kernel(nap)], vec![long_kernel()]]),
    ];
    for plan in plans {
        for threads in [1, 2] {
            let outcome = Bound::new(plan.clone()).run_with(threads, |_| Ok(()), || Err("poll"));
            assert_eq!(outcome, Err(Stop::Caller("poll")));
        }
        Bound::new(side_by_side(2)).run(2).unwrap();
    }
}

#[test]
#[should_panic(expected = "never comes")]
fn streams_that_wait_for_each_other_do_not_pass_for_finished() {
    let _ = Bound::new(body([vec![wait(0), record(1)], vec![wait(1), record(0)]])).run(1);
}

fn shuffled_orders(seed: u64, length: usize, runs: usize) -> Vec<String> {
    let log = leak(Mutex::new(String::new()));
    let stream = |name| vec![kernel(move || log.lock().unwrap().push(name)); length];
    let mut bound = Bound::shuffled(body(['a', 'b'].map(stream)), Some(seed));
    let run = |_| bound.run(4).map(|()| std::mem::take(&mut *log.lock().unwrap())).unwrap();
    (0..runs).map(run).collect()
}

#[test]
fn shuffling_reaches_every_order_and_repeats_for_a_seed() {
    let orders = shuffled_orders(1, 3, 2000);
    assert_eq!(orders.iter().collect::<HashSet<_>>().len(), 20);
    assert_eq!(orders, shuffled_orders(1, 3, 2000));
    assert_ne!(orders, shuffled_orders(2, 3, 2000));
}

#[test]
fn shuffling_lets_either_stream_run_far_ahead() {
    let orders = shuffled_orders(0, 200, 30);
    for name in ["a", "b"] {
        assert!(orders.iter().any(|order| order.starts_with(&name.repeat(200))));
    }
}

#[test]
fn shuffling_poisons_the_arena_before_each_run() {
    let reader = launch(arena(), 1, |address| {
        // SAFETY: the pointer is the start of the arena.
        let bytes = unsafe { (address as *mut [u8; ARENA_BYTES]).replace([0; ARENA_BYTES]) };
        (bytes != [0xff; ARENA_BYTES]).then_some(0)
    });
    let mut bound = Bound::shuffled(body([vec![reader]]), Some(0));
    (0..2).for_each(|_| bound.run(1).unwrap());
}
