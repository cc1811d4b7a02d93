//! From a VHLO op of any version to today's StableHLO.
//!
//! Later versions of an op only add attributes, whose absence means the default. VHLO also flattens structs, and
//! spells lists as tensors and symbols as strings.

use std::sync::Arc;

use super::attributes::as_list;
use crate::module::{Attr, Type};

type Entries = Vec<(Arc<str>, Attr)>;

/// Ops, the struct attribute that they have, and its fields.
const STRUCTS: &[(&[&str], &str, &str)] = &[
    (
        &["convolution", "dynamic_conv"],
        "dimension_numbers",
        "input_batch_dimension input_feature_dimension input_spatial_dimensions kernel_input_feature_dimension \
         kernel_output_feature_dimension kernel_spatial_dimensions output_batch_dimension output_feature_dimension \
         output_spatial_dimensions",
    ),
    (
        &["dot_general"],
        "dot_dimension_numbers",
        "lhs_batching_dimensions rhs_batching_dimensions lhs_contracting_dimensions rhs_contracting_dimensions",
    ),
    (
        &["dot_general"],
        "algorithm",
        "lhs_precision_type rhs_precision_type accumulation_type lhs_component_count rhs_component_count \
         num_primitive_operations allow_imprecise_accumulation",
    ),
    (
        &["gather", "dynamic_gather"],
        "dimension_numbers",
        "offset_dims collapsed_slice_dims operand_batching_dims start_indices_batching_dims start_index_map \
         index_vector_dim",
    ),
    (
        &["scatter"],
        "scatter_dimension_numbers",
        "update_window_dims inserted_window_dims input_batching_dims scatter_indices_batching_dims \
         scatter_dims_to_operand_dims index_vector_dim",
    ),
];

/// `add` for `add_v1`.
pub fn unversioned(name: &str) -> &str {
    name.rsplit_once("_v").map_or(name, |(base, _)| base)
}

/// Rewrites the attributes of the op `op`. `own` names those that its definition has.
pub fn upgrade(op: &str, own: &str, attributes: Entries) -> Entries {
    let mut upgraded = Entries::with_capacity(attributes.len());
    for (name, value) in attributes {
        if !own.split(' ').any(|own| own == &*name) {
            upgraded.push((name, value));
        } else if !is_unset(op, &name, &value) {
            let value = respell(&name, value);
            upgraded.push((name, value));
        }
    }
    for (_, name, fields) in STRUCTS.iter().filter(|row| row.0.contains(&op)) {
        let values: Entries =
            upgraded.extract_if(.., |(name, _)| fields.split(' ').any(|field| field == &**name)).collect();
        if !values.is_empty() {
            upgraded.push(((*name).into(), Attr::Dict(values.into_iter().collect())));
        }
    }
    let mut take = |wanted: &str| upgraded.extract_if(.., |(name, _)| &**name == wanted).next().map(|entry| entry.1);
    if let Some(handle) = take("channel_id") {
        let kind = take("channel_type").unwrap_or(Attr::Int(0));
        upgraded.push(("channel_handle".into(), Attr::from_fields([("handle", handle), ("type", kind)])));
    }
    upgraded
}

/// Whether `value` is how VHLO, in which no attribute is optional, says that the attribute is absent.
fn is_unset(op: &str, name: &str, value: &Attr) -> bool {
    let is_default = |value: &Attr| value.as_str() == Some("DEFAULT");
    match (name, value) {
        ("channel_id", Attr::Int(0)) => !matches!(op, "send" | "recv"),
        ("compare_type", Attr::Str(kind)) => &**kind == "NOTYPE",
        ("padding", _) => op == "dynamic_conv",
        ("precision_config", Attr::Array(precisions)) => precisions.iter().all(is_default),
        ("result_accuracy", Attr::Dict(accuracy)) => accuracy.get("mode").is_some_and(is_default),
        ("sym_visibility", Attr::Str(visibility)) => visibility.is_empty(),
        (_, Attr::Array(items)) => items.is_empty(),
        (_, Attr::Type(Type::Other(name))) => &**name == "none",
        _ => false,
    }
}

fn respell(name: &str, value: Attr) -> Attr {
    match (name, value) {
        ("callee" | "decomposition", Attr::Str(symbol)) => Attr::Symbol(symbol),
        ("called_computations", Attr::Array(items)) => {
            Attr::Array(items.iter().map(|item| respell("callee", item.clone())).collect())
        }
        ("value", constant) => constant,
        (_, Attr::Dense(dense)) => as_list(&dense).unwrap_or(Attr::Dense(dense)),
        (_, other) => other,
    }
}
