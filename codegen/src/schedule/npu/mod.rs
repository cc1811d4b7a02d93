//! Schedules for an NPU, whose cores copy *strips* of elements into scratch memory and call vector instructions on
//! them.
//!
//! A nest is cut into strips along one axis, and the cores take the strips in turn. What no vector instruction does is
//! a scalar loop over the strip.

mod allocate;
mod cube;
mod emitter;
mod plan;
mod reduce;
mod scalar;
mod store;
mod vector;

use std::fmt;

use cube::Cube;
use plan::{LONGEST, Part, SHORTEST, Strips};
use xlac_ir::kernel::{Form, Kernel, Nest, Write};
use xlac_ir::lir::Module;
use xlac_ir::{Target, commas};

use super::common::cost::{Candidate, Search, WorkEstimate};
use super::common::phase::{Context, Phase};
use super::common::sort::record::Sort;
use super::common::sort::serial;

#[derive(Clone, Debug, PartialEq)]
pub enum NestSchedule {
    /// For each part of the nest. Each is a launch.
    Strips(Vec<Strips>),
    Cube(Cube),
    /// On the scalar units of so many cores.
    Scalar {
        cores: i64,
    },
    /// On one scalar unit.
    Sort(serial::Method),
}

/// For each nest, its candidates with the best first. Strips are as long as scratch memory allows, which only lowering
/// can tell. A wide search adds shorter strips, and half the cores.
pub fn candidates(kernel: &Kernel, target: &Target, search: Search) -> Vec<Vec<Candidate<NestSchedule>>> {
    let (nests, cores, mut longest) = (kernel.nests(), i64::from(target.cores), LONGEST);
    let fits = |longest: i64| {
        let schedules = Vec::from_iter(nests.iter().map(|nest| candidate(nest, target, longest, cores)));
        lower(kernel, target, &schedules)
            .launches
            .iter()
            .all(|launch| launch.shared_layout().1 <= target.scratch_bytes.into())
    };
    while longest > SHORTEST && !fits(longest) {
        longest /= 2;
    }
    let sizes = search.values((longest, cores), [((longest / 2).max(SHORTEST), cores), (longest, (cores / 2).max(1))]);
    let of_nest =
        |nest: &&Nest| sizes.iter().map(|&(longest, cores)| candidate(nest, target, longest, cores)).collect();
    nests.iter().map(of_nest).collect()
}

fn candidate(nest: &Nest, target: &Target, longest: i64, cores: i64) -> Candidate<NestSchedule> {
    let collides = nest.all_stores().any(|store| store.write != Write::Replace || store.buffers.len() > 1);
    let scalar = |cores: i64| {
        let instructions = nest.operations() as f64 + plan::LOAD_COST * nest.points(!0) as f64;
        let work =
            WorkEstimate { blocks: nest.points(nest.outer_axes()).min(cores), instructions, ..WorkEstimate::default() };
        Candidate::new(NestSchedule::Scalar { cores }, &work, target)
    };
    match nest.form {
        Form::Sort => serial::Method::candidate(&Sort::of(nest), target).map(NestSchedule::Sort),
        Form::Scan => scalar(cores),
        _ if collides => scalar(1),
        Form::Loop => scalar(cores),
        _ if let Some(cube) = Cube::candidate(nest, target, longest, cores) => cube.map(NestSchedule::Cube),
        _ => {
            let parts = Vec::from_iter(Part::all(nest).iter().map(|part| part.strips(target, longest, cores)));
            let seconds = parts.iter().map(|part| part.seconds).sum();
            Candidate { schedule: NestSchedule::Strips(parts.into_iter().map(|part| part.schedule).collect()), seconds }
        }
    }
}

pub fn lower(kernel: &Kernel, target: &Target, schedules: &[Candidate<NestSchedule>]) -> Module {
    let mut context = Context::new(kernel, target);
    // Offsets take 32 bits where they fit.
    context.places.iter_mut().for_each(|place| place.strict = true);
    let nests = kernel.nests().into_iter().zip(schedules);
    let phases: Vec<Phase> = nests.flat_map(|(nest, chosen)| chosen.schedule.phases(nest, &mut context)).collect();
    let mut module = context.launch(&phases);
    module.launches.iter_mut().for_each(allocate::share_strips);
    module
}

impl NestSchedule {
    fn phases<'a>(&self, nest: &'a Nest, context: &mut Context<'a>) -> Vec<Phase<'a>> {
        match *self {
            Self::Strips(ref all) => {
                let phase = |(part, &strips): (Part, _)| emitter::phase(part.cut(strips), Vec::new());
                Part::all(nest).into_iter().zip(all).map(phase).collect()
            }
            Self::Cube(cube) => cube.phases(nest, context),
            Self::Scalar { cores } if nest.form == Form::Scan => vec![scalar::scan(nest, cores)],
            Self::Scalar { cores } => vec![scalar::point_by_point(nest, cores)],
            Self::Sort(method) => vec![scalar::on_one_core(method.phase(Sort::of(nest), context))],
        }
    }
}

impl fmt::Display for NestSchedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Strips(all) => f.write_str(&commas(all)),
            Self::Cube(cube) => cube.fmt(f),
            Self::Scalar { cores } => write!(f, "scalar loops cores={cores}"),
            Self::Sort(method) => write!(f, "{method} on one core"),
        }
    }
}
