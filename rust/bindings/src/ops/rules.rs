//! A declaration's rules: named ones, which stay in Rust, and users' callables.

use std::sync::Arc;

use anabranch_core::model::{Attributes, TensorType};
use anabranch_core::ops::{Layout, LayoutRule, Promotion, Rule, ShapeRule};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use super::types;
use crate::convert;

/// None, `(shape rule, dtype rule)`, or `rule(types, attributes) -> types`.
pub fn type_rule(rule: Bound<'_, PyAny>) -> PyResult<Option<Rule>> {
    if !rule.is_callable() {
        let Some((shape, dtype)): Option<(String, String)> = rule.extract()? else {
            return Ok(None);
        };
        return Ok(Some(Rule::Declared(shape_rule(&shape)?, promotion(&dtype)?)));
    }
    let rule = rule.unbind();
    Ok(Some(Rule::Custom(Arc::new(move |inputs: &[TensorType], attributes: &Attributes| {
        call_back(|py| {
            let arguments = (types::write(py, inputs)?, types::keywords(py, attributes)?);
            types::read(&rule.bind(py).call1(arguments)?)
        })
    }))))
}

/// "spread", "stop", or `rule(inputs, outputs, attributes) -> (inputs, outputs)`.
pub fn layout_rule(rule: Bound<'_, PyAny>) -> PyResult<LayoutRule> {
    if !rule.is_callable() {
        return Ok(if rule.eq("spread")? { LayoutRule::Spread } else { LayoutRule::Stop });
    }
    let rule = rule.unbind();
    let apply = move |inputs: &mut [Layout], outputs: &mut [Layout], attributes: &Attributes| {
        call_back(|py| {
            let arguments = (inputs.to_vec(), outputs.to_vec(), types::keywords(py, attributes)?);
            let found: [Vec<Layout>; 2] = rule.call1(py, arguments)?.extract(py)?;
            for (ports, found) in [inputs, outputs].into_iter().zip(found) {
                ports.iter_mut().zip(found).for_each(|(port, layout)| *port = layout);
            }
            Ok(())
        })
    };
    Ok(LayoutRule::Custom(Arc::new(apply)))
}

/// The Python side words its errors, so only the text is kept.
fn call_back<T>(call: impl FnOnce(Python<'_>) -> PyResult<T>) -> Result<T, String> {
    Python::attach(|py| {
        call(py).map_err(|error| match error.value(py).to_string() {
            text if text.is_empty() => format!("its rule was stopped by {error}"),
            text => text,
        })
    })
}

fn shape_rule(name: &str) -> PyResult<ShapeRule> {
    Ok(match name {
        "broadcast" => ShapeRule::Broadcast,
        "first" => ShapeRule::First,
        "update" => ShapeRule::Update,
        "broadcast_like" => ShapeRule::BroadcastLike,
        "broadcast_to" => ShapeRule::BroadcastTo,
        "size" => ShapeRule::Size,
        "matmul" => ShapeRule::MatMul,
        "convolution" => ShapeRule::Convolution,
        "reduce" => ShapeRule::Reduce,
        "extremum" => ShapeRule::Extremum,
        "position" => ShapeRule::Position,
        "scan" => ShapeRule::Scan,
        "reshape" => ShapeRule::Reshape,
        "transpose" => ShapeRule::Transpose,
        "slice" => ShapeRule::Slice,
        "squeeze" => ShapeRule::Squeeze,
        "expand_dims" => ShapeRule::ExpandDims,
        "concatenate" => ShapeRule::Concatenate,
        "stack" => ShapeRule::Stack,
        "take" => ShapeRule::Take,
        "take_along_axis" => ShapeRule::TakeAlongAxis,
        "put_along_axis" => ShapeRule::PutAlongAxis,
        _ => return Err(PyValueError::new_err(format!("unknown shape rule {name}"))),
    })
}

fn promotion(name: &str) -> PyResult<Promotion> {
    Ok(match name {
        "loop" => Promotion::Loop,
        "numeric_loop" => Promotion::NumericLoop,
        "division" => Promotion::Division,
        "common" => Promotion::Common,
        "choice" => Promotion::Choice,
        "first" => Promotion::First,
        "update" => Promotion::Update,
        "numeric_update" => Promotion::NumericUpdate,
        "indexed" => Promotion::Indexed,
        "sum" => Promotion::Sum,
        "mean" => Promotion::Mean,
        "spread" => Promotion::Spread,
        "attribute" => Promotion::Attribute,
        dtype => Promotion::Fixed(convert::dtype(dtype)?),
    })
}
