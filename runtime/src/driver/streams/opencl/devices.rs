//! Finds the OpenCL devices that can run xlac's kernels.

use std::ptr::null;

use super::api::{Api, Usm, listed, made, text};
use crate::driver::streams::Handle;
use crate::error::ensure;
use crate::format::{Platform, Target};
use crate::{DeviceDescription, Result};

const TYPE_CPU: u64 = 2;
const TYPE_GPU: u64 = 4;

const COMPUTE_UNITS: u32 = 0x1002;
const MEMORY_BYTES: u32 = 0x101f;
const NAME: u32 = 0x102b;
const EXTENSIONS: u32 = 0x1030;
const UNITS_PER_XE_CORE: u32 = 0x4254;

const NEEDED_EXTENSIONS: [&str; 4] = [
    "cl_intel_unified_shared_memory",
    "cl_intel_required_subgroup_size",
    "cl_khr_subgroup_shuffle",
    "cl_khr_subgroup_ballot",
];

pub const WITH_F64: &str = "intel";
pub const WITHOUT_F64: &str = "intel-no-f64";

pub struct Device {
    pub id: Handle,
    pub context: Handle,
    pub usm: Usm,
    pub description: DeviceDescription,
}

fn property(api: &Api, device: Handle, name: u32) -> Vec<u8> {
    // SAFETY: the device is the library's, and `listed` passes a buffer of the size that it names.
    listed(|size, bytes, needed| unsafe { (api.clGetDeviceInfo)(device, name, size, bytes, needed) })
}

/// Zero if the device has no such property.
fn number(api: &Api, device: Handle, name: u32) -> u64 {
    let mut bytes = property(api, device, name);
    bytes.resize(8, 0);
    bytemuck::pod_read_unaligned(&bytes)
}

/// The GPUs that have the extensions. Without any, the CPU, if Intel's runtime for it is installed.
pub fn find(api: &Api) -> Result<Vec<Device>> {
    // SAFETY: `listed` passes a buffer of the length that it names.
    let platforms = listed(|length, items, needed| unsafe { (api.clGetPlatformIDs)(length, items, needed) });
    let (mut found, mut unsuited) = (Vec::new(), String::new());
    for kind in [TYPE_GPU, TYPE_CPU] {
        for &platform in &platforms {
            // SAFETY: as above.
            let list = |length, items, needed| unsafe { (api.clGetDeviceIDs)(platform, kind, length, items, needed) };
            for id in listed(list) {
                let [name, extensions] = [NAME, EXTENSIONS].map(|name| text(&property(api, id, name)));
                let has = |wanted: &str| extensions.split(' ').any(|extension| extension == wanted);
                if let Some(missing) = NEEDED_EXTENSIONS.into_iter().find(|&needed| !has(needed)) {
                    unsuited += &format!(" {name} lacks {missing}.");
                    continue;
                }
                let description = DeviceDescription {
                    name: format!("{name} (OpenCL)"),
                    target: Target::new(Platform::Intel, if has("cl_khr_fp64") { WITH_F64 } else { WITHOUT_F64 }),
                    cores: (number(api, id, COMPUTE_UNITS) / number(api, id, UNITS_PER_XE_CORE).max(1)) as u32,
                    memory_bytes: number(api, id, MEMORY_BYTES),
                    ordinal: found.len(),
                };
                // SAFETY: the list has one device, and there are no properties and no callback.
                let context = made("context", |status| unsafe { (api.clCreateContext)(null(), 1, &id, 0, 0, status) })?;
                found.push(Device { id, context, usm: Usm::bind(api, platform)?, description });
            }
        }
        if !found.is_empty() {
            break;
        }
    }
    ensure!(
        !found.is_empty(),
        Unavailable,
        "no Intel GPU can be used: install Intel's OpenCL driver (intel-opencl-icd), or name its folder of .icd files in \
         OCL_ICD_VENDORS.{unsuited}"
    );
    Ok(found)
}
