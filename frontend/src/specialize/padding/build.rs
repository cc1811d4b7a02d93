//! Appends the static ops that padding needs: constants, index arithmetic and plain movement.

use xlac_runtime::format::SizeOp;

use super::size::{Size, Source};
use super::{Padder, Result};
use crate::module::{Attr, Dense, Element, Scalar, Tensor, Type, ValueId};
use crate::specialize::NewOp;

pub fn ints(values: impl IntoIterator<Item = usize>) -> Attr {
    Attr::from_ints(values.into_iter().map(|value| value as i64))
}

impl Padder<'_, '_> {
    pub fn tensor(&self, value: ValueId) -> Result<Tensor> {
        self.op.tensor(self.out.new.value(value)).cloned()
    }

    pub fn tensor_type(&self, shape: &[i64], element: impl Into<Element>) -> Result<Type> {
        Tensor::new(shape, element).checked().map_err(|why| self.op.error(why))
    }

    /// Appends `stablehlo.name`, whose result has the element type of its last operand unless `element` gives one.
    pub fn build(
        &mut self,
        name: &str,
        operands: &[ValueId],
        (shape, element): (&[i64], Option<Element>),
        attributes: impl IntoIterator<Item = (&'static str, Attr)>,
    ) -> Result<ValueId> {
        let element = element.map_or_else(|| self.tensor(operands[operands.len() - 1]).map(|last| last.element), Ok)?;
        let mut draft = NewOp::new(&format!("stablehlo.{name}"), operands, vec![self.tensor_type(shape, element)?]);
        attributes.into_iter().for_each(|(name, value)| draft.set(name, value));
        Ok(self.out.emit(self.op, draft)?[0])
    }

    pub fn integer(&mut self, value: i64) -> Result<ValueId> {
        self.out.constant(self.op, &Tensor::new([], Scalar::I64).into(), &[value])
    }

    /// A scalar with the element type of `like`.
    pub fn number(&mut self, value: f32, like: ValueId) -> Result<ValueId> {
        let element = self.tensor(like)?.element;
        if element.quantized().is_some() {
            return Err(self.refusal("a quantized tensor"));
        }
        let dense = Dense::new(&Tensor::new([], Scalar::F32).into(), value.to_le_bytes().to_vec().into());
        let value = [("value", Attr::Dense(dense.map_err(|why| self.op.error(why))?))];
        let constant = self.build("constant", &[], (&[], Some(Scalar::F32.into())), value)?;
        self.convert(constant, element)
    }

    pub fn convert(&mut self, value: ValueId, element: impl Into<Element>) -> Result<ValueId> {
        let (tensor, element) = (self.tensor(value)?, element.into());
        if tensor.element == element {
            Ok(value)
        } else {
            self.build("convert", &[value], (&tensor.shape, Some(element)), [])
        }
    }

    pub fn broadcast(&mut self, value: ValueId, shape: &[i64], placement: &[usize]) -> Result<ValueId> {
        self.build("broadcast_in_dim", &[value], (shape, None), [("broadcast_dimensions", ints(placement.to_vec()))])
    }

    pub fn reshape_static(&mut self, value: ValueId, shape: &[i64]) -> Result<ValueId> {
        if self.tensor(value)?.shape == shape { Ok(value) } else { self.build("reshape", &[value], (shape, None), []) }
    }

    /// `value` with the element type of `like`, and with its shape if `value` is a scalar.
    fn matched(&mut self, value: ValueId, like: ValueId) -> Result<ValueId> {
        let like = self.tensor(like)?;
        let value = self.convert(value, like.element)?;
        if self.tensor(value)?.rank() < like.shape.len() { self.broadcast(value, &like.shape, &[]) } else { Ok(value) }
    }

    /// `b` may be a scalar of any type, as it may in `compare` and `select`.
    pub fn binary(&mut self, name: &str, a: ValueId, b: ValueId) -> Result<ValueId> {
        let (shape, b) = (self.tensor(a)?.shape, self.matched(b, a)?);
        self.build(name, &[a, b], (&shape, None), [])
    }

    pub fn compare(&mut self, direction: &str, a: ValueId, b: ValueId) -> Result<ValueId> {
        let (shape, b) = (self.tensor(a)?.shape, self.matched(b, a)?);
        let direction = [("comparison_direction", Attr::Str(direction.into()))];
        self.build("compare", &[a, b], (&shape, Some(Scalar::Bool.into())), direction)
    }

    pub fn select(&mut self, predicate: ValueId, a: ValueId, b: ValueId) -> Result<ValueId> {
        let (shape, b) = (self.tensor(a)?.shape, self.matched(b, a)?);
        self.build("select", &[predicate, a, b], (&shape, None), [])
    }

    /// An arithmetic op, or a comparison if `name` is a direction, of a tensor and a size.
    pub fn with_size(&mut self, name: &str, a: ValueId, size: &Size) -> Result<ValueId> {
        let size = self.value_of(size)?;
        if name.chars().all(char::is_uppercase) { self.compare(name, a, size) } else { self.binary(name, a, size) }
    }

    /// Whether each element of `index` is from zero to below `end`.
    pub fn is_below(&mut self, index: ValueId, end: &Size) -> Result<ValueId> {
        let (above, below) = (self.with_size("GE", index, &0.into())?, self.with_size("LT", index, end)?);
        self.binary("and", above, below)
    }

    /// Both of two conditions, of which the first may be absent.
    pub fn and(&mut self, first: Option<ValueId>, second: ValueId) -> Result<Option<ValueId>> {
        first.map_or(Ok(second), |first| self.binary("and", first, second)).map(Some)
    }

    pub fn iota(&mut self, length: i64) -> Result<ValueId> {
        // Sums of two positions must fit too.
        let element = if length < 1 << 30 { Scalar::I32 } else { Scalar::I64 };
        self.build("iota", &[], (&[length], Some(element.into())), [("iota_dimension", Attr::Int(0))])
    }

    /// `count` elements along `axis`, `stride` apart from `start` on.
    pub fn slice_static(&mut self, value: ValueId, axis: usize, [start, count, stride]: [i64; 3]) -> Result<ValueId> {
        let mut shape = self.tensor(value)?.shape;
        let (mut starts, mut limits, mut strides) = (vec![0; shape.len()], shape.clone(), vec![1; shape.len()]);
        if [start, count, stride] == [0, shape[axis], 1] {
            return Ok(value);
        }
        (starts[axis], strides[axis], shape[axis]) = (start, stride, count);
        limits[axis] = start + ((count - 1) * stride + 1).max(0);
        let attributes = [("start_indices", starts), ("limit_indices", limits), ("strides", strides)];
        self.build("slice", &[value], (&shape, None), attributes.map(|(name, list)| (name, Attr::from_ints(list))))
    }

    /// Puts `fill` before and between the elements along `axis`, and after them up to `length`, or crops to that.
    pub fn pad_static(
        &mut self,
        value: ValueId,
        axis: usize,
        fill: ValueId,
        [low, interior, length]: [i64; 3],
    ) -> Result<ValueId> {
        let mut shape = self.tensor(value)?.shape;
        let old = std::mem::replace(&mut shape[axis], length);
        let high = length.saturating_sub(low + old).saturating_sub((old - 1).max(0).saturating_mul(interior));
        let list = |amount| Attr::from_ints((0..shape.len()).map(|other| if other == axis { amount } else { 0 }));
        let amounts = [("edge_padding_low", low), ("edge_padding_high", high), ("interior_padding", interior)];
        self.build("pad", &[value, fill], (&shape, None), amounts.map(|(name, amount)| (name, list(amount))))
    }

    /// Crops or extends `axis` to `length`.
    pub fn resize(&mut self, value: ValueId, axis: usize, length: i64) -> Result<ValueId> {
        if length <= self.tensor(value)?.shape[axis] {
            return self.slice_static(value, axis, [0, length, 1]);
        }
        let zero = self.number(0.0, value)?;
        self.pad_static(value, axis, zero, [0, 0, length])
    }

    /// The slices along `axis` at the positions in the vector `index`, which are clamped.
    pub fn take(&mut self, value: ValueId, axis: usize, index: ValueId) -> Result<ValueId> {
        let (Tensor { mut shape, element, .. }, length) = (self.tensor(value)?, self.tensor(index)?.shape[0]);
        if shape[axis] == 0 {
            return self.resize(value, axis, length);
        }
        shape[axis] = 1;
        let numbers = Attr::from_fields([
            ("offset_dims", ints((0..shape.len()).filter(|&other| other != axis))),
            ("collapsed_slice_dims", ints([axis])),
            ("start_index_map", ints([axis])),
            ("index_vector_dim", Attr::Int(1)),
        ]);
        let attributes = [("dimension_numbers", numbers), ("slice_sizes", Attr::from_ints(shape.clone()))];
        shape[axis] = length;
        self.build("gather", &[value, index], (&shape, Some(element)), attributes)
    }

    pub fn concatenate_static(&mut self, parts: &[ValueId], axis: usize) -> Result<ValueId> {
        let mut shape = self.tensor(parts[0])?.shape;
        shape[axis] = parts.iter().map(|&part| Ok(self.tensor(part)?.shape[axis])).sum::<Result<_>>()?;
        self.build("concatenate", parts, (&shape, None), [("dimension", Attr::Int(axis as i64))])
    }

    /// Element `index` of an integer vector, as an i64 scalar.
    pub fn element(&mut self, vector: ValueId, index: usize) -> Result<ValueId> {
        let one = self.slice_static(vector, 0, [index as i64, 1, 1])?;
        let scalar = self.reshape_static(one, &[])?;
        self.convert(scalar, Scalar::I64)
    }

    /// Computes `size` at run time, as an i64 scalar.
    pub fn value_of(&mut self, size: &Size) -> Result<ValueId> {
        let mut sum = None;
        for (atoms, coefficient) in size.terms() {
            let mut product = if coefficient == 1 { None } else { Some(self.integer(coefficient)?) };
            for atom in atoms {
                let factor = self.value_of_atom(&atom.source)?;
                product = Some(product.map_or(Ok(factor), |product| self.binary("multiply", product, factor))?);
            }
            let product = product.map_or_else(|| self.integer(1), Ok)?;
            sum = Some(sum.map_or(Ok(product), |sum| self.binary("add", sum, product))?);
        }
        sum.map_or_else(|| self.integer(0), Ok)
    }

    fn value_of_atom(&mut self, source: &Source) -> Result<ValueId> {
        let (op, operands) = match source {
            Source::Variable(index) => return Ok(self.out.padding.variables[*index]),
            Source::Data(value) => return Ok(*value),
            Source::Apply(op, operands) => (op, operands),
        };
        let first = self.value_of(&operands[0])?;
        let value = match op {
            SizeOp::Divide => self.with_size("divide", first, &operands[1])?,
            SizeOp::Remainder => self.with_size("remainder", first, &operands[1])?,
            SizeOp::Maximum => self.with_size("maximum", first, &operands[1])?,
            SizeOp::IsNegative => self.with_size("LT", first, &0.into())?,
            SizeOp::IsZero => self.with_size("EQ", first, &0.into())?,
            SizeOp::Select => {
                let predicate = self.convert(first, Scalar::Bool)?;
                let (yes, no) = (self.value_of(&operands[1])?, self.value_of(&operands[2])?);
                self.select(predicate, yes, no)?
            }
            SizeOp::Constant | SizeOp::Variable | SizeOp::Add | SizeOp::Multiply => {
                unreachable!("a polynomial has these")
            }
        };
        self.convert(value, Scalar::I64)
    }
}
