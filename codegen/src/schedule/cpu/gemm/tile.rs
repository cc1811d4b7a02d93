//! The loops of one block: over slices of K, tiles of rows and the panels of its panel set.

use xlac_ir::index::{Expr, Guard, linearize};
use xlac_ir::kernel::Nest;
use xlac_ir::lir::amx::TileProduct;
use xlac_ir::lir::{Builder, Inst, Intrinsic, Reg, Stmt, Var};
use xlac_ir::scalar::{Scalar, ScalarOp};

use super::axes::Slice;
use super::blocking::{Columns, Rows};
use super::pack::{PackedRows, Panels, Site, each_panel, words};
use super::shape::Gemm;
use super::unit::Unit;
use crate::schedule::common::arithmetic::{Arithmetic, ceil_div};
use crate::schedule::common::evaluate::{Evaluator, Indexing, Place, Point, lane};
use crate::schedule::cpu::block::{digits, origin, scratch};
use crate::schedule::cpu::hints::prefetch;
use crate::schedule::cpu::walk::{Share, count, shifted_back};

/// The kernel's buffers, and with split-K the accumulators of all blocks, for each level of the cascade.
type Places<'a> = (&'a [Place], &'a [Place]);

pub fn multiply(b: &mut Builder, nest: &Nest, gemm: &Gemm, (places, partials): Places, number: &Expr) {
    let evaluator = Evaluator::new(nest, places);
    let [result, split] = [number.floor_div(gemm.splits()), number.modulo(gemm.splits())];
    let (point, tiles, panel_set) = locate(b, &evaluator, gemm, &result);
    let own = |_| scratch(b, gemm.dtype, gemm.accumulators());
    let (accumulators, first_accumulator) = match partials {
        [] => ((0..gemm.cascade().levels()).map(own).collect(), 0.into()),
        _ => (partials.into(), number.clone() * gemm.accumulators()),
    };
    let block = Block {
        gemm,
        site: Site { evaluator: &evaluator, point: &point },
        tiles,
        panel_set,
        panels: (gemm.blocking.columns != Columns::InPlace).then(|| Panels::new(b, gemm)),
        packed_rows: (gemm.blocking.rows == Rows::Copied || gemm.unit != Unit::Fma).then(|| PackedRows::new(b, gemm)),
        accumulators,
        first_accumulator,
    };
    let slices = share(&b.opaque(&split, gemm.splits()), gemm.block_slices());
    b.repeat(gemm.block_slices(), |b, within| {
        let number = slices.start.clone() + within.clone();
        count(b, &(number.clone()..number + 1), 0..gemm.slices.blocks(), |b, number| block.slice(b, &number, within));
    });
}

/// Adds up what the splits of K have left, and runs the epilogue.
pub fn merge(b: &mut Builder, nest: &Nest, gemm: &Gemm, (places, partials): Places, number: &Expr) {
    let evaluator = Evaluator::new(nest, places);
    let (point, tiles, panel_set) = locate(b, &evaluator, gemm, number);
    let block = Block {
        gemm,
        site: Site { evaluator: &evaluator, point: &point },
        tiles,
        panel_set,
        panels: None,
        packed_rows: None,
        accumulators: partials.into(),
        first_accumulator: number.clone() * (gemm.splits() * gemm.accumulators()),
    };
    block.each_tile(b, |b, tile| block.finish(b, &tile));
}

/// The batch, the tiles of rows and the panels whose results a block computes.
fn locate(b: &mut Builder, evaluator: &Evaluator, gemm: &Gemm, number: &Expr) -> (Point, Share, Share) {
    let (origin, at) = (origin(b, evaluator), digits(b, number, &gemm.blocks()));
    let point = evaluator.moved(&origin, gemm.batch.at(&origin.coords, &at[0]), 1);
    (point, share(&at[1], gemm.blocking.tiles), share(&at[2], gemm.blocking.panels))
}

fn share(number: &Expr, size: i64) -> Share {
    number.clone() * size..(number.clone() + 1) * size
}

