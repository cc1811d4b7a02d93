//! A parallel region, one instance after the other.

use super::{Buffers, Externals, for_each_point, run, tabulate};
use crate::graph::Parallel;
use crate::scalar::Scalar;
use crate::{DType, Literal, TensorType, row_major_strides};

pub fn run_instances(
    region: &Parallel,
    operands: &[Literal],
    types: &[TensorType],
    externals: &mut Externals,
) -> Result<Vec<Literal>, String> {
    let mut joined = Buffers::zeros(types);
    for instance in 0..region.instances {
        // Where the element at `point` of this instance's slice is in the whole tensor.
        let position = |whole: &TensorType, dim: usize, point: &[i64]| {
            let strides = row_major_strides(&whole.dims);
            let start = instance * (whole.dims[dim] / region.instances) * strides[dim];
            start + point.iter().zip(strides).map(|(coordinate, stride)| coordinate * stride).sum::<i64>()
        };
        let slice = |(whole, dim): (&Literal, &Option<usize>)| match *dim {
            Some(dim) => tabulate(&whole.ty.with_extent(dim, whole.ty.dims[dim] / region.instances), |_, point| {
                whole.get(position(&whole.ty, dim, point))
            }),
            None => whole.clone(),
        };
        let number = tabulate(&TensorType::new(DType::I32, &[]), |_, _| Scalar::from_int(DType::I32, instance.into()));
        let arguments: Vec<_> =
            [number].into_iter().chain(operands.iter().zip(&region.operand_dims).map(slice)).collect();
        let parts = run(&region.body, &arguments, externals)?;
        for ((whole, part), &dim) in joined.0.iter_mut().zip(parts).zip(&region.result_dims) {
            for_each_point(&part.ty.dims, |from, point| whole.set(position(&whole.ty, dim, point), part.get(from)));
        }
    }
    Ok(joined.finish())
}
