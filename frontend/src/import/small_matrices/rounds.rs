//! Symmetric eigenproblems and SVDs as loops of Jacobi rounds, in each of which all rows form pairs and are rotated.
//!
//! A sweep has a round for each row. Each matrix is scaled to about 1, and takes sweeps until one has rotated nothing.

use std::sync::Arc;

use xlac_ir::DType;
use xlac_ir::graph::{self, Graph, Loop, Value};
use xlac_ir::scalar::Scalar;
use xlac_ir::scalar::ScalarOp::{Add, Max, Or};
use xlac_runtime::format::{LinAlg, Routine, Shape};

use super::jacobi::{clearing_tangent, unit_of};
use super::lines::Lines;
use super::lines::Side::{self, Columns, Rows};
use super::loops::Loops;
use crate::import::builder::Builder;
use crate::import::math::Term;
use crate::module::Op;

/// Beyond these, reducing a matrix to a band first is faster.
const MAX_ORDER: i64 = 8;
const MAX_LENGTH: i64 = 32;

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
            let ([vectors, values], g) = (loops.eigh(a, command.lower, op.result(0).is_used())?, loops.graph());
            Some(vec![g.transposed(vectors), g.reshape(values, &list)])
        }
        Routine::Svd => {
            let wide = if m < n { a } else { loops.graph().transposed(a) };
            let spectrum = loops.singular_values(wide, results.len() > 1)?;
            let values = loops.graph().reshape(spectrum.values, &list);
            let [_, u, vh] = results else { return Some(vec![values]) };
            let is_full = [u, vh].iter().any(|shape| shape.dims.ends_with(&[m.max(n); 2]));
            let ([long, short], g) = (loops.singular_vectors(spectrum, is_full)?, loops.graph());
            Some(if m < n { vec![values, g.transposed(short), g.transposed(long)] } else { vec![values, long, short] })
        }
        _ => None,
    }
}

/// One round. Each of these is a column, with an element for each row.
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
        let (i, others) = (g.numbers(off, Rows, 0), g.lines(diagonal, Rows, partners));
        // Both rows of a pair must turn by one angle, so they use the same rounding of their element.
        let first = g.each([i, partners], |[i, partner]| i.min(partner));
        let off = g.lines(off, Rows, first);
        let tangents = g.each([diagonal, others, off, i, partners], |[own, other, off, i, partner]| {
            let tangent = clearing_tangent(off, (own - other).unless(i.lt(partner), other - own));
            tangent.unless(i.lt(partner), -tangent).unless(i.eq(partner) | off.abs().le(noise(own, other)), 0.0)
        });
        let cosines = g.each([tangents], |[tangent]| 1.0 / tangent.fma(tangent, 1.0).sqrt());
        let sines = g.each([tangents, cosines], |[tangent, cosine]| tangent * cosine);
        let stored = g.barrier(&[tangents, cosines, sines]);
        Self { partners, tangents: stored[0], cosines: stored[1], sines: stored[2] }
    }

    fn apply(self, g: &mut Graph, a: Value, side: Side) -> Value {
        let along = |column| if let Rows = side { column } else { g.transposed(column) };
        let [partners, cosines, sines] = [self.partners, self.cosines, self.sines].map(along);
        let others = g.lines(a, side, partners);
        g.each([cosines, a, sines, others], |[cosine, own, sine, other]| cosine.fma(own, sine * other))
    }
}

/// A wide matrix whose rows have been made orthogonal, and sorted by their lengths.
struct Orthogonalised {
    values: Value,
    rows: Value,
    rotation: Value,
    unit: Value,
}

