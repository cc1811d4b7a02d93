//! Programs that are compiled once for ranges of sizes, against the interpreter on their static specialisations.

use xlac_compiler::{Listing, Options};
use xlac_frontend::diagnostics::Diagnostics;
use xlac_frontend::{Argument, Module};
use xlac_ir::scalar::Scalar;
use xlac_ir::{Literal, interpret};
use xlac_runtime::format::{ElementType, Shape};
use xlac_runtime::{Buffer, ExecuteOptions, LoadedExecutable};

use crate::support::{
    COMPILER, CPU, GPU, GPU_TARGET, arguments, assert_close, compile, no_externals, options_for, source,
};

/// A module, loaded on each device for ranges of sizes.
pub struct Ranged {
    module: Module,
    loaded: Vec<LoadedExecutable>,
}

impl Ranged {
    pub fn new(text: &str, ranges: Vec<Argument>) -> Result<Self, Diagnostics> {
        let load = |device| {
            let mut options = options_for(device);
            (options.deterministic, options.buckets) = (true, 3);
            options.shapes.extend((!ranges.is_empty()).then(|| ranges.clone()));
            Ok(COMPILER.compile("test.mlir", source(text), &options)?.executable.load(device).unwrap())
        };
        let loaded = [&*CPU].into_iter().chain(&*GPU).map(load).collect::<Result<_, Diagnostics>>()?;
        Ok(Self { module: xlac_frontend::read("test.mlir", source(text))?, loaded })
    }

    /// Gives the reason if there is nothing to compare with at `shapes`, and panics if the results differ.
    pub fn compare(&self, shapes: &[Argument]) -> Result<(), String> {
        let program = xlac_frontend::specialize(&self.module, shapes).and_then(|module| xlac_frontend::import(&module));
        let program = program.map_err(|errors| errors.0[0].message.clone())?;
        let mut arguments = Vec::from_iter(arguments(&program).iter().map(with_few_digits));
        for (argument, shape) in arguments.iter_mut().zip(shapes) {
            if let Argument::Value(value) = shape {
                argument.data = value.to_le_bytes()[..argument.data.len()].to_vec().into();
            }
        }
        let expected = interpret::run(&program.graph, &arguments, &mut no_externals)?;
        for loaded in &self.loaded {
            let inputs = program.signature.parameters.iter().zip(&arguments);
            let outputs =
                call(loaded, inputs.map(|(parameter, array)| (parameter.shape.clone(), &array.data[..]))).unwrap();
            assert!(outputs.iter().map(Buffer::shape).eq(program.signature.outputs.iter().map(|output| &output.shape)));
            let result = |(output, like): (&Buffer, &Literal)| Literal {
                ty: like.ty.clone(),
                data: output.to_vec().unwrap().into(),
            };
            assert_close(
                &format!("at {shapes:?}"),
                &Vec::from_iter(outputs.iter().zip(&expected).map(result)),
                &expected,
            );
        }
        Ok(())
    }
}

/// Padding changes the order of sums. Those of these numbers, and of their products, are exact in any order.
fn with_few_digits(array: &Literal) -> Literal {
    let dtype = array.ty.dtype;
    let round =
        |x: Scalar| if dtype.is_float() { Scalar::from_f64(dtype, (x.to_f64() * 128.0).round() / 128.0) } else { x };
    Literal::from_scalars(array.ty.clone(), array.iter().map(round))
}

fn call<'a>(
    loaded: &LoadedExecutable,
    inputs: impl IntoIterator<Item = (Shape, &'a [u8])>,
) -> xlac_runtime::Result<Vec<Buffer>> {
    let upload = |(shape, bytes)| Buffer::from_bytes(loaded.device(), shape, bytes).unwrap();
    let buffers = Vec::from_iter(inputs.into_iter().map(upload));
    Ok(loaded.execute(&Vec::from_iter(&buffers), &ExecuteOptions::default())?.outputs)
}

fn parse(shapes: &str) -> Vec<Argument> {
    shapes.split_terminator(',').map(|shape| shape.parse().unwrap()).collect()
}

/// Calls a program that takes and gives vectors and scalars of i32.
fn integers(loaded: &LoadedExecutable, inputs: &[(&[i64], &[i32])]) -> Result<Vec<Vec<i32>>, String> {
    let bytes = Vec::from_iter(inputs.iter().map(|input| Vec::from_iter(input.1.iter().flat_map(|x| x.to_le_bytes()))));
    let inputs = inputs.iter().zip(&bytes).map(|(input, bytes)| (Shape::new(ElementType::I32, input.0), &bytes[..]));
    let read =
        |output: &Buffer| output.to_vec().unwrap().as_chunks().0.iter().map(|&x| i32::from_le_bytes(x)).collect();
    Ok(call(loaded, inputs).map_err(|error| error.message)?.iter().map(read).collect())
}

