//! Several axes of a nest, whose points are numbered as if they were one.

use xlac_ir::DType;
use xlac_ir::index::{Access, Expr, delinearize, linearize};
use xlac_ir::kernel::Nest;
use xlac_ir::lir::Builder;
use xlac_ir::scalar::{Comparison, ScalarOp};

use crate::schedule::common::arithmetic::ceil_div;
use crate::schedule::common::evaluate::{Indexing, lane, variable};
use crate::schedule::cpu::block::digits;
use crate::schedule::cpu::estimate::Estimator;
use crate::schedule::cpu::walk::{count, shifted_back};

/// Slowest first.
#[derive(Clone, Debug, PartialEq)]
pub struct Axes {
    pub list: Vec<usize>,
    pub extents: Vec<i64>,
}

impl Axes {
    pub fn new(nest: &Nest, list: Vec<usize>) -> Self {
        Self { extents: list.iter().map(|&axis| nest.extents[axis]).collect(), list }
    }

    pub fn points(&self) -> i64 {
        self.extents.iter().product()
    }

    /// `coords`, moved to the point of this `number`.
    pub fn at(&self, coords: &[Expr], number: &Expr) -> Vec<Expr> {
        self.with(coords, delinearize(number, &self.extents))
    }

    pub fn with(&self, coords: &[Expr], own: impl IntoIterator<Item = Expr>) -> Vec<Expr> {
        let mut coords = coords.to_vec();
        self.list.iter().zip(own).for_each(|(&axis, coord)| coords[axis] = coord);
        coords
    }

    /// Cuts the points into runs, through each of which every one of `offsets` moves by equal steps.
    pub fn runs<'e>(&self, estimator: &Estimator, offsets: impl IntoIterator<Item = &'e Expr>) -> Runs {
        let first_even = |offset: &Expr| {
            let stride = |level: usize| {
                let axis = self.list[level];
                offset.stride(axis as u32).filter(|_| estimator.access(offset, axis) != Access::Irregular)
            };
            let continues = |&level: &usize| {
                stride(level).is_some_and(|inner| stride(level - 1) == Some(inner * self.extents[level]))
            };
            (1..self.list.len()).rfind(|level| !continues(level)).unwrap_or(0)
        };
        Runs { axes: self.clone(), first: offsets.into_iter().map(first_even).max().unwrap_or(0) }
    }

    /// Whether `offset` moves by equal steps through all the points.
    pub fn steps_evenly(&self, estimator: &Estimator, offset: &Expr) -> bool {
        let is_regular = |&axis: &usize| estimator.access(offset, axis) != Access::Irregular;
        self.list.iter().all(is_regular) && self.runs(estimator, [offset]).first == 0
    }
}

/// A run is all points of the axes from `first` on. Vectors do not cross from one run to the next.
#[derive(Clone, Debug, PartialEq)]
pub struct Runs {
    axes: Axes,
    first: usize,
}

impl Runs {
    fn length(&self) -> i64 {
        self.axes.extents[self.first..].iter().product()
    }

    /// Whether vectors that follow each other without gaps all stay within their runs.
    pub fn are_seamless(&self, lanes: u32) -> bool {
        self.first == 0 || self.length() % i64::from(lanes) == 0
    }

    /// How many vectors it takes to cover as many points as one has lanes.
    pub fn waste(&self, lanes: u32) -> f64 {
        if self.are_seamless(lanes) { 1.0 } else { 1.0 + f64::from(lanes) / self.length() as f64 }
    }

    /// As [`Self::cover`], but seamless vectors that lie wholly past the last point are left out.
    pub fn cover_within(
        &self,
        b: &mut Builder,
        (start, width): (&Expr, i64),
        lanes: u32,
        coords: &[Expr],
        body: impl FnOnce(&mut Builder, Vec<Expr>, Expr),
    ) {
        if !self.are_seamless(lanes) {
            return self.cover(b, (start, width), lanes, coords, body);
        }
        let step = i64::from(lanes);
        let share = start.floor_div(step)..start.floor_div(step) + width / step;
        count(b, &share, 0..ceil_div(self.axes.points(), step), |b, vector| {
            let number = vector * step;
            body(b, self.axes.at(coords, &(number.clone() + lane(lanes))), number - start.clone());
        });
    }

    /// Covers `width` points from `start`, both multiples of `lanes`. The body gets each vector's coordinates, and how
    /// far from `start` it begins. Unless the runs are seamless, a vector may reach past `width`.
    pub fn cover(
        &self,
        b: &mut Builder,
        (start, width): (&Expr, i64),
        lanes: u32,
        coords: &[Expr],
        body: impl FnOnce(&mut Builder, Vec<Expr>, Expr),
    ) {
        let step = i64::from(lanes);
        if self.are_seamless(lanes) {
            return b.repeat(width / step, |b, vector| {
                let distance = vector * step;
                body(b, self.axes.at(coords, &(start.clone() + distance.clone() + lane(lanes))), distance);
            });
        }
        let (others, own) = self.axes.extents.split_at(self.first);
        let zero = b.int(DType::I64, 0);
        let next = b.var(zero);
        let head = |b: &mut Builder| {
            let distance = b.get(next);
            (b.map_int(ScalarOp::Compare(Comparison::Lt), distance, width), variable(distance, width))
        };
        b.while_loop(head, |b, distance| {
            let mut at = digits(b, &(start.clone() + distance.clone()), &[others, &[self.length()]].concat());
            let within = at.remove(self.first);
            let left = shifted_back(b, &(-within.clone() + self.length()), 0, step);
            let after = b.wide_index(&(distance.clone() + left));
            b.set(next, after);
            at.extend(delinearize(&(within + lane(lanes)), own));
            body(b, self.axes.with(coords, at), distance);
        });
    }
}

/// A box of the summed axes: for each, where it starts and how long it is, in steps.
pub struct Slice<'a> {
    pub axes: &'a Axes,
    /// The elements of the last axis that make one step.
    pub group: i64,
    pub starts: Vec<Expr>,
    pub sizes: &'a [i64],
}

impl Slice<'_> {
    /// Loops over some levels, and gives each point's coordinates and its step within the slice.
    pub fn each(
        &self,
        b: &mut Builder,
        levels: &[usize],
        coords: &[Expr],
        body: &mut dyn FnMut(&mut Builder, Vec<Expr>, Expr),
    ) {
        self.nested(b, levels, vec![0.into(); self.sizes.len()], &mut |b, at| {
            let mut own = Vec::from_iter(self.starts.iter().zip(&at).map(|(start, at)| start.clone() + at.clone()));
            own[at.len() - 1] = own[at.len() - 1].clone() * self.group;
            body(b, self.axes.with(coords, own), linearize(&at, self.sizes));
        });
    }

    fn nested(
        &self,
        b: &mut Builder,
        levels: &[usize],
        mut at: Vec<Expr>,
        body: &mut dyn FnMut(&mut Builder, Vec<Expr>),
    ) {
        let Some((&level, inner)) = levels.split_first() else { return body(b, at) };
        b.repeat(self.sizes[level], |b, counter| {
            at[level] = counter;
            self.nested(b, inner, at, body);
        });
    }

    /// The levels before the last, and the last one's axis and size.
    pub fn split_last(&self) -> (Vec<usize>, usize, i64) {
        let last = self.sizes.len() - 1;
        ((0..last).collect(), self.axes.list[last], self.sizes[last])
    }
}
