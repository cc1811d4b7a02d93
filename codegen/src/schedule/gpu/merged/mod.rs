//! Schedules for all nests of a kernel at once, which the pass `merge-matmuls` has put there.

mod column_sums;

use std::fmt;

use xlac_ir::Target;
use xlac_ir::kernel::{Buffer, Kernel, Matmul, Step};
use xlac_ir::lir::Module;

use super::budget::Budget;
use super::horizontal::{self, Footprint};
use super::layers::Layers;
use super::pipelined::{self, Tiling};
use super::traffic::Traffic;
use crate::schedule::common::cost::{Candidate, Search};
use crate::schedule::common::phase::Context;

#[derive(Clone, Debug, PartialEq)]
pub enum Merged {
    Layers(Layers),
    ColumnSums(Tiling),
    SideBySide(Tiling),
}

/// The best first. Without any, the nests run one after the other.
pub fn candidates(kernel: &Kernel, target: &Target, search: Search) -> Vec<Candidate<Merged>> {
    let nests = kernel.nests();
    if !matches!(&kernel.steps[..], [Step::Nest(first), _, ..] if Matmul::of(first).is_some()) {
        return Vec::new();
    }
    let kernel = &with_locals_on_chip(kernel);
    if let Some(fused) = column_sums::fused(kernel) {
        let context = Context::new(&fused, target);
        let tilings = pipelined::candidates(&Traffic::new(fused.nests()[0], &context), Budget::whole(target), search);
        return tilings.into_iter().map(|tiling| tiling.map(Merged::ColumnSums)).collect();
    }
    let (context, mut footprint) = (Context::new(kernel, target), Footprint::default());
    if nests.iter().all(|nest| footprint.admits(nest)) {
        let all: Vec<Traffic> = nests.iter().map(|nest| Traffic::new(nest, &context)).collect();
        return Vec::from_iter(pipelined::side_by_side(&all).map(|tiling| tiling.map(Merged::SideBySide)));
    }
    Vec::from_iter(Layers::candidate(&nests, &context).map(|layers| layers.map(Merged::Layers)))
}

impl Merged {
    pub fn lower(&self, kernel: &Kernel, target: &Target) -> Module {
        let kernel = &with_locals_on_chip(kernel);
        let (context, nests) = (Context::new(kernel, target), kernel.nests());
        match *self {
            Self::Layers(layers) => context.launch(&[layers.phase(&nests, &context)]),
            Self::ColumnSums(tiling) => column_sums::lower(kernel, tiling, target),
            Self::SideBySide(tiling) => {
                let phases = nests.iter().map(|nest| vec![pipelined::phase(&Traffic::new(nest, &context), tiling)]);
                context.launch(&horizontal::join(phases.collect()))
            }
        }
    }
}

/// They then take no memory.
fn with_locals_on_chip(kernel: &Kernel) -> Kernel {
    Kernel { locals: kernel.locals.iter().map(|&local| Buffer { elements: 0, ..local }).collect(), ..kernel.clone() }
}

impl fmt::Display for Merged {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Layers(layers) => write!(f, "chain of {layers}"),
            Self::ColumnSums(tiling) => write!(f, "{tiling} with column sums"),
            Self::SideBySide(tiling) => write!(f, "{tiling} side by side"),
        }
    }
}
