//! Ops that move elements by a pattern that depends on sizes.

use super::dim::{Dim, Padded, capacities};
use super::size::{Size, Source};
use super::{Padder, Result, axes};
use crate::module::{Attributes, DYNAMIC, Scalar, ValueId, other_dimensions};
use crate::specialize::NewOp;

impl Padder<'_, '_> {
    pub fn get_dimension_size(&mut self, x: &Padded) -> Result<Padded> {
        let size = x.size(self.op.int("dimension")? as usize);
        if size.greatest() > i32::MAX.into() {
            return Err(self.op.error(format!("the size may be {}, which is too large for an i32", size.greatest())));
        }
        let wide = self.value_of(&size)?;
        let id = self.convert(wide, Scalar::I32)?;
        self.out.set_elements(id, vec![size]);
        Ok(Padded { id, dims: Vec::new() })
    }

    /// An integer scalar, clamped from zero to `most`.
    pub fn clamped(&mut self, scalar: ValueId, most: &Size) -> Result<Size> {
        if let Some([known]) = self.out.elements(scalar).as_deref() {
            return Ok(known.minimum(most).maximum(&0.into()));
        } else if most.greatest() <= 0 {
            return Ok(0.into());
        }
        let id = self.clamp_index(scalar, most)?;
        Ok(Size::atom(Source::Data(id), (0, most.greatest().into())))
    }

    /// Integers as i64, clamped from zero to `most`.
    pub fn clamp_index(&mut self, mut index: ValueId, most: &Size) -> Result<ValueId> {
        if self.tensor(index)?.element.storage() == Scalar::U64 {
            index = self.with_size("minimum", index, &i64::MAX.into())?;
        }
        let wide = self.convert(index, Scalar::I64)?;
        let below = self.with_size("minimum", wide, most)?;
        self.with_size("maximum", below, &0.into())
    }

    pub fn set_dimension_size(&mut self, x: &[Padded]) -> Result<Padded> {
        let axis = self.op.int("dimension")? as usize;
        let bound = self.declared()?.bounds.get(axis).copied().filter(|&bound| bound != DYNAMIC);
        let input = self.compact(&x[0], axis)?;
        let most = Size::from(bound.unwrap_or(input.dims[axis].capacity()));
        if let Some([size]) = self.out.elements(x[1].id).as_deref() {
            let holds = Size::default().at_most(size).select(&size.at_most(&most), &0.into());
            self.require(holds, "the size {0} is outside the bound {1}", &[size.clone(), most.clone()])?;
        }
        let dim = Dim::new(self.clamped(x[1].id, &most)?);
        self.relayout(&input, axis, &dim)
    }

    /// The result's sizes: those in `operand`, or the declared ones if they are all static.
    fn result_sizes(&mut self, operand: &Padded) -> Result<Vec<Size>> {
        let declared = self.declared()?;
        let sizes = match self.sizes(operand) {
            Err(_) if declared.is_static() => declared.shape.iter().map(|&size| size.into()).collect(),
            sizes => sizes?,
        };
        sizes.into_iter().map(|size| Ok(self.dim(size)?.size())).collect()
    }

    pub fn dynamic_iota(&mut self, mut draft: NewOp, shape: &Padded) -> Result<Padded> {
        let dims = self.result_sizes(shape)?.into_iter().map(Dim::new).collect();
        draft.name = "stablehlo.iota".into();
        self.apply(draft, &[], dims)
    }

    pub fn broadcast_op(&mut self, x: &[Padded]) -> Result<Padded> {
        let (mut input, declared) = (x[0].clone(), self.declared()?);
        let placement = match self.op.name() {
            "stablehlo.broadcast" => Vec::from_iter(declared.rank() - input.dims.len()..declared.rank()),
            _ => axes(self.op, "broadcast_dimensions")?,
        };
        let sizes = match x.get(1) {
            Some(shape) => self.result_sizes(shape)?,
            None => {
                let size = |(axis, &size): (usize, &i64)| match placement.iter().position(|&place| place == axis) {
                    _ if size != DYNAMIC => Ok(size.into()),
                    Some(own) => Ok(input.size(own)),
                    None => Err(self.op.error(format!("dimension {axis} of its result has no size"))),
                };
                declared.shape.iter().enumerate().map(size).collect::<Result<_>>()?
            }
        };
        let mut dims = Vec::from_iter(sizes.into_iter().map(Dim::new));
        for (axis, &place) in placement.iter().enumerate() {
            let (own, wanted) = (input.size(axis), dims[place].size());
            if own == wanted {
                dims[place] = input.dims[axis].clone();
            } else if own.as_constant() == Some(1) {
                continue;
            } else if own.least() > 1 || own.as_constant().is_some() {
                input = self.conform_along(&input, axis, &dims[place])?;
            } else {
                let holds = own.equals(&wanted).maximum(&own.equals(&1.into()));
                self.require(holds, "cannot broadcast size {0} to {1}", &[own.clone(), wanted])?;
                let (compact, place_of) = (self.compact(&input, axis)?, self.iota(dims[place].capacity())?);
                let index = self.with_size("minimum", place_of, &(&own + -1))?;
                input = input.along(self.take(compact.id, axis, index)?, axis, dims[place].clone());
            }
        }
        let id = self.broadcast(input.id, &capacities(&dims), &placement)?;
        self.broadcast_statistic(input.id, id, &placement);
        Ok(Padded { id, dims })
    }

