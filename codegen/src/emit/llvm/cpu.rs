//! A CPU kernel: `fn(args, begin, end, scratch)`, which runs a range of blocks of one thread.

use inkwell::attributes::{Attribute, AttributeLoc};
use inkwell::context::Context;
use inkwell::module::{Linkage, Module};
use inkwell::values::{BasicValue, InstructionOpcode, PointerValue};
use inkwell::{AddressSpace, AtomicOrdering, AtomicRMWBinOp};
use xlac_ir::DType;
use xlac_ir::lir::{Address, Block, Inst, Intrinsic, Program, Reg, Stmt, Type};
use xlac_ir::scalar::ScalarOp;

use super::emitter::{Built, Counting, Emitter, Platform, Value};
use super::failure;

const ORDER: AtomicOrdering = AtomicOrdering::Monotonic;
/// Guesses for loops whose bounds vary: those around other loops, and the innermost.
const OUTER_TRIPS: i64 = 8;
const INNER_TRIPS: i64 = 128;
/// A loop that carries this many variables holds a tile in registers. It is marked as the hottest, so that other loops
/// spill instead.
const TILE_SUMS: usize = 4;

pub fn build<'c>(context: &'c Context, module: &Module<'c>, program: &Program, level: crate::Cpu) -> Built<()> {
    let (pointer, long) = (context.ptr_type(AddressSpace::default()), context.i64_type());
    let signature = context.void_type().fn_type(&[pointer.into(), long.into(), long.into(), pointer.into()], false);
    let function = module.add_function(&program.name, signature, None);
    let no_unwinding = context.create_enum_attribute(Attribute::get_named_enum_kind_id("nounwind"), 0);
    function.add_attribute(AttributeLoc::Function, no_unwinding);
    let [table, begin, end, scratch] = function.get_params()[..] else { unreachable!("it has four parameters") };

    let mut e = Emitter::new(context, module, program, function);
    for index in 0..program.arguments.len() {
        let entry = e.advance(pointer.into(), table, e.int(DType::I64, index as i64)).into_pointer_value();
        e.arguments.push(e.builder.build_load(pointer, entry, "")?.into_pointer_value());
    }
    e.place_shared(scratch.into_pointer_value());
    if !level.has_avx512() {
        e.masks = vec![None; program.regs.len()];
    }
    let unknown_truth = e.builder.build_is_not_null(table.into_pointer_value(), "")?.into();
    let unknown_truth = level.has_avx512().then_some(unknown_truth);
    let mut uses_amx = false;
    program.body.iter().for_each(|stmt| stmt.walk(&mut |stmt| uses_amx |= matches!(stmt, Stmt::Amx(_))));
    if uses_amx {
        e.configure_tiles()?;
    }
    let blocks =
        Counting { start: begin.into_int_value(), end: end.into_int_value(), step: 1, trips: Some(OUTER_TRIPS) };
    e.count(blocks, &[], |e, block| {
        let block = e.builder.build_int_truncate(block, context.i32_type(), "")?.into();
        e.block(&Cpu { block, level, unknown_truth }, &program.body)
    })?;
    let mut streamed = false;
    for stmt in &program.body {
        stmt.walk(&mut |stmt| streamed |= matches!(stmt, Stmt::Store(address, _) if streams(address, level)));
    }
    if streamed {
        // Nothing else orders such stores before the signal that the blocks are done.
        e.invoke("llvm.x86.sse.sfence", &[], &[])?;
    }
    if uses_amx {
        e.release_tiles()?;
    }
    e.builder.build_return(None)?;
    Ok(())
}

/// Arm cores find out for themselves which stores should go past the caches.
fn streams(address: &Address, level: crate::Cpu) -> bool {
    address.nontemporal && level != crate::Cpu::Neon
}

struct Cpu<'c> {
    block: Value<'c>,
    level: crate::Cpu,
    /// True, which LLVM cannot tell. For AVX-512, LLVM 22 turns a store of truncated integers whose mask is a constant
    /// with one lane into a store of the untruncated one, so such masks are hidden behind this.
    unknown_truth: Option<Value<'c>>,
}

