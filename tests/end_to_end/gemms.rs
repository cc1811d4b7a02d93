//! The generated GEMMs of `sm_90`. Operands are small whole numbers, so every type and order gives one result.

use xlac_codegen::Stage;
use xlac_compiler::{Listing, Options, emulate};
use xlac_frontend::Program;
use xlac_ir::scalar::Scalar;
use xlac_ir::{DType, Literal, interpret};
use xlac_runtime::Device;

use crate::support::{
    COMPILER, GPU, GPU_TARGET, arguments, assert_close, compile, execute, import, listing, no_externals, source,
};

fn whole_numbers(program: &Program) -> Vec<Literal> {
    let whole = |x: Scalar| if x.dtype().is_float() { Scalar::from_f64(x.dtype(), x.to_f64().round()) } else { x };
    arguments(program).iter().map(|x| Literal::from_scalars(x.ty.clone(), x.iter().map(whole))).collect()
}

fn generating(cores: u32) -> Options {
    let mut options = Options::new(GPU_TARGET);
    (options.matrix_libraries, options.cores) = (false, Some(cores));
    options
}

fn hopper() -> Option<&'static Device> {
    GPU.as_ref().filter(|gpu| gpu.description().target.architecture.starts_with("sm_90"))
}

/// Checks the module as it is planned for so many `cores`, with a schedule that has all these `words`.
#[track_caller]
fn check_on(text: &str, arguments: &[Literal], cores: u32, words: &[&str]) {
    let mut options = generating(cores);
    let schedules = COMPILER.emit("test.mlir", source(text), &options, Listing::After(Stage::Schedule)).unwrap();
    assert!(words.iter().all(|word| schedules.contains(word)), "{schedules}");
    let program = import(text);
    let expected = interpret::run(&program.graph, arguments, &mut no_externals).unwrap();
    let emulated = emulate::run(&program, &options, arguments, &mut no_externals);
    assert_close("the emulator", &emulated.unwrap_or_else(|error| panic!("{error}")), &expected);
    for way in ["llvm", "nvrtc"] {
        options.machine = GPU_TARGET.via(way).unwrap();
        if let Some(gpu) = hopper() {
            assert_close(way, &execute(&compile(text, &options), gpu, &program, arguments), &expected);
        }
    }
}

#[track_caller]
pub fn check(text: &str, cores: u32, words: &[&str]) {
    check_on(text, &whole_numbers(&import(text)), cores, &[&["warp-specialised"], words].concat());
}

/// A matmul and a residual sum. Each operand has K `contracted` as its first (0) or last (1) dimension.
fn matmul([m, n, k]: [i64; 3], [operands, result]: [&str; 2], contracted: [usize; 2]) -> String {
    let ty = |free, dim| {
        if dim == 1 { format!("tensor<{free}x{k}x{operands}>") } else { format!("tensor<{k}x{free}x{operands}>") }
    };
    let (left, right, result) = (ty(m, contracted[0]), ty(n, contracted[1]), format!("tensor<{m}x{n}x{result}>"));
    let [first, second] = contracted;
    format!(
        "func.func @main(%a: {left}, %b: {right}, %c: {result}) -> {result} {{
            %p = stablehlo.dot_general %a, %b, contracting_dims = [{first}] x [{second}] : ({left}, {right}) -> {result}
            %s = stablehlo.add %p, %c : {result}
            return %s : {result}
        }}"
    )
}

#[test]
fn operands_of_16_bits_lie_either_way() {
    for contracted in [[0, 0], [0, 1], [1, 0], [1, 1]] {
        check(&matmul([72, 40, 136], ["f16", "f32"], contracted), 2, &[]);
    }
}

#[test]
fn other_types_are_transposed_in_registers_or_in_memory() {
    for types in [["f32", "f32"], ["i8", "i32"], ["f8E4M3FN", "f32"], ["f8E5M2", "bf16"]] {
        for contracted in [[1, 1], [1, 0], [0, 0]] {
            check(&matmul([32, 48, 272], types, contracted), 1, &[]);
        }
    }
}

