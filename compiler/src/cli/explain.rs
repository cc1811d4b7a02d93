//! `xlac explain`.

use std::io::Write;
use std::path::PathBuf;

use xlac_runtime::format::write_atomically;

use super::build::{Flags, refuse_to_overwrite};
use super::{Result, failure, print, read};
use crate::explain::Report;
use crate::pipeline::on_workers;

#[derive(clap::Args)]
#[group(id = "explain")]
pub struct Args {
    /// StableHLO: text, a portable artifact, or a file from jax.export
    model: PathBuf,
    /// Make one self-contained page, with the graph and the memory timeline
    #[arg(long)]
    html: bool,
    /// Where to write [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    flags: Flags,
}

impl Args {
    pub fn run(&self) -> Result {
        let (source, options) = (read(&self.model)?, self.flags.options()?);
        let planned = self.flags.compiler().plan(&self.model.to_string_lossy(), source.clone(), &options)?;
        let render = |planned| {
            let report = Report::new(planned, &source, &options.target());
            if self.html { report.html() } else { report.to_string() }
        };
        let text: String = on_workers(|| Ok(planned.iter().map(render).collect::<Vec<_>>().join("\n")))?;
        let Some(path) = &self.output else { return print(&text) };
        refuse_to_overwrite(&self.model, path)?;
        write_atomically(path, |file| Ok(file.write_all(text.as_bytes())?)).map_err(failure)
    }
}
