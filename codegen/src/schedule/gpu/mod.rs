//! Schedules for a GPU, whose blocks are threads that run in warps and share scratch memory.
//!
//! `nest.rs` lists the families of schedules for one nest. This file puts a kernel's nests into launches.

mod attention;
mod budget;
mod early_prefetch;
mod gemm;
mod groups;
mod histogram;
mod horizontal;
mod in_block;
mod layers;
mod map;
mod merged;
mod mfma;
mod mma;
mod nest;
mod online_softmax;
mod pairs;
mod persistent;
mod pipelined;
mod queue;
mod reduce;
mod sliding;
mod sort;
mod stationary;
mod traffic;
mod transpose;

use std::borrow::Cow;
use std::fmt;

use budget::{BLOCK_SIZES, Budget};
use horizontal::Footprint;
use merged::Merged;
use nest::NestSchedule;
use persistent::{Instances, Persistent};
use traffic::Traffic;
use xlac_ir::Target;
use xlac_ir::kernel::{Kernel, Nest, Step};
use xlac_ir::lir::Module;

use super::common::cost::{Candidate, Search};
use super::common::phase::Context;

#[derive(Clone, Debug, PartialEq)]
pub enum StepSchedule {
    /// Consecutive nests. If there are several, they are independent and share their launches.
    Nests(Vec<Member>),
    /// All nests of the kernel.
    Merged(Candidate<Merged>),
    Attention(Candidate<attention::Tile>),
    Loop(Persistent),
    Parallel(Instances),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Member {
    /// The nest is first rewritten to take its maximum and its sum of exponentials in one pass.
    online_softmax: bool,
    chosen: Candidate<NestSchedule>,
}

/// A nest as it is scheduled, and whether that is in its online form.
type Prepared<'a> = (Cow<'a, Nest>, bool);

/// For each step, its candidates with the best first.
pub fn candidates(kernel: &Kernel, target: &Target, search: Search) -> Vec<Vec<StepSchedule>> {
    let merged = merged::candidates(kernel, target, search);
    if !merged.is_empty() {
        return vec![merged.into_iter().map(StepSchedule::Merged).collect()];
    }
    let (context, budget) = (Context::new(kernel, target), Budget::whole(target));
    let prepare = |nest| -> Prepared {
        let pays = || reduce::passes_are_expensive(&Traffic::new(nest, &context), budget);
        online_softmax::rewrite(nest, pays).map_or((Cow::Borrowed(nest), false), |online| (Cow::Owned(online), true))
    };
    let (mut all, mut steps) = (Vec::new(), kernel.steps.iter().peekable());
    while let Some(step) = steps.next() {
        all.push(match step {
            Step::Attention(inner) => {
                attention::candidates(inner, target, search).into_iter().map(StepSchedule::Attention).collect()
            }
            Step::Loop(_) | Step::Branch(_) => vec![StepSchedule::Loop(Persistent::choose(step, &context, budget))],
            Step::Parallel(region) => vec![StepSchedule::Parallel(Instances::choose(region, kernel, target))],
            Step::Nest(first) => {
                let (mut nests, mut footprint) = (vec![prepare(first)], Footprint::default());
                let mut joins = |nest: &Nest| nest::takes_any_block(nest, &context) && footprint.admits(nest);
                if steps.peek().is_some() && joins(first) {
                    while let Some(Step::Nest(next)) =
                        steps.next_if(|step| matches!(step, Step::Nest(next) if joins(next)))
                    {
                        nests.push(prepare(next));
                    }
                }
                of_nests(&nests, &context, budget, search).into_iter().map(StepSchedule::Nests).collect()
            }
        });
    }
    all
}

fn of_nests(nests: &[Prepared], context: &Context, budget: Budget, search: Search) -> Vec<Vec<Member>> {
    if let &[(ref nest, online_softmax)] = nests {
        let ranked = nest::candidates(nest, context, budget, search);
        return ranked.into_iter().map(|chosen| vec![Member { online_softmax, chosen }]).collect();
    }
    // Nests that share a launch need one size of block. Usually it is the largest that any would have by itself.
    let wish = |(nest, _): &Prepared| {
        let alone = nest::best(nest, context, budget).schedule;
        let phases = alone.phases(nest, &mut Context::new(context.kernel, context.target));
        phases.iter().map(|phase| i64::from(phase.threads)).max()
    };
    let shared = budget.shared_by(nests.iter().filter_map(wish));
    let with_blocks_of = |threads| {
        let member = |&(ref nest, online_softmax): &Prepared| Member {
            online_softmax,
            chosen: nest::best(nest, context, Budget { threads, ..shared }),
        };
        nests.iter().map(member).collect()
    };
    search.values(shared.threads, BLOCK_SIZES.map(Some)).into_iter().map(with_blocks_of).collect()
}

pub fn lower(kernel: &Kernel, target: &Target, schedule: &[StepSchedule]) -> Module {
    if let [StepSchedule::Merged(merged)] = schedule {
        return merged.schedule.lower(kernel, target);
    }
    let kernel = with_online_softmax(kernel, schedule);
    let (mut context, mut steps, mut phases) = (Context::new(&kernel, target), kernel.steps.iter(), Vec::new());
    for schedule in schedule {
        match (schedule, steps.next()) {
            (StepSchedule::Attention(tile), Some(Step::Attention(inner))) => {
                phases.push(attention::phase(inner, tile.schedule, target));
            }
            (StepSchedule::Loop(schedule), Some(step)) => phases.extend(schedule.phases(step, &mut context)),
            (StepSchedule::Parallel(schedule), Some(Step::Parallel(region))) => {
                phases.push(schedule.phase(region, &mut context))
            }
            (StepSchedule::Nests(members), first) => {
                let lowered = members.iter().zip(first.into_iter().chain(&mut steps)).map(|(member, step)| {
                    let Step::Nest(nest) = step else { unreachable!("the schedule is of this kernel") };
                    member.chosen.schedule.phases(nest, &mut context)
                });
                phases.extend(horizontal::join(lowered.collect()));
            }
            _ => unreachable!("the schedule is of this kernel"),
        }
    }
    if matches!(schedule.first(), Some(StepSchedule::Nests(_))) && !phases.is_empty() {
        let first = early_prefetch::before(phases.remove(0), &context);
        phases.insert(0, first);
    }
    context.launch(&phases)
}

fn with_online_softmax<'k>(kernel: &'k Kernel, schedule: &[StepSchedule]) -> Cow<'k, Kernel> {
    let flags = schedule.iter().flat_map(|step| match step {
        StepSchedule::Nests(members) => members.iter().map(|member| member.online_softmax).collect(),
        _ => vec![false],
    });
    let mut rewritten = Cow::Borrowed(kernel);
    for (number, (step, is_online)) in kernel.steps.iter().zip(flags).enumerate() {
        if let Step::Nest(nest) = step
            && let Some(online) = online_softmax::rewrite(nest, || is_online)
        {
            rewritten.to_mut().steps[number] = Step::Nest(online);
        }
    }
    rewritten
}

impl fmt::Display for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", if self.online_softmax { "online softmax, " } else { "" }, self.chosen)
    }
}

impl fmt::Display for StepSchedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Nests(members) if members.len() == 1 => members[0].fmt(f),
            Self::Nests(members) => {
                f.write_str("sharing launches:")?;
                members.iter().try_for_each(|member| write!(f, "\n  {member}"))
            }
            Self::Merged(merged) => merged.fmt(f),
            Self::Attention(tile) => tile.fmt(f),
            Self::Loop(persistent) => persistent.fmt(f),
            Self::Parallel(instances) => instances.fmt(f),
        }
    }
}
