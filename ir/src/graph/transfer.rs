//! Copies between a device's memory and the host's.

use crate::{DType, TensorType};

/// The front end makes the first three, which give their operand's value. The `offload` pass makes the rest.
///
/// A tensor's *slices* are its consecutive runs of elements that have the smaller tensor's size. A slice's number is an
/// i32 or i64 scalar, and is clamped to those that there are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Transfer {
    ToHost,
    ToDevice,
    /// Nothing is copied: the operand's buffer is in the host's memory.
    InHost,
    /// Operands: a tensor in the host's memory, a slice's number, and perhaps a `Bool` scalar. If that is false, nothing
    /// is copied and the result means nothing.
    ReadSlice,
    /// Operands: a tensor in the host's memory, a slice's number, and that slice's new elements.
    WriteSlice,
}

impl Transfer {
    pub fn name(self) -> &'static str {
        match self {
            Self::ToHost => "to_host",
            Self::ToDevice => "to_device",
            Self::InHost => "in_host",
            Self::ReadSlice => "read_host_slice",
            Self::WriteSlice => "write_host_slice",
        }
    }

    pub fn ends_in_host(self) -> bool {
        !matches!(self, Self::ToDevice | Self::ReadSlice)
    }

    pub(super) fn suits(self, operands: &[TensorType], result: &TensorType) -> bool {
        let is_slice = |slice: &TensorType, whole: &TensorType, number: &TensorType| {
            slice.dtype == whole.dtype
                && whole.elements().checked_rem(slice.elements()) == Some(0)
                && number.dims.is_empty()
                && matches!(number.dtype, DType::I32 | DType::I64)
        };
        match (self, operands) {
            (Self::ToHost | Self::ToDevice | Self::InHost, [operand]) => operand == result,
            (Self::ReadSlice, [whole, number]) => is_slice(result, whole, number),
            (Self::ReadSlice, [whole, number, wanted]) => {
                is_slice(result, whole, number) && *wanted == TensorType::new(DType::Bool, &[])
            }
            (Self::WriteSlice, [whole, number, slice]) => whole == result && is_slice(slice, whole, number),
            _ => false,
        }
    }
}
