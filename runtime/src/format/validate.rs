//! The checks that let drivers trust a plan: every index, offset and size is in range.

use std::collections::HashMap;

use super::plan::MAX_NESTING;
use super::*;
use crate::error::{ensure, error};
use crate::{ErrorCode, Result};

const MAX_SCRATCH_BYTES: u64 = 1 << 32;

macro_rules! check {
    ($condition:expr, $($message:tt)+) => { ensure!($condition, InvalidArgument, $($message)+) };
}

impl Pjx {
    /// Checks everything but the kernels' machine code.
    pub fn validate(&self) -> Result<()> {
        self.validate_program()
            .map_err(|error| crate::Error { code: ErrorCode::InvalidArgument, ..error.context("invalid .pjx") })
    }

    fn validate_program(&self) -> Result<()> {
        let program = &self.program;
        check!(Platform::is_valid(program.target.platform), "unknown platform {}", program.target.platform);
        let Grid { replicas, partitions } = program.grid();
        let is_possible = Grid::new(replicas.into(), partitions.into()).is_some();
        check!(is_possible, "it has {replicas} replicas of {partitions} partitions");
        for kernel in &program.kernels {
            self.validate_kernel(kernel).map_err(|error| error.context(format_args!("kernel {:?}", kernel.label)))?;
        }
        check!(program.declared_specialisations().next().is_some(), "it has no plan");
        program.specialisations.iter().try_for_each(|specialisation| self.validate_specialisation(specialisation))
    }

    fn blob_size(&self, blob: BlobId) -> Result<u64> {
        self.blobs
            .get(blob as usize)
            .map(|blob| blob.len() as u64)
            .ok_or_else(|| error!(InvalidArgument, "no blob {blob}"))
    }

    fn validate_kernel(&self, kernel: &Kernel) -> Result<()> {
        match (&kernel.code, self.program.target.platform() == Platform::Cpu) {
            (Some(KernelCode::Cpu(code)), true) => {
                check!(code.entry < self.blob_size(code.image)?, "its entry is outside its image");
                check!(code.blocks <= i64::MAX as u64 / 2, "it has too many blocks");
                check!(code.scratch_bytes <= MAX_SCRATCH_BYTES, "it needs too much scratch memory");
            }
            (Some(KernelCode::Gpu(code)), false) => {
                self.blob_size(code.source)?;
                code.binary.map(|binary| self.blob_size(binary)).transpose()?;
                check!(code.grid <= i32::MAX as u32, "its grid has more than 2^31 - 1 blocks, which is the limit");
                check!((1..=1024).contains(&code.block), "its blocks have {} threads", code.block);
                let fits =
                    self.program.target.platform() != Platform::Hip || code.grid.checked_mul(code.block).is_some();
                check!(fits, "its grid has 2^32 threads or more, which is HIP's limit");
                check!(!code.entry.contains('\0'), "its name has a null character");
                for map in &code.tensor_maps {
                    let rank = map.extents.len();
                    let is_whole = rank <= 5 && map.strides.len() + 1 == rank && map.tile.len() == rank;
                    check!(is_whole && matches!(map.element_bytes, 1 | 2 | 4), "it has a malformed tensor map");
                }
            }
            _ => return Err(error!(InvalidArgument, "it has no code for the target")),
        }
        Ok(())
    }

