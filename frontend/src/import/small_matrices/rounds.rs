//! Symmetric eigenproblems and SVDs as loops of Jacobi rounds, in each of which all columns form pairs and are rotated.
//!
//! A sweep has a round for each column. Each matrix is scaled to about 1, and takes sweeps until one has rotated nothing.

use std::sync::Arc;

use xlac_ir::DType;
use xlac_ir::graph::{self, Graph, Loop, Value};
use xlac_ir::scalar::Scalar;
use xlac_ir::scalar::ScalarOp::{Add, Max, Or};
use xlac_runtime::format::{LinAlg, Routine, Shape};

use super::jacobi::{clearing_tangent, unit_of};
use super::lines::Lines;
use super::lines::Side::{Columns, Rows};
use super::loops::Loops;
use crate::import::builder::Builder;
use crate::import::math::Term;
use crate::module::Op;

/// Beyond these, reducing a matrix to a band first is faster.
const MAX_ORDER: i64 = 16;
const MAX_LENGTH: i64 = 128;

/// Graded matrices take up to 14.
const MAX_SWEEPS: i32 = 30;

/// Rounding errors count as if no eigenvalue or singular value were smaller than this.
const LEAST_SIZE: f64 = 1.0 / 64.0;

/// The results of an `eigh` or an SVD of a real matrix, if it is small.
pub fn write_out(builder: &mut Builder, op: Op, command: &LinAlg, a: Value, results: &[Shape]) -> Option<Vec<Value>> {
    let ty = builder.graph.ty(a).clone();
    let (batch, &[m, n]) = ty.dims.split_last_chunk()?;
    if !ty.dtype.is_float() || ty.elements() == 0 || m.min(n) > MAX_ORDER || m.max(n) > MAX_LENGTH {
        return None;
    }
    let (mut loops, list) = (Loops { builder, op }, [batch, &[m.min(n)]].concat());
    match command.routine() {
        Routine::Eigh if m == n => {
            let [vectors, values] = loops.eigh(a, command.lower)?;
            Some(vec![vectors, loops.graph().reshape(values, &list)])
        }
        Routine::Svd => {
            let is_full = results.iter().skip(1).any(|shape| shape.dims.ends_with(&[m.max(n); 2]));
            let tall = if m < n { loops.graph().transposed(a) } else { a };
            let ([values, left, right], g) = (loops.svd(tall, is_full)?, loops.graph());
            let (u, v) = if m < n { (right, left) } else { (left, right) };
            Some(vec![g.reshape(values, &list), u, g.transposed(v)])
        }
        _ => None,
    }
}

/// One round. Each of these is a row, with an element for each column.
#[derive(Clone, Copy)]
struct Rotations {
    partners: Value,
    tangents: Value,
    cosines: Value,
    sines: Value,
}

impl Rotations {
    /// Those that clear `off` in the 2×2 matrix of each pair, unless it is no more than `noise` gives for the two on the `diagonal`.
    fn that_clear(
        g: &mut Graph,
        partners: Value,
        [diagonal, off]: [Value; 2],
        noise: impl for<'g> FnOnce(Term<'g>, Term<'g>) -> Term<'g>,
    ) -> Self {
        let (j, others) = (g.numbers(off, Columns, 0), g.lines(diagonal, Columns, partners));
        // Both columns of a pair must turn by one angle, so they use the same rounding of their element.
        let first = g.each([j, partners], |[j, partner]| j.min(partner));
        let off = g.lines(off, Columns, first);
        let tangents = g.each([diagonal, others, off, j, partners], |[own, other, off, j, partner]| {
            let tangent = clearing_tangent(off, (own - other).unless(j.lt(partner), other - own));
            tangent.unless(j.lt(partner), -tangent).unless(j.eq(partner) | off.abs().le(noise(own, other)), 0.0)
        });
        let cosines = g.each([tangents], |[tangent]| 1.0 / tangent.fma(tangent, 1.0).sqrt());
        let sines = g.each([tangents, cosines], |[tangent, cosine]| tangent * cosine);
        let stored = g.barrier(&[tangents, cosines, sines]);
        Self { partners, tangents: stored[0], cosines: stored[1], sines: stored[2] }
    }

    fn apply_to_columns(self, g: &mut Graph, a: Value) -> Value {
        let others = g.lines(a, Columns, self.partners);
        g.each([self.cosines, a, self.sines, others], |[cosine, own, sine, other]| cosine.fma(own, sine * other))
    }

    fn apply_to_rows(self, g: &mut Graph, a: Value) -> Value {
        let [partners, cosines, sines] = [self.partners, self.cosines, self.sines].map(|row| g.transposed(row));
        let others = g.lines(a, Rows, partners);
        g.each([cosines, a, sines, others], |[cosine, own, sine, other]| cosine.fma(own, sine * other))
    }
}

