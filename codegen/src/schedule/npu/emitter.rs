//! Evaluates the nodes of a nest when they are asked for: as strips if they vary along the strips' axis, and
//! otherwise as scalars.

use rustc_hash::{FxHashMap, FxHashSet};
use xlac_ir::DType;
use xlac_ir::index::{Expr, Guard, delinearize};
use xlac_ir::kernel::{AxisSet, Nest, NodeId, Op};
use xlac_ir::lir::strip::{Call, Operand, Operation, Strip};
use xlac_ir::lir::{Builder, Memory, Reg, Stmt};
use xlac_ir::scalar::ScalarOp;

use super::plan::{Plan, is_contiguous};
use crate::schedule::common::evaluate::{Evaluator, Indexing, Place, Point, members, operands, variable};
use crate::schedule::common::phase::Phase;

/// A core has events for four queues that bring data in. The last is shared by all loads that have none.
const OWN_QUEUES: usize = 3;

pub struct Emitter<'a> {
    pub plan: &'a Plan,
    pub nest: &'a Nest,
    pub evaluator: Evaluator<'a>,
    own_queues: usize,
    shared_queue: Option<Memory>,
    pub out_queue: Option<Memory>,
}

/// A place in the nest, and what is known there.
#[derive(Clone)]
pub struct Frame {
    /// On the strips' axis, that of the first element.
    pub coords: Vec<Expr>,
    /// The axes whose coordinates are set.
    open: AxisSet,
    /// The elements of a strip.
    pub count: Reg,
    values: FxHashMap<NodeId, Operand>,
    results: FxHashMap<NodeId, Vec<Operand>>,
    fetched: Vec<Strip>,
}

pub type Body<'b, 'a> = &'b mut dyn FnMut(&mut Emitter<'a>, &mut Builder, &mut Frame);

/// The nest may name `more` places as buffers after the kernel's own.
pub fn phase<'a>(plan: Plan, more: Vec<Place>) -> Phase<'a> {
    let blocks = plan.steps(plan.rows).iter().product::<i64>().min(plan.cores);
    Phase::new(blocks, 1, move |b, places, block| Emitter::new(&plan, &[places, &more].concat()).run(b, &block, blocks))
}

pub fn call(b: &mut Builder, call: Call) {
    b.stmt(Stmt::Strip(call));
}

/// A strip as an array, for scalar loads and stores.
pub fn elements(b: &Builder, strip: Strip) -> Place {
    let Memory::Shared(array) = strip.memory else { unreachable!("a strip is in scratch memory") };
    let elements = b.program.shared[array as usize] / strip.dtype.bytes();
    Place::new(strip.memory, strip.dtype, elements)
}

pub fn element(b: &mut Builder, value: Operand, at: &Expr) -> Reg {
    match value {
        Operand::Strip(strip) => elements(b, strip).load(b, at, &Guard::default(), 1),
        Operand::Scalar(scalar) => scalar,
    }
}

impl<'a> Emitter<'a> {
    pub fn new(plan: &'a Plan, places: &'a [Place]) -> Self {
        let (nest, evaluator) = (&plan.nest, Evaluator::new(&plan.nest, places));
        Self { plan, nest, evaluator, own_queues: 0, shared_queue: None, out_queue: None }
    }

    pub fn run(&mut self, b: &mut Builder, block: &Expr, blocks: i64) {
        let (nest, rows, whole) = (self.nest, self.plan.rows, self.plan.whole());
        let (coords, count) = (vec![0.into(); nest.extents.len()], b.int(DType::I32, nest.points(whole)));
        let (values, results, fetched) = Default::default();
        let mut frame = Frame { coords, open: whole, count, values, results, fetched };
        let other_axes = |store| self.evaluator.store_axes(store) & !rows;
        let (of_rows, along_rows): (Vec<_>, Vec<_>) = nest.stores.iter().partition(|store| other_axes(store) == 0);
        let inner = along_rows.iter().fold(0, |axes, store| axes | other_axes(store));
        self.share(b, &mut frame, rows, (block, blocks), &operands(&nest.stores), &mut |this, b, row| {
            // Every load comes before the store that may overwrite its element.
            this.values(b, row, &operands(of_rows.iter().copied()));
            let needed = operands(along_rows.iter().copied());
            this.each(b, row, inner, &needed, &mut |this, b, frame| this.write(b, frame, &along_rows));
            this.write(b, row, &of_rows);
        });
        frame.fetched.into_iter().for_each(|strip| call(b, Call::Release(strip)));
    }

