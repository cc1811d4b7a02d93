//! Some axes of a nest, counted through by one number.

use xlac_ir::index::{Expr, delinearize};
use xlac_ir::kernel::{AxisSet, Nest};

use super::arithmetic::ceil_div;
use super::evaluate::{lane, members};
use std::fmt;

/// A whole axis, or a part of one that moves it by `weight`.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Digit {
    axis: usize,
    extent: i64,
    weight: i64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Space {
    /// The slowest first.
    digits: Vec<Digit>,
}

impl Space {
    pub fn new(nest: &Nest, order: &[usize]) -> Self {
        Self { digits: order.iter().map(|&axis| Digit { axis, extent: nest.extents[axis], weight: 1 }).collect() }
    }

    /// The axes of a set, in the nest's own order.
    pub fn of(nest: &Nest, axes: AxisSet) -> Self {
        Self::new(nest, &Vec::from_iter(members(axes)))
    }

    /// The number of the point that the nest's own coordinates name, for a space of whole axes.
    pub fn number(&self) -> Expr {
        let append = |number: Expr, digit: &Digit| number * digit.extent + Expr::axis(digit.axis as u32, digit.extent);
        self.digits.iter().fold(0.into(), append)
    }

    pub fn axes(&self) -> AxisSet {
        self.digits.iter().fold(0, |set, digit| set | 1 << digit.axis)
    }

    pub fn points(&self) -> i64 {
        self.digits.iter().map(|digit| digit.extent).product()
    }

    /// These axes, and then the faster ones of `other`.
    pub fn then(&self, other: &Self) -> Self {
        Self { digits: [&self.digits[..], &other.digits].concat() }
    }

    /// The fastest axis and its extent.
    pub fn fastest(&self) -> Option<(usize, i64)> {
        self.digits.last().map(|digit| (digit.axis, digit.extent))
    }

    /// Cuts the fastest axis into cache blocks of `width`, which divides it, and finishes each before the next.
    pub fn in_cache_blocks(mut self, width: i64) -> Self {
        if let Some(last) = self.digits.pop() {
            self.digits.insert(0, Digit { extent: last.extent / width, weight: width, ..last });
            self.digits.push(Digit { extent: width, ..last });
        }
        self
    }

    /// Keeps only the first point of each `run` along `axis`.
    pub fn in_runs(mut self, axis: usize, run: i64) -> Self {
        for digit in self.digits.iter_mut().filter(|digit| digit.axis == axis) {
            (digit.extent, digit.weight) = (ceil_div(digit.extent, run), digit.weight * run);
        }
        self
    }

    /// Sets this space's axes in `coords` to point number `position`. A position past the end puts the slowest axis
    /// out of range.
    pub fn place(&self, position: &Expr, coords: &mut [Expr]) {
        let extents: Vec<i64> = self.digits.iter().map(|digit| digit.extent).collect();
        self.digits.iter().for_each(|digit| coords[digit.axis] = 0.into());
        for (digit, value) in self.digits.iter().zip(delinearize(position, &extents)) {
            coords[digit.axis] = coords[digit.axis].clone() + value * digit.weight;
        }
    }

    /// The coordinates of vector number `unit`, with other axes at zero.
    pub fn vector(&self, nest: &Nest, unit: &Expr, lanes: u32) -> Vec<Expr> {
        let mut coords = vec![0.into(); nest.extents.len()];
        self.place(&position(unit, lanes), &mut coords);
        coords
    }

    /// The coordinates of any vector, with other axes anywhere, for asking what its accesses would be.
    pub fn any_vector(&self, nest: &Nest, lanes: u32) -> Vec<Expr> {
        let mut coords = xlac_ir::index::axes_of(&nest.extents);
        let unit = Expr::axis(coords.len() as u32, ceil_div(self.points(), lanes.into()));
        self.place(&position(&unit, lanes), &mut coords);
        coords
    }
}

/// The number of each point of vector number `unit`.
pub fn position(unit: &Expr, lanes: u32) -> Expr {
    unit.clone() * lanes.into() + lane(lanes)
}

/// The slowest first. `i1:8*4` is eight steps of four along axis 1.
impl fmt::Display for Space {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let digit = |Digit { axis, extent, weight }: &Digit| match weight {
            1 => format!("i{axis}:{extent}"),
            _ => format!("i{axis}:{extent}*{weight}"),
        };
        write!(f, "[{}]", xlac_ir::commas(self.digits.iter().map(digit)))
    }
}
