//! A plan, resolved at load time so that running it needs no look-ups.
//!
//! Every slice becomes an offset from one entry in a table of base addresses. A call fills in its subplan's entries,
//! and a loop swaps its state by exchanging two.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use smallvec::{SmallVec, smallvec};

use crate::format::{self, Allocation, Command, Cost, Operation, Pjx, Slice, Specialisation};
use crate::{Result, Span};

/// Holds 0: constants have absolute addresses.
const ZERO: usize = 0;
const HOST_TEMP: usize = 1;
const TEMP: usize = 2;
const FIRST_PARAMETER: usize = 3;

/// The table of base addresses for one run.
#[derive(Clone)]
pub struct Bindings {
    pub(super) bases: SmallVec<[usize; 16]>,
    parameters: usize,
}

impl Bindings {
    pub fn new(parameters: usize, outputs: usize) -> Self {
        Self { bases: smallvec![0; FIRST_PARAMETER + parameters + outputs], parameters }
    }

    pub fn temp(&mut self) -> &mut usize {
        &mut self.bases[TEMP]
    }

    pub fn host_temp(&mut self) -> &mut usize {
        &mut self.bases[HOST_TEMP]
    }

    pub fn parameter(&mut self, index: usize) -> &mut usize {
        &mut self.bases[FIRST_PARAMETER + index]
    }

    pub fn output(&mut self, index: usize) -> &mut usize {
        &mut self.bases[FIRST_PARAMETER + self.parameters + index]
    }
}

/// A resolved slice.
#[derive(Clone, Copy)]
pub struct Place {
    base: u32,
    pub written: bool,
    offset: usize,
    pub size: u64,
}

impl Place {
    #[inline]
    pub fn address(&self, bases: &[usize]) -> usize {
        bases[self.base as usize] + self.offset
    }
}

pub struct Plan<A> {
    pub steps: Vec<Step<A>>,
    /// The length of the table of base addresses.
    pub bases: usize,
}

pub enum Step<A> {
    Action(Action<A>),
    Repeat { count: u64, body: Vec<Self>, swaps: Swaps },
    While { condition: Vec<Self>, predicate: Place, body: Vec<Self>, swaps: Swaps },
    Case { index: Place, branches: Vec<Vec<Self>> },
    Call { arguments: Rebinding, body: Arc<[Self]> },
}

impl<A> Step<A> {
    /// The lists of steps that are nested directly in this one.
    pub fn bodies(&self) -> Vec<&[Self]> {
        match self {
            Self::Action(_) => Vec::new(),
            Self::Repeat { body, .. } => vec![body],
            Self::While { condition, body, .. } => vec![condition, body],
            Self::Case { branches, .. } => branches.iter().map(Vec::as_slice).collect(),
            Self::Call { body, .. } => vec![body],
        }
    }

    /// The entries in the table of bases that the step itself reads.
    pub fn bases(&self) -> impl Iterator<Item = usize> {
        let (places, test): (&[Place], _) = match self {
            Self::Action(action) => (&action.places, None),
            Self::Repeat { swaps, .. } => (&swaps.0.places, None),
            Self::While { swaps, predicate, .. } => (&swaps.0.places, Some(predicate)),
            Self::Case { index, .. } => (&[], Some(index)),
            Self::Call { arguments, .. } => (&arguments.places, None),
        };
        places.iter().chain(test).map(|place| place.base as usize)
    }
}

/// Every step at any depth, in no useful order. Those of a subplan are listed once.
pub fn flatten<A>(steps: &[Step<A>]) -> Vec<&Step<A>> {
    let (mut all, mut seen, mut next) = (Vec::from_iter(steps), HashSet::new(), 0);
    while let Some(&step) = all.get(next) {
        all.extend(step.bodies().into_iter().filter(|body| seen.insert(body.as_ptr())).flatten());
        next += 1;
    }
    all
}

