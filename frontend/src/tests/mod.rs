//! Tests of everything before the importer.

mod bad_input;
mod conformance;
mod mutation;
mod reading;
mod specialization;

use super::Argument;
use super::module::{Attr, Attributes, DYNAMIC, Dict, Module, Op};
use crate::diagnostics::Diagnostics;

const LAYERS: (&[u8], &str) = (include_bytes!("fixtures/layers.bc"), include_str!("fixtures/layers.mlir"));
const SHARDED: (&[u8], &str) = (include_bytes!("fixtures/sharded.bc"), include_str!("fixtures/sharded.mlir"));
const POLYMORPHIC: &[u8] = include_bytes!("fixtures/polymorphic.export");

fn read(text: &str) -> Module {
    super::read("test.mlir", text.to_owned()).unwrap()
}

/// The first error's message.
fn refusal(bytes: impl AsRef<[u8]>) -> String {
    super::read("test.mlir", bytes.as_ref().to_vec()).expect_err("the input is bad").0.remove(0).message
}

/// Takes every unknown size, and every integer scalar argument, to be `size`.
fn specialize_to(module: &Module, size: i64) -> Result<Module, Diagnostics> {
    let sized = |shape: &[i64]| shape.iter().map(|&known| if known == DYNAMIC { size } else { known }).collect();
    let arguments = module.entry()?.body().arguments().map(|argument| match argument.ty().as_tensor() {
        Some(tensor) if tensor.rank() == 0 && tensor.element.storage().is_integer() => Argument::Value(size),
        Some(tensor) => Argument::Shape(sized(&tensor.shape), None),
        None => Argument::Declared,
    });
    super::specialize(module, &arguments.collect::<Vec<_>>())
}

fn find<'m>(module: &'m Module, name: &str) -> Op<'m> {
    module.all_ops().find(|op| op.name() == name).unwrap_or_else(|| panic!("no `{name}`"))
}

/// Asserts that two modules have the same ops, operands, types and attributes, defaults aside.
fn assert_same(a: &Module, b: &Module) {
    assert_eq!(a.all_ops().len(), b.all_ops().len(), "{:?}", a.source);
    for (a, b) in a.all_ops().zip(b.all_ops()) {
        let values = |op: Op| {
            let arguments = op.regions().flat_map(|region| region.arguments());
            op.operands()
                .chain(arguments)
                .chain(op.results())
                .map(|value| (value.id, value.ty().clone()))
                .collect::<Vec<_>>()
        };
        // Bytecode has one `return`, and the text may use either in a function.
        let name = |op: Op| op.name().replace("func.return", "stablehlo.return");
        let same = name(a) == name(b) && values(a) == values(b) && same_entries(a.attributes(), b.attributes());
        assert!(same, "{}\n{:?}\n{:?}", b.error("differs from the bytecode"), a.attributes(), b.attributes());
    }
}

fn same_entries(a: &Dict, b: &Dict) -> bool {
    let covers = |a: &Dict, b: &Dict| {
        a.iter()
            .all(|(name, value)| b.get(name).map_or_else(|| is_default(name, value), |other| same_attr(value, other)))
    };
    covers(a, b) && covers(b, a)
}

fn same_attr(a: &Attr, b: &Attr) -> bool {
    match (a, b) {
        (Attr::Dict(a), Attr::Dict(b)) => same_entries(a, b),
        (Attr::Array(a), Attr::Array(b)) => a.len() == b.len() && a.iter().zip(b.iter()).all(|(a, b)| same_attr(a, b)),
        (Attr::Array(_), Attr::Dense(_)) | (Attr::Dense(_), Attr::Array(_)) => a.as_ints() == b.as_ints(),
        (Attr::Unit, other) | (other, Attr::Unit) => other.as_bool() == Some(true),
        (Attr::Symbol(_), _) | (_, Attr::Symbol(_)) => a.as_str() == b.as_str(),
        _ => a == b,
    }
}

fn is_default(name: &str, value: &Attr) -> bool {
    let all = |default: i64| value.as_ints().is_some_and(|values| values.iter().all(|&value| value == default));
    match (name, value) {
        ("api_version", Attr::Int(1)) | ("dimension", Attr::Int(-1)) => true,
        ("window_strides" | "lhs_dilation" | "rhs_dilation" | "base_dilations" | "window_dilations", _) => all(1),
        ("padding" | "window_reversal", _) => all(0),
        (_, Attr::Str(text)) => matches!(&**text, "" | "DEFAULT" | "NOTYPE"),
        (_, Attr::Array(items)) => items.iter().all(|item| item.as_int().is_none() && is_default(name, item)),
        (_, Attr::Dict(dict)) => dict.iter().all(|(name, value)| is_default(name, value)),
        (_, Attr::Dense(dense)) => dense.data.is_empty(),
        _ => value.as_float() == Some(0.0) || *value == Attr::Bool(false),
    }
}
