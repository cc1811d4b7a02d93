//! Copies one slice of a factor to scratch memory, in the order in which tiles read it.

use xlac_ir::index::{Expr, Guard};
use xlac_ir::kernel::{NodeId, Op};
use xlac_ir::lir::{Builder, Reg, Var};

use super::axes::Slice;
use super::blocking::Columns;
use super::shape::Shape;
use crate::schedule::arithmetic::{Arithmetic, ceil_div, power_above, power_below};
use crate::schedule::evaluate::{Evaluator, Indexing, Place, Point, at_lane, lane, variable};
use crate::schedule::vectors::hints::{LINE_BYTES, prefetch};
use crate::schedule::vectors::scratch;
use crate::schedule::vectors::transpose::transpose;
use crate::schedule::vectors::walk::{Share, count, shifted_back};

/// A point from which the factors are evaluated at others.
#[derive(Clone, Copy)]
pub struct Site<'a> {
    pub evaluator: &'a Evaluator<'a>,
    pub point: &'a Point,
}

impl Site<'_> {
    pub fn value(&self, b: &mut Builder, node: NodeId, coords: Vec<Expr>, lanes: u32) -> Reg {
        self.evaluator.value(b, &mut self.evaluator.moved(self.point, coords, lanes), node)
    }
}

/// The column factor of one group. Each panel is as wide as a tile, and holds its steps one after the other.
pub struct Panels<'a> {
    shape: &'a Shape,
    place: Place,
    step_pitch: i64,
    panel_pitch: i64,
}

impl<'a> Panels<'a> {
    pub fn new(b: &mut Builder, shape: &'a Shape) -> Self {
        // A vector that starts at any column may spill past the panel's edge.
        let spills = shape.blocking.columns == Columns::Copied && !shape.factor_runs.are_seamless(shape.lanes);
        let step_pitch = shape.panel_width() + if spills { shape.lanes.into() } else { 0 };
        // The extra line spreads the panels over the sets of the cache.
        let panel_pitch = shape.slice_steps() * step_pitch + LINE_BYTES / shape.dtype.bytes();
        Self { shape, place: scratch(b, shape.dtype, shape.blocking.panels * panel_pitch), step_pitch, panel_pitch }
    }

    /// `panel` counts within the group, and `column` within the panel.
    fn offset(&self, panel: &Expr, step: &Expr, column: Expr) -> Expr {
        panel.clone() * self.panel_pitch + step.clone() * self.step_pitch + column
    }

    /// Where a panel is read from `step` on. Advancing it takes fewer instructions than computing each offset would.
    pub fn cursor(&self, b: &mut Builder, panel: &Expr, step: &Expr) -> Var {
        let offset = b.wide_index(&self.offset(panel, step, 0.into()));
        b.var(offset)
    }

    /// The first `vectors` of the next step.
    pub fn next(&self, b: &mut Builder, cursor: Var, vectors: i64) -> Vec<Reg> {
        let (lanes, offset) = (self.shape.lanes, b.get(cursor));
        let first = variable(offset, self.place.elements) + lane(lanes);
        let load = |vector| self.place.load(b, &(first.clone() + vector * i64::from(lanes)), &Guard::default(), lanes);
        let (loaded, after) = ((0..vectors).map(load).collect(), b.add(offset, self.step_pitch));
        b.set(cursor, after);
        loaded
    }

    /// Fills the panels of a `group`.
    pub fn pack(&self, b: &mut Builder, site: Site, group: &Share, slice: &Slice) {
        let (shape, lanes, width) = (self.shape, self.shape.lanes, self.shape.panel_width());
        let mut levels: Vec<usize> = (0..slice.sizes.len()).collect();
        let copy = |b: &mut Builder, coords: Vec<Expr>, offset: Expr, lanes: u32| {
            let value = site.value(b, shape.column_factor, coords, lanes);
            self.place.store(b, &(offset + lane(lanes)), None, value, lanes);
        };
        let guarded = guarded_axes(site.evaluator, shape.column_factor);
        if shape.blocking.columns == Columns::Transposed {
            each_panel(b, shape, group, |b, panel, first| self.transposed(b, site, (&panel, &first), slice));
        } else if shape.factor_runs.are_seamless(lanes) && !shape.columns.list.iter().any(&guarded) {
            slice.each(b, &levels, &site.point.coords, &mut |b, coords, step| {
                each_panel(b, shape, group, |b, panel, first| {
                    for column in (0..width).step_by(lanes as usize) {
                        let coords = shape.columns.at(&coords, &(first.clone() + column + lane(lanes)));
                        copy(b, coords, self.offset(&panel, &step, column.into()), lanes);
                    }
                });
            });
        } else {
            // The axes that no guard names go innermost, so that masks are computed outside their loops.
            levels.sort_by_key(|&level| (!guarded(&shape.depth.list[level]), slice.sizes[level]));
            let whole_registers = 1 << width.trailing_zeros();
            let lanes = if shape.factor_runs.are_seamless(whole_registers) { whole_registers } else { lanes };
            each_panel(b, shape, group, |b, panel, first| {
                shape.factor_runs.cover(b, (&first, width), lanes, &site.point.coords, |b, coords, column| {
                    slice.each(b, &levels, &coords, &mut |b, coords, step| {
                        copy(b, coords, self.offset(&panel, &step, column.clone()), lanes);
                    });
                });
            });
        }
    }