const ATTENTION: &str = "
!x = tensor<?x?x32xf32>
!scores = tensor<?x?x?xf32>
!rows = tensor<?x?xf32>
func.func @main(%q: !x, %k: !x, %v: !x) -> !x {
  %low = stablehlo.constant dense<0xFF800000> : tensor<f32>
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %s = stablehlo.dot_general %q, %k, batching_dims = [0] x [0], contracting_dims = [2] x [2] : (!x, !x) -> !scores
  %0 = stablehlo.get_dimension_size %s, dim = 0 : (!scores) -> tensor<i32>
  %1 = stablehlo.get_dimension_size %s, dim = 1 : (!scores) -> tensor<i32>
  %2 = stablehlo.get_dimension_size %s, dim = 2 : (!scores) -> tensor<i32>
  %3 = stablehlo.reshape %0 : (tensor<i32>) -> tensor<1xi32>
  %4 = stablehlo.reshape %1 : (tensor<i32>) -> tensor<1xi32>
  %5 = stablehlo.reshape %2 : (tensor<i32>) -> tensor<1xi32>
  %shape = stablehlo.concatenate %3, %4, %5, dim = 0 : (tensor<1xi32>, tensor<1xi32>, tensor<1xi32>) -> tensor<3xi32>
  %most = stablehlo.reduce(%s init: %low) applies stablehlo.maximum across dimensions = [2] : (!scores, tensor<f32>) -> !rows
  %shift = stablehlo.dynamic_broadcast_in_dim %most, %shape, dims = [0, 1] : (!rows, tensor<3xi32>) -> !scores
  %shifted = stablehlo.subtract %s, %shift : !scores
  %e = stablehlo.exponential %shifted : !scores
  %sum = stablehlo.reduce(%e init: %zero) applies stablehlo.add across dimensions = [2] : (!scores, tensor<f32>) -> !rows
  %divisor = stablehlo.dynamic_broadcast_in_dim %sum, %shape, dims = [0, 1] : (!rows, tensor<3xi32>) -> !scores
  %p = stablehlo.divide %e, %divisor : !scores
  %y = stablehlo.dot_general %p, %v, batching_dims = [0] x [0], contracting_dims = [2] x [1] : (!scores, !x) -> !x
  return %y : !x
}";

#[test]
fn attention_over_a_dynamic_length_is_fused_and_right() {
    let ranges = parse("q=1..2x1..32x32,k=1..2x1..48x32,v=1..2x1..48x32");
    let mut options = Options::new(GPU_TARGET);
    (options.shapes, options.buckets) = (vec![ranges.clone()], 1);
    let plan = COMPILER.emit("test.mlir", source(ATTENTION), &options, Listing::Ir).unwrap();
    assert!(plan.contains("kernel attention"), "{plan}");
    let ranged = Ranged::new(ATTENTION, ranges).unwrap();
    for [batch, queries, keys] in [[1, 1, 1], [2, 5, 17], [1, 31, 47], [2, 32, 48]] {
        ranged.compare(&parse(&format!("{batch}x{queries}x32,{batch}x{keys}x32,{batch}x{keys}x32"))).unwrap();
    }
}

const SUM: &str = "!v = tensor<?xi32>
func.func @main(%a: !v {tf.aliasing_output = 0 : i32}, %b: !v) -> !v {
  %0 = stablehlo.add %a, %b : !v
  return %0 : !v
}";

#[test]
fn threads_compile_ranges_at_the_same_time() {
    let compile_many = |thread: i64| {
        for round in 0..10 {
            let mut options = options_for(&CPU);
            (options.shapes, options.buckets) = (vec![parse(&format!("a=1..{}", 30_000 + 10 * thread + round))], 20);
            assert!(compile(SUM, &options).program().specialisations.len() > 10);
        }
    };
    std::thread::scope(|scope| (0..4).for_each(|thread| drop(scope.spawn(move || compile_many(thread)))));
}

