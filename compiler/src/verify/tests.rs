use xlac_ir::kernel::{self, Nest, Step};
use xlac_ir::scalar::ScalarOp;
use xlac_passes::pipeline::{PASSES, Run};
use xlac_passes::plan::Action;
use xlac_passes::tasks::Work;
use xlac_runtime::format::Platform;
use xlac_runtime::{Client, ClientOptions};

use super::*;
use crate::Machine;

/// The first sum cancels and the sine magnifies. The sort parts the work into several kernels.
const MODEL: &str = r#"func.func @main(%x: tensor<256xf32>) -> (tensor<f32>, tensor<256xf32>) {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %reversed = stablehlo.reverse %x, dims = [0] : tensor<256xf32>
  %odd = stablehlo.subtract %x, %reversed : tensor<256xf32>
  %nothing = stablehlo.reduce(%odd init: %zero) applies stablehlo.add across dimensions = [0]
      : (tensor<256xf32>, tensor<f32>) -> tensor<f32>
  %large = stablehlo.exponential %x : tensor<256xf32>
  %wave = stablehlo.sine %large : tensor<256xf32>
  %sorted = "stablehlo.sort"(%wave) ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %less = stablehlo.compare LT, %a, %b : (tensor<f32>, tensor<f32>) -> tensor<i1>
    stablehlo.return %less : tensor<i1>
  }) {dimension = 0 : i64} : (tensor<256xf32>) -> tensor<256xf32>
  %y = stablehlo.maximum %sorted, %odd : tensor<256xf32>
  return %nothing, %y : tensor<f32>, tensor<256xf32>
}"#;

/// Verifies the model, with `faulty` in place of the pass called `name`.
fn verify(name: &str, faulty: Run) -> Result<usize, String> {
    let client = Client::new(ClientOptions { platform: Some(Platform::Cpu), ..ClientOptions::default() }).unwrap();
    let (compiler, options) = (Compiler::new(None), Options::new(Machine::host_cpu()));
    let passes =
        Vec::from_iter(PASSES.iter().map(|&pass| if pass.name == name { Pass { run: faulty, ..pass } } else { pass }));
    let source = Arc::new(Source { name: "model.mlir".into(), text: MODEL.into() });
    let x = Bytes::from_iter((0..256).flat_map(|place| ((place * 37 % 256) as f32 / 29.0).to_le_bytes()));
    let verifier = Verifier { compiler: &compiler, options: &options, source, device: &client.devices()[0] };
    let input = NamedArray::new("x", Shape::new(ElementType::F32, [256]), x);
    verifier.verify_with(&passes, &[input]).map_err(|errors| errors.to_string())
}

/// A fault for a graph pass.
const NEGATES_A_RESULT: Run = Run::Function(|graph, _| {
    let mut graph = graph.clone();
    graph.results[1] = graph.map(ScalarOp::Neg, &[graph.results[1]]);
    graph
});

/// A fault for a pass over tasks.
const TASKS_TAKE_THE_MINIMUM: Run = Run::Region(|region, _, _| {
    for task in &mut region.tasks {
        if let Work::Nests(nests) = &mut task.work {
            nests.iter_mut().for_each(take_the_minimum);
        }
    }
});

/// A fault for a pass over the plan.
const A_KERNEL_TAKES_THE_MINIMUM: Run = Run::Routine(|routine, _| {
    let Action::Launch { kernel, .. } = &mut routine.commands.last_mut().unwrap().action else {
        panic!("not a launch")
    };
    let Step::Nest(nest) = &mut Arc::make_mut(kernel).steps[0] else { panic!("not a nest") };
    take_the_minimum(nest);
});

fn take_the_minimum(nest: &mut Nest) {
    for node in &mut nest.nodes {
        if let kernel::Op::Map(op @ ScalarOp::Max, _) = &mut node.op {
            *op = ScalarOp::Min;
        }
    }
}

#[test]
fn rounding_is_not_a_difference() {
    assert!(verify("none", NEGATES_A_RESULT).unwrap() > 1);
}

#[test]
fn a_planted_fault_is_found_by_the_name_of_its_pass() {
    let faults = [
        ("inline", NEGATES_A_RESULT),
        ("layout", NEGATES_A_RESULT),
        ("cleanup", NEGATES_A_RESULT),
        ("merge-nests", TASKS_TAKE_THE_MINIMUM),
        ("dead-fills", TASKS_TAKE_THE_MINIMUM),
        ("temporal-blocking", A_KERNEL_TAKES_THE_MINIMUM),
    ];
    for (name, fault) in faults {
        let message = verify(name, fault).unwrap_err();
        assert!(message.contains(&format!("the first pass after which the result differs is `{name}`")), "{message}");
    }
}

#[test]
fn a_wrong_kernel_is_named_with_its_source() {
    let message = verify("persistent-loops", A_KERNEL_TAKES_THE_MINIMUM).unwrap_err();
    assert!(message.starts_with("error: the kernel k") && message.contains("%y = stablehlo.maximum"), "{message}");
}

#[test]
fn a_wrong_graph_is_told_from_a_wrong_kernel() {
    assert!(verify("layout", NEGATES_A_RESULT).unwrap_err().contains("each kernel agrees by itself"));
}

#[test]
fn a_fault_in_a_required_late_pass_is_narrowed_to_those() {
    let faulty = Run::Region(|region, target, remarks| {
        for run in [PASSES.iter().find(|pass| pass.name == "fuse").unwrap().run, TASKS_TAKE_THE_MINIMUM] {
            let Run::Region(run) = run else { panic!("not a pass over tasks") };
            run(region, target, remarks);
        }
    });
    assert!(verify("fuse", faulty).unwrap_err().contains("the fault is in one of `regions`, `fuse`"));
}

#[test]
fn attention_may_round_to_tf32_only_where_that_is_allowed() {
    let text = include_str!("../../../tests/programs/passes/small_attention.mlir");
    let options = Options { references: true, ..Options::new(Machine::Nvidia { sm: 90 }) };
    let planned = Compiler::new(None).plan("model.mlir", text.into(), &options).unwrap();
    let references = planned[0].plan.routines[0].commands.iter().filter_map(|command| command.reference.as_ref());
    let is_fused = |graph: &&Graph| graph.nodes().iter().any(|node| matches!(node.op, Op::Attention(_)));
    let graph = references.map(|meaning| &meaning.graph).find(is_fused).unwrap();

    let [exact, rounded] = [0, 13].map(|dropped_bits| {
        let element = |place: i64| (2.0 * (place as f32).powi(2).sin()).to_bits() >> dropped_bits << dropped_bits;
        let argument = |ty: TensorType| Literal {
            data: (0..ty.elements()).flat_map(|place| element(place).to_le_bytes()).collect(),
            ty,
        };
        Vec::from_iter(graph.types(graph.parameters()).into_iter().map(argument))
    });
    let mut no_externals = |_: &External, _: &[Literal], _: &[TensorType]| Err(String::new());
    let results = xlac_ir::interpret::run(graph, &rounded, &mut no_externals).unwrap();
    for tf32 in [true, false] {
        let difference = Reference { graph, arguments: &exact, tf32 }.difference(&results, &mut no_externals).unwrap();
        assert_eq!(difference.is_none(), tf32, "{difference:?}");
    }
}
