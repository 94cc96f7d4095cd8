//! What is known about the value at a port.

use crate::ir::{DType, Expr};

/// `None` if nothing is known. Symbols stand for named dimensions, such as a batch size.
pub type Dimension = Option<Expr>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TensorType {
    pub dtype: Option<DType>,
    /// `None` if not even the rank is known.
    pub shape: Option<Vec<Dimension>>,
}
