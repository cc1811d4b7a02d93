//! Encodes copies to and from the host's memory.

use xlac_ir::graph::Transfer;
use xlac_runtime::format::{self, Command, Slice};

/// Nothing if no bytes move.
pub fn command(transfer: Transfer, operands: &[Slice], to: Slice) -> Option<Command> {
    let (from, condition) = match transfer {
        Transfer::InHost => return None,
        Transfer::WriteSlice => (operands[2], None),
        _ => (operands[0], operands.get(2).copied()),
    };
    let (index, to_host) = (operands.get(1).copied(), transfer.ends_in_host());
    Some(format::Transfer { from, to, index, condition, to_host }.into())
}
