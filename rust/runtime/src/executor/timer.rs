//! The times of a run's instructions.

use std::sync::{Mutex, PoisonError};
use std::time::Instant;

/// Later ones count towards the totals only.
const MOST_SPANS: usize = 100_000;

/// Instructions are numbered in the order of `Body::walk`, leaving out events.
#[derive(Default)]
pub struct Times {
    /// For each instruction, how often it ran and the seconds that it took in all.
    pub totals: Vec<(u64, f64)>,
    /// An instruction, and the seconds from the start of the run to its start and to its end.
    pub spans: Vec<(u32, f64, f64)>,
}

pub struct Timer {
    start: Instant,
    times: Mutex<Times>,
}

impl Default for Timer {
    fn default() -> Self {
        Self { start: Instant::now(), times: Mutex::default() }
    }
}

impl Timer {
    pub(super) fn note(&self, instruction: u32, start: Instant) {
        let [start, end] = [start, Instant::now()].map(|it| (it - self.start).as_secs_f64());
        let times = &mut *self.times.lock().unwrap_or_else(PoisonError::into_inner);
        if times.totals.len() <= instruction as usize {
            times.totals.resize(instruction as usize + 1, (0, 0.0));
        }
        let (count, seconds) = &mut times.totals[instruction as usize];
        (*count, *seconds) = (*count + 1, *seconds + end - start);
        if times.spans.len() < MOST_SPANS {
            times.spans.push((instruction, start, end));
        }
    }

    pub fn into_times(self) -> Times {
        self.times.into_inner().unwrap_or_else(PoisonError::into_inner)
    }
}
