//! OpenCL C 3.0, for Intel's GPUs. A block is a work-group, and a warp a sub-group.

use xlac_ir::DType;
use xlac_ir::lir::{Address, Inst, Memory, Program, Reg, Shuffle, Stmt, Type};
use xlac_ir::scalar::ScalarOp;

use super::expression::element_name;
use super::{Helper, Printer, Syntax};

pub struct OpenCl {
    /// The size of a sub-group, if the program needs one. Otherwise the compiler picks what suits its registers.
    pub warp: Option<u32>,
}

const PREAMBLE: &str = "\
// Build with -cl-std=CL3.0 -cl-fp32-correctly-rounded-divide-sqrt.
#pragma OPENCL FP_CONTRACT OFF
typedef char i8; typedef short i16; typedef int i32; typedef long i64;
typedef uchar u8; typedef ushort u16; typedef uint u32; typedef ulong u64;
// Memory is untyped: what is stored as one type may be loaded as another.
#define AT(space, T, address) (((space struct { T value; } __attribute__((may_alias))*)(address))->value)";

const HELPERS: &[Helper] = &[
    "inline float from_f16(u16 x) { return vload_half(0, (const half*)&x); }",
    "inline u16 to_f16(float x) { u16 r; vstore_half_rte(x, 0, (half*)&r); return r; }",
    "inline u32 shuffle_up(u32 x, u32 by) {
    const u32 lane = get_sub_group_local_id();
    return sub_group_shuffle(x, lane < by ? lane : lane - by);
}",
];

const RELAXED: &str = "memory_order_relaxed";
const ALL_MEMORY: &str = "CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE";

/// The language's own name, from which it makes those of vectors, atomics and casts.
fn builtin_name(dtype: DType) -> String {
    let integer = ["char", "short", "int", "long"][dtype.bytes().ilog2() as usize];
    match dtype {
        DType::F32 | DType::F64 => element_name(dtype),
        _ if dtype.is_signed() => integer.into(),
        _ => format!("u{integer}"),
    }
}

/// The address space, and the address of an element.
fn pointer(printer: &Printer, address: &Address, dtype: DType) -> (&'static str, String) {
    let (memory, _, offset) = printer.locate(address);
    let space = if matches!(address.memory, Memory::Shared(_)) { "local" } else { "global" };
    (space, format!("({space} {}*){memory} + {offset}", element_name(dtype)))
}

fn place(printer: &Printer, address: &Address, ty: Type) -> String {
    let (space, pointer) = pointer(printer, address, ty.dtype);
    format!("AT({space}, {}, {pointer})", printer.type_name(ty))
}

fn atomic(printer: &Printer, address: &Address, dtype: DType) -> String {
    let (space, pointer) = pointer(printer, address, dtype);
    format!("(volatile {space} atomic_{}*)({pointer})", builtin_name(dtype))
}

impl Syntax for OpenCl {
    fn unit(&self, printer: &Printer) -> String {
        let Program { name, threads, .. } = printer.program;
        let helpers = super::needed_helpers(&printer.body, HELPERS, "static");
        let sub_group = self.warp.map_or(String::new(), |warp| format!(", intel_reqd_sub_group_size({warp})"));
        let sizes = format!("reqd_work_group_size({threads}, 1, 1){sub_group}");
        let parameters = printer.parameters("global ", "restrict");
        let shared = match printer.program.shared_layout().1 {
            0 => String::new(),
            bytes => format!("    local u8 shared[{bytes}] __attribute__((aligned(128)));\n"),
        };
        let (arrays, body) = (printer.shared_arrays("local "), &printer.body);
        format!(
            "{PREAMBLE}\n{helpers}\n__attribute__(({sizes}))\nkernel void {name}({parameters}) {{\n{shared}{arrays}{body}}}\n"
        )
    }

    fn instruction(&self, printer: &Printer, inst: &Inst, ty: Type) -> Option<String> {
        let call = |name: &str| format!("{name}({})", printer.list(&inst.operands()));
        let atomic = |address| atomic(printer, address, ty.dtype);
        Some(match inst {
            Inst::BlockId => "get_group_id(0)".into(),
            Inst::Blocks => "get_num_groups(0)".into(),
            Inst::ThreadId => "get_local_id(0)".into(),
            Inst::Map(ScalarOp::LeadingZeros, _) => call("clz"),
            Inst::Map(ScalarOp::MulHigh, _) => call("mul_hi"),
            Inst::Load(address) => match address.mask.map(|mask| printer.operand(mask)) {
                Some(mask) => format!("{mask} ? {} : ({})0", place(printer, address, ty), printer.type_name(ty)),
                None => place(printer, address, ty),
            },
            Inst::LoadFresh(address) => {
                format!("atomic_load_explicit({}, {RELAXED}, memory_scope_device)", atomic(address))
            }
            Inst::Atomic { op, address, value } => {
                let name = op.map_or("exchange".into(), |op| format!("fetch_{op}"));
                let value = printer.operand(*value);
                format!("atomic_{name}_explicit({}, {value}, {RELAXED}, memory_scope_device)", atomic(address))
            }
            Inst::CompareExchange { address, expected, new } => {
                let (space, pointer) = pointer(printer, address, ty.dtype);
                let name = if ty.dtype.bits() == 64 { "atom" } else { "atomic" };
                let (word, values) = (element_name(ty.dtype), printer.list(&[*expected, *new]));
                format!("{name}_cmpxchg((volatile {space} {word}*)({pointer}), {values})")
            }
            Inst::Shuffle(Shuffle::Xor, ..) => call("sub_group_shuffle_xor"),
            Inst::Shuffle(Shuffle::Up, ..) => call("shuffle_up"),
            Inst::Shuffle(Shuffle::From, ..) => call("sub_group_shuffle"),
            Inst::Ballot(_) => call("sub_group_ballot") + ".x",
            _ => return None,
        })
    }

    fn store(&self, printer: &Printer, address: &Address, value: Reg) -> String {
        format!("{} = {}", place(printer, address, printer.program.ty(value)), printer.operand(value))
    }

    fn statement(&self, _: &Printer, stmt: &Stmt) -> Option<String> {
        Some(match stmt {
            Stmt::Barrier => format!("barrier({ALL_MEMORY});"),
            Stmt::WarpBarrier => format!("sub_group_barrier({ALL_MEMORY});"),
            Stmt::Fence => format!("atomic_work_item_fence({ALL_MEMORY}, memory_order_acq_rel, memory_scope_device);"),
            _ => return None,
        })
    }

    fn cast(&self, to: DType, value: &str) -> String {
        format!("({})({value})", element_name(to))
    }

    fn bit_cast(&self, to: DType, value: &str) -> String {
        format!("as_{}({value})", builtin_name(to))
    }

    fn wide_suffix(&self) -> &'static str {
        "ul"
    }

    fn math(&self, name: &str, _: DType) -> String {
        name.into()
    }

    fn vector_type(&self, ty: Type) -> String {
        format!("{}{}", builtin_name(ty.dtype), ty.lanes)
    }

    fn vector(&self, ty: Type, lanes: &str) -> String {
        format!("(({})({lanes}))", self.vector_type(ty))
    }

    fn lane(&self, vector: &str, lane: u32) -> String {
        format!("{vector}.s{lane:x}")
    }
}
