//! Graphs as text, for people and snapshots.

use std::fmt::{self, Write};

use super::{Graph, Op, SortOrder};
use crate::commas;

/// A callee is printed once, after the graph, however often it is called.
impl fmt::Display for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mut callees, mut printed) = (Vec::new(), 0);
        write_graph(f, self, 0, &mut callees)?;
        while let Some(&callee) = callees.get(printed) {
            writeln!(f, "function {printed}")?;
            write_graph(f, callee, 1, &mut callees)?;
            printed += 1;
        }
        Ok(())
    }
}

fn write_graph<'g>(
    f: &mut fmt::Formatter<'_>,
    graph: &'g Graph,
    depth: usize,
    callees: &mut Vec<&'g Graph>,
) -> fmt::Result {
    let indent = "  ".repeat(depth);
    for node in graph.nodes() {
        let (mut attributes, mut regions) = (attributes(&node.op), node.op.subgraphs());
        if let Op::Call(callee) = &node.op {
            let known = callees.iter().position(|&known| std::ptr::eq(known, &**callee));
            attributes = format!("function {}", known.unwrap_or(callees.len()));
            callees.extend(regions.pop().filter(|_| known.is_none()));
        }
        let words = [node.op.name().into(), attributes, commas(&node.operands)];
        let words: Vec<_> = words.into_iter().filter(|word| !word.is_empty()).collect();
        writeln!(f, "{indent}{}: {} = {}", commas(&node.results), commas(graph.types(&node.results)), words.join(" "))?;
        for region in regions {
            writeln!(f, "{indent}  {{")?;
            write_graph(f, region, depth + 2, callees)?;
            writeln!(f, "{indent}  }}")?;
        }
    }
    writeln!(f, "{indent}return {}", commas(&graph.results))
}

fn attributes(op: &Op) -> String {
    match op {
        Op::Parameter(number) => number.to_string(),
        Op::Constant(literal) if literal.ty.elements() <= 8 => format!("[{}]", commas(literal.iter())),
        Op::Splat(value) => value.to_string(),
        Op::Iota(dim) | Op::Concatenate(dim) => format!("dim={dim}"),
        Op::Map(op) => op.to_string()[op.name().len()..].into(),
        Op::View(map) => map.to_string(),
        Op::Reduce { dims, combiner } => format!("{combiner} dims={dims:?}"),
        Op::ReduceWindow { window, combiner } => format!("{combiner} {window:?}"),
        Op::Scan { dim, reverse, combiner } => format!("{combiner} dim={dim} reverse={reverse}"),
        Op::Scatter(scatter) => {
            let mut text = scatter.map.to_string();
            if let Some(combiner) = &scatter.combiner {
                let _ = write!(text, " {combiner}");
            }
            text + if scatter.unique { " unique" } else { "" }
        }
        Op::Sort { dim, order: SortOrder::Key, keep } => format!("by key dim={dim} keep={keep}"),
        Op::Sort { dim, order: SortOrder::Comparator(less), keep } => format!("{less} dim={dim} keep={keep}"),
        Op::Dot(dot) => format!(
            "batch={:?} contracting={:?}{}",
            dot.batch,
            dot.contracting,
            match () {
                _ if dot.pipelined => " pipelined",
                _ if dot.stationary => " stationary",
                _ if dot.narrow => " narrow",
                _ => "",
            }
        ),
        Op::GroupedDot(grouped) => format!("ragged={:?}", grouped.ragged),
        Op::Convolution(convolution) => format!("{:?} groups={}", convolution.window, convolution.groups),
        Op::ConvolutionGradient(forward, factor) => format!("of {factor:?} {:?}", forward.window),
        Op::WithEpilogue(matmul, epilogue) => format!("{} {epilogue}", attributes(matmul)),
        Op::Attention(inner) => format!("{:?}", inner.extents),
        Op::Parallel(region) => format!("instances={}", region.instances),
        Op::Collective(collective) => collective.to_string(),
        Op::Shard(annotation) => annotation.to_string(),
        Op::Transfer(_) => String::new(),
        Op::External(call) => format!("{:?}", call.name),
        Op::Constant(_) | Op::Barrier | Op::While(_) | Op::Attempt(_) | Op::Case(_) | Op::Call(_) => String::new(),
    }
}
