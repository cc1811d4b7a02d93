//! Finds attention by its structure (dots, element-wise work, a softmax, and more dots), for flash attention kernels.
//!
//! Each use of the scores is read as terms over a batch, a row and a column, and is one of these:
//!
//! - A dot along the softmax's axis, of weights proportional to it. This is the forward pass, which is computed in one
//!   sweep and gives the softmax's maxima and sums too.
//! - A sum along that axis of such weights times another dot, as the softmax's derivative has. By exchanging the two
//!   sums it becomes a short dot product with the result of the forward pass.
//! - Any other dot of what comes from the exponentials. It recomputes them from the maxima: the backward pass.
//! - Anything else that is done with the scores' gradient. That is then computed as a tensor, from the same terms.
//!
//! Either all uses of some scores are replaced or none is, so a program never sees two roundings of one score.

mod assemble;
mod extent;
mod lift;
mod logsumexp;
mod recompute;
pub mod slices;
mod softmax;
mod split;
mod terms;
mod uses;

use lift::Lineage;
use rustc_hash::{FxHashMap, FxHashSet};
use terms::{Id, Terms};
use xlac_ir::graph::{Graph, Value};
use xlac_ir::{DType, Execution, MatrixUnit, Target};

use crate::rewrite::{Splice, within_regions};

struct Finder<'a> {
    /// The program, with new nodes at its end.
    graph: Graph,
    target: &'a Target,
    /// Whether matmuls of default precision may round their operands to TF32.
    tf32: bool,
    lineages: &'a [Lineage],
    /// The dots that must be stored anyway.
    needed: &'a FxHashSet<Value>,
    terms: Terms,
    /// Each sum of exponentials, with the maximum that was taken from their scores.
    sums: Vec<(Value, Value)>,
    /// For the program's maxima and sums, those that an attention gives in f32.
    statistics: FxHashMap<Value, Value>,
    /// The dots that attentions recompute.
    absorbed: Vec<Value>,
    replacements: FxHashMap<Value, Value>,
    copies: FxHashMap<(Value, usize, DType), Value>,
    reciprocals: FxHashMap<Value, Value>,
    /// The loads that stand for some terms.
    stored: FxHashMap<Id, Id>,
}

/// The graph with its attentions fused, if it or a region in it has any.
pub fn find(graph: &Graph, target: &Target, tf32: bool) -> Option<Graph> {
    if target.execution != Execution::Cpu && !matches!(target.matrix_unit, Some(MatrixUnit::Mma | MatrixUnit::Mfma)) {
        return None;
    }
    let nested = within_regions(graph, |region| find(region, target, tf32));
    find_here(nested.as_ref().unwrap_or(graph), target, tf32).or(nested)
}

fn find_here(graph: &Graph, target: &Target, tf32: bool) -> Option<Graph> {
    let (lineages, mut needed) = (lift::lineages(graph), FxHashSet::default());
    if !lineages.iter().any(|lineage| lineage.from_exponential) {
        return None;
    }
    loop {
        let mut finder = Finder {
            graph: graph.clone(),
            target,
            tf32,
            lineages: &lineages,
            needed: &needed,
            terms: Terms::default(),
            sums: Vec::new(),
            statistics: FxHashMap::default(),
            absorbed: Vec::new(),
            replacements: FxHashMap::default(),
            copies: FxHashMap::default(),
            reciprocals: FxHashMap::default(),
            stored: FxHashMap::default(),
        };
        finder.replace_uses(graph);
        let Finder { graph: extended, absorbed, replacements, .. } = finder;
        if absorbed.is_empty() {
            return None;
        }
        let splice = Splice::new(&extended, &replacements);
        let known = needed.len();
        needed.extend(absorbed.into_iter().filter(|&dot| splice.is_live(dot)));
        if needed.len() == known {
            return splice.finish();
        }
    }
}