#[test]
fn scales_of_8_bit_operands_move_to_the_product() {
    for [left, right] in [["f8E4M3FN", "f8E5M2"], ["i8", "i8"]] {
        let text = format!(
            "func.func @main(%a: tensor<64x144x{left}>, %b: tensor<80x144x{right}>, %s: tensor<80xf32>) -> tensor<64x80xf32> {{
                %x = stablehlo.convert %a : (tensor<64x144x{left}>) -> tensor<64x144xf32>
                %wide = stablehlo.convert %b : (tensor<80x144x{right}>) -> tensor<80x144xf32>
                %scales = stablehlo.broadcast_in_dim %s, dims = [0] : (tensor<80xf32>) -> tensor<80x144xf32>
                %w = stablehlo.multiply %wide, %scales : tensor<80x144xf32>
                %y = stablehlo.dot_general %x, %w, contracting_dims = [1] x [1] : (tensor<64x144xf32>, tensor<80x144xf32>) -> tensor<64x80xf32>
                return %y : tensor<64x80xf32>
            }}"
        );
        // A step takes 128 bytes along K.
        check(&text, 2, &["x128 "]);
    }
}

#[test]
fn the_library_keeps_the_matmuls_that_it_is_best_at() {
    let is_generated = |sizes: [i64; 3], follower: &str| {
        let text = matmul(sizes, ["bf16", "bf16"], [1, 0]).replace("stablehlo.add", follower);
        let schedules = Listing::After(Stage::Schedule);
        COMPILER.emit("test.mlir", source(&text), &Options::new(GPU_TARGET), schedules).unwrap().contains("gemm")
    };
    assert!(!is_generated([4096, 4096, 1024], "stablehlo.add"));
    assert!(is_generated([4096, 4096, 1024], "stablehlo.multiply"));
    assert!(!is_generated([4096, 4096, 16384], "stablehlo.multiply"));
    assert!(is_generated([8, 4096, 1024], "stablehlo.add"));
}

#[test]
fn many_small_matrices_are_not_left_to_the_library() {
    let text = |batch: i64| {
        let ty = format!("tensor<{batch}x32x32xbf16>");
        format!(
            "func.func @main(%a: {ty}, %b: {ty}) -> {ty} {{
                %p = stablehlo.dot_general %a, %b, batching_dims = [0] x [0], contracting_dims = [2] x [1] : ({ty}, {ty}) -> {ty}
                return %p : {ty}
            }}"
        )
    };
    assert!(listing(&text(256), GPU_TARGET, Listing::Ir).contains("library"));
    assert!(!listing(&text(4096), GPU_TARGET, Listing::Ir).contains("library"));
    check(&text(24), 2, &["persistent"]);
}

#[test]
fn a_sum_of_matmuls_by_one_operand_is_one_matmul() {
    let [g, z] = ["tensor<3x24x24xbf16>", "tensor<3x24x64xbf16>"];
    for (operands, types, result, [first, second]) in [
        ("%g, %z", [g, z], z, ["[2] x [1]", "[1] x [1]"]),
        ("%z, %g", [z, g], "tensor<3x64x24xbf16>", ["[1] x [1]", "[1] x [2]"]),
    ] {
        let dot = |dims: &str| {
            let [left, right] = types;
            format!(
                "stablehlo.dot_general {operands}, batching_dims = [0] x [0], contracting_dims = {dims} : ({left}, {right}) -> {result}"
            )
        };
        let text = format!(
            "func.func @main(%g: {g}, %z: {z}) -> {result} {{
                %0 = {}
                %1 = {}
                %2 = stablehlo.add %0, %1 : {result}
                return %2 : {result}
            }}",
            dot(first),
            dot(second)
        );
        assert_eq!(listing(&text, GPU_TARGET, Listing::Ir).matches("library").count(), 1);
        check(&text, 2, &[]);
    }
}

/// So many layers, each after a short kernel. With `is_updated` the program first changes their weights.
fn decoder(layers: usize, [rows, width]: [i64; 2], is_updated: bool) -> String {
    let [x, w] = [rows, width].map(|rows| format!("tensor<{rows}x{width}xbf16>"));
    let parameters: String = (0..layers).map(|at| format!(", %w{at}: {w}")).collect();
    let layer = |at: usize| {
        let update = if is_updated { "negate" } else { "convert" };
        format!(
            "%a{at} = stablehlo.sign %x{at} : {x}
            %u{at} = stablehlo.{update} %w{at} : {w}
            %b{at}:2 = stablehlo.optimization_barrier %a{at}, %u{at} : {x}, {w}
            %c{at} = stablehlo.negate %b{at}#0 : {x}
            %x{} = stablehlo.dot %c{at}, {} : ({x}, {w}) -> {x}\n",
            at + 1,
            if is_updated { format!("%b{at}#1") } else { format!("%w{at}") }
        )
    };
    let body: String = (0..layers).map(layer).collect();
    format!("func.func @main(%x0: {x}{parameters}) -> {x} {{ {body} return %x{layers} : {x} }}")
}

