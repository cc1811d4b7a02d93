//! How an operand reaches its tiles. One that is in memory as it is needed is copied there. For any other, each thread
//! has its loads copied to places of its own, and computes its part of the tile from them a step before it is used.

use xlac_ir::DType;
use xlac_ir::index::{Expr, Guard, delinearize};
use xlac_ir::kernel::Op;
use xlac_ir::lir::matrix::{CHUNK, PANEL};
use xlac_ir::lir::{Builder, Memory, Reg};
use xlac_ir::scalar::{Scalar, ScalarOp};

use super::shape::{COMPUTED_SLOTS, COPY_BYTES, Gemm, GemmOperand, Origin, TILE_K};
use crate::schedule::common::arithmetic::{Arithmetic, ceil_div};
use crate::schedule::common::evaluate::thread;
use crate::schedule::common::evaluate::{Evaluator, Indexing, Place, Point, lane, variable};
use crate::schedule::gpu::mma::{Ring, integer_in_word, rounded_pair};

/// Hands out consecutive parts of one shared array.
pub struct Carver {
    pub memory: Memory,
    pub used_bytes: i64,
}

impl Carver {
    pub fn place(&mut self, dtype: DType, elements: i64) -> Place {
        let start = self.used_bytes / dtype.bytes();
        self.used_bytes += elements * dtype.bytes();
        Place { start, ..Place::new(self.memory, dtype, elements) }
    }
}

pub struct Feed<'a> {
    gemm: &'a Gemm<'a>,
    origin: &'a Origin,
    evaluator: &'a Evaluator<'a>,
    side: usize,
    pub tiles: Ring,
    /// For each copied load of a computed operand.
    raw: Vec<Ring>,
}

/// One of a thread's vectors in a tile.
struct Spot {
    number: Expr,
    panel: Expr,
    row: Expr,
    column: Expr,
}

impl<'a> Feed<'a> {
    pub fn new(gemm: &'a Gemm, origin: &'a Origin, evaluator: &'a Evaluator, side: usize, carver: &mut Carver) -> Self {
        let operand = &gemm.operands[side];
        let mut ring = |dtype, slots| Ring {
            place: carver.place(dtype, slots * operand.count * TILE_K),
            slots,
            count: if operand.k_major { operand.count } else { TILE_K },
        };
        let tiles = ring(gemm.dtype, if operand.computed { COMPUTED_SLOTS } else { gemm.stages + 2 });
        let raw = operand.copied.iter().filter(|_| operand.computed);
        let raw = raw.map(|&load| ring(gemm.nest.node(load).dtype, gemm.stages + 1)).collect();
        Self { gemm, origin, evaluator, side, tiles, raw }
    }

