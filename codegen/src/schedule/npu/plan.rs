//! Chooses the axis that strips run along, and what each core takes.

use std::fmt;

use xlac_ir::Target;
use xlac_ir::index::{Expr, axes_of};
use xlac_ir::kernel::{AxisSet, Nest, NestBuilder, Op, Span, Store};

use crate::schedule::common::arithmetic::ceil_div;
use crate::schedule::common::cost::{Candidate, WorkEstimate, fastest};
use crate::schedule::common::evaluate::{Evaluator, members, operands};

/// The lengths of a strip, in elements. A comparison works on multiples of the shortest.
pub const SHORTEST: i64 = 128;
pub const LONGEST: i64 = 4096;

/// Estimates in cycles: of the calls for one strip, and of loading and storing one element by itself.
const STRIP_COST: f64 = 200.0;
pub const LOAD_COST: f64 = 20.0;
const STORE_COST: f64 = 400.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Strips {
    /// There is none only if the nest has no axis.
    axis: Option<usize>,
    length: i64,
    cores: i64,
}

impl fmt::Display for Strips {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "strips length={} cores={}", self.length, self.cores)?;
        self.axis.iter().try_for_each(|axis| write!(f, " along=i{axis}"))
    }
}

/// Some stores of a nest that one launch does, with the nodes that they need.
pub struct Part {
    nest: Nest,
    dependence: Vec<AxisSet>,
    rows: AxisSet,
}

/// A part, cut into strips.
pub struct Plan {
    pub nest: Nest,
    pub dependence: Vec<AxisSet>,
    /// The axes that are shared out among the cores.
    pub rows: AxisSet,
    /// The axis of the strips, as a set. It is empty only if the nest has no axis.
    pub along: AxisSet,
    /// The most elements of a strip.
    pub length: i64,
    pub cores: i64,
}

impl Part {
    /// Sums down the columns come first, since the other stores may overwrite what they read.
    pub fn all(nest: &Nest) -> Vec<Self> {
        let mut follows_column: Vec<bool> = Vec::new();
        for node in &nest.nodes {
            let mut follows = matches!(node.op, Op::Reduce { span: Span::Column, .. });
            node.op.for_each_operand(&mut |operand| follows |= follows_column[operand.index()]);
            follows_column.push(follows);
        }
        let waits = |store: &Store| operands([store]).iter().any(|node| follows_column[node.index()]);
        let (of_columns, of_rows): (Vec<_>, Vec<_>) = nest.stores.iter().cloned().partition(waits);
        let parts = [(of_columns, nest.inner_axes()), (of_rows, nest.outer_axes())].into_iter();
        let plan = |(stores, rows)| Self::new(Nest { stores, ..nest.clone() }, rows);
        parts.filter(|(stores, _)| !stores.is_empty()).map(plan).collect()
    }

    /// Those of `rows` that no store depends on are left out.
    pub fn new(nest: Nest, rows: AxisSet) -> Self {
        // Only what these stores need has a say in the axis.
        let mut needed = NestBuilder::default();
        let stores = needed.splice(&nest, &axes_of(&nest.extents), &mut |buffer| buffer);
        let nest = Nest { nodes: needed.finish(), stores, ..nest };
        let evaluator = Evaluator::new(&nest, &[]);
        let rows = rows & nest.stores.iter().fold(0, |axes, store| axes | evaluator.store_axes(store));
        let dependence = evaluator.dependence;
        Self { nest, dependence, rows }
    }

    /// The fastest strips of up to `longest` elements.
    pub fn strips(&self, target: &Target, longest: i64, cores: i64) -> Candidate<Strips> {
        let &Self { ref nest, ref dependence, rows } = self;
        let mut accesses: Vec<(&Expr, f64)> = nest.stores.iter().map(|store| (&store.offset, STORE_COST)).collect();
        accesses.extend(nest.loads().map(|(_, offset)| (offset, LOAD_COST)));
        let offsets = nest.stores.iter().map(|store| Nest::axes_in(&store.offset, dependence));
        let used = offsets.chain(dependence.iter().copied()).fold(rows, |all, axes| all | axes);
        let along = |axis: usize| {
            let (extent, set) = (nest.extents[axis], 1 << axis);
            let singly = accesses.iter().filter(|(offset, _)| !is_contiguous(offset, set, dependence));
            let singly = singly.map(|(offset, cost)| nest.points(Nest::axes_in(offset, dependence)) as f64 * cost);
            let strips = nest.points(used) / extent * ceil_div(extent, longest);
            let work = WorkEstimate {
                shared_instructions: strips as f64 * STRIP_COST + singly.sum::<f64>(),
                ..WorkEstimate::default()
            };
            let length = (ceil_div(extent, SHORTEST) * SHORTEST).min(longest);
            Candidate::new(Strips { axis: Some(axis), length, cores }, &work, target)
        };
        let scalar = || Candidate::new(Strips { axis: None, length: 0, cores }, &WorkEstimate::default(), target);
        fastest(members(used).map(along)).unwrap_or_else(scalar)
    }

    pub fn cut(self, Strips { axis, length, cores }: Strips) -> Plan {
        let Self { nest, dependence, rows } = self;
        Plan { nest, dependence, rows, along: axis.map_or(0, |axis| 1 << axis), length, cores }
    }
}

impl Plan {
    /// The strips' axis if one strip covers it, so that it needs no loop.
    pub fn whole(&self) -> AxisSet {
        if self.nest.points(self.along) <= self.length { self.along } else { 0 }
    }

    /// How far one step goes on an axis.
    pub fn step(&self, axis: usize) -> i64 {
        if self.along >> axis & 1 == 1 { self.length } else { 1 }
    }

    /// For each of `axes`, how many steps cover it.
    pub fn steps(&self, axes: AxisSet) -> Vec<i64> {
        members(axes).map(|axis| ceil_div(self.nest.extents[axis], self.step(axis))).collect()
    }
}

/// Whether a strip's elements are neighbours at `offset`.
pub fn is_contiguous(offset: &Expr, along: AxisSet, dependence: &[AxisSet]) -> bool {
    let rest = |axis: usize| offset.terms().iter().filter(move |(atom, _)| !atom.uses_axis(axis as u32));
    let stands_still = |axis| rest(axis).all(|(atom, _)| Nest::axes_in(&atom.clone().into(), dependence) & along == 0);
    members(along).any(|axis| offset.stride(axis as u32) == Some(1) && stands_still(axis))
}
