//! Huawei's Ascend chips, through the ACL runtime of CANN.

use std::ffi::{CStr, c_char};

use std::ptr::null;

use libloading::Library;

use super::{Direction, Handle, Vendor, created};
use crate::driver::functions::{call, functions};
use crate::error::ensure;
use crate::format::{GpuKernel, Platform, Target};
use crate::toolchain::{CUBE_ONLY, Toolchain};
use crate::{DeviceDescription, MemoryKind, Result, find_library};

/// Another library of this process came first.
const REPEAT_INITIALIZE: i32 = 100_002;
const OUT_OF_MEMORY: [i32; 2] = [200_000, 207_001];
const HBM_MEMORY: i32 = 1;
const HUGE_PAGES_FIRST: i32 = 0;
/// The fewest vector cores that a 910B has.
const VECTOR_CORES: u32 = 40;
/// The option that says which cores a binary is for, and its values.
const LOAD_OPTION_MAGIC: i32 = 2;
const VECTOR_MAGIC: u32 = 0x4141_5246;
const CUBE_MAGIC: u32 = 0x4149_4343;

#[repr(C)]
struct LoadOption {
    kind: i32,
    value: [u32; 4],
}

#[repr(C)]
struct LoadOptions<'a> {
    first: &'a LoadOption,
    count: usize,
}

functions!(Runtime {
    aclInit(*const c_char);
    aclrtGetDeviceCount(*mut u32);
    aclrtGetDevice(*mut i32);
    aclrtSetDevice(i32);
    aclrtGetMemInfo(i32, *mut u64, *mut u64);
    aclrtMalloc(*mut usize, u64, i32);
    aclrtFree(usize);
    aclrtMallocHost(*mut usize, u64);
    aclrtFreeHost(usize);
    aclrtCreateStream(*mut Handle);
    aclrtDestroyStream(Handle);
    aclrtSynchronizeStream(Handle);
    aclrtStreamWaitEvent(Handle, Handle);
    aclrtMemcpyAsync(usize, u64, usize, u64, i32, Handle);
    aclrtMemsetAsync(usize, u64, i32, u64, Handle);
    aclrtCreateEvent(*mut Handle);
    aclrtRecordEvent(Handle, Handle);
    aclrtSynchronizeEvent(Handle);
    aclrtDestroyEvent(Handle);
    aclrtBinaryLoadFromData(*const u8, usize, &LoadOptions, *mut Handle);
    aclrtBinaryUnLoad(Handle);
    aclrtBinaryGetFunction(Handle, *const c_char, *mut Handle);
    // `aclrtLaunchKernel` would need the arguments in device memory.
    aclrtLaunchKernelWithHostArgs(Handle, u32, Handle, *const usize, *const usize, usize, *const usize, usize);
});

pub fn library() -> Result<Library> {
    find_library("libascendcl.so")
}

pub fn bind(library: Library) -> Result<impl Vendor> {
    let runtime = Runtime::bind(library)?;
    // SAFETY: null means no configuration file.
    let status = unsafe { (runtime.aclInit)(null()) };
    ensure!(
        status == 0 || status == REPEAT_INITIALIZE,
        Unavailable,
        "no Ascend device can be used: ACL error {status}"
    );
    Ok(runtime)
}

impl Vendor for Runtime {
    fn device_count(&self) -> Result<usize> {
        // SAFETY: `created` passes a valid pointer.
        let count = created(|count| unsafe { call!(self.aclrtGetDeviceCount(count)) }).unwrap_or(0);
        ensure!(count > 0, Unavailable, "no Ascend device can be used: ACL sees none");
        Ok(count as usize)
    }

    fn activate(&self, ordinal: usize) -> Result<()> {
        // Each setting counts as a reference to the device, so it is done only when needed.
        // SAFETY: `created` passes a valid pointer, and the other call takes none.
        unsafe {
            let is_active = created(|active| call!(self.aclrtGetDevice(active))) == Ok(ordinal as i32);
            if is_active { Ok(()) } else { call!(self.aclrtSetDevice(ordinal as i32)) }
        }
    }

    fn describe(&self, ordinal: usize) -> Result<DeviceDescription> {
        self.activate(ordinal)?;
        // SAFETY: this is the function's signature, its string is static or null, and the pointers are valid.
        let (name, memory_bytes) = unsafe {
            let soc_name = self.library.get::<unsafe extern "C" fn() -> *const c_char>(b"aclrtGetSocName");
            let name = soc_name.ok().map(|soc_name| soc_name()).filter(|name| !name.is_null());
            let name = name.map_or("Ascend".into(), |name| CStr::from_ptr(name).to_string_lossy().into_owned());
            (name, created(|total| call!(self.aclrtGetMemInfo(HBM_MEMORY, &mut 0, total)))?)
        };
        // The 910B1 to B4 differ only in their number of cores.
        let architecture = if name.starts_with("Ascend910B") { "ascend910b".into() } else { name.to_lowercase() };
        let target = Target::new(Platform::Ascend, architecture);
        Ok(DeviceDescription { name, target, cores: VECTOR_CORES, memory_bytes, ordinal })
    }

