//! Which function imports which op.

use xlac_ir::TensorType;
use xlac_ir::graph::Value;

use super::Result;
use super::builder::{Builder, flatten, is_constant};
use super::math::complex;
use super::quantized::computes_on_quantized;
use super::sort::is_top_k;
use super::types::{Parts, part_types};
use crate::diagnostics::Diagnostic;
use crate::module::{Attributes, Kind, Op, Type};

impl Builder<'_> {
    /// Gives the parts of all of `op`'s results, which have `types`, from its operands `x`.
    pub fn lower(&mut self, op: Op, x: &[Parts], types: &[TensorType]) -> Result<Vec<Value>> {
        match op.name().split_once('.').unwrap_or_default() {
            _ if is_constant(op) => Ok(self.constant(op)?.to_vec()),
            ("func", "call") => self.call(op, op.callee("callee")?, x),
            ("stablehlo", "composite") => self.composite(op, x, types),
            ("stablehlo", "custom_call") => self.custom_call(op, x, types),
            ("stablehlo", "while") => self.while_loop(op, x, types),
            ("stablehlo", "case" | "if") => self.branch(op, x[0][0], types),
            ("chlo", "scan") => self.scan(op, x, types),
            ("stablehlo", "get_tuple_element") => tuple_element(op, &x[0], types.len()),
            ("stablehlo", "optimization_barrier") => Ok(self.graph.barrier(&flatten(x)).to_vec()),
            ("stablehlo", "tuple" | "after_all" | "create_token" | "async_done") => Ok(flatten(x)),
            ("stablehlo", name @ ("send" | "recv" | "infeed" | "outfeed")) => {
                self.once(op, x, types, |builder, x| builder.transfer(op, name, x))
            }
            ("stablehlo", "async_start") => Ok(flatten(&self.inline(op, op.region(0), x)?)),
            ("sdy", name) => self.sharding_op(op, name, x),
            ("check", name) => self.check_op(op, name, x),
            ("interpreter", "run_parallel") => self.run_parallel(op, x),
            ("stablehlo" | "chlo", _) if types.is_empty() => Err(unsupported(op)),
            // What is left has no effects.
            ("stablehlo" | "chlo", _) if types.iter().all(|ty| ty.elements() == 0) => Ok(self.zeros(types)),
            ("stablehlo", name) if computes_on_quantized(op, name) => self.quantized(op, name, x, types),
            ("stablehlo", name) => self.stablehlo(op, name, x, types),
            ("chlo", name) => self.chlo(op, name, x, types),
            _ => Err(unsupported(op)),
        }
    }

    pub fn stablehlo(&mut self, op: Op, name: &str, x: &[Parts], types: &[TensorType]) -> Result<Vec<Value>> {
        let dims = &types[0].dims;
        match name {
            "gather" => self.gather(op, x, dims),
            "torch_index_select" => self.index_select(op, x, dims),
            "dynamic_slice" => Ok(self.dynamic_slice(x, dims)),
            "scatter" => self.scatter(op, x),
            "dynamic_update_slice" => Ok(self.dynamic_update_slice(x)),
            "bitcast_convert" => Ok(self.bitcast(&x[0], types)),
            "reduce" => self.reduce(op, x, types),
            "reduce_window" => self.reduce_window(op, x, types),
            "select_and_scatter" => self.select_and_scatter(op, x, types),
            "sort" => self.sort(op, x),
            "map" => self.map(op, x, dims),
            "dot_general" => self.dot_general(op, x),
            "dot" => self.dot(op, x),
            "einsum" | "unary_einsum" => self.einsum(op, x, &types[0]),
            "convolution" => self.convolution(op, x),
            "batch_norm_inference" | "batch_norm_training" | "batch_norm_grad" => self.batch_norm(op, name, x, types),
            "rng_bit_generator" => self.random_bits(op, x[0][0], types),
            "rng" => self.random_numbers(op, x, &types[0]),
            "fft" => self.fft(op, &x[0], types),
            "cholesky" | "triangular_solve" => self.linear_algebra_op(op, name, x),
            "replica_id" | "partition_id" => Ok(vec![self.process_id(name)]),
            "all_gather"
            | "all_reduce"
            | "all_to_all"
            | "reduce_scatter"
            | "cross-replica-sum"
            | "collective_broadcast"
            | "collective_permute"
            | "collective_reduce" => self.collective(op, name, x),
            _ => match self.movement(op, name, x, types)? {
                Some(results) => Ok(results),
                None => self.elementwise(op, name, x, types),
            },
        }
    }

    fn chlo(&mut self, op: Op, name: &str, x: &[Parts], types: &[TensorType]) -> Result<Vec<Value>> {
        match (name, name.strip_prefix("broadcast_")) {
            ("top_k", _) => Ok(self.top_k(x[0][0], types)),
            ("ragged_dot", _) => self.ragged_dot(op, op.fields("ragged_dot_dimension_numbers")?, x, &types[0]),
            ("constant_like", _) => self.constant_like(op, types),
            (_, Some(name)) => self.broadcasting(op, name, x, types),
            _ => self.elementwise(op, name, x, types),
        }
    }

    /// JAX wraps CHLO ops in composites; those with a better form than their decomposition are taken directly.
    fn composite(&mut self, op: Op, x: &[Parts], types: &[TensorType]) -> Result<Vec<Value>> {
        match self.native(op, op.string("name")?, x, types) {
            Some(results) => results,
            None => self.call(op, op.callee("decomposition")?, x),
        }
    }

    /// Imports the composite or custom call `name` directly, if xlac has its own form of it for these types.
    pub fn native(&mut self, op: Op, name: &str, x: &[Parts], types: &[TensorType]) -> Option<Result<Vec<Value>>> {
        let operands = self.graph.types(&flatten(x));
        if operands.iter().any(|ty| ty.elements() == 0) {
            return None;
        }
        // StableHLO's decompositions of complex functions take -0 for +0, and so miss one side of each branch cut.
        if let (("chlo" | "xlac", name), [_]) = (name.split_once('.')?, x)
            && op.operand(0).ty().as_tensor().is_some_and(|tensor| tensor.element.storage().kind() == Kind::Complex)
            && complex::function(name).is_some()
            && operands == types
        {
            return Some(self.elementwise(op, name, x, types));
        }
        if operands.len() != x.len() {
            return None;
        }
        match (name.split_once('.')?, &operands[..]) {
            (("chlo" | "mhlo", name @ ("erf" | "tan")) | ("xlac", name @ "lgamma"), [ty]) if ty.dtype.is_float() => {
                Some(self.elementwise(op, name, x, types))
            }
            (("xlac", "ragged_dot"), [_, _, sizes]) if sizes.dtype.is_integer() && types.len() == 1 => {
                Some(op.fields("composite_attributes").and_then(|numbers| self.ragged_dot(op, numbers, x, &types[0])))
            }
            (("chlo", "mulhi"), [a, b]) if a == b && a.dtype.is_integer() => {
                Some(self.elementwise(op, "mulhi", x, types))
            }
            (("chlo" | "mhlo", "top_k" | "topk"), [ty]) if is_top_k(ty, types) => Some(Ok(self.top_k(x[0][0], types))),
            _ => None,
        }
    }
}

fn tuple_element(op: Op, tuple: &Parts, count: usize) -> Result<Vec<Value>> {
    let Type::Tuple(members) = op.operand(0).ty() else { return Err(op.error("expected a tuple")) };
    let mut start = 0;
    for member in members.iter().take(op.int("index")? as usize) {
        start += part_types(op, member)?.len();
    }
    Ok(tuple.iter().skip(start).take(count).copied().collect())
}

pub fn unsupported(op: Op) -> Diagnostic {
    op.error("this op is not supported")
}
