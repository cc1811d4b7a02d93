//! The state that a loop writes and never reads, such as an ODE solver's saved steps. It can stay in memory.

use xlac_ir::graph::{Graph, Loop, Node, Op, Value};
use xlac_ir::scalar::ScalarOp;

/// How an iteration updates one slot: first by a nested loop, if any, and then by scatters.
#[derive(Default)]
pub struct WriteChain {
    /// The nested loop's result.
    pub nested: Option<Value>,
    pub scatters: Vec<Value>,
}

/// For each slot of the state, its updates if it is only written.
///
/// `x.at[i].set(where(p, new, x[i]))` counts as only a write, because it is a masked one.
pub fn write_chains(inner: &Loop) -> Vec<Option<WriteChain>> {
    let Loop { condition, body } = inner;
    let (tested, uses) = (condition.use_counts(), body.use_counts());
    let chain = |(slot, &result): (usize, &Value)| {
        let (mut chain, mut version, mut reads) = (WriteChain::default(), result, 0);
        while uses[version.index()] == 1 + reads {
            let (node, number) = (body.definition(version), body.result_number(version));
            match &node.op {
                Op::Parameter(_) if version == body.parameters()[slot] && version != result => {
                    chain.scatters.reverse();
                    return (tested[condition.parameters()[slot].index()] == 0).then_some(chain);
                }
                _ if chain.nested.is_some() => break,
                Op::Scatter(_) if node.results.len() == 1 => {
                    chain.scatters.push(version);
                    reads = u32::from(writes_back(body, node, &uses));
                }
                Op::While(nested) if write_chains(nested)[number].is_some() => {
                    (chain.nested, reads) = (Some(version), 0)
                }
                _ => break,
            }
            version = node.operands[number];
        }
        None
    };
    body.results.iter().enumerate().map(chain).collect()
}

/// Whether the updates of a scatter are selected from a gather of its destination that serves nothing else.
fn writes_back(graph: &Graph, scatter: &Node, uses: &[u32]) -> bool {
    let mut pending = vec![(scatter.operands[1], false)];
    while let Some((value, is_selected)) = pending.pop() {
        let node = graph.definition(value);
        match (&node.op, &node.operands[..]) {
            _ if uses[value.index()] != 1 => {}
            (Op::View(_), &[source, ..]) if source == scatter.operands[0] => return is_selected,
            (Op::View(_), &[source]) => pending.push((source, is_selected)),
            (Op::Map(ScalarOp::Select), &[_, a, b]) => pending.extend([(a, true), (b, true)]),
            _ => {}
        }
    }
    false
}
