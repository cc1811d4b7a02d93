//! LIR as text, for people and snapshots.
//!
//! `r1` is a register, `m1` a mutable variable, `arg1` an argument and `shared1` a shared array.

use std::fmt::{self, Display, Formatter};

use super::matrix::{Left, Matrix, Mma, Tile};
use super::pipeline::{Pipeline, TensorMap};
use super::strip::{Call, Layout, Operand, Operation, Strip};
use super::{Address, Block, Inst, Intrinsic, Memory, Module, Program, Stmt, Type};
use crate::commas;

impl Display for Module {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.workspace_bytes > 0 {
            writeln!(f, "workspace of {} bytes", self.workspace_bytes)?;
        }
        for (number, program) in self.launches.iter().enumerate() {
            match self.launches[..number].contains(program) {
                true => writeln!(f, "launch {} again", program.name)?,
                false => program.fmt(f)?,
            }
        }
        Ok(())
    }
}

impl Display for Program {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let arguments = self.arguments.iter().enumerate().map(|(id, argument)| {
            format!("arg{id}: {}{} bytes", if argument.written { "out " } else { "" }, argument.bytes)
        });
        write!(f, "launch {}({}) blocks={} threads={}", self.name, commas(arguments), self.blocks, self.threads)?;
        if self.resident_blocks > 1 {
            write!(f, " resident_blocks={}", self.resident_blocks)?;
        }
        if self.cluster > 1 {
            write!(f, " cluster={}", self.cluster)?;
        }
        write!(f, "{}{}", flag(self.cooperative, " cooperative"), flag(self.dependent_launch, " dependent_launch"))?;
        writeln!(f, "{}", flag(self.makes_way, " makes_way"))?;
        self.shared.iter().enumerate().try_for_each(|(id, bytes)| writeln!(f, "  shared{id}: {bytes} bytes"))?;
        self.tensor_maps.iter().enumerate().try_for_each(|(id, map)| writeln!(f, "  map{id}: {map}"))?;
        self.write_block(f, &self.body, 1)
    }
}

fn flag(is_set: bool, text: &str) -> &str {
    if is_set { text } else { "" }
}

impl Program {
    fn write_block(&self, f: &mut Formatter<'_>, block: &Block, depth: usize) -> fmt::Result {
        block.iter().try_for_each(|stmt| self.write_stmt(f, stmt, depth))
    }

    fn write_stmt(&self, f: &mut Formatter<'_>, stmt: &Stmt, depth: usize) -> fmt::Result {
        let indent = "  ".repeat(depth);
        f.write_str(&indent)?;
        match stmt {
            Stmt::Let(reg, inst) => writeln!(f, "{reg}: {} = {inst}", self.ty(*reg)),
            Stmt::Set(var, value) => writeln!(f, "{var} = {value}"),
            Stmt::Store(address, value) => writeln!(f, "store {value} to {address}"),
            Stmt::Prefetch(address) => writeln!(f, "prefetch {address}"),
            Stmt::If { condition, then, otherwise } => {
                writeln!(f, "if {condition}")?;
                self.write_block(f, then, depth + 1)?;
                if !otherwise.is_empty() {
                    writeln!(f, "{indent}else")?;
                }
                self.write_block(f, otherwise, depth + 1)
            }
            Stmt::For { counter, start, end, step, body } => {
                writeln!(f, "for {counter}: {} in {start}..{end} step {step}", self.ty(*counter))?;
                self.write_block(f, body, depth + 1)
            }
            Stmt::While { head, condition, body } => {
                writeln!(f, "loop")?;
                self.write_block(f, head, depth + 1)?;
                writeln!(f, "{indent}  break unless {condition}")?;
                self.write_block(f, body, depth + 1)
            }
            Stmt::Barrier => writeln!(f, "barrier"),
            Stmt::WarpBarrier => writeln!(f, "warp_barrier"),
            Stmt::Fence => writeln!(f, "fence"),
            Stmt::Matrix(statement) => writeln!(f, "{statement}"),
            Stmt::Amx(product) => writeln!(f, "{product}"),
            Stmt::Strip(call) => writeln!(f, "{call}"),
        }
    }
}

