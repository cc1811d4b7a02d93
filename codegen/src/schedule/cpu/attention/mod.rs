//! Flash attention with SIMD vectors. The lanes are neighbouring rows, so the softmax needs nothing across lanes.
//!
//! A block copies a tile of the columns' vectors to scratch memory, and then takes its rows through that tile a band at
//! a time, reading the tile an element at a time.

mod band;
mod lines;

use xlac_ir::accuracy::SERIAL_TERMS;
use xlac_ir::attention::{Attention, Vectors};
use xlac_ir::index::{Expr, Guard, delinearize};
use xlac_ir::lir::{Builder, Inst, Reg, Type, Var};
use xlac_ir::scalar::{Scalar, ScalarOp};
use xlac_ir::{DType, Target};

use self::lines::{Lines, Rows};
use super::block::scratch;
use super::transpose::transpose;
use crate::schedule::common::arithmetic::{Arithmetic, ceil_div, power_above};
use crate::schedule::common::attention::{Accuracy, Rescale, Site, float};
use crate::schedule::common::cost::{Candidate, WorkEstimate};
use crate::schedule::common::evaluate::{Cascade, Indexing, Place, lane, variable};
use crate::schedule::common::phase::Phase;
use std::fmt;

/// The sums that are kept in registers for each vector of a band.
const UNROLL: i64 = 6;
/// The columns of a tile.
const COLUMNS: i64 = 16 * UNROLL;
/// How far ahead of the copying the columns are asked for.
const COLUMNS_AHEAD: i64 = 12;
/// The rows that share the copying of a tile.
const MAX_ROWS: i64 = 64;
/// Every vector's width is a multiple of this.
const WIDTH_STEP: i64 = 8;

pub fn candidate(attention: &Attention, target: &Target) -> Candidate<Sizes> {
    let rows = attention.extents[attention.row_axis()];
    let native = i64::from(target.vector_bytes) / 4;
    let band = (native * i64::from(target.registers) / 8).min(power_above(rows)).max(native);
    let bands = ceil_div(rows, band);
    let parts = ceil_div(bands, (MAX_ROWS / band).max(1));
    let sizes = Sizes { native, band, bands: ceil_div(bands, parts), parts, line_bytes: target.line_bytes.into() };
    let work =
        WorkEstimate { blocks: sizes.blocks(attention), ..WorkEstimate::taking(sizes.serial_ns(attention), target) };
    Candidate::new(sizes, &work, target)
}

pub fn phase(attention: &Attention, sizes: Sizes) -> Phase<'_> {
    let (batch, parts) = (&attention.extents[..attention.row_axis()], sizes.parts);
    let body = move |b: &mut Builder, places: &[Place], block: Expr| {
        let mut coords = delinearize(&block.floor_div(parts), batch);
        coords.extend([block.modulo(parts) * sizes.height(), 0.into()]);
        let site = Site::new(b, attention, places, coords);
        Block::new(b, site, sizes).run(b);
    };
    Phase { serial_ns: sizes.serial_ns(attention), ..Phase::new(sizes.blocks(attention), 1, body) }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sizes {
    /// The lanes of a register.
    native: i64,
    /// The rows that go through a tile together.
    band: i64,
    /// The bands of a block, and the blocks of a batch.
    bands: i64,
    parts: i64,
    line_bytes: i64,
}

impl fmt::Display for Sizes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "flash attention tile={}x{COLUMNS} band={}", self.height(), self.band)
    }
}

impl Sizes {
    fn blocks(self, attention: &Attention) -> i64 {
        attention.extents[..attention.row_axis()].iter().product::<i64>() * self.parts
    }

    fn serial_ns(self, attention: &Attention) -> i64 {
        attention.operations() / (8 * self.native)
    }

    fn height(self) -> i64 {
        self.band * self.bands
    }
}

struct Block<'a> {
    /// At the block's first row.
    site: Site<'a>,
    sizes: Sizes,
    /// The copy of each distinct array of the columns' vectors.
    tiles: Vec<(&'a Vectors, Place)>,
    /// For each product, the rows' vectors; and one band's products with a tile.
    rows: Vec<Lines>,
    products: Vec<Lines>,
    /// For each output, one band's weights; and the sums.
    weights: Vec<Lines>,
    sums: Vec<Lines>,
    scores: Lines,
    /// Has the lines named below.
    statistics: Lines,
    /// For each band, its [`Reach`].
    reaches: Place,
}

/// One level of the cascade.
struct Level {
    sums: Vec<Lines>,
    statistics: Lines,
}

const MAXIMUM: i64 = 0;
const SUM: i64 = 1;
/// What the sums are to be multiplied by.
const RESCALE: i64 = 2;