    pub fn reshape_op(&mut self, x: &[Padded]) -> Result<Padded> {
        let declared = &self.declared()?.shape;
        let sizes = match x.get(1) {
            Some(shape) => self.result_sizes(shape)?,
            None if declared.iter().filter(|&&size| size == DYNAMIC).count() > 1 => {
                return Err(self.refusal("more than one dimension of its result"));
            }
            None => {
                let others = declared.iter().filter(|&&size| size > 0).product::<i64>();
                let rest = Dim::flattened(&x[0].dims).size().divide(&others.into());
                declared.iter().map(|&size| if size == DYNAMIC { rest.clone() } else { size.into() }).collect()
            }
        };
        self.reshape(&x[0], &sizes)
    }

    pub fn transpose(&mut self, draft: NewOp, x: &[Padded]) -> Result<Padded> {
        let dims = axes(self.op, "permutation")?.into_iter().map(|axis| x[0].dims[axis].clone()).collect();
        self.apply(draft, x, dims)
    }

    pub fn reverse(&mut self, x: &Padded) -> Result<Padded> {
        let (fixed, dynamic): (Vec<_>, Vec<_>) =
            axes(self.op, "dimensions")?.into_iter().partition(|&axis| x.dims[axis].is_static());
        let mut x =
            x.like(self.build("reverse", &[x.id], (&x.shape(), None), [("dimensions", super::build::ints(fixed))])?);
        for axis in dynamic {
            let (compact, place) = (self.compact(&x, axis)?, self.iota(x.dims[axis].capacity())?);
            let backwards = self.with_size("multiply", place, &(-1).into())?;
            let index = self.with_size("add", backwards, &(&x.size(axis) + -1))?;
            x = compact.like(self.take(compact.id, axis, index)?);
        }
        Ok(x)
    }

    pub fn concatenate(&mut self, mut x: Vec<Padded>) -> Result<Padded> {
        let (axis, rank) = (self.op.int("dimension")? as usize, x[0].dims.len());
        self.unify_all(&mut x, other_dimensions(rank, &[axis]))?;
        let parts = x.iter().map(|part| self.compact(part, axis)).collect::<Result<Vec<_>>>()?;
        let mut id = self.concatenate_static(&Vec::from_iter(parts.iter().map(|part| part.id)), axis)?;
        let capacity = self.tensor(id)?.shape[axis];
        // Each place skips the padding of the parts that end before it.
        let (place, mut index, mut end) = (self.iota(capacity)?, None, Size::default());
        for (number, part) in parts.iter().enumerate() {
            end = &end + &part.size(axis);
            if number + 1 < parts.len() && !part.dims[axis].is_static() {
                let (so_far, padding) = (index.unwrap_or(place), &-&part.size(axis) + part.dims[axis].capacity());
                let (is_after, skipped) =
                    (self.with_size("GE", place, &end)?, self.with_size("add", so_far, &padding)?);
                index = Some(self.select(is_after, skipped, so_far)?);
            }
        }
        if let Some(index) = index {
            id = self.take(id, axis, index)?;
        }
        Ok(parts[0].along(id, axis, Dim::with_capacity(end, capacity)))
    }

    pub fn pad_op(&mut self, x: &[Padded]) -> Result<Padded> {
        let list = |(name, operand): (&str, usize)| match x.get(operand) {
            Some(amounts) => self.sizes(amounts),
            None => Ok(self.op.ints(name)?.into_iter().map(Size::from).collect()),
        };
        let [low, high, interior] =
            [("edge_padding_low", 2), ("edge_padding_high", 3), ("interior_padding", 4)].map(list);
        let (low, high, interior) = (low?, high?, interior?);
        let pad = |input: Padded, axis: usize| {
            self.pad_along(&input, axis, x[1].id, [&low[axis], &high[axis], &interior[axis]])
        };
        (0..low.len()).try_fold(x[0].clone(), pad)
    }

    pub fn pad_along(&mut self, x: &Padded, axis: usize, fill: ValueId, amounts: [&Size; 3]) -> Result<Padded> {
        if amounts.iter().all(|amount| amount.as_constant() == Some(0)) {
            return Ok(x.clone());
        }
        let ([low, high, interior], size, x) = (amounts, x.size(axis), self.compact(x, axis)?);
        self.require(Size::default().at_most(interior), "its interior padding is {0}", std::slice::from_ref(interior))?;
        let between = &(&size + -1).maximum(&0.into()) * interior;
        let dim = self.dim(&(&size + &between) + &(low + high))?;
        if let (Some(low @ 0..), Some(interior)) = (low.as_constant(), interior.as_constant()) {
            let masked = self.mask(&x, &[axis], fill)?;
            return Ok(x.along(self.pad_static(masked.id, axis, fill, [low, interior, dim.capacity()])?, axis, dim));
        }
        let place = self.iota(dim.capacity())?;
        let place = self.convert(place, Scalar::I64)?;
        let mut index = self.with_size("subtract", place, low)?;
        let mut inside = self.is_below(index, &(&size + &between))?;
        if interior.as_constant() != Some(0) {
            let offset = self.with_size("remainder", index, &(interior + 1))?;
            let is_element = self.with_size("EQ", offset, &0.into())?;
            (inside, index) =
                (self.binary("and", inside, is_element)?, self.with_size("divide", index, &(interior + 1))?);
        }
        let moved = x.along(self.take(x.id, axis, index)?, axis, dim);
        let inside = self.broadcast(inside, &moved.shape(), &[axis])?;
        Ok(moved.like(self.select(inside, moved.id, fill)?))
    }

