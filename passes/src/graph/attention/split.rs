//! Few rows with many columns, as in decoding, would leave most of a GPU idle. Their columns are cut into parts, which
//! become one more batch axis, and ordinary operations merge the parts' results.

use std::sync::Arc;

use xlac_ir::attention::{Attention, Element, Term};
use xlac_ir::graph::{Graph, Op, Value, Values};
use xlac_ir::index::{Expr, axes_of};
use xlac_ir::scalar::{Comparison, Scalar, ScalarFn, ScalarInst, ScalarOp};
use xlac_ir::{DType, Target, TensorType};

use super::Finder;

/// The rows of one block.
const FEW_ROWS: i64 = 128;
/// Fewer columns take less time than merging their parts would.
const MIN_COLUMNS: i64 = 256;
/// The columns of one step.
const SHORTEST_PART: i64 = 64;
/// There are more parts only if they would otherwise be long.
const MAX_PARTS: i64 = 16;
const LONG_PART: i64 = 1024;

/// How many parts a forward pass is best cut into.
pub fn count(extents: &[i64], target: &Target) -> i64 {
    let [batch @ .., rows, columns] = extents else { return 1 };
    if !target.has_threads() || *rows > FEW_ROWS || *columns < MIN_COLUMNS {
        return 1;
    }
    let most = (2 * i64::from(target.cores) / batch.iter().product::<i64>()).min(columns / SHORTEST_PART);
    let most = most.min(MAX_PARTS.max(columns / LONG_PART));
    (1..=most).rfind(|count| columns % count == 0).unwrap_or(1)
}

/// The same work with a first axis of `count` parts, which each result has too. A part may be wholly masked.
fn in_parts(mut attention: Attention, count: i64, types: &[TensorType]) -> Attention {
    let column = attention.column_axis();
    attention.extents[column] /= count;
    attention.extents.insert(0, count);
    let mut coords = axes_of(&attention.extents);
    let part = coords.remove(0);
    coords[column] = coords[column].clone() + part.clone() * attention.extents[column + 1];
    let moved = |element: &mut Element| element.offset = element.offset.at(&coords);

    attention.products.iter_mut().flatten().for_each(|vectors| moved(&mut vectors.start));
    for (term, _) in &mut attention.formula.terms {
        match term {
            Term::Index(expr) => *expr = expr.at(&coords),
            Term::Load(element) => moved(element),
            _ => {}
        }
    }
    let mut results = Vec::new();
    for output in &mut attention.outputs {
        moved(&mut output.values.start);
        results.push(&mut output.result.start);
    }
    if let Some(softmax) = &mut attention.softmax {
        softmax.zero_if_empty = true;
        results.extend([&mut softmax.maximum, &mut softmax.sum]);
    }
    for (result, ty) in results.into_iter().zip(types) {
        result.offset = result.offset.at(&coords) + part.clone() * ty.elements();
    }
    attention
}

impl Finder<'_> {
    /// Adds a forward pass without a mask, in `count` parts. Gives its output, maxima and sums, of these `types`.
    /// Dimension `i` of the output is axis `order[i]`.
    pub fn add_in_parts(
        &mut self,
        (attention, count): (Attention, i64),
        operands: &[Value],
        types: &[TensorType],
        order: &[usize],
    ) -> Option<Values> {
        let softmax = attention.softmax.clone()?;
        let partial = |ty: &TensorType| TensorType::new(DType::F32, &[&[count], &ty.dims[..]].concat());
        let op = Op::Attention(Arc::new(in_parts(attention, count, types)));
        let [outputs, maxima, sums] = self.graph.add(op, operands, types.iter().map(partial))[..] else { return None };

        // Each element of the output merges the statistics for itself, so that one kernel does it all.
        let dims = self.graph.ty(outputs).dims.clone();
        let (axes, mut coords) = (axes_of(&dims), vec![Expr::default(); order.len() + 1]);
        order.iter().zip(&axes[1..]).for_each(|(&axis, coordinate)| coords[axis] = coordinate.clone());
        let position = axes[0].clone() * types[1].elements() + softmax.sum.offset.at(&coords);
        let [own_maxima, own_sums] = [maxima, sums].map(|statistic| self.gathered(statistic, &position, &dims));
        let graph = &mut self.graph;
        let weighted = graph.map(ScalarOp::Mul, &[outputs, own_sums]);
        let merged = merge(graph, &[own_maxima, own_sums, weighted]);
        let output = graph.map(ScalarOp::Div, &[merged[2], merged[1]]);

        let statistics = merge(graph, &[maxima, sums]);
        let [output, sum] = [(merged[0], output), (statistics[0], statistics[1])].map(|(maximum, value)| {
            let fill = if softmax.zero_if_empty { 0.0 } else { f64::NAN };
            let [lowest, fill] = [f64::NEG_INFINITY, fill].map(|number| graph.splat_like(number, maximum));
            let empty = graph.map(ScalarOp::Compare(Comparison::Eq), &[maximum, lowest]);
            graph.map(ScalarOp::Select, &[empty, fill, value])
        });
        Some([graph.convert(output, types[0].dtype), statistics[0], sum][..].into())
    }
}

/// Along the first dimension: the greatest of `inputs[0]`, and the sums of the others, each of whose elements is
/// weighted by the exponential of how far its maximum lies below that.
fn merge(graph: &mut Graph, inputs: &[Value]) -> Values {
    let (count, mut body) = (inputs.len() as u32, Vec::new());
    let mut push = |inst| {
        body.push(inst);
        2 * count + body.len() as u32 - 1
    };
    let map = |op, operands: &[u32]| ScalarInst::Map { op, operands: operands.into(), dtype: DType::F32 };
    let maximum = push(map(ScalarOp::Max, &[0, count]));
    let least_finite = push(ScalarInst::Constant(Scalar::from_f64(DType::F32, f32::MIN.into())));
    let base = push(map(ScalarOp::Max, &[maximum, least_finite]));
    let [first, second] = [0, count].map(|own| {
        let fall = push(map(ScalarOp::Sub, &[own, base]));
        push(map(ScalarOp::Exp, &[fall]))
    });
    let sum = |slot| {
        let scaled = push(map(ScalarOp::Mul, &[slot, first]));
        push(map(ScalarOp::Fma, &[count + slot, second, scaled]))
    };
    let results = [maximum].into_iter().chain((1..count).map(sum)).collect();
    let combiner = ScalarFn { parameters: vec![DType::F32; 2 * inputs.len()], body, results };
    let init = |slot| graph.splat(if slot == 0 { Scalar::lowest(DType::F32) } else { Scalar::zero(DType::F32) }, &[]);
    let inits: Values = (0..count).map(init).collect();
    graph.reduce(inputs, &inits, &[0], Arc::new(combiner))
}