impl Display for Type {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.lanes == 1 { self.dtype.fmt(f) } else { write!(f, "{}x{}", self.dtype, self.lanes) }
    }
}

impl Display for Memory {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Argument(id) => write!(f, "arg{id}"),
            Self::Shared(id) => write!(f, "shared{id}"),
        }
    }
}

impl Display for Address {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}[{}]{}", self.memory, self.offset, flag(self.nontemporal, " nontemporal"))?;
        if self.aligned > 1 {
            write!(f, " align {}", self.aligned)?;
        }
        self.mask.iter().try_for_each(|mask| write!(f, " if {mask}"))
    }
}

/// The name of an enum's variant, in lower case.
fn mnemonic(variant: &impl fmt::Debug) -> String {
    format!("{variant:?}").to_lowercase()
}

impl Display for Inst {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Constant(value) => value.fmt(f),
            Self::Map(op, operands) => write!(f, "{op} {}", commas(operands)),
            Self::Intrinsic(Intrinsic::Pair(dtype), operands) => {
                write!(f, "intrinsic.pair.{dtype} {}", commas(operands))
            }
            Self::Intrinsic(Intrinsic::Packed(op, dtype), pairs) => {
                write!(f, "intrinsic.{op}.{dtype}x2 {}", commas(pairs))
            }
            Self::Intrinsic(Intrinsic::Bytes(picks), words) => write!(f, "intrinsic.bytes {} {picks:?}", commas(words)),
            Self::Intrinsic(Intrinsic::Dot(dtype), operands) => write!(f, "intrinsic.dot.{dtype} {}", commas(operands)),
            Self::Intrinsic(intrinsic, operands) => write!(f, "intrinsic.{} {}", mnemonic(intrinsic), commas(operands)),
            Self::BlockId => f.write_str("block_id"),
            Self::Blocks => f.write_str("block_count"),
            Self::ThreadId => f.write_str("thread_id"),
            Self::Ramp => f.write_str("ramp"),
            Self::Splat(value) => write!(f, "splat {value}"),
            Self::Extract(vector, lane) => write!(f, "extract {vector}, {lane}"),
            Self::Pack(scalars) => write!(f, "pack {}", commas(scalars)),
            Self::Permute(a, b, picks) => write!(f, "permute {a}, {b}, [{}]", commas(picks)),
            Self::Any(mask) => write!(f, "any {mask}"),
            Self::Get(var) => var.fmt(f),
            Self::Load(address) => write!(f, "load {address}"),
            Self::LoadFresh(address) => write!(f, "load_fresh {address}"),
            Self::Atomic { op: Some(op), address, value } => write!(f, "atomic.{op} {value} to {address}"),
            Self::Atomic { op: None, address, value } => write!(f, "atomic.exchange {value} to {address}"),
            Self::CompareExchange { address, expected, new } => {
                write!(f, "compare_exchange {expected} for {new} in {address}")
            }
            Self::Shuffle(how, value, operand) => write!(f, "shuffle.{} {value}, {operand}", mnemonic(how)),
            Self::Ballot(vote) => write!(f, "ballot {vote}"),
        }
    }
}

impl Display for Tile {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "tile({}[{}], rows={})", self.memory, self.offset, self.rows)
    }
}

impl Display for Mma {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "[{}] {}= ", commas(&self.accumulators), flag(self.accumulate, "+"))?;
        match &self.left {
            Left::Pairs(pairs) => write!(f, "[{}]", commas(pairs))?,
            Left::Shared(tile) => tile.fmt(f)?,
            Left::Transposed(tile) => write!(f, "{tile}^T")?,
        }
        write!(f, " * {}{} in {}, k={}", self.right, flag(self.transposed, "^T"), commas(self.dtypes), self.k)
    }
}