    pub fn operand(&self) -> &'a GemmOperand {
        &self.gemm.operands[self.side]
    }

    /// Neighbouring threads fill eight rows of a panel, which meets every bank once, and then the same rows of the
    /// next. A thread's columns therefore stay the same, and it can reuse what it has loaded for them, such as scales.
    fn each_spot(&self, b: &mut Builder, mut visit: impl FnMut(&mut Builder, Spot)) {
        let (operand, threads) = (self.operand(), self.gemm.threads());
        let lanes = i64::from(operand.lanes);
        let vectors = operand.count * TILE_K / lanes;
        let takes_part = Guard::within(&thread(b), vectors);
        let takes_part = b.holds(&takes_part);
        b.masked(takes_part, |b| {
            for turn in 0..ceil_div(vectors, threads) {
                let number = thread(b).modulo(vectors) + turn * threads;
                let panels = operand.count * TILE_K / PANEL / self.tiles.count;
                let digits = delinearize(&number, &[self.tiles.count / 8, panels, 8, PANEL / lanes]);
                let (row, column) = (digits[0].clone() * 8 + digits[2].clone(), digits[3].clone() * lanes);
                visit(b, Spot { number, panel: digits[1].clone(), row, column });
            }
        });
    }

    /// `step` is one of the block's own.
    fn point(&self, spot: &Spot, step: &Expr) -> Point {
        let (operand, mut coords) = (self.operand(), self.origin.coords.clone());
        let across = spot.panel.clone() * PANEL + spot.column.clone() + lane(operand.lanes);
        let (free, k) = if operand.k_major { (spot.row.clone(), across) } else { (across, spot.row.clone()) };
        let step = self.origin.split.clone() * self.gemm.steps() + step.clone();
        operand.free.place(&(self.origin.first[self.side].clone() + free), &mut coords);
        self.gemm.k.place(&(step * TILE_K + k), &mut coords);
        Point::new(coords, operand.lanes)
    }

    /// Where a spot's element `skipped` is in the tile of a `step`.
    fn in_tile(&self, b: &mut Builder, step: &Expr, spot: &Spot, skipped: i64) -> Expr {
        let column = spot.column.clone() + skipped;
        let chunk = self.tiles.chunk(b, spot.panel.clone(), &spot.row, &column.floor_div(CHUNK));
        self.tiles.start(step) + chunk + column.modulo(CHUNK)
    }

    fn in_raw(&self, ring: &Ring, step: &Expr, spot: &Spot) -> Expr {
        ring.start(step) + spot.number.clone() * self.operand().lanes.into()
    }

    /// Starts the copies of a `step`. Past the last step they give zeros.
    pub fn fetch(&self, b: &mut Builder, step: &Expr) {
        let (operand, steps) = (self.operand(), self.gemm.steps());
        let (wanted, own) = (b.holds(&Guard::within(step, steps)), b.opaque(step, steps));
        self.each_spot(b, |b, spot| {
            let mut point = self.point(&spot, &own);
            for (number, &load) in operand.copied.iter().enumerate() {
                let from = self.evaluator.first_address(b, &mut point, load);
                let from = from.masked(b.both(from.mask, wanted));
                let (ring, to) = match self.raw.get(number) {
                    Some(ring) => (ring, self.in_raw(ring, step, &spot)),
                    None => (&self.tiles, self.in_tile(b, step, &spot, 0)),
                };
                ring.copy(b, from, &to, COPY_BYTES);
            }
        });
    }

    /// Writes the tile of a `step` whose copies have arrived. One past the last step is never used.
    pub fn compute(&self, b: &mut Builder, step: &Expr) {
        let (operand, steps) = (self.operand(), self.gemm.steps());
        let number = b.index(step);
        let own = b.least(number, steps - 1);
        let own = if step.bounds().1 < steps { step.clone() } else { variable(own, steps) };
        let words = self.tiles.place.viewed_as(DType::U32);
        self.each_spot(b, |b, spot| {
            let mut point = self.point(&spot, &own);
            for (&load, ring) in operand.copied.iter().zip(&self.raw) {
                let from = self.in_raw(ring, step, &spot);
                let elements = match ring.place.dtype {
                    DType::I8 | DType::U8 => load_as_words(b, ring.place, &from),
                    _ => ring.place.load(b, &(from + lane(operand.lanes)), &Guard::default(), operand.lanes),
                };
                point.set(load, elements);
            }
            let value = self.unrounded(b, &mut point);
            let pairs: Vec<Reg> =
                (0..operand.lanes).step_by(2).map(|first| rounded_pair(b, value, first, self.gemm.dtype)).collect();
            for (number, pairs) in (0..).zip(pairs.chunks(CHUNK as usize / 2)) {
                let (to, lanes) = (self.in_tile(b, step, &spot, number * CHUNK).floor_div(2), pairs.len() as u32);
                let chunk = b.pack(pairs);
                words.store(b, &(to + lane(lanes)), None, chunk, lanes);
            }
        });
    }

    /// The operand as an `F32` that rounds to it, and zero past the end of the sum.
    fn unrounded(&self, b: &mut Builder, point: &mut Point) -> Reg {
        let (nest, node) = (self.gemm.nest, self.operand().node);
        let rounds = |wide| nest.node(wide).dtype == DType::F32 && nest.node(node).dtype == self.gemm.dtype;
        let node = match &nest.node(node).op {
            Op::Map(ScalarOp::Convert, wide) if rounds(wide[0]) => wide[0],
            _ => node,
        };
        let value = self.evaluator.value(b, point, node);
        let (value, zero) = (b.convert(value, DType::F32), b.constant(Scalar::zero(DType::F32), 1));
        self.evaluator.inside(b, point, nest.inner_axes()).map_or(value, |inside| b.select(inside, value, zero))
    }
}

/// The 8-bit integers of one copy.
fn load_as_words(b: &mut Builder, place: Place, first: &Expr) -> Reg {
    let words = place.viewed_as(DType::U32).load(b, &(first.floor_div(4) + lane(4)), &Guard::default(), 4);
    let byte = |number: i64| {
        let word = b.extract(words, number as u32 / 4);
        integer_in_word(b, word, place.dtype, number % 4)
    };
    let bytes: Vec<Reg> = (0..COPY_BYTES).map(byte).collect();
    b.pack(&bytes)
}
