//! Splits vectors into their lanes, for threads that have no vector arithmetic. Wide memory accesses stay.

use smallvec::{SmallVec, smallvec};
use xlac_ir::lir::{Address, Builder, Inst, Memory, Program, Reg, Type, Var};
use xlac_ir::scalar::ScalarOp;

use super::rewrite::{Rewrite, builder_like};

type Lanes = SmallVec<[Reg; 4]>;

pub fn scalarize(old: &Program, vector_bytes: u32, vector_atomics: bool) -> Program {
    let mut builder = builder_like(old);
    let mut first_vars = Vec::new();
    for ty in &old.vars {
        first_vars.push(builder.program.vars.len());
        builder.program.vars.extend((0..ty.lanes).map(|_| Type::scalar(ty.dtype)));
    }
    let lanes = vec![smallvec![Reg(0)]; old.regs.len()];
    let mut pass = Scalarize { old, builder, vector_bytes, vector_atomics, lanes, first_vars };
    pass.statements(&old.body);
    pass.builder.finish()
}

struct Scalarize<'a> {
    old: &'a Program,
    builder: Builder,
    vector_bytes: u32,
    vector_atomics: bool,
    lanes: Vec<Lanes>,
    first_vars: Vec<usize>,
}

impl Scalarize<'_> {
    /// A scalar stands for all lanes.
    fn lane(&self, old: Reg, lane: u32) -> Reg {
        let lanes = &self.lanes[old.index()];
        lanes[lane as usize % lanes.len()]
    }

    /// How many lanes one access can move, and the address of each such piece.
    fn pieces(&mut self, address: &Address, ty: Type) -> (u32, SmallVec<[Address; 4]>) {
        let is_uniform = |reg: Reg| self.lanes[reg.index()].iter().all(|&lane| lane == self.lane(reg, 0));
        let consecutive = self.old.ty(address.offset).lanes == 1;
        let aligned = 1 << address.aligned.max(1).trailing_zeros();
        let width = match consecutive && address.mask.is_none_or(is_uniform) {
            true => ty.lanes.min(aligned).min(self.vector_bytes / ty.dtype.bytes() as u32).max(1),
            false => 1,
        };
        let piece = |lane: u32| {
            let piece = address.renamed(|reg| self.lane(reg, lane));
            let skipped = if consecutive { lane.into() } else { 0 };
            Address { offset: self.builder.map_int(ScalarOp::Add, piece.offset, skipped), aligned: width, ..piece }
        };
        (width, (0..ty.lanes).step_by(width as usize).map(piece).collect())
    }

    fn one_lane(&mut self, inst: &Inst, lane: u32, ty: Type) -> Reg {
        match inst {
            Inst::Ramp => self.builder.int(ty.dtype, lane.into()),
            Inst::Splat(a) => self.lane(*a, 0),
            Inst::Extract(a, pick) => self.lane(*a, *pick),
            Inst::Pack(parts) => self.lane(parts[lane as usize], 0),
            Inst::Permute(a, b, picks) => {
                let pick = picks[lane as usize];
                self.lane(if pick < self.old.ty(*a).lanes { *a } else { *b }, pick)
            }
            Inst::Any(a) => {
                let flags = &self.lanes[a.index()];
                flags[1..].iter().fold(flags[0], |any, &flag| self.builder.map(ScalarOp::Or, &[any, flag]))
            }
            Inst::Get(var) => self.builder.get(Var::new(self.first_vars[var.index()] + lane as usize)),
            Inst::Map(op, operands) => {
                let operands: Lanes = operands.iter().map(|&reg| self.lane(reg, lane)).collect();
                self.builder.map_to(*op, &operands, ty.dtype)
            }
            _ => {
                let inst = inst.renamed(|reg| self.lane(reg, lane));
                self.builder.inst(inst, Type::scalar(ty.dtype))
            }
        }
    }
}

impl Rewrite for Scalarize<'_> {
    fn builder(&mut self) -> &mut Builder {
        &mut self.builder
    }

    fn define(&mut self, old: Reg, inst: &Inst) {
        let ty = self.old.ty(old);
        let mut lanes = Lanes::new();
        if let Inst::Load(address) = inst {
            let (width, pieces) = self.pieces(address, ty);
            for piece in pieces {
                let loaded = self.builder.load(piece, Type { lanes: width, ..ty });
                lanes.extend((0..width).map(|lane| self.builder.extract(loaded, lane)));
            }
        } else if let Inst::Atomic { op, address, value } = *inst {
            let is_wide = self.vector_atomics && matches!(address.memory, Memory::Argument(_));
            let (width, pieces) = self.pieces(&if is_wide { address } else { address.aligned(1) }, ty);
            for (address, parts) in pieces.into_iter().zip(self.lanes[value.index()].chunks(width as usize)) {
                let value = self.builder.pack(parts);
                let found = self.builder.inst(Inst::Atomic { op, address, value }, Type { lanes: width, ..ty });
                lanes.extend((0..width).map(|lane| self.builder.extract(found, lane)));
            }
        } else {
            lanes.extend((0..ty.lanes).map(|lane| self.one_lane(inst, lane, ty)));
        }
        self.lanes[old.index()] = lanes;
    }

    fn set(&mut self, var: Var, old: Reg) {
        for (index, &value) in (self.first_vars[var.index()]..).zip(&self.lanes[old.index()]) {
            self.builder.set(Var::new(index), value);
        }
    }

    fn store(&mut self, address: &Address, old: Reg) {
        let (width, pieces) = self.pieces(address, self.old.ty(old));
        for (piece, parts) in pieces.into_iter().zip(self.lanes[old.index()].chunks(width as usize)) {
            let value = self.builder.pack(parts);
            self.builder.store(piece, value);
        }
    }

    fn variable(&self, old: Var) -> Var {
        Var::new(self.first_vars[old.index()])
    }

    fn scalar(&mut self, old: Reg) -> &mut Reg {
        &mut self.lanes[old.index()][0]
    }
}
