//! What a caller says of the entry function's arguments.

use std::str::FromStr;

use super::evaluate::wrap;
use super::{Fact, Result, merged};
use crate::module::{Function, Scalar, Tensor, Type};
use crate::verify::{counted, shapes};

/// One argument of a specialisation.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Argument {
    /// A tensor's shape, and its element type in memory if that is to be checked.
    Shape(Vec<i64>, Option<Scalar>),
    /// The value of an integer scalar, such as a dimension. The argument stays in the signature and is not read.
    Value(i64),
    /// The type that the module declares, which is static.
    Declared,
}

/// `8x128xf32` and `f32` are shapes, `8` is a value, and `_` stands for the declared type.
impl FromStr for Argument {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut rest = text.trim();
        if let Ok(value) = rest.parse() {
            return Ok(Self::Value(value));
        }
        let mut shape = Vec::new();
        while let Some((Ok(size), after)) = rest.split_once('x').map(|(size, after)| (size.parse::<u64>(), after)) {
            shape.push(size.min(i64::MAX as u64) as i64);
            rest = after;
        }
        match Scalar::from_name(rest) {
            Some(scalar) => Ok(Self::Shape(shape, Some(scalar))),
            None if text.trim() == "_" => Ok(Self::Declared),
            None => Err(format!("`{text}` is not a type such as `8x128xf32`, an integer, or `_`")),
        }
    }
}

/// Checks `arguments` against what `entry` declares.
pub fn bind(entry: Function<'_>, arguments: &[Argument]) -> Result<Vec<Fact>> {
    let (name, declared) = (entry.name(), entry.body().arguments());
    if declared.len() != arguments.len() {
        let expected = counted(declared.len(), "argument");
        return Err(entry.op.error(format!("`{name}` takes {expected}, but shapes are given for {}", arguments.len())));
    }
    let facts = declared.zip(arguments).enumerate().map(|(index, (value, argument))| {
        fact(value.ty(), argument)
            .map_err(|fault| entry.op.error(format!("argument {index} is {}, {fault}", value.ty())))
    });
    facts.collect()
}

fn fact(declared: &Type, argument: &Argument) -> Result<Fact, String> {
    match (argument, declared.as_tensor()) {
        (Argument::Declared, _) if declared.is_static() => Ok((declared.clone(), None)),
        (Argument::Declared, _) => Err("and needs a shape".into()),
        (&Argument::Value(value), Some(tensor))
            if tensor.rank() == 0 && shapes::is_integer(tensor) && wrap(value, tensor.element.storage()) == value =>
        {
            Ok((declared.clone(), Some([value].into())))
        }
        (Argument::Value(value), _) => Err(format!("which cannot be the integer {value}")),
        (Argument::Shape(shape, scalar), Some(tensor)) => {
            let other_element = scalar.filter(|&scalar| scalar != tensor.element.storage());
            let given = Tensor::new(&shape[..], other_element.map_or(tensor.element.clone(), Into::into)).into();
            if !shapes::compatible(declared, &given) {
                return Err(format!("which {given} does not match"));
            }
            Ok((merged(declared, &given).map_err(|fault| format!("and {fault}"))?, None))
        }
        (Argument::Shape(..), None) => Err("which has no shape".into()),
    }
}
