//! Dense linear algebra: StableHLO's own ops, and the custom calls that JAX emits for LAPACK, cuSOLVER, XLA and us.
//!
//! A factorisation that fails gives NaNs, which is what JAX makes of a status other than zero; so the status is zero.

use xlac_ir::graph::{Dot, Graph, Value};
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
        "Eigh" | "LuDecomposition" => Some(target),
        _ if target.starts_with("xlac.") => Some(target),
        "cuhybrid_eig_real" | "cuhybrid_eig_comp" => Some("geev"),
        "cuhybrid_geqp3" => Some("geqp3"),
        "cu_cholesky_update_ffi" => Some("cholesky_update"),
        "tridiagonal_solve_perturbed_ffi" | "cu_tridiagonal_solve_perturbed" => Some("perturbed_gtsv"),
        "cu_lu_pivots_to_permutation" | "hip_lu_pivots_to_permutation" => Some("permutation"),
        _ => match target.strip_suffix("_ffi")?.split_once('_')? {
            ("lapack", typed) => typed.get(1..),
            ("cusolver" | "hipsolver" | "cusparse", name) => Some(name),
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
        Ok(flatten(&self.linear_algebra(op, call, x, &shapes(op, op.results())?)))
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
        let integer = |name| field(name).and_then(Attr::as_int);
        let letter = |name| integer(name).map(|code| code as u8);
        let lower = flag("lower") || letter("uplo") == Some(b'L');
        let results = match shapes(op, op.results()) {
            Ok(results) => results,
            Err(error) => return Some(Err(error)),
        };
        let mut run = |call, operands: usize, results: &[Shape]| self.linear_algebra(op, call, &x[..operands], results);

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
            ("ormqr" | "unmqr" | "xlac.ormqr", 3, [_]) => {
                let transpose = if flag("transpose") { Transpose::Adjoint } else { Transpose::None }.into();
                run(LinAlg { left_side: flag("left"), transpose, ..routine(Routine::HouseholderMultiply) }, 3, &results)
            }
            ("geqp3" | "xlac.geqp3", 2, [_, _, _]) => run(routine(Routine::PivotedQr), 2, &results),
            ("xlac.hessenberg", 1, [_, _]) => run(routine(Routine::Hessenberg), 1, &results),
            ("gehrd", 1, [a, _, _]) if [integer("low"), integer("high")] == [Some(1), a.dims.last().copied()] => {
                run(routine(Routine::Hessenberg), 1, &results[..2])
            }
            ("sytrd" | "hetrd" | "xlac.tridiagonal", 1, [_, _, _, _, ..]) => {
                run(LinAlg { lower, ..routine(Routine::Tridiagonal) }, 1, &results[..4])
            }
            ("xlac.schur", 1, _) => run(routine(Routine::Schur), 1, &results),
            ("gees", 1, [_, _, _, ..]) if letter("sort") == Some(b'N') => {
                let form = run(routine(Routine::Schur), 1, &results[..2]);
                let values = self.schur_eigenvalues(&form[0])?;
                [form, vec![values]].concat()
            }
            ("xlac.eig", 1, _) => run(LinAlg { left_side: flag("left"), ..routine(Routine::Eig) }, 1, &results),
            ("geev", 1, [.., _, _, _, _]) => {
                let wanted = [("left", "compute_left"), ("right", "compute_right")]
                    .map(|(gpu, cpu)| flag(gpu) || letter(cpu) == Some(b'V'));
                self.eig(op, &x[0], wanted, target.contains("solver"))?
            }
            ("gtsv" | "gtsv2" | "perturbed_gtsv" | "xlac.perturbed_gtsv", 4, _) => {
                let call = LinAlg { perturb: name.contains("perturbed"), ..routine(Routine::TridiagonalSolve) };
                let solution = self.linear_algebra(op, call, &[&x[3..], &x[..3]].concat(), &[self.shape(&x[3])]);
                // LAPACK also returns the diagonals, which it uses as workspace.
                if name == "gtsv" { [&x[..3], &solution].concat() } else { solution }
            }
            ("cholesky_update", 2, [_, _]) => run(routine(Routine::CholeskyUpdate), 2, &results[..1]),
            ("syrk", 4, [_]) if !flag("transpose") => vec![self.symmetric_product(x)?],
            ("permutation", 1, [_]) => return Some(self.pivots_to_permutation(op, x[0][0], types.first()?)),
            _ => return None,
        };
        let computed = flatten(&computed);
        let rest = self.zeros(types.get(computed.len()..).unwrap_or_default());
        Some(Ok([computed, rest].concat()))
    }

    /// Narrow floats are computed in f32.
    fn linear_algebra(&mut self, op: Op, command: LinAlg, x: &[Parts], results: &[Shape]) -> Vec<Parts> {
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
            batch_rank: self.graph.ty(x[0][0]).rank().saturating_sub(2),
            ..Call::default()
        };
        let computed = self.written_out(op, &command, &call).unwrap_or_else(|| self.in_runtime(op, command, call));
        computed
            .iter()
            .zip(results)
            .map(|(parts, shape)| self.convert(parts, dtype(shape), parts.len()).into())
            .collect()
    }

    /// Eigenvectors take most of the time, so zeros stand in for those that nothing uses.
    fn in_runtime(&mut self, op: Op, command: LinAlg, mut call: Call) -> Vec<Parts> {
        let mut unused = None;
        if command.routine() == Routine::Eigh && !op.result(0).is_used() {
            let vectors = call.results.remove(0);
            let zeros = self.graph.splat(Scalar::zero(packed_type(&vectors).dtype), &vectors.dims);
            unused = Some(Parts::from_elem(zeros, parts_in(&vectors)));
        }
        let computed = self.external(call, |operands, results| LinAlg { operands, results, ..command }.into());
        unused.into_iter().chain(computed).collect()
    }

    /// A call whose types do not suit it is left to the library, which refuses it.
    fn written_out(&mut self, op: Op, command: &LinAlg, call: &Call) -> Option<Vec<Parts>> {
        let (shapes, parts) = &call.operands;
        let is_real = shapes.len() == parts.len() && call.results.iter().all(|shape| parts_in(shape) == 1);
        let values = is_real.then(|| {
            small_matrices::write_out(self, op, command, parts)
                .or_else(|| small_matrices::rounds::write_out(self, op, command, parts[0], &call.results))
        })??;
        let checked =
            |(&value, shape): (&Value, &Shape)| (self.shape(&[value]) == *shape).then(|| Parts::from_slice(&[value]));
        values.iter().zip(&call.results).map(checked).collect()
    }

    /// The eigenvalues, and the left and the right eigenvectors, which are zeros unless they are `wanted`. cuSOLVER returns
    /// its operand first, and packs each conjugate pair of a real matrix's eigenvectors as a real and an imaginary part.
    fn eig(&mut self, op: Op, a: &Parts, wanted: [bool; 2], is_cusolver: bool) -> Option<Vec<Parts>> {
        let ty = self.graph.ty(a[0]).clone();
        let rows = ty.rank().checked_sub(2).filter(|_| matches!(ty.dtype, DType::F32 | DType::F64))?;
        let complex = |dims: &[i64]| Shape::new(element_type(ty.dtype, 2), dims);
        let mut shapes = vec![complex(&ty.dims[..=rows])];
        shapes.extend(wanted.iter().filter(|&&wanted| wanted).map(|_| complex(&ty.dims)));
        let call = LinAlg { left_side: wanted[0], ..routine(Routine::Eig) };
        let mut computed = self.linear_algebra(op, call, std::slice::from_ref(a), &shapes).into_iter();
        let (values, zeros) = (computed.next()?, self.zeros(&[ty.clone(), ty.clone()]));
        let mut vectors = wanted.map(|wanted| wanted.then(|| computed.next()).flatten().unwrap_or(zeros[..].into()));
        if is_cusolver && a.len() == 1 {
            let imaginary = self.graph.broadcast(values[1], &ty.dims, &Vec::from_iter((0..rows).chain([rows + 1])));
            vectors = vectors.map(|vectors| {
                formula(&mut self.graph, &[vectors[0], vectors[1], imaginary], |x| {
                    vec![x[0].unless(x[2].lt(0.0), -x[1])]
                })
                .into()
            });
        }
        Some(is_cusolver.then(|| a.clone()).into_iter().chain([values]).chain(vectors).collect())
    }

    /// The diagonal of a Schur form. Each 2×2 block `[a b; c a]` of a real one has the eigenvalues `a ± i·√|b·c|`.
    fn schur_eigenvalues(&mut self, form: &[Value]) -> Option<Parts> {
        let ty = self.graph.ty(form[0]).clone();
        let (batch, &[n, _]) = ty.dims.split_last_chunk().filter(|(_, [rows, columns])| rows == columns)?;
        let diagonal = |graph: &mut Graph, part, row: i64, column: i64| {
            let dims = [batch, &[n - row - column]].concat();
            let axes = axes_of(&dims);
            let place = [row, column].map(|offset| axes[batch.len()].clone() + offset);
            graph.view(part, [&axes[..batch.len()], &place].concat(), &dims)
        };
        let mut values = self.each(form, |graph, part| diagonal(graph, part, 0, 0));
        if form.len() == 1 && n < 2 {
            values.extend(self.zeros(&[self.graph.ty(values[0]).clone()]));
        } else if form.len() == 1 {
            let sides = [(0, 1), (1, 0)].map(|(row, column)| diagonal(&mut self.graph, form[0], row, column));
            let root = formula(&mut self.graph, &sides, |x| vec![x[0].abs().sqrt() * x[1].abs().sqrt()])[0];
            let zero = self.graph.splat(Scalar::zero(ty.dtype), &[batch, &[1]].concat());
            let shifted = [[root, zero], [zero, root]].map(|parts| self.graph.concatenate(&parts, batch.len()));
            values.push(self.graph.map(ScalarOp::Sub, &shifted));
        }
        Some(values.into())
    }

    /// `alpha · a · aᵀ + beta · c`, of real `[a, c, alpha, beta]`.
    fn symmetric_product(&mut self, x: &[Parts]) -> Option<Parts> {
        let &[a, c, alpha, beta] = &flatten(x)[..] else { return None };
        let (ty, rows) = (self.graph.ty(c).clone(), self.graph.ty(a).rank().checked_sub(2)?);
        let dot = Dot::new((0..rows).map(|axis| (axis, axis)).collect(), vec![(rows + 1, rows + 1)], true);
        let is_scalar = |&value: &Value| self.graph.dims(value).is_empty() && self.graph.dtype(value) == ty.dtype;
        if dot.result_dims(self.graph.dims(a), self.graph.dims(a)) != ty.dims || ![alpha, beta].iter().all(is_scalar) {
            return None;
        }
        let product = self.contract(dot, &[a], &[a], ty.dtype)[0];
        let [alpha, beta] = [alpha, beta].map(|scalar| self.graph.broadcast(scalar, &ty.dims, &[]));
        Some(formula(&mut self.graph, &[alpha, product, beta, c], |x| vec![x[0] * x[1] + x[2] * x[3]]).into())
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
