//! Copies one slice of an operand to scratch memory, in the order in which tiles read it.

use xlac_ir::DType;
use xlac_ir::index::{Expr, Guard};
use xlac_ir::kernel::{NodeId, Op};
use xlac_ir::lir::amx::{TILE, Words};
use xlac_ir::lir::{Builder, Reg, Var};
use xlac_ir::scalar::Scalar;

use super::axes::Slice;
use super::blocking::Columns;
use super::shape::Gemm;
use crate::schedule::common::arithmetic::{Arithmetic, ceil_div, power_above, power_below};
use crate::schedule::common::evaluate::{Evaluator, Indexing, Place, Point, at_lane, lane, variable};
use crate::schedule::cpu::block::scratch;
use crate::schedule::cpu::hints::prefetch;
use crate::schedule::cpu::transpose::transpose;
use crate::schedule::cpu::walk::{Share, count, shifted_back};

/// A point from which the operands are evaluated at others.
#[derive(Clone, Copy)]
pub struct Site<'a> {
    pub evaluator: &'a Evaluator<'a>,
    pub point: &'a Point,
}

impl Site<'_> {
    pub fn value(&self, b: &mut Builder, node: NodeId, coords: Vec<Expr>, lanes: u32) -> Reg {
        self.evaluator.value(b, &mut self.evaluator.moved(self.point, coords, lanes), node)
    }

    /// The bits of an operand as a narrow `dtype`, and zero past the end of K.
    fn narrow(&self, b: &mut Builder, node: NodeId, dtype: DType, coords: Vec<Expr>, lanes: u32) -> Reg {
        let mut point = self.evaluator.moved(self.point, coords, lanes);
        let (value, unsigned) = (self.evaluator.value(b, &mut point, node), bits_of(dtype));
        let bits = if dtype == DType::BF16 && b.ty(value).dtype != dtype {
            // The value fits, so it needs no rounding.
            let wide = b.convert(value, DType::F32);
            let wide = b.bitcast(wide, DType::U32);
            let high = b.shift_right(wide, 16);
            b.convert(high, unsigned)
        } else {
            let value = b.convert(value, dtype);
            b.bitcast(value, unsigned)
        };
        let (inside, zero) = (self.evaluator.inside(b, &point, self.evaluator.nest.inner_axes()), b.int(unsigned, 0));
        inside.map_or(bits, |inside| b.select(inside, bits, zero))
    }

    /// One step of the right operand, in a vector of columns.
    fn step(&self, b: &mut Builder, gemm: &Gemm, coords: Vec<Expr>, lanes: u32) -> Reg {
        let Some(dtype) = gemm.unit.narrow_type() else { return self.value(b, gemm.rhs, coords, lanes) };
        let (axis, mut word) = (gemm.k.list[gemm.k.list.len() - 1], b.int(DType::U32, 0));
        for place in 0..gemm.unit.group() {
            let mut coords = coords.clone();
            coords[axis] = coords[axis].clone() + place;
            let bits = self.narrow(b, gemm.rhs, dtype, coords, lanes);
            let bits = b.convert(bits, DType::U32);
            let bits = b.shift_left(bits, place * i64::from(dtype.bits()));
            word = b.or(word, bits);
        }
        b.bitcast(word, gemm.dtype)
    }

    /// Stores so many `steps` of an operand, from `coords` on along the last axis of K, at an offset into a place.
    fn store_steps(&self, b: &mut Builder, gemm: &Gemm, from: (NodeId, Vec<Expr>), to: (Place, Expr), steps: u32) {
        let ((node, mut coords), (place, offset), group) = (from, to, gemm.unit.group());
        let (axis, lanes) = (gemm.k.list[gemm.k.list.len() - 1], steps * group as u32);
        coords[axis] = coords[axis].clone() + lane(lanes);
        let (place, value) = match gemm.unit.narrow_type() {
            Some(dtype) => (place.viewed_as(bits_of(dtype)), self.narrow(b, node, dtype, coords, lanes)),
            None => (place, self.value(b, node, coords, lanes)),
        };
        place.store(b, &(offset * group + lane(lanes)), None, value, lanes);
    }
}

fn bits_of(dtype: DType) -> DType {
    DType::unsigned(dtype.bits()).expect("a unit's elements are whole bytes")
}

/// The matrix of words that starts at `offset`.
pub fn words(b: &mut Builder, place: Place, offset: &Expr, pitch: i64) -> Words {
    Words { memory: place.memory, offset: place.address(b, offset, 1).offset, pitch }
}

/// The right operand of one panel set. Each panel is as wide as a tile, and holds its steps one after the other.
pub struct Panels<'a> {
    gemm: &'a Gemm,
    place: Place,
    step_pitch: i64,
    panel_pitch: i64,
}

