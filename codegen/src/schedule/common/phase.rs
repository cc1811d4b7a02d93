//! What a schedule is lowered to: phases, which can be launches of their own, share a launch, or repeat inside a loop.

use xlac_ir::index::Expr;
use xlac_ir::kernel::{Buffer, BufferId, Kernel, Parallel, Step, Storage};
use xlac_ir::lir::{Argument, Builder, Memory, Module, Program};
use xlac_ir::{DType, Target};

use super::evaluate::{Place, variable};

/// A kernel that takes no longer than this many launches gains by a programmatic dependent launch.
const SHORT_LAUNCHES: i64 = 16;

/// The share of the matrix units' rate that attention reaches.
const ATTENTION_EFFICIENCY: f64 = 0.57;

/// A block's first array on the chip. It has the buffers of a parallel region, or the weights that a persistent loop keeps.
pub const ON_CHIP: Memory = Memory::Shared(0);

/// Emits the work of one block, given where the kernel's buffers are and the block's number.
pub type Body<'a> = Box<dyn Fn(&mut Builder, &[Place], Expr) + 'a>;

/// Blocks that may run in any order, once the phase before has finished.
pub struct Phase<'a> {
    pub blocks: i64,
    pub threads: u32,
    /// See [`Program::resident_blocks`].
    pub resident_blocks: u32,
    /// See [`Program::serial_ns`].
    pub serial_ns: i64,
    /// See [`Program::cooperative`].
    pub cooperative: bool,
    pub body: Body<'a>,
}

impl<'a> Phase<'a> {
    pub fn new(blocks: i64, threads: u32, body: impl Fn(&mut Builder, &[Place], Expr) + 'a) -> Self {
        Self { blocks, threads, resident_blocks: 1, serial_ns: 0, cooperative: false, body: Box::new(body) }
    }
}

/// What the schedules of one kernel share.
pub struct Context<'a> {
    pub kernel: &'a Kernel,
    pub target: &'a Target,
    /// The kernel's buffers as arguments, and its locals in the workspace. A body uses the places that it is given, since a loop swaps them.
    pub places: Vec<Place>,
    workspace: Memory,
    workspace_bytes: i64,
    /// How many blocks each run the whole kernel, if it is the body of a parallel region.
    instances: Option<i64>,
}

impl<'a> Context<'a> {
    pub fn new(kernel: &'a Kernel, target: &'a Target) -> Self {
        let places = (0..).zip(&kernel.buffers).map(|(id, buffer)| Place {
            constant: !buffer.written,
            settled: kernel.overlap.settled.contains(&BufferId(id)),
            strict: target.has_threads(),
            ..Place::new(Memory::Argument(id), buffer.dtype, buffer.elements)
        });
        let workspace = Memory::Argument(kernel.buffers.len() as u32);
        let mut context =
            Self { kernel, target, places: places.collect(), workspace, workspace_bytes: 0, instances: None };
        for local in &kernel.locals {
            let place = context.reserve(local.dtype, local.elements);
            context.places.push(place);
        }
        context
    }

    /// Lends `schedule` the context of a parallel region's body, in which `target` is that of one block.
    pub fn within<T>(&mut self, region: &'a Parallel, target: &'a Target, schedule: impl FnOnce(&mut Self) -> T) -> T {
        let place = |(buffer, storage): (&Buffer, &Storage)| {
            let on_chip = Place { strict: target.has_threads(), ..Place::new(ON_CHIP, buffer.dtype, buffer.elements) };
            match *storage {
                Storage::Outer { buffer, start, step } => {
                    let Place { memory, constant, .. } = self.places[buffer.index()];
                    Place { memory, constant, start, per_block: step, ..on_chip }
                }
                Storage::OnChip { start } => Place { start, ..on_chip },
                Storage::Instance => on_chip,
            }
        };
        let places = region.body.buffers.iter().zip(&region.storage).map(place).collect();
        let mut inner = Self { kernel: &region.body, target, places, instances: Some(region.instances), ..*self };
        let scheduled = schedule(&mut inner);
        self.workspace_bytes = inner.workspace_bytes;
        scheduled
    }

    /// A new array in the workspace, with undefined contents.
    pub fn reserve(&mut self, dtype: DType, elements: i64) -> Place {
        let (start, bytes) = (self.workspace_bytes / dtype.bytes(), (elements * dtype.bytes() + 127) / 128 * 128);
        self.workspace_bytes += bytes * self.instances.unwrap_or(1);
        let per_block = self.instances.map_or(0, |_| bytes / dtype.bytes());
        Place { start, per_block, strict: self.target.has_threads(), ..Place::new(self.workspace, dtype, elements) }
    }

    /// Makes a launch of each phase.
    pub fn launch(&self, phases: &[Phase]) -> Module {
        let label = self.kernel.label();
        let mut launches: Vec<Program> = phases.iter().map(|phase| self.program(label.clone(), phase)).collect();
        if launches.len() > 1 {
            // Phases that repeat share a name, and so their code.
            let first_equal = |program| launches.iter().position(|other| other == program).unwrap_or(0);
            let parts: Vec<usize> = launches.iter().map(first_equal).collect();
            launches.iter_mut().zip(parts).for_each(|(program, part)| program.name += &format!("_part{}", part + 1));
        }
        Module { launches, workspace_bytes: self.workspace_bytes }
    }

    fn program(&self, name: String, phase: &Phase) -> Program {
        let buffers = self.kernel.buffers.iter().map(|buffer| (buffer.elements * buffer.dtype.bytes(), buffer.written));
        let workspace = (self.workspace_bytes > 0).then_some((self.workspace_bytes, true));
        let arguments = buffers.chain(workspace).map(|(bytes, written)| Argument { bytes, written }).collect();
        let mut b = Builder::new(name, arguments, phase.blocks, phase.threads);
        let block = variable(b.block_id(), phase.blocks);
        (phase.body)(&mut b, &self.places, block);
        let Phase { resident_blocks, serial_ns, cooperative, .. } = *phase;
        let dependent_launch =
            self.target.dependent_launch && !cooperative && (b.program.dependent_launch || self.is_short());
        let program = Program { resident_blocks, serial_ns, cooperative, dependent_launch, ..b.finish() };
        Program { makes_way: self.kernel.overlap.makes_way && program.waits_at_start(), ..program }
    }

    fn is_short(&self) -> bool {
        let attention_rate = ATTENTION_EFFICIENCY * f64::from(self.target.matrix_flops_per_ns);
        let time = |step: &Step| match step {
            Step::Nest(nest) => Some(self.kernel.least_ns(nest, self.target)),
            Step::Attention(inner) => Some((inner.operations() as f64 / attention_rate) as i64),
            _ => None,
        };
        let total: Option<i64> = self.kernel.steps.iter().map(time).sum();
        total.is_some_and(|total| total <= SHORT_LAUNCHES * i64::from(self.target.launch_ns))
    }
}
