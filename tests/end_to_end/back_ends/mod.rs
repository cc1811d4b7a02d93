//! HIP, Ascend C and OpenCL C. The first two are built for this machine against a model of the device, and each driver
//! runs the whole executable through a library with the vendor's signatures. OpenCL runs on Intel's real runtime.

mod ascend_model;
mod limits;
mod shapes;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use xlac_ir::interpret;
use xlac_runtime::Device;
use xlac_runtime::format::Platform;

use crate::support::{
    INTEL, agrees_with, arguments, assert_close, compile, execute, import, no_externals, open, options_for,
};

/// The folder of the stand-ins. A process keeps the first compiler that it finds, so this is forced before any use
/// of these targets.
pub static STAND_INS: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("stand_ins_{}", std::process::id()));
    let built = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/stand_ins/build")).arg(&folder).status();
    assert!(built.unwrap().success());
    xlac_runtime::add_library_folder(&folder);
    folder
});

pub static HIP: LazyLock<Device> = LazyLock::new(|| stand_in(Platform::Hip));
pub static ASCEND: LazyLock<Device> = LazyLock::new(|| stand_in(Platform::Ascend));

fn stand_in(platform: Platform) -> Device {
    LazyLock::force(&STAND_INS);
    open(platform).unwrap()
}

#[track_caller]
pub fn agrees_on_other_vendors(text: &str) {
    for device in [&*HIP, &*ASCEND].into_iter().chain(&*INTEL) {
        agrees_with(text, device, &options_for(device));
    }
}

const NEGATE: &str = "func.func @main(%x: tensor<5xT>) -> tensor<5xT> {
    %y = stablehlo.negate %x : tensor<5xT>
    return %y : tensor<5xT>
}";

#[test]
fn a_driver_compiles_kernels_that_came_as_source() {
    let text = NEGATE.replace('T', "f32");
    let program = import(&text);
    let arguments = arguments(&program);
    let expected = interpret::run(&program.graph, &arguments, &mut no_externals).unwrap();
    for device in [&*HIP, &*ASCEND] {
        let mut pjx = compile(&text, &options_for(device)).pjx().clone();
        for kernel in &mut pjx.program.kernels {
            let Some(xlac_runtime::format::KernelCode::Gpu(code)) = &mut kernel.code else { panic!("{kernel:?}") };
            assert!(code.binary.take().is_some());
        }
        let executable = xlac_runtime::Executable::new(pjx).unwrap();
        assert_close("from source", &execute(&executable, device, &program, &arguments), &expected);
    }
}

#[test]
fn the_tuner_launches_no_more_blocks_than_ascend_has_cores() {
    let text = NEGATE.replace("5xT", "400000xf32");
    let (program, mut options) = (import(&text), options_for(&ASCEND));
    let arguments = arguments(&program);
    let expected = execute(&compile(&text, &options), &ASCEND, &program, &arguments);
    options.tune = true;
    assert_close("tuned", &execute(&compile(&text, &options), &ASCEND, &program, &arguments), &expected);
}
