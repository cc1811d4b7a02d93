//! Listings of what the compiler makes, for people to read.

use std::fmt::Write;
use std::sync::Arc;

use bytes::Bytes;
use xlac_codegen::{Language, Stage, dump_after};
use xlac_frontend::diagnostics::{Diagnostic, Diagnostics};

use super::Compiler;
use crate::Options;
use crate::stages::distinct_kernels;
use crate::workers::on_workers;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Listing {
    /// The fused kernels and the plan that launches them.
    Ir,
    /// Each distinct launch as a translation unit of its own, after a comment that starts with `----`.
    Code(Language),
    /// Each distinct kernel after a stage of code generation.
    After(Stage),
}

impl Compiler {
    pub fn emit(&self, name: &str, source: Bytes, options: &Options, listing: Listing) -> Result<String, Diagnostics> {
        let planned = self.plan(name, source, options)?;
        let language = match listing {
            Listing::Ir => {
                return Ok(planned.iter().map(|planned| planned.plan.to_string()).collect::<Vec<_>>().join("\n"));
            }
            Listing::After(stage) => {
                let dump = |kernel: &Arc<_>| dump_after(stage, kernel, &options.target(), &options.machine);
                let text = || distinct_kernels(&planned).into_iter().map(dump).collect::<Result<String, _>>();
                return on_workers(|| Ok(text().map_err(|error| Diagnostic::new(error.to_string()))?));
            }
            Listing::Code(language) => language,
        };
        let comment = if language == Language::Llvm { ";" } else { "//" };
        on_workers(|| {
            let mut text = String::new();
            for (number, kernel) in distinct_kernels(&planned).into_iter().enumerate() {
                let schedule = xlac_codegen::schedule(kernel, &options.target());
                let launches = xlac_codegen::lower(kernel, &options.target(), &schedule).launches;
                for (_, program) in
                    launches.iter().enumerate().filter(|(place, program)| !launches[..*place].contains(program))
                {
                    let code = xlac_codegen::listing(program, &options.machine, language)
                        .map_err(|error| Diagnostic::new(error.to_string()))?;
                    let (name, blocks, threads) = (&program.name, program.blocks, program.threads);
                    let each =
                        if options.target().has_threads() { format!(" of {threads} threads") } else { String::new() };
                    let _ = writeln!(text, "{comment} ---- k{number} {name}: {blocks} blocks{each}\n{}\n", code.trim());
                }
            }
            Ok(text)
        })
    }
}