/// The first and the end of the columns that the mask keeps for any row of a band, and then for all its rows.
type Reach = [Reg; 4];

impl<'a> Block<'a> {
    fn new(b: &mut Builder, site: Site<'a>, sizes: Sizes) -> Self {
        let Attention { products, outputs, .. } = site.attention;
        let mut tiles: Vec<(&Vectors, Place)> = Vec::new();
        for vectors in products.iter().map(|[_, columns]| columns).chain(outputs.iter().map(|output| &output.values)) {
            if tiles.iter().all(|known| known.0 != vectors) {
                tiles.push((vectors, scratch(b, DType::F32, COLUMNS * vectors.width)));
            }
        }
        let reaches = scratch(b, DType::I32, 4 * sizes.bands);
        let mut lines = |count, bands| Lines::new(b, count, sizes.band, bands);
        Self {
            rows: products.iter().map(|[rows, _]| lines(rows.width, sizes.bands)).collect(),
            products: products.iter().map(|_| lines(COLUMNS, 1)).collect(),
            weights: outputs.iter().map(|_| lines(COLUMNS, 1)).collect(),
            sums: outputs.iter().map(|output| lines(output.values.width, sizes.bands)).collect(),
            scores: lines(COLUMNS, 1),
            statistics: lines(3, sizes.bands),
            site,
            sizes,
            tiles,
            reaches,
        }
    }

    fn columns(&self) -> i64 {
        self.site.attention.extents[self.site.attention.column_axis()]
    }

