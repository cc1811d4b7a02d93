//! Measures the alternative schedules of each kernel on the device, and remembers the winners.
//!
//! A kernel is timed alone and on made-up data, so the program itself, with its loops and side effects, never runs.

use std::error::Error;
use std::sync::Arc;
use std::time::{Duration, Instant};

use prost::Message;
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use xlac_codegen::{alternatives, lower};
use xlac_ir::kernel::{BufferId, Kernel, Step};
use xlac_ir::{DType, graph::Graph};
use xlac_passes::plan::{Action, Command, Home, Plan, Routine, Slot, SlotId};
use xlac_runtime::format::{ElementType, Shape};
use xlac_runtime::{Buffer, Client, ClientOptions, Device, Executable, ExecuteOptions, LoadedExecutable};

use super::code::tool_version;
use super::{KernelCode, Options, Planned};
use crate::cache::{Cache, Key};
use crate::package::package;
use crate::progress_bar::ProgressBar;
use xlac_frontend::Program;
use xlac_frontend::diagnostics::Diagnostic;
use xlac_frontend::import::{Donation, Output, Parameter, Signature};

/// In one call, so that they cost what they do in a program.
const LAUNCHES: usize = 8;
/// Large inputs are taken in turn from copies of this size in all, as a program would find them in no cache.
const COLD_BYTES: i64 = 128 << 20;
const WARM_BYTES: i64 = 4 << 20;
const ROUNDS: usize = 5;
const ROUND_TIME: Duration = Duration::from_millis(2);
/// An alternative must take at most this part of the model's time, so that noise chooses none.
const MARGIN: f64 = 0.97;

type Outcome<T> = Result<T, Box<dyn Error + Send + Sync>>;

/// Replaces the code of each of `kernels` with the fastest.
pub fn tune(
    kernels: &[&Arc<Kernel>],
    code: &mut FxHashMap<Arc<Kernel>, Arc<KernelCode>>,
    options: &Options,
    cache: Option<&Cache>,
) -> Result<(), Diagnostic> {
    let machine = options.machine;
    let client = Client::new(ClientOptions { platform: Some(options.device().platform()), ..ClientOptions::default() });
    let client = client.map_err(|why| Diagnostic::new(format!("tuning for {machine} needs such a device: {why}")))?;
    let (device, bar) = (&client.devices()[0], ProgressBar::start("tuning"));
    for (done, &kernel) in kernels.iter().enumerate() {
        bar.show(done, kernels.len());
        let key = Key::new(
            "tuned kernel",
            &(kernel, machine, options.cores, tool_version(&machine), &device.description().name),
        );
        let winner = match cache.and_then(|cache| KernelCode::decode(cache.get(&key)?).ok()) {
            Some(remembered) => Arc::new(remembered),
            None => {
                let failed = |why| Diagnostic::new(format!("cannot tune the kernel {}: {why}", kernel.label()));
                let winner = fastest(kernel, code[kernel].clone(), options, device, &key).map_err(failed)?;
                cache.inspect(|cache| cache.put(&key, &winner.encode_to_vec()));
                winner
            }
        };
        code.insert(kernel.clone(), winner);
    }
    Ok(())
}

fn fastest(
    kernel: &Arc<Kernel>,
    usual: Arc<KernelCode>,
    options: &Options,
    device: &Device,
    key: &Key,
) -> Outcome<Arc<KernelCode>> {
    let schedules = alternatives(kernel, &options.target());
    let others = schedules[1..]
        .par_iter()
        .map(|other| KernelCode::from_lir(&lower(kernel, &options.target(), other), &options.machine).map(Arc::new));
    let mut candidates = [vec![usual], others.collect::<Result<_, _>>()?].concat();
    if candidates.len() == 1 {
        return Ok(candidates.remove(0));
    }
    let (trial, inputs) = trial(kernel);
    let upload = |&id: &BufferId| Buffer::from_bytes(device, shape(kernel, id), &sample(kernel, id));
    let arguments: Vec<Buffer> = inputs.iter().map(upload).collect::<Result<_, _>>()?;
    let load = |candidate: &Arc<KernelCode>| {
        let code = [(kernel.clone(), candidate.clone())].into_iter().collect();
        Executable::new(package(std::slice::from_ref(&trial), &code, options, key))?.load(device)
    };
    let loaded: Vec<LoadedExecutable> = candidates.iter().map(load).collect::<Result<_, _>>()?;
    let times = best_times(&loaded, &Vec::from_iter(&arguments))?;
    for (schedule, time) in schedules.iter().zip(&times) {
        tracing::info!(
            "{} takes {:.1?} as {}",
            kernel.label(),
            *time / LAUNCHES as u32,
            schedule.to_string().trim_end()
        );
    }
    let is_better = |&number: &usize| times[number] < times[0].mul_f64(MARGIN);
    Ok(candidates.swap_remove((1..times.len()).filter(is_better).min_by_key(|&number| times[number]).unwrap_or(0)))
}

