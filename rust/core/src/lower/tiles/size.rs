//! Estimates how long stages take in tiles of some size, and finds a good size.
//!
//! Small tiles stay in the cache and balance well. Large ones reread less of what all tiles share,
//! such as weights, and walk memory in longer runs.

use smallvec::SmallVec;

use super::chain::Axis;
use super::stage::Stage;
use crate::ir::{BufferId, Dims};
use crate::lower::split::{divide_up, tasks_repaid};
use crate::rates::{ADDITION, BYTE, DISPATCH};

/// So much of each array is still in a core's own cache when the next stage wants it.
const CACHED_BYTES: f64 = (128 << 10) as f64;
/// The most of one array that a tile hands on. It bounds each thread's scratch.
const MOST_BYTES: f64 = (1 << 20) as f64;
/// Starting on a new run of memory costs as much as moving this many bytes.
const RUN_BYTES: f64 = 128.0;
/// Larger arrays are not in any cache. Their bytes cost more, and so does each new run, on which
/// the prefetcher starts over.
const NEAR_BYTES: f64 = (4 << 20) as f64;
const FAR_BYTE: f64 = 3.0 * BYTE;
const FAR_RUN_BYTES: f64 = 2048.0;
/// Bringing a byte of a product's operand into the order of its microkernel.
const PACKING: f64 = 2.0 * BYTE;
/// Calling a stage for one tile.
const CALL: f64 = 3.0 * DISPATCH;
/// Starting the threads, and waiting for them.
const MEETING: f64 = 1_000.0;
/// The share of a tile by which the slowest thread ends after the others.
const STRAGGLING: f64 = 0.1;
/// What tasks of whole iterations typically take, over a perfect division.
const UNEVENNESS: f64 = 1.2;
/// Beyond this many tiles for each thread, balance gains nothing.
const TILES_PER_THREAD: i64 = 8;

/// A buffer, as some stages walk it.
struct Array {
    buffer: BufferId,
    /// Along each axis, without signs.
    strides: Dims,
    bytes: i64,
    stages: u32,
    last_stage: usize,
    /// The times that a product reads it.
    packings: u32,
    is_written: bool,
}

impl Array {
    fn is_handed_on(&self) -> bool {
        self.is_written && self.stages > 1
    }

    /// The time to move a tile of so many bytes, which lie in runs of `run`, for all the stages.
    fn traffic(&self, bytes: f64, run: f64) -> f64 {
        let pass = |among: f64| match among > NEAR_BYTES && self.packings == 0 {
            true => FAR_BYTE * (1.0 + FAR_RUN_BYTES / run),
            false => BYTE * (1.0 + RUN_BYTES / run),
        };
        let first = pass(if self.is_handed_on() { bytes } else { self.bytes as f64 });
        let again = if bytes <= CACHED_BYTES { 0.0 } else { pass(bytes) };
        let packing = PACKING * (1.0 + RUN_BYTES / run);
        bytes * (first + f64::from(self.stages - 1) * again + f64::from(self.packings) * packing)
    }
}

pub struct Model<'a> {
    axes: &'a [Axis],
    arrays: SmallVec<[Array; 8]>,
    stages: usize,
    /// In additions.
    work: i64,
    most_threads: i64,
}

pub struct Size {
    /// Positions per tile along each axis.
    pub chunks: Dims,
    pub threads: usize,
    /// From start to end, on those threads.
    pub nanoseconds: f64,
}

struct Estimate {
    size: Size,
    tiles: i64,
    /// The most bytes of one array that a tile hands from stage to stage.
    handed_on: f64,
}

