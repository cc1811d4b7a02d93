//! The passes, in order.

use std::fmt;

use xlac_ir::graph::Graph;
use xlac_ir::{Execution, Target};

use crate::call_sites::CallSites;
use crate::graph::library::{epilogue, gemm, pipeline, transpose_weights};
use crate::graph::offload::{offload, prefetch::prefetch};
use crate::graph::simplify::{Constants, simplify};
use crate::graph::{
    attention, barrier_slices, carried_conditions, counter_ranges, defer_votes, estimates, expand, factor_matmuls, fma,
    grouped_matmuls, hide_constants, if_conversion, inline, join_matmuls, layout, masked_matmuls, nested_updates,
    pack_weights, parallel, quantized_matmuls, recurrence, relu_masks, scan_in_place, scatter, sink_broadcasts,
    sink_finals, sliced_matmuls, sparse_updates, speculate, split_reductions, unshare_fills,
};
use crate::plan::{self, Plan, Routine, assign, copies, early_starts, persistent_loops, temporal_blocking};
use crate::remarks::Remark;
use crate::rewrite::{dce, map_functions};
use crate::tasks::{
    self, Region, Tasks, barriers, dead_fills, forward_copies, fuse, merge, merge_matmuls, normalize, order, regions,
    register_loops, transpose_tables,
};

