//! A kernel for NVIDIA's cards. What LLVM cannot say without a branch is written as inline PTX.

use inkwell::AddressSpace;
use inkwell::attributes::{Attribute, AttributeLoc};
use inkwell::context::Context;
use inkwell::module::Module;
use inkwell::types::{AnyType, BasicMetadataTypeEnum, BasicType};
use inkwell::values::{BasicMetadataValueEnum, FunctionValue, InstructionOpcode};
use xlac_ir::DType::{self, Bool, I32, U8, U16, U32, U64};
use xlac_ir::commas;
use xlac_ir::lir::matrix::Matrix;
use xlac_ir::lir::{Address, Inst, Intrinsic, Memory, Program, Reg, Shuffle, Stmt, Type, Var};
use xlac_ir::scalar::ScalarOp;

use super::emitter::{Built, Emitter, Platform, Value};
use super::failure;
use crate::emit::ptx::matrix::{Assembly, Operand, assembly};
use crate::emit::ptx::pipeline::opening;
use crate::emit::ptx::{byte_selector, float8};

const KERNEL_CONVENTION: u32 = 71;
const GLOBAL: u16 = 1;
const SHARED: u16 = 3;

pub fn build<'c>(context: &'c Context, module: &Module<'c>, program: &Program, sm: u32) -> Built<()> {
    let mut parameters = vec![context.ptr_type(GLOBAL.into()).into(); program.arguments.len()];
    parameters.resize(parameters.len() + program.tensor_maps.len(), context.ptr_type(AddressSpace::default()).into());
    let function = module.add_function(&program.name, context.void_type().fn_type(&parameters, false), None);
    function.set_call_conventions(KERNEL_CONVENTION);
    for (bound, value) in [("nvvm.reqntid", program.threads), ("nvvm.minctasm", program.resident_blocks)] {
        function.add_attribute(AttributeLoc::Function, context.create_string_attribute(bound, &value.to_string()));
    }
    if program.cluster > 1 {
        let size = context.create_string_attribute("nvvm.cluster_dim", &program.cluster.to_string());
        function.add_attribute(AttributeLoc::Function, size);
    }
    (program.arguments.len()..parameters.len()).for_each(|number| pass_tensor_map(context, function, number as u32));
    let mut e = Emitter::new(context, module, program, function);
    e.arguments = function.get_param_iter().map(Value::into_pointer_value).collect();
    if !program.shared.is_empty() {
        let shared = module.add_global(context.i8_type().array_type(0), Some(AddressSpace::from(SHARED)), "shared");
        // Tiles for matrix units need this much.
        shared.set_alignment(1024);
        e.place_shared(shared.as_pointer_value());
    }
    if let Some(wait) = opening(program) {
        inline(&e, wait, &[], &[], Effect::Memory)?;
    }
    e.block(&Nvptx { sm }, &program.body)?;
    e.builder.build_return(None)?;
    Ok(())
}

/// Its 128 bytes come by value, and the copy engine reads them where they are.
fn pass_tensor_map(context: &Context, function: FunctionValue, parameter: u32) {
    let (kind, bytes) = (Attribute::get_named_enum_kind_id, context.i8_type().array_type(128).as_any_type_enum());
    let attributes = [
        context.create_type_attribute(kind("byval"), bytes),
        context.create_enum_attribute(kind("align"), 64),
        context.create_string_attribute("nvvm.grid_constant", ""),
    ];
    attributes.into_iter().for_each(|attribute| function.add_attribute(AttributeLoc::Param(parameter), attribute));
}

struct Nvptx {
    sm: u32,
}

