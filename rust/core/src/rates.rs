//! Rough times on one CPU thread, in nanoseconds. They steer choices, and never change a result
//! from one machine to another, since they are not measured.

/// Calling a kernel.
pub const DISPATCH: f64 = 15.0;
/// One vectorised addition, per element.
pub const ADDITION: f64 = 0.08;
/// One multiplication and addition in a matrix product, per byte of an element.
pub const PRODUCT_TERM: f64 = 0.006;
/// Moving a byte between the caches and the core.
pub const BYTE: f64 = 0.02;
