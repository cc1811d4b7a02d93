//! Factorisations and solves of small real matrices as ordinary operations, which fuse with their neighbours and can stay inside a
//! loop's kernel. The smallest are written out element by element, and the others are loops.

mod jacobi;
mod lines;
mod loops;
pub mod rounds;
mod unrolled;

use xlac_ir::graph::{Graph, Value};
use xlac_ir::index::{Expr, axes_of};
use xlac_runtime::format::{LinAlg, Routine, Transpose};

use self::lines::{Lines, Side};
use self::loops::Loops;
use self::unrolled::{cholesky, lu, triangular_solve};
use super::builder::Builder;
use super::math::formula;
use crate::module::Op;

/// The code grows with the cube of the order.
const MAX_UNROLLED_ORDER: i64 = 6;
const MAX_JACOBI_ORDER: i64 = 4;

/// That of a triangular solve grows with the square. It is the fastest for so many right-hand sides, or so many matrices.
const MAX_UNROLLED_SOLVE: i64 = 16;
const MANY_COLUMNS: i64 = 64;
const MANY_MATRICES: i64 = 8192;

/// A loop has at most so many steps, and matrices that fit on the chip.
const MAX_STEPS: i64 = 64;
const MAX_ELEMENTS: i64 = 8192;

/// The results of `command` on real `operands`, if they are small and suit it. An SVD gives its vectors too.
pub fn write_out(builder: &mut Builder, op: Op, command: &LinAlg, operands: &[Value]) -> Option<Vec<Value>> {
    let graph = &builder.graph;
    let (batch, _) = graph.dims(operands[0]).split_last_chunk::<2>()?;
    let dtype = graph.dtype(operands[0]);
    let suits = |&operand: &Value| {
        graph.dtype(operand) == dtype && graph.ty(operand).elements() > 0 && graph.dims(operand).starts_with(batch)
    };
    if !dtype.is_float() || !operands.iter().all(suits) {
        return None;
    }
    let shape = |&operand: &Value| graph.dims(operand)[batch.len()..].to_vec();
    let shapes: Vec<_> = operands.iter().map(shape).collect();
    let shapes: Vec<_> = shapes.iter().map(Vec::as_slice).collect();
    let sides = |rows, columns| if command.left_side { (rows, columns) } else { (columns, rows) };
    let (steps, is_unrolled) = match (command.routine(), &shapes[..]) {
        (Routine::Eigh | Routine::Svd, &[&[n, m]]) if n == m && n <= MAX_JACOBI_ORDER => (n, true),
        (Routine::Cholesky, &[&[n, m]]) if n == m => (n, n <= MAX_UNROLLED_ORDER),
        (Routine::Lu, &[&[n, m]]) => (n.min(m), n == m && n <= MAX_UNROLLED_ORDER),
        (Routine::Qr, &[&[n, m]]) => (n.min(m), false),
        (Routine::TriangularSolve, &[&[n, m], &[rows, columns]]) if n == m && n == sides(rows, columns).0 => {
            let are_many = sides(rows, columns).1 >= MANY_COLUMNS || batch.iter().product::<i64>() >= MANY_MATRICES;
            (n, n <= MAX_UNROLLED_ORDER || n <= MAX_UNROLLED_SOLVE && are_many)
        }
        (Routine::HouseholderProduct, &[&[n, m], &[steps]]) if steps <= m && m <= n => (steps, false),
        (Routine::HouseholderMultiply, &[&[n, m], &[steps], &[rows, columns]])
            if steps <= n.min(m) && n == sides(rows, columns).0 =>
        {
            (steps, false)
        }
        _ => return None,
    };
    if is_unrolled {
        return by_elements(builder, op, command, operands);
    }
    let fits = shapes.iter().all(|shape| shape.iter().product::<i64>() <= MAX_ELEMENTS);
    (fits && steps <= MAX_STEPS).then(|| by_loops(Loops { builder, op }, command, operands))?
}

