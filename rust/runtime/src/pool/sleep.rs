//! How an idle thread waits, and how it is woken.
//!
//! The sleeper raises its flag and then looks for work. The waker offers work and then looks at
//! the flag. With a fence in the middle of each, at least one of them sees the other.

use std::time::{Duration, Instant};

use super::sync::atomic::Ordering::{Relaxed, SeqCst};
use super::sync::atomic::{AtomicBool, fence};
use super::sync::{Condvar, Mutex, lock, poll, yield_now};

/// How long an idle thread spins. Several times the cost of waking one, so that the serial
/// stretches between two kernels do not put it to sleep.
const SPIN_TIME: Duration = Duration::from_micros(if cfg!(feature = "loom") { 0 } else { 200 });

#[derive(Default)]
#[repr(align(128))]
pub struct Sleeper {
    asleep: AtomicBool,
    /// Held from raising the flag until waiting, so that no signal falls in between.
    bed: Mutex<()>,
    alarm: Condvar,
}

impl Sleeper {
    /// Waits until `called` holds, or at most `limit`. It may return early. It spins first,
    /// unless it is `tired`.
    pub fn wait(
        &self,
        called: impl Fn() -> bool,
        tired: impl Fn() -> bool,
        limit: Option<Duration>,
    ) {
        let mut since = None;
        while !poll(|| called() || tired()) {
            if since.get_or_insert_with(Instant::now).elapsed() >= SPIN_TIME {
                return self.sleep(called, limit);
            }
            // The thread that will make work may need this core.
            yield_now();
        }
        if !called() && tired() {
            self.sleep(called, limit);
        }
    }

    fn sleep(&self, called: impl Fn() -> bool, limit: Option<Duration>) {
        let bed = lock(&self.bed);
        self.asleep.store(true, Relaxed);
        fence(SeqCst);
        match limit {
            _ if called() => drop(bed),
            Some(limit) => drop(self.alarm.wait_timeout(bed, limit)),
            None => drop(self.alarm.wait(bed)),
        }
        self.asleep.store(false, Relaxed);
    }

    /// Lowers the flag, so that the next offer wakes another thread.
    fn wake(&self) -> bool {
        if !self.asleep.load(Relaxed) {
            return false;
        }
        let bed = lock(&self.bed);
        let was_asleep = self.asleep.swap(false, Relaxed);
        drop(bed);
        self.alarm.notify_one();
        was_asleep
    }
}

/// Wakes the first `count` of these threads that sleep. Follows the offer of work.
pub fn wake<'a>(sleepers: impl IntoIterator<Item = &'a Sleeper>, count: usize) {
    fence(SeqCst);
    sleepers.into_iter().filter(|sleeper| sleeper.wake()).take(count).for_each(drop);
}
