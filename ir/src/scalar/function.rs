//! Straight-line functions of scalars: the bodies of reductions, scatters and comparators.

use std::fmt;

use smallvec::{SmallVec, smallvec};

use super::{Scalar, ScalarOp, eval};
use crate::{DType, commas};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ScalarInst {
    Constant(Scalar),
    Map { op: ScalarOp, operands: SmallVec<[u32; 3]>, dtype: DType },
}

/// Values are numbered with the parameters first and the instructions after them.
///
/// A combiner of `n` values takes the `n` accumulated ones and then the `n` new ones.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ScalarFn {
    pub parameters: Vec<DType>,
    pub body: Vec<ScalarInst>,
    pub results: Vec<u32>,
}

impl ScalarFn {
    /// The combiner that is just `op`.
    pub fn binary(op: ScalarOp, dtype: DType) -> Self {
        let body = vec![ScalarInst::Map { op, operands: smallvec![0, 1], dtype }];
        Self { parameters: vec![dtype; 2], body, results: vec![2] }
    }

    /// The one commutative operation that this combiner is, if it is no more.
    pub fn as_binary(&self) -> Option<ScalarOp> {
        match (&self.body[..], &self.results[..], self.parameters.len()) {
            ([ScalarInst::Map { op, operands, .. }], [2], 2)
                if op.is_commutative() && matches!(operands[..], [0, 1] | [1, 0]) =>
            {
                Some(*op)
            }
            _ => None,
        }
    }

    /// The operation of a combiner that only adds, subtracts or multiplies.
    pub fn as_arithmetic(&self) -> Option<ScalarOp> {
        let subtracts = *self == Self::binary(ScalarOp::Sub, self.parameters[0]);
        self.as_binary().filter(|op| matches!(op, ScalarOp::Add | ScalarOp::Mul)).or(subtracts.then_some(ScalarOp::Sub))
    }

    /// The value that a simple combiner leaves any other unchanged by.
    pub fn identity(&self) -> Option<Scalar> {
        let (op, dtype) = (self.as_binary()?, self.parameters[0]);
        Some(match op {
            ScalarOp::Add if dtype.is_float() => Scalar::from_f64(dtype, -0.0),
            ScalarOp::Mul => Scalar::from_int(dtype, 1),
            ScalarOp::Max => Scalar::lowest(dtype),
            ScalarOp::Min => Scalar::highest(dtype),
            ScalarOp::And => Scalar::from_bits(dtype, u64::MAX),
            _ => Scalar::zero(dtype),
        })
    }

    /// The combiner with its two sides exchanged.
    pub fn flipped(&self) -> Self {
        let (mut flipped, count) = (self.clone(), self.results.len() as u32);
        let flip = |id: &mut u32| *id = if *id < 2 * count { (*id + count) % (2 * count) } else { *id };
        flipped.results.iter_mut().for_each(flip);
        for inst in &mut flipped.body {
            if let ScalarInst::Map { operands, .. } = inst {
                operands.iter_mut().for_each(flip);
            }
        }
        flipped
    }

    /// Replays the function over any kind of value: `step` gets each instruction with its operands.
    pub fn apply<V: Copy>(&self, arguments: &[V], mut step: impl FnMut(&ScalarInst, &[V]) -> V) -> SmallVec<[V; 2]> {
        let mut values: SmallVec<[V; 16]> = arguments.into();
        for inst in &self.body {
            let operands: SmallVec<[V; 3]> = match inst {
                ScalarInst::Constant(_) => SmallVec::new(),
                ScalarInst::Map { operands, .. } => operands.iter().map(|&id| values[id as usize]).collect(),
            };
            values.push(step(inst, &operands));
        }
        self.results.iter().map(|&id| values[id as usize]).collect()
    }

    pub fn eval(&self, arguments: &[Scalar]) -> SmallVec<[Scalar; 2]> {
        self.apply(arguments, |inst, operands| match *inst {
            ScalarInst::Constant(value) => value,
            ScalarInst::Map { op, dtype, .. } => eval(op, operands, dtype),
        })
    }

    pub fn cost(&self) -> u32 {
        self.body.iter().map(|inst| if let ScalarInst::Map { op, .. } = inst { op.cost() } else { 0 }).sum()
    }
}

impl fmt::Display for ScalarFn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(op) = self.as_binary() {
            return write!(f, "{op}");
        }
        let names = |ids: &[u32]| commas(ids.iter().map(|id| format!("x{id}")));
        write!(f, "{{|{}|", commas(&self.parameters))?;
        for (id, inst) in (self.parameters.len()..).zip(&self.body) {
            match inst {
                ScalarInst::Constant(value) => write!(f, " x{id} = {value};")?,
                ScalarInst::Map { op, operands, .. } => write!(f, " x{id} = {op} {};", names(operands))?,
            }
        }
        write!(f, " {}}}", names(&self.results))
    }
}