/// To add a pass, write it in the folder of the representation that it works on, and add a row here.
#[rustfmt::skip]
pub const PASSES: &[Pass] = &[
    // Graph to graph.
    optional("inline", Run::Program(|graph, context| inline::inline(graph, &mut context.call_sites))),
    required("hide-constants", Run::Function(|graph, _| hide_constants::hide_constants(graph)))
        .only_if(|options| !options.fold_constants),
    required("grouped-matmuls", Run::Function(|graph, options| {
        grouped_matmuls::expand(graph, &options.target, options.tf32)
    })),
    required("simplify", Run::Function(|graph, options| simplify(graph, options.constants()))),
    required("offload", Run::Function(|graph, options| options.tidy(offload(graph, &options.target), graph))),
    optional("prefetch", Run::Function(|graph, options| options.tidy(prefetch(graph), graph))),
    optional("counter-ranges", Run::Function(|graph, options| options.tidy(counter_ranges::fold(graph), graph))),
    optional("sink-broadcasts", Run::Function(|graph, options| {
        options.tidy(sink_broadcasts::sink(graph, &options.target), graph)
    })),
    optional("scan-in-place", Run::Function(|graph, options| {
        options.tidy(scan_in_place::carry_stacks(graph), graph)
    })),
    optional("nested-updates", Run::Function(|graph, options| options.tidy(nested_updates::flatten(graph), graph))),
    optional("barrier-slices", Run::Function(|graph, options| {
        options.tidy(barrier_slices::sink(graph, &options.target), graph)
    })),
    optional("attention", Run::Function(|graph, options| {
        options.tidy(attention::find(graph, &options.target, options.tf32), graph)
    })),
    optional("join-matmuls", Run::Function(|graph, options| options.tidy(join_matmuls::join(graph, &options.target), graph)))
        .only_if(|options| options.target.has_mma()),
    optional("attention-slices", Run::Function(|graph, options| {
        options.tidy(attention::slices::read_in_place(graph), graph)
    })),
    optional("sliced-matmuls", Run::Function(|graph, options| options.tidy(sliced_matmuls::narrow(graph), graph))),
    // On a CPU a branch and its copies cost less than the side that is not taken.
    optional("if-conversion", Run::Function(|graph, options| {
        options.tidy(if_conversion::convert(graph, &options.target), graph)
    }))
        .only_if(|options| options.target.execution != Execution::Cpu),
    optional("sparse-updates", Run::Function(|graph, options| options.tidy(sparse_updates::sink(graph), graph))),
    optional("sink-finals", Run::Function(|graph, options| options.tidy(sink_finals::sink(graph), graph))),
    optional("carried-conditions", Run::Function(|graph, options| {
        options.tidy(carried_conditions::recompute(graph, options.constants()), graph)
    })),
    // Before any choice that depends on the target, since a region's body is compiled for one core of it.
    optional("parallel-regions", Run::Program(parallel::form))
        .only_if(|options| options.target.execution != Execution::Npu),
    // A CPU's schedules give each element's updates to one thread, and so are deterministic already.
    required("sort-scatters", Run::Function(|graph, _| scatter::sort::sort_scatters(graph)))
        .only_if(|options| options.deterministic && options.target.has_threads()),
    required("widen-scatters", Run::Function(|graph, options| scatter::widen::widen_scatters(graph, &options.target))),
    optional("privatize-scatters", Run::Function(|graph, options| scatter::privatize::privatize(graph, &options.target)))
        .only_if(|options| options.target.is_block && options.target.has_threads()),
    optional("quantized-matmuls", Run::Function(|graph, options| {
        simplify(&quantized_matmuls::hoist_scales(graph, &options.target), options.constants())
    }))
        .only_if(|options| options.target.tile_pipelines && options.tf32),
    optional("factor-matmuls", Run::Function(|graph, _| dce(&factor_matmuls::factor(graph))))
        .only_if(|options| options.target.has_mma() && options.tf32),
    optional("hoist-matmuls", Run::Function(|graph, options| options.tidy(recurrence::hoist::hoist(graph), graph))),
    optional("sink-matmuls", Run::Function(|graph, options| options.tidy(recurrence::sink::sink(graph), graph))),
    // Only a CUDA graph runs library calls side by side.
    optional("fuse-loops", Run::Function(|graph, options| options.tidy(recurrence::fuse::fuse(graph, &options.target), graph)))
        .only_if(|options| options.target.matrix_library),
    optional("masked-matmuls", Run::Function(|graph, options| options.tidy(masked_matmuls::trim(graph), graph))),
    optional("pack-weights", Run::Function(|graph, options| {
        options.tidy(pack_weights::pack(graph, &options.target), graph)
    })),
    required("expand", Run::Function(|graph, options| expand::expand(graph, &options.target, options.tf32))),
    optional("layout", Run::Function(|graph, options| layout::assign(graph, options.constants()))),
    optional("relu-masks", Run::Function(|graph, _| relu_masks::from_results(graph))),
    optional("split-reductions", Run::Function(|graph, _| split_reductions::split(graph))),
    optional("transpose-weights", Run::Function(|graph, _| transpose_weights::transpose_weights(graph)))
        .only_if(|options| options.target.matrix_library),
    required("canonicalize-gemms", Run::Function(|graph, options| {
        simplify(&gemm::canonicalize(graph, &options.target, options.tf32), options.constants())
    }))
        .only_if(|options| options.target.matrix_library || options.target.tile_pipelines),
    optional("stationary-weights", Run::Function(|graph, options| {
        options.tidy(recurrence::stationary::mark(graph, &options.target, options.tf32), graph)
    }))
        .only_if(|options| options.target.has_mma() && options.target.grid_barrier),
    optional("epilogues", Run::Function(|graph, options| epilogue::attach(graph, &options.target, options.tf32)))
        .only_if(|options| options.target.matrix_library),
    required("pipeline-gemms", Run::Function(|graph, options| pipeline::choose(graph, &options.target, options.tf32)))
        .only_if(|options| options.target.tile_pipelines),
    optional("estimates", Run::Function(|graph, options| estimates::allow(graph, &options.target, options.tf32)))
        .only_if(|options| options.target.has_mma()),
    optional("defer-votes", Run::Function(|graph, options| defer_votes::defer(graph, &options.target, options.constants())))
        .only_if(|options| !options.target.is_block),
    required("cleanup", Run::Function(|graph, options| simplify(graph, options.constants()))),
    // An NPU's vector unit has no FMA.
    optional("fma", Run::Function(|graph, _| fma::contract(graph)))
        .only_if(|options| options.target.execution != Execution::Npu),
    optional("unshare-fills", Run::Function(|graph, _| unshare_fills::unshare_fills(graph))),
    // It is last because no other pass knows an attempt.
    optional("speculate", Run::Function(|graph, options| speculate::speculate(graph, &options.target)))
        .only_if(|options| !options.target.is_block),

    // Graph to tasks.
    required("regions", Run::ToTasks(|graph, context| regions::build(graph, context.donated))),
    optional("register-loops", Run::Region(register_loops::form)),
    required("fuse", Run::Region(fuse::fuse)),
    optional("forward-copies", Run::Region(|region, _, _| forward_copies::forward(region))),
    optional("merge-nests", Run::Region(merge::merge)),
    required("normalize-axes", Run::Region(|region, target, _| normalize::normalize_axes(region, target))),
    optional("dead-fills", Run::Region(|region, _, _| dead_fills::remove(region))),
    optional("transpose-tables", Run::Region(|region, target, _| transpose_tables::transpose(region, target))),
    optional("merge-matmuls", Run::Region(|region, target, _| merge_matmuls::merge(region, target))),
    optional("order", Run::Region(|region, target, _| order::order(region, target))),
    required("remove-barriers", Run::Region(|region, _, _| barriers::remove(region))),

    // Tasks to plan.
    required("assign-buffers", Run::ToPlan(|tasks, context| {
        assign::assign_buffers(tasks, &context.options.target, context.options.references, &mut context.remarks)
    })),
    optional("persistent-loops", Run::Routine(|routine, context| {
        persistent_loops::form(routine, &context.options.target, &mut context.remarks)
    })),
    optional("temporal-blocking", Run::Routine(|routine, context| {
        temporal_blocking::block_stencils(routine, &context.options.target)
    })),
    // On a CPU a copy costs no launch.
    optional("merge-copies", Run::Routine(|routine, context| copies::merge(routine, &context.options.target)))
        .only_if(|options| options.target.has_threads()),
    optional("early-starts", Run::Entry(|routine, context| early_starts::mark(routine, &context.options.target)))
        .only_if(|options| options.target.tile_pipelines && options.target.dependent_launch),
];

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Options {
    pub target: Target,
    /// Without this, kernels compute everything, even from constants.
    pub fold_constants: bool,
    /// Whether f32 matmuls and convolutions of default precision may round their operands to TF32.
    pub tf32: bool,
    /// Whether colliding updates of a scatter must be applied in one order.
    pub deterministic: bool,
    /// Whether commands keep their [`plan::ReferenceGraph`].
    pub references: bool,
}

