//! Keeps a fork out of short stretches of work that hold a lock.
//!
//! A child has only the thread that forked, so it would wait for ever for a lock that another held.

use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread::yield_now;

/// The threads that are in such a stretch, and those that are forking.
static INSIDE: AtomicUsize = AtomicUsize::new(0);
static FORKING: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static DEPTH: Cell<usize> = const { Cell::new(0) };
}

/// While one lives, a fork waits. So its thread may wait only for others that hold one.
pub struct Unforked(PhantomData<*const ()>);

impl Unforked {
    pub fn new() -> Self {
        if DEPTH.replace(DEPTH.get() + 1) == 0 {
            watch();
            INSIDE.fetch_add(1, SeqCst);
            while FORKING.load(SeqCst) > 0 {
                INSIDE.fetch_sub(1, SeqCst);
                yield_now();
                INSIDE.fetch_add(1, SeqCst);
            }
        }
        Self(PhantomData)
    }
}

impl Drop for Unforked {
    fn drop(&mut self) {
        if DEPTH.replace(DEPTH.get() - 1) == 1 {
            INSIDE.fetch_sub(1, SeqCst);
        }
    }
}

fn watch() {
    // Not a `Once`, which is a lock itself. Watching twice is harmless.
    static WATCHING: AtomicBool = AtomicBool::new(false);
    if !WATCHING.load(SeqCst) {
        #[cfg(unix)]
        {
            unsafe extern "C" fn before() {
                FORKING.fetch_add(1, SeqCst);
                while INSIDE.load(SeqCst) > 0 {
                    yield_now();
                }
            }
            unsafe extern "C" fn in_parent() {
                FORKING.fetch_sub(1, SeqCst);
            }
            unsafe extern "C" fn in_child() {
                FORKING.store(0, SeqCst);
                INSIDE.store(0, SeqCst);
            }
            // SAFETY: the handlers only touch atomics and yield, which is async-signal-safe.
            unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
        }
        WATCHING.store(true, SeqCst);
    }
}
