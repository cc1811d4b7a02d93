//! Ascend C, for the vector and cube cores of a 910B.
//!
//! A shared array is a tensor in the Unified Buffer, and an argument a global tensor of each type that it is used as.

mod calls;
mod helpers;

use std::collections::{BTreeMap, BTreeSet};

use xlac_ir::DType;
use xlac_ir::lir::strip::{Call, Gemm};
use xlac_ir::lir::{Address, Inst, Memory, Program, Reg, Stmt, Type};
use xlac_ir::scalar::ScalarOp;

use super::expression::element_name;
use super::{Printer, Syntax, TYPES};

/// What must be declared before a program's statements.
#[derive(Default)]
pub struct Ascend {
    /// Each argument with the element types that it is used as.
    globals: BTreeSet<(u32, String)>,
    /// Each shared array with the element type of its first use.
    locals: BTreeMap<u32, DType>,
    /// The arrays that are queues, with their positions.
    queues: BTreeMap<u32, &'static str>,
    gemm: Option<Gemm>,
    /// An argument that scalars are stored to.
    stored: Option<String>,
    /// Whether those stores go through the cache, which is sound only if nothing else writes to global memory.
    caches_stores: bool,
}

/// A type without vector calls is named as its bits.
fn tensor_element(dtype: DType) -> String {
    match dtype {
        DType::F16 => "half".into(),
        DType::BF16 => "bfloat16_t".into(),
        DType::I64 | DType::U64 | DType::F64 => format!("{}int64_t", if dtype.is_signed() { "" } else { "u" }),
        _ if dtype.bits() < 8 => "u8".into(),
        _ => element_name(dtype),
    }
}

fn global(argument: u32, dtype: DType) -> String {
    format!("arg{argument}_{}", tensor_element(dtype).trim_end_matches("_t"))
}

impl Ascend {
    pub fn new(program: &Program) -> Self {
        let mut this = Self { caches_stores: program.blocks == 1, ..Self::default() };
        for stmt in &program.body {
            stmt.walk(&mut |stmt| match stmt {
                Stmt::Let(value, Inst::Load(address)) => this.note(address.memory, program.ty(*value).dtype),
                Stmt::Store(address, value) => {
                    this.note(address.memory, program.ty(*value).dtype);
                    if let Memory::Argument(argument) = address.memory {
                        this.stored = Some(global(argument, program.ty(*value).dtype));
                    }
                }
                Stmt::Strip(call) => this.note_call(call),
                _ => {}
            });
        }
        this
    }

    fn note(&mut self, memory: Memory, dtype: DType) {
        match memory {
            Memory::Argument(argument) => _ = self.globals.insert((argument, tensor_element(dtype))),
            Memory::Shared(array) => _ = self.locals.entry(array).or_insert(dtype),
        }
    }

    fn note_call(&mut self, call: &Call) {
        call.clone().strips_mut().into_iter().for_each(|strip| self.note(strip.memory, strip.dtype));
        let (queue, address, position) = match call {
            Call::Fetch { to, from, .. } => (to, from, "VECIN"),
            Call::Send { from, to, .. } => (from, to, "VECOUT"),
            Call::Multiply(gemm) => {
                let types = [gemm.dtype, gemm.dtype, DType::F32];
                gemm.matrices.iter().zip(types).for_each(|(matrix, dtype)| self.note(matrix.start.memory, dtype));
                return self.gemm = Some(Gemm::clone(gemm));
            }
            _ => return,
        };
        self.note(address.memory, queue.dtype);
        self.caches_stores &= matches!(call, Call::Fetch { .. });
        if let Memory::Shared(array) = queue.memory {
            self.queues.insert(array, position);
        }
    }

    /// A memory as a tensor of `dtype`.
    fn tensor(&self, memory: Memory, dtype: DType) -> String {
        match memory {
            Memory::Argument(argument) => global(argument, dtype),
            Memory::Shared(array) if tensor_element(self.locals[&array]) == tensor_element(dtype) => {
                format!("t{array}")
            }
            Memory::Shared(array) => format!("t{array}.ReinterpretCast<{}>()", tensor_element(dtype)),
        }
    }

