//! Dot products and convolutions.

use std::sync::Arc;

use xlac_ir::graph::{Convolution, Dot, Graph, Op as GraphOp, Value, Window};
use xlac_ir::index::axes_of;
use xlac_ir::scalar::{Scalar, ScalarOp};
use xlac_ir::{DType, TensorType};

use super::Result;
use super::builder::Builder;
use super::precision::Precision;
use super::reduction::read_windows;
use super::types::{Parts, result_type};
use crate::module::{Attributes, Fields, Op, dimensions};

/// With fewer rows or columns, a product is a reduction, which reads the parts of complex numbers where they lie.
const MIN_MATRIX_SIDE: i64 = 8;

impl Builder<'_> {
    pub fn dot_general(&mut self, op: Op, x: &[Parts]) -> Result<Vec<Value>> {
        let dot = read_dot(op, op.fields("dot_dimension_numbers")?)?;
        let dtype = result_type(op)?.dtype;
        if Precision::of(op)? < Precision::F64 {
            return Ok(self.contract(dot, &x[0], &x[1], dtype));
        }
        let [lhs, rhs] = [&x[0], &x[1]].map(|parts| self.convert(parts, DType::F64, parts.len()));
        let sums = self.contract(dot, &lhs, &rhs, DType::F64);
        Ok(self.convert(&sums, dtype, sums.len()))
    }

    pub fn dot(&mut self, op: Op, x: &[Parts]) -> Result<Vec<Value>> {
        let contracting = vec![(self.graph.ty(x[0][0]).rank() - 1, 0)];
        let dot = Dot::new(Vec::new(), contracting, is_exact(op)?);
        Ok(self.contract(dot, &x[0], &x[1], result_type(op)?.dtype))
    }

    pub fn contract(&mut self, dot: Dot, lhs: &[Value], rhs: &[Value], dtype: DType) -> Vec<Value> {
        let dims = dot.result_dims(self.graph.dims(lhs[0]), self.graph.dims(rhs[0]));
        let free = [(0, lhs[0]), (1, rhs[0])].map(|(side, part)| dot.free_dims(side, self.graph.ty(part).rank()).len());
        let (rows, columns) = dims[dot.batch.len()..].split_at(free[0]);
        let is_matrix = |dims: &[i64]| dims.iter().product::<i64>() >= MIN_MATRIX_SIDE;
        if lhs.len() == 2 && rhs.len() == 2 && is_matrix(rows) && is_matrix(columns) {
            let (first_column, result) = (dims.len() - free[1], TensorType { dtype, dims });
            let parts = match self.is_worth_embedding(&dot, [lhs[0], rhs[0]], &result) {
                true => self.embedded_matmul(dot, [lhs, rhs], dtype),
                false => self.stacked_matmul(dot, [lhs, rhs], first_column, &result),
            };
            return self.each(&parts, |graph, part| graph.convert(part, dtype));
        }
        self.bilinear(&GraphOp::Dot(Arc::new(dot)), [lhs, rhs], &[], &TensorType { dtype, dims })
    }

    /// Whether embedding moves less memory than stacking. The first reads the right operand and writes it twice. The
    /// second transposes a left operand whose K is fastest, and writes and reads a result of twice the size.
    fn is_worth_embedding(&self, dot: &Dot, [lhs, rhs]: [Value; 2], result: &TensorType) -> bool {
        let [left, right] = [lhs, rhs].map(|part| self.graph.ty(part));
        dot.contracting.iter().any(|pair| pair.0 + 1 == left.rank())
            && 3 * right.elements() < 2 * left.elements() + 4 * result.elements()
    }

    /// A complex matmul as one real one, in which each `x + iy` of the right operand is the block `[[x, y], [-y, x]]`.
    /// The left operand and the result keep their parts side by side.
    fn embedded_matmul(&mut self, mut dot: Dot, [lhs, rhs]: [&[Value]; 2], dtype: DType) -> Vec<Value> {
        let ranks = [lhs, rhs].map(|parts| self.graph.ty(parts[0]).rank());
        let negated = self.graph.map(ScalarOp::Neg, &[rhs[1]]);
        let columns = [[rhs[0], negated], [rhs[1], rhs[0]]].map(|column| self.stack(&column));
        let (lhs, rhs) = (self.stack(lhs), self.stack(&columns));
        dot.contracting.push(ranks.into());
        let sums = self.contract(dot, &[lhs], &[rhs], dtype)[0];
        self.unstack(sums).into_vec()
    }

    /// A complex matmul as one real one, in which the parts are further rows and columns. The dimensions of the result's
    /// columns start at `first_column`.
    fn stacked_matmul(&mut self, dot: Dot, x: [&[Value]; 2], first_column: usize, result: &TensorType) -> Vec<Value> {
        let [lhs, rhs] = x.map(|parts| self.stack(parts));
        let (_, sum) = product_types(self.graph.dtype(lhs), self.graph.dtype(rhs), result.dtype);
        let products = self.contract(dot, &[lhs], &[rhs], sum)[0];
        let order = (0..result.rank() + 2).filter(|&dim| dim != first_column).chain([first_column]);
        let products = self.graph.transpose(products, &Vec::from_iter(order));
        let by_left_part = self.unstack(products);
        let [real, imaginary] = [0, 1].map(|part| self.unstack(by_left_part[part]));
        vec![
            self.graph.map(ScalarOp::Sub, &[real[0], imaginary[1]]),
            self.graph.map(ScalarOp::Add, &[real[1], imaginary[0]]),
        ]
    }

    pub fn convolution(&mut self, op: Op, x: &[Parts]) -> Result<Vec<Value>> {
        let numbers = op.fields("dimension_numbers")?;
        let layout = |first: &str, spatial: &str, last: &str| -> Result<Vec<usize>> {
            let (first, last) = (numbers.int_or(first, 0)?, numbers.int_or(last, 0)?);
            Ok(dimensions([vec![first], numbers.ints_or_empty(spatial)?, vec![last]].concat()))
        };
        let input_layout = layout("input_batch_dimension", "input_spatial_dimensions", "input_feature_dimension")?;
        let kernel_layout =
            layout("kernel_output_feature_dimension", "kernel_spatial_dimensions", "kernel_input_feature_dimension")?;
        let output_layout = layout("output_batch_dimension", "output_spatial_dimensions", "output_feature_dimension")?;
        let rank = input_layout.len();
        let result = result_type(op)?;
        if self.is_empty(x[0][0]) || self.is_empty(x[1][0]) {
            return Ok(self.zeros(&vec![result; x[0].len()]));
        }

        let batch_groups = op.int_or("batch_group_count", 1)?;
        let mut input = self.each(&x[0], |graph, part| {
            let canonical = graph.transpose(part, &input_layout);
            batch_groups_to_features(graph, canonical, batch_groups)
        });
        let reversal = op.ints_or("window_reversal", 0, rank - 2)?;
        let reversed: Vec<_> = (1..rank - 1).filter(|dim| reversal[dim - 1] != 0).collect();
        let mut kernel = self.each(&x[1], |graph, part| {
            let canonical = graph.transpose(part, &kernel_layout);
            graph.reverse(canonical, &reversed)
        });
        let mut window = read_windows(op, &self.graph.dims(kernel[0])[1..rank - 1], ["lhs_dilation", "rhs_dilation"])?;
        let dims: Vec<_> = output_layout.iter().map(|&dim| result.dims[dim]).collect();
        let mut ty = TensorType::new(result.dtype, &dims);
        // A convolution without spatial dimensions gets one of size 1.
        if window.is_empty() {
            let widen = |graph: &mut Graph, part| graph.reshape(part, &[graph.dims(part)[0], 1, graph.dims(part)[1]]);
            (input, kernel) = (self.each(&input, widen), self.each(&kernel, widen));
            window.push(Window::UNIT);
            ty.dims.insert(1, 1);
        }

        let groups = op.int_or("feature_group_count", 1)? * batch_groups;
        let convolution = GraphOp::Convolution(Arc::new(Convolution { window, groups, exact: is_exact(op)? }));
        let output = self.bilinear(&convolution, [&input, &kernel], &[], &ty);
        Ok(self.each(&output, |graph, part| {
            let canonical = graph.reshape(part, &dims);
            graph.broadcast(canonical, &result.dims, &output_layout)
        }))
    }

    /// Applies `product`, which is linear in each operand, to real or complex operands of any types. It takes `rest` after them.
    pub fn bilinear(
        &mut self,
        product: &GraphOp,
        [lhs, rhs]: [&[Value]; 2],
        rest: &[Value],
        result: &TensorType,
    ) -> Vec<Value> {
        let (operand, sum) = product_types(self.graph.dtype(lhs[0]), self.graph.dtype(rhs[0]), result.dtype);
        let [lhs, rhs] = [lhs, rhs].map(|parts| self.each(parts, |graph, part| graph.convert(part, operand)));
        let empty = self.is_empty(lhs[0]) || self.is_empty(rhs[0]);
        let mut sums: Vec<Value> = Vec::new();
        for (left, &a) in lhs.iter().enumerate() {
            for (right, &b) in rhs.iter().enumerate() {
                let term = match empty {
                    true => self.graph.splat(Scalar::zero(sum), &result.dims),
                    false => self.graph.push(product.clone(), &[&[a, b], rest].concat(), result.with_dtype(sum)),
                };
                let combine = if left + right == 2 { ScalarOp::Sub } else { ScalarOp::Add };
                match sums.get_mut((left + right) % 2) {
                    Some(total) => *total = self.graph.map(combine, &[*total, term]),
                    None => sums.push(term),
                }
            }
        }
        self.each(&sums, |graph, part| graph.convert(part, result.dtype))
    }
}

