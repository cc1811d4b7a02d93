//! Hands the inputs and outputs of each launch to the host, which interprets that launch's operations alone.
//!
//! The interpreter starts from what the device had, so no rounding is carried from one kernel to the next.

use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use prost::Message;
use rustc_hash::FxHashMap;
use xlac_ir::graph::{External, Graph, Op, Origin};
use xlac_ir::kernel::Kernel;
use xlac_ir::{DType, Literal, TensorType};
use xlac_passes::plan::{Action, Command, Home, Operand, Plan, ReferenceGraph, Repeat, Slot, SlotId};
use xlac_runtime::format::{self, Host, HostKind, Tensor};
use xlac_runtime::{Error, ErrorCode, HostHandler};

use super::compare::Reference;
use super::{as_bytes, literals};

/// Launch `i` sends its inputs on channel `FIRST_CHANNEL + 2 * i`, and its outputs on the next. No program uses these.
const FIRST_CHANNEL: i64 = i64::MIN;

pub struct Probes {
    launches: Vec<Launch>,
    tf32: bool,
    state: Mutex<State>,
}

struct Launch {
    name: String,
    origins: Vec<Origin>,
    graph: Graph,
}

#[derive(Default)]
struct State {
    inputs: Vec<Bytes>,
    checked: usize,
    finding: Option<Finding>,
}

/// The first launch that differed.
pub struct Finding {
    pub name: String,
    pub origins: Vec<Origin>,
    pub difference: String,
}

impl Probes {
    /// Surrounds each launch of a plan that has its reference graphs. The kernels stay as they are.
    pub fn insert(plan: &mut Plan, tf32: bool) -> Self {
        let mut numbers = FxHashMap::default();
        for kernel in plan.kernels() {
            let next = numbers.len();
            numbers.entry(kernel.clone()).or_insert(next);
        }
        let mut launches = Vec::new();
        for routine in &mut plan.routines {
            Inserter { numbers: &numbers, slots: &mut routine.slots, launches: &mut launches }
                .commands(&mut routine.commands);
        }
        Self { launches, tf32, state: Mutex::default() }
    }

    /// How many launches have agreed, if all have.
    pub fn outcome(&self) -> Result<usize, Finding> {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        state.finding.take().map_or(Ok(state.checked), Err)
    }
}

impl HostHandler for Probes {
    fn call(&self, command: &Host, operands: &[&[u8]], _: &mut [&mut [u8]]) -> xlac_runtime::Result<()> {
        let channel = command.channel.abs_diff(FIRST_CHANNEL) as usize;
        let Some(Launch { name, origins, graph }) = self.launches.get(channel / 2) else {
            return Err(Error::new(ErrorCode::Unimplemented, "a program that calls the host cannot be verified"));
        };
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        let contents = operands.iter().map(|data| Bytes::copy_from_slice(data)).collect();
        if channel.is_multiple_of(2) {
            state.inputs = contents;
            return Ok(());
        }
        let arguments = literals(graph.types(graph.parameters()), &state.inputs);
        let mut no_externals = |call: &External, _: &[Literal], _: &[TensorType]| Err(call.name.clone());
        let reference = Reference { graph, arguments: &arguments, tf32: self.tf32 };
        let difference = reference.difference(&literals(graph.types(&graph.results), &contents), &mut no_externals);
        if let Some(difference) = difference.map_err(|why| Error::new(ErrorCode::Internal, why))? {
            state.finding = Some(Finding { name: name.clone(), origins: origins.clone(), difference });
            return Err(Error::new(ErrorCode::Internal, "a kernel differs"));
        }
        state.checked += 1;
        Ok(())
    }
}

struct Inserter<'a> {
    /// As `--emit ir` numbers the kernels.
    numbers: &'a FxHashMap<Arc<Kernel>, usize>,
    slots: &'a mut Vec<Slot>,
    launches: &'a mut Vec<Launch>,
}

impl Inserter<'_> {
    fn commands(&mut self, commands: &mut Vec<Command>) {
        for mut command in std::mem::take(commands) {
            let Some((name, reference)) = self.visit(&mut command.action).zip(command.reference.take()) else {
                commands.push(command);
                continue;
            };
            let ReferenceGraph { graph, inputs, outputs } = *reference;
            let channel = FIRST_CHANNEL + 2 * self.launches.len() as i64;
            let before = self.send(channel, &inputs, graph.types(graph.parameters()));
            let after = self.send(channel + 1, &outputs, graph.types(&graph.results));
            self.launches.push(Launch { name, origins: command.origins.clone(), graph });
            commands.extend([before, command, after]);
        }
    }

    /// Probes the commands nested in `action`, and gives its name if it can be checked itself.
    fn visit(&mut self, action: &mut Action) -> Option<String> {
        match action {
            Action::Launch { kernel, .. } => {
                return Some(format!("the kernel k{} ({})", self.numbers[kernel], kernel.label()));
            }
            Action::Library { op, .. } if !matches!(op, Op::External(_) | Op::Transfer(_)) => {
                return Some(format!("the library's {}", op.name()));
            }
            Action::Loop { repeat, body, .. } => {
                if let Repeat::While { condition, .. } = repeat {
                    self.commands(condition);
                }
                self.commands(body);
            }
            Action::Case { branches, .. } => branches.iter_mut().for_each(|branch| self.commands(branch)),
            _ => {}
        }
        None
    }

    fn send(&mut self, channel: i64, slots: &[SlotId], types: Vec<TensorType>) -> Command {
        let tensors = types.iter().map(|ty| Tensor { slice: Default::default(), shape: as_bytes(ty) }).collect();
        let host = Host { kind: HostKind::Send.into(), channel, operands: tensors, results: Vec::new() };
        let payload = format::Command::from(host).encode_to_vec();
        let call = External { name: "probe".into(), payload, has_effects: true, ..External::default() };
        let operand = |(&slot, ty)| Operand { slot, ty, offset: 0, strides: Default::default() };
        let operands = slots.iter().zip(types).map(operand).collect();
        self.slots.push(Slot { dtype: DType::U8, elements: 0, home: Home::Temp });
        Command {
            action: Action::Library { op: Op::External(Arc::new(call)), operands, results: Vec::new() },
            workspace: SlotId::new(self.slots.len() - 1),
            origins: Vec::new(),
            reference: None,
        }
    }
}
