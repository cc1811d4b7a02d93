//! Factorisations and solves of small real matrices, written out element by element. A batch of them is then
//! element-wise work, which fuses with its neighbours and can stay inside a loop's kernel.

mod jacobi;
mod triangular;

use xlac_ir::graph::{Graph, Value};
use xlac_ir::index::{Expr, axes_of};
use xlac_runtime::format::{LinAlg, Routine};

use self::triangular::{cholesky, lu, triangular_solve};
use super::builder::Builder;
use super::math::formula;
use crate::module::Op;

/// The code grows with the cube of the order, and several times as fast where rows change places.
const MAX_ORDER: i64 = 16;
const MAX_PIVOTED_ORDER: i64 = 6;
const MAX_JACOBI_ORDER: i64 = 4;

/// The results of `command` on real `operands`, if they are small and suit it. An SVD gives its vectors too.
pub fn write_out(builder: &mut Builder, op: Op, command: &LinAlg, operands: &[Value]) -> Option<Vec<Value>> {
    let graph = &mut builder.graph;
    let dims = graph.ty(operands[0]).dims.clone();
    let (batch, &[order, columns]) = dims.split_last_chunk()?;
    let dtype = graph.dtype(operands[0]);
    let suits = |&operand: &Value| graph.dtype(operand) == dtype && graph.ty(operand).elements() > 0;
    if order != columns || order > MAX_ORDER || !dtype.is_float() || !operands.iter().all(suits) {
        return None;
    }
    let row = [batch, &[1]].concat();
    Some(match command.routine() {
        Routine::Cholesky => {
            let elements = elements(graph, operands[0], &row, !command.lower);
            let factor = formula(graph, &elements, |a| cholesky(a, order as usize, command.lower));
            vec![join(graph, &factor, &dims)]
        }
        Routine::Lu if order <= MAX_PIVOTED_ORDER => {
            let elements = elements(graph, operands[0], &row, false);
            let all = formula(graph, &elements, |a| lu(a, order as usize));
            let (factors, indices) = all.split_at(elements.len());
            let lists = indices.chunks(order as usize);
            let lists: Vec<_> = lists.map(|list| join(graph, list, &dims[..row.len()])).collect();
            [vec![join(graph, factors, &dims)], lists].concat()
        }
        Routine::TriangularSolve => {
            let (same_batch, &[rows, columns]) = graph.dims(operands[1]).split_last_chunk()?;
            let fits = same_batch == batch && order == if command.left_side { rows } else { columns };
            vec![fits.then(|| triangular_solve(graph, command, operands[0], operands[1]))?]
        }
        Routine::Eigh if order <= MAX_JACOBI_ORDER => {
            let elements = elements(graph, operands[0], &row, !command.lower);
            let all = jacobi::eigh(builder, op, &elements, order as usize).ok()?;
            let (values, vectors) = all.split_at(order as usize);
            vec![join(&mut builder.graph, vectors, &dims), join(&mut builder.graph, values, &dims[..row.len()])]
        }
        Routine::Svd if order <= MAX_JACOBI_ORDER => {
            let elements = elements(graph, operands[0], &row, false);
            let (all, graph) = (jacobi::svd(builder, op, &elements, order as usize).ok()?, &mut builder.graph);
            let (values, vectors) = all.split_at(order as usize);
            let values = join(graph, values, &dims[..row.len()]);
            [values]
                .into_iter()
                .chain(vectors.chunks(elements.len()).map(|matrix| join(graph, matrix, &dims)))
                .collect()
        }
        _ => return None,
    })
}

/// The elements of each matrix, or of its transpose, row by row. Each is broadcast to `dims`, which start with the batch.
fn elements(graph: &mut Graph, matrices: Value, dims: &[i64], transposed: bool) -> Vec<Value> {
    let rank = graph.ty(matrices).rank();
    let order = graph.dims(matrices)[rank - 1];
    let element = |number: i64| {
        let (row, column) = (Expr::from(number / order), Expr::from(number % order));
        let place = if transposed { [column, row] } else { [row, column] };
        graph.view(matrices, [&axes_of(dims)[..rank - 2], &place].concat(), dims)
    };
    (0..order * order).map(element).collect()
}

fn join(graph: &mut Graph, elements: &[Value], dims: &[i64]) -> Value {
    let list = graph.concatenate(elements, graph.ty(elements[0]).rank() - 1);
    graph.reshape(list, dims)
}
