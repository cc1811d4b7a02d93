//! Turns plans and machine code into the runtime's `.pjx` format.

mod collective;
mod commands;
pub(crate) mod cost;
mod library;
mod transfer;

use std::sync::Arc;

use bytes::Bytes;
use prost::Message;
use rustc_hash::FxHashMap;
use xlac_ir::Literal;
use xlac_ir::kernel::Kernel;
use xlac_passes::plan::{Home, Routine, walk};
use xlac_runtime::format::{self, Alias, BlobId, CpuKernel, GpuKernel, MemoryStatistics, Pjx, Specialisation, Subplan};

pub(crate) use self::commands::workspace_bytes;
use crate::cache::Key;
use crate::stages::{KernelCode, LaunchCode, Planned};
use crate::{Options, attribution};

type Code = FxHashMap<Arc<Kernel>, Arc<KernelCode>>;

pub fn package(planned: &[Planned], code: &Code, options: &Options, fingerprint: &Key) -> Pjx {
    let mut packager = Packager {
        pjx: Pjx::default(),
        code,
        options,
        first_program: FxHashMap::default(),
        constants: FxHashMap::default(),
        code_bytes: 0,
    };
    let specialisations = planned.iter().map(|planned| packager.specialisation(planned)).collect();
    let Packager { mut pjx, .. } = packager;
    pjx.program = format::Program {
        name: planned[0].program.name.clone(),
        target: options.device(),
        fingerprint: fingerprint.to_string(),
        producer: concat!("xlac ", env!("CARGO_PKG_VERSION")).into(),
        specialisations,
        devices: planned[0].program.distribution.as_ref().map(|distribution| distribution.grid),
        metadata: (planned[0].program.distribution.iter().flat_map(|distribution| &distribution.reported))
            .map(|(key, tiling)| (format!("{}{key}", format::REPORTED_SHARDING), tiling.encode_to_vec()))
            .collect(),
        ..pjx.program
    };
    pjx
}

struct Packager<'a> {
    pjx: Pjx,
    code: &'a Code,
    options: &'a Options,
    /// Where each kernel's programs start among the executable's.
    first_program: FxHashMap<&'a Kernel, u32>,
    constants: FxHashMap<&'a Literal, BlobId>,
    code_bytes: u64,
}

impl<'a> Packager<'a> {
    fn specialisation(&mut self, planned: &'a Planned) -> Specialisation {
        let (Planned { program, plan, donated }, sources) = (planned, attribution::of_commands(planned));
        let (mut subplans, mut host_temp, mut count) = (Vec::<Subplan>::new(), 0, 0);
        for routine in &plan.routines {
            let first_source = (!sources.is_empty()).then_some(count);
            let (commands, [temp_size, host_size]) = commands::encode(self, routine, &subplans, first_source);
            (host_temp, count) = (host_size, count + walk(&routine.commands).len() as u32);
            let (parameter_sizes, output_sizes) = boundary_sizes(routine);
            subplans.push(Subplan {
                name: format!("routine {}", subplans.len()),
                parameter_sizes,
                output_sizes,
                temp_size,
                commands,
            });
        }
        let Subplan { commands, temp_size, .. } = subplans.pop().unwrap_or_default();
        let (parameters, outputs) = (&program.signature.parameters, &program.signature.outputs);
        let mut signature = format::Signature {
            parameters: parameters.iter().map(|parameter| parameter.shape.clone()).collect(),
            outputs: outputs.iter().map(|output| output.shape.clone()).collect(),
            aliases: donated
                .iter()
                .map(|&(output, parameter)| Alias { output: output as u32, parameter: parameter as u32 })
                .collect(),
            host_parameters: (0..).zip(parameters).filter(|(_, it)| it.on_host).map(|(number, _)| number).collect(),
            host_outputs: (0..).zip(outputs).filter(|(_, output)| output.on_host).map(|(number, _)| number).collect(),
            parameter_tilings: program.distribution.iter().flat_map(|all| all.parameters.clone()).collect(),
            output_tilings: program.distribution.iter().flat_map(|all| all.outputs.clone()).flatten().collect(),
            parameter_names: program.signature.names.parameters.clone(),
            output_names: program.signature.names.outputs.clone(),
        };
        let (dynamic, is_bucket) = (program.signature.dynamic.clone(), program.signature.is_bucket);
        if dynamic.is_some() {
            // Callers do not see the parameter and the output that carry the sizes.
            let format::Signature { parameters, outputs, parameter_names, output_names, .. } = &mut signature;
            let _ = (parameters.pop(), outputs.pop(), parameter_names.pop(), output_names.pop());
        }
        let (memory, cost) = (MemoryStatistics::new(&signature, temp_size, self.code_bytes), cost::of_plan(plan));
        let memory = MemoryStatistics { host_temp, ..memory };
        Specialisation {
            signature,
            memory,
            cost,
            commands,
            subplans,
            optimized_program: None,
            dynamic,
            is_bucket,
            sources,
        }
    }

    fn constant(&mut self, literal: &'a Literal) -> BlobId {
        *self.constants.entry(literal).or_insert_with(|| self.pjx.add_blob(literal.data.clone()))
    }

    /// Adds the kernel's programs unless they are there, and gives the number of the first.
    fn kernel(&mut self, kernel: &'a Kernel) -> u32 {
        if let Some(&first) = self.first_program.get(kernel) {
            return first;
        }
        let (first, code) = (self.pjx.program.kernels.len() as u32, &self.code[kernel]);
        for (number, program) in code.programs.iter().enumerate() {
            // A kernel's cost is not known launch by launch, so the first launch carries all of it.
            let cost = if number == 0 { cost::of_kernel(kernel) } else { format::Cost::default() };
            let code = Some(self.program(kernel, program));
            self.pjx.program.kernels.push(format::Kernel { label: program.name.clone(), cost, code });
        }
        self.first_program.insert(kernel, first);
        first
    }

    fn program(&mut self, kernel: &Kernel, program: &LaunchCode) -> format::KernelCode {
        let mut blob = |bytes: &Option<Bytes>| {
            self.code_bytes += bytes.as_ref()?.len() as u64;
            Some(self.pjx.add_blob(bytes.clone()?))
        };
        match (blob(&program.source), blob(&program.binary)) {
            (Some(source), binary) => format::KernelCode::Gpu(GpuKernel {
                source,
                binary,
                entry: program.name.clone(),
                // Validation refuses a grid that is too large.
                grid: u32::try_from(program.blocks).unwrap_or(u32::MAX),
                block: program.threads,
                shared_bytes: program.shared_bytes as u32,
                cooperative: program.cooperative,
                dependent_launch: program.dependent_launch,
                tensor_maps: program.tensor_maps.clone(),
                prefers_shared: program.makes_way,
            }),
            (None, image) => format::KernelCode::Cpu(CpuKernel {
                image: image.unwrap_or_default(),
                entry: program.entry,
                blocks: program.blocks as u64,
                scratch_bytes: program.shared_bytes as u64,
                estimated_ns: program.serial_ns as u64,
                has_while_loop: kernel.has_while_loop(),
            }),
        }
    }
}

fn boundary_sizes(routine: &Routine) -> (Vec<u64>, Vec<u64>) {
    let sizes = |wanted: fn(&Home) -> bool| {
        routine.slots.iter().filter(|slot| wanted(&slot.home)).map(|slot| slot.bytes() as u64).collect()
    };
    (sizes(|home| matches!(home, Home::Parameter(_))), sizes(|home| matches!(home, Home::Output(_))))
}
