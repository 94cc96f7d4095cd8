//! Names, attributes, tensors and types, to and from Python.

use std::sync::Arc;

use anabranch_core::ir::DType;
use anabranch_core::limits::MOST_LIST_NESTING;
use anabranch_core::model::{
    Attribute, Attributes, Dimension, SharedBytes, State, Symbols, Tensor, TensorType, Variable,
    check_rank,
};
use anabranch_runtime::mapped::MappedFile;
use numpy::ndarray::ArrayView1;
use numpy::{PyArray1, PyArrayDescr, PyArrayMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::{PyException, PyImportError, PyOverflowError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple, PyType};

use crate::convert::error;

type Any<'py> = Bound<'py, PyAny>;

/// A string from the user.
pub struct Text(pub String);

impl<'a, 'py> FromPyObject<'a, 'py> for Text {
    type Error = PyErr;

    fn extract(value: Borrowed<'a, 'py, PyAny>) -> PyResult<Self> {
        let text = value.cast::<PyString>().map_err(|_| unexpected(&value, "a string"))?;
        let text =
            text.to_str().map_err(|_| error::<PyValueError>("a string has a lone surrogate"));
        Ok(Self(text?.into()))
    }
}

fn unexpected(value: &Any, wanted: &str) -> PyErr {
    match value.get_type().name() {
        Ok(found) => error::<PyTypeError>(format!("expected {wanted}, not {found}")),
        Err(failure) => failure,
    }
}

fn integer(value: &Any) -> PyResult<i64> {
    value.extract().map_err(|_| error::<PyOverflowError>("an integer does not fit in 64 bits"))
}

pub fn attributes(values: &Bound<'_, PyDict>) -> PyResult<Attributes> {
    values.iter().map(|(key, value)| Ok((key.extract::<Text>()?.0, attribute(&value)?))).collect()
}

pub fn attribute(value: &Any) -> PyResult<Attribute> {
    nested_attribute(value, 0)
}

fn nested_attribute(value: &Any, depth: usize) -> PyResult<Attribute> {
    Ok(if value.is_none() {
        Attribute::None
    } else if let Ok(flag) = value.cast::<PyBool>() {
        Attribute::Bool(flag.is_true())
    } else if value.is_instance_of::<PyInt>() {
        Attribute::Int(integer(value)?)
    } else if let Ok(number) = value.cast::<PyFloat>() {
        Attribute::Float(number.value())
    } else if value.is_instance_of::<PyString>() {
        Attribute::String(value.extract::<Text>()?.0)
    } else if let Ok(bytes) = value.cast::<PyBytes>() {
        Attribute::Bytes(bytes.as_bytes().into())
    } else if value.is_instance_of::<PyList>() || value.is_instance_of::<PyTuple>() {
        if depth == MOST_LIST_NESTING {
            return Err(error::<PyValueError>(format!(
                "lists may nest at most {MOST_LIST_NESTING} deep"
            )));
        }
        let items = value.try_iter()?.map(|item| nested_attribute(&item?, depth + 1));
        Attribute::List(items.collect::<PyResult<_>>()?)
    } else if let Ok(array) = value.cast::<PyUntypedArray>() {
        Attribute::Tensor(tensor(array)?)
    } else if value.is_instance_of::<PyArrayDescr>() || value.is_instance_of::<PyType>() {
        Attribute::DType(dtype(value)?)
    } else if is_real_scalar(value)? {
        nested_attribute(&value.call_method0("item")?, depth)?
    } else {
        return Err(unexpected(
            value,
            "None, a real number, a string, bytes, a dtype, an array or a list",
        ));
    })
}

/// Whether it is a NumPy scalar that a Python bool, int or float holds exactly.
fn is_real_scalar(value: &Any) -> PyResult<bool> {
    let is_scalar = value.is_instance(&value.py().import("numpy")?.getattr("generic")?)?;
    Ok(is_scalar
        && !matches!(dtype(&value.getattr("dtype")?)?, DType::Complex64 | DType::Complex128))
}

/// Lists become tuples, so that nobody takes a change to one for a change to the graph.
pub fn attribute_to_python<'py>(py: Python<'py>, value: &Attribute) -> PyResult<Any<'py>> {
    match value {
        Attribute::None => py.None().into_bound_py_any(py),
        Attribute::Bool(flag) => flag.into_bound_py_any(py),
        Attribute::Int(number) => number.into_bound_py_any(py),
        Attribute::Float(number) => number.into_bound_py_any(py),
        Attribute::String(text) => text.into_bound_py_any(py),
        Attribute::Bytes(bytes) => PyBytes::new(py, bytes).into_bound_py_any(py),
        Attribute::DType(dtype) => descriptor(py, *dtype)?.into_bound_py_any(py),
        Attribute::Tensor(tensor) => tensor_to_python(py, tensor),
        Attribute::List(items) => {
            let items = items.iter().map(|item| attribute_to_python(py, item));
            PyTuple::new(py, items.collect::<PyResult<Vec<_>>>()?)?.into_bound_py_any(py)
        }
    }
}

