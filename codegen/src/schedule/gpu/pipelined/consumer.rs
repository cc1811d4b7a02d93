//! The consumers: warpgroups that multiply each filled stage of the ring.

use std::ops::Range;

use rustc_hash::FxHashMap;
use xlac_ir::DType;
use xlac_ir::index::{Expr, Guard};
use xlac_ir::kernel::{NodeId, Op};
use xlac_ir::lir::matrix::{self, Left, Matrix, Mma, PANEL, WARP_ROWS};
use xlac_ir::lir::{Builder, Reg, Stmt, Var};
use xlac_ir::scalar::{Scalar, ScalarOp};

use super::tiling::{Piece, Tiled};
use super::walk::Tile;
use super::{Block, prologue};
use crate::schedule::common::arithmetic::Arithmetic;
use crate::schedule::common::evaluate::{Indexing, Point, lane, variable};
use crate::schedule::gpu::mma::{
    QUAD, WARP, WARPGROUP_ROWS, integer_in_word, rounded_to_tf32, rounded_word, variables, warpgroup,
};
use crate::schedule::gpu::queue::Cursor;

/// The vectors that a thread has loaded from a stage, by their load and position.
type Loaded = FxHashMap<(NodeId, Expr), Reg>;

pub struct Consumer<'a> {
    block: &'a Block<'a>,
    cursor: Cursor,
    warpgroup: Expr,
    /// Those of each sum in turn.
    accumulators: Vec<Var>,
}

/// The first (0) or second (1) of a consumer's rows in the tile, and its place among the threads that share them.
pub fn row_and_member(b: &mut Builder, tiled: &Tiled, which: i64) -> (Expr, Expr) {
    let thread = variable(b.thread_id(), tiled.consumer_threads());
    let quad = thread.modulo(WARP).floor_div(QUAD);
    let warp = thread.floor_div(WARP);
    let row = match (tiled.has_adjacent_rows(), tiled.gemm.dtype) {
        (false, _) => warp * WARP_ROWS + quad + which * WARP_ROWS / 2,
        // Half a warp loads from four rows of a swizzled panel. Its two chunks meet no bank twice if they are four apart.
        (true, DType::F32) => {
            let chunk =
                warp.floor_div(2) * 8 + warp.modulo(2) * 2 + quad.floor_div(2).modulo(2) * 4 + quad.floor_div(4);
            chunk * 4 + quad.modulo(2) * 2 + which
        }
        (true, _) => warp * WARP_ROWS + quad * 2 + which,
    };
    (row, thread.modulo(QUAD))
}

impl<'a> Consumer<'a> {
    pub fn new(b: &mut Builder, block: &'a Block) -> Self {
        let Tiled { gemm, tiling, .. } = block.tiled;
        let accumulators = variables(b, gemm.sum_type(), gemm.sums.len() as i64 * tiling.tile[1] / 2);
        Self { block, cursor: block.operands.cursor(b), warpgroup: warpgroup(b), accumulators }
    }

    /// Gives the thread's part of each sum in turn.
    pub fn multiply(&self, b: &mut Builder, tile: &Tile) -> Vec<Var> {
        let zero = b.i32(0);
        let Some(run) = self.block.tiled.run_steps() else {
            self.sum(b, tile, zero, Some(tile.steps));
            return self.accumulators.clone();
        };
        let totals = variables(b, DType::F32, self.accumulators.len() as i64);
        self.clear(b, &totals);
        b.for_range(zero, tile.steps, run, |b, first| {
            let end = b.add(first, run);
            let end = (run > 1).then(|| b.least(end, tile.steps));
            self.sum(b, tile, first, end);
            for (&total, &sum) in totals.iter().zip(&self.accumulators) {
                let (old, added) = (b.get(total), b.get(sum));
                let new = b.add(old, added);
                b.set(total, new);
            }
        });
        totals
    }

    fn clear(&self, b: &mut Builder, matrix: &[Var]) {
        let zero = b.constant(Scalar::zero(self.block.tiled.gemm.sum_type()), 1);
        matrix.iter().for_each(|&var| b.set(var, zero));
    }

