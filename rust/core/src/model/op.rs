//! The ops whose meaning belongs to the graph itself. All others are declared, or unknown.

pub const DATA: &str = "Data";
pub const CONST: &str = "Const";
pub const VARIABLE: &str = "Variable";
/// Takes `(predicate, operands...)`, and has the subgraphs [`IF_TRUE`] and [`IF_FALSE`].
pub const IF: &str = "If";
/// Takes the carried state, and has the subgraphs [`CONDITION`] and [`BODY`].
pub const WHILE: &str = "While";
/// Takes `(data, predicate)` and yields `(if false, if true)`.
pub const SWITCH: &str = "Switch";
pub const MERGE: &str = "Merge";
pub const ENTER: &str = "Enter";
pub const EXIT: &str = "Exit";
/// The data edges that leave it may close a cycle in its own graph.
pub const NEXT_ITERATION: &str = "NextIteration";
pub const LOOP_COND: &str = "LoopCond";
/// An output of a branch that has no value there. Nothing reads it when that branch has run.
pub const DEAD: &str = "Dead";
/// A declared op, which raising looks through to compare predicates.
pub const IDENTITY: &str = "identity";
/// Does nothing, and only joins control edges.
pub const NO_OP: &str = "NoOp";
/// Stands for nodes that another engine runs, which may have any effect.
pub const PARTITION: &str = "anabranch.Partition";
pub const SEND: &str = "Send";
pub const RECV: &str = "Recv";

pub const IF_TRUE: &str = "if_true";
pub const IF_FALSE: &str = "if_false";
pub const CONDITION: &str = "condition";
pub const BODY: &str = "body";

/// The attribute that holds the tensor of a [`CONST`].
pub const VALUE: &str = "value";

/// The number of outputs, for the ops of this module that have values and always as many.
pub fn output_count(name: &str) -> Option<usize> {
    match name {
        DATA | CONST | VARIABLE | MERGE | ENTER | EXIT | NEXT_ITERATION | LOOP_COND => Some(1),
        SWITCH => Some(2),
        _ => None,
    }
}

/// Whether inference and verification know the op without a declaration.
pub fn is_structural(name: &str) -> bool {
    [
        DATA,
        CONST,
        VARIABLE,
        IF,
        WHILE,
        SWITCH,
        MERGE,
        ENTER,
        EXIT,
        NEXT_ITERATION,
        LOOP_COND,
        DEAD,
        NO_OP,
    ]
    .contains(&name)
}
