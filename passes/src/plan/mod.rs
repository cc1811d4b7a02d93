//! The plan: commands over buffers, which [`allocate`] places in one arena once their workspaces are known.
//!
//! This file is the representation. `assign` makes it from tasks, and later passes choose the form of each loop.

pub(crate) mod assign;
pub(crate) mod copies;
pub(crate) mod early_starts;
pub(crate) mod persistent_loops;
pub(crate) mod temporal_blocking;

mod allocate;
mod host_slots;
mod outline;
mod overlap;
mod parallel;
mod print;
mod reference;
mod verify;

use std::sync::Arc;

pub use allocate::{Arena, allocate};
pub use reference::ReferenceGraph;
pub use verify::verify;
use xlac_ir::graph::{Op, Origin};
use xlac_ir::kernel::Kernel;
use xlac_ir::{DType, Dims, Literal, TensorType, id_type};

use crate::call_sites::CallSites;
use crate::remarks::Remark;

id_type!(SlotId, "@");

#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// A routine calls only earlier ones, and the last is the program.
    pub routines: Vec<Routine>,
    pub remarks: Vec<Remark>,
    pub call_sites: CallSites,
}

#[derive(Clone, Debug, Default)]
pub struct Routine {
    pub slots: Vec<Slot>,
    pub commands: Vec<Command>,
}

/// A buffer, which may hold several values in turn.
#[derive(Clone, Debug)]
pub struct Slot {
    pub dtype: DType,
    pub elements: i64,
    pub home: Home,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Home {
    Parameter(u32),
    /// Also holds, at the start, the parameter that is donated to it.
    Output(u32),
    Constant(Literal),
    Temp,
    /// In the host's pinned memory. Only the program's own routine has such slots.
    HostTemp,
}

#[derive(Clone, Debug)]
pub struct Command {
    pub action: Action,
    /// Memory for the command's own use, whose size [`allocate`] asks for.
    pub workspace: SlotId,
    pub origins: Vec<Origin>,
    pub reference: Option<Box<ReferenceGraph>>,
}

#[derive(Clone, Debug)]
pub enum Action {
    Launch {
        kernel: Arc<Kernel>,
        arguments: Vec<SlotId>,
    },
    Copy {
        from: SlotId,
        to: SlotId,
    },
    /// A dot or convolution for a library, an external call, a collective or a transfer.
    Library {
        op: Op,
        operands: Vec<Operand>,
        results: Vec<Operand>,
    },
    /// The slots of each `(current, next)` pair change places after every iteration.
    Loop {
        repeat: Repeat,
        body: Vec<Command>,
        swaps: Vec<(SlotId, SlotId)>,
        /// The slots that carry values from one iteration to the next, and out of the loop.
        state: Vec<SlotId>,
    },
    Case {
        index: SlotId,
        branches: Vec<Vec<Command>>,
    },
    /// The callee's arena is the command's workspace.
    Call {
        routine: usize,
        parameters: Vec<SlotId>,
        outputs: Vec<SlotId>,
    },
}

#[derive(Clone, Debug)]
pub enum Repeat {
    Times(i64),
    While { condition: Vec<Command>, predicate: SlotId },
}

/// A tensor within a slot. The offset and strides count elements.
#[derive(Clone, Debug)]
pub struct Operand {
    pub slot: SlotId,
    pub ty: TensorType,
    pub offset: i64,
    pub strides: Dims,
}

impl Command {
    /// A command whose workspace is a new slot.
    pub fn new(action: Action, origins: Vec<Origin>, slots: &mut Vec<Slot>) -> Self {
        let workspace = Slot::temporary(DType::U8, 0).add_to(slots);
        Self { action, workspace, origins, reference: None }
    }
}

impl Slot {
    pub fn temporary(dtype: DType, elements: i64) -> Self {
        Self { dtype, elements, home: Home::Temp }
    }

