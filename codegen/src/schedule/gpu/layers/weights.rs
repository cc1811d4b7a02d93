//! A layer's weights in shared memory. Their rows and columns are permuted, so that a thread's accumulators are whole
//! vectors of the result, and are in the very places from which the next layer multiplies them.

use xlac_ir::DType;
use xlac_ir::index::Expr;
use xlac_ir::kernel::Matmul;
use xlac_ir::lir::matrix::{CHUNK, PANEL};
use xlac_ir::lir::{Builder, Reg};
use xlac_ir::scalar::Scalar;

use crate::schedule::common::arithmetic::{Arithmetic, ceil_div};
use crate::schedule::common::evaluate::{Evaluator, Indexing, Place, Point, lane, thread};
use crate::schedule::common::space::Space;
use crate::schedule::gpu::mma::{QUAD, Ring, rounded_to_tf32};

/// How the columns of activations are shared out. Each *run* has a vector of 16 bytes for each thread of a quad.
#[derive(Clone, Copy)]
pub struct Columns {
    pub dtype: DType,
    pub lanes: i64,
}

impl Columns {
    pub fn of(dtype: DType) -> Self {
        Self { dtype, lanes: 2 * CHUNK / dtype.bytes() }
    }

    pub fn padded(self, width: i64) -> i64 {
        ceil_div(width, QUAD * self.lanes) * QUAD * self.lanes
    }

    /// The column that a `member` of a quad has as one `half` of its pair of this `number`.
    fn column(self, number: &Expr, member: &Expr, half: &Expr) -> Expr {
        let pairs = self.lanes / 2;
        (number.floor_div(pairs) * QUAD + member.clone()) * self.lanes + number.modulo(pairs) * 2 + half.clone()
    }

    /// The place along K of one element of a tile's `chunk`. In TF32, a pair's halves are a chunk apart.
    fn along_k(self, chunk: &Expr, element: i64) -> Expr {
        match self.dtype {
            DType::F32 => self.column(&chunk.floor_div(2), &element.into(), &chunk.modulo(2)),
            _ => self.column(chunk, &(element / 2).into(), &(element % 2).into()),
        }
    }
}

/// A tile with a row for each column of the result.
pub struct Weights(pub Ring);

impl Weights {
    /// All threads of the block store their part, with zeros as padding.
    pub fn stage(b: &mut Builder, matmul: &Matmul, places: &[Place]) -> Self {
        let (nest, weight, evaluator) = (matmul.nest, matmul.factors[1], Evaluator::new(matmul.nest, places));
        let ([_, width, k], columns) = (matmul.sizes(), Columns::of(nest.node(weight).dtype));
        let (rows, chunks, across) = (columns.padded(width), columns.padded(k) / columns.lanes, PANEL / CHUNK);
        let ring = Ring { place: Place::shared(b, DType::U16, matmul.weight_bytes() / 2), slots: 1, count: rows };
        let own = thread(b);
        b.stride(&own, rows * chunks, b.program.threads.into(), |b, number| {
            let (row, chunk) = (number.modulo(rows), number.floor_div(rows));
            let column = columns.column(&row.floor_div(CHUNK), &row.modulo(CHUNK).floor_div(2), &row.modulo(2));
            let element = |element: i64| {
                let mut point = Point::new(vec![0.into(); nest.extents.len()], 1);
                Space::of(nest, matmul.columns).place(&column, &mut point.coords);
                Space::of(nest, nest.inner_axes()).place(&columns.along_k(&chunk, element), &mut point.coords);
                let (value, zero) =
                    (evaluator.value(b, &mut point, weight), b.constant(Scalar::zero(columns.dtype), 1));
                let inside = evaluator.inside(b, &point, matmul.columns | nest.inner_axes());
                inside.map_or(value, |inside| b.select(inside, value, zero))
            };
            let elements: Vec<Reg> = (0..columns.lanes).map(element).collect();
            let (words, to) =
                (as_words(b, &elements), ring.chunk(b, chunk.floor_div(across), &row, &chunk.modulo(across)));
            let vector = b.pack(&words);
            ring.place.viewed_as(DType::U32).store(b, &(to.floor_div(2) + lane(4)), None, vector, 4);
        });
        Self(ring)
    }
}

/// Neighbouring elements as the tensor cores take them.
pub fn as_words(b: &mut Builder, elements: &[Reg]) -> Vec<Reg> {
    if b.ty(elements[0]).dtype == DType::F32 {
        let word = |&element: &Reg| {
            let rounded = rounded_to_tf32(b, element);
            b.bitcast(rounded, DType::U32)
        };
        return elements.iter().map(word).collect();
    }
    let word = |pair: &[Reg]| {
        let [low, high] = [pair[0], pair[1]].map(|half| {
            let bits = b.bitcast(half, DType::U16);
            b.convert(bits, DType::U32)
        });
        let high = b.shift_left(high, 16);
        b.or(low, high)
    };
    elements.chunks(2).map(word).collect()
}
