//! Splits vectors into their lanes, for threads that have no vector arithmetic. Wide memory accesses stay.

use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};
use xlac_ir::lir::{Address, Builder, Inst, Memory, Program, Reg, Stmt, Type, Var};
use xlac_ir::scalar::ScalarOp;

use super::Definitions;
use super::rewrite::{Rewrite, builder_like};

type Lanes = SmallVec<[Reg; 4]>;

pub fn scalarize(old: &Program, vector_bytes: u32, vector_atomics: bool) -> Program {
    let mut builder = builder_like(old);
    let (mut first_vars, packed) = (Vec::new(), packed_variables(old, vector_bytes));
    for (&ty, &is_packed) in old.vars.iter().zip(&packed) {
        first_vars.push(builder.program.vars.len());
        let (count, ty) = if is_packed { (1, ty) } else { (ty.lanes, Type::scalar(ty.dtype)) };
        builder.program.vars.extend((0..count).map(|_| ty));
    }
    let (lanes, wholes) = (vec![smallvec![Reg(0)]; old.regs.len()], FxHashMap::default());
    let mut pass = Scalarize { old, builder, vector_bytes, vector_atomics, lanes, first_vars, packed, wholes };
    pass.statements(&old.body);
    pass.builder.finish()
}

/// The variables that only ever take a whole load of narrow elements, as those of a prefetch do. They stay vectors:
/// unpacking one would wait for its load, and take more registers.
fn packed_variables(program: &Program, vector_bytes: u32) -> Vec<bool> {
    let is_narrow =
        |ty: &Type| ty.dtype.bytes() < 4 && (4..=vector_bytes).contains(&(ty.lanes * ty.dtype.bytes() as u32));
    let (mut packed, definitions) = (Vec::from_iter(program.vars.iter().map(is_narrow)), Definitions::new(program));
    let is_whole_load = |value: Reg| match definitions.get(value) {
        Some(Inst::Load(address)) => {
            address.aligned >= program.ty(value).lanes && address.operands().all(|reg| program.ty(reg).lanes == 1)
        }
        _ => false,
    };
    for stmt in &program.body {
        stmt.walk(&mut |stmt| {
            if let Stmt::Set(var, value) = stmt {
                packed[var.index()] &= is_whole_load(*value);
            }
        });
    }
    packed
}

struct Scalarize<'a> {
    old: &'a Program,
    builder: Builder,
    vector_bytes: u32,
    vector_atomics: bool,
    lanes: Vec<Lanes>,
    first_vars: Vec<usize>,
    /// See [`packed_variables`].
    packed: Vec<bool>,
    /// For each load, its last piece as a vector.
    wholes: FxHashMap<Reg, Reg>,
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
                self.wholes.insert(old, loaded);
            }
        } else if let Inst::Get(var) = inst
            && self.packed[var.index()]
        {
            let whole = self.builder.get(self.variable(*var));
            lanes.extend((0..ty.lanes).map(|lane| self.builder.extract(whole, lane)));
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
        if self.packed[var.index()] {
            return self.builder.set(self.variable(var), self.wholes[&old]);
        }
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
