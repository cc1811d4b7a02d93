//! Constructors that work out result types and index maps. They trust their arguments.

use std::sync::Arc;

use super::{Graph, Op, Value, Window};
use crate::index::{Expr, Guard, IndexMap, axes_of};
use crate::scalar::{Scalar, ScalarFn, ScalarOp};
use crate::{DType, Dims, TensorType};

impl Graph {
    pub fn splat(&mut self, value: Scalar, dims: &[i64]) -> Value {
        self.push(Op::Splat(value), &[], TensorType::new(value.dtype(), dims))
    }

    /// `number` in the type and shape of `like`.
    pub fn splat_like(&mut self, number: f64, like: Value) -> Value {
        let ty = self.ty(like).clone();
        self.splat(Scalar::from_f64(ty.dtype, number), &ty.dims)
    }

    pub fn iota(&mut self, dtype: DType, dims: &[i64], dim: usize) -> Value {
        self.push(Op::Iota(dim), &[], TensorType::new(dtype, dims))
    }

    /// Any scalar operation but `Convert` and `Bitcast`, which need a type.
    pub fn map(&mut self, op: ScalarOp, operands: &[Value]) -> Value {
        let last = self.ty(operands[operands.len() - 1]);
        let ty = if op.is_predicate() { last.with_dtype(DType::Bool) } else { last.clone() };
        self.push(Op::Map(op), operands, ty)
    }

    pub fn convert(&mut self, value: Value, dtype: DType) -> Value {
        self.cast(ScalarOp::Convert, value, dtype)
    }

    pub fn bitcast(&mut self, value: Value, dtype: DType) -> Value {
        self.cast(ScalarOp::Bitcast, value, dtype)
    }

    fn cast(&mut self, op: ScalarOp, value: Value, dtype: DType) -> Value {
        if self.dtype(value) == dtype {
            return value;
        }
        self.push(Op::Map(op), &[value], self.ty(value).with_dtype(dtype))
    }

    /// A view with no guard and no symbols.
    pub fn view(&mut self, source: Value, coords: Vec<Expr>, dims: &[i64]) -> Value {
        if self.dims(source) == dims && coords == axes_of(dims) {
            return source;
        }
        self.push(Op::View(IndexMap::new(coords)), &[source], TensorType::new(self.dtype(source), dims))
    }

    /// A view of the shape of `otherwise`, which supplies the elements where the guard fails.
    pub fn guarded_view(&mut self, source: Value, map: IndexMap, symbols: &[Value], otherwise: Value) -> Value {
        if map.guard.is_never() {
            return otherwise;
        }
        let fill = (!map.guard.is_always()).then_some(otherwise);
        let operands: Vec<_> = [source].into_iter().chain(symbols.iter().copied()).chain(fill).collect();
        self.push(Op::View(map), &operands, self.ty(otherwise).clone())
    }

    pub fn reshape(&mut self, source: Value, dims: &[i64]) -> Value {
        self.view(source, IndexMap::reshape(self.dims(source), dims).coords, dims)
    }

    /// Dimension `i` of the result is dimension `permutation[i]` of the source.
    pub fn transpose(&mut self, source: Value, permutation: &[usize]) -> Value {
        let dims: Dims = permutation.iter().map(|&dim| self.dims(source)[dim]).collect();
        let mut coords = vec![Expr::default(); dims.len()];
        for (axis, &dim) in axes_of(&dims).into_iter().zip(permutation) {
            coords[dim] = axis;
        }
        self.view(source, coords, &dims)
    }

    /// Dimension `i` of the source becomes dimension `placement[i]` of the result.
    pub fn broadcast(&mut self, source: Value, dims: &[i64], placement: &[usize]) -> Value {
        let coordinate = |(&extent, &dim): (&i64, &usize)| Expr::axis(dim as u32, extent);
        self.view(source, self.dims(source).iter().zip(placement).map(coordinate).collect(), dims)
    }

    /// The first element of the source, everywhere. It gives a uniform tensor another shape.
    pub fn broadcast_first(&mut self, source: Value, dims: &[i64]) -> Value {
        self.view(source, vec![Expr::default(); self.ty(source).rank()], dims)
    }

