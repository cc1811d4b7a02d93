//! One pass at a time. `filetests/NAME.mlir` goes through the required passes up to `NAME`, and then through that one.
//! Its snapshot has the program before and after.
//!
//! A line `// options:` may list `cpu` (the default is `sm_90`), `block` (one of a parallel region), `deterministic` and `unfolded`.
//! A line `// after:` may list optional passes that must run first.

use std::path::Path;

use xlac_compiler::Machine;
use xlac_passes::Options;
use xlac_passes::pipeline::{Context, Ir, PASSES, Pass};

use crate::support::{GPU_TARGET, import};

fn lists(text: &str, heading: &str, word: &str) -> bool {
    let words = text.lines().find_map(|line| line.strip_prefix(heading)).unwrap_or_default();
    words.split_whitespace().any(|found| found == word)
}

fn options(text: &str) -> Options {
    let has = |word| lists(text, "// options:", word);
    let machine = if has("cpu") { "x86-64-v3".parse::<Machine>().unwrap() } else { GPU_TARGET };
    Options {
        target: if has("block") { machine.target().for_one_of(1) } else { machine.target() },
        fold_constants: !has("unfolded"),
        tf32: true,
        deterministic: has("deterministic"),
        references: false,
    }
}

fn before_and_after(pass: &Pass, earlier: &[Pass], text: &str) -> [String; 2] {
    let options = options(text);
    assert!((pass.applies)(&options), "`{}` does not apply with these options", pass.name);
    let mut context = Context::new(&options, &[]);
    let is_wanted = |pass: &Pass| !pass.is_optional || lists(text, "// after:", pass.name);
    let required = earlier.iter().filter(|earlier| is_wanted(earlier) && (earlier.applies)(&options));
    let before = required.fold(Ir::Graph(import(text).graph), |ir, earlier| earlier.apply(ir, &mut context));
    [before.to_string(), pass.apply(before, &mut context).to_string()]
}

#[test]
fn each_pass_matches_its_snapshot() {
    for (place, pass) in PASSES.iter().enumerate() {
        let path = Path::new("filetests").join(pass.name).with_extension("mlir");
        let text = std::fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
        let [before, after] = before_and_after(pass, &PASSES[..place], &text);
        assert_ne!(before, after, "`{}` does nothing to its test", pass.name);
        insta::with_settings!({ snapshot_path => "../../snapshots/passes", prepend_module_to_snapshot => false, omit_expression => true }, {
            insta::assert_snapshot!(pass.name, format!("// before\n{before}\n// after\n{after}"));
        });
    }
}