#[test]
fn the_smallest_bucket_is_taken_and_a_fixed_shape_comes_first() {
    let mut options = options_for(&CPU);
    (options.shapes, options.buckets) = (vec![parse("a=1..30000"), parse("a=100")], 20);
    let executable = compile(SUM, &options);
    let capacity = |length: i64| {
        let shape = Shape::new(ElementType::I32, [length]);
        let chosen = executable.select(&[&shape, &shape], |_| unreachable!()).unwrap();
        assert_eq!(chosen.output_shapes(), Some(vec![shape]));
        chosen.specialisation.signature.parameters[0].dims[0]
    };
    assert_eq!([1, 100, 101, 1025, 30000].map(capacity), [1, 100, 128, 2048, 30000]);
    let bounds = executable.program().declared_specialisations().last().unwrap();
    assert_eq!(bounds.memory.argument, 2 * 4 * 30000);

    let loaded = executable.load(&CPU).unwrap();
    assert_eq!(integers(&loaded, &[(&[3], &[1, 2, 3]), (&[3], &[10, 20, 30])]), Ok(vec![vec![11, 22, 33]]));
    let unequal = integers(&loaded, &[(&[1], &[1]), (&[2], &[1, 2])]).unwrap_err();
    assert_eq!(
        unequal,
        "dimension 0 of argument 0 (`a`) and dimension 0 of argument 1 (`b`) must be equal, but are 1 and 2"
    );
    let outside = integers(&loaded, &[(&[0], &[]), (&[0], &[])]).unwrap_err();
    let accepted = "only for:\n  (a: i32[100], b: i32[100])\n  (a: i32[1..30000], b: i32[1..30000])";
    assert_eq!(outside, format!("the program was not compiled for (a: i32[0], b: i32[0]), {accepted}"));
}

#[test]
fn bounded_types_need_no_shapes_and_their_sizes_may_be_data() {
    let text = "!bounded = tensor<?xi32, #stablehlo.bounds<8>>
    func.func @main(%x: !bounded, %count: tensor<i32>) -> (!bounded, tensor<i32>, tensor<i32>) {
      %zero = stablehlo.constant dense<0> : tensor<i32>
      %first = stablehlo.set_dimension_size %x, %count, dim = 0 : (!bounded, tensor<i32>) -> !bounded
      %back = stablehlo.reverse %first, dims = [0] : !bounded
      %sum = stablehlo.reduce(%first init: %zero) applies stablehlo.add across dimensions = [0] : (!bounded, tensor<i32>) -> tensor<i32>
      %size = stablehlo.get_dimension_size %x, dim = 0 : (!bounded) -> tensor<i32>
      return %back, %sum, %size : !bounded, tensor<i32>, tensor<i32>
    }";
    for loaded in &Ranged::new(text, Vec::new()).unwrap().loaded {
        let call = |x: &[i32], count: i32| integers(loaded, &[(&[x.len() as i64], x), (&[], &[count])]);
        assert_eq!(call(&[1, 2, 4, 8, 16], 3), Ok(vec![vec![4, 2, 1], vec![7], vec![5]]));
        assert_eq!(call(&[], 0), Ok(vec![vec![], vec![0], vec![0]]));
        assert_eq!(call(&[0; 9], 1).unwrap_err(), "argument 0 (`x`) must be i32[0..8], but is i32[9]");
    }
}

#[test]
fn sizes_that_break_the_module_are_refused_at_the_call() {
    let text = "func.func @main(%x: tensor<?xi32>) -> tensor<2xi32> {
      %0 = stablehlo.slice %x [1:3] : (tensor<?xi32>) -> tensor<2xi32>
      return %0 : tensor<2xi32>
    }";
    let loaded = &Ranged::new(text, parse("x=1..4")).unwrap().loaded[0];
    assert_eq!(integers(loaded, &[(&[3], &[5, 6, 7])]), Ok(vec![vec![6, 7]]));
    assert_eq!(integers(loaded, &[(&[2], &[5, 6])]).unwrap_err(), "`stablehlo.slice`: its limit 3 is past the size 2");
}

#[test]
fn bad_ranges_and_ops_that_cannot_be_dynamic_are_refused_at_compile_time() {
    let cholesky = "!m = tensor<?x?xf32>
    func.func @main(%a: !m) -> !m {
      %0 = stablehlo.cholesky %a, lower = true : !m
      return %0 : !m
    }";
    let cases = [
        (cholesky, "a=1..4x1..4", "a dimension other than the batch cannot have a dynamic size"),
        (cholesky, "a=1..4x1..4", "test.mlir:3:7"),
        (cholesky, "a=1..4", "argument 0 (`a`) is tensor<?x?xf32>, which tensor<4xf32> does not match"),
        (SUM, "c=1..4", "no argument is named `c`: there are `a`, `b`"),
        (SUM, "a=1..4,a=2", "gives it twice"),
        (SUM, "a=1..4,1..4", "either every entry has a name or none has"),
        (SUM, "a=1..4,b=5..8", "needs the sizes 5..8 and 1..4 to be equal"),
    ];
    for (text, shapes, expected) in cases {
        let message = Ranged::new(text, parse(shapes)).err().unwrap().to_string();
        assert!(message.contains(expected), "{shapes}: {message}");
    }
    assert_eq!("4..1".parse::<Argument>(), Err("the range `4..1` is empty".into()));
}
