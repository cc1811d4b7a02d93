//! StableHLO's own test files, from the folder that `XLAC_CONFORMANCE` names.

use std::io::Write;
use std::path::{Path, PathBuf};

use super::assert_same;
use crate::diagnostics::Diagnostics;
use crate::module::Module;
use crate::{parse, verify};

/// The files of `folder` that end in `suffix`, or `None`, with a notice, if there is no such folder.
fn files(folder: &str, suffix: &str) -> Option<Vec<PathBuf>> {
    let Some(root) = std::env::var_os("XLAC_CONFORMANCE") else {
        // Not `eprintln!`, whose output a passing test hides.
        writeln!(std::io::stderr(), "skipped {folder}/: XLAC_CONFORMANCE does not name StableHLO's test files")
            .unwrap();
        return None;
    };
    let entries = Path::new(&root).join(folder).read_dir().unwrap().map(|entry| entry.unwrap().path());
    let mut paths: Vec<_> = entries.filter(|path| path.to_string_lossy().ends_with(suffix)).collect();
    paths.sort();
    Some(paths)
}

fn parse_file(path: &Path) -> Result<Module, Diagnostics> {
    parse(&path.to_string_lossy(), std::fs::read(path).unwrap().into())
}

/// Each module of each file.
fn cases(paths: &[PathBuf]) -> Vec<String> {
    let texts = paths.iter().map(|path| std::fs::read_to_string(path).unwrap());
    texts.flat_map(|text| text.split("// -----").map(String::from).collect::<Vec<_>>()).collect()
}

#[test]
fn bytecode_of_every_version_is_its_text() {
    let Some(texts) = files("vhlo", ".mlir") else { return };
    assert!(texts.len() >= 32);
    for text in texts {
        assert_same(&parse_file(&text.with_extension("mlir.bc")).unwrap(), &parse_file(&text).unwrap());
    }
    let future = parse_file(&files("vhlo", "future.mlir.bc").unwrap()[0]).unwrap_err().to_string();
    assert!(future.contains("StableHLO 2.0.0"), "{future}");
}

#[test]
fn every_custom_form_parses() {
    let Some(paths) = files("syntax", ".mlir") else { return };
    let ops: usize = cases(&paths).into_iter().map(|text| parse("syntax", text.into()).unwrap().all_ops().len()).sum();
    assert!(ops > 500, "{ops} ops");
}

#[test]
fn invalid_modules_are_refused_with_a_location() {
    let Some(paths) = files("invalid", ".mlir") else { return };
    let (invalid, valid): (Vec<_>, Vec<_>) =
        cases(&paths).into_iter().partition(|text| text.contains("expected-error"));
    let errors = |text: &String| parse("invalid", text.clone().into()).and_then(|module| verify::verify(&module)).err();
    let refused = invalid.iter().filter_map(errors).filter(|errors| errors.0[0].location.span.is_some()).count();
    assert!(refused * 100 >= invalid.len() * 97, "{refused} of {} are refused", invalid.len());
    // The reference implementation also takes reductions over whole tensors, which the spec does not have.
    for errors in valid.iter().filter_map(errors) {
        assert!(errors.0[0].message.contains("an initial value must be a scalar"), "{errors}");
    }
}
