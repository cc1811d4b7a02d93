//! Reductions over dimensions and over windows.

use std::ops::Range;
use std::sync::Arc;

use xlac_ir::graph::{Op as GraphOp, Value, Window};
use xlac_ir::index::{Guard, IndexMap, axes_of, linearize};
use xlac_ir::scalar::{Comparison, Scalar, ScalarFn, ScalarOp};
use xlac_ir::{DType, TensorType};

use super::Result;
use super::builder::Builder;
use super::scalar_fn::separate;
use super::types::Parts;
use crate::module::{Attributes, Op, dimensions};

/// Windows of `sizes`, from `op`'s strides and padding and the attributes that hold its two dilations.
pub fn read_windows(op: Op, sizes: &[i64], dilations: [&str; 2]) -> Result<Vec<Window>> {
    let rank = sizes.len();
    let (strides, padding) = (op.ints_or("window_strides", 1, rank)?, op.ints_or("padding", 0, 2 * rank)?);
    let (base, window) = (op.ints_or(dilations[0], 1, rank)?, op.ints_or(dilations[1], 1, rank)?);
    let along = |dim: usize| Window {
        size: sizes[dim],
        stride: strides[dim],
        padding: (padding[2 * dim], padding[2 * dim + 1]),
        base_dilation: base[dim],
        window_dilation: window[dim],
    };
    Ok((0..rank).map(along).collect())
}

fn pooling_windows(op: Op, rank: usize) -> Result<Vec<Window>> {
    read_windows(op, &op.ints_or("window_dimensions", 1, rank)?, ["base_dilations", "window_dilations"])
}

