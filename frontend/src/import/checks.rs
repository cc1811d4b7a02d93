//! The ops with which a test file checks its own results.

use xlac_ir::graph::Value;
use xlac_ir::scalar::ScalarOp;

use super::Result;
use super::builder::Builder;
use super::dispatch::unsupported;
use super::math::formula;
use super::types::Parts;
use crate::diagnostics::Diagnostic;
use crate::module::{Attributes, Function, Op};

/// A comparison of a computed tensor with an expected one. A complex number is two elements.
#[derive(Clone, Debug)]
pub struct Check {
    pub tolerance: Tolerance,
    /// What to report if it fails.
    pub failure: Diagnostic,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tolerance {
    Exact,
    Absolute(f64),
    /// The least and the most units in the last place that two floats may be apart.
    Ulps(u64, u64),
}

/// Such a function is inlined, so that what it compares can be returned.
pub fn holds_checks(function: Function) -> bool {
    let is_check = |name: &str| name.starts_with("check.");
    function.body().ops().any(|op| is_check(op.name()) || op.string("call_target_name").is_ok_and(is_check))
}

impl Builder<'_> {
    /// An op of the `check` dialect.
    pub fn check_op(&mut self, op: Op, name: &str, x: &[Parts]) -> Result<Vec<Value>> {
        let tolerance = match name.trim_end_matches("_const") {
            "expect_eq" => Tolerance::Exact,
            "expect_almost_eq" => Tolerance::Absolute(op.optional("tolerance", Op::float)?.unwrap_or(1e-4)),
            "expect_close" => {
                Tolerance::Ulps(op.int_or("min_ulp_difference", 0)? as u64, op.int_or("max_ulp_difference", 1)? as u64)
            }
            _ => return Err(unsupported(op)),
        };
        let expected = op.optional("value", Op::dense)?.map(|value| self.dense(value));
        self.record(op, tolerance, &[x, expected.as_slice()].concat())?;
        Ok(Vec::new())
    }

    /// A custom call of `check.name`. Only `check.eq` has a result, which is its verdict.
    pub fn check_call(&mut self, op: Op, name: &str, x: &[Parts]) -> Result<Vec<Value>> {
        let tolerance = match name {
            "expect_eq" => Tolerance::Exact,
            "expect_almost_eq" => Tolerance::Absolute(1e-3),
            "expect_close" => Tolerance::Ulps(0, 3),
            "eq" => Tolerance::Absolute(1e-4),
            _ => return Err(op.error(format!("there is no check named `{name}`"))),
        };
        let compared = self.record(op, tolerance, x)?;
        let (Tolerance::Absolute(limit), 1) = (tolerance, op.results().len()) else { return Ok(Vec::new()) };
        let agree = formula(&mut self.graph, &compared, |x| match x[0].dtype().is_float() {
            true => vec![x[0].eq(x[1]) | (x[0] - x[1]).abs().le(limit) | x[0].nan() & x[1].nan()],
            false => vec![x[0].eq(x[1])],
        })[0];
        if self.is_empty(agree) {
            return Ok(vec![self.graph.splat(xlac_ir::scalar::Scalar::bool(true), &[])]);
        }
        Ok(vec![self.graph.fold(ScalarOp::And, agree, &Vec::from_iter(0..self.graph.ty(agree).rank()))])
    }

    fn record(&mut self, op: Op, tolerance: Tolerance, x: &[Parts]) -> Result<[Value; 2]> {
        let compared = match x {
            [a, b] if op.tensor(op.operand(0)).is_ok() && self.graph.types(a) == self.graph.types(b) => {
                [self.pack(a), self.pack(b)]
            }
            _ => return Err(op.error("a check compares two tensors of one type")),
        };
        if self.context.checking {
            let checks = self.checks.as_mut().ok_or_else(|| op.error("a check inside a region is not supported"))?;
            checks.push((Check { tolerance, failure: op.error("the check fails") }, compared));
        }
        Ok(compared)
    }
}
