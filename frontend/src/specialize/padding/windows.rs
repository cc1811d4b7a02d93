//! Ops that slide a window. Once masked, the padding of a dynamic size reads as the op's own.

use super::dim::{Dim, Padded};
use super::size::Size;
use super::{Padder, Result, axes};
use crate::module::{Attr, Attributes, ValueId};
use crate::specialize::NewOp;
use crate::verify::shapes::types_of;

/// One dimension of a window.
#[derive(Clone, Copy, PartialEq)]
struct Window {
    size: i64,
    stride: i64,
    padding: [i64; 2],
    base_dilation: i64,
    window_dilation: i64,
}

impl Window {
    fn is_trivial(&self) -> bool {
        (self.size, self.stride, self.padding, self.base_dilation) == (1, 1, [0, 0], 1)
    }

    /// How many places it takes along an input of `size`.
    fn places(&self, size: &Size) -> Size {
        let dilated = (&(&(size + -1) * self.base_dilation) + 1).maximum(&0.into());
        let span = &(&Size::from(self.size - 1) * self.window_dilation) + 1;
        let room = &(&(&(&dilated + self.padding[0]) + self.padding[1]) - &span) + self.stride;
        room.maximum(&0.into()).divide(&self.stride.into())
    }

    /// The dimension of the result, for an input that is compact unless the window is trivial.
    fn over(&self, input: &Dim) -> Dim {
        match self.is_trivial() {
            true => input.clone(),
            false => Dim::with_capacity(self.places(&input.size()), self.places(&input.capacity().into()).greatest()),
        }
    }
}

fn list(windows: &[Window], field: fn(&Window) -> i64) -> Attr {
    Attr::from_ints(windows.iter().map(field))
}

fn paddings(windows: &[Window]) -> Attr {
    Attr::Array(windows.iter().map(|window| Attr::from_ints(window.padding)).collect())
}

impl Padder<'_, '_> {
    /// A list that is an operand if there is one, and otherwise the attribute `name`.
    fn amounts(&self, operand: Option<&Padded>, name: &str, default: i64, count: usize) -> Result<Vec<Size>> {
        let amounts = match operand {
            Some(operand) => self.sizes(operand)?,
            None => self.op.ints_or(name, default, count)?.into_iter().map(Size::from).collect(),
        };
        if amounts.len() == count {
            Ok(amounts)
        } else {
            Err(self.op.error(format!("`{name}` must have length {count}")))
        }
    }

    fn positive(&self, amount: &Size) -> Result<i64> {
        amount.as_constant().filter(|&amount| amount > 0).ok_or_else(|| self.refusal("its window"))
    }

    /// Readies each of `x` for a window along `axis`, with its `fills` in the padding. Amounts of `padding` that are
    /// not constants are applied here, and the window that is returned has none.
    fn prepare(
        &mut self,
        (x, fills): (&mut [Padded], &[ValueId]),
        axis: usize,
        [size, stride, base_dilation, window_dilation]: [&Size; 4],
        padding: &[Size],
    ) -> Result<Window> {
        let (size, stride) = (self.positive(size)?, self.positive(stride)?);
        let (base_dilation, window_dilation) = (self.positive(base_dilation)?, self.positive(window_dilation)?);
        let mut window = Window { size, stride, padding: [0, 0], base_dilation, window_dilation };
        match (padding[0].as_constant(), padding[1].as_constant()) {
            (Some(low), Some(high)) => window.padding = [low, high],
            _ => {
                let holes = Size::from(std::mem::replace(&mut window.base_dilation, 1) - 1);
                for (input, &fill) in x.iter_mut().zip(fills) {
                    *input = self.pad_along(input, axis, fill, [&padding[0], &padding[1], &holes])?;
                }
                return Ok(window);
            }
        }
        for (input, &fill) in x.iter_mut().zip(fills).filter(|_| !window.is_trivial()) {
            *input = self.compact(input, axis)?;
            // Without padding at its end, no window that counts reaches past the elements.
            if window.padding[1] > 0 || input.size(axis).least() < 1 {
                *input = self.mask_with_initial(input, &[axis], fill)?;
            }
        }
        Ok(window)
    }

