//! The primitives that the pool and the streams synchronise with. The `loom` feature swaps them
//! for models, so that `tests/model.rs` checks the code that ships.

use std::sync::PoisonError;

#[cfg(feature = "loom")]
pub use loom::{
    cell::UnsafeCell,
    sync::{Condvar, Mutex, MutexGuard, atomic},
    thread::yield_now,
};
#[cfg(not(feature = "loom"))]
pub use std::{
    sync::{Condvar, Mutex, MutexGuard, atomic},
    thread::yield_now,
};

/// Keeps a value on cache lines of its own.
#[derive(Default)]
#[repr(align(128))]
pub struct Isolated<T>(pub T);

/// No lock is held across a task, so a panic never leaves one's contents half changed.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(not(feature = "loom"))]
#[derive(Default)]
pub struct UnsafeCell<T>(std::cell::UnsafeCell<T>);

#[cfg(not(feature = "loom"))]
impl<T> UnsafeCell<T> {
    pub fn with<R>(&self, read: impl FnOnce(*const T) -> R) -> R {
        read(self.0.get())
    }

    pub fn with_mut<R>(&self, write: impl FnOnce(*mut T) -> R) -> R {
        write(self.0.get())
    }
}

/// Starts a detached thread, unless the system refuses.
pub fn spawn(name: String, work: impl FnOnce() + Send + 'static) {
    #[cfg(feature = "loom")]
    let builder = loom::thread::Builder::new().stack_size(1 << 14);
    // The same stack as a main thread's, so that a task may run on either.
    #[cfg(not(feature = "loom"))]
    let builder = std::thread::Builder::new().stack_size(8 << 20);
    // Nobody waits for a worker to arrive, so the pool works without it.
    let _ = builder.name(name).spawn(work);
}

/// Spins for a few microseconds, or until `ready` holds, and says whether it did.
pub fn poll(ready: impl Fn() -> bool) -> bool {
    // Every caller tests `ready` again before it blocks, so polls would only enlarge the model.
    const POLLS: usize = if cfg!(feature = "loom") { 0 } else { 1024 };
    for _ in 0..POLLS {
        if ready() {
            return true;
        }
        std::hint::spin_loop();
    }
    false
}
