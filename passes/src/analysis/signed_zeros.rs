//! Which values hold no negative zero. Adding zero to such a value changes nothing.

use xlac_ir::graph::{Graph, Loop, Op, Value};
use xlac_ir::scalar::ScalarOp;

/// For each value of `graph`, whether it certainly holds no negative zero, given that of its first `parameters`.
pub fn lack_negative_zero(graph: &Graph, parameters: &[bool]) -> Vec<bool> {
    let mut lacks = vec![false; graph.value_count()];
    graph.parameters().iter().zip(parameters).for_each(|(parameter, &known)| lacks[parameter.index()] = known);
    for node in graph.nodes() {
        let operands = pick(&lacks, &node.operands);
        let results = match &node.op {
            Op::Parameter(_) => continue,
            Op::Splat(value) => vec![value.bits() == 0],
            // A sum is a negative zero only if both terms are.
            Op::Map(ScalarOp::Add) => vec![operands[0] || operands[1]],
            Op::Scatter(scatter)
                if scatter.combiner.as_ref().and_then(|sum| sum.as_binary()) == Some(ScalarOp::Add) =>
            {
                vec![operands[0]]
            }
            Op::Map(ScalarOp::Select) => vec![operands[1] && operands[2]],
            Op::View(_) if operands.len() == 1 => operands,
            Op::While(inner) => throughout(inner, operands),
            Op::Case(branches) => {
                let both = |a: Vec<bool>, b: Vec<bool>| a.iter().zip(b).map(|(&a, b)| a && b).collect();
                branches.iter().map(|branch| of_results(branch, &operands[1..])).reduce(both).unwrap_or_default()
            }
            _ => continue,
        };
        node.results.iter().zip(results).for_each(|(result, known)| lacks[result.index()] = known);
    }
    lacks
}

/// The same for the parameters of a loop in all its iterations, given that of its operands.
pub fn throughout(inner: &Loop, mut assumed: Vec<bool>) -> Vec<bool> {
    // Two rounds settle an accumulator, and more would multiply in nested loops.
    for _ in 0..2 {
        let before = assumed.clone();
        assumed.iter_mut().zip(of_results(&inner.body, &before)).for_each(|(assumed, holds)| *assumed &= holds);
        if assumed == before {
            return assumed;
        }
    }
    vec![false; assumed.len()]
}

pub fn pick(facts: &[bool], values: &[Value]) -> Vec<bool> {
    values.iter().map(|value| facts[value.index()]).collect()
}

fn of_results(region: &Graph, parameters: &[bool]) -> Vec<bool> {
    pick(&lack_negative_zero(region, parameters), &region.results)
}