#[test]
fn weights_are_read_early_only_if_nothing_writes_them() {
    for is_updated in [false, true] {
        let text = decoder(1, [8, 768], is_updated);
        let lir = COMPILER.emit("test.mlir", source(&text), &generating(16), Listing::After(Stage::Lower)).unwrap();
        let (before_waiting, _) = lir.split_once("await_earlier_launches").unwrap();
        assert_eq!(before_waiting.contains("copy_tile"), !is_updated, "{lir}");
        assert_eq!(lir.matches("makes_way").count(), usize::from(!is_updated), "{lir}");
        check(&text, 16, &[]);
    }
}

#[test]
fn the_first_launch_reads_nothing_before_the_program_before_it_has_ended() {
    assert!(!listing(&matmul([8, 4096, 1024], ["bf16", "bf16"], [1, 0]), GPU_TARGET, Listing::Ir).contains("settled"));
}

#[test]
fn a_vector_meets_its_matrices_in_tile_pipelines_only_in_a_long_chain() {
    let pipelines = |layers, width| {
        let schedules = listing(&decoder(layers, [1, width], false), GPU_TARGET, Listing::After(Stage::Schedule));
        schedules.contains("warp-specialised")
    };
    assert!(pipelines(4, 4096));
    assert!(!pipelines(2, 4096) && !pipelines(4, 1024));
}

#[test]
fn persistent_blocks_go_round_both_rings() {
    check(&matmul([376, 248, 136], ["bf16", "bf16"], [1, 0]), 1, &["persistent"]);
}

#[test]
fn a_cluster_splits_a_long_sum() {
    check(&matmul([8, 72, 3000], ["bf16", "bf16"], [1, 0]), 132, &["split_k=8"]);
}

#[test]
fn weights_of_4_bits_are_expanded_in_registers() {
    let text = "func.func @main(%x: tensor<8x512xbf16>, %w: tensor<256x512xui8>, %s: tensor<4x512xbf16>) -> tensor<8x512xbf16> {
        %mask = stablehlo.constant dense<3> : tensor<256x512xui8>
        %shift = stablehlo.constant dense<2> : tensor<256x512xui8>
        %low = stablehlo.and %w, %mask : tensor<256x512xui8>
        %high = stablehlo.shift_right_logical %w, %shift : tensor<256x512xui8>
        %l = stablehlo.reshape %low : (tensor<256x512xui8>) -> tensor<256x1x512xui8>
        %h = stablehlo.reshape %high : (tensor<256x512xui8>) -> tensor<256x1x512xui8>
        %both = stablehlo.concatenate %l, %h, dim = 1 : (tensor<256x1x512xui8>, tensor<256x1x512xui8>) -> tensor<256x2x512xui8>
        %groups = stablehlo.reshape %both : (tensor<256x2x512xui8>) -> tensor<4x128x512xui8>
        %wide = stablehlo.convert %groups : (tensor<4x128x512xui8>) -> tensor<4x128x512xbf16>
        %scales = stablehlo.broadcast_in_dim %s, dims = [0, 2] : (tensor<4x512xbf16>) -> tensor<4x128x512xbf16>
        %scaled = stablehlo.multiply %wide, %scales : tensor<4x128x512xbf16>
        %matrix = stablehlo.reshape %scaled : (tensor<4x128x512xbf16>) -> tensor<512x512xbf16>
        %y = stablehlo.dot_general %x, %matrix, contracting_dims = [1] x [0] : (tensor<8x512xbf16>, tensor<512x512xbf16>) -> tensor<8x512xbf16>
        return %y : tensor<8x512xbf16>
    }";
    check(text, 2, &[]);
    check(&text.replace("<8x", "<1x"), 132, &[]);
    assert!(!listing(text, GPU_TARGET, Listing::Ir).contains("tmp"));
}

