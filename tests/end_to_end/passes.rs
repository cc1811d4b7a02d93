//! What the passes do to a program, and that it still means the same.

use std::fmt::Write;

use xlac_compiler::{Listing, Machine, Options};

use crate::support::{COMPILER, GPU_TARGET, agrees, compile, listing, source};

macro_rules! program {
    ($name:literal) => {
        include_str!(concat!("../programs/passes/", $name, ".mlir"))
    };
}

/// The commands of a program that agrees with the interpreter, and the text of its kernels.
fn checked_plan(text: &str) -> (Vec<String>, String) {
    agrees(text);
    let ir = listing(text, GPU_TARGET, Listing::Ir);
    let (kernels, plan) = ir.split_once("main\n").unwrap();
    (plan.lines().map(|line| line.trim().into()).collect(), kernels.into())
}

#[test]
fn layout_removes_a_transpose() {
    let (plan, kernels) = checked_plan(program!("transposed_chain"));
    assert_eq!(plan.len(), 1);
    assert!(kernels.contains("for (i0 < 2000)\n"), "one flat loop has no room for a transpose:\n{kernels}");
}

#[test]
fn layout_keeps_channels_last_between_convolutions() {
    let (plan, kernels) = checked_plan(program!("channels_first"));
    let convolutions: Vec<_> = (0..plan.len()).filter(|&step| plan[step].starts_with("library convolution")).collect();
    let between = &plan[convolutions[0] + 1..convolutions[1]];
    assert_eq!(between.len(), 1, "{plan:?}");
    assert!(kernels.contains("for (i0 < 576)\n"), "the activation is not a flat loop:\n{kernels}");
}

#[test]
fn a_recomputed_value_equals_itself() {
    agrees(program!("maximum_equals_itself"));
}

#[test]
fn an_update_that_reads_its_target_is_still_in_place() {
    let (plan, _) = checked_plan(program!("update_reads_target"));
    assert!(plan.iter().all(|command| !command.starts_with("copy")), "{plan:?}");
}

#[test]
fn donated_arguments_are_read_before_they_are_overwritten() {
    agrees(program!("donated_swap"));
}

#[test]
fn a_one_hot_scatter_joins_the_row_kernel() {
    let text = program!("cross_entropy");
    assert_eq!(checked_plan(text).0.len(), 2);
    assert!(compile(text, &Options::new(GPU_TARGET)).main().memory.temp < 70 * 301);
}

#[test]
fn a_sum_of_one_hot_rows_is_their_one_element() {
    let (plan, kernels) = checked_plan(program!("sum_of_one_hot_rows"));
    assert!(plan.len() == 1 && !kernels.contains("reduce"), "{kernels}");
}

#[test]
fn a_concatenation_of_concatenations_copies_each_part_once() {
    let (plan, _) = checked_plan(program!("nested_concatenations"));
    assert!(plan.iter().all(|command| !command.contains("tmp")), "{plan:?}");
}

#[test]
fn nested_calls_are_not_inlined_without_bound() {
    let ty = "tensor<8xi32>";
    let doubling = |depth: usize| {
        let mut text = format!(
            "func.func @f0(%x: {ty}) -> {ty} {{\n%0 = stablehlo.multiply %x, %x : {ty}\n%1 = stablehlo.not %0 : {ty}\nreturn %1 : {ty} }}\n"
        );
        for level in 1..=depth {
            let (name, call) =
                (if level == depth { "main".into() } else { format!("f{level}") }, format!("call @f{}", level - 1));
            let body = format!("%0 = {call}(%x) : ({ty}) -> {ty}\n%1 = {call}(%0) : ({ty}) -> {ty}\nreturn %1 : {ty}");
            writeln!(text, "func.func @{name}(%x: {ty}) -> {ty} {{\n{body} }}").unwrap();
        }
        text
    };
    assert!(listing(&doubling(40), Machine::host_cpu(), Listing::Ir).lines().count() < 20_000);
    agrees(&doubling(11));
}

#[test]
fn products_of_a_loops_inputs_are_taken_before_it() {
    for text in [program!("joined_recurrence"), program!("reverse_recurrence")] {
        agrees(text);
        let mut options = Options::new(GPU_TARGET);
        options.disabled_passes.extend(["parallel-regions", "stationary-weights"]);
        let ir = COMPILER.emit("test.mlir", source(text), &options, Listing::Ir).unwrap();
        let plan: Vec<String> = ir.split_once("main\n").unwrap().1.lines().map(|line| line.trim().into()).collect();
        let (before, within) = plan.split_at(plan.iter().position(|line| line.starts_with("repeat")).unwrap());
        let products = |part: &[String]| part.iter().filter(|line| line.starts_with("library dot")).count();
        assert_eq!((products(before), products(within)), (1, 1), "{plan:?}");
    }
}

