//! StableHLO's shape-polymorphic test files, which hold no expected values, against the reference interpreter.

use std::io::Write;
use std::panic::catch_unwind;
use std::path::{Path, PathBuf};

use xlac_frontend::module::DYNAMIC;
use xlac_frontend::{Argument, Module};
use xlac_ir::interpret;

use crate::support::{CPU, GPU, arguments, assert_close, compile, execute, no_externals, options_for, source};

/// The value of every dimension that a module leaves open.
const SIZE: i64 = 4;

/// Each file takes its dimensions as `i64` scalars.
fn shapes(module: &Module) -> Vec<Argument> {
    let sized = |&known: &i64| if known == DYNAMIC { SIZE } else { known };
    let arguments = module.entry().unwrap().body().arguments();
    let shape = |ty: &xlac_frontend::module::Type| match ty.to_string().as_str() {
        "tensor<i64>" => Argument::Value(SIZE),
        _ => Argument::Shape(ty.as_tensor().unwrap().shape.iter().map(sized).collect(), None),
    };
    arguments.map(|argument| shape(argument.ty())).collect()
}

/// Gives the reason if there is nothing to compare, and panics if the results differ.
fn compare(path: &Path) -> Result<(), String> {
    // The indices are made up, and may collide.
    let text = std::fs::read_to_string(path).unwrap().replace("unique_indices = true", "unique_indices = false");
    let module = xlac_frontend::read("test.mlir", source(&text)).map_err(|errors| errors.0[0].message.clone())?;
    let shapes = shapes(&module);
    let program = xlac_frontend::specialize(&module, &shapes).and_then(|module| xlac_frontend::import(&module));
    let program = program.map_err(|errors| errors.0[0].message.clone())?;
    let arguments = arguments(&program);
    let expected = interpret::run(&program.graph, &arguments, &mut no_externals)?;
    for device in [&*CPU].into_iter().chain(&*GPU) {
        let mut options = options_for(device);
        (options.shapes, options.deterministic) = (vec![shapes.clone()], true);
        let results = execute(&compile(&text, &options), device, &program, &arguments);
        assert_close(&path.to_string_lossy(), &results, &expected);
    }
    Ok(())
}

#[test]
fn polymorphic_programs_agree_with_the_interpreter() {
    // Not `eprintln!`, whose output a passing test hides.
    let say = |line: String| writeln!(std::io::stderr(), "{line}").unwrap();
    let Some(root) = std::env::var_os("XLAC_CONFORMANCE") else {
        return say("skipped testdata/dynamic/: XLAC_CONFORMANCE does not name StableHLO's test files".into());
    };
    let folder = Path::new(&root).join("testdata/dynamic").read_dir().unwrap();
    let mut paths: Vec<PathBuf> = folder.map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    let (mut agreed, mut differed, mut left_out) = (0, 0, 0);
    for path in &paths {
        match catch_unwind(|| compare(path)) {
            Ok(Ok(())) => agreed += 1,
            Ok(Err(why)) => {
                left_out += 1;
                say(format!("not compared: {}: {why}", path.display()));
            }
            Err(_) => differed += 1,
        }
    }
    say(format!("testdata/dynamic/: {agreed} agree, {differed} differ, {left_out} not compared"));
    // Two files are not valid, and the interpreter has no triangular solve for two others.
    assert!(agreed >= 384 && differed == 0);
}