    fn declarations(&self, program: &Program) -> Vec<String> {
        let mut lines = vec!["TPipe pipe;".to_string()];
        for (argument, element) in &self.globals {
            let (name, bytes) = (element.trim_end_matches("_t"), program.arguments[*argument as usize].bytes);
            lines.push(format!("auto arg{argument}_{name} = global<{element}>(arg{argument}, {bytes});"));
        }
        let (mut work_bytes, mut strips) = (0, Vec::new());
        for (&array, &dtype) in &self.locals {
            let (bytes, element) = ((program.shared[array as usize] + 31) / 32 * 32, tensor_element(dtype));
            if let Some(position) = self.queues.get(&array) {
                lines.push(format!("TQue<TPosition::{position}, 1> queue{array};"));
                lines.push(format!("pipe.InitBuffer(queue{array}, 2, {});", bytes / 2));
                lines.push(format!("LocalTensor<{element}> t{array};"));
            } else {
                strips.push(format!(
                    "auto t{array} = work.GetWithOffset<{element}>({}, {work_bytes});",
                    bytes / dtype.bytes()
                ));
                work_bytes += bytes;
            }
        }
        let needs_outlet = self.stored.is_some() && !self.caches_stores;
        for (buffer, bytes) in [("outlet", if needs_outlet { 32 } else { 0 }), ("work", work_bytes)] {
            if bytes > 0 {
                lines.extend([
                    format!("TBuf<TPosition::VECCALC> {buffer};"),
                    format!("pipe.InitBuffer({buffer}, {bytes});"),
                ]);
            }
        }
        lines.extend(strips.into_iter().chain(self.gemm.iter().flat_map(calls::declare_gemm)));
        lines
    }
}

impl Syntax for Ascend {
    fn unit(&self, printer: &Printer) -> String {
        let Program { name, arguments, .. } = printer.program;
        let includes = match self.gemm {
            Some(_) => "#define ASCENDC_CUBE_ONLY\n#include \"kernel_operator.h\"\n#include \"lib/matmul_intf.h\"",
            None => "#include \"kernel_operator.h\"",
        };
        let mut body: String = self.declarations(printer.program).iter().map(|line| format!("    {line}\n")).collect();
        body += &printer.body;
        if let Some(tensor) = self.stored.as_ref().filter(|_| self.caches_stores) {
            body += &format!("    flush({tensor});\n");
        }
        let helpers = super::needed_helpers(&body, helpers::HELPERS, "__aicore__");
        let parameters: Vec<_> = (0..arguments.len()).map(|index| format!("\n    GM_ADDR arg{index}")).collect();
        let head = format!("extern \"C\" __global__ __aicore__ void {name}({})", parameters.join(","));
        let prelude = format!("using namespace AscendC;\n{TYPES}\n{helpers}");
        format!("{includes}\n\nnamespace xlac {{\n\n{prelude}\n{head} {{\n{body}}}\n\n}}\n")
    }

    fn instruction(&self, printer: &Printer, inst: &Inst, ty: Type) -> Option<String> {
        match inst {
            Inst::BlockId => Some("GetBlockIdx()".into()),
            Inst::ThreadId => Some("0".into()),
            Inst::Load(address) => {
                let value =
                    format!("{}.GetValue({})", self.tensor(address.memory, ty.dtype), printer.operand(address.offset));
                Some(address.mask.map_or(value.clone(), |mask| format!("{} ? {value} : 0", printer.operand(mask))))
            }
            // The compiler converts between floats and signed integers only.
            Inst::Map(ScalarOp::Convert, operands) => {
                let (from, x) = (printer.program.ty(operands[0]).dtype, printer.operand(operands[0]));
                match (from, ty.dtype) {
                    (DType::U64, DType::F32) => Some(format!("from_u64({x})")),
                    (DType::F32, DType::U64) => Some(format!("to_u64({x})")),
                    (DType::F32, integer) | (integer, DType::F32) if !integer.is_signed() => {
                        Some(format!("{}(i64({x}))", element_name(ty.dtype)))
                    }
                    _ => None,
                }
            }
            _ => None,
        }
    }

    fn store(&self, printer: &Printer, address: &Address, value: Reg) -> String {
        let tensor = self.tensor(address.memory, printer.program.ty(value).dtype);
        let (offset, value) = (printer.operand(address.offset), printer.operand(value));
        match address.memory {
            Memory::Argument(_) if !self.caches_stores => format!("put(outlet, {tensor}[{offset}], {value})"),
            _ => format!("{tensor}.SetValue({offset}, {value})"),
        }
    }

    fn statement(&self, printer: &Printer, stmt: &Stmt) -> Option<String> {
        match stmt {
            Stmt::Barrier => Some("PipeBarrier<PIPE_ALL>();".into()),
            Stmt::Strip(call) => self.call(printer, call),
            _ => None,
        }
    }
}
