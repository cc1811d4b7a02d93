//! `xlac_runtime._native`: programs and arrays, as bytes and StableHLO's type names. The Python side adds NumPy.

mod dlpack;

use std::path::PathBuf;

use parking_lot::Mutex;
use pyo3::buffer::PyBuffer;
use pyo3::exceptions::{PyFileNotFoundError, PyMemoryError, PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use xlac_runtime::format::{ElementType, Shape};
use xlac_runtime::{Buffer, Device, Error, ErrorCode, Executable, ExecuteOptions, LoadedExecutable, MemoryKind, cli};

fn raised(error: Error) -> PyErr {
    match error.code {
        ErrorCode::InvalidArgument | ErrorCode::DataLoss => PyValueError::new_err(error.message),
        ErrorCode::NotFound => PyFileNotFoundError::new_err(error.message),
        ErrorCode::ResourceExhausted => PyMemoryError::new_err(error.message),
        _ => PyRuntimeError::new_err(error.message),
    }
}

/// Programs on one device share it, so that one can take another's arrays.
fn shared_device(executable: &Executable, index: usize) -> xlac_runtime::Result<Device> {
    static DEVICES: Mutex<Vec<(usize, Device)>> = Mutex::new(Vec::new());
    let (mut devices, program) = (DEVICES.lock(), executable.program());
    let suits = |(own, device): &&(usize, Device)| {
        (*own, device.description().target.platform) == (index, program.target.platform)
    };
    if let Some((_, device)) = devices.iter().find(suits).filter(|_| program.devices.is_none()) {
        return Ok(device.clone());
    }
    let device = cli::open_device(executable, index)?;
    devices.push((index, device.clone()));
    Ok(device)
}

#[pyclass(frozen, module = "xlac_runtime._native")]
struct Program(LoadedExecutable);

#[pymethods]
impl Program {
    #[new]
    fn new(py: Python, path: PathBuf, device: usize, library_folders: Vec<PathBuf>) -> PyResult<Self> {
        let load = || {
            library_folders.into_iter().for_each(xlac_runtime::add_library_folder);
            let executable = Executable::open(&path)?;
            executable.load(&shared_device(&executable, device)?)
        };
        py.detach(load).map(Self).map_err(raised)
    }

    /// What `xlac inspect --json` prints.
    fn describe(&self) -> String {
        cli::inspect_json(self.0.executable().pjx())
    }

    fn parameter_position(&self, name: &str) -> PyResult<usize> {
        self.0.executable().main().signature.parameter_position(name).map_err(raised)
    }

    fn upload(&self, py: Python, element: &str, dims: Vec<i64>, bytes: PyBuffer<u8>) -> PyResult<Array> {
        let element =
            ElementType::from_name(element).ok_or_else(|| PyValueError::new_err("an unknown element type"))?;
        let shape = Shape::new(element, dims);
        let data = contents(&bytes, &shape)?;
        // SAFETY: `bytes` keeps a dense array of this shape alive.
        let upload =
            || unsafe { Buffer::from_host(self.0.device(), MemoryKind::Device, shape, data as *const u8, None) };
        py.detach(upload).map(Array).map_err(raised)
    }

    /// Takes over a DLPack capsule of this program's device.
    fn adopt(&self, capsule: &Bound<PyAny>) -> PyResult<Array> {
        dlpack::import(capsule, self.0.device()).map(Array)
    }

    /// DLPack's type and number of the device, and the stream that it computes on.
    fn device(&self) -> ((i32, i32), Option<usize>) {
        (dlpack::device_of(self.0.device()), self.0.device().stream())
    }

    /// Waits for the call to end, so that its error is raised here.
    fn execute(&self, py: Python, arguments: Vec<PyRef<Array>>) -> PyResult<Vec<Array>> {
        let buffers = Vec::from_iter(arguments.iter().map(|argument| &argument.0));
        let call = || {
            let execution = self.0.execute(&buffers, &ExecuteOptions::default())?;
            execution.done.wait().map(|()| execution.outputs)
        };
        Ok(py.detach(call).map_err(raised)?.into_iter().map(Array).collect())
    }
}

/// The address of `bytes`, which must hold a dense array of `shape`.
fn contents(bytes: &PyBuffer<u8>, shape: &Shape) -> PyResult<usize> {
    match bytes.is_c_contiguous() && shape.checked_bytes() == Some(bytes.len_bytes() as u64) {
        true => Ok(bytes.buf_ptr() as usize),
        false => Err(PyValueError::new_err(format!("the bytes do not hold {shape}"))),
    }
}

#[pyclass(frozen, module = "xlac_runtime._native")]
struct Array(Buffer);

#[pymethods]
impl Array {
    fn shape(&self) -> (&'static str, Vec<i64>) {
        (self.0.shape().element().name(), self.0.shape().dims.clone())
    }

    fn read_into(&self, py: Python, bytes: PyBuffer<u8>) -> PyResult<()> {
        let to = contents(&bytes, self.0.shape())?;
        if bytes.readonly() {
            return Err(PyValueError::new_err("the destination is read-only"));
        }
        // SAFETY: `bytes` keeps that much writable memory alive until the copy is done.
        py.detach(|| unsafe { self.0.copy_to_host(0, to as *mut u8, self.0.shape().bytes()) }?.wait()).map_err(raised)
    }

    fn dlpack_device(&self) -> (i32, i32) {
        dlpack::device_of(self.0.device())
    }

    fn dlpack<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        py.detach(|| self.0.ready().wait()).map_err(raised)?;
        dlpack::export(py, &self.0)
    }
}

#[pymodule]
fn _native(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_class::<Program>()?;
    module.add_class::<Array>()
}
