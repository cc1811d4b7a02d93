//! Describes a `.pjx`, for people and for scripts.

use std::collections::BTreeMap;
use std::fmt::Write;

use serde_json::{Value, json};

use super::printable;
use crate::allocator::readable_bytes;
use crate::format::{Kernel, KernelCode, MemoryStatistics, Operation, Pjx, Specialisation};

fn statistics(memory: &MemoryStatistics) -> impl Iterator<Item = (&'static str, u64)> {
    let &MemoryStatistics { argument, output, alias, temp, peak, code, host_temp } = memory;
    [("argument", argument), ("output", output), ("alias", alias), ("temp", temp), ("peak", peak), ("code", code)]
        .into_iter()
        .chain((host_temp > 0).then_some(("host_temp", host_temp)))
}

/// How many commands there are of each kind.
fn command_counts(specialisation: &Specialisation) -> BTreeMap<&'static str, u64> {
    let mut counts = BTreeMap::new();
    specialisation.operations().map(Operation::name).for_each(|name| *counts.entry(name).or_default() += 1);
    counts
}

fn named(name: Option<&str>, ty: &str) -> String {
    name.map_or_else(|| ty.into(), |name| format!("{name}: {ty}"))
}

pub fn inspect_text(pjx: &Pjx) -> String {
    let program = &pjx.program;
    let mut text = String::new();
    let mut row =
        |name: &str, value: &dyn std::fmt::Display| _ = writeln!(text, "{name:<15}{}", printable(&value.to_string()));
    row("name", &program.name);
    row("target", &program.target);
    if !program.target.features.is_empty() {
        row("needs", &program.target.features.join(" "));
    }
    if let Some(grid) = program.devices {
        let counts = format!("{} replicas of {} partitions", grid.replicas, grid.partitions);
        row("devices", &format_args!("{counts}; all that follows is for each device"));
    }
    row("fingerprint", &program.fingerprint);
    row("producer", &program.producer);
    if let buckets @ 1.. = program.specialisations.len() - program.declared_specialisations().count() {
        row("buckets", &format_args!("{buckets} for smaller sizes; what follows is for the bounds"));
    }
    for specialisation in program.declared_specialisations() {
        let Specialisation { signature, memory, cost, .. } = specialisation;
        for index in 0..signature.parameters.len() {
            let ty = specialisation.parameter_type(index);
            row(&format!("parameter {index}"), &named(signature.parameter_name(index), &ty));
        }
        let aliases: BTreeMap<_, _> =
            signature.aliases.iter().map(|alias| (alias.output as usize, alias.parameter)).collect();
        for index in 0..signature.outputs.len() {
            let alias = aliases.get(&index).map(|parameter| format!(", in parameter {parameter}")).unwrap_or_default();
            row(
                &format!("output {index}"),
                &(named(signature.output_name(index), &specialisation.output_type(index)) + &alias),
            );
        }
        let sizes = statistics(memory).map(|(name, bytes)| format!("{name} {}", readable_bytes(bytes)));
        row("memory", &Vec::from_iter(sizes).join(", "));
        row("cost", &format_args!("{:.3e} flops, {} moved", cost.flops, readable_bytes(cost.bytes as u64)));
        let counts: Vec<_> =
            command_counts(specialisation).iter().map(|(name, count)| format!("{count} {name}")).collect();
        row("commands", &counts.join(", "));
    }
    for (index, Kernel { label, code, .. }) in program.kernels.iter().enumerate() {
        let launch = match code {
            Some(KernelCode::Cpu(kernel)) => format!("{} blocks", kernel.blocks),
            Some(KernelCode::Gpu(kernel)) => {
                let cooperative = if kernel.cooperative { ", cooperative" } else { "" };
                let shared = readable_bytes(kernel.shared_bytes.into());
                format!("{} blocks of {} threads, {shared} shared{cooperative}", kernel.grid, kernel.block)
            }
            None => String::new(),
        };
        row(&format!("kernel {index}"), &format_args!("{label} ({launch})"));
    }
    text
}

/// The first specialisation's fields are at the top level; `specialisations` has those of all.
pub fn inspect_json(pjx: &Pjx) -> String {
    let program = &pjx.program;
    let specialisations: Vec<_> = program.declared_specialisations().map(specialisation_json).collect();
    let target = &program.target;
    let mut whole = specialisations.first().cloned().unwrap_or_default();
    whole["name"] = json!(program.name);
    whole["format_version"] = json!(pjx.format_version());
    whole["buckets"] = json!(program.specialisations.len() - specialisations.len());
    whole["target"] = json!({ "platform": target.platform().name(), "architecture": target.architecture, "features": target.features });
    whole["devices"] = json!({ "replicas": program.grid().replicas, "partitions": program.grid().partitions });
    whole["fingerprint"] = json!(program.fingerprint);
    whole["producer"] = json!(program.producer);
    whole["kernels"] = program.kernels.iter().map(kernel_json).collect();
    whole["specialisations"] = specialisations.into();
    format!("{whole:#}\n")
}

fn specialisation_json(specialisation: &Specialisation) -> Value {
    let Specialisation { signature, memory, cost, .. } = specialisation;
    let parameters = signature.parameters.iter().enumerate().map(|(index, shape)| {
        let mut fields =
            json!({ "name": signature.parameter_name(index), "type": shape.element().name(), "shape": shape.dims });
        if let Some(dynamic) = &specialisation.dynamic {
            let least = |(axis, &size)| dynamic.variable(index, Some(axis)).map_or(size, |variable| variable.min);
            if let Some(variable) = dynamic.variable(index, None) {
                fields["value_range"] = json!([variable.min, variable.max]);
            }
            fields["min_shape"] = shape.dims.iter().enumerate().map(least).collect();
        }
        fields
    });
    let outputs = signature.outputs.iter().enumerate().map(|(index, shape)| {
        let mut fields =
            json!({ "name": signature.output_name(index), "type": shape.element().name(), "shape": shape.dims });
        if specialisation.dynamic.is_some() {
            let axes = (0..shape.dims.len()).filter(|&axis| specialisation.is_dynamic_output(index, axis));
            fields["dynamic_axes"] = axes.collect();
        }
        fields
    });
    let aliases: Value =
        signature.aliases.iter().map(|alias| json!({ "output": alias.output, "parameter": alias.parameter })).collect();
    json!({
        "signature": { "parameters": Value::from_iter(parameters), "outputs": Value::from_iter(outputs), "aliases": aliases },
        "memory": Value::from_iter(statistics(memory).map(|(name, bytes)| (format!("{name}_bytes"), bytes))),
        "cost": { "flops": cost.flops, "bytes": cost.bytes, "transcendentals": cost.transcendentals },
        "commands": command_counts(specialisation),
    })
}

fn kernel_json(kernel: &Kernel) -> Value {
    let mut fields = match &kernel.code {
        Some(KernelCode::Cpu(code)) => json!({ "blocks": code.blocks, "scratch_bytes": code.scratch_bytes }),
        Some(KernelCode::Gpu(code)) => json!({
            "entry": code.entry,
            "grid": code.grid,
            "block": code.block,
            "shared_bytes": code.shared_bytes,
            "cooperative": code.cooperative,
            "machine_code": code.binary.is_some(),
        }),
        None => json!({}),
    };
    fields["name"] = json!(kernel.label);
    fields["flops"] = json!(kernel.cost.flops);
    fields["bytes"] = json!(kernel.cost.bytes);
    fields
}
