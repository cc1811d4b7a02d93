//! Seeded random programs, on every back end against the interpreter.
//!
//! Floats hold small whole numbers, and the generator knows how large each may grow, so sums in any order give the
//! same bits and results are compared exactly. Only long sums and patterns such as softmax have a tolerance.
//!
//! `XLAC_SEEDS=0..20000` chooses the programs. A failure is shrunk and printed, and then belongs in `regressions/`.

mod builder;
mod dynamic;
mod oracle;
mod program;
mod random;
mod sharding;
mod shrink;
mod steps;

use std::ops::Range;
use std::path::Path;

use oracle::Stage;
use program::Program;

const SHORT_RUN: Range<u64> = 0..90;
const SHORT_RUN_OF_STEPS: Range<u64> = 0..860;
const SHORT_RUN_OF_FILLING_STEPS: Range<u64> = 0..280;
const SHORT_RUN_OF_BATCHED_LOOPS: Range<u64> = 0..60;
const SHORT_RUN_OF_RECURRENCES: Range<u64> = 0..4;
const SHORT_RUN_OF_TILED_MATMULS: Range<u64> = 0..24;
const SHORT_RUN_OF_ATTENTION: Range<u64> = 0..40;
const SHORT_RUN_WITH_STACKS: Range<u64> = 0..32;
const SHORT_RUN_ON_A_MESH: Range<u64> = 0..60;
const SHORT_RUN_OF_DYNAMIC_SIZES: Range<u64> = 0..60;
/// These build C or C++ for each kernel.
const SHORT_RUN_ON_MODELS: Range<u64> = 0..8;

/// The programs from this seed on are large, and take seconds each.
const FIRST_LARGE: u64 = 1_000_000;

/// A run stops after this many, since shrinking takes far longer than checking.
const MAX_FAILURES: usize = 4;

fn seeds(usual: Range<u64>) -> Range<u64> {
    let Ok(text) = std::env::var("XLAC_SEEDS") else { return usual };
    let (start, end) = text.split_once("..").expect("XLAC_SEEDS is START..END");
    start.parse().unwrap()..end.parse().unwrap()
}

fn program(seed: u64) -> Program {
    builder::generate(seed, if seed < FIRST_LARGE { builder::BUDGETS } else { builder::LARGE_BUDGETS })
}

fn gpu_if_chosen() -> Option<Stage> {
    let is_chosen = std::env::var("XLAC_DEVICE").is_ok_and(|device| device == "cuda");
    assert!(!is_chosen || crate::support::GPU.is_some(), "XLAC_DEVICE asks for a GPU");
    is_chosen.then_some(Stage::Gpu)
}

#[test]
fn random_programs_agree() {
    check_seeds(seeds(SHORT_RUN), program, gpu_if_chosen());
}

#[test]
fn steps_that_fill_the_device_agree() {
    let stage = gpu_if_chosen().unwrap_or(Stage::EmulatedGpu);
    check_seeds(seeds(SHORT_RUN_OF_FILLING_STEPS), builder::generate_filling_step, Some(stage));
}

#[test]
fn tiled_matmuls_agree() {
    let generate = |seed| builder::generate_tiled_matmul(seed, if seed < FIRST_LARGE { 400_000 } else { 40_000_000 });
    check_seeds(seeds(SHORT_RUN_OF_TILED_MATMULS), generate, Some(gpu_if_chosen().unwrap_or(Stage::EmulatedGpu)));
}

#[test]
fn attention_agrees() {
    let stage = gpu_if_chosen().unwrap_or(Stage::EmulatedGpu);
    check_seeds(seeds(SHORT_RUN_OF_ATTENTION), builder::generate_attention, Some(stage));
}

#[test]
fn programs_with_stacks_agree() {
    check_seeds(seeds(SHORT_RUN_WITH_STACKS), builder::generate_with_stacks, gpu_if_chosen());
}

#[test]
fn single_steps_agree() {
    check_seeds(seeds(SHORT_RUN_OF_STEPS), builder::generate_step, Some(Stage::EmulatedGpu));
}

#[test]
fn batched_loops_agree() {
    check_seeds(seeds(SHORT_RUN_OF_BATCHED_LOOPS), builder::generate_batched_loop, gpu_if_chosen());
}

#[test]
fn recurrences_agree() {
    let stage = gpu_if_chosen().unwrap_or(Stage::EmulatedGpu);
    check_seeds(seeds(SHORT_RUN_OF_RECURRENCES), builder::generate_recurrence, Some(stage));
}

#[test]
fn programs_with_dynamic_sizes_agree() {
    seeds(SHORT_RUN_OF_DYNAMIC_SIZES).for_each(dynamic::check);
}

#[test]
fn sharded_programs_agree() {
    check_seeds(seeds(SHORT_RUN_ON_A_MESH), builder::generate_sharded, Some(Stage::Mesh));
}

#[test]
fn attention_on_the_model_of_hip_agrees() {
    check_seeds(seeds(SHORT_RUN_ON_MODELS), builder::generate_attention, Some(Stage::Hip));
}

#[test]
fn the_model_of_hip_agrees() {
    check_seeds(seeds(SHORT_RUN_ON_MODELS), program, Some(Stage::Hip));
}

#[test]
fn the_model_of_ascend_agrees() {
    let has_no_f64 = |&seed: &u64| !program(seed).text().contains("f64");
    check_seeds(seeds(SHORT_RUN_ON_MODELS).filter(has_no_f64), program, Some(Stage::Ascend));
}

#[test]
fn opencl_agrees() {
    let seeds = seeds(SHORT_RUN_ON_MODELS).filter(|_| crate::support::INTEL.is_some());
    check_seeds(seeds, program, Some(Stage::Intel));
}

fn check_seeds(seeds: impl Iterator<Item = u64>, generate: fn(u64) -> Program, only: Option<Stage>) {
    let fails = |&seed: &u64| {
        // If a kernel kills the process, the last of these lines names the cause.
        println!("seed {seed}");
        let program = generate(seed);
        let Err(failure) = oracle::check(&program.text(), only) else { return false };
        println!("FAILED {seed}: {failure}");
        let (text, failure) = shrink::shrink(program, failure);
        println!("// Seed {seed}. {}\n{text}", failure.to_string().lines().next().unwrap_or_default());
        true
    };
    let failed: Vec<_> = seeds.filter(fails).take(MAX_FAILURES).collect();
    assert!(failed.is_empty(), "the programs of the seeds {failed:?} fail");
}

/// Sizes must not overflow in the compiler, nor decide how long it takes.
#[test]
fn huge_programs_are_compiled_or_refused() {
    let fails = |&seed: &u64| {
        println!("huge seed {seed}");
        let text = builder::generate(seed, builder::HUGE_BUDGETS).text();
        oracle::compiles(&text).inspect_err(|failure| println!("FAILED {seed}: {failure}\n{text}")).is_err()
    };
    let failed: Vec<_> = seeds(SHORT_RUN).step_by(5).filter(fails).collect();
    assert!(failed.is_empty(), "the huge programs of the seeds {failed:?} fail");
}

#[test]
fn past_failures_agree() {
    let failures = Path::new("end_to_end/generated/regressions").read_dir().unwrap().filter_map(|entry| {
        let path = entry.unwrap().path();
        let failure = oracle::check(&std::fs::read_to_string(&path).unwrap(), None).err()?;
        Some(format!("{}: {failure}", path.display()))
    });
    let failures: Vec<_> = failures.collect();
    assert!(failures.is_empty(), "\n{}", failures.join("\n"));
}
