//! Turns each group of nodes into an instruction.

mod body;
mod nest;
mod split;
mod tiles;

use smallvec::smallvec;

use crate::assemble::Unit;
use crate::ir::{
    Atom, Axis, BufferId, Closed, Control, Expr, Graph, IdVec, Node, Op, Operand, View,
};
use crate::kernel::{Carry, Kernel, Kernels, Place, Step};
use crate::order::Group;
use crate::place::Placement;
use crate::plan::{Address, Check, Instruction, Launch, Split};
use body::Body;
use nest::{Loop, Nest};
use split::Cut;
pub use tiles::{Job, join_into_tiles};

/// Views of one buffer this close together, like the neighbours in a stencil, share a pointer.
/// That leaves registers for the others.
const NEIGHBOURLY_ELEMENTS: i64 = 4;

#[derive(Clone, Copy)]
pub struct Options {
    /// Whether a launch may be cut into tasks. Those of a nest are not.
    pub may_split: bool,
    pub threads: usize,
    /// Whether the checker will look at the units.
    pub check: bool,
}

struct Lowering<'a> {
    graph: &'a mut Graph,
    kernels: &'a mut Kernels,
    may_split: bool,
}

/// For each buffer, the one group that touches it, if it is a temporary and there is only one.
struct Owners(IdVec<BufferId, Option<Option<usize>>>);

impl Owners {
    fn new<'a>(graph: &Graph, nodes: &[Node], groups: impl Iterator<Item = &'a Group>) -> Self {
        let mut owners: IdVec<BufferId, Option<Option<usize>>> = graph.buffers.side_table();
        for (index, group) in groups.enumerate() {
            for view in group.iter().flat_map(|&node| nodes[node].views()) {
                let first = graph.is_temporary(view.buffer).then_some(index);
                let owner = owners[view.buffer].get_or_insert(first);
                *owner = owner.filter(|&owner| owner == index);
            }
        }
        Self(owners)
    }

    fn is_private(&self, buffer: BufferId, group: usize) -> bool {
        self.0[buffer] == Some(Some(group))
    }
}

pub fn lower(
    graph: &mut Graph,
    nodes: &[Node],
    jobs: Vec<Job>,
    placements: &[Placement],
    kernels: &mut Kernels,
    options: Options,
) -> Vec<Unit> {
    let owners = Owners::new(graph, nodes, jobs.iter().map(|job| &job.nodes));
    let mut lowering = Lowering { graph, kernels, may_split: options.may_split };
    let units = jobs.into_iter().enumerate().map(|(index, Job { nodes: group, chain })| {
        let is_private = &|buffer| owners.is_private(buffer, index);
        let placement = placements[group[0]];
        let Some(chain) = chain else {
            let instruction = lowering.instruction(nodes, &group, placement, is_private);
            return Unit::new(group, placement.engine, instruction);
        };
        let tiling = options.check.then(|| Box::new(chain.tiling()));
        let tiled = lowering.tiled(*chain, is_private, options.threads);
        let mut unit = Unit::new(group, placement.engine, Instruction::Tiled(Box::new(tiled)));
        unit.tiling = tiling;
        unit
    });
    units.collect()
}

/// The instruction without its bodies, which are planned afterwards.
fn control_instruction(closed: &Closed, predicate: impl FnOnce() -> Address) -> Instruction {
    let body = Box::default;
    match *closed {
        Closed::Switch(switch) => Instruction::Switch { predicate: predicate(), switch },
        Closed::Activate { switch, side, .. } => {
            Instruction::Activate { switch, side, body: body() }
        }
        Closed::Merge(_) => Instruction::Merge,
        Closed::Control(Control::While { .. }) => {
            Instruction::While { condition: body(), predicate: predicate(), body: body() }
        }
        Closed::Control(Control::For { index, ref start, ref stop, step, .. }) => {
            Instruction::For { index, start: start.clone(), stop: stop.clone(), step, body: body() }
        }
        Closed::Control(Control::If { .. }) => unreachable!("branches have been lowered"),
    }
}

