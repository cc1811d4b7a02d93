//! Inlines calls, except those of large functions that are called from several places.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use xlac_ir::graph::{Graph, Node, Op, Origin, Value, Values};

use super::offload::has_transfers;
use crate::call_sites::CallSites;
use crate::rewrite::{map_regions, rebuild, replay};

/// Nested calls are linear as text and exponential when inlined; this many nodes is the most that is duplicated.
const MAX_DUPLICATED: usize = 2000;
/// The same for a function that offloads, whose values stay in the host's memory only if it is inlined.
const MAX_DUPLICATED_TO_OFFLOAD: usize = 50_000;

pub fn inline(graph: &Graph, sites: &mut CallSites) -> Graph {
    let mut inliner = Inliner { calls: FxHashMap::default(), flattened: FxHashMap::default(), sites };
    inliner.count_calls(graph);
    inliner.graph(graph)
}

struct Inliner<'a> {
    sites: &'a mut CallSites,
    calls: FxHashMap<*const Graph, u32>,
    flattened: FxHashMap<*const Graph, Arc<Graph>>,
}

impl Inliner<'_> {
    fn count_calls(&mut self, entry: &Graph) {
        let mut pending = vec![entry];
        while let Some(graph) = pending.pop() {
            for node in graph.nodes() {
                if let Op::Call(callee) = &node.op {
                    let count = self.calls.entry(Arc::as_ptr(callee)).or_default();
                    *count += 1;
                    if *count > 1 {
                        continue;
                    }
                }
                pending.extend(node.op.subgraphs());
            }
        }
    }

    fn graph(&mut self, graph: &Graph) -> Graph {
        rebuild(graph, |out, node, operands| {
            let op = match &node.op {
                Op::Call(original) => {
                    let callee = self.flatten(original);
                    let most = if has_transfers(&callee) { MAX_DUPLICATED_TO_OFFLOAD } else { MAX_DUPLICATED };
                    if self.calls[&Arc::as_ptr(original)] == 1 || size(&callee) <= most {
                        let mut site = Site { call: node.origin, sites: self.sites, known: FxHashMap::default() };
                        return Some(replay(&callee, operands, |node, x| site.copy(out, &callee, node, x)));
                    }
                    Op::Call(callee)
                }
                op => map_regions(op, |region| self.graph(region))?,
            };
            Some(out.add(op, operands, graph.types(&node.results)))
        })
    }

    fn flatten(&mut self, callee: &Arc<Graph>) -> Arc<Graph> {
        if let Some(done) = self.flattened.get(&Arc::as_ptr(callee)) {
            return done.clone();
        }
        let flat = Arc::new(self.graph(callee));
        self.flattened.insert(Arc::as_ptr(callee), flat.clone());
        flat
    }
}

/// Copies a callee's nodes with origins that remember one call.
struct Site<'a> {
    call: Origin,
    sites: &'a mut CallSites,
    known: FxHashMap<Origin, Origin>,
}

impl Site<'_> {
    fn copy(&mut self, out: &mut Graph, from: &Graph, node: &Node, operands: &[Value]) -> Values {
        let nested = |region: &Graph| rebuild(region, |out, node, x| Some(self.copy(out, region, node, x)));
        let op = map_regions(&node.op, nested).unwrap_or_else(|| node.op.clone());
        out.origin = Some(*self.known.entry(node.origin).or_insert_with(|| self.sites.add(self.call, node.origin)));
        out.add(op, operands, from.types(&node.results))
    }
}

fn size(graph: &Graph) -> usize {
    let regions =
        graph.nodes().iter().filter(|node| !matches!(node.op, Op::Call(_))).flat_map(|node| node.op.subgraphs());
    graph.nodes().len() + regions.map(size).sum::<usize>()
}
