//! Puts a convolution in the form that a library is fast at, or else makes it an implicit GEMM: a dot of patches.

use std::sync::Arc;

use xlac_ir::accuracy::SERIAL_TERMS;
use xlac_ir::graph::{ConvOperand, Convolution, Dot, Graph, Op, Value, Window};
use xlac_ir::index::{Expr, axes_of};
use xlac_ir::scalar::Scalar;
use xlac_ir::{DType, Dims, Target, TensorType};

use super::dot;
use super::phases;
use crate::analysis::library::{is_thin, split_length, takes_convolution};
use crate::analysis::storage::fastest_dim;

/// Tensor cores are fed at full rate only from channels that fill a multiple of this many bytes.
const CHANNEL_ALIGNMENT: i64 = 16;

/// From this many multiplications on, aligned channels repay copying an operand.
const WORTH_PADDING: i64 = 1 << 22;

/// How many times larger than its output the patches of a stem may be.
const MAX_PATCH_GROWTH: i64 = 3;

/// The most channels that a window is folded into.
const MAX_FOLDED: i64 = 64;

pub fn expand(
    graph: &mut Graph,
    convolution: &Convolution,
    operands: [Value; 2],
    ty: &TensorType,
    target: &Target,
    tf32: bool,
) -> Value {
    let is_disjoint =
        convolution.window.iter().zip(spatial(&ty.dims)).all(|(window, &count)| is_disjoint(window, count));
    let is_a_matmul =
        convolution.groups == 1 && is_disjoint || is_stem(convolution, graph.dims(operands[1]), ty, target);
    // The library cannot be made to split a long sum, as a matmul can. With TF32 the operands' rounding outweighs that.
    let (kernel, outputs) = (graph.ty(operands[1]), ty.dims[ty.rank() - 1].max(1));
    let sizes = [ty.elements() / outputs, outputs / convolution.groups, kernel.elements() / outputs];
    let is_long = ty.dtype == DType::F32 && (convolution.exact || !tf32) && split_length(sizes, SERIAL_TERMS).is_some();
    if is_a_matmul || is_long || !takes_convolution(target, convolution, graph.ty(operands[1]), ty) {
        return as_dot(graph, convolution, operands, ty, target);
    }
    as_kernel_gradient(graph, convolution, operands, ty, target)
        .or_else(|| as_input_gradient(graph, convolution, operands, ty))
        .unwrap_or_else(|| as_forward(graph, convolution, operands, ty))
}

/// Whether so many `positions` of a window cover each element at most once, so that the patches are no larger than the input.
fn is_disjoint(window: &Window, positions: i64) -> bool {
    let interleave = (positions - 1) * window.stride < window.window_dilation;
    positions == 1 || window.base_dilation == 1 && (reach(window) < window.stride || interleave)
}

/// Whether it takes so few channels, as an image has, that a library is slow at it, and its patches are not much larger than
/// its `output`. It is then a matmul of those, whose epilogue is generated.
fn is_stem(forward: &Convolution, kernel: &[i64], output: &TensorType, target: &Target) -> bool {
    (target.tile_pipelines && repays_padding(forward, kernel, output))
        && forward.window.iter().all(|window| window.base_dilation == 1)
        && kernel[kernel.len() - 1] * output.dtype.bytes() < CHANNEL_ALIGNMENT
        && kernel[1..].iter().product::<i64>() <= MAX_PATCH_GROWTH * kernel[0]
        && pixels(kernel) <= pixels(&output.dims)
}

fn spatial(dims: &[i64]) -> &[i64] {
    &dims[1..dims.len() - 1]
}

fn pixels(dims: &[i64]) -> i64 {
    spatial(dims).iter().product()
}

