//! Checked memory: bounds, poison, and races between the threads of a block.

use xlac_ir::lir::Program;

use super::pipeline::Message;

/// Atomics update a narrow element through the word that holds it. Buffers are aligned, so no two share a word.
const WORD: usize = 4;
const PADDING: u8 = 0xA5;

/// One lane of a register.
#[derive(Clone, Copy, PartialEq)]
pub struct Cell {
    pub bits: u64,
    pub poison: bool,
}

impl Cell {
    pub const POISON: Self = Self { bits: 0, poison: true };

    pub fn new(bits: u64) -> Self {
        Self { bits, poison: false }
    }
}

pub struct Region {
    pub bytes: Vec<u8>,
    /// For each byte of memory that starts undefined. A buffer has none, and must not receive any.
    poison: Option<Vec<bool>>,
    /// How many bytes the current launch has declared.
    limit: usize,
}

impl Region {
    pub fn buffer(mut bytes: Vec<u8>) -> Self {
        let limit = bytes.len();
        bytes.resize(limit.next_multiple_of(WORD), PADDING);
        Self { limit, bytes, poison: None }
    }

    /// The first `length` bytes of a buffer, whose padding must be as it was.
    pub fn into_buffer(mut self, length: usize) -> Result<Vec<u8>, String> {
        let is_intact = self.bytes.drain(length..).all(|byte| byte == PADDING);
        if is_intact { Ok(self.bytes) } else { Err(format!("a byte past a buffer of {length} bytes was changed")) }
    }

    pub fn workspace(bytes: i64) -> Self {
        let limit = bytes as usize;
        Self { bytes: vec![0; limit], poison: Some(vec![true; limit]), limit }
    }

    /// The first byte of element `index`.
    pub fn locate(&self, index: i64, size: usize) -> Result<usize, String> {
        self.locate_below(self.limit, index, size)
    }

    /// The same for an atomic access, which may take in the padding of the last word.
    pub fn locate_atomic(&self, index: i64, size: usize) -> Result<usize, String> {
        self.locate_below(self.limit.next_multiple_of(WORD).min(self.bytes.len()), index, size)
    }

    fn locate_below(&self, limit: usize, index: i64, size: usize) -> Result<usize, String> {
        if index < 0 || index >= (limit / size) as i64 {
            return Err(format!("element {index} of {size} bytes is out of bounds of {} bytes", self.limit));
        }
        Ok(index as usize * size)
    }

    pub fn read(&self, at: usize, size: usize) -> Cell {
        let mut word = [0; 8];
        word[..size].copy_from_slice(&self.bytes[at..at + size]);
        let poison = self.poison.as_ref().is_some_and(|poison| poison[at..at + size].contains(&true));
        Cell { bits: u64::from_le_bytes(word), poison }
    }

    pub fn write(&mut self, at: usize, size: usize, value: Cell) -> Result<(), String> {
        match &mut self.poison {
            Some(poison) => poison[at..at + size].fill(value.poison),
            None if value.poison => return Err(format!("byte {at} gets a value made from unwritten memory")),
            None => {}
        }
        self.bytes[at..at + size].copy_from_slice(&value.bits.to_le_bytes()[..size]);
        Ok(())
    }
}

/// The arguments of a launch.
pub struct Memories<'a> {
    pub arguments: &'a mut [Region],
    /// Counts the writes that changed something, which is how progress is told from deadlock.
    pub changes: u64,
    /// What is on its way to other blocks of the cluster: the block, and the sender's clock.
    pub mail: Vec<(usize, Message, u32)>,
}

impl<'a> Memories<'a> {
    pub fn new(program: &Program, arguments: &'a mut [Region]) -> Result<Self, String> {
        if program.arguments.len() != arguments.len() {
            return Err(format!("{} arguments, where the kernel has {}", program.arguments.len(), arguments.len()));
        }
        for (index, (region, declared)) in arguments.iter_mut().zip(&program.arguments).enumerate() {
            region.limit = declared.bytes as usize;
            if region.bytes.len() < region.limit {
                return Err(format!("argument {index} has {} bytes, not {}", region.bytes.len(), region.limit));
            }
        }
        Ok(Self { arguments, changes: 0, mail: Vec::new() })
    }
}

/// Who touches memory, and after how many barriers.
#[derive(Clone, Copy, Default)]
pub struct Moment {
    /// Counted from 1, so that the default moment is before all others.
    pub barriers: u32,
    pub warp_barriers: u32,
    pub warp: u16,
    pub thread: u16,
}

/// Stands for several threads or warps.
const MANY: u16 = u16::MAX;
const ENGINE: u16 = MANY - 1;

impl Moment {
    /// That of the copy engine, or of another block.
    pub fn of_engine(barriers: u32) -> Self {
        Self { barriers, warp_barriers: 0, warp: ENGINE, thread: ENGINE }
    }

    fn precedes(self, now: Self) -> bool {
        self.barriers < now.barriers
            || self.warp == now.warp && (self.thread == now.thread || self.warp_barriers < now.warp_barriers)
    }

    /// One moment that precedes just what both `self` and `now` precede.
    fn joined(self, now: Self) -> Self {
        match self.precedes(now) {
            true => now,
            false => {
                let warp = if self.warp == now.warp { now.warp } else { MANY };
                Self { barriers: self.barriers.max(now.barriers), thread: MANY, warp, ..now }
            }
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Read,
    Write,
    /// An atomic operation, or a write of the value that is there already. These do not race with each other.
    Merge,
}

/// A shared array with the latest accesses of each byte.
pub struct Shared {
    pub region: Region,
    history: Vec<History>,
}

#[derive(Clone, Copy, Default)]
struct History {
    read: Moment,
    written: Moment,
}

impl Shared {
    pub fn new(bytes: i64) -> Self {
        Self { region: Region::workspace(bytes), history: vec![History::default(); bytes as usize] }
    }

    pub fn record(&mut self, at: usize, size: usize, access: Access, now: Moment) -> Result<(), String> {
        for history in &mut self.history[at..at + size] {
            if access != Access::Merge && !history.written.precedes(now) {
                return Err(format!("race: another thread wrote byte {at} since the last barrier"));
            }
            if access != Access::Read && !history.read.precedes(now) {
                return Err(format!("race: another thread read byte {at} since the last barrier"));
            }
            let latest = if access == Access::Read { &mut history.read } else { &mut history.written };
            *latest = latest.joined(now);
        }
        Ok(())
    }
}
