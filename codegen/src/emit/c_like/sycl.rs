//! SYCL 2020, for people to build on. Each launch is a function that submits its kernel to a queue.

use xlac_ir::lir::{Address, Inst, Program, Reg, Shuffle, Stmt, Type};
use xlac_ir::scalar::ScalarOp;
use xlac_ir::{DType, commas};

use super::{Helper, Printer, Syntax, TYPES, gpu};

pub struct Sycl {
    /// The size of a sub-group, if the program needs one.
    pub warp: Option<u32>,
}

const PREAMBLE: &str = "\
// Compile with -fsycl -fno-strict-aliasing -ffp-model=precise -foffload-fp32-prec-div -foffload-fp32-prec-sqrt.
#include <sycl/sycl.hpp>
#pragma clang fp contract(off)";

const HELPERS: &[Helper] = &[
    "inline float from_f16(u16 x) { return sycl::bit_cast<sycl::half>(x); }",
    "inline u16 to_f16(float x) { return sycl::bit_cast<u16>(sycl::half(x)); }",
    "inline u32 shuffle_up(sycl::sub_group warp, u32 x, u32 by) {
    const u32 lane = warp.get_local_linear_id();
    return sycl::select_from_group(warp, x, lane < by ? lane : lane - by);
}",
    "inline u32 ballot(sycl::sub_group warp, bool vote) {
    return sycl::reduce_over_group(warp, u32(vote) << warp.get_local_linear_id(), sycl::bit_or<u32>());
}",
    "template <class T> inline auto atomic(const T* at) {
    return sycl::atomic_ref<T, sycl::memory_order::relaxed, sycl::memory_scope::device>(*const_cast<T*>(at));
}",
    "template <class T> inline T compare_exchange(T* at, T expected, T desired) {
    atomic(at).compare_exchange_strong(expected, desired);
    return expected;
}",
];

impl Syntax for Sycl {
    fn unit(&self, printer: &Printer) -> String {
        let Program { name, blocks, threads, arguments, .. } = printer.program;
        let helpers = super::needed_helpers(&printer.body, &[gpu::ACCESS_HELPERS, HELPERS].concat(), "static");
        let (parameters, arrays) = (printer.parameters("", "__restrict__"), printer.shared_arrays(""));
        let arguments = commas((0..arguments.len()).map(|index| format!("arg{index}")));
        let (words, wide_types) = ((printer.program.shared_layout().1 / 16).max(1), gpu::WIDE_TYPES);
        let sub_group = self.warp.map_or(String::new(), |warp| format!(" [[sycl::reqd_sub_group_size({warp})]]"));
        let body = &printer.body;
        format!(
            "{PREAMBLE}
namespace xlac {{

{TYPES}
{wide_types}
{helpers}
static void {name}_thread(sycl::nd_item<1> item, u8* shared,{parameters}) {{
{arrays}{body}}}

// The arguments are USM allocations, aligned to 16 bytes. Launches must run in order.
sycl::event {name}(sycl::queue& queue,{parameters}) {{
    return queue.submit([&](sycl::handler& handler) {{
        const sycl::local_accessor<Words<16>> shared({words}, handler);
        const sycl::nd_range<1> grid(size_t({blocks}) * {threads}, {threads});
        handler.parallel_for(grid, [=](sycl::nd_item<1> item){sub_group} {{
            {name}_thread(item, (u8*)&shared[0], {arguments});
        }});
    }});
}}

}}
"
        )
    }

    fn instruction(&self, printer: &Printer, inst: &Inst, ty: Type) -> Option<String> {
        let pointer = |address| gpu::pointer(printer, address, ty.dtype);
        let call = |name: &str| format!("{name}({})", printer.list(&inst.operands()));
        let in_warp = |name: &str| format!("{name}(item.get_sub_group(), {})", printer.list(&inst.operands()));
        Some(match inst {
            Inst::BlockId => "item.get_group(0)".into(),
            Inst::Blocks => "item.get_group_range(0)".into(),
            Inst::ThreadId => "item.get_local_id(0)".into(),
            Inst::Map(ScalarOp::Popcount, _) => call("sycl::popcount"),
            Inst::Map(ScalarOp::LeadingZeros, _) => call("sycl::clz"),
            Inst::Map(ScalarOp::MulHigh, _) => call("sycl::mul_hi"),
            Inst::Load(address) => gpu::load(printer, address, ty),
            Inst::LoadFresh(address) => format!("atomic({}).load()", pointer(address)),
            Inst::Atomic { op, address, value } => {
                let name = op.map_or("exchange".into(), |op| format!("fetch_{op}"));
                format!("atomic({}).{name}({})", pointer(address), printer.operand(*value))
            }
            Inst::CompareExchange { address, expected, new } => {
                format!("compare_exchange({}, {})", pointer(address), printer.list(&[*expected, *new]))
            }
            Inst::Shuffle(Shuffle::Xor, ..) => in_warp("sycl::permute_group_by_xor"),
            Inst::Shuffle(Shuffle::Up, ..) => in_warp("shuffle_up"),
            Inst::Shuffle(Shuffle::From, ..) => in_warp("sycl::select_from_group"),
            Inst::Ballot(_) => in_warp("ballot"),
            _ => return None,
        })
    }

    fn store(&self, printer: &Printer, address: &Address, value: Reg) -> String {
        gpu::store(printer, address, value)
    }

    fn statement(&self, _: &Printer, stmt: &Stmt) -> Option<String> {
        let text = match stmt {
            Stmt::Barrier => "sycl::group_barrier(item.get_group());",
            Stmt::WarpBarrier => "sycl::group_barrier(item.get_sub_group());",
            Stmt::Fence => "sycl::atomic_fence(sycl::memory_order::acq_rel, sycl::memory_scope::device);",
            _ => return None,
        };
        Some(text.into())
    }

    fn math(&self, name: &str, _: DType) -> String {
        format!("sycl::{name}")
    }
}
