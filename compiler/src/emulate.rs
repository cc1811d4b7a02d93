//! Runs a plan's schedules on the LIR emulator, so that GPU kernels are tested without a GPU.
//!
//! This is a test oracle. Library calls are left to the reference interpreter.

use rustc_hash::FxHashMap;
use xlac_codegen::{alternatives, emulate, lower, schedule};
use xlac_frontend::Program;
use xlac_frontend::diagnostics::Diagnostics;
use xlac_ir::graph::{Node, Origin};
use xlac_ir::index::{Expr, axes_of};
use xlac_ir::interpret::{self, Externals};
use xlac_ir::scalar::Scalar;
use xlac_ir::{Literal, Target, row_major_strides};
use xlac_passes::plan::{Action, Arena, Command, Home, Operand, Plan, Repeat, Routine, SlotId, allocate, walk};

use crate::Options;
use crate::stages::Planned;
use crate::workers::on_workers;

/// What slots hold before they are written: a NaN in most float types.
const POISON: u8 = 0xFF;

/// The results of `program`, as it would be scheduled for `options.machine`. In place of tuning, launches take the
/// tuner's candidates in turn.
pub fn run(
    program: &Program,
    options: &Options,
    arguments: &[Literal],
    externals: &mut Externals,
) -> Result<Vec<Literal>, String> {
    let planned =
        on_workers(|| Ok(Planned::new(program.clone(), options))).map_err(|errors: Diagnostics| errors.to_string())?;
    let arguments: Vec<_> = arguments.iter().map(|argument| argument.data.to_vec()).collect();
    let turn = options.tune.then_some(program.graph.value_count());
    let mut machine =
        Machine { plan: &planned.plan, target: options.target(), turn, reused: FxHashMap::default(), externals };
    let outputs = machine.routine(planned.plan.routines.len() - 1, &arguments, &planned.donated)?;
    Ok(program
        .graph
        .types(&program.graph.results)
        .into_iter()
        .zip(outputs)
        .map(|(ty, data)| Literal { ty, data: data.into() })
        .collect())
}

struct Machine<'a, 'e> {
    plan: &'a Plan,
    target: Target,
    /// Which alternative schedule is next.
    turn: Option<usize>,
    reused: FxHashMap<*const Command, Vec<usize>>,
    externals: &'a mut Externals<'e>,
}

type Memory = Vec<Vec<u8>>;

impl Machine<'_, '_> {
    fn routine(&mut self, number: usize, arguments: &[Vec<u8>], donated: &[(usize, usize)]) -> Result<Memory, String> {
        let routine = &self.plan.routines[number];
        let donor = |output: u32| donated.iter().find(|pair| pair.0 == output as usize).map(|pair| pair.1);
        let contents = routine.slots.iter().map(|slot| match &slot.home {
            Home::Parameter(number) => arguments[*number as usize].clone(),
            Home::Constant(literal) => literal.data.to_vec(),
            Home::Output(number) if let Some(parameter) = donor(*number) => arguments[parameter].clone(),
            _ => vec![POISON; slot.bytes() as usize],
        });
        let mut memory = contents.collect();
        self.reused.extend(reused_memory(routine));
        self.commands(&routine.commands, &mut memory)?;
        Ok(routine
            .slots
            .iter()
            .zip(memory)
            .filter(|(slot, _)| matches!(slot.home, Home::Output(_)))
            .map(|(_, data)| data)
            .collect())
    }

    fn commands(&mut self, commands: &[Command], memory: &mut Memory) -> Result<(), String> {
        commands.iter().try_for_each(|command| {
            let reused = self.reused.get(&std::ptr::from_ref(command)).into_iter().flatten();
            reused.for_each(|&slot| memory[slot].fill(POISON));
            self.action(&command.action, memory)
        })
    }

