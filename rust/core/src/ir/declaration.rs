//! What the passes know about each scalar function. It is data, supplied by whoever declares ops.

use rustc_hash::FxHashMap;

use super::{DType, IdVec, OpId};

#[derive(Clone, Debug)]
pub struct Signature {
    pub inputs: Vec<DType>,
    pub output: DType,
    /// Whether the CPU engine generates code for it.
    pub native: bool,
}

/// A pure function of scalars that cannot fail. Elementwise nodes map it; reductions, scans and
/// scatters combine with it.
#[derive(Clone, Debug)]
pub struct Declaration {
    pub name: String,
    pub signatures: Vec<Signature>,
    /// Time per element, in additions.
    pub cost: u32,
    /// Whether a literal last operand belongs in the code, as a divisor or an exponent does.
    /// Other literals are run-time arguments, so that kernels are shared.
    pub bakes_literal: bool,
}

impl Declaration {
    pub fn signature(&self, inputs: &[DType], output: DType) -> Option<&Signature> {
        self.signatures.iter().find(|found| found.output == output && found.inputs == inputs)
    }
}

#[derive(Clone, Debug, Default)]
pub struct OpTable {
    declarations: IdVec<OpId, Declaration>,
    by_name: FxHashMap<String, OpId>,
}

impl OpTable {
    pub fn declare(&mut self, declaration: Declaration) -> OpId {
        let name = declaration.name.clone();
        let id = self.declarations.push(declaration);
        self.by_name.insert(name, id);
        id
    }

    pub fn find(&self, name: &str) -> Option<OpId> {
        self.by_name.get(name).copied()
    }
}

impl std::ops::Index<OpId> for OpTable {
    type Output = Declaration;

    fn index(&self, id: OpId) -> &Declaration {
        &self.declarations[id]
    }
}