    fn allocate(&self, kind: MemoryKind, size: u64) -> Result<Option<usize>> {
        let mut address = 0;
        // SAFETY: the pointer is to a local variable.
        let status = unsafe {
            match kind {
                MemoryKind::Device => (self.aclrtMalloc)(&mut address, size, HUGE_PAGES_FIRST),
                MemoryKind::PinnedHost => (self.aclrtMallocHost)(&mut address, size),
            }
        };
        ensure!(status == 0 || OUT_OF_MEMORY.contains(&status), Internal, "allocating failed with ACL error {status}");
        Ok((status == 0).then_some(address))
    }

    unsafe fn release(&self, kind: MemoryKind, address: usize) {
        // SAFETY: passed on from the caller.
        unsafe { (if kind == MemoryKind::Device { self.aclrtFree } else { self.aclrtFreeHost })(address) };
    }

    fn create_stream(&self) -> Result<Handle> {
        // SAFETY: `created` passes a valid pointer.
        created(|stream| unsafe { call!(self.aclrtCreateStream(stream)) })
    }

    unsafe fn destroy_stream(&self, stream: Handle) {
        // SAFETY: passed on from the caller.
        unsafe { (self.aclrtDestroyStream)(stream) };
    }

    unsafe fn synchronize_stream(&self, stream: Handle) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe { call!(self.aclrtSynchronizeStream(stream)) }
    }

    unsafe fn copy(&self, stream: Handle, direction: Direction, to: usize, from: usize, size: u64) -> Result<()> {
        let kind = match direction {
            Direction::ToDevice => 1,
            Direction::ToHost => 2,
            Direction::Within => 3,
        };
        // SAFETY: passed on from the caller.
        unsafe { call!(self.aclrtMemcpyAsync(to, size, from, size, kind, stream)) }
    }

    unsafe fn fill_bytes(&self, stream: Handle, to: usize, byte: u8, size: u64) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe { call!(self.aclrtMemsetAsync(to, size, byte.into(), size, stream)) }
    }

    unsafe fn record(&self, stream: Handle) -> Result<Handle> {
        // SAFETY: `created` passes a valid pointer, and the caller a live stream.
        unsafe {
            let event = created(|event| call!(self.aclrtCreateEvent(event)))?;
            call!(self.aclrtRecordEvent(event, stream)).map(|()| event)
        }
    }

    unsafe fn make_wait(&self, stream: Handle, event: Handle) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe { call!(self.aclrtStreamWaitEvent(stream, event)) }
    }

    unsafe fn finish_event(&self, event: Handle) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe { call!(self.aclrtSynchronizeEvent(event)).and(call!(self.aclrtDestroyEvent(event))) }
    }

    fn compile(&self, source: &[u8], architecture: &str) -> Result<Vec<u8>> {
        Toolchain::Bisheng.compile(source, architecture).map(|compiled| compiled.binary)
    }

    unsafe fn load_module(&self, source: &[u8], binary: &[u8]) -> Result<Handle> {
        // Told nothing, the runtime takes any kernel for one of the cube cores.
        let magic = if source.starts_with(CUBE_ONLY) { CUBE_MAGIC } else { VECTOR_MAGIC };
        let options = LoadOptions { first: &LoadOption { kind: LOAD_OPTION_MAGIC, value: [magic, 0, 0, 0] }, count: 1 };
        // SAFETY: the length is the binary's, and the options outlive the call.
        created(|module| unsafe {
            call!(self.aclrtBinaryLoadFromData(binary.as_ptr(), binary.len(), &options, module))
        })
    }

    unsafe fn unload_module(&self, module: Handle) {
        // SAFETY: passed on from the caller.
        unsafe { (self.aclrtBinaryUnLoad)(module) };
    }

    unsafe fn function(&self, module: Handle, name: &CStr) -> Result<Handle> {
        // SAFETY: passed on from the caller.
        created(|function| unsafe { call!(self.aclrtBinaryGetFunction(module, name.as_ptr(), function)) })
    }

    unsafe fn launch(&self, stream: Handle, function: Handle, kernel: &GpuKernel, arguments: &[usize]) -> Result<()> {
        let (start, size) = (arguments.as_ptr(), size_of_val(arguments));
        // SAFETY: the library copies the arguments before it returns; the caller vouches for their meaning.
        unsafe {
            call!(self.aclrtLaunchKernelWithHostArgs(function, kernel.grid, stream, null(), start, size, null(), 0))
        }
    }
}
