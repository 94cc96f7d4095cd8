//! Rough run times on a large GPU, in nanoseconds. They only steer the choice of streams.
//!
//! A kernel takes a fixed time to start and drain, in which most of the device idles, and then
//! some time in which all of it works. So small kernels gain from streams, and large ones do not.

use super::Unit;
use crate::plan::Instruction;

/// The scheduler's threads: the device has this many work queues by default.
pub const SHARES: usize = 8;
/// An edge between two branches of a graph, beyond one within a branch.
pub const EVENT: f64 = 500.0;
const KERNEL_LATENCY: f64 = 2_000.0;
const PRODUCT_LATENCY: f64 = 5_000.0;
/// How many times as fast as one core the whole device moves bytes, and multiplies matrices.
const KERNEL_SPEEDUP: f64 = 60.0;
const PRODUCT_SPEEDUP: f64 = 500.0;

/// The cost of a unit and the shares that it keeps busy, given the same for the CPU.
pub fn convert(unit: &Unit, (cost, width): (f64, u32)) -> (f64, u32) {
    let (latency, work) = match unit.instruction {
        Instruction::Launch(_) => (KERNEL_LATENCY, cost / KERNEL_SPEEDUP),
        Instruction::Index { .. } | Instruction::Switch { .. } => (KERNEL_LATENCY, 0.0),
        // The device waits for the host.
        Instruction::Host { .. } => (0.0, KERNEL_LATENCY + cost),
        // The bodies of a region have been converted already.
        _ if !unit.regions.is_empty() => return (cost, width),
        Instruction::Merge => return (cost, width),
        _ => (PRODUCT_LATENCY, cost / PRODUCT_SPEEDUP),
    };
    let time = latency + work;
    let shares = (SHARES as f64 * work / time).round().max(1.0);
    (time * shares, shares as u32)
}