    fn validate_specialisation(&self, specialisation: &Specialisation) -> Result<()> {
        let Specialisation { signature, subplans, .. } = specialisation;
        specialisation.optimized_program.map(|blob| self.blob_size(blob)).transpose()?;
        let sizes = |shapes: &[Shape]| shapes.iter().map(shape_bytes).collect::<Result<Vec<_>>>();
        let [parameters, outputs] = specialisation.plan_shapes();
        let (parameters, outputs) = (sizes(&parameters)?, sizes(&outputs)?);
        if let Some(dynamic) = &specialisation.dynamic {
            check!(self.program.grid() == Grid::SINGLE, "it has dynamic sizes and several devices");
            dynamic.validate(signature)?;
        }
        let mut donated = vec![false; parameters.len()];
        let mut aliased = vec![false; outputs.len()];
        for alias in &signature.aliases {
            let (parameter, output) = (alias.parameter as usize, alias.output as usize);
            let shapes = signature.parameters.get(parameter).zip(signature.outputs.get(output));
            let fits = shapes.is_some_and(|(a, b)| a.bytes() == b.bytes());
            check!(fits, "output {output} cannot alias parameter {parameter}");
            check!(
                !donated[parameter] && !aliased[output],
                "output {output} or parameter {parameter} is aliased twice"
            );
            (donated[parameter], aliased[output]) = (true, true);
        }
        let is_output = |&output: &u32| (output as usize) < signature.outputs.len();
        check!(signature.host_outputs.iter().all(is_output), "no such host output");
        let is_parameter = |&parameter: &u32| (parameter as usize) < signature.parameters.len();
        check!(signature.host_parameters.iter().all(is_parameter), "no such host parameter");
        for (shapes, tilings) in
            [(&signature.parameters, &signature.parameter_tilings), (&signature.outputs, &signature.output_tilings)]
        {
            check!(tilings.is_empty() || tilings.len() == shapes.len(), "some of its arrays have no tiling");
            tilings.iter().zip(shapes).try_for_each(|(tiling, shape)| tiling.validate(shape, self.program.grid()))?;
        }

        let mut depths = Vec::new();
        for Subplan { parameter_sizes, output_sizes, temp_size, commands, .. } in subplans {
            let (parameters, outputs, temp) = (&parameter_sizes[..], &output_sizes[..], *temp_size);
            let scope = Scope {
                pjx: self,
                subplans,
                depths: &depths,
                parameters,
                donated: &[],
                aliases: &HashMap::new(),
                outputs,
                temp,
                host_temp: None,
            };
            depths.push(scope.commands(commands, &[], 0)?);
        }
        let aliases = &signature.aliases.iter().map(|alias| (alias.output, alias.parameter)).collect();
        let (parameters, outputs, temp) = (&parameters[..], &outputs[..], specialisation.memory.temp);
        let host_temp = Some(specialisation.memory.host_temp);
        let scope = Scope {
            pjx: self,
            subplans,
            depths: &depths,
            parameters,
            donated: &donated,
            aliases,
            outputs,
            temp,
            host_temp,
        };
        scope.commands(&specialisation.commands, &[], 0).map(drop)
    }
}

pub(super) fn shape_bytes(shape: &Shape) -> Result<u64> {
    shape.checked_bytes().ok_or_else(|| error!(InvalidArgument, "{shape} is not a valid shape"))
}

/// What the commands of one plan or subplan may name.
struct Scope<'a> {
    pjx: &'a Pjx,
    subplans: &'a [Subplan],
    /// How deeply each subplan that may be called nests.
    depths: &'a [usize],
    parameters: &'a [u64],
    donated: &'a [bool],
    aliases: &'a HashMap<u32, u32>,
    outputs: &'a [u64],
    temp: u64,
    host_temp: Option<u64>,
}

