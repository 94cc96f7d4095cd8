//! Turns what an op declares into regions: arrays, blocks and keys.

use anabranch_core::recorder::{Block, Footprint, Owner, Region};
use numpy::npyffi;
use numpy::npyffi::flags::{NPY_ARRAY_C_CONTIGUOUS, NPY_ARRAY_WRITEABLE};
use numpy::{PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyInt, PyList, PyString, PyTuple};
use smallvec::SmallVec;

use super::Any;
use crate::convert::error;

const HELPERS: &str = "anabranch.recorder._buffers";

/// A run of bytes in a block. It is the base class of the blocks that users hold.
#[pyclass(frozen, subclass, module = "anabranch._native.recorder")]
pub struct Span {
    recorder: u64,
    pub block: Block,
    footprint: Footprint,
}

#[pymethods]
impl Span {
    /// `block` is `(recorder, id, bytes, device, kept)`.
    #[new]
    fn new(block: (u64, u64, i64, Option<u32>, bool), start: i64, length: i64) -> Self {
        let (recorder, id, bytes, device, kept) = block;
        let footprint = Footprint::contiguous(start, length);
        Self { recorder, block: Block { id, bytes, device, kept }, footprint }
    }
}

impl Span {
    pub fn region(&self) -> Region {
        Region { owner: Owner::Block(self.block), footprint: self.footprint.clone() }
    }
}

/// The buffers of one op.
pub struct Declared<'py> {
    recorder: u64,
    keys: Bound<'py, PyDict>,
    pub regions: SmallVec<[Region; 4]>,
    /// Each with whether it is passed to the op.
    pub buffers: SmallVec<[(Any<'py>, bool); 4]>,
    pub touches_device: bool,
}

impl<'py> Declared<'py> {
    pub fn new(recorder: u64, keys: Bound<'py, PyDict>) -> Self {
        let touches_device = false;
        Self { recorder, keys, regions: SmallVec::new(), buffers: SmallVec::new(), touches_device }
    }

    pub fn extend(&mut self, buffers: &Any<'py>, writes: bool) -> PyResult<()> {
        if let Ok(list) = buffers.cast::<PyList>() {
            list.iter().try_for_each(|buffer| self.push(buffer, writes))
        } else if let Ok(tuple) = buffers.cast::<PyTuple>() {
            tuple.iter().try_for_each(|buffer| self.push(buffer, writes))
        } else {
            let option = if writes { "writes" } else { "reads" };
            let list = buffers.py().import(HELPERS)?.call_method1("listed", (buffers, option))?;
            self.extend(&list, writes)
        }
    }

    pub fn push(&mut self, buffer: Any<'py>, writes: bool) -> PyResult<()> {
        let region = if is_plain_key(&buffer) {
            Region::key(number_in(&self.keys, &buffer)?)
        } else if let Ok(array) = buffer.cast::<PyUntypedArray>() {
            host_array(array, writes)?
        } else if let Ok(span) = buffer.cast::<Span>() {
            if span.get().recorder != self.recorder {
                return Err(error::<PyValueError>(format!("{span:?} belongs to another recorder")));
            }
            self.touches_device |= span.get().block.device.is_some();
            span.get().region()
        } else if let Some(region) = device_array(&buffer, writes)? {
            self.touches_device = true;
            region
        } else {
            Region::key(number_in(&self.keys, &buffer)?)
        };
        self.buffers.push((buffer, !matches!(region.owner, Owner::Key(_))));
        self.regions.push(region);
        Ok(())
    }
}

/// A number that equal objects share. So may two that threads add at the same moment, which
/// costs a needless edge at worst.
pub fn number_in(table: &Bound<'_, PyDict>, key: &Any<'_>) -> PyResult<u32> {
    if let Some(number) = table.get_item(key)? {
        return number.extract();
    }
    if is_plain_key(key) {
        let number = table.len() as u32;
        return table.set_item(key, number).map(|()| number);
    }
    table.call_method1(pyo3::intern!(key.py(), "setdefault"), (key, table.len()))?.extract()
}

/// Hashing one runs no Python code, so no other thread can step in meanwhile.
fn is_plain_key(buffer: &Any<'_>) -> bool {
    buffer.is_exact_instance_of::<PyString>() || buffer.is_exact_instance_of::<PyInt>()
}

fn host_array(array: &Bound<'_, PyUntypedArray>, writes: bool) -> PyResult<Region> {
    // SAFETY: it is a live array.
    let fields = unsafe { &*npyffi::_PyArray_GET_ITEM_DATA(array.as_array_ptr()) };
    let (address, item_bytes) = (fields.data as i64, array.dtype().itemsize() as i64);
    let writes_read_only = writes && fields.flags & NPY_ARRAY_WRITEABLE == 0;
    if fields.flags & NPY_ARRAY_C_CONTIGUOUS != 0 {
        let footprint = Footprint::contiguous(address, array.len() as i64 * item_bytes);
        return array_region(None, Some(footprint), writes_read_only);
    }
    let axes = array.strides().iter().zip(array.shape());
    let footprint = Footprint::strided(
        address,
        item_bytes,
        axes.map(|(&stride, &extent)| (stride as i64, extent as i64)),
    );
    array_region(None, footprint, writes_read_only)
}

/// `None` for a key.
fn device_array(buffer: &Any<'_>, writes: bool) -> PyResult<Option<Region>> {
    static DESCRIBE: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    type Fields = (Option<u32>, i64, i64, Vec<(i64, i64)>, bool);
    let fields = DESCRIBE.import(buffer.py(), HELPERS, "describe")?.call1((buffer,))?;
    let Some((device, address, item_bytes, axes, read_only)): Option<Fields> =
        fields.extract().map_err(|_| impossible_layout())?
    else {
        return Ok(None);
    };
    let footprint = Footprint::strided(address, item_bytes, axes.into_iter());
    array_region(device, footprint, writes && read_only).map(Some)
}

#[inline]
fn array_region(
    device: Option<u32>,
    footprint: Option<Footprint>,
    writes_read_only: bool,
) -> PyResult<Region> {
    if writes_read_only {
        return Err(error::<PyValueError>("an array in writes is read-only"));
    }
    Ok(Region {
        owner: Owner::Caller { device },
        footprint: footprint.ok_or_else(impossible_layout)?,
    })
}

#[cold]
fn impossible_layout() -> PyErr {
    error::<PyValueError>("an array's address, shape and strides fit no memory")
}
