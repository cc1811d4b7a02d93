//! Finds the first pass after which a program's results are wrong.
//!
//! A graph can be interpreted, so each pass that gives one is checked directly. Later representations can only be
//! compiled and run, so those passes are found by leaving out the optional ones, as LLVM's `-opt-bisect-limit` does.

use bytes::Bytes;
use xlac_frontend::Program;
use xlac_frontend::diagnostics::{Diagnostic, Diagnostics};
use xlac_ir::graph::Graph;
use xlac_ir::interpret;
use xlac_passes::pipeline::{Ir, Pass};

use super::{Verdict, Verifier, literals};
use crate::stages::Planned;
use crate::workers::on_workers;

impl Verifier<'_> {
    /// Says which of `passes` is at fault, given that `program` is wrong when it is compiled with them all.
    pub(super) fn bisect(
        &self,
        program: &Program,
        passes: &[Pass],
        arguments: &[Bytes],
    ) -> Result<String, Diagnostics> {
        let (mut graphs, mut later) = (Vec::<(&str, Graph)>::new(), Vec::new());
        on_workers(|| {
            Ok(Planned::observed(program.clone(), self.options, passes, &mut |pass, ir| match ir {
                Ir::Graph(graph) => graphs.push((pass, graph.clone())),
                _ => later.push(pass),
            }))
        })?;
        let is_wrong = |position: usize| {
            let graph = &graphs[position].1;
            let operands = literals(graph.types(graph.parameters()), arguments);
            let results = interpret::run(graph, &operands, &mut self.externals()).map_err(Diagnostic::new)?;
            Ok(self.difference(&program.graph, arguments, &results)?.is_some())
        };
        if let Some(position) = first_wrong(graphs.len(), is_wrong)? {
            return Ok(blame(graphs[position].0));
        }

        let (optional, required): (Vec<&Pass>, Vec<&Pass>) =
            passes.iter().filter(|pass| later.contains(&pass.name)).partition(|pass| pass.is_optional);
        let is_wrong_with = |count: usize| {
            let is_kept = |pass: &&Pass| optional[count..].iter().all(|left_out| left_out.name != pass.name);
            let kept = Vec::from_iter(passes.iter().filter(is_kept).copied());
            Ok(matches!(self.check(&self.plan(program, &kept)?, arguments)?, Verdict::Differs(_)))
        };
        Ok(match first_wrong(optional.len() + 1, is_wrong_with)? {
            None => "the difference did not appear again, so look for a race or for uninitialised memory".into(),
            Some(0) => format!(
                "every graph is right, and disabling the later optional passes does not help: \
                 the fault is in one of {}, or in code generation",
                Vec::from_iter(required.iter().map(|pass| format!("`{}`", pass.name))).join(", ")
            ),
            Some(count) => blame(optional[count - 1].name),
        })
    }
}

fn blame(pass: &str) -> String {
    format!("the first pass after which the result differs is `{pass}`")
}

/// A binary search of `0..count`, in which every position after a wrong one is wrong too.
fn first_wrong(
    count: usize,
    is_wrong: impl Fn(usize) -> Result<bool, Diagnostics>,
) -> Result<Option<usize>, Diagnostics> {
    let (mut low, mut high) = (0, count);
    while low < high {
        let middle = low.midpoint(high);
        if is_wrong(middle)? { high = middle } else { low = middle + 1 }
    }
    Ok((low < count).then_some(low))
}
