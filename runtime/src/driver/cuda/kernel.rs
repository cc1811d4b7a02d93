//! Modules and kernel launches.

use std::ffi::{CStr, CString, c_void};
use std::ptr::null_mut;
use std::sync::{Arc, OnceLock};

use cudarc::driver::sys::{self, CUfunction_attribute, CUjit_option, CUlaunchAttributeID::*};
use smallvec::SmallVec;

use super::context::{Stream, call};
use super::{Handle, tensor_map};
use crate::Result;
use crate::format::{GpuKernel, TensorMap};

pub struct Module(Handle<sys::CUmod_st>);

impl Module {
    /// Loads a cubin, or has the driver compile PTX.
    pub fn load(image: &[u8]) -> Result<Arc<Self>> {
        // PTX must end in a null byte, and a cubin must be aligned.
        let mut words = vec![0u64; image.len() / 8 + 1];
        bytemuck::cast_slice_mut(&mut words)[..image.len()].copy_from_slice(image);
        let mut log = [0u8; 2048];
        let mut options = [CUjit_option::CU_JIT_ERROR_LOG_BUFFER, CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
        let mut values = [log.as_mut_ptr().cast(), (log.len() - 1) as *mut c_void];
        // SAFETY: the image is terminated, the log is as long as is said, and `Handle` passes valid handles.
        let module = unsafe {
            let load = |raw| {
                call!(cuModuleLoadDataEx(raw, words.as_ptr().cast(), 2, options.as_mut_ptr(), values.as_mut_ptr()))
            };
            Handle::new(load, |raw| _ = sys::cuModuleUnload(raw))
        };
        module.map(|module| Arc::new(Self(module))).map_err(|mut error| {
            let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
            error.message = format!("{}\n{log}", error.message).trim_end().to_owned();
            error
        })
    }
}

#[derive(Clone)]
pub struct Kernel {
    function: usize,
    grid: u32,
    block: u32,
    shared_bytes: u32,
    pub cooperative: bool,
    dependent_launch: bool,
    tensor_maps: Arc<[TensorMap]>,
    _module: Arc<Module>,
}

impl Kernel {
    pub fn new(module: Arc<Module>, code: &GpuKernel) -> Result<Self> {
        let &GpuKernel { grid, block, shared_bytes, cooperative, dependent_launch, .. } = code;
        let (mut function, name) = (null_mut(), CString::new(code.entry.as_str()).unwrap_or_default());
        // SAFETY: the module is loaded, the name is terminated, and the pointer is to a local variable.
        unsafe {
            call!(cuModuleGetFunction(&mut function, module.0.0, name.as_ptr()))?;
            // Static and dynamic shared memory together may pass 48 KiB only on request. Kernels that share a function
            // may differ in their need, so the limit only rises.
            let (limit, mut allowed) = (CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 0);
            call!(cuFuncGetAttribute(&mut allowed, limit, function))?;
            if shared_bytes > allowed as u32 {
                call!(cuFuncSetAttribute(function, limit, shared_bytes as i32))?;
            }
            if code.prefers_shared {
                let carveout = CUfunction_attribute::CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT;
                call!(cuFuncSetAttribute(function, carveout, 100))?;
            }
        }
        Ok(Self {
            function: function as usize,
            grid,
            block,
            shared_bytes,
            cooperative,
            dependent_launch,
            tensor_maps: code.tensor_maps[..].into(),
            _module: module,
        })
    }

    /// # Safety
    /// The kernel takes exactly these 64-bit parameters before its tensor maps, and the memory that they point to suits it.
    pub unsafe fn launch(&self, stream: &Stream, parameters: &[usize]) -> Result<()> {
        let mut pointers: SmallVec<[*mut c_void; 16]> =
            parameters.iter().map(|value| std::ptr::from_ref(value) as _).collect();
        let maps =
            self.tensor_maps.iter().map(|map| tensor_map::encode(map, parameters)).collect::<Result<Vec<_>>>()?;
        pointers.extend(maps.iter().map(|map| std::ptr::from_ref(map) as _));
        let (id, value) = if self.cooperative {
            (CU_LAUNCH_ATTRIBUTE_COOPERATIVE, sys::CUlaunchAttributeValue { cooperative: 1 })
        } else {
            let value = sys::CUlaunchAttributeValue { programmaticStreamSerializationAllowed: 1 };
            (CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, value)
        };
        let mut attribute = sys::CUlaunchAttribute { id, pad: [0; 4], value };
        let config = sys::CUlaunchConfig {
            gridDimX: self.grid,
            gridDimY: 1,
            gridDimZ: 1,
            blockDimX: self.block,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: self.shared_bytes,
            hStream: stream.raw(),
            attrs: &mut attribute,
            numAttrs: (self.cooperative || self.dependent_launch).into(),
        };
        // SAFETY: the driver copies the parameters before it returns; the caller vouches for their meaning.
        unsafe { call!(cuLaunchKernelEx(&config, self.function as sys::CUfunction, pointers.as_mut_ptr(), null_mut())) }
    }
}

/// The one-thread kernels of `control.ptx`, compiled when first needed.
#[derive(Default)]
pub struct ControlKernels(OnceLock<Result<Arc<Module>>>);

impl ControlKernels {
    pub fn get(&self, name: &str) -> Result<Kernel> {
        let module = self.0.get_or_init(|| Module::load(include_bytes!("graph/control.ptx"))).clone()?;
        Kernel::new(module, &GpuKernel { entry: name.into(), grid: 1, block: 1, ..GpuKernel::default() })
    }
}
