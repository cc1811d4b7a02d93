//! `xlac run`.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use xlac_runtime::Executable;
use xlac_runtime::cli::{RunArgs, open_device, read_inputs};
use xlac_runtime::format::{ElementType, Pjx};
use xlac_runtime::tensor_file::{self, NamedArray};

use super::build::{Flags, refuse_to_overwrite};
use super::{Result, failure, print, read};
use crate::verify::Subject;
use xlac_frontend::Argument;
use xlac_frontend::diagnostics::Source;

#[derive(clap::Args)]
pub struct Args {
    /// A .pjx, or a module to compile first
    model: PathBuf,
    #[command(flatten)]
    run: RunArgs,
    /// First compare with the reference interpreter, and name the first kernel that differs
    #[arg(long)]
    verify: bool,
    #[command(flatten)]
    flags: Flags,
}

impl Args {
    pub fn run(&self) -> Result {
        self.run.output.iter().try_for_each(|output| refuse_to_overwrite(&self.model, output))?;
        xlac_runtime::cli::run(&self.executable()?, &self.run).map_err(failure)
    }

    fn executable(&self) -> Result<Executable> {
        if is_pjx_file(&self.model) {
            return self.refuse_to_verify().and_then(|()| Executable::open(&self.model).map_err(failure));
        }
        let source = read(&self.model)?;
        if Pjx::has_magic(&source) {
            self.refuse_to_verify()?;
            return Pjx::from_bytes(source).and_then(Executable::new).map_err(failure);
        }
        let (compiler, mut options) = (self.flags.compiler(), self.flags.options()?);
        let mut compilation = self.flags.compile(&compiler, &self.model, source.clone(), &options);
        // A shape-polymorphic module compiles only once it has shapes, and the inputs give those.
        if compilation.is_err() && options.shapes.is_empty() && !self.run.inputs.is_empty() {
            let arrays = self.run.inputs.iter().map(|file| tensor_file::read(file).map_err(failure));
            options.shapes = vec![arrays.collect::<Result<Vec<_>>>()?.iter().flatten().map(argument).collect()];
            compilation = self.flags.compile(&compiler, &self.model, source.clone(), &options);
        }
        let executable = compilation?.executable;
        if self.verify {
            let inputs = read_inputs(&executable, &self.run.inputs).map_err(failure)?;
            let device = &open_device(&executable, self.run.device).map_err(failure)?;
            let source = Arc::new(Source { name: self.model.to_string_lossy().into(), text: source });
            let launches = Subject { compiler: &compiler, options: &options, source, device }.verify(&inputs)?;
            print(&format!("verified: {launches} launches and the results agree with the interpreter\n"))?;
        }
        Ok(executable)
    }

    fn refuse_to_verify(&self) -> Result {
        if self.verify { Err(failure("--verify needs the module, and a .pjx does not hold it")) } else { Ok(()) }
    }
}

/// Such a file is mapped, not read. A pipe is not looked at, which would take bytes from it.
fn is_pjx_file(path: &Path) -> bool {
    let mut start = [0; 4];
    let read_start = |mut file: std::fs::File| file.read_exact(&mut start);
    path.is_file() && std::fs::File::open(path).and_then(read_start).is_ok() && Pjx::has_magic(&start)
}

/// An integer scalar may be a dimension, so it is given by value.
fn argument(array: &NamedArray) -> Argument {
    let value = match array.shape.element() {
        ElementType::I32 => array.data[..].try_into().ok().map(|bytes| i32::from_le_bytes(bytes).into()),
        ElementType::I64 => array.data[..].try_into().ok().map(i64::from_le_bytes),
        _ => None,
    };
    let dims = &array.shape.dims;
    value.filter(|_| dims.is_empty()).map_or_else(|| Argument::Shape(dims.clone(), None), Argument::Value)
}