    pub fn reduce_window(&mut self, mut draft: NewOp, mut x: Vec<Padded>) -> Result<Vec<Padded>> {
        const LISTS: [&str; 4] = ["window_dimensions", "window_strides", "base_dilations", "window_dilations"];
        let (count, rank, reducer) = (self.op.results().len(), x[0].dims.len(), self.op.callees().next());
        if x.len() != 2 * count + if reducer.is_some() { 5 } else { 0 }
            || x[..count].iter().any(|input| input.dims.len() != rank)
        {
            return Err(self.op.error("has the wrong operands for its results"));
        }
        let operands = x.split_off(2 * count);
        let lists =
            (0..4).map(|list| self.amounts(operands.get(list), LISTS[list], 1, rank)).collect::<Result<Vec<_>>>()?;
        let (padding, fills) = (
            self.amounts(operands.get(4), "padding", 0, 2 * rank)?,
            Vec::from_iter(x[count..].iter().map(|fill| fill.id)),
        );
        let (inputs, mut windows) = (&mut x[..count], Vec::new());
        let mut dims = self.unify_all(inputs, 0..rank)?;
        for (axis, dim) in dims.iter_mut().enumerate() {
            let (numbers, padding) = ([0, 1, 2, 3].map(|list| &lists[list][axis]), &padding[2 * axis..][..2]);
            // A cumulative reduction has a window as long as its input, and pads one end by one less.
            let (size, is_plain) = (dim.size(), numbers[1..].iter().all(|number| number.as_constant() == Some(1)));
            let padded_end =
                (0..2).find(|&end| padding[end] == &size + -1 && padding[1 - end].as_constant() == Some(0));
            if let Some(end) = padded_end.filter(|_| is_plain && *numbers[0] == size && !dim.is_static()) {
                *dim = dim.compacted();
                for (input, &fill) in inputs.iter_mut().zip(&fills) {
                    *input = self.compact(input, axis)?;
                    *input = self.mask_with_initial(input, &[axis][..end], fill)?;
                }
                let (size, mut padding) = (dim.capacity().max(1), [0, 0]);
                padding[end] = size - 1;
                windows.push(Window { size, stride: 1, padding, base_dilation: 1, window_dilation: 1 });
            } else {
                windows.push(self.prepare((inputs, &fills), axis, numbers, padding)?);
                *dim = windows[axis].over(&inputs[0].dims[axis]);
            }
        }
        if let Some(reducer) = reducer {
            let scalars = Vec::from_iter(types_of(reducer.body().arguments()).into_iter().map(|ty| (ty, None)));
            draft = NewOp::new("stablehlo.reduce_window", &[], draft.results);
            draft.regions.push(self.out.region(reducer.body(), &scalars, None)?);
        }
        let fields: [fn(&Window) -> i64; 4] = [|w| w.size, |w| w.stride, |w| w.base_dilation, |w| w.window_dilation];
        LISTS.into_iter().zip(fields).for_each(|(name, field)| draft.set(name, list(&windows, field)));
        self.apply_all(draft.with("padding", paddings(&windows)), &x, dims)
    }

    pub fn convolution(&mut self, mut draft: NewOp, mut x: Vec<Padded>) -> Result<Padded> {
        let (op, numbers) = (self.op, self.op.fields("dimension_numbers")?);
        let layout = |tensor: &str, special: [&str; 2]| {
            let [first, second] = special.map(|name| numbers.int_or(&format!("{tensor}_{name}_dimension"), 0));
            Result::<_>::Ok(
                [vec![first? as usize, second? as usize], axes(numbers, &format!("{tensor}_spatial_dimensions"))?]
                    .concat(),
            )
        };
        let (input, output) = (layout("input", ["batch", "feature"])?, layout("output", ["batch", "feature"])?);
        let (kernel, spatial) = (layout("kernel", ["input_feature", "output_feature"])?, input.len() - 2);
        let padding = self.amounts(x.get(2), "padding", 0, 2 * spatial)?;
        x.truncate(2);
        let (feature_groups, batch_groups) = (op.int("feature_group_count")?, op.int("batch_group_count")?);
        let grouped = [(0, input[0], batch_groups), (0, input[1], feature_groups), (1, kernel[0], feature_groups)];
        let mut grouped = grouped.into_iter().chain([(1, kernel[1], feature_groups.max(batch_groups))]);
        if grouped.any(|(side, axis, groups)| groups > 1 && !x[side].dims[axis].is_static()) {
            return Err(self.refusal("a dimension that is divided into groups"));
        } else if feature_groups == 1 {
            self.unify(&mut x, &[(0, input[1]), (1, kernel[0])])?;
            (x[0], x[1]) = (self.mask_with(&x[0], &input[1..2], 0.0)?, self.mask_with(&x[1], &kernel[..1], 0.0)?);
        }
        let (batch, mut dims, mut windows) = (&x[0].dims[input[0]], x[0].dims.clone(), Vec::new());
        dims[output[0]] = if batch_groups == 1 { batch.clone() } else { Dim::fixed(batch.capacity() / batch_groups) };
        dims[output[1]] = x[1].dims[kernel[1]].clone();
        let [strides, holes, spread] =
            ["window_strides", "lhs_dilation", "rhs_dilation"].map(|name| self.amounts(None, name, 1, spatial));
        let (strides, holes, spread, zero) = (strides?, holes?, spread?, [self.number(0.0, x[0].id)?]);
        for place in 0..spatial {
            let (axis, size) = (input[2 + place], x[1].size(kernel[2 + place]));
            let numbers = [&size, &strides[place], &holes[place], &spread[place]];
            windows.push(self.prepare((&mut x[..1], &zero), axis, numbers, &padding[2 * place..][..2])?);
            dims[output[2 + place]] = windows[place].over(&x[0].dims[axis]);
        }
        draft.name = "stablehlo.convolution".into();
        self.apply(
            draft.with("padding", paddings(&windows)).with("lhs_dilation", list(&windows, |w| w.base_dilation)),
            &x,
            dims,
        )
    }

    pub fn select_and_scatter(&mut self, draft: NewOp, mut x: Vec<Padded>) -> Result<Padded> {
        let rank = x[0].dims.len();
        let (sizes, strides) = (self.op.ints("window_dimensions")?, self.op.ints_or("window_strides", 1, rank)?);
        let padding = self.op.ints_or("padding", 0, 2 * rank)?;
        for axis in 0..rank {
            if (sizes[axis], strides[axis], &padding[2 * axis..][..2]) == (1, 1, &[0, 0]) {
                self.unify(&mut x, &[(0, axis), (1, axis)])?;
            } else if !x[0].dims[axis].is_static() || !x[1].dims[axis].is_static() {
                return Err(self.refusal("a dimension that its window moves along"));
            }
        }
        let dims = x[0].dims.clone();
        self.apply(draft, &x, dims)
    }
}
