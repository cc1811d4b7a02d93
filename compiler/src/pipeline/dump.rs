//! Prints a program after chosen passes.
//!
//! A dump comes from a compilation of its own, outside every cache. So a cached executable cannot hide a dump, and a
//! dump cannot change what is compiled.

use std::fmt::Display;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use xlac_codegen::Stage;
use xlac_frontend::Program;
use xlac_frontend::diagnostics::{Diagnostic, Diagnostics};
use xlac_ir::kernel::Kernel;
use xlac_passes::pipeline::PASSES;

use super::queries::Source;
use crate::Options;
use crate::options::list_from_env;
use crate::stages::{self, PARTITION, Planned, distinct_kernels};
use crate::workers::on_workers;

const ALL: &str = "all";
const IMPORT: &str = "import";

/// What to print, and where.
#[derive(Clone, Debug, Default)]
pub struct Dump {
    /// Each has passed [`Dump::parse_point`].
    pub after: Vec<&'static str>,
    /// Gets a numbered folder for each compilation, with its module. Without it, dumps go to standard error.
    pub folder: Option<PathBuf>,
}

/// The points at which a program can be printed, in order.
fn points() -> impl Iterator<Item = &'static str> {
    [IMPORT, PARTITION].into_iter().chain(PASSES.iter().map(|pass| pass.name)).chain(Stage::ALL.map(Stage::name))
}

impl Dump {
    /// What `XLAC_DUMP_AFTER` and `XLAC_DUMP_DIR` ask for.
    pub fn from_env() -> Result<Self, String> {
        let folder = std::env::var_os("XLAC_DUMP_DIR").filter(|folder| !folder.is_empty()).map(PathBuf::from);
        Ok(Self { after: list_from_env("XLAC_DUMP_AFTER", Self::parse_point)?, folder })
    }

    pub fn parse_point(name: &str) -> Result<&'static str, String> {
        let known = Vec::from_iter(points().chain([ALL]));
        let unknown = || format!("there is no pass `{name}`; the names are {}", known.join(", "));
        known.iter().copied().find(|&point| point == name).ok_or_else(unknown)
    }

    fn wants(&self, point: &str) -> bool {
        self.after.iter().any(|&wanted| wanted == point || wanted == ALL)
    }

    /// Fails only if it cannot write. The compilation proper reports what is wrong with the program.
    pub(super) fn write(&self, source: &Source, options: &Options) -> Result<(), Diagnostics> {
        if self.after.is_empty() && self.folder.is_none() {
            return Ok(());
        }
        let _span = tracing::info_span!("dump").entered();
        let place = self.folder.as_deref().map_or("standard error".into(), Path::to_string_lossy);
        let failed = |error| Diagnostic::new(format!("cannot write a dump to {place}: {error}")).into();
        on_workers(|| self.write_source(source, options).map_err(failed))
    }

    fn write_source(&self, source: &Source, options: &Options) -> io::Result<()> {
        let folder = self.folder.as_deref().map(create_numbered_folder).transpose()?;
        let programs = match source {
            Source::None => Vec::new(),
            Source::Program(program) => vec![Program::clone(program)],
            Source::File { name, bytes } => {
                let file = if str::from_utf8(bytes).is_ok() { "module.mlir" } else { "module.mlirbc" };
                folder.iter().try_for_each(|folder| fs::write(folder.join(file), bytes))?;
                stages::import(name, bytes.clone(), options).unwrap_or_default()
            }
        };
        let is_specialised = programs.len() > 1;
        for (number, program) in programs.into_iter().enumerate() {
            // The name comes from the module, and must not become a path.
            let letters = program.name.chars().take(64).map(|c| if c.is_ascii_alphanumeric() { c } else { '_' });
            let name = String::from_iter(letters) + &if is_specialised { format!(".{number}") } else { String::new() };
            self.write_program(program, options, &Sink { folder: folder.as_deref(), name })?;
        }
        Ok(())
    }

    fn write_program(&self, program: Program, options: &Options, sink: &Sink) -> io::Result<()> {
        // In a folder, this file also shows which program the module is.
        if self.wants(IMPORT) || sink.folder.is_some() {
            sink.write(IMPORT, &program.graph)?;
        }
        if self.after.iter().all(|&point| point == IMPORT) {
            return Ok(());
        }
        let mut written = Ok(());
        let planned = Planned::observed(program, options, options.enabled_passes(), &mut |pass, ir| {
            if self.wants(pass) && written.is_ok() {
                written = sink.write(pass, ir);
            }
        });
        written?;
        let kernels = distinct_kernels(std::slice::from_ref(&planned));
        for stage in Stage::ALL.into_iter().filter(|stage| self.wants(stage.name())) {
            let print = |(number, kernel): (usize, &&Arc<Kernel>)| {
                let text = xlac_codegen::dump_after(stage, kernel, &options.target(), &options.machine);
                format!(
                    "// k{number} {}\n{}\n",
                    kernel.label(),
                    text.unwrap_or_else(|error| error.to_string()).trim_end()
                )
            };
            sink.write(stage.name(), &String::from_iter(kernels.iter().enumerate().map(print)))?;
        }
        Ok(())
    }
}

struct Sink<'a> {
    folder: Option<&'a Path>,
    name: String,
}

impl Sink<'_> {
    fn write(&self, point: &str, ir: &dyn Display) -> io::Result<()> {
        let Self { folder, name } = self;
        let Some(folder) = folder else {
            return io::stderr().write_all(format!("// ---- {name} after {point}\n{ir}\n").as_bytes());
        };
        let order = points().position(|known| known == point).unwrap_or_default();
        fs::write(folder.join(format!("{name}.{order:02}-{point}.txt")), ir.to_string())
    }
}

/// Creating the folder claims its number, so no earlier dump is replaced, even another process's.
fn create_numbered_folder(parent: &Path) -> io::Result<PathBuf> {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    fs::create_dir_all(parent)?;
    loop {
        let folder = parent.join(format!("{:04}", NEXT.fetch_add(1, Ordering::Relaxed)));
        match fs::create_dir(&folder) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            created => return created.map(|()| folder),
        }
    }
}
