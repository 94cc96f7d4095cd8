//! Gives every buffer that the instructions touch its home, which completes the Plan.

use crate::arena::{Lifetime, pack};
use crate::ir::{BufferId, Graph, IdVec, KernelId, Storage};
use crate::kernel::Kernel;
use crate::plan::{Home, Instruction, Plan};

pub fn assign_memory(
    graph: &Graph,
    instructions: Vec<Instruction>,
    kernels: IdVec<KernelId, Kernel>,
) -> Plan {
    let mut lifetimes: IdVec<BufferId, Option<Lifetime>> = graph.buffers.side_table();
    for (at, instruction) in instructions.iter().enumerate() {
        instruction.for_each_buffer(&mut |buffer| {
            let bytes = graph.buffers[buffer].bytes;
            lifetimes[buffer].get_or_insert(Lifetime { first: at, last: at, bytes }).last = at;
        });
    }
    let mut homes: IdVec<BufferId, Option<Home>> = graph.buffers.side_table();
    let (mut externals, mut temporaries, mut blocks) = (Vec::new(), Vec::new(), Vec::new());
    for (buffer, lifetime) in lifetimes.iter() {
        let Some(lifetime) = lifetime else { continue };
        match graph.buffers[buffer].storage {
            Storage::Counter => homes[buffer] = Some(Home::Nowhere),
            Storage::Input | Storage::Output => {
                homes[buffer] = Some(Home::External(externals.len()));
                externals.push(buffer);
            }
            Storage::Temporary => {
                temporaries.push(buffer);
                blocks.push(*lifetime);
            }
        }
    }
    let layout = pack(&blocks);
    for (buffer, offset) in temporaries.into_iter().zip(layout.offsets) {
        homes[buffer] = Some(Home::Arena(offset));
    }
    Plan {
        instructions,
        kernels,
        homes,
        externals,
        symbols: graph.symbols.as_slice().len(),
        arena_bytes: layout.bytes,
        lower_bound_bytes: layout.lower_bound,
    }
}
