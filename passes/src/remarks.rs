//! Optimisation remarks: why a pass did not do something faster. `xlac explain` shows them.

use derive_more::{Display, From};
use xlac_ir::TensorType;
use xlac_ir::graph::Origin;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Remark {
    pub origin: Origin,
    pub reason: Reason,
}

impl Remark {
    pub fn new(origin: Origin, reason: impl Into<Reason>) -> Self {
        Self { origin, reason: reason.into() }
    }
}

#[derive(Clone, Debug, Display, From, PartialEq, Eq, Hash)]
pub enum Reason {
    #[display("the loop's state is not kept in registers: {_0}")]
    NotInRegisters(NotInRegisters),
    #[display("the loop is not a parallel region: {_0}")]
    NotParallel(NotParallel),
    #[display("not recomputed by its users: {_0}")]
    Materialized(Materialized),
    #[display("not fused with a user: {_0}")]
    NotMerged(NotMerged),
    #[display("not done in place: {_0}")]
    NotInPlace(NotInPlace),
    #[display("the loop is not one kernel: {_0}")]
    NotPersistent(NotPersistent),
    #[display("{ty} is gathered from {devices} devices along dimension {dim}: {cause}")]
    #[from(skip)]
    Gathered { ty: TensorType, devices: i64, dim: usize, cause: Resharded },
}

/// Why a loop is not a register loop.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, Hash)]
pub enum NotInRegisters {
    #[display("it has side effects")]
    SideEffects,
    #[display("it has no state")]
    NoState,
    #[display("the state is too large")]
    StateTooLarge,
    #[display("the body is too large to unroll")]
    BodyTooLarge,
    #[display("the body has an operation that needs whole buffers")]
    NeedsBuffers,
    #[display("a branch costs too much to compute when it is not taken")]
    CostlyBranch,
    #[display("each row would repeat the work that all rows share")]
    RepeatedWork,
    #[display("an index is too complex")]
    IndexTooComplex,
    #[display("it holds too many loops")]
    TooManyLoops,
    #[display("its rows depend on each other")]
    RowsDepend,
    #[display("its rows may write the same element")]
    RowsCollide,
    #[display("its rows stop together")]
    RowsStopTogether,
}

/// Why a loop does not run within blocks.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, Hash)]
pub enum NotParallel {
    #[display("it has side effects")]
    SideEffects,
    #[display("it sorts, or calls a library or a large function")]
    NeedsTheDevice,
    #[display("its rows depend on each other or stop together, and it is too much work for one block")]
    RowsDepend,
    #[display("its steps are faster with the whole device")]
    LongSteps,
}

/// Why a value gets a buffer, and is not fused into its users.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, Hash)]
pub enum Materialized {
    #[display("storing it takes less time")]
    Cheaper,
    #[display("that would repeat too much code")]
    TooMuchCode,
    #[display("the kernel would be too large")]
    KernelTooLarge,
    #[display("their index is too complex")]
    IndexTooComplex,
    #[display("it has many parts")]
    ManyParts,
    #[display("a tiled matmul would repeat it")]
    MatmulOperand,
    #[display("its larger operand would be stored instead")]
    LargerOperand,
    #[display("its source is updated before they run")]
    Overwritten,
}

/// Why two nests are not merged into one.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, Hash)]
pub enum NotMerged {
    #[display("their shapes differ")]
    ShapesDiffer,
    #[display("one needs all of the other to be done")]
    NeedsAll,
    #[display("one reads elements that other points of the other write")]
    ReadsOtherPoints,
    #[display("they read different elements at each point")]
    NoSharedAccess,
    #[display("an index would be too complex")]
    IndexTooComplex,
    #[display("a tiled matmul needs its operands whole")]
    MatmulOperand,
    #[display("a tiled matmul only takes work on its result")]
    NotAnEpilogue,
    #[display("other work has to run between them")]
    WorkBetween,
    #[display("the kernel would be too large")]
    KernelTooLarge,
    #[display("its overlapping windows would be loaded several times")]
    SlidingWindow,
    #[display("they share too little")]
    LittleShared,
    #[display("the user could then not work in place")]
    PreventsInPlace,
    #[display("the rows are too few or too long to sum across")]
    ColumnSumTooWide,
    #[display("the reduction may yet join another")]
    Deferred,
    #[display("they run along different dimensions")]
    AxesDiffer,
    #[display("the rows are too few or too scattered for a second pass")]
    SecondPassTooSlow,
    #[display("a scan of so few rows leaves cores idle")]
    SerialScan,
}

/// Why an update works on a copy.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, Hash)]
pub enum NotInPlace {
    #[display("the old value is still needed")]
    StillLive,
    #[display("the old value is not donated")]
    NotDonated,
}

/// Why a loop is not one persistent kernel.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, Hash)]
pub enum NotPersistent {
    #[display("the cores of the target cannot wait for each other")]
    NoGridBarrier,
    #[display("the body is too large")]
    BodyTooLarge,
    #[display("a step needs a schedule of its own")]
    OwnSchedule,
    #[display("its steps are long enough to launch one by one")]
    LongSteps,
    #[display("the body makes calls")]
    Calls,
}

/// Why a value moves between devices.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, Hash)]
pub enum Resharded {
    #[display("it is a result")]
    Result,
    #[display("the program asks for that sharding")]
    Constraint,
    #[display("a loop, branch, call or barrier takes it so")]
    Argument,
    #[display("the operands and the result are sharded differently")]
    ShardingsDiffer,
    #[display("this operation is not partitioned along it")]
    NotPartitioned,
}
