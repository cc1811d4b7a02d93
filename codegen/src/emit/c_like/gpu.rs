//! What CUDA C and HIP spell alike. SYCL shares their loads and stores.

use xlac_ir::DType;
use xlac_ir::lir::{Address, Inst, Intrinsic, Program, Reg, Shuffle, Stmt, Type};
use xlac_ir::scalar::ScalarOp;

use super::expression::element_name;
use super::{Helper, Printer, TYPES};
use crate::emit::ptx::byte_selector;

pub const WIDE_TYPES: &str = "\
template <class T, int N> struct alignas(N * sizeof(T)) Lanes { T lane[N]; };
template <int BYTES> struct __attribute__((may_alias, aligned(BYTES))) Words { u32 word[BYTES / 4]; };
template <> struct __attribute__((may_alias)) Words<2> { u16 word; };";

pub const ACCESS_HELPERS: &[Helper] = &[
    "template <int N, class T> inline Lanes<T, N> load(const T* from, bool wanted = true) {
    Words<N * sizeof(T)> words = {};
    if (wanted) words = *(const Words<N * sizeof(T)>*)from;
    return bit_cast<Lanes<T, N>>(words);
}",
    "template <int N, class T> inline void store(T* to, Lanes<T, N> lanes) {
    *(Words<N * sizeof(T)>*)to = bit_cast<Words<N * sizeof(T)>>(lanes);
}",
];

const HELPERS: &[Helper] = &[
    "template <class T> inline T popcount(T x) {
    return sizeof(T) == 8 ? __popcll(x) : __popc(u32(x) << (32 - 8 * sizeof(T)) % 32);
}",
    "template <class T> inline T leading_zeros(T x) {
    return x == 0 ? 8 * sizeof(T) : sizeof(T) == 8 ? __clzll(x) : __clz(u32(x) << (32 - 8 * sizeof(T)) % 32);
}",
    "template <class T> inline T mul_high(T a, T b) { return u64(a) * u64(b) >> 8 * sizeof(T); }
inline i64 mul_high(i64 a, i64 b) { return __mul64hi(a, b); }
inline u64 mul_high(u64 a, u64 b) { return __umul64hi(a, b); }",
];

pub fn unit(printer: &Printer, preamble: &str, helpers: &[Helper], attributes: &str, prologue: &str) -> String {
    let Program { name, shared, tensor_maps, .. } = printer.program;
    let helpers = super::needed_helpers(&printer.body, &[ACCESS_HELPERS, HELPERS, helpers].concat(), "__device__");
    let mut text = format!("{preamble}\nnamespace xlac {{\n\n{TYPES}\n{WIDE_TYPES}\n{helpers}");
    if !shared.is_empty() {
        // Tiles for matrix units need this alignment.
        text += "extern \"C\" {\nextern __shared__ __attribute__((aligned(1024))) u8 shared[];\n}\n";
    }
    let mut parameters = printer.parameters("", "__restrict__");
    if !tensor_maps.is_empty() {
        text += "struct alignas(64) TensorMap { u64 opaque[16]; };\n";
        parameters
            .extend((0..tensor_maps.len()).map(|map| format!(",\n    const __grid_constant__ TensorMap map{map}")));
    }
    text += &format!("\nextern \"C\" __global__ void {attributes} {name}({parameters}) {{\n");
    format!("{text}{}{prologue}{}}}\n\n}}\n", printer.shared_arrays(""), printer.body)
}

pub fn pointer(printer: &Printer, address: &Address, dtype: DType) -> String {
    let (memory, is_written, offset) = printer.locate(address);
    format!("({}{}*){memory} + {offset}", if is_written { "" } else { "const " }, element_name(dtype))
}

