//! The scheduler's unit of work: one instruction, with the nodes that it came from.

use rustc_hash::FxHashMap;

use super::Part;
use crate::error::Error;
use crate::ir::{BufferId, Closed, Closure, EngineId, Graph, IdVec, Node, Op, View};
use crate::order::Group;
use crate::plan::{Address, Base, Body, Home, Instruction};

pub struct Unit {
    pub nodes: Group,
    pub engine: EngineId,
    /// Its bodies, if it has any, are empty until it is taken.
    pub instruction: Instruction,
    /// For the checker, if it runs and the unit is tiled.
    pub tiling: Option<Box<Tiling>>,
    pub(super) regions: Vec<PlannedRegion>,
    /// The temporary that serves its regions as their arena.
    pub(super) scratch: Option<BufferId>,
}

/// What the stages touch, as if every buffer were whole in memory.
pub struct Tiling {
    /// Every view begins with this many axes, which are those of the tiles.
    pub axes: usize,
    /// Each view, and whether it is written.
    pub accesses: Vec<(View, bool)>,
}

pub(super) struct PlannedRegion {
    pub part: Part,
    /// Where each of the part's externals is in the graph around it.
    pub arguments: Vec<Address>,
    /// All that the node declares, whether or not the part still uses it.
    operands: Vec<BufferId>,
}

impl Unit {
    pub fn new(nodes: Group, engine: EngineId, instruction: Instruction) -> Self {
        Self { nodes, engine, instruction, tiling: None, regions: Vec::new(), scratch: None }
    }

    /// Takes the closures out of the unit's node, and has `plan` plan each on the node's operands.
    pub fn plan_regions(
        &mut self,
        nodes: &mut [Node],
        mut plan: impl FnMut(&[View], Closure) -> Result<Part, Error>,
    ) -> Result<(), Error> {
        let node = &mut nodes[self.nodes[0]];
        let Op::Closed(closed) = &mut node.op else { return Ok(()) };
        // What the node says of itself has to outlast this, for the checker.
        let hollow = |closure: &mut Closure| {
            let (symbols, effects) = (closure.symbols.clone(), closure.effects);
            std::mem::replace(closure, Closure { symbols, effects, ..Closure::default() })
        };
        let closures: Vec<Closure> = match &mut **closed {
            Closed::Control(control) => control.regions_mut().map(hollow).collect(),
            Closed::Activate { branch, .. } => vec![hollow(branch)],
            Closed::Switch(_) | Closed::Merge(_) => Vec::new(),
        };
        let operands: Vec<View> = node.views().cloned().collect();
        for closure in closures {
            let mut homes: IdVec<BufferId, Option<usize>> = closure.buffers.side_table();
            closure.captures.iter().for_each(|it| homes[it.buffer] = Some(it.operand));
            let part = plan(&operands, closure)?;
            let arguments = part.externals.iter().map(|&buffer| {
                Address::from(&operands[homes[buffer].expect("an external is a capture")])
            });
            let (arguments, operands) =
                (arguments.collect(), operands.iter().map(|view| view.buffer).collect());
            self.regions.push(PlannedRegion { part, arguments, operands });
        }
        Ok(())
    }

    /// The buffers that must have a home while the unit runs.
    pub fn for_each_buffer(&self, visit: &mut dyn FnMut(BufferId)) {
        self.instruction.for_each_buffer(visit);
        let operands = self.regions.iter().flat_map(|region| &region.operands);
        operands.chain(&self.scratch).copied().for_each(visit);
    }

    /// The finished instruction, with its bodies' homes moved into the graph that has `homes`.
    pub(super) fn take_instruction(
        &mut self,
        homes: &IdVec<BufferId, Option<Home>>,
    ) -> Instruction {
        let mut instruction = std::mem::replace(&mut self.instruction, Instruction::Merge);
        if let Instruction::Nest(nest) = &mut instruction {
            nest.arena = self.scratch.map(|buffer| Address { buffer, offset: 0.into() });
        }
        let label = match instruction {
            Instruction::Activate { switch, side, .. } => Some(format!("s{} {side}", switch.0)),
            _ => None,
        };
        for (body, region) in instruction.bodies_mut().zip(self.regions.drain(..)) {
            *body = region.part.body;
            for stream in body.streams.iter_mut().filter(|stream| stream.label.is_none()) {
                stream.label.clone_from(&label);
            }
            move_homes(body, &|home| {
                let (buffer, offset) = match home.base {
                    Base::Nowhere | Base::Register(_) | Base::Tile => return None,
                    Base::Arena => (self.scratch?, home.offset.clone()),
                    Base::External(index) => {
                        let argument = &region.arguments[index];
                        (argument.buffer, &argument.offset + &home.offset)
                    }
                };
                let outer = homes[buffer].as_ref().expect("every operand has a home");
                Some(Home { base: outer.base, offset: &outer.offset + &offset })
            });
        }
        instruction
    }
}

fn move_homes(body: &mut Body, moved: &dyn Fn(&Home) -> Option<Home>) {
    for home in body.homes.values_mut().flatten() {
        if let Some(new) = moved(home) {
            *home = new;
        }
    }
    body.instructions_mut().flat_map(Instruction::bodies_mut).for_each(|it| move_homes(it, moved));
}

/// Gives the regions of each node one arena to share, since no two of them ever run at once.
pub(super) fn add_scratch(graph: &mut Graph, units: &mut [Unit]) {
    let mut by_owner = FxHashMap::default();
    for unit in units.iter_mut().filter(|unit| !unit.regions.is_empty()) {
        let position = unit.nodes[0];
        let owner = match unit.instruction {
            Instruction::Activate { side: false, .. } => position - 1,
            _ => position,
        };
        let scratch = *by_owner.entry(owner).or_insert_with(|| graph.add_temporary(0));
        for region in &unit.regions {
            let bytes = &mut graph.buffers[scratch].bytes;
            *bytes = region.part.arena.bytes.max(*bytes);
        }
        unit.scratch = Some(scratch);
    }
    for unit in units {
        unit.scratch = unit.scratch.filter(|&scratch| graph.buffers[scratch].bytes > 0);
    }
}
