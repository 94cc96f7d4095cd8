//! Applies a declaration's rules to one node.

use std::fmt;
use std::sync::Arc;

use super::options::Options;
use super::{Declaration, Promotion, ShapeRule};
use crate::types::{Attributes, TensorType};

/// An order of axes, such as "NCHW", or `None` while it is unspecified.
pub type Layout = Option<String>;

/// A user's rules are given only the attributes that the op takes, with their defaults.
pub type InferTypes =
    dyn Fn(&[TensorType], &Attributes) -> Result<Vec<TensorType>, String> + Send + Sync;
pub type InferLayouts =
    dyn Fn(&mut [Layout], &mut [Layout], &Attributes) -> Result<(), String> + Send + Sync;

#[derive(Clone)]
pub enum Rule {
    /// Every output has this type.
    Declared(ShapeRule, Promotion),
    Custom(Arc<InferTypes>),
}

#[derive(Clone)]
pub enum LayoutRule {
    /// All ports have one layout: that of the first output to have one, or else the first input.
    Spread,
    /// The ports' layouts say nothing about each other.
    Stop,
    Custom(Arc<InferLayouts>),
}

impl Declaration {
    /// The types of a node's outputs. An error is a clause about the node, which calls it "it".
    pub fn infer(
        &self,
        inputs: &[TensorType],
        attributes: &Attributes,
    ) -> Result<Vec<TensorType>, String> {
        self.verify_input_count(inputs.len())?;
        let options = Options::new(self, attributes)?;
        let outputs = match self.rule.as_ref().ok_or("it is a primitive of the planner")? {
            Rule::Declared(shape, promotion) => {
                let shapes: Vec<_> = inputs.iter().map(|it| it.shape.as_deref()).collect();
                let dtypes: Vec<_> = inputs.iter().map(|it| it.dtype).collect();
                let dtype = promotion.apply(&dtypes, &self.signatures, &options)?;
                vec![TensorType { dtype, shape: shape.apply(&shapes, &options)? }; self.outputs]
            }
            Rule::Custom(rule) => rule(inputs, &options.all())?,
        };
        if outputs.len() != self.outputs {
            let (given, declared) = (outputs.len(), self.outputs);
            return Err(format!("its rule gives {given} outputs, but it declares {declared}"));
        }
        Ok(outputs)
    }

    /// Fills in the layouts of a node's ports. The built-in rules never change a layout that is
    /// set; a user's rule may, and it is for the caller to call that a conflict.
    pub fn infer_layouts(
        &self,
        inputs: &mut [Layout],
        outputs: &mut [Layout],
        attributes: &Attributes,
    ) -> Result<(), String> {
        match &self.layout {
            LayoutRule::Spread => {
                let first = outputs.iter().chain(&*inputs).find_map(Clone::clone);
                let unspecified = inputs.iter_mut().chain(outputs).filter(|it| it.is_none());
                unspecified.for_each(|layout| layout.clone_from(&first));
                Ok(())
            }
            LayoutRule::Stop => Ok(()),
            LayoutRule::Custom(rule) => {
                rule(inputs, outputs, &Options::new(self, attributes)?.all())
            }
        }
    }

    pub fn verify_input_count(&self, count: usize) -> Result<(), String> {
        let expected = match (*self.inputs.start(), *self.inputs.end()) {
            _ if self.inputs.contains(&count) => return Ok(()),
            (fewest, usize::MAX) => format!("at least {fewest}"),
            (fewest, most) if fewest == most => format!("{fewest}"),
            (fewest, most) => format!("{fewest} to {most}"),
        };
        let plural = if expected == "1" || expected.ends_with("least 1") { "" } else { "s" };
        Err(format!("it takes {expected} input{plural}, not {count}"))
    }
}

impl fmt::Debug for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Declared(shape, promotion) => write!(f, "Declared({shape:?}, {promotion:?})"),
            Self::Custom(_) => f.write_str("Custom"),
        }
    }
}

impl fmt::Debug for LayoutRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Spread => "Spread",
            Self::Stop => "Stop",
            Self::Custom(_) => "Custom",
        })
    }
}