pub fn read_dot(op: Op, numbers: Fields) -> Result<Dot> {
    let pairs = |kind: &str| -> Result<Vec<_>> {
        let side = |side: &str| numbers.ints_or_empty(&format!("{side}_{kind}_dimensions")).map(dimensions);
        Ok(side("lhs")?.into_iter().zip(side("rhs")?).collect())
    };
    Ok(Dot::new(pairs("batching")?, pairs("contracting")?, is_exact(op)?))
}

/// Whether `op` asks for more precision than TF32 has.
fn is_exact(op: Op) -> Result<bool> {
    Ok(Precision::of(op)? > Precision::Tf32)
}

/// The one type that both operands take, and the type of the sum, which is of the same kind and no narrower.
fn product_types(lhs: DType, rhs: DType, result: DType) -> (DType, DType) {
    let holds = |wide: DType, narrow: DType| wide == narrow || wide.bits() > narrow.bits() && wide.bits() >= 16;
    match (lhs.is_float() && rhs.is_float(), result.is_float()) {
        (true, _) => {
            let exact = [lhs, rhs, DType::F32].into_iter().find(|&ty| holds(ty, lhs) && holds(ty, rhs));
            let operand = exact.unwrap_or(DType::F64);
            (operand, if result.is_float() && holds(result, operand) { result } else { operand.arithmetic() })
        }
        (false, true) => (result.arithmetic(), result.arithmetic()),
        (false, false) if result.bits() < 8 => (DType::I32, DType::I32),
        (false, false) if lhs == rhs && lhs.class() == result.class() && (8..result.bits()).contains(&lhs.bits()) => {
            (lhs, result)
        }
        (false, false) => (result, result),
    }
}

/// `[groups * n, spatial.., c]` as `[n, spatial.., groups * c]`.
fn batch_groups_to_features(graph: &mut Graph, input: Value, groups: i64) -> Value {
    let mut dims = graph.dims(input).to_vec();
    let last = dims.len() - 1;
    let channels = dims[last];
    dims[0] /= groups;
    dims[last] *= groups;
    let mut coords = axes_of(&dims);
    coords[0] = coords[last].floor_div(channels) * dims[0] + coords[0].clone();
    coords[last] = coords[last].modulo(channels);
    graph.view(input, coords, &dims)
}
