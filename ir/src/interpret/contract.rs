//! Dot products and convolutions.

use super::reduce::under_window;
use super::{for_each_point, offsets, tabulate};
use crate::graph::{ConvOperand, Convolution, Dot, Ragged};
use crate::scalar::Scalar;
use crate::{DType, Dims, Literal, TensorType};

/// Two operands, decoded once.
enum Factors {
    Floats([Vec<f64>; 2]),
    Integers([Vec<i64>; 2]),
}

impl Factors {
    fn new(operands: [&Literal; 2]) -> Self {
        match operands[0].ty.dtype.is_float() {
            true => Self::Floats(operands.map(|operand| operand.iter().map(Scalar::to_f64).collect())),
            false => Self::Integers(operands.map(|operand| operand.iter().map(|x| x.to_int() as i64).collect())),
        }
    }

    /// The sum of the products of the elements at `starts` plus each of `steps`.
    fn sum(&self, starts: (i64, i64), steps: &[(i64, i64)], dtype: DType) -> Scalar {
        let (mut float, mut integer) = (0.0, 0i64);
        for step in steps {
            let (left, right) = ((starts.0 + step.0) as usize, (starts.1 + step.1) as usize);
            match self {
                Self::Floats([lhs, rhs]) => float += lhs[left] * rhs[right],
                Self::Integers([lhs, rhs]) => integer = integer.wrapping_add(lhs[left].wrapping_mul(rhs[right])),
            }
        }
        match self {
            Self::Floats(_) => Scalar::from_f64(dtype, float),
            Self::Integers(_) => Scalar::from_int(dtype, integer.into()),
        }
    }
}

pub fn dot(dot: &Dot, lhs: &Literal, rhs: &Literal, ty: &TensorType) -> Literal {
    let paired = |pairs: &[(usize, usize)]| -> Vec<_> {
        let (left, right): (Vec<_>, Vec<_>) = pairs.iter().copied().unzip();
        offsets(&lhs.ty.dims, &left).into_iter().zip(offsets(&rhs.ty.dims, &right)).collect()
    };
    let (batches, steps) = (paired(&dot.batch), paired(&dot.contracting));
    let rows = offsets(&lhs.ty.dims, &dot.free_dims(0, lhs.ty.rank()));
    let columns = offsets(&rhs.ty.dims, &dot.free_dims(1, rhs.ty.rank()));
    let factors = Factors::new([lhs, rhs]);
    tabulate(ty, |position, _| {
        let (outer, column) = (position as usize / columns.len(), position as usize % columns.len());
        let (batch, row) = (batches[outer / rows.len()], rows[outer % rows.len()]);
        factors.sum((batch.0 + row, batch.1 + columns[column]), &steps, ty.dtype)
    })
}

pub fn grouped_dot(ragged: Ragged, operands: &[Literal], ty: &TensorType) -> Literal {
    let (factors, k, n) = (Factors::new([&operands[0], &operands[1]]), operands[0].ty.dims[2], ty.dims[2]);
    let offsets: Vec<i64> = operands[2].iter().map(|offset| offset.to_int() as i64).collect();
    let groups: Vec<_> = offsets[..offsets.len() - 1].windows(2).map(|ends| ends[0]..ends[1]).collect();
    let along_k: Vec<_> = (0..k).map(|place| (place, place * n)).collect();
    tabulate(ty, |_, point| match ragged {
        Ragged::Rows => match groups.iter().position(|rows| rows.contains(&point[1])) {
            Some(group) => factors.sum((point[1] * k, group as i64 * k * n + point[2]), &along_k, ty.dtype),
            None => Scalar::zero(ty.dtype),
        },
        Ragged::Sums => {
            let steps: Vec<_> = groups[point[0] as usize].clone().map(|row| (row * k, row * n)).collect();
            factors.sum((point[1], point[2]), &steps, ty.dtype)
        }
    })
}

pub fn convolution(convolution: &Convolution, input: &Literal, kernel: &Literal, ty: &TensorType) -> Literal {
    let last = ty.rank() - 1;
    let (channels, group_channels) = (input.ty.dims[last], kernel.ty.dims[last]);
    let sizes: Dims = convolution.window.iter().map(|along| along.size).collect();
    let image = input.ty.dims[1..].iter().product::<i64>();
    let filter = kernel.ty.dims[1..].iter().product::<i64>();
    let factors = Factors::new([input, kernel]);
    let mut steps = Vec::new();
    tabulate(ty, |_, point| {
        let output = point[last];
        if output == 0 {
            steps.clear();
            for_each_point(&sizes, |tap, place| {
                if let Some(pixel) = under_window(&convolution.window, &input.ty.dims[1..], &point[1..], place) {
                    steps.extend((0..group_channels).map(|c| (pixel * channels + c, tap * group_channels + c)));
                }
            });
        }
        let group = output / (ty.dims[last] / convolution.groups);
        factors.sum((point[0] * image + group * group_channels, output * filter), &steps, ty.dtype)
    })
}

/// Of a convolution of floats.
pub fn convolution_gradient(
    forward: &Convolution,
    of: ConvOperand,
    operands: [&Literal; 2],
    ty: &TensorType,
) -> Literal {
    let [input, kernel, output] =
        ConvOperand::forward_order(Some(of), [&operands[0].ty.dims, &operands[1].ty.dims, &ty.dims]);
    let last = ty.rank() - 1;
    let (image, filter) = (input[1..].iter().product::<i64>(), kernel[1..].iter().product::<i64>());
    let [first, second] = operands.map(|operand| operand.iter().map(Scalar::to_f64).collect::<Vec<_>>());
    let mut sums = vec![0.0; ty.elements() as usize];
    for_each_point(output, |in_output, point| {
        for_each_point(&kernel[1..last], |tap, place| {
            let Some(pixel) = under_window(&forward.window, &input[1..], &point[1..], place) else { return };
            let first_channel = point[last] / (output[last] / forward.groups) * kernel[last];
            for channel in 0..kernel[last] {
                let in_input = (point[0] * image + pixel * input[last] + first_channel + channel) as usize;
                let in_kernel = (point[last] * filter + tap * kernel[last] + channel) as usize;
                match of {
                    ConvOperand::Input => sums[in_input] += first[in_output as usize] * second[in_kernel],
                    ConvOperand::Kernel => sums[in_kernel] += first[in_input] * second[in_output as usize],
                }
            }
        });
    });
    tabulate(ty, |position, _| Scalar::from_f64(ty.dtype, sums[position as usize]))
}
