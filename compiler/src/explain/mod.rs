//! `xlac explain`: what each command of a plan does and should cost, and why it is not faster.

mod html;
mod text;

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;
use xlac_ir::graph::{Op, Origin};
use xlac_ir::kernel::{Form, Kernel, Step as KernelStep};
use xlac_ir::{Target, commas};
use xlac_passes::plan::{Action, Command, Home, Repeat, Routine, SlotId, allocate, walk};

use crate::package::{self, cost};
use crate::stages::Planned;

/// Roughly how many more flops tensor cores do than ordinary arithmetic units.
const TENSOR_CORE_GAIN: f64 = 28.0;

pub struct Report {
    name: String,
    steps: Vec<Step>,
    /// Each reason, with the source ops that it applies to.
    notes: Vec<(String, String)>,
    scratch_bytes: i64,
}

/// One command of the entry routine.
struct Step {
    /// How many loops and branches it is in.
    depth: usize,
    title: String,
    sources: String,
    /// Of a generated kernel: a line for each nest.
    schedule: String,
    bytes: f64,
    flops: f64,
    roofline_ns: f64,
    /// The earlier steps whose results it reads.
    inputs: BTreeSet<usize>,
    /// Scratch memory in use while it runs.
    live_bytes: i64,
}

impl Report {
    pub fn new(planned: &Planned, source: &[u8], target: &Target) -> Self {
        let Planned { program, plan, .. } = planned;
        let sources = Sources { planned, line_ends: (0..source.len()).filter(|&at| source[at] == b'\n').collect() };
        let (mut costs, mut arenas) = (Vec::new(), Vec::<xlac_passes::plan::Arena>::new());
        for routine in &plan.routines {
            let of_kernel = |kernel: &_| {
                xlac_codegen::lower(kernel, target, &xlac_codegen::schedule(kernel, target)).workspace_bytes
            };
            let mut known = FxHashMap::default();
            let mut remembered = |kernel| *known.entry(kernel).or_insert_with(|| of_kernel(kernel));
            let arena = allocate(routine, |command| {
                package::workspace_bytes(command, &mut remembered, &|callee| arenas[callee].bytes)
            });
            costs.push(cost::of_routine(routine, &costs));
            arenas.push(arena);
        }
        let (routine, arena) = (&plan.routines[plan.routines.len() - 1], &arenas[arenas.len() - 1]);

        let commands = walk(&routine.commands);
        let mut changes = vec![0; commands.len() + 1];
        for (slot, lifetime) in
            arena.lifetimes.iter().enumerate().filter(|(slot, _)| routine.slots[*slot].home == Home::Temp)
        {
            if let Some((first, last)) = *lifetime {
                changes[first] += arena.sizes[slot];
                changes[last + 1] -= arena.sizes[slot];
            }
        }
        let (mut writers, mut live_bytes, mut open) = (FxHashMap::<SlotId, usize>::default(), 0, Vec::<usize>::new());
        let mut schedules = FxHashMap::default();
        let step = |(number, command): (usize, &&Command)| {
            open.retain(|&end| end >= number);
            let depth = open.len();
            open.push(number + walk(std::slice::from_ref(command)).len() - 1);
            let inputs = command.action.slots().iter().filter_map(|slot| writers.get(slot).copied()).collect();
            writers.extend(command.action.written().into_iter().map(|slot| (slot, number)));
            live_bytes += changes[number];
            let cost = cost::of_command(command, routine, &costs);
            let gain = if multiplies_matrices(&command.action) && target.has_threads() && target.matrix_unit.is_some() {
                TENSOR_CORE_GAIN
            } else {
                2.0
            };
            let flops = cost.flops + cost.transcendentals;
            let roofline_ns =
                (cost.bytes / f64::from(target.bytes_per_ns)).max(flops / gain / f64::from(target.ops_per_ns));
            let (title, sources) = (title(&command.action, routine), sources.describe(&command.origins));
            let schedule = match &command.action {
                Action::Launch { kernel, .. } => schedules
                    .entry(kernel.clone())
                    .or_insert_with(|| xlac_codegen::schedule(kernel, target).to_string())
                    .clone(),
                _ => String::new(),
            };
            Step { depth, title, sources, schedule, bytes: cost.bytes, flops, roofline_ns, inputs, live_bytes }
        };
        let mut steps: Vec<_> = commands.iter().enumerate().map(step).collect();
        // Each command in a loop meets its own limit, so a loop costs what its body does. Inner loops come later.
        for (number, command) in commands.iter().enumerate().rev() {
            if let Action::Loop { repeat, .. } = &command.action {
                let depth = steps[number].depth + 1;
                let body = steps[number + 1..].iter().take_while(|step| step.depth >= depth);
                let once: f64 = body.filter(|step| step.depth == depth).map(|step| step.roofline_ns).sum();
                steps[number].roofline_ns = if let Repeat::Times(count) = repeat { *count as f64 * once } else { once };
            }
        }

        let mut reasons = BTreeMap::<_, Vec<_>>::new();
        plan.remarks
            .iter()
            .for_each(|remark| reasons.entry(remark.reason.to_string()).or_default().push(remark.origin));
        let notes = reasons.into_iter().map(|(text, origins)| (text, sources.describe(&origins))).collect();
        Self { name: program.name.clone(), steps, notes, scratch_bytes: arena.bytes }
    }