struct Block<'a> {
    gemm: &'a Gemm,
    /// In the block's batch.
    site: Site<'a>,
    tiles: Share,
    panel_set: Share,
    panels: Option<Panels<'a>>,
    packed_rows: Option<PackedRows<'a>>,
    /// The accumulators of one tile of rows across the panel set, or of all the tiles if they wait for further slices.
    /// There is an array for each level of the cascade.
    accumulators: Vec<Place>,
    first_accumulator: Expr,
}

struct RowTile {
    /// Which of the block's tiles it is.
    number: Expr,
    first_row: Expr,
    /// The last tile overlaps the one before, and stores only these of its rows.
    own_rows: Share,
    /// Where its accumulators are.
    accumulators: Expr,
}

/// One slice of one tile of rows.
struct Pass {
    tile: RowTile,
    /// The steps of K that it takes, and the first step that is packed.
    steps: Share,
    packed_from: Expr,
    /// The number of the slice among the block's.
    slice: Expr,
}

impl Block<'_> {
    fn each_tile(&self, b: &mut Builder, body: impl FnOnce(&mut Builder, RowTile)) {
        let (rows, height) = (self.gemm.tile.rows, self.gemm.rows.points());
        count(b, &self.tiles, 0..ceil_div(height, rows), |b, tile| {
            let (number, first_own) = (tile.clone() - self.tiles.start.clone(), tile * rows);
            let first_row = shifted_back(b, &first_own, rows, height);
            let accumulators = self.first_accumulator.clone() + number.clone() * self.gemm.tile_pitch();
            body(b, RowTile { number, own_rows: first_own - first_row.clone()..rows.into(), first_row, accumulators });
        });
    }

    /// `number` counts among all slices, and `within` among the block's.
    fn slice(&self, b: &mut Builder, number: &Expr, within: Expr) {
        let (gemm, k_extents) = (self.gemm, &self.gemm.k.extents);
        let firsts: Vec<Expr> = gemm.slices.shares(b, number).into_iter().map(|share| share.start).collect();
        let sizes = &gemm.slices.chunks;
        // The last slice overlaps the one before, and skips some steps. AMX cannot, and multiplies zeros instead.
        let start = |level: usize| match gemm.unit {
            Unit::Amx(_) => firsts[level].clone(),
            _ => shifted_back(b, &firsts[level], sizes[level], k_extents[level]),
        };
        let starts = (0..sizes.len()).map(start).collect();
        let slice = Slice { axes: &gemm.k, group: gemm.unit.group(), starts, sizes };
        self.panels.iter().for_each(|panels| panels.pack(b, self.site, &self.panel_set, &slice));

        let packed_from = linearize(&slice.starts, k_extents);
        let is_last = b.holds(&Guard::default().and_at_least_zero(number.clone() - (gemm.slices.blocks() - 1)));
        let if_finishing = |b: &mut Builder, body: &dyn Fn(&mut Builder)| {
            if gemm.splits() == 1 {
                b.masked(is_last, body);
            }
        };
        self.each_tile(b, |b, tile| {
            let steps = linearize(&firsts, k_extents)..packed_from.clone() + gemm.slice_steps();
            let pass = Pass { tile, steps, packed_from: packed_from.clone(), slice: within };
            self.packed_rows
                .iter()
                .for_each(|packed_rows| packed_rows.pack(b, self.site, &pass.tile.first_row, &slice));
            each_panel(b, gemm, &self.panel_set, |b, panel, first_column| {
                if_finishing(b, &|b| self.prefetch_results(b, &pass, &first_column));
                self.panel(b, &pass, &panel, &first_column);
            });
            if_finishing(b, &|b| self.finish(b, &pass.tile));
        });
    }

    /// The lines that `finish` needs arrive while the tile is multiplied.
    fn prefetch_results(&self, b: &mut Builder, pass: &Pass, first_column: &Expr) {
        let (gemm, Site { evaluator, point }) = (self.gemm, self.site);
        b.repeat(gemm.tile.rows, |b, row| {
            let coords =
                gemm.columns.at(&gemm.rows.at(&point.coords, &(pass.tile.first_row.clone() + row)), first_column);
            prefetch(b, evaluator, &gemm.result_streams, evaluator.moved(point, coords, 1), gemm.panel_width());
        });
    }

    /// The next panel set arrives while this one is multiplied. Each tile asks for its share, a little at each step.
    fn prefetch_next_panels(&self, b: &mut Builder, pass: &Pass, first_column: &Expr, step: &Expr) {
        let (gemm, Site { evaluator, point }) = (self.gemm, self.site);
        for stream in &gemm.panel_streams {
            let coords = gemm.columns.at(&gemm.k.at(&point.coords, &0.into()), first_column);
            let panel = evaluator.locate(b, &mut evaluator.moved(point, coords, 1), &stream.offset);
            let share = (pass.tile.number.clone() * gemm.k.points() + step.clone())
                * ceil_div(gemm.panel_width(), gemm.blocking.tiles);
            evaluator.places[stream.buffer.index()]
                .prefetch(b, &(panel + gemm.panel_set_width() * gemm.k.points() + share));
        }
    }

    fn panel(&self, b: &mut Builder, pass: &Pass, panel: &Expr, first_column: &Expr) {
        let (gemm, tile) = (self.gemm, self.gemm.tile);
        let multiply = |vectors| move |b: &mut Builder| self.multiply(b, pass, (panel, first_column), vectors);
        let beyond = first_column.clone() + gemm.panel_width() - gemm.columns.points();
        match (tile.last_vectors < tile.vectors).then(|| b.holds(&Guard::default().and_at_least_zero(beyond))) {
            Some(Some(is_last)) => b.branch(is_last, multiply(tile.last_vectors), multiply(tile.vectors)),
            _ => multiply(tile.vectors)(b),
        }
    }

    /// Adds one slice to the accumulators of one tile.
    fn multiply(&self, b: &mut Builder, pass: &Pass, (panel, first_column): (&Expr, &Expr), vectors: i64) {
        let (gemm, site, lanes, pitch) = (self.gemm, self.site, self.gemm.lanes, self.gemm.accumulator_pitch());
        let corner = pass.tile.accumulators.clone() + panel.clone() * gemm.panel_width();
        if let (Unit::Amx(dtype), Some(rows), Some(panels)) = (gemm.unit, &self.packed_rows, &self.panels) {
            let slice = b.index(&pass.slice);
            let product = TileProduct {
                dtype,
                size: [gemm.padded(gemm.tile.rows), vectors * i64::from(lanes)],
                steps: gemm.padded(gemm.slice_steps()),
                left: rows.words(b),
                right: panels.words(b, panel),
                result: words(b, self.accumulators[0], &corner, pitch),
                accumulate: b.unequal(slice, 0),
            };
            b.stmt(Stmt::Amx(product));
            return self.carry(b, (&corner, vectors), &pass.slice, gemm.block_slices());
        }
        let columns = || (0..vectors).map(|vector| vector * i64::from(lanes));
        let cells = (0..gemm.tile.rows).flat_map(|row| columns().map(move |column| row * pitch + column));
        let offsets: Vec<Expr> = cells.map(|cell| corner.clone() + lane(lanes) + cell).collect();
        let init = site.value(b, gemm.init, site.point.coords.clone(), 1);
        let init = b.splat(init, lanes);
        let Some(runs) = gemm.runs_in_slice() else {
            let accumulators: Vec<Var> = offsets.iter().map(|_| b.var(init)).collect();
            self.update_if_resumed(b, &pass.slice, &accumulators, &offsets, |_, _, stored| stored);
            self.steps(b, pass, (panel, first_column), &accumulators, None);
            return self.store(b, &accumulators, &offsets);
        };
        let (length, zero) =
            (ceil_div(gemm.slice_steps(), runs), b.constant(Scalar::from_f64(gemm.dtype, -0.0), lanes));
        b.repeat(runs, |b, run| {
            let number = pass.slice.clone() * runs + run.clone();
            let is_first = b.holds(&Guard::within(&number, 1));
            let start = is_first.map_or(init, |is_first| b.select(is_first, init, zero));
            let accumulators: Vec<Var> = offsets.iter().map(|_| b.var(start)).collect();
            let steps = (runs > 1).then(|| share(&run, length));
            self.steps(b, pass, (panel, first_column), &accumulators, steps);
            self.update_if_resumed(b, &number, &accumulators, &offsets, |b, sum, stored| {
                let sum = b.get(sum);
                b.add(stored, sum)
            });
            self.store(b, &accumulators, &offsets);
            self.carry(b, (&corner, vectors), &number, runs * gemm.block_slices());
        });
    }

    /// Carries those levels of a tile's cascade that are due after one of its `runs`.
    fn carry(&self, b: &mut Builder, (corner, vectors): (&Expr, i64), run: &Expr, runs: i64) {
        let (gemm, lanes, levels) = (self.gemm, self.gemm.lanes, &self.accumulators);
        if levels.len() == 1 {
            return;
        }
        let zero = b.constant(Scalar::from_f64(gemm.dtype, -0.0), lanes);
        let each_cell = |b: &mut Builder, body: &dyn Fn(&mut Builder, Expr)| {
            b.repeat(gemm.tile.rows * vectors, |b, cell| {
                let (row, vector) = (cell.floor_div(vectors), cell.modulo(vectors));
                body(b, corner.clone() + row * gemm.accumulator_pitch() + vector * lanes.into() + lane(lanes));
            });
        };
        let is_first = b.holds(&Guard::within(run, 1));
        b.masked(is_first, |b| {
            each_cell(b, &|b, at| levels[1..].iter().for_each(|level| level.store(b, &at, None, zero, lanes)));
        });
        // The count wraps to zero after the last run, which makes every level due.
        let done = b.index(&(run.clone() + 1).modulo(runs));
        gemm.cascade().carry_due(b, done, &mut |b, level| {
            each_cell(b, &|b, offset| {
                let [lower, upper] = [level, level + 1].map(|at| levels[at].load(b, &offset, &Guard::default(), lanes));
                let merged = b.add(upper, lower);
                levels[level + 1].store(b, &offset, None, merged, lanes);
                levels[level].store(b, &offset, None, zero, lanes);
            });
        });
    }

    /// Sets each of `accumulators` from its stored value, unless this is the first `run`.
    fn update_if_resumed(
        &self,
        b: &mut Builder,
        run: &Expr,
        accumulators: &[Var],
        offsets: &[Expr],
        update: impl Fn(&mut Builder, Var, Reg) -> Reg,
    ) {
        let is_resumed = Guard::default().and_at_least_zero(run.clone() - 1);
        if !is_resumed.is_never() {
            let is_resumed = b.holds(&is_resumed);
            b.masked(is_resumed, |b| {
                for (&sum, offset) in accumulators.iter().zip(offsets) {
                    let stored = self.accumulators[0].load(b, offset, &Guard::default(), self.gemm.lanes);
                    let value = update(b, sum, stored);
                    b.set(sum, value);
                }
            });
        }
    }

    fn store(&self, b: &mut Builder, accumulators: &[Var], offsets: &[Expr]) {
        for (&sum, offset) in accumulators.iter().zip(offsets) {
            let value = b.get(sum);
            self.accumulators[0].store(b, offset, None, value, self.gemm.lanes);
        }
    }

    /// The micro-kernel: adds the steps of the slice to `accumulators`, or only one `run` of them.
    fn steps(
        &self,
        b: &mut Builder,
        pass: &Pass,
        (panel, first_column): (&Expr, &Expr),
        accumulators: &[Var],
        run: Option<Share>,
    ) {
        let (gemm, site, lanes) = (self.gemm, self.site, self.gemm.lanes);
        let vectors = accumulators.len() as i64 / gemm.tile.rows;
        let columns = || (0..vectors).map(|vector| vector * i64::from(lanes));
        let skipped = pass.steps.start.clone() - pass.packed_from.clone();
        let (steps, within, origin) = match &run {
            Some(run) => {
                let steps = skipped.clone() + run.start.clone()..skipped.clone() + run.end.clone();
                (steps, 0..gemm.slice_steps(), pass.packed_from.clone())
            }
            None => (pass.steps.clone(), 0..gemm.k.points(), 0.into()),
        };
        let first = run.map_or(skipped, |_| steps.start.clone());
        let panels = self.panels.as_ref().map(|panels| (panels, panels.cursor(b, panel, &first)));
        count(b, &steps, within, |b, step| {
            let step = step + origin;
            self.prefetch_next_panels(b, pass, first_column, &step);
            let (coords, packed) = (gemm.k.at(&site.point.coords, &step), step - pass.packed_from.clone());
            let in_place = |b: &mut Builder, column: i64| {
                let coords = gemm.columns.at(&coords, &(first_column.clone() + column + lane(lanes)));
                site.value(b, gemm.rhs, coords, lanes)
            };
            let columns = match panels {
                Some((panels, cursor)) => panels.next(b, cursor, vectors),
                None => columns().map(|column| in_place(b, column)).collect(),
            };
            for (row, accumulators) in (0..).zip(accumulators.chunks(columns.len())) {
                let element = match &self.packed_rows {
                    Some(packed_rows) => packed_rows.load(b, row, &packed),
                    None => site.value(b, gemm.lhs, gemm.rows.at(&coords, &(pass.tile.first_row.clone() + row)), 1),
                };
                for (&sum, &column) in accumulators.iter().zip(&columns) {
                    let before = b.get(sum);
                    let after = multiply_add(b, gemm.unit, [element, column, before]);
                    b.set(sum, after);
                }
            }
        });
    }

    /// The epilogue: evaluates the rest of the nest from the finished accumulators. It is a loop, so the code is there
    /// only once.
    fn finish(&self, b: &mut Builder, tile: &RowTile) {
        let (gemm, Site { evaluator, point }) = (self.gemm, self.site);
        let (lanes, width, first) =
            (gemm.result_lanes, gemm.panel_set_width(), self.panel_set.start.clone() * gemm.panel_width());
        count(b, &tile.own_rows, 0..gemm.tile.rows, |b, row| {
            let coords = gemm.rows.at(&point.coords, &(tile.first_row.clone() + row.clone()));
            gemm.result_runs.cover_within(b, (&first, width), lanes, &coords, |b, coords, column| {
                let (mut point, column) = (evaluator.moved(point, coords, lanes), column + lane(lanes));
                let needed = match gemm.result_runs.are_seamless(lanes) {
                    true => Guard::default(),
                    false => Guard::within(&column, width),
                };
                point.mask = b.holds(&needed);
                // The last split may end before its levels are due.
                let levels = &self.accumulators[if gemm.splits() > 1 { 0 } else { self.accumulators.len() - 1 }..];
                let mut terms = Vec::new();
                for split in 0..gemm.splits() {
                    let start = tile.accumulators.clone() + split * gemm.accumulators();
                    let offset = start + row.clone() * gemm.accumulator_pitch() + column.clone();
                    terms.extend(levels.iter().map(|level| level.load(b, &offset, &needed, lanes)));
                }
                let sum = terms[1..].iter().fold(terms[0], |sum, &term| b.add(sum, term));
                point.set_results(gemm.sum, &[sum]);
                evaluator.run(b, &mut [point], &evaluator.nest.stores);
            });
        });
    }
}

fn multiply_add(b: &mut Builder, unit: Unit, [x, y, sum]: [Reg; 3]) -> Reg {
    if let Unit::Dot(dtype) = unit {
        let x = b.splat(x, b.ty(sum).lanes);
        return b.inst(Inst::Intrinsic(Intrinsic::Dot(dtype), [x, y, sum].into()), b.ty(sum));
    }
    if b.ty(sum).dtype.is_float() {
        return b.map(ScalarOp::Fma, &[x, y, sum]);
    }
    let product = b.map(ScalarOp::Mul, &[x, y]);
    b.map(ScalarOp::Add, &[sum, product])
}
