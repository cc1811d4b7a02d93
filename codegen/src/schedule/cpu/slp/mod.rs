//! Superword-level parallelism (SLP): vectors for a loop that has only one row, such as a filter over a few small
//! matrices.
//!
//! Its body has been unrolled to scalars, and there are no neighbouring rows to fill the lanes. So operations that are
//! alike within the body share an instruction instead, and the state stays in vector registers.

mod bundles;

use rustc_hash::{FxHashMap, FxHashSet};
use xlac_ir::lir::{Block, Inst, Program, Reg, Stmt, Type, Var};

use self::bundles::{Bundle, Bundles};

/// Wider vectors would seldom be full, and are slower to rearrange.
const MAX_BYTES: u32 = 32;
/// Rearranging lanes lengthens the loop's critical path, so the body has to shrink to this share of its cost.
const WORTHWHILE: f64 = 0.7;

pub fn pack_loops(program: &mut Program, vector_bytes: u32) {
    let body = std::mem::take(&mut program.body);
    program.body = pack_block(program, body, vector_bytes.min(MAX_BYTES).into());
}

fn pack_block(program: &mut Program, block: Block, vector_bytes: i64) -> Block {
    let mut packed = Block::new();
    for mut stmt in block {
        let mut after = Block::new();
        if let Stmt::For { body, .. } = &mut stmt {
            if !is_straight(body) {
                *body = pack_block(program, std::mem::take(body), vector_bytes);
            } else if let Some(mut new) = Packer::rewrite(program, body, vector_bytes) {
                packed.append(&mut new.before);
                program.regs.append(&mut new.regs);
                program.vars.append(&mut new.vars);
                (*body, after) = (new.body, new.after);
            }
        }
        packed.push(stmt);
        packed.append(&mut after);
    }
    packed
}

/// Whether a body reads all that it needs, each variable once, before it writes anything, and has no control flow.
fn is_straight(body: &Block) -> bool {
    let first_write = body.iter().position(|stmt| !matches!(stmt, Stmt::Let(..))).unwrap_or(body.len());
    let (reads, writes) = body.split_at(first_write);
    let mut seen = FxHashSet::default();
    let mut only_reads = |inst: &Inst| match inst {
        Inst::Get(var) => seen.insert(*var),
        _ => inst.is_pure() || matches!(inst, Inst::Load(_)),
    };
    reads.iter().all(|stmt| matches!(stmt, Stmt::Let(_, inst) if only_reads(inst)))
        && writes.iter().all(|stmt| match stmt {
            Stmt::Let(_, inst) => inst.is_pure(),
            _ => matches!(stmt, Stmt::Store(..) | Stmt::Set(..)),
        })
}

fn cost(body: &Block) -> f64 {
    let of = |stmt: &Stmt| match stmt {
        Stmt::Let(_, Inst::Map(op, _)) => op.cost(),
        Stmt::Let(_, Inst::Pack(parts)) => parts.len() as u32,
        Stmt::Let(_, Inst::Get(_) | Inst::Extract(_, 0)) | Stmt::Set(..) => 0,
        _ => 1,
    };
    body.iter().map(of).sum::<u32>().into()
}

/// A loop's new body, what goes around the loop, and the registers and variables that they add to the program.
#[derive(Default)]
struct Packed {
    before: Block,
    body: Block,
    after: Block,
    regs: Vec<Type>,
    vars: Vec<Type>,
}

/// Emits each value when it is first asked for. Scalars keep their registers.
struct Packer<'a> {
    program: &'a Program,
    bundles: &'a Bundles<'a>,
    new: Packed,
    scalars: FxHashSet<Reg>,
    vectors: FxHashMap<Bundle, Reg>,
}

