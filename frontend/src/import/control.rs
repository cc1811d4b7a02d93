//! Calls, loops and branches.

use std::sync::Arc;

use rustc_hash::FxHashSet;
use xlac_ir::graph::{Graph, Loop, Op as GraphOp, Value};
use xlac_ir::scalar::{Comparison, Scalar, ScalarOp};
use xlac_ir::{DType, TensorType};

use super::Result;
use super::builder::{Builder, flatten, is_constant};
use super::checks::holds_checks;
use super::types::Parts;
use crate::module::{self, Function, Op, Region};

impl Builder<'_> {
    pub fn call(&mut self, op: Op, function: Function, x: &[Parts]) -> Result<Vec<Value>> {
        if self.context.checking && holds_checks(function) {
            return Ok(flatten(&self.inline(op, function.body(), x)?));
        }
        let callee = match self.context.callees.get(&function.op.id) {
            Some(Some(callee)) => callee.clone(),
            Some(None) => return Err(op.error(format!("`{}` is recursive, which is not supported", function.name()))),
            None => {
                self.context.callees.insert(function.op.id, None);
                let callee = self.closed(function.op, function.body(), &[]);
                self.context.callees.remove(&function.op.id);
                let callee = Arc::new(callee?);
                self.context.callees.insert(function.op.id, Some(callee.clone()));
                callee
            }
        };
        let mut arguments = flatten(x);
        if self.graph.types(&arguments) != callee.types(callee.parameters()) {
            return Err(op.error(format!("its operands are not what `{}` takes", function.name())));
        }
        let (types, body) = (callee.types(&callee.results), function.body());
        self.hint_each(op, body.arguments(), &mut arguments, |index| function.argument_attr(index, "sdy.sharding"))?;
        let mut results = self.graph.add(GraphOp::Call(callee), &arguments, types).to_vec();
        self.hint_each(op, body.results(), &mut results, |index| function.result_attr(index, "sdy.sharding"))?;
        Ok(results)
    }

    pub fn while_loop(&mut self, op: Op, x: &[Parts], types: &[TensorType]) -> Result<Vec<Value>> {
        let captured = captures(op);
        let condition = self.closed(op, op.region(0), &captured)?;
        let body = self.closed(op, op.region(1), &captured)?;
        let operands = self.with_captures(op, flatten(x), &captured)?;
        Ok(self.graph.add(GraphOp::While(Arc::new(Loop { condition, body })), &operands, types.to_vec()).to_vec())
    }

    /// Runs `step` `count` times. It takes an i64 counter, the carried values and the invariant ones.
    pub fn counted_loop(
        &mut self,
        op: Op,
        count: i64,
        carried: &[Value],
        invariant: &[Value],
        step: impl FnOnce(&mut Builder, Value, &[Value], &[Value]) -> Result<Vec<Value>>,
    ) -> Result<Vec<Value>> {
        let operands = [&[self.graph.splat(Scalar::zero(DType::I64), &[])], carried, invariant].concat();
        let types = self.graph.types(&operands);
        let declare =
            |inner: &mut Builder| types.iter().map(|ty| inner.graph.parameter(ty.clone())).collect::<Vec<_>>();
        let condition = self.nested(op, |inner| {
            let counter = declare(inner)[0];
            let count = inner.int_like(count.into(), counter);
            Ok(vec![inner.graph.map(ScalarOp::Compare(Comparison::Lt), &[counter, count])])
        })?;
        let body = self.nested(op, |inner| {
            let parameters = declare(inner);
            let (state, rest) = parameters[1..].split_at(carried.len());
            let state = step(inner, parameters[0], state, rest)?;
            let one = inner.int_like(1, parameters[0]);
            Ok([vec![inner.graph.map(ScalarOp::Add, &[parameters[0], one])], state].concat())
        })?;
        let node = GraphOp::While(Arc::new(Loop { condition, body }));
        Ok(self.graph.add(node, &operands, types[..=carried.len()].to_vec())[1..].to_vec())
    }

    /// `case`, or `if` when the selector is a boolean.
    pub fn branch(&mut self, op: Op, selector: Value, types: &[TensorType]) -> Result<Vec<Value>> {
        let captured = captures(op);
        let branches = op.regions().map(|region| self.closed(op, region, &captured).map(Arc::new));
        let mut branches = branches.collect::<Result<Vec<_>>>()?;
        if self.graph.dtype(selector) == DType::Bool {
            branches.reverse();
        }
        let index = self.graph.convert(selector, DType::I32);
        let operands = self.with_captures(op, vec![index], &captured)?;
        Ok(self.graph.add(GraphOp::Case(branches), &operands, types.to_vec()).to_vec())
    }

    /// `region` as a graph of its own, which takes the region's arguments and then `captured`.
    pub fn closed(&mut self, owner: Op, region: Region, captured: &[module::Value]) -> Result<Graph> {
        self.nested(owner, |inner| {
            inner.declare(owner, region.arguments())?;
            inner.declare(owner, captured.iter().copied())?;
            Ok(flatten(&inner.run(owner, region)?))
        })
    }

    pub fn with_captures(
        &mut self,
        op: Op,
        mut operands: Vec<Value>,
        captured: &[module::Value],
    ) -> Result<Vec<Value>> {
        for &value in captured {
            operands.extend(self.parts(op, value)?);
        }
        Ok(operands)
    }
}

/// The values other than constants that `op`'s regions take from around it.
pub fn captures(op: Op) -> Vec<module::Value> {
    let mut known = FxHashSet::default();
    let mut captured = Vec::new();
    let mut pending: Vec<_> = op.regions().collect();
    while let Some(region) = pending.pop() {
        known.extend(region.arguments().map(|argument| argument.id));
        for inner in region.ops().chain(region.terminator()) {
            let foreign =
                |value: &module::Value| known.insert(value.id) && !value.definition().is_some_and(is_constant);
            captured.extend(inner.operands().filter(foreign));
            known.extend(inner.results().map(|result| result.id));
            pending.extend(inner.regions());
        }
    }
    captured
}
