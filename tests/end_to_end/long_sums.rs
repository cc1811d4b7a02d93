//! Long sums of equal terms, whose rounding errors all have one sign, stay within 1e-5 on every back end.

use xlac_compiler::Listing;
use xlac_ir::Literal;
use xlac_ir::scalar::Scalar;

use crate::back_ends::{ASCEND, HIP};
use crate::support::{CPU, GPU, compile, execute, import, options_for};
use crate::support::{GPU_TARGET, agrees, listing};

/// Runs `body` on arguments that are full of 0.1, and compares the greatest element of each result with `expected`
/// times a power of that term.
#[track_caller]
fn check(signature: &str, body: &str, power: i32, expected: &[f64]) {
    let text = format!(
        "func.func @main{signature} {{
            %zero = stablehlo.constant dense<0.0> : tensor<f32>
            {body}
        }}"
    );
    let program = import(&text);
    let types = program.graph.types(program.graph.parameters());
    let term = Scalar::from_f64(types[0].dtype, 0.1);
    let arguments = types.into_iter().map(|ty| Literal::from_scalars(ty.clone(), (0..ty.elements()).map(|_| term)));
    let arguments: Vec<Literal> = arguments.collect();
    let compare = |what: &str, results: Vec<Literal>| {
        assert_eq!(results.len(), expected.len());
        for (result, expected) in results.iter().zip(expected) {
            let found = result.iter().map(|element| element.to_f64()).fold(0.0, f64::max);
            let error = found / (expected * term.to_f64().powi(power)) - 1.0;
            assert!(error.abs() < 1e-5, "{what}: {found} has a relative error of {error}");
        }
    };
    for device in [&*CPU, &*HIP, &*ASCEND].into_iter().chain(&*GPU) {
        let executable = compile(&text, &options_for(device));
        compare(&device.description().name, execute(&executable, device, &program, &arguments));
    }
}

fn sum(input: &str, dims: &str, from: &str, to: &str) -> String {
    format!(
        "stablehlo.reduce({input} init: %zero) applies stablehlo.add across dimensions = [{dims}]
            : (tensor<{from}xf32>, tensor<f32>) -> tensor<{to}xf32>"
    )
}

#[test]
fn rows_and_columns() {
    for (shape, dims, kept, terms) in
        [("2x1000003", "1", "2", 1_000_003), ("40001x3", "0", "3", 40_001), ("20001x70", "0", "70", 20_001)]
    {
        let body = format!("%y = {}\n return %y : tensor<{kept}xf32>", sum("%x", dims, shape, kept));
        check(&format!("(%x: tensor<{shape}xf32>) -> tensor<{kept}xf32>"), &body, 1, &[terms.into()]);
    }
}

#[test]
fn columns_beside_rows() {
    let (rows, columns) = (sum("%x", "1", "12001x40", "12001"), sum("%x", "0", "12001x40", "40"));
    let types = "tensor<12001xf32>, tensor<40xf32>";
    let body = format!("%rows = {rows}\n %columns = {columns}\n return %rows, %columns : {types}");
    check(&format!("(%x: tensor<12001x40xf32>) -> ({types})"), &body, 1, &[40.0, 12_001.0]);
}

#[test]
fn scans() {
    for (shape, window, padding) in [
        ("2x40003", "1, 40003", "[0, 0], [40002, 0]"),
        ("2x40003", "1, 40003", "[0, 0], [0, 40002]"),
        ("40003x8", "40003, 1", "[40002, 0], [0, 0]"),
    ] {
        let body = format!(
            r#"%y = "stablehlo.reduce_window"(%x, %zero) ({{
            ^bb0(%a: tensor<f32>, %b: tensor<f32>):
                %c = stablehlo.add %a, %b : tensor<f32>
                stablehlo.return %c : tensor<f32>
            }}) {{window_dimensions = array<i64: {window}>, padding = dense<[{padding}]> : tensor<2x2xi64>}}
                : (tensor<{shape}xf32>, tensor<f32>) -> tensor<{shape}xf32>
            return %y : tensor<{shape}xf32>"#
        );
        check(&format!("(%x: tensor<{shape}xf32>) -> tensor<{shape}xf32>"), &body, 1, &[40_003.0]);
    }
}

#[test]
fn matmuls() {
    for (m, n, k, dtype) in [(8, 8, 4501, "f32"), (20, 40, 1501, "f32"), (16, 16, 4501, "f16"), (1, 24, 9001, "f32")] {
        let [x, y, z] = [format!("{k}x{m}x{dtype}"), format!("{k}x{n}x{dtype}"), format!("{m}x{n}xf32")];
        let body = format!(
            "%z = stablehlo.dot_general %x, %y, contracting_dims = [0] x [0] : (tensor<{x}>, tensor<{y}>) -> tensor<{z}>
            return %z : tensor<{z}>"
        );
        check(&format!("(%x: tensor<{x}>, %y: tensor<{y}>) -> tensor<{z}>"), &body, 2, &[k.into()]);
    }
}

#[test]
fn a_library_gemm_is_split_along_k_in_either_layout() {
    let text = "func.func @main(%x: tensor<2x1103x8xf32>, %y: tensor<2x6x1103xf32>) -> tensor<2x8x6xf32> {
        %z = stablehlo.dot_general %x, %y, batching_dims = [0] x [0], contracting_dims = [1] x [2],
            precision = [HIGHEST, HIGHEST] : (tensor<2x1103x8xf32>, tensor<2x6x1103xf32>) -> tensor<2x8x6xf32>
        return %z : tensor<2x8x6xf32>
    }";
    assert_eq!(listing(text, GPU_TARGET, Listing::Ir).matches("library dot").count(), 2);
    agrees(text);
}
