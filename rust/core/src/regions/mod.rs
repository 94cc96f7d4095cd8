//! The passes over branches and loops.

mod alternate;
mod close;
mod counters;
mod hoist;
mod switches;
mod unread;

pub use alternate::alternate_buffers;
pub use close::{close_regions, open};
pub use counters::trust_counters;
pub use hoist::hoist_invariants;
pub use switches::lower_branches;
pub use unread::remove_unread;

#[cfg(test)]
mod tests;