impl<'c> Platform<'c> for Cpu<'c> {
    fn define(&self, e: &Emitter<'_, 'c>, inst: &Inst, ty: Type) -> Built<Value<'c>> {
        let place = |address| e.pointer(address, ty.dtype).into_pointer_value();
        match inst {
            Inst::BlockId => Ok(self.block),
            Inst::ThreadId => Ok(e.int(DType::I32, 0)),
            Inst::Intrinsic(Intrinsic::Dot(dtype), operands) => {
                dot(e, *dtype, [0, 1, 2].map(|at| e.get(operands[at])), ty, self.level)
            }
            Inst::Intrinsic(which, operands) => avx512(e, *which, operands.iter().map(|&reg| e.get(reg)).collect(), ty),
            Inst::Load(address) => load(e, address, ty, self.level),
            Inst::LoadFresh(address) => {
                let (value, load) = e.load(place(address).into(), ty, ty.dtype.bytes())?;
                load.set_atomic_ordering(ORDER).map_err(failure)?;
                Ok(value)
            }
            Inst::Atomic { op, address, value } => atomic(e, *op, place(address), e.get(*value), ty.dtype),
            Inst::CompareExchange { address, expected, new } => {
                let pair = e.builder.build_cmpxchg(place(address), e.get(*expected), e.get(*new), ORDER, ORDER)?;
                Ok(e.builder.build_extract_value(pair, 0, "")?)
            }
            _ => Err(failure(format!("a CPU has no {inst:?}"))),
        }
    }

    fn store(&self, e: &Emitter<'_, 'c>, address: &Address, value: Reg) -> Built<()> {
        let (ty, value) = (e.program.ty(value), e.get(value));
        let pointer = e.pointer(address, ty.dtype);
        let whole = || {
            if !streams(address, self.level) {
                // LLVM would make a masked store of a select that keeps some old elements.
                let selects =
                    value.as_instruction_value().is_some_and(|found| found.get_opcode() == InstructionOpcode::Select);
                let stays_plain = selects && ty.lanes > 1 && !self.level.has_avx512() || is_forwarded_wrongly(ty);
                return e.store(pointer, value, ty.dtype.bytes())?.set_volatile(stays_plain).map_err(failure);
            }
            let store = e.store(pointer, value, ty.dtype.bytes() * i64::from(address.aligned))?;
            let yes = e.context.metadata_node(&[e.int(DType::I32, 1).into()]);
            store.set_metadata(yes, e.context.get_kind_id("nontemporal")).map_err(failure)
        };
        let Some(mut mask) = lane_mask(e, address, ty)? else {
            return address.mask.map_or_else(whole, |mask| e.when(e.get(mask), whole));
        };
        if let Some(truth) = self.unknown_truth.filter(|_| !ty.dtype.is_float() || ty.dtype.bits() < 32) {
            let truth = e.splat(truth, ty.lanes)?.into_vector_value();
            mask = e.builder.build_and(mask.into_vector_value(), truth, "")?.into();
        }
        let name = if pointer.is_vector_value() { "llvm.masked.scatter" } else { "llvm.masked.store" };
        let masked = || e.invoke(name, &[value.get_type(), pointer.get_type()], &[value, pointer, mask]).map(drop);
        if pointer.is_vector_value() || self.level.has_avx512() {
            return masked();
        }
        if mask.into_vector_value().is_const() {
            return e.store_picked(pointer, value, mask, ty);
        }
        // Without mask registers a masked store takes dozens of cycles, and most masks are full.
        e.either(e.call("llvm.vector.reduce.and", &[mask.get_type()], &[mask])?, [&whole, &masked])
    }

    fn expected_trips(&self, known: Option<i64>, body: &Block) -> Option<i64> {
        let (mut is_innermost, mut sums) = (true, 0);
        for stmt in body {
            stmt.walk(&mut |stmt| is_innermost &= !matches!(stmt, Stmt::For { .. } | Stmt::While { .. }));
            sums += usize::from(matches!(stmt, Stmt::Set(..)));
        }
        Some(match is_innermost {
            true if sums >= TILE_SUMS => i64::MAX,
            true => known.unwrap_or(INNER_TRIPS),
            false => known.unwrap_or(OUTER_TRIPS),
        })
    }

    fn synchronize(&self, e: &Emitter<'_, 'c>, stmt: &Stmt) -> Built<()> {
        if *stmt == Stmt::Fence {
            e.builder.build_fence(AtomicOrdering::SequentiallyConsistent, false, "")?;
        }
        Ok(())
    }
}