impl<'a> Panels<'a> {
    pub fn new(b: &mut Builder, gemm: &'a Gemm) -> Self {
        // A vector that starts at any column may spill past the panel's edge.
        let spills = gemm.blocking.columns == Columns::Copied && !gemm.rhs_runs.are_seamless(gemm.lanes);
        let step_pitch = gemm.panel_width() + if spills { gemm.lanes.into() } else { 0 };
        // The extra line spreads the panels over the sets of the cache.
        let panel_pitch = gemm.padded(gemm.slice_steps()) * step_pitch + gemm.line_bytes / gemm.dtype.bytes();
        let panels =
            Self { gemm, place: scratch(b, gemm.dtype, gemm.blocking.panels * panel_pitch), step_pitch, panel_pitch };
        panels.clear_padding(b);
        panels
    }

    fn clear_padding(&self, b: &mut Builder) {
        let (gemm, steps) = (self.gemm, self.gemm.slice_steps());
        let vectors = (gemm.padded(steps) - steps) * self.step_pitch / i64::from(gemm.lanes);
        b.repeat(if vectors > 0 { gemm.blocking.panels } else { 0 }, |b, panel| {
            b.repeat(vectors, |b, vector| {
                let offset = self.offset(&panel, &steps.into(), vector * gemm.lanes.into() + lane(gemm.lanes));
                let zero = b.constant(Scalar::zero(gemm.dtype), 1);
                self.place.store(b, &offset, None, zero, gemm.lanes);
            });
        });
    }

    pub fn words(&self, b: &mut Builder, panel: &Expr) -> Words {
        words(b, self.place, &self.offset(panel, &0.into(), 0.into()), self.step_pitch)
    }

    /// `panel` counts within the panel set, and `column` within the panel.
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
        let (lanes, offset) = (self.gemm.lanes, b.get(cursor));
        let first = variable(offset, self.place.elements) + lane(lanes);
        let load = |vector| self.place.load(b, &(first.clone() + vector * i64::from(lanes)), &Guard::default(), lanes);
        let (loaded, after) = ((0..vectors).map(load).collect(), b.add(offset, self.step_pitch));
        b.set(cursor, after);
        loaded
    }

    /// Fills the panels of a `panel_set`.
    pub fn pack(&self, b: &mut Builder, site: Site, panel_set: &Share, slice: &Slice) {
        let (gemm, lanes, width) = (self.gemm, self.gemm.lanes, self.gemm.panel_width());
        let mut levels: Vec<usize> = (0..slice.sizes.len()).collect();
        let copy = |b: &mut Builder, coords: Vec<Expr>, offset: Expr, lanes: u32| {
            let value = site.step(b, gemm, coords, lanes);
            self.place.store(b, &(offset + lane(lanes)), None, value, lanes);
        };
        let guarded = guarded_axes(site.evaluator, gemm.rhs);
        if gemm.blocking.columns == Columns::Transposed {
            each_panel(b, gemm, panel_set, |b, panel, first| self.transposed(b, site, (&panel, &first), slice));
        } else if gemm.rhs_runs.are_seamless(lanes) && !gemm.columns.list.iter().any(&guarded) {
            slice.each(b, &levels, &site.point.coords, &mut |b, coords, step| {
                each_panel(b, gemm, panel_set, |b, panel, first| {
                    for column in (0..width).step_by(lanes as usize) {
                        let coords = gemm.columns.at(&coords, &(first.clone() + column + lane(lanes)));
                        copy(b, coords, self.offset(&panel, &step, column.into()), lanes);
                    }
                });
            });
        } else {
            // The axes that no guard names go innermost, so that masks are computed outside their loops.
            levels.sort_by_key(|&level| (!guarded(&gemm.k.list[level]), slice.sizes[level]));
            let whole_registers = 1 << width.trailing_zeros();
            let lanes = if gemm.rhs_runs.are_seamless(whole_registers) { whole_registers } else { lanes };
            each_panel(b, gemm, panel_set, |b, panel, first| {
                gemm.rhs_runs.cover(b, (&first, width), lanes, &site.point.coords, |b, coords, column| {
                    slice.each(b, &levels, &coords, &mut |b, coords, step| {
                        copy(b, coords, self.offset(&panel, &step, column.clone()), lanes);
                    });
                });
            });
        }
    }

    fn transposed(&self, b: &mut Builder, site: Site, (panel, first): (&Expr, &Expr), slice: &Slice) {
        let (gemm, (others, axis, size)) = (self.gemm, slice.split_last());
        let side = gemm.lanes.min(power_below(size) as u32);
        // Narrow elements become words on their way through memory.
        let staged = gemm.unit.narrow_type().map(|_| scratch(b, gemm.dtype, side.into()));
        slice.each(b, &others, &site.point.coords, &mut |b, coords, step| {
            let read = |b: &mut Builder, column: Expr, along: Expr| {
                // Columns past the end repeat the last one, and are never stored.
                let column = shifted_back(b, &(first.clone() + column), 1, gemm.columns.points());
                let mut coords = gemm.columns.at(&coords, &column);
                coords[axis] = coords[axis].clone() + at_lane(&along, 0) * slice.group;
                let Some(staged) = staged else {
                    coords[axis] = coords[axis].clone() + lane(side);
                    return site.value(b, gemm.rhs, coords, side);
                };
                site.store_steps(b, gemm, (gemm.rhs, coords), (staged, 0.into()), side);
                staged.load(b, &lane(side), &Guard::default(), side)
            };
            let write = |b: &mut Builder, column: Expr, along: Expr, value: Reg| {
                self.place.store(b, &self.offset(panel, &(step.clone() + along), column), None, value, side);
            };
            transpose(b, [gemm.panel_width(), size], side, read, write);
        });
    }
}

