//! `xlac explain`.

use std::path::PathBuf;

use xlac_runtime::cli::paths::{check_extension, check_outputs, input_path, output_path};

use super::build::Flags;
use super::{Result, failure, read, write_text};
use crate::explain::{Evidence, Report};

#[derive(clap::Args)]
#[group(id = "explain")]
pub struct Args {
    /// StableHLO: text, a portable artifact, or a file from jax.export
    #[arg(value_parser = input_path())]
    model: PathBuf,
    /// Make one self-contained page, with the graph and the memory timeline
    #[arg(long)]
    html: bool,
    /// Where to write
    #[arg(short, long, value_name = "FILE", default_value = "-", value_parser = output_path())]
    output: PathBuf,
    #[command(flatten)]
    flags: Flags,
}

impl Args {
    pub fn run(&self) -> Result {
        let (content, extension) = if self.html { ("a page", "html") } else { ("text (--html makes a page)", "txt") };
        let inputs = Vec::from_iter(self.flags.weights.iter().chain([&self.model]).map(PathBuf::as_path));
        check_outputs(&inputs, &[&self.output]).map_err(failure)?;
        check_extension(&self.output, content, &[extension]).map_err(failure)?;
        let (source, options) = (read(&self.model)?, self.flags.options()?);
        let reports =
            self.flags.compiler()?.explain(&self.model.to_string_lossy(), source, &options, &Evidence::default())?;
        let render = |report: &Report| if self.html { report.html() } else { report.to_string() };
        let text = Vec::from_iter(reports.iter().map(render)).join("\n");
        write_text(&self.output, &text)
    }
}