impl Display for Matrix {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Copy { from, to, dtype, bytes } => {
                write!(f, "async_copy {bytes} bytes of {dtype} from {from} to {to}")
            }
            Self::CommitCopies => f.write_str("commit_copies"),
            Self::AwaitCopies(pending) => write!(f, "await_copies pending={pending}"),
            Self::Rendezvous => f.write_str("rendezvous"),
            Self::Multiply(products) => write!(f, "mma {}", commas(products)),
            Self::AwaitMma(accumulators) => write!(f, "await_mma [{}]", commas(accumulators)),
            Self::AwaitEarlierMma => f.write_str("await_earlier_mma"),
            Self::Pipeline(statement) => statement.fmt(f),
            Self::WarpMma { dtype, left, right, accumulators } => {
                write!(f, "warp_mma [{}] += [{}] * [{}] in {dtype}", commas(accumulators), commas(left), commas(right))
            }
            Self::Mfma { dtype, operands: [left, right], accumulators } => {
                write!(f, "mfma [{}] += [{}] * [{}] in {dtype}", commas(accumulators), commas(left), commas(right))
            }
        }
    }
}

impl Display for TensorMap {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { argument, dtype, tf32, start, strides, extents, tile } = self;
        write!(
            f,
            "{dtype}{extents:?} at arg{argument}[{start}] strides={strides:?} tile={tile:?}{}",
            flag(*tf32, " tf32")
        )
    }
}

impl Display for Pipeline {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Init { barrier, arrivals } => write!(f, "init_barrier {barrier} arrivals={arrivals}"),
            Self::Arrive { barrier, block: None } => write!(f, "arrive {barrier}"),
            Self::Arrive { barrier, block: Some(block) } => write!(f, "arrive {barrier} in block {block}"),
            Self::Expect { barrier, bytes } => write!(f, "arrive {barrier} expecting {bytes} bytes"),
            Self::Await { barrier, parity } => write!(f, "await {barrier} parity={parity}"),
            Self::Copy { map, at, to, barrier, multicast, streaming } => {
                let flags = [flag(*multicast, " multicast"), flag(*streaming, " streaming")].concat();
                write!(f, "copy_tile map{map}[{}] to {to} on {barrier}{flags}", commas(at))
            }
            Self::Prefetch { map, at } => write!(f, "prefetch_tile map{map}[{}]", commas(at)),
            Self::Send { word, to, barrier, block } => write!(f, "store {word} to {to} on {barrier} in block {block}"),
            Self::PublishTiles => f.write_str("publish_tiles"),
            Self::ClusterBarrier => f.write_str("cluster_barrier"),
            Self::Registers { count, .. } => write!(f, "set_registers {count}"),
            Self::AwaitEarlierLaunches => f.write_str("await_earlier_launches"),
        }
    }
}

impl Display for Strip {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}<{}>", self.memory, self.dtype)
    }
}

impl Display for Operand {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Strip(strip) => strip.fmt(f),
            Self::Scalar(reg) => reg.fmt(f),
        }
    }
}

impl Display for Layout {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "matrix({}, pitch={}){}", self.start, self.pitch, flag(self.transposed, "^T"))
    }
}

impl Display for Call {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fetch { to, from, count } => write!(f, "fetch {count} from {from} to {to}"),
            Self::Release(strip) => write!(f, "release {strip}"),
            Self::Acquire(strip) => write!(f, "acquire {strip}"),
            Self::Send { from, to, count } => write!(f, "send {count} from {from} to {to}"),
            Self::Apply { operation, to, from, count } => {
                let name = match operation {
                    Operation::Map(op) => op.to_string(),
                    Operation::Fold(op) => format!("fold.{op}"),
                    Operation::Copy | Operation::Fill => mnemonic(operation),
                };
                write!(f, "{to}[..{count}] = {name} {}", commas(from))
            }
            Self::Multiply(gemm) => {
                let ([left, right, result], [m, n]) = (gemm.matrices, gemm.size);
                write!(f, "gemm {result} = {left} * {right} in {}, m={m} n={n} k={}", gemm.dtype, gemm.k)
            }
        }
    }
}
