//! What a caller says of the entry function's arguments.

use std::str::FromStr;

use xlac_runtime::cli::find_name;

use super::evaluate::wrap;
use super::ranges::Variable;
use super::{Fact, Result, merged};
use crate::diagnostics::Diagnostic;
use crate::import::argument_names;
use crate::module::{DYNAMIC, Function, Scalar, Tensor, Type};
use crate::verify::{counted, shapes};

/// One argument of a specialisation.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Argument {
    /// A tensor's shape, and its element type in memory if that is to be checked.
    Shape(Vec<i64>, Option<Scalar>),
    /// The same with the least and the greatest size of each dimension. For an integer scalar, the range of its value.
    Ranges(Vec<(i64, i64)>, Option<Scalar>),
    /// The value of an integer scalar, such as a dimension. The argument stays in the signature and is not read.
    /// For a vector, its length.
    Value(i64),
    /// The type that the module declares. A dynamic size in it has its bound, or equals a size that is given.
    Declared,
    /// In a list of these, the arguments that are left out are `Declared`.
    Named(String, Box<Argument>),
}

/// `8x128xf32`, `8x128` and `f32` are shapes, `1..8x128` has a range, `8` is a value, and `_` stands for the declared
/// type. Any of them may follow `name=`.
impl FromStr for Argument {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Some((name, argument)) = text.rsplit_once('=') {
            return Ok(Self::Named(name.trim().into(), Box::new(argument.parse()?)));
        }
        let mut rest = text.trim();
        if rest == "_" {
            return Ok(Self::Declared);
        } else if let Ok(value) = rest.parse() {
            return Ok(Self::Value(value));
        }
        let malformed = || format!("`{text}` is not a type such as `8x128xf32` or `1..8x128`, an integer, or `_`");
        let (mut ranges, mut scalar) = (Vec::new(), Scalar::from_name(rest));
        while scalar.is_none() {
            let (range, after) = rest.split_once('x').map_or((rest, None), |(range, after)| (range, Some(after)));
            let size =
                |text: &str| text.parse::<u64>().map(|size| size.min(i64::MAX as u64) as i64).map_err(|_| malformed());
            let (least, greatest) = range.split_once("..").unwrap_or((range, range));
            ranges.push((size(least)?, size(greatest)?));
            if size(least)? > size(greatest)? {
                return Err(format!("the range `{range}` is empty"));
            }
            let Some(after) = after else { break };
            (rest, scalar) = (after, Scalar::from_name(after));
        }
        Ok(match text.contains("..") {
            true => Self::Ranges(ranges, scalar),
            false => Self::Shape(ranges.into_iter().map(|range| range.0).collect(), scalar),
        })
    }
}

impl Argument {
    pub fn is_named(&self) -> bool {
        matches!(self, Self::Named(..))
    }

    /// Without its name.
    pub fn unnamed(&self) -> &Self {
        if let Self::Named(_, argument) = self { argument.unnamed() } else { self }
    }
}

/// An error about one of the entry function's arguments.
pub fn fault(entry: Function<'_>, index: usize, fault: &str) -> Diagnostic {
    let (name, ty) = (&argument_names(entry)[index], entry.body().arguments().nth(index).map(|value| value.ty()));
    let called = if name.is_empty() { String::new() } else { format!(" (`{name}`)") };
    entry.op.error(format!("argument {index}{called} is {}, {fault}", ty.unwrap_or(&Type::Token)))
}

/// One for each argument, in order.
fn by_position<'a>(entry: Function<'_>, arguments: &'a [Argument]) -> Result<Vec<&'a Argument>> {
    let names = argument_names(entry);
    if !arguments.iter().all(Argument::is_named) {
        if arguments.iter().any(Argument::is_named) {
            return Err(Diagnostic::new("in one --shapes, either every entry has a name or none has"));
        } else if names.len() != arguments.len() {
            let (name, expected) = (entry.name(), counted(names.len(), "argument"));
            return Err(entry
                .op
                .error(format!("`{name}` takes {expected}, but shapes are given for {}", arguments.len())));
        }
        return Ok(arguments.iter().collect());
    }
    let mut ordered = vec![None; names.len()];
    for argument in arguments {
        let Argument::Named(name, _) = argument else { continue };
        let position = find_name("argument", &names, name).map_err(|error| Diagnostic::new(error.message))?;
        if ordered[position].replace(argument.unnamed()).is_some() {
            return Err(fault(entry, position, "and one --shapes gives it twice"));
        }
    }
    Ok(ordered.into_iter().map(|argument| argument.unwrap_or(&Argument::Declared)).collect())
}

