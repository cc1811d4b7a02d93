//! Weight-stationary matmuls: in a persistent loop, each block keeps one tile of the weights in shared memory, with all of its K.
//!
//! The other operand, the activations, goes from the cache straight into registers. Warps share out K, and add up their parts
//! through shared memory. Each thread reads just the words of the tile that it wrote, so the tile needs no barrier.

use std::fmt;

use xlac_ir::DType;
use xlac_ir::index::{Expr, Guard, delinearize};
use xlac_ir::kernel::{Form, Nest, Op};
use xlac_ir::lir::matrix::{Matrix, WARP_ROWS};
use xlac_ir::lir::{Builder, Reg, Stmt, Var};
use xlac_ir::scalar::{Comparison, Scalar, ScalarOp};

use super::budget::Budget;
use super::mma::{QUAD, WARP, rounded_pair};
use super::traffic::Traffic;
use crate::schedule::common::arithmetic::{Arithmetic, ceil_div};
use crate::schedule::common::cost::{Candidate, WorkEstimate};
use crate::schedule::common::evaluate::{Evaluator, Indexing, Place, Point, lane, loads_under, thread};
use crate::schedule::common::gemm::GemmView;
use crate::schedule::common::phase::{Context, ON_CHIP, Phase};

/// The rows of activations that one instruction takes. Of the weights it takes a *strip* of [`WARP_ROWS`] columns.
const ROWS: i64 = 8;

/// A thread loads vectors of so many words along K. Those of a quad are a *chunk*, which is two instructions' K.
const WORDS: i64 = 4;
const CHUNK_BYTES: i64 = 4 * WORDS * QUAD;

/// The most vectors of activations that a thread has in flight.
const IN_FLIGHT: i64 = 16;

/// Keeps the rows of the partial sums out of each other's banks.
const PADDING: i64 = 4;

/// What a block holds before it has loaded a tile.
const NO_TILE: i64 = u32::MAX as i64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stationary {
    /// Which operand of the [`GemmView`] the weights are.
    side: usize,
    /// A block's tile of the result: rows of the activations, by columns of the weights.
    rows: i64,
    columns: i64,
    /// The strips that one warp takes.
    strips: i64,
    threads: i64,
    /// The chunks of each warp, in rounds of `unroll`.
    rounds: i64,
    unroll: i64,
    pub tiles: i64,
    /// The tiles of all matmuls of a loop are numbered together, and this is the first number of these.
    pub first_tile: i64,
}

impl Stationary {
    /// The fastest tiling of those that give each of the budget's blocks one tile. Failing that, the one with the fewest tiles.
    pub fn candidate(traffic: &Traffic, context: &Context, budget: Budget) -> Option<Candidate<Self>> {
        let Traffic { nest, target, .. } = *traffic;
        let gemm =
            GemmView::of(nest, target).filter(|_| matches!(nest.form, Form::Contraction { stationary: true, .. }))?;
        let is_constant =
            |load| matches!(nest.node(load).op, Op::Load { buffer, .. } if context.places[buffer.index()].constant);
        let sides = (0..2).filter(|&side| loads_under(nest, &[gemm.operands[side]]).into_iter().all(is_constant));
        let (side, threads) = (sides.max_by_key(|&side| gemm.own[side].points())?, budget.threads?);
        let sizes = (0..4).flat_map(|rows| {
            (0..5).flat_map(move |columns| [1, 2].map(|strips| [ROWS << rows, WARP_ROWS << columns, strips]))
        });
        let fits = |tiling: &Self| {
            4 * tiling.kept_words() <= budget.stationary_bytes(target)
                && 4 * tiling.partial_sums() <= budget.shared_bytes
        };
        let tilings = sizes.filter_map(|sizes| Self::new(&gemm, side, sizes, threads)).filter(fits);
        let best = tilings.min_by_key(|tiling| (tiling.tiles.max(budget.cores), tiling.cycles()))?;
        let work = WorkEstimate { matrix_flops: 2.0 * nest.points(!0) as f64, ..traffic.work(best.tiles, threads) };
        Some(Candidate::new(best, &work, target))
    }

