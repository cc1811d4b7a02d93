//! One device's part in one collective.

use super::Participant;
use crate::format::{Collective, CollectiveKind, ElementType, Tensor};

pub struct Task {
    pub kind: CollectiveKind,
    /// The ids of the group's devices.
    pub members: Vec<usize>,
    /// Of this device, among the members.
    pub rank: usize,
    /// For a permutation, the ranks that this device receives from and sends to.
    pub source: Option<usize>,
    pub targets: Vec<usize>,
    pub transfers: Vec<Transfer>,
    /// Equal on all members, unless they disagree on what they are doing.
    pub signature: u64,
}

/// An operand and its result.
#[derive(Clone, Copy)]
pub struct Transfer {
    pub element: ElementType,
    pub from: usize,
    pub to: usize,
    /// What one member gives to one other.
    pub bytes: usize,
}

impl Task {
    /// `addresses` are those of the command's operands and then its results.
    pub fn new(command: &Collective, participant: &Participant, addresses: &[usize]) -> Self {
        let (kind, number, assignment) = (command.kind(), participant.number, &participant.launch.assignment);
        let members: Vec<_> = match command.groups.iter().find(|group| group.devices.contains(&(number as u32))) {
            Some(group) => group.devices.iter().map(|&member| assignment[member as usize]).collect(),
            None => assignment.to_vec(),
        };
        let parted = matches!(kind, CollectiveKind::ReduceScatter | CollectiveKind::AllToAll);
        let transfer = |(operand, (&from, &to)): (&Tensor, _)| Transfer {
            element: operand.shape.element(),
            from,
            to,
            bytes: operand.shape.bytes() as usize / if parted { members.len() } else { 1 },
        };
        let pairs = addresses.iter().zip(&addresses[command.operands.len()..]);
        let transfers: Vec<_> = command.operands.iter().zip(pairs).map(transfer).collect();
        let sizes: Vec<_> = transfers.iter().map(|transfer| (transfer.element, transfer.bytes)).collect();
        let sources = if kind == CollectiveKind::Permute { &command.sources[..] } else { &[] };
        Self {
            kind,
            rank: members.iter().position(|&member| member == participant.device()).unwrap_or(0),
            source: sources.get(number).and_then(|&source| source.try_into().ok()),
            targets: (0..sources.len()).filter(|&target| sources[target] == number as i32).collect(),
            signature: participant.launch.signature((kind, &members, sources, sizes)),
            members,
            transfers: transfers.into_iter().filter(|transfer| transfer.bytes > 0).collect(),
        }
    }
}

impl Transfer {
    pub fn elements(&self) -> usize {
        self.bytes / self.element.bytes() as usize
    }
}