#[test]
fn pairs_of_weights_are_expanded_to_the_same_bits_as_single_ones() {
    for (dtype, codes, mask, zero) in
        [("bf16", "ui8", 15, 8), ("f16", "ui8", 255, 0), ("f16", "i8", -1, 3), ("bf16", "i8", -1, 5)]
    {
        let [x, w, s, wide, y] =
            [("32x32", dtype), ("32x8192", codes), ("8192", dtype), ("32x8192", dtype), ("32x8192", dtype)]
                .map(|(dims, dtype)| format!("tensor<{dims}x{dtype}>"));
        let text = format!(
            "func.func @main(%x: {x}, %w: {w}, %s: {s}) -> {y} {{
                %mask = stablehlo.constant dense<{mask}> : {w}
                %zero = stablehlo.constant dense<{zero}.0> : {wide}
                %field = stablehlo.and %w, %mask : {w}
                %wide = stablehlo.convert %field : ({w}) -> {wide}
                %centred = stablehlo.subtract %wide, %zero : {wide}
                %scales = stablehlo.broadcast_in_dim %s, dims = [1] : ({s}) -> {wide}
                %scaled = stablehlo.multiply %centred, %scales : {wide}
                %y = stablehlo.dot %x, %scaled : ({x}, {wide}) -> {y}
                return %y : {y}
            }}"
        );
        // Every byte meets a row of the identity, so the result is the weights themselves.
        let (program, mut options) = (import(&text), generating(2));
        let mut arguments = arguments(&program);
        let filled = |like: &Literal, value: &dyn Fn(i64) -> i64| {
            let element = |at| Scalar::from_f64(DType::I32, value(at) as f64).convert(like.ty.dtype);
            Literal::from_scalars(like.ty.clone(), (0..like.ty.elements()).map(element))
        };
        (arguments[0], arguments[1]) =
            (filled(&arguments[0], &|at| (at % 33 == 0).into()), filled(&arguments[1], &|at| at + at / 256));
        options.disabled_passes.insert("quantized-matmuls");
        let ptx = COMPILER.emit("test.mlir", source(&text), &options, Listing::After(Stage::Emit)).unwrap();
        assert!(ptx.contains(&format!("mul.rn.{dtype}x2")), "{ptx}");
        let values = |results: Vec<Literal>| Vec::from_iter(results[0].iter().map(Scalar::to_f64));
        let expected = values(interpret::run(&program.graph, &arguments, &mut no_externals).unwrap());
        assert_eq!(values(emulate::run(&program, &options, &arguments, &mut no_externals).unwrap()), expected);
        if let Some(gpu) = hopper() {
            assert_eq!(values(execute(&compile(&text, &options), gpu, &program, &arguments)), expected);
        }
    }
}

/// A ragged dot and the gradients of its operands, for groups of these sizes.
fn grouped_matmuls(dtype: &str, sizes: [i32; 4]) -> (String, Vec<Literal>) {
    let [x, w, y] = ["150x72", "4x72x40", "150x40"].map(|dims| format!("tensor<{dims}x{dtype}>"));
    let dot = |operands: &str, [left, right]: [usize; 2], groups: &str, types: [&String; 3]| {
        format!(
            "\"chlo.ragged_dot\"({operands}, %sizes) {{ragged_dot_dimension_numbers = #chlo.ragged_dot<
                lhs_contracting_dimensions = [{left}], rhs_contracting_dimensions = [{right}],
                lhs_ragged_dimensions = [0]{groups}>}} : ({}, {}, tensor<4xi32>) -> {}",
            types[0], types[1], types[2]
        )
    };
    let text = format!(
        "func.func @main(%x: {x}, %w: {w}, %dy: {y}, %sizes: tensor<4xi32>) -> ({y}, {x}, {w}) {{
            %y = {}
            %dx = {}
            %dw = {}
            return %y, %dx, %dw : {y}, {x}, {w}
        }}",
        dot("%x, %w", [1, 1], ", rhs_group_dimensions = [0]", [&x, &w, &y]),
        dot("%dy, %w", [1, 2], ", rhs_group_dimensions = [0]", [&y, &w, &x]),
        dot("%x, %dy", [0, 0], "", [&x, &y, &w]),
    );
    let mut arguments = whole_numbers(&import(&text));
    let ty = arguments[3].ty.clone();
    arguments[3] = Literal::from_scalars(ty.clone(), sizes.map(|size| Scalar::from_int(ty.dtype, size.into())));
    (text, arguments)
}

