//! A block: its threads take turns, and meet at barriers and warp operations.

use xlac_ir::lir::matrix::Matrix;
use xlac_ir::lir::{Inst, Shuffle};

use super::bytecode::{Code, Slot, Step};
use super::matrix::{accumulate, multiply, multiply_registers};
use super::memory::{Cell, Memories, Moment, Shared};
use super::pipeline::{Barriers, Message};
use super::thread::{State, Surroundings, Thread};

pub struct Block {
    id: i64,
    warp: usize,
    threads: Vec<Thread>,
    shared: Vec<Shared>,
    shared_sizes: Vec<i64>,
    barriers: Barriers,
    first_var: Slot,
}

impl Block {
    pub fn new(code: &Code, warp: usize) -> Self {
        let thread = |_| Thread {
            cells: vec![Cell::POISON; code.cells],
            next: 0,
            state: State::Ready,
            now: Moment::default(),
            copies: Vec::new(),
            batches: Vec::new(),
            tile_reads: Vec::new(),
        };
        let threads = (0..code.program.threads).map(thread).collect();
        let shared_sizes = code.program.shared.clone();
        Self {
            id: 0,
            warp,
            threads,
            shared: Vec::new(),
            shared_sizes,
            barriers: Barriers::default(),
            first_var: code.first_var,
        }
    }

    pub fn start(&mut self, id: i64) {
        self.id = id;
        self.barriers.clear();
        self.shared = self.shared_sizes.iter().map(|&bytes| Shared::new(bytes)).collect();
        for (index, thread) in self.threads.iter_mut().enumerate() {
            thread.cells[self.first_var..].fill(Cell::POISON);
            thread.now =
                Moment { barriers: 1, warp_barriers: 0, warp: (index / self.warp) as u16, thread: index as u16 };
            thread.batches.clear();
            (thread.next, thread.state) = (0, State::Ready);
        }
    }

    /// Runs until every thread has finished, which gives true, or until some wait for others to write.
    pub fn advance(&mut self, code: &Code, memories: &mut Memories) -> Result<bool, String> {
        let id = self.id;
        let mut around =
            Surroundings { code, block: id, shared: &mut self.shared, barriers: &mut self.barriers, memories };
        loop {
            let mut yielded = false;
            for warp in self.threads.chunks_mut(self.warp) {
                yielded |= advance_warp(warp, self.warp, &mut around).map_err(|why| format!("block {id}, {why}"))?;
            }
            if yielded {
                return Ok(false);
            }
            let in_step = |warp: &[Thread]| warp[0].state == State::AtRendezvous && straggler(warp).is_none();
            if let Some(other) = straggler(&self.threads).filter(|_| !self.threads.chunks(self.warp).all(in_step)) {
                return Err(format!("block {id}: threads 0 and {other} do not reach the same barrier"));
            }
            match self.threads[0].state {
                State::Finished => return Ok(true),
                State::AtClusterBarrier => return Ok(false),
                _ => pass_barrier(self.threads.iter_mut().collect()),
            }
        }
    }

    pub fn receive(&mut self, message: Message, clock: u32) -> Result<(), String> {
        if self.threads.iter().all(|thread| thread.state == State::Finished) {
            return Err(format!("block {} has ended, but another still reaches its shared memory", self.id));
        }
        message.deliver(&mut self.shared, &mut self.barriers, clock).map_err(|why| format!("block {}: {why}", self.id))
    }

    /// Lets the threads of a `cluster` go on, if all of them are at its barrier.
    pub fn meet(cluster: &mut [Self]) {
        if cluster.iter().flat_map(|block| &block.threads).all(|thread| thread.state == State::AtClusterBarrier) {
            pass_barrier(cluster.iter_mut().flat_map(|block| &mut block.threads).collect());
        }
    }
}

fn pass_barrier(threads: Vec<&mut Thread>) {
    let latest = threads.iter().map(|thread| thread.now.barriers).max().unwrap_or(0);
    threads.into_iter().for_each(|thread| (thread.state, thread.now.barriers) = (State::Ready, latest + 1));
}

/// A thread that has not stopped where the first one has.
fn straggler(threads: &[Thread]) -> Option<u16> {
    let place = |thread: &Thread| (thread.next, thread.state);
    threads.iter().find(|thread| place(thread) != place(&threads[0])).map(|thread| thread.now.thread)
}

/// Runs a warp up to a barrier or its end. Gives true if it stopped sooner, because a thread yielded.
fn advance_warp(threads: &mut [Thread], width: usize, around: &mut Surroundings) -> Result<bool, String> {
    loop {
        for thread in threads.iter_mut().filter(|thread| thread.state == State::Ready) {
            thread.run(around).map_err(|why| format!("thread {}: {why}", thread.now.thread))?;
        }
        if threads.iter().any(|thread| thread.state == State::Ready) {
            return Ok(true);
        }
        if threads.iter().all(|thread| thread.state != State::AtWarpStep) {
            return Ok(false);
        }
        if let Some(other) = straggler(threads) {
            return Err(format!("threads {} and {other} do not reach the same warp operation", threads[0].now.thread));
        }
        let latest = threads.iter().map(|thread| thread.now.barriers).max().unwrap_or(0);
        threads.iter_mut().for_each(|thread| thread.now.barriers = latest);
        warp_step(threads, width, around)?;
        threads.iter_mut().for_each(|thread| thread.state = State::Ready);
    }
}

/// Takes the step that all `threads` wait at. A block's last warp may have fewer than `width`.
fn warp_step(threads: &mut [Thread], width: usize, around: &mut Surroundings) -> Result<(), String> {
    let code = around.code;
    match code.steps[threads[0].next - 1] {
        Step::Matrix(Matrix::Multiply(mmas)) => multiply(threads, around, mmas)?,
        Step::Matrix(Matrix::WarpMma { dtype, left, right, accumulators }) => {
            multiply_registers(threads, code, *dtype, [left, right], accumulators)?
        }
        Step::Matrix(Matrix::Mfma { dtype, operands, accumulators }) => {
            accumulate(threads, code, *dtype, operands, accumulators)?
        }
        Step::Let(reg, &Inst::Shuffle(how, value, operand)) => {
            for lane in 0..threads.len() {
                let operand = threads[lane].control(code, operand, 0)? as usize;
                if operand >= width {
                    return Err(format!("{reg} shuffles by {operand}, in a warp of {width}"));
                }
                let source = match how {
                    Shuffle::Xor => lane ^ operand,
                    Shuffle::Up => lane.checked_sub(operand).unwrap_or(lane),
                    Shuffle::From => operand,
                };
                let cell = threads.get(source).map_or(Cell::POISON, |thread| thread.cells[code.slot(value)]);
                threads[lane].cells[code.slot(reg)] = cell;
            }
        }
        Step::Let(reg, &Inst::Ballot(flag)) => {
            let votes = threads.iter().rev().map(|thread| thread.cells[code.slot(flag)]);
            let tally =
                |all: Cell, vote: Cell| Cell { bits: all.bits << 1 | vote.bits, poison: all.poison | vote.poison };
            let ballot = votes.fold(Cell::new(0), tally);
            threads.iter_mut().for_each(|thread| thread.cells[code.slot(reg)] = ballot);
        }
        _ => threads.iter_mut().for_each(|thread| thread.now.warp_barriers += 1),
    }
    Ok(())
}