    /// Sums the steps from `first` to before `end`, or just the first.
    fn sum(&self, b: &mut Builder, tile: &Tile, first: Reg, end: Option<Reg>) {
        let Block { tiled, operands, .. } = self.block;
        let latest = b.var(first);
        let latest_slot = |b: &mut Builder| variable(b.get(latest), tiled.tiling.stages);
        // The registers of a computed operand are free only when its multiplication has ended. So each half of a step
        // is computed while the other is multiplied.
        let parts = if tiled.gemm.sides[0].is_in_registers() { 2 } else { 1 };
        let take = |b: &mut Builder, step: Reg, accumulate: bool, follows: Option<Reg>| {
            let slot = self.cursor.advance(b);
            operands.await_filled(b, &slot);
            for part in 0..parts {
                self.start(b, tile, (step, &slot.number), (part, parts), accumulate || part > 0);
                if accumulate || part > 0 {
                    b.stmt(Stmt::Matrix(Matrix::AwaitEarlierMma));
                }
                if accumulate && part == 0 {
                    let earlier = latest_slot(b);
                    b.masked(follows, |b| operands.release_as_warp(b, &earlier, tiled.sharers()));
                }
            }
            let slot = b.index(&slot.number);
            b.set(latest, slot);
        };
        match end {
            // The code that computes an operand is too long to have twice.
            Some(end) if parts > 1 => {
                self.clear(b, &self.accumulators);
                b.for_range(first, end, 1, |b, step| {
                    let follows = b.below(first, step);
                    take(b, step, true, Some(follows));
                });
            }
            _ => {
                let second = b.add(first, 1);
                take(b, first, false, None);
                end.into_iter().for_each(|end| b.for_range(second, end, 1, |b, step| take(b, step, true, None)));
            }
        }
        let slot = latest_slot(b);
        b.stmt(Stmt::Matrix(Matrix::AwaitMma(self.accumulators.clone())));
        operands.release_as_warp(b, &slot, tiled.sharers());
    }

    /// Starts the multiplications of one of some equal `parts` of a `step`, whose tiles are in a `slot`.
    fn start(
        &self,
        b: &mut Builder,
        tile: &Tile,
        (step, slot): (Reg, &Expr),
        (part, parts): (i64, i64),
        accumulate: bool,
    ) {
        let Block { tiled, memory, .. } = self.block;
        let Tiled { gemm, tiling, .. } = tiled;
        let (stage, k) = (slot.clone() * tiled.stage_bytes, variable(step, tiled.steps()) * tiling.tile_k);
        let places = tiling.tile_k * gemm.dtype.bytes() / 2 / parts;
        let piece = |side: usize, sum: usize| {
            let operand = sum % gemm.sides[side].operands.len();
            tiled.pieces.iter().find(|piece| (piece.side, piece.operand) == (side, operand)).expect("it has a window")
        };
        let shared = |b: &mut Builder, piece: &Piece, row: Expr| {
            let (row, column) = if piece.window.k_major { (row, part * places) } else { (row + part * places, 0) };
            let offset = b.index(&((stage.clone() + piece.offset).floor_div(2) + row * PANEL));
            matrix::Tile { memory: *memory, offset, rows: piece.layout.rows, column }
        };
        let left = |operand: usize| match piece(0, operand) {
            _ if gemm.sides[0].operands[operand].in_registers => {
                let (first_k, words) =
                    (tile.first_k.clone() + k.clone(), part * places / QUAD..(part + 1) * places / QUAD);
                Left::Pairs(self.fragment(b, tile, operand, (&stage, &first_k), words))
            }
            own if own.window.k_major => Left::Shared(shared(b, own, self.warpgroup.clone() * WARPGROUP_ROWS)),
            own => Left::Transposed(shared(b, own, self.warpgroup.clone() * tiling.tile_k)),
        };
        let lefts: Vec<Left> = (0..gemm.sides[0].operands.len()).map(left).collect();

        // Right tiles that continue each other are one wider tile.
        let (rights, sums) = (&gemm.sides[1].operands, gemm.sums.len());
        let k_major = |sum: usize| rights[sum % rights.len()].windows[0].k_major;
        let is_one = (lefts.len() == 1 && gemm.prologue.is_none())
            && (!k_major(0) || piece(1, 0).layout.panels() == 1)
            && (0..sums).all(|sum| k_major(sum) == k_major(0));
        let each = self.accumulators.len() / if is_one { 1 } else { sums };
        let product = |(sum, accumulators): (usize, &[Var])| Mma {
            dtypes: [0, 1].map(|side| gemm.sides[side].dtype),
            accumulators: accumulators.into(),
            accumulate,
            left: lefts[sum % lefts.len()].clone(),
            right: match gemm.prologue {
                Some(_) => prologue::tile(b, self.block, &k, part * places),
                None => shared(b, piece(1, sum), 0.into()),
            },
            transposed: k_major(sum),
            k: places,
        };
        let products = self.accumulators.chunks(each).enumerate().map(product).collect();
        b.stmt(Stmt::Matrix(Matrix::Multiply(products)));
    }

