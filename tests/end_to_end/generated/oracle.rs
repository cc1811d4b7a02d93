//! Runs a generated program's text on each back end, and compares with the interpreter.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use xlac_compiler::verify::Verifier;
use xlac_compiler::{Machine, Options, emulate};
use xlac_frontend::Program;
use xlac_frontend::diagnostics::Source;
use xlac_frontend::module::{Attr, Attributes, Function};
use xlac_ir::graph;
use xlac_ir::scalar::Scalar;
use xlac_ir::{DType, Literal, TensorType, interpret};
use xlac_runtime::Device;
use xlac_runtime::tensor_file::NamedArray;

use super::random::Random;
use super::sharding;
use crate::back_ends::{ASCEND, HIP};
use crate::support::{COMPILER, CPU, GPU, GPU_TARGET, INTEL, call, compile, no_externals, options_for, source};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    Reference,
    EmulatedGpu,
    Cpu,
    Gpu,
    Hip,
    Ascend,
    Intel,
    /// Several CPU devices.
    Mesh,
}

pub struct Failure {
    pub stage: Stage,
    message: String,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.stage, self.message)
    }
}

/// Turns an error or a panic into a failure of `stage`.
fn attempt<T>(stage: Stage, run: impl FnOnce() -> Result<T, String>) -> Result<T, Failure> {
    let outcome = catch_unwind(AssertUnwindSafe(run)).unwrap_or_else(|panic| {
        let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(format!("panic: {}", message.unwrap_or_default()))
    });
    outcome.map_err(|message| Failure { stage, message })
}

/// Checks `only` one stage, or all that need no C++ compiler.
pub fn check(text: &str, only: Option<Stage>) -> Result<(), Failure> {
    let (module, program, arguments, expected) = attempt(Stage::Reference, || {
        let text = sharding::without_constraints(text);
        let module = xlac_frontend::read("generated.mlir", source(&text)).map_err(|errors| errors.to_string())?;
        let program = xlac_frontend::import(&module).map_err(|errors| errors.to_string())?;
        graph::verify(&program.graph)?;
        let types = program.graph.types(program.graph.parameters()).into_iter().enumerate();
        let arguments: Vec<_> = types.map(|(index, ty)| argument(module.entry().unwrap(), index, ty)).collect();
        let expected = interpret::run(&program.graph, &arguments, &mut no_externals)?;
        Ok((module, program, arguments, expected))
    })?;
    let main = module.entry().unwrap();
    let agree = |results: Vec<Literal>| {
        assert_eq!(results.len(), expected.len());
        results.iter().zip(&expected).enumerate().try_for_each(|(index, (result, expected))| {
            let approximate = main.result_attr(index, "test.approximate").is_some();
            compare(result, expected, approximate, main.op.attr("test.tf32").is_some())
                .map_err(|difference| format!("result {index}: {difference}"))
        })
    };
    if only == Some(Stage::Mesh) || sharding::has_constraints(text) {
        let (options, types) = (varied(main, options_for(&CPU)), program.graph.types(&program.graph.results));
        return attempt(Stage::Mesh, || {
            sharding::run(text, &options, &arguments, &types).into_iter().try_for_each(agree)
        });
    }
    let devices = [(Stage::EmulatedGpu, None), (Stage::Cpu, Some(&*CPU))];
    let stages = devices.into_iter().chain(GPU.iter().map(|gpu| (Stage::Gpu, Some(gpu))));
    let model = [(Stage::Hip, &HIP), (Stage::Ascend, &ASCEND)].into_iter().filter(|(stage, _)| only == Some(*stage));
    let stages = stages.chain(model.map(|(stage, device)| (stage, Some(&**device))));
    let stages = stages.chain((only == Some(Stage::Intel)).then(|| (Stage::Intel, INTEL.as_ref())));
    for (stage, device) in stages.filter(|(stage, _)| only.is_none_or(|only| only == *stage)) {
        let mut options = varied(main, device.map_or(Options::new(GPU_TARGET), options_for));
        // Intel's compiler for CPUs can take many minutes over the tuner's most unrolled schedules.
        options.tune &= stage != Stage::Intel;
        attempt(stage, || {
            let Some(device) = device else {
                return agree(emulate::run(&program, &options, &arguments, &mut no_externals)?);
            };
            if main.op.attr("test.verified").is_some() {
                verify(text, &options, device, &program, &arguments)?;
            }
            let loaded = compile(text, &options).load(device).map_err(|error| error.to_string())?;
            // A GPU runs a plan on its stream at first, and later as a graph.
            let runs = if stage == Stage::Gpu { 4 } else { 1 };
            (0..runs).try_for_each(|_| agree(call(&loaded, &program, &arguments)))
        })?;
    }
    Ok(())
}

