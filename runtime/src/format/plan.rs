//! The plan: commands over byte ranges. They take effect as if run one after the other.

use std::cell::Cell;
use std::collections::HashMap;

use bytes::{Buf, BufMut};
use prost::encoding::{DecodeContext, WireType, uint32};
use prost::{DecodeError, Message};

use super::{BlobId, Collective, Convolution, CustomCall, Fft, Host, LinAlg, Matmul};

/// The temp arena, constants and the runtime's own buffers start at a multiple of this on a GPU, and of 64 on the CPU.
pub const ALIGNMENT: u64 = 256;

/// All that a kernel or a library may assume of an allocation. Foreign memory that lacks it is copied.
pub const MIN_ALIGNMENT: u64 = 16;

/// A block of memory that a plan can name. Parameters are read-only unless an output aliases them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Allocation {
    Temp,
    Parameter(u32),
    Output(u32),
    Constant(BlobId),
    /// The arena in pinned host memory, which subplans cannot name.
    HostTemp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
#[repr(i32)]
pub(super) enum Space {
    Temp = 0,
    Parameter = 1,
    Output = 2,
    Constant = 3,
    HostTemp = 4,
}

/// A range of bytes. The default is empty.
#[derive(Clone, Copy, PartialEq, Eq, Hash, prost::Message)]
pub struct Slice {
    #[prost(int32, tag = "1")]
    pub(super) space: i32,
    #[prost(uint32, tag = "2")]
    index: u32,
    #[prost(uint64, tag = "3")]
    pub offset: u64,
    #[prost(uint64, tag = "4")]
    pub size: u64,
}

impl Slice {
    pub fn new(allocation: Allocation, offset: u64, size: u64) -> Self {
        let (space, index) = match allocation {
            Allocation::Temp => (Space::Temp, 0),
            Allocation::Parameter(index) => (Space::Parameter, index),
            Allocation::Output(index) => (Space::Output, index),
            Allocation::Constant(blob) => (Space::Constant, blob),
            Allocation::HostTemp => (Space::HostTemp, 0),
        };
        Self { space: space.into(), index, offset, size }
    }

    pub fn allocation(&self) -> Allocation {
        match Space::try_from(self.space).unwrap_or_default() {
            Space::Temp => Allocation::Temp,
            Space::Parameter => Allocation::Parameter(self.index),
            Space::Output => Allocation::Output(self.index),
            Space::Constant => Allocation::Constant(self.index),
            Space::HostTemp => Allocation::HostTemp,
        }
    }

    /// The slice under the parameter's name, if it lies in an output that `aliases` maps to one.
    pub(crate) fn unaliased(self, aliases: &HashMap<u32, u32>) -> Self {
        let Allocation::Output(output) = self.allocation() else { return self };
        aliases
            .get(&output)
            .map_or(self, |&parameter| Self::new(Allocation::Parameter(parameter), self.offset, self.size))
    }

    pub(crate) fn end(&self) -> u64 {
        self.offset.saturating_add(self.size)
    }

    pub(crate) fn contains(&self, other: &Self) -> bool {
        self.allocation() == other.allocation() && self.offset <= other.offset && other.end() <= self.end()
    }

    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        self.allocation() == other.allocation() && self.offset.max(other.offset) < self.end().min(other.end())
    }
}

/// Made from its payload: `Launch { .. }.into()`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Command {
    pub operation: Option<Operation>,
    /// An index into the specialisation's sources.
    pub source: Option<u32>,
}

const SOURCE_TAG: u32 = 100;

/// Of loops, branches and calls together. Drivers recurse over them.
pub(super) const MAX_NESTING: usize = 128;

/// A message with a `oneof`. It counts its own nesting, as prost's limit would stop at a quarter of [`MAX_NESTING`].
impl Message for Command {
    fn encode_raw(&self, buffer: &mut impl BufMut) {
        self.operation.iter().for_each(|operation| operation.encode(buffer));
        self.source.iter().for_each(|source| uint32::encode(SOURCE_TAG, source, buffer));
    }

    fn merge_field(
        &mut self,
        tag: u32,
        wire_type: WireType,
        buffer: &mut impl Buf,
        context: DecodeContext,
    ) -> Result<(), DecodeError> {
        thread_local!(static DEPTH: Cell<usize> = const { Cell::new(0) });
        if tag == SOURCE_TAG {
            return uint32::merge(wire_type, self.source.insert(0), buffer, context);
        }
        // What is skipped leaves no operation, which validation refuses.
        if !Operation::TAGS.iter().any(|known| known.parse() == Ok(tag)) || DEPTH.get() > MAX_NESTING {
            return prost::encoding::skip_field(wire_type, tag, buffer, context);
        }
        DEPTH.set(DEPTH.get() + 1);
        let merged = Operation::merge(&mut self.operation, tag, wire_type, buffer, DecodeContext::default());
        DEPTH.set(DEPTH.get() - 1);
        merged
    }

