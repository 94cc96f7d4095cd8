//! Types and attributes as rules written in Python see them.

use anabranch_core::ir::Expr;
use anabranch_core::model::{Attributes, Dimension, TensorType};
use anabranch_core::ops::Arithmetic;
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyOverflowError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

use crate::convert;
use crate::model::values;

/// A dimension that is symbolic or unknown. A rule can do arithmetic on it as on an int.
#[pyclass(frozen, eq, hash, module = "anabranch._native.ops")]
#[derive(PartialEq, Hash)]
pub struct Extent(Dimension);

type Outcome<'py> = PyResult<Bound<'py, PyAny>>;

#[pymethods]
impl Extent {
    fn __add__<'py>(slf: &Bound<'py, Self>, other: &Bound<'py, PyAny>) -> Outcome<'py> {
        compute(Arithmetic::Add, slf, other)
    }

    fn __radd__<'py>(slf: &Bound<'py, Self>, other: &Bound<'py, PyAny>) -> Outcome<'py> {
        compute(Arithmetic::Add, other, slf)
    }

    fn __sub__<'py>(slf: &Bound<'py, Self>, other: &Bound<'py, PyAny>) -> Outcome<'py> {
        compute(Arithmetic::Subtract, slf, other)
    }

    fn __rsub__<'py>(slf: &Bound<'py, Self>, other: &Bound<'py, PyAny>) -> Outcome<'py> {
        compute(Arithmetic::Subtract, other, slf)
    }

    fn __mul__<'py>(slf: &Bound<'py, Self>, other: &Bound<'py, PyAny>) -> Outcome<'py> {
        compute(Arithmetic::Multiply, slf, other)
    }

    fn __rmul__<'py>(slf: &Bound<'py, Self>, other: &Bound<'py, PyAny>) -> Outcome<'py> {
        compute(Arithmetic::Multiply, other, slf)
    }

    fn __floordiv__<'py>(slf: &Bound<'py, Self>, other: &Bound<'py, PyAny>) -> Outcome<'py> {
        compute(Arithmetic::Divide, slf, other)
    }

    fn __rfloordiv__<'py>(slf: &Bound<'py, Self>, other: &Bound<'py, PyAny>) -> Outcome<'py> {
        compute(Arithmetic::Divide, other, slf)
    }

    fn __repr__(&self) -> &'static str {
        "?"
    }
}

fn compute<'py>(op: Arithmetic, a: &Bound<'py, PyAny>, b: &Bound<'py, PyAny>) -> Outcome<'py> {
    let result = op.apply(&read_dimension(a)?, &read_dimension(b)?);
    write_dimension(a.py(), &result.map_err(PyOverflowError::new_err)?)
}

fn read_dimension(value: &Bound<'_, PyAny>) -> PyResult<Dimension> {
    match value.cast::<Extent>() {
        Ok(extent) => Ok(extent.get().0.clone()),
        Err(_) => Ok(value.extract::<Option<i64>>()?.map(Expr::from)),
    }
}

fn write_dimension<'py>(py: Python<'py>, dimension: &Dimension) -> Outcome<'py> {
    match dimension.as_ref().and_then(Expr::as_constant) {
        Some(extent) => extent.into_bound_py_any(py),
        None => Extent(dimension.clone()).into_bound_py_any(py),
    }
}

/// From `[(dtype name, shape)]`, where either may be None.
pub fn read(types: &Bound<'_, PyAny>) -> PyResult<Vec<TensorType>> {
    type Fields<'py> = (Option<String>, Option<Vec<Bound<'py, PyAny>>>);
    let types: Vec<Fields> = types.extract()?;
    let each = types.into_iter().map(|(dtype, shape)| {
        Ok(TensorType {
            dtype: dtype.map(|name| convert::dtype(&name)).transpose()?,
            shape: shape.map(|shape| shape.iter().map(read_dimension).collect()).transpose()?,
        })
    });
    each.collect()
}

pub fn write<'py>(py: Python<'py>, types: &[TensorType]) -> Outcome<'py> {
    let shape = |shape: &Vec<Dimension>| {
        let entries = shape.iter().map(|dimension| write_dimension(py, dimension));
        PyTuple::new(py, entries.collect::<PyResult<Vec<_>>>()?)
    };
    let each = types.iter().map(|it| {
        Ok((it.dtype.map(|dtype| dtype.name()), it.shape.as_ref().map(shape).transpose()?))
    });
    each.collect::<PyResult<Vec<_>>>()?.into_bound_py_any(py)
}

pub fn keywords<'py>(py: Python<'py>, attributes: &Attributes) -> PyResult<Bound<'py, PyDict>> {
    let keywords = PyDict::new(py);
    for (name, value) in attributes {
        keywords.set_item(name, values::attribute_to_python(py, value)?)?;
    }
    Ok(keywords)
}
