//! Takes a common operand out of a sum of matmuls: `a·c + b·c` becomes `(a + b)·c`. The gradient of a Gram matrix is such
//! a sum.

use xlac_ir::DType;
use xlac_ir::graph::{Dot, Graph, Node, Op, Value};
use xlac_ir::scalar::ScalarOp;

use crate::rewrite::{one, rebuild_nested};

/// With so many uses of each element of `a + b`, the matmul that is saved costs more than any pass over that.
const MANY_USES: i64 = 1024;

pub fn factor(graph: &Graph) -> Graph {
    let uses = graph.use_counts();
    rebuild_nested(graph, factor, |out, node, operands| {
        let is_private = |term: &Value| uses[term.index()] == 1 && matches!(graph.definition(*term).op, Op::Dot(_));
        if node.op != Op::Map(ScalarOp::Add) || !node.operands.iter().all(is_private) {
            return None;
        }
        let terms = [0, 1].map(|term| out.definition(operands[term]).clone());
        (0..2).find_map(|side| add_first(out, &terms, side)).map(one)
    })
}

/// Adds the operands on this `side`, if those on the other are the same.
fn add_first(out: &mut Graph, [first, second]: &[Node; 2], side: usize) -> Option<Value> {
    let (Op::Dot(dot), Op::Dot(other)) = (&first.op, &second.op) else { return None };
    let (a, b, common) = (first.operands[side], second.operands[side], first.operands[1 - side]);
    let (ty, result) = (out.ty(a).clone(), out.ty(first.results[0]).clone());
    let (common_rank, other_rank) = (out.ty(common).rank(), out.ty(b).rank());
    let is_shared = second.operands[1 - side] == common
        && dot.batch.len() == other.batch.len()
        && dot.contracting.len() == other.contracting.len()
        && roles(dot, 1 - side, common_rank) == roles(other, 1 - side, common_rank);
    // A sum of two f16s could overflow where the matmuls' f32 sums do not.
    let may_round =
        !dot.exact && !other.exact && matches!(ty.dtype, DType::F32 | DType::BF16) && out.dtype(b) == ty.dtype;
    let uses: i64 = dot.free_dims(1 - side, common_rank).iter().map(|&dim| out.dims(common)[dim]).product();
    if !is_shared || !may_round || ty.dtype != result.dtype || ty.elements() > result.elements() && uses < MANY_USES {
        return None;
    }
    let mut order = vec![0; other_rank];
    roles(dot, side, ty.rank()).into_iter().zip(roles(other, side, other_rank)).for_each(|(to, from)| order[to] = from);
    let (b, mut operands) = (out.transpose(b, &order), [common; 2]);
    operands[side] = out.map(ScalarOp::Add, &[a, b]);
    Some(out.push(first.op.clone(), &operands, result))
}

/// The dimensions of an operand: those of the batch, the contracted ones, and the free ones.
fn roles(dot: &Dot, side: usize, rank: usize) -> Vec<usize> {
    let paired = dot.batch.iter().chain(&dot.contracting).map(|&pair| <[usize; 2]>::from(pair)[side]);
    paired.chain(dot.free_dims(side, rank)).collect()
}