impl Loops<'_, '_, '_> {
    /// The eigenvectors, and the eigenvalues as an ascending row.
    fn eigh(&mut self, a: Value, lower: bool) -> Option<[Value; 2]> {
        let g = self.graph();
        let (turned, i, j) = (g.transposed(a), g.numbers(a, Rows, 0), g.numbers(a, Columns, 0));
        let whole = g.each([a, turned, i, j], |[x, turned, i, j]| x.unless(if lower { i.lt(j) } else { i.gt(j) }, turned));
        let (scaled, unit) = normalised(g, whole);
        let [a, vectors] = self.sweep(scaled, |g, a, partners| {
            let (i, j) = (g.numbers(a, Rows, 0), g.numbers(a, Columns, 0));
            let (diagonal, off) = (g.lines(a, Rows, j), g.lines(a, Rows, partners));
            let rotations = Rotations::that_clear(g, partners, [diagonal, off], |own, other| {
                (0.5 * (own * other).abs().sqrt()).max(LEAST_SIZE) * own.epsilon()
            });
            let diagonal = g.each([rotations.tangents, off, diagonal], |[tangent, off, own]| tangent.fma(off, own));
            let half_done = rotations.apply_to_columns(g, a);
            let stored = g.barrier(&[half_done, diagonal]);
            let done = rotations.apply_to_rows(g, stored[0]);
            let done = g.each([done, stored[1], partners, i, j], |[x, diagonal, partner, i, j]| {
                x.unless(i.eq(partner), 0.0).unless(i.eq(j), diagonal)
            });
            (rotations, done)
        })?;
        let g = self.graph();
        let values = g.lines(a, Rows, j);
        let order = ascending_order(g, values);
        let [vectors, values] = [vectors, values].map(|lines| g.lines(lines, Columns, order));
        let values = g.each([values, unit], |[value, unit]| value * unit);
        Some([vectors, values].map(|result| spoilt_unless_finite(g, result, unit)))
    }

    /// Of a tall matrix: the singular values as a descending row, `U` and `V`. Rotations from the right make the columns
    /// orthogonal. Their QR factorisation then gives `U`, also where some are zero.
    fn svd(&mut self, a: Value, is_full: bool) -> Option<[Value; 3]> {
        let g = self.graph();
        let (rows, columns, (scaled, unit)) = (g.extent(a, Rows), g.extent(a, Columns), normalised(g, a));
        let [a, v] = self.sweep(scaled, |g, a, partners| {
            let sums = [a, g.lines(a, Columns, partners)].map(|other| {
                let products = g.each([a, other], |[x, other]| x * other);
                g.combined(Add, products, Rows)
            });
            let rotations = Rotations::that_clear(g, partners, sums, |own, other| {
                let sizes = own.max(other) * own.min(other).max(LEAST_SIZE * LEAST_SIZE);
                sizes.sqrt() * (0.5 * own.epsilon() * (rows as f64).sqrt())
            });
            (rotations, rotations.apply_to_columns(g, a))
        })?;
        let g = self.graph();
        let lengths = column_lengths(g, a);
        let keys = g.each([lengths], |[length]| -length);
        let order = ascending_order(g, keys);
        let [lengths, a, v] = [lengths, a, v].map(|lines| g.lines(lines, Columns, order));

        let ([reflectors, scales], g) = (self.qr(a)?, self.graph());
        let (start, j) = (identity(g, a, [rows, if is_full { rows } else { columns }]), g.numbers(a, Columns, 0));
        let diagonal = g.lines(reflectors, Rows, j);
        let v = g.each([v, diagonal], |[x, diagonal]| x.times_sign_of(diagonal));
        let values = g.each([lengths, unit], |[length, unit]| length * unit);
        let (u, g) = (self.apply_q(reflectors, scales, start, false)?, self.graph());
        Some([values, u, v].map(|result| spoilt_unless_finite(g, result, unit)))
    }

    /// What becomes of `a`, and the product of the rotations. `round` is given `a` and the partner of each column.
    fn sweep(&mut self, a: Value, round: impl Fn(&mut Graph, Value, Value) -> (Rotations, Value)) -> Option<[Value; 2]> {
        let (op, g) = (self.op, self.graph());
        let order = g.extent(a, Columns);
        let start = [a, identity(g, a, [order; 2]), g.filled(Scalar::from_int(DType::I32, MAX_SWEEPS.into()), a, [1; 2])];
        let types = g.types(&start);
        let declare = |g: &mut Graph| {
            let [a, v, sweeps_left] = std::array::from_fn(|slot| g.parameter(types[slot].clone()));
            ([a, v, sweeps_left], g.each([sweeps_left], |[left]| left.gt(0.0)))
        };
        let condition = self.builder.nested(op, |inner| {
            let ((_, is_active), dims) = (declare(&mut inner.graph), Vec::from_iter(0..types[0].rank()));
            Ok(vec![inner.graph.fold(Or, is_active, &dims)])
        });
        // As under `vmap`, a matrix that is done stays as it is, so each can have a loop of its own.
        let body = self.builder.nested(op, |builder| {
            let (old, is_active) = declare(&mut builder.graph);
            let unmoved = builder.graph.filled(Scalar::zero(types[0].dtype), old[0], [1, order]);
            let rounds = (order - 1) | 1;
            let swept = Loops { builder, op }.repeat(0..rounds, [old[0], old[1], unmoved], [], |g, k, [a, v, moved], []| {
                let partners = partners(g, a, k, rounds);
                let (rotations, a) = round(g, a, partners);
                let moved = g.each([moved, rotations.tangents], |[moved, tangent]| moved + tangent.abs());
                [a, rotations.apply_to_columns(g, v), moved]
            });
            let ([a, v, moved], g) = (swept.ok_or_else(|| op.error("its loops nest too deeply"))?, &mut builder.graph);
            let moved = g.combined(Add, moved, Columns);
            let left = g.each([old[2], moved], |[left, moved]| (left - 1.0).unless(moved.eq(0.0), 0.0));
            let keep = |(new, old)| g.each([old, is_active, new], |[old, is_active, new]| old.unless(is_active, new));
            Ok([a, v, left].into_iter().zip(old).map(keep).collect())
        });
        let node = graph::Op::While(Arc::new(Loop { condition: condition.ok()?, body: body.ok()? }));
        let results = self.graph().add(node, &start, types.clone());
        Some([results[0], results[1]])
    }
}