    pub fn slice(&mut self, source: Value, starts: &[i64], strides: &[i64], dims: &[i64]) -> Value {
        let coords = axes_of(dims).into_iter().enumerate().map(|(dim, axis)| axis * strides[dim] + starts[dim]);
        self.view(source, coords.collect(), dims)
    }

    pub fn reverse(&mut self, source: Value, reversed: &[usize]) -> Value {
        let dims = self.ty(source).dims.clone();
        let mut coords = axes_of(&dims);
        for &dim in reversed {
            coords[dim] = -coords[dim].clone() + (dims[dim] - 1);
        }
        self.view(source, coords, &dims)
    }

    /// Pads each dimension by `(low, high, interior)` with the scalar `fill`.
    pub fn pad(&mut self, source: Value, fill: Value, padding: &[(i64, i64, i64)]) -> Value {
        let window =
            |&(low, high, interior)| Window { padding: (low, high), base_dilation: interior + 1, ..Window::UNIT };
        let windows: Vec<_> = padding.iter().map(window).collect();
        let padded = self.windows(source, fill, &windows);
        let dims = Dims::from(&self.dims(padded)[..padding.len()]);
        self.reshape(padded, &dims)
    }

    /// Every placing of a window, as a tensor of twice the rank: positions first, then places within the window.
    pub fn windows(&mut self, source: Value, fill: Value, window: &[Window]) -> Value {
        let extents = self.ty(source).dims.clone();
        let positions = window.iter().zip(&extents).map(|(window, &extent)| window.positions(extent));
        let dims: Dims = positions.chain(window.iter().map(|window| window.size)).collect();
        let axes = axes_of(&dims);
        let mut map = IndexMap::new(Vec::new());
        for (dim, along) in window.iter().enumerate() {
            let offset = axes[window.len() + dim].clone() * along.window_dilation;
            let dilated = axes[dim].clone() * along.stride + offset - along.padding.0;
            let inside = Guard::within(&dilated, (extents[dim] - 1) * along.base_dilation + 1);
            map.guard = map.guard.and(&inside).and_at_least_zero(-dilated.modulo(along.base_dilation));
            map.coords.push(dilated.floor_div(along.base_dilation));
        }
        let otherwise = self.broadcast(fill, &dims, &[]);
        if extents.contains(&0) { otherwise } else { self.guarded_view(source, map, &[], otherwise) }
    }

    pub fn concatenate(&mut self, parts: &[Value], dim: usize) -> Value {
        let mut ty = self.ty(parts[0]).clone();
        ty.dims[dim] = parts.iter().map(|&part| self.dims(part)[dim]).sum();
        self.push(Op::Concatenate(dim), parts, ty)
    }

    /// A transfer of the whole of `value`.
    pub fn transfer(&mut self, transfer: super::Transfer, value: Value) -> Value {
        self.push(Op::Transfer(transfer), &[value], self.ty(value).clone())
    }

    pub fn barrier(&mut self, operands: &[Value]) -> super::Values {
        self.add(Op::Barrier, operands, self.types(operands))
    }

    pub fn reduce(
        &mut self,
        inputs: &[Value],
        inits: &[Value],
        dims: &[usize],
        combiner: Arc<ScalarFn>,
    ) -> super::Values {
        let extents = self.dims(inputs[0]).iter().enumerate();
        let kept: Dims = extents.filter(|(dim, _)| !dims.contains(dim)).map(|(_, &extent)| extent).collect();
        let types: Vec<_> = inits.iter().map(|&init| TensorType::new(self.dtype(init), &kept)).collect();
        let mut dims = dims.to_vec();
        dims.sort_unstable();
        self.add(Op::Reduce { dims, combiner }, &[inputs, inits].concat(), types)
    }

    /// Reduces by one commutative operation, starting from its identity (+0 for a sum).
    pub fn fold(&mut self, op: ScalarOp, input: Value, dims: &[usize]) -> Value {
        let dtype = self.dtype(input);
        let combiner = ScalarFn::binary(op, dtype);
        let identity = combiner.identity().filter(|_| op != ScalarOp::Add).unwrap_or(Scalar::zero(dtype));
        let init = self.splat(identity, &[]);
        self.reduce(&[input], &[init], dims, Arc::new(combiner))[0]
    }
}
