//! A program that is loaded on all of its devices in this process, and called on them at once.

use std::sync::Arc;

use super::{Buffer, Client, Event, Executable, ExecuteOptions, Execution, LoadedExecutable};
use crate::Result;
use crate::collective::{Launch, Participant};
use crate::error::{ensure, error};
use crate::format::{Operation, Specialisation};

#[derive(Clone)]
pub struct MultiDeviceExecutable {
    client: Client,
    assignment: Arc<[usize]>,
    /// This process's part: each one's number among the program's devices, and the program there.
    members: Vec<(usize, LoadedExecutable)>,
    communicates: bool,
}

impl Client {
    /// Loads a program on the devices with these ids, which are listed by replica and then by partition.
    /// Every process that has one of them must do the same, and make the same calls in the same order.
    pub fn load(&self, executable: &Executable, assignment: &[usize]) -> Result<MultiDeviceExecutable> {
        let (needed, given) = (executable.program().grid().devices() as usize, assignment.len());
        ensure!(needed == given, InvalidArgument, "the program runs on {needed} devices, and was given {given}");
        let (mut members, mut taken) = (Vec::new(), vec![false; self.all_devices().len()]);
        for (number, &id) in assignment.iter().enumerate() {
            let missing = || error!(InvalidArgument, "there is no device {id}: there are {}", taken.len());
            let device = self.all_devices().get(id).ok_or_else(missing)?;
            ensure!(!std::mem::replace(&mut taken[id], true), InvalidArgument, "device {id} is assigned twice");
            if device.process() == self.process() {
                members.push((number, executable.load(device)?));
            }
        }
        let mut operations = executable.program().specialisations.iter().flat_map(Specialisation::operations);
        let communicates = operations.any(|operation| matches!(operation, Operation::Collective(_)));
        Ok(MultiDeviceExecutable { client: self.clone(), assignment: assignment.into(), members, communicates })
    }
}

impl MultiDeviceExecutable {
    /// The devices of this process: each one's number among the program's, and the program there.
    pub fn members(&self) -> &[(usize, LoadedExecutable)] {
        &self.members
    }

    /// Whether the program has collectives, and so cannot be called on one device at a time.
    pub fn communicates(&self) -> bool {
        self.communicates
    }

    /// Starts the program with the arguments and options of each of the [members](Self::members).
    pub fn execute(&self, calls: &[(&[&Buffer], &ExecuteOptions)]) -> Result<Vec<Execution>> {
        let (needed, given) = (self.members.len(), calls.len());
        ensure!(needed == given, InvalidArgument, "the program runs on {needed} devices here, not on {given}");
        let calls = || self.members.iter().zip(calls);
        let inputs = calls().map(|((_, loaded), (arguments, _))| loaded.accept(arguments));
        let mut awaited = inputs.collect::<Result<Vec<_>>>()?;
        let Some((_, first)) = self.members.first().filter(|_| self.communicates) else {
            return calls().map(|((_, loaded), (arguments, options))| loaded.execute(arguments, options)).collect();
        };

        self.members.iter().for_each(|(_, loaded)| loaded.device().wait_for_room());

        // A device that waits in a collective does nothing else. So none starts before all can, and every device takes
        // its launches in the order of the calls.
        let (start, issued) = (Event::pending(), Event::pending());
        let launch = {
            let mut latest = self.client.latest_launches.lock();
            let earlier =
                self.members.iter().filter_map(|(_, loaded)| latest.insert(loaded.device().id(), issued.clone()));
            awaited.extend(earlier);
            Arc::new(Launch::new(
                &self.client.world,
                &self.assignment,
                &first.executable().program().name,
                start.clone(),
            ))
        };
        let (mut executions, mut progress) = (Vec::new(), Vec::new());
        let submitted: Result<()> = calls().try_for_each(|(&(number, ref loaded), (arguments, options))| {
            let (participant, launch) = (Participant { launch: launch.clone(), number }, launch.clone());
            executions.push(loaded.submit(arguments, options, Some(participant), |issued| {
                issued.on_ready(move |outcome| outcome.unwrap_or_else(|error| launch.fail(&error)));
                progress.push(issued.clone());
            })?);
            Ok(())
        });
        awaited.push(submitted.clone().into());
        let all_ready = Event::all(&awaited);
        progress.push(all_ready.clone());
        Event::all(&progress).on_ready(move |_| issued.complete(Ok(())));
        all_ready.forward_to(start);
        submitted.map(|()| executions)
    }
}
