//! The rule of each op.

use super::shapes::declared;
use super::{Inferred, collectives, control, elementwise, indexing, linear, movement, structure, windows};
use crate::module::Op;

pub struct Rule {
    /// How many there are, when that is fixed.
    pub operands: Option<usize>,
    pub regions: Option<usize>,
    pub infer: fn(Op<'_>) -> Inferred,
}

const ANY: Option<usize> = None;

#[rustfmt::skip]
pub fn rule_of(name: &str) -> Option<Rule> {
    let rule = |operands: Option<usize>, regions, infer| Some(Rule { operands, regions: Some(regions), infer });
    let fixed = |operands, infer| rule(Some(operands), 0, infer);
    if let Some((operands, _)) = elementwise::signature(name) {
        return fixed(operands, elementwise::uniform);
    }
    match name.split_once('.')? {
        ("stablehlo", name) => match name {
            "bitcast_convert" => fixed(1, elementwise::bitcast),
            "clamp" => fixed(3, elementwise::clamp),
            "constant" => fixed(0, elementwise::constant),
            "convert" | "uniform_quantize" | "uniform_dequantize" => fixed(1, elementwise::convert),
            "select" => fixed(3, elementwise::select),

            "broadcast" => fixed(1, movement::broadcast),
            "broadcast_in_dim" => fixed(1, movement::broadcast_in_dim),
            "concatenate" => rule(ANY, 0, movement::concatenate),
            "dynamic_broadcast_in_dim" => fixed(2, movement::broadcast_in_dim),
            "dynamic_iota" => fixed(1, movement::iota),
            "dynamic_pad" => fixed(5, movement::pad),
            "dynamic_reshape" => fixed(2, movement::reshape),
            "get_dimension_size" => fixed(1, movement::get_dimension_size),
            "iota" => fixed(0, movement::iota),
            "pad" => fixed(2, movement::pad),
            "real_dynamic_slice" => fixed(4, movement::real_dynamic_slice),
            "reshape" => fixed(1, movement::reshape),
            "reverse" => fixed(1, movement::reverse),
            "set_dimension_size" => fixed(2, movement::set_dimension_size),
            "slice" => fixed(1, movement::slice),
            "transpose" => fixed(1, movement::transpose),

            "dynamic_gather" => fixed(3, indexing::gather),
            "dynamic_slice" => rule(ANY, 0, indexing::dynamic_slice),
            "dynamic_update_slice" => rule(ANY, 0, indexing::dynamic_update_slice),
            "gather" => fixed(2, indexing::gather),
            "scatter" => rule(ANY, 1, indexing::scatter),
            "sort" => rule(ANY, 1, indexing::sort),
            "torch_index_select" => fixed(2, indexing::torch_index_select),

            "convolution" => fixed(2, windows::convolution),
            "dynamic_conv" => fixed(3, windows::convolution),
            "reduce" => rule(ANY, 1, windows::reduce),
            "reduce_window" => rule(ANY, 1, windows::reduce_window),
            "select_and_scatter" => rule(Some(3), 2, windows::select_and_scatter),

            "batch_norm_grad" | "batch_norm_inference" => fixed(5, linear::batch_norm),
            "batch_norm_training" => fixed(3, linear::batch_norm),
            "cholesky" => fixed(1, linear::cholesky),
            "dot" => fixed(2, linear::dot),
            "dot_general" => fixed(2, linear::dot_general),
            "einsum" => fixed(2, linear::einsum),
            "fft" => fixed(1, linear::fft),
            "rng" => fixed(3, linear::rng),
            "rng_bit_generator" => fixed(1, linear::rng_bit_generator),
            "triangular_solve" => fixed(2, linear::triangular_solve),
            "unary_einsum" => fixed(1, linear::einsum),

            "after_all" => rule(ANY, 0, control::after_all),
            "case" => Some(Rule { operands: Some(1), regions: ANY, infer: control::branches }),
            "composite" => Some(Rule { operands: ANY, regions: ANY, infer: control::composite }),
            "create_token" => fixed(0, control::after_all),
            "custom_call" => rule(ANY, 0, control::custom_call),
            "get_tuple_element" => fixed(1, control::get_tuple_element),
            "if" => rule(Some(1), 2, control::branches),
            "map" => rule(ANY, 1, control::map),
            "optimization_barrier" => rule(ANY, 0, control::identity),
            "return" => rule(ANY, 0, control::nothing),
            "tuple" => rule(ANY, 0, control::tuple),
            "while" => rule(ANY, 2, control::while_loop),

            "all_gather" => rule(ANY, 0, collectives::all_gather),
            "all_reduce" | "collective_reduce" => rule(ANY, 1, collectives::all_reduce),
            "all_to_all" => rule(ANY, 0, collectives::all_to_all),
            "async_done" => fixed(1, collectives::async_done),
            "async_start" => rule(ANY, 1, declared),
            "collective_broadcast" => rule(ANY, 0, collectives::broadcast),
            "collective_permute" => fixed(1, collectives::permute),
            "cross-replica-sum" => fixed(1, control::identity),
            "infeed" | "recv" => fixed(1, collectives::receive),
            "outfeed" | "send" => rule(ANY, 0, collectives::send),
            "partition_id" | "replica_id" => fixed(0, collectives::process_id),
            "reduce_scatter" => rule(Some(1), 1, collectives::reduce_scatter),
            _ => None,
        },

        ("func", "call") => rule(ANY, 0, control::call),
        ("func", "func") => rule(Some(0), 1, structure::function),
        ("func" | "sdy", "return") => rule(ANY, 0, control::nothing),

        ("chlo", "broadcast_select") => fixed(3, elementwise::broadcasting),
        ("chlo", name) if name.starts_with("broadcast_") => fixed(2, elementwise::broadcasting),
        ("chlo", "constant_like") => fixed(1, elementwise::convert),
        ("chlo", "ragged_dot") => fixed(3, declared),
        ("chlo", "scan") => rule(ANY, 1, declared),
        ("chlo", "top_k") => fixed(1, indexing::top_k),
        ("chlo" | "sdy", "constant") => fixed(0, elementwise::constant),

        ("check", "expect_eq_const" | "expect_almost_eq_const") => fixed(1, control::expectation),
        ("check", "expect_eq" | "expect_almost_eq" | "expect_close") => fixed(2, control::expectation),

        ("sdy", "manual_computation" | "named_computation") => rule(ANY, 1, declared),
        ("sdy", "propagation_barrier" | "reshard" | "sharding_constraint") => fixed(1, control::identity),
        _ => None,
    }
}
