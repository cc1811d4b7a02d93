//! What each command of a plan does, how often it runs, and how long it takes.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use xlac_ir::graph::{Op, Transfer};
use xlac_ir::kernel::{Form, Kernel, Step as KernelStep};
use xlac_ir::{DType, Target, commas};
use xlac_passes::plan::{Action, Arena, Command, Home, Repeat, Routine, SlotId, allocate, walk};

use super::Measured;
use super::sources::{Place, Sources};
use crate::package::{self, cost};
use crate::stages::Planned;

/// PCIe 5.0 with 16 lanes, in one direction.
const HOST_BYTES_PER_NS: f64 = 55.0;

pub struct Step {
    /// The routine that it is in, and its place there in the order of `walk`.
    pub command: (usize, usize),
    /// How many loops, branches and functions it is in.
    pub depth: usize,
    pub title: String,
    pub sources: String,
    pub place: Place,
    /// Of a generated kernel: a line for each nest.
    pub schedule: String,
    /// Of one run.
    pub bytes: f64,
    pub flops: f64,
    pub roofline_ns: f64,
    pub is_memory_bound: bool,
    /// The type that it multiplies matrices of, and whether TF32 is forbidden.
    pub matmul: Option<(DType, bool)>,
    pub depends_on_data: bool,
    /// In a whole call: its runs, its own time, and its time with that of the commands nested in it.
    pub runs: f64,
    pub own_ns: f64,
    pub total_ns: f64,
    /// The earlier steps whose results it reads.
    pub inputs: BTreeSet<usize>,
    /// Scratch memory that its routine uses while it runs.
    pub live_bytes: i64,
}

/// The steps of the program and then those of the functions that it calls, and the program's arena.
pub fn of(planned: &Planned, sources: &Sources, target: &Target, measured: Option<&Measured>) -> (Vec<Step>, Arena) {
    let routines = &planned.plan.routines;
    let mut lister = Lister { sources, target, steps: Vec::new(), kernels: FxHashMap::default() };
    let mut arenas = Vec::<Arena>::new();
    for routine in routines {
        let mut of_kernel = |kernel| lister.kernel(kernel).1;
        let arena =
            allocate(routine, |it| package::workspace_bytes(it, &mut of_kernel, &|callee| arenas[callee].bytes));
        arenas.push(arena);
    }
    // For each routine: how often it is called, and from where it first is.
    let mut calls = vec![(0.0, None); routines.len()];
    calls[routines.len() - 1] = (1.0, Some(Place::default()));
    for (number, routine) in routines.iter().enumerate().rev() {
        let (first, (runs, caller)) = (lister.steps.len(), calls[number].clone());
        lister.routine(number, routine, &arenas[number], runs, &caller.unwrap_or_default());
        for (step, command) in lister.steps[first..].iter_mut().zip(walk(&routine.commands)) {
            step.depth += usize::from(number + 1 < routines.len());
            if let Action::Call { routine, .. } = command.action {
                calls[routine].0 += step.runs;
                calls[routine].1.get_or_insert_with(|| step.place.clone());
            }
        }
    }
    let mut steps = lister.steps;
    measured.inspect(|measured| apply(&mut steps, routines, measured));
    add_up(&mut steps, routines);
    (steps, arenas.pop().unwrap_or_default())
}

/// Replaces the estimates. A span's source counts the commands of all routines in turn.
fn apply(steps: &mut [Step], routines: &[Routine], measured: &Measured) {
    let mut order = Vec::from_iter(0..steps.len());
    order.sort_by_key(|&step| steps[step].command);
    debug_assert_eq!(steps.len(), routines.iter().map(|routine| walk(&routine.commands).len()).sum::<usize>());
    steps.iter_mut().for_each(|step| (step.runs, step.own_ns) = (0.0, 0.0));
    let mut first_launches = FxHashMap::default();
    for span in &measured.spans {
        let Some(&number) = span.source.and_then(|source| order.get(source as usize)) else { continue };
        steps[number].own_ns += span.duration.as_nanos() as f64;
        steps[number].runs += f64::from(*first_launches.entry(number).or_insert(&span.label) == &span.label);
    }
}

