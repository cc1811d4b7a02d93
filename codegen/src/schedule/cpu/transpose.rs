//! Transposes a rectangle through squares of registers.

use xlac_ir::index::Expr;
use xlac_ir::lir::{Builder, Reg};

use super::walk::shifted_back;
use crate::schedule::common::arithmetic::ceil_div;
use crate::schedule::common::evaluate::{Indexing, lane};

/// Reads vectors along the rows of a source and writes them along its columns. Both closures take a row and a column
/// of the source. Each extent is at least `lanes`; the last square along it overlaps the one before.
pub fn transpose(
    b: &mut Builder,
    [rows, columns]: [i64; 2],
    lanes: u32,
    read: impl Fn(&mut Builder, Expr, Expr) -> Reg,
    write: impl Fn(&mut Builder, Expr, Expr, Reg),
) {
    let side = i64::from(lanes);
    b.repeat(ceil_div(rows, side), |b, square| {
        let row = shifted_back(b, &(square * side), side, rows);
        b.repeat(ceil_div(columns, side), |b, square| {
            let column = shifted_back(b, &(square * side), side, columns);
            let load = |step| {
                let value = read(b, row.clone() + step, column.clone() + lane(lanes));
                b.splat(value, lanes)
            };
            let mut vectors: Vec<Reg> = (0..side).map(load).collect();
            in_registers(b, &mut vectors);
            for (step, vector) in (0..).zip(vectors) {
                write(b, row.clone() + lane(lanes), column.clone() + step, vector);
            }
        });
    });
}

/// Exchanges the two off-diagonal quarters of ever smaller squares.
fn in_registers(b: &mut Builder, vectors: &mut [Reg]) {
    let lanes = vectors.len() as u32;
    for half in (0..lanes.ilog2()).rev().map(|level| 1 << level) {
        let picks =
            |shift: u32| (0..lanes).map(|at| shift + if at & half == 0 { at } else { lanes + at - half }).collect();
        for top in (0..lanes).filter(|row| row & half == 0) {
            let (top, bottom) = (top as usize, (top + half) as usize);
            let (x, y) = (vectors[top], vectors[bottom]);
            (vectors[top], vectors[bottom]) = (b.permute(x, y, picks(0)), b.permute(x, y, picks(half)));
        }
    }
}