/// NumPy knows the name "bfloat16" only once `ml_dtypes` is loaded.
fn descriptor(py: Python<'_>, dtype: DType) -> PyResult<Bound<'_, PyArrayDescr>> {
    if dtype == DType::BFloat16 && py.import("ml_dtypes").is_err() {
        return Err(error::<PyImportError>("bfloat16 needs the package ml_dtypes"));
    }
    PyArrayDescr::new(py, dtype.name())
}

pub fn dtype(value: &Any) -> PyResult<DType> {
    if value.cast::<PyString>().is_ok_and(|it| it == DType::BFloat16.name()) {
        descriptor(value.py(), DType::BFloat16)?;
    }
    let name = PyArrayDescr::new(value.py(), value).and_then(|it| it.getattr("name"));
    let known = match name.and_then(|it| it.extract::<String>()) {
        Ok(name) => DType::from_name(&name),
        // NumPy finds the name in Python, where Ctrl-C may arrive.
        Err(cause) if !cause.is_instance_of::<PyException>(value.py()) => return Err(cause),
        Err(_) => None,
    };
    known
        .ok_or_else(|| error::<PyTypeError>(format!("{value:?} is not a boolean or numeric dtype")))
}

/// Keeps a tensor's bytes alive under the arrays that show them.
#[pyclass(frozen, module = "anabranch._native.model")]
struct TensorData(SharedBytes);

/// The bytes of an array from [`tensor_to_python`] are shared, and any others copied.
pub fn tensor(array: &Bound<'_, PyUntypedArray>) -> PyResult<Tensor> {
    let dtype = dtype(array.dtype().as_any())?;
    let dense =
        array.py().import("numpy")?.call_method1("ascontiguousarray", (array, dtype.name()))?;
    let flat = dense.call_method1("reshape", (-1,))?.call_method1("view", ("uint8",))?;
    let flat = flat.cast_into::<PyArray1<u8>>()?.try_readonly()?;
    let bytes = flat.as_slice()?;
    let mut owner = dense;
    while owner.is_instance_of::<PyUntypedArray>() {
        owner = owner.getattr("base")?;
    }
    let shared = owner.cast::<TensorData>().ok().map(|it| it.get().0.clone());
    let data = shared
        .filter(|it| std::ptr::eq(&**it, bytes))
        .unwrap_or_else(|| SharedBytes::new(bytes.to_vec()));
    Ok(Tensor { dtype, shape: array.shape().iter().map(|&it| it as i64).collect(), data })
}

/// The bytes of a read-only array, which lives as long as this does.
struct Adopted {
    /// First, so that it is dropped before the mapping is.
    _file: Option<MappedFile>,
    _owner: Py<PyArray1<u8>>,
    address: usize,
    length: usize,
}

impl AsRef<[u8]> for Adopted {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: these are the bounds of a slice of the owner, which keeps its bytes in place.
        // The caller of `unchanging` promises that nothing writes them.
        unsafe { std::slice::from_raw_parts(self.address as *const u8, self.length) }
    }
}

/// The same bytes, which must never change, as an array that graphs share instead of copying.
pub fn unchanging<'py>(array: &Bound<'py, PyArray1<u8>>, mapped: bool) -> PyResult<Any<'py>> {
    // Releasing pages that can be written would lose their contents.
    assert!(!mapped || array.try_readwrite().is_err(), "a mapped file is read-only");
    let borrowed = array.try_readonly()?;
    let bytes = borrowed.as_slice()?;
    let (address, length) = (bytes.as_ptr() as usize, bytes.len());
    // SAFETY: the caller says that the array lies in a read-only mapping, which it keeps open.
    let _file = mapped.then(|| unsafe { MappedFile::new(address..address + length) });
    let data = SharedBytes::new(Adopted { _file, _owner: array.clone().unbind(), address, length });
    tensor_to_python(array.py(), &Tensor { dtype: DType::UInt8, shape: vec![length as i64], data })
}