impl Packer<'_> {
    fn rewrite(program: &Program, body: &Block, vector_bytes: i64) -> Option<Packed> {
        let bundles = &Bundles::find(program, body, vector_bytes);
        let (new, scalars, vectors) = Default::default();
        let mut packer = Packer { program, bundles, new, scalars, vectors };
        let carriers: Vec<Var> =
            bundles.state.iter().zip(&bundles.list).map(|(vars, olds)| packer.carry(vars, olds)).collect();
        let (mut writes, mut nexts) = (Block::new(), FxHashMap::default());
        for stmt in body {
            match stmt {
                Stmt::Set(var, next) if bundles.state.iter().any(|vars| vars.contains(var)) => {
                    nexts.extend([(*var, *next)]);
                }
                Stmt::Set(_, value) | Stmt::Store(_, value) => {
                    let address = if let Stmt::Store(address, _) = stmt { Some(address.operands()) } else { None };
                    address.into_iter().flatten().chain([*value]).for_each(|reg| packer.scalar(reg));
                    writes.push(stmt.clone());
                }
                _ => {}
            }
        }
        for (vars, carrier) in bundles.state.iter().zip(carriers) {
            let mut lanes: Bundle = vars.iter().map(|var| Some(nexts[var])).collect();
            lanes.resize(vars.len().next_power_of_two(), None);
            writes.push(Stmt::Set(carrier, packer.vector(&lanes)));
        }
        packer.new.body.append(&mut writes);
        Some(packer.new).filter(|new| !bundles.state.is_empty() && cost(&new.body) < WORTHWHILE * cost(body))
    }

    fn define(&mut self, block: fn(&mut Packed) -> &mut Block, inst: Inst, ty: Type) -> Reg {
        let reg = Reg::new(self.program.regs.len() + self.new.regs.len());
        self.new.regs.push(ty);
        block(&mut self.new).push(Stmt::Let(reg, inst));
        reg
    }

    /// Makes one variable stand for `vars` while the loop runs.
    fn carry(&mut self, vars: &[Var], olds: &Bundle) -> Var {
        let scalar = self.program.vars[vars[0].index()];
        let (ty, carrier) =
            (Type { lanes: olds.len() as u32, ..scalar }, Var::new(self.program.vars.len() + self.new.vars.len()));
        self.new.vars.push(ty);
        let mut firsts: Vec<Reg> =
            vars.iter().map(|&var| self.define(|new| &mut new.before, Inst::Get(var), scalar)).collect();
        firsts.resize(olds.len(), firsts[0]);
        let first = self.define(|new| &mut new.before, Inst::Pack(firsts), ty);
        self.new.before.push(Stmt::Set(carrier, first));
        let old = self.define(|new| &mut new.body, Inst::Get(carrier), ty);
        self.vectors.insert(olds.clone(), old);
        let last = self.define(|new| &mut new.after, Inst::Get(carrier), ty);
        for (lane, &var) in (0..).zip(vars) {
            let element = self.define(|new| &mut new.after, Inst::Extract(last, lane), scalar);
            self.new.after.push(Stmt::Set(var, element));
        }
        carrier
    }

    fn scalar(&mut self, reg: Reg) {
        let Some(&inst) = self.bundles.definitions.get(&reg).filter(|_| self.scalars.insert(reg)) else { return };
        let inst = match self.bundles.places.get(&reg) {
            Some(&(bundle, lane)) => Inst::Extract(self.vector(&self.bundles.list[bundle]), lane as u32),
            None => {
                inst.operands().into_iter().for_each(|operand| self.scalar(operand));
                inst.clone()
            }
        };
        self.new.body.push(Stmt::Let(reg, inst));
    }

    /// A vector with these `lanes`. Unused lanes repeat a used one, so that they never hold a subnormal or another
    /// value that is slow.
    fn vector(&mut self, lanes: &Bundle) -> Reg {
        if let Some(&known) = self.vectors.get(lanes) {
            return known;
        }
        let (bundles, first) = (self.bundles, lanes.iter().flatten().next().copied().expect("a bundle has a member"));
        let (ty, all) = (
            Type { lanes: lanes.len() as u32, ..self.program.ty(first) },
            lanes.iter().map(|reg| reg.unwrap_or(first)),
        );
        let home = |reg: Reg| bundles.places.get(&reg).map(|place| place.0);
        let reg = match (home(first), bundles.operation(first)) {
            (Some(bundle), Some((op, operands))) if bundles.list[bundle] == *lanes => {
                let operand = |position: usize| {
                    let of = |member: Reg| bundles.definitions[&member].operands()[position];
                    self.vector(&lanes.iter().map(|member| member.map(of)).collect())
                };
                let operands = (0..operands.len()).map(operand).collect();
                self.define(|new| &mut new.body, Inst::Map(op, operands), ty)
            }
            (Some(bundle), _) if all.clone().all(|reg| home(reg) == Some(bundle)) => {
                let source = self.vector(&bundles.list[bundle]);
                let picks = all.map(|reg| bundles.places[&reg].1 as u32).collect();
                self.define(|new| &mut new.body, Inst::Permute(source, source, picks), ty)
            }
            _ => {
                all.clone().for_each(|reg| self.scalar(reg));
                let varies = all.clone().any(|reg| bundles.definitions.contains_key(&reg));
                let inst =
                    if all.clone().all(|reg| reg == first) { Inst::Splat(first) } else { Inst::Pack(all.collect()) };
                self.define(if varies { |new| &mut new.body } else { |new| &mut new.before }, inst, ty)
            }
        };
        self.vectors.insert(lanes.clone(), reg);
        reg
    }
}