impl Loops<'_, '_, '_> {
    /// The eigenvectors as rows, and the eigenvalues as an ascending column.
    fn eigh(&mut self, a: Value, lower: bool, has_vectors: bool) -> Option<[Value; 2]> {
        let g = self.graph();
        let (turned, i, j) = (g.transposed(a), g.numbers(a, Rows, 0), g.numbers(a, Columns, 0));
        let whole =
            g.each([a, turned, i, j], |[x, turned, i, j]| x.unless(if lower { i.lt(j) } else { i.gt(j) }, turned));
        let (scaled, unit) = normalised(g, whole);
        let [a, vectors] = self.sweep(scaled, has_vectors, |g, a, partners| {
            let (i, j) = (g.numbers(a, Rows, 0), g.numbers(a, Columns, 0));
            let (diagonal, off) = (g.lines(a, Columns, i), g.lines(a, Columns, partners));
            let rotations = Rotations::that_clear(g, partners, [diagonal, off], |own, other| {
                (0.5 * (own * other).abs().sqrt()).max(LEAST_SIZE) * own.epsilon()
            });
            let diagonal = g.each([rotations.tangents, off, diagonal], |[tangent, off, own]| tangent.fma(off, own));
            let half_done = rotations.apply(g, a, Columns);
            let stored = g.barrier(&[half_done, diagonal]);
            let done = rotations.apply(g, stored[0], Rows);
            let done = g.each([done, stored[1], partners, i, j], |[x, diagonal, partner, i, j]| {
                x.unless(j.eq(partner), 0.0).unless(i.eq(j), diagonal)
            });
            (rotations, done)
        })?;
        let g = self.graph();
        let values = g.lines(a, Columns, i);
        let order = ascending_order(g, values);
        let [vectors, values] = [vectors, values].map(|lines| g.lines(lines, Rows, order));
        let values = g.each([values, unit], |[value, unit]| value * unit);
        Some([vectors, values].map(|result| spoilt_unless_finite(g, result, unit)))
    }

    /// Of a wide matrix.
    fn singular_values(&mut self, a: Value, has_vectors: bool) -> Option<Orthogonalised> {
        let g = self.graph();
        let (length, (scaled, unit)) = (g.extent(a, Columns) as f64, normalised(g, a));
        let [a, rotation] = self.sweep(scaled, has_vectors, |g, a, partners| {
            let sums = [a, g.lines(a, Rows, partners)].map(|other| {
                let products = g.each([a, other], |[x, other]| x * other);
                g.combined(Add, products, Columns)
            });
            let rotations = Rotations::that_clear(g, partners, sums, |own, other| {
                let sizes = own.max(other) * own.min(other).max(LEAST_SIZE * LEAST_SIZE);
                sizes.sqrt() * (0.5 * own.epsilon() * length.sqrt())
            });
            (rotations, rotations.apply(g, a, Rows))
        })?;
        let g = self.graph();
        let lengths = row_lengths(g, a);
        let keys = g.each([lengths], |[length]| -length);
        let order = ascending_order(g, keys);
        let [lengths, rows, rotation] = [lengths, a, rotation].map(|lines| g.lines(lines, Rows, order));
        let values = g.each([lengths, unit], |[length, unit]| length * unit);
        Some(Orthogonalised { values: spoilt_unless_finite(g, values, unit), rows, rotation, unit })
    }

    /// The long vectors as columns, and the short ones as rows. A QR factorisation gives the long ones even where a row is zero.
    fn singular_vectors(
        &mut self,
        Orthogonalised { rows, rotation, unit, .. }: Orthogonalised,
        is_full: bool,
    ) -> Option<[Value; 2]> {
        let tall = self.graph().transposed(rows);
        let ([reflectors, scales], g) = (self.qr(tall)?, self.graph());
        let (length, count, i) = (g.extent(rows, Columns), g.extent(rows, Rows), g.numbers(rows, Rows, 0));
        let (start, triangle) =
            (identity(g, rows, [length, if is_full { length } else { count }]), g.part(reflectors, Rows, 0..count));
        let diagonal = g.lines(triangle, Columns, i);
        let short = g.each([rotation, diagonal], |[x, diagonal]| x.times_sign_of(diagonal));
        let (long, g) = (self.apply_q(reflectors, scales, start, false)?, self.graph());
        Some([long, short].map(|result| spoilt_unless_finite(g, result, unit)))
    }

    /// What becomes of `a`, and if it `accumulates` the product of the rotations. `round` is given `a` and each row's partner.
    fn sweep(
        &mut self,
        a: Value,
        accumulates: bool,
        round: impl Fn(&mut Graph, Value, Value) -> (Rotations, Value),
    ) -> Option<[Value; 2]> {
        let (op, g) = (self.op, self.graph());
        let order = g.extent(a, Rows);
        let start =
            [a, identity(g, a, [order; 2]), g.filled(Scalar::from_int(DType::I32, MAX_SWEEPS.into()), a, [1; 2])];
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
            let unmoved = builder.graph.filled(Scalar::zero(types[0].dtype), old[0], [order, 1]);
            let rounds = (order - 1) | 1;
            let swept =
                Loops { builder, op }.repeat(0..rounds, [old[0], old[1], unmoved], [], |g, k, [a, v, moved], []| {
                    let partners = partners(g, a, k, rounds);
                    let (rotations, a) = round(g, a, partners);
                    let moved = g.each([moved, rotations.tangents], |[moved, tangent]| moved + tangent.abs());
                    [a, if accumulates { rotations.apply(g, v, Rows) } else { v }, moved]
                });
            let ([a, v, moved], g) = (swept.ok_or_else(|| op.error("its loops nest too deeply"))?, &mut builder.graph);
            let moved = g.combined(Add, moved, Rows);
            let left = g.each([old[2], moved], |[left, moved]| (left - 1.0).unless(moved.eq(0.0), 0.0));
            let keep = |(new, old)| g.each([old, is_active, new], |[old, is_active, new]| old.unless(is_active, new));
            Ok([a, v, left].into_iter().zip(old).map(keep).collect())
        });
        let node = graph::Op::While(Arc::new(Loop { condition: condition.ok()?, body: body.ok()? }));
        let results = self.graph().add(node, &start, types.clone());
        Some([results[0], results[1]])
    }
}

