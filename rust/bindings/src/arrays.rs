//! NumPy's C API, as far as a call needs it.

use std::ffi::c_int;
use std::ptr;

use anabranch_core::ir::{Expr, View};
use numpy::npyffi::flags::{NPY_ARRAY_ALIGNED, NPY_ARRAY_WRITEABLE};
use numpy::npyffi::{self, NpyTypes, PY_ARRAY_API};
use numpy::{PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::exceptions::PyMemoryError;
use pyo3::prelude::*;

use crate::{convert, device_arrays};

/// Everything about an array but its address.
pub struct Layout {
    dtype: Py<PyArrayDescr>,
    shape: Vec<isize>,
    /// Instead of `shape`, for a view whose extents vary.
    varying: Option<Vec<Expr>>,
    strides: Vec<isize>,
    flags: c_int,
}

const COMPARED_FLAGS: c_int = NPY_ARRAY_WRITEABLE | NPY_ARRAY_ALIGNED;

impl Layout {
    /// From `(dtype, shape, strides, writeable, aligned)`.
    pub fn extract(fields: &Bound<'_, PyAny>) -> PyResult<Self> {
        let (dtype, shape, strides, writeable, aligned): (
            Bound<PyAny>,
            Vec<Bound<PyAny>>,
            _,
            bool,
            bool,
        ) = fields.extract()?;
        let flags = if writeable { NPY_ARRAY_WRITEABLE } else { 0 }
            | if aligned { NPY_ARRAY_ALIGNED } else { 0 };
        let extents = shape.iter().map(convert::extent).collect::<PyResult<_>>()?;
        Ok(Self::with_extents(dtype.cast_into()?, extents, strides, flags))
    }

    pub fn new(py: Python<'_>, view: &View, writeable: bool) -> PyResult<Self> {
        let strides = view.strides().iter().map(|&stride| stride as isize).collect();
        let flags = if writeable { NPY_ARRAY_WRITEABLE } else { 0 };
        let dtype = PyArrayDescr::new(py, view.dtype.name())?;
        Ok(Self::with_extents(dtype, view.extents().to_vec(), strides, flags))
    }

    fn with_extents(
        dtype: Bound<'_, PyArrayDescr>,
        extents: Vec<Expr>,
        strides: Vec<isize>,
        flags: c_int,
    ) -> Self {
        let fixed: Option<Vec<_>> =
            extents.iter().map(|it| Some(it.as_constant()? as isize)).collect();
        let varying = fixed.is_none().then_some(extents);
        Self { dtype: dtype.unbind(), shape: fixed.unwrap_or_default(), varying, strides, flags }
    }

    /// Whether the value is a plain `ndarray` with this layout.
    pub fn describes(&self, value: &Bound<'_, PyAny>) -> bool {
        let Ok(array) = value.cast_exact::<PyUntypedArray>() else { return false };
        let dtype = self.dtype.bind(value.py());
        // SAFETY: it is a live array.
        let fields = unsafe { &*npyffi::_PyArray_GET_ITEM_DATA(array.as_array_ptr()) };
        (fields.descr == dtype.as_dtype_ptr() || array.dtype().is_equiv_to(dtype))
            && fields.flags & COMPARED_FLAGS == self.flags
            && array.shape().iter().map(|&extent| extent as isize).eq(self.shape.iter().copied())
            && array.strides().iter().eq(&self.strides)
    }

    /// A new array that owns its memory. The strides must be dense.
    pub fn allocate<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        // SAFETY: without a data pointer NumPy allocates what the shape needs.
        unsafe { self.array(py, &self.shape, 0, 0) }
            .map_err(|cause| explain_shortage(py, cause, "a result"))
    }

    /// A view that keeps `owner` alive. `evaluate` gives the extents that vary.
    ///
    /// # Safety
    ///
    /// The layout at `address` must lie in memory that `owner` keeps alive.
    pub unsafe fn view<'py>(
        &self,
        owner: &Bound<'py, PyAny>,
        address: usize,
        evaluate: impl Fn(&Expr) -> i64,
    ) -> PyResult<Bound<'py, PyAny>> {
        let py = owner.py();
        let varying: Option<Vec<_>> = self
            .varying
            .as_ref()
            .map(|extents| extents.iter().map(|it| evaluate(it) as isize).collect());
        let shape = varying.as_ref().unwrap_or(&self.shape);
        // SAFETY: the caller vouches for the memory. NumPy takes over the reference to the base.
        unsafe {
            let array = self.array(py, shape, address, self.flags & NPY_ARRAY_WRITEABLE)?;
            match PY_ARRAY_API.PyArray_SetBaseObject(
                py,
                array.as_ptr().cast(),
                owner.clone().into_ptr(),
            ) {
                0 => Ok(array),
                _ => Err(PyErr::fetch(py)),
            }
        }
    }

    unsafe fn array<'py>(
        &self,
        py: Python<'py>,
        shape: &[isize],
        address: usize,
        flags: c_int,
    ) -> PyResult<Bound<'py, PyAny>> {
        // SAFETY: NumPy copies the shape and strides, and takes over the reference to the dtype.
        unsafe {
            let array = PY_ARRAY_API.PyArray_NewFromDescr(
                py,
                npyffi::get_type_object(py, NpyTypes::PyArray_Type),
                self.dtype.bind(py).clone().into_dtype_ptr(),
                shape.len() as c_int,
                shape.as_ptr().cast_mut(),
                self.strides.as_ptr().cast_mut(),
                address as *mut _,
                flags,
                ptr::null_mut(),
            );
            Bound::from_owned_ptr_or_err(py, array)
        }
    }
}

/// Turns NumPy's `MemoryError` into one that is also an `anabranch.Error`.
#[cold]
pub fn explain_shortage(py: Python<'_>, cause: PyErr, purpose: &str) -> PyErr {
    if !cause.is_instance_of::<PyMemoryError>(py) {
        return cause;
    }
    convert::error::<PyMemoryError>(format!("no memory for {purpose}: {}", cause.value(py)))
}

/// The address of an array's first element.
pub fn address(value: &Bound<'_, PyAny>) -> PyResult<usize> {
    let array = value.cast_exact::<PyUntypedArray>()?;
    // SAFETY: it is a live array.
    Ok(unsafe { (*npyffi::_PyArray_GET_ITEM_DATA(array.as_array_ptr())).data } as usize)
}

/// Like `address`, of a NumPy or a CuPy array. CUDA gives the host and devices one address space.
pub fn address_anywhere(value: &Bound<'_, PyAny>) -> PyResult<usize> {
    if value.is_exact_instance_of::<PyUntypedArray>() {
        address(value)
    } else {
        device_arrays::address(value)
    }
}

/// The bytes of a Python float or of a NumPy scalar.
///
/// # Safety
///
/// The value must be one of those, with a dtype of the IR.
pub unsafe fn scalar_bytes(value: &Bound<'_, PyAny>) -> [f64; 2] {
    let mut bytes = [0.0; 2];
    match value.cast::<pyo3::types::PyFloat>() {
        Ok(float) => bytes[0] = float.value(),
        // SAFETY: no dtype of the IR is larger than the destination.
        Err(_) => unsafe {
            PY_ARRAY_API.PyArray_ScalarAsCtype(
                value.py(),
                value.as_ptr(),
                bytes.as_mut_ptr().cast(),
            )
        },
    }
    bytes
}
