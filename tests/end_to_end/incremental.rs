//! What a second compilation does again, as salsa's event log tells it.

use xlac_compiler::{Compiler, Listing, Machine, Options};
use xlac_ir::commas;
use xlac_runtime::{Buffer, ExecuteOptions};

use crate::support::{CPU, source};

/// Layers that each normalise their rows and apply an activation, with a transpose to keep them apart.
fn model(activations: &[&str], weight: f32) -> String {
    let (matrix, row) = ("tensor<32x32xf32>", "tensor<32xf32>");
    let mut body = String::from("%zero = stablehlo.constant dense<0.0> : tensor<f32>\n");
    let weights: Vec<_> = (0..32).map(|place| format!("{:?}", weight + place as f32)).collect();
    body += &format!("%w = stablehlo.constant dense<[{}]> : {row}\n", weights.join(", "));
    for (layer, activation) in activations.iter().enumerate() {
        body += &format!(
            "%t{layer} = stablehlo.transpose %x{layer}, dims = [1, 0] : ({matrix}) -> {matrix}
            %s{layer} = stablehlo.reduce(%t{layer} init: %zero) applies stablehlo.add across dimensions = [1] : ({matrix}, tensor<f32>) -> {row}
            %m{layer} = stablehlo.multiply %s{layer}, %w : {row}
            %a{layer} = stablehlo.{activation} %m{layer} : {row}
            %b{layer} = stablehlo.broadcast_in_dim %a{layer}, dims = [1] : ({row}) -> {matrix}
            %x{} = stablehlo.dot %b{layer}, %x{layer} : ({matrix}, {matrix}) -> {matrix}\n",
            layer + 1
        );
    }
    format!("func.func @main(%x0: {matrix}) -> {matrix} {{\n{body}return %x{} : {matrix}\n}}", activations.len())
}

/// How many kernels `compiler` generates for `text`, and the executable's bytes.
fn generate(compiler: &Compiler, text: &str) -> (usize, Vec<u8>) {
    let before = compiler.times_run("generate_code");
    let compiled = compiler.compile("model.mlir", source(text), &Options::new(Machine::host_cpu())).unwrap();
    (compiler.times_run("generate_code") - before, compiled.executable.serialize())
}

#[test]
fn a_second_compile_runs_no_query() {
    let (compiler, text) = (Compiler::new(None), model(&["tanh"; 2], 1.0));
    let first = generate(&compiler, &text);
    assert!(first.0 > 0);
    assert_eq!(generate(&compiler, &text), (0, first.1));
    assert_eq!(["import", "run_passes"].map(|query| compiler.times_run(query)), [1, 1]);
}

/// Adds 300 weights that count up from `first`, in a callee, and doubles the sum.
fn weighted(first: i32, label: &str) -> String {
    let weights = commas(first..first + 300);
    format!(
        "module @{label} {{ func.func @main(%{label}: tensor<300xi32>) -> tensor<300xi32> {{
          %0 = call @add(%{label}) : (tensor<300xi32>) -> tensor<300xi32> loc(\"{label}.py\":1:1)
          %1 = stablehlo.add %0, %0 : tensor<300xi32>
          return %1 : tensor<300xi32>
        }}
        func.func private @add(%x: tensor<300xi32>) -> tensor<300xi32> {{
          %w = stablehlo.constant dense<[{weights}]> : tensor<300xi32>
          %0 = stablehlo.add %x, %w : tensor<300xi32>
          return %0 : tensor<300xi32>
        }} }}"
    )
}

#[test]
fn new_names_locations_and_weights_run_no_pass() {
    let compiler = Compiler::new(None);
    generate(&compiler, &weighted(0, "first"));
    let changes = [format!("\n\n// moved\n{}", weighted(0, "first")), weighted(0, "second"), weighted(7, "second")];
    for changed in &changes {
        // The executable has the new names and weights all the same.
        assert_eq!(generate(&compiler, changed), (0, generate(&Compiler::new(None), changed).1));
    }
    assert_eq!(["import", "skeletons", "plans", "run_passes"].map(|query| compiler.times_run(query)), [4, 4, 1, 1]);

    let compiled = compiler.compile("model.mlir", source(&changes[2]), &Options::new(Machine::host_cpu())).unwrap();
    let signature = &compiled.executable.main().signature;
    let zeros = Buffer::from_bytes(&CPU, signature.parameters[0].clone(), &[0; 1200]).unwrap();
    let execution = compiled.executable.load(&CPU).unwrap().execute(&[&zeros], &ExecuteOptions::default()).unwrap();
    assert_eq!(
        execution.outputs[0].to_vec().unwrap(),
        Vec::from_iter((7..307).flat_map(|w: i32| (2 * w).to_le_bytes()))
    );
    assert_eq!(signature.parameter_name(0), Some("second"));
}

#[test]
fn a_plan_outlasts_errors_other_modules_and_a_large_source() {
    let compiler = Compiler::new(None);
    generate(&compiler, &weighted(0, "first"));
    assert!(compiler.compile("model.mlir", source("func.func"), &Options::new(Machine::host_cpu())).is_err());
    generate(&compiler, &model(&["tanh"], 1.0));
    generate(&compiler, &(weighted(1, "first") + "\n//" + &" ".repeat(5 << 20)));
    assert_eq!((generate(&compiler, &weighted(2, "first")).0, compiler.times_run("run_passes")), (0, 2));
}

#[test]
fn old_plans_are_forgotten() {
    let (compiler, options) = (Compiler::new(None), Options::new(Machine::host_cpu()));
    let plan = |size: usize| {
        let text = format!(
            "func.func @main(%x: tensor<{size}xf32>) -> tensor<{size}xf32> {{ return %x : tensor<{size}xf32> }}"
        );
        compiler.emit("model.mlir", source(&text), &options, Listing::Ir).unwrap()
    };
    (1..=1000).chain(1..=10).for_each(|size| drop(plan(size)));
    assert!(compiler.times_run("run_passes") > 1000);
}

#[test]
fn equal_layers_compile_once() {
    let count = |layers| generate(&Compiler::new(None), &model(&vec!["tanh"; layers], 1.0)).0;
    assert_eq!(count(3), count(9));
}

#[test]
fn names_locations_and_weights_are_no_part_of_a_kernel() {
    let (compiler, text) = (Compiler::new(None), model(&["tanh"; 3], 1.0));
    generate(&compiler, &text);
    for changed in [text.replace("%m", "%renamed"), format!("\n\n// moved\n{text}"), model(&["tanh"; 3], 2.0)] {
        assert_eq!(generate(&compiler, &changed).0, 0);
    }
}

#[test]
fn editing_a_layer_compiles_its_kernel_alone_and_gives_a_clean_build() {
    let compiler = Compiler::new(None);
    generate(&compiler, &model(&["tanh"; 4], 1.0));
    let edited = model(&["tanh", "logistic", "tanh", "tanh"], 1.0);
    assert_eq!(generate(&compiler, &edited), (1, generate(&Compiler::new(None), &edited).1));
}
