//! Describes dots and convolutions as the runtime's libraries take them.

use xlac_ir::graph::{Activation, ConvOperand, Convolution, Dot, Op};
use xlac_passes::plan::Operand;
use xlac_runtime::format::{self, Command, ConvolutionKind, ElementType, Matrix, Shape, Slice, StridedTensor};

/// Each operand, and last the result.
type Tensors<'a> = [(&'a Operand, Slice)];

/// cuBLASLt's advice for Hopper is 32 MiB. A small problem cannot use that much.
const MAX_WORKSPACE: i64 = 32 << 20;
const MIN_WORKSPACE: i64 = 1 << 20;

/// A matmul with so many results fills a GPU without split-K. Given a workspace, cuBLASLt would hand out its tiles by a counter
/// there, and clearing that first takes 6 µs.
const FILLING_RESULT: i64 = 4 << 20;

pub fn workspace_bytes(op: &Op, operands: &[Operand], results: &[Operand]) -> i64 {
    let bytes = operands.iter().chain(results).map(|operand| operand.ty.bytes()).sum::<i64>();
    match op {
        Op::External(call) => call.workspace_bytes,
        Op::Collective(_) | Op::Transfer(_) => 0,
        _ if matches!(op.split_epilogue().0, Op::Dot(_)) && results[0].ty.elements() >= FILLING_RESULT => 0,
        _ => bytes.clamp(MIN_WORKSPACE, MAX_WORKSPACE),
    }
}

pub fn command(op: &Op, tensors: &Tensors, workspace: Slice, tf32: bool) -> Command {
    let (contraction, epilogue) = op.split_epilogue();
    let slices: Vec<_> = tensors[2..tensors.len() - 1].iter().map(|tensor| tensor.1).collect();
    let (addend, bias) = epilogue.operands(&slices);
    let activation = match epilogue.activation {
        None => format::Activation::None,
        Some(Activation::Relu) => format::Activation::Relu,
        Some(Activation::Gelu) => format::Activation::Gelu,
    }
    .into();
    match contraction {
        Op::Dot(dot) => {
            let (plain, tf32) = (matmul(dot, tensors), tf32 && !dot.exact);
            let addend = addend.map(|slice| Matrix { slice, ..plain.result });
            format::Matmul { workspace, tf32, addend, bias, activation, ..plain }.into()
        }
        Op::Convolution(windows) => {
            let tf32 = tf32 && !windows.exact;
            format::Convolution { workspace, tf32, addend, bias, activation, ..convolution(windows, None, tensors) }
                .into()
        }
        Op::ConvolutionGradient(forward, factor) => {
            let tf32 = tf32 && !forward.exact;
            format::Convolution { workspace, tf32, ..convolution(forward, Some(*factor), tensors) }.into()
        }
        _ => unreachable!("no library computes {}", op.name()),
    }
}

fn element_type(operand: &Operand) -> ElementType {
    ElementType::from_name(operand.ty.dtype.name()).unwrap_or_default()
}

fn matmul(dot: &Dot, tensors: &Tensors) -> format::Matmul {
    let matrix = |(operand, slice): (&Operand, Slice), rows: usize| Matrix {
        slice,
        element: element_type(operand).into(),
        batch_stride: operand.strides[0] as u64,
        row_stride: operand.strides[rows] as u64,
        column_stride: operand.strides[3 - rows] as u64,
    };
    let ((left, right), result) = (dot.contracting[0], tensors[tensors.len() - 1]);
    let [batch, m, n] = [0, 1, 2].map(|dim| result.0.ty.dims[dim] as u64);
    let k = tensors[0].0.ty.dims[left] as u64;
    format::Matmul {
        batch,
        m,
        n,
        k,
        lhs: matrix(tensors[0], 3 - left),
        rhs: matrix(tensors[1], right),
        result: matrix(result, 1),
        ..Default::default()
    }
}

fn convolution(convolution: &Convolution, gradient: Option<ConvOperand>, tensors: &Tensors) -> format::Convolution {
    // The graph has the channels last, and the library names them second.
    let tensor = |(operand, slice): (&Operand, Slice)| {
        let [mut dims, mut strides] = [&operand.ty.dims, &operand.strides].map(|all| all.to_vec());
        dims[1..].rotate_right(1);
        strides[1..].rotate_right(1);
        StridedTensor { slice, shape: Shape::new(element_type(operand), dims), strides }
    };
    let each = |field: fn(&xlac_ir::graph::Window) -> i64| convolution.window.iter().map(field).collect();
    let kind = match gradient {
        None => ConvolutionKind::Forward,
        Some(ConvOperand::Input) => ConvolutionKind::BackwardData,
        Some(ConvOperand::Kernel) => ConvolutionKind::BackwardFilter,
    };
    let [input, filter, output] =
        ConvOperand::forward_order(gradient, [0, 1, tensors.len() - 1].map(|at| tensor(tensors[at])));
    format::Convolution {
        kind: kind.into(),
        input,
        filter,
        output,
        groups: convolution.groups,
        padding_low: each(|window| window.padding.0),
        padding_high: each(|window| window.padding.1),
        strides: each(|window| window.stride),
        dilations: each(|window| window.window_dilation),
        ..Default::default()
    }
}
