//! Lets strips that are never needed at the same time share memory.

use xlac_ir::DType;
use xlac_ir::lir::strip::{Call, Operand, Operation};
use xlac_ir::lir::{Block, Inst, Memory, Program, Stmt, Type};

/// The statements from an array's first use to its last, by their numbers.
#[derive(Clone, Copy)]
struct Life {
    first: usize,
    last: usize,
    dtype: DType,
    is_queue: bool,
}

struct Lives<'a> {
    types: &'a [Type],
    arrays: Vec<Option<Life>>,
    now: usize,
}

pub fn share_strips(program: &mut Program) {
    let mut lives = Lives { types: &program.regs, arrays: vec![None; program.shared.len()], now: 0 };
    lives.walk(&mut program.body);
    let mut order: Vec<(usize, Life)> =
        lives.arrays.iter().enumerate().filter_map(|(array, life)| Some((array, (*life)?))).collect();
    order.sort_by_key(|(_, life)| life.first);

    let (mut slots, mut homes) = (Vec::<(i64, Life)>::new(), vec![0; program.shared.len()]);
    for (array, life) in order {
        let bytes = program.shared[array];
        let is_free = |(size, user): &(i64, Life)| {
            *size == bytes && user.dtype == life.dtype && user.last < life.first && !user.is_queue && !life.is_queue
        };
        homes[array] = slots.iter().position(is_free).unwrap_or(slots.len());
        match slots.get_mut(homes[array]) {
            Some(slot) => slot.1 = life,
            None => slots.push((bytes, life)),
        }
    }
    program.shared = slots.iter().map(|slot| slot.0).collect();
    rename(&mut program.body, &program.regs, &homes);
}

fn blocks(stmt: &mut Stmt) -> Vec<&mut Block> {
    match stmt {
        Stmt::If { then: first, otherwise: second, .. } | Stmt::While { head: first, body: second, .. } => {
            vec![first, second]
        }
        Stmt::For { body, .. } => vec![body],
        _ => Vec::new(),
    }
}

/// The number of each shared array that a statement names, with the type that it is used as.
fn arrays<'s>(stmt: &'s mut Stmt, types: &[Type]) -> Vec<(&'s mut u32, DType)> {
    let memories = match stmt {
        Stmt::Let(value, Inst::Load(address)) | Stmt::Store(address, value) => {
            vec![(&mut address.memory, types[value.index()].dtype)]
        }
        Stmt::Strip(call) => call.strips_mut().into_iter().map(|strip| (&mut strip.memory, strip.dtype)).collect(),
        _ => Vec::new(),
    };
    let shared = |(memory, dtype): (&'s mut Memory, DType)| {
        if let Memory::Shared(array) = memory { Some((array, dtype)) } else { None }
    };
    memories.into_iter().filter_map(shared).collect()
}

fn rename(block: &mut Block, types: &[Type], homes: &[usize]) {
    for stmt in block {
        arrays(stmt, types).into_iter().for_each(|(array, _)| *array = homes[*array as usize] as u32);
        blocks(stmt).into_iter().for_each(|block| rename(block, types, homes));
    }
}

impl Lives<'_> {
    fn walk(&mut self, block: &mut Block) {
        compute_in_the_queue(block);
        for stmt in block {
            self.now += 1;
            let (start, is_loop) = (self.now, matches!(stmt, Stmt::For { .. } | Stmt::While { .. }));
            let is_queue = matches!(stmt, Stmt::Strip(Call::Fetch { .. } | Call::Acquire(_)));
            for (array, dtype) in arrays(stmt, self.types) {
                self.arrays[*array as usize].get_or_insert(Life { first: start, last: start, dtype, is_queue }).last =
                    start;
            }
            blocks(stmt).into_iter().for_each(|block| self.walk(block));
            if is_loop {
                // What comes into a loop is needed by all its iterations. Only a loop with calls makes strips afresh.
                let mut has_calls = false;
                stmt.walk(&mut |stmt| has_calls |= matches!(stmt, Stmt::Strip(_) | Stmt::Barrier));
                for life in self.arrays.iter_mut().flatten().filter(|life| life.last >= start) {
                    if life.first < start || !has_calls {
                        (life.first, life.last) = (life.first.min(start), self.now);
                    }
                }
            }
        }
    }
}

/// Where a strip is made only to be copied to the queue that sends it, makes it there.
fn compute_in_the_queue(block: &mut Block) {
    let mut at = 0;
    while at + 3 <= block.len() {
        if let [
            Stmt::Strip(Call::Apply { to: made, from: sources, .. }),
            Stmt::Strip(Call::Acquire(queue)),
            Stmt::Strip(copy),
        ] = &block[at..at + 3]
            && let Call::Apply { operation: Operation::Copy, from, .. } = copy
            && from[..] == [Operand::Strip(*made)]
            && !sources.contains(&from[0])
            && !block[at + 3..].iter().any(|later| uses(later, made.memory))
        {
            let queue = *queue;
            block.remove(at + 2);
            block.swap(at, at + 1);
            if let Stmt::Strip(Call::Apply { to, .. }) = &mut block[at + 1] {
                *to = queue;
            }
        }
        at += 1;
    }
}

fn uses(stmt: &Stmt, memory: Memory) -> bool {
    let mut found = false;
    stmt.walk(&mut |stmt| match stmt {
        Stmt::Let(_, Inst::Load(address)) => found |= address.memory == memory,
        Stmt::Strip(call) => found |= call.clone().strips_mut().iter().any(|strip| strip.memory == memory),
        _ => {}
    });
    found
}