/// `xlac run --verify` must find nothing either.
fn verify(
    text: &str,
    options: &Options,
    device: &Device,
    program: &Program,
    arguments: &[Literal],
) -> Result<(), String> {
    let source = Arc::new(Source { name: "generated.mlir".into(), text: source(text) });
    let named = program.signature.parameters.iter().zip(arguments);
    let inputs: Vec<_> = named
        .map(|(parameter, argument)| NamedArray::new("", parameter.shape.clone(), argument.data.clone()))
        .collect();
    Verifier { compiler: &COMPILER, options, source, device }
        .verify(&inputs)
        .map(drop)
        .map_err(|errors| errors.to_string())
}

/// The program compiles, unless it is past a limit.
pub fn compiles(text: &str) -> Result<(), Failure> {
    [(Stage::Cpu, Machine::host_cpu()), (Stage::EmulatedGpu, GPU_TARGET)].into_iter().try_for_each(
        |(stage, machine)| {
            attempt(stage, || match COMPILER.compile("generated.mlir", source(text), &Options::new(machine)) {
                Err(errors) if !errors.to_string().contains("limit") => Err(errors.to_string()),
                _ => Ok(()),
            })
        },
    )
}

fn varied(main: Function, mut options: Options) -> Options {
    let has = |name| main.op.attr(name).is_some();
    (options.deterministic, options.fold_constants) = (has("test.deterministic"), !has("test.unfolded"));
    (options.tf32, options.miniature) = (has("test.tf32"), has("test.miniature"));
    (options.tune, options.matrix_libraries) = (has("test.tuned"), !has("test.generated"));
    if has("test.few_cores") && options.machine.target().has_threads() {
        options.cores = Some(4);
    }
    options.disabled_passes.extend(has("test.without_regions").then_some("parallel-regions"));
    if has("test.portable") {
        let older = match &options.machine.to_string()[..] {
            name if name.starts_with("x86-64-v4") => "x86-64-v3",
            "x86-64-v3" => "x86-64-v2",
            "sm_90" => "sm_80",
            _ => return options,
        };
        options.machine = older.parse().unwrap();
    }
    options.machine = options.machine.via(if has("test.nvrtc") { "nvrtc" } else { "llvm" }).unwrap();
    options
}

fn argument(main: Function, index: usize, ty: TensorType) -> Literal {
    let attr = |name| main.argument_attr(index, name);
    let mut random = Random(attr("test.seed").and_then(Attr::as_int).unwrap_or(index as i64) as u64);
    let range = attr("test.range").and_then(Attr::as_ints).unwrap_or(vec![-3, 3]);
    // Few enough that most sums stay finite.
    let special_one_in = attr("test.special").map(|_| (ty.elements() as usize / 3).max(3));
    let element = |_| match ty.dtype {
        DType::Bool => Scalar::bool(random.percent(50)),
        dtype if dtype.is_integer() => {
            let (least, greatest) = dtype.integer_range();
            let [low, high] = [range[0], range[1]].map(|end| i128::from(end).clamp(least, greatest) as i64);
            let value = if random.percent(if ty.elements() < 8 { 40 } else { 6 }) {
                random.choose(&[low, high])
            } else {
                random.between(low, high)
            };
            Scalar::from_int(dtype, value.into())
        }
        dtype if special_one_in.is_some_and(|count| random.below(count) == 0) => {
            Scalar::from_f64(dtype, random.choose(&[f64::NAN, f64::INFINITY, f64::NEG_INFINITY]))
        }
        dtype => Scalar::from_f64(dtype, random.between(range[0], range[1]) as f64),
    };
    Literal::from_scalars(ty.clone(), (0..ty.elements()).map(element).collect::<Vec<_>>())
}

/// The two zeros are alike, since the order of a sum decides between them.
fn compare(result: &Literal, expected: &Literal, approximate: bool, tf32: bool) -> Result<(), String> {
    let dtype = expected.ty.dtype;
    let largest =
        expected.iter().map(|element| element.to_f64().abs()).filter(|size| size.is_finite()).fold(0.0, f64::max);
    let tolerance = match dtype.bits() {
        _ if !approximate => 0.0,
        16 => 0.04 * largest.max(1.0),
        32 if tf32 => 5e-3 * largest.max(1.0),
        32 => 1e-4 * largest.max(1e-2),
        _ => 1e-5 * largest.max(1e-2),
    };
    let differs = |(_, (got, wanted)): &(usize, (Scalar, Scalar))| {
        let (x, y) = (got.to_f64(), wanted.to_f64());
        got != wanted && !(dtype.is_float() && ((x - y).abs() <= tolerance || x.is_nan() && y.is_nan()))
    };
    let differences: Vec<_> = result.iter().zip(expected.iter()).enumerate().filter(differs).collect();
    match differences.first() {
        Some((position, (got, wanted))) => Err(format!(
            "element {position} is {got}, not {wanted} ({} of {} differ)",
            differences.len(),
            expected.ty.elements()
        )),
        None => Ok(()),
    }
}