fn by_elements(builder: &mut Builder, op: Op, command: &LinAlg, operands: &[Value]) -> Option<Vec<Value>> {
    let graph = &mut builder.graph;
    let dims = graph.ty(operands[0]).dims.clone();
    let (row, order) = ([&dims[..dims.len() - 2], &[1]].concat(), dims[dims.len() - 1] as usize);
    let reads_upper = matches!(command.routine(), Routine::Cholesky | Routine::Eigh) && !command.lower;
    let elements = elements(graph, operands[0], &row, reads_upper);
    Some(match command.routine() {
        Routine::Cholesky => {
            let factor = formula(graph, &elements, |a| cholesky(a, order, command.lower));
            vec![join(graph, &factor, &dims)]
        }
        Routine::Lu => {
            let all = formula(graph, &elements, |a| lu(a, order));
            let (factors, indices) = all.split_at(elements.len());
            let lists: Vec<_> = indices.chunks(order).map(|list| join(graph, list, &dims[..row.len()])).collect();
            [vec![join(graph, factors, &dims)], lists].concat()
        }
        Routine::TriangularSolve => vec![triangular_solve(graph, command, operands[0], operands[1])],
        Routine::Eigh => {
            let all = jacobi::eigh(builder, op, &elements, order).ok()?;
            let (values, vectors) = all.split_at(order);
            vec![join(&mut builder.graph, vectors, &dims), join(&mut builder.graph, values, &dims[..row.len()])]
        }
        _ => {
            let (all, graph) = (jacobi::svd(builder, op, &elements, order).ok()?, &mut builder.graph);
            let (values, vectors) = all.split_at(order);
            let values = join(graph, values, &dims[..row.len()]);
            [values]
                .into_iter()
                .chain(vectors.chunks(elements.len()).map(|matrix| join(graph, matrix, &dims)))
                .collect()
        }
    })
}

fn by_loops(mut loops: Loops, command: &LinAlg, operands: &[Value]) -> Option<Vec<Value>> {
    let (a, graph) = (operands[0], &mut loops.builder.graph);
    let batch = graph.dims(a)[..graph.ty(a).rank() - 2].to_vec();
    let as_row =
        |graph: &mut Graph, list| graph.reshape(list, &[&batch[..], &[1], &graph.dims(list)[batch.len()..]].concat());
    let as_list = |graph: &mut Graph, line| {
        graph.reshape(line, &[&batch[..], &[graph.dims(line)[batch.len()..].iter().product()]].concat())
    };
    Some(match command.routine() {
        Routine::Cholesky => vec![loops.cholesky(a, command.lower)?],
        Routine::TriangularSolve => vec![loops.triangular_solve(command, a, operands[1])?],
        Routine::Lu => {
            let ([factors, pivots, permutation], graph) = (loops.lu(a)?, &mut loops.builder.graph);
            vec![factors, as_list(graph, pivots), as_list(graph, permutation)]
        }
        Routine::Qr => {
            let [factors, scales] = loops.qr(a)?;
            vec![factors, as_list(&mut loops.builder.graph, scales)]
        }
        Routine::HouseholderProduct => {
            let (scales, i, j) =
                (as_row(graph, operands[1]), graph.numbers(a, Side::Rows, 0), graph.numbers(a, Side::Columns, 0));
            let identity = graph.each([a, i, j], |[x, i, j]| i.eq(j).convert(x.dtype()));
            vec![loops.apply_q(a, scales, identity, false)?]
        }
        _ => {
            let turn = |graph: &mut Graph, c| if command.left_side { c } else { graph.transposed(c) };
            let (scales, c) = (as_row(graph, operands[1]), turn(graph, operands[2]));
            let product = loops.apply_q(a, scales, c, (command.transpose() == Transpose::None) != command.left_side)?;
            vec![turn(&mut loops.builder.graph, product)]
        }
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