    fn summary(&self) -> String {
        let roofline = self.steps.iter().filter(|step| step.depth == 0).map(|step| step.roofline_ns).sum();
        let scratch = quantity(self.scratch_bytes as f64, "B");
        format!(
            "{}: {} commands, {scratch} of scratch memory, {} at the roofline",
            self.name,
            self.steps.len(),
            time(roofline)
        )
    }
}

fn multiplies_matrices(action: &Action) -> bool {
    let is_matmul = |step: &KernelStep| match step {
        KernelStep::Nest(nest) => matches!(nest.form, Form::Contraction { .. }),
        KernelStep::Attention(_) => true,
        KernelStep::Loop(_) => false,
    };
    match action {
        Action::Launch { kernel, .. } => kernel.steps.iter().any(is_matmul),
        _ => matches!(action, Action::Library { .. }),
    }
}

fn title(action: &Action, routine: &Routine) -> String {
    match action {
        Action::Launch { kernel, .. } => format!("kernel {}: {}", kernel.label(), shape(kernel)),
        Action::Copy { to, .. } => format!("copy of {} elements", routine.slots[to.index()].elements),
        Action::Library { op: Op::External(call), .. } => format!("call of {:?}", call.name),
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
        Action::Call { routine, .. } => format!("call of routine {routine}"),
    }
}

fn shape(kernel: &Kernel) -> String {
    let describe = |step: &KernelStep| match step {
        KernelStep::Attention(_) => "flash attention".into(),
        KernelStep::Loop(_) => format!("persistent kernel, a loop of {} steps", kernel.nests().len()),
        KernelStep::Nest(nest) => match (nest.form, nest.points(nest.outer_axes()), nest.points(nest.inner_axes())) {
            (Form::Loop, 1, _) => "a whole loop, with its state in registers".into(),
            (Form::Loop, rows, _) => {
                format!("a whole loop for each of {rows} independent rows, with the state in registers")
            }
            (_, 1, 1) => "1 element".into(),
            (_, elements, 1) => format!("{elements} elements"),
            (_, 1, length) => format!("1 row of {length}"),
            (_, rows, length) => format!("{rows} rows of {length}"),
        },
    };
    commas(kernel.steps.iter().map(describe))
}

struct Sources<'a> {
    planned: &'a Planned,
    line_ends: Vec<usize>,
}

impl Sources<'_> {
    /// Each op's name with its lines, as in `add 4 9, reduce 7`. They are the framework's if the module has them.
    fn describe(&self, origins: &[Origin]) -> String {
        const MAX_LINES: usize = 6;
        let mut lines = BTreeMap::<&str, BTreeSet<(Option<&str>, usize)>>::new();
        for op in origins
            .iter()
            .map(|&origin| crate::attribution::Site::of(self.planned, origin).op())
            .filter(|op| !op.name.ends_with(".constant"))
        {
            let line = match op.location.debug_info.as_ref().and_then(|info| info.line.as_ref()) {
                Some((path, line, _)) => Some((path.rsplit('/').next(), *line as usize)),
                None => (op.location.span.as_ref())
                    .map(|span| (None, 1 + self.line_ends.partition_point(|&end| end < span.start))),
            };
            lines.entry(op.name.trim_start_matches("stablehlo.")).or_default().extend(line);
        }
        commas(lines.into_iter().map(|(name, lines)| {
            let show = |&(file, line): &(Option<&str>, usize)| match file {
                Some(file) => format!(" {}:{line}", file.escape_debug()),
                None => format!(" {line}"),
            };
            let shown: String = lines.iter().take(MAX_LINES).map(show).collect();
            format!("{}{shown}{}", name.escape_debug(), if lines.len() > MAX_LINES { " …" } else { "" })
        }))
    }
}

fn quantity(amount: f64, unit: &str) -> String {
    let power = (amount.max(1.0).log10() as usize / 3).min(4);
    format!(
        "{:.*} {}{unit}",
        usize::from(power > 0),
        amount / 1e3f64.powi(power as i32),
        ["", "k", "M", "G", "T"][power]
    )
}

fn time(nanoseconds: f64) -> String {
    if nanoseconds < 1e6 { format!("{:.1} µs", nanoseconds / 1e3) } else { format!("{:.2} ms", nanoseconds / 1e6) }
}
