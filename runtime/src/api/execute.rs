//! One call of a loaded executable: checking its arguments, donation, and finding memory for it.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use smallvec::SmallVec;

use super::buffer::Value;
use super::device::Retained;
use super::executable::{Loaded, Output};
use super::{Buffer, Event, HostHandler, LoadedExecutable, MemoryKind, Selection};
use crate::Result;
use crate::allocator::{Contents, Memory, Writer};
use crate::collective::{InFlightCollectives, Participant};
use crate::driver::{Bindings, RunContext};
use crate::error::ensure;
use crate::format::{Cost, ElementType, MIN_ALIGNMENT};

#[derive(Clone, Default)]
pub struct ExecuteOptions {
    /// Arguments that are not donated, although an output aliases them.
    pub keep: Vec<usize>,
    /// Names the execution for [`Device::poison`](super::Device::poison).
    pub launch_id: i32,
    pub host: Option<Arc<dyn HostHandler>>,
    /// Passed on to custom calls.
    pub context: Option<Arc<dyn Any + Send + Sync>>,
    /// Receives the time of each command. The commands then run one at a time.
    pub profile: Option<Profile>,
}

pub struct Execution {
    pub outputs: Vec<Buffer>,
    /// A failure on the device, or a lack of memory, arrives here and on every output but tokens.
    pub done: Event,
    /// The place in the program of the specialisation that runs.
    pub specialisation: usize,
}

#[derive(Clone, Default)]
pub struct Profile(pub(crate) Arc<Mutex<Vec<Span>>>);

impl Profile {
    /// The commands run so far, in order.
    pub fn take(&self) -> Vec<Span> {
        std::mem::take(&mut self.0.lock())
    }
}

#[derive(Clone, Debug)]
pub struct Span {
    pub label: Arc<str>,
    pub cost: Cost,
    /// An index into the sources of the specialisation that ran.
    pub source: Option<u32>,
    /// Since the execution began.
    pub start: Duration,
    pub duration: Duration,
}

type Values = SmallVec<[Arc<Value>; 4]>;

impl LoadedExecutable {
    /// Starts the program. Arguments that an output aliases are donated, and so deleted, unless `options` keeps them.
    /// It waits only if the device is far behind with earlier calls, or if the shape of an output depends on data.
    pub fn execute(&self, arguments: &[&Buffer], options: &ExecuteOptions) -> Result<Execution> {
        self.device().wait_for_room();
        self.submit(arguments, options, None, |_| {})
    }

    /// Checks the arguments, and gives what completes once they are issued.
    pub(super) fn accept(&self, arguments: &[&Buffer]) -> Result<Event> {
        self.0.select(arguments)?;
        Ok(Event::all(self.inputs(arguments)?.iter().map(|input| &input.progress.issued)))
    }

    #[inline]
    fn inputs(&self, arguments: &[&Buffer]) -> Result<Values> {
        let mut inputs = Values::with_capacity(arguments.len());
        for (position, argument) in arguments.iter().enumerate() {
            ensure!(argument.device() == self.device(), InvalidArgument, "argument {position} is on another device");
            inputs.push(argument.value().map_err(|error| error.context(format_args!("argument {position}")))?);
        }
        Ok(inputs)
    }

    /// With a participant, the program starts when its launch does. `follow` gets the event of its being issued.
    #[inline]
    pub(super) fn submit(
        &self,
        arguments: &[&Buffer],
        options: &ExecuteOptions,
        participant: Option<Participant>,
        follow: impl FnOnce(&Event),
    ) -> Result<Execution> {
        let (loaded, device) = (self.0.clone(), self.device());
        let mut selection = self.0.select(arguments)?;
        let (index, variables) = (selection.index, std::mem::take(&mut selection.variables));
        let is_dynamic = selection.specialisation.dynamic.is_some();
        let (variant, inputs) = (&loaded.variants[index], self.inputs(arguments)?);
        let aliased = variant.outputs.iter().filter_map(|output| output.aliased_parameter);
        aliased
            .filter(|parameter| !options.keep.contains(parameter))
            .for_each(|parameter| arguments[parameter].delete());

        let progress = device.new_progress();
        let result = |output: &Output| match output.shape.element == ElementType::Token as i32 {
            true => Value::token(&progress),
            false => Value::pending(progress.clone()),
        };
        let results: Values = variant.outputs.iter().map(result).collect();
        let outputs = variant.outputs.iter().zip(&results);
        let mut outputs: Vec<_> = outputs
            .map(|(output, value)| Buffer::new(device, output.kind, output.shape.clone(), value.clone()))
            .collect();

        let issued = match &participant {
            Some(participant) => participant.launch.start.clone(),
            None => Event::all(inputs.iter().map(|input| &input.progress.issued)),
        };
        follow(&progress.issued);
        let quick = variant.runner.is_quick();
        let ExecuteOptions { host, context, profile, .. } = options;
        let (host, context, profile) = (host.clone(), context.clone(), profile.clone());
        device.submit(issued, quick, progress.clone(), move |device, retained| {
            let (driver, allocator) = (&*device.0.driver, device.allocator(MemoryKind::Device));
            let collectives =
                participant.map(|participant| InFlightCollectives::new(participant, driver, allocator)).transpose()?;
            let context = RunContext {
                driver,
                allocator,
                collectives: collectives.as_deref(),
                custom_calls: &device.0.custom_calls,
                host: host.as_deref(),
                user: context.as_deref(),
                profile: profile.as_ref(),
            };
            if !device.0.is_host {
                retained.push(loaded.clone());
            }
            loaded.run(index, &variables, &inputs, &results, &context, retained)
        });
        if !progress.issued.is_ready() {
            device.allow_poisoning(options.launch_id, &progress);
        }
        device.0.backlog.add(&progress.done);
        if let Some(computed) = outputs.pop_if(|_| is_dynamic) {
            let computed = if computed.shape().bytes() == 0 { Vec::new() } else { computed.to_vec()? };
            let computed = Vec::from_iter(computed.as_chunks().0.iter().map(|&size| i64::from_le_bytes(size)));
            for (output, shape) in outputs.iter_mut().zip(selection.shapes_with(&computed)?) {
                *output = Buffer::new(device, output.memory_kind(), shape.into(), output.take_value()?);
            }
        }
        Ok(Execution { outputs, done: progress.done, specialisation: index })
    }
}

