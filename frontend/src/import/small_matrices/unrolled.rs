//! Cholesky, LU and triangular solves of the smallest matrices, element by element.

use xlac_ir::DType;
use xlac_ir::graph::{Graph, Value};
use xlac_ir::index::axes_of;
use xlac_runtime::format::{LinAlg, Transpose};

use super::elements;
use crate::import::math::{Term, formula};

/// `total`, less the product of each pair.
fn less_products<'g>(total: Term<'g>, pairs: impl Iterator<Item = (Term<'g>, Term<'g>)>) -> Term<'g> {
    pairs.fold(total, |total, (left, right)| (-left).fma(right, total))
}

/// Reads the lower triangle of `a`. A matrix that is not positive definite gives a triangle of NaNs.
pub fn cholesky<'g>(a: &[Term<'g>], order: usize, lower: bool) -> Vec<Term<'g>> {
    let mut factor = vec![a[0].constant(0.0); a.len()];
    for row in 0..order {
        for column in 0..=row {
            let pairs = (0..column).map(|k| (factor[row * order + k], factor[column * order + k]));
            let rest = less_products(a[row * order + column], pairs);
            factor[row * order + column] =
                if row == column { rest.sqrt() } else { rest / factor[column * order + column] };
        }
    }
    // A pivot that is zero, negative or NaN spoils every later one.
    let failed = !factor[a.len() - 1].gt(0.0);
    let element = |at: usize| {
        let (row, column) = if lower { (at / order, at % order) } else { (at % order, at / order) };
        if column > row { factor[row * order + column] } else { factor[row * order + column].unless(failed, f64::NAN) }
    };
    (0..a.len()).map(element).collect()
}

/// With partial pivoting: both factors, then the pivots, then the permutation.
pub fn lu<'g>(a: &[Term<'g>], order: usize) -> Vec<Term<'g>> {
    let number = |row: usize| a[0].constant(row as f64).convert(DType::I32);
    // Each row carries its first number along.
    let mut rows: Vec<Vec<Term>> = a.chunks(order).zip(0..).map(|(row, at)| [row, &[number(at)]].concat()).collect();
    let mut pivots = Vec::new();
    for k in 0..order {
        let (pivot, _) = (k + 1..order).fold((number(k), rows[k][k].abs()), |(pivot, largest), row| {
            let size = rows[row][k].abs();
            (pivot.unless(size.gt(largest), number(row)), largest.unless(size.gt(largest), size))
        });
        pivots.push(pivot);
        let displaced = rows[k].clone();
        for row in k + 1..order {
            let is_pivot = pivot.eq(number(row));
            for (column, &old) in displaced.iter().enumerate() {
                rows[k][column] = rows[k][column].unless(is_pivot, rows[row][column]);
                rows[row][column] = rows[row][column].unless(is_pivot, old);
            }
        }
        let top = rows[k].clone();
        let divisor = top[k].unless(top[k].eq(0.0), 1.0);
        for row in &mut rows[k + 1..] {
            row[k] = row[k] / divisor;
            (k + 1..order).for_each(|column| row[column] = (-row[k]).fma(top[column], row[column]));
        }
    }
    let factors = rows.iter().flat_map(|row| &row[..order]).copied();
    factors.chain(pivots).chain(rows.iter().map(|row| row[order])).collect()
}

/// Substitutes whole rows of `b`, or from the right whole columns, so there may be any number of right-hand sides.
pub fn triangular_solve(graph: &mut Graph, command: &LinAlg, a: Value, b: Value) -> Value {
    let mut dims = graph.ty(b).dims.clone();
    let dim = dims.len() - if command.left_side { 2 } else { 1 };
    let order = std::mem::replace(&mut dims[dim], 1) as usize;
    let transposed = (command.transpose() == Transpose::None) != command.left_side;
    let mut operands = elements(graph, a, &dims, transposed);
    for line in 0..order {
        let mut coords = axes_of(&dims);
        coords[dim] = (line as i64).into();
        operands.push(graph.view(b, coords, &dims));
    }
    let mut turns = Vec::from_iter(0..order);
    if command.lower == transposed {
        turns.reverse();
    }
    let lines = formula(graph, &operands, |all| {
        let (a, mut x) = (&all[..order * order], all[order * order..].to_vec());
        for (done, &line) in turns.iter().enumerate() {
            let rest = less_products(x[line], turns[..done].iter().map(|&k| (a[line * order + k], x[k])));
            x[line] = if command.unit_diagonal { rest } else { rest / a[line * order + line] };
        }
        x
    });
    graph.concatenate(&lines, dim)
}
