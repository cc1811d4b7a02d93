//! The rules of control flow, calls, tuples and tokens.

use super::shapes::*;
use super::{Inferred, Result};
use crate::module::{Attr, Attributes, Op, Scalar, Type};

/// The `api_version` of a custom call whose `backend_config` is a dictionary.
const TYPED_FFI: i64 = 4;

pub fn nothing(_: Op<'_>) -> Inferred {
    Ok(Vec::new())
}

pub fn identity(op: Op<'_>) -> Inferred {
    Ok(types_of(op.operands()))
}

pub fn after_all(op: Op<'_>) -> Inferred {
    require!(op, op.operands().all(|value| *value.ty() == Type::Token), "takes tokens");
    Ok(vec![Type::Token])
}

pub fn tuple(op: Op<'_>) -> Inferred {
    Ok(vec![Type::Tuple(types_of(op.operands()).into())])
}

/// The part of `ty` that `path` leads to through tuples.
fn member<'t>(ty: &'t Type, path: &[i64]) -> Option<&'t Type> {
    path.iter()
        .try_fold(ty, |ty, &index| if let Type::Tuple(members) = ty { members.get(index as usize) } else { None })
}

pub fn get_tuple_element(op: Op<'_>) -> Inferred {
    let (ty, index) = (op.operand(0).ty(), op.int("index")?);
    Ok(vec![member(ty, &[index]).ok_or_else(|| op.error(format!("{ty} has no member {index}")))?.clone()])
}

/// `if` and `case`.
pub fn branches(op: Op<'_>) -> Inferred {
    let selector = if op.name() == "stablehlo.if" { Scalar::Bool } else { Scalar::I32 };
    expect_types(op, "the branch is chosen by", op.operands(), &[tensor([], &selector.into())])?;
    let results = types_of(op.regions().next().ok_or_else(|| op.error("needs a branch"))?.results());
    for branch in op.regions() {
        expect_region(op, "each branch", branch, &[], &results)?;
        expect_types(op, "each branch must return", branch.results(), &types_of(op.results()))?;
    }
    Ok(results)
}

pub fn while_loop(op: Op<'_>) -> Inferred {
    let carried = types_of(op.operands());
    expect_region(op, "the condition", op.region(0), &carried, &[predicate()])?;
    expect_region(op, "the body", op.region(1), &carried, &carried)?;
    Ok(carried)
}

pub fn map(op: Op<'_>) -> Inferred {
    let inputs = all_operands(op)?;
    let (shape, element) = (common_shape(op, "the operands", &inputs)?, &result(op, 0)?.element);
    require!(op, op.ints("dimensions")?.into_iter().eq(0..shape.len() as i64), "`dimensions` must list all, in order");
    let scalars: Vec<_> = inputs.iter().map(|input| tensor([], &input.element)).collect();
    expect_region(op, "the computation", op.region(0), &scalars, &[tensor([], element)])?;
    Ok(vec![tensor(shape, element)])
}

fn call_of(op: Op<'_>, attribute: &str) -> Inferred {
    let callee = op.callee(attribute)?;
    let (name, body) = (callee.name(), callee.body());
    require!(op, body.terminator().is_some(), "the function `{name}` has no body");
    expect_types(op, &format!("`{name}` takes"), op.operands(), &types_of(body.arguments()))?;
    Ok(types_of(body.results()))
}

pub fn call(op: Op<'_>) -> Inferred {
    call_of(op, "callee")
}

pub fn composite(op: Op<'_>) -> Inferred {
    let name = op.string("name")?;
    let is_word =
        |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_$".contains(&byte));
    let holds = name.contains('.')
        && name.split('.').all(is_word)
        && !name.starts_with(|first: char| first.is_ascii_digit() || first == '$');
    require!(op, holds, "`{name}` is not a name of the form `namespace.op`");
    call_of(op, "decomposition")
}

pub fn custom_call(op: Op<'_>) -> Inferred {
    op.string("call_target_name")?;
    if let Some(config) = op.attr("backend_config").filter(|config| config.as_str() != Some("")) {
        let holds = config.as_dict().is_some() == (op.int_or("api_version", 1)? == TYPED_FFI);
        require!(op, holds, "`backend_config` is a dictionary in API version {TYPED_FFI}, and a string in the others");
    }
    let (inputs, outputs) = (types_of(op.operands()), types_of(op.results()));
    let whole = if let [only] = &outputs[..] { only.clone() } else { Type::Tuple(outputs.clone().into()) };
    check_layouts(op, "operand_layouts", &inputs)?;
    check_layouts(op, "result_layouts", if let Type::Tuple(members) = &whole { members } else { &outputs })?;
    for alias in op.optional("output_operand_aliases", Op::array)?.unwrap_or_default() {
        let field = |name: &str| alias.as_dict()?.get(name);
        let path = |name: &str| field(name).and_then(Attr::as_ints).unwrap_or_default();
        let input = field("operand_index").and_then(Attr::as_int).and_then(|index| inputs.get(index as usize));
        let input = input.and_then(|input| member(input, &path("operand_tuple_indices")));
        let holds = input.zip(member(&whole, &path("output_tuple_indices"))).is_some_and(|(a, b)| compatible(a, b));
        require!(op, holds, "each of `output_operand_aliases` must name an operand and a result of one type");
    }
    Ok(outputs)
}

fn check_layouts(op: Op<'_>, name: &str, types: &[Type]) -> Result<()> {
    let Some(layouts) = op.optional(name, Op::array)? else { return Ok(()) };
    require!(op, layouts.len() == types.len(), "`{name}` has length {}, not {}", layouts.len(), types.len());
    for (layout, ty) in layouts.iter().zip(types).filter(|(_, ty)| !matches!(ty, Type::Other(_))) {
        let (order, rank) = (layout.as_ints().unwrap_or_default(), ty.as_tensor().map_or(0, |tensor| tensor.rank()));
        require!(op, order.len() == rank && !matches!(ty, Type::Tuple(_)), "{order:?} is not a layout of {ty}");
        distinct_dimensions(op, name, &order, rank)?;
    }
    Ok(())
}

/// The ops of the `check` dialect, which compare a value with another or with a constant.
pub fn expectation(op: Op<'_>) -> Inferred {
    let expected = if op.operands().len() > 1 { operand(op, 1)? } else { &op.dense("value")?.ty };
    common_shape(op, "the value and the expected one", &[operand(op, 0)?, expected])?;
    Ok(Vec::new())
}
