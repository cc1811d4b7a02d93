//! Each kind of kernel: its fused form, its schedules and its languages are pinned, its results are checked, and
//! NVIDIA's tools take its code.

use xlac_codegen::{Cpu, Stage};
use xlac_compiler::{Language, Listing, Machine, Options};
use xlac_runtime::toolchain::Toolchain;

use crate::back_ends::{ASCEND, HIP, agrees_on_other_vendors};
use crate::support::{GPU_TARGET, agrees, compile, listing, options_for};

const INTEL: Machine = Machine::Intel { f64: true };

fn pin(name: &str, text: &str) {
    let ptx = listing(text, GPU_TARGET, Listing::Code(Language::Assembly));
    let languages = [
        ("cuda", GPU_TARGET, Language::Cuda),
        ("hip", options_for(&HIP).machine, Language::Hip),
        ("opencl", INTEL, Language::OpenCl),
        ("ascend", options_for(&ASCEND).machine, Language::Ascend),
    ];
    let machines = [Machine::Cpu(Cpu::Avx2)].into_iter().chain(languages.map(|(_, machine, _)| machine));
    let schedules =
        machines.map(|machine| format!("{machine}\n{}\n", listing(text, machine, Listing::After(Stage::Schedule))));
    let schedules: String = schedules.collect();
    insta::with_settings!({ snapshot_path => "../../snapshots/kernels", prepend_module_to_snapshot => false, omit_expression => true }, {
        insta::assert_snapshot!(format!("{name}.ir"), listing(text, GPU_TARGET, Listing::Ir));
        insta::assert_snapshot!(format!("{name}.schedule"), schedules);
        // These two have most kinds of statement.
        if let "full_sum" | "matmul" = name {
            let lir = [GPU_TARGET, Machine::Ascend].map(|machine| listing(text, machine, Listing::After(Stage::Lower)));
            insta::assert_snapshot!(format!("{name}.lir"), lir.join("\n"));
        }
        insta::assert_snapshot!(format!("{name}.ptx"), ptx);
        for (extension, machine, language) in languages.into_iter().chain([("sycl", INTEL, Language::Sycl)]) {
            insta::assert_snapshot!(format!("{name}.{extension}"), listing(text, machine, Listing::Code(language)));
        }
    });
}

pub fn compiles_with_nvrtc(text: &str) {
    if Toolchain::Nvrtc.version().is_none() {
        return eprintln!("skipped: NVRTC is not installed");
    }
    let executable = compile(text, &Options::new(GPU_TARGET.via("nvrtc").unwrap()));
    assert!(executable.pjx().blobs.iter().any(|blob| blob.starts_with(b"\x7fELF")));
}

macro_rules! kernels {
    ($($name:ident)*) => {$(
        mod $name {
            const TEXT: &str = include_str!(concat!("../programs/kernels/", stringify!($name), ".mlir"));

            #[test]
            fn matches_its_snapshots() {
                super::pin(stringify!($name), TEXT);
            }

            #[test]
            fn agrees_with_the_interpreter() {
                super::agrees(TEXT);
                super::agrees_on_other_vendors(TEXT);
            }

            #[test]
            fn agrees_on_every_nvidia_card() {
                crate::nvidia::agrees_on_every_card(TEXT);
            }

            #[test]
            fn compiles_with_nvrtc() {
                super::compiles_with_nvrtc(TEXT);
            }
        }
    )*};
}

kernels! {
    map transpose softmax column_sum full_sum row_and_column gather scatter histogram scan sort top_k matmul register_loop coupled_loop
}