impl<'c> Platform<'c> for Nvptx {
    fn define(&self, e: &Emitter<'_, 'c>, inst: &Inst, ty: Type) -> Built<Value<'c>> {
        let whole_warp = e.int(I32, -1);
        match inst {
            Inst::BlockId => e.call("llvm.nvvm.read.ptx.sreg.ctaid.x", &[], &[]),
            Inst::Blocks => e.call("llvm.nvvm.read.ptx.sreg.nctaid.x", &[], &[]),
            Inst::ThreadId => e.call("llvm.nvvm.read.ptx.sreg.tid.x", &[], &[]),
            Inst::Intrinsic(which, operands) => {
                let unary = |text: &str| Ok(inline(e, text, &[ty.dtype], &[e.get(operands[0])], Effect::None)?[0]);
                let word =
                    |text: &str| Ok(inline(e, text, &[U32], &[0, 1].map(|at| e.get(operands[at])), Effect::None)?[0]);
                let name = match which {
                    Intrinsic::Pair(half) => return word(&format!("cvt.rn.{half}x2.f32 $0, $2, $1;")),
                    Intrinsic::Packed(op, half) => return word(&format!("{op}.rn.{half}x2 $0, $1, $2;")),
                    Intrinsic::Bytes(picks) => {
                        return word(&format!("prmt.b32 $0, $1, $2, {};", byte_selector(*picks)));
                    }
                    Intrinsic::Narrow(to) => return unary(&float8::narrow(*to)),
                    Intrinsic::Widen(from) => return unary(&float8::widen(*from)),
                    Intrinsic::Exp2 => "ex2.approx.ftz",
                    Intrinsic::Reciprocal => "rcp.approx.ftz",
                    Intrinsic::Rsqrt => "rsqrt.approx",
                    Intrinsic::Tanh => "tanh.approx",
                    Intrinsic::Scale | Intrinsic::Dot(_) => return Err(failure(format!("PTX has no {which:?}"))),
                };
                unary(&format!("{name}.f32 $0, $1;"))
            }
            Inst::Load(address) => load(e, address, ty),
            Inst::LoadFresh(address) => {
                let words = Words::new(ty);
                let text = format!("ld.relaxed.gpu.{}{} $0, [$1];", space(address), words.suffix());
                words.join(e, &inline(e, &text, &[words.dtype], &[e.pointer(address, ty.dtype)], Effect::Memory)?)
            }
            Inst::Atomic { address, value, .. } if ty.lanes > 1 => {
                let words = Words { of: ty, dtype: ty.dtype, count: ty.lanes };
                let (found, added) = (words.list(0), words.list(ty.lanes + 1));
                let text = format!("atom.global.add.v{0}.f32 {found}, [${0}], {added};", ty.lanes);
                let operands = [vec![e.pointer(address, ty.dtype)], words.split(e, e.get(*value))?].concat();
                e.pack(&inline(e, &text, &vec![ty.dtype; ty.lanes as usize], &operands, Effect::Memory)?)
            }
            Inst::Atomic { op, address, value } => {
                let class = match op {
                    Some(ScalarOp::Add) if ty.dtype.is_float() => 'f',
                    Some(ScalarOp::Min | ScalarOp::Max) if ty.dtype.is_signed() => 's',
                    Some(ScalarOp::Add | ScalarOp::Min | ScalarOp::Max) => 'u',
                    _ => 'b',
                };
                atomic(e, &format!("{}.{class}", op.map_or("exch", ScalarOp::name)), address, &[*value])
            }
            Inst::CompareExchange { address, expected, new } => atomic(e, "cas.b", address, &[*expected, *new]),
            Inst::Shuffle(how, value, source) => {
                let (mode, bound) = match how {
                    Shuffle::Xor => ("bfly", 31),
                    Shuffle::Up => ("up", 0),
                    Shuffle::From => ("idx", 31),
                };
                let operands = [whole_warp, e.get(*value), e.get(*source), e.int(I32, bound)];
                e.call(&format!("llvm.nvvm.shfl.sync.{mode}.i32"), &[], &operands)
            }
            Inst::Ballot(flag) => {
                let votes = e.call("llvm.nvvm.vote.ballot.sync", &[], &[whole_warp, e.get(*flag)])?.into_int_value();
                Ok(e.builder.build_int_z_extend_or_bit_cast(votes, e.ty(ty).into_int_type(), "")?.into())
            }
            _ => Err(failure(format!("PTX has no {inst:?}"))),
        }
    }

    fn store(&self, e: &Emitter<'_, 'c>, address: &Address, value: Reg) -> Built<()> {
        let (ty, value) = (e.program.ty(value), e.get(value));
        let Some(mask) = address.mask else { return e.store(e.pointer(address, ty.dtype), value, bytes(ty)).map(drop) };
        let (words, (base, displacement)) = (Words::new(ty), e.base(address, ty.dtype));
        let at = displacement * ty.dtype.bytes();
        let text = format!("@$0 st.{}{} [$1+{at}], {};", space(address), words.suffix(), words.list(2));
        inline(e, &text, &[], &[vec![e.get(mask), base], words.split(e, value)?].concat(), Effect::Memory).map(drop)
    }

    fn prefetch(&self, e: &Emitter<'_, 'c>, pointer: Value<'c>) -> Built<()> {
        inline(e, "prefetch.global.L2 [$0];", &[], &[pointer], Effect::Memory).map(drop)
    }

    fn matrix(&self, e: &Emitter<'_, 'c>, statement: &Matrix) -> Built<Vec<(Var, Value<'c>)>> {
        matrix_statement(e, statement, self.sm)
    }

    fn synchronize(&self, e: &Emitter<'_, 'c>, stmt: &Stmt) -> Built<()> {
        match stmt {
            Stmt::Barrier => e.invoke("llvm.nvvm.barrier.cta.sync.aligned.all", &[], &[e.int(I32, 0)]).map(drop),
            Stmt::WarpBarrier => e.invoke("llvm.nvvm.bar.warp.sync", &[], &[e.int(I32, -1)]).map(drop),
            _ => inline(e, "fence.acq_rel.gpu;", &[], &[], Effect::Memory).map(drop),
        }
    }
}