#[test]
fn a_convolutions_gradients_are_the_librarys_own() {
    let (plan, _) = checked_plan(program!("convolution_gradients"));
    assert_eq!(plan.iter().filter(|line| line.starts_with("library convolution_gradient")).count(), 2, "{plan:?}");
}

#[test]
fn the_parts_of_a_concatenation_share_their_reads() {
    let text = program!("gated_gradient");
    agrees(text);
    // Only on a CPU is so small a concatenation written in parts.
    assert_eq!(listing(text, Machine::host_cpu(), Listing::Ir).matches("= kernel").count(), 1);
}

#[test]
fn a_softmax_across_memory_is_one_kernel() {
    assert_eq!(checked_plan(program!("column_softmax")).0.len(), 1);
}

#[test]
fn a_few_largest_are_picked_without_a_sort() {
    let (_, kernels) = checked_plan(program!("few_largest"));
    assert!(!kernels.contains("sort"), "{kernels}");
}

#[test]
fn an_output_that_a_loop_overwrites_is_not_filled_first() {
    for text in [program!("joined_recurrence"), program!("reverse_recurrence")] {
        let (plan, _) = checked_plan(text);
        assert_eq!(plan.iter().filter(|command| command.contains("out0")).count(), 1, "{plan:?}");
    }
}

#[test]
fn a_pictures_window_is_folded_into_its_channels() {
    let (plan, _) = checked_plan(program!("picture_convolution"));
    assert!(
        plan.iter().any(|line| line.starts_with("library convolution") && line.contains("[36, 7, 1, 32]")),
        "{plan:?}"
    );
}

#[test]
fn padding_hides_a_value_that_never_leaves_the_kernel() {
    assert_eq!(checked_plan(program!("padded_neighbour")).0.len(), 1);
}

#[test]
fn a_row_of_short_runs_is_reduced_across_them_first() {
    let (_, kernels) = checked_plan(program!("short_runs"));
    assert!(kernels.contains("along (i2 < 1900)") || kernels.contains("along (i3 < 1900)"), "{kernels}");
}

#[test]
fn a_launch_has_few_enough_parameters_for_every_vendor() {
    let (part, count) = ("tensor<256x1xf32>", 600);
    let each = |text: &dyn Fn(usize) -> String| Vec::from_iter((0..count).map(text)).join(", ");
    let text = format!(
        "func.func @main({}) -> tensor<256x{count}xf32> {{
          %all = stablehlo.concatenate {}, dim = 1 : ({}) -> tensor<256x{count}xf32>
          return %all : tensor<256x{count}xf32>
        }}",
        each(&|number| format!("%x{number}: {part}")),
        each(&|number| format!("%x{number}")),
        each(&|_| part.into()),
    );
    let ir = listing(&text, GPU_TARGET, Listing::Ir);
    let most = ir.lines().filter(|line| line.contains("= kernel")).map(|line| line.matches(": ").count()).max();
    assert!((1..512).contains(&most.unwrap()), "{most:?}");
}

/// The weight is large enough for a CPU to prefetch its panels. It is also gathered from, as a tied embedding is.
#[test]
fn packed_weights_serve_every_use() {
    let elements = (0..272 * 128).flat_map(|place| ((place * 7 % 13) as f32 - 6.0).to_le_bytes());
    let bytes = String::from_iter(elements.map(|byte| format!("{byte:02X}")));
    for (rows, k, n, axis) in [(1, 128, 272, 1), (13, 128, 272, 1), (7, 272, 128, 0)] {
        let text = format!(
            r#"!w = tensor<272x128xf32>
            func.func @main(%x: tensor<{rows}x{k}xf32>, %row: tensor<i32>) -> (tensor<{rows}x{n}xf32>, tensor<2x128xf32>) {{
              %w = stablehlo.constant dense<"0x{bytes}"> : !w
              %y = stablehlo.dot_general %x, %w, contracting_dims = [1] x [{axis}] : (tensor<{rows}x{k}xf32>, !w) -> tensor<{rows}x{n}xf32>
              %z = stablehlo.dynamic_slice %w, %row, %row, sizes = [2, 128] : (!w, tensor<i32>, tensor<i32>) -> tensor<2x128xf32>
              return %y, %z : tensor<{rows}x{n}xf32>, tensor<2x128xf32>
            }}"#
        );
        agrees(&text);
        let executable = compile(&text, &Options::new(Machine::host_cpu()));
        assert_eq!(executable.pjx().blobs.iter().filter(|blob| blob.len() == 272 * 128 * 4).count(), 1);
    }
}
