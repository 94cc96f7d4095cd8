//! What is known about the value at a port.

use super::{DType, Expr};

/// `None` if nothing is known. Symbols stand for named dimensions, such as a batch size.
pub type Dimension = Option<Expr>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TensorType {
    pub dtype: Option<DType>,
    /// `None` if not even the rank is known.
    pub shape: Option<Vec<Dimension>>,
}

impl TensorType {
    pub fn fixed(dtype: DType, shape: &[i64]) -> Self {
        Self { dtype: Some(dtype), shape: Some(shape.iter().map(|&it| Some(it.into())).collect()) }
    }

    /// What is known of a value that has one of the two types.
    pub fn either(&self, other: &Self) -> Self {
        let shapes = self.shape.as_ref().zip(other.shape.as_ref());
        let common = |(a, b): (&Dimension, &Dimension)| a.clone().filter(|_| a == b);
        Self {
            dtype: self.dtype.filter(|_| self.dtype == other.dtype),
            shape: (shapes.filter(|(a, b)| a.len() == b.len()))
                .map(|(a, b)| a.iter().zip(b).map(common).collect()),
        }
    }

    /// What is known of a value that has both types, or `None` if no value can. A number is
    /// preferred to a symbol, and this type's symbol to the other's.
    pub fn both(&self, other: &Self) -> Option<Self> {
        let number = |it: &Dimension| it.as_ref().and_then(Expr::as_constant);
        let unify = |(a, b): (&Dimension, &Dimension)| match (number(a), number(b)) {
            (Some(a), Some(b)) if a != b => None,
            (_, Some(_)) => Some(b.clone()),
            _ => Some(a.clone().or_else(|| b.clone())),
        };
        let shape = match (&self.shape, &other.shape) {
            (Some(a), Some(b)) if a.len() != b.len() => return None,
            (Some(a), Some(b)) => Some(a.iter().zip(b).map(unify).collect::<Option<_>>()?),
            (a, b) => a.clone().or_else(|| b.clone()),
        };
        (!self.differs_in_dtype(other)).then_some(Self { dtype: self.dtype.or(other.dtype), shape })
    }

    pub fn differs_in_dtype(&self, other: &Self) -> bool {
        self.dtype.zip(other.dtype).is_some_and(|(a, b)| a != b)
    }
}
