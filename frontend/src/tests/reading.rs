//! Good input, in each of its spellings.

use bytes::Bytes;

use super::*;
use crate::module::{DYNAMIC, Dense};

fn constant(literal: &str, trailer: &str) -> Dense {
    let module = read(&format!("func.func @main() {{\n %0 = stablehlo.constant {literal}\n return }}\n{trailer}"));
    find(&module, "stablehlo.constant").dense("value").unwrap().clone()
}

#[test]
fn custom_and_generic_forms_are_one_module() {
    let custom = r#"
        func.func @main(%x: tensor<4x6xf32>, %zero: tensor<f32>) -> tensor<2xf32> {
          %0 = stablehlo.slice %x [0:4:2, 1:6] : (tensor<4x6xf32>) -> tensor<2x5xf32>
          %1 = stablehlo.compare LT, %0, %0, FLOAT : (tensor<2x5xf32>, tensor<2x5xf32>) -> tensor<2x5xi1>
          %2 = stablehlo.select %1, %0, %0 : tensor<2x5xi1>, tensor<2x5xf32>
          %3 = stablehlo.reduce(%2 init: %zero) applies stablehlo.add across dimensions = [1]
              : (tensor<2x5xf32>, tensor<f32>) -> tensor<2xf32>
          return %3 : tensor<2xf32>
        }"#;
    let generic = r#"
        !rows = tensor<2x5xf32>
        #less = #stablehlo<comparison_direction LT>
        "builtin.module"() ({
          "func.func"() <{function_type = (tensor<4x6xf32>, tensor<f32>) -> tensor<2xf32>, sym_name = "main"}> ({
          ^entry(%x: tensor<4x6xf32>, %zero: tensor<f32>):
            %0 = "stablehlo.slice"(%x) <{start_indices = array<i64: 0, 1>, limit_indices = dense<[4, 6]> : tensor<2xi64>,
                strides = array<i64: 2, 1>}> : (tensor<4x6xf32>) -> !rows
            %1 = "stablehlo.compare"(%0, %0) {comparison_direction = #less,
                compare_type = #stablehlo<comparison_type FLOAT>} : (!rows, !rows) -> tensor<2x5xi1>
            %2 = "stablehlo.select"(%1, %0, %0) : (tensor<2x5xi1>, !rows, !rows) -> !rows
            %3 = "stablehlo.reduce"(%2, %zero) ({
            ^bb0(%a: tensor<f32>, %b: tensor<f32>):
              %sum = "stablehlo.add"(%a, %b) : (tensor<f32>, tensor<f32>) -> tensor<f32>
              "stablehlo.return"(%sum) : (tensor<f32>) -> ()
            }) {dimensions = array<i64: 1>} : (!rows, tensor<f32>) -> tensor<2xf32>
            "func.return"(%3) : (tensor<2xf32>) -> ()
          }) : () -> ()
        }) : () -> ()"#;
    assert_same(&read(custom), &read(generic));
}

#[test]
fn bytecode_from_jax_is_its_text() {
    for (bytecode, text) in [LAYERS, SHARDED] {
        let (decoded, parsed) = (crate::read("test.bc", bytecode).unwrap(), read(text));
        assert_same(&decoded, &parsed);
        assert!(decoded.name().is_some() && decoded.name() == parsed.name());
        let origin = |module| find(module, "stablehlo.multiply").location().debug_info.clone().unwrap();
        assert_eq!(origin(&decoded), origin(&parsed));
        assert_eq!(&*origin(&decoded).line.as_ref().unwrap().0, "generate.py");
    }
}

#[test]
fn constants_of_bytecode_are_not_copied() {
    let file = Bytes::from_static(LAYERS.0);
    let module = crate::read("test.bc", file.clone()).unwrap();
    let constants = module.all_ops().filter_map(|op| op.attr("value")?.as_dense());
    let largest = constants.max_by_key(|dense| dense.data.len()).unwrap();
    assert_eq!(largest.data.len(), 32 * 4);
    assert!(file.as_ptr_range().contains(&largest.data.as_ptr()));
}

#[test]
fn a_byte_order_mark_and_crlf_change_nothing() {
    assert_same(&read(&format!("\u{FEFF}{}", LAYERS.1.replace('\n', "\r\n"))), &read(LAYERS.1));
}

#[test]
fn constants_are_little_endian_with_a_byte_for_each_small_element() {
    let cases: &[(&str, &[u8], bool)] = &[
        ("dense<[1.0, -2.0]> : tensor<2xbf16>", &[0x80, 0x3F, 0x00, 0xC0], false),
        ("dense<0x7FC00000> : tensor<1000000000xf32>", &[0, 0, 0xC0, 0x7F], true),
        ("dense<\"0x01000200\"> : tensor<2xi16>", &[1, 0, 2, 0], false),
        ("dense<\"0x0700\"> : tensor<5xi16>", &[7, 0], true),
        ("dense<[true, false, // a comment\n true]> : tensor<3xi1>", &[1, 0, 1], false),
        ("dense<\"0x0501\"> : tensor<9xi1>", &[1, 0, 1, 0, 0, 0, 0, 0, 1], false),
        ("dense<\"0xFF\"> : tensor<100xi1>", &[1], true),
        ("dense<[-8, 7]> : tensor<2xi4>", &[0xF8, 7], false),
        ("dense<\"0x0F01\"> : tensor<2xi4>", &[0xFF, 1], false),
        ("dense<[15, 1]> : tensor<2xui4>", &[15, 1], false),
        ("dense<448.0> : tensor<f8E4M3FN>", &[0x7E], true),
        ("dense<(1.0, 2.0)> : tensor<3xcomplex<f32>>", &[0, 0, 0x80, 0x3F, 0, 0, 0, 0x40], true),
        ("dense<> : tensor<0x3xf32>", &[], false),
        ("dense<1.0> : tensor<0xf32>", &[], false),
    ];
    for &(literal, bytes, splat) in cases {
        let dense = constant(literal, "");
        assert_eq!((&dense.data[..], dense.splat), (bytes, splat), "{literal}");
    }
}

#[test]
fn resources_are_found_at_the_end_of_the_file() {
    let trailer = r#"{-# dialect_resources: { builtin: { other: "0x0100000009", weights: "0x040000000100FEFF" } } #-}"#;
    assert_eq!(constant("dense_resource<weights> : tensor<2xi16>", trailer).ints().unwrap(), [1, -2]);
}

#[test]
fn types_keep_their_bounds_and_quantization() {
    let types = [
        "tensor<?x4xf32, #stablehlo.bounds<16, ?>>",
        "tensor<2x!quant.uniform<i8<-127:127>:f32:0, {0.5:1, 0.25:-2}>>",
        "tuple<tensor<complex<f64>>, tuple<>, !stablehlo.token>",
    ];
    let module = read(&format!("func.func @main(%a: {}, %b: {}, %c: {}) {{ return }}", types[0], types[1], types[2]));
    let arguments: Vec<_> = module.entry().unwrap().body().arguments().map(|argument| argument.ty()).collect();
    assert_eq!(arguments.iter().map(ToString::to_string).collect::<Vec<_>>(), types);
    assert_eq!(arguments[0].as_tensor().unwrap().shape, [DYNAMIC, 4]);
}

#[test]
fn strings_may_be_empty_or_binary() {
    let module = read(r#"func.func @main() attributes {a = "", b = "\00\FF", c = "\"é\"\n\\", d = @""} { return }"#);
    let function = module.entry().unwrap().op;
    assert_eq!(["a", "c", "d"].map(|name| function.string(name).unwrap()), ["", "\"é\"\n\\", ""]);
    assert_eq!(function.attr("b"), Some(&Attr::Bytes(Bytes::from_static(&[0, 0xFF]))));
}

#[test]
fn numbers_for_a_custom_calls_handler_keep_their_types() {
    let module = read(
        "func.func @main() {
           stablehlo.custom_call @f() {other = 3 : i16, mhlo.backend_config = {
             a = 3 : i16, b = 0.5 : f32, c = array<i32: 1, -2>, d = 7, e = array<f32>}} : () -> ()
           return
         }",
    );
    let call = find(&module, "stablehlo.custom_call");
    let config = call.fields("mhlo.backend_config").unwrap();
    let types = ["a", "b", "c", "d", "e"].map(|name| config.dense(name).unwrap().ty.to_string());
    assert_eq!(types, ["tensor<i16>", "tensor<f32>", "tensor<2xi32>", "tensor<i64>", "tensor<0xf32>"]);
    assert_eq!(
        (config.int("a").unwrap(), config.float("b").unwrap(), config.ints("c").unwrap()),
        (3, 0.5, vec![1, -2])
    );
    assert_eq!(call.attr("other"), Some(&Attr::Int(3)));
}
