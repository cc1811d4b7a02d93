//! `xlac run --verify`: compares a compiled program with the reference interpreter, kernel by kernel and as a whole.

mod bisect;
mod compare;
mod probe;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use bytes::Bytes;
use xlac_frontend::Program;
use xlac_frontend::diagnostics::{Diagnostic, Diagnostics, Source};
use xlac_frontend::import::{Donation, Output, Parameter, Signature};
use xlac_ir::graph::{External, Graph, Op};
use xlac_ir::{Literal, TensorType};
use xlac_passes::pipeline::Pass;
use xlac_runtime::format::{ElementType, Shape};
use xlac_runtime::tensor_file::NamedArray;
use xlac_runtime::{Buffer, Device, Executable, ExecuteOptions, HostHandler};

use self::compare::Reference;
use self::probe::Probes;
use crate::attribution::Site;
use crate::stages::{self, Planned};
use crate::workers::on_workers;
use crate::{Compiler, Options};

/// A module, and where to run it.
pub struct Verifier<'a> {
    pub compiler: &'a Compiler,
    pub options: &'a Options,
    pub source: Arc<Source>,
    pub device: &'a Device,
}

enum Verdict {
    Agrees { launches: usize },
    Differs(Diagnostic),
}

impl Verifier<'_> {
    /// Gives how many launches were checked. `inputs` suit one of the module's specialisations.
    pub fn verify(&self, inputs: &[NamedArray]) -> Result<usize, Diagnostics> {
        self.verify_with(&Vec::from_iter(self.options.enabled_passes().copied()), inputs)
    }

    fn verify_with(&self, passes: &[Pass], inputs: &[NamedArray]) -> Result<usize, Diagnostics> {
        let programs = on_workers(|| stages::import(&self.source.name, self.source.text.clone(), self.options))?;
        if programs.iter().any(|program| program.distribution.is_some()) {
            return Err(Diagnostic::new("a program for several devices cannot be verified").into());
        }
        if programs.iter().all(|program| program.signature.dynamic.is_some()) {
            let note = "leave the ranges out of --shapes, and the module is compiled for the sizes of the inputs";
            return Err(Diagnostic::new("a program with dynamic sizes cannot be verified").with_note(note).into());
        }
        let suits = |program: &Program| {
            let shapes = program.signature.parameters.iter().map(|parameter| &parameter.shape);
            shapes.eq(inputs.iter().map(|input| &input.shape))
        };
        let program =
            programs.into_iter().find(suits).ok_or_else(|| Diagnostic::new("the inputs do not suit the module"))?;
        let arguments = Vec::from_iter(inputs.iter().map(|input| input.data.clone()));
        match self.check(&self.plan(&program, passes)?, &arguments)? {
            Verdict::Agrees { launches } => Ok(launches),
            Verdict::Differs(error) => {
                let culprit = self.bisect(&program, passes, &arguments);
                Err(error
                    .with_note(culprit.unwrap_or_else(|why| format!("the passes could not be bisected: {why}")))
                    .into())
            }
        }
    }

    /// The reference graphs need the weights, which the cached passes never see.
    fn plan(&self, program: &Program, passes: &[Pass]) -> Result<Planned, Diagnostics> {
        let options = Options { references: true, ..self.options.clone() };
        on_workers(|| Ok(Planned::observed(program.clone(), &options, passes, &mut |_, _| {})))
    }

    /// Checks each launch, and then the results.
    fn check(&self, planned: &Planned, arguments: &[Bytes]) -> Result<Verdict, Diagnostics> {
        let of_kernels = self.check_kernels(planned, arguments)?;
        if matches!(of_kernels, Verdict::Differs(_)) {
            return Ok(of_kernels);
        }
        let graph = &planned.program.graph;
        let results = self.execute(&self.compiler.compile_plan(planned, self.options)?, arguments, None)?;
        let difference = self.difference(graph, arguments, &literals(graph.types(&graph.results), &results))?;
        Ok(difference.map_or(of_kernels, |difference| {
            let error = Diagnostic::new("the program's results differ from the interpreter's");
            Verdict::Differs(error.with_note(difference).with_note("each kernel agrees by itself"))
        }))
    }

    fn check_kernels(&self, planned: &Planned, arguments: &[Bytes]) -> Result<Verdict, Diagnostics> {
        let mut probed = planned.clone();
        let probes = Arc::new(Probes::insert(&mut probed.plan, self.options.uses_tf32()));
        let run = self.execute(&self.compiler.compile_plan(&probed, self.options)?, arguments, Some(probes.clone()));
        let finding = match probes.outcome() {
            Ok(launches) => return run.map(|_| Verdict::Agrees { launches }),
            Err(finding) => finding,
        };
        let sources = Vec::from_iter(finding.origins.iter().map(|&origin| Site::of(planned, origin).op()));
        let mut names: Vec<_> = sources.iter().map(|source| &*source.name).collect();
        names.sort_unstable();
        names.dedup();
        let error = Diagnostic::new(format!("{} is the first that differs from the interpreter", finding.name))
            .at(&self.source, sources.last().map(|last| last.location.clone()).unwrap_or_default());
        Ok(Verdict::Differs(
            error.with_note(finding.difference).with_note(format!("it is made of {}", names.join(", "))),
        ))
    }

    /// How `results` differ from the interpreter's for `graph`, by more than rounding explains.
    fn difference(
        &self,
        graph: &Graph,
        arguments: &[Bytes],
        results: &[Literal],
    ) -> Result<Option<String>, Diagnostics> {
        let arguments = &literals(graph.types(graph.parameters()), arguments);
        let reference = Reference { graph, arguments, tf32: self.options.uses_tf32() };
        Ok(reference.difference(results, &mut self.externals()).map_err(Diagnostic::new)?)
    }

    fn externals(&self) -> impl FnMut(&External, &[Literal], &[TensorType]) -> Result<Vec<Literal>, String> {
        |call, operands, types| self.call_on_device(call, operands, types).map_err(|errors| errors.to_string())
    }

    /// The interpreter has no FFT, linear algebra or custom calls, so it uses the device's results for those.
    fn call_on_device(
        &self,
        call: &External,
        operands: &[Literal],
        types: &[TensorType],
    ) -> Result<Vec<Literal>, Diagnostics> {
        let mut graph = Graph::default();
        let parameters: Vec<_> = operands.iter().map(|operand| graph.parameter(operand.ty.clone())).collect();
        graph.results = graph.add(Op::External(Arc::new(call.clone())), &parameters, types.to_vec()).to_vec();
        let parameter =
            |operand: &Literal| Parameter { shape: as_bytes(&operand.ty), donation: Donation::Kept, on_host: false };
        let signature = Signature {
            parameters: operands.iter().map(parameter).collect(),
            outputs: types.iter().map(|ty| Output { shape: as_bytes(ty), on_host: false }).collect(),
            ..Signature::default()
        };
        let program = Program { name: call.name.clone(), graph, signature, origins: Vec::new(), distribution: None };
        let executable = self.compiler.compile_program(&program, self.options)?;
        let arguments: Vec<_> = operands.iter().map(|operand| operand.data.clone()).collect();
        Ok(literals(types.to_vec(), &self.execute(&executable, &arguments, None)?))
    }

    fn execute(
        &self,
        executable: &Executable,
        arguments: &[Bytes],
        host: Option<Arc<dyn HostHandler>>,
    ) -> Result<Vec<Bytes>, Diagnostics> {
        let run = || -> xlac_runtime::Result<_> {
            let upload = |(shape, data): (&Shape, &Bytes)| Buffer::from_bytes(self.device, shape.clone(), data);
            let buffers = executable.main().signature.parameters.iter().zip(arguments).map(upload);
            let buffers = buffers.collect::<Result<Vec<_>, _>>()?;
            let options = ExecuteOptions { host, ..ExecuteOptions::default() };
            let execution = executable.load(self.device)?.execute(&Vec::from_iter(&buffers), &options)?;
            execution.done.wait()?;
            execution.outputs.iter().map(|output| output.to_vec().map(Bytes::from)).collect()
        };
        run().map_err(|error| Diagnostic::new(error.to_string()).into())
    }
}

fn as_bytes(ty: &TensorType) -> Shape {
    Shape::new(ElementType::U8, [ty.bytes()])
}

fn literals(types: Vec<TensorType>, contents: &[Bytes]) -> Vec<Literal> {
    types.into_iter().zip(contents).map(|(ty, data)| Literal { ty, data: data.clone() }).collect()
}
