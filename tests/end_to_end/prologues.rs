//! Thin matmuls on `sm_90` whose blocks each run the norm before them.

use xlac_compiler::Listing;

use crate::gemms::check;
use crate::support::{GPU_TARGET, listing};

/// Rows less their greatest element and times a gain, as `%h`, and the products of that with two matrices of 4-bit weights.
/// The function gives those, and `also`.
fn normed_matmuls([rows, k]: [i64; 2], also: &str) -> String {
    let (x, y) = (format!("tensor<{rows}x{k}xbf16>"), format!("tensor<{rows}x512xbf16>"));
    let (bytes, half) = (format!("tensor<{}x512xui8>", k / 2), format!("tensor<{}x1x512xui8>", k / 2));
    let (both, levels) = (format!("tensor<{}x2x512xui8>", k / 2), format!("tensor<{k}x512xui8>"));
    let multiply = |name: &str| {
        format!(
            "%{name}0 = stablehlo.and %{name}, %mask : {bytes}
            %{name}1 = stablehlo.shift_right_logical %{name}, %shift : {bytes}
            %{name}2 = stablehlo.reshape %{name}0 : ({bytes}) -> {half}
            %{name}3 = stablehlo.reshape %{name}1 : ({bytes}) -> {half}
            %{name}4 = stablehlo.concatenate %{name}2, %{name}3, dim = 1 : ({half}, {half}) -> {both}
            %{name}5 = stablehlo.reshape %{name}4 : ({both}) -> {levels}
            %{name}6 = stablehlo.convert %{name}5 : ({levels}) -> tensor<{k}x512xbf16>
            %{name}7 = stablehlo.dot %h, %{name}6 : ({x}, tensor<{k}x512xbf16>) -> {y}"
        )
    };
    format!(
        "func.func @main(%x: {x}, %gain: tensor<{k}xbf16>, %v: {bytes}, %w: {bytes}) -> ({y}, {y}, {x}) {{
            %lowest = stablehlo.constant dense<0xFF80> : tensor<bf16>
            %most = stablehlo.reduce(%x init: %lowest) applies stablehlo.maximum across dimensions = [1]
                : ({x}, tensor<bf16>) -> tensor<{rows}xbf16>
            %mosts = stablehlo.broadcast_in_dim %most, dims = [0] : (tensor<{rows}xbf16>) -> {x}
            %gains = stablehlo.broadcast_in_dim %gain, dims = [1] : (tensor<{k}xbf16>) -> {x}
            %shifted = stablehlo.subtract %x, %mosts : {x}
            %h = stablehlo.multiply %shifted, %gains : {x}
            %mask = stablehlo.constant dense<15> : {bytes}
            %shift = stablehlo.constant dense<4> : {bytes}
            {}
            {}
            return %v7, %w7, {also} : {y}, {y}, {x}
        }}",
        multiply("v"),
        multiply("w")
    )
}

#[test]
fn blocks_norm_their_own_part_of_k() {
    for (sizes, cores) in [([1, 576], 132), ([3, 1088], 8)] {
        check(&normed_matmuls(sizes, "%x"), cores, &["with a prologue"]);
    }
}

#[test]
fn a_norm_that_others_read_is_stored() {
    assert!(!listing(&normed_matmuls([1, 576], "%h"), GPU_TARGET, Listing::Ir).contains("local"));
    assert!(listing(&normed_matmuls([1, 576], "%x"), GPU_TARGET, Listing::Ir).contains("local"));
}