/// Gives loops, branches and calls the time of what they run. All of that comes after them.
fn add_up(steps: &mut [Step], routines: &[Routine]) {
    let commands = Vec::from_iter(routines.iter().map(|routine| walk(&routine.commands)));
    let mut callers = vec![0.0; routines.len()];
    for action in commands.iter().flatten().map(|command| &command.action) {
        if let Action::Call { routine, .. } = action {
            callers[*routine] += 1.0;
        }
    }
    let mut of_routine = vec![0.0; routines.len()];
    for number in (0..steps.len()).rev() {
        let (routine, place) = steps[number].command;
        let command = commands[routine][place];
        let own = match command.action {
            Action::Call { routine, .. } => of_routine[routine] / callers[routine],
            _ => steps[number].own_ns,
        };
        let (depth, nested) = (steps[number].depth, &steps[number..][1..walk(std::slice::from_ref(command)).len()]);
        let children = nested.iter().filter(|step| step.depth == depth + 1);
        steps[number].total_ns = own + children.map(|step| step.total_ns).sum::<f64>();
        of_routine[routine] += own;
    }
}

struct Lister<'a> {
    sources: &'a Sources<'a>,
    target: &'a Target,
    steps: Vec<Step>,
    /// The schedule of each, and the bytes of its workspace.
    kernels: FxHashMap<&'a Kernel, (String, i64)>,
}

impl<'a> Lister<'a> {
    fn kernel(&mut self, kernel: &'a Kernel) -> &(String, i64) {
        self.kernels.entry(kernel).or_insert_with(|| {
            let schedule = xlac_codegen::schedule(kernel, self.target);
            (schedule.to_string(), xlac_codegen::lower(kernel, self.target, &schedule).workspace_bytes)
        })
    }

    fn routine(&mut self, number: usize, routine: &'a Routine, arena: &Arena, runs: f64, caller: &Place) {
        let commands = walk(&routine.commands);
        let mut changes = vec![0; commands.len() + 1];
        for (slot, lifetime) in arena.lifetimes.iter().enumerate() {
            if let (Some((first, last)), Home::Temp) = (*lifetime, &routine.slots[slot].home) {
                changes[first] += arena.sizes[slot];
                changes[last + 1] -= arena.sizes[slot];
            }
        }
        // `open` has the last command of each enclosing one, and how often what it holds runs.
        let (mut writers, mut live_bytes, mut open) = (FxHashMap::<SlotId, usize>::default(), 0, Vec::new());
        for (place, command) in commands.into_iter().enumerate() {
            open.retain(|&(end, _)| end >= place);
            let (depth, runs) = (open.len(), open.last().map_or(runs, |&(_, runs)| runs));
            let trips = if let Action::Loop { repeat: Repeat::Times(count), .. } = command.action { count } else { 1 };
            open.push((place + walk(std::slice::from_ref(command)).len() - 1, runs * trips as f64));
            let inputs = command.action.slots().iter().filter_map(|slot| writers.get(slot).copied()).collect();
            writers.extend(command.action.written().into_iter().map(|slot| (slot, self.steps.len())));
            live_bytes += changes[place];
            let mut step =
                Step { command: (number, place), depth, inputs, live_bytes, ..self.step(command, routine, runs) };
            step.place.scopes.splice(..0, caller.scopes.iter().cloned());
            step.place.is_backward |= caller.is_backward;
            self.steps.push(step);
        }
    }

    fn step(&mut self, command: &'a Command, routine: &Routine, runs: f64) -> Step {
        let (action, target) = (&command.action, self.target);
        let does_work = match action {
            Action::Library { op, .. } => *op != Op::Transfer(Transfer::InHost),
            _ => matches!(action, Action::Launch { .. } | Action::Copy { .. }),
        };
        let cost = if does_work { cost::of_command(command, routine, &[]) } else { Default::default() };
        let (flops, matmul) = (cost.flops + cost.transcendentals, matmul(action));
        let is_transfer = matches!(action, Action::Library { op: Op::Transfer(_), .. });
        let moving_ns = cost.bytes / if is_transfer { HOST_BYTES_PER_NS } else { target.bytes_per_ns.into() };
        let roofline_ns = moving_ns.max(flops / flops_per_ns(matmul, target));
        let (schedule, depends_on_data) = match action {
            Action::Launch { kernel, .. } => (self.kernel(kernel).0.clone(), kernel.has_while_loop()),
            _ => (
                String::new(),
                matches!(action, Action::Case { .. } | Action::Loop { repeat: Repeat::While { .. }, .. }),
            ),
        };
        Step {
            command: (0, 0),
            depth: 0,
            title: title(action, routine, &self.sources.summarise(&command.origins)),
            sources: self.sources.describe(&command.origins),
            place: self.sources.place(&command.origins),
            schedule,
            bytes: cost.bytes,
            flops,
            roofline_ns,
            is_memory_bound: moving_ns == roofline_ns,
            matmul,
            depends_on_data,
            runs,
            own_ns: if does_work { runs * (roofline_ns + f64::from(target.launch_ns)) } else { 0.0 },
            total_ns: 0.0,
            inputs: BTreeSet::new(),
            live_bytes: 0,
        }
    }
}

