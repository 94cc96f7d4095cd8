//! Gives every buffer that the instructions touch its home, which completes the Plan.

use crate::ir::{BufferId, Expr, Graph, IdVec, KernelId, Storage};
use crate::kernel::Kernel;
use crate::plan::{ARENA_ALIGNMENT, Base, Body, Home, Instruction, Plan, Stream};
use crate::schedule::pack::{Lifetime, pack};

pub fn assign_memory(
    graph: &Graph,
    instructions: Vec<Instruction>,
    kernels: IdVec<KernelId, Kernel>,
) -> Plan {
    let mut lifetimes: IdVec<BufferId, Option<Lifetime>> = graph.buffers.side_table();
    for (at, instruction) in (0..).zip(&instructions) {
        instruction.for_each_buffer(&mut |buffer| {
            let bytes = graph.buffers[buffer].bytes;
            lifetimes[buffer].get_or_insert(Lifetime { lower: at, upper: at, bytes }).upper =
                at + 1;
        });
    }
    let mut homes: IdVec<BufferId, Option<Home>> = graph.buffers.side_table();
    let (mut externals, mut temporaries, mut blocks) = (Vec::new(), Vec::new(), Vec::new());
    let start_of = |base| Some(Home { base, offset: Expr::default() });
    for (buffer, lifetime) in lifetimes.iter() {
        let Some(lifetime) = lifetime else { continue };
        match graph.buffers[buffer].storage {
            Storage::Counter => homes[buffer] = start_of(Base::Nowhere),
            Storage::Input | Storage::Output => {
                homes[buffer] = start_of(Base::External(externals.len()));
                externals.push(buffer);
            }
            Storage::Temporary => {
                temporaries.push(buffer);
                blocks.push(*lifetime);
            }
        }
    }
    let layout = pack(&blocks, ARENA_ALIGNMENT);
    for (buffer, offset) in temporaries.into_iter().zip(layout.offsets) {
        homes[buffer] = Some(Home { base: Base::Arena, offset: offset.into() });
    }
    Plan {
        body: Body { streams: vec![Stream { label: None, instructions }], events: 0, homes },
        kernels,
        externals,
        symbols: graph.symbols.as_slice().len(),
        arena_bytes: layout.bytes,
        lower_bound_bytes: layout.lower_bound,
    }
}