/// The opponent of each column in round `k` of a round-robin tournament. With an odd number, one has only itself.
fn partners(g: &mut Graph, a: Value, k: Value, rounds: i64) -> Value {
    let (j, has_extra, rounds) = (g.numbers(a, Columns, 0), g.extent(a, Columns) > rounds, rounds as f64);
    g.each([j, k], |[j, k]| {
        let mirrored = k + k - j;
        let partner = mirrored.unless(mirrored.lt(0.0), mirrored + rounds).unless(mirrored.ge(rounds), mirrored - rounds);
        if has_extra { partner.unless(j.eq(k), rounds).unless(j.eq(rounds), k) } else { partner }
    })
}

/// Each matrix over a power of two, and that power. One that is not finite becomes zeros, and has an infinite power.
fn normalised(g: &mut Graph, a: Value) -> (Value, Value) {
    let sizes = g.each([a], |[x]| x.abs());
    let largest = [Rows, Columns].into_iter().fold(sizes, |sizes, side| g.combined(Max, sizes, side));
    let unit = g.each([largest], |largest| unit_of(&largest));
    (g.each([a, unit], |[x, unit]| (x / unit).unless(!unit.finite(), 0.0)), unit)
}

fn spoilt_unless_finite(g: &mut Graph, result: Value, unit: Value) -> Value {
    g.each([result, unit], |[x, unit]| x.unless(!unit.finite(), f64::NAN))
}

/// Without underflow.
fn column_lengths(g: &mut Graph, a: Value) -> Value {
    let sizes = g.each([a], |[x]| x.abs());
    let largest = g.combined(Max, sizes, Rows);
    let units = g.each([largest], |largest| unit_of(&largest));
    let squares = g.each([a, units], |[x, unit]| (x / unit) * (x / unit));
    let sums = g.combined(Add, squares, Rows);
    g.each([sums, units], |[sum, unit]| sum.sqrt() * unit)
}

/// For each place in a row, the number of the key that belongs there.
fn ascending_order(g: &mut Graph, keys: Value) -> Value {
    // The keys are stored, so that both uses see the same bits.
    let keys = g.barrier(&[keys])[0];
    let column = g.transposed(keys);
    let (i, j) = (g.numbers(column, Rows, 0), g.numbers(keys, Columns, 0));
    let precedes = g.each([keys, column, i, j], |[other, key, i, j]| (other.lt(key) | other.eq(key) & j.lt(i)).convert(DType::I32));
    let places = g.combined(Add, precedes, Columns);
    let numbers = g.each([places, i, j], |[place, i, j]| i.unless(place.ne(j), 0.0));
    g.combined(Add, numbers, Rows)
}

/// With the batch and the type of `like`.
fn identity(g: &mut Graph, like: Value, shape: [i64; 2]) -> Value {
    let zeros = g.filled(Scalar::zero(g.dtype(like)), like, shape);
    let (i, j) = (g.numbers(zeros, Rows, 0), g.numbers(zeros, Columns, 0));
    g.each([zeros, i, j], |[zero, i, j]| zero.unless(i.eq(j), 1.0))
}
