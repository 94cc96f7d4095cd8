//! Mutable state that nodes and graphs can share.

use std::any::Any;
use std::fmt::Debug;
use std::sync::Arc;

use super::{Tensor, TensorType};

/// An array that the caller owns, and that a run updates in place.
pub trait State: Any + Debug + Send + Sync {
    /// Equal for two living states exactly if they are the same array.
    fn identity(&self) -> usize;
    fn tensor_type(&self) -> TensorType;
    /// The present contents, unless they cannot be had.
    fn read(&self) -> Option<Tensor>;
}

pub type Variable = Arc<dyn State>;