    /// Runs `body`, which asks for `needed`, at each step of `axes`.
    pub fn each(&mut self, b: &mut Builder, frame: &mut Frame, axes: AxisSet, needed: &[NodeId], body: Body<'_, 'a>) {
        self.share(b, frame, axes, (&0.into(), 1), needed, body);
    }

    /// The same for the steps `first`, `first + stride`, … only.
    fn share(
        &mut self,
        b: &mut Builder,
        frame: &mut Frame,
        axes: AxisSet,
        (first, stride): (&Expr, i64),
        needed: &[NodeId],
        body: Body<'_, 'a>,
    ) {
        let (plan, axes) = (self.plan, axes & !self.plan.whole());
        if axes == 0 {
            return body(self, b, frame);
        }
        let is_fixed = |node: NodeId| plan.dependence[node.index()] & (axes | !frame.open) == 0;
        let mut fixed = self.frontier(frame, needed, |node| is_fixed(node) || self.is_reduced(node));
        fixed.retain(|&node| is_fixed(node));
        self.values(b, frame, &fixed);

        let mut inner = Frame { open: frame.open | axes, fetched: Vec::new(), ..frame.clone() };
        inner.values.retain(|node, _| plan.dependence[node.index()] & axes == 0);
        inner.results.retain(|node, _| plan.dependence[node.index()] & axes == 0);
        let steps = plan.steps(axes);
        b.stride(first, steps.iter().product(), stride, |b, number| {
            for (axis, digit) in members(axes).zip(delinearize(&number, &steps)) {
                inner.coords[axis] = digit * plan.step(axis);
            }
            if let Some(axis) = members(axes & plan.along).next() {
                let rest = b.index(&(-inner.coords[axis].clone() + self.nest.extents[axis]));
                let count = b.map_int(ScalarOp::Min, rest, plan.length);
                inner.count = b.convert(count, DType::I32);
            }
            body(self, b, &mut inner);
            inner.fetched.into_iter().for_each(|strip| call(b, Call::Release(strip)));
        });
    }

    /// The first nodes on the ways down from `roots` that are known or that `stops` holds for, in order.
    fn frontier(&self, frame: &Frame, roots: &[NodeId], stops: impl Fn(NodeId) -> bool) -> Vec<NodeId> {
        let (mut seen, mut stack, mut found) = (FxHashSet::default(), roots.to_vec(), Vec::new());
        while let Some(node) = stack.pop() {
            if !seen.insert(node) {
                continue;
            }
            if frame.values.contains_key(&node) || stops(node) {
                found.push(node);
            } else {
                self.nest.node(node).op.for_each_operand(&mut |operand| stack.push(operand));
            }
        }
        found.sort_unstable();
        found
    }

    pub fn varies(&self, node: NodeId) -> bool {
        self.plan.dependence[node.index()] & self.plan.along != 0
    }

    pub fn stands_still(&self, guard: &Guard) -> bool {
        guard.constraints().iter().all(|expr| Nest::axes_in(expr, &self.plan.dependence) & self.plan.along == 0)
    }

    fn is_reduced(&self, node: NodeId) -> bool {
        matches!(self.nest.node(node).op, Op::Result(..))
    }

    /// Whether calls make the whole strip of a node that varies.
    fn has_calls(&self, node: NodeId) -> bool {
        match &self.nest.node(node).op {
            Op::Load { offset, guard, .. } => {
                guard.is_always() && is_contiguous(offset, self.plan.along, &self.plan.dependence)
            }
            Op::Map(op, operands) => {
                has_vector_call(*op, self.nest.node(operands[operands.len() - 1]).dtype, self.nest.node(node).dtype)
            }
            _ => self.is_reduced(node),
        }
    }

    pub fn values(&mut self, b: &mut Builder, frame: &mut Frame, nodes: &[NodeId]) -> Vec<Operand> {
        nodes.iter().map(|&node| self.value(b, frame, node)).collect()
    }

