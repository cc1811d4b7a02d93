//! A program without its names, locations and weights. This is all that the passes see, and so it is their cache key.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use bytes::Bytes;
use rustc_hash::FxHashMap;
use xlac_frontend::Program;
use xlac_frontend::import::{Names, Signature};
use xlac_ir::Literal;
use xlac_ir::graph::{Graph, Loop, Op};
use xlac_passes::plan::Home;

use crate::cache::Key;
use crate::stages::Planned;

pub struct Skeleton {
    /// Its nodes keep their origins, which are indices into a table that only the whole program has.
    pub program: Program,
    /// Stands for `program` in comparisons. A graph's own equality ignores origins, and repeats itself for each call.
    digest: Key,
}

/// The bytes of each weight, by the dimensions and strides that a pass has given it.
pub type PackedWeights = FxHashMap<(Literal, Vec<i64>, Vec<i64>), Bytes>;

/// A program, taken apart.
pub struct Split {
    pub skeleton: Arc<Skeleton>,
    whole: Program,
    /// By the numbers of their placeholders.
    weights: Vec<Literal>,
}

impl Split {
    pub fn new(whole: Program) -> Self {
        let mut stripper = Stripper::default();
        let (graph, graph_digest) = stripper.graph(&whole.graph);
        let signature = Signature { names: Names::default(), ..whole.signature.clone() };
        let distribution = whole.distribution.clone();
        let digest = Key::new("skeleton", &(graph_digest, &signature, &distribution));
        let program = Program { name: String::new(), graph, signature, origins: Vec::new(), distribution };
        Self { skeleton: Arc::new(Skeleton { program, digest }), weights: stripper.weights, whole }
    }

    /// Gives the plan of an equal skeleton this program's names, locations and weights.
    pub fn restore(&self, of_skeleton: &Planned, packed: &mut PackedWeights) -> Planned {
        let Planned { program, plan, donated } = of_skeleton;
        let mut plan = plan.clone();
        for slot in plan.routines.iter_mut().flat_map(|routine| &mut routine.slots) {
            if let Home::Constant(literal) = &mut slot.home
                && let Some((number, strides)) = literal.as_placeholder()
            {
                let weight = &self.weights[number];
                literal.data = match strides.is_empty() {
                    true => weight.data.clone(),
                    false => {
                        let layout = (weight.clone(), literal.ty.dims.to_vec(), strides);
                        let pack =
                            |(weight, dims, strides): &(Literal, Vec<_>, Vec<_>)| weight.strided(dims, strides).data;
                        packed.entry(layout).or_insert_with_key(pack).clone()
                    }
                };
            }
        }
        // Partitioning has made the signature and the distribution those of one device.
        let mut whole = self.whole.clone();
        whole.signature = Signature { names: whole.signature.names, ..program.signature.clone() };
        whole.distribution.clone_from(&program.distribution);
        Planned { program: whole, plan, donated: donated.clone() }
    }
}

impl PartialEq for Skeleton {
    fn eq(&self, other: &Self) -> bool {
        self.digest == other.digest
    }
}

impl Eq for Skeleton {}

impl Hash for Skeleton {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.digest.hash(state);
    }
}

/// Copies graphs with a placeholder for each weight.
#[derive(Default)]
struct Stripper {
    weights: Vec<Literal>,
    /// Equal weights share a placeholder, so that CSE still merges them.
    numbers: FxHashMap<Literal, usize>,
    /// The calls of one function share one copy.
    shared: FxHashMap<*const Graph, (Arc<Graph>, Key)>,
}

impl Stripper {
    /// The copy, and a digest of all of it.
    fn graph(&mut self, graph: &Graph) -> (Graph, Key) {
        let (mut copy, mut inner_digests, mut constants) = (Graph::default(), Vec::new(), Vec::new());
        for node in graph.nodes() {
            copy.origin = Some(node.origin);
            let op = match &node.op {
                Op::Parameter(_) => {
                    copy.parameter(graph.ty(node.results[0]).clone());
                    continue;
                }
                Op::Constant(literal) => {
                    let literal = self.literal(literal);
                    constants.push(literal.data.clone());
                    Op::Constant(literal)
                }
                Op::While(inner) => {
                    let ((condition, first), (body, second)) = (self.graph(&inner.condition), self.graph(&inner.body));
                    inner_digests.extend([first, second]);
                    Op::While(Arc::new(Loop { condition, body }))
                }
                Op::Case(branches) => {
                    Op::Case(branches.iter().map(|branch| self.shared(branch, &mut inner_digests)).collect())
                }
                Op::Call(callee) => Op::Call(self.shared(callee, &mut inner_digests)),
                other => other.clone(),
            };
            copy.add(op, &node.operands, node.results.iter().map(|&result| graph.ty(result).clone()));
        }
        copy.results.clone_from(&graph.results);
        let nodes = copy.nodes().iter().map(|node| (&node.op, &node.operands, copy.types(&node.results), node.origin));
        // The hash of an operation covers only the start of a constant, and 64 bits of a nested graph.
        let digest = Key::new("graph", &(Vec::from_iter(nodes), &copy.results, constants, inner_digests));
        (copy, digest)
    }

    fn shared(&mut self, graph: &Arc<Graph>, digests: &mut Vec<Key>) -> Arc<Graph> {
        let (copy, digest) = self.shared.get(&Arc::as_ptr(graph)).cloned().unwrap_or_else(|| {
            let (copy, digest) = self.graph(graph);
            self.shared.entry(Arc::as_ptr(graph)).or_insert((Arc::new(copy), digest)).clone()
        });
        digests.push(digest);
        copy
    }

    fn literal(&mut self, literal: &Literal) -> Literal {
        if !literal.is_weight() {
            // The bytes may be a slice of the module, which the skeleton must not keep alive.
            return Literal { ty: literal.ty.clone(), data: Bytes::copy_from_slice(&literal.data) };
        }
        let number = *self.numbers.entry(literal.clone()).or_insert_with(|| {
            self.weights.push(literal.clone());
            self.weights.len() - 1
        });
        Literal::placeholder(literal.ty.clone(), number)
    }
}
