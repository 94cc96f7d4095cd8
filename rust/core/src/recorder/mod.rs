//! Finds the dependencies between opaque operations from their declared reads and writes.
