//! Copies, vector calls and GEMMs.

use xlac_ir::lir::strip::{Call, Gemm, Operand, Operation, Strip};
use xlac_ir::lir::{Address, Memory, Reg};
use xlac_ir::scalar::ScalarOp;
use xlac_ir::{DType, commas};

use super::{Ascend, tensor_element};
use crate::emit::c_like::Printer;

/// The K of one step of a GEMM, which leaves room for two steps in the unit's nearest buffers.
const STEP_DEPTH: i64 = 64;

impl Ascend {
    pub(super) fn call(&self, printer: &Printer, call: &Call) -> Option<String> {
        let queue = |strip: &Strip| match strip.memory {
            Memory::Shared(array) => Some((format!("queue{array}"), format!("t{array}"))),
            Memory::Argument(_) => None,
        };
        let at = |address: &Address, dtype| {
            format!("{}[{}]", self.tensor(address.memory, dtype), printer.operand(address.offset))
        };
        let copy = |name: &str, strip: &Strip, address, count: &Reg| {
            let (queue, tensor) = queue(strip)?;
            Some(format!("{name}({queue}, {tensor}, {}, {});", at(address, strip.dtype), printer.operand(*count)))
        };
        match call {
            Call::Fetch { to, from, count } => copy("fetch", to, from, count),
            Call::Send { from, to, count } => copy("send", from, to, count),
            Call::Acquire(strip) => queue(strip).map(|(queue, tensor)| format!("acquire({queue}, {tensor});")),
            Call::Release(strip) => queue(strip).map(|(queue, tensor)| format!("{queue}.FreeTensor({tensor});")),
            Call::Apply { operation, to, from, count } => self.apply(printer, *operation, *to, from, *count),
            Call::Multiply(gemm) => {
                let (Gemm { matrices: [left, right, result], dtype, k: depth, .. }, size) =
                    (&**gemm, printer.list(&gemm.size));
                Some(format!(
                    "cube.SetSingleShape({size}, {depth});\ncube.SetTensorA({}, {});\ncube.SetTensorB({}, {});\n\
                     cube.IterateAll({});\ncube.End();",
                    at(&left.start, *dtype),
                    left.transposed,
                    at(&right.start, *dtype),
                    right.transposed,
                    at(&result.start, DType::F32),
                ))
            }
        }
    }

    fn apply(
        &self,
        printer: &Printer,
        operation: Operation,
        to: Strip,
        from: &[Operand],
        count: Reg,
    ) -> Option<String> {
        use ScalarOp::*;
        let (takes_scalar, dtype) = match from {
            [Operand::Strip(first), rest @ ..] => (matches!(rest, [Operand::Scalar(_)]), first.dtype),
            _ => (true, to.dtype),
        };
        let operand = |operand: &Operand| match *operand {
            Operand::Strip(strip) => self.tensor(strip.memory, strip.dtype),
            // The scalar is held as its bits, and only zero is ever compared with.
            Operand::Scalar(_) if dtype == DType::F16 && operation != Operation::Fill => "half(0)".into(),
            Operand::Scalar(scalar) => printer.operand(scalar),
        };
        let (mut target, count) = (self.tensor(to.memory, to.dtype), printer.operand(count));
        let rounded = |mode: &str| ("Cast".into(), format!("RoundMode::CAST_{mode}, {count}"));
        let (name, rest): (String, String) = match operation {
            Operation::Copy => ("DataCopy".into(), format!("round_up({count}, {})", 32 / dtype.bytes())),
            Operation::Fill => {
                let &[Operand::Scalar(scalar)] = from else { return None };
                let held = printer.program.ty(scalar).dtype;
                target = self.tensor(to.memory, held);
                (format!("Duplicate<{}>", tensor_element(held)), count)
            }
            Operation::Fold(Add) => ("ReduceSum".into(), count),
            Operation::Fold(op) => (format!("Reduce{op:?}"), count),
            Operation::Map(Convert) if to.dtype.bits() > dtype.bits() => rounded("NONE"),
            Operation::Map(Convert | RoundEven) => rounded("RINT"),
            Operation::Map(Floor) => rounded("FLOOR"),
            Operation::Map(Ceil) => rounded("CEIL"),
            Operation::Map(Compare(how)) => {
                let mode = format!("{how:?}").to_uppercase();
                let name = if takes_scalar { "CompareScalar" } else { "Compare" };
                (name.into(), format!("CMPMODE::{mode}, round_up({count}, {})", 256 / dtype.bytes()))
            }
            Operation::Map(Select) => ("Select".into(), format!("SELMODE::VSEL_TENSOR_TENSOR_MODE, {count}")),
            Operation::Map(Log) => ("Ln".into(), count),
            Operation::Map(op @ (Add | Mul | Min | Max)) if takes_scalar => (format!("{op:?}s"), count),
            Operation::Map(op @ (Add | Sub | Mul | Div | Min | Max | Abs | Sqrt | Exp)) => (format!("{op:?}"), count),
            Operation::Map(_) => return None,
        };
        Some(format!("{name}({target}, {}, {rest});", commas(from.iter().map(operand))))
    }
}

/// The tiling is constant, so the kernel needs none from the host.
pub fn declare_gemm(gemm: &Gemm) -> Vec<String> {
    let Gemm { matrices: [left, right, result], most: [rows, columns], k: depth, .. } = gemm;
    let matrix = |name: &str, dtype, transposed: bool| {
        format!("using {name} = MatmulType<TPosition::GM, CubeFormat::ND, {}, {transposed}>;", tensor_element(dtype))
    };
    let step = ((depth + 15) / 16 * 16).min(STEP_DEPTH);
    // Of an operand's two original extents, only that of its rows in memory is used.
    let pitches = commas([left.pitch, right.pitch, left.pitch, right.pitch, result.pitch]);
    vec![
        matrix("A", gemm.dtype, left.transposed),
        matrix("B", gemm.dtype, right.transposed),
        matrix("C", DType::F32, false),
        format!(
            "static constexpr MatmulShapeParams SHAPE = {{{rows}, {columns}, {depth}, {rows}, {columns}, {step}}};"
        ),
        "static constexpr MatmulConfig CONFIG = GetMMConfig<MatmulConfigMode::CONFIG_NORM>(SHAPE);".into(),
        "static constexpr auto TILING = GetMatmulApiTiling<A, B, C, C>(CONFIG);".into(),
        "Matmul<A, B, C, C, TILING> cube;".into(),
        "REGIST_MATMUL_OBJ(&pipe, GetSysWorkSpacePtr(), cube, (TCubeTiling*)nullptr);".into(),
        format!("cube.SetOrgShape({pitches});"),
    ]
}