impl Builder<'_> {
    pub fn reduce(&mut self, op: Op, x: &[Parts], types: &[TensorType]) -> Result<Vec<Value>> {
        let mut dims = dimensions(op.ints_or_empty("dimensions")?);
        dims.sort_unstable();
        self.reduction(op, x, types, |combiner| GraphOp::Reduce { dims: dims.clone(), combiner })
    }

    pub fn reduce_window(&mut self, op: Op, x: &[Parts], types: &[TensorType]) -> Result<Vec<Value>> {
        let mut window = pooling_windows(op, types[0].rank())?;
        if let Some(combiner) = self.combiner_of_both_parts(op, x, types)? {
            // Stacked, they are read and written where they lie, side by side.
            window.push(Window::UNIT);
            let operands = [self.stack(&x[0]), x[1][0]];
            let ty = TensorType::new(types[0].dtype, &[&types[0].dims[..], &[2]].concat());
            let stacked = self.graph.push(GraphOp::ReduceWindow { window, combiner }, &operands, ty);
            return Ok(self.unstack(stacked).to_vec());
        }
        self.reduction(op, x, types, |combiner| GraphOp::ReduceWindow { window: window.clone(), combiner })
    }

    /// The combiner of a reduction that treats the two parts of one complex array alike and apart, as a sum does.
    fn combiner_of_both_parts(&mut self, op: Op, x: &[Parts], types: &[TensorType]) -> Result<Option<Arc<ScalarFn>>> {
        let ([input, init], [ty, _]) = (x, types) else { return Ok(None) };
        let starts = Vec::from_iter(init.iter().map(|&part| &self.graph.definition(part).op));
        let starts_alike = matches!(starts[..], [GraphOp::Splat(real), GraphOp::Splat(imaginary)] if real == imaginary);
        if !starts_alike || self.is_empty(input[0]) || ty.elements() == 0 || self.graph.dtype(input[0]) != ty.dtype {
            return Ok(None);
        }
        let own = separate(&self.scalar_fn(op, op.region(0))?).filter(|own| own[0] == own[1]);
        Ok(own.map(|mut own| Arc::new(own.remove(0))))
    }

    fn reduction(
        &mut self,
        op: Op,
        x: &[Parts],
        types: &[TensorType],
        node: impl Fn(Arc<ScalarFn>) -> GraphOp,
    ) -> Result<Vec<Value>> {
        let (inputs, inits) = (self.promote(op, x, 0..x.len() / 2)?, self.promote(op, x, x.len() / 2..x.len())?);
        if self.is_empty(inputs[0]) {
            return Ok(self.each(&inits, |graph, init| graph.broadcast(init, &types[0].dims, &[])));
        }
        let combiner = self.scalar_fn(op, op.region(0))?;
        let Some(own) = separate(&combiner) else {
            return Ok(self.graph.add(node(Arc::new(combiner)), &[inputs, inits].concat(), types.to_vec()).to_vec());
        };
        let reduce = |(part, combiner): (usize, _)| {
            self.graph.push(node(Arc::new(combiner)), &[inputs[part], inits[part]], types[part].clone())
        };
        Ok(own.into_iter().enumerate().map(reduce).collect())
    }

    /// The parts of the operands at `places` in the element types of `op`'s results, since a region may be wider.
    pub fn promote(&mut self, op: Op, x: &[Parts], places: Range<usize>) -> Result<Vec<Value>> {
        let mut promoted = Vec::new();
        for (place, result) in places.zip(op.results()) {
            let (from, to) = (op.tensor(op.operand(place))?, op.tensor(result)?);
            promoted.extend(self.change_element(&x[place], &from.element, &to.element));
        }
        Ok(promoted)
    }

    /// Each element collects the sources of the windows that chose it, so that no two writes collide.
    pub fn select_and_scatter(&mut self, op: Op, x: &[Parts], types: &[TensorType]) -> Result<Vec<Value>> {
        let dims = &types[0].dims;
        let (sources, inits) = (self.promote(op, x, 1..2)?, self.promote(op, x, 2..3)?);
        let initial = self.each(&inits, |graph, init| graph.broadcast(init, dims, &[]));
        if self.is_empty(sources[0]) {
            return Ok(initial);
        }
        let windows = pooling_windows(op, dims.len())?;
        let chosen = self.chosen_places(op, &x[0], &windows)?;

        // The domain is an element, and then one of the windows that may cover it.
        let overlaps = windows.iter().map(|window| (window.size + window.stride - 1) / window.stride);
        let domain: Vec<_> = dims.iter().copied().chain(overlaps).collect();
        let axes = axes_of(&domain);
        let (mut covering, mut offsets) = (IndexMap::new(Vec::new()), Vec::new());
        for (dim, window) in windows.iter().enumerate() {
            let (padded, back) = (axes[dim].clone() + window.padding.0, axes[dims.len() + dim].clone());
            let position = padded.floor_div(window.stride) - back.clone();
            let offset = padded.modulo(window.stride) + back * window.stride;
            let exists = Guard::within(&position, self.graph.dims(chosen)[dim]);
            covering.guard = covering.guard.and(&exists).and(&Guard::within(&offset, window.size));
            covering.coords.push(position);
            offsets.push(offset);
        }
        let sizes: Vec<_> = windows.iter().map(|window| window.size).collect();
        let place = linearize(&offsets, &sizes);
        let places = self.graph.iota(self.graph.dtype(chosen), &[place.bounds().1 + 1], 0);
        let place = self.graph.view(places, vec![place], &domain);
        let nowhere = self.int_like(-1, place);
        let choice = self.graph.guarded_view(chosen, covering.clone(), &[], nowhere);
        let hit = self.graph.map(ScalarOp::Compare(Comparison::Eq), &[choice, place]);

        let combiner = self.scalar_fn(op, op.region(1))?;
        let identities =
            separate(&combiner).and_then(|own| own.iter().map(ScalarFn::identity).collect::<Option<Vec<_>>>());
        // The spec lets the initial value count any number of times, which serves a combiner with no known identity.
        let neutral: Vec<_> = match &identities {
            Some(identities) => identities.iter().map(|&identity| self.graph.splat(identity, &[])).collect(),
            None => inits,
        };
        let mut shares = Vec::new();
        for (&source, &neutral) in sources.iter().zip(&neutral) {
            let nothing = self.graph.broadcast(neutral, &domain, &[]);
            let share = self.graph.guarded_view(source, covering.clone(), &[], nothing);
            shares.push(self.graph.map(ScalarOp::Select, &[hit, share, nothing]));
        }
        let totals =
            self.graph.reduce(&shares, &neutral, &Vec::from_iter(dims.len()..domain.len()), Arc::new(combiner.clone()));
        Ok(match identities {
            Some(_) => self.apply(&combiner, &[&initial[..], &totals].concat(), dims),
            None => totals.to_vec(),
        })
    }

    /// For each window, the row-major place within it of the element that `op` selects; -1 if it covers only padding.
    fn chosen_places(&mut self, op: Op, operand: &[Value], windows: &[Window]) -> Result<Value> {
        let rank = windows.len();
        let sizes: Vec<_> = windows.iter().map(|window| window.size).collect();
        let count = sizes.iter().product();
        let dtype = if count <= i32::MAX.into() { DType::I32 } else { DType::I64 };
        let extents = self.graph.dims(operand[0]).to_vec();

        let mut inits = self.each(operand, |graph, part| graph.splat(Scalar::zero(graph.dtype(part)), &[]));
        inits.push(self.graph.splat(Scalar::from_int(dtype, -1), &[]));
        let inside = self.graph.splat(Scalar::zero(dtype), &extents);
        let sources = operand.iter().chain([&inside]).zip(&inits);
        let mut inputs: Vec<_> = sources.map(|(&source, &fill)| self.graph.windows(source, fill, windows)).collect();
        let last = operand.len();
        let domain = self.graph.dims(inputs[last]).to_vec();
        let places = self.graph.iota(dtype, &[count], 0);
        let place = self.graph.view(places, vec![linearize(&axes_of(&domain)[rank..], &sizes)], &domain);
        inputs[last] = self.graph.map(ScalarOp::Or, &[inputs[last], place]);

        let dtypes: Vec<_> = inputs.iter().chain(&inputs).map(|&input| self.graph.dtype(input)).collect();
        let combiner = self.build_scalar_fn(op, &dtypes, |inner, arguments| {
            let (earlier, later) = arguments.split_at(last + 1);
            let wins = inner.inline(op, op.region(0), &[earlier[..last].into(), later[..last].into()])?[0][0];
            let zero = inner.int_like(0, earlier[last]);
            let exists = inner.graph.map(ScalarOp::Compare(Comparison::Ge), &[earlier[last], zero]);
            let is_alone = inner.graph.map(ScalarOp::Compare(Comparison::Lt), &[later[last], zero]);
            let prevails = inner.graph.map(ScalarOp::And, &[wins, exists]);
            let stays = inner.graph.map(ScalarOp::Or, &[prevails, is_alone]);
            Ok(inner.select(stays, earlier, later))
        })?;
        Ok(self.graph.reduce(&inputs, &inits, &Vec::from_iter(rank..2 * rank), Arc::new(combiner))[last])
    }
}
