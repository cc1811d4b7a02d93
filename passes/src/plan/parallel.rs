//! Makes one kernel of the routine of a parallel region's body, and decides which of its buffers are on the chip.

use std::sync::Arc;

use rustc_hash::FxHashSet;
use xlac_ir::graph::{Parallel, Value};
use xlac_ir::kernel::{self, BufferId, Kernel, Step, Storage};
use xlac_ir::{DType, Target};

use super::allocate::{Arena, pack};
use super::outline::Outliner;
use super::{Action, Command, Home, Routine, Slot, SlotId, walk};

/// Enough for a vector.
const ALIGNMENT: i64 = 16;

/// A parallel region, with the slots of its operands and results in the routine around it.
pub struct Call<'a> {
    pub region: &'a Parallel,
    pub operands: &'a [SlotId],
    pub results: &'a [SlotId],
    /// Pairs of a result and the parameter that it holds at the start.
    pub aliases: &'a [(usize, usize)],
}

/// An instance's part of a tensor: runs of `length` elements, each `pitch` after the one before.
#[derive(Clone, Copy)]
struct Runs {
    length: i64,
    pitch: i64,
}

impl Call<'_> {
    /// `slots` are those of the routine around it.
    pub fn launch(&self, mut body: Routine, slots: &mut Vec<Slot>, target: &Target) -> Action {
        let instances = self.region.instances;
        copy_instead_of_swapping(&mut body.commands, &mut body.slots);
        self.stage(&mut body, target.on_chip_bytes(instances, i64::MAX) / 2);
        let (on_chip, spilled) = place(&body, instances, target);

        let mut outliner = Outliner::new(&body.slots);
        let steps = outliner.steps(&body.commands).expect("a parallel region has only nests, loops and branches");
        let (mut kernel, inner_slots) = outliner.finish(steps);
        let spill = Slot::temporary(DType::U8, instances * spilled.bytes).add_to(slots);
        let mut outer_slot = |inner: &Slot| match inner.home {
            Home::Parameter(number) => self.operands.get((number as usize).wrapping_sub(1)).copied(),
            Home::Output(number) => Some(self.results[number as usize]),
            Home::Constant(_) => Some(inner.clone().add_to(slots)),
            Home::Temp | Home::HostTemp => Some(spill),
        };
        let outer_slots: Vec<_> = inner_slots.iter().map(|slot| outer_slot(&body.slots[slot.index()])).collect();

        let (mut outliner, mut storage) = (Outliner::new(slots), Vec::new());
        for (id, (inner, outer)) in inner_slots.iter().zip(outer_slots).enumerate() {
            let (Slot { dtype, home, .. }, written) = (&body.slots[inner.index()], kernel.buffers[id].written);
            let start = |arena: &Arena| arena.offsets[inner.index()] / dtype.bytes();
            storage.push(match (home, outer) {
                (_, None) => Storage::Instance,
                (Home::Temp, _) if spilled.sizes[inner.index()] == 0 => Storage::OnChip { start: start(&on_chip) },
                (Home::Temp, _) => {
                    let (buffer, step) = (outliner.buffer(spill, true), spilled.bytes / dtype.bytes());
                    Storage::Outer { buffer, start: start(&spilled), step }
                }
                (_, Some(outer)) => {
                    let runs = self.runs(home);
                    runs.into_iter().for_each(|runs| spread(&mut kernel, BufferId::new(id), runs));
                    Storage::Outer {
                        buffer: outliner.buffer(outer, written),
                        start: 0,
                        step: runs.map_or(0, |runs| runs.length),
                    }
                }
            });
        }
        let region = kernel::Parallel { instances, body: kernel, storage, on_chip_bytes: on_chip.bytes };
        outliner.launch(vec![Step::Parallel(Arc::new(region))])
    }

    /// Nothing if each instance has all of the slot.
    fn runs(&self, home: &Home) -> Option<Runs> {
        let Parallel { instances, body, operand_dims, result_dims } = self.region;
        let (value, dim): (Value, _) = match *home {
            Home::Parameter(number @ 1..) => (body.parameters()[number as usize], operand_dims[number as usize - 1]?),
            Home::Output(number) => (body.results[number as usize], result_dims[number as usize]),
            _ => return None,
        };
        let length = body.dims(value)[dim..].iter().product();
        Some(Runs { length, pitch: length * instances })
    }

    /// Gives each small slice that a loop uses a temporary slot, with copies at the start and the end.
    fn stage(&self, Routine { slots, commands }: &mut Routine, most_bytes: i64) {
        let loops = walk(commands).into_iter().filter(|command| matches!(command.action, Action::Loop { .. }));
        let repeated: FxHashSet<_> = loops
            .flat_map(|inner| walk(std::slice::from_ref(inner)))
            .flat_map(|command| command.action.slots())
            .collect();
        let (mut before, mut after) = (Vec::new(), Vec::new());
        for inner in (0..slots.len()).map(SlotId::new).filter(|slot| repeated.contains(slot)) {
            let slot = slots[inner.index()].clone();
            if slot.bytes() > most_bytes || self.runs(&slot.home).is_none() {
                continue;
            }
            let result = if let Home::Output(number) = slot.home { Some(number as usize) } else { None };
            let outer = slot.add_to(slots);
            slots[inner.index()].home = Home::Temp;
            if result.is_none_or(|result| self.aliases.iter().any(|alias| alias.0 == result)) {
                before.push(Command::new(Action::Copy { from: outer, to: inner }, Vec::new(), slots));
            }
            after.extend(result.map(|_| Command::new(Action::Copy { from: inner, to: outer }, Vec::new(), slots)));
        }
        *commands = [before, std::mem::take(commands), after].into_iter().flatten().collect();
    }
}

