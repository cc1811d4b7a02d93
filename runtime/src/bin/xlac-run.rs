//! Runs a `.pjx` with no compiler.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use xlac_runtime::{Executable, cli};

/// Runs a compiled .pjx
#[derive(Parser)]
#[command(name = "xlac-run", version)]
struct Args {
    /// The executable, as xlac wrote it
    #[arg(value_parser = cli::paths::input_path())]
    model: PathBuf,
    #[command(flatten)]
    run: cli::RunArgs,
}

fn run(Args { model, run }: &Args) -> xlac_runtime::Result<()> {
    let mut report = run.check_files(model, &[], None)?;
    cli::run(&Executable::open(model)?, &run.read_inputs()?, run, &mut report)
}

fn main() -> ExitCode {
    match run(&Args::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
