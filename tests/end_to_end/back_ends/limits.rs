//! What a vendor's device lacks is refused when the program is compiled, or is done in another way.

use std::sync::LazyLock;

use xlac_compiler::{Language, Listing, Options};
use xlac_runtime::format::Operation;

use super::{HIP, NEGATE, STAND_INS};
use crate::support::{COMPILER, INTEL, agrees_with, compile, listing, options_for, source};

fn refusal(text: &str, target: &str) -> String {
    LazyLock::force(&STAND_INS);
    COMPILER.compile("test.mlir", source(text), &Options::new(target.parse().unwrap())).err().unwrap().to_string()
}

#[test]
fn a_missing_type_is_named() {
    for target in ["ascend910b", "intel-no-f64"] {
        let message = refusal(&NEGATE.replace('T', "f64"), target);
        assert!(message.contains(&format!("{target} has no f64")), "{message}");
    }
}

#[test]
fn code_without_f64_runs_on_every_intel_device() {
    let text = NEGATE.replace('T', "f32").replace("negate %x", "power %x, %x");
    INTEL.iter().for_each(|device| agrees_with(&text, device, &Options::new("intel-no-f64".parse().unwrap())));
}

#[test]
fn an_fft_is_refused_at_its_line() {
    let text =
        NEGATE.replace("negate %x : tensor<5xT>", "fft %x, type = FFT, length = [5] : (tensor<5xT>) -> tensor<5xT>");
    for target in ["gfx942", "ascend910b", "intel"] {
        let message = refusal(&text.replace("xT>", "xcomplex<f32>>"), target);
        assert!(message.contains(&format!("`stablehlo.fft`: {target} has no FFTs")), "{message}");
        assert!(message.contains("test.mlir:2"), "{message}");
    }
}

#[test]
fn a_grid_that_hip_cannot_launch_is_refused() {
    let message = refusal(&NEGATE.replace("5xT", "400000000000xf32"), "gfx942");
    assert!(message.contains("HIP's limit"), "{message}");
}

#[test]
fn small_factorisations_are_kernels_on_hip() {
    let text = NEGATE.replace("5xT", "100x4x4xf32").replace("negate %x", "cholesky %x, lower = true");
    let executable = compile(&text, &options_for(&HIP));
    assert!(executable.main().operations().all(|operation| matches!(operation, Operation::Launch(_))));
    agrees_with(&text, &HIP, &options_for(&HIP));
}

/// Its instructions for 16-bit floats flush subnormals.
#[test]
fn gfx90a_multiplies_in_f32() {
    let text = "func.func @main(%a: tensor<64x64xf16>) -> tensor<64x64xf16> {
        %b = stablehlo.dot %a, %a : (tensor<64x64xf16>, tensor<64x64xf16>) -> tensor<64x64xf16>
        return %b : tensor<64x64xf16>
    }";
    for (target, instruction) in [("gfx90a", "mfma_f32_16x16x4f32"), ("gfx942", "mfma_f32_16x16x16f16")] {
        let hip = listing(text, target.parse().unwrap(), Listing::Code(Language::Hip));
        assert!(hip.contains(instruction) && hip.matches("__builtin_amdgcn_mfma").count() == 1, "{hip}");
    }
}
