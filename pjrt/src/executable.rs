//! `PJRT_Executable`: what a compiled program says about itself.

use std::sync::Arc;

use prost::Message;
use xlac_runtime::format::{self, Grid, Shape, Signature, Specialisation, Tiling};
use xlac_runtime::{self as runtime, MemoryKind, Result};

use crate::abi::named_value::NamedValue;
use crate::abi::{Ptr, Serialized, Span, Strings, types};
use crate::assignment::DeviceAssignment;
use crate::compile::Program;
use crate::device::kind_name;
use crate::error::ensure;
use crate::extensions::layouts::Layouts;
use crate::extensions::profiler::Runs;
use crate::extensions::shardings;
use crate::outline::outline;

/// The metadata of a `.pjx` that was compiled for other devices than the first ones.
const ASSIGNMENT_KEY: &str = "pjrt.assignment";

/// It owns the arrays that its getters lend to the caller.
pub struct Executable {
    pub runtime: runtime::Executable,
    pub assignment: DeviceAssignment,
    options: Vec<u8>,
    pub parameters: Values,
    pub outputs: Values,
    cost: [NamedValue; 3],
    /// If it is being explained.
    pub runs: Option<Arc<Runs>>,
}

/// The parameters or the outputs.
pub struct Values {
    types: Vec<u32>,
    ranks: Vec<usize>,
    dims: Vec<i64>,
    pub memory_kinds: Strings,
    pub shardings: Strings,
    pub layouts: Layouts,
}

impl Values {
    fn new(shapes: &[Shape], tilings: &[Tiling], on_host: &[u32]) -> Self {
        let kind = |index| if on_host.contains(&index) { MemoryKind::PinnedHost } else { MemoryKind::Device };
        Self {
            types: shapes.iter().map(|shape| types::buffer_type(shape.element())).collect(),
            ranks: shapes.iter().map(|shape| shape.dims.len()).collect(),
            dims: shapes.iter().flat_map(|shape| &shape.dims).copied().collect(),
            memory_kinds: (0..shapes.len() as u32).map(|index| kind_name(kind(index)).as_bytes()).collect(),
            shardings: (0..shapes.len()).map(|index| shardings::serialize(tilings.get(index))).collect(),
            layouts: Layouts::of(shapes),
        }
    }
}

impl Executable {
    /// `output_shapes` are reported in place of those of the main specialisation.
    pub fn new(
        runtime: runtime::Executable,
        output_shapes: Option<Vec<Shape>>,
        assignment: DeviceAssignment,
        options: Vec<u8>,
        runs: Option<Arc<Runs>>,
    ) -> Arc<Self> {
        let main = runtime.main();
        let Signature { parameters, outputs, host_outputs, parameter_tilings, output_tilings, .. } = &main.signature;
        let parameters = Values::new(parameters, parameter_tilings, &main.signature.host_parameters);
        let outputs = Values::new(output_shapes.as_ref().unwrap_or(outputs), output_tilings, host_outputs);
        let cost = [
            NamedValue::float("flops", main.cost.flops as f32),
            NamedValue::float("bytes accessed", main.cost.bytes as f32),
            NamedValue::float("transcendentals", main.cost.transcendentals as f32),
        ];
        Arc::new(Self { runtime, assignment, options, parameters, outputs, cost, runs })
    }

    pub fn grid(&self) -> Grid {
        self.runtime.program().grid()
    }

    pub fn name(&self) -> &str {
        &self.runtime.program().name
    }

    pub fn fingerprint(&self) -> &str {
        &self.runtime.program().fingerprint
    }

    pub fn output_count(&self) -> usize {
        self.outputs.types.len()
    }

    pub fn output_types(&self) -> &[u32] {
        &self.outputs.types
    }

    pub fn output_dims(&self) -> (usize, Ptr<i64>, Ptr<usize>) {
        (self.output_count(), Ptr(self.outputs.dims.as_ptr()), Ptr(self.outputs.ranks.as_ptr()))
    }

    pub fn code_size(&self) -> u64 {
        self.runtime.main().memory.code
    }

    pub fn cost(&self) -> (usize, Ptr<NamedValue>) {
        (self.cost.len(), Ptr(self.cost.as_ptr()))
    }

    /// Five figures for the device, the same five for the host, and five of the peak and the totals.
    pub fn memory_statistics(&self) -> [[u64; 5]; 3] {
        let Specialisation { signature, memory, .. } = self.runtime.main();
        let bytes =
            |shapes: &[Shape], chosen: &[u32]| chosen.iter().map(|&at| shapes[at as usize].bytes()).sum::<u64>();
        let aliased = signature.aliases.iter().map(|alias| alias.output);
        let aliased = Vec::from_iter(aliased.filter(|output| signature.host_outputs.contains(output)));
        let argument = bytes(&signature.parameters, &signature.host_parameters);
        let (output, alias) = (bytes(&signature.outputs, &signature.host_outputs), bytes(&signature.outputs, &aliased));
        let less = u64::saturating_sub;
        let peak = less(memory.peak + alias, argument + output);
        [
            [
                memory.code,
                less(memory.argument, argument),
                less(memory.output, output),
                less(memory.alias, alias),
                memory.temp,
            ],
            [0, argument, output, alias, memory.host_temp],
            [peak, peak + memory.code, peak, less(peak, memory.temp), memory.temp],
        ]
    }

    pub fn options(&self) -> Serialized {
        Serialized(self.options.clone())
    }

    pub fn serialize(&self) -> Serialized {
        let mut pjx = self.runtime.pjx().clone();
        pjx.program.metadata.remove(ASSIGNMENT_KEY);
        if self.assignment != DeviceAssignment::starting_at(0, self.grid()) {
            pjx.program.metadata.insert(ASSIGNMENT_KEY.into(), self.assignment.encode_to_vec());
        }
        Serialized(pjx.to_bytes())
    }

    pub fn saved_assignment(program: &format::Program) -> DeviceAssignment {
        let saved = program.metadata.get(ASSIGNMENT_KEY).and_then(|bytes| DeviceAssignment::decode(&bytes[..]).ok());
        saved.unwrap_or_else(|| DeviceAssignment::starting_at(0, program.grid()))
    }

    /// With null code, this only says how much room the code needs.
    pub fn optimized_program(&self, program: &mut Program) -> Result<()> {
        let outline = outline(&self.runtime);
        let code = self.runtime.optimized_program().unwrap_or(outline.as_bytes());
        if !program.code.data.0.is_null() {
            ensure!(program.code.len >= code.len(), InvalidArgument, "the program needs {} bytes", code.len());
            // SAFETY: the caller's buffer has room.
            unsafe { program.code.data.to::<u8>().copy_from_nonoverlapping(code.as_ptr(), code.len()) };
        }
        program.code.len = code.len();
        program.format = Span::new(b"mlir");
        Ok(())
    }
}
