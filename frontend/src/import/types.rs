//! StableHLO's types in the graph's terms.

use smallvec::SmallVec;
use xlac_ir::graph::Value;
use xlac_ir::{DType, TensorType};
use xlac_runtime::format::{ElementType, Shape};

use super::Result;
use crate::module::{Kind, Op, Scalar, Tensor, Type};

/// The real tensors that stand for one StableHLO value.
pub type Parts = SmallVec<[Value; 2]>;

/// The type of a number, or of a complex number's parts.
pub fn dtype_of(scalar: Scalar) -> DType {
    match scalar.real() {
        Scalar::Index => DType::I64,
        Scalar::TF32 => DType::F32,
        real => *DType::ALL.iter().find(|dtype| dtype.name() == real.name()).expect("both tables name every type"),
    }
}

pub fn part_count(scalar: Scalar) -> usize {
    if scalar.kind() == Kind::Complex { 2 } else { 1 }
}

/// The tensors and tokens within `ty`, in order.
pub fn leaves(ty: &Type) -> Vec<&Type> {
    match ty {
        Type::Tuple(members) | Type::Future(members) => members.iter().flat_map(leaves).collect(),
        leaf => vec![leaf],
    }
}

/// The tensor type of a leaf, or nothing for a token.
pub fn leaf_tensor<'t>(op: Op, leaf: &'t Type) -> Result<Option<&'t Tensor>> {
    match leaf {
        Type::Token => Ok(None),
        Type::Tensor(tensor) if tensor.is_static() => Ok(Some(tensor)),
        Type::Tensor(_) => Err(op
            .error(format!("the shape of {leaf} is not known at compile time"))
            .with_note("a shape-polymorphic module needs its arguments' shapes: see `--shapes`")),
        _ => Err(op.error(format!("values of type {leaf} are not supported"))),
    }
}

/// The type of each of the [`Parts`] of a value of type `ty`.
pub fn part_types(op: Op, ty: &Type) -> Result<Vec<TensorType>> {
    let mut types = Vec::new();
    for leaf in leaves(ty) {
        if let Some(tensor) = leaf_tensor(op, leaf)? {
            let scalar = tensor.element.storage();
            types.resize(types.len() + part_count(scalar), TensorType::new(dtype_of(scalar), &tensor.shape));
        }
    }
    Ok(types)
}

/// A leaf as the runtime describes it.
pub fn shape_of(op: Op, leaf: &Type) -> Result<Shape> {
    let Some(tensor) = leaf_tensor(op, leaf)? else { return Ok(Shape::new(ElementType::Token, [])) };
    let scalar = tensor.element.storage();
    Ok(Shape::new(element_type(dtype_of(scalar), part_count(scalar)), tensor.shape.clone()))
}

pub fn element_type(dtype: DType, part_count: usize) -> ElementType {
    match (dtype, part_count) {
        (DType::F32, 2) => ElementType::C64,
        (DType::F64, 2) => ElementType::C128,
        _ => ElementType::from_name(dtype.name()).expect("both tables name every type"),
    }
}

/// The one tensor that holds an array of `shape` in memory.
pub fn packed_type(shape: &Shape) -> TensorType {
    let element = shape.element();
    let Some(scalar) = Scalar::from_name(element.name()) else { return TensorType::new(DType::Bool, &[0]) };
    let mut ty = TensorType::new(dtype_of(scalar), &shape.dims);
    ty.dims.extend(element.is_complex().then_some(2));
    ty
}

/// The type of an op's first result, in which its arithmetic is defined.
pub fn result_type(op: Op) -> Result<TensorType> {
    let tensor = op.tensor(op.result(0))?;
    Ok(TensorType::new(dtype_of(tensor.element.expressed()), &tensor.shape))
}

/// How many parts an array of `shape` has.
pub fn parts_in(shape: &Shape) -> usize {
    if shape.element() == ElementType::Token { 0 } else { 1 + usize::from(shape.element().is_complex()) }
}
