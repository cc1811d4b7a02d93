//! The self-checking files in `fixtures/`, and `xlac check` itself.

use std::path::{Path, PathBuf};

use xlac_compiler::check::{self, Runner, Summary};
use xlac_compiler::{Options, cli, emulate};
use xlac_frontend::Program;
use xlac_ir::{Literal, graph, interpret};

use crate::support::{GPU, GPU_TARGET, no_externals, source};

type Oracle = fn(&Program) -> Result<Vec<Literal>, String>;

fn fixtures() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures")
}

fn interpreted(program: &Program) -> Result<Vec<Literal>, String> {
    graph::verify(&program.graph)?;
    interpret::run(&program.graph, &[], &mut no_externals)
}

fn emulated(program: &Program) -> Result<Vec<Literal>, String> {
    let mut options = Options::new(GPU_TARGET);
    options.fold_constants = false;
    emulate::run(program, &options, &[], &mut no_externals)
}

fn check_with(oracle: Oracle, paths: &[PathBuf]) -> (Summary, String) {
    let run = |program: &Program, _| Ok(oracle(program)?.iter().map(|output| output.data.to_vec()).collect());
    let mut report = Vec::new();
    (check::check(paths, &Runner { run: &run, devices: 1 }, &mut report).unwrap(), String::from_utf8(report).unwrap())
}

fn status(path: &Path, target: &str) -> u8 {
    cli::main(["xlac", "check", "--no-cache", "--target", target, path.to_str().unwrap()].map(Into::into))
}

#[test]
fn fixtures_pass_on_the_devices() {
    assert_eq!(status(&fixtures(), "cpu"), 0);
    if GPU.is_some() {
        assert_eq!(status(&fixtures(), "sm_80"), 0);
    }
}

#[test]
fn fixtures_pass_on_both_oracles() {
    let files = fixtures().read_dir().unwrap().map(|entry| entry.unwrap().path());
    let files: Vec<_> = files.filter(|file| !file.ends_with("libraries.mlir")).collect();
    for oracle in [interpreted, emulated] {
        let (summary, report) = check_with(oracle, &files);
        assert!(report.is_empty() && summary.passed > files.len(), "{report}{summary}");
    }
}

#[test]
fn every_kind_of_check_fails_on_a_wrong_value() {
    let call = |name: &str, result: &str| format!("stablehlo.custom_call @check.{name}(%x, %e) : (!t, !t) -> {result}");
    let checks = [
        "check.expect_eq %x, %e : !t".into(),
        "check.expect_eq_const %x, dense<[1.0, EXPECTED]> : tensor<2xf32>".into(),
        "check.expect_almost_eq %x, %e : !t".into(),
        "check.expect_almost_eq_const %x, dense<[1.0, EXPECTED]> : tensor<2xf32>".into(),
        "check.expect_close %x, %e, max_ulp_difference = 50 : !t, !t".into(),
        call("expect_eq", "()"),
        call("expect_almost_eq", "()"),
        call("expect_close", "()"),
        format!("%unused = {}", call("eq", "tensor<i1>")),
    ];
    let case = |check: &String| {
        format!(
            "func.func @main() {{
            %a = stablehlo.constant dense<[0.5, 1.0]> : !t
            %x = stablehlo.add %a, %a : !t
            %e = stablehlo.constant dense<[1.0, EXPECTED]> : !t
            {check}
            return\n}}\n"
        )
    };
    let text = checks.iter().map(case).collect::<Vec<_>>().join("// -----\n").replace("!t", "tensor<2xf32>");
    let folder = tempfile::tempdir().unwrap();
    let file = [folder.path().join("checks.mlir")];

    std::fs::write(&file[0], text.replace("EXPECTED", "2.0")).unwrap();
    assert_eq!(check_with(interpreted, &file).0.to_string(), "9 passed, 0 failed, 0 skipped");
    std::fs::write(&file[0], text.replace("EXPECTED", "2.002")).unwrap();
    let (summary, report) = check_with(interpreted, &file);
    assert_eq!(summary.to_string(), "0 passed, 9 failed, 0 skipped");
    assert!(report.contains("checks.mlir:13:13") && report.contains("at [1] there is 2.0, not 2.002"), "{report}");
    assert_eq!(status(folder.path(), "cpu"), 1);
}

#[test]
fn what_cannot_be_imported_is_named_in_one_go() {
    let text = r#"func.func @main(%x: tensor<2xf32>, %z: tensor<2xcomplex<f32>>, %s: tensor<f32>) -> tensor<f32> {
        %a = stablehlo.custom_call @mystery(%x) : (tensor<2xf32>) -> tensor<2xf32>
        %b = stablehlo.remainder %z, %z : tensor<2xcomplex<f32>>
        %c = "stablehlo.collective_permute"(%a) {source_target_pairs = dense<[[0, 1]]> : tensor<1x2xi64>}
            : (tensor<2xf32>) -> tensor<2xf32>
        %d = "stablehlo.reduce"(%c, %s) ({
        ^bb0(%p: tensor<f32>, %q: tensor<f32>):
            %r = stablehlo.add %p, %s : tensor<f32>
            stablehlo.return %r : tensor<f32>
        }) {dimensions = array<i64: 0>} : (tensor<2xf32>, tensor<f32>) -> tensor<f32>
        return %d : tensor<f32>
    }"#;
    let errors = xlac_frontend::import(&xlac_frontend::read("test.mlir", source(text)).unwrap()).unwrap_err();
    let expected = [
        "`stablehlo.custom_call`: the target `mystery` is not supported",
        "`stablehlo.remainder`: is not defined for complex numbers",
        "`stablehlo.collective_permute`: it involves process 1, and the program's last is 0",
        "`stablehlo.add`: only constants can come from outside the region of a reduction, scatter or sort",
    ];
    assert_eq!(errors.0.iter().map(|error| &error.message).collect::<Vec<_>>(), expected);
}
