//! Dense linear algebra: StableHLO's own ops, and the custom calls that JAX emits for LAPACK, cuSOLVER, XLA and us.
//!
//! A factorisation that fails gives NaNs, which is what JAX makes of a status other than zero; so the status is zero.

use xlac_ir::graph::{Graph, Value};
use xlac_ir::index::axes_of;
use xlac_ir::scalar::{Scalar, ScalarOp};
use xlac_ir::{DType, TensorType};
use xlac_runtime::format::{LinAlg, Routine, Shape, Transpose};

use super::builder::{Builder, flatten};
use super::custom_call::config;
use super::external::{Call, shapes};
use super::math::formula;
use super::types::{Parts, element_type, packed_type, parts_in};
use super::{Result, small_matrices};
use crate::module::{Attr, Attributes, Op};

/// LAPACK's name for what `target` does, without the letter of the type.
fn routine_name(target: &str) -> Option<&str> {
    match target {
        "Qr" => Some("geqrf"),
        "ProductOfElementaryHouseholderReflectors" => Some("orgqr"),
        "Eigh" | "LuDecomposition" | "xlac.eigh" | "xlac.svd" => Some(target),
        "cu_lu_pivots_to_permutation" | "hip_lu_pivots_to_permutation" => Some("permutation"),
        _ => match target.strip_suffix("_ffi")?.split_once('_')? {
            ("lapack", typed) => typed.get(1..),
            ("cusolver" | "hipsolver", name) => Some(name),
            _ => None,
        },
    }
}

fn routine(routine: Routine) -> LinAlg {
    LinAlg { routine: routine.into(), ..LinAlg::default() }
}

fn triangular_solve(lower: bool, left_side: bool, unit_diagonal: bool, transpose: Transpose) -> LinAlg {
    LinAlg { lower, left_side, unit_diagonal, transpose: transpose.into(), ..routine(Routine::TriangularSolve) }
}