/// On the chip a copy costs less than a second version of a loop's body would.
fn copy_instead_of_swapping(commands: &mut [Command], slots: &mut Vec<Slot>) {
    for command in commands {
        command.action.bodies_mut().into_iter().for_each(|body| copy_instead_of_swapping(body, slots));
        if let Action::Loop { body, swaps, .. } = &mut command.action {
            body.extend(swaps.drain(..).map(|(to, from)| Command::new(Action::Copy { from, to }, Vec::new(), slots)));
        }
    }
}

/// Packs the temporary slots into an arena on the chip, and as few of the largest as need be into one in main memory.
fn place(body: &Routine, instances: i64, target: &Target) -> (Arena, Arena) {
    let arena = |holds: &dyn Fn(i64) -> bool, alignment| {
        let size = |slot: &Slot| if slot.home == Home::Temp && holds(slot.bytes()) { slot.bytes() } else { 0 };
        pack(body, body.slots.iter().map(size).collect(), alignment)
    };
    let on_chip = |largest: i64| arena(&|bytes| bytes <= largest, ALIGNMENT.max(target.vector_bytes.into()));
    let mut sizes = Vec::from_iter(body.slots.iter().map(Slot::bytes).chain([0]));
    sizes.sort_unstable();
    sizes.dedup();
    let budget = target.on_chip_bytes(instances, on_chip(i64::MAX).bytes);
    let largest = sizes[sizes.partition_point(|&largest| on_chip(largest).bytes <= budget) - 1];
    (on_chip(largest), arena(&|bytes| bytes > largest, target.line_bytes.into()))
}

/// Makes the kernel find the elements of `buffer`, which it takes to be consecutive, in `runs`.
fn spread(kernel: &mut Kernel, buffer: BufferId, Runs { length, pitch }: Runs) {
    fn visit(steps: &mut [Step], rewrite: &dyn Fn(&mut kernel::Nest)) {
        for step in steps {
            step.bodies_mut().into_iter().for_each(|body| visit(body, rewrite));
            if let Step::Nest(nest) = step {
                rewrite(nest);
            }
        }
    }
    let elements = &mut kernel.buffers[buffer.index()].elements;
    if *elements > length {
        *elements += (*elements / length - 1) * (pitch - length);
        visit(&mut kernel.steps, &|nest| {
            nest.for_each_access_mut(|&mut accessed, offset, _| {
                if accessed == buffer {
                    *offset = offset.clone() + offset.floor_div(length) * (pitch - length);
                }
            })
        });
    }
}
