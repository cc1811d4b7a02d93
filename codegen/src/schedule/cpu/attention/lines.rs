//! Scratch memory in which neighbouring rows lie side by side.

use xlac_ir::DType;
use xlac_ir::index::{Expr, Guard};
use xlac_ir::lir::{Builder, Reg};

use crate::schedule::common::evaluate::{Place, lane};
use crate::schedule::cpu::block::scratch;

/// Some neighbouring rows of one band, as the lanes of a vector.
pub struct Rows {
    pub band: Expr,
    first: Expr,
    pub count: u32,
}

impl Rows {
    pub fn new(band: &Expr, first: Expr, count: i64) -> Self {
        Self { band: band.clone(), first, count: count as u32 }
    }

    pub fn lanes(&self) -> Expr {
        self.first.clone() + lane(self.count)
    }
}

/// Lines that each have a number for every row of a band. The bands have their own lines, or take turns with one set.
#[derive(Clone, Copy)]
pub struct Lines {
    place: Place,
    height: i64,
    band_pitch: i64,
}

impl Lines {
    pub fn new(b: &mut Builder, lines: i64, height: i64, bands: i64) -> Self {
        let band_pitch = if bands > 1 { lines * height } else { 0 };
        Self { place: scratch(b, DType::F32, bands * lines * height), height, band_pitch }
    }

    fn offset(&self, line: Expr, rows: &Rows) -> Expr {
        rows.band.clone() * self.band_pitch + line * self.height + rows.lanes()
    }

    pub fn get(&self, b: &mut Builder, line: Expr, rows: &Rows) -> Reg {
        self.place.load(b, &self.offset(line, rows), &Guard::default(), rows.count)
    }

    pub fn set(&self, b: &mut Builder, line: Expr, rows: &Rows, value: Reg) {
        self.place.store(b, &self.offset(line, rows), None, value, rows.count);
    }
}
