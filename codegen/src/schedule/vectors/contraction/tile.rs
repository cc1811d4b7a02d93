//! The loops of one block: over slices of the sum, tiles of rows and the panels of its group.

use xlac_ir::index::{Expr, Guard, linearize};
use xlac_ir::kernel::Nest;
use xlac_ir::lir::{Builder, Reg, Var};
use xlac_ir::scalar::{Scalar, ScalarOp};

use super::axes::Slice;
use super::blocking::{Columns, Rows};
use super::pack::{Panels, Site, Strip, each_panel};
use super::shape::Shape;
use crate::schedule::arithmetic::{Arithmetic, ceil_div};
use crate::schedule::evaluate::{Evaluator, Indexing, Place, lane};
use crate::schedule::vectors::hints::prefetch;
use crate::schedule::vectors::walk::{Share, count, shifted_back};
use crate::schedule::vectors::{digits, origin, scratch};

pub fn block(b: &mut Builder, nest: &Nest, shape: &Shape, places: &[Place], number: &Expr) {
    let (evaluator, blocking) = (Evaluator::new(nest, places), shape.blocking);
    let (origin, at) = (origin(b, &evaluator), digits(b, number, &shape.blocks()));
    let share = |number: &Expr, size: i64| number.clone() * size..(number.clone() + 1) * size;
    let waiting_tiles = if shape.slices.blocks() > 1 { blocking.tiles } else { 1 };
    let sums = waiting_tiles * shape.tile.rows * shape.group_width() + i64::from(shape.lanes);
    let block = Block {
        shape,
        site: Site {
            evaluator: &evaluator,
            point: &evaluator.moved(&origin, shape.batch.at(&origin.coords, &at[0]), 1),
        },
        tiles: share(&at[1], blocking.tiles),
        group: share(&at[2], blocking.panels),
        panels: (blocking.columns != Columns::InPlace).then(|| Panels::new(b, shape)),
        strip: (blocking.rows == Rows::Copied).then(|| Strip::new(b, shape)),
        sums: (0..shape.cascade().levels()).map(|_| scratch(b, shape.dtype, sums)).collect(),
    };
    b.repeat(shape.slices.blocks(), |b, number| block.slice(b, number));
}

struct Block<'a> {
    shape: &'a Shape,
    /// In the block's batch.
    site: Site<'a>,
    tiles: Share,
    group: Share,
    panels: Option<Panels<'a>>,
    strip: Option<Strip<'a>>,
    /// The sums of one tile of rows across the group, or of all the tiles if they wait for further slices. There
    /// is an array for each level of the cascade.
    sums: Vec<Place>,
}

/// One slice of one tile of rows.
struct Pass {
    first_row: Expr,
    /// Where its sums are.
    sums: Expr,
    /// The steps of the whole sum that it takes, and the one that what is packed starts with.
    steps: Share,
    packed_from: Expr,
    /// The number of the slice.
    slice: Expr,
}

