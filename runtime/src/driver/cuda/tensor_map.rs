//! Descriptors for the tensor memory accelerator. One holds an address, so it is encoded for each launch.

use cudarc::driver::sys::{
    CUtensorMap, CUtensorMapDataType::*, CUtensorMapFloatOOBfill::*, CUtensorMapInterleave::*,
    CUtensorMapL2promotion::*, CUtensorMapSwizzle::*,
};

use super::context::call;
use crate::Result;
use crate::error::error;
use crate::format::TensorMap;

/// `map` is valid, and `arguments` are the addresses of the launch's.
pub fn encode(map: &TensorMap, arguments: &[usize]) -> Result<CUtensorMap> {
    let missing = || error!(InvalidArgument, "a tensor map is of argument {}, which the launch lacks", map.argument);
    let address = arguments.get(map.argument as usize).ok_or_else(missing)?.wrapping_add(map.offset as usize);
    let element = match map.element_bytes {
        1 => CU_TENSOR_MAP_DATA_TYPE_UINT8,
        2 => CU_TENSOR_MAP_DATA_TYPE_UINT16,
        _ if map.tf32 => CU_TENSOR_MAP_DATA_TYPE_TFLOAT32,
        _ => CU_TENSOR_MAP_DATA_TYPE_UINT32,
    };
    let (mut encoded, steps) = (CUtensorMap { opaque: [0; 16] }, [1; 5]);
    // SAFETY: validation has checked the lengths of the arrays. The driver does not touch the tensor.
    unsafe {
        call!(cuTensorMapEncodeTiled(
            &mut encoded,
            element,
            map.extents.len() as u32,
            address as *mut _,
            map.extents.as_ptr(),
            map.strides.as_ptr(),
            map.tile.as_ptr(),
            steps.as_ptr(),
            CU_TENSOR_MAP_INTERLEAVE_NONE,
            if map.swizzled { CU_TENSOR_MAP_SWIZZLE_128B } else { CU_TENSOR_MAP_SWIZZLE_NONE },
            CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
            CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        ))?;
    }
    Ok(encoded)
}