pub fn load(printer: &Printer, address: &Address, ty: Type) -> String {
    match (pointer(printer, address, ty.dtype), address.mask.map(|mask| printer.operand(mask))) {
        (from, None) if ty.lanes == 1 => format!("*({from})"),
        (from, Some(mask)) if ty.lanes == 1 => format!("{mask} ? *({from}) : {}(0)", element_name(ty.dtype)),
        (from, None) => format!("load<{}>({from})", ty.lanes),
        (from, Some(mask)) => format!("load<{}>({from}, {mask})", ty.lanes),
    }
}

pub fn instruction(printer: &Printer, inst: &Inst, ty: Type) -> Option<String> {
    let pointer = |address, dtype| pointer(printer, address, dtype);
    let call = |name: &str| format!("{name}({})", printer.list(&inst.operands()));
    Some(match inst {
        Inst::BlockId => "blockIdx.x".into(),
        Inst::Blocks => "gridDim.x".into(),
        Inst::ThreadId => "threadIdx.x".into(),
        Inst::Load(address) => load(printer, address, ty),
        Inst::LoadFresh(address) => format!("load_fresh({})", pointer(address, ty.dtype)),
        Inst::Atomic { address, value, .. } if ty.lanes > 1 => {
            format!("atomic_add{}({}, {})", ty.lanes, pointer(address, ty.dtype), printer.operand(*value))
        }
        Inst::Atomic { op, address, value } => {
            // The vendors spell only these two for signed 64-bit integers.
            let is_signed = ty.dtype.is_float() || matches!(op, Some(ScalarOp::Min | ScalarOp::Max));
            let word = DType::unsigned(ty.dtype.bits()).filter(|_| !is_signed).unwrap_or(ty.dtype);
            let name = op.map_or("Exch".into(), |op| format!("{op:?}"));
            format!("atomic{name}({}, {}({}))", pointer(address, word), element_name(word), printer.operand(*value))
        }
        Inst::CompareExchange { address, expected, new } => {
            format!("atomicCAS({}, {})", pointer(address, ty.dtype), printer.list(&[*expected, *new]))
        }
        Inst::Intrinsic(Intrinsic::Exp2, _) => call("estimate_exp2"),
        Inst::Intrinsic(Intrinsic::Reciprocal, _) => call("estimate_reciprocal"),
        Inst::Intrinsic(Intrinsic::Rsqrt, _) => call("estimate_rsqrt"),
        Inst::Intrinsic(Intrinsic::Tanh, _) => call("estimate_tanh"),
        Inst::Intrinsic(Intrinsic::Pair(half), _) => call(&format!("pair_{half}")),
        Inst::Intrinsic(Intrinsic::Packed(op, half), _) => call(&format!("{op}_{half}x2")),
        Inst::Intrinsic(Intrinsic::Bytes(picks), words) => {
            format!("__byte_perm({}, {})", printer.list(words), byte_selector(*picks))
        }
        Inst::Intrinsic(Intrinsic::Narrow(to), _) => call(&format!("narrow_{to}")),
        Inst::Intrinsic(Intrinsic::Widen(from), _) => call(&format!("widen_{from}")),
        Inst::Shuffle(Shuffle::Xor, ..) => call("shuffle_xor"),
        Inst::Shuffle(Shuffle::Up, ..) => call("shuffle_up"),
        Inst::Shuffle(Shuffle::From, ..) => call("shuffle_from"),
        Inst::Ballot(_) => call("ballot"),
        _ => return None,
    })
}

pub fn store(printer: &Printer, address: &Address, value: Reg) -> String {
    let ty = printer.program.ty(value);
    let (to, value) = (pointer(printer, address, ty.dtype), printer.operand(value));
    if ty.lanes == 1 { format!("*({to}) = {value}") } else { format!("store({to}, {value})") }
}

pub fn synchronization(stmt: &Stmt) -> Option<String> {
    match stmt {
        Stmt::Barrier => Some("__syncthreads();".into()),
        Stmt::WarpBarrier => Some("sync_warp();".into()),
        Stmt::Fence => Some("fence();".into()),
        _ => None,
    }
}