    fn new(gemm: &GemmView, side: usize, [rows, columns, strips]: [i64; 3], threads: i64) -> Option<Self> {
        let tiles = gemm.batch.points()
            * ceil_div(gemm.own[1 - side].points(), rows)
            * ceil_div(gemm.own[side].points(), columns);
        let whole = Self { side, rows, columns, strips, threads, rounds: 1, unroll: 1, tiles, first_tile: 0 };
        (1..=threads / WARP).contains(&whole.column_groups()).then(|| {
            let chunks = ceil_div(gemm.k.points() * gemm.dtype.bytes(), CHUNK_BYTES * whole.k_groups());
            let rounds = ceil_div(chunks, IN_FLIGHT / (rows / ROWS));
            Self { rounds, unroll: ceil_div(chunks, rounds), ..whole }
        })
    }

    /// The warps are so many groups across the columns, by so many along K.
    fn column_groups(self) -> i64 {
        self.columns / WARP_ROWS / self.strips
    }

    fn k_groups(self) -> i64 {
        self.threads / WARP / self.column_groups()
    }

    /// For each thread, the number of the tile that it holds, and then its part of the tile.
    pub fn kept_words(self) -> i64 {
        self.threads * (1 + self.rounds * self.unroll * self.strips * 2 * WORDS)
    }

    fn partial_sums(self) -> i64 {
        self.k_groups() * self.rows * (self.columns + PADDING)
    }

    /// The cache delivers 32 bytes in a cycle, and shared memory 128. The matrix units take two cycles for an instruction.
    fn cycles(self) -> i64 {
        let chunks = self.rounds * self.unroll * self.k_groups();
        let activations = self.rows * chunks * CHUNK_BYTES;
        let on_chip = 4 * self.kept_words() + activations * self.column_groups() + 8 * self.partial_sums();
        activations / 32 + on_chip / 128 + 4 * chunks * (self.rows / ROWS) * (self.columns / WARP_ROWS)
    }

    /// Makes the block's first shared array, which the matmuls of a loop keep their tiles in.
    pub fn reserve(b: &mut Builder, words: i64) {
        let (kept, none, own) = (Place::shared(b, DType::U32, words), b.int(DType::U32, NO_TILE), thread(b));
        kept.store(b, &own, None, none, 1);
    }

    pub fn phase<'a>(self, nest: &'a Nest, context: &Context) -> Phase<'a> {
        let gemm = GemmView::of(nest, context.target).expect("the schedule is of this nest");
        Phase::new(self.tiles, self.threads as u32, move |b, places, tile| {
            let block = Block::new(b, self, &gemm, Evaluator::new(nest, places), &tile);
            block.hold_weights(b, &tile);
            let accumulators = block.multiply(b);
            block.finish(b, &accumulators);
        })
    }
}

impl fmt::Display for Stationary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { rows, columns, tiles, first_tile, .. } = self;
        write!(
            f,
            "weight-stationary gemm tile={rows}x{columns} k_groups={} blocks={first_tile}..{}",
            self.k_groups(),
            first_tile + tiles
        )
    }
}

/// The work on one tile.
struct Block<'a> {
    tiling: Stationary,
    gemm: &'a GemmView<'a>,
    evaluator: Evaluator<'a>,
    kept: Place,
    /// The coordinates of the batch axes, and the tile's first row and column.
    coords: Vec<Expr>,
    first_row: Expr,
    first_column: Expr,
    /// The first column of the thread's warp within the tile, and the warp's group along K.
    warp_column: Expr,
    k_group: Expr,
    /// The thread's quad within the warp, and its place in the quad.
    quad: Expr,
    member: Expr,
}

impl<'a> Block<'a> {
    fn new(b: &mut Builder, tiling: Stationary, gemm: &'a GemmView<'a>, evaluator: Evaluator<'a>, tile: &Expr) -> Self {
        let Stationary { side, rows, columns, strips, .. } = tiling;
        let counts = [
            gemm.batch.points(),
            ceil_div(gemm.own[1 - side].points(), rows),
            ceil_div(gemm.own[side].points(), columns),
        ];
        let (tile, mut coords) = (delinearize(tile, &counts), vec![0.into(); gemm.nest.extents.len()]);
        gemm.batch.place(&tile[0], &mut coords);
        let own = delinearize(&thread(b), &[tiling.k_groups(), tiling.column_groups(), WARP / QUAD, QUAD]);
        Self {
            tiling,
            gemm,
            evaluator,
            kept: Place::new(ON_CHIP, DType::U32, tiling.kept_words()),
            coords,
            first_row: tile[1].clone() * rows,
            first_column: tile[2].clone() * columns,
            warp_column: own[1].clone() * (strips * WARP_ROWS),
            k_group: own[0].clone(),
            quad: own[2].clone(),
            member: own[3].clone(),
        }
    }