impl<'a> Model<'a> {
    pub fn new<'s>(stages: impl Iterator<Item = &'s Stage>, axes: &'a [Axis]) -> Self {
        let mut model = Self { axes, arrays: SmallVec::new(), stages: 0, work: 0, most_threads: 1 };
        stages.for_each(|stage| model.add(stage));
        let sizes = model.arrays.iter().map(|array| array.bytes);
        model.most_threads = tasks_repaid(model.work, sizes).max(1);
        model
    }

    fn add(&mut self, stage: &Stage) {
        let number = self.stages;
        for (place, view) in stage.places.iter().enumerate() {
            let stride = |axis: &Axis| stage.stride(place, axis.digits[number]).abs();
            let (buffer, strides) = (view.buffer, self.axes.iter().map(stride).collect());
            let known =
                self.arrays.iter().position(|it| it.buffer == buffer && it.strides == strides);
            let index = known.unwrap_or_else(|| {
                let (bytes, packings, is_written) = (0, 0, false);
                let (stages, last_stage) = (1, number);
                let new =
                    Array { buffer, strides, bytes, stages, last_stage, packings, is_written };
                self.arrays.push(new);
                self.arrays.len() - 1
            });
            let array = &mut self.arrays[index];
            array.bytes = array.bytes.max(view.footprint().saturating_mul(view.dtype.size()));
            array.stages += u32::from(std::mem::replace(&mut array.last_stage, number) != number);
            array.packings += u32::from(stage.is_product() && !stage.writes[place]);
            array.is_written |= stage.writes[place];
        }
        self.work = self.work.saturating_add(stage.work);
        self.stages += 1;
    }

    /// The time if the work could be divided along any loop.
    pub fn cut_freely(&self, threads: usize) -> f64 {
        let whole = self.estimate(self.axes.iter().map(|axis| axis.extent).collect(), 1);
        let shared = whole.size.nanoseconds / self.most_threads.min(threads as i64) as f64;
        whole.size.nanoseconds.min(shared * UNEVENNESS + MEETING)
    }

    /// Halves the tile along whichever axis costs least, and keeps the best that it meets.
    /// `None`, for any number of threads, if even the smallest tile is too large.
    pub fn best(&self, threads: usize) -> Option<Size> {
        let threads = self.most_threads.min(threads as i64);
        let enough = if threads > 1 { threads * TILES_PER_THREAD } else { 1 };
        let mut next = Some(self.estimate(self.axes.iter().map(|it| it.extent).collect(), threads));
        let mut best: Option<Size> = None;
        while let Some(Estimate { size, tiles, handed_on }) = next {
            let is_small = tiles >= enough && handed_on <= CACHED_BYTES;
            next = (0..self.axes.len())
                .filter(|_| !is_small)
                .filter_map(|axis| Some(self.estimate(self.halve(&size.chunks, axis)?, threads)))
                .min_by(|a, b| a.size.nanoseconds.total_cmp(&b.size.nanoseconds));
            if handed_on <= MOST_BYTES
                && best.as_ref().is_none_or(|best| size.nanoseconds < best.nanoseconds)
            {
                best = Some(size);
            }
        }
        best
    }

    fn halve(&self, chunks: &Dims, axis: usize) -> Option<Dims> {
        let half = divide_up(chunks[axis], 2);
        // Whole vectors, where that hardly upsets the balance.
        let unit = self.axes[axis].unit.max(1 << (half / 16).clamp(1, 64).ilog2());
        let mut halved = chunks.clone();
        halved[axis] = divide_up(half, unit) * unit;
        (halved[axis] < chunks[axis]).then_some(halved)
    }

    fn estimate(&self, chunks: Dims, threads: i64) -> Estimate {
        let cuts = || self.axes.iter().map(|axis| axis.extent).zip(chunks.iter().copied());
        let tiles: i64 = cuts().map(|(extent, chunk)| divide_up(extent, chunk)).product();
        let share: f64 = cuts().map(|(extent, chunk)| chunk as f64 / extent as f64).product();
        let mut tile = self.work as f64 * share * ADDITION + self.stages as f64 * CALL;
        let mut handed_on = 0.0_f64;
        for array in &self.arrays {
            let (mut bytes, mut run) = (array.bytes as f64, f64::INFINITY);
            for ((extent, chunk), &stride) in cuts().zip(&array.strides) {
                if stride != 0 && chunk < extent {
                    bytes *= chunk as f64 / extent as f64;
                    run = run.min((chunk * stride) as f64);
                }
            }
            if array.is_handed_on() {
                handed_on = handed_on.max(bytes);
            }
            tile += array.traffic(bytes, run);
        }
        let (alone, threads) = (tiles as f64 * tile, threads.min(tiles));
        let shared = (divide_up(tiles, threads) as f64 + STRAGGLING) * tile + MEETING;
        let (threads, nanoseconds) = if shared < alone { (threads, shared) } else { (1, alone) };
        Estimate { size: Size { chunks, threads: threads as usize, nanoseconds }, tiles, handed_on }
    }
}
