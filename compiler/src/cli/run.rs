//! `xlac run`.

use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use xlac_frontend::Argument;
use xlac_frontend::diagnostics::Source;
use xlac_frontend::import::argument_names;
use xlac_frontend::module::{DYNAMIC, Tensor, Type};
use xlac_runtime::Executable;
use xlac_runtime::cli::paths::input_path;
use xlac_runtime::cli::{Inputs, RunArgs, arguments, open_device};
use xlac_runtime::format::{ElementType, Pjx};
use xlac_runtime::tensor_file::NamedArray;

use super::build::Flags;
use super::{Result, failure, read};
use crate::verify::Verifier;
use crate::{Options, stages};

#[derive(clap::Args)]
pub struct Args {
    /// A .pjx, or a module to compile first
    #[arg(value_parser = input_path())]
    model: PathBuf,
    #[command(flatten)]
    run: RunArgs,
    /// First compare with the reference interpreter, and name the kernel and the pass that go wrong
    #[arg(long)]
    verify: bool,
    #[command(flatten)]
    flags: Flags,
}

impl Args {
    pub fn run(&self) -> Result {
        let mut report =
            self.run.check_files(&self.model, &self.flags.weights, self.flags.stats_file()?).map_err(failure)?;
        let inputs = self.run.read_inputs().map_err(failure)?;
        let executable = self.executable(&inputs, &mut report)?;
        xlac_runtime::cli::run(&executable, &inputs, &self.run, &mut report).map_err(failure)
    }

    fn executable(&self, inputs: &Inputs, report: &mut dyn Write) -> Result<Executable> {
        let source = read(&self.model)?;
        if Pjx::has_magic(&source) {
            if self.verify {
                return Err(failure("--verify needs the module, and a .pjx does not hold it"));
            }
            if !self.flags.weights.is_empty() {
                return Err(failure("--weights needs the module: give a .pjx its arguments with --inputs"));
            }
            let executable = Pjx::from_bytes(source).and_then(Executable::new);
            return executable.map_err(|error| failure(error.context(self.model.display())));
        }
        let (compiler, mut options) = (self.flags.compiler()?, self.flags.options()?);
        let mut compilation = self.flags.compile(&compiler, &self.model, source.clone(), &options);
        // A shape-polymorphic module compiles only once it has shapes, and the inputs give those.
        if compilation.is_err() && options.shapes.is_empty() && !inputs.is_empty() {
            options.shapes = vec![self.shapes(source.clone(), inputs, &options)?];
            compilation = self.flags.compile(&compiler, &self.model, source.clone(), &options);
        }
        let executable = compilation?.executable;
        if self.verify {
            let arguments = arguments(&executable, inputs).map_err(failure)?;
            let device = &open_device(&executable, self.run.device).map_err(failure)?;
            let source = Arc::new(Source { name: self.model.to_string_lossy().into(), text: source });
            let launches = Verifier { compiler: &compiler, options: &options, source, device }.verify(&arguments)?;
            writeln!(report, "verified: {launches} launches and the results agree with the interpreter")
                .map_err(failure)?;
        }
        Ok(executable)
    }

    /// What `inputs` say of each of the module's arguments.
    fn shapes(&self, source: Bytes, inputs: &Inputs, options: &Options) -> Result<Vec<Argument>> {
        let module = stages::read(&self.model.to_string_lossy(), source, options)?;
        let selected = xlac_frontend::select_platform(module.clone(), options.platform_names());
        // If the target does not decide the platform index, the inputs may hold it.
        let entry = selected.as_ref().unwrap_or(&module).entry()?;
        let (types, names) = (Vec::from_iter(entry.body().arguments().map(|value| value.ty())), argument_names(entry));
        let needs_array = |position: &usize| *types[*position] != Type::Token;
        let positions = Vec::from_iter((0..types.len()).filter(needs_array));
        let arrays = inputs.bind(&Vec::from_iter(positions.iter().map(|&at| &*names[at])), |index, array| {
            types[positions[index]].as_tensor().is_some_and(|declared| suits(declared, array))
        });
        let arrays = arrays.map_err(|error| selected.as_ref().err().cloned().unwrap_or_else(|| failure(error)))?;
        let mut shapes = vec![Argument::Declared; types.len()];
        positions.iter().zip(arrays).for_each(|(&position, array)| shapes[position] = argument(array));
        Ok(shapes)
    }
}

fn suits(declared: &Tensor, array: &NamedArray) -> bool {
    let dims = &array.shape.dims;
    (array.untyped || declared.element.storage().to_string() == array.shape.element().name())
        && declared.rank() == dims.len()
        && declared.shape.iter().zip(dims).all(|(&known, &given)| known == DYNAMIC || known == given)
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