fn as_dot(
    graph: &mut Graph,
    convolution: &Convolution,
    [input, kernel]: [Value; 2],
    ty: &TensorType,
    target: &Target,
) -> Value {
    // Without a library to please, the result keeps channels where the program had them.
    let is_generated = !target.matrix_library || is_thin(convolution, graph.ty(kernel));
    let channels_first = is_generated && fastest_dim(graph, input).is_some_and(|dim| dim != ty.rank() - 1);
    if !target.matrix_library && phases::applies(graph, convolution, [input, kernel]) {
        return phases::as_dot(graph, convolution, [input, kernel], channels_first, ty, target);
    }
    let (rank, spatial, kernel_dims) = (ty.rank(), convolution.window.len(), graph.ty(kernel).dims.clone());
    let (groups, outputs) = (convolution.groups, kernel_dims[0] / convolution.groups);
    let patches = patches(graph, convolution, input, &ty.dims);
    let filters = graph.reshape(kernel, &[&[groups, outputs], &kernel_dims[1..]].concat());

    let pairs =
        (0..=spatial).map(|place| if channels_first { (2 + place, rank + place) } else { (rank + place, 2 + place) });
    let matmul = Dot::new(vec![(0, 0)], pairs.collect(), convolution.exact);
    let result = dot::expand(
        graph,
        &matmul,
        if channels_first { [filters, patches] } else { [patches, filters] },
        ty.dtype,
        target,
    );
    let mut coords = axes_of(&ty.dims);
    let feature = coords.remove(rank - 1);
    coords.insert(if channels_first { 0 } else { rank - 1 }, feature.modulo(outputs));
    coords.insert(0, feature.floor_div(outputs));
    graph.view(result, coords, &ty.dims)
}

/// What each element of an `output` reads, as `[group, batch, position.., place in the window.., channel]`.
fn patches(graph: &mut Graph, convolution: &Convolution, input: Value, output: &[i64]) -> Value {
    let (rank, groups, zero) = (output.len(), convolution.groups, graph.splat(Scalar::zero(graph.dtype(input)), &[]));
    let window: Vec<_> = [Window::UNIT].iter().chain(&convolution.window).chain([&Window::UNIT]).copied().collect();
    let (windows, channels) = (graph.windows(input, zero, &window), graph.dims(input)[rank - 1] / groups);
    let sizes = convolution.window.iter().map(|window| window.size);
    let dims: Dims = [groups].iter().chain(&output[..rank - 1]).copied().chain(sizes).chain([channels]).collect();
    let (axes, zero) = (axes_of(&dims), Expr::default());
    let channel = axes[0].clone() * channels + axes[dims.len() - 1].clone();
    let coords = [&axes[1..rank], &[channel, zero.clone()], &axes[rank..dims.len() - 1], &[zero]].concat();
    graph.view(windows, coords, &dims)
}

/// Libraries take neither a dilated input nor negative padding, so a view applies those first.
fn as_forward(graph: &mut Graph, convolution: &Convolution, [input, kernel]: [Value; 2], ty: &TensorType) -> Value {
    let mut convolution = convolution.clone();
    let mut padding = vec![(0, 0, 0); ty.rank()];
    for (window, padding) in convolution.window.iter_mut().zip(&mut padding[1..]) {
        if window.base_dilation > 1 || !has_ordinary_padding(window) {
            *padding = (window.padding.0, window.padding.1, window.base_dilation - 1);
            (window.padding, window.base_dilation) = ((0, 0), 1);
        }
    }
    let mut operands = [pad_with_zeros(graph, input, &padding), kernel];
    let (channels, across) = (graph.dims(kernel)[ty.rank() - 1], convolution.window[convolution.window.len() - 1].size);
    let is_narrow = channels * ty.dtype.bytes() < CHANNEL_ALIGNMENT && across > 1 && channels * across <= MAX_FOLDED;
    if is_narrow && convolution.window.len() > 1 && repays_padding(&convolution, graph.dims(kernel), ty) {
        operands = fold_into_channels(graph, &mut convolution, operands);
    }
    library_call(graph, convolution, None, operands, ty)
}

