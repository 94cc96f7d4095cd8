//! Declaring ops from Python.

use std::sync::Arc;

use anabranch_core::ir::{self, Declaration, Signature};
use pyo3::prelude::*;

use crate::convert;

/// `(name, cost, bakes_literal, [(input dtypes, output dtype, native)])`.
type DeclarationFields = (String, u32, bool, Vec<(Vec<String>, String, bool)>);

#[pyclass(frozen, module = "anabranch._native.ops")]
pub struct OpTable(pub Arc<ir::OpTable>);

#[pymethods]
impl OpTable {
    #[new]
    fn new(declarations: Vec<DeclarationFields>) -> PyResult<Self> {
        let mut table = ir::OpTable::default();
        for (name, cost, bakes_literal, signatures) in declarations {
            let signatures = signatures.into_iter().map(|(inputs, output, native)| {
                let inputs =
                    inputs.iter().map(|name| convert::dtype(name)).collect::<PyResult<_>>()?;
                Ok(Signature { inputs, output: convert::dtype(&output)?, native })
            });
            table.declare(Declaration {
                name,
                cost,
                bakes_literal,
                signatures: signatures.collect::<PyResult<_>>()?,
            });
        }
        Ok(Self(Arc::new(table)))
    }
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<OpTable>()
}
