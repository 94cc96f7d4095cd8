//! Scripts: the short straight-line programs over Python objects that surround a Plan.
//!
//! One fetches a call's inputs and tests that a Plan still fits them; another builds the result.
//! `anabranch.trace.script` writes them, and documents each step.

use anabranch_core::ir::Expr;
use pyo3::exceptions::{PyException, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

use crate::arrays::{self, Layout};
use crate::convert;
use crate::device_arrays::DeviceLayout;

/// A slot of the frame if not negative, otherwise the constant at the complement.
pub type Slot = isize;

/// The objects of one call.
pub struct Frame<'a, 'py> {
    pub slots: &'a mut Vec<Option<Py<PyAny>>>,
    pub constants: &'a [Py<PyAny>],
    pub py: Python<'py>,
}

impl<'py> Frame<'_, 'py> {
    #[inline]
    pub fn get(&self, slot: Slot) -> &Bound<'py, PyAny> {
        match usize::try_from(slot) {
            Ok(slot) => self.slots[slot].as_ref().expect("a script fills a slot before reading it"),
            Err(_) => &self.constants[!slot as usize],
        }
        .bind(self.py)
    }

    #[inline]
    pub fn set(&mut self, slot: Slot, value: Bound<'py, PyAny>) {
        self.slots[slot as usize] = Some(value.unbind());
    }
}

enum Action {
    Item,
    Attribute,
    Call,
    Tuple,
    Allocate(Layout),
    View(Layout, Expr),
    Evaluate(Expr),
    Is,
    IsNot,
    HasType,
    Equals,
    HasLength(usize),
    Lacks,
    HasLayout(Layout),
    HasDeviceLayout(DeviceLayout),
}

pub struct Step {
    action: Action,
    target: Slot,
    operands: Vec<Slot>,
}

/// `(action, target, operands, detail)`.
pub type StepFields<'py> = (String, Slot, Vec<Slot>, Bound<'py, PyAny>);

pub struct Script(Vec<Step>);

impl Script {
    pub fn new(steps: Vec<StepFields<'_>>) -> PyResult<Self> {
        let steps = steps.into_iter().map(|(action, target, operands, detail)| {
            let action = match action.as_str() {
                "item" => Action::Item,
                "attribute" => Action::Attribute,
                "call" => Action::Call,
                "tuple" => Action::Tuple,
                "allocate" => Action::Allocate(Layout::extract(&detail)?),
                "view" => {
                    let (layout, constant, terms): (Bound<PyAny>, i64, Vec<(u32, i64)>) =
                        detail.extract()?;
                    Action::View(Layout::extract(&layout)?, convert::offset(constant, &terms))
                }
                "evaluate" => {
                    let (constant, terms): (i64, Vec<(u32, i64)>) = detail.extract()?;
                    Action::Evaluate(convert::offset(constant, &terms))
                }
                "is" => Action::Is,
                "is_not" => Action::IsNot,
                "has_type" => Action::HasType,
                "equals" => Action::Equals,
                "has_length" => Action::HasLength(detail.extract()?),
                "lacks" => Action::Lacks,
                "has_layout" => Action::HasLayout(Layout::extract(&detail)?),
                "has_device_layout" => Action::HasDeviceLayout(DeviceLayout::extract(&detail)?),
                _ => return Err(PyValueError::new_err(format!("unknown step {action}"))),
            };
            Ok(Step { action, target, operands })
        });
        steps.collect::<PyResult<_>>().map(Self)
    }

    /// Returns the position of the first step that raises or whose test is false.
    pub fn first_failure(&self, frame: &mut Frame) -> PyResult<Option<usize>> {
        for (position, step) in self.0.iter().enumerate() {
            match step.run(frame, &[]) {
                Ok(true) => {}
                Err(error) if !error.is_instance_of::<PyException>(frame.py) => return Err(error),
                _ => return Ok(Some(position)),
            }
        }
        Ok(None)
    }

    pub fn run(&self, frame: &mut Frame, symbols: &[i64]) -> PyResult<()> {
        self.0.iter().try_for_each(|step| step.run(frame, symbols).map(drop))
    }
}

impl Step {
    #[inline]
    fn run(&self, frame: &mut Frame, symbols: &[i64]) -> PyResult<bool> {
        let py = frame.py;
        let operand = |position: usize| frame.get(self.operands[position]);
        let tuple = |slots: &[Slot]| PyTuple::new(py, slots.iter().map(|&slot| frame.get(slot)));
        let value = match &self.action {
            Action::Item => operand(0).get_item(operand(1))?,
            Action::Attribute => operand(0).getattr(operand(1).cast()?)?,
            Action::Call => operand(0).call1(tuple(&self.operands[1..])?)?,
            Action::Tuple => tuple(&self.operands)?.into_any(),
            Action::Allocate(layout) => layout.allocate(py)?,
            Action::View(layout, offset) => {
                let address = arrays::address(operand(0))?
                    .wrapping_add_signed(offset.evaluate(symbols) as isize);
                // SAFETY: the tracer derived this view from the owner's layout, which is tested.
                unsafe { layout.view(operand(0), address, |extent| extent.evaluate(symbols))? }
            }
            Action::Evaluate(number) => number.evaluate(symbols).into_pyobject(py)?.into_any(),
            Action::Is => return Ok(operand(0).is(operand(1))),
            Action::IsNot => return Ok(!operand(0).is(operand(1))),
            Action::HasType => return Ok(operand(0).get_type_ptr().cast() == operand(1).as_ptr()),
            Action::Equals => {
                let (a, b) = (operand(0), operand(1));
                return Ok(a.is(b) || (a.get_type_ptr() == b.get_type_ptr() && a.eq(b)?));
            }
            Action::HasLength(length) => return Ok(operand(0).len()? == *length),
            Action::Lacks => return Ok(!operand(0).cast::<PyDict>()?.contains(operand(1))?),
            Action::HasLayout(layout) => return Ok(layout.describes(operand(0))),
            Action::HasDeviceLayout(layout) => return layout.describes(operand(0)),
        };
        frame.set(self.target, value);
        Ok(true)
    }
}
