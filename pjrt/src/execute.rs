//! `PJRT_LoadedExecutable`, and the path of every call.

use std::any::Any;
use std::sync::Arc;

use parking_lot::RwLock;
use prost::Message;
use smallvec::SmallVec;
use xlac_runtime::format::Platform;
use xlac_runtime::{self as runtime, Event, Result};

use crate::abi::{Header, Ptr, Serialized, Span};
use crate::buffer::Buffer;
use crate::client::Client;
use crate::device::Device;
use crate::error::{ensure, error};
use crate::executable::Executable;
use crate::extensions::{ffi, profiler};
use crate::host_callbacks::{HostCallbacks, RecvCallback, SendCallback};

pub struct Loaded {
    pub executable: Arc<Executable>,
    /// Those of its devices that are in this process, and the replica and the partition of each.
    devices: Vec<Arc<Device>>,
    device_list: Vec<Ptr<Device>>,
    logical_ids: Vec<[i32; 2]>,
    /// `None` once deleted.
    instances: RwLock<Option<Instances>>,
}

struct Instances {
    assigned: runtime::MultiDeviceExecutable,
    /// On other devices that it was asked to run on.
    others: Vec<runtime::LoadedExecutable>,
}

type Arguments<'a> = SmallVec<[&'a runtime::Buffer; 16]>;

/// The start of `PJRT_ExecuteOptions`. The callbacks have a list for each device.
#[repr(C)]
pub struct Options<'a> {
    header: Header,
    send: Ptr<Ptr<SendCallback>>,
    recv: Ptr<Ptr<RecvCallback>>,
    send_count: usize,
    recv_count: usize,
    launch_id: i32,
    not_donated: Span<i64>,
    context: Option<&'a ffi::Context>,
}

/// The list of one device, among the caller's `lists`.
///
/// # Safety
/// Unless `len` is 0 or `lists` is null, there is such a list, of `len` items that outlive the call.
unsafe fn list_of<'a, T>(device: usize, lists: Ptr<Ptr<T>>, len: usize) -> &'a [T] {
    // SAFETY: the caller's promise.
    unsafe { Span { data: if len == 0 || lists.0.is_null() { Ptr::NULL } else { *lists.0.add(device) }, len }.get() }
}

impl Options<'_> {
    /// For the device at this place among those of the call.
    fn to_runtime(&self, place: usize, executable: &Executable) -> runtime::ExecuteOptions {
        let mut options = runtime::ExecuteOptions { launch_id: self.launch_id, ..Default::default() };
        // SAFETY: the options' arrays live as long as they do.
        options.keep.extend(unsafe { self.not_donated.get() }.iter().map(|&index| index as usize));
        options.profile = (executable.runs.is_some() || profiler::is_recording()).then(Default::default);
        options.context = self.context.map(|context| Arc::new(context.user_data()) as Arc<dyn Any + Send + Sync>);
        if self.send_count + self.recv_count > 0 {
            // SAFETY: as above.
            let (send, recv) =
                unsafe { (list_of(place, self.send, self.send_count), list_of(place, self.recv, self.recv_count)) };
            options.host = Some(Arc::new(HostCallbacks { send: send.into(), recv: recv.into() }));
        }
        options
    }
}

impl Loaded {
    pub fn new(client: &Client, executable: Arc<Executable>) -> Result<Box<Self>> {
        ffi::register_handlers_with(&client.runtime);
        let assigned = client.runtime.load(&executable.runtime, &executable.assignment.devices(executable.grid())?)?;
        let (members, partitions) = (assigned.members().iter(), executable.grid().partitions as i32);
        let devices: Vec<_> = members.clone().map(|(_, loaded)| client.devices[loaded.device().id()].clone()).collect();
        Ok(Box::new(Self {
            executable,
            device_list: devices.iter().map(|device| Ptr(Arc::as_ptr(device))).collect(),
            devices,
            logical_ids: members.map(|&(number, _)| [number as i32 / partitions, number as i32 % partitions]).collect(),
            instances: RwLock::new(Some(Instances { assigned, others: Vec::new() })),
        }))
    }

    pub fn executable(&self) -> Arc<Executable> {
        self.executable.clone()
    }

    pub fn fingerprint(&self) -> &str {
        self.executable.fingerprint()
    }

    pub fn devices(&self) -> &[Ptr<Device>] {
        &self.device_list
    }

    pub fn logical_ids(&self) -> &[[i32; 2]] {
        &self.logical_ids
    }

    pub fn assignment(&self) -> Serialized {
        Serialized(self.executable.assignment.encode_to_vec())
    }

    pub fn delete(&self) {
        *self.instances.write() = None;
    }

    pub fn is_deleted(&self) -> bool {
        self.instances.read().is_none()
    }