    pub fn add_to(self, slots: &mut Vec<Slot>) -> SlotId {
        slots.push(self);
        SlotId::new(slots.len() - 1)
    }

    pub fn bytes(&self) -> i64 {
        self.elements * self.dtype.bytes()
    }
}

impl Action {
    /// The command lists nested directly in this one.
    pub fn bodies(&self) -> Vec<&[Command]> {
        match self {
            Self::Loop { repeat: Repeat::While { condition, .. }, body, .. } => vec![condition, body],
            Self::Loop { body, .. } => vec![body],
            Self::Case { branches, .. } => branches.iter().map(Vec::as_slice).collect(),
            _ => Vec::new(),
        }
    }

    pub fn bodies_mut(&mut self) -> Vec<&mut Vec<Command>> {
        match self {
            Self::Loop { repeat: Repeat::While { condition, .. }, body, .. } => vec![condition, body],
            Self::Loop { body, .. } => vec![body],
            Self::Case { branches, .. } => branches.iter_mut().collect(),
            _ => Vec::new(),
        }
    }

    /// The slots that the action itself touches, apart from those of nested commands.
    pub fn slots(&self) -> Vec<SlotId> {
        match self {
            Self::Launch { arguments, .. } => arguments.clone(),
            Self::Copy { from, to } => vec![*from, *to],
            Self::Library { operands, results, .. } => {
                operands.iter().chain(results).map(|operand| operand.slot).collect()
            }
            Self::Loop { repeat, swaps, .. } => {
                let predicate = if let Repeat::While { predicate, .. } = repeat { Some(*predicate) } else { None };
                swaps.iter().flat_map(|&(current, next)| [current, next]).chain(predicate).collect()
            }
            Self::Case { index, .. } => vec![*index],
            Self::Call { parameters, outputs, .. } => [&parameters[..], outputs].concat(),
        }
    }

    /// Those of [`Self::slots`] that the action writes.
    pub fn written(&self) -> Vec<SlotId> {
        match self {
            Self::Launch { kernel, arguments } => arguments
                .iter()
                .zip(&kernel.buffers)
                .filter(|(_, buffer)| buffer.written)
                .map(|(&slot, _)| slot)
                .collect(),
            Self::Copy { to, .. } => vec![*to],
            Self::Library { results, .. } => results.iter().map(|result| result.slot).collect(),
            Self::Call { outputs, .. } => outputs.clone(),
            Self::Loop { .. } | Self::Case { .. } => Vec::new(),
        }
    }
}

/// Every command, each before those nested in it.
pub fn walk(commands: &[Command]) -> Vec<&Command> {
    let (mut found, mut pending) = (Vec::new(), Vec::from_iter(commands.iter().rev()));
    while let Some(command) = pending.pop() {
        found.push(command);
        pending.extend(command.action.bodies().into_iter().flatten().rev());
    }
    found
}

impl Routine {
    /// Replaces each loop by the commands that `rewrite` gives for it, inner loops first.
    fn rewrite_loops(&mut self, mut rewrite: impl FnMut(Command, &mut Vec<Slot>) -> Vec<Command>) {
        fn visit(commands: &mut Vec<Command>, rewrite: &mut dyn FnMut(Command) -> Vec<Command>) {
            for mut command in std::mem::take(commands) {
                command.action.bodies_mut().into_iter().for_each(|body| visit(body, rewrite));
                match command.action {
                    Action::Loop { .. } => commands.extend(rewrite(command)),
                    _ => commands.push(command),
                }
            }
        }
        visit(&mut self.commands, &mut |command| rewrite(command, &mut self.slots));
    }
}

impl Plan {
    /// The kernel of each launch, in order and with repeats.
    pub fn kernels(&self) -> impl Iterator<Item = &Arc<Kernel>> {
        let commands = self.routines.iter().flat_map(|routine| walk(&routine.commands));
        commands
            .filter_map(|command| if let Action::Launch { kernel, .. } = &command.action { Some(kernel) } else { None })
    }
}
