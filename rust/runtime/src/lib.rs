//! The CPU executor, its thread pool and its matrix products.
