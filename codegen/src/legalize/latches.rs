//! Ends each `while` loop in which threads meet with a barrier of the warp.
//!
//! If a body ends with a branch that only some threads take, both ways lead straight back to the loop's head. NVIDIA's assembler then
//! takes the warp to be split in the whole loop, and no longer reunites it after an inner loop, so a barrier of the block opens early.
//! One latch for all threads prevents that, and costs nothing where the warp is together anyway.

use xlac_ir::lir::{Block, Inst, Stmt};

/// Says whether threads meet in `block`.
pub fn add(block: &mut Block) -> bool {
    let mut any_meets = false;
    for stmt in block {
        any_meets |= match stmt {
            Stmt::Barrier | Stmt::WarpBarrier | Stmt::Let(_, Inst::Shuffle(..) | Inst::Ballot(_)) => true,
            Stmt::If { then, otherwise, .. } => add(then) | add(otherwise),
            Stmt::For { body, .. } => add(body),
            Stmt::While { head, body, .. } => {
                let meets = add(head) | add(body);
                body.extend(meets.then_some(Stmt::WarpBarrier));
                meets
            }
            _ => false,
        };
    }
    any_meets
}