    /// The thread's vector of one of its warp's chunks, in a `line` of the operand on `side`.
    fn point(&self, side: usize, line: &Expr, chunk: &Expr) -> Point {
        let (lanes, mut coords) = (4 * WORDS / self.gemm.dtype.bytes(), self.coords.clone());
        let chunk = self.k_group.clone() * (self.tiling.rounds * self.tiling.unroll) + chunk.clone();
        self.gemm.own[side].place(line, &mut coords);
        self.gemm.k.place(&((chunk * QUAD + self.member.clone()) * lanes + lane(lanes as u32)), &mut coords);
        Point::new(coords, lanes as u32)
    }

    /// An operand as matrix units take it, and zero past the end of K.
    fn words(&self, b: &mut Builder, side: usize, point: &mut Point) -> Vec<Reg> {
        let value = self.evaluator.value(b, point, self.gemm.operands[side]);
        let (value, zero) = (b.convert(value, DType::F32), b.constant(Scalar::zero(DType::F32), 1));
        let inside = self.evaluator.inside(b, point, self.gemm.nest.inner_axes());
        let value = inside.map_or(value, |inside| b.select(inside, value, zero));
        let value = b.splat(value, point.lanes);
        let word = |word: u32| match self.gemm.dtype {
            DType::F32 => {
                let element = b.extract(value, word);
                nearest_tf32(b, element)
            }
            dtype => rounded_pair(b, value, 2 * word, dtype),
        };
        (0..WORDS as u32).map(word).collect()
    }

    /// Where the thread keeps its vector of a `chunk`, for one `half` of its strips: eight columns.
    fn kept_at(&self, b: &mut Builder, chunk: &Expr, half: i64) -> Expr {
        let Stationary { strips, threads, .. } = self.tiling;
        ((chunk.clone() * (2 * strips) + half) * threads + thread(b)) * WORDS + threads + lane(WORDS as u32)
    }

    /// Loads the tile's weights, unless they are there. They are after the first iteration, if the grid has a block for each tile.
    fn hold_weights(&self, b: &mut Builder, tile: &Expr) {
        let Stationary { side, strips, rounds, unroll, first_tile, .. } = self.tiling;
        let (wanted, own) = (b.index(&(tile.clone() + first_tile)), thread(b));
        let (wanted, held) = (b.convert(wanted, DType::U32), self.kept.load(b, &own, &Guard::default(), 1));
        let is_missing = b.compare(Comparison::Ne, held, wanted);
        b.when(is_missing, |b| {
            self.kept.store(b, &own, None, wanted, 1);
            b.repeat(rounds * unroll, |b, chunk| {
                for half in 0..2 * strips {
                    let column = self.first_column.clone() + self.warp_column.clone() + self.quad.clone() + half * ROWS;
                    let words = self.words(b, side, &mut self.point(side, &column, &chunk));
                    let (vector, at) = (b.pack(&words), self.kept_at(b, &chunk, half));
                    self.kept.store(b, &at, None, vector, WORDS as u32);
                }
            });
        });
    }

