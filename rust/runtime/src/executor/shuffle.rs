//! A debugging mode that exposes a plan's missing events and wrongly shared bytes.
//!
//! Of the ready streams, the one with the highest random priority takes the next step. A fair coin
//! would keep the streams level, and hide the faults that need one far ahead or far behind. So
//! priorities last, and each run chooses how often they change, from never to at every step.

use std::cell::Cell;
use std::collections::VecDeque;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::steps::Steps;

/// NaN as a float of any width, and -1 as an integer.
const POISON: u8 = 0xff;

/// The mean number of steps between two draws of the priorities.
const PATIENCE: [u64; 5] = [1, 4, 32, u64::MAX, u64::MAX];

pub struct Shuffle {
    seed: u64,
    runs: AtomicU64,
    arena_bytes: usize,
    streams: usize,
    /// For each step, the innermost stream that it belongs to and that has others beside it.
    stream_of: Vec<Option<usize>>,
}

impl Shuffle {
    pub fn new(seed: u64, steps: &Steps, arena_bytes: usize) -> Self {
        let mut stream_of = vec![None; steps.steps.len()];
        for (stream, range) in steps.streams.iter().enumerate().rev() {
            stream_of[range.clone()].fill(Some(stream));
        }
        Self { seed, runs: 0.into(), arena_bytes, streams: steps.streams.len(), stream_of }
    }

    /// Poisons the arena, and draws the order of the next run.
    ///
    /// # Safety
    ///
    /// `arena` has the plan's size, and belongs to this run.
    pub unsafe fn start(&self, arena: *mut u8) -> Order<'_> {
        // SAFETY: by the caller's promise.
        unsafe { arena.write_bytes(POISON, self.arena_bytes) };
        let random = Random(mix(mix(self.seed) ^ self.runs.fetch_add(1, Relaxed)).into());
        Order {
            stream_of: &self.stream_of,
            priorities: (0..self.streams).map(|_| random.next().into()).collect(),
            patience: PATIENCE[random.next() as usize % PATIENCE.len()],
            random,
        }
    }
}

pub struct Order<'a> {
    stream_of: &'a [Option<usize>],
    priorities: Vec<Cell<u64>>,
    patience: u64,
    random: Random,
}

impl Order<'_> {
    pub fn is_in_stream(&self, position: usize) -> bool {
        self.stream_of[position].is_some()
    }

    /// Takes the position of the stream that goes next.
    pub fn choose(&self, ready: &mut VecDeque<usize>) -> Option<usize> {
        let priority = |at: usize| self.stream_of[ready[at]].map(|stream| &self.priorities[stream]);
        let best = (0..ready.len()).max_by_key(|&at| priority(at))?;
        if self.random.next().is_multiple_of(self.patience) {
            // Redrawing only the winner's would leave a stream with a low draw behind for good.
            (0..ready.len()).filter_map(priority).for_each(|it| it.set(self.random.next()));
        }
        ready.swap_remove_back(best)
    }
}

/// SplitMix64.
struct Random(Cell<u64>);

impl Random {
    fn next(&self) -> u64 {
        self.0.set(self.0.get().wrapping_add(0x9e37_79b9_7f4a_7c15));
        mix(self.0.get())
    }
}

fn mix(mut bits: u64) -> u64 {
    bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ bits >> 31
}
