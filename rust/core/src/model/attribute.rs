//! The typed values that nodes and graphs carry.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::ir::DType;

pub type Attributes = BTreeMap<String, Attribute>;

#[derive(Clone, Debug)]
pub enum Attribute {
    None,
    Bool(bool),
    Int(i64),
    Float(f64),
    String(String),
    Bytes(Vec<u8>),
    DType(DType),
    Tensor(Tensor),
    List(Vec<Attribute>),
}

/// An immutable array in row-major order. Copies share the data.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tensor {
    pub dtype: DType,
    pub shape: Vec<i64>,
    pub data: Arc<[u8]>,
}

/// The most lists that may lie inside one another.
pub const MAX_LIST_DEPTH: usize = 32;

/// Floats are compared by their bits: a NaN equals itself, and the two zeros differ.
impl PartialEq for Attribute {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::None, Self::None) => true,
            (Self::Bool(a), Self::Bool(b)) => a == b,
            (Self::Int(a), Self::Int(b)) => a == b,
            (Self::Float(a), Self::Float(b)) => a.to_bits() == b.to_bits(),
            (Self::String(a), Self::String(b)) => a == b,
            (Self::Bytes(a), Self::Bytes(b)) => a == b,
            (Self::DType(a), Self::DType(b)) => a == b,
            (Self::Tensor(a), Self::Tensor(b)) => a == b,
            (Self::List(a), Self::List(b)) => a == b,
            _ => false,
        }
    }
}
