//! Multiplies quantised operands as they are stored, where the matrix units can: `(a * s) @ (b * t)` becomes
//! `(a @ b) * s * t`, for scales that are the same all along K.

use xlac_ir::graph::{Dot, Graph, Node, Op, Value};
use xlac_ir::index::{Coords, Expr, axes_of};
use xlac_ir::scalar::ScalarOp;
use xlac_ir::{DType, Target, TensorType};

use crate::analysis::storage::through_views;
use crate::rewrite::{one, rebuild_nested};

/// The most conversions and scales that are looked through.
const MAX_STEPS: usize = 6;

/// The element of a value that each element of a dot's operand reads.
type Element = (Value, Coords);

/// An operand as 8-bit numbers, which are multiplied or divided by some scales.
struct Quantized {
    numbers: Element,
    scales: Vec<(ScalarOp, Element)>,
}

pub fn hoist_scales(graph: &Graph, target: &Target) -> Graph {
    let rule = |out: &mut Graph, node: &Node, operands: &[Value]| {
        let (Op::Dot(dot), ty) = (&node.op, graph.ty(*node.results.first()?)) else { return None };
        let contracted = |side: usize| dot.contracting.iter().map(move |pair| [pair.0, pair.1][side]);
        let [left, right] = [0, 1].map(|side| Quantized::of(out, operands[side], &Vec::from_iter(contracted(side))));
        let factors = [left?, right?];
        let (dtype, k) =
            (out.dtype(factors[0].numbers.0), contracted(0).map(|dim| out.dims(operands[0])[dim]).product::<i64>());
        let (least, greatest) = dtype.integer_range();
        let can_overflow = dtype.is_integer() && i128::from(k) * greatest.max(-least).pow(2) > i32::MAX.into();
        let other = out.dtype(factors[1].numbers.0);
        let suits =
            dtype.multiplies_with(other) && target.multiplies(dtype) && target.multiplies(other) && !can_overflow;
        (suits && !dot.exact && ty.dtype.arithmetic() == DType::F32 && out.dtype(operands[0]) != dtype)
            .then(|| one(multiply(out, (&node.op, dot), operands, factors, ty)))
    };
    rebuild_nested(graph, |region| hoist_scales(region, target), rule)
}

impl Quantized {
    fn of(graph: &Graph, operand: Value, contracted: &[usize]) -> Option<Self> {
        let (mut element, mut scales) = ((operand, axes_of(graph.dims(operand))), Vec::new());
        for _ in 0..MAX_STEPS {
            let (value, coords) = through_views(graph, element.0, element.1);
            let (node, dtype) = (graph.definition(value), graph.dtype(value));
            if dtype.bits() == 8 {
                return Some(Self { numbers: (value, coords), scales });
            }
            let as_scale = |scale: Value| {
                let (scale, mut at) = through_views(graph, scale, coords.clone());
                if matches!(graph.definition(scale).op, Op::Splat(_)) {
                    at.fill(Expr::default());
                }
                at.iter().all(|place| contracted.iter().all(|&dim| !place.uses_axis(dim as u32))).then_some((scale, at))
            };
            let next = match (&node.op, &node.operands[..]) {
                _ if !dtype.is_float() || dtype.bits() < 16 => return None,
                (Op::Map(ScalarOp::Convert), &[source]) => source,
                (&Op::Map(op @ (ScalarOp::Mul | ScalarOp::Div)), &[first, second]) => {
                    let commuted = || Some((second, as_scale(first).filter(|_| op == ScalarOp::Mul)?));
                    let (scaled, scale) = as_scale(second).map(|scale| (first, scale)).or_else(commuted)?;
                    scales.push((op, scale));
                    scaled
                }
                _ => return None,
            };
            element = (next, coords);
        }
        None
    }
}

fn multiply(
    graph: &mut Graph,
    (op, dot): (&Op, &Dot),
    operands: &[Value],
    factors: [Quantized; 2],
    ty: &TensorType,
) -> Value {
    let dims = [0, 1].map(|side| graph.dims(operands[side]).to_vec());
    let numbers = [0, 1].map(|side| graph.view(factors[side].numbers.0, factors[side].numbers.1.clone(), &dims[side]));
    let sums = graph.push(
        op.clone(),
        &numbers,
        ty.with_dtype(if graph.dtype(numbers[0]).is_float() { DType::F32 } else { DType::I32 }),
    );
    let mut result = graph.convert(sums, DType::F32);
    let places = dot.operand_coords([dims[0].len(), dims[1].len()], &axes_of(&ty.dims), &[]);
    for (factor, place) in factors.iter().zip(places) {
        for (op, (scale, coords)) in &factor.scales {
            let scale = graph.view(*scale, coords.iter().map(|coordinate| coordinate.at(&place)).collect(), &ty.dims);
            let scale = graph.convert(scale, DType::F32);
            result = graph.map(*op, &[result, scale]);
        }
    }
    graph.convert(result, ty.dtype)
}