    /// `count` elements along `axis`, `stride` apart from `start` on.
    pub fn slice_along(&mut self, x: &Padded, axis: usize, start: &Size, count: Size, stride: i64) -> Result<Padded> {
        if stride == 1 && count == x.size(axis) {
            return Ok(x.clone());
        }
        let (x, dim) = (self.compact(x, axis)?, self.dim(count)?);
        let span = (&(&(&dim.size() + -1) * stride) + 1).maximum(&0.into());
        self.require(span.at_most(&x.size(axis)), "cannot take {0} elements out of {1}", &[span, x.size(axis)])?;
        let dim = Dim::with_capacity(dim.size(), dim.capacity().min((x.dims[axis].capacity() + stride - 1) / stride));
        let id = match start.as_constant() {
            Some(start) => {
                let reach = start + ((dim.capacity() - 1) * stride + 1).max(0);
                let roomy = self.resize(x.id, axis, reach.max(x.dims[axis].capacity()))?;
                self.slice_static(roomy, axis, [start, dim.capacity(), stride])?
            }
            None if stride == 1 && dim.is_static() => {
                let mut starts = vec![self.integer(0)?; x.dims.len()];
                starts[axis] = self.value_of(start)?;
                self.window(x.id, &starts, &x.along(x.id, axis, dim.clone()).shape())?
            }
            None => {
                let place = self.iota(dim.capacity())?;
                let place = self.convert(place, Scalar::I64)?;
                let spread = self.with_size("multiply", place, &stride.into())?;
                let index = self.with_size("add", spread, start)?;
                self.take(x.id, axis, index)?
            }
        };
        Ok(x.along(id, axis, dim))
    }

    pub fn slice(&mut self, x: &Padded) -> Result<Padded> {
        let (starts, limits) = (self.op.ints("start_indices")?, self.op.ints("limit_indices")?);
        let mut sliced = x.clone();
        for (axis, stride) in self.op.ints("strides")?.into_iter().enumerate() {
            let (limit, count) = (Size::from(limits[axis]), (limits[axis] - starts[axis] + stride - 1) / stride);
            self.require(limit.at_most(&x.size(axis)), "its limit {0} is past the size {1}", &[limit, x.size(axis)])?;
            sliced = self.slice_along(&sliced, axis, &starts[axis].into(), count.into(), stride)?;
        }
        Ok(sliced)
    }

    pub fn dynamic_slice(&mut self, x: &[Padded]) -> Result<Padded> {
        let mut sliced = x[0].clone();
        for (axis, count) in self.op.ints("slice_sizes")?.into_iter().enumerate() {
            let start = self.clamped(x[1 + axis].id, &(&x[0].size(axis) + -count))?;
            sliced = self.slice_along(&sliced, axis, &start, count.into(), 1)?;
        }
        Ok(sliced)
    }

    /// Its start is clamped, as in a module of static shapes.
    pub fn real_dynamic_slice(&mut self, x: &[Padded]) -> Result<Padded> {
        let (declared, starts) = (self.declared()?, self.sizes(&x[1]));
        let spans = match (&starts, self.sizes(&x[2]), self.out.extent(x[1].id, x[2].id)) {
            (Ok(starts), Ok(limits), _) => limits.iter().zip(starts).map(|(limit, start)| limit - start).collect(),
            (_, _, Some(extent)) => self.sizes(&self.padded(extent))?,
            _ if declared.is_static() => declared.shape.iter().map(|&size| size.into()).collect(),
            (_, limits, _) => starts.clone().and(limits)?,
        };
        let mut sliced = x[0].clone();
        for (axis, (span, stride)) in spans.iter().zip(self.sizes(&x[3])?).enumerate() {
            let stride = stride.as_constant().filter(|&stride| stride == 1 || stride > 1 && starts.is_ok());
            let stride =
                stride.ok_or_else(|| self.op.error("its strides must be constants, and 1 if its start is data"))?;
            let last_start = &x[0].size(axis) - span;
            let start = match &starts {
                Ok(starts) => starts[axis].minimum(&last_start).maximum(&0.into()),
                Err(_) => {
                    let start = self.element(x[1].id, axis)?;
                    self.clamped(start, &last_start)?
                }
            };
            sliced = self.slice_along(&sliced, axis, &start, (span + (stride - 1)).divide(&stride.into()), stride)?;
        }
        Ok(sliced)
    }
}
