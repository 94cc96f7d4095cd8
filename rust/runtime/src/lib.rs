//! The CPU executor, its thread pool and its matrix products.

pub mod executor;
pub mod mapped;
pub mod matmul;
pub mod pool;
