//! AMD GPUs, through the HIP runtime of ROCm 6 or later.

use std::ffi::{CStr, c_char};
use std::ptr::null;

use libloading::Library;

use super::{Direction, Handle, Vendor, created};
use crate::driver::functions::{call, functions};
use crate::error::ensure;
use crate::format::{GpuKernel, Platform, Target};
use crate::toolchain::Toolchain;
use crate::{DeviceDescription, MemoryKind, Result, find_library};

const OUT_OF_MEMORY: i32 = 2;
const NO_DEVICE: i32 = 100;
const STREAM_NON_BLOCKING: u32 = 1;
const EVENT_DISABLE_TIMING: u32 = 2;
const HOST_PORTABLE_AND_MAPPED: u32 = 3;
/// The runtime tells the direction from the addresses.
const MEMCPY_DEFAULT: i32 = 4;

/// `hipDeviceProp_tR0600`, with the fields that are not read left as bytes.
#[repr(C)]
struct Properties {
    name: [u8; 256],
    _identity: [u8; 32],
    memory_bytes: u64,
    _limits: [u8; 92],
    multiprocessors: u32,
    _capabilities: [u8; 768],
    /// Such as `gfx90a:sramecc+:xnack-`.
    architecture: [u8; 256],
    _rest: [u8; 56],
}

functions!(Runtime {
    hipGetDeviceCount(*mut i32);
    hipSetDevice(i32);
    hipGetDevicePropertiesR0600(*mut Properties, i32);
    hipMalloc(*mut usize, u64);
    hipFree(usize);
    hipHostMalloc(*mut usize, u64, u32);
    hipHostFree(usize);
    hipStreamCreateWithFlags(*mut Handle, u32);
    hipStreamDestroy(Handle);
    hipStreamSynchronize(Handle);
    hipStreamWaitEvent(Handle, Handle, u32);
    hipMemcpyAsync(usize, usize, u64, i32, Handle);
    hipMemsetAsync(usize, i32, u64, Handle);
    hipEventCreateWithFlags(*mut Handle, u32);
    hipEventRecord(Handle, Handle);
    hipEventSynchronize(Handle);
    hipEventDestroy(Handle);
    hipModuleLoadData(*mut Handle, *const u8);
    hipModuleUnload(Handle);
    hipModuleGetFunction(*mut Handle, Handle, *const c_char);
    hipModuleLaunchKernel(Handle, u32, u32, u32, u32, u32, u32, u32, Handle, *const *const usize, *const usize);
    hipModuleLaunchCooperativeKernel(Handle, u32, u32, u32, u32, u32, u32, u32, Handle, *const *const usize);
});

fn text(bytes: &[u8]) -> String {
    CStr::from_bytes_until_nul(bytes).unwrap_or_default().to_string_lossy().into()
}

pub fn library() -> Result<Library> {
    find_library("libamdhip64.so.7").or_else(|_| find_library("libamdhip64.so.6"))
}

pub fn bind(library: Library) -> Result<impl Vendor> {
    Runtime::bind(library)
}

impl Vendor for Runtime {
    fn device_count(&self) -> Result<usize> {
        let mut count = 0;
        // SAFETY: the pointer is to a local variable.
        let status = unsafe { (self.hipGetDeviceCount)(&mut count) };
        ensure!(status == 0 || status == NO_DEVICE, Unavailable, "no AMD GPU can be used: HIP error {status}");
        ensure!(count > 0, Unavailable, "no AMD GPU can be used: HIP sees none");
        Ok(count as usize)
    }

    fn activate(&self, ordinal: usize) -> Result<()> {
        // SAFETY: the call takes no pointer.
        unsafe { call!(self.hipSetDevice(ordinal as i32)) }
    }

    fn describe(&self, ordinal: usize) -> Result<DeviceDescription> {
        // SAFETY: all zeros is a valid value, which the library overwrites.
        let properties = unsafe {
            let mut properties: Properties = std::mem::zeroed();
            call!(self.hipGetDevicePropertiesR0600(&mut properties, ordinal as i32)).map(|()| properties)?
        };
        let target = Target::new(Platform::Hip, text(&properties.architecture).split(':').next().unwrap_or_default());
        let Properties { name, multiprocessors: cores, memory_bytes, .. } = properties;
        Ok(DeviceDescription { name: text(&name), target, cores, memory_bytes, ordinal })
    }

