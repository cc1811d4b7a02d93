//! Which values belong in the host's memory.

use xlac_ir::graph::{Graph, Node, Op};

/// Whether `node` only rearranges elements that belong in the host's memory. `is_host` takes an operand's place.
pub fn moves_host(node: &Node, is_host: impl Fn(usize) -> bool) -> bool {
    match node.op {
        Op::View(_) => is_host(0),
        Op::Concatenate(_) => (0..node.operands.len()).all(is_host),
        _ => false,
    }
}

/// Whether `node` overwrites elements, of which either the old or the new belong in the host's memory.
pub fn updates_host(node: &Node, is_host: impl Fn(usize) -> bool) -> bool {
    matches!(&node.op, Op::Scatter(scatter) if scatter.combiner.is_none())
        && node.results.len() == 1
        && (is_host(0) || is_host(1))
}

/// For each result of `node`, given the same for its operands.
pub fn of_results(node: &Node, operands: &[bool]) -> Vec<bool> {
    match &node.op {
        Op::Transfer(transfer) => vec![transfer.ends_in_host()],
        Op::Barrier => operands.to_vec(),
        Op::While(inner) => of_graph(&inner.body, operands),
        Op::Case(branches) => {
            let each = Vec::from_iter(branches.iter().map(|branch| of_graph(branch, &operands[1..])));
            (0..node.results.len()).map(|result| each.iter().any(|branch| branch[result])).collect()
        }
        _ => {
            let is_host = |place: usize| operands[place];
            vec![moves_host(node, is_host) || updates_host(node, is_host); node.results.len()]
        }
    }
}

fn of_graph(graph: &Graph, parameters: &[bool]) -> Vec<bool> {
    let mut on_host = Vec::with_capacity(graph.value_count());
    for node in graph.nodes() {
        let operands = Vec::from_iter(node.operands.iter().map(|operand| on_host[operand.index()]));
        match node.op {
            Op::Parameter(number) => on_host.push(parameters[number as usize]),
            _ => on_host.extend(of_results(node, &operands)),
        }
    }
    graph.results.iter().map(|result| on_host[result.index()]).collect()
}