/// Gives `body` the number within the `panel_set` and the first column of each of its panels.
pub fn each_panel(b: &mut Builder, gemm: &Gemm, panel_set: &Share, body: impl FnOnce(&mut Builder, Expr, Expr)) {
    count(b, panel_set, 0..ceil_div(gemm.columns.points(), gemm.panel_width()), |b, panel| {
        body(b, panel.clone() - panel_set.start.clone(), panel * gemm.panel_width());
    });
}

/// Tells whether the guard of any load that might feed `operand` names an axis.
fn guarded_axes<'a>(evaluator: &'a Evaluator, operand: NodeId) -> impl Fn(&usize) -> bool + 'a {
    move |&axis| {
        evaluator.nest.nodes[..=operand.index()].iter().any(|node| match &node.op {
            Op::Load { guard, .. } => guard.constraints().iter().any(|constraint| constraint.uses_axis(axis as u32)),
            _ => false,
        })
    }
}

/// The left operand of one tile, with the steps of each row side by side.
pub struct PackedRows<'a> {
    gemm: &'a Gemm,
    place: Place,
    pitch: i64,
}

impl<'a> PackedRows<'a> {
    pub fn new(b: &mut Builder, gemm: &'a Gemm) -> Self {
        // The last vector of a row may spill into the gap after it.
        let line = gemm.line_bytes / gemm.dtype.bytes();
        let pitch = ((ceil_div(gemm.slice_steps(), line) + 1) | 1) * line;
        Self { gemm, place: scratch(b, gemm.dtype, gemm.padded(gemm.tile.rows) * pitch), pitch }
    }

    pub fn words(&self, b: &mut Builder) -> Words {
        words(b, self.place, &0.into(), self.pitch)
    }

    pub fn load(&self, b: &mut Builder, row: i64, step: &Expr) -> Reg {
        self.place.load(b, &(step.clone() + row * self.pitch), &Guard::default(), 1)
    }

    pub fn pack(&self, b: &mut Builder, site: Site, first_row: &Expr, slice: &Slice) {
        let (gemm, (others, axis, size)) = (self.gemm, slice.split_last());
        let whole_registers = (1 << size.trailing_zeros()).min(4 * gemm.lanes / slice.group as u32);
        let lanes = gemm.lanes.min(power_above(size) as u32).max(whole_registers);
        b.repeat(gemm.tile.rows, |b, row| {
            let number = first_row.clone() + row.clone();
            slice.each(b, &others, &gemm.rows.at(&site.point.coords, &number), &mut |b, mut coords, step| {
                b.repeat(ceil_div(size, lanes.into()), |b, vector| {
                    let along = vector * lanes.into();
                    coords[axis] = coords[axis].clone() + along.clone() * slice.group;
                    // The next tile's rows arrive while this one is multiplied.
                    let ahead =
                        site.evaluator.moved(site.point, gemm.rows.at(&coords, &(number.clone() + gemm.tile.rows)), 1);
                    prefetch(b, site.evaluator, &gemm.row_streams, ahead, i64::from(lanes) * slice.group);
                    let offset = row.clone() * self.pitch + step + along;
                    site.store_steps(b, gemm, (gemm.lhs, coords), (self.place, offset), lanes);
                });
            });
            if gemm.padded(gemm.slice_steps()) > gemm.slice_steps() {
                let (end, zero) = (row * self.pitch + gemm.slice_steps(), b.constant(Scalar::zero(gemm.dtype), 1));
                self.place.store(b, &(end + lane(TILE as u32)), None, zero, TILE as u32);
            }
        });
    }
}
