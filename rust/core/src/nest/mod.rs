//! Runs a loop of small ops as one generated kernel: a nest.
//!
//! [`choose`] marks such loops before any region is closed. Their regions then go through the same
//! passes, scheduler and checker as any others, for one thread. Last, [`build`] translates the
//! planned instructions one for one into statements.

mod build;
mod choose;
mod numbers;
mod products;
mod spans;

pub(crate) use build::{Operand, PlannedLoop, build};
pub(crate) use choose::choose;

use rustc_hash::FxHashSet;

use crate::ir::{Closed, Graph, IdVec, RegisterId, Storage, SymbolId};
use crate::kernel::Kernels;

/// A cache line: scalars, and such vectors as a point in space.
const REGISTER_BYTES: i64 = 64;

/// What the regions of one nest share while they are planned.
#[derive(Default)]
pub(crate) struct Draft {
    pub kernels: Kernels,
    /// The bytes of each.
    registers: IdVec<RegisterId, i64>,
    /// The indices of the loops whose iterations may share vectors.
    independent: FxHashSet<SymbolId>,
}

impl Draft {
    pub fn note_loop(&mut self, closed: &Closed) {
        if let Closed::Control(control) = closed
            && closed.mode().lanes
        {
            self.independent.extend(control.index());
        }
    }

    /// Takes a region's small temporaries out of its arena.
    pub fn claim_registers(&mut self, graph: &mut Graph) {
        for buffer in graph.buffers.values_mut() {
            if buffer.storage == Storage::Temporary && buffer.bytes <= REGISTER_BYTES {
                buffer.storage = Storage::Register(self.registers.push(buffer.bytes));
            }
        }
    }
}
