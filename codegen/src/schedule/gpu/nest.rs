//! The families of schedules for one nest on a GPU, and which forms of nest they apply to.

use std::fmt;

use xlac_ir::kernel::{Form, Nest};

use super::budget::{BLOCK_SIZES, Budget};
use super::histogram::Histogram;
use super::layers::Layers;
use super::map::{self, Map};
use super::reduce::Reduce;
use super::sliding::Sliding;
use super::stationary::Stationary;
use super::traffic::Traffic;
use super::transpose::Transpose;
use super::{gemm, mfma, pairs, pipelined, sort};
use crate::schedule::common::cost::{Candidate, Search, rank};
use crate::schedule::common::evaluate::Evaluator;
use crate::schedule::common::phase::{Context, Phase};
use crate::schedule::common::scan;

#[derive(Clone, Debug, PartialEq)]
pub enum NestSchedule {
    Map(Map),
    /// A scatter that one thread of a block of this size does in order.
    SerialScatter(u32),
    Histogram(Histogram),
    Transpose(Transpose),
    Sliding(Sliding),
    Pairs(pairs::Tiling),
    Reduce(Box<Reduce>),
    Gemm(gemm::Tiling),
    Pipelined(pipelined::Tiling),
    Stationary(Stationary),
    Layer(Layers),
    Mfma,
    Scan(scan::Tiling),
    Sort(sort::Method),
}

type Candidates = Vec<Candidate<NestSchedule>>;

/// At least one, and the best first.
pub fn candidates(nest: &Nest, context: &Context, budget: Budget, search: Search) -> Candidates {
    let traffic = Traffic::new(nest, context);
    let mut all = propose(&traffic, context, budget, search);
    if search == Search::Wide {
        for threads in BLOCK_SIZES.map(Some) {
            all.extend(propose(&traffic, context, Budget { threads, ..budget }, Search::Usual));
        }
    }
    rank(all)
}

pub fn best(nest: &Nest, context: &Context, budget: Budget) -> Candidate<NestSchedule> {
    candidates(nest, context, budget, Search::Usual).swap_remove(0)
}

/// The candidates of each family that applies, the most specialised family first.
fn propose(traffic: &Traffic, context: &Context, budget: Budget, search: Search) -> Candidates {
    fn add<T>(all: &mut Candidates, family: fn(T) -> NestSchedule, some: impl IntoIterator<Item = Candidate<T>>) {
        all.extend(some.into_iter().map(|candidate| candidate.map(family)));
    }
    let (nest, places, mut all) = (traffic.nest, &context.places, Vec::new());
    // Its own search is slow, so it is left out where a more specialised family applies.
    let sliding = |all: &Candidates| all.is_empty().then(|| Sliding::candidate(traffic, places, budget)).flatten();
    match nest.form {
        Form::Map | Form::Loop if Evaluator::new(nest, places).needs_one_thread() => {
            add(&mut all, NestSchedule::SerialScatter, [map::serial_candidate(traffic, budget)]);
        }
        Form::Loop => add(&mut all, NestSchedule::Map, [Map::for_register_loops(traffic, budget)]),
        Form::Map => {
            add(&mut all, NestSchedule::Histogram, Histogram::candidate(traffic, places, budget));
            add(&mut all, NestSchedule::Transpose, Transpose::candidate(traffic, budget));
            let sliding = sliding(&all);
            add(&mut all, NestSchedule::Sliding, sliding);
            add(&mut all, NestSchedule::Map, Map::candidates(traffic, budget, search));
        }
        Form::Reduce | Form::Contraction { .. } => {
            if budget.persistent {
                add(&mut all, NestSchedule::Stationary, Stationary::candidate(traffic, context, budget));
            } else {
                let tilings = pipelined::candidates(traffic, budget, search);
                if budget.threads.is_none() && (tilings.is_empty() || !Layers::loads_across(traffic)) {
                    add(&mut all, NestSchedule::Layer, Layers::candidate(&[nest], context));
                }
                add(&mut all, NestSchedule::Pipelined, tilings);
                if all.is_empty() {
                    add(&mut all, NestSchedule::Gemm, gemm::candidates(traffic, budget, search));
                }
                add(&mut all, |()| NestSchedule::Mfma, mfma::candidate(traffic, budget));
            }
            // What matrix units can take, they do.
            if all.is_empty() {
                add(&mut all, NestSchedule::Pairs, pairs::candidates(traffic, budget, search));
                let sliding = sliding(&all);
                add(&mut all, NestSchedule::Sliding, sliding);
                add(
                    &mut all,
                    |reduce| NestSchedule::Reduce(Box::new(reduce)),
                    Reduce::candidates(traffic, budget, search),
                );
            }
        }
        Form::Scan => {
            add(&mut all, NestSchedule::Scan, [scan::Tiling::candidate(nest, context.target, budget.threads)])
        }
        Form::Sort => add(&mut all, NestSchedule::Sort, [sort::candidate(traffic)]),
    }
    all
}