/// Makes channels of the window's last dimension, which feeds tensor cores better than padding an RGB image's three.
fn fold_into_channels(graph: &mut Graph, convolution: &mut Convolution, [input, kernel]: [Value; 2]) -> [Value; 2] {
    let (rank, last) = (graph.ty(input).rank(), convolution.window.len() - 1);
    let mut window = vec![Window::UNIT; rank];
    std::mem::swap(&mut window[rank - 2], &mut convolution.window[last]);
    let zero = graph.splat(Scalar::zero(graph.dtype(input)), &[]);
    let windows = graph.windows(input, zero, &window);
    // The places in the window come before the channels, as they do in the kernel.
    let order = Vec::from_iter((0..rank - 1).chain(rank..2 * rank).chain([rank - 1]));
    let windows = graph.transpose(windows, &order);
    let channels = window[rank - 2].size * graph.dims(input)[rank - 1];
    let input = graph.reshape(windows, &[&graph.dims(windows)[..rank - 1], &[channels]].concat());
    let kernel = graph.reshape(kernel, &[&graph.dims(kernel)[..rank - 2], &[1, channels]].concat());
    let mut padding = vec![(0, 0, 0); rank];
    padding[rank - 1].1 = (channels as u64).next_power_of_two() as i64 - channels;
    [input, kernel].map(|operand| pad_with_zeros(graph, operand, &padding))
}

/// Whether a convolution with such a `kernel` and `output` is worth copying its operands to suit tensor cores.
fn repays_padding(forward: &Convolution, kernel: &[i64], output: &TensorType) -> bool {
    let work = kernel[1..].iter().fold(output.elements(), |work, &extent| work.saturating_mul(extent));
    let has_tensor_cores = output.dtype.bytes() == 2 || output.dtype.bytes() == 4 && !forward.exact;
    forward.groups == 1 && has_tensor_cores && work >= WORTH_PADDING
}

/// Autodiff writes a kernel's gradient as a convolution with the batch for channels, and a window as large as an image.
fn as_kernel_gradient(
    graph: &mut Graph,
    convolution: &Convolution,
    [input, kernel]: [Value; 2],
    ty: &TensorType,
    target: &Target,
) -> Option<Value> {
    let undilated = convolution.window.iter().all(|window| window.base_dilation == 1);
    if !undilated || pixels(graph.dims(kernel)) <= pixels(&ty.dims) {
        return None;
    }
    let windows = convolution.window.iter().zip(spatial(&ty.dims)).map(|(window, &size)| Window {
        size,
        stride: window.window_dilation,
        window_dilation: window.stride,
        ..*window
    });
    let forward = forward_of(convolution, windows, graph.dims(input), graph.dims(kernel))?;
    let operands = [exchange_ends(graph, input, 1, convolution.groups), exchange_ends(graph, kernel, 1, 1)];
    let mut stored = ty.clone();
    stored.dims.swap(0, ty.rank() - 1);
    let output = graph.ty(operands[1]).clone();
    let gradient = if is_stem(&forward, &stored.dims, &output, target) {
        // These are the patches of the convolution itself.
        let (patches, rank) = (patches(graph, &forward, operands[0], &output.dims), ty.rank());
        let matmul = Dot::new(Vec::new(), (0..rank - 1).map(|dim| (dim, dim + 1)).collect(), forward.exact);
        let sums = dot::expand(graph, &matmul, [operands[1], patches], ty.dtype, target);
        graph.reshape(sums, &stored.dims)
    } else {
        library_call(graph, forward, Some(ConvOperand::Kernel), operands, &stored)
    };
    Some(exchange_ends(graph, gradient, 1, 1))
}

/// A dilated input is mostly zeros, which the gradient of the matching strided convolution skips.
fn as_input_gradient(
    graph: &mut Graph,
    convolution: &Convolution,
    [input, kernel]: [Value; 2],
    ty: &TensorType,
) -> Option<Value> {
    let all = &convolution.window;
    if all.iter().all(|window| window.base_dilation == 1) || all.iter().any(|window| window.stride > 1) {
        return None;
    }
    let windows = all.iter().map(|window| Window {
        stride: window.base_dilation,
        base_dilation: 1,
        padding: (reach(window) - window.padding.0, 0),
        ..*window
    });
    let forward = forward_of(convolution, windows, &ty.dims, graph.dims(input))?;
    let reversed = graph.reverse(kernel, &Vec::from_iter(1..ty.rank() - 1));
    let kernel = exchange_ends(graph, reversed, convolution.groups, 1);
    Some(library_call(graph, forward, Some(ConvOperand::Input), [input, kernel], ty))
}

