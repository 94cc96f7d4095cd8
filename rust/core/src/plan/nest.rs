//! The statement-level IR that engines render a whole loop from.
//!
//! Like a [`Kernel`], a nest holds no address, and only such numbers as shape the code:
//!
//! ```text
//! i64 nest(ptr arrays, ptr inputs, ptr words, ptr context)
//! ```
//!
//! `inputs` are the values of its first symbols. The context is the culprit, followed by a function
//! `bool go_on(ptr context)` that the nest calls every so often. The result is that of a kernel, or
//! [`STOPPED`] if it was told not to go on.

use serde::Serialize;

use crate::ir::Origin;
use crate::kernel::Kernel;

pub const STOPPED: i64 = -1;

/// What became of a loop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Verdict {
    pub origin: Origin,
    pub is_in_kernel: bool,
    pub is_parallel: bool,
    /// In words for the user.
    pub reason: &'static str,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Nest {
    /// How many there are. No two share a byte if either is written.
    pub arrays: usize,
    pub inputs: usize,
    pub words: usize,
    pub registers: Vec<Register>,
    pub statements: Vec<Statement>,
}

impl Nest {
    /// The text that an engine renders, and the key to its cache.
    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("a nest is plain data")
    }
}

/// A few bytes that belong to one call of the nest.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Register {
    pub bytes: i64,
    /// The array that it is filled from at the start, if any.
    pub home: Option<usize>,
    /// Whether it is copied back there when the nest has run to its end.
    pub returns: bool,
}

/// An integer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Formula {
    Constant(i64),
    Word(usize),
    Symbol(usize),
    Sum(Vec<Formula>),
    Product(Box<[Formula; 2]>),
    Minimum(Box<[Formula; 2]>),
    Maximum(Box<[Formula; 2]>),
    /// Rounds down. The divisor is positive.
    Quotient(Box<Formula>, i64),
    /// The int64 that is there.
    Load(Box<Location>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Memory {
    Array(usize),
    Register(usize),
    /// Address 0, where a counter starts.
    Nowhere,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Location {
    pub memory: Memory,
    pub offset: Formula,
}

/// Says that the `Index` of a symbol loads `first + slope · iteration`, in arithmetic that wraps,
/// provided that the earlier spans are in range. Its formulas can be evaluated ahead of the loop.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Span {
    pub symbol: usize,
    pub first: Formula,
    pub slope: Formula,
    pub extent: Formula,
}

/// How a counted loop keeps the nest from running for long without asking whether to go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Pace {
    /// All its iterations together take no time to speak of.
    Brief,
    /// Its body is brief, so it asks between strips of many iterations.
    Strips,
    EachIteration,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "statement", rename_all = "snake_case")]
pub enum Statement {
    /// A kernel, in line. Its words and its checks are among those of the nest.
    Launch {
        kernel: Kernel,
        pointers: Vec<Location>,
        extents: Vec<Formula>,
        first_word: usize,
        first_check: usize,
        brief: bool,
        /// What runs instead if an extent is 0.
        if_empty: Vec<Statement>,
    },
    /// Loads an int64, wraps it if it is negative, and fails unless it is then below the extent.
    Index {
        source: Location,
        symbol: usize,
        extent: Formula,
        check: usize,
    },
    /// Loads a bool as 1 or 0.
    Switch {
        predicate: Location,
        symbol: usize,
    },
    /// Tests whether the symbol is 1.
    If {
        symbol: usize,
        if_true: Vec<Statement>,
        if_false: Vec<Statement>,
    },
    While {
        condition: Vec<Statement>,
        predicate: Location,
        body: Vec<Statement>,
    },
    For {
        index: usize,
        start: Formula,
        step: i64,
        /// None, if it is negative.
        trips: Formula,
        pace: Pace,
        /// Set only for a loop of scalar ops, with no loop inside it: no iteration writes a byte of
        /// an array that another touches. The arena is not among those arrays.
        independent: bool,
        /// If all of them stay in range, the body may run without those checks.
        spans: Vec<Span>,
        body: Vec<Statement>,
    },
}
