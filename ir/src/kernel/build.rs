//! Builds the nodes of a nest, sharing equal ones and folding what is known.

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::{BufferId, Nest, Node, NodeId, Op, RegisterLoop, Store, Trip};
use crate::DType;
use crate::index::{Expr, Guard, Variable};
use crate::scalar::{Scalar, ScalarOp, eval};

/// May give something else for a node of a nest that is being copied, from the copies of the nodes before it.
type Replace<'a> = dyn FnMut(&mut NestBuilder, NodeId, &[NodeId]) -> Option<NodeId> + 'a;

#[derive(Default)]
pub struct NestBuilder {
    nodes: Vec<Node>,
    known: FxHashMap<Node, NodeId>,
    forwarded: FxHashMap<BufferId, NodeId>,
    shared: FxHashSet<(BufferId, Expr)>,
}

impl NestBuilder {
    pub fn node(&self, id: NodeId) -> &Node {
        &self.nodes[id.index()]
    }

    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    pub fn finish(self) -> Vec<Node> {
        self.nodes
    }

    /// Makes every later load of `buffer` give `value`. The caller knows that they are all of that element.
    pub fn forward(&mut self, buffer: BufferId, value: NodeId) {
        self.forwarded.insert(buffer, value);
    }

    /// Makes every later guarded load of this element, which is always in range, a choice between one plain load and zero.
    pub fn share(&mut self, buffer: BufferId, offset: Expr) {
        self.shared.insert((buffer, offset));
    }

    pub fn constant(&mut self, value: Scalar) -> NodeId {
        self.push(Op::Constant(value), value.dtype())
    }

    pub fn as_constant(&self, id: NodeId) -> Option<Scalar> {
        if let Op::Constant(value) = self.node(id).op { Some(value) } else { None }
    }

    pub fn map(&mut self, op: ScalarOp, operands: &[NodeId], dtype: DType) -> NodeId {
        self.push(Op::Map(op, operands.into()), dtype)
    }

    pub fn convert(&mut self, value: NodeId, dtype: DType) -> NodeId {
        self.map(ScalarOp::Convert, &[value], dtype)
    }

    pub fn push(&mut self, op: Op, dtype: DType) -> NodeId {
        if let Some(simpler) = self.fold(&op, dtype) {
            return simpler;
        }
        let next = NodeId::new(self.nodes.len());
        *self.known.entry(Node { op, dtype }).or_insert_with_key(|node| {
            self.nodes.push(node.clone());
            next
        })
    }

    fn fold(&mut self, op: &Op, dtype: DType) -> Option<NodeId> {
        let value = match op {
            Op::Index(expr) => Scalar::from_int(dtype, expr.as_constant()?.into()),
            Op::Holds(guard) if guard.is_always() || guard.is_never() => Scalar::bool(guard.is_always()),
            Op::Load { guard, .. } if guard.is_never() => Scalar::zero(dtype),
            Op::Load { buffer, offset, guard } => {
                let value = match self.forwarded.get(buffer) {
                    Some(&value) => value,
                    None if guard.is_always() || !self.shared.contains(&(*buffer, offset.clone())) => return None,
                    None => {
                        self.push(Op::Load { buffer: *buffer, offset: offset.clone(), guard: Guard::default() }, dtype)
                    }
                };
                let (holds, zero) =
                    (self.push(Op::Holds(guard.clone()), DType::Bool), self.constant(Scalar::zero(dtype)));
                return Some(self.map(ScalarOp::Select, &[holds, value, zero], dtype));
            }
            Op::Map(op, operands) => {
                if let Some(same) = self.unchanged(*op, operands, dtype) {
                    return Some(same);
                }
                if let (ScalarOp::Convert, Op::Map(ScalarOp::Convert, source)) = (op, &self.node(operands[0]).op)
                    && dtype == DType::F32
                    && self.node(operands[0]).dtype.holds(self.node(source[0]).dtype)
                {
                    return Some(self.convert(source[0], dtype));
                }
                if let (ScalarOp::Select, &[condition, inside, outside]) = (op, &operands[..])
                    && let Op::Map(ScalarOp::Select, inner) = &self.node(inside).op
                    && inner[0] == condition
                {
                    return Some(self.map(ScalarOp::Select, &[condition, inner[1], outside], dtype));
                }
                if let Some(expr) = self.index_arithmetic(*op, operands, dtype) {
                    let index = self.push(Op::Index(expr), DType::I32);
                    return Some(self.convert(index, dtype));
                }
                if let (ScalarOp::Compare(_), &[a, b]) = (op, &operands[..])
                    && self.node(a).dtype.bits() == 64
                    && let Some(exprs) = self.as_index(a).zip(self.as_index(b))
                {
                    let narrow = [exprs.0, exprs.1].map(|expr| self.push(Op::Index(expr), DType::I32));
                    return Some(self.map(*op, &narrow, dtype));
                }
                let known: Option<SmallVec<[_; 3]>> = operands.iter().map(|&id| self.as_constant(id)).collect();
                eval(*op, &known?, dtype)
            }
            _ => return None,
        };
        Some(self.constant(value))
    }

