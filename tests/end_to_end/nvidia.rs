//! Every NVIDIA target: `ptxas` takes its code, and its schedules are right on the emulator and on a card that runs them.

use std::io::Write;
use std::process::Command;

use xlac_compiler::{Language, Listing, Machine, Options, emulate};
use xlac_ir::interpret;
use xlac_runtime::ErrorCode;
use xlac_runtime::format::{ElementType, KernelCode, Operation};

use crate::support::{
    COMPILER, GPU, agrees_with, arguments, assert_close, call, compile, import, no_externals, options_for, source,
};

/// It warns where a block needs more threads or registers than a multiprocessor has.
fn assemble(ptx: &str, machine: Machine) {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(ptx.as_bytes()).unwrap();
    let flags = ["--warning-as-error", "-arch", &machine.architecture(), "-o", "/dev/null"];
    match Command::new("ptxas").args(flags).arg(file.path()).output() {
        Ok(output) => assert!(output.status.success(), "{machine}: {}", String::from_utf8_lossy(&output.stderr)),
        Err(_) => eprintln!("skipped assembling: ptxas is not on the PATH"),
    }
}

/// Gives each target's PTX.
#[track_caller]
pub fn agrees_on_every_card(text: &str) -> Vec<(Machine, String)> {
    let program = import(text);
    let arguments = arguments(&program);
    let expected = interpret::run(&program.graph, &arguments, &mut no_externals).unwrap();
    let check = |machine: Machine| {
        let mut options = Options::new(machine);
        options.tf32 = false;
        let ptx = COMPILER.emit("test.mlir", source(text), &options, Listing::Code(Language::Assembly)).unwrap();
        ptx.split("// ----").skip(1).for_each(|unit| assemble(&format!("//{unit}"), machine));
        let emulated = emulate::run(&program, &options, &arguments, &mut no_externals).unwrap();
        assert_close(&format!("emulated {machine}"), &emulated, &expected);
        match GPU.as_ref().map(|gpu| compile(text, &options).load(gpu)) {
            Some(Ok(loaded)) => assert_close(&machine.to_string(), &call(&loaded, &program, &arguments), &expected),
            Some(Err(error)) => assert_eq!(error.code, ErrorCode::FailedPrecondition, "{machine}: {error}"),
            None => {}
        }
        (machine, ptx)
    };
    Machine::nvidia().map(check).collect()
}

const TURING: Machine = Machine::Nvidia { sm: 75 };

fn matmul(operands: &str, result: &str) -> String {
    let [left, right] = ["70x176", "176x144"].map(|dims| format!("tensor<{dims}x{operands}>"));
    format!(
        "func.func @main(%a: {left}, %b: {right}) -> tensor<70x144x{result}> {{
            %c = stablehlo.dot_general %a, %b, contracting_dims = [1] x [0] : ({left}, {right}) -> tensor<70x144x{result}>
            return %c : tensor<70x144x{result}>
        }}"
    )
}

#[test]
fn a_loop_in_which_threads_meet_has_one_latch() {
    let text = include_str!("generated/regressions/divergent_loop_before_a_barrier.mlir");
    let mut options = Options::new(Machine::Nvidia { sm: 90 });
    options.disabled_passes.insert("parallel-regions");
    let ptx = COMPILER.emit("test.mlir", source(text), &options, Listing::Code(Language::Assembly)).unwrap();
    assert!(ptx.contains("mma.sync") && ptx.contains("bar.warp.sync"));
}

#[test]
fn each_card_multiplies_by_its_own_instruction() {
    for (machine, ptx) in agrees_on_every_card(&matmul("i8", "i32")) {
        let instruction = match machine {
            TURING => "mma.sync.aligned.m16n8k8.row.col.f32.f16",
            Machine::Nvidia { sm: 90 } => "wgmma.mma_async",
            _ => "mma.sync.aligned.m16n8k16",
        };
        assert!(ptx.contains(instruction), "{machine}");
    }
}

#[test]
fn the_libraries_are_asked_for_neither_bf16_nor_tf32_on_turing() {
    let text = matmul("bf16", "bf16");
    agrees_on_every_card(&text);
    let executable = compile(&text, &Options::new(TURING));
    let matmuls = executable.main().operations().filter_map(|operation| match operation {
        Operation::Matmul(call) => Some((call.lhs.element(), call.tf32)),
        _ => None,
    });
    assert_eq!(Vec::from_iter(matmuls), [(ElementType::F32, false)]);
}

#[test]
fn a_cooperative_kernel_runs_on_fewer_multiprocessors_than_it_was_planned_for() {
    let Some(gpu) = &*GPU else { return };
    let sizes = [("300", "900000"), ("299", "899999")];
    let small = include_str!("../programs/kernels/coupled_loop.mlir").to_owned();
    let text = sizes.iter().fold(small, |text, (from, to)| text.replace(from, to));
    let (mut options, present) = (options_for(gpu), gpu.description().cores);
    options.cores = Some(3 * present);
    let executable = compile(&text, &options);
    let mut kernels = executable.program().kernels.iter().map(|kernel| &kernel.code);
    assert!(kernels.any(|code| matches!(code, Some(KernelCode::Gpu(code)) if code.cooperative && code.grid > present)));
    agrees_with(&text, gpu, &options);
}
