//! The one declaration that every op has: a built-in, a user's, or a primitive of the IR.

use std::ops::RangeInclusive;

use super::{EngineSet, LayoutRule, Rule};
use crate::types::Attribute;
use crate::types::DType;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// With signatures, also a pure function of scalars that cannot fail: elementwise nodes map
    /// it, and reductions, scans and scatters combine with it.
    Elementwise,
    View,
    Reduce,
    Scan,
    Gather,
    Scatter,
    MatMul,
    /// Made of several primitives.
    Composite,
    Opaque,
}

#[derive(Clone, Debug)]
pub struct Signature {
    pub inputs: Vec<DType>,
    pub output: DType,
    /// The engines that have a kernel for just these dtypes.
    pub engines: EngineSet,
}

/// An op may read every input, and writes every output.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Effects {
    /// The inputs that it changes in place.
    pub writes: Vec<usize>,
    /// Whether it has state or effects beyond its operands.
    pub impure: bool,
}

#[derive(Clone, Debug)]
pub struct Declaration {
    pub name: String,
    pub class: Class,
    /// How many inputs a node may have.
    pub inputs: RangeInclusive<usize>,
    pub outputs: usize,
    /// Each attribute's name, and its default unless it is required.
    pub attributes: Vec<(String, Option<Attribute>)>,
    pub takes_any_attribute: bool,
    /// `None` for an op that only the IR uses, where views state their types.
    pub rule: Option<Rule>,
    pub layout: LayoutRule,
    pub effects: Effects,
    /// Time per element, in additions.
    pub cost: u32,
    /// The engines that have a kernel for every dtype.
    pub engines: EngineSet,
    /// In NumPy's order of preference.
    pub signatures: Vec<Signature>,
    /// Whether a literal last operand belongs in the code, as a divisor or an exponent does.
    /// Other literals are run-time arguments, so that kernels are shared.
    pub bakes_literal: bool,
}

impl Declaration {
    /// A pure op with one output, and as yet no rule and no kernel.
    pub fn new(name: &str, class: Class) -> Self {
        Self {
            name: name.into(),
            class,
            inputs: 0..=usize::MAX,
            outputs: 1,
            attributes: Vec::new(),
            takes_any_attribute: false,
            rule: None,
            layout: LayoutRule::Spread,
            effects: Effects::default(),
            cost: 1,
            engines: EngineSet::default(),
            signatures: Vec::new(),
            bakes_literal: false,
        }
    }

    pub fn signature(&self, inputs: &[DType], output: DType) -> Option<&Signature> {
        self.signatures.iter().find(|found| found.output == output && found.inputs == inputs)
    }

    /// The engines that have a kernel for these dtypes.
    pub fn kernels(&self, inputs: &[DType], output: DType) -> EngineSet {
        self.signature(inputs, output).map_or(self.engines, |found| found.engines | self.engines)
    }
}