    /// Arithmetic on coordinates that cannot wrap around, as one expression. Its bounds may settle it, and it is
    /// computed in 32 bits.
    fn index_arithmetic(&self, op: ScalarOp, operands: &[NodeId], dtype: DType) -> Option<Expr> {
        let (&[a, b], true) = (operands, dtype.is_integer()) else { return None };
        let (a, b) = (self.as_index(a)?, self.as_index(b)?);
        let expr = match (op, a.as_constant(), b.as_constant()) {
            (_, Some(_), Some(_)) => return None,
            (ScalarOp::Add, ..) => a + b,
            (ScalarOp::Sub, ..) => a - b,
            (ScalarOp::Mul, Some(factor), _) => b * factor,
            (ScalarOp::Mul, _, Some(factor)) => a * factor,
            (ScalarOp::ShiftRightLogical, _, Some(31..)) if a.bounds().0 >= 0 => Expr::default(),
            _ => return None,
        };
        Some(expr).filter(|expr| expr.fits_32_bits() && holds(dtype, expr))
    }

    /// The value of an integer node as an expression that fits 32 bits.
    fn as_index(&self, id: NodeId) -> Option<Expr> {
        let Node { op, dtype } = self.node(id);
        match op {
            _ if !dtype.is_integer() => None,
            Op::Constant(value) => Some(Expr::from(i64::from(i32::try_from(value.to_int()).ok()?))),
            Op::Index(expr) => (expr.fits_32_bits() && !expr.has_symbols()).then(|| expr.clone()),
            Op::Map(ScalarOp::Convert, operands) => self.as_index(operands[0]).filter(|expr| holds(*dtype, expr)),
            _ => None,
        }
    }

    /// The existing node that the operation would only repeat.
    fn unchanged(&self, op: ScalarOp, operands: &[NodeId], dtype: DType) -> Option<NodeId> {
        match (op, operands) {
            (ScalarOp::Convert | ScalarOp::Bitcast, &[value]) if self.node(value).dtype == dtype => Some(value),
            (ScalarOp::Convert, &[value]) => match &self.node(value).op {
                Op::Map(ScalarOp::Convert, narrow)
                    if self.node(narrow[0]).dtype == dtype && self.node(value).dtype == dtype.arithmetic() =>
                {
                    Some(narrow[0])
                }
                _ => None,
            },
            (ScalarOp::Select, &[_, a, b]) if a == b => Some(a),
            (ScalarOp::Select, &[condition, a, b]) if self.pads_with_zero(condition, a, b) => Some(a),
            (ScalarOp::Select, &[condition, a, b]) => Some(if self.as_constant(condition)?.is_true() { a } else { b }),
            _ => None,
        }
    }

    /// Whether `inside` is a load that gives `outside` by itself wherever `condition` fails.
    fn pads_with_zero(&self, condition: NodeId, inside: NodeId, outside: NodeId) -> bool {
        let (Op::Holds(holds), Op::Load { guard, .. }) = (&self.node(condition).op, &self.node(inside).op) else {
            return false;
        };
        let is_zero = self.as_constant(outside).is_some_and(|outside| outside.bits() == 0);
        is_zero && holds.constraints().iter().all(|constraint| guard.constraints().contains(constraint))
    }

    /// Copies what the stores and loops of `nest` need, with its axes replaced by `axes` and its buffers renamed, and
    /// gives its stores.
    pub fn splice(&mut self, nest: &Nest, axes: &[Expr], rename: &mut dyn FnMut(BufferId) -> BufferId) -> Vec<Store> {
        self.splice_with(nest, axes, rename, &mut |_, _, _| None)
    }

