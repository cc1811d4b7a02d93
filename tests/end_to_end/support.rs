//! The one way in which tests compile and run a module.

use std::sync::LazyLock;

use bytes::Bytes;
use xlac_compiler::{Compiler, Listing, Machine, Options, emulate};
use xlac_frontend::Program;
use xlac_ir::graph::External;
use xlac_ir::scalar::Scalar;
use xlac_ir::{DType, Literal, TensorType, interpret};
use xlac_runtime::format::Platform;
use xlac_runtime::{Buffer, Client, ClientOptions, Device, Executable, ExecuteOptions, LoadedExecutable};

pub const GPU_TARGET: Machine = Machine::Nvidia { sm: 90 };

pub static COMPILER: LazyLock<Compiler> = LazyLock::new(|| Compiler::new(None));
pub static CPU: LazyLock<Device> = LazyLock::new(|| open(Platform::Cpu).unwrap());
pub static GPU: LazyLock<Option<Device>> =
    LazyLock::new(|| open(Platform::Cuda).inspect_err(|why| eprintln!("skipped on the GPU: {why}")).ok());

pub static INTEL: LazyLock<Option<Device>> =
    LazyLock::new(|| open(Platform::Intel).inspect_err(|why| eprintln!("skipped on OpenCL: {why}")).ok());

pub fn open(platform: Platform) -> xlac_runtime::Result<Device> {
    let options = ClientOptions { platform: Some(platform), ..ClientOptions::default() };
    Ok(Client::new(options)?.devices()[0].clone())
}

pub fn source(text: &str) -> Bytes {
    Bytes::copy_from_slice(text.as_bytes())
}

pub fn import(text: &str) -> Program {
    let program = xlac_frontend::read("test.mlir", source(text)).and_then(|module| xlac_frontend::import(&module));
    program.unwrap_or_else(|errors| panic!("{errors}"))
}

pub fn options_for(device: &Device) -> Options {
    let mut options = Options::for_device(&device.description().target, device.description().cores).unwrap();
    options.tf32 = false;
    options
}

pub fn compile(text: &str, options: &Options) -> Executable {
    COMPILER.compile("test.mlir", source(text), options).unwrap_or_else(|errors| panic!("{errors}")).executable
}

pub fn listing(text: &str, machine: Machine, listing: Listing) -> String {
    COMPILER
        .emit("test.mlir", source(text), &Options::new(machine), listing)
        .unwrap_or_else(|errors| panic!("{errors}"))
}

/// The same arguments on every run: floats in `-2..2`, and integers in `-2..14`, so that some indices are out of range.
pub fn arguments(program: &Program) -> Vec<Literal> {
    let mut state = 1u64;
    let mut element = |dtype: DType| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        match dtype {
            DType::Bool => Scalar::bool(state >> 63 == 1),
            _ if dtype.is_float() => Scalar::from_f64(dtype, (state >> 40) as f64 / f64::from(1 << 22) - 2.0),
            _ => Scalar::from_int(dtype, i128::from(state >> 60) - 2),
        }
    };
    let types = program.graph.types(program.graph.parameters());
    types
        .into_iter()
        .map(|ty| Literal::from_scalars(ty.clone(), (0..ty.elements()).map(|_| element(ty.dtype))))
        .collect()
}

pub fn execute(executable: &Executable, device: &Device, program: &Program, arguments: &[Literal]) -> Vec<Literal> {
    call(&executable.load(device).unwrap(), program, arguments)
}

/// Also checks that the arguments which are not donated stay as they were.
pub fn call(loaded: &LoadedExecutable, program: &Program, arguments: &[Literal]) -> Vec<Literal> {
    let upload = |(parameter, argument): (&xlac_frontend::import::Parameter, &Literal)| {
        Buffer::from_bytes(loaded.device(), parameter.shape.clone(), &argument.data).unwrap()
    };
    let buffers: Vec<_> = program.signature.parameters.iter().zip(arguments).map(upload).collect();
    let execution = loaded.execute(&Vec::from_iter(&buffers), &ExecuteOptions::default()).unwrap();
    execution.done.wait().unwrap();
    for (number, (buffer, argument)) in buffers.iter().zip(arguments).enumerate() {
        assert!(buffer.is_deleted() || buffer.to_vec().unwrap() == argument.data, "argument {number} was changed");
    }
    let types = program.graph.types(&program.graph.results);
    types
        .into_iter()
        .zip(execution.outputs)
        .map(|(ty, output)| Literal { ty, data: output.to_vec().unwrap().into() })
        .collect()
}

pub fn no_externals(call: &External, _: &[Literal], _: &[TensorType]) -> Result<Vec<Literal>, String> {
    Err(format!("{} has no reference", call.name))
}

/// Checks the module on the CPU, on emulated GPU schedules, and on the GPU if there is one.
#[track_caller]
pub fn agrees(text: &str) {
    let program = import(text);
    agrees_on(text, &arguments(&program));
}

#[track_caller]
pub fn agrees_on(text: &str, arguments: &[Literal]) {
    let program = import(text);

    let expected = interpret::run(&program.graph, arguments, &mut no_externals).unwrap();
    let mut options = Options::new(GPU_TARGET);
    options.tf32 = false;
    let emulated = emulate::run(&program, &options, arguments, &mut no_externals);
    assert_close("emulated GPU", &emulated.unwrap_or_else(|error| panic!("{error}")), &expected);
    for device in [&*CPU].into_iter().chain(&*GPU) {
        let results = execute(&compile(text, &options_for(device)), device, &program, arguments);
        assert_close(&device.description().name, &results, &expected);
    }
}

/// Checks the module on one device.
#[track_caller]
pub fn agrees_with(text: &str, device: &Device, options: &Options) {
    let program = import(text);
    let arguments = arguments(&program);
    let expected = interpret::run(&program.graph, &arguments, &mut no_externals).unwrap();
    assert_close(
        &device.description().name,
        &execute(&compile(text, options), device, &program, &arguments),
        &expected,
    );
}

/// Integers are equal; floats are within some roundings of the largest finite expected value.
#[track_caller]
pub fn assert_close(what: &str, results: &[Literal], expected: &[Literal]) {
    assert_eq!(results.len(), expected.len());
    for (number, (result, expected)) in results.iter().zip(expected).enumerate() {
        let largest =
            expected.iter().map(|element| element.to_f64().abs()).filter(|size| size.is_finite()).fold(0.0, f64::max);
        let tolerance = match expected.ty.dtype.float_format() {
            Some(format) => {
                largest * if format.mantissa_bits > 10 { 64.0 } else { 4.0 } / 2f64.powi(format.mantissa_bits as i32)
            }
            None => -1.0,
        };
        for (position, (got, wanted)) in result.iter().zip(expected.iter()).enumerate() {
            let (x, y) = (got.to_f64(), wanted.to_f64());
            let close = got == wanted || (x - y).abs() <= tolerance || x.is_nan() && y.is_nan();
            assert!(close, "{what}: element {position} of result {number} is {got}, not {wanted}");
        }
    }
}
