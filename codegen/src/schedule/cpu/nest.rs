//! The families of schedules for one nest on a CPU, and which forms of nest they apply to.

use std::fmt;

use xlac_ir::Target;
use xlac_ir::kernel::{Form, Kernel, Nest, Step};

use super::estimate::Estimator;
use super::gemm::{self, Gemm};
use super::map::Map;
use super::reduce::Reduce;
use super::scatter::Scatter;
use super::{attention, sort};
use crate::schedule::common::cost::{Candidate, Search, fastest, rank};
use crate::schedule::common::phase::{Context, Phase};
use crate::schedule::common::scan;
use crate::schedule::common::sort::record::Sort;
use crate::schedule::common::sort::serial;

#[derive(Clone, Debug, PartialEq)]
pub enum NestSchedule {
    Map(Map),
    Scatter(Scatter),
    Reduce(Box<Reduce>),
    Gemm(Box<Gemm>),
    Scan(scan::Tiling),
    SerialSort(serial::Method),
    NetworkSort(sort::Network),
    Attention(attention::Sizes),
}

/// At least one, and the best first.
pub fn candidates(nest: &Nest, kernel: &Kernel, target: &Target, search: Search) -> Vec<Candidate<NestSchedule>> {
    let mut all = Vec::new();
    match nest.form {
        Form::Map | Form::Loop => {
            let estimator = Estimator::new(nest, target);
            let maps = Map::candidates(&estimator, search);
            let scatter = Scatter::candidate(&estimator, kernel, maps[0].schedule.blocks());
            all.extend(scatter.map(|scatter| scatter.map(NestSchedule::Scatter)));
            all.extend(maps.into_iter().map(|map| map.map(NestSchedule::Map)));
        }
        Form::Reduce | Form::Contraction { .. } => {
            let gemms = Gemm::candidates(nest, target, search).into_iter();
            all.extend(gemms.map(|gemm| gemm.map(Box::new).map(NestSchedule::Gemm)));
            let reductions = Reduce::candidates(nest, target, search).into_iter();
            all.extend(reductions.map(|reduce| reduce.map(Box::new).map(NestSchedule::Reduce)));
        }
        Form::Scan => all.push(scan::Tiling::candidate(nest, target, None).map(NestSchedule::Scan)),
        Form::Sort => {
            let sort = Sort::of(nest);
            let serial = serial::Method::candidate(&sort, target).map(NestSchedule::SerialSort);
            let network = sort::Network::candidate(&sort, target).map(|network| network.map(NestSchedule::NetworkSort));
            all.extend(fastest([serial].into_iter().chain(network)));
        }
    }
    rank(all)
}

impl NestSchedule {
    pub fn phases<'a>(&'a self, step: &'a Step, context: &mut Context<'a>) -> Vec<Phase<'a>> {
        match (self, step) {
            (Self::Map(map), Step::Nest(nest)) => vec![map.clone().phase(nest.clone())],
            (Self::Scatter(scatter), Step::Nest(nest)) => scatter.phases(nest, context),
            (Self::Reduce(reduce), Step::Nest(nest)) => reduce.phases(nest, context),
            (Self::Gemm(gemm), Step::Nest(nest)) => gemm::phases(gemm, nest, context),
            (Self::Scan(tiling), Step::Nest(nest)) => scan::phases(nest, *tiling, context),
            (Self::SerialSort(method), Step::Nest(nest)) => vec![method.phase(Sort::of(nest), context)],
            (Self::NetworkSort(network), Step::Nest(nest)) => vec![network.phase(Sort::of(nest))],
            (Self::Attention(sizes), Step::Attention(inner)) => vec![attention::phase(inner, *sizes)],
            _ => unreachable!("the schedule is of this step"),
        }
    }
}

impl fmt::Display for NestSchedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Map(map) => map.fmt(f),
            Self::Scatter(scatter) => scatter.fmt(f),
            Self::Reduce(reduce) => reduce.fmt(f),
            Self::Gemm(gemm) => gemm.fmt(f),
            Self::Scan(tiling) => tiling.fmt(f),
            Self::SerialSort(method) => method.fmt(f),
            Self::NetworkSort(network) => network.fmt(f),
            Self::Attention(sizes) => sizes.fmt(f),
        }
    }
}