/// A read-only array on the tensor's own bytes.
pub fn tensor_to_python<'py>(py: Python<'py>, tensor: &Tensor) -> PyResult<Any<'py>> {
    let owner = Bound::new(py, TensorData(tensor.data.clone()))?.into_any();
    // SAFETY: the owner keeps the bytes alive and in place, and the array is made read-only at once.
    let bytes = unsafe { PyArray1::borrow_from_array(&ArrayView1::from(&*tensor.data), owner) };
    bytes.call_method1("setflags", (false,))?;
    bytes
        .call_method1("view", (descriptor(py, tensor.dtype)?,))?
        .call_method1("reshape", (&tensor.shape,))
}

/// A variable is the user's own NumPy or CuPy array, so nodes that were given one array share it.
#[derive(Debug)]
struct ArrayState {
    array: Py<PyAny>,
    tensor_type: TensorType,
}

impl State for ArrayState {
    fn identity(&self) -> usize {
        self.array.as_ptr() as usize
    }

    fn tensor_type(&self) -> TensorType {
        self.tensor_type.clone()
    }

    fn read(&self) -> Option<Tensor> {
        Python::attach(|py| {
            let on_host =
                py.import("anabranch.devices").ok()?.call_method1("to_host", (&self.array,));
            tensor(on_host.ok()?.cast().ok()?).ok()
        })
    }
}

pub fn variable(array: &Any<'_>) -> PyResult<Variable> {
    let shape: Vec<i64> = array.getattr("shape")?.extract()?;
    let tensor_type = TensorType::fixed(dtype(&array.getattr("dtype")?)?, &shape);
    Ok(Arc::new(ArrayState { array: array.clone().unbind(), tensor_type }))
}

/// A new array that starts with these values.
pub fn new_variable(py: Python<'_>, tensor: &Tensor) -> PyResult<Variable> {
    variable(&tensor_to_python(py, tensor)?.call_method0("copy")?)
}

pub fn variable_to_python(py: Python<'_>, variable: &Variable) -> Option<Py<PyAny>> {
    let state: &dyn std::any::Any = &**variable;
    state.downcast_ref::<ArrayState>().map(|it| it.array.clone_ref(py))
}

/// From a shape and a dtype, either of which may be `None`.
pub fn tensor_type(symbols: &mut Symbols, shape: &Any, element: &Any) -> PyResult<TensorType> {
    let dtype = (!element.is_none()).then(|| dtype(element)).transpose()?;
    if shape.is_none() {
        return Ok(TensorType { dtype, shape: None });
    }
    if !shape.is_instance_of::<PyTuple>() && !shape.is_instance_of::<PyList>() {
        return Err(unexpected(shape, "a tuple of dimensions"));
    }
    check_rank(shape.len()?).map_err(super::raise)?;
    let shape = shape.try_iter()?.map(|it| dimension(symbols, &it?)).collect::<PyResult<_>>()?;
    Ok(TensorType { dtype, shape: Some(shape) })
}

fn dimension(symbols: &mut Symbols, value: &Any) -> PyResult<Dimension> {
    if value.is_none() {
        return Ok(None);
    }
    if value.is_instance_of::<PyString>() {
        return symbols.parse(&value.extract::<Text>()?.0).map(Some).map_err(super::raise);
    }
    if value.is_instance_of::<PyBool>() || !value.hasattr("__index__")? {
        return Err(unexpected(value, "an integer, a string or None as a dimension"));
    }
    match integer(value)? {
        extent @ 0.. => Ok(Some(extent.into())),
        _ => Err(error::<PyValueError>("a dimension cannot be negative; None stands for unknown")),
    }
}

pub type TypeFields<'py> = (Option<Bound<'py, PyTuple>>, Option<Bound<'py, PyArrayDescr>>);

/// `(shape, dtype)`.
pub fn type_to_python<'py>(
    py: Python<'py>,
    symbols: &Symbols,
    tensor: &TensorType,
) -> PyResult<TypeFields<'py>> {
    let entry = |dimension: &Dimension| match dimension {
        Some(expr) if expr.as_constant().is_none() => symbols.show(expr).into_bound_py_any(py),
        _ => dimension.as_ref().map(|it| it.constant_term()).into_bound_py_any(py),
    };
    let tuple =
        |shape: &[_]| PyTuple::new(py, shape.iter().map(entry).collect::<PyResult<Vec<_>>>()?);
    let dtype = tensor.dtype.map(|it| descriptor(py, it)).transpose()?;
    Ok((tensor.shape.as_deref().map(tuple).transpose()?, dtype))
}