fn bytes(ty: Type) -> i64 {
    ty.dtype.bytes() * i64::from(ty.lanes)
}

fn space(address: &Address) -> &'static str {
    if matches!(address.memory, Memory::Shared(_)) { "shared" } else { "global" }
}

fn load<'c>(e: &Emitter<'_, 'c>, address: &Address, ty: Type) -> Built<Value<'c>> {
    let constant = matches!(address.memory, Memory::Argument(index) if e.program.is_constant(index));
    let (words, (base, displacement)) = (Words::new(ty), e.base(address, ty.dtype));
    let (count, at) = (words.count, displacement * ty.dtype.bytes());
    let (cache, effect) = if constant { (".nc", Effect::None) } else { ("", Effect::Memory) };
    let mut text = format!("ld.{}{cache}{} {}, [${count}+{at}];", space(address), words.suffix(), words.list(0));
    let mut operands = vec![base];
    if let Some(mask) = address.mask {
        let clear: String = (0..count).map(|word| format!("mov.b{} ${word}, 0; ", words.dtype.bits())).collect();
        text = format!("{clear}@${} {text}", count + 1);
        operands.push(e.get(mask));
    }
    words.join(e, &inline(e, &text, &vec![words.dtype; count as usize], &operands, effect)?)
}

fn atomic<'c>(e: &Emitter<'_, 'c>, operation: &str, address: &Address, values: &[Reg]) -> Built<Value<'c>> {
    let dtype = e.program.ty(values[0]).dtype;
    let list = commas((2..values.len() + 2).map(|index| format!("${index}")));
    let text = format!("atom.{}.{operation}{} $0, [$1], {list};", space(address), dtype.bits());
    let operands: Vec<_> =
        [e.pointer(address, dtype)].into_iter().chain(values.iter().map(|&reg| e.get(reg))).collect();
    Ok(inline(e, &text, &[dtype], &operands, Effect::Memory)?[0])
}

/// The registers that hold a value of type `of` on its way to or from memory.
struct Words {
    of: Type,
    dtype: DType,
    count: u32,
}

impl Words {
    fn new(of: Type) -> Self {
        let dtype = match bytes(of) {
            // There are no registers of one byte.
            1 | 2 => U16,
            _ if of.dtype.bits() == 64 => U64,
            _ => U32,
        };
        Self { of, dtype, count: (bytes(of) / dtype.bytes()).max(1) as u32 }
    }

    fn suffix(&self) -> String {
        let bits = self.dtype.bits().min(8 * bytes(self.of) as u32);
        if self.count == 1 { format!(".b{bits}") } else { format!(".v{}.b{bits}", self.count) }
    }

    fn list(&self, first: u32) -> String {
        format!("{{{}}}", commas((first..first + self.count).map(|index| format!("${index}"))))
    }

    fn join<'c>(&self, e: &Emitter<'_, 'c>, words: &[Value<'c>]) -> Built<Value<'c>> {
        match bytes(self.of) {
            1 => Ok(e.builder.build_cast(InstructionOpcode::Trunc, words[0], e.ty(Type::scalar(U8)), "")?),
            _ => e.bitcast(e.pack(words)?, self.of),
        }
    }

    fn split<'c>(&self, e: &Emitter<'_, 'c>, value: Value<'c>) -> Built<Vec<Value<'c>>> {
        let ty = Type { dtype: self.dtype, lanes: self.count };
        let words = match bytes(self.of) {
            1 => e.builder.build_cast(InstructionOpcode::ZExt, value, e.ty(ty), "")?,
            _ => e.bitcast(value, ty)?,
        };
        (0..self.count).map(|word| e.extract(words, word)).collect()
    }
}

