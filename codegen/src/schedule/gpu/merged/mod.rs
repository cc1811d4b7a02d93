//! Schedules for all nests of a kernel at once, which the pass `merge-matmuls` has put there.

mod column_sums;

use std::fmt;

use xlac_ir::Target;
use xlac_ir::kernel::{Buffer, Kernel, Matmul, Nest, Step};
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
    /// The same for all nests but the first, which each block runs as its prologue.
    WithPrologue(Tiling),
}

/// The best first. Without any, the nests run one after the other.
pub fn candidates(kernel: &Kernel, target: &Target, search: Search) -> Vec<Candidate<Merged>> {
    let nests = kernel.nests();
    let [Step::Nest(first), _, ..] = &kernel.steps[..] else { return Vec::new() };
    let prologue = Some(first).filter(|first| first.can_be_prologue() && kernel.is_local(first.stores[0].buffers[0]));
    if prologue.is_none() && Matmul::of(first).is_none() {
        return Vec::new();
    }
    let kernel = &with_locals_on_chip(kernel);
    if let Some(fused) = column_sums::fused(kernel) {
        let context = Context::new(&fused, target);
        let tilings = pipelined::candidates(&Traffic::new(fused.nests()[0], &context), Budget::whole(target), search);
        return tilings.into_iter().map(|tiling| tiling.map(Merged::ColumnSums)).collect();
    }
    let (context, mut footprint) = (Context::new(kernel, target), Footprint::default());
    let matmuls = &nests[prologue.iter().count()..];
    if matmuls.iter().all(|nest| footprint.admits(nest)) {
        let all: Vec<Traffic> = matmuls.iter().map(|nest| Traffic::new(nest, &context)).collect();
        let merged = if prologue.is_some() { Merged::WithPrologue } else { Merged::SideBySide };
        return Vec::from_iter(pipelined::side_by_side(&all, prologue).map(|tiling| tiling.map(merged)));
    }
    Vec::from_iter(Layers::candidate(&nests, &context).map(|layers| layers.map(Merged::Layers)))
}

impl Merged {
    pub fn lower(&self, kernel: &Kernel, target: &Target) -> Module {
        let kernel = &with_locals_on_chip(kernel);
        let (context, nests) = (Context::new(kernel, target), kernel.nests());
        let side_by_side = |prologue, matmuls: &[&Nest], tiling| {
            let phases =
                matmuls.iter().map(|nest| vec![pipelined::phase(&Traffic::new(nest, &context), prologue, tiling)]);
            context.launch(&horizontal::join(phases.collect()))
        };
        match *self {
            Self::Layers(layers) => context.launch(&[layers.phase(&nests, &context)]),
            Self::ColumnSums(tiling) => column_sums::lower(kernel, tiling, target),
            Self::SideBySide(tiling) => side_by_side(None, &nests, tiling),
            Self::WithPrologue(tiling) => side_by_side(Some(nests[0]), &nests[1..], tiling),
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
            Self::WithPrologue(tiling) => write!(f, "{tiling} with a prologue"),
        }
    }
}
