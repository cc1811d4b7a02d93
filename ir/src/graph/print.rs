//! Graphs as text, for people and snapshots.

use std::fmt::{self, Write};

use super::{Graph, Op, SortOrder};
use crate::commas;

impl fmt::Display for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for node in self.nodes() {
            let (results, types) = (commas(&node.results), commas(self.types(&node.results)));
            let words = [node.op.name().into(), attributes(&node.op), commas(&node.operands)];
            let words: Vec<_> = words.into_iter().filter(|word| !word.is_empty()).collect();
            writeln!(f, "{results}: {types} = {}", words.join(" "))?;
            for nested in node.op.subgraphs() {
                f.write_str("  {\n")?;
                nested.to_string().lines().try_for_each(|line| writeln!(f, "    {line}"))?;
                f.write_str("  }\n")?;
            }
        }
        writeln!(f, "return {}", commas(&self.results))
    }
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
        Op::Dot(dot) => format!("batch={:?} contracting={:?}", dot.batch, dot.contracting),
        Op::Convolution(convolution) => format!("{:?} groups={}", convolution.window, convolution.groups),
        Op::ConvolutionGradient(forward, factor) => format!("of {factor:?} {:?}", forward.window),
        Op::WithEpilogue(product, epilogue) => format!("{} {epilogue}", attributes(product)),
        Op::Attention(inner) => format!("{:?}", inner.extents),
        Op::Collective(collective) => collective.to_string(),
        Op::Shard(annotation) => annotation.to_string(),
        Op::External(call) => format!("{:?}", call.name),
        Op::Constant(_) | Op::Barrier | Op::While(_) | Op::Case(_) | Op::Call(_) => String::new(),
    }
}