    /// The warp's part of the sums, for each strip and each eight rows.
    fn multiply(&self, b: &mut Builder) -> Vec<Vec<[Var; 4]>> {
        let Stationary { side, rows, strips, rounds, unroll, .. } = self.tiling;
        let zero = b.constant(Scalar::zero(DType::F32), 1);
        let of_strip = |_| Vec::from_iter((0..rows / ROWS).map(|_| [(); 4].map(|()| b.var(zero))));
        let accumulators = Vec::from_iter((0..strips).map(of_strip));
        b.repeat(rounds, |b, round| {
            let chunk = |turn: i64| round.clone() * unroll + turn;
            let row = |group: i64| self.first_row.clone() + self.quad.clone() + group * ROWS;
            let points =
                |turn| Vec::from_iter((0..rows / ROWS).map(|group| self.point(1 - side, &row(group), &chunk(turn))));
            let mut points = Vec::from_iter((0..unroll).map(points));
            points
                .iter_mut()
                .flatten()
                .for_each(|point| self.evaluator.load_ahead(b, point, &[self.gemm.operands[1 - side]]));
            for (turn, points) in (0..).zip(&mut points) {
                let activations = Vec::from_iter(points.iter_mut().map(|point| self.words(b, 1 - side, point)));
                for (strip, accumulators) in (0..).zip(&accumulators) {
                    let halves = [0, 1].map(|half| {
                        let at = self.kept_at(b, &chunk(turn), 2 * strip + half);
                        self.kept.load(b, &at, &Guard::default(), WORDS as u32)
                    });
                    // Any order of K will do, if both operands have it.
                    for word in [0, 2] {
                        let left = [0, 1, 2, 3].map(|pair| b.extract(halves[pair % 2], (word + pair / 2) as u32));
                        for (words, &accumulators) in activations.iter().zip(accumulators) {
                            let (dtype, right) = (self.gemm.dtype, [words[word], words[word + 1]]);
                            b.stmt(Stmt::Matrix(Matrix::WarpMma { dtype, left, right, accumulators }));
                        }
                    }
                }
            }
        });
        accumulators
    }

    /// Adds up the warps' parts, and does the nest's stores.
    fn finish(&self, b: &mut Builder, accumulators: &[Vec<[Var; 4]>]) {
        let Stationary { side, rows, columns, threads, .. } = self.tiling;
        let partials = Place::shared(b, DType::F32, self.tiling.partial_sums());
        let at = |k_group: Expr, row: Expr, column: Expr| (k_group * rows + row) * (columns + PADDING) + column;
        for (strip, accumulators) in (0..).zip(accumulators) {
            for (number, &accumulator) in (0..).zip(accumulators.as_flattened()) {
                let row = self.member.clone() * 2 + (number / 4 * ROWS + number % 2);
                let column = self.warp_column.clone() + self.quad.clone() + (strip * WARP_ROWS + number / 2 % 2 * ROWS);
                let sum = b.get(accumulator);
                partials.store(b, &at(self.k_group.clone(), row, column), None, sum, 1);
            }
        }
        b.stmt(Stmt::Barrier);
        let lanes = (rows * columns / threads).clamp(1, WORDS);
        let first = thread(b);
        b.stride(&first, rows * columns / lanes, threads, |b, vector| {
            let (place, lanes) = (delinearize(&vector, &[rows, columns / lanes]), lanes as u32);
            let (row, column) = (place[0].clone(), place[1].clone() * lanes.into() + lane(lanes));
            let part =
                |group: i64| partials.load(b, &at(group.into(), row.clone(), column.clone()), &Guard::default(), lanes);
            let parts = Vec::from_iter((0..self.tiling.k_groups()).map(part));
            let total = parts[1..].iter().fold(parts[0], |sum, &part| b.map(ScalarOp::Add, &[sum, part]));
            let mut coords = self.coords.clone();
            self.gemm.own[1 - side].place(&(self.first_row.clone() + row), &mut coords);
            self.gemm.own[side].place(&(self.first_column.clone() + column), &mut coords);
            let mut point = Point::new(coords, lanes);
            point.set_results(self.gemm.sum.node, &[total]);
            self.evaluator.run(b, &mut [point], &self.gemm.nest.stores);
        });
    }
}

/// Matrix units cut off the digits that TF32 lacks, and a recurrence would add that bias up. A NaN must not carry into its sign.
fn nearest_tf32(b: &mut Builder, value: Reg) -> Reg {
    const HALF_A_DIGIT: i64 = 1 << 12;
    let (bits, is_number) = (b.bitcast(value, DType::U32), b.compare(Comparison::Eq, value, value));
    let raised = b.add(bits, HALF_A_DIGIT);
    b.select(is_number, raised, bits)
}