    pub fn value(&mut self, b: &mut Builder, frame: &mut Frame, node: NodeId) -> Operand {
        if let Some(&known) = frame.values.get(&node) {
            return known;
        }
        let (op, dtype) = (&self.nest.node(node).op, self.nest.node(node).dtype);
        let value = match op {
            Op::Result(of, number) => {
                if !frame.results.contains_key(of) {
                    let results = self.reduce(b, frame, *of);
                    frame.results.insert(*of, results);
                }
                frame.results[of][*number as usize]
            }
            _ if !self.varies(node) => {
                let known = self.frontier(frame, &[node], |node| self.is_reduced(node));
                let mut point = self.point(b, frame, &known, &0.into());
                Operand::Scalar(self.evaluator.value(b, &mut point, node))
            }
            Op::Load { buffer, offset, .. } if self.has_calls(node) => {
                let mut symbols = Vec::new();
                op.for_each_operand(&mut |symbol| symbols.push(symbol));
                let offset = self.point(b, frame, &symbols, &0.into()).bind(b, offset);
                Operand::Strip(self.fetch(b, frame, self.evaluator.places[buffer.index()], &offset))
            }
            Op::Map(op, operands) if self.has_calls(node) => Operand::Strip(self.map(b, frame, *op, operands, dtype)),
            _ => {
                let known = self.frontier(frame, &[node], |node| !self.varies(node) || self.has_calls(node));
                self.values(b, frame, &known);
                let strip = self.strip(b, dtype);
                self.scalar_loop(b, frame.count, |this, b, at| {
                    let mut point = this.point(b, frame, &known, &at);
                    let value = this.evaluator.value(b, &mut point, node);
                    elements(b, strip).store(b, &at, None, value, 1);
                });
                Operand::Strip(strip)
            }
        };
        frame.values.insert(node, value);
        value
    }

    /// The point of one element of the frame's strips, with the values of `known`.
    pub fn point(&mut self, b: &mut Builder, frame: &mut Frame, known: &[NodeId], at: &Expr) -> Point {
        let mut coords = frame.coords.clone();
        members(self.plan.along).for_each(|axis| coords[axis] = coords[axis].clone() + at.clone());
        let mut point = Point::new(coords, 1);
        point.inside = !0;
        for (&node, value) in known.iter().zip(self.values(b, frame, known)) {
            point.set(node, element(b, value, at));
        }
        point
    }

    pub fn scalar_loop(&mut self, b: &mut Builder, count: Reg, body: impl FnOnce(&mut Self, &mut Builder, Expr)) {
        let (zero, length) = (b.int(DType::I32, 0), self.plan.length.min(self.nest.points(self.plan.along)));
        b.stmt(Stmt::Barrier);
        b.for_range(zero, count, 1, |b, at| body(self, b, variable(at, length)));
        b.stmt(Stmt::Barrier);
    }

    pub fn strip(&self, b: &mut Builder, dtype: DType) -> Strip {
        Strip { memory: b.shared(self.plan.length * dtype.bytes()), dtype }
    }

    /// The queue in `slot`, which is made if there is none, and enlarged if its halves are too small.
    pub fn queue(b: &mut Builder, slot: &mut Option<Memory>, dtype: DType, length: i64) -> Strip {
        let memory = *slot.get_or_insert_with(|| b.shared(0));
        if let Memory::Shared(array) = memory {
            let bytes = &mut b.program.shared[array as usize];
            *bytes = (*bytes).max(2 * length * dtype.bytes());
        }
        Strip { memory, dtype }
    }

    fn fetch(&mut self, b: &mut Builder, frame: &mut Frame, place: Place, offset: &Expr) -> Strip {
        let (has_own, mut own) = (self.own_queues < OWN_QUEUES, None);
        let slot = if has_own { &mut own } else { &mut self.shared_queue };
        let (queue, from) = (Self::queue(b, slot, place.dtype, self.plan.length), place.address(b, offset, 1));
        call(b, Call::Fetch { to: queue, from, count: frame.count });
        if has_own {
            self.own_queues += 1;
            frame.fetched.push(queue);
            return queue;
        }
        let copy = self.apply(b, Operation::Copy, &[Operand::Strip(queue)], place.dtype, frame.count);
        call(b, Call::Release(queue));
        copy
    }
}

/// Whether calls do an operation whose last operand is a `from`.
fn has_vector_call(op: ScalarOp, from: DType, to: DType) -> bool {
    use DType::{BF16, F16, F32, I32};
    use ScalarOp::*;
    match op {
        Convert => matches!((from, to), (F16 | BF16 | I32, F32) | (F32, F16 | BF16)),
        Add | Sub | Mul | Min | Max | Div | Neg | Abs | Floor | Ceil | RoundEven | Select => from == F32,
        Sqrt | Rsqrt | Exp | Log | Logistic | Tanh => from == F32,
        _ => false,
    }
}
