//! The optimized program, as StableHLO that XLA can parse: the signature, and a custom call that names each kernel
//! and each collective.

use xlac_runtime::Executable;
use xlac_runtime::format::{CollectiveKind, ElementType, Operation, Shape};

pub fn outline(executable: &Executable) -> String {
    let (program, signature) = (executable.program(), &executable.main().signature);
    let (parameters, outputs) = (&signature.parameters, &signature.outputs);
    let mention = |target: &str, label: &str| {
        let call = format!("backend_config = {}, has_side_effect = true", quoted(label));
        format!("    stablehlo.custom_call @\"xlac.{target}\"() {{{call}}} : () -> ()\n")
    };
    let collectives = executable.main().operations().filter_map(|operation| {
        let Operation::Collective(call) = operation else { return None };
        let results = Vec::from_iter(call.results.iter().map(|result| result.shape.to_string()));
        Some(mention("collective", &format!("{}({})", hlo_name(call.kind()), results.join(" "))))
    });
    let kernels = program.kernels.iter().map(|kernel| mention("kernel", &kernel.label)).chain(collectives);
    format!(
        "module @{name} {{\n  func.func @main({declared}) -> ({output_types}) {{\n{kernels}    \
         {results}{assign}stablehlo.custom_call @xlac.plan({arguments}) : ({parameter_types}) -> ({output_types})\n    \
         \"func.return\"({results}) : ({output_types}) -> ()\n  }}\n}}\n",
        name = quoted(&program.name),
        kernels = kernels.collect::<String>(),
        declared = list(parameters, |index, shape| format!("%arg{index}: {}", tensor_type(shape))),
        arguments = list(parameters, |index, _| format!("%arg{index}")),
        parameter_types = list(parameters, |_, shape| tensor_type(shape)),
        results = list(outputs, |index, _| format!("%{index}")),
        assign = if outputs.is_empty() { "" } else { " = " },
        output_types = list(outputs, |_, shape| tensor_type(shape)),
    )
}

/// What users search a compiled program's text for.
fn hlo_name(kind: CollectiveKind) -> &'static str {
    match kind {
        CollectiveKind::DeviceNumber => "partition-id",
        CollectiveKind::AllReduce => "all-reduce",
        CollectiveKind::AllGather => "all-gather",
        CollectiveKind::ReduceScatter => "reduce-scatter",
        CollectiveKind::AllToAll => "all-to-all",
        CollectiveKind::Permute => "collective-permute",
    }
}

fn list(shapes: &[Shape], item: impl Fn(usize, &Shape) -> String) -> String {
    shapes.iter().enumerate().map(|(index, shape)| item(index, shape)).collect::<Vec<_>>().join(", ")
}

fn tensor_type(shape: &Shape) -> String {
    match shape.element() {
        ElementType::Token => "!stablehlo.token".into(),
        element => format!("tensor<{}{element}>", shape.dims.iter().map(|dim| format!("{dim}x")).collect::<String>()),
    }
}

fn quoted(text: &str) -> String {
    let escape = |byte: u8| match byte {
        b' '..=b'~' if byte != b'"' && byte != b'\\' => char::from(byte).to_string(),
        _ => format!("\\{byte:02X}"),
    };
    format!("\"{}\"", text.bytes().map(escape).collect::<String>())
}
