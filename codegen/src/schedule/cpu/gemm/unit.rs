//! The instructions that a GEMM can multiply with.

use std::fmt;

use xlac_ir::kernel::{Nest, NodeId, Op};
use xlac_ir::lir::Intrinsic;
use xlac_ir::scalar::ScalarOp;
use xlac_ir::{DType, Target};

/// `Dot` and `Amx` take narrow elements, of which those of neighbouring places along K are packed into a 32-bit *word*.
/// A step of K is then one word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    /// Multiply-adds in the type of the sum.
    Fma,
    Dot(DType),
    Amx(DType),
}

impl Unit {
    /// Those that give the exact products of the left and right `operands`, each with the nodes that it takes for them.
    pub fn all(nest: &Nest, operands: [NodeId; 2], target: &Target) -> Vec<(Self, [NodeId; 2])> {
        let (sum, sources) = (nest.node(operands[0]).dtype, operands.map(|node| before_widening(nest, node)));
        let suits = |types: [DType; 2]| {
            let fits = types.iter().zip(sources).all(|(&dtype, node)| has_all(dtype, nest.node(node).dtype));
            fits && sum.bits() == 32 && sum.is_float() == types[0].is_float()
        };
        let dot = target.dot_types.iter().find(|&&left| suits([left, Intrinsic::dot_partner(left)]));
        let amx = target.amx_types.iter().find(|&&both| suits([both; 2]));
        let (dot, amx) = (dot.copied().map(Self::Dot), amx.copied().map(Self::Amx));
        [(Self::Fma, operands)].into_iter().chain(dot.into_iter().chain(amx).map(|unit| (unit, sources))).collect()
    }

    pub fn narrow_type(self) -> Option<DType> {
        match self {
            Self::Fma => None,
            Self::Dot(dtype) | Self::Amx(dtype) => Some(dtype),
        }
    }

    /// The elements of a step.
    pub fn group(self) -> i64 {
        self.narrow_type().map_or(1, |dtype| 4 / dtype.bytes())
    }

    pub fn is_amx(self) -> bool {
        matches!(self, Self::Amx(_))
    }
}

impl fmt::Display for Unit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fma => Ok(()),
            Self::Dot(dtype) => write!(f, " dot={dtype}"),
            Self::Amx(dtype) => write!(f, " amx={dtype}"),
        }
    }
}

fn before_widening(nest: &Nest, node: NodeId) -> NodeId {
    match &nest.node(node).op {
        Op::Map(ScalarOp::Convert, source) if has_all(nest.node(node).dtype, nest.node(source[0]).dtype) => {
            before_widening(nest, source[0])
        }
        _ => node,
    }
}

/// Whether `wide` has every value of `narrow`.
fn has_all(wide: DType, narrow: DType) -> bool {
    if !(wide.is_integer() && narrow.is_integer()) {
        return wide.holds(narrow);
    }
    let ((least, greatest), (low, high)) = (wide.integer_range(), narrow.integer_range());
    least <= low && high <= greatest
}
