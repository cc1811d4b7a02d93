//! The `xlac` command. It is part of the library so that the Python wheel can run it from the plugin.

mod build;
mod cache;
mod check;
mod explain;
mod run;
mod watch;

use std::ffi::OsString;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use clap::{Parser, Subcommand};
use xlac_runtime::cli::paths::{STANDARD_OUTPUT, check_outputs, input_path};
use xlac_runtime::cli::{inspect_json, inspect_text};
use xlac_runtime::files;
use xlac_runtime::format::Pjx;

use xlac_frontend::diagnostics::{Diagnostic, Diagnostics};

/// Compiles StableHLO to a .pjx, which runs on a GPU or a CPU
#[derive(Parser)]
#[command(name = "xlac", version, args_conflicts_with_subcommands = true, arg_required_else_help = true)]
struct CommandLine {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    build: Option<build::Args>,
    #[command(flatten)]
    flags: build::Flags,
}

#[derive(Subcommand)]
enum Command {
    /// Run a .pjx, or compile a module and run it
    Run(run::Args),
    /// Show a .pjx's signature, target, kernels and memory
    Inspect {
        #[arg(value_parser = input_path())]
        model: PathBuf,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Show each kernel's source ops and roofline time, and why it is not fused further
    Explain(explain::Args),
    /// Compile again each time the module is saved
    Watch {
        #[command(flatten)]
        build: build::Args,
        #[command(flatten)]
        flags: build::Flags,
    },
    /// Show or empty the cache of compiled code
    #[command(subcommand)]
    Cache(cache::Command),
    /// Run self-checking StableHLO files
    Check(check::Args),
}

type Result<T = ()> = std::result::Result<T, Diagnostics>;

/// Runs a command line, and gives its exit status.
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let line = match CommandLine::try_parse_from(arguments) {
        Ok(line) => line,
        Err(usage) => return usage.print().map_or(1, |()| usage.exit_code() as u8),
    };
    let outcome = crate::log_from_env().map_err(failure).and_then(|()| match line.command {
        None => line.build.expect("clap asks for a module").build(&line.flags),
        Some(Command::Run(arguments)) => arguments.run(),
        Some(Command::Inspect { model, json }) => inspect(&model, json),
        Some(Command::Explain(arguments)) => arguments.run(),
        Some(Command::Watch { build, flags }) => watch::watch(&build, &flags),
        Some(Command::Cache(command)) => command.run(),
        Some(Command::Check(arguments)) => arguments.run(),
    });
    // A command that has said why it failed gives no diagnostics.
    outcome.as_ref().err().filter(|errors| !errors.0.is_empty()).inspect(|errors| errors.print());
    outcome.is_err().into()
}

fn inspect(model: &Path, json: bool) -> Result {
    check_outputs(&[model], &[STANDARD_OUTPUT.as_ref()]).map_err(failure)?;
    let pjx = Pjx::open(model).map_err(failure)?;
    print(&if json { inspect_json(&pjx) } else { inspect_text(&pjx) })
}

fn failure(message: impl ToString) -> Diagnostics {
    Diagnostic::new(message.to_string()).into()
}

fn read(path: &Path) -> Result<Bytes> {
    files::read(path).map_err(|error| failure(format!("cannot read {}: {error}", path.display())))
}

fn print(text: &str) -> Result {
    write_text(STANDARD_OUTPUT.as_ref(), text)
}

/// The reader of a pipe may well stop early, as `head` does.
fn write_text(path: &Path, text: &str) -> Result {
    let written = files::write_atomically(path, |writer| match writer.get_mut().write_all(text.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    });
    written.map_err(failure)
}
