//! What the nodes of a nest come to when some of its conditions are assumed.

use rustc_hash::FxHashMap;
use xlac_ir::DType;
use xlac_ir::kernel::{Node, NodeId, Op};
use xlac_ir::scalar::{Comparison, ScalarOp};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Known {
    Bool(bool),
    /// It has the value of this node.
    Same(NodeId),
}

pub struct Assuming<'a> {
    nodes: &'a [Node],
    known: FxHashMap<NodeId, Known>,
}

impl<'a> Assuming<'a> {
    pub fn new(nodes: &'a [Node], facts: impl IntoIterator<Item = (NodeId, bool)>) -> Self {
        let (mut known, mut pending) = (FxHashMap::default(), Vec::from_iter(facts));
        while let Some((id, holds)) = pending.pop() {
            match (&nodes[id.index()].op, holds) {
                _ if known.insert(id, Known::Bool(holds)).is_some() => {}
                (Op::Map(ScalarOp::Not, operands), _) => pending.push((operands[0], !holds)),
                (Op::Map(ScalarOp::And, operands), true) | (Op::Map(ScalarOp::Or, operands), false) => {
                    pending.extend(operands.iter().map(|&operand| (operand, holds)))
                }
                _ => {}
            }
        }
        Self { nodes, known }
    }

    pub fn resolve(&mut self, id: NodeId) -> Known {
        if let Some(&known) = self.known.get(&id) {
            return known;
        }
        let known = self.simplified(id).unwrap_or(Known::Same(id));
        self.known.insert(id, known);
        known
    }

    pub fn is_false(&mut self, id: NodeId) -> bool {
        self.resolve(id) == Known::Bool(false)
    }

    fn simplified(&mut self, id: NodeId) -> Option<Known> {
        let Node { op, dtype } = &self.nodes[id.index()];
        let (op, operands) = match op {
            Op::Constant(value) if *dtype == DType::Bool => return Some(Known::Bool(value.is_true())),
            Op::Map(op, operands) => (*op, &operands[..]),
            _ => return None,
        };
        let is_logic = self.nodes[operands[0].index()].dtype == DType::Bool;
        match (op, operands) {
            (ScalarOp::Select, &[condition, a, b]) => match self.resolve(condition) {
                Known::Bool(holds) => Some(self.resolve(if holds { a } else { b })),
                _ => Some(self.resolve(a)).filter(|&a| a == self.resolve(b)),
            },
            // A narrow float is selected in f32.
            (ScalarOp::Convert, &[wide]) => {
                let Known::Same(wide) = self.resolve(wide) else { return None };
                let Node { op: Op::Map(ScalarOp::Convert, narrow), dtype: via } = &self.nodes[wide.index()] else {
                    return None;
                };
                let round_trips = self.nodes[narrow[0].index()].dtype == *dtype && *via == dtype.arithmetic();
                round_trips.then(|| self.resolve(narrow[0]))
            }
            (ScalarOp::Not, &[a]) if is_logic => match self.resolve(a) {
                Known::Bool(holds) => Some(Known::Bool(!holds)),
                _ => None,
            },
            (ScalarOp::And | ScalarOp::Or | ScalarOp::Compare(Comparison::Ne), &[a, b]) if is_logic => {
                let ((Known::Bool(known), other) | (other, Known::Bool(known))) = (self.resolve(a), self.resolve(b))
                else {
                    return None;
                };
                match (op, known) {
                    (ScalarOp::And, false) | (ScalarOp::Or, true) => Some(Known::Bool(known)),
                    (ScalarOp::And, true) | (_, false) => Some(other),
                    _ => None,
                }
            }
            _ => None,
        }
    }
}
