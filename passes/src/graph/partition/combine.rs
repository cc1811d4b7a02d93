//! Lets small collectives of one kind travel together, since each costs microseconds however little it carries.
//!
//! A small one waits, with all that needs it, until enough have gathered or another collective needs it.

use xlac_ir::graph::{Graph, Node, Op, Value};

use crate::rewrite::with_parameters;

const MAX_COMBINED: i64 = 1 << 20;
/// Holding more back would keep it from overlapping the work that follows.
const MAX_HELD_BACK: i64 = 8 << 20;

pub fn combine_small(graph: &Graph) -> Graph {
    let (out, parameters) = with_parameters(graph.types(graph.parameters()));
    let copies = vec![None; graph.value_count()];
    let mut combiner = Combiner { graph, out, copies, batches: Vec::new(), bytes: 0, waiting: Vec::new() };
    combiner.define(graph.parameters().iter(), &parameters);
    graph.nodes().iter().filter(|node| !matches!(node.op, Op::Parameter(_))).for_each(|node| combiner.add(node));
    combiner.release();
    combiner.out.results = graph.results.iter().filter_map(|result| combiner.copies[result.index()]).collect();
    combiner.out
}

struct Combiner<'a> {
    graph: &'a Graph,
    out: Graph,
    /// A value that is held back has none yet.
    copies: Vec<Option<Value>>,
    /// The collectives that are held back, by their kind and groups.
    batches: Vec<Vec<&'a Node>>,
    /// Of all the collectives since the last release.
    bytes: i64,
    /// What needs those that are held back.
    waiting: Vec<&'a Node>,
}

impl<'a> Combiner<'a> {
    fn add(&mut self, node: &'a Node) {
        let travels = matches!(node.op, Op::Collective(_)) && !node.operands.is_empty();
        let bytes: i64 = node.results.iter().map(|&result| self.graph.ty(result).bytes()).sum();
        if travels && (self.must_wait(node) || self.bytes > MAX_HELD_BACK) || node.op.has_effects() {
            self.release();
        }
        self.bytes += if travels { bytes } else { 0 };
        if travels && bytes <= MAX_COMBINED {
            match self.batches.iter_mut().find(|batch| batch[0].op == node.op) {
                Some(batch) => batch.push(node),
                None => self.batches.push(vec![node]),
            }
        } else if self.must_wait(node) {
            self.waiting.push(node);
        } else {
            self.write(&[node]);
        }
    }

    fn must_wait(&self, node: &Node) -> bool {
        node.operands.iter().any(|operand| self.copies[operand.index()].is_none())
    }

    fn release(&mut self) {
        std::mem::take(&mut self.batches).iter().for_each(|batch| self.write(batch));
        std::mem::take(&mut self.waiting).into_iter().for_each(|node| self.write(&[node]));
        self.bytes = 0;
    }

    /// Writes nodes of one operation as a single node.
    fn write(&mut self, nodes: &[&Node]) {
        let operands = nodes.iter().flat_map(|node| &node.operands);
        let operands: Vec<_> = operands.filter_map(|operand| self.copies[operand.index()]).collect();
        let results = || nodes.iter().flat_map(|node| &node.results);
        self.out.origin = Some(nodes[0].origin);
        let copies =
            self.out.add(nodes[0].op.clone(), &operands, results().map(|&result| self.graph.ty(result).clone()));
        self.define(results(), &copies);
    }

    fn define<'v>(&mut self, values: impl Iterator<Item = &'v Value>, copies: &[Value]) {
        values.zip(copies).for_each(|(value, &copy)| self.copies[value.index()] = Some(copy));
    }
}