/// The opponent of each row in round `k` of a round-robin tournament. With an odd number, one has only itself.
fn partners(g: &mut Graph, a: Value, k: Value, rounds: i64) -> Value {
    let (i, has_extra, rounds) = (g.numbers(a, Rows, 0), g.extent(a, Rows) > rounds, rounds as f64);
    g.each([i, k], |[i, k]| {
        let mirrored = k + k - i;
        let partner =
            mirrored.unless(mirrored.lt(0.0), mirrored + rounds).unless(mirrored.ge(rounds), mirrored - rounds);
        if has_extra { partner.unless(i.eq(k), rounds).unless(i.eq(rounds), k) } else { partner }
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
fn row_lengths(g: &mut Graph, a: Value) -> Value {
    let sizes = g.each([a], |[x]| x.abs());
    let largest = g.combined(Max, sizes, Columns);
    let units = g.each([largest], |largest| unit_of(&largest));
    let squares = g.each([a, units], |[x, unit]| (x / unit) * (x / unit));
    let sums = g.combined(Add, squares, Columns);
    g.each([sums, units], |[sum, unit]| sum.sqrt() * unit)
}

/// For each place in a column, the number of the key that belongs there.
fn ascending_order(g: &mut Graph, keys: Value) -> Value {
    // The keys are stored, so that both uses see the same bits.
    let keys = g.barrier(&[keys])[0];
    let row = g.transposed(keys);
    let (i, j) = (g.numbers(keys, Rows, 0), g.numbers(row, Columns, 0));
    let precedes =
        g.each([keys, row, i, j], |[other, key, i, j]| (other.lt(key) | other.eq(key) & i.lt(j)).convert(DType::I32));
    let places = g.combined(Add, precedes, Rows);
    let numbers = g.each([places, i, j], |[place, i, j]| j.unless(place.ne(i), 0.0));
    g.combined(Add, numbers, Columns)
}

/// With the batch and the type of `like`.
fn identity(g: &mut Graph, like: Value, shape: [i64; 2]) -> Value {
    let zeros = g.filled(Scalar::zero(g.dtype(like)), like, shape);
    let (i, j) = (g.numbers(zeros, Rows, 0), g.numbers(zeros, Columns, 0));
    g.each([zeros, i, j], |[zero, i, j]| zero.unless(i.eq(j), 1.0))
}