/// Whether the nest has a schedule for blocks of a size that others choose.
pub fn takes_any_block(nest: &Nest, context: &Context) -> bool {
    match nest.form {
        Form::Map | Form::Loop | Form::Reduce => true,
        Form::Contraction { .. } => {
            let (traffic, budget) = (Traffic::new(nest, context), Budget::whole(context.target));
            pipelined::candidates(&traffic, budget, Search::Usual).is_empty()
                && Layers::candidate(&[nest], context).is_none()
                && gemm::candidates(&traffic, budget, Search::Usual).is_empty()
                && mfma::candidate(&traffic, budget).is_none()
        }
        Form::Scan | Form::Sort => false,
    }
}

impl NestSchedule {
    pub fn phases<'a>(&'a self, nest: &'a Nest, context: &mut Context<'a>) -> Vec<Phase<'a>> {
        match self {
            Self::Map(map) => vec![map.phase(nest)],
            Self::SerialScatter(threads) => vec![map::in_order(nest, *threads)],
            Self::Histogram(histogram) => vec![histogram.phase(nest)],
            Self::Transpose(transpose) => vec![transpose.phase(nest)],
            Self::Sliding(sliding) => vec![sliding.phase(nest)],
            Self::Pairs(tiling) => vec![pairs::phase(&Traffic::new(nest, context), *tiling)],
            Self::Reduce(reduce) => reduce.phases(nest, context),
            Self::Gemm(tiling) => gemm::phases(nest, *tiling, context),
            Self::Pipelined(tiling) => vec![pipelined::phase(&Traffic::new(nest, context), None, *tiling)],
            Self::Stationary(tiling) => vec![tiling.phase(nest, context)],
            Self::Layer(layer) => vec![layer.phase(&[nest], context)],
            Self::Mfma => vec![mfma::phase(nest, context.target)],
            Self::Scan(tiling) => scan::phases(nest, *tiling, context),
            Self::Sort(method) => sort::phases(nest, *method, context),
        }
    }
}

impl fmt::Display for NestSchedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Map(map) => write!(f, "map blocks={} {map}", map.tiles()),
            Self::SerialScatter(_) => f.write_str("scatter in order on one thread"),
            Self::Histogram(histogram) => histogram.fmt(f),
            Self::Transpose(transpose) => transpose.fmt(f),
            Self::Sliding(sliding) => sliding.fmt(f),
            Self::Pairs(tiling) => tiling.fmt(f),
            Self::Reduce(reduce) => reduce.fmt(f),
            Self::Gemm(tiling) => tiling.fmt(f),
            Self::Pipelined(tiling) => tiling.fmt(f),
            Self::Stationary(tiling) => tiling.fmt(f),
            Self::Layer(layer) => layer.fmt(f),
            Self::Mfma => write!(f, "gemm by MFMA tile={0}x{0}x{1}", mfma::SIDE, mfma::TILE_K),
            Self::Scan(tiling) => tiling.fmt(f),
            Self::Sort(method) => method.fmt(f),
        }
    }
}
