//! Encodes a collective.

use xlac_ir::graph::Collective;
use xlac_passes::plan::Operand;
use xlac_runtime::format::{self, CollectiveKind, Group, Shape, Slice, Tensor};

use xlac_frontend::import::element_type;

/// The operands and the results each come with their slices.
pub fn command(collective: &Collective, [operands, results]: [(&[Operand], &[Slice]); 2]) -> format::Command {
    let tensors = |(operands, slices): (&[Operand], &[Slice])| {
        let tensor = |(Operand { ty, .. }, &slice): (&Operand, _)| Tensor {
            slice,
            shape: Shape::new(element_type(ty.dtype, 1), ty.dims.to_vec()),
        };
        operands.iter().zip(slices).map(tensor).collect()
    };
    let (kind, sources) = match collective {
        Collective::DeviceNumber => (CollectiveKind::DeviceNumber, &[][..]),
        Collective::Sum(_) => (CollectiveKind::AllReduce, &[][..]),
        Collective::Gather(_) => (CollectiveKind::AllGather, &[][..]),
        Collective::SumScatter(_) => (CollectiveKind::ReduceScatter, &[][..]),
        Collective::AllToAll(_) => (CollectiveKind::AllToAll, &[][..]),
        Collective::Permute(sources) => (CollectiveKind::Permute, &sources[..]),
    };
    let groups = match collective.groups() {
        [everyone] if everyone.is_sorted() => &[],
        groups => groups,
    };
    let command = format::Collective {
        kind: kind.into(),
        groups: groups.iter().map(|devices| Group { devices: devices.clone() }).collect(),
        sources: sources.iter().map(|source| source.map_or(-1, |device| device as i32)).collect(),
        operands: tensors(operands),
        results: tensors(results),
    };
    command.into()
}