impl Loaded {
    fn select(&self, arguments: &[&Buffer]) -> Result<Selection<'_>> {
        let shapes: SmallVec<[_; 8]> = arguments.iter().map(|argument| argument.shape()).collect();
        self.executable.select(&shapes, |position| arguments[position].to_vec())
    }

    fn run(
        &self,
        index: usize,
        variables: &[i64],
        inputs: &Values,
        results: &Values,
        context: &RunContext,
        retained: &mut Retained,
    ) -> Result<()> {
        let (device, variant) = (&self.device, &self.variants[index]);
        let allocate = |kind, size, contents| device.allocator(kind).allocate(size, Writer::ComputeStream, contents);
        let specialisation = &self.executable.program().specialisations[index];
        // An argument of a dynamic size may be smaller than its parameter, and its memory may be smaller or larger.
        let capacity = |parameter: usize| specialisation.signature.parameters[parameter].bytes();
        let duplicate = |original: &Memory, size: u64, kind, contents| -> Result<Memory> {
            let copy = allocate(kind, size, contents)?;
            // SAFETY: both blocks have this many bytes, and the first is new.
            unsafe { context.driver.enqueue_copy(copy.address, original.address, original.size.min(size)) }?;
            Ok(copy)
        };

        let is_dynamic = specialisation.dynamic.is_some();
        let mut bindings = Bindings::new(inputs.len() + usize::from(is_dynamic), results.len());
        let mut copies = Vec::new();
        for (position, input) in inputs.iter().enumerate() {
            let memory = input.memory()?;
            *bindings.parameter(position) = memory.address;
            if memory.is_foreign() {
                retained.push(memory.clone());
            }
            let is_unaligned = memory.is_foreign() && !memory.address.is_multiple_of(MIN_ALIGNMENT as usize);
            if is_unaligned || is_dynamic && memory.size < capacity(position) {
                let contents = Contents::Other("a copy of an argument");
                copies.push(duplicate(memory, capacity(position), MemoryKind::Device, contents)?);
                *bindings.parameter(position) = copies[copies.len() - 1].address;
            }
        }
        if !variables.is_empty() {
            let bytes = bytemuck::cast_slice(variables);
            let sizes = allocate(MemoryKind::Device, bytes.len() as u64, Contents::Other("dynamic sizes"))?;
            // SAFETY: the memory is new, and as large as `bytes`.
            unsafe { context.driver.enqueue_upload(sizes.address, bytes) }?;
            *bindings.parameter(inputs.len()) = sizes.address;
            copies.push(sizes);
        }
        for (position, (output, result)) in variant.outputs.iter().zip(results).enumerate() {
            let contents = || Contents::Array(output.shape.clone());
            let memory = match output.aliased_parameter {
                None => allocate(output.kind, output.size, contents())?.into(),
                Some(parameter) => {
                    // A kept argument, one that is passed twice, and one that other work still reads all have other holders.
                    let (input, memory) = (&inputs[parameter], inputs[parameter].memory()?);
                    let unshared = Arc::strong_count(input) == 1 && Arc::strong_count(memory) == 1;
                    std::sync::atomic::fence(std::sync::atomic::Ordering::Acquire);
                    let reusable = unshared && memory.belongs_to(device.allocator(output.kind));
                    let memory = match reusable && memory.size >= output.size {
                        true => memory.clone(),
                        false => duplicate(memory, output.size, output.kind, contents())?.into(),
                    };
                    *bindings.parameter(parameter) = memory.address;
                    memory
                }
            };
            *bindings.output(position) = memory.address;
            result.set(memory);
        }
        let temp_bytes = specialisation.memory.temp;
        let temp = allocate(MemoryKind::Device, temp_bytes, Contents::Other("a running program's temporaries"))?;
        *bindings.temp() = temp.address;
        if let bytes @ 1.. = specialisation.memory.host_temp {
            let offloaded = allocate(MemoryKind::PinnedHost, bytes, Contents::Other("a running program's offloads"))?;
            *bindings.host_temp() = offloaded.address;
            copies.push(offloaded);
        }
        // SAFETY: every allocation is bound to memory of its size, which is not reused before the plan's work is done.
        unsafe { variant.runner.run(bindings, context) }
    }
}