#[derive(PartialEq)]
pub enum Effect {
    None,
    /// Keeps its place among the accesses to memory.
    Memory,
}

/// A line of PTX, in which `$0`, `$1`, … name the results and then the operands.
fn inline<'c>(
    e: &Emitter<'_, 'c>,
    text: &str,
    results: &[DType],
    operands: &[Value<'c>],
    effect: Effect,
) -> Built<Vec<Value<'c>>> {
    inline_updating(e, text, results, operands, &[], effect)
}

/// The same, where each of the `updated` results, by its number, starts from a value.
pub fn inline_updating<'c>(
    e: &Emitter<'_, 'c>,
    text: &str,
    results: &[DType],
    operands: &[Value<'c>],
    updated: &[(usize, Value<'c>)],
    effect: Effect,
) -> Built<Vec<Value<'c>>> {
    let scalar = |dtype| e.ty(Type::scalar(dtype));
    let classes = [(Bool, "b"), (U16, "h"), (U32, "r"), (DType::F32, "f"), (DType::F64, "d")];
    let class = |ty| classes.iter().find(|class| scalar(class.0) == ty).map_or("l", |class| class.1);
    let results: Vec<_> = results.iter().map(|&dtype| scalar(dtype)).collect();
    let mut constraints: Vec<_> = results.iter().map(|&ty| format!("={}", class(ty))).collect();
    constraints.extend(operands.iter().map(|operand| class(operand.get_type()).into()));
    constraints.extend(updated.iter().map(|(number, _)| number.to_string()));
    let operands: Vec<Value> = operands.iter().copied().chain(updated.iter().map(|(_, value)| *value)).collect();
    constraints.extend((effect == Effect::Memory).then(|| "~{memory}".into()));

    let parameters: Vec<BasicMetadataTypeEnum> = operands.iter().map(|operand| operand.get_type().into()).collect();
    let signature = match results[..] {
        [] => e.context.void_type().fn_type(&parameters, false),
        [only] => only.fn_type(&parameters, false),
        _ => e.context.struct_type(&results, false).fn_type(&parameters, false),
    };
    let ordered = effect == Effect::Memory;
    let code = e.context.create_inline_asm(signature, text.into(), constraints.join(","), ordered, false, None, false);
    let operands: Vec<BasicMetadataValueEnum> = operands.iter().map(|&operand| operand.into()).collect();
    match e.builder.build_indirect_call(signature, code, &operands, "")?.try_as_basic_value().basic() {
        Some(Value::StructValue(all)) => {
            (0..results.len() as u32).map(|index| Ok(e.builder.build_extract_value(all, index, "")?)).collect()
        }
        result => Ok(result.into_iter().collect()),
    }
}

/// A statement for tensor cores, as inline PTX. Gives the variables that the statement changes, with their new values.
fn matrix_statement<'c>(e: &Emitter<'_, 'c>, statement: &Matrix, sm: u32) -> Built<Vec<(Var, Value<'c>)>> {
    let Assembly { text, variables, operands } = assembly(statement, sm, e.program);
    let word = e.ty(Type::scalar(DType::U32)).into_int_type();
    let operand = |operand: &Operand| {
        Ok(match operand {
            Operand::Word(reg) => e.get(*reg),
            Operand::Flag(reg) => e.builder.build_int_z_extend(e.get(*reg).into_int_value(), word, "")?.into(),
            Operand::Pointer(address, dtype) if matches!(address.memory, Memory::Shared(_)) => {
                e.builder.build_ptr_to_int(e.pointer(address, *dtype).into_pointer_value(), word, "")?.into()
            }
            Operand::Pointer(address, dtype) => e.pointer(address, *dtype),
            Operand::TensorMap(map) => e.arguments[e.program.arguments.len() + *map as usize].into(),
        })
    };
    let operands: Vec<Value> = operands.iter().map(operand).collect::<Built<_>>()?;
    let read = variables.iter().enumerate().filter(|(_, (_, is_read))| *is_read);
    let updated: Vec<_> = read.map(|(number, (var, _))| (number, e.variable(*var))).collect();
    let dtypes: Vec<_> = variables.iter().map(|(var, _)| e.program.vars[var.index()].dtype).collect();
    let results = inline_updating(e, &text, &dtypes, &operands, &updated, Effect::Memory)?;
    Ok(variables.into_iter().map(|(var, _)| var).zip(results).collect())
}
