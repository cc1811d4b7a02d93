//! Mbarriers, tensor copies and clusters.
//!
//! A copy poisons its destination at once, and lands as late as it can: when a thread waits for its barrier. Races are
//! found with Lamport clocks: a thread that has waited for a phase is later than all who arrived in it.

use rustc_hash::FxHashMap;
use xlac_ir::lir::pipeline::{Pipeline, TensorMap};
use xlac_ir::lir::{Address, Memory};

use super::memory::{Access, Cell, Moment, Region, Shared};
use super::thread::{Surroundings, Thread};

/// An array of shared memory, and a byte in it.
type Place = (usize, usize);

pub type Barriers = FxHashMap<Place, Barrier>;

#[derive(Default)]
pub struct Barrier {
    arrivals: u32,
    /// What the current phase still waits for.
    pending: u32,
    bytes: i64,
    copies: Vec<(Place, Vec<Cell>, Moment)>,
    phases: i64,
    /// The latest clock of those who took part: so far, and when the last phase ended.
    clock: u32,
    ended: u32,
}

/// What a thread does to the shared memory of a block of its cluster, which may be its own.
#[derive(Clone)]
pub enum Message {
    Arrive { barrier: Place, bytes: i64 },
    Copy { to: Place, bytes: Vec<Cell>, barrier: Place },
}

impl Barrier {
    fn end_phase_if_complete(&mut self) {
        if self.pending == 0 && self.bytes == 0 && self.copies.is_empty() {
            (self.pending, self.phases, self.ended) = (self.arrivals, self.phases + 1, self.clock);
        }
    }
}

fn find(barriers: &mut Barriers, place: Place) -> Result<&mut Barrier, String> {
    barriers.get_mut(&place).ok_or_else(|| format!("the barrier at byte {} is not initialised", place.1))
}

impl Message {
    pub fn deliver(self, shared: &mut [Shared], barriers: &mut Barriers, clock: u32) -> Result<(), String> {
        let now = Moment::of_engine(clock);
        match self {
            Self::Arrive { barrier, bytes } => {
                let barrier = find(barriers, barrier)?;
                barrier.pending = barrier.pending.checked_sub(1).ok_or("a phase has too many arrivals")?;
                (barrier.bytes, barrier.clock) = (barrier.bytes + bytes, barrier.clock.max(clock));
                barrier.end_phase_if_complete();
            }
            Self::Copy { to: to @ (array, first), bytes, barrier } => {
                shared[array].region.locate((first + bytes.len() - 1) as i64, 1)?;
                shared[array].record(first, bytes.len(), Access::Write, now)?;
                (first..first + bytes.len()).try_for_each(|at| shared[array].region.write(at, 1, Cell::POISON))?;
                find(barriers, barrier)?.copies.push((to, bytes, now));
            }
        }
        Ok(())
    }
}

