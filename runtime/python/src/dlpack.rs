//! Shares arrays with other libraries through DLPack's capsules: <https://dmlc.github.io/dlpack/latest/python_spec.html>.

use std::ffi::CStr;

use pyo3::exceptions::PyBufferError;
use pyo3::ffi;
use pyo3::prelude::*;
use xlac_runtime::format::ElementType::{self, *};
use xlac_runtime::format::{Platform, Shape};
use xlac_runtime::{Buffer, Device, ExternalReference, MemoryKind};

use crate::raised;

const UNUSED: &CStr = c"dltensor";
const USED: &CStr = c"used_dltensor";

/// The element types of each of DLPack's type codes.
const TYPE_CODES: [(u8, &[ElementType]); 8] = [
    (0, &[I8, I16, I32, I64]),
    (1, &[U8, U16, U32, U64]),
    (2, &[F16, F32, F64]),
    (4, &[BF16]),
    (5, &[C64, C128]),
    (6, &[Bool]),
    (10, &[F8E4M3FN]),
    (12, &[F8E5M2]),
];

/// `DLManagedTensor`, with its members flattened.
#[repr(C)]
struct Managed {
    data: usize,
    device: [i32; 2],
    rank: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    dims: *const i64,
    strides: *const i64,
    byte_offset: u64,
    context: usize,
    deleter: Option<unsafe extern "C" fn(*mut Managed)>,
}

/// What an exported capsule keeps alive.
#[repr(C)]
struct Exported {
    managed: Managed,
    dims: Vec<i64>,
    memory: ExternalReference,
}

pub fn device_of(device: &Device) -> (i32, i32) {
    let kind = match device.description().target.platform() {
        Platform::Cpu => return (1, 0),
        Platform::Cuda => 2,
        Platform::Hip => 10,
        // `kDLExtDev`, which no other library takes for its own.
        _ => 12,
    };
    (kind, device.description().ordinal as i32)
}

/// `buffer` has been computed, so that the consumer's stream need not wait.
pub fn export<'py>(py: Python<'py>, buffer: &Buffer) -> PyResult<Bound<'py, PyAny>> {
    unsafe extern "C" fn delete(managed: *mut Managed) {
        // SAFETY: it is the first field of the box that `export` made, and is deleted once.
        drop(unsafe { Box::from_raw(managed.cast::<Exported>()) });
    }
    unsafe extern "C" fn drop_capsule(capsule: *mut ffi::PyObject) {
        // SAFETY: a capsule that no consumer has renamed still owns its tensor.
        unsafe {
            if ffi::PyCapsule_IsValid(capsule, UNUSED.as_ptr()) == 1 {
                delete(ffi::PyCapsule_GetPointer(capsule, UNUSED.as_ptr()).cast());
            }
        }
    }
    let (element, dims) = (buffer.shape().element(), buffer.shape().dims.clone());
    let code = TYPE_CODES.iter().find(|(_, elements)| elements.contains(&element));
    let &(code, _) = code.ok_or_else(|| PyBufferError::new_err(format!("DLPack has no type for {element}")))?;
    let memory = buffer.external_reference().map_err(raised)?;
    let managed = Managed {
        data: memory.address(),
        device: device_of(buffer.device()).into(),
        rank: dims.len() as i32,
        code,
        bits: 8 * element.bytes() as u8,
        lanes: 1,
        dims: dims.as_ptr(),
        strides: std::ptr::null(),
        byte_offset: 0,
        context: 0,
        deleter: Some(delete),
    };
    let exported = Box::into_raw(Box::new(Exported { managed, dims, memory }));
    // SAFETY: the name is static, and the result is a new reference or null.
    unsafe {
        Bound::from_owned_ptr_or_err(py, ffi::PyCapsule_New(exported.cast(), UNUSED.as_ptr(), Some(drop_capsule)))
    }
}

/// The producer has made the device's stream wait for the contents.
pub fn import(capsule: &Bound<PyAny>, device: &Device) -> PyResult<Buffer> {
    // SAFETY: it checks the object, and a capsule of this name holds a live `DLManagedTensor`.
    let managed = unsafe { ffi::PyCapsule_GetPointer(capsule.as_ptr(), UNUSED.as_ptr()).cast::<Managed>().as_ref() };
    let managed = managed.ok_or_else(|| PyErr::fetch(capsule.py()))?;
    let list = |items: *const i64| match items.is_null() || managed.rank <= 0 {
        true => &[][..],
        // SAFETY: a tensor's lists have an item for each dimension.
        false => unsafe { std::slice::from_raw_parts(items, managed.rank as usize) },
    };
    let elements =
        TYPE_CODES.iter().filter(|(code, _)| (*code, 1) == (managed.code, managed.lanes)).flat_map(|row| row.1);
    let element = elements.copied().find(|element| 8 * element.bytes() == u64::from(managed.bits));
    let shape =
        Shape::new(element.ok_or_else(|| PyBufferError::new_err("its type is not supported"))?, list(managed.dims));
    let is_dense = |((&size, dense), &stride): ((&i64, i64), &i64)| size == 1 || dense == stride;
    if <[_; 2]>::from(device_of(device)) != managed.device {
        return Err(PyBufferError::new_err("it is on another device"));
    } else if shape.bytes() > 0 && !shape.dims.iter().zip(shape.strides()).zip(list(managed.strides)).all(is_dense) {
        return Err(PyBufferError::new_err("it is not contiguous"));
    }
    let (address, owner, deleter) =
        (managed.data + managed.byte_offset as usize, &raw const *managed as usize, managed.deleter);
    // SAFETY: the tensor is ours once the capsule is renamed, and is released once.
    let release = Box::new(move || deleter.into_iter().for_each(|delete| unsafe { delete(owner as *mut Managed) }));
    // SAFETY: the tensor holds the array until it is released.
    let buffer = unsafe { Buffer::view(device, MemoryKind::Device, shape, address, None, release) }.map_err(raised)?;
    // SAFETY: it is a capsule, and the name is static.
    unsafe { ffi::PyCapsule_SetName(capsule.as_ptr(), USED.as_ptr()) };
    Ok(buffer)
}