fn flops_per_ns(matmul: Option<(DType, bool)>, target: &Target) -> f64 {
    let ordinary = 2.0 * f64::from(target.ops_per_ns);
    match matmul {
        Some((dtype, is_exact)) if target.multiplies(dtype) && !(is_exact && dtype == DType::F32) => {
            ordinary.max(f64::from(target.matrix_flops_per_ns) * 2.0 / dtype.bytes() as f64)
        }
        _ => ordinary,
    }
}

fn matmul(action: &Action) -> Option<(DType, bool)> {
    match action {
        Action::Launch { kernel, .. } => {
            if let [KernelStep::Attention(inner)] = &kernel.steps[..] {
                return Some((inner.dtype, false));
            }
            kernel.nests().into_iter().find_map(|nest| {
                let Form::Contraction { exact, .. } = nest.form else { return None };
                let operands = nest.loads().map(|(buffer, _)| kernel.buffer(buffer));
                Some((operands.max_by_key(|buffer| buffer.elements)?.dtype, exact))
            })
        }
        Action::Library { op, operands, .. } => match op.split_epilogue().0 {
            Op::Dot(dot) => Some((operands[0].ty.dtype, dot.exact)),
            Op::Convolution(it) | Op::ConvolutionGradient(it, _) => Some((operands[0].ty.dtype, it.exact)),
            _ => None,
        },
        _ => None,
    }
}

fn title(action: &Action, routine: &Routine, ops: &str) -> String {
    match action {
        Action::Launch { kernel, .. } if ops.is_empty() => "kernel of copies".into(),
        Action::Launch { kernel, .. } => format!("kernel {ops}: {}", shape(kernel)),
        Action::Copy { to, .. } => format!("copy of {} elements", routine.slots[to.index()].elements),
        Action::Library { op: Op::External(call), .. } => format!("call of {:?}", call.name),
        Action::Library { op: Op::Transfer(Transfer::InHost), results, .. } => {
            format!("{} stays on the host", results[0].ty)
        }
        Action::Library { op: Op::Transfer(transfer), operands, results } => match transfer.ends_in_host() {
            true => format!("copy to the host: {}", operands[operands.len() - 1].ty),
            false => format!("copy from the host: {}", results[0].ty),
        },
        Action::Library { op: Op::Collective(collective), results, .. } => {
            format!("{} {collective}: {}", collective.name(), commas(results.iter().map(|result| &result.ty)))
        }
        Action::Library { op, results, .. } => {
            let name = if let Op::Dot(_) = op.split_epilogue().0 { "GEMM" } else { op.split_epilogue().0.name() };
            let epilogue = if let Op::WithEpilogue(..) = op { " with epilogue" } else { "" };
            format!("library {name}{epilogue}: {}", commas(results.iter().map(|result| &result.ty)))
        }
        Action::Loop { repeat: Repeat::Times(count), .. } => format!("loop of separate launches, {count} iterations"),
        Action::Loop { .. } => "while loop of separate launches".into(),
        Action::Case { branches, .. } => format!("one of {} branches", branches.len()),
        Action::Call { routine, .. } => format!("call of function {routine}"),
    }
}

fn shape(kernel: &Kernel) -> String {
    let describe = |step: &KernelStep| match step {
        KernelStep::Attention(_) => "flash attention".into(),
        KernelStep::Nest(nest) => match (nest.form, nest.points(nest.outer_axes()), nest.points(nest.inner_axes())) {
            (Form::Loop, 1, _) => "a whole loop, with its state in registers".into(),
            (Form::Loop, rows, _) => {
                format!("a whole loop for each of {rows} independent rows, with the state in registers")
            }
            (Form::Contraction { .. }, results, terms) => format!("{results} sums of {terms} products"),
            (_, 1, 1) => "1 element".into(),
            (_, elements, 1) => format!("{elements} elements"),
            (_, 1, length) => format!("1 row of {length}"),
            (_, rows, length) => format!("{rows} rows of {length}"),
        },
        KernelStep::Parallel(region) => {
            let (steps, blocks) = (region.body.nests().len(), region.instances);
            let scope = if blocks == 1 { "one block".into() } else { format!("each of {blocks} independent blocks") };
            format!("{scope} runs {steps} steps with their loops, and keeps {} bytes on the chip", region.on_chip_bytes)
        }
        _ => format!("persistent kernel, a loop of {} steps", kernel.nests().len()),
    };
    commas(kernel.steps.iter().map(describe))
}