#[test]
fn groups_may_be_empty_and_need_not_cover_the_rows() {
    for (dtype, sizes, cores) in
        [("f16", [3, 0, 131, 9], 3), ("f32", [70, -5, 200, 1], 2), ("f16", [0, 150, 0, 0], 132)]
    {
        let (text, arguments) = grouped_matmuls(dtype, sizes);
        check_on(&text, &arguments, cores, &["persistent"]);
    }
}

#[test]
fn other_devices_multiply_groups_block_by_block() {
    for sizes in [[3, 0, 131, 9], [40, 40, 0, 200]] {
        let (text, arguments) = grouped_matmuls("f32", sizes);
        crate::support::agrees_on(&text, &arguments);
    }
}

#[test]
fn two_matmuls_of_one_operand_share_a_kernel() {
    for (dtype, rows, cores) in [("f16", 136, 1), ("f32", 8, 4)] {
        let [x, w, y] = [[rows, 200], [200, 136], [rows, 136]].map(|[m, n]| format!("tensor<{m}x{n}x{dtype}>"));
        let text = format!(
            "func.func @main(%x: {x}, %gate: {w}, %up: {w}) -> {y} {{
                %g = stablehlo.dot_general %x, %gate, contracting_dims = [1] x [0] : ({x}, {w}) -> {y}
                %u = stablehlo.dot_general %x, %up, contracting_dims = [1] x [0] : ({x}, {w}) -> {y}
                %y = stablehlo.subtract %g, %u : {y}
                return %y : {y}
            }}"
        );
        check(&text, cores, &[]);
        assert_eq!(compile(&text, &generating(cores)).program().kernels.len(), 1);
    }
}

#[test]
fn a_batch_of_small_matrices_is_multiplied_in_registers() {
    let ty = "tensor<96x16x16xf32>";
    let text = format!(
        "func.func @main(%a: {ty}, %b: {ty}) -> {ty} {{
            %p = stablehlo.dot_general %a, %b, batching_dims = [0] x [0], contracting_dims = [2] x [1] : ({ty}, {ty}) -> {ty}
            return %p : {ty}
        }}"
    );
    check_on(&text, &whole_numbers(&import(&text)), 1, &["sliding window"]);
}

#[test]
fn narrow_layers_keep_their_activations_in_registers() {
    for (dtype, [input, hidden]) in [("f16", [21, 72]), ("f32", [8, 20])] {
        let [x, h, first, second] = [[300, input], [300, hidden], [input, hidden], [hidden, hidden]]
            .map(|[m, n]| format!("tensor<{m}x{n}x{dtype}>"));
        let text = format!(
            "func.func @main(%x: {x}, %first: {first}, %second: {second}) -> ({x}, {h}) {{
                %p = stablehlo.dot_general %x, %first, contracting_dims = [1] x [0] : ({x}, {first}) -> {h}
                %a = stablehlo.sign %p : {h}
                %q = stablehlo.dot_general %a, %second, contracting_dims = [1] x [0] : ({h}, {second}) -> {h}
                %b = stablehlo.add %q, %a : {h}
                %y = stablehlo.dot_general %b, %first, contracting_dims = [1] x [1] : ({h}, {first}) -> {x}
                return %y, %b : {x}, {h}
            }}"
        );
        check_on(&text, &whole_numbers(&import(&text)), 1, &["chain of narrow layers"]);
        assert_eq!(compile(&text, &generating(1)).program().kernels.len(), 1);
    }
    let text = matmul([200, 24, 40], ["bf16", "bf16"], [1, 0]);
    check_on(&text, &whole_numbers(&import(&text)), 2, &["narrow layers"]);
}

