//! The sizes past which the doors refuse, as `docs/limits.md` states them. Python reads them here.
//! Those of a single Python module stand in it.
//!
//! A release may raise one, but never lower it. Thresholds that only choose between two ways of
//! doing the same thing belong with their pass.

/// In one graph, one recording, or one problem for the planners. Ids then fit 32 bits with room.
pub const MOST_NODES: usize = 30_000_000;
pub const MOST_EDGES: usize = 300_000_000;
/// In a model that is to be run, subgraphs and inlined functions included. Python visits each.
pub const MOST_COMPILED_NODES: usize = 2_000_000;
/// Of one node.
pub const MOST_OUTPUTS: u32 = 1 << 16;
/// NumPy's limit.
pub const MOST_AXES: usize = 64;

/// Branches and loops inside one another in a plan, and containers in their state.
pub const MOST_NESTING: usize = 64;
/// Subgraphs inside one another. It bounds every recursion over them.
pub const MOST_SUBGRAPH_NESTING: usize = 128;
/// Lists inside one another in an attribute.
pub const MOST_LIST_NESTING: usize = 32;
/// Parentheses inside one another in a dimension.
pub const MOST_DIMENSION_NESTING: usize = 100;

/// In one trace of a function. An operation is one of the user's, or an unrolled iteration.
pub const MOST_TRACED_OPERATIONS: usize = 100_000;
/// The nodes that those operations become.
pub const MOST_TRACED_NODES: usize = 400_000;
/// In an unrolled loop that cannot be foreseen to end within those two. Only tracing them all
/// would tell, and the user would wait for that in vain.
pub const MOST_OPEN_ENDED_OPERATIONS: usize = 25_000;
/// In all the lists, tuples and dicts that one trace takes apart. Each is tested on every call.
pub const MOST_TRACED_ITEMS: usize = 10_000;
