//! Puts a graph back in order after nodes were added at its end to replace earlier values.

use rustc_hash::FxHashMap;
use xlac_ir::graph::{Graph, NodeId, Op, Value, Values};

use super::{copy_node, with_parameters};

pub struct Splice<'a> {
    graph: &'a Graph,
    replacements: &'a FxHashMap<Value, Value>,
    /// For each node.
    live: Vec<bool>,
}

impl<'a> Splice<'a> {
    pub fn new(graph: &'a Graph, replacements: &'a FxHashMap<Value, Value>) -> Self {
        let mut splice = Self { graph, replacements, live: vec![false; graph.nodes().len()] };
        let effects = (0..graph.nodes().len()).map(NodeId::new).filter(|&id| graph.node(id).op.has_effects());
        let mut pending: Vec<NodeId> = effects.chain(splice.producers(&graph.results)).collect();
        while let Some(id) = pending.pop() {
            if !std::mem::replace(&mut splice.live[id.index()], true) {
                pending.extend(splice.producers(&graph.node(id).operands));
            }
        }
        splice
    }

    fn current(&self, value: Value) -> Value {
        *self.replacements.get(&value).unwrap_or(&value)
    }

    fn producers(&self, values: &[Value]) -> impl Iterator<Item = NodeId> {
        values.iter().map(|&value| self.graph.producer(self.current(value)))
    }

    pub fn is_live(&self, value: Value) -> bool {
        self.live[self.graph.producer(value).index()]
    }

    /// Nothing if a replacement needs the value that it replaces, or would change the order of effects.
    pub fn finish(&self) -> Option<Graph> {
        let graph = self.graph;
        let (mut out, parameters) = with_parameters(graph.types(graph.parameters()));
        let mut copies = vec![Value(u32::MAX); graph.value_count()];
        let (mut entered, mut done) = (vec![false; self.live.len()], vec![false; self.live.len()]);
        for first in (0..self.live.len()).filter(|&id| self.live[id]) {
            let mut path = vec![NodeId::new(first)];
            while let Some(&id) = path.last().filter(|id| !done[id.index()]) {
                let node = graph.node(id);
                entered[id.index()] = true;
                if let Some(next) = self.producers(&node.operands).find(|next| !done[next.index()]) {
                    if entered[next.index()] || graph.node(next).op.has_effects() {
                        return None;
                    }
                    path.push(next);
                    continue;
                }
                let operands: Values = node.operands.iter().map(|&value| copies[self.current(value).index()]).collect();
                let results = match node.op {
                    Op::Parameter(number) => [parameters[number as usize]][..].into(),
                    _ => copy_node(&mut out, graph, node, &operands),
                };
                node.results.iter().zip(results).for_each(|(old, new)| copies[old.index()] = new);
                done[id.index()] = true;
                path.pop();
            }
        }
        out.results = graph.results.iter().map(|&value| copies[self.current(value).index()]).collect();
        Some(out)
    }
}