    fn transposed(&self, b: &mut Builder, site: Site, (panel, first): (&Expr, &Expr), slice: &Slice) {
        let (shape, (others, axis, size)) = (self.shape, slice.split_last());
        let side = shape.lanes.min(power_below(size) as u32);
        slice.each(b, &others, &site.point.coords, &mut |b, coords, step| {
            let read = |b: &mut Builder, column: Expr, along: Expr| {
                // Columns past the end repeat the last one, and are never stored.
                let column = shifted_back(b, &(first.clone() + column), 1, shape.columns.points());
                let mut coords = shape.columns.at(&coords, &column);
                coords[axis] = coords[axis].clone() + along;
                site.value(b, shape.column_factor, coords, side)
            };
            let write = |b: &mut Builder, column: Expr, along: Expr, value: Reg| {
                self.place.store(b, &self.offset(panel, &(step.clone() + along), column), None, value, side);
            };
            transpose(b, [shape.panel_width(), size], side, read, write);
        });
    }
}

/// Gives `body` the number within the `group` and the first column of each of its panels.
pub fn each_panel(b: &mut Builder, shape: &Shape, group: &Share, body: impl FnOnce(&mut Builder, Expr, Expr)) {
    count(b, group, 0..ceil_div(shape.columns.points(), shape.panel_width()), |b, panel| {
        body(b, panel.clone() - group.start.clone(), panel * shape.panel_width());
    });
}

/// Tells whether the guard of any load that might feed `factor` names an axis.
fn guarded_axes<'a>(evaluator: &'a Evaluator, factor: NodeId) -> impl Fn(&usize) -> bool + 'a {
    move |&axis| {
        evaluator.nest.nodes[..=factor.index()].iter().any(|node| match &node.op {
            Op::Load { guard, .. } => guard.constraints().iter().any(|constraint| constraint.uses_axis(axis as u32)),
            _ => false,
        })
    }
}

/// The row factor of one tile, with the steps of each row side by side.
pub struct Strip<'a> {
    shape: &'a Shape,
    place: Place,
    pitch: i64,
}

impl<'a> Strip<'a> {
    pub fn new(b: &mut Builder, shape: &'a Shape) -> Self {
        // The last vector of a row may spill into the gap after it.
        let line = LINE_BYTES / shape.dtype.bytes();
        let pitch = ((ceil_div(shape.slice_steps(), line) + 1) | 1) * line;
        Self { shape, place: scratch(b, shape.dtype, shape.tile.rows * pitch), pitch }
    }

    pub fn load(&self, b: &mut Builder, row: i64, step: &Expr) -> Reg {
        self.place.load(b, &(step.clone() + row * self.pitch), &Guard::default(), 1)
    }

    pub fn pack(&self, b: &mut Builder, site: Site, first_row: &Expr, slice: &Slice) {
        let (shape, (others, axis, size)) = (self.shape, slice.split_last());
        let whole_registers = (1 << size.trailing_zeros()).min(4 * shape.lanes);
        let lanes = shape.lanes.min(power_above(size) as u32).max(whole_registers);
        b.repeat(shape.tile.rows, |b, row| {
            let number = first_row.clone() + row.clone();
            slice.each(b, &others, &shape.rows.at(&site.point.coords, &number), &mut |b, mut coords, step| {
                b.repeat(ceil_div(size, lanes.into()), |b, vector| {
                    let along = vector * lanes.into() + lane(lanes);
                    coords[axis] = coords[axis].clone() + at_lane(&along, 0);
                    // The next tile's rows arrive while this one is multiplied.
                    let ahead = site.evaluator.moved(
                        site.point,
                        shape.rows.at(&coords, &(number.clone() + shape.tile.rows)),
                        1,
                    );
                    prefetch(b, site.evaluator, &shape.row_streams, ahead, lanes.into());
                    coords[axis] = coords[axis].clone() + lane(lanes);
                    let value = site.value(b, shape.row_factor, coords, lanes);
                    self.place.store(b, &(row.clone() * self.pitch + step + along), None, value, lanes);
                });
            });
        });
    }
}
