//! Whichever schedule a tuner picks, the results are right; and it measures a kernel only once.

use xlac_compiler::cache::Cache;
use xlac_compiler::{Compiler, Options};

use crate::support::{CPU, GPU, GPU_TARGET, arguments, assert_close, compile, execute, import, options_for, source};

const SOFTMAX: &str = include_str!("../programs/kernels/softmax.mlir");
const MATMUL: &str = include_str!("../programs/kernels/matmul.mlir");

#[test]
fn tuned_programs_are_right_and_winners_are_remembered() {
    for (device, text) in [&*CPU].into_iter().chain(&*GPU).flat_map(|device| [(device, SOFTMAX), (device, MATMUL)]) {
        let (folder, program, mut options) = (tempfile::tempdir().unwrap(), import(text), options_for(device));
        let arguments = arguments(&program);
        let expected = execute(&compile(text, &options), device, &program, &arguments);
        options.tune = true;
        let tune = |text: &str| {
            let compiler = Compiler::new(Some(Cache::new(folder.path(), 1 << 30)));
            compiler.compile("test.mlir", source(text), &options).unwrap().executable
        };
        let (first, again) = (tune(text), tune(&format!("// Another module with the same kernels.\n{text}")));
        assert_close("tuned", &execute(&first, device, &program, &arguments), &expected);
        assert_eq!(first.program().kernels, again.program().kernels);
    }
}

#[test]
fn tuning_needs_the_device() {
    if GPU.is_some() {
        return eprintln!("skipped: this machine has the device");
    }
    let mut options = Options::new(GPU_TARGET);
    options.tune = true;
    let error = Compiler::new(None).compile("test.mlir", source(SOFTMAX), &options).err().unwrap();
    assert!(error.to_string().contains("needs such a device"), "{error}");
}
