//! Inlines calls, except those of large functions that are called from several places.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use xlac_ir::graph::{Graph, Op};

use crate::rewrite::{copy_node, map_regions, rebuild, replay};

/// Nested calls are linear as text and exponential when inlined; this many nodes is the most that is duplicated.
const MAX_DUPLICATED: usize = 2000;

pub fn inline(graph: &Graph) -> Graph {
    let mut inliner = Inliner::default();
    inliner.count_calls(graph);
    inliner.graph(graph)
}

#[derive(Default)]
struct Inliner {
    calls: FxHashMap<*const Graph, u32>,
    flattened: FxHashMap<*const Graph, Arc<Graph>>,
}

impl Inliner {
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
                    if self.calls[&Arc::as_ptr(original)] == 1 || size(&callee) <= MAX_DUPLICATED {
                        return Some(replay(&callee, operands, |node, operands| {
                            copy_node(out, &callee, node, operands)
                        }));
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

fn size(graph: &Graph) -> usize {
    let regions =
        graph.nodes().iter().filter(|node| !matches!(node.op, Op::Call(_))).flat_map(|node| node.op.subgraphs());
    graph.nodes().len() + regions.map(size).sum::<usize>()
}
