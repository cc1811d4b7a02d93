//! Intel's GPUs, through OpenCL. A stream is an in-order queue, and a module is its one kernel.

mod api;
mod devices;

use std::cell::Cell;
use std::ffi::CStr;
use std::ptr::{null, null_mut};

use parking_lot::Mutex;

use self::api::{Api, listed, made, text};
use self::devices::{Device, WITHOUT_F64};
use super::{Direction, Handle, Vendor, created};
use crate::driver::functions::call;
use crate::error::{ensure, error};
use crate::format::GpuKernel;
use crate::{DeviceDescription, MemoryKind, Result, fork};

/// An allocation failed, resources or host memory ran out, or the size is more than one allocation may have.
const OUT_OF_MEMORY: [i32; 4] = [-4, -5, -6, -61];
const BUILD_LOG: u32 = 0x1183;
const BUILD_OPTIONS: &CStr = c"-cl-std=CL3.0 -cl-fp32-correctly-rounded-divide-sqrt -w";
/// That of the widest OpenCL type, which is the most that may be asked for.
const ALIGNMENT: u32 = 128;

thread_local! {
    static ACTIVE: Cell<usize> = const { Cell::new(0) };
}

struct OpenCl {
    api: Api,
    devices: Vec<Device>,
    /// A kernel holds its arguments between the calls that set them and the one that launches it.
    launching: Mutex<()>,
}

pub fn bind() -> Result<impl Vendor> {
    let api = Api::load()?;
    Ok(OpenCl { devices: devices::find(&api)?, api, launching: Mutex::default() })
}

impl OpenCl {
    fn active(&self) -> &Device {
        &self.devices[ACTIVE.get()]
    }
}

impl Drop for OpenCl {
    fn drop(&mut self) {
        for device in self.devices.iter().filter(|_| !fork::is_child()) {
            // SAFETY: this is the context's one owner.
            unsafe { (self.api.clReleaseContext)(device.context) };
        }
    }
}

impl Vendor for OpenCl {
    fn device_count(&self) -> Result<usize> {
        Ok(self.devices.len())
    }

    fn activate(&self, ordinal: usize) -> Result<()> {
        ACTIVE.set(ordinal);
        Ok(())
    }

    fn describe(&self, ordinal: usize) -> Result<DeviceDescription> {
        Ok(self.devices[ordinal].description.clone())
    }

    fn allocate(&self, kind: MemoryKind, size: u64) -> Result<Option<usize>> {
        let (Device { id, context, usm, .. }, size, mut status) = (self.active(), size as usize, 0);
        // SAFETY: there are no properties, and the pointer is to a local variable.
        let address = unsafe {
            match kind {
                MemoryKind::Device => (usm.clDeviceMemAllocINTEL)(*context, *id, null(), size, ALIGNMENT, &mut status),
                MemoryKind::PinnedHost => (usm.clHostMemAllocINTEL)(*context, null(), size, ALIGNMENT, &mut status),
            }
        };
        ensure!(status == 0 || OUT_OF_MEMORY.contains(&status), Internal, "allocating failed with status {status}");
        Ok((address != 0).then_some(address))
    }

    unsafe fn release(&self, _: MemoryKind, address: usize) {
        let Device { context, usm, .. } = self.active();
        // SAFETY: passed on from the caller.
        unsafe { (usm.clMemBlockingFreeINTEL)(*context, address) };
    }

    fn create_stream(&self) -> Result<Handle> {
        let &Device { id, context, .. } = self.active();
        // SAFETY: there are no properties, and `made` passes a valid pointer.
        made("queue", |status| unsafe { (self.api.clCreateCommandQueueWithProperties)(context, id, null(), status) })
    }

    unsafe fn destroy_stream(&self, stream: Handle) {
        // SAFETY: passed on from the caller.
        unsafe { (self.api.clReleaseCommandQueue)(stream) };
    }

    unsafe fn synchronize_stream(&self, stream: Handle) -> Result<()> {
        let api = &self.api;
        // SAFETY: passed on from the caller.
        unsafe { call!(api.clFinish(stream)) }
    }

