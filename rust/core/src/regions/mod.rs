//! The passes over branches and loops.

mod close;
mod hoist;
mod switches;

pub use close::{close_regions, open};
pub use hoist::hoist_invariants;
pub use switches::lower_branches;

#[cfg(test)]
mod tests;