    /// The program on one device, for a call there alone.
    fn instance(&self, device: &runtime::Device) -> Result<runtime::LoadedExecutable> {
        {
            let instances = self.instances.read();
            let Instances { assigned, others } = instances.as_ref().ok_or_else(deleted)?;
            ensure!(
                !assigned.communicates(),
                Unimplemented,
                "a program with collectives starts on all its devices at once"
            );
            let mut all = assigned.members().iter().map(|(_, instance)| instance).chain(others);
            if let Some(instance) = all.find(|instance| instance.device() == device) {
                return Ok(instance.clone());
            }
        }
        let instance = self.executable.runtime.load(device)?;
        self.instances.write().as_mut().ok_or_else(deleted)?.others.push(instance.clone());
        Ok(instance)
    }

    /// A donated buffer is overwritten, so it can be no other argument of the call.
    fn check_donations(&self, arguments: &[Option<&Buffer>], options: &Options) -> Result<()> {
        // SAFETY: the options' arrays live as long as they do.
        let kept = unsafe { options.not_donated.get() };
        let address = |position: usize| Some(std::ptr::from_ref((*arguments.get(position)?)?));
        let positions = self.executable.runtime.main().signature.aliases.iter().map(|alias| alias.parameter as usize);
        let mut donated: SmallVec<[(*const Buffer, usize); 8]> = positions
            .filter(|&position| !kept.iter().any(|&index| index as usize == position))
            .filter_map(|position| Some((address(position)?, position)))
            .collect();
        donated.sort_unstable();
        for position in 0..arguments.len() {
            if let Ok(place) = donated.binary_search_by_key(&address(position), |&(buffer, _)| Some(buffer))
                && let (_, donor) = donated[place]
            {
                ensure!(
                    donor == position,
                    InvalidArgument,
                    "cannot pass the same buffer twice if it is donated: argument {position} is donated as {donor}"
                );
            }
        }
        Ok(())
    }

    pub fn execute(
        &self,
        options: &Options,
        (argument_lists, device_count, argument_count): (Ptr<Ptr<Option<&Buffer>>>, usize, usize),
        output_lists: Ptr<Ptr<Box<Buffer>>>,
        done: Ptr<Box<Event>>,
        other_device: Option<&Device>,
    ) -> Result<()> {
        let other_device = other_device.map(|device| [device.memories[0].device()]);
        let devices = other_device.as_ref().map_or(&self.devices[..], |device| device);
        let (needed, output_count) = (devices.len(), self.executable.output_count());
        ensure!(
            device_count == needed,
            InvalidArgument,
            "the executable runs on {needed} of this process's devices, not on {device_count}"
        );
        // SAFETY: the caller has a list of outputs for each device.
        let output_list = |place| unsafe { *output_lists.0.add(place) }.to::<Box<Buffer>>();
        let has_lists = || !output_lists.0.is_null() && (0..needed).all(|place| !output_list(place).is_null());
        ensure!(output_count == 0 || has_lists(), InvalidArgument, "no output list");
        let arguments = |place| -> Result<Arguments> {
            // SAFETY: the caller has a list of `argument_count` buffers for each device.
            let given = unsafe { list_of(place, argument_lists, argument_count) };
            self.check_donations(given, options)?;
            let mut arguments = Arguments::with_capacity(given.len());
            for buffer in given {
                arguments.push(&buffer.ok_or_else(|| error!(InvalidArgument, "an argument is null"))?.runtime);
            }
            Ok(arguments)
        };
        let deliver = |place: usize, execution: runtime::Execution, options: &runtime::ExecuteOptions| {
            if let Some(profile) = &options.profile {
                match &self.executable.runs {
                    Some(runs) => runs.lock().push(profile.clone()),
                    None => profiler::record(&self.executable.runtime, &devices[place].runtime, profile, &execution),
                }
            }
            for (index, output) in execution.outputs.into_iter().take(output_count).enumerate() {
                // SAFETY: the caller's list has room for every output.
                unsafe { output_list(place).add(index).write(Buffer::new(output, devices[place].clone())) };
            }
            if !done.0.is_null() {
                // SAFETY: the caller has room for an event for each device.
                unsafe { done.to::<Box<Event>>().add(place).write(Box::new(execution.done)) };
            }
        };

        if other_device.is_some() || needed == 1 && self.executable.grid().devices() == 1 {
            let options = options.to_runtime(0, &self.executable);
            deliver(0, self.instance(&devices[0].runtime)?.execute(&arguments(0)?, &options)?, &options);
            return Ok(());
        }
        let calls = (0..needed).map(|place| Ok((arguments(place)?, options.to_runtime(place, &self.executable))));
        let mut calls = calls.collect::<Result<Vec<_>>>()?;
        let assigned = self.instances.read().as_ref().ok_or_else(deleted)?.assigned.clone();
        if assigned.communicates() && devices[0].description.model.target.platform() != Platform::Cpu {
            // Timing waits for the card, which could wait for a peer that this thread has yet to start.
            calls.iter_mut().for_each(|(_, options)| options.profile = None);
        }
        let executions =
            assigned.execute(&Vec::from_iter(calls.iter().map(|(arguments, options)| (&arguments[..], options))))?;
        executions.into_iter().enumerate().for_each(|(place, execution)| deliver(place, execution, &calls[place].1));
        Ok(())
    }
}

fn deleted() -> runtime::Error {
    error!(FailedPrecondition, "the executable was deleted")
}
