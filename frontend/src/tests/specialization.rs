//! From shape-polymorphic modules to static ones.

use super::*;
use crate::module::commas;

fn specialize(module: &Module, shapes: &str) -> Result<Module, Diagnostics> {
    crate::specialize(module, &shapes.split(',').map(|shape| shape.parse().unwrap()).collect::<Vec<Argument>>())
}

fn results(module: &Module) -> String {
    commas(module.entry().unwrap().body().results().map(|result| result.ty()))
}

#[test]
fn an_export_from_jax_takes_any_batch() {
    let module = crate::read("test.export", POLYMORPHIC).unwrap();
    let three = specialize(&module, "3x4xf32,3x4xf32").unwrap();
    assert_eq!(results(&three), "tensor<23xf32>, tensor<4x3xf32>, tensor<3x4xf32>");
    assert_eq!(find(&three, "chlo.top_k").int("k").unwrap(), 3);
    assert_eq!(find(&three, "stablehlo.reduce_window").ints("padding").unwrap(), [2, 0, 0, 0]);
    assert_eq!(crate::import(&three).unwrap().signature.outputs.len(), 3);
    assert!(results(&specialize(&module, "100x4xf32,100x4xf32").unwrap()).starts_with("tensor<799xf32>"));
}

#[test]
fn wrong_arguments_and_failed_assertions_say_what_is_wrong() {
    let module = crate::read("test.export", POLYMORPHIC).unwrap();
    let cases = [
        ("3x4xf32,5x4xf32", "args[1].shape[0] (= 5) and the specification 'b' (= 3)"),
        ("3x4xf32", "`main` takes 2 arguments, but shapes are given for 1"),
        ("3x4xf32,3x5xf32", "argument 1 (`y`) is tensor<?x4xf32>, which tensor<3x5xf32> does not match"),
        ("3x4xi32,3x4xf32", "which tensor<3x4xi32> does not match"),
        ("3,3x4xf32", "which cannot be the integer 3"),
        ("_,_", "needs a shape"),
        ("99999999999999999x4xf32,_", "limit"),
    ];
    for (shapes, expected) in cases {
        let message = specialize(&module, shapes).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
    assert!("8xx".parse::<Argument>().is_err());
}

#[test]
fn a_function_is_copied_once_for_each_size() {
    let module = read(
        "func.func @main(%n: tensor<i32>) -> (tensor<?xi32>, tensor<?xi32>, tensor<?xi32>) {
           %twice = stablehlo.add %n, %n : tensor<i32>
           %0 = call @range(%n) : (tensor<i32>) -> tensor<?xi32>
           %1 = call @range(%twice) : (tensor<i32>) -> tensor<?xi32>
           %2 = call @range(%n) : (tensor<i32>) -> tensor<?xi32>
           return %0, %1, %2 : tensor<?xi32>, tensor<?xi32>, tensor<?xi32>
         }
         func.func private @range(%n: tensor<i32>) -> tensor<?xi32> {
           %shape = stablehlo.reshape %n : (tensor<i32>) -> tensor<1xi32>
           %0 = stablehlo.dynamic_iota %shape, dim = 0 : (tensor<1xi32>) -> tensor<?xi32>
           return %0 : tensor<?xi32>
         }",
    );
    let five = specialize(&module, "5").unwrap();
    assert_eq!(results(&five), "tensor<5xi32>, tensor<10xi32>, tensor<5xi32>");
    assert_eq!(five.functions().count(), 3);
    assert!(specialize(&module, "i32").unwrap_err().to_string().contains("give its value"));
    assert!(specialize(&module, "-3").unwrap_err().to_string().contains("negative size"));
}

#[test]
fn a_slice_whose_start_is_data_keeps_moving() {
    let module = read(
        "func.func @main(%x: tensor<9xf32>, %start: tensor<1xi32>) -> tensor<?xf32> {
           %size = stablehlo.constant dense<4> : tensor<1xi32>
           %step = stablehlo.constant dense<1> : tensor<1xi32>
           %limit = stablehlo.add %size, %start : tensor<1xi32>
           %0 = stablehlo.real_dynamic_slice %x, %start, %limit, %step
               : (tensor<9xf32>, tensor<1xi32>, tensor<1xi32>, tensor<1xi32>) -> tensor<?xf32>
           return %0 : tensor<?xf32>
         }",
    );
    assert_eq!(results(&module), "tensor<4xf32>");
    assert_eq!(find(&module, "stablehlo.dynamic_slice").ints("slice_sizes").unwrap(), [4]);
}

#[test]
fn a_bound_is_kept() {
    let module = read("!t = tensor<?xf32, #stablehlo.bounds<8>>\n func.func @main(%x: !t) -> !t { return %x : !t }");
    assert_eq!(results(&specialize(&module, "8xf32").unwrap()), "tensor<8xf32>");
    assert!(specialize(&module, "9xf32").is_err());
}