    unsafe fn copy(&self, stream: Handle, _: Direction, to: usize, from: usize, size: u64) -> Result<()> {
        let usm = &self.active().usm;
        // SAFETY: passed on from the caller.
        unsafe { call!(usm.clEnqueueMemcpyINTEL(stream, 0, to, from, size as usize, 0, null(), null_mut())) }
    }

    unsafe fn fill_bytes(&self, stream: Handle, to: usize, byte: u8, size: u64) -> Result<()> {
        let usm = &self.active().usm;
        // SAFETY: passed on from the caller. The pattern is copied before the call returns.
        unsafe { call!(usm.clEnqueueMemFillINTEL(stream, to, &byte, 1, size as usize, 0, null(), null_mut())) }
    }

    unsafe fn record(&self, stream: Handle) -> Result<Handle> {
        let api = &self.api;
        // SAFETY: `created` passes a valid pointer, and the caller a live stream.
        unsafe {
            let event = created(|event| call!(api.clEnqueueMarkerWithWaitList(stream, 0, null(), event)))?;
            // A driver may hold commands back until it is told this.
            call!(api.clFlush(stream)).map(|()| event)
        }
    }

    unsafe fn make_wait(&self, stream: Handle, event: Handle) -> Result<()> {
        let api = &self.api;
        // SAFETY: passed on from the caller.
        unsafe { call!(api.clEnqueueBarrierWithWaitList(stream, 1, &event, null_mut())) }
    }

    unsafe fn finish_event(&self, event: Handle) -> Result<()> {
        let api = &self.api;
        // SAFETY: passed on from the caller.
        unsafe { call!(api.clWaitForEvents(1, &event)).and(call!(api.clReleaseEvent(event))) }
    }

    fn runs(&self, needed: &str, present: &str) -> bool {
        needed == present || needed == WITHOUT_F64
    }

    fn compile(&self, _: &[u8], _: &str) -> Result<Vec<u8>> {
        Ok(Vec::new())
    }

    unsafe fn load_module(&self, source: &[u8], _: &[u8]) -> Result<Handle> {
        let (api, &Device { id, context, .. }) = (&self.api, self.active());
        // SAFETY: the length is the source's, each list has one item, and the kernel keeps the program alive.
        unsafe {
            let create = |status| (api.clCreateProgramWithSource)(context, 1, &source.as_ptr(), &source.len(), status);
            let program = made("program", create)?;
            let kernel = match (api.clBuildProgram)(program, 1, &id, BUILD_OPTIONS.as_ptr(), 0, 0) {
                0 => created(|kernel| call!(api.clCreateKernelsInProgram(program, 1, kernel, null_mut()))),
                status => {
                    let log = listed(|size, log, needed| {
                        (api.clGetProgramBuildInfo)(program, id, BUILD_LOG, size, log, needed)
                    });
                    Err(error!(Internal, "OpenCL's compiler failed with status {status}:\n{}", text(&log)))
                }
            };
            (api.clReleaseProgram)(program);
            kernel
        }
    }

    unsafe fn unload_module(&self, module: Handle) {
        // SAFETY: passed on from the caller.
        unsafe { (self.api.clReleaseKernel)(module) };
    }

    unsafe fn function(&self, module: Handle, _: &CStr) -> Result<Handle> {
        Ok(module)
    }

    unsafe fn launch(&self, stream: Handle, function: Handle, kernel: &GpuKernel, arguments: &[usize]) -> Result<()> {
        let (api, usm, _launching) = (&self.api, &self.active().usm, self.launching.lock());
        let (block, all) = (kernel.block as usize, kernel.block as usize * kernel.grid as usize);
        // SAFETY: the caller vouches for the meaning of the arguments.
        unsafe {
            for (index, &address) in (0..).zip(arguments) {
                call!(usm.clSetKernelArgMemPointerINTEL(function, index, address))?;
            }
            call!(api.clEnqueueNDRangeKernel(stream, function, 1, null(), &all, &block, 0, null(), null_mut()))
        }
    }
}