    /// The same, but with some nodes replaced.
    pub fn splice_with(
        &mut self,
        nest: &Nest,
        axes: &[Expr],
        rename: &mut dyn FnMut(BufferId) -> BufferId,
        replace: &mut Replace,
    ) -> Vec<Store> {
        let mut live = vec![false; nest.nodes.len()];
        nest.stores.iter().for_each(|store| store.for_each_operand(&mut |id| live[id.index()] = true));
        for (id, node) in nest.nodes.iter().enumerate().rev() {
            live[id] |= matches!(&node.op, Op::Loop(inner) if !inner.stores.is_empty());
            if live[id] {
                node.op.for_each_operand(&mut |operand| live[operand.index()] = true);
            }
        }
        let mut copy = Copy { axes, rename, copies: Vec::with_capacity(live.len()) };
        for (node, live) in nest.nodes.iter().zip(live) {
            let id = live.then(|| {
                let replaced = replace(self, NodeId::new(copy.copies.len()), &copy.copies);
                replaced.unwrap_or_else(|| self.push(copy.op(self, &node.op), node.dtype))
            });
            let id = id.unwrap_or(NodeId(u32::MAX));
            copy.copies.push(id);
        }
        copy.stores(self, &nest.stores)
    }
}

fn holds(dtype: DType, expr: &Expr) -> bool {
    let ((least, greatest), (min, max)) = (dtype.integer_range(), expr.bounds());
    least <= min.into() && greatest >= max.into()
}

struct Copy<'a> {
    axes: &'a [Expr],
    rename: &'a mut dyn FnMut(BufferId) -> BufferId,
    copies: Vec<NodeId>,
}

impl Copy<'_> {
    fn id(&self, id: NodeId) -> NodeId {
        self.copies[id.index()]
    }

    fn ids<C: FromIterator<NodeId>>(&self, ids: &[NodeId]) -> C {
        ids.iter().map(|&id| self.id(id)).collect()
    }

    fn expr(&self, into: &NestBuilder, expr: &Expr) -> Expr {
        expr.substitute(&mut |variable| {
            Some(match variable {
                Variable::Axis { id, .. } => self.axes[id as usize].clone(),
                Variable::Symbol { id, min, max } => match into.as_constant(self.id(NodeId(id))) {
                    Some(known) => Expr::from(known.to_int() as i64),
                    None => Expr::symbol(self.id(NodeId(id)).0, min, max),
                },
            })
        })
    }

    fn guard(&self, into: &NestBuilder, guard: &Guard) -> Guard {
        guard.map(|expr| self.expr(into, expr))
    }

    fn stores(&mut self, into: &NestBuilder, stores: &[Store]) -> Vec<Store> {
        let copies = stores.iter().map(|store| Store {
            buffers: store.buffers.iter().map(|&buffer| (self.rename)(buffer)).collect(),
            values: self.ids(&store.values),
            offset: self.expr(into, &store.offset),
            guard: self.guard(into, &store.guard),
            mask: store.mask.map(|mask| self.id(mask)),
            write: store.write.clone(),
        });
        copies.filter(|store| !store.guard.is_never()).collect()
    }

    fn op(&mut self, into: &NestBuilder, op: &Op) -> Op {
        let mut op = op.clone();
        match &mut op {
            Op::Constant(_) | Op::Carried { .. } | Op::Iteration { .. } => {}
            Op::Index(expr) => *expr = self.expr(into, expr),
            Op::Holds(guard) => *guard = self.guard(into, guard),
            Op::Load { buffer, offset, guard } => {
                (*buffer, *offset, *guard) = ((self.rename)(*buffer), self.expr(into, offset), self.guard(into, guard));
            }
            Op::Map(_, operands) => *operands = self.ids(operands),
            Op::Reduce { inputs, inits, .. } | Op::Scan { inputs, inits, .. } => {
                (*inputs, *inits) = (self.ids(inputs), self.ids(inits));
            }
            Op::Sort { inputs, .. } => *inputs = self.ids(inputs),
            Op::Loop(inner) => {
                let trip = if let Trip::While(holds) = inner.trip { Trip::While(self.id(holds)) } else { inner.trip };
                let (inits, next) = (self.ids(&inner.inits), self.ids(&inner.next));
                **inner = RegisterLoop { id: inner.id, trip, inits, next, stores: self.stores(into, &inner.stores) };
            }
            Op::Result(node, _) => *node = self.id(*node),
        }
        op
    }
}