/// The candidates take turns, because a device's speed drifts.
fn best_times(candidates: &[LoadedExecutable], arguments: &[&Buffer]) -> Outcome<Vec<Duration>> {
    let mut best = vec![ROUND_TIME; candidates.len()];
    for round in 0..=ROUNDS {
        for (candidate, best) in candidates.iter().zip(&mut best) {
            let (start, calls) = (Instant::now(), (ROUND_TIME.div_duration_f64(*best) as u32).clamp(1, 100));
            let call = |_| candidate.execute(arguments, &ExecuteOptions::default()).map(|execution| execution.done);
            for done in (0..calls).map(call).collect::<Result<Vec<_>, _>>()? {
                done.wait()?;
            }
            let time = start.elapsed() / calls;
            *best = if round == 0 { time } else { time.min(*best) };
        }
    }
    Ok(best)
}

fn shape(kernel: &Kernel, id: BufferId) -> Shape {
    let buffer = kernel.buffers[id.index()];
    Shape::new(ElementType::U8, [buffer.elements * buffer.dtype.bytes()])
}

/// Zeros, but for the extents of an attention's mask, which keep every column.
fn sample(kernel: &Kernel, id: BufferId) -> Vec<u8> {
    let buffer = kernel.buffers[id.index()];
    if let [Step::Attention(inner)] = &kernel.steps[..]
        && inner.mask.as_ref().is_some_and(|mask| mask.extent[1..].iter().any(|extent| extent.buffer == id))
    {
        return (inner.extents[inner.column_axis()] as i32).to_le_bytes().repeat(buffer.elements as usize);
    }
    vec![0; shape(kernel, id).bytes() as usize]
}

/// A program that launches the kernel a few times, and which of the kernel's buffers each parameter is. The launches
/// write the same outputs, so they run in order.
fn trial(kernel: &Arc<Kernel>) -> (Planned, Vec<BufferId>) {
    let read = kernel.buffers.iter().filter(|buffer| !buffer.written);
    let bytes: i64 = read.map(|buffer| buffer.elements * buffer.dtype.bytes()).sum();
    let copies = if bytes < WARM_BYTES { 1 } else { (COLD_BYTES / bytes).clamp(1, LAUNCHES as i64) as usize };
    let (mut routine, mut signature, mut inputs) = (Routine::default(), Signature::default(), Vec::new());
    let mut add_slot = |dtype, elements, home| {
        routine.slots.push(Slot { dtype, elements, home });
        SlotId::new(routine.slots.len() - 1)
    };
    let workspace = add_slot(DType::U8, 0, Home::Temp);
    let mut slots: Vec<Vec<SlotId>> = Vec::new();
    for (id, buffer) in (0..).map(BufferId).zip(&kernel.buffers) {
        let mut home = || {
            if buffer.written {
                signature.outputs.push(Output { shape: shape(kernel, id), on_host: false });
                return Home::Output(signature.outputs.len() as u32 - 1);
            }
            signature.parameters.push(Parameter { shape: shape(kernel, id), donation: Donation::Kept, on_host: false });
            inputs.push(id);
            Home::Parameter(inputs.len() as u32 - 1)
        };
        let count = if buffer.written { 1 } else { copies };
        slots.push((0..count).map(|_| add_slot(buffer.dtype, buffer.elements, home())).collect());
    }
    let launch = |number: usize| {
        let arguments = slots.iter().map(|copies| copies[number % copies.len()]).collect();
        let action = Action::Launch { kernel: kernel.clone(), arguments };
        Command { action, workspace, origins: Vec::new(), reference: None }
    };
    routine.commands = (0..LAUNCHES).map(launch).collect();
    let program =
        Program { name: kernel.label(), graph: Graph::default(), signature, distribution: None, origins: Vec::new() };
    (Planned { program, plan: Plan { routines: vec![routine], ..Plan::default() }, donated: Vec::new() }, inputs)
}
