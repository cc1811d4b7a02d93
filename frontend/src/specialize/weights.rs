//! Binds arguments to arrays at compile time.

use xlac_runtime::cli::Inputs;
use xlac_runtime::format::{ElementType, Shape};
use xlac_runtime::tensor_file::NamedArray;

use super::argument::fault;
use crate::diagnostics::{Diagnostic, Diagnostics};
use crate::import::argument_names;
use crate::module::{Dense, Function, Module, Tensor};
use crate::verify::shapes::compatible;
use crate::{limits, specialize};

/// Makes a constant of each argument that has the name of an array in `weights`.
///
/// An argument that is left over is an input, unless its name starts as those of bound ones do: `params['b']` beside
/// `params['w']` is a missing weight.
pub fn bind_weights(mut module: Module, weights: &Inputs) -> Result<Module, Diagnostics> {
    let entry = module.entry()?;
    let names = argument_names(entry);
    let arrays = weights.bind_by_name(&Vec::from_iter(names.iter().map(String::as_str)));
    let arrays = arrays.map_err(|error| Diagnostic::new(error.message))?;
    let (mut constants, mut errors) = (Vec::new(), Vec::new());
    for (index, array) in arrays.iter().enumerate() {
        let is_sibling = |other: usize| arrays[other].is_some() && root(&names[other]) == root(&names[index]);
        match array.map(|array| constant(entry, index, array)) {
            Some(Ok(constant)) => constants.push((index, constant)),
            Some(Err(error)) => errors.push(error),
            None if root(&names[index]).is_some() && (0..names.len()).any(is_sibling) => {
                errors.push(fault(entry, index, "and --weights has no array of that name"));
            }
            None => {}
        }
    }
    for (path, own) in weights.files() {
        if !own.iter().any(|array| arrays.iter().flatten().any(|&bound| std::ptr::eq(bound, array))) {
            let error = Diagnostic::new(format!("no array in {} has the name of an argument", path.display()));
            let examples = own.first().zip(names.iter().rfind(|name| !name.is_empty()));
            errors.push(error.with_note(match examples {
                Some((array, name)) => {
                    format!("the file has names such as `{}`, and the module such as `{name}`", array.name)
                }
                None => "JAX writes the names of arguments into exports, and with `as_text(debug_info=True)`".into(),
            }));
        }
    }
    errors.truncate(limits::ERRORS);
    Diagnostics(errors).into_result()?;
    let function = entry.op.id;
    module.fix_arguments(function, constants);
    specialize::refine(module)
}

/// The Python argument that a name is a leaf of. Those of `*args` and `**kwargs` count one by one.
fn root(name: &str) -> Option<&str> {
    let skipped = if name.starts_with("args[") || name.starts_with("kwargs[") { name.find(']')? } else { 0 };
    Some(&name[..skipped + name[skipped..].find(['.', '/', '['])?])
}

fn constant(entry: Function, index: usize, array: &NamedArray) -> Result<Dense, Diagnostic> {
    let declared = entry.body().arguments().nth(index).map(|argument| argument.ty());
    let given = declared.and_then(|declared| {
        let element = declared.as_tensor()?.element.clone();
        let expected = Shape::new(ElementType::from_name(element.storage().name())?, &array.shape.dims[..]);
        let given = Tensor::new(&array.shape.dims[..], element).checked().ok()?;
        (array.shape_for(&expected) == expected && compatible(declared, &given)).then_some(given)
    });
    let given =
        given.ok_or_else(|| fault(entry, index, &format!("but the weight `{}` is {}", array.name, array.shape)))?;
    Dense::new(&given, array.data.clone()).map_err(|why| fault(entry, index, &why))
}
