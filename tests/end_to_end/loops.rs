//! Each loop gives the interpreter's results, and takes the form that its dependences allow.

use xlac_codegen::Stage;
use xlac_compiler::{Listing, Options, emulate};
use xlac_ir::interpret;

use crate::back_ends::agrees_on_other_vendors;
use crate::support::{
    COMPILER, CPU, GPU, GPU_TARGET, agrees, agrees_with, arguments, assert_close, import, listing, no_externals,
    options_for, source,
};

#[derive(Debug, PartialEq)]
enum Form {
    Registers,
    /// A parallel region of several blocks.
    Blocks,
    OneKernel,
    Launches,
}

fn form(text: &str) -> Form {
    let ir = listing(text, GPU_TARGET, Listing::Ir);
    let (kernels, plan) = ir.split_once("main\n").unwrap();
    let repeats = |part: &str| part.contains("repeat ") || part.contains("test\n");
    match (repeats(plan), repeats(kernels)) {
        (true, _) => Form::Launches,
        _ if kernels.contains(" instances\n") && !kernels.contains("parallel 1 instances") => Form::Blocks,
        (_, true) => Form::OneKernel,
        _ => Form::Registers,
    }
}

macro_rules! loops {
    ($($name:ident: $form:ident,)*) => {$(
        #[test]
        fn $name() {
            let text = include_str!(concat!("../programs/loops/", stringify!($name), ".mlir"));
            agrees(text);
            agrees_on_other_vendors(text);
            assert_eq!(form(text), Form::$form);
        }
    )*};
}

loops! {
    rows_stop_apart: Registers,
    small_state: Registers,
    gradient: Registers,
    nested: Registers,
    rotating_state: Registers,
    batched_filter: Blocks,
    rows_with_long_state: Blocks,
    carried_condition: Blocks,
    factorisations: Blocks,
    sorted_rows: Blocks,
    histogram: OneKernel,
    hierarchical_gradient: OneKernel,
    branches: OneKernel,
    zero_trips: OneKernel,
    early_exit: OneKernel,
    aliased_state: OneKernel,
    stencil: OneKernel,
    reads_its_output: OneKernel,
    recurrent: Blocks,
}

#[test]
fn a_large_stencil_takes_several_steps_in_a_pass_and_keeps_its_bits() {
    let sizes =
        [("21", "101"), ("20", "100"), ("19", "99"), ("35", "132"), ("34", "131"), ("33", "130"), ("<5>", "<11>")];
    let small = include_str!("../programs/loops/stencil.mlir").to_owned();
    let text = sizes.iter().fold(small, |text, (from, to)| text.replace(from, to));
    let (program, usual) = (import(&text), Options::new(GPU_TARGET));
    let mut miniature = usual.clone();
    miniature.miniature = true;
    miniature.disabled_passes.insert("parallel-regions");
    let ir = COMPILER.emit("test.mlir", source(&text), &miniature, Listing::Ir).unwrap();
    assert!(ir.contains("repeat 2 times") && ir.contains("repeat 3 times"), "11 steps are 2 of 4, and 3:\n{ir}");
    let run = |options| emulate::run(&program, options, &arguments(&program), &mut no_externals).unwrap();
    assert_eq!(run(&miniature), run(&usual));
}

#[test]
fn loops_stack_in_and_prefetch_from_the_hosts_memory() {
    crate::support::agrees(include_str!("../filetests/offload.mlir"));
    crate::support::agrees(include_str!("../filetests/prefetch.mlir"));
}

/// Programs this small would all be parallel regions.
#[test]
fn loops_agree_in_the_forms_of_larger_ones() {
    let programs = [
        include_str!("../filetests/sink-matmuls.mlir"),
        include_str!("../filetests/fuse-loops.mlir"),
        include_str!("../programs/loops/converges_together.mlir"),
        include_str!("../programs/loops/branches.mlir"),
        include_str!("../programs/loops/early_exit.mlir"),
        include_str!("../programs/loops/aliased_state.mlir"),
        include_str!("../programs/loops/reads_its_output.mlir"),
    ];
    let without_regions = |mut options: Options| {
        options.disabled_passes.insert("parallel-regions");
        options.tf32 = false;
        options
    };
    for text in programs {
        let (program, options) = (import(text), without_regions(Options::new(GPU_TARGET)));
        let expected = interpret::run(&program.graph, &arguments(&program), &mut no_externals).unwrap();
        let emulated = emulate::run(&program, &options, &arguments(&program), &mut no_externals).unwrap();
        assert_close("emulated GPU", &emulated, &expected);
        for device in [&*CPU].into_iter().chain(&*GPU) {
            agrees_with(text, device, &without_regions(options_for(device)));
        }
    }
}

#[test]
fn a_recurrent_layer_is_one_kernel_that_keeps_its_weights() {
    let text = include_str!("../filetests/stationary-weights.mlir");
    let (ir, schedules) =
        (listing(text, GPU_TARGET, Listing::Ir), listing(text, GPU_TARGET, Listing::After(Stage::Schedule)));
    assert!(!ir.contains("library") && form(text) == Form::OneKernel, "{ir}");
    assert!(schedules.contains("weight-stationary"), "{schedules}");
}

#[test]
fn many_rows_do_not_each_repeat_what_they_share() {
    // The rows only scale by a scalar, whose update is most of the work.
    let text = |rows: i64| {
        format!(
            "func.func @main(%x: tensor<{rows}xf32>, %start: tensor<f32>) -> tensor<{rows}xf32> {{
                %zero = stablehlo.constant dense<0> : tensor<i32>
                %one = stablehlo.constant dense<1> : tensor<i32>
                %steps = stablehlo.constant dense<20> : tensor<i32>
                %end:3 = stablehlo.while(%i = %zero, %shared = %start, %rows = %x) : tensor<i32>, tensor<f32>, tensor<{rows}xf32>
                cond {{
                    %more = stablehlo.compare LT, %i, %steps : (tensor<i32>, tensor<i32>) -> tensor<i1>
                    stablehlo.return %more : tensor<i1>
                }} do {{
                    %sine = stablehlo.sine %shared : tensor<f32>
                    %scale = stablehlo.exponential %sine : tensor<f32>
                    %scales = stablehlo.broadcast_in_dim %scale, dims = [] : (tensor<f32>) -> tensor<{rows}xf32>
                    %scaled = stablehlo.multiply %rows, %scales : tensor<{rows}xf32>
                    %next = stablehlo.add %i, %one : tensor<i32>
                    stablehlo.return %next, %scale, %scaled : tensor<i32>, tensor<f32>, tensor<{rows}xf32>
                }}
                return %end#2 : tensor<{rows}xf32>
            }}"
        )
    };
    let is_register_loop =
        |rows| listing(&text(rows), options_for(&CPU).machine, Listing::Ir).contains("slot 1 of loop");
    assert!(is_register_loop(16) && !is_register_loop(1 << 16));
    agrees(&text(4096));
}
