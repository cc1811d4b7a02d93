//! The calls of OpenCL, and those of Intel's extension for unified shared memory (USM), whose allocations are addresses.

use std::ffi::{CStr, c_char, c_void};
use std::ptr::null_mut;

use crate::driver::functions::functions;
use crate::driver::streams::Handle;
use crate::error::{ensure, error};
use crate::{Result, find_library};

/// Those that a command waits for.
type Events = *const Handle;

functions!(pub Api {
    clGetPlatformIDs(u32, *mut Handle, *mut u32);
    clGetDeviceIDs(Handle, u64, u32, *mut Handle, *mut u32);
    clGetDeviceInfo(Handle, u32, usize, *mut u8, *mut usize);
    clGetExtensionFunctionAddressForPlatform(Handle, *const c_char) -> *const c_void;
    clCreateContext(*const isize, u32, *const Handle, usize, usize, *mut i32) -> Handle;
    clReleaseContext(Handle);
    clCreateCommandQueueWithProperties(Handle, Handle, *const u64, *mut i32) -> Handle;
    clReleaseCommandQueue(Handle);
    clFlush(Handle);
    clFinish(Handle);
    clEnqueueMarkerWithWaitList(Handle, u32, Events, *mut Handle);
    clEnqueueBarrierWithWaitList(Handle, u32, Events, *mut Handle);
    clWaitForEvents(u32, Events);
    clReleaseEvent(Handle);
    clCreateProgramWithSource(Handle, u32, *const *const u8, *const usize, *mut i32) -> Handle;
    clBuildProgram(Handle, u32, *const Handle, *const c_char, usize, usize);
    clGetProgramBuildInfo(Handle, Handle, u32, usize, *mut u8, *mut usize);
    clReleaseProgram(Handle);
    clCreateKernelsInProgram(Handle, u32, *mut Handle, *mut u32);
    clReleaseKernel(Handle);
    clEnqueueNDRangeKernel(Handle, Handle, u32, *const usize, *const usize, *const usize, u32, Events, *mut Handle);
});

impl Api {
    pub fn load() -> Result<Self> {
        Self::bind(find_library("libOpenCL.so.1")?)
    }
}

#[allow(non_snake_case, reason = "the vendor's names")]
pub struct Usm {
    pub clDeviceMemAllocINTEL: unsafe extern "C" fn(Handle, Handle, *const u64, usize, u32, *mut i32) -> usize,
    pub clHostMemAllocINTEL: unsafe extern "C" fn(Handle, *const u64, usize, u32, *mut i32) -> usize,
    pub clMemBlockingFreeINTEL: unsafe extern "C" fn(Handle, usize) -> i32,
    pub clSetKernelArgMemPointerINTEL: unsafe extern "C" fn(Handle, u32, usize) -> i32,
    pub clEnqueueMemcpyINTEL: unsafe extern "C" fn(Handle, u32, usize, usize, usize, u32, Events, *mut Handle) -> i32,
    pub clEnqueueMemFillINTEL:
        unsafe extern "C" fn(Handle, usize, *const u8, usize, usize, u32, Events, *mut Handle) -> i32,
}

impl Usm {
    /// Each platform has its own functions of an extension.
    pub fn bind(api: &Api, platform: Handle) -> Result<Self> {
        /// # Safety
        /// `F` is the type of the function.
        unsafe fn find<F>(api: &Api, platform: Handle, name: &CStr) -> Result<F> {
            // SAFETY: the platform is the library's, and the name is terminated.
            let address = unsafe { (api.clGetExtensionFunctionAddressForPlatform)(platform, name.as_ptr()) };
            ensure!(!address.is_null(), Unavailable, "the OpenCL driver has no {name:?}");
            // SAFETY: passed on from the caller.
            Ok(unsafe { std::mem::transmute_copy(&address) })
        }
        // SAFETY: the types are those of `cl_ext.h`.
        unsafe {
            Ok(Self {
                clDeviceMemAllocINTEL: find(api, platform, c"clDeviceMemAllocINTEL")?,
                clHostMemAllocINTEL: find(api, platform, c"clHostMemAllocINTEL")?,
                clMemBlockingFreeINTEL: find(api, platform, c"clMemBlockingFreeINTEL")?,
                clSetKernelArgMemPointerINTEL: find(api, platform, c"clSetKernelArgMemPointerINTEL")?,
                clEnqueueMemcpyINTEL: find(api, platform, c"clEnqueueMemcpyINTEL")?,
                clEnqueueMemFillINTEL: find(api, platform, c"clEnqueueMemFillINTEL")?,
            })
        }
    }
}

/// What a function gives that reports its status through its last parameter.
pub fn made(what: &str, make: impl FnOnce(*mut i32) -> Handle) -> Result<Handle> {
    let mut status = 0;
    let handle = make(&mut status);
    if status == 0 { Ok(handle) } else { Err(error!(Internal, "OpenCL made no {what}: status {status}")) }
}

/// What a query gives, which is first asked for its length. Nothing if it fails, as one for an empty list does.
pub fn listed<T: Clone + Default, N: Copy + Default + TryInto<usize>>(
    query: impl Fn(N, *mut T, *mut N) -> i32,
) -> Vec<T> {
    let mut length = N::default();
    query(N::default(), null_mut(), &mut length);
    let mut items = vec![T::default(); length.try_into().unwrap_or(0)];
    if query(length, items.as_mut_ptr(), null_mut()) == 0 { items } else { Vec::new() }
}

pub fn text(bytes: &[u8]) -> String {
    CStr::from_bytes_until_nul(bytes).unwrap_or_default().to_string_lossy().trim().into()
}