/// LLVM 22 forwards a stored vector that fits a general register to a load of its first lane, and can then lose the load's sign
/// extension. A volatile store is not forwarded.
fn is_forwarded_wrongly(ty: Type) -> bool {
    ty.lanes > 1 && ty.dtype.is_integer() && i64::from(ty.lanes) * ty.dtype.bytes() <= 8
}

/// A flag for each lane, if the lanes have masks or addresses of their own.
fn lane_mask<'c>(e: &Emitter<'_, 'c>, address: &Address, ty: Type) -> Built<Option<Value<'c>>> {
    let mask = address.mask.map_or_else(|| e.int(DType::Bool, 1), |mask| e.get(mask));
    if mask.is_vector_value() {
        return Ok(Some(mask));
    }
    e.get(address.offset).is_vector_value().then(|| e.splat(mask, ty.lanes)).transpose()
}

fn load<'c>(e: &Emitter<'_, 'c>, address: &Address, ty: Type, level: crate::Cpu) -> Built<Value<'c>> {
    // Gathers are microcoded on AMD's cores, and on Intel's older ones since the mitigation of Downfall.
    if address.mask.is_none() && e.get(address.offset).is_vector_value() && level != crate::Cpu::Amx {
        return load_each_lane(e, address, ty);
    }
    let (mut pointer, zero) = (e.pointer(address, ty.dtype), e.ty(ty).const_zero());
    if let Some(mask) = lane_mask(e, address, ty)? {
        let name = if pointer.is_vector_value() { "llvm.masked.gather" } else { "llvm.masked.load" };
        let masked = || e.call(name, &[e.ty(ty), pointer.get_type()], &[pointer, mask, zero]);
        let is_native = level.has_avx512() || level == crate::Cpu::Avx2 && ty.dtype.bytes() >= 4;
        if is_native || pointer.is_vector_value() || mask.into_vector_value().is_const() {
            return masked();
        }
        // It becomes a branch for each lane, and most masks are full.
        let whole = || Ok(e.load(pointer, ty, ty.dtype.bytes())?.0);
        return e.choose(e.call("llvm.vector.reduce.and", &[mask.get_type()], &[mask])?, [&whole, &masked]);
    }
    if let Some(mask) = address.mask {
        // Reading zeros from elsewhere needs no branch.
        let name = format!("zeros.{}.{}", ty.dtype, ty.lanes);
        let zeros = e.module.get_global(&name).unwrap_or_else(|| {
            let zeros = e.module.add_global(e.ty(ty), None, &name);
            zeros.set_initializer(&zero);
            zeros.set_constant(true);
            zeros.set_linkage(Linkage::Private);
            zeros
        });
        pointer = e.builder.build_select(e.get(mask).into_int_value(), pointer, zeros.as_pointer_value().into(), "")?;
    }
    Ok(e.load(pointer, ty, ty.dtype.bytes())?.0)
}

/// The offsets pass through the stack, since loading one takes less time than extracting it. LLVM must not
/// [forward](is_forwarded_wrongly) them.
fn load_each_lane<'c>(e: &Emitter<'_, 'c>, address: &Address, ty: Type) -> Built<Value<'c>> {
    let (index, element) = (Type::scalar(e.program.ty(address.offset).dtype), Type::scalar(ty.dtype));
    let offsets = e.get(address.offset);
    let slot = e.stack_slot(offsets.get_type())?;
    e.store(slot, offsets, index.dtype.bytes())?.set_volatile(true).map_err(failure)?;
    let read = |lane: u32| {
        let offset =
            e.load(e.advance(e.ty(index), slot, e.int(DType::I64, lane.into())), index, index.dtype.bytes())?.0;
        Ok(e.load(e.advance(e.ty(element), e.memory(address.memory), offset), element, ty.dtype.bytes())?.0)
    };
    e.pack(&(0..ty.lanes).map(read).collect::<Built<Vec<_>>>()?)
}