/// A command that contains no others.
pub struct Action<A> {
    /// What the driver made of it.
    pub work: A,
    /// In the order of [`Operation::accesses`].
    pub places: Box<[Place]>,
    pub label: Arc<str>,
    pub cost: Cost,
    pub source: Option<u32>,
}

impl<A> Action<A> {
    pub fn span(&self, start: Duration, duration: Duration) -> Span {
        Span { label: self.label.clone(), cost: self.cost, source: self.source, start, duration }
    }
}

/// Sets consecutive bases.
pub struct Rebinding {
    first: usize,
    places: Vec<Place>,
}

impl Rebinding {
    pub fn apply(&self, bases: &mut [usize]) {
        for (index, place) in self.places.iter().enumerate() {
            bases[self.first + index] = place.address(bases);
        }
    }
}

/// A loop's state, with a base for each `current` followed by one for its `next`.
pub struct Swaps(Rebinding);

impl Swaps {
    pub fn is_empty(&self) -> bool {
        self.0.places.is_empty()
    }

    pub fn enter(&self, bases: &mut [usize]) {
        self.0.apply(bases);
    }

    #[inline]
    pub fn exchange(&self, bases: &mut [usize]) {
        bases[self.0.first..][..self.0.places.len()].chunks_exact_mut(2).for_each(|pair| pair.swap(0, 1));
    }

    /// The copies, as (to, from, size), that put the state back at its own address if the loop ends now.
    pub fn copies_back(&self, bases: &[usize]) -> impl Iterator<Item = (usize, usize, u64)> {
        let homes = self.0.places.iter().zip(&bases[self.0.first..]).step_by(2);
        homes.map(|(home, &present)| (home.address(bases), present, home.size)).filter(|(to, from, _)| to != from)
    }
}

impl<A> Plan<A> {
    /// `prepare` turns each simple operation into the driver's work.
    pub fn new(
        pjx: &Pjx,
        specialisation: &Specialisation,
        constants: &[usize],
        prepare: &mut dyn FnMut(&Operation) -> Result<A>,
    ) -> Result<Self> {
        let signature = &specialisation.signature;
        let [parameters, outputs] = specialisation.plan_shapes().map(|shapes| shapes.len());
        let main = Frame { temp: TEMP, parameters };
        let mut resolver = Resolver {
            pjx,
            constants,
            prepare,
            labels: pjx.program.kernels.iter().map(|kernel| kernel.label.as_str().into()).collect(),
            bases: FIRST_PARAMETER + parameters + outputs,
            frame: main,
            aliases: HashMap::new(),
            swapped: Vec::new(),
            subplans: Vec::new(),
        };
        // No subplan calls itself, so each can have bases of its own.
        for subplan in &specialisation.subplans {
            let parameters = subplan.parameter_sizes.len();
            let temp = resolver.new_bases(1 + parameters + subplan.output_sizes.len());
            resolver.frame = Frame { temp, parameters };
            let body = resolver.steps(&subplan.commands)?;
            resolver.subplans.push((temp, body.into()));
        }
        resolver.frame = main;
        resolver.aliases = signature.aliases.iter().map(|alias| (alias.output, alias.parameter)).collect();
        let steps = resolver.steps(&specialisation.commands)?;
        Ok(Self { steps, bases: resolver.bases })
    }
}

/// Where a plan's bases lie: the temp arena's, then the parameters', then the outputs'.
#[derive(Clone, Copy)]
struct Frame {
    temp: usize,
    parameters: usize,
}

struct Resolver<'a, A> {
    pjx: &'a Pjx,
    constants: &'a [usize],
    prepare: &'a mut dyn FnMut(&Operation) -> Result<A>,
    labels: Vec<Arc<str>>,
    bases: usize,
    frame: Frame,
    aliases: HashMap<u32, u32>,
    /// For each enclosing loop, its swapped slices by where they start, each with its base.
    swapped: Vec<BTreeMap<(Allocation, u64), (Slice, usize)>>,
    subplans: Vec<(usize, Arc<[Step<A>]>)>,
}