    fn site_of(&self, rows: &Rows) -> Site<'a> {
        let axis = self.site.attention.row_axis();
        let row = self.site.coords[axis].clone() + rows.band.clone() * self.sizes.band + rows.lanes();
        Site { lanes: rows.count, ..self.site.moved(axis, row) }
    }

    /// Runs `body` on the rows of a band, `count` at a time.
    fn in_parts(&self, b: &mut Builder, band: &Expr, count: i64, body: impl FnOnce(&mut Builder, Rows)) {
        b.repeat(self.sizes.band / count, |b, number| body(b, Rows::new(band, number * count, count)));
    }

    fn run(&self, b: &mut Builder) {
        let (zero, columns) = (b.i32(0), b.i32(self.columns()));
        let [first, end] = [columns, zero].map(|at| b.var(at));
        b.repeat(self.sizes.bands, |b, band| {
            self.read_rows(b, &band);
            let reach = self.find_reach(b, &band);
            fold_into(b, first, ScalarOp::Min, reach[0]);
            fold_into(b, end, ScalarOp::Max, reach[1]);
            self.set_reach(b, &band, &reach);
        });
        // A row whose kept scores are as low as the dropped ones needs those too. Then the block starts again.
        let no = b.constant(Scalar::bool(false), 1);
        let is_complete = b.var(no);
        let attempt = |b: &mut Builder| {
            let (first, end) = (b.get(first), b.get(end));
            self.walk(b, first, end);
            let (needs_more, was_complete) = (self.needs_dropped(b), b.get(is_complete));
            (b.select(was_complete, no, needs_more), ())
        };
        b.while_loop(attempt, |b, ()| {
            let yes = b.not(no);
            b.set(is_complete, yes);
            b.set(first, zero);
            b.set(end, columns);
            b.repeat(self.sizes.bands, |b, band| self.set_reach(b, &band, &[zero, columns]));
        });
        b.repeat(self.sizes.bands, |b, band| self.write_rows(b, &band));
    }

    fn find_reach(&self, b: &mut Builder, band: &Expr) -> Reach {
        let (zero, columns) = (b.i32(0), b.i32(self.columns()));
        if self.site.attention.mask.is_none() {
            return [zero, columns, zero, columns];
        }
        let reach = [columns, zero, zero, columns].map(|at| b.var(at));
        self.in_parts(b, band, 1, |b, row| {
            let Some([first, end, is_dense]) = self.site_of(&row).kept_columns(b) else { return };
            let bounds = [first, end, first, b.select(is_dense, end, zero)];
            let merges = [ScalarOp::Min, ScalarOp::Max, ScalarOp::Max, ScalarOp::Min];
            (0..reach.len()).for_each(|at| fold_into(b, reach[at], merges[at], bounds[at]));
        });
        reach.map(|bound| b.get(bound))
    }

    fn set_reach(&self, b: &mut Builder, band: &Expr, bounds: &[Reg]) {
        (0..).zip(bounds).for_each(|(at, &bound)| self.reaches.store(b, &(band.clone() * 4 + at), None, bound, 1));
    }

    fn needs_dropped(&self, b: &mut Builder) -> Reg {
        let no = b.constant(Scalar::bool(false), 1);
        let found = b.var(no);
        b.repeat(if self.site.attention.softmax.is_some() { self.sizes.bands } else { 0 }, |b, band| {
            self.in_parts(b, &band, self.sizes.native, |b, rows| {
                let maximum = self.statistics.get(b, MAXIMUM.into(), &rows);
                if let Some(needs) = self.site_of(&rows).needs_dropped(b, maximum) {
                    let any = b.inst(Inst::Any(needs), Type::scalar(DType::Bool));
                    fold_into(b, found, ScalarOp::Or, any);
                }
            });
        });
        b.get(found)
    }

    /// The lanes in which vectors are copied and transposed.
    fn side(&self) -> u32 {
        self.sizes.native.min(WIDTH_STEP) as u32
    }

    /// Some elements from `step` on of the vector at `site`, or zeros if there is none.
    fn read(&self, b: &mut Builder, site: &Site, vectors: &Vectors, step: Expr) -> Reg {
        let (place, start, exists) = site.locate(&vectors.start);
        let elements = place.load(b, &(start + step), &exists, self.side());
        b.convert(elements, DType::F32)
    }

    fn read_rows(&self, b: &mut Builder, band: &Expr) {
        for ([vectors, _], lines) in self.site.attention.products.iter().zip(&self.rows) {
            let read =
                |b: &mut Builder, row, step| self.read(b, &self.site_of(&Rows::new(band, row, 1)), vectors, step);
            let write = |b: &mut Builder, rows: Expr, step, value| {
                lines.set(b, step, &Rows::new(band, rows - lane(self.side()), self.side().into()), value);
            };
            transpose(b, [self.sizes.band, vectors.width], self.side(), read, write);
        }
    }

    fn write_rows(&self, b: &mut Builder, band: &Expr) {
        let attention = self.site.attention;
        if attention.softmax.is_some() {
            self.in_parts(b, band, 1, |b, row| {
                let [maximum, sum] = [MAXIMUM, SUM].map(|line| self.statistics.get(b, line.into(), &row));
                let scale = self.site_of(&row).finish_softmax(b, maximum, sum, &Guard::default());
                scale.into_iter().for_each(|scale| self.statistics.set(b, RESCALE.into(), &row, scale));
            });
        }
        for (output, sums) in attention.outputs.iter().zip(&self.sums) {
            let read = |b: &mut Builder, step, rows: Expr| {
                let rows = Rows::new(band, rows - lane(self.side()), self.side().into());
                let sum = sums.get(b, step, &rows);
                self.scaled(b, sum, &rows)
            };
            let write = |b: &mut Builder, step, row, value| {
                self.site_of(&Rows::new(band, row, 1)).store(b, &output.result.start, step, &Guard::default(), value);
            };
            transpose(b, [output.values.width, self.sizes.band], self.side(), read, write);
        }
    }

    fn scaled(&self, b: &mut Builder, sum: Reg, rows: &Rows) -> Reg {
        if self.site.attention.softmax.is_none() {
            return sum;
        }
        let factor = self.statistics.get(b, RESCALE.into(), rows);
        b.mul(sum, factor)
    }

    fn walk(&self, b: &mut Builder, first: Reg, end: Reg) {
        b.repeat(self.sizes.bands, |b, band| {
            let rows = Rows::new(&band, 0.into(), self.sizes.band);
            for (line, value) in [(MAXIMUM, f64::NEG_INFINITY), (SUM, 0.0), (RESCALE, 1.0)] {
                let value = float(b, value);
                self.statistics.set(b, line.into(), &rows, value);
            }
            let zero = float(b, 0.0);
            for (output, sums) in self.site.attention.outputs.iter().zip(&self.sums) {
                b.repeat(output.values.width, |b, line| sums.set(b, line, &rows, zero));
            }
        });
        let counter = Cascade::of_subtotals(ceil_div(self.columns(), COLUMNS)).start(b);
        let levels = self.levels(b, counter.cascade.levels());
        let carry = &mut |b: &mut Builder, level: usize| self.carry(b, &levels[level], &levels[level + 1]);
        b.for_range(first, end, COLUMNS, |b, start| {
            self.copy_tile(b, start, end);
            b.repeat(self.sizes.bands, |b, band| {
                let reach = [0, 1, 2, 3].map(|at| self.reaches.load(b, &(band.clone() * 4 + at), &Guard::default(), 1));
                self.take_band(b, Rows::new(&band, 0.into(), self.sizes.band), start, reach);
            });
            counter.step_with(b, carry);
        });
        counter.cascade.carry_all(b, carry);
        if let [lowest, .., top] = &levels[..] {
            self.each_register(b, |b, rows| {
                self.each_sum(b, [lowest, top], |b, [to, from], line| {
                    let total = from.get(b, line.clone(), &rows);
                    to.set(b, line, &rows, total);
                });
            });
        }
    }

    /// Whether each tile is summed from zero, and then added to the sums so far.
    fn is_long(&self) -> bool {
        self.columns() > SERIAL_TERMS
    }

    /// The levels of the cascade. The lowest is the block's own sums, and the others start empty.
    fn levels(&self, b: &mut Builder, count: usize) -> Vec<Level> {
        let Sizes { band, bands, .. } = self.sizes;
        let upper = |_| {
            let sums = self.site.attention.outputs.iter().map(|output| Lines::new(b, output.values.width, band, bands));
            let level = Level { sums: sums.collect(), statistics: Lines::new(b, 2, band, bands) };
            let (zero, lowest) = (float(b, 0.0), float(b, f64::NEG_INFINITY));
            self.each_register(b, |b, rows| {
                level.statistics.set(b, MAXIMUM.into(), &rows, lowest);
                self.each_sum(b, [&level], |b, [lines], line| lines.set(b, line, &rows, zero));
            });
            level
        };
        [Level { sums: self.sums.clone(), statistics: self.statistics }]
            .into_iter()
            .chain((1..count).map(upper))
            .collect()
    }

    fn carry(&self, b: &mut Builder, lower: &Level, upper: &Level) {
        self.each_register(b, |b, rows| {
            let (zero, maxima) =
                (float(b, 0.0), [upper, lower].map(|level| level.statistics.get(b, MAXIMUM.into(), &rows)));
            let rescale = Rescale::new(b, Accuracy::Full, self.site.attention.softmax.as_ref().map(|_| maxima));
            self.each_sum(b, [lower, upper], |b, [from, to], line| {
                let [old, added] = [to, from].map(|lines| lines.get(b, line.clone(), &rows));
                let merged = rescale.merge(b, old, added);
                to.set(b, line.clone(), &rows, merged);
                from.set(b, line, &rows, zero);
            });
            upper.statistics.set(b, MAXIMUM.into(), &rows, maxima[1]);
        });
    }

    /// Runs `body` on all rows of the block, a register at a time.
    fn each_register(&self, b: &mut Builder, body: impl FnOnce(&mut Builder, Rows)) {
        b.repeat(self.sizes.bands, |b, band| self.in_parts(b, &band, self.sizes.native, body));
    }

    /// Visits each line of some `levels` that is a sum: that of the exponentials, and those of the outputs.
    fn each_sum<const N: usize>(
        &self,
        b: &mut Builder,
        levels: [&Level; N],
        visit: impl Fn(&mut Builder, [Lines; N], Expr),
    ) {
        visit(b, levels.map(|level| level.statistics), SUM.into());
        for (number, output) in self.site.attention.outputs.iter().enumerate() {
            b.repeat(output.values.width, |b, line| visit(b, levels.map(|level| level.sums[number]), line));
        }
    }

    /// Products are taken for whole groups of columns, so some more are copied than are needed.
    fn copy_tile(&self, b: &mut Builder, start: Reg, end: Reg) {
        let (zero, left) = (b.i32(0), b.sub(end, start));
        let padded = b.add(left, UNROLL - 1);
        let count = b.least(padded, COLUMNS);
        b.for_range(zero, count, 1, |b, line| {
            let (line, axis) = (variable(line, COLUMNS), self.site.attention.column_axis());
            let site = self.site.moved(axis, variable(start, self.columns()) + line.clone());
            for (vectors, tile) in &self.tiles {
                let (place, ahead, _) =
                    site.moved(axis, site.coords[axis].clone() + COLUMNS_AHEAD).locate(&vectors.start);
                b.stride(&0.into(), vectors.width, self.sizes.line_bytes / place.dtype.bytes(), |b, step| {
                    place.prefetch(b, &(ahead + step))
                });
                b.repeat(vectors.width / i64::from(self.side()), |b, number| {
                    let step = number * self.side().into() + lane(self.side());
                    let elements = self.read(b, &site, vectors, step.clone());
                    tile.store(b, &(line.clone() * vectors.width + step), None, elements, self.side());
                });
            }
        });
    }
}

fn fold_into(b: &mut Builder, total: Var, op: ScalarOp, value: Reg) {
    let old = b.get(total);
    let new = b.map(op, &[old, value]);
    b.set(total, new);
}