/// What the passes over one program share.
pub struct Context<'a> {
    pub options: &'a Options,
    /// Pairs of a result and the parameter whose buffer it takes.
    pub donated: &'a [(usize, usize)],
    pub remarks: Vec<Remark>,
    pub call_sites: CallSites,
}

/// A program between two passes.
#[derive(Clone, Debug)]
pub enum Ir {
    Graph(Graph),
    Tasks(Tasks),
    Plan(Plan),
}

#[derive(Clone, Copy)]
pub struct Pass {
    pub name: &'static str,
    /// Whether it only makes the program faster or smaller, and so may be disabled.
    pub is_optional: bool,
    pub applies: fn(&Options) -> bool,
    pub run: Run,
}

/// What a pass is applied to.
#[derive(Clone, Copy)]
pub enum Run {
    /// The entry function, with all that it calls.
    Program(fn(&Graph, &mut Context) -> Graph),
    /// Each function that was not inlined, and each parallel region's body, with the target of one block. The pass enters loops and branches itself.
    Function(fn(&Graph, &Options) -> Graph),
    ToTasks(fn(Graph, &mut Context) -> Tasks),
    /// Each region, from the outside in.
    Region(fn(&mut Region, &Target, &mut Vec<Remark>)),
    ToPlan(fn(Tasks, &mut Context) -> Plan),
    Routine(fn(&mut Routine, &mut Context)),
    /// The program's own routine.
    Entry(fn(&mut Routine, &mut Context)),
}

const fn required(name: &'static str, run: Run) -> Pass {
    Pass { name, is_optional: false, applies: |_| true, run }
}

const fn optional(name: &'static str, run: Run) -> Pass {
    Pass { is_optional: true, ..required(name, run) }
}

impl Pass {
    const fn only_if(self, applies: fn(&Options) -> bool) -> Self {
        Self { applies, ..self }
    }