impl Scope<'_> {
    /// `swapped` holds the ping-pong slices of each enclosing loop, sorted. Returns the greatest depth reached.
    fn commands(&self, commands: &[Command], swapped: &[&[Slice]], depth: usize) -> Result<usize> {
        check!(depth <= MAX_NESTING, "commands nest more than {MAX_NESTING} deep");
        commands.iter().enumerate().try_fold(depth, |deepest, (position, command)| {
            let reached = self.command(command, swapped, depth);
            Ok(deepest.max(reached.map_err(|error| error.context(format_args!("command {position}")))?))
        })
    }

    fn command(&self, command: &Command, swapped: &[&[Slice]], depth: usize) -> Result<usize> {
        let operation =
            command.operation.as_ref().ok_or_else(|| error!(InvalidArgument, "an unknown kind of command"))?;
        operation.accesses().iter().try_for_each(|access| self.access(access, swapped))?;
        let mut deepest = depth;
        let mut own_swaps = Vec::new();
        match operation {
            Operation::Launch(launch) => {
                check!((launch.kernel as usize) < self.pjx.program.kernels.len(), "no kernel {}", launch.kernel);
            }
            Operation::Copy(CopySlice { from, to }) => {
                let (from, to) = (&from.unaliased(self.aliases), &to.unaliased(self.aliases));
                check!(from.size == to.size && (from == to || !from.overlaps(to)), "a copy's slices do not match");
            }
            Operation::Transfer(Transfer { from, to, index, condition, to_host }) => {
                let (whole, part) = if *to_host { (to.size, from.size) } else { (from.size, to.size) };
                let fits = whole == part || index.is_some() && whole > 0 && whole.checked_rem(part) == Some(0);
                let overlap = from.unaliased(self.aliases).overlaps(&to.unaliased(self.aliases));
                check!(fits && !overlap, "a transfer's slices do not match");
                check!(index.is_none_or(|index| [4, 8].contains(&index.size)), "a transfer's index is no i32 or i64");
                check!(condition.is_none_or(|byte| byte.size == 1), "a transfer's condition is not one byte");
            }
            Operation::Fill(Fill { to, pattern }) => {
                let width = pattern.len() as u64;
                check!(
                    [1, 2, 4].contains(&width) && (to.size | to.offset).is_multiple_of(width),
                    "a fill's pattern does not fit"
                );
            }
            Operation::Repeat(repeat) => own_swaps = swapped_slices(&repeat.swaps, self.aliases)?,
            Operation::While(looped) => {
                check!(looped.predicate.size == 1, "a loop's predicate is not one byte");
                own_swaps = swapped_slices(&looped.swaps, self.aliases)?;
            }
            Operation::Case(Case { index, branches }) => {
                check!(
                    [1, 4].contains(&index.size) && index.offset.is_multiple_of(index.size),
                    "a case's index is not an i32 or a byte"
                );
                check!(!branches.is_empty(), "a case has no branch");
            }
            Operation::Call(call) => {
                let index = call.subplan as usize;
                check!(index < self.depths.len(), "no subplan {index} comes before this call");
                let subplan = &self.subplans[index];
                let fit = |slices: &[Slice], sizes: &[u64]| {
                    slices.len() == sizes.len() && slices.iter().zip(sizes).all(|(slice, &size)| slice.size >= size)
                };
                let fits = fit(&call.parameters, &subplan.parameter_sizes) && fit(&call.outputs, &subplan.output_sizes);
                check!(fits && call.temp.size >= subplan.temp_size, "the slices do not fit subplan {index}");
                let mut slices = call.parameters.iter().chain(&call.outputs).chain([&call.temp]);
                check!(slices.all(is_aligned), "a slice for subplan {index} is not aligned");
                deepest += 1 + self.depths[index];
                check!(deepest <= MAX_NESTING, "commands nest more than {MAX_NESTING} deep");
            }
            Operation::Matmul(matmul) => matmul.validate()?,
            Operation::Convolution(convolution) => convolution.validate()?,
            Operation::Fft(fft) => fft.validate()?,
            Operation::LinAlg(call) => call.validate()?,
            Operation::Host(host) => host.validate()?,
            Operation::CustomCall(call) => call.validate()?,
            Operation::Collective(call) => call.validate(self.pjx.program.grid())?,
        }
        for body in operation.bodies() {
            let swapped: Vec<_> = swapped.iter().copied().chain([&own_swaps[..]]).collect();
            deepest = deepest.max(self.commands(body, &swapped, depth + 1)?);
        }
        Ok(deepest)
    }

    fn access(&self, &Argument { slice, written }: &Argument, swapped: &[&[Slice]]) -> Result<()> {
        check!(plan::Space::is_valid(slice.space), "an unknown kind of allocation");
        let slice = slice.unaliased(self.aliases);
        let allocation = slice.allocation();
        let (size, writable) = match allocation {
            Allocation::Temp => (Some(self.temp), true),
            Allocation::HostTemp => (self.host_temp, true),
            Allocation::Parameter(i) => {
                (self.parameters.get(i as usize).copied(), self.donated.get(i as usize) == Some(&true))
            }
            Allocation::Output(i) => (self.outputs.get(i as usize).copied(), true),
            Allocation::Constant(blob) => (self.pjx.blob_size(blob).ok(), false),
        };
        let inside = slice.offset.checked_add(slice.size).zip(size).is_some_and(|(end, size)| end <= size);
        check!(inside, "bytes {}..{} are outside {allocation:?}", slice.offset, slice.end());
        check!(writable || !written || slice.size == 0, "{allocation:?} is read-only");
        for slices in swapped {
            let first = slices.partition_point(|other| (other.allocation(), other.end()) <= (allocation, slice.offset));
            let straddles = slices.get(first).is_some_and(|other| other.overlaps(&slice) && !other.contains(&slice));
            check!(!straddles, "a slice crosses the edge of a loop's swapped state");
        }
        Ok(())
    }
}

/// Whether the slice can stand in for an allocation, so that offsets within it keep the alignment that they show.
fn is_aligned(slice: &Slice) -> bool {
    slice.offset.is_multiple_of(MIN_ALIGNMENT)
}

fn swapped_slices(swaps: &[Swap], aliases: &HashMap<u32, u32>) -> Result<Vec<Slice>> {
    check!(swaps.iter().all(|swap| swap.current.size == swap.next.size), "swapped slices differ in size");
    check!(
        swaps.iter().all(|swap| is_aligned(&swap.current) && is_aligned(&swap.next)),
        "a swapped slice is not aligned"
    );
    let mut slices: Vec<_> = swaps
        .iter()
        .flat_map(|swap| [swap.current, swap.next].map(|slice| slice.unaliased(aliases)))
        .filter(|slice| slice.size > 0)
        .collect();
    slices.sort_by_key(|slice| (slice.allocation(), slice.offset));
    check!(slices.windows(2).all(|pair| !pair[0].overlaps(&pair[1])), "swapped slices overlap");
    Ok(slices)
}

pub(super) use check;
