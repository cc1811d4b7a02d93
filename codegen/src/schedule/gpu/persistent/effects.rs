//! What phases read and write, and so where threads must wait for each other.

use std::collections::BTreeSet;

use xlac_ir::lir::{Address, Builder, Inst, Memory, Stmt};

use crate::schedule::common::evaluate::{Place, variable};
use crate::schedule::common::phase::Phase;

/// A part of memory. In a persistent loop it is a buffer by its number, or past those, the workspace of one nest.
pub type Resource = usize;

#[derive(Clone, Default, PartialEq)]
pub struct Effects {
    pub read: BTreeSet<Resource>,
    pub written: BTreeSet<Resource>,
    /// Its result may differ from run to run.
    pub atomic: bool,
}

impl Effects {
    /// Emits the phase to see what it touches.
    pub fn of(phase: &Phase, places: &[Place], workspace: Resource) -> Self {
        let mut b = Builder::new(String::new(), Vec::new(), phase.blocks, phase.threads);
        let block = variable(b.block_id(), phase.blocks);
        (phase.body)(&mut b, places, block);
        let resource = |address: &Address| match address.memory {
            Memory::Argument(id) if (id as usize) < places.len() => Some(id as usize),
            Memory::Argument(_) => Some(workspace),
            Memory::Shared(_) => None,
        };
        let (program, mut effects) = (b.finish(), Self::default());
        let mut visit = |stmt: &Stmt| match stmt {
            Stmt::Let(_, Inst::Load(address) | Inst::LoadFresh(address)) => effects.read.extend(resource(address)),
            Stmt::Let(_, Inst::Atomic { address, .. } | Inst::CompareExchange { address, .. }) => {
                effects.written.extend(resource(address));
                effects.atomic = true;
            }
            Stmt::Store(address, _) => effects.written.extend(resource(address)),
            _ => {}
        };
        program.body.iter().for_each(|stmt| stmt.walk(&mut visit));
        effects
    }

    pub fn reading(resource: Resource) -> Self {
        Self { read: [resource].into(), ..Self::default() }
    }

    pub fn add(&mut self, other: &Self) {
        self.read.extend(&other.read);
        self.written.extend(&other.written);
    }

    /// The resources by which `next` has to wait for these effects.
    pub fn conflicts<'e>(&'e self, next: &'e Self) -> impl Iterator<Item = Resource> + 'e {
        let after_write = next.read.union(&next.written).filter(|resource| self.written.contains(resource));
        after_write.chain(next.written.intersection(&self.read)).copied()
    }

    pub fn swapped(&self, swaps: &[(Resource, Resource)]) -> Self {
        let other = |&resource: &Resource| {
            let pair = swaps.iter().find(|pair| pair.0 == resource || pair.1 == resource);
            pair.map_or(resource, |pair| pair.0 + pair.1 - resource)
        };
        Self { read: self.read.iter().map(other).collect(), written: self.written.iter().map(other).collect(), ..*self }
    }
}

/// The barrier that a task needs before it.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Wait {
    #[default]
    Nobody,
    Block,
    Grid,
}

/// What has happened since the threads of a block last met, and since those of the grid did.
#[derive(Clone, Default, PartialEq)]
pub struct Pending {
    block: Effects,
    grid: Effects,
}

impl Pending {
    /// Raises `wait` to what `next` needs, and takes `next` in. Each block has its own copy of what is `private`.
    pub fn pass(&mut self, wait: &mut Wait, next: &Effects, private: &dyn Fn(Resource) -> bool) {
        if self.grid.conflicts(next).any(|resource| !private(resource)) {
            *wait = Wait::Grid;
        } else if self.block.conflicts(next).next().is_some() {
            *wait = Wait::Block.max(*wait);
        }
        match wait {
            Wait::Nobody => {}
            Wait::Block => self.block = Effects::default(),
            Wait::Grid => *self = Self::default(),
        }
        self.block.add(next);
        self.grid.add(next);
    }

    pub fn add(&mut self, other: &Self) {
        self.block.add(&other.block);
        self.grid.add(&other.grid);
    }

    pub fn swapped(&self, swaps: &[(Resource, Resource)]) -> Self {
        Self { block: self.block.swapped(swaps), grid: self.grid.swapped(swaps) }
    }
}
