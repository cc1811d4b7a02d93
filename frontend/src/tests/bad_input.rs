//! Bad input gets a diagnostic, and input past a limit a quick one.

use std::path::Path;

use super::*;
use crate::limits;

/// Each `.mlir` file of the folder gives the diagnostics in the snapshot beside it.
#[test]
fn diagnostics() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../snapshots/diagnostics");
    let mut settings = insta::Settings::clone_current();
    settings.set_snapshot_path(&folder);
    settings.set_prepend_module_to_snapshot(false);
    settings.set_omit_expression(true);
    for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        let name = path.file_name().unwrap().to_str().unwrap();
        if let Some(stem) = name.strip_suffix(".mlir") {
            let program = crate::read(name, std::fs::read(&path).unwrap()).and_then(|module| crate::import(&module));
            let errors = program.err().unwrap_or_else(|| panic!("{name} is accepted"));
            settings.bind(|| insta::assert_snapshot!(stem, errors.to_string()));
        }
    }
}

fn nested_branches(depth: usize) -> String {
    let open = "\"stablehlo.case\"(%i) ({\n".repeat(depth);
    let close = "stablehlo.return }) : (tensor<i32>) -> ()\n".repeat(depth);
    format!("func.func @main(%i: tensor<i32>) {{\n{open}{close} return }}")
}

fn nested_calls(depth: usize) -> String {
    let call = |level| format!("func.func @f{}() {{ call @f{level}() : () -> ()\n return }}\n", level + 1);
    format!("func.func @f0() {{ return }}\n{}", (0..depth).rev().map(call).collect::<String>())
}

#[test]
fn what_is_within_the_limits_fits_a_small_stack() {
    let deepest = || {
        assert!(read(&nested_branches(limits::NESTING - 2)).all_ops().len() > limits::NESTING);
        assert_eq!(read(&nested_calls(limits::CALLS - 1)).functions().count(), limits::CALLS);
    };
    std::thread::Builder::new().stack_size(2 << 20).spawn(deepest).unwrap().join().unwrap();
}

#[test]
fn what_is_past_a_limit_is_refused() {
    const DEEP: usize = 20_000;
    let with_type = |ty: &str| format!("func.func private @f({ty})");
    let with_attribute = |attribute: &str| format!("func.func private @f() attributes {{a = {attribute}}}");
    let doubling =
        |first: &str, step: &dyn Fn(usize) -> String| (1..64).map(step).fold(first.to_owned(), |all, line| all + &line);
    let cases = [
        nested_branches(DEEP),
        nested_calls(limits::CALLS + 1),
        "module {".repeat(DEEP),
        with_type(&"tuple<".repeat(DEEP)),
        with_type(&"tensor<".repeat(DEEP)),
        with_type(&format!("tensor<{}f32>", "1x".repeat(limits::RANK + 1))),
        with_type("tensor<4294967296x4294967296x0xf32>"),
        with_attribute(&"[".repeat(DEEP)),
        with_attribute(&"{a = ".repeat(DEEP)),
        with_attribute(&format!("dense<{}", "[".repeat(DEEP))),
        doubling("!t0 = tuple<>\n", &|n| format!("!t{n} = tuple<!t{0}, !t{0}>\n", n - 1)),
        doubling(&format!("#a0 = \"{}\"\n", "x".repeat(999)), &|n| format!("#a{n} = [#a{0}, #a{0}]\n", n - 1)),
    ];
    for case in cases {
        let message = refusal(&case);
        assert!(message.contains("limit"), "{message}, for {:.80}", case);
    }
}

#[test]
fn work_and_memory_that_would_overflow_are_refused() {
    let matrix = "tensor<16777216x16777216xf64>";
    let main = |body: &str| format!("func.func @main(%x: T) {{ {body}\n return }}").replace('T', matrix);
    let many: String = (0..600).map(|number| format!("%y{number} = stablehlo.negate %x : T\n")).collect();
    for (body, limit) in [("%y = stablehlo.dot %x, %x : (T, T) -> T", "2^54"), (&many, "2^60")] {
        let message = crate::import(&read(&main(body))).unwrap_err().to_string();
        assert!(message.contains(limit) && message.contains("test.mlir:"), "{message}");
    }
}

#[test]
fn only_a_cumulative_window_has_no_limit() {
    let window_sum = |padding: &str| {
        let text = r#"func.func @main(%x: T) -> T {
          %init = stablehlo.constant dense<1.0> : tensor<f32>
          %y = "stablehlo.reduce_window"(%x, %init) ({
          ^bb0(%a: tensor<f32>, %b: tensor<f32>):
            %sum = stablehlo.add %a, %b : tensor<f32>
            stablehlo.return %sum : tensor<f32>
          }) {window_dimensions = array<i64: 4294967298>, padding = dense<[[PADDING]]> : tensor<1x2xi64>}
            : (T, tensor<f32>) -> T
          return %y : T
        }"#;
        crate::import(&read(&text.replace("PADDING", padding).replace('T', "tensor<4294967298xf32>")))
    };
    assert!(window_sum("4294967297, 0").is_ok());
    assert!(window_sum("4294967290, 7").unwrap_err().to_string().contains("2^54"));
}

#[test]
fn damaged_and_foreign_files_are_named_as_such() {
    assert!(refusal(&LAYERS.0[..LAYERS.0.len() / 2]).contains("the data ends early"));
    assert!(refusal([0x89, b'P', b'N', b'G', 0xFF]).contains("neither UTF-8 text nor StableHLO bytecode"));
}

#[test]
fn a_newer_version_is_refused_by_name_only_when_it_holds_something_new() {
    let replaced = |bytes: &[u8], old: &[u8], new: &[u8]| {
        let at = bytes.windows(old.len()).position(|window| window == old).unwrap();
        [&bytes[..at], new, &bytes[at + old.len()..]].concat()
    };
    let newer = replaced(LAYERS.0, b"StableHLO_v1.", b"StableHLO_v7.");
    assert_same(&crate::read("test.bc", newer.clone()).unwrap(), &read(LAYERS.1));
    let message = refusal(replaced(&newer, b"multiply_v1", b"multiply_v8"));
    assert!(message.contains("StableHLO 7.") && message.contains("vhlo.multiply_v8"), "{message}");
}

#[test]
fn a_long_line_is_shown_in_part() {
    let text =
        format!("func.func @main() {{ %0 = stablehlo.constant dense<\"0x{}\"> : tensor<oops>", "00".repeat(50_000));
    let shown = crate::read("test.mlir", text).unwrap_err().to_string();
    assert!(shown.len() < 1000 && shown.contains("tensor<oops>") && shown.contains("test.mlir:1:100066"), "{shown}");
}
