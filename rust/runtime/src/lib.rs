//! The CPU executor, its thread pool and its matrix products.

pub mod executor;
mod forks;
pub mod mapped;
pub mod matmul;
pub mod pool;