impl Builder<'_> {
    /// `cholesky` or `triangular_solve`.
    pub fn linear_algebra_op(&mut self, op: Op, name: &str, x: &[Parts]) -> Result<Vec<Value>> {
        let lower = op.flag("lower")?;
        let call = if name == "cholesky" {
            LinAlg { lower, ..routine(Routine::Cholesky) }
        } else {
            let transpose = match op.string("transpose_a")? {
                "TRANSPOSE" => Transpose::Transpose,
                "ADJOINT" => Transpose::Adjoint,
                _ => Transpose::None,
            };
            triangular_solve(lower, op.flag("left_side")?, op.flag("unit_diagonal")?, transpose)
        };
        Ok(flatten(&self.linear_algebra(call, x, &shapes(op, op.results())?)))
    }

    /// Gives nothing unless `target` is a routine that the runtime has.
    pub fn library_call(
        &mut self,
        op: Op,
        target: &str,
        x: &[Parts],
        types: &[TensorType],
    ) -> Option<Result<Vec<Value>>> {
        let name =
            routine_name(target).filter(|_| !x.is_empty() && x.iter().all(|parts| matches!(parts.len(), 1 | 2)))?;
        let field = |name| config(op).ok()?.attr(name);
        let flag = |name| field(name).and_then(Attr::as_bool) == Some(true);
        let letter = |name| field(name).and_then(Attr::as_int).map(|code| code as u8);
        let lower = flag("lower") || letter("uplo") == Some(b'L');
        let results = match shapes(op, op.results()) {
            Ok(results) => results,
            Err(error) => return Some(Err(error)),
        };
        let mut run = |call, operands: usize, results: &[Shape]| self.linear_algebra(call, &x[..operands], results);

        let computed = match (name, x.len(), &results[..]) {
            ("potrf", 1, [_, _]) => run(LinAlg { lower, ..routine(Routine::Cholesky) }, 1, &results[..1]),
            ("geqrf", 1, [_, _]) => run(routine(Routine::Qr), 1, &results),
            ("orgqr" | "ungqr", 2, [_]) => run(routine(Routine::HouseholderProduct), 2, &results),
            ("LuDecomposition", 1, [_, _, _]) => run(routine(Routine::Lu), 1, &results),
            ("syevd" | "heevd", 1, [_, _, _]) => run(LinAlg { lower, ..routine(Routine::Eigh) }, 1, &results[..2]),
            ("xlac.svd", 1, _) => run(routine(Routine::Svd), 1, &results),
            ("Eigh" | "xlac.eigh", 1, [_, _]) => {
                let lower = !op.string("backend_config").is_ok_and(|options| options.starts_with('0'));
                run(LinAlg { lower, ..routine(Routine::Eigh) }, 1, &results)
            }
            ("getrf", 1, [_, _, _]) => {
                let mut factors = run(routine(Routine::Lu), 1, &results[..2]);
                factors[1] =
                    formula(&mut self.graph, &factors[1], |pivots| pivots.iter().map(|&pivot| pivot + 1.0).collect())
                        .into();
                factors
            }
            // A third operand, in older exports, is a scale that JAX sets to 1.
            ("trsm", 2 | 3, [_]) => {
                let transpose = match letter("trans_x") {
                    Some(b'T') => Transpose::Transpose,
                    Some(b'C') => Transpose::Adjoint,
                    _ => Transpose::None,
                };
                run(
                    triangular_solve(lower, letter("side") == Some(b'L'), letter("diag") == Some(b'U'), transpose),
                    2,
                    &results,
                )
            }
            ("gesdd" | "gesvd" | "gesvdj" | "gesvdp", 1, [_, values, _, _, _])
                if !flag("compute_uv") && letter("mode").is_none_or(|mode| mode == b'N') =>
            {
                [x, &run(routine(Routine::Svd), 1, std::slice::from_ref(values))].concat()
            }
            // These two give V where the others give its adjoint.
            ("gesvdj" | "gesvdp", 1, [_, values, left, right, _]) if right.dims.len() >= 2 => {
                let (mut adjoint, last) = (right.clone(), right.dims.len() - 1);
                adjoint.dims.swap(last - 1, last);
                let mut factors = run(routine(Routine::Svd), 1, &[values.clone(), left.clone(), adjoint]);
                factors[2] = self.adjoint(&factors[2]);
                [x, &factors].concat()
            }
            ("gesdd" | "gesvd", 1, [_, values, right, left, _]) if flag("transposed") => {
                let mut factors = run(routine(Routine::Svd), 1, &[values.clone(), left.clone(), right.clone()]);
                factors.swap(1, 2);
                [x, &factors].concat()
            }
            ("gesdd" | "gesvd", 1, [_, _, _, _, _]) => [x, &run(routine(Routine::Svd), 1, &results[1..4])].concat(),
            ("permutation", 1, [_]) => return Some(self.pivots_to_permutation(op, x[0][0], types.first()?)),
            _ => return None,
        };
        let computed = flatten(&computed);
        let rest = self.zeros(types.get(computed.len()..).unwrap_or_default());
        Some(Ok([computed, rest].concat()))
    }

    /// Narrow floats are computed in f32.
    fn linear_algebra(&mut self, command: LinAlg, x: &[Parts], results: &[Shape]) -> Vec<Parts> {
        let dtype = |shape: &Shape| packed_type(shape).dtype;
        let widened =
            |shape: &Shape| Shape::new(element_type(dtype(shape).arithmetic(), parts_in(shape)), shape.dims.clone());
        let call = Call {
            name: format!("{:?}", command.routine()).to_lowercase(),
            operands: (
                x.iter().map(|parts| widened(&self.shape(parts))).collect(),
                self.each(&flatten(x), |graph, part| graph.convert(part, graph.dtype(part).arithmetic())),
            ),
            results: results.iter().map(widened).collect(),
            ..Call::default()
        };
        let computed = self
            .written_out(&command, &call)
            .unwrap_or_else(|| self.external(call, |operands, results| LinAlg { operands, results, ..command }.into()));
        computed
            .iter()
            .zip(results)
            .map(|(parts, shape)| self.convert(parts, dtype(shape), parts.len()).into())
            .collect()
    }

    /// A call whose types do not suit it is left to the library, which refuses it.
    fn written_out(&mut self, command: &LinAlg, call: &Call) -> Option<Vec<Parts>> {
        let (shapes, parts) = &call.operands;
        let is_real = shapes.len() == parts.len() && call.results.iter().all(|shape| parts_in(shape) == 1);
        let values = is_real.then(|| small_matrices::write_out(&mut self.graph, command, parts))??;
        let checked =
            |(&value, shape): (&Value, &Shape)| (self.shape(&[value]) == *shape).then(|| Parts::from_slice(&[value]));
        values.iter().zip(&call.results).map(checked).collect()
    }

    fn adjoint(&mut self, matrix: &[Value]) -> Parts {
        let mut transposed = self.each(matrix, |graph: &mut Graph, part| {
            let rank = graph.ty(part).rank();
            graph.transpose(part, &Vec::from_iter((0..rank - 2).chain([rank - 1, rank - 2])))
        });
        transposed.iter_mut().skip(1).for_each(|imaginary| *imaginary = self.graph.map(ScalarOp::Neg, &[*imaginary]));
        transposed.into()
    }

    /// Where each row comes from after row `i` has changed places with row `pivots[i]`, for each `i` in turn. Every row
    /// is followed back through the exchanges on its own. A pivot that is out of range exchanges nothing.
    fn pivots_to_permutation(&mut self, op: Op, pivots: Value, ty: &TensorType) -> Result<Vec<Value>> {
        let (Some((&count, batch)), DType::I32) = (self.graph.dims(pivots).split_last(), self.graph.dtype(pivots))
        else {
            return Err(op.error("pivots are rows of i32"));
        };
        if ty.dtype != DType::I32 || ty.dims.split_last().map(|(_, rest)| rest) != Some(batch) {
            return Err(op.error("it needs a permutation for each row of pivots"));
        } else if ty.elements() == 0 {
            return Ok(vec![self.graph.splat(Scalar::zero(ty.dtype), &ty.dims)]);
        }
        let last = ty.rank() - 1;
        let rows = self.graph.iota(ty.dtype, &ty.dims, last);
        if count == 0 {
            return Ok(vec![rows]);
        }
        self.counted_loop(op, count, &[rows], &[pivots], |inner, counter, rows, pivots| {
            let step =
                formula(&mut inner.graph, &[counter], |x| vec![((count - 1) as f64 - x[0]).convert(DType::I32)])[0];
            let starts = [vec![inner.int_like(0, step); last], vec![step]].concat();
            let operands: Vec<_> = pivots.iter().chain(&starts).map(|&value| Parts::from_slice(&[value])).collect();
            let sizes = [&ty.dims[..last], &[1]].concat();
            let pivot = inner.dynamic_slice(&operands, &sizes)[0];
            let operands = [
                rows[0],
                inner.graph.broadcast(step, &ty.dims, &[]),
                inner.graph.view(pivot, axes_of(&sizes), &ty.dims),
            ];
            Ok(formula(&mut inner.graph, &operands, |x| {
                let (row, step) = (x[0], x[1]);
                let pivot = x[2].unless(x[2].lt(0.0) | x[2].ge(ty.dims[last] as f64), step);
                vec![row.unless(row.eq(step), pivot).unless(row.eq(pivot), step)]
            }))
        })
    }
}
