//! Runs the passes on an imported program.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use xlac_frontend::Program;
use xlac_frontend::import::{Donation, Parameter, Signature};
use xlac_ir::kernel::Kernel;
use xlac_passes::call_sites::CallSites;
use xlac_passes::pipeline::{self, Context, Ir, Pass};
use xlac_passes::plan::Plan;
use xlac_runtime::format::Shape;

use super::PARTITION;
use crate::Options;

/// One specialisation, up to but without its machine code.
#[derive(Clone, Debug)]
pub struct Planned {
    pub program: Program,
    pub plan: Plan,
    /// Pairs of an output and the parameter whose memory it takes.
    pub donated: Vec<(usize, usize)>,
}

impl Planned {
    pub fn new(program: Program, options: &Options) -> Self {
        Self::observed(program, options, options.enabled_passes(), &mut |_, _| {})
    }

    /// Runs `passes`, and shows `observe` the name and the result of each.
    pub fn observed<'p>(
        mut program: Program,
        options: &Options,
        passes: impl IntoIterator<Item = &'p Pass>,
        observe: &mut dyn FnMut(&'static str, &Ir),
    ) -> Self {
        let mut call_sites = CallSites::default();
        let gathered = super::partition::for_each_device(&mut program, &mut call_sites);
        if program.distribution.is_some() {
            observe(PARTITION, &Ir::Graph(program.graph.clone()));
        }
        let (donated, mut by_name) = (donations(&program), |pass: &Pass, ir: &Ir| observe(pass.name, ir));
        let options = options.passes();
        let context = Context { call_sites, ..Context::new(&options, &donated) };
        let mut plan = pipeline::run(passes, &program.graph, context, &mut by_name);
        plan.remarks.extend(gathered);
        Self { plan, program, donated }
    }
}

/// Gives each donated parameter the output that it names, or else the first free one of its shape, or else of its size.
fn donations(program: &Program) -> Vec<(usize, usize)> {
    let Signature { parameters, outputs, dynamic, .. } = &program.signature;
    let outputs = &outputs[..outputs.len() - usize::from(dynamic.is_some())];
    let named = |(number, parameter): (usize, &Parameter)| match parameter.donation {
        Donation::Output(output) => Some((output, number)),
        _ => None,
    };
    let mut donated: Vec<_> = parameters.iter().enumerate().filter_map(named).collect();
    for by_size in [false, true] {
        let kind = |shape: &Shape| (shape.element(), shape.bytes(), (!by_size).then(|| shape.dims.clone()));
        let (taken, given): (FxHashSet<_>, FxHashSet<_>) = donated.iter().copied().unzip();
        let mut free = FxHashMap::<_, Vec<usize>>::default();
        for output in (0..outputs.len()).rev().filter(|output| !taken.contains(output) && !outputs[*output].on_host) {
            free.entry(kind(&outputs[output].shape)).or_default().push(output);
        }
        for (number, parameter) in parameters.iter().enumerate().filter(|(number, _)| !given.contains(number)) {
            if parameter.donation == Donation::AnyOutput && !parameter.on_host {
                donated.extend(free.get_mut(&kind(&parameter.shape)).and_then(Vec::pop).map(|output| (output, number)));
            }
        }
    }
    donated
}

/// In the order of their first launches, which is how listings number them.
pub fn distinct_kernels(planned: &[Planned]) -> Vec<&Arc<Kernel>> {
    let mut seen = FxHashSet::default();
    planned.iter().flat_map(|planned| planned.plan.kernels()).filter(|kernel| seen.insert(*kernel)).collect()
}
