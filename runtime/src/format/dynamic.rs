//! Sizes that are known only when a specialisation is called, and the integer arithmetic on them.

use super::validate::check;
use super::{ElementType, Shape, Signature};
use crate::Result;
use crate::error::ensure;

/// A specialisation that has this takes every size within its variables' ranges. Its signature has the capacities: the
/// plan reads and writes allocations of those sizes, with each dense array at the start of its own.
///
/// The plan has one more parameter than the signature, with an i64 for each variable, and one more output, with an i64
/// for each output size that has no term.
#[derive(Clone, PartialEq, Eq, Hash, prost::Message)]
pub struct DynamicSizes {
    #[prost(message, repeated, tag = "1")]
    pub variables: Vec<Variable>,
    #[prost(message, repeated, tag = "2")]
    pub terms: Vec<Term>,
    #[prost(message, repeated, tag = "3")]
    pub constraints: Vec<Constraint>,
    #[prost(message, repeated, tag = "4")]
    pub outputs: Vec<OutputSize>,
}

/// A size from `min` to `max`, both included.
#[derive(Clone, PartialEq, Eq, Hash, prost::Message)]
pub struct Variable {
    #[prost(int64, tag = "1")]
    pub min: i64,
    #[prost(int64, tag = "2")]
    pub max: i64,
    /// At least one. All must have the same value.
    #[prost(message, repeated, tag = "3")]
    pub sources: Vec<SizeSource>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, prost::Message)]
pub struct SizeSource {
    #[prost(uint32, tag = "1")]
    pub parameter: u32,
    /// Without one, the argument is an integer scalar, and the size is its value.
    #[prost(uint32, optional, tag = "2")]
    pub axis: Option<u32>,
}

#[derive(Clone, PartialEq, Eq, Hash, prost::Message)]
pub struct Term {
    #[prost(enumeration = "SizeOp", tag = "1")]
    pub op: i32,
    /// Earlier terms.
    #[prost(uint32, repeated, tag = "2")]
    pub operands: Vec<u32>,
    /// A constant's value, or a variable's index.
    #[prost(sint64, tag = "3")]
    pub value: i64,
}

/// Arithmetic wraps, division rounds towards zero, and a test gives 0 or 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, prost::Enumeration)]
#[repr(i32)]
pub enum SizeOp {
    Constant = 0,
    Variable = 1,
    Add = 2,
    Multiply = 3,
    Divide = 4,
    Remainder = 5,
    Maximum = 6,
    IsNegative = 7,
    IsZero = 8,
    /// The second operand if the first is not zero, or else the third.
    Select = 9,
}

/// A call is refused unless the term `holds` is not zero.
#[derive(Clone, PartialEq, Eq, Hash, prost::Message)]
pub struct Constraint {
    #[prost(uint32, tag = "1")]
    pub holds: u32,
    /// `{0}`, `{1}` and so on stand for the terms in `details`.
    #[prost(string, tag = "2")]
    pub message: String,
    #[prost(uint32, repeated, tag = "3")]
    pub details: Vec<u32>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, prost::Message)]
pub struct OutputSize {
    #[prost(uint32, tag = "1")]
    pub output: u32,
    #[prost(uint32, tag = "2")]
    pub axis: u32,
    /// A size that depends on data has none. The plan computes it.
    #[prost(uint32, optional, tag = "3")]
    pub term: Option<u32>,
}

impl Term {
    /// `None` if the term is malformed.
    fn evaluate(&self, variables: &[i64], earlier: &[i64]) -> Option<i64> {
        let operand = |index: usize| earlier.get(*self.operands.get(index)? as usize).copied();
        Some(match SizeOp::try_from(self.op).ok()? {
            SizeOp::Constant => self.value,
            SizeOp::Variable => *variables.get(self.value as usize)?,
            SizeOp::Add => operand(0)?.wrapping_add(operand(1)?),
            SizeOp::Multiply => operand(0)?.wrapping_mul(operand(1)?),
            SizeOp::Divide => operand(0)?.checked_div(operand(1)?).unwrap_or(-1),
            SizeOp::Remainder => operand(0)?.checked_rem(operand(1)?).unwrap_or(0),
            SizeOp::Maximum => operand(0)?.max(operand(1)?),
            SizeOp::IsNegative => (operand(0)? < 0).into(),
            SizeOp::IsZero => (operand(0)? == 0).into(),
            SizeOp::Select => [operand(2)?, operand(1)?][usize::from(operand(0)? != 0)],
        })
    }
}

impl DynamicSizes {
    /// The value of each term. It stops at a malformed one, which a valid `.pjx` does not have.
    pub(crate) fn evaluate(&self, variables: &[i64]) -> Vec<i64> {
        let mut values = Vec::with_capacity(self.terms.len());
        for term in &self.terms {
            let Some(value) = term.evaluate(variables, &values) else { break };
            values.push(value);
        }
        values
    }

    /// The plan's last parameter.
    pub fn extra_parameter(&self) -> Shape {
        Shape::new(ElementType::I64, [self.variables.len() as i64])
    }

    /// The plan's last output.
    pub fn extra_output(&self) -> Shape {
        Shape::new(ElementType::I64, [self.outputs.iter().filter(|size| size.term.is_none()).count() as i64])
    }

    /// The variable that gives a dimension of a parameter, or with no `axis` its value.
    pub fn variable(&self, parameter: usize, axis: Option<usize>) -> Option<&Variable> {
        let source = SizeSource { parameter: parameter as u32, axis: axis.map(|axis| axis as u32) };
        self.variables.iter().find(|variable| variable.sources.contains(&source))
    }

    pub(super) fn validate(&self, signature: &Signature) -> Result<()> {
        for Variable { min, max, sources } in &self.variables {
            let suits = |source: &SizeSource| {
                signature.parameters.get(source.parameter as usize).is_some_and(|shape| match source.axis {
                    Some(axis) => *min >= 0 && shape.dims.get(axis as usize) == Some(max),
                    None => shape.dims.is_empty() && (1..=8).contains(&shape.bytes()),
                })
            };
            check!(min <= max && !sources.is_empty() && sources.iter().all(suits), "a size's range is malformed");
        }
        let count = self.evaluate(&vec![0; self.variables.len()]).len();
        check!(count == self.terms.len(), "term {count} of its sizes is malformed");
        let checked = self.constraints.iter().flat_map(|check| check.details.iter().chain([&check.holds]));
        let mut used = checked.chain(self.outputs.iter().flat_map(|size| &size.term));
        check!(used.all(|&term| (term as usize) < count), "a size names a missing term");
        let exists = |size: &OutputSize| {
            signature.outputs.get(size.output as usize).is_some_and(|shape| (size.axis as usize) < shape.dims.len())
        };
        check!(self.outputs.iter().all(exists), "a size is for a missing output");
        Ok(())
    }
}