    fn action(&mut self, action: &Action, memory: &mut Memory) -> Result<(), String> {
        let copies = |slots: &[SlotId]| -> Memory { slots.iter().map(|slot| memory[slot.index()].clone()).collect() };
        match action {
            Action::Launch { kernel, arguments } => {
                let mut buffers = copies(arguments);
                let schedule = match &mut self.turn {
                    Some(turn) => {
                        let mut all = alternatives(kernel, &self.target);
                        *turn += 1;
                        all.swap_remove(*turn % all.len())
                    }
                    None => schedule(kernel, &self.target),
                };
                let module = lower(kernel, &self.target, &schedule);
                emulate::run(&module, self.target.warp(), &mut buffers)
                    .map_err(|error| format!("{error}\nin {kernel}"))?;
                let written = arguments.iter().zip(buffers).zip(&kernel.buffers).filter(|(_, buffer)| buffer.written);
                written.for_each(|((slot, data), _)| memory[slot.index()] = data);
            }
            Action::Copy { from, to } => memory[to.index()] = memory[from.index()].clone(),
            Action::Library { op, operands, results } => {
                let node = Node {
                    op: op.clone(),
                    operands: Default::default(),
                    results: Default::default(),
                    origin: Origin(0),
                };
                let inputs = operands.iter().map(|operand| gather(operand, &memory[operand.slot.index()])).collect();
                let types: Vec<_> = results.iter().map(|result| result.ty.clone()).collect();
                for (result, value) in results.iter().zip(interpret::evaluate(&node, inputs, &types, self.externals)?) {
                    memory[result.slot.index()] = value.data.to_vec();
                }
            }
            Action::Loop { repeat, body, swaps, .. } => {
                for iteration in 0.. {
                    let goes_on = match repeat {
                        Repeat::Times(count) => iteration < *count,
                        Repeat::While { condition, predicate } => {
                            self.commands(condition, memory).map(|()| memory[predicate.index()][0] != 0)?
                        }
                    };
                    if !goes_on {
                        break;
                    }
                    self.commands(body, memory)?;
                    swaps.iter().for_each(|(current, next)| memory.swap(current.index(), next.index()));
                }
            }
            Action::Case { index, branches } => {
                let index = Scalar::from_bytes(xlac_ir::DType::U32, &memory[index.index()]).bits() as usize;
                self.commands(&branches[index.min(branches.len() - 1)], memory)?;
            }
            Action::Call { routine, parameters, outputs } => {
                let results = self.routine(*routine, &copies(parameters), &[])?;
                outputs.iter().zip(results).for_each(|(slot, data)| memory[slot.index()] = data);
            }
        }
        Ok(())
    }
}

/// For each command, the slots whose contents the arena no longer holds once it starts: those whose lifetime it begins,
/// and those that they lie on.
fn reused_memory(routine: &Routine) -> FxHashMap<*const Command, Vec<usize>> {
    let (Arena { offsets, sizes, lifetimes, .. }, commands) = (allocate(routine, |_| 0), walk(&routine.commands));
    let home = |slot: usize| &routine.slots[slot].home;
    let temporary: Vec<_> =
        (0..sizes.len()).filter(|&slot| matches!(home(slot), Home::Temp | Home::HostTemp)).collect();
    let mut reused = FxHashMap::<_, Vec<_>>::default();
    for &slot in &temporary {
        let Some((first, _)) = lifetimes[slot] else { continue };
        let overlaps = |&&other: &&usize| {
            home(other) == home(slot)
                && offsets[other] < offsets[slot] + sizes[slot]
                && offsets[slot] < offsets[other] + sizes[other]
        };
        reused.entry(std::ptr::from_ref(commands[first])).or_default().extend(temporary.iter().filter(overlaps));
    }
    reused
}

fn gather(operand: &Operand, data: &[u8]) -> Literal {
    let (ty, size) = (&operand.ty, operand.ty.dtype.bytes() as usize);
    let (dense, place) = (
        row_major_strides(&ty.dims),
        Expr::weighted_sum(axes_of(&ty.dims).into_iter().zip(operand.strides.iter().copied())),
    );
    let element = |position: i64| {
        let coordinate = |variable| {
            if let xlac_ir::index::Variable::Axis { id, extent } = variable {
                position / dense[id as usize] % extent
            } else {
                0
            }
        };
        Scalar::from_bytes(ty.dtype, &data[(operand.offset + place.evaluate(&coordinate)) as usize * size..][..size])
    };
    Literal::from_scalars(ty.clone(), (0..ty.elements()).map(element))
}
