//! The shared memory of a block, and how vectors enter and leave it.

use xlac_ir::DType;
use xlac_ir::attention::{Element, Output, Vectors};
use xlac_ir::index::{Expr, Guard};
use xlac_ir::lir::matrix::{CHUNK, Matrix, PANEL, WARP_ROWS};
use xlac_ir::lir::{Builder, Reg, Stmt};

use super::tiling::{Stream, Tiling};
use crate::schedule::common::arithmetic::Arithmetic;
use crate::schedule::common::attention::Site;
use crate::schedule::common::evaluate::{Indexing, Place, lane, variable};
use crate::schedule::gpu::mma::{Ring, WARP};

/// How many of a tile's 16-bit places an element takes.
pub fn places(dtype: DType) -> i64 {
    dtype.bytes() / 2
}

impl Ring {
    fn of_tiles(b: &mut Builder, dtype: DType, vectors: &Vectors, count: i64, slots: i64) -> Self {
        let elements = slots * count * vectors.padded() * places(dtype);
        Self { place: Place::shared(b, if dtype == DType::F32 { DType::U16 } else { dtype }, elements), slots, count }
    }

    /// Two neighbouring words of a `step`.
    pub fn words(&self, b: &mut Builder, step: &Expr, first: Expr) -> Reg {
        self.place.load(b, &(self.start(step) + first + lane(2)), &Guard::default(), 2)
    }

    /// Starts to copy the vectors from `site` on along `axis`. Those that do not exist or are not `wanted` are zeros.
    fn fill(&self, b: &mut Builder, step: &Expr, vectors: &Vectors, (site, axis): (&Site, usize), wanted: Option<Reg>) {
        let threads = i64::from(b.program.threads);
        let (thread, across) = (variable(b.thread_id(), threads), PANEL / CHUNK);
        for first in (0..self.count).step_by((threads / across) as usize) {
            let (row, chunk) = (thread.floor_div(across) + first, thread.modulo(across));
            let (source, start, exists) =
                site.moved(axis, site.coords[axis].clone() + row.clone()).locate(&vectors.start);
            let places = places(source.dtype);
            for panel in 0..vectors.padded() * places / PANEL {
                let column = chunk.clone() * CHUNK + panel * PANEL;
                let exists = b.holds(&exists.clone().and(&Guard::within(&column, vectors.width * places)));
                let from = source.viewed_as(DType::U16).address(b, &(start.clone() * places + column), 1);
                let from = from.masked(b.both(exists, wanted));
                let to = self.start(step) + self.chunk(b, panel.into(), &row, &chunk);
                self.copy(b, from, &to, 16);
            }
        }
    }

    /// The same for `F32`s, into a column each. A thread's weights are neighbours in pairs, but stand four apart in
    /// a product, so of each eight vectors the even ones come first.
    fn fill_turned(&self, b: &mut Builder, step: &Expr, vectors: &Vectors, site: &Site, wanted: Reg) {
        let (threads, axis) = (i64::from(b.program.threads), site.attention.column_axis());
        let thread = variable(b.thread_id(), threads);
        let (row, word) = (thread.modulo(8), thread.floor_div(8).modulo(4));
        let chunks = self.place.elements / self.slots / self.count / CHUNK;
        for first in (0..chunks).step_by((threads / WARP) as usize) {
            let chunk = thread.floor_div(WARP) + first;
            let number = chunk.floor_div(2) * 8 + word.clone() * 2 + chunk.modulo(2);
            let (source, start, exists) = site.moved(axis, site.coords[axis].clone() + number).locate(&vectors.start);
            for row in (0..self.count).step_by(8).map(|first| row.clone() + first) {
                let exists = b.holds(&exists.clone().and(&Guard::within(&row, vectors.width)));
                let from = source.viewed_as(DType::U16).address(b, &((start.clone() + row.clone()) * 2), 1);
                let from = from.masked(b.both(exists, Some(wanted)));
                let to = self.chunk(b, chunk.floor_div(PANEL / CHUNK), &row, &chunk.modulo(PANEL / CHUNK));
                self.copy(b, from, &(self.start(step) + to + word.clone() * 2), 4);
            }
        }
    }

    fn fill_words(&self, b: &mut Builder, step: &Expr, element: &Element, site: &Site, wanted: Reg) {
        let (thread, axis) = (variable(b.thread_id(), b.program.threads.into()), site.attention.column_axis());
        let (source, offset, exists) = site.moved(axis, site.coords[axis].clone() + thread.clone()).locate(element);
        let takes_part = b.holds(&Guard::within(&thread, self.count));
        b.masked(takes_part, |b| {
            let exists = b.holds(&exists);
            let from = source.address(b, &offset, 1).masked(b.both(exists, Some(wanted)));
            self.copy(b, from, &(self.start(step) + thread), 4);
        });
    }
}

pub struct Memory<'a> {
    tiling: &'a Tiling<'a>,
    /// For each product.
    pub rows: Vec<Ring>,
    /// For each stream.
    streams: Vec<Ring>,
    /// For each staged element.
    pub words: Vec<Ring>,
}

