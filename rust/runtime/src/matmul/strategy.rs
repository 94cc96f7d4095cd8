//! The choices that depend on shape alone, which include every one that affects rounding.

use pulp::Arch;

use super::plain::NARROW;
use super::scalar::Scalar;
use super::shape::{Element, Shape};

/// Multiply-adds that scalar loops finish before another kernel has started.
const PLAIN_TERMS: usize = 64;
/// A dot product shorter than this would spend its time summing the lanes of a register.
const SHORT_DOT: usize = 8;
/// The least work, in estimated nanoseconds, that repays handing it to another thread.
const NANOSECONDS_PER_THREAD: f64 = 4000.0;
/// The most work in one task. A product can be stopped only between tasks, but each cut repeats
/// some packing.
const NANOSECONDS_PER_TASK: f64 = 2e8;
/// With few columns, a `b` of this depth is far too small to be packed as a constant.
#[cfg(target_arch = "x86_64")]
const SHALLOW: usize = 64;
const MOST_DEPTH_PARTS: usize = 16;
/// A larger result, or batch, has enough independent parts without cutting its sums.
const SMALL_RESULT: usize = 128 * 128;
const SMALL_BATCH: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kernel {
    Plain,
    DotColumns,
    SumRows,
    Blocked,
    /// Blocked, and `b` is panels already.
    Packed,
}

#[derive(Clone, Copy, Debug)]
pub struct Strategy {
    pub kernel: Kernel,
    /// The depth is cut into this many products, whose results are added in order.
    pub depth_parts: usize,
    /// The most threads that the whole batch keeps busy.
    pub useful_threads: usize,
    /// The fewest tasks that the whole batch may be cut into.
    pub fewest_tasks: usize,
}

impl Strategy {
    /// `shape` is normalised.
    pub fn choose<T: Scalar>(shape: &Shape) -> Strategy {
        Self::with::<T>(shape, choose_kernel(shape))
    }

    /// # Panics
    ///
    /// If the product is empty or complex, or the rows of `c` are not contiguous.
    pub fn of_convolution(shape: &Shape, kernel: Kernel) -> Strategy {
        assert!(shape.m > 0 && shape.n > 0 && shape.k > 0 && shape.c[1] == 1, "{shape:?}");
        match shape.element {
            Element::F32 => Self::with::<f32>(shape, kernel),
            Element::F64 => Self::with::<f64>(shape, kernel),
            Element::C64 | Element::C128 => panic!("complex convolution"),
        }
    }

    /// The widest, unless a row of a small product would fill no more than half a register. Partial
    /// registers need a packed `b` and slow stores. The sums are the same either way.
    #[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
    pub fn instructions<T: Scalar>(&self, shape: &Shape) -> Arch {
        #[cfg(target_arch = "x86_64")]
        if self.kernel == Kernel::Blocked
            && shape.n * size_of::<T>() <= size_of::<pulp::f32x8>()
            && shape.k <= SHALLOW
            && let Some(narrower) = pulp::x86::V3::try_new()
        {
            return Arch::V3(narrower);
        }
        Arch::new()
    }

    fn with<T: Scalar>(shape: &Shape, kernel: Kernel) -> Strategy {
        let item = nanoseconds::<T>(shape, kernel);
        let batch = item * shape.batch_size() as f64;
        let threads_per_item = item / NANOSECONDS_PER_THREAD;
        let depth_parts = depth_parts(shape, kernel).min(threads_per_item as usize);
        Strategy {
            kernel,
            // A power of two divides evenly among the usual numbers of threads.
            depth_parts: 1 << depth_parts.clamp(1, MOST_DEPTH_PARTS).ilog2(),
            useful_threads: (batch / NANOSECONDS_PER_THREAD) as usize,
            fewest_tasks: (batch / NANOSECONDS_PER_TASK).ceil() as usize,
        }
    }
}

fn choose_kernel(shape: &Shape) -> Kernel {
    let &Shape { m, n, k, b, c, .. } = shape;
    // Four of any wider element fill a register, which suits the microkernels.
    let is_narrow = k <= NARROW && (n < NARROW || (n == NARROW && shape.element == Element::F32));
    if c[1] != 1 || is_narrow || m.saturating_mul(n).saturating_mul(k) <= PLAIN_TERMS {
        Kernel::Plain
    } else if m > 1 {
        Kernel::Blocked
    } else if b[0] == 1 && k >= SHORT_DOT {
        Kernel::DotColumns
    } else if b[1] == 1 && n >= NARROW {
        Kernel::SumRows
    } else if n < NARROW || k < SHORT_DOT {
        Kernel::Plain
    } else {
        Kernel::Blocked
    }
}

/// How many parts of the depth are each long enough to dwarf the final addition.
fn depth_parts(shape: &Shape, kernel: Kernel) -> usize {
    let &Shape { m, n, k, .. } = shape;
    if m * n > SMALL_RESULT || shape.batch_size() > SMALL_BATCH {
        return 1;
    }
    match kernel {
        // Cutting the depth gives each thread whole rows, which are contiguous.
        Kernel::SumRows => k / 128,
        Kernel::DotColumns if n >= 128 => 1,
        _ => k / 1024,
    }
}

/// A rough time for one item on one thread: a call, its arithmetic and its memory traffic.
fn nanoseconds<T: Scalar>(shape: &Shape, kernel: Kernel) -> f64 {
    let [m, n, k] = [shape.m, shape.n, shape.k].map(|extent| extent as f64);
    let (bytes, parts) = (size_of::<T>() as f64, T::PARTS as f64);
    let per_term =
        if kernel == Kernel::Plain { 0.5 * parts * parts } else { bytes * parts / 160.0 };
    10.0 + m * n * k * per_term + (m * k + k * n + m * n) * bytes / 80.0
}