impl Thread {
    /// Gives false if the thread has to wait, and must take the step again.
    pub fn pipeline_step(&mut self, around: &mut Surroundings, step: &Pipeline) -> Result<bool, String> {
        let (code, cluster) = (around.code, i64::from(around.code.program.cluster));
        let place = |address: &Address, size: i64| match address.memory {
            Memory::Shared(array) => Ok((array as usize, (self.control(code, address.offset, 0)? * size) as usize)),
            Memory::Argument(_) => Err(format!("{address} is not in shared memory")),
        };
        let rank = around.block % cluster;
        let (message, ranks) = match step {
            Pipeline::Init { barrier, arrivals } => {
                let fresh = Barrier { arrivals: *arrivals, pending: *arrivals, ..Barrier::default() };
                around.barriers.insert(place(barrier, 8)?, fresh);
                return Ok(true);
            }
            Pipeline::Await { barrier, parity } => {
                let (barrier, parity) = (place(barrier, 8)?, self.control(code, *parity, 0)?);
                return self.await_phase(around, barrier, parity);
            }
            Pipeline::Arrive { barrier, block } => {
                let rank = block.map_or(Ok(rank), |block| self.control(code, block, 0))?;
                (Message::Arrive { barrier: place(barrier, 8)?, bytes: 0 }, rank..=rank)
            }
            Pipeline::Expect { barrier, bytes } => {
                (Message::Arrive { barrier: place(barrier, 8)?, bytes: *bytes }, rank..=rank)
            }
            Pipeline::Copy { map, at, to, barrier, multicast, .. } => {
                let (map, to) = (&code.program.tensor_maps[*map as usize], place(to, 1)?);
                if (code.program.shared_layout().0[to.0] + to.1 as i64) % 1024 != 0 {
                    return Err(format!("a tile at byte {} is misaligned", to.1));
                }
                let [x, y, z] = at.map(|coordinate| self.control(code, coordinate, 0));
                let bytes = read_tile(map, &around.memories.arguments[map.argument as usize], [x?, y?, z?])?;
                let ranks = if *multicast { 0..=cluster - 1 } else { rank..=rank };
                (Message::Copy { to, bytes, barrier: place(barrier, 8)? }, ranks)
            }
            Pipeline::Send { word, to, barrier, block } => {
                let (rank, word) = (self.control(code, *block, 0)?, self.cells[code.slot(*word)]);
                let bytes = (0..4).map(|byte| Cell { bits: word.bits >> (8 * byte) & 0xff, ..word }).collect();
                (Message::Copy { to: place(to, 4)?, bytes, barrier: place(barrier, 8)? }, rank..=rank)
            }
            _ => return Ok(true),
        };
        for to in ranks {
            match to {
                _ if to == rank => message.clone().deliver(around.shared, around.barriers, self.now.barriers)?,
                0.. if to < cluster => around.memories.mail.push((to as usize, message.clone(), self.now.barriers)),
                _ => return Err(format!("a cluster of {cluster} has no block {to}")),
            }
        }
        // What the thread does next is not covered by its arrival.
        self.now.barriers += u32::from(matches!(step, Pipeline::Arrive { .. }));
        around.memories.changes += 1;
        Ok(true)
    }

    fn await_phase(&mut self, around: &mut Surroundings, barrier: Place, parity: i64) -> Result<bool, String> {
        let barrier = find(around.barriers, barrier)?;
        if barrier.phases % 2 == parity {
            for ((array, first), bytes, started) in barrier.copies.drain(..) {
                (barrier.bytes, barrier.clock) =
                    (barrier.bytes - bytes.len() as i64, barrier.clock.max(started.barriers));
                (first..).zip(bytes).try_for_each(|(at, byte)| around.shared[array].region.write(at, 1, byte))?;
            }
            barrier.end_phase_if_complete();
        }
        let has_ended = barrier.phases % 2 != parity;
        if has_ended {
            self.now.barriers = self.now.barriers.max(barrier.ended + 1);
        }
        Ok(has_ended)
    }
}

/// The bytes of a tile, as they lie in shared memory.
fn read_tile(map: &TensorMap, source: &Region, at: [i64; 3]) -> Result<Vec<Cell>, String> {
    let (size, [columns, rows]) = (map.dtype.bytes(), map.tile);
    if [map.start, map.strides[0], map.strides[1], columns, at[0]].iter().any(|elements| elements * size % 16 != 0) {
        return Err(format!("a copy from {at:?} of {map} is misaligned"));
    }
    let mut bytes = vec![Cell::new(0); (rows * columns * size) as usize];
    for (row, column) in (0..rows).flat_map(|row| (0..columns).map(move |column| (row, column))) {
        let point = [at[0] + column, at[1] + row, at[2]];
        if point.iter().zip(map.extents).any(|(coordinate, extent)| !(0..extent).contains(coordinate)) {
            continue;
        }
        let offset = map.start + point[0] + point[1] * map.strides[0] + point[2] * map.strides[1];
        let mut element = source.read(source.locate(offset, size as usize)?, size as usize);
        if map.tf32 && f32::from_bits(element.bits as u32).is_finite() {
            element.bits = (element.bits + 0x1000) & !0x1fff;
        }
        let twist = if map.is_swizzled() { row % 8 * 16 } else { 0 };
        let first = (row * columns * size + ((column * size) ^ twist)) as usize;
        for (byte, cell) in bytes[first..][..size as usize].iter_mut().enumerate() {
            *cell = Cell { bits: element.bits >> (8 * byte) & 0xff, ..element };
        }
    }
    Ok(bytes)
}