    fn encoded_len(&self) -> usize {
        self.operation.as_ref().map_or(0, Operation::encoded_len)
            + self.source.map_or(0, |source| uint32::encoded_len(SOURCE_TAG, &source))
    }

    fn clear(&mut self) {
        *self = Self::default();
    }
}

macro_rules! operations {
    ($($variant:ident($payload:ident) = $tag:tt,)*) => {
        #[derive(Clone, PartialEq, prost::Oneof)]
        #[allow(clippy::large_enum_variant, reason = "a wire type, which drivers lower before running")]
        pub enum Operation {
            $(#[prost(message, tag = $tag)] $variant($payload),)*
        }

        impl Operation {
            const TAGS: &[&str] = &[$($tag),*];

            pub fn name(&self) -> &'static str {
                match self { $(Self::$variant(_) => stringify!($variant),)* }
            }
        }

        $(impl From<$payload> for Command {
            fn from(payload: $payload) -> Self {
                Self { operation: Some(Operation::$variant(payload)), source: None }
            }
        })*
    };
}

operations! {
    Launch(Launch) = "1",
    Copy(CopySlice) = "2",
    Fill(Fill) = "3",
    Repeat(Repeat) = "4",
    While(While) = "5",
    Case(Case) = "6",
    Call(Call) = "7",
    Matmul(Matmul) = "8",
    Convolution(Convolution) = "9",
    Fft(Fft) = "10",
    LinAlg(LinAlg) = "11",
    Host(Host) = "12",
    CustomCall(CustomCall) = "13",
    Collective(Collective) = "14",
    Transfer(Transfer) = "20",
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Launch {
    /// An index into the program's kernels.
    #[prost(uint32, tag = "1")]
    pub kernel: u32,
    #[prost(message, repeated, tag = "2")]
    pub arguments: Vec<Argument>,
}

/// A kernel gets the slice's address, and touches nothing outside it.
#[derive(Clone, Copy, PartialEq, Eq, prost::Message)]
pub struct Argument {
    #[prost(message, required, tag = "1")]
    pub slice: Slice,
    /// The kernel may write the slice as well as read it.
    #[prost(bool, tag = "2")]
    pub written: bool,
}

impl Argument {
    pub fn read(slice: Slice) -> Self {
        Self { slice, written: false }
    }

    pub fn write(slice: Slice) -> Self {
        Self { slice, written: true }
    }
}

/// The slices are of equal size, and either the same or disjoint.
#[derive(Clone, Copy, PartialEq, Eq, prost::Message)]
pub struct CopySlice {
    #[prost(message, required, tag = "1")]
    pub from: Slice,
    #[prost(message, required, tag = "2")]
    pub to: Slice,
}

/// A copy to or from pinned host memory, which may run beside later commands. The slices are disjoint.
#[derive(Clone, Copy, PartialEq, Eq, prost::Message)]
pub struct Transfer {
    #[prost(message, required, tag = "1")]
    pub from: Slice,
    #[prost(message, required, tag = "2")]
    pub to: Slice,
    /// An i32 or an i64. With one, the host's slice is a row of parts of the other's size, and only this part is copied.
    /// It is clamped to the parts that there are.
    #[prost(message, optional, tag = "3")]
    pub index: Option<Slice>,
    /// A byte. If it is zero, nothing is copied.
    #[prost(message, optional, tag = "4")]
    pub condition: Option<Slice>,
    #[prost(bool, tag = "5")]
    pub to_host: bool,
}

impl Transfer {
    /// How many bytes it copies.
    pub fn size(&self) -> u64 {
        self.from.size.min(self.to.size)
    }
}

#[derive(Clone, PartialEq, Eq, prost::Message)]
pub struct Fill {
    #[prost(message, required, tag = "1")]
    pub to: Slice,
    /// 1, 2 or 4 bytes; their count divides the slice's offset and size.
    #[prost(bytes = "vec", tag = "2")]
    pub pattern: Vec<u8>,
}

impl Fill {
    /// The pattern, repeated to four bytes.
    pub(crate) fn word(&self) -> [u8; 4] {
        std::array::from_fn(|index| self.pattern[index % self.pattern.len()])
    }
}

/// Ping-pong state of a loop. The body reads `current` and writes `next`; after each iteration the two exchange
/// addresses. When the loop ends, `current` has its own address again and holds the last value.
///
/// The slices are of equal size. Inside the loop, a slice that overlaps one of them must lie within it.
#[derive(Clone, Copy, PartialEq, Eq, prost::Message)]
pub struct Swap {
    #[prost(message, required, tag = "1")]
    pub current: Slice,
    #[prost(message, required, tag = "2")]
    pub next: Slice,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Repeat {
    #[prost(uint64, tag = "1")]
    pub count: u64,
    #[prost(message, repeated, tag = "2")]
    pub body: Vec<Command>,
    #[prost(message, repeated, tag = "3")]
    pub swaps: Vec<Swap>,
}

/// Runs `condition`; stops if the byte at `predicate` is zero; runs `body`; swaps; and starts again.
#[derive(Clone, PartialEq, prost::Message)]
pub struct While {
    #[prost(message, repeated, tag = "1")]
    pub condition: Vec<Command>,
    #[prost(message, required, tag = "2")]
    pub predicate: Slice,
    #[prost(message, repeated, tag = "3")]
    pub body: Vec<Command>,
    #[prost(message, repeated, tag = "4")]
    pub swaps: Vec<Swap>,
}

/// Runs one branch. An index out of range selects the last.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Case {
    /// An i32, or a single byte: a boolean selects branch 0 when false, and 1 when true.
    #[prost(message, required, tag = "1")]
    pub index: Slice,
    #[prost(message, repeated, tag = "2")]
    pub branches: Vec<Branch>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Branch {
    #[prost(message, repeated, tag = "1")]
    pub commands: Vec<Command>,
}

/// Runs a subplan, whose allocations stand for these slices. It reads `parameters` and writes the others.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Call {
    #[prost(uint32, tag = "1")]
    pub subplan: u32,
    #[prost(message, repeated, tag = "2")]
    pub parameters: Vec<Slice>,
    #[prost(message, repeated, tag = "3")]
    pub outputs: Vec<Slice>,
    #[prost(message, required, tag = "4")]
    pub temp: Slice,
}

impl Operation {
    /// The slices that the operation itself touches, not counting those of commands nested in it.
    pub fn accesses(&self) -> Vec<Argument> {
        fn join(read: impl IntoIterator<Item = Slice>, written: impl IntoIterator<Item = Slice>) -> Vec<Argument> {
            read.into_iter().map(Argument::read).chain(written.into_iter().map(Argument::write)).collect()
        }
        fn slices(tensors: &[super::Tensor]) -> impl Iterator<Item = Slice> {
            tensors.iter().map(|tensor| tensor.slice)
        }
        let swapped = |swaps: &[Swap]| swaps.iter().flat_map(|swap| [swap.current, swap.next]).collect::<Vec<_>>();
        match self {
            Self::Launch(launch) => launch.arguments.clone(),
            Self::Copy(copy) => join([copy.from], [copy.to]),
            Self::Fill(fill) => join([], [fill.to]),
            Self::Transfer(copy) => join([copy.from].into_iter().chain(copy.index).chain(copy.condition), [copy.to]),
            Self::Repeat(repeat) => join([], swapped(&repeat.swaps)),
            Self::While(looped) => join([looped.predicate], swapped(&looped.swaps)),
            Self::Case(case) => join([case.index], []),
            Self::Call(call) => join(call.parameters.clone(), call.outputs.iter().copied().chain([call.temp])),
            Self::Matmul(matmul) => {
                let optional = matmul.addend.iter().map(|addend| addend.slice).chain(matmul.bias);
                join(
                    [matmul.lhs.slice, matmul.rhs.slice].into_iter().chain(optional),
                    [matmul.result.slice, matmul.workspace],
                )
            }
            Self::Convolution(convolution) => {
                let ([first, second], result) = convolution.operands_and_result();
                let optional = convolution.bias.into_iter().chain(convolution.addend);
                join([first.slice, second.slice].into_iter().chain(optional), [result.slice, convolution.workspace])
            }
            Self::Fft(fft) => join([fft.operand.slice], [fft.result.slice, fft.workspace]),
            Self::LinAlg(call) => join(slices(&call.operands), slices(&call.results).chain([call.workspace])),
            Self::Host(host) => join(slices(&host.operands), slices(&host.results)),
            Self::CustomCall(call) => join(slices(&call.operands), slices(&call.results)),
            Self::Collective(call) => join(slices(&call.operands), slices(&call.results)),
        }
    }

    /// What runs next depends on data.
    pub(crate) fn branches(&self) -> bool {
        matches!(self, Self::While(_) | Self::Case(_))
    }

    /// The host does something each time, for which it may have to wait.
    pub(crate) fn calls_host(&self) -> bool {
        matches!(self, Self::Host(_) | Self::CustomCall(_) | Self::Collective(_) | Self::Transfer(_))
    }

    /// The command lists nested directly in this operation.
    pub fn bodies(&self) -> Vec<&[Command]> {
        match self {
            Self::Repeat(repeat) => vec![&repeat.body],
            Self::While(looped) => vec![&looped.condition, &looped.body],
            Self::Case(case) => case.branches.iter().map(|branch| &branch.commands[..]).collect(),
            _ => Vec::new(),
        }
    }
}