fn atomic<'c>(
    e: &Emitter<'_, 'c>,
    op: Option<ScalarOp>,
    place: PointerValue<'c>,
    value: Value<'c>,
    dtype: DType,
) -> Built<Value<'c>> {
    let op = match op {
        None => AtomicRMWBinOp::Xchg,
        Some(ScalarOp::Add) => AtomicRMWBinOp::Add,
        Some(ScalarOp::And) => AtomicRMWBinOp::And,
        Some(ScalarOp::Or) => AtomicRMWBinOp::Or,
        Some(ScalarOp::Xor) => AtomicRMWBinOp::Xor,
        Some(ScalarOp::Max) if dtype.is_signed() => AtomicRMWBinOp::Max,
        Some(ScalarOp::Min) if dtype.is_signed() => AtomicRMWBinOp::Min,
        Some(ScalarOp::Max) => AtomicRMWBinOp::UMax,
        Some(ScalarOp::Min) => AtomicRMWBinOp::UMin,
        Some(op) => return Err(failure(format!("there is no atomic {op}"))),
    };
    Ok(e.builder.build_atomicrmw(op, place, value.into_int_value(), ORDER)?.into())
}

/// On whole registers of any width.
fn dot<'c>(
    e: &Emitter<'_, 'c>,
    dtype: DType,
    [x, y, sum]: [Value<'c>; 3],
    ty: Type,
    level: crate::Cpu,
) -> Built<Value<'c>> {
    let (bits, elements) = (32 * ty.lanes, Type { dtype, lanes: 32 / dtype.bits() * ty.lanes });
    let (x, y) = (e.bitcast(x, elements)?, e.bitcast(y, elements)?);
    if dtype.bits() == 8 {
        let (unsigned, signed) = if dtype.is_signed() { (y, x) } else { (x, y) };
        return e.call(&format!("llvm.x86.avx512.vpdpbusd.{bits}"), &[], &[sum, unsigned, signed]);
    }
    if dtype == DType::BF16 {
        return e.call(&format!("llvm.x86.avx512bf16.dpbf16ps.{bits}"), &[], &[sum, x, y]);
    }
    if matches!(level, crate::Cpu::Avx512Vnni | crate::Cpu::Avx512Bf16 | crate::Cpu::Amx) {
        return e.call(&format!("llvm.x86.avx512.vpdpwssd.{bits}"), &[], &[sum, x, y]);
    }
    let name = match bits {
        128 => "llvm.x86.sse2.pmadd.wd",
        256 => "llvm.x86.avx2.pmadd.wd",
        _ => "llvm.x86.avx512.pmaddw.d.512",
    };
    Ok(e.builder.build_binop(InstructionOpcode::Add, sum, e.call(name, &[], &[x, y])?, "")?)
}

/// These exist for whole registers only, so a short vector is padded and a long one is halved.
fn avx512<'c>(e: &Emitter<'_, 'c>, which: Intrinsic, mut operands: Vec<Value<'c>>, ty: Type) -> Built<Value<'c>> {
    let (lanes, bits) = (ty.lanes, ty.lanes * ty.dtype.bits());
    let picked = |picks: &dyn Fn(u32) -> u32, lanes: u32| {
        let parts = operands.iter().map(|&operand| e.permute(operand, operand, (0..lanes).map(picks)));
        avx512(e, which, parts.collect::<Built<_>>()?, Type { lanes, ..ty })
    };
    if bits < 128 {
        let padded = picked(&|lane| lane % lanes, 128 / ty.dtype.bits())?;
        return e.permute(padded, padded, 0..lanes);
    }
    if bits > 512 {
        return e.permute(picked(&|lane| lane, lanes / 2)?, picked(&|lane| lane + lanes / 2, lanes / 2)?, 0..lanes);
    }
    let all_lanes = e.int(if lanes == 16 { DType::I16 } else { DType::I8 }, -1);
    operands.extend([e.ty(ty).const_zero(), all_lanes]);
    let name = match which {
        Intrinsic::Scale => "mask.scalef",
        Intrinsic::Rsqrt => "rsqrt14",
        _ => return Err(failure(format!("a CPU has no {which:?}"))),
    };
    if which == Intrinsic::Scale && bits == 512 {
        const CURRENT_ROUNDING: i64 = 4;
        operands.push(e.int(DType::I32, CURRENT_ROUNDING));
    }
    let kind = if ty.dtype == DType::F32 { "ps" } else { "pd" };
    e.call(&format!("llvm.x86.avx512.{name}.{kind}.{bits}"), &[], &operands)
}