impl Block<'_> {
    fn slice(&self, b: &mut Builder, number: Expr) {
        let (shape, depths, height) = (self.shape, &self.shape.depth.extents, self.shape.rows.points());
        let firsts: Vec<Expr> = shape.slices.shares(b, &number).into_iter().map(|share| share.start).collect();
        let sizes = &shape.slices.chunks;
        let starts = (0..sizes.len()).map(|level| shifted_back(b, &firsts[level], sizes[level], depths[level]));
        let slice = Slice { axes: &shape.depth, starts: starts.collect(), sizes };
        self.panels.iter().for_each(|panels| panels.pack(b, self.site, &self.group, &slice));

        let packed_from = linearize(&slice.starts, depths);
        let is_last = b.holds(&Guard::default().and_at_least_zero(number.clone() - (shape.slices.blocks() - 1)));
        count(b, &self.tiles, 0..ceil_div(height, shape.tile.rows), |b, tile| {
            let waiting = if shape.slices.blocks() > 1 { tile.clone() - self.tiles.start.clone() } else { 0.into() };
            // The last tile overlaps the one before, and stores only its own rows.
            let first_own = tile * shape.tile.rows;
            let pass = Pass {
                first_row: shifted_back(b, &first_own, shape.tile.rows, height),
                sums: waiting * (shape.tile.rows * shape.group_width()),
                steps: linearize(&firsts, depths)..packed_from.clone() + shape.slice_steps(),
                packed_from: packed_from.clone(),
                slice: number,
            };
            self.strip.iter().for_each(|strip| strip.pack(b, self.site, &pass.first_row, &slice));
            each_panel(b, shape, &self.group, |b, panel, first_column| {
                b.masked(is_last, |b| self.prefetch_results(b, &pass, &first_column));
                self.panel(b, &pass, &panel, &first_column);
            });
            b.masked(is_last, |b| self.finish(b, &pass, &(first_own - pass.first_row.clone()..shape.tile.rows.into())));
        });
    }

    /// The lines that `finish` needs arrive while the tile is multiplied.
    fn prefetch_results(&self, b: &mut Builder, pass: &Pass, first_column: &Expr) {
        let (shape, Site { evaluator, point }) = (self.shape, self.site);
        b.repeat(shape.tile.rows, |b, row| {
            let coords = shape.columns.at(&shape.rows.at(&point.coords, &(pass.first_row.clone() + row)), first_column);
            prefetch(b, evaluator, &shape.result_streams, evaluator.moved(point, coords, 1), shape.panel_width());
        });
    }

    fn panel(&self, b: &mut Builder, pass: &Pass, panel: &Expr, first_column: &Expr) {
        let (shape, tile) = (self.shape, self.shape.tile);
        let multiply = |vectors| move |b: &mut Builder| self.multiply(b, pass, (panel, first_column), vectors);
        let beyond = first_column.clone() + shape.panel_width() - shape.columns.points();
        match (tile.last_vectors < tile.vectors).then(|| b.holds(&Guard::default().and_at_least_zero(beyond))) {
            Some(Some(is_last)) => b.branch(is_last, multiply(tile.last_vectors), multiply(tile.vectors)),
            _ => multiply(tile.vectors)(b),
        }
    }

    /// Adds one slice to the sums of one tile.
    fn multiply(&self, b: &mut Builder, pass: &Pass, (panel, first_column): (&Expr, &Expr), vectors: i64) {
        let (shape, site, lanes) = (self.shape, self.site, self.shape.lanes);
        let columns = || (0..vectors).map(|vector| vector * i64::from(lanes));
        let corner = pass.sums.clone() + panel.clone() * shape.panel_width() + lane(lanes);
        let cells =
            (0..shape.tile.rows).flat_map(|row| columns().map(move |column| row * shape.group_width() + column));
        let offsets: Vec<Expr> = cells.map(|cell| corner.clone() + cell).collect();
        let init = site.value(b, shape.init, site.point.coords.clone(), 1);
        let init = b.splat(init, lanes);
        let Some(runs) = shape.runs_in_slice() else {
            let sums: Vec<Var> = offsets.iter().map(|_| b.var(init)).collect();
            self.update_if_resumed(b, &pass.slice, &sums, &offsets, |_, _, stored| stored);
            self.steps(b, pass, (panel, first_column), &sums, None);
            return self.store(b, &sums, &offsets);
        };
        let (cascade, length) = (shape.cascade(), ceil_div(shape.slice_steps(), runs));
        let zero = b.constant(Scalar::from_f64(shape.dtype, -0.0), lanes);
        let each_cell = |b: &mut Builder, body: &dyn Fn(&mut Builder, Expr)| {
            b.repeat(shape.tile.rows * vectors, |b, cell| {
                let (row, vector) = (cell.floor_div(vectors), cell.modulo(vectors));
                body(b, corner.clone() + row * shape.group_width() + vector * lanes.into());
            });
        };
        let carry = &mut |b: &mut Builder, level: usize| {
            each_cell(b, &|b, offset| {
                let [lower, upper] =
                    [level, level + 1].map(|at| self.sums[at].load(b, &offset, &Guard::default(), lanes));
                let merged = b.add(upper, lower);
                self.sums[level + 1].store(b, &offset, None, merged, lanes);
                self.sums[level].store(b, &offset, None, zero, lanes);
            });
        };
        b.repeat(runs, |b, run| {
            let number = pass.slice.clone() * runs + run.clone();
            let is_first = b.holds(&Guard::within(&number, 1));
            let start = is_first.map_or(init, |is_first| b.select(is_first, init, zero));
            let sums: Vec<Var> = offsets.iter().map(|_| b.var(start)).collect();
            let first = run * length;
            self.steps(b, pass, (panel, first_column), &sums, (runs > 1).then(|| first.clone()..first + length));
            self.update_if_resumed(b, &number, &sums, &offsets, |b, sum, stored| {
                let sum = b.get(sum);
                b.add(stored, sum)
            });
            self.store(b, &sums, &offsets);
            if cascade.levels() > 1 {
                b.masked(is_first, |b| {
                    each_cell(b, &|b, at| {
                        self.sums[1..].iter().for_each(|level| level.store(b, &at, None, zero, lanes))
                    });
                });
                // All levels are due after the last run, as they are after none.
                let done = b.index(&(number + 1).modulo(runs * shape.slices.blocks()));
                cascade.carry_due(b, done, carry);
            }
        });
    }

    /// Sets each of `sums` from its stored value, unless this is the first `run`.
    fn update_if_resumed(
        &self,
        b: &mut Builder,
        run: &Expr,
        sums: &[Var],
        offsets: &[Expr],
        update: impl Fn(&mut Builder, Var, Reg) -> Reg,
    ) {
        let is_resumed = Guard::default().and_at_least_zero(run.clone() - 1);
        if !is_resumed.is_never() {
            let is_resumed = b.holds(&is_resumed);
            b.masked(is_resumed, |b| {
                for (&sum, offset) in sums.iter().zip(offsets) {
                    let stored = self.sums[0].load(b, offset, &Guard::default(), self.shape.lanes);
                    let value = update(b, sum, stored);
                    b.set(sum, value);
                }
            });
        }
    }

    fn store(&self, b: &mut Builder, sums: &[Var], offsets: &[Expr]) {
        for (&sum, offset) in sums.iter().zip(offsets) {
            let value = b.get(sum);
            self.sums[0].store(b, offset, None, value, self.shape.lanes);
        }
    }

    /// The micro-kernel: adds the steps of the slice to `sums`, or only one `run` of them.
    fn steps(
        &self,
        b: &mut Builder,
        pass: &Pass,
        (panel, first_column): (&Expr, &Expr),
        sums: &[Var],
        run: Option<Share>,
    ) {
        let (shape, site, lanes) = (self.shape, self.site, self.shape.lanes);
        let vectors = sums.len() as i64 / shape.tile.rows;
        let columns = || (0..vectors).map(|vector| vector * i64::from(lanes));
        let skipped = pass.steps.start.clone() - pass.packed_from.clone();
        let (steps, within, origin) = match &run {
            Some(run) => {
                let steps = skipped.clone() + run.start.clone()..skipped.clone() + run.end.clone();
                (steps, 0..shape.slice_steps(), pass.packed_from.clone())
            }
            None => (pass.steps.clone(), 0..shape.depth.points(), 0.into()),
        };
        let first = run.map_or(skipped, |_| steps.start.clone());
        let panels = self.panels.as_ref().map(|panels| (panels, panels.cursor(b, panel, &first)));
        count(b, &steps, within, |b, step| {
            let step = step + origin;
            let (coords, packed) = (shape.depth.at(&site.point.coords, &step), step - pass.packed_from.clone());
            let in_place = |b: &mut Builder, column: i64| {
                let coords = shape.columns.at(&coords, &(first_column.clone() + column + lane(lanes)));
                site.value(b, shape.column_factor, coords, lanes)
            };
            let columns = match panels {
                Some((panels, cursor)) => panels.next(b, cursor, vectors),
                None => columns().map(|column| in_place(b, column)).collect(),
            };
            for (row, sums) in (0..).zip(sums.chunks(columns.len())) {
                let element = match &self.strip {
                    Some(strip) => strip.load(b, row, &packed),
                    None => site.value(b, shape.row_factor, shape.rows.at(&coords, &(pass.first_row.clone() + row)), 1),
                };
                for (&sum, &column) in sums.iter().zip(&columns) {
                    let before = b.get(sum);
                    let after = multiply_add(b, element, column, before);
                    b.set(sum, after);
                }
            }
        });
    }

    /// Evaluates the rest of the nest from the finished sums. It is a loop, so the code is there only once.
    fn finish(&self, b: &mut Builder, pass: &Pass, own_rows: &Share) {
        let (shape, Site { evaluator, point }) = (self.shape, self.site);
        let (lanes, width, first) =
            (shape.result_lanes, shape.group_width(), self.group.start.clone() * shape.panel_width());
        count(b, own_rows, 0..shape.tile.rows, |b, row| {
            let coords = shape.rows.at(&point.coords, &(pass.first_row.clone() + row.clone()));
            shape.result_runs.cover_within(b, (&first, width), lanes, &coords, |b, coords, column| {
                let (mut point, column) = (evaluator.moved(point, coords, lanes), column + lane(lanes));
                let needed = match shape.result_runs.are_seamless(lanes) {
                    true => Guard::default(),
                    false => Guard::within(&column, width),
                };
                point.mask = b.holds(&needed);
                let sum =
                    self.sums[self.sums.len() - 1].load(b, &(pass.sums.clone() + row * width + column), &needed, lanes);
                point.set_results(shape.sum, &[sum]);
                evaluator.run(b, &mut [point], &evaluator.nest.stores);
            });
        });
    }
}

fn multiply_add(b: &mut Builder, x: Reg, y: Reg, sum: Reg) -> Reg {
    if b.ty(sum).dtype.is_float() {
        return b.map(ScalarOp::Fma, &[x, y, sum]);
    }
    let product = b.map(ScalarOp::Mul, &[x, y]);
    b.map(ScalarOp::Add, &[sum, product])
}
