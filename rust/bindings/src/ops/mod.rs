//! Declaring ops and engines from Python.

mod rules;
mod types;

use std::sync::Arc;

use anabranch_core::ir::EngineId;
use anabranch_core::ops::{self, Class, Declaration, Effects, Engine, EngineSet, Signature};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::convert;
use crate::model::values;

/// Read from an `anabranch.ops.Engine`.
#[derive(FromPyObject)]
struct EngineFields {
    name: String,
    cost: u32,
    hosted: bool,
    uses_matrix_library: bool,
    is_gpu: bool,
}

/// Read from an `anabranch.ops.Declaration`.
#[derive(FromPyObject)]
struct DeclarationFields<'py> {
    name: String,
    kind: String,
    inputs: (usize, Option<usize>),
    outputs: usize,
    required: Vec<String>,
    takes_any_attribute: bool,
    rule: Bound<'py, PyAny>,
    layout: Bound<'py, PyAny>,
    writes: Vec<usize>,
    pure: bool,
    cost: u32,
    bakes_literal: bool,
}

/// The engines with a kernel for all dtypes, and `(input dtypes, output dtype, engines)` entries.
type Kernels = (Vec<u32>, Vec<(Vec<String>, String, Vec<u32>)>);

/// With the defaults of its attributes.
type Entry<'py> = (DeclarationFields<'py>, Bound<'py, PyDict>, Kernels);

/// It never changes, so whatever holds one keeps its meaning.
#[pyclass(frozen, module = "anabranch._native.ops")]
pub struct OpTable(pub Arc<ops::OpTable>);

#[pymethods]
impl OpTable {
    #[new]
    fn new(engines: Vec<EngineFields>) -> PyResult<Self> {
        let mut table = ops::OpTable::default();
        for EngineFields { name, cost, hosted, uses_matrix_library, is_gpu } in engines {
            table
                .add_engine(Engine { name, cost, hosted, uses_matrix_library, is_gpu })
                .ok_or_else(|| convert::error::<PyValueError>("there are too many engines"))?;
        }
        Ok(Self(Arc::new(table)))
    }

    /// A table with these declarations too, in place of any of their names.
    fn extended(&self, declarations: Vec<Entry<'_>>) -> PyResult<Self> {
        let mut table = ops::OpTable::clone(&self.0);
        for entry in declarations {
            table.declare(declaration(entry)?);
        }
        Ok(Self(Arc::new(table)))
    }

    /// The types of an op's outputs. A `ValueError` says why there are none.
    fn infer<'py>(
        &self,
        name: &str,
        inputs: &Bound<'py, PyAny>,
        attributes: &Bound<'py, PyDict>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let op = self.0.find(name).ok_or_else(|| PyValueError::new_err("it is not declared"))?;
        let outputs = self.0[op].infer(&types::read(inputs)?, &values::attributes(attributes)?);
        types::write(inputs.py(), &outputs.map_err(PyValueError::new_err)?)
    }
}

fn declaration((fields, defaults, (engines, signatures)): Entry) -> PyResult<Declaration> {
    let set = |engines: Vec<u32>| engines.into_iter().map(EngineId).collect::<EngineSet>();
    let signatures = signatures.into_iter().map(|(inputs, output, engines)| {
        let inputs = inputs.iter().map(|name| convert::dtype(name)).collect::<PyResult<_>>()?;
        Ok(Signature { inputs, output: convert::dtype(&output)?, engines: set(engines) })
    });
    let required = fields.required.into_iter().map(|name| (name, None));
    let defaults = values::attributes(&defaults)?.into_iter();
    Ok(Declaration {
        name: fields.name,
        class: class(&fields.kind)?,
        inputs: fields.inputs.0..=fields.inputs.1.unwrap_or(usize::MAX),
        outputs: fields.outputs,
        attributes: required.chain(defaults.map(|(name, value)| (name, Some(value)))).collect(),
        takes_any_attribute: fields.takes_any_attribute,
        rule: rules::type_rule(fields.rule)?,
        layout: rules::layout_rule(fields.layout)?,
        effects: Effects { writes: fields.writes, impure: !fields.pure },
        cost: fields.cost,
        engines: set(engines),
        signatures: signatures.collect::<PyResult<_>>()?,
        bakes_literal: fields.bakes_literal,
    })
}

fn class(name: &str) -> PyResult<Class> {
    Ok(match name {
        "elementwise" => Class::Elementwise,
        "view" => Class::View,
        "reduce" => Class::Reduce,
        "scan" => Class::Scan,
        "gather" => Class::Gather,
        "scatter" => Class::Scatter,
        "matmul" => Class::MatMul,
        "composite" => Class::Composite,
        "opaque" => Class::Opaque,
        _ => return Err(PyValueError::new_err(format!("unknown class {name}"))),
    })
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<OpTable>()?;
    module.add_class::<types::Extent>()
}
