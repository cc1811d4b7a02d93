//! The constraints of StableHLO's specification. What passes here has the counts, shapes and attributes it should.
//!
//! Each op has one rule, which checks its operands and attributes and infers the types of its results.

/// Fails with an error at `op` unless the condition holds.
macro_rules! require {
    ($op:expr, $holds:expr, $($message:tt)*) => {
        let holds: bool = $holds;
        if !holds {
            return Err($op.error(format_args!($($message)*)));
        }
    };
}

mod collectives;
mod control;
mod elementwise;
mod indexing;
mod linear;
mod movement;
mod rules;
pub(super) mod shapes;
mod structure;
mod windows;

use self::shapes::compatible;
use super::limits;
use super::module::{Module, Op, Type, Values, commas};
use crate::diagnostics::{Diagnostic, Diagnostics};

type Result<T> = std::result::Result<T, Diagnostic>;

/// The types of an op's results, with the sizes that its operands do not decide left dynamic.
type Inferred = Result<Vec<Type>>;

pub fn verify(module: &Module) -> std::result::Result<(), Diagnostics> {
    let faults = module.all_ops().filter_map(|op| structure::check_regions(op).and_then(|()| infer(op)).err());
    let mut errors: Vec<_> = structure::check_top_level(module).chain(faults).take(limits::ERRORS).collect();
    if errors.is_empty() {
        errors.extend(structure::check_calls(module).err());
    }
    errors.sort_by_key(|error| error.location.span.as_ref().map(|span| span.start));
    Diagnostics(errors).into_result()
}

/// Checks `op`, and infers its results' types. An op that has no rule keeps those that it declares.
pub fn infer(op: Op<'_>) -> Inferred {
    let Some(rule) = rules::rule_of(op.name()) else { return shapes::declared(op) };
    let check = || {
        let counts = [("operand", rule.operands, op.operands().len()), ("region", rule.regions, op.regions().len())];
        for (noun, expected, found) in counts {
            let expected = expected.unwrap_or(found);
            require!(op, found == expected, "takes {}, not {found}", counted(expected, noun));
        }
        let inferred = (rule.infer)(op)?;
        let declared = op.results().len();
        require!(op, inferred.len() == declared, "gives {}, not {declared}", counted(inferred.len(), "result"));
        for (inferred, result) in inferred.iter().zip(op.results()) {
            require!(op, compatible(inferred, result.ty()), "gives {inferred}, not {}", result.ty());
        }
        Ok(inferred)
    };
    check().map_err(|error: Diagnostic| match op.name() {
        "func.func" => error,
        _ => error.with_note(format!("its type is ({}) -> ({})", listed(op.operands()), listed(op.results()))),
    })
}

/// Whether the operands of the op `name` all have one type, and it works on each element alone.
pub(super) fn is_elementwise(name: &str) -> bool {
    elementwise::signature(name).is_some()
}

/// "1 result", "2 results".
pub(super) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn listed<'m>(values: impl Values<'m>) -> String {
    commas(values.map(|value| value.ty()))
}
