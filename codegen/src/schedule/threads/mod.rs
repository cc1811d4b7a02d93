//! Schedules for blocks of threads that run in warps and share scratch memory.

mod heuristics;
mod histogram;
mod map;
mod matmul;
mod online;
mod pairs;
mod persistent;
mod reduce;
mod side_by_side;
mod sliding;
mod team;
mod traffic;
mod transpose;
mod wavefronts;

use heuristics::Room;
use side_by_side::Footprint;
use traffic::Traffic;
use xlac_ir::Target;
use xlac_ir::index::Expr;
use xlac_ir::kernel::{Form, Kernel, Nest, Step};
use xlac_ir::lir::{Builder, Module};

use super::evaluate::{Evaluator, variable};
use super::phase::{Context, Phase};
use super::{attention, scan, sort, space};

/// Without a number of `threads` for each block, the model chooses one.
pub fn schedule(kernel: &Kernel, target: &Target, warp: u32, threads: Option<i64>) -> Module {
    let room = Room { threads, ..Room::whole(target, warp) };
    let online = online::rewrite(kernel, |nest| heuristics::passes_are_dear(&Traffic::new(nest, kernel), room));
    let kernel = online.as_ref().unwrap_or(kernel);
    let mut context = Context::new(kernel, target);
    let (mut phases, mut steps) = (Vec::new(), kernel.steps.iter().peekable());
    while let Some(step) = steps.next() {
        let first = match step {
            Step::Nest(nest) => nest,
            Step::Attention(inner) => {
                phases.push(attention::phase(inner, target));
                continue;
            }
            Step::Loop(inner) => {
                phases.extend(persistent::phases(inner, &mut context, room));
                continue;
            }
        };
        let (mut group, mut footprint) = (vec![first], Footprint::default());
        let is_tiled = |nest: &Nest| {
            matmul::Shape::choose(&Traffic::new(nest, kernel), target).is_some()
                || wavefronts::product(nest, target).is_some()
        };
        let mut joins = |nest: &Nest| takes_any_block(nest) && !is_tiled(nest) && footprint.admits(nest);
        if joins(first) {
            while let Some(Step::Nest(next)) = steps.next_if(|step| matches!(step, Step::Nest(next) if joins(next))) {
                group.push(next);
            }
        }
        phases.extend(group_phases(&group, &mut context, room));
    }
    context.launch(&phases)
}

/// Whether the nest's schedule can use blocks of a size that others choose.
fn takes_any_block(nest: &Nest) -> bool {
    matches!(nest.form, Form::Map | Form::Loop | Form::Reduce | Form::Contraction { .. })
}

fn group_phases<'a>(nests: &[&'a Nest], context: &mut Context<'a>, room: Room) -> Vec<Phase<'a>> {
    if let [nest] = nests {
        return nest_phases(nest, context, room);
    }
    let mut trial = Context::new(context.kernel, context.target);
    let room =
        room.shared_by(nests.iter().flat_map(|nest| nest_phases(nest, &mut trial, room)).map(|alone| alone.threads));
    side_by_side::join(nests.iter().map(|nest| nest_phases(nest, context, room)).collect())
}

fn nest_phases<'a>(nest: &'a Nest, context: &mut Context<'a>, room: Room) -> Vec<Phase<'a>> {
    let traffic = Traffic::new(nest, context.kernel);
    if let Some(shape) = matmul::Shape::choose(&traffic, context.target) {
        return matmul::phases(shape, context, room);
    }
    if let Some(product) = wavefronts::product(nest, context.target).filter(|_| room.threads.is_none()) {
        return vec![wavefronts::phase(product)];
    }
    let sliding = || heuristics::sliding_plan(&traffic, &context.places, room).map(|plan| plan.phase(nest));
    match nest.form {
        Form::Map | Form::Loop if Evaluator::new(nest, &context.places).needs_one_thread() => {
            vec![map::in_order(nest, room.threads.unwrap_or(room.warp) as u32)]
        }
        Form::Map => {
            let histogram = heuristics::histogram_plan(&traffic, &context.places, room).map(|plan| plan.phase(nest));
            let tiled = || heuristics::transpose_plan(&traffic, room).map(|plan| plan.phase(nest));
            vec![
                histogram
                    .or_else(tiled)
                    .or_else(sliding)
                    .unwrap_or_else(|| heuristics::map_plan(&traffic, room).phase(nest)),
            ]
        }
        Form::Loop => vec![heuristics::lanes_plan(&traffic, room).phase(nest)],
        Form::Scan => scan::phases(nest, context),
        Form::Sort => sort::phases(nest, context),
        Form::Reduce | Form::Contraction { .. } => {
            if let Some(phase) = heuristics::pairs_plan(&traffic, room).map(|plan| plan.phase(nest)).or_else(sliding) {
                return vec![phase];
            }
            let (plan, ending) = heuristics::reduce_plan(&traffic, room);
            plan.phases(ending, nest, context)
        }
    }
}

/// The number of a thread in its block.
fn thread(b: &mut Builder) -> Expr {
    variable(b.thread_id(), b.program.threads.into())
}