#[test]
fn an_epilogue_sums_the_columns() {
    for (dtype, [m, n, k], cores) in
        [("f16", [300, 200, 88], 2), ("f32", [270, 136, 136], 4), ("bf16", [130, 24, 16], 1)]
    {
        let [x, w, y] = [[m, k], [k, n], [m, n]].map(|[m, n]| format!("tensor<{m}x{n}x{dtype}>"));
        let (wide, row) = (format!("tensor<{m}x{n}xf32>"), format!("tensor<{n}xf32>"));
        let text = format!(
            "func.func @main(%x: {x}, %w: {w}, %c: {wide}, %start: tensor<f32>) -> ({wide}, {row}, {row}) {{
                %p = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0] : ({x}, {w}) -> {y}
                %wide = stablehlo.convert %p : ({y}) -> {wide}
                %y = stablehlo.multiply %wide, %c : {wide}
                %zero = stablehlo.constant dense<0.0> : tensor<f32>
                %sum = stablehlo.reduce(%y init: %zero) applies stablehlo.add across dimensions = [0] : ({wide}, tensor<f32>) -> {row}
                %most = stablehlo.reduce(%wide init: %start) applies stablehlo.maximum across dimensions = [0] : ({wide}, tensor<f32>) -> {row}
                return %y, %sum, %most : {wide}, {row}, {row}
            }}"
        );
        check(&text, cores, &["with column sums"]);
    }
}

#[test]
fn thin_matmuls_of_one_operand_share_a_launch() {
    let [x, large, small, q, k] =
        [[8, 264], [264, 136], [264, 72], [8, 136], [8, 72]].map(|[m, n]| format!("tensor<{m}x{n}xf16>"));
    let text = format!(
        "func.func @main(%x: {x}, %wq: {large}, %wk: {small}) -> ({q}, {k}) {{
            %q = stablehlo.dot_general %x, %wq, contracting_dims = [1] x [0] : ({x}, {large}) -> {q}
            %k = stablehlo.dot_general %x, %wk, contracting_dims = [1] x [0] : ({x}, {small}) -> {k}
            return %q, %k : {q}, {k}
        }}"
    );
    check(&text, 132, &["side by side"]);
}

/// `results[layer] = x @ weights[layer]`, as in a scan over layers. With `passed`, the weights pass that operation first.
fn layer_of_a_stack([m, n, k]: [i64; 3], passed: &str) -> String {
    let [x, weights, results] =
        [format!("{m}x{k}"), format!("3x{k}x{n}"), format!("3x{m}x{n}")].map(|dims| format!("tensor<{dims}xbf16>"));
    let [slice, w, y, new] = [format!("1x{k}x{n}"), format!("{k}x{n}"), format!("{m}x{n}"), format!("1x{m}x{n}")]
        .map(|dims| format!("tensor<{dims}xbf16>"));
    let starts = "tensor<i32>, tensor<i32>, tensor<i32>";
    format!(
        "func.func @main(%results: {results} {{tf.aliasing_output = 0 : i32}}, %x: {x}, %weights: {weights}, %layer: tensor<i32>) -> {results} {{
            %zero = stablehlo.constant dense<0> : tensor<i32>
            %slice = stablehlo.dynamic_slice %weights, %layer, %zero, %zero, sizes = [1, {k}, {n}] : ({weights}, {starts}) -> {slice}
            %matrix = stablehlo.reshape %slice : ({slice}) -> {w}
            %w = stablehlo.{passed} %matrix : {w}
            %y = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0] : ({x}, {w}) -> {y}
            %new = stablehlo.reshape %y : ({y}) -> {new}
            %all = stablehlo.dynamic_update_slice %results, %new, %layer, %zero, %zero : ({results}, {new}, {starts}) -> {results}
            return %all : {results}
        }}"
    )
}

#[test]
fn a_layer_of_a_stack_is_read_and_written_where_it_lies() {
    let scratch = |sizes, passed, machine: &str| {
        compile(&layer_of_a_stack(sizes, passed), &Options::new(machine.parse().unwrap())).main().memory.temp
    };
    for passed in ["convert", "optimization_barrier"] {
        assert_eq!(scratch([2048, 4096, 2048], passed, "sm_90"), 0);
    }
    for (rows, machine) in [(16, "sm_90"), (128, "sm_90"), (16, "sm_80")] {
        assert!(scratch([rows, 4096, 2048], "convert", machine) < 4096 * 2048, "{rows} rows on {machine}");
    }
    check(&layer_of_a_stack([72, 40, 136], "convert"), 2, &[]);
}
