//! Whole programs for every level of instruction set: run where this processor can, and otherwise compiled.

use xlac_codegen::Cpu;
use xlac_compiler::{Language, Listing, Machine, Options};
use xlac_ir::interpret;

use crate::support::{CPU, arguments, assert_close, compile, execute, import, listing, no_externals};

const LEVELS: [Cpu; 4] = [Cpu::Sse4, Cpu::Avx2, Cpu::Avx512, Cpu::Neon];
/// These differ from AVX-512 only in their matmuls.
const MATMUL_LEVELS: [Cpu; 3] = [Cpu::Avx512Vnni, Cpu::Avx512Bf16, Cpu::Amx];

fn runs_here(level: Cpu) -> bool {
    let (machine, here) = (Machine::Cpu(level), &CPU.description().target);
    let has = |feature: &&str| here.features.iter().any(|known| known == feature);
    machine.architecture() == here.architecture && machine.features().iter().all(has)
}

fn agrees_at(levels: &[Cpu], text: &str) {
    let program = import(text);
    let arguments = arguments(&program);
    let expected = interpret::run(&program.graph, &arguments, &mut no_externals).unwrap();
    for &level in levels {
        let executable = compile(text, &Options::new(Machine::Cpu(level)));
        if runs_here(level) {
            assert_close(&format!("{level:?}"), &execute(&executable, &CPU, &program, &arguments), &expected);
        } else {
            let refusal = executable.load(&CPU).err().expect("code for another processor is refused");
            eprintln!("skipped running {level:?}: {refusal}");
        }
    }
}

macro_rules! programs {
    ($($folder:ident: $($name:ident)*;)*) => {$($(
        #[test]
        fn $name() {
            agrees_at(&LEVELS, include_str!(concat!("../programs/", stringify!($folder), "/", stringify!($name), ".mlir")));
        }
    )*)*};
}

programs! {
    processors: channels_first channels_last turned_products kept_stencil small_filter short_rows dilated_inputs;
    kernels: map transpose softmax row_and_column gather scatter scan sort top_k register_loop;
}

fn assembly(text: &str, level: Cpu) -> String {
    listing(text, Machine::Cpu(level), Listing::Code(Language::Assembly))
}

#[test]
fn signed_bytes_are_multiplied_four_at_a_time() {
    let text = "!a = tensor<2x66x3x11xi8>
    !b = tensor<11x70x2x3xi8>
    func.func @main(%a: !a, %b: !b) -> tensor<2x66x70xi32> {
      %c = stablehlo.constant dense<77> : !a
      %d = stablehlo.constant dense<64> : !b
      %x = stablehlo.multiply %a, %c : !a
      %y = stablehlo.multiply %b, %d : !b
      %0 = stablehlo.dot_general %x, %y, batching_dims = [0] x [2], contracting_dims = [2, 3] x [3, 0]
          : (!a, !b) -> tensor<2x66x70xi32>
      return %0 : tensor<2x66x70xi32>
    }";
    agrees_at(&MATMUL_LEVELS, text);
    assert!(assembly(text, Cpu::Avx512Vnni).contains("vpdpbusd"));
}

#[test]
fn narrow_products_take_the_instructions_of_their_level() {
    let text = include_str!("../programs/processors/narrow_products.mlir");
    agrees_at(&[&LEVELS[..], &MATMUL_LEVELS].concat(), text);
    let wanted: [(Cpu, &[&str]); 4] = [
        (Cpu::Avx2, &["vpmaddwd"]),
        (Cpu::Avx512Vnni, &["vpdpwssd"]),
        (Cpu::Avx512Bf16, &["vdpbf16ps"]),
        (Cpu::Amx, &["ldtilecfg", "tdpbf16ps", "tdpbssd", "tilerelease"]),
    ];
    for (level, instructions) in wanted {
        let code = assembly(text, level);
        instructions
            .iter()
            .for_each(|instruction| assert!(code.contains(instruction), "{level:?} lacks {instruction}"));
    }
}

#[test]
fn a_loop_of_one_row_uses_vectors() {
    let text = include_str!("../programs/processors/small_filter.mlir");
    assert!(assembly(text, Cpu::Avx2).matches("vfmadd231ps").count() > 9);
    assert!(assembly(text, Cpu::Neon).matches("fmla").count() > 9);
}

/// Packing these patches takes deeper loops, with more vector constants, than multiplying them does.
#[test]
fn the_sums_of_a_tile_stay_in_registers() {
    let text = "
        func.func @main(%x: tensor<1x256x28x28xf32>, %w: tensor<256x256x3x3xf32>) -> tensor<1x256x14x14xf32> {
          %y = stablehlo.convolution(%x, %w) dim_numbers = [b, f, 0, 1]x[o, i, 0, 1]->[b, f, 0, 1],
            window = {stride = [2, 2], pad = [[0, 1], [0, 1]]} {batch_group_count = 1 : i64, feature_group_count = 1 : i64}
            : (tensor<1x256x28x28xf32>, tensor<256x256x3x3xf32>) -> tensor<1x256x14x14xf32>
          return %y : tensor<1x256x14x14xf32>
        }";
    for level in [Cpu::Avx2, Cpu::Avx512] {
        let code = assembly(text, level);
        let bodies = code.split("\n.LBB").filter_map(|block| Some(block.split_once("\n\tj")?.0));
        let tiles: Vec<&str> = bodies.filter(|body| body.matches("vfmadd").count() >= 8).collect();
        assert!(!tiles.is_empty() && tiles.iter().all(|tile| !tile.contains("%rsp")), "{code}");
    }
}

#[test]
fn a_result_that_bypasses_the_caches_is_complete() {
    let text = "
        func.func @main(%x: tensor<1028xi32>) -> tensor<7001x1028xi32> {
          %rows = stablehlo.iota dim = 0 : tensor<7001x1028xi32>
          %columns = stablehlo.broadcast_in_dim %x, dims = [1] : (tensor<1028xi32>) -> tensor<7001x1028xi32>
          %sum = stablehlo.add %rows, %columns : tensor<7001x1028xi32>
          return %sum : tensor<7001x1028xi32>
        }";
    assert!(assembly(text, Cpu::Avx2).contains("movnt"));
    let program = import(text);
    let arguments = arguments(&program);
    let result = execute(&compile(text, &Options::new(Machine::host_cpu())), &CPU, &program, &arguments).remove(0);
    let columns: Vec<i32> = arguments[0].iter().map(|element| element.to_int() as i32).collect();
    for (row, bytes) in (0..).zip(result.data.chunks(4 * columns.len())) {
        let is_right = |(column, bytes): (&i32, &[u8])| (row + column).to_le_bytes() == bytes;
        assert!(columns.iter().zip(bytes.chunks(4)).all(is_right), "row {row}");
    }
}