/// Checks `arguments` against what `entry` declares. Gives their types at their bounds, and the sizes that are open.
pub fn bind(entry: Function<'_>, arguments: &[Argument]) -> Result<(Vec<Fact>, Vec<Variable>)> {
    let arguments = by_position(entry, arguments)?;
    let largest = |argument: &&Argument| match argument {
        Argument::Shape(shape, _) => shape.iter().copied().max(),
        Argument::Ranges(ranges, _) => ranges.iter().map(|range| range.1).max(),
        Argument::Value(value) => Some(*value),
        _ => None,
    };
    let largest = arguments.iter().filter_map(largest).max().unwrap_or(0).max(1);
    let (mut facts, mut variables) = (Vec::new(), Vec::new());
    for (index, (value, argument)) in entry.body().arguments().zip(arguments).enumerate() {
        let mut open =
            |axis, (min, max), is_given| variables.push(Variable { min, max, sources: vec![(index, axis)], is_given });
        facts.push(fact(value.ty(), argument, largest, &mut open).map_err(|why| fault(entry, index, &why))?);
    }
    Ok((facts, variables))
}

/// `open` is told of each axis that has a range, and whether the range was given. If not, it ends at `largest`.
fn fact(
    declared: &Type,
    argument: &Argument,
    largest: i64,
    open: &mut dyn FnMut(Option<usize>, (i64, i64), bool),
) -> Result<Fact, String> {
    let tensor = match (argument, declared.as_tensor()) {
        (Argument::Declared, _) if declared.is_static() => return Ok((declared.clone(), None)),
        (_, Some(tensor)) => tensor,
        (Argument::Declared, None) => return Err("and needs a shape".into()),
        (Argument::Value(value), None) => return Err(format!("which cannot be the integer {value}")),
        (_, None) => return Err("which has no shape".into()),
    };
    let holds =
        |value| tensor.rank() == 0 && shapes::is_integer(tensor) && wrap(value, tensor.element.storage()) == value;
    let (ranges, scalar) = match *argument {
        Argument::Value(value) if holds(value) => return Ok((declared.clone(), Some([value].into()))),
        Argument::Value(length @ 0..) if tensor.rank() == 1 => (vec![(length, length)], None),
        Argument::Value(value) => return Err(format!("which cannot be the integer {value}")),
        Argument::Ranges(ref ranges, None) if matches!(ranges[..], [(_, greatest)] if holds(greatest)) => {
            open(None, ranges[0], true);
            return Ok((declared.clone(), None));
        }
        Argument::Ranges(ref ranges, scalar) => (ranges.clone(), scalar),
        Argument::Shape(ref shape, scalar) => (shape.iter().map(|&size| (size, size)).collect(), scalar),
        Argument::Declared | Argument::Named(..) => {
            let mut shape = tensor.shape.clone();
            for (axis, size) in shape.iter_mut().enumerate().filter(|(_, size)| **size == DYNAMIC) {
                let bound = tensor.bounds.get(axis).copied().filter(|&bound| bound != DYNAMIC);
                *size = bound.unwrap_or(largest);
                open(Some(axis), (0, *size), bound.is_some());
            }
            return Ok((
                Tensor::new(shape, tensor.element.clone()).checked().map_err(|why| format!("and {why}"))?,
                None,
            ));
        }
    };
    let other_element = scalar.filter(|&scalar| scalar != tensor.element.storage());
    let element = other_element.map_or(tensor.element.clone(), Into::into);
    let [least, greatest] = [|range: &(i64, i64)| range.0, |range: &(i64, i64)| range.1]
        .map(|end| Type::from(Tensor::new(Vec::from_iter(ranges.iter().map(end)), element.clone())));
    if let Some(given) = [&greatest, &least].into_iter().find(|given| !shapes::compatible(declared, given)) {
        return Err(format!("which {given} does not match"));
    }
    ranges
        .iter()
        .enumerate()
        .filter(|(_, range)| range.0 < range.1)
        .for_each(|(axis, &range)| open(Some(axis), range, true));
    Ok((merged(declared, &greatest).map_err(|fault| format!("and {fault}"))?, None))
}
