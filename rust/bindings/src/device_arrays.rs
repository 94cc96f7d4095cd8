//! CuPy arrays, as far as a call needs them. CuPy has no C API, so this reads their attributes.

use numpy::{PyArrayDescr, PyArrayDescrMethods};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

/// Everything about an array but its address.
pub struct DeviceLayout {
    class: Py<PyAny>,
    device: i64,
    dtype: Py<PyArrayDescr>,
    shape: Py<PyTuple>,
    strides: Py<PyTuple>,
}

impl DeviceLayout {
    /// From `(class, device, dtype, shape, strides)`.
    pub fn extract(fields: &Bound<'_, PyAny>) -> PyResult<Self> {
        let (class, device, dtype, shape, strides) = fields.extract()?;
        Ok(Self { class, device, dtype, shape, strides })
    }

    /// Whether the value is of that very class, has this layout, and is aligned.
    pub fn describes(&self, value: &Bound<'_, PyAny>) -> PyResult<bool> {
        let py = value.py();
        if value.get_type_ptr().cast() != self.class.as_ptr() {
            return Ok(false);
        }
        let (dtype, expected) = (value.getattr(intern!(py, "dtype"))?, self.dtype.bind(py));
        let data = value.getattr(intern!(py, "data"))?;
        let address: usize = data.getattr(intern!(py, "ptr"))?.extract()?;
        Ok((dtype.is(expected) || dtype.eq(expected)?)
            && address.is_multiple_of(expected.itemsize())
            && data.getattr(intern!(py, "device_id"))?.extract::<i64>()? == self.device
            && value.getattr(intern!(py, "shape"))?.eq(&self.shape)?
            && value.getattr(intern!(py, "strides"))?.eq(&self.strides)?)
    }
}

/// The address of an array's first element.
pub fn address(value: &Bound<'_, PyAny>) -> PyResult<usize> {
    let py = value.py();
    value.getattr(intern!(py, "data"))?.getattr(intern!(py, "ptr"))?.extract()
}
