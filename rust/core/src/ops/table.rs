//! The ops and engines that a graph may use.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{Declaration, Engine, EngineSet};
use crate::schedule::Phase;
use crate::types::{EngineId, IdVec, OpId};

/// What the declaration of its op says about one opaque call.
#[derive(Clone, Copy, Debug)]
pub struct Callee {
    /// Time per element of the largest operand, in additions.
    pub cost: u32,
    /// Whether it changes nothing but its outputs, and so need not run if nobody reads them.
    pub pure: bool,
    /// A wait is for an earlier call, whose output it reads. It holds up neither later starts nor
    /// writes that do not depend on it.
    pub phase: Phase,
}

/// The ops of the IR that have a declaration. Indices and control flow belong to the executor.
#[derive(Clone, Copy, Debug)]
pub enum Primitive {
    Copy,
    Elementwise,
    Reduce,
    Scan,
    Gather,
    Scatter,
    MatMul,
    Check,
    Call,
    Convolution,
}

const PRIMITIVES: [(Primitive, &str); 10] = [
    (Primitive::Copy, "ir.copy"),
    (Primitive::Elementwise, "ir.elementwise"),
    (Primitive::Reduce, "ir.reduce"),
    (Primitive::Scan, "ir.scan"),
    (Primitive::Gather, "ir.gather"),
    (Primitive::Scatter, "ir.scatter"),
    (Primitive::MatMul, "ir.matmul"),
    (Primitive::Check, "ir.check"),
    (Primitive::Call, "ir.call"),
    (Primitive::Convolution, "ir.convolution"),
];

/// A clone shares the declarations, so a table is extended by cloning it.
#[derive(Clone, Debug, Default)]
pub struct OpTable {
    declarations: IdVec<OpId, Arc<Declaration>>,
    by_name: FxHashMap<String, OpId>,
    primitives: [Option<OpId>; PRIMITIVES.len()],
    engines: IdVec<EngineId, Engine>,
}

impl OpTable {
    /// An earlier declaration of the name is replaced.
    pub fn declare(&mut self, declaration: Declaration) -> OpId {
        if let Some(id) = self.find(&declaration.name) {
            self.declarations[id] = Arc::new(declaration);
            return id;
        }
        let name = declaration.name.clone();
        let id = self.declarations.push(Arc::new(declaration));
        if let Some(&(primitive, _)) = PRIMITIVES.iter().find(|it| it.1 == name) {
            self.primitives[primitive as usize] = Some(id);
        }
        self.by_name.insert(name, id);
        id
    }

    /// `None` if the table is full.
    pub fn add_engine(&mut self, engine: Engine) -> Option<EngineId> {
        (self.engines.as_slice().len() < EngineSet::CAPACITY).then(|| self.engines.push(engine))
    }

    pub fn engines(&self) -> &IdVec<EngineId, Engine> {
        &self.engines
    }

    pub fn find(&self, name: &str) -> Option<OpId> {
        self.by_name.get(name).copied()
    }

    pub fn primitive(&self, primitive: Primitive) -> Option<&Declaration> {
        Some(&self[self.primitives[primitive as usize]?])
    }
}

impl std::ops::Index<OpId> for OpTable {
    type Output = Declaration;

    fn index(&self, id: OpId) -> &Declaration {
        &self.declarations[id]
    }
}
