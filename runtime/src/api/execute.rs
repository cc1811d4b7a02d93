//! One call of a loaded executable: checking its arguments, donation, and finding memory for it.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use smallvec::SmallVec;

use super::buffer::Value;
use super::device::Retained;
use super::executable::{Loaded, Output};
use super::{Buffer, Event, HostHandler, LoadedExecutable, MemoryKind};
use crate::Result;
use crate::allocator::{Contents, Memory, Writer};
use crate::collective::{InFlightCollectives, Participant};
use crate::driver::{Bindings, RunContext};
use crate::error::{ensure, error};
use crate::format::{Cost, ElementType, MIN_ALIGNMENT, Shape, Signature};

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
    /// Since the execution began.
    pub start: Duration,
    pub duration: Duration,
}

type Values = SmallVec<[Arc<Value>; 4]>;

impl LoadedExecutable {
    /// Starts the program. Arguments that an output aliases are donated, and so deleted, unless `options` keeps them.
    /// It waits only if the device is far behind with earlier calls.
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
        let index = loaded.select(arguments)?;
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
        let outputs = outputs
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
            loaded.run(index, &inputs, &results, &context, retained)
        });
        if !progress.issued.is_ready() {
            device.allow_poisoning(options.launch_id, &progress);
        }
        device.0.backlog.add(&progress.done);
        Ok(Execution { outputs, done: progress.done })
    }
}

fn accepts(parameter: &Shape, argument: &Shape) -> bool {
    // Frameworks stand an empty array in for a token.
    parameter == argument || (parameter.element() == ElementType::Token && argument.bytes() == 0)
}

fn check_arguments(signature: &Signature, arguments: &[&Buffer]) -> Result<()> {
    let (expected, given) = (signature.parameters.len(), arguments.len());
    ensure!(expected == given, InvalidArgument, "the program takes {expected} arguments, but was given {given}");
    for (position, (parameter, argument)) in signature.parameters.iter().zip(arguments).enumerate() {
        let shape = argument.shape();
        ensure!(accepts(parameter, shape), InvalidArgument, "argument {position} must be {parameter}, but is {shape}");
    }
    Ok(())
}

impl Loaded {
    fn select(&self, arguments: &[&Buffer]) -> Result<usize> {
        let specialisations = &self.executable.program().specialisations;
        if let [only] = &specialisations[..] {
            return check_arguments(&only.signature, arguments).map(|()| 0);
        }
        let signatures = || specialisations.iter().map(|specialisation| &specialisation.signature);
        signatures().position(|signature| check_arguments(signature, arguments).is_ok()).ok_or_else(|| {
            let list = |shapes: Vec<&Shape>| shapes.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
            let given = list(arguments.iter().map(|argument| argument.shape()).collect());
            let known: String =
                signatures().map(|known| format!("\n  ({})", list(known.parameters.iter().collect()))).collect();
            error!(InvalidArgument, "the program was not compiled for ({given}), only for:{known}")
        })
    }

    fn run(
        &self,
        index: usize,
        inputs: &Values,
        results: &Values,
        context: &RunContext,
        retained: &mut Retained,
    ) -> Result<()> {
        let (device, variant) = (&self.device, &self.variants[index]);
        let allocate = |kind, size, contents| device.allocator(kind).allocate(size, Writer::ComputeStream, contents);
        let duplicate = |original: &Memory, kind, contents| -> Result<Memory> {
            let copy = allocate(kind, original.size, contents)?;
            // SAFETY: the two blocks are equally large, and the first is new.
            unsafe { context.driver.enqueue_copy(copy.address, original.address, original.size) }?;
            Ok(copy)
        };

        let mut bindings = Bindings::new(inputs.len(), results.len());
        let mut aligned_copies = Vec::new();
        for (position, input) in inputs.iter().enumerate() {
            let memory = input.memory()?;
            *bindings.parameter(position) = memory.address;
            if memory.is_foreign() {
                retained.push(memory.clone());
                if !memory.address.is_multiple_of(MIN_ALIGNMENT as usize) {
                    let copy =
                        duplicate(memory, MemoryKind::Device, Contents::Other("an aligned copy of an argument"))?;
                    *bindings.parameter(position) = copy.address;
                    aligned_copies.push(copy);
                }
            }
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
                    let memory =
                        if reusable { memory.clone() } else { duplicate(memory, output.kind, contents())?.into() };
                    *bindings.parameter(parameter) = memory.address;
                    memory
                }
            };
            *bindings.output(position) = memory.address;
            result.set(memory);
        }
        let temp_bytes = self.executable.program().specialisations[index].memory.temp;
        let temp = allocate(MemoryKind::Device, temp_bytes, Contents::Other("a running program's temporaries"))?;
        *bindings.temp() = temp.address;
        // SAFETY: every allocation is bound to memory of its size, which is not reused before the plan's work is done.
        unsafe { variant.runner.run(bindings, context) }
    }
}
