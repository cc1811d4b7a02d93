//! StableHLO's shape-polymorphic test files, which hold no expected values, against the reference interpreter.

use std::io::Write;
use std::panic::catch_unwind;
use std::path::{Path, PathBuf};

use xlac_frontend::module::DYNAMIC;
use xlac_frontend::{Argument, Module};
use xlac_ir::interpret;

use crate::dynamic::Ranged;
use crate::support::{CPU, GPU, arguments, assert_close, compile, execute, no_externals, options_for, source};

/// The value of every dimension that a module leaves open.
const SIZE: i64 = 4;
/// The same for a compilation with ranges, and the sizes that it may be called with. Some modules need an even one.
const RANGE: (i64, i64) = (1, 8);
const SIZES: [i64; 8] = [8, 1, 5, 2, 7, 4, 3, 6];

/// Each file takes its dimensions as `i64` scalars.
fn shapes(module: &Module, (least, greatest): (i64, i64)) -> Vec<Argument> {
    let sized = |&known: &i64| if known == DYNAMIC { (least, greatest) } else { (known, known) };
    let arguments = module.entry().unwrap().body().arguments();
    let shape = |ty: &xlac_frontend::module::Type| match ty.to_string().as_str() {
        "tensor<i64>" if least == greatest => Argument::Value(least),
        "tensor<i64>" => Argument::Ranges(vec![(least, greatest)], None),
        _ => Argument::Ranges(ty.as_tensor().unwrap().shape.iter().map(sized).collect(), None),
    };
    arguments.map(|argument| shape(argument.ty())).collect()
}

/// Gives the reason if there is nothing to compare, and panics if the results differ.
fn compare(path: &Path, text: &str, module: &Module) -> Result<(), String> {
    let shapes = shapes(module, (SIZE, SIZE));
    let program = xlac_frontend::specialize(module, &shapes).and_then(|module| xlac_frontend::import(&module));
    let program = program.map_err(|errors| errors.0[0].message.clone())?;
    let arguments = arguments(&program);
    let expected = interpret::run(&program.graph, &arguments, &mut no_externals)?;
    for device in [&*CPU].into_iter().chain(&*GPU) {
        let mut options = options_for(device);
        (options.shapes, options.deterministic) = (vec![shapes.clone()], true);
        let results = execute(&compile(text, &options), device, &program, &arguments);
        assert_close(&path.to_string_lossy(), &results, &expected);
    }
    Ok(())
}

/// The same for one compilation with ranges, at the first three sizes that the module takes.
fn compare_ranges(_: &Path, text: &str, module: &Module) -> Result<(), String> {
    let ranged = Ranged::new(text, shapes(module, RANGE)).map_err(|errors| errors.0[0].message.clone())?;
    let (mut agreed, mut refusal) = (0, String::new());
    for size in SIZES {
        match ranged.compare(&shapes(module, (size, size))) {
            Ok(()) if agreed == 2 => return Ok(()),
            Ok(()) => agreed += 1,
            Err(why) => refusal = why,
        }
    }
    Err(refusal)
}

#[test]
fn polymorphic_programs_agree_with_the_interpreter() {
    // Two files are not valid, and the interpreter has no triangular solve for two others.
    check_files("fixed shapes", compare, 384);
}

#[test]
fn polymorphic_programs_agree_at_several_sizes_of_a_range() {
    check_files("ranges", compare_ranges, 384);
}

fn check_files(what: &str, compare: fn(&Path, &str, &Module) -> Result<(), String>, least: usize) {
    // Not `eprintln!`, whose output a passing test hides.
    let say = |line: String| writeln!(std::io::stderr().lock(), "{line}").unwrap();
    let Some(root) = std::env::var_os("XLAC_CONFORMANCE") else {
        return say("skipped testdata/dynamic/: XLAC_CONFORMANCE does not name StableHLO's test files".into());
    };
    let folder = Path::new(&root).join("testdata/dynamic").read_dir().unwrap();
    let mut paths: Vec<PathBuf> = folder.map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    let (mut agreed, mut differed, mut left_out) = (0, 0, 0);
    for path in &paths {
        // The indices are made up, and may collide.
        let text = std::fs::read_to_string(path).unwrap().replace("unique_indices = true", "unique_indices = false");
        let read = || xlac_frontend::read("test.mlir", source(&text)).map_err(|errors| errors.0[0].message.clone());
        match catch_unwind(|| compare(path, &text, &read()?)) {
            Ok(Ok(())) => agreed += 1,
            Ok(Err(why)) => {
                left_out += 1;
                say(format!("not compared: {}: {why}", path.display()));
            }
            Err(_) => {
                differed += 1;
                say(format!("differs: {}", path.display()));
            }
        }
    }
    say(format!("testdata/dynamic/ with {what}: {agreed} agree, {differed} differ, {left_out} not compared"));
    assert!(agreed >= least && differed == 0);
}
