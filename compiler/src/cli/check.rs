//! `xlac check`.

use std::path::PathBuf;
use std::sync::Arc;

use xlac_frontend::Program;
use xlac_frontend::diagnostics::Diagnostics;
use xlac_runtime::cli::paths::input_path;
use xlac_runtime::{Buffer, Client, ClientOptions, ExecuteOptions, HostHandler};

use super::build::Flags;
use super::{Result, failure, print};
use crate::check::Runner;

/// Enough for the cases that run several processes.
const CPU_DEVICES: usize = 16;

#[derive(clap::Args)]
pub struct Args {
    /// Files, or folders to search for .mlir files
    #[arg(required = true, value_name = "PATH", value_parser = input_path())]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    flags: Flags,
}

impl Args {
    pub fn run(&self) -> Result {
        let (compiler, mut options) = (self.flags.compiler()?, self.flags.options()?);
        // Every input is a constant, so with folding no kernel would be tested.
        (options.fold_constants, options.tf32) = (false, false);
        let platform = Some(options.device().platform());
        let client = ClientOptions::from_env().and_then(|chosen| {
            Client::new(ClientOptions { platform, cpu_devices: chosen.cpu_devices.max(CPU_DEVICES), ..chosen })
        });
        let client = client.map_err(failure)?;
        let run = |program: &Program, host: Arc<dyn HostHandler>| {
            let executable = compiler.compile_program(program, &options).map_err(|errors| errors.to_string())?;
            let execute = || {
                let options = ExecuteOptions { host: Some(host), ..ExecuteOptions::default() };
                let devices = Vec::from_iter(0..executable.program().grid().devices() as usize);
                let calls = vec![(&[][..], &options); devices.len()];
                let executions = client.load(&executable, &devices)?.execute(&calls)?;
                executions.iter().try_for_each(|execution| execution.done.wait())?;
                executions[0].outputs.iter().map(Buffer::to_vec).collect::<xlac_runtime::Result<Vec<_>>>()
            };
            execute().map_err(|error| error.to_string())
        };
        let summary = crate::check::check(
            &self.paths,
            &Runner { run: &run, devices: client.devices().len() },
            &mut std::io::stdout(),
        )
        .map_err(failure)?;
        print(&format!("{summary}\n"))?;
        match summary {
            _ if summary.failed > 0 => Err(Diagnostics::default()),
            _ if summary.passed == 0 => Err(failure("nothing was checked")),
            _ => Ok(()),
        }
    }
}
