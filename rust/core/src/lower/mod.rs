//! Turns each group of nodes into an instruction.

mod body;
mod nest;
mod split;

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

/// Views of one buffer this close together, like the neighbours in a stencil, share a pointer.
/// That leaves registers for the others.
const NEIGHBOURLY_ELEMENTS: i64 = 4;

struct Lowering<'a> {
    graph: &'a mut Graph,
    kernels: &'a mut Kernels,
    may_split: bool,
}

pub fn lower(
    graph: &mut Graph,
    nodes: &[Node],
    groups: Vec<Group>,
    placements: &[Placement],
    kernels: &mut Kernels,
    may_split: bool,
) -> Vec<Unit> {
    // The one group that touches a temporary, as long as there is only one.
    let mut owners: IdVec<BufferId, Option<Option<usize>>> = graph.buffers.side_table();
    for (index, group) in groups.iter().enumerate() {
        for view in group.iter().flat_map(|&node| nodes[node].views()) {
            let owner =
                owners[view.buffer].get_or_insert(graph.is_temporary(view.buffer).then_some(index));
            *owner = owner.filter(|&owner| owner == index);
        }
    }

    // A GPU divides a launch among its threads by itself.
    let threaded = !graph.is_for_gpu();
    let mut lowering = Lowering { graph, kernels, may_split };
    let units = groups.into_iter().enumerate().map(|(index, group)| {
        let (first, placement) = (&nodes[group[0]], placements[group[0]]);
        let mut views = first.views().cloned();
        let mut view = || views.next().expect("the node is verified");
        let instruction = match (placement.reason, &first.op) {
            (_, Op::Closed(closed)) => control_instruction(closed, || (&view()).into()),
            (Some(reason), Op::Reduce { .. }) => {
                let node = Node { outputs: smallvec![first.result()], ..first.clone() };
                Instruction::Host { number: 0, node, reason }
            }
            (Some(reason), _) => Instruction::Host { number: 0, node: first.clone(), reason },
            (None, Op::MatMul) => Instruction::MatMul(Box::new([view(), view(), view()])),
            (None, Op::Convolution) => Instruction::Convolution(Box::new([view(), view(), view()])),
            (None, &Op::Index(symbol)) => {
                let bound = Some((0, lowering.graph.symbols[symbol].high + 1));
                Instruction::Index {
                    source: (&view()).into(),
                    symbol,
                    check: Check { origin: first.origin, bound },
                }
            }
            (None, _) => {
                let members: Vec<&Node> = group.iter().map(|&node| &nodes[node]).collect();
                Instruction::Launch(lowering.launch(
                    &members,
                    &|buffer| owners[buffer] == Some(Some(index)),
                    threaded,
                ))
            }
        };
        Unit::new(group, placement.engine, instruction)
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
    fn launch(
        &mut self,
        nodes: &[&Node],
        is_private: &dyn Fn(BufferId) -> bool,
        threaded: bool,
    ) -> Launch {
        let domain = nodes[0].domain().expect("only looping nodes are launched");
        let carry = nodes
            .iter()
            .map(|node| Carry::of(node))
            .find(|&it| it != Carry::Nothing)
            .unwrap_or(Carry::Nothing);
        let mut body = Body::new(self.graph, nodes, is_private);
        let mut nest = Nest::new(self.graph, domain, carry, &body.places);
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

        let may_be_empty = |level: &Loop| level.carried && level.trips.as_constant().is_none();
        let (places, leaders) = share_pointers(&body.places, &nest);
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
        Launch {
            kernel: self.kernels.add(kernel),
            pointers: leaders.iter().map(|&place| Address::from(&body.places[place])).collect(),
            extents: nest.loops.iter().map(|level| level.trips.clone()).collect(),
            most: nest.loops.iter().map(|level| level.extent).collect(),
            words,
            checks: body.checks,
            split: cut.map(|Cut { level, chunk, tasks }| Split {
                level,
                chunk,
                tasks,
                worthwhile: split::worthwhile(body.cost),
                steps: leaders.iter().map(|&place| steps[place]).collect(),
                combine,
            }),
            if_empty: (threaded && nest.loops.iter().any(may_be_empty))
                .then(|| self.identities(nodes))
                .flatten(),
        }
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