impl<A> Resolver<'_, A> {
    fn new_bases(&mut self, count: usize) -> usize {
        self.bases += count;
        self.bases - count
    }

    fn place(&self, slice: Slice, written: bool) -> Place {
        let slice = slice.unaliased(&self.aliases);
        let swapped = self.swapped.iter().rev().find_map(|slices| {
            let (_, (state, base)) = slices.range(..=(slice.allocation(), slice.offset)).next_back()?;
            state.contains(&slice).then(|| (*base, (slice.offset - state.offset) as usize))
        });
        let (Frame { temp, parameters }, offset) = (self.frame, slice.offset as usize);
        let (base, offset) = swapped.unwrap_or(match slice.allocation() {
            Allocation::Temp => (temp, offset),
            Allocation::HostTemp => (HOST_TEMP, offset),
            Allocation::Parameter(index) => (temp + 1 + index as usize, offset),
            Allocation::Output(index) => (temp + 1 + parameters + index as usize, offset),
            Allocation::Constant(blob) => (ZERO, self.constants[blob as usize] + offset),
        });
        Place { base: base as u32, written, offset, size: slice.size }
    }

    /// Starts a loop's scope, which the caller pops.
    fn push_swaps(&mut self, swaps: &[format::Swap]) -> Swaps {
        let slices = swaps.iter().filter(|swap| swap.current.size > 0).flat_map(|swap| [swap.current, swap.next]);
        let slices: Vec<_> = slices.map(|slice| slice.unaliased(&self.aliases)).collect();
        let places = slices.iter().map(|&slice| self.place(slice, true)).collect();
        let first = self.new_bases(slices.len());
        let entry = |(slice, base): (Slice, usize)| ((slice.allocation(), slice.offset), (slice, base));
        self.swapped.push(slices.into_iter().zip(first..).map(entry).collect());
        Swaps(Rebinding { first, places })
    }

    fn steps(&mut self, commands: &[Command]) -> Result<Vec<Step<A>>> {
        let pjx = self.pjx;
        let step = |Command { operation, source }: &Command| {
            Some(self.step(operation.as_ref().filter(|operation| !pjx.does_nothing(operation))?, *source))
        };
        commands.iter().filter_map(step).collect()
    }

    fn step(&mut self, operation: &Operation, source: Option<u32>) -> Result<Step<A>> {
        Ok(match operation {
            Operation::Repeat(repeat) => {
                let swaps = self.push_swaps(&repeat.swaps);
                let body = self.steps(&repeat.body)?;
                self.swapped.pop();
                Step::Repeat { count: repeat.count, body, swaps }
            }
            Operation::While(looped) => {
                let swaps = self.push_swaps(&looped.swaps);
                let (condition, body) = (self.steps(&looped.condition)?, self.steps(&looped.body)?);
                let predicate = self.place(looped.predicate, false);
                self.swapped.pop();
                Step::While { condition, predicate, body, swaps }
            }
            Operation::Case(case) => {
                let branches =
                    case.branches.iter().map(|branch| self.steps(&branch.commands)).collect::<Result<_>>()?;
                Step::Case { index: self.place(case.index, false), branches }
            }
            Operation::Call(call) => {
                let (first, body) = self.subplans[call.subplan as usize].clone();
                let slices = [&call.temp].into_iter().chain(&call.parameters).chain(&call.outputs);
                let places = slices.map(|&slice| self.place(slice, false)).collect();
                Step::Call { arguments: Rebinding { first, places }, body }
            }
            _ => {
                let label = match operation {
                    Operation::Launch(launch) => self.labels[launch.kernel as usize].clone(),
                    _ => self.pjx.label(operation).into(),
                };
                let work = (self.prepare)(operation).map_err(|error| error.context(&label))?;
                let places =
                    operation.accesses().iter().map(|access| self.place(access.slice, access.written)).collect();
                Step::Action(Action { work, places, label, cost: self.pjx.cost(operation), source })
            }
        })
    }
}
