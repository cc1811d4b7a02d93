//! A convolution of a dilated input, such as a transposed one or the gradient of a strided one, without its zeros.
//!
//! The positions that leave one remainder by the dilation are a *phase*. They all meet real elements at the same few
//! places of the window, so each phase is a small ordinary convolution, and the phases are the batch of one dot.

use xlac_ir::graph::{Convolution, Dot, Graph, Value};
use xlac_ir::index::{Expr, Guard, IndexMap, axes_of};
use xlac_ir::scalar::Scalar;
use xlac_ir::{Dims, Target, TensorType};

use super::dot;

pub fn applies(graph: &Graph, convolution: &Convolution, operands: [Value; 2]) -> bool {
    let windows = &convolution.window;
    convolution.groups == 1
        && operands.iter().all(|&operand| graph.ty(operand).elements() > 0)
        && windows.iter().any(|window| window.base_dilation > 1)
        && windows.iter().all(|window| window.stride == 1 && window.window_dilation == 1)
}

pub fn as_dot(
    graph: &mut Graph,
    convolution: &Convolution,
    [input, kernel]: [Value; 2],
    channels_first: bool,
    ty: &TensorType,
    target: &Target,
) -> Value {
    let (windows, rank) = (&convolution.window, ty.rank());
    let (spatial, input_dims) = (windows.len(), graph.ty(input).dims.clone());
    let phases: Dims = windows.iter().map(|window| window.base_dilation).collect();
    let per_phase = |extents: &[i64]| -> Dims {
        extents.iter().zip(&phases).map(|(extent, count)| (extent + count - 1) / count).collect()
    };
    let (positions, taps) = (per_phase(&ty.dims[1..]), per_phase(&graph.dims(kernel)[1..]));
    let summed = [&taps[..], &input_dims[rank - 1..]].concat();

    // Both factors are `[phase.., free.., tap.., channel]`. `locate` places a tap, given its place in the window.
    let mut factor = |source: Value, free: &[i64], locate: &dyn Fn(usize, &[Expr], Expr) -> Expr| {
        let dims = [&phases[..], free, &summed].concat();
        let axes = axes_of(&dims);
        let mut map = IndexMap::new(vec![axes[spatial].clone()]);
        for (dim, window) in windows.iter().enumerate() {
            let first = (-axes[dim].clone() + window.padding.0).modulo(phases[dim]);
            let place = first + axes[spatial + free.len() + dim].clone() * phases[dim];
            let coord = locate(dim, &axes, place.clone());
            map.guard = map
                .guard
                .and(&Guard::within(&place, window.size))
                .and(&Guard::within(&coord, graph.dims(source)[1 + dim]));
            map.coords.push(coord);
        }
        map.coords.push(axes[dims.len() - 1].clone());
        let zero = graph.splat(Scalar::zero(graph.dtype(source)), &dims);
        graph.guarded_view(source, map, &[], zero)
    };
    let patches = factor(input, &[&ty.dims[..1], &positions].concat(), &|dim, axes, _| {
        let first = (axes[dim].clone() - windows[dim].padding.0 + (phases[dim] - 1)).floor_div(phases[dim]);
        first + axes[spatial + 1 + dim].clone() + axes[2 * spatial + 1 + dim].clone()
    });
    let filters = factor(kernel, &ty.dims[rank - 1..], &|_, _, place| place);

    let pairs = (0..=spatial).map(|place| (2 * spatial + 1 + place, spatial + 1 + place));
    let pairs = pairs.map(|(patch, filter)| if channels_first { (filter, patch) } else { (patch, filter) });
    let matmul = Dot::new((0..spatial).map(|dim| (dim, dim)).collect(), pairs.collect(), convolution.exact);
    let result = dot::expand(
        graph,
        &matmul,
        if channels_first { [filters, patches] } else { [patches, filters] },
        ty.dtype,
        target,
    );

    let axes = axes_of(&ty.dims);
    let each =
        |part: fn(&Expr, i64) -> Expr| axes[1..].iter().zip(&phases).map(move |(axis, &count)| part(axis, count));
    let mut coords: Vec<Expr> = each(Expr::modulo).chain([axes[0].clone()]).chain(each(Expr::floor_div)).collect();
    coords.insert(if channels_first { spatial } else { coords.len() }, axes[rank - 1].clone());
    graph.view(result, coords, &ty.dims)
}
