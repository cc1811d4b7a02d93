//! The element-wise work after a matmul, which a generated kernel can do before it stores anything.

use rustc_hash::FxHashMap;
use xlac_ir::graph::{Graph, Op, Value};

use crate::analysis::operands::{as_plain_view, has_overlapping_windows, is_slice_update};
use crate::analysis::storage::storage;

/// How many nodes after a matmul are looked at.
const REACH: usize = 200;

#[derive(Clone, Copy, PartialEq)]
enum Kin {
    /// The matmul's result under another shape.
    Same,
    /// Each element needs just one of the result's.
    Follower,
    /// It needs several.
    Later,
}

/// What a generated kernel could do with a matmul's result.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Followers {
    /// Nothing, or only what some other reduction would do on its way.
    None,
    /// Element-wise work that gives a value which is needed in memory, or a store to a slice of a larger one.
    Stored,
    /// Reductions of each column.
    ColumnSums,
}

/// For the `result` of a canonical dot. `needed` is from [`needed_in_memory`].
pub fn followers(graph: &Graph, result: Value, needed: &[bool]) -> Followers {
    let (mut kin, mut found) = (FxHashMap::from_iter([(result, Kin::Same)]), Followers::None);
    let &[batch, _, columns] = graph.dims(result) else { return found };
    for node in graph.nodes()[graph.producer(result).index() + 1..].iter().take(REACH) {
        let related: Vec<Kin> = node.operands.iter().filter_map(|operand| kin.get(operand).copied()).collect();
        let own = match (&node.op, &related[..]) {
            (_, []) => continue,
            (Op::Map(_), _) if !related.contains(&Kin::Later) => Kin::Follower,
            (Op::View(_), &[source]) if storage(graph, node.results[0]) != node.results[0] => source,
            (Op::Reduce { dims, combiner }, _) if !related.contains(&Kin::Later) => {
                let sums_columns =
                    graph.ty(node.results[0]).elements() == columns && dims.last() == Some(&(dims.len() - 1));
                if batch > 1 || !sums_columns || combiner.identity().is_none() {
                    return Followers::None;
                }
                found = Followers::ColumnSums;
                Kin::Later
            }
            (Op::Scatter(_), [Kin::Same | Kin::Follower])
                if is_slice_update(graph, node) && kin.contains_key(&node.operands[1]) =>
            {
                found = found.max(Followers::Stored);
                Kin::Later
            }
            _ => Kin::Later,
        };
        kin.extend(node.results.iter().map(|&value| (value, own)));
        if own == Kin::Follower && needed[node.results[0].index()] {
            found = found.max(Followers::Stored);
        }
    }
    found
}

/// The values that something other than a fused kernel reads, directly or through views.
pub fn needed_in_memory(graph: &Graph) -> Vec<bool> {
    let mut needed = vec![false; graph.value_count()];
    graph.results.iter().for_each(|result| needed[result.index()] = true);
    for node in graph.nodes().iter().rev() {
        let is_read_in_place = match node.op {
            Op::View(_) if has_overlapping_windows(graph, node) => true,
            Op::View(_) => as_plain_view(graph, node.results[0]).is_some() && needed[node.results[0].index()],
            _ => !is_fusible(&node.op),
        };
        node.operands.iter().for_each(|operand| needed[operand.index()] |= is_read_in_place);
    }
    needed
}

/// Whether it is computed in a nest that computes its operands too.
pub fn is_fusible(op: &Op) -> bool {
    use Op::*;
    matches!(op, Map(_) | View(_) | Concatenate(_) | Reduce { .. } | Scan { .. } | Sort { .. } | Scatter(_))
}
