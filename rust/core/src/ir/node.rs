//! Nodes: the primitive operations and their effects.
//!
//! A node behaves as if it read all its inputs before it wrote any output. The operands of a
//! *looping* node (see [`Node::domain`]) all have the node's domain as their leading axes, with
//! stride 0 where they are broadcast or reduced.
//!
//! An extent may vary at run time, and may then be 0. A node with an empty domain touches nothing,
//! except that a reduction stores its identity, and a product without terms its zeros.

use smallvec::{SmallVec, smallvec};

use super::{Axis, Closed, Control, DType, Effects, Literal, OpId, Origin, SymbolId, View};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Operand {
    View(View),
    Literal(Literal),
}

impl Operand {
    pub fn dtype(&self) -> DType {
        match self {
            Self::View(view) => view.dtype,
            Self::Literal(literal) => literal.dtype,
        }
    }

    pub fn view(&self) -> Option<&View> {
        match self {
            Self::View(view) => Some(view),
            Self::Literal(_) => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// `[source] -> [target]`, bit for bit.
    Copy,
    /// `[arguments...] -> [result]`.
    Elementwise(OpId),
    /// `[values, identity] -> [result]`, in any order. `axes` has a bit per reduced axis.
    Reduce {
        op: OpId,
        axes: u64,
    },
    /// `[values, identity] -> [running results]`, strictly in order.
    Scan {
        op: OpId,
        axis: usize,
    },
    /// `[source, indices...] -> [result]`. The source has one trailing axis per index. Negative
    /// indices wrap once; the node fails on any that is then out of range. Along an axis whose
    /// extent varies, earlier nodes have done both.
    Gather,
    /// `[values, indices...] -> [target]`, indexed like a gather, in row-major order. With `op`
    /// each value is combined into the target; without, the last duplicate wins.
    Scatter {
        op: Option<OpId>,
    },
    /// `[(batch..., m, k), (batch..., k, n)] -> [(batch..., m, n)]`.
    MatMul,
    /// `[(batch, group, channel, taps..., positions...), (group, filter, channel, taps...)] ->
    /// [(batch, group, filter, positions...)]`, summed over channels and taps. The first operand is
    /// a view of sliding windows, so strides and dilations are only its layout.
    Convolution,
    /// `[condition] -> []`. Fails unless every element is true.
    Check,
    /// `[int64 scalar] -> []`. Wraps and checks an index against the symbol's range, and gives
    /// the symbol that value.
    Index(SymbolId),
    /// An opaque call, known to the door by the node's origin. It may fail, may read its
    /// outputs, and stays in order with all other calls.
    Call,
    Control(Box<Control>),
    /// `[buffers only read...] -> [buffers written...]`, after the predicate if there is one. Like
    /// a call, it may read its outputs.
    Closed(Box<Closed>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Node {
    pub op: Op,
    /// Operands lie in the node itself, so that a pass reads a graph straight through.
    pub inputs: SmallVec<[Operand; 2]>,
    pub outputs: SmallVec<[View; 1]>,
    pub origin: Origin,
}

#[derive(Clone, Copy, Debug)]
pub struct Access<'a> {
    pub view: &'a View,
    pub writes: bool,
    /// Each point of the domain touches its own element of the view and no other.
    pub pointwise: bool,
    /// A write that replaces every element of the view without looking at it.
    pub overwrites: bool,
}

impl Node {
    pub fn copy(source: Operand, target: View, origin: Origin) -> Self {
        Self { op: Op::Copy, inputs: smallvec![source], outputs: smallvec![target], origin }
    }

    /// The index space of a node that becomes a loop nest.
    pub fn domain(&self) -> Option<&[Axis]> {
        let output = self.outputs.first().map(|view| &*view.axes);
        match self.op {
            Op::Copy | Op::Elementwise(_) | Op::Reduce { .. } | Op::Scan { .. } | Op::Gather => {
                output
            }
            Op::Scatter { .. } => {
                let axes = output?;
                axes.get(..(axes.len() + 1).checked_sub(self.inputs.len())?)
            }
            Op::Check => Some(&self.inputs.first()?.view()?.axes),
            Op::MatMul
            | Op::Convolution
            | Op::Index(_)
            | Op::Call
            | Op::Control(_)
            | Op::Closed(_) => None,
        }
    }

    /// The output, with one position along each reduced axis.
    pub fn result(&self) -> View {
        let mut result = self.outputs[0].clone();
        if let Op::Reduce { axes: reduced, .. } = self.op {
            result.axes.edit(|axes| {
                let axes = axes.iter_mut().enumerate().filter(|(axis, _)| reduced >> axis & 1 == 1);
                axes.for_each(|(_, axis)| axis.extent = 1.into());
            });
        }
        result
    }

    /// Whether each output element is a function of the inputs at the same point, and no more.
    pub fn is_map(&self) -> bool {
        matches!(self.op, Op::Copy | Op::Elementwise(_))
    }

    pub fn can_fail(&self) -> bool {
        self.effects().fails
    }

    pub fn effects(&self) -> Effects {
        match &self.op {
            Op::Copy
            | Op::Elementwise(_)
            | Op::Reduce { .. }
            | Op::Scan { .. }
            | Op::MatMul
            | Op::Convolution => Effects::default(),
            Op::Gather | Op::Scatter { .. } | Op::Check | Op::Index(_) => {
                Effects { fails: true, calls: false }
            }
            Op::Call => Effects { fails: true, calls: true },
            Op::Control(control) => {
                let fails = matches!(**control, Control::While { .. });
                control.nodes().map(Self::effects).chain([Effects { fails, calls: false }]).sum()
            }
            Op::Closed(closed) => closed.effects(),
        }
    }

    pub fn has_open_regions(&self) -> bool {
        matches!(self.op, Op::Control(_))
    }

    /// Visits nodes, each followed by those of its open regions.
    pub fn walk<'a>(nodes: &'a [Self], visit: &mut dyn FnMut(&'a Self)) {
        for node in nodes {
            visit(node);
            if let Op::Control(control) = &node.op {
                control.regions().for_each(|region| Self::walk(&region.nodes, visit));
            }
        }
    }

    pub fn walk_mut(nodes: &mut [Self], visit: &mut dyn FnMut(&mut Self)) {
        for node in nodes {
            visit(node);
            if let Op::Control(control) = &mut node.op {
                control.regions_mut().for_each(|region| Self::walk_mut(&mut region.nodes, visit));
            }
        }
    }

    /// The scalar function that the node applies, and the dtypes of its arguments.
    pub fn function(&self) -> Option<(OpId, SmallVec<[DType; 3]>)> {
        match self.op {
            Op::Elementwise(op) => Some((op, self.inputs.iter().map(Operand::dtype).collect())),
            Op::Reduce { op, .. } | Op::Scan { op, .. } | Op::Scatter { op: Some(op) } => {
                Some((op, SmallVec::from_elem(self.inputs.first()?.dtype(), 2)))
            }
            _ => None,
        }
    }

    pub fn reads_pointwise(&self, input: usize) -> bool {
        self.domain().is_some() && !(self.op == Op::Gather && input == 0)
    }

    /// Whether it has one output, every element of which it replaces without looking at it.
    pub fn overwrites(&self) -> bool {
        self.is_map()
            || matches!(
                self.op,
                Op::Scan { .. } | Op::Gather | Op::Reduce { .. } | Op::MatMul | Op::Convolution
            )
    }

    /// Reads first, then writes. It does not enter open regions.
    pub fn accesses(&self) -> SmallVec<[Access<'_>; 4]> {
        let mut accesses: SmallVec<[Access; 4]> = SmallVec::new();
        for (input, operand) in self.inputs.iter().enumerate() {
            if let Some(view) = operand.view() {
                let pointwise = self.reads_pointwise(input);
                accesses.push(Access { view, writes: false, pointwise, overwrites: false });
            }
        }
        let pointwise = self.is_map() || matches!(self.op, Op::Scan { .. } | Op::Gather);
        let overwrites = self.overwrites();
        for view in &self.outputs {
            accesses.push(Access { view, writes: true, pointwise, overwrites });
        }
        accesses
    }

    pub fn bound_symbol(&self) -> Option<SymbolId> {
        match &self.op {
            Op::Index(symbol) => Some(*symbol),
            Op::Control(control) => control.index(),
            Op::Closed(closed) => match **closed {
                Closed::Switch(symbol) => Some(symbol),
                _ => None,
            },
            _ => None,
        }
    }

    /// The symbols that the node itself uses. Like the methods below, this does not enter open
    /// regions.
    pub fn for_each_symbol(&self, visit: &mut dyn FnMut(SymbolId)) {
        self.views().for_each(|view| view.for_each_symbol(visit));
        match &self.op {
            Op::Control(control) => control.for_each_symbol_of_bounds(visit),
            Op::Closed(closed) => closed.for_each_symbol(visit),
            _ => {}
        }
    }

    pub fn input_views(&self) -> impl Iterator<Item = &View> {
        self.inputs.iter().filter_map(Operand::view)
    }

    pub fn input_views_mut(&mut self) -> impl Iterator<Item = &mut View> {
        views_in(&mut self.inputs)
    }

    pub fn views(&self) -> impl Iterator<Item = &View> {
        self.input_views().chain(&self.outputs)
    }

    pub fn views_mut(&mut self) -> impl Iterator<Item = &mut View> {
        views_in(&mut self.inputs).chain(&mut self.outputs)
    }
}

fn views_in(operands: &mut [Operand]) -> impl Iterator<Item = &mut View> {
    operands.iter_mut().filter_map(|operand| match operand {
        Operand::View(view) => Some(view),
        Operand::Literal(_) => None,
    })
}
