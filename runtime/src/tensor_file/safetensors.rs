//! Hugging Face's safetensors. Arrays that are read share the file's bytes.

use std::io::Write;

use bytes::Bytes;
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensorError, SafeTensors};

use super::{NamedArray, stored_shape};
use crate::error::error;
use crate::format::{ElementType, Shape};
use crate::{Error, Result};

const TYPES: [(Dtype, ElementType); 17] = [
    (Dtype::BOOL, ElementType::Bool),
    (Dtype::I8, ElementType::I8),
    (Dtype::I16, ElementType::I16),
    (Dtype::I32, ElementType::I32),
    (Dtype::I64, ElementType::I64),
    (Dtype::U8, ElementType::U8),
    (Dtype::U16, ElementType::U16),
    (Dtype::U32, ElementType::U32),
    (Dtype::U64, ElementType::U64),
    (Dtype::F8_E4M3, ElementType::F8E4M3FN),
    (Dtype::F8_E5M2, ElementType::F8E5M2),
    (Dtype::F8_E8M0, ElementType::F8E8M0FNU),
    (Dtype::BF16, ElementType::BF16),
    (Dtype::F16, ElementType::F16),
    (Dtype::F32, ElementType::F32),
    (Dtype::F64, ElementType::F64),
    (Dtype::C64, ElementType::C64),
];

fn invalid(error: SafeTensorError) -> Error {
    error!(InvalidArgument, "invalid safetensors: {error}")
}

pub fn parse(bytes: &Bytes) -> Result<Vec<NamedArray>> {
    let (header_bytes, metadata) = SafeTensors::read_metadata(bytes).map_err(invalid)?;
    let data = bytes.slice(size_of::<u64>() + header_bytes..);
    let mut tensors: Vec<_> = metadata.tensors().into_iter().collect();
    tensors.sort_by(|(a_name, a), (b_name, b)| (a.data_offsets, a_name).cmp(&(b.data_offsets, b_name)));
    let mut arrays = Vec::new();
    for (name, info) in tensors {
        let known = TYPES.iter().find(|(dtype, _)| *dtype == info.dtype);
        let &(_, element) =
            known.ok_or_else(|| error!(InvalidArgument, "{name:?} has the unsupported type {}", info.dtype))?;
        let shape = Shape::new(element, info.shape.iter().map(|&dim| dim as i64).collect::<Vec<_>>());
        let (start, end) = info.data_offsets;
        let fits = data.get(start..end).is_some_and(|data| shape.checked_bytes() == Some(data.len() as u64));
        crate::error::ensure!(fits, InvalidArgument, "{name:?} does not hold {shape}");
        arrays.push(NamedArray::new(name, shape, data.slice(start..end)));
    }
    Ok(arrays)
}

pub fn write(writer: &mut impl Write, arrays: &[NamedArray]) -> Result<()> {
    let mut views = Vec::new();
    for array in arrays {
        let shape = stored_shape(&array.shape);
        let known = TYPES.iter().find(|(_, element)| *element == shape.element());
        let &(dtype, _) = known.ok_or_else(|| error!(InvalidArgument, "safetensors cannot hold {shape}; use .npz"))?;
        let dims = shape.dims.iter().map(|&dim| dim as usize).collect();
        views.push((&array.name, TensorView::new(dtype, dims, &array.data).map_err(invalid)?));
    }
    Ok(writer.write_all(&safetensors::serialize(views, None).map_err(invalid)?)?)
}
