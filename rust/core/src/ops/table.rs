//! The ops and engines that a graph may use.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{Declaration, Engine, EngineSet};
use crate::ir::{EngineId, IdVec, Op, OpId};
use crate::schedule::Phase;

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

/// The names under which the primitives of the IR are declared, in the order of [`primitive`].
const PRIMITIVES: [&str; 10] = [
    "ir.copy",
    "ir.elementwise",
    "ir.reduce",
    "ir.scan",
    "ir.gather",
    "ir.scatter",
    "ir.matmul",
    "ir.check",
    "ir.call",
    "ir.convolution",
];

fn primitive(op: &Op) -> Option<usize> {
    Some(match op {
        Op::Copy => 0,
        Op::Elementwise(_) => 1,
        Op::Reduce { .. } => 2,
        Op::Scan { .. } => 3,
        Op::Gather => 4,
        Op::Scatter { .. } => 5,
        Op::MatMul => 6,
        Op::Check => 7,
        Op::Call => 8,
        Op::Convolution => 9,
        _ => return None,
    })
}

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
        if let Some(position) = PRIMITIVES.iter().position(|&primitive| primitive == name) {
            self.primitives[position] = Some(id);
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

    /// Indices and control flow have no declaration: they belong to the executor.
    pub fn primitive(&self, op: &Op) -> Option<&Declaration> {
        Some(&self[self.primitives[primitive(op)?]?])
    }
}

impl std::ops::Index<OpId> for OpTable {
    type Output = Declaration;

    fn index(&self, id: OpId) -> &Declaration {
        &self.declarations[id]
    }
}