    /// Runs the pass in a `tracing` span. Debug builds verify its result.
    pub fn apply(&self, ir: Ir, context: &mut Context) -> Ir {
        let _span = tracing::debug_span!("pass", name = self.name).entered();
        let ir = match (self.run, ir) {
            (Run::Program(run), Ir::Graph(graph)) => Ir::Graph(run(&graph, context)),
            (Run::Function(run), Ir::Graph(graph)) => Ir::Graph(map_functions(&graph, &|function, instances| {
                let options = context.options.within(instances);
                if (self.applies)(&options) { run(function, &options) } else { function.clone() }
            })),
            (Run::ToTasks(run), Ir::Graph(graph)) => Ir::Tasks(run(graph, context)),
            (Run::Region(run), Ir::Tasks(mut tasks)) => {
                tasks.for_each_region(|region| {
                    run(region, &context.options.within(region.instances).target, &mut context.remarks)
                });
                Ir::Tasks(tasks)
            }
            (Run::ToPlan(run), Ir::Tasks(tasks)) => Ir::Plan(run(tasks, context)),
            (Run::Routine(run), Ir::Plan(mut plan)) => {
                plan.routines.iter_mut().for_each(|routine| run(routine, context));
                Ir::Plan(plan)
            }
            (Run::Entry(run), Ir::Plan(mut plan)) => {
                plan.routines.last_mut().into_iter().for_each(|routine| run(routine, context));
                Ir::Plan(plan)
            }
            _ => panic!("the pass `{}` works on another representation", self.name),
        };
        if cfg!(debug_assertions)
            && let Err(broken) = ir.verify()
        {
            panic!("after the pass `{}`: {broken}", self.name);
        }
        ir
    }
}

/// Compiles `graph` with all passes. Each of `donated` is a result and the parameter whose buffer it takes.
pub fn plan(graph: &Graph, donated: &[(usize, usize)], options: &Options) -> Plan {
    run(PASSES, graph, Context::new(options, donated), &mut |_, _| {})
}

/// The same with some of the passes, which must include the required ones. `observe` sees the result of each.
pub fn run<'p>(
    passes: impl IntoIterator<Item = &'p Pass>,
    graph: &Graph,
    mut context: Context,
    observe: &mut dyn FnMut(&Pass, &Ir),
) -> Plan {
    let (mut ir, options) = (Ir::Graph(graph.clone()), context.options);
    let in_block = options.within(Some(1));
    for pass in passes
        .into_iter()
        .filter(|pass| (pass.applies)(options) || matches!(pass.run, Run::Function(_)) && (pass.applies)(&in_block))
    {
        ir = pass.apply(ir, &mut context);
        observe(pass, &ir);
    }
    let Ir::Plan(plan) = ir else { panic!("a required pass was left out") };
    Plan { remarks: context.remarks, call_sites: context.call_sites, ..plan }
}

impl<'a> Context<'a> {
    pub fn new(options: &'a Options, donated: &'a [(usize, usize)]) -> Self {
        Self { options, donated, remarks: Vec::new(), call_sites: CallSites::default() }
    }
}

impl Options {
    pub(crate) fn constants(&self) -> Constants {
        if self.fold_constants { Constants::Fold } else { Constants::Opaque }
    }

    /// The options for code that may be in a parallel region of so many `instances`.
    fn within(&self, instances: Option<i64>) -> Self {
        let target = instances.map_or_else(|| self.target.clone(), |blocks| self.target.for_one_of(blocks));
        Self { target, ..self.clone() }
    }

    /// Simplifies what a pass has `changed`, if anything.
    pub(crate) fn tidy(&self, changed: Option<Graph>, original: &Graph) -> Graph {
        changed.map_or_else(|| original.clone(), |graph| simplify(&graph, self.constants()))
    }
}

impl Ir {
    pub fn verify(&self) -> Result<(), String> {
        match self {
            Self::Graph(graph) => xlac_ir::graph::verify(graph),
            Self::Tasks(tasks) => tasks::verify(tasks),
            Self::Plan(plan) => plan::verify(plan),
        }
    }
}

impl fmt::Display for Ir {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Graph(graph) => graph.fmt(f),
            Self::Tasks(tasks) => tasks.fmt(f),
            Self::Plan(plan) => plan.fmt(f),
        }
    }
}