impl Lowering<'_> {
    fn instruction(
        &mut self,
        nodes: &[Node],
        group: &Group,
        placement: Placement,
        is_private: &dyn Fn(BufferId) -> bool,
    ) -> Instruction {
        let first = &nodes[group[0]];
        let mut views = first.views().cloned();
        let mut view = || views.next().expect("the node is verified");
        match (placement.reason, &first.op) {
            (_, Op::Closed(closed)) => control_instruction(closed, || (&view()).into()),
            (Some(reason), Op::Reduce { .. }) => {
                let node = Node { outputs: smallvec![first.result()], ..first.clone() };
                Instruction::Host { number: 0, node, reason }
            }
            (Some(reason), _) => Instruction::Host { number: 0, node: first.clone(), reason },
            (None, Op::MatMul) => Instruction::MatMul(Box::new([view(), view(), view()])),
            (None, Op::Convolution) => Instruction::Convolution(Box::new([view(), view(), view()])),
            (None, &Op::Index(symbol)) => {
                let bound = Some((0, self.graph.symbols[symbol].high + 1));
                let check = Check { origin: first.origin, bound };
                Instruction::Index { source: (&view()).into(), symbol, check }
            }
            (None, _) => {
                let members: Vec<&Node> = group.iter().map(|&node| &nodes[node]).collect();
                // A GPU divides a launch among its threads by itself.
                Instruction::Launch(self.launch(&members, is_private, !self.graph.is_for_gpu()))
            }
        }
    }

    fn launch(
        &mut self,
        nodes: &[&Node],
        is_private: &dyn Fn(BufferId) -> bool,
        threaded: bool,
    ) -> Launch {
        let domain = nodes[0].domain().expect("only looping nodes are launched");
        let carry = Carry::of_all(nodes);
        let mut body = Body::new(self.graph, nodes, is_private);
        let mut nest = Nest::new(nest::loops(self.graph, domain, carry, &body.places), carry);
        let cut =
            split::choose(self.graph, &nest, carry, &body).filter(|_| threaded && self.may_split);

        // Bytes that each place moves from one task to the next.
        let mut steps: Vec<i64> = match cut {
            Some(cut) => {
                nest.loops[cut.level].strides.iter().map(|stride| stride * cut.chunk).collect()
            }
            None => vec![0; body.places.len()],
        };
        let combine = cut.filter(|cut| nest.loops[cut.level].carried).map(|cut| {
            Box::new(self.reduce_in_parts(nodes, cut, &mut body, &mut nest, &mut steps))
        });

        let worthwhile = split::worthwhile(body.cost);
        let (mut launch, leaders) = self.whole_launch(body, &nest);
        launch.split = cut.map(|Cut { level, chunk, tasks }| {
            let steps = leaders.iter().map(|&place| steps[place]).collect();
            Split { level, chunk, tasks, worthwhile, steps, combine }
        });
        let may_be_empty = |level: &Loop| level.carried && level.trips.as_constant().is_none();
        if threaded && nest.loops.iter().any(may_be_empty) {
            launch.if_empty = self.identities(nodes);
        }
        launch
    }

    /// The launch that runs all of a nest, and for each pointer the place whose address it is.
    fn whole_launch(&mut self, mut body: Body, nest: &Nest) -> (Launch, Vec<usize>) {
        let (places, leaders) = share_pointers(&body.places, nest);
        let mut words: Vec<i64> = leaders
            .iter()
            .flat_map(|&place| nest.loops.iter().map(move |level| level.strides[place]))
            .collect();
        words.append(&mut body.parameters);
        let kernel = Kernel {
            carried: nest.loops.iter().map(|level| level.carried).collect(),
            vector: nest.vector,
            long: nest.is_long(),
            strides: leaders
                .iter()
                .map(|&place| nest.baked_strides(place, body.places[place].dtype))
                .collect(),
            places,
            cost: body.cost,
            steps: body.steps,
        };
        let launch = Launch {
            kernel: self.kernels.add(kernel),
            pointers: leaders.iter().map(|&place| Address::from(&body.places[place])).collect(),
            extents: nest.loops.iter().map(|level| level.trips.clone()).collect(),
            most: nest.loops.iter().map(|level| level.extent).collect(),
            words,
            checks: body.checks,
            split: None,
            if_empty: None,
        };
        (launch, leaders)
    }

    /// The launch that gives the reductions among the nodes their identities, if there are any.
    fn identities(&mut self, nodes: &[&Node]) -> Option<Box<Launch>> {
        let reductions = nodes.iter().filter(|node| matches!(node.op, Op::Reduce { .. }));
        let fills: Vec<Node> = reductions
            .map(|node| Node::copy(node.inputs[1].clone(), node.result(), node.origin))
            .collect();
        let fills: Vec<&Node> = fills.iter().collect();
        (!fills.is_empty()).then(|| Box::new(self.launch(&fills, &|_| false, false)))
    }

    /// Points each reduction at a row of partial results per task, and returns the launch that
    /// reduces those rows into the real results.
    fn reduce_in_parts(
        &mut self,
        nodes: &[&Node],
        cut: Cut,
        body: &mut Body,
        nest: &mut Nest,
        steps: &mut [i64],
    ) -> Launch {
        let kept: Vec<usize> =
            (0..nest.loops.len()).filter(|&level| !nest.loops[level].carried).collect();
        let trips = &nest.loops[cut.level].trips;
        let tasks = match trips.as_constant() {
            Some(_) => Expr::from(cut.tasks as i64),
            None => Atom::Quotient(trips + &(cut.chunk - 1).into(), cut.chunk).into(),
        };
        let kept_trips = kept.iter().map(|&level| nest.loops[level].trips.clone());
        let shape: Vec<Expr> = [tasks].into_iter().chain(kept_trips).collect();
        let reductions = nodes.iter().filter_map(|node| match node.op {
            Op::Reduce { op, .. } => Some((op, node)),
            _ => None,
        });
        let places = body.steps.iter().filter_map(|step| match step {
            Step::Reduce { place, .. } => Some(*place),
            _ => None,
        });
        let mut totals = Vec::new();
        for ((op, node), place) in reductions.zip(places) {
            let parts = self.graph.add_bounded_array(node.outputs[0].dtype, &shape);
            let part_strides = parts.strides();
            let mut result = std::mem::replace(&mut body.places[place], parts.clone());
            let mut axes: Vec<Axis> = parts
                .axes
                .iter()
                .map(|axis| Axis { stride: Expr::default(), ..axis.clone() })
                .collect();
            for (axis, &level) in kept.iter().enumerate() {
                let stride = std::mem::replace(
                    &mut nest.loops[level].strides[place],
                    part_strides[axis + 1],
                );
                axes[axis + 1].stride = stride.into();
            }
            result.axes = axes.into_iter().collect();
            steps[place] = part_strides[0];
            let inputs = smallvec![Operand::View(parts), node.inputs[1].clone()];
            totals.push(Node {
                op: Op::Reduce { op, axes: 1 },
                inputs,
                outputs: smallvec![result],
                origin: node.origin,
            });
        }
        self.launch(&totals.iter().collect::<Vec<_>>(), &|_| false, false)
    }
}

/// Returns the places, and for each pointer the place whose address it is.
fn share_pointers(views: &[View], nest: &Nest) -> (Vec<Place>, Vec<usize>) {
    let mut leaders: Vec<usize> = Vec::new();
    let places = views.iter().enumerate().map(|(place, view)| {
        let near = leaders.iter().enumerate().find_map(|(pointer, &leader)| {
            let together = views[leader].buffer == view.buffer
                && nest.loops.iter().all(|level| level.strides[leader] == level.strides[place]);
            let shift =
                together.then(|| (&view.offset - &views[leader].offset).as_constant())??;
            (shift.abs() <= NEIGHBOURLY_ELEMENTS * view.dtype.size()).then_some((pointer, shift))
        });
        let (pointer, shift) = near.unwrap_or_else(|| {
            leaders.push(place);
            (leaders.len() - 1, 0)
        });
        Place { pointer, shift, dtype: view.dtype.name() }
    });
    (places.collect(), leaders)
}