    fn allocate(&self, kind: MemoryKind, size: u64) -> Result<Option<usize>> {
        let mut address = 0;
        // SAFETY: the pointer is to a local variable.
        let status = unsafe {
            match kind {
                MemoryKind::Device => (self.hipMalloc)(&mut address, size),
                MemoryKind::PinnedHost => (self.hipHostMalloc)(&mut address, size, HOST_PORTABLE_AND_MAPPED),
            }
        };
        ensure!(status == 0 || status == OUT_OF_MEMORY, Internal, "allocating failed with HIP error {status}");
        Ok((status == 0).then_some(address))
    }

    unsafe fn release(&self, kind: MemoryKind, address: usize) {
        // SAFETY: passed on from the caller.
        unsafe { (if kind == MemoryKind::Device { self.hipFree } else { self.hipHostFree })(address) };
    }

    fn create_stream(&self) -> Result<Handle> {
        // SAFETY: `created` passes a valid pointer.
        created(|stream| unsafe { call!(self.hipStreamCreateWithFlags(stream, STREAM_NON_BLOCKING)) })
    }

    unsafe fn destroy_stream(&self, stream: Handle) {
        // SAFETY: passed on from the caller.
        unsafe { (self.hipStreamDestroy)(stream) };
    }

    unsafe fn synchronize_stream(&self, stream: Handle) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe { call!(self.hipStreamSynchronize(stream)) }
    }

    unsafe fn copy(&self, stream: Handle, _: Direction, to: usize, from: usize, size: u64) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe { call!(self.hipMemcpyAsync(to, from, size, MEMCPY_DEFAULT, stream)) }
    }

    unsafe fn fill_bytes(&self, stream: Handle, to: usize, byte: u8, size: u64) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe { call!(self.hipMemsetAsync(to, byte.into(), size, stream)) }
    }

    unsafe fn record(&self, stream: Handle) -> Result<Handle> {
        // SAFETY: `created` passes a valid pointer, and the caller a live stream.
        unsafe {
            let event = created(|event| call!(self.hipEventCreateWithFlags(event, EVENT_DISABLE_TIMING)))?;
            call!(self.hipEventRecord(event, stream)).map(|()| event)
        }
    }

    unsafe fn make_wait(&self, stream: Handle, event: Handle) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe { call!(self.hipStreamWaitEvent(stream, event, 0)) }
    }

    unsafe fn finish_event(&self, event: Handle) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe { call!(self.hipEventSynchronize(event)).and(call!(self.hipEventDestroy(event))) }
    }

    fn compile(&self, source: &[u8], architecture: &str) -> Result<Vec<u8>> {
        Toolchain::Hiprtc.compile(source, architecture).map(|compiled| compiled.binary)
    }

    unsafe fn load_module(&self, _: &[u8], binary: &[u8]) -> Result<Handle> {
        // SAFETY: a .pjx is trusted to hold a whole code object.
        created(|module| unsafe { call!(self.hipModuleLoadData(module, binary.as_ptr())) })
    }

    unsafe fn unload_module(&self, module: Handle) {
        // SAFETY: passed on from the caller.
        unsafe { (self.hipModuleUnload)(module) };
    }

    unsafe fn function(&self, module: Handle, name: &CStr) -> Result<Handle> {
        // SAFETY: passed on from the caller.
        created(|function| unsafe { call!(self.hipModuleGetFunction(function, module, name.as_ptr())) })
    }

    unsafe fn launch(&self, stream: Handle, function: Handle, kernel: &GpuKernel, arguments: &[usize]) -> Result<()> {
        let &GpuKernel { grid, block, shared_bytes, cooperative, .. } = kernel;
        let pointers: Vec<_> = arguments.iter().map(std::ptr::from_ref).chain([null()]).collect();
        // SAFETY: the library copies the arguments before it returns; the caller vouches for their meaning.
        unsafe {
            if cooperative {
                call!(self.hipModuleLaunchCooperativeKernel(
                    function,
                    grid,
                    1,
                    1,
                    block,
                    1,
                    1,
                    shared_bytes,
                    stream,
                    pointers.as_ptr()
                ))
            } else {
                call!(self.hipModuleLaunchKernel(
                    function,
                    grid,
                    1,
                    1,
                    block,
                    1,
                    1,
                    shared_bytes,
                    stream,
                    pointers.as_ptr(),
                    null()
                ))
            }
        }
    }
}