    /// Computes some of the thread's `words` of a left `operand`, for the step that starts at `first_k`.
    fn fragment(
        &self,
        b: &mut Builder,
        tile: &Tile,
        operand: usize,
        (stage, first_k): (&Expr, &Expr),
        words: Range<i64>,
    ) -> Vec<Reg> {
        let Block { tiled, walk, .. } = self.block;
        let (gemm, mut loaded) = (&tiled.gemm, Loaded::default());
        let per_word = 4 / gemm.dtype.bytes();
        let word = |word: i64| {
            let (row, member) = row_and_member(b, tiled, word % 2);
            let element = |place: i64| {
                let k = (member.clone() + word / 2 * QUAD) * per_word + place;
                let mut coords = tile.coords.clone();
                gemm.sides[0].free.place(&(tile.first[0].clone() + row.clone()), &mut coords);
                gemm.k.place(&(first_k.clone() + k.clone()), &mut coords);
                let mut point = Point::new(coords, 1);
                for piece in tiled.pieces.iter().filter(|piece| (piece.side, piece.operand) == (0, operand)) {
                    let element = self.read(b, piece, stage, [&row, &k], &mut loaded);
                    for (load, guard) in piece.window.loads(gemm.nest) {
                        let zero = b.constant(Scalar::zero(piece.window.dtype), 1);
                        let guard = guard.map(|constraint| constraint.at(&point.coords));
                        point.set(load, b.holds(&guard).map_or(element, |holds| b.select(holds, element, zero)));
                    }
                }
                let value = self.unrounded(b, &mut point, gemm.sides[0].operands[operand].node);
                let zero = b.constant(Scalar::zero(b.ty(value).dtype), 1);
                let inside = walk.evaluator.inside(b, &point, gemm.nest.inner_axes());
                inside.map_or(value, |inside| b.select(inside, value, zero))
            };
            let elements: Vec<Reg> = (0..per_word).map(element).collect();
            as_word(b, &elements, gemm.dtype)
        };
        words.map(word).collect()
    }

    /// The element that a point of the tile reads. Its neighbours come with it, if they are the thread's own.
    fn read(&self, b: &mut Builder, piece: &Piece, stage: &Expr, point: [&Expr; 2], loaded: &mut Loaded) -> Reg {
        let [column, row] = piece.window.element(point);
        let known = |lanes: i64| Some((lanes as u32, column.modulo(lanes).as_constant()?));
        let (lanes, place) = [4, 2].into_iter().find_map(known).unwrap_or((1, 0));
        let first = piece.layout.position(b, &(stage.clone() + piece.offset), &row, &(column - place));
        let (memory, dtype) = (piece.layout.place(b, self.block.memory), piece.window.dtype);
        let as_word = dtype.is_integer() && dtype.bytes() == 1;
        let vector = *loaded.entry((piece.window.load, first)).or_insert_with_key(|(_, first)| {
            let Some(bytes) = DType::unsigned(8 * lanes).filter(|_| as_word) else {
                return memory.load(b, &(first.clone() + lane(lanes)), &Guard::default(), lanes);
            };
            let bytes = memory.viewed_as(bytes).load(b, &first.floor_div(lanes.into()), &Guard::default(), 1);
            b.convert(bytes, DType::U32)
        });
        if as_word { integer_in_word(b, vector, dtype, place) } else { b.extract(vector, place as u32) }
    }

    /// The value of an operand: as a `U8` for 8-bit tiles, and otherwise as an `F32` that rounds to it.
    fn unrounded(&self, b: &mut Builder, point: &mut Point, node: NodeId) -> Reg {
        let (nest, dtype, evaluator) =
            (self.block.tiled.gemm.nest, self.block.tiled.gemm.dtype, self.block.walk.evaluator);
        let rounds = |wide| nest.node(wide).dtype == DType::F32 && nest.node(node).dtype == dtype && dtype.bits() == 16;
        let source = match &nest.node(node).op {
            Op::Map(ScalarOp::Convert, wide) if rounds(wide[0]) => wide[0],
            _ => node,
        };
        let value = evaluator.value(b, point, source);
        let value = if dtype.bits() == 8 { b.bitcast(value, DType::U8) } else { b.convert(value, DType::F32) };
        if dtype != DType::F32 || matches!(nest.node(node).op, Op::Load { .. }) {
            return value;
        }
        rounded_to_tf32(b, value)
    }
}

fn as_word(b: &mut Builder, elements: &[Reg], dtype: DType) -> Reg {
    match dtype.bytes() {
        4 => b.bitcast(elements[0], DType::U32),
        2 => rounded_word(b, elements, dtype),
        _ => elements.iter().zip(0..).fold(b.int(DType::U32, 0), |word, (&byte, place)| {
            let byte = b.convert(byte, DType::U32);
            let byte = b.shift_left(byte, 8 * place);
            b.or(word, byte)
        }),
    }
}