/// The convolution with these `windows` that takes `input` to `output`, if padding their far ends gives one.
fn forward_of(
    gradient: &Convolution,
    windows: impl Iterator<Item = Window>,
    input: &[i64],
    output: &[i64],
) -> Option<Convolution> {
    let fit = |(mut window, (&extent, &positions)): (Window, (&i64, &i64))| {
        let needed = (positions - 1) * window.stride + reach(&window) + 1;
        window.padding.1 = (needed - extent - window.padding.0).max(0);
        (has_ordinary_padding(&window) && window.positions(extent) == positions).then_some(window)
    };
    let window = windows.zip(spatial(input).iter().zip(spatial(output))).map(fit).collect::<Option<_>>()?;
    Some(Convolution { window, ..*gradient })
}

/// How far the last place of a window lies from the first.
fn reach(window: &Window) -> i64 {
    (window.size - 1) * window.window_dilation
}

fn has_ordinary_padding(window: &Window) -> bool {
    <[i64; 2]>::from(window.padding).iter().all(|padding| (0..=reach(window)).contains(padding))
}

/// Exchanges the first and the last dimension, but for so many groups of each, which stay outermost where they are:
/// `[first * a, .., last * b]` becomes `[first * b, .., last * a]`.
fn exchange_ends(graph: &mut Graph, value: Value, first: i64, last: i64) -> Value {
    let mut dims = graph.dims(value).to_vec();
    let end = dims.len() - 1;
    let (a, b) = (dims[0] / first, dims[end] / last);
    (dims[0], dims[end]) = (first * b, last * a);
    let mut coords = axes_of(&dims);
    let (slow, fast) = (coords[0].clone(), coords[end].clone());
    (coords[0], coords[end]) = (slow.floor_div(b) * a + fast.modulo(a), fast.floor_div(a) * b + slow.modulo(b));
    graph.view(value, coords, &dims)
}

fn pad_with_zeros(graph: &mut Graph, value: Value, padding: &[(i64, i64, i64)]) -> Value {
    if padding.iter().all(|&padding| padding == (0, 0, 0)) {
        return value;
    }
    let zero = graph.splat(Scalar::zero(graph.dtype(value)), &[]);
    graph.pad(value, zero, padding)
}

/// The `forward` convolution or a `gradient` of it, on channels that are padded to suit tensor cores.
fn library_call(
    graph: &mut Graph,
    forward: Convolution,
    gradient: Option<ConvOperand>,
    operands: [Value; 2],
    ty: &TensorType,
) -> Value {
    let tensors = [graph.dims(operands[0]), graph.dims(operands[1]), &ty.dims];
    let [_, kernel, output] = ConvOperand::forward_order(gradient, tensors);
    let pays = repays_padding(&forward, kernel, &TensorType::new(ty.dtype, output));
    let multiple = if pays { CHANNEL_ALIGNMENT / ty.dtype.bytes() } else { 1 };

    // Every tensor has channels last, and a kernel has those of the output first as well.
    let kernel_place = if gradient == Some(ConvOperand::Kernel) { 2 } else { 1 };
    let [first, second, result] = [0, 1, 2].map(|place| {
        let mut dims = Dims::from(tensors[place]);
        for dim in [ty.rank() - 1].into_iter().chain((place == kernel_place).then_some(0)) {
            dims[dim] = (dims[dim] + multiple - 1) / multiple * multiple;
        }
        dims
    });
    let operands = [(operands[0], first), (operands[1], second)].map(|(operand, padded)| {
        let padding: Vec<_> = padded.iter().zip(graph.dims(operand)).map(|(new, old)| (0, new - old, 0)).collect();
        pad_with_zeros(graph, operand, &padding)
    });
    let op = match gradient {
        None => Op::Convolution(Arc::new(forward)),
        Some(factor) => Op::ConvolutionGradient(Arc::new(forward), factor),
    };
    let padded = graph.push(op, &operands, TensorType::new(ty.dtype, &result));
    graph.slice(padded, &vec![0; ty.rank()], &vec![1; ty.rank()], &ty.dims)
}
