//! Traces a plan's commands back to the user's scopes and lines.

use std::sync::Arc;

use xlac_frontend::import::SourceOp;
use xlac_ir::graph::Origin;
use xlac_passes::plan::walk;
use xlac_runtime::format::Source;

use crate::stages::Planned;

/// The ops that take most of a fused kernel's time, the costliest last.
const COSTLY: [&[&str]; 3] = [
    &["gather", "exponential", "log", "tanh", "logistic", "power", "sine", "cosine"],
    &["reduce", "reduce_window", "scatter", "select_and_scatter", "sort", "top_k"],
    &["dot_general", "dot", "convolution", "custom_call", "while"],
];
const FREE: [&str; 6] = ["constant", "broadcast_in_dim", "reshape", "convert", "iota", "func"];

/// One op of the module, at one place from which its function is called.
pub struct Site<'a>(Vec<&'a SourceOp>);

impl<'a> Site<'a> {
    pub fn of(Planned { program, plan, .. }: &'a Planned, origin: Origin) -> Self {
        Self(plan.call_sites.stack(origin).into_iter().map(|origin| &program.origins[origin.index()]).collect())
    }

    /// The op that a command's time is put down to.
    pub fn principal(planned: &'a Planned, origins: &[Origin]) -> Option<Self> {
        origins
            .iter()
            .map(|&origin| Self::of(planned, origin))
            .max_by_key(|site| (site.weight(), site.line().is_some()))
    }

    /// Greater for an op that is likely to take more time.
    pub fn weight(&self) -> impl Ord + use<> {
        (COSTLY.iter().position(|names| names.contains(&self.name())), !self.is_free())
    }

    pub fn is_free(&self) -> bool {
        FREE.contains(&self.name())
    }

    pub fn op(&self) -> &'a SourceOp {
        self.0[self.0.len() - 1]
    }

    /// Without its dialect.
    pub fn name(&self) -> &'a str {
        self.op().name.rsplit('.').next().unwrap_or_default()
    }

    /// The framework's name, such as `jit(f)/encoder/add`. Within a function, names start afresh.
    pub fn scope(&self) -> String {
        let names = self.0.iter().filter_map(|op| op.location.debug_info.as_ref()?.name.as_deref());
        Vec::from_iter(names.filter(|name| !name.is_empty())).join("/")
    }

    /// The innermost line that is the user's own, or else the innermost.
    pub fn line(&self) -> Option<(&'a Arc<str>, u32)> {
        let known = self.0.iter().filter_map(|op| op.location.debug_info.as_deref()).filter(|info| info.line.is_some());
        known.max_by_key(|info| info.is_users())?.line.as_ref().map(|(file, line, _)| (file, *line))
    }

    /// Such as `model.py:12`. The folders are left out, since a `.pjx` is handed on.
    pub fn short_line(&self) -> Option<String> {
        self.line().map(|(path, line)| format!("{}:{line}", path.rsplit(['/', '\\']).next().unwrap_or_default()))
    }
}

/// One for each command, routine by routine in the order of [`walk`], or none if the module has no locations.
pub fn of_commands(planned: &Planned) -> Vec<Source> {
    if planned.program.origins.iter().all(|op| op.location.debug_info.is_none()) {
        return Vec::new();
    }
    let source = |site: Site| Source { scope: site.scope(), line: site.short_line().unwrap_or_default() };
    let commands = planned.plan.routines.iter().flat_map(|routine| walk(&routine.commands));
    commands.map(|command| Site::principal(planned, &command.origins).map(source).unwrap_or_default()).collect()
}
