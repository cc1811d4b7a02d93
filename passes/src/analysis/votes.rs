//! Votes: the `any` or `all` by which the rows of a batched loop decide together whether it goes on.

use xlac_ir::graph::{Graph, Node, Op, Value};
use xlac_ir::scalar::{Scalar, ScalarOp};

use crate::analysis::operands::as_splat;
use crate::rewrite::dce;

/// If `node` asks whether any element differs from `false`, or from `true`: that usual answer.
pub fn usual_answer(graph: &Graph, node: &Node) -> Option<bool> {
    let (Op::Reduce { combiner, .. }, &[input, init]) = (&node.op, &node.operands[..]) else { return None };
    let usual = match combiner.as_binary()? {
        ScalarOp::Or => false,
        ScalarOp::And => true,
        _ => return None,
    };
    let is_whole = graph.ty(node.results[0]).elements() == 1 && graph.ty(input).elements() > 1;
    (is_whole && as_splat(graph, init) == Some(Scalar::bool(usual))).then_some(usual)
}

/// The only vote of a loop's condition.
pub struct Vote<'a> {
    condition: &'a Graph,
    pub node: &'a Node,
    /// What a row says when it has no need of another iteration.
    pub idle: bool,
}

impl<'a> Vote<'a> {
    pub fn of(condition: &'a Graph) -> Option<Self> {
        let vote = |node: &'a Node| Some(Self { condition, node, idle: usual_answer(condition, node)? });
        let mut votes = condition.nodes().iter().filter_map(vote);
        votes.next().filter(|_| votes.next().is_none())
    }

    /// The graph from the loop's operands to what each row says.
    pub fn ballots(&self) -> Graph {
        self.up_to(self.node.operands[0])
    }

    /// The graph from the loop's operands to the outcome.
    pub fn outcome(&self) -> Graph {
        self.up_to(self.node.results[0])
    }

    fn up_to(&self, value: Value) -> Graph {
        let mut graph = self.condition.clone();
        graph.results = vec![value];
        dce(&graph)
    }
}
