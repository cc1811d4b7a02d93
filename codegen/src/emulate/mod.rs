//! Executes LIR programs on the host, more strictly than any device does. This is a test oracle.
//!
//! It fails on an ill-typed program, an access that is out of bounds or misaligned, a race on shared memory, a barrier
//! or warp operation that only some threads reach, and a deadlock. What was never written reads as *poison*, which
//! spreads through arithmetic and is an error once it decides a branch or an address, or reaches a buffer.

mod block;
mod bytecode;
mod dot;
mod matrix;
mod memory;
mod pipeline;
#[cfg(test)]
mod tests;
mod thread;
mod verify;

use block::Block;
use bytecode::Code;
use memory::{Memories, Region};
use xlac_ir::lir::{Module, Program};

/// How often all threads may go round their waiting loops with no change to memory.
const PATIENCE: u32 = 5000;

/// Runs the launches in turn on the kernel's `buffers`; the workspace is provided here. `warp` is 1 for a CPU.
pub fn run(scheduled: &Module, warp: u32, buffers: &mut [Vec<u8>]) -> Result<(), String> {
    let has_workspace = scheduled.workspace_bytes > 0;
    let wanted = scheduled.launches.first().map_or(0, |program| program.arguments.len() - usize::from(has_workspace));
    let given = buffers.len();
    let buffers = buffers.get_mut(..wanted).ok_or_else(|| format!("{given} buffers for {wanted} arguments"))?;
    let lengths: Vec<_> = buffers.iter().map(Vec::len).collect();
    let mut regions: Vec<_> = buffers.iter_mut().map(|buffer| Region::buffer(std::mem::take(buffer))).collect();
    regions.extend(has_workspace.then(|| Region::workspace(scheduled.workspace_bytes)));
    let result = scheduled.launches.iter().try_for_each(|program| {
        launch(program, warp.max(1) as usize, &mut regions).map_err(|error| format!("{}: {error}", program.name))
    });
    for ((buffer, length), region) in buffers.iter_mut().zip(lengths).zip(regions) {
        *buffer = region.into_buffer(length)?;
    }
    result
}

fn launch(program: &Program, warp: usize, regions: &mut [Region]) -> Result<(), String> {
    verify::verify(program)?;
    let mut memories = Memories::new(program, regions)?;
    let code = Code::new(program);
    let resident = if program.cooperative { program.blocks } else { program.blocks.min(program.cluster.into()) };
    let mut blocks: Vec<_> = (0..resident).map(|_| Block::new(&code, warp)).collect();
    for first in (0..program.blocks).step_by(resident.max(1) as usize) {
        for (id, block) in (first..).zip(&mut blocks) {
            block.start(id);
        }
        let mut idle_rounds = 0;
        loop {
            let (changes, mut finished) = (memories.changes, true);
            for number in 0..blocks.len() {
                finished &= blocks[number].advance(&code, &mut memories)?;
                memories.mail.drain(..).try_for_each(|(to, message, clock)| blocks[to].receive(message, clock))?;
            }
            Block::meet(&mut blocks);
            if finished {
                break;
            }
            idle_rounds = if memories.changes == changes { idle_rounds + 1 } else { 0 };
            if idle_rounds > PATIENCE {
                return Err(format!("deadlock: block {first} or a later one waits for what no running thread writes"));
            }
        }
    }
    Ok(())
}
