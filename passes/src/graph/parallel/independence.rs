//! Proves that the rows along an axis can go through a node by themselves.
//!
//! Under `vmap` a loop runs while any row is active, and its body leaves the other rows as they are. Once that is proved, each
//! tile of rows may hold a vote of its own.

use xlac_ir::graph::{Graph, Loop, Node, NodeId, Op};
use xlac_ir::scalar::Scalar;

use super::axes::{Axis, Frame};
use crate::analysis::operands::as_splat;
use crate::analysis::votes::Vote;
use crate::graph::simplify::{Constants, Simplifier};

#[derive(Clone, Copy)]
pub struct Prover {
    /// Without one, the question is only whether one block can do all the work.
    pub axis: Option<Axis>,
    /// The narrowest type that a block can scatter if the updates may collide.
    pub least_colliding_bits: u32,
    pub constants: Constants,
}

impl Prover {
    /// `uses` are the use counts of the frame's graph.
    pub fn is_row_wise(self, frame: &Frame, id: NodeId, uses: &[u32]) -> bool {
        let node = frame.graph.node(id);
        if frame.dims(id, self.axis).is_none_or(|(_, reduces)| reduces) {
            return false;
        }
        match (&node.op, frame.nested(id)) {
            (Op::Scatter(scatter), _) => {
                scatter.unique || frame.graph.dtype(node.results[0]).bits() >= self.least_colliding_bits
            }
            (Op::While(inner), [condition, body]) => {
                let vote = self.vote(condition);
                self.all_but(body, None)
                    && self.all_but(condition, vote.as_ref().map(|vote| vote.node))
                    && vote
                        .is_none_or(|vote| self.stops_apart(inner, &vote, |slot| uses[node.results[slot].index()] > 0))
            }
            (_, branches) => branches.iter().all(|branch| self.all_but(branch, None)),
        }
    }

    /// The vote of a loop's condition, if it is among the rows.
    pub fn vote<'a>(self, condition: &Frame<'a>) -> Option<Vote<'a>> {
        Vote::of(condition.graph).filter(|vote| condition.dim(vote.node.operands[0], self.axis).is_some())
    }

    fn all_but(self, frame: &Frame, exception: Option<&Node>) -> bool {
        let uses = frame.graph.use_counts();
        frame.graph.nodes().iter().enumerate().all(|(id, node)| {
            exception.is_some_and(|exception| std::ptr::eq(exception, node))
                || self.is_row_wise(frame, NodeId::new(id), &uses)
        })
    }

    /// Whether the loop ends when all rows are idle, and an idle row stays so and changes nothing that `is_observed`.
    fn stops_apart(self, Loop { condition, body }: &Loop, vote: &Vote, is_observed: impl Fn(usize) -> bool) -> bool {
        let under = |assumed: &Graph, graph: &Graph| {
            let (mut proof, state) = Simplifier::new(graph.types(graph.parameters()), self.constants);
            let assumed = proof.inline(assumed, &state)[0];
            proof.assume(assumed, vote.idle);
            let results = proof.inline(graph, &state);
            let state = proof.as_assumed(&state);
            (proof.graph, state, results)
        };
        let (proof, _, goes_on) = under(&vote.outcome(), condition);
        if as_splat(&proof, goes_on[0]) != Some(Scalar::bool(false)) {
            return false;
        }
        // A shared counter of steps goes on changing, which is harmless while nothing that matters reads it.
        let ballots = vote.ballots();
        let ((_, old, new), read) = (under(&ballots, body), ballots.use_counts());
        (0..new.len())
            .all(|slot| new[slot] == old[slot] || !is_observed(slot) && read[ballots.parameters()[slot].index()] == 0)
    }
}
