//! What placement knows about an engine.

use std::ops::BitOr;

use crate::types::EngineId;

#[derive(Clone, Debug, Default)]
pub struct Engine {
    pub name: String,
    /// A node that the requested engine declines goes to the cheapest one that takes it.
    pub cost: u32,
    /// Whether its nodes run one by one through the host, instead of as native code.
    pub hosted: bool,
    /// Whether its matrix products need aligned operands and a dense result.
    pub uses_matrix_library: bool,
    /// Whether it works in a GPU's memory, which the kernels of other engines cannot reach.
    pub is_gpu: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct EngineSet(u64);

impl EngineSet {
    /// How many engines a table can hold.
    pub const CAPACITY: usize = 64;

    pub fn contains(self, engine: EngineId) -> bool {
        self.0.checked_shr(engine.0).is_some_and(|rest| rest & 1 == 1)
    }
}

impl FromIterator<EngineId> for EngineSet {
    fn from_iter<I: IntoIterator<Item = EngineId>>(engines: I) -> Self {
        Self(engines.into_iter().fold(0, |set, engine| set | 1 << engine.0))
    }
}

impl BitOr for EngineSet {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}