impl<'a> Memory<'a> {
    /// Tiles are allocated first, which gives them the alignment that they need.
    pub fn new(b: &mut Builder, tiling: &'a Tiling<'a>, places: &[Place]) -> Self {
        let Tiling { attention, columns, .. } = *tiling;
        let mut tiles = |vectors: &Vectors, count, slots| Ring::of_tiles(b, attention.dtype, vectors, count, slots);
        let rows = attention.products.iter().map(|[rows, _]| tiles(rows, tiling.rows, 1)).collect();
        let ring = |stream: &Stream| {
            let count = if stream.turned { stream.vectors.padded() } else { columns };
            Ring { count, ..tiles(stream.vectors, columns, tiling.slots(stream)) }
        };
        let streams = tiling.streams.iter().map(ring).collect();
        let words = tiling.staged.iter().map(|element| {
            let (dtype, slots) = (places[element.buffer.index()].dtype, tiling.word_slots());
            Ring { place: Place::shared(b, dtype, slots * columns), slots, count: columns }
        });
        Self { tiling, rows, streams, words: words.collect() }
    }

    pub fn stream(&self, vectors: &Vectors, turned: bool) -> Ring {
        let number = self.tiling.streams.iter().position(|stream| stream.vectors == vectors && stream.turned == turned);
        self.streams[number.expect("all the columns' vectors are streams")]
    }

    /// Asks the cache for the columns' vectors of the first steps.
    pub fn prefetch(&self, b: &mut Builder, site: &Site) {
        let (attention, own) = (site.attention, variable(b.thread_id(), self.tiling.threads()));
        let (axis, line) = (attention.column_axis(), 64 / attention.dtype.bytes());
        for Stream { vectors, .. } in &self.tiling.streams {
            let (count, lines) = (attention.extents[axis].min(4 * self.tiling.columns), (vectors.width - 1) / line + 1);
            b.stride(&own, count * lines, self.tiling.threads(), |b, number| {
                let (place, start, _) = site.moved(axis, number.floor_div(lines)).locate(&vectors.start);
                place.prefetch(b, &(start + number.modulo(lines) * line));
            });
        }
    }

    pub fn fetch_rows(&self, b: &mut Builder, site: &Site) {
        for ([vectors, _], ring) in site.attention.products.iter().zip(&self.rows) {
            ring.fill(b, &0.into(), vectors, (site, site.attention.row_axis()), None);
        }
    }

    /// Starts a batch of copies: what the outputs of step `late` need, and what the products of step `early` do.
    /// Nothing is read for the steps from `end` on.
    pub fn fetch(&self, b: &mut Builder, site: &Site, early: &Expr, late: Option<&Expr>, end: Reg) {
        let axis = site.attention.column_axis();
        let at = |b: &mut Builder, step: &Expr| {
            let number = b.index(step);
            let site = site.moved(axis, variable(number, self.tiling.column_tiles()) * self.tiling.columns);
            (site, b.below(number, end))
        };
        for (stream, ring) in self.tiling.streams.iter().zip(&self.streams) {
            if let Some(step) = if stream.early { Some(early) } else { late } {
                let (site, wanted) = at(b, step);
                if stream.turned {
                    ring.fill_turned(b, step, stream.vectors, &site, wanted);
                } else {
                    ring.fill(b, step, stream.vectors, (&site, axis), Some(wanted));
                }
            }
        }
        for (element, ring) in self.tiling.staged.iter().zip(&self.words) {
            let (site, wanted) = at(b, early);
            ring.fill_words(b, early, element, &site, wanted);
        }
        b.stmt(Stmt::Matrix(Matrix::CommitCopies));
    }

    /// Stores an output from each thread's `pairs`. Where it can, a warp passes them through its own part of the rows'
    /// tile, which is no longer needed, so as to write whole sectors of memory.
    pub fn store(&self, b: &mut Builder, site: &Site, output: &Output, pairs: &[Reg]) {
        let (attention, result, ring) = (site.attention, &output.result, self.rows[0]);
        let (thread, axis) = (variable(b.thread_id(), self.tiling.threads()), attention.row_axis());
        let (first, member) = (thread.floor_div(WARP) * WARP_ROWS, thread.modulo(WARP));
        let store = |b: &mut Builder, row: &Expr, column: Expr, value: Reg| {
            let site = site.moved(axis, site.coords[axis].clone() + row.clone());
            let shift = column.clone() + lane(b.ty(value).lanes);
            site.store(b, &result.start, shift, &Guard::within(&column, result.width), value);
        };
        let stages = site.places[result.start.buffer.index()].dtype == ring.place.dtype
            && result.padded() * ring.count <= ring.place.elements;
        for (number, &pair) in (0..).zip(pairs) {
            let (row, chunk) = (first.clone() + member.floor_div(4) + number % 2 * 8, number / 2);
            if stages {
                let to = ring.chunk(b, (chunk * CHUNK / PANEL).into(), &row, &(chunk % (PANEL / CHUNK)).into());
                let pair = b.convert(pair, attention.dtype);
                ring.place.store(b, &(to + member.modulo(4) * 2 + lane(2)), None, pair, 2);
            } else {
                store(b, &row, member.modulo(4) * 2 + chunk * CHUNK, pair);
            }
        }
        if stages {
            b.stmt(Stmt::WarpBarrier);
            let across = PANEL / CHUNK;
            for (panel, turn) in (0..result.padded() / PANEL).flat_map(|panel| (0..4).map(move |turn| (panel, turn))) {
                let (row, chunk) = (first.clone() + member.floor_div(across) + turn * 4, member.modulo(across));
                let from = ring.chunk(b, panel.into(), &row, &chunk) + lane(CHUNK as u32);
                let value = ring.place.load(b, &from, &Guard::default(), CHUNK as u32);
                store(b, &row, chunk * CHUNK + panel * PANEL, value);
            }
            b.stmt(Stmt::WarpBarrier);
        }
    }
}
