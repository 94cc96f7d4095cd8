//! The tuples in which Python describes IR values.

use anabranch_core::ir::{Atom, Axis, BufferId, DType, Expr, Literal, Operand, SymbolId, View};
use pyo3::PyTypeInfo;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyString, PyTuple};

/// An `anabranch.Error` that is also an `E`.
#[cold]
pub fn error<E: PyTypeInfo>(message: impl Into<String>) -> PyErr {
    Python::attach(|py| {
        let arguments = (py.get_type::<E>(), message.into());
        let made = py.import("anabranch.errors").and_then(|it| it.call_method1("error", arguments));
        made.map_or_else(|failure| failure, PyErr::from_value)
    })
}

pub fn dtype(name: &str) -> PyResult<DType> {
    DType::from_name(name).ok_or_else(|| PyValueError::new_err(format!("unknown dtype {name}")))
}

fn dtype_of(name: &Bound<'_, PyAny>) -> PyResult<DType> {
    dtype(name.cast::<PyString>()?.to_str()?)
}

/// A constant plus `(symbol, coefficient)` terms.
pub fn offset(constant: i64, terms: &[(u32, i64)]) -> Expr {
    terms.iter().fold(constant.into(), |sum: Expr, &(symbol, coefficient)| {
        &sum + &(&Expr::from(Atom::Symbol(SymbolId(symbol))) * &coefficient.into())
    })
}

/// An int, or an object whose `form` is a constant and terms.
pub fn extent(value: &Bound<'_, PyAny>) -> PyResult<Expr> {
    value.extract::<i64>().map(Expr::from).or_else(|cause| {
        let (constant, terms): (i64, Vec<_>) =
            value.getattr("form").map_err(|_| cause)?.extract()?;
        Ok(offset(constant, &terms))
    })
}

/// `(buffer, dtype, offset, terms, shape, strides)`.
pub fn view(value: &Bound<'_, PyAny>) -> PyResult<View> {
    type Fields<'py> =
        (u32, Bound<'py, PyAny>, i64, Vec<(u32, i64)>, Vec<Bound<'py, PyAny>>, Vec<i64>);
    let (buffer, name, constant, terms, shape, strides): Fields = value.extract()?;
    let axis =
        |(length, stride): (_, i64)| Ok(Axis { extent: extent(length)?, stride: stride.into() });
    let axes = shape.iter().zip(strides).map(axis).collect::<PyResult<_>>()?;
    Ok(View {
        buffer: BufferId(buffer),
        dtype: dtype_of(&name)?,
        offset: offset(constant, &terms),
        axes,
    })
}

/// A view, or `(dtype, bytes)` for a literal.
pub fn operand(value: &Bound<'_, PyAny>) -> PyResult<Operand> {
    let fields = value.cast::<PyTuple>()?;
    if fields.len() != 2 {
        return view(value).map(Operand::View);
    }
    Literal::new(dtype_of(&fields.get_item(0)?)?, fields.get_item(1)?.cast::<PyBytes>()?.as_bytes())
        .map(Operand::Literal)
        .ok_or_else(|| PyValueError::new_err("a literal is not one element long"))
}

pub type LiteralFields = (&'static str, Vec<u8>);

pub fn literal_fields(literal: &Literal) -> LiteralFields {
    (literal.dtype.name(), literal.bytes().to_vec())
}
