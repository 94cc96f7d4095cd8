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
