//! `xlac check`.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use xlac_frontend::Program;
use xlac_frontend::diagnostics::Diagnostics;
use xlac_runtime::cli::paths::input_path;
use xlac_runtime::{Buffer, Client, ClientOptions, Executable, ExecuteOptions, HostHandler, tensor_file};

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
    /// Run each case by this program, which takes the arguments of xlac-run, as for another processor or machine
    #[arg(long, value_name = "PROGRAM")]
    runner: Option<PathBuf>,
    #[command(flatten)]
    flags: Flags,
}

impl Args {
    pub fn run(&self) -> Result {
        let (compiler, mut options) = (self.flags.compiler()?, self.flags.options()?);
        // Every input is a constant, so with folding no kernel would be tested.
        (options.fold_constants, options.tf32) = (false, false);
        let place = match &self.runner {
            Some(runner) => Place::Runner(runner),
            None => {
                let (chosen, platform) =
                    (ClientOptions::from_env().map_err(failure)?, Some(options.device().platform()));
                let options = ClientOptions { platform, cpu_devices: chosen.cpu_devices.max(CPU_DEVICES), ..chosen };
                Place::Here(Client::new(options).map_err(failure)?)
            }
        };
        let run = |program: &Program, host: Arc<dyn HostHandler>| {
            let executable = compiler.compile_program(program, &options).map_err(|errors| errors.to_string())?;
            place.run(&executable, host).map_err(|error| error.to_string())
        };
        let runner = Runner { run: &run, devices: place.devices() };
        let summary = crate::check::check(&self.paths, &runner, &mut std::io::stdout()).map_err(failure)?;
        print(&format!("{summary}\n"))?;
        match summary {
            _ if summary.failed > 0 => Err(Diagnostics::default()),
            _ if summary.passed == 0 => Err(failure("nothing was checked")),
            _ => Ok(()),
        }
    }
}

/// Where the cases run.
enum Place<'a> {
    Here(Client),
    Runner(&'a Path),
}

impl Place<'_> {
    fn devices(&self) -> usize {
        if let Self::Here(client) = self { client.devices().len() } else { 1 }
    }

    /// The bytes of each output, from the first device.
    fn run(
        &self,
        executable: &Executable,
        host: Arc<dyn HostHandler>,
    ) -> std::result::Result<Vec<Vec<u8>>, Box<dyn Error>> {
        match self {
            Self::Here(client) => {
                let options = ExecuteOptions { host: Some(host), ..ExecuteOptions::default() };
                let devices = Vec::from_iter(0..executable.program().grid().devices() as usize);
                let calls = vec![(&[][..], &options); devices.len()];
                let executions = client.load(executable, &devices)?.execute(&calls)?;
                executions.iter().try_for_each(|execution| execution.done.wait())?;
                Ok(executions[0].outputs.iter().map(Buffer::to_vec).collect::<xlac_runtime::Result<_>>()?)
            }
            Self::Runner(runner) => {
                let folder = tempfile::tempdir()?;
                let [pjx, results] = ["case.pjx", "results.npz"].map(|name| folder.path().join(name));
                executable.pjx().save(&pjx)?;
                let done = Command::new(runner).arg(&pjx).arg("-o").arg(&results).output();
                let done = done.map_err(|why| format!("cannot run {}: {why}", runner.display()))?;
                if !done.status.success() {
                    return Err(format!(
                        "the runner ended with {}: {}",
                        done.status,
                        String::from_utf8_lossy(&done.stderr)
                    )
                    .into());
                }
                Ok(tensor_file::read(&results)?.into_iter().map(|array| array.data.into()).collect())
            }
        }
    }
}
