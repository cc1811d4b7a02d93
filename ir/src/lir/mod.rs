//! The low-level IR (LIR): a structured program for one thread of one block, over scalars and short vectors.
//!
//! Every decision has been taken by now. On a CPU a block has one thread and the vectors are SIMD registers; on a GPU
//! they are the few elements that one wide load brings.

pub mod amx;
pub mod matrix;
pub mod pipeline;
pub mod strip;

mod build;
mod print;

pub use build::Builder;
use smallvec::SmallVec;

use crate::scalar::{Scalar, ScalarOp};
use crate::{DType, id_type};

id_type!(
    /// Assigned once, and visible to the rest of its block and the blocks nested there.
    Reg,
    "r"
);
id_type!(
    /// A mutable variable of one thread, visible everywhere, and undefined until it is set.
    Var,
    "m"
);

/// A lowered kernel: launches that run one after the other on the same arguments.
///
/// The arguments are the kernel's buffers and then, if `workspace_bytes` is not zero, a workspace of that size, which
/// starts with undefined contents.
#[derive(Clone, Debug, PartialEq)]
pub struct Module {
    pub launches: Vec<Program>,
    pub workspace_bytes: i64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Program {
    /// Letters, digits and underscores.
    pub name: String,
    pub arguments: Vec<Argument>,
    pub blocks: i64,
    pub threads: u32,
    /// How many blocks a multiprocessor should hold at once, which bounds the registers of a thread.
    pub resident_blocks: u32,
    /// So many consecutive blocks run at once, and can reach each other's shared memory.
    pub cluster: u32,
    /// All blocks run at once, so that they can wait for each other. A device with too few cores runs fewer blocks, so
    /// the program shares its work out by [`Inst::Blocks`].
    pub cooperative: bool,
    /// Programmatic dependent launch. Its blocks may start before earlier launches have ended, and must wait for those
    /// before they touch memory. So even an argument that it never writes is not constant for as long as it runs.
    pub dependent_launch: bool,
    /// It lets the next launch start before it waits itself, and leaves the on-chip memory to that.
    pub makes_way: bool,
    /// A guess at the time that one core needs for all blocks. A runtime shares out only launches that repay it.
    pub serial_ns: i64,
    /// The size in bytes of each `Memory::Shared` array.
    pub shared: Vec<i64>,
    /// The launch has a parameter for each, after its arguments.
    pub tensor_maps: Vec<pipeline::TensorMap>,
    pub regs: Vec<Type>,
    pub vars: Vec<Type>,
    pub body: Block,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Argument {
    pub bytes: i64,
    pub written: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Type {
    pub dtype: DType,
    /// 1 for a scalar; otherwise a power of two.
    pub lanes: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Memory {
    Argument(u32),
    /// Private to a block, aligned to 128 bytes, and undefined at its start.
    Shared(u32),
}

/// Memory is untyped: `offset` is an `I32` or `I64` that counts elements of the type being moved.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    pub memory: Memory,
    /// A scalar names the first of consecutive elements; a vector names each lane's own.
    pub offset: Reg,
    /// A scalar or vector of `Bool`. Where it is false no memory is touched, and a load gives zero.
    pub mask: Option<Reg>,
    /// A scalar offset is a multiple of this many elements.
    pub aligned: u32,
    /// A hint that what is stored here will have left the caches before it is read.
    pub nontemporal: bool,
}

/// Which thread of its warp a thread reads from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Shuffle {
    /// Its own place, exclusive-or the operand.
    Xor,
    /// That many places lower; itself if there is none.
    Up,
    /// The place that the operand names.
    From,
}

/// Instructions that only some machines have. Back ends bring them in, as do schedules for matrix units.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Intrinsic {
    /// An estimate of 2 to a power, which flushes subnormals.
    Exp2,
    /// An estimate, which flushes subnormals.
    Reciprocal,
    /// An estimate.
    Rsqrt,
    /// An estimate, good to 11 bits.
    Tanh,
    /// The first operand times 2 to the power of the second, a whole number.
    Scale,
    /// Two `F32`s rounded to this 16-bit type, as a `U32` with the first in its low half.
    Pair(DType),
    /// `Add`, `Sub` or `Mul` of two such pairs.
    Packed(ScalarOp, DType),
    /// A `U32` of these bytes of two others, which are numbered from the lowest of the first.
    Bytes([u8; 4]),
    /// An `F32` rounded to this 8-bit float, as a `U32`. What is too large for it gives its largest number.
    Narrow(DType),
    /// The 8-bit float of this type in a `U32`, as an `F32`.
    Widen(DType),
    /// The bits of the first operand are elements of this type, and those of the second elements of its
    /// [partner](Intrinsic::dot_partner). All their products are added to the third, an `F32` or a 32-bit integer. Subnormal
    /// floats count as zero.
    Dot(DType),
}

impl Intrinsic {
    /// What [`Self::Dot`] multiplies `dtype` by. Of two bytes, one is signed and the other is not.
    pub fn dot_partner(dtype: DType) -> DType {
        match dtype {
            DType::I8 => DType::U8,
            DType::U8 => DType::I8,
            _ => dtype,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Inst {
    /// In every lane.
    Constant(Scalar),
    /// Lane by lane. All operands have the result's lanes.
    Map(ScalarOp, SmallVec<[Reg; 3]>),
    /// Lane by lane, on operands of the result's type.
    Intrinsic(Intrinsic, SmallVec<[Reg; 3]>),
    /// An `I32`.
    BlockId,
    /// How many blocks the launch has, as an `I32`.
    Blocks,
    /// An `I32`.
    ThreadId,
    /// 0, 1, 2, … in an integer type.
    Ramp,
    Splat(Reg),
    Extract(Reg, u32),
    /// A vector of scalars.
    Pack(Vec<Reg>),
    /// Picks lanes of two vectors of one type laid end to end. The result has as many lanes as there are picks.
    Permute(Reg, Reg, Vec<u32>),
    /// Whether any lane of a `Bool` vector is true.
    Any(Reg),
    Get(Var),
    Load(Address),
    /// A load of a scalar that sees what other blocks have published with `Fence` or `Atomic`.
    LoadFresh(Address),
    /// Applies `op` to a 32- or 64-bit scalar in memory and `value`, and gives the old one. Integers take `Add`, `Min`,
    /// `Max`, `And`, `Or` and `Xor`; floats take `Add`. Without an `op`, it exchanges them. `Add` also takes a vector
    /// of consecutive `F32`s, each of which is atomic by itself.
    Atomic {
        op: Option<ScalarOp>,
        address: Address,
        value: Reg,
    },
    /// On a `U32` or `U64`. Gives the old value.
    CompareExchange {
        address: Address,
        expected: Reg,
        new: Reg,
    },
    /// A scalar of any type from another thread, picked by an `I32`. The whole warp takes part.
    Shuffle(Shuffle, Reg, Reg),
    /// A bit for each thread of the warp whose `Bool` is true, as a `U32` or `U64`. The whole warp takes part.
    Ballot(Reg),
}

pub type Block = Vec<Stmt>;

#[derive(Clone, Debug, PartialEq)]
pub enum Stmt {
    Let(Reg, Inst),
    Set(Var, Reg),
    Store(Address, Reg),
    /// A hint that the byte at this scalar offset is needed soon. It may lie anywhere.
    Prefetch(Address),
    If {
        condition: Reg,
        then: Block,
        otherwise: Block,
    },
    /// Counts from `start` while below `end`, compared as signed integers.
    For {
        counter: Reg,
        start: Reg,
        end: Reg,
        step: i64,
        body: Block,
    },
    /// Runs `head`, and then `body` for as long as the `condition` that `head` computes is true.
    While {
        head: Block,
        condition: Reg,
        body: Block,
    },
    /// All threads of the block meet, and see each other's writes.
    Barrier,
    /// All threads of the warp meet, and see each other's writes.
    WarpBarrier,
    /// Orders this thread's memory accesses as other blocks see them.
    Fence,
    Matrix(matrix::Matrix),
    Amx(amx::TileProduct),
    Strip(strip::Call),
}

impl Type {
    pub fn scalar(dtype: DType) -> Self {
        Self { dtype, lanes: 1 }
    }

    pub fn with_dtype(self, dtype: DType) -> Self {
        Self { dtype, ..self }
    }
}

impl Address {
    pub fn new(memory: Memory, offset: Reg) -> Self {
        Self { memory, offset, mask: None, aligned: 1, nontemporal: false }
    }

    pub fn masked(self, mask: Option<Reg>) -> Self {
        Self { mask, ..self }
    }

    pub fn aligned(self, aligned: u32) -> Self {
        Self { aligned, ..self }
    }

    pub fn renamed(self, new: impl Fn(Reg) -> Reg) -> Self {
        Self { offset: new(self.offset), mask: self.mask.map(new), ..self }
    }

    pub fn operands(&self) -> impl Iterator<Item = Reg> {
        [self.offset].into_iter().chain(self.mask)
    }
}

impl Inst {
    pub fn operands(&self) -> SmallVec<[Reg; 4]> {
        match self {
            Self::Constant(_) | Self::BlockId | Self::Blocks | Self::ThreadId | Self::Ramp | Self::Get(_) => {
                SmallVec::new()
            }
            Self::Map(_, operands) | Self::Intrinsic(_, operands) => operands[..].into(),
            Self::Pack(operands) => operands[..].into(),
            Self::Splat(a) | Self::Extract(a, _) | Self::Any(a) | Self::Ballot(a) => [*a][..].into(),
            Self::Permute(a, b, _) | Self::Shuffle(_, a, b) => [*a, *b][..].into(),
            Self::Load(address) | Self::LoadFresh(address) => address.operands().collect(),
            Self::Atomic { address, value, .. } => address.operands().chain([*value]).collect(),
            Self::CompareExchange { address, expected, new } => address.operands().chain([*expected, *new]).collect(),
        }
    }

    /// The same instruction on other registers.
    pub fn renamed(&self, new: impl Fn(Reg) -> Reg) -> Self {
        let mut inst = self.clone();
        let rename = |reg: &mut Reg| *reg = new(*reg);
        match &mut inst {
            Self::Constant(_) | Self::BlockId | Self::Blocks | Self::ThreadId | Self::Ramp | Self::Get(_) => {}
            Self::Map(_, operands) | Self::Intrinsic(_, operands) => operands.iter_mut().for_each(rename),
            Self::Pack(operands) => operands.iter_mut().for_each(rename),
            Self::Splat(a) | Self::Extract(a, _) | Self::Any(a) | Self::Ballot(a) => rename(a),
            Self::Permute(a, b, _) | Self::Shuffle(_, a, b) => (*a, *b) = (new(*a), new(*b)),
            Self::Load(address) | Self::LoadFresh(address) => *address = address.renamed(&new),
            Self::Atomic { address, value, .. } => (*address, *value) = (address.renamed(&new), new(*value)),
            Self::CompareExchange { address, expected, new: value } => {
                (*address, *expected, *value) = (address.renamed(&new), new(*expected), new(*value));
            }
        }
        inst
    }

    /// Whether the result depends on the operands alone, so that it may be shared, moved or dropped.
    pub fn is_pure(&self) -> bool {
        use Inst::*;
        matches!(
            self,
            Constant(_)
                | Map(..)
                | Intrinsic(..)
                | BlockId
                | Blocks
                | ThreadId
                | Ramp
                | Splat(_)
                | Extract(..)
                | Pack(_)
                | Permute(..)
                | Any(_)
        )
    }
}

impl Stmt {
    /// The blocks nested directly in the statement.
    pub fn blocks(&self) -> impl Iterator<Item = &Block> {
        match self {
            Self::If { then: first, otherwise: second, .. } | Self::While { head: first, body: second, .. } => {
                [Some(first), Some(second)]
            }
            Self::For { body, .. } => [Some(body), None],
            _ => [None, None],
        }
        .into_iter()
        .flatten()
    }

    /// Visits the statement and all that are nested in it, in order.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Self)) {
        visit(self);
        self.blocks().flatten().for_each(|stmt| stmt.walk(visit));
    }
}

impl Program {
    pub fn ty(&self, reg: Reg) -> Type {
        self.regs[reg.index()]
    }

    /// Whether nothing writes the argument for as long as the program runs.
    pub fn is_constant(&self, argument: u32) -> bool {
        !self.arguments[argument as usize].written && !self.dependent_launch
    }

    /// Whether the threads of a warp work together, so that its size matters.
    pub fn uses_warps(&self) -> bool {
        self.has(|stmt| {
            matches!(stmt, Stmt::Let(_, Inst::Shuffle(..) | Inst::Ballot(_)) | Stmt::WarpBarrier | Stmt::Matrix(_))
        })
    }

    /// Whether it is a dependent launch that does not say where it waits.
    pub fn waits_at_start(&self) -> bool {
        let wait = Stmt::Matrix(matrix::Matrix::Pipeline(pipeline::Pipeline::AwaitEarlierLaunches));
        self.dependent_launch && !self.has(|stmt| *stmt == wait)
    }

    /// Whether its warps hand registers to each other.
    pub fn moves_registers(&self) -> bool {
        self.has(|stmt| matches!(stmt, Stmt::Matrix(matrix::Matrix::Pipeline(pipeline::Pipeline::Registers { .. }))))
    }

    fn has(&self, is_wanted: impl Fn(&Stmt) -> bool) -> bool {
        let mut found = false;
        self.body.iter().for_each(|stmt| stmt.walk(&mut |stmt| found |= is_wanted(stmt)));
        found
    }

    /// Where each shared array starts in one allocation, and that allocation's size.
    pub fn shared_layout(&self) -> (Vec<i64>, i64) {
        let mut end = 0;
        let place = |bytes: &i64| {
            let start = end;
            end += (bytes + 127) / 128 * 128;
            start
        };
        (self.shared.iter().map(place).collect(), end)
    }
}
