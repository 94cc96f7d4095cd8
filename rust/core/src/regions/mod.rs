//! The passes over branches and loops.

mod close;
mod hoist;
mod switches;
mod unread;

pub use close::{close_regions, open};
pub use hoist::hoist_invariants;
pub use switches::lower_branches;
pub use unread::remove_unread;

#[cfg(test)]
mod tests;
