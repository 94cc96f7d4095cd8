//! Shares a graph out among engines.
//!
//! | Module | Does |
//! |---|---|
//! | `survey` | Reads off a graph what must precede what, and which values would have to be copied |
//! | `place` | Chooses a device for each node, by minimum cuts |
//! | `cut` | Forms the partitions, under groups and limits |
//! | `split`, `merge` | Turn partitions into graphs of their own, and back |

mod copier;
mod cut;
mod effects;
mod flow;
mod groups;
mod merge;
mod place;
mod quotient;
mod split;
mod survey;

pub use cut::{Cut, Limits, Problem, Rules, cut, cut_with_leftovers, detours};
pub use groups::Broken;
pub use merge::{Part, merge};
pub use place::{Net, place};
pub use split::{END, PAIR, PLACEHOLDER, Pair, Split, split};
pub use survey::{Survey, survey, work};
