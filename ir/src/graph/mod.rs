//! Tensor programs as arena SSA. Nodes stand in an order of execution, and a pass builds a new graph.

mod build;
mod distributed;
mod epilogue;
mod op;
mod print;
mod transfer;
mod verify;

use std::hash::{Hash, Hasher};
use std::sync::OnceLock;

pub use distributed::{Annotation, Collective, Constraint, Groups, MeshAxis, Placement, Sharding};
pub use epilogue::{Activation, Epilogue};
pub use op::{
    Attempt, ConvOperand, Convolution, Dot, External, GroupedDot, Loop, Op, Parallel, Ragged, Scatter, SortOrder,
    Window,
};
use rustc_hash::FxHasher;
use smallvec::SmallVec;
pub use transfer::Transfer;
pub use verify::verify;

use crate::{DType, TensorType, id_type};

id_type!(Value, "%");
id_type!(NodeId, "n");
id_type!(
    /// The source operation that a node came from, as an index into a table that the front end keeps.
    Origin,
    "@"
);

pub type Values = SmallVec<[Value; 3]>;

#[derive(Clone, Debug)]
pub struct Node {
    pub op: Op,
    pub operands: Values,
    pub results: Values,
    pub origin: Origin,
}

/// Nested graphs capture nothing: all that they use is a parameter.
///
/// Equality and hashing ignore origins. Hash a graph only once it is complete.
#[derive(Clone, Debug, Default)]
pub struct Graph {
    nodes: Vec<Node>,
    values: Vec<(TensorType, NodeId)>,
    parameters: Vec<Value>,
    pub results: Vec<Value>,
    /// Stamped on each node that is added.
    pub origin: Option<Origin>,
    has_effects: bool,
    digest: OnceLock<u64>,
}

impl Graph {
    pub fn add(&mut self, op: Op, operands: &[Value], types: impl IntoIterator<Item = TensorType>) -> Values {
        let node = NodeId::new(self.nodes.len());
        let first = self.values.len();
        self.values.extend(types.into_iter().map(|ty| (ty, node)));
        let results: Values = (first..self.values.len()).map(Value::new).collect();
        self.has_effects |= op.has_effects();
        self.digest.take();
        let origin = self.origin.unwrap_or(Origin(0));
        self.nodes.push(Node { op, operands: operands.into(), results: results.clone(), origin });
        results
    }

    /// Adds a node with one result.
    pub fn push(&mut self, op: Op, operands: &[Value], ty: TensorType) -> Value {
        self.add(op, operands, [ty])[0]
    }

    pub fn parameter(&mut self, ty: TensorType) -> Value {
        let value = self.push(Op::Parameter(self.parameters.len() as u32), &[], ty);
        self.parameters.push(value);
        value
    }

    pub fn parameters(&self) -> &[Value] {
        &self.parameters
    }

    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    pub fn node(&self, id: NodeId) -> &Node {
        &self.nodes[id.index()]
    }

    pub fn value_count(&self) -> usize {
        self.values.len()
    }

    pub fn ty(&self, value: Value) -> &TensorType {
        &self.values[value.index()].0
    }

    pub fn dtype(&self, value: Value) -> DType {
        self.ty(value).dtype
    }

    pub fn dims(&self, value: Value) -> &[i64] {
        &self.ty(value).dims
    }

    pub fn types(&self, values: &[Value]) -> Vec<TensorType> {
        values.iter().map(|&value| self.ty(value).clone()).collect()
    }

    pub fn producer(&self, value: Value) -> NodeId {
        self.values[value.index()].1
    }

    pub fn definition(&self, value: Value) -> &Node {
        self.node(self.producer(value))
    }

    /// Which of its node's results `value` is.
    pub fn result_number(&self, value: Value) -> usize {
        value.index() - self.definition(value).results[0].index()
    }

    pub fn has_effects(&self) -> bool {
        self.has_effects
    }

    /// How often each value is an operand or a result of the graph.
    pub fn use_counts(&self) -> Vec<u32> {
        let mut counts = vec![0; self.values.len()];
        for value in self.nodes.iter().flat_map(|node| &node.operands).chain(&self.results) {
            counts[value.index()] += 1;
        }
        counts
    }

    /// For each value, the nodes that have it as an operand, once for each use.
    pub fn users(&self) -> Vec<Vec<NodeId>> {
        let mut users = vec![Vec::new(); self.values.len()];
        for (id, node) in self.nodes.iter().enumerate() {
            node.operands.iter().for_each(|operand| users[operand.index()].push(NodeId::new(id)));
        }
        users
    }

    fn structure(&self) -> impl Iterator<Item = (&Op, &Values)> {
        self.nodes.iter().map(|node| (&node.op, &node.operands))
    }
}

impl PartialEq for Graph {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
            || self.results == other.results && self.values == other.values && self.structure().eq(other.structure())
    }
}

impl Eq for Graph {}

/// Remembers the digest, so that nested calls hash in time linear in their text.
impl Hash for Graph {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let digest = self.digest.get_or_init(|| {
            let mut hasher = FxHasher::default();
            self.structure().for_each(|node| node.hash(&mut hasher));
            self.values.hash(&mut hasher);
            hasher.finish()
        });
        (digest, &self.results).hash(state);
    }
}
