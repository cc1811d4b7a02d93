//! Lowers graph values to the nodes of a nest: views become index arithmetic, and stored values become loads.

pub mod loops;
pub mod precision;
pub mod registers;

mod assume;
mod branches;
mod guesses;
mod memory;
mod tally;
mod unroll;

use std::rc::Rc;
use std::sync::Arc;

use loops::LoopReport;
use memory::Written;
use registers::Registers;
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;
use tally::Tally;
use xlac_ir::graph::{Dot, Graph, Node, Op, Value};
use xlac_ir::index::{Coords, Expr, Guard, IndexMap, Variable, is_oversized, linearize};
use xlac_ir::kernel::{self, BufferId, NestBuilder, NodeId, Store, Write};
use xlac_ir::scalar::{Scalar, ScalarFn, ScalarInst, ScalarOp};
use xlac_ir::{DType, TensorType};

use super::buffer_of;
use crate::analysis::operands::{ScatterOperands, ViewOperands};
use crate::remarks::NotInRegisters;

/// Lowering fails only inside loops, for the reason given.
pub type Lowered<T> = Result<T, NotInRegisters>;

/// One graph being lowered. The first is the program's own; the others are loop bodies and branches within it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Frame(pub usize);

/// An element of a tensor in terms of the nest's axes, with the condition under which it is wanted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Point(usize);

/// Where a value of a nested graph comes from, if not from its own node.
#[derive(Clone)]
enum Binding {
    Outer(Frame, Value),
    Registers(Rc<Registers>),
    /// The same result of each branch, with the condition that the branch is taken.
    Branches(Vec<(NodeId, Frame, Value)>),
    /// A state of an output that the loop keeps in memory.
    Memory(BufferId),
    /// The same in every element.
    Scalar(NodeId),
}

/// Where a frame is within the loop being lowered.
#[derive(Clone, Copy, Default)]
struct Scope {
    /// The innermost loop whose body holds it.
    body_of: Option<u32>,
    /// Whether its branch is taken, if it is in one.
    active: Option<NodeId>,
}

pub struct Lowerer<'a> {
    pub builder: NestBuilder,
    /// The graph's nodes that were lowered, in the first frame.
    pub visited: Vec<xlac_ir::graph::NodeId>,
    frames: Vec<(&'a Graph, Rc<[bool]>, Scope)>,
    is_loaded: &'a dyn Fn(Value) -> bool,
    points: Vec<Rc<IndexMap>>,
    point_ids: FxHashMap<Rc<IndexMap>, Point>,
    known: FxHashMap<(Frame, Value, Point), NodeId>,
    budget: usize,

    // The rest serves register loops.
    /// The rows that run a loop side by side.
    pub rows: i64,
    /// See [`guesses`].
    pub may_guess: bool,
    pub has_guessed: bool,
    tally: Tally,
    bindings: FxHashMap<(Frame, Value), Binding>,
    /// The loops and branches whose results have bindings.
    bound: FxHashSet<(Frame, *const Node)>,
    loops: Vec<LoopReport>,
    /// For each result of a nested loop that stays in memory, the outermost loop's result whose buffer it writes.
    outputs: FxHashMap<(Frame, Value), Value>,
    versions: u32,
    written: Vec<Written>,
}

impl<'a> Lowerer<'a> {
    pub const TOP: Frame = Frame(0);

    /// Gives up after evaluating `budget` elements.
    pub fn new(graph: &'a Graph, rounded: Rc<[bool]>, is_loaded: &'a dyn Fn(Value) -> bool, budget: usize) -> Self {
        Self {
            builder: NestBuilder::default(),
            visited: Vec::new(),
            frames: vec![(graph, rounded, Scope::default())],
            is_loaded,
            points: Vec::new(),
            point_ids: FxHashMap::default(),
            known: FxHashMap::default(),
            budget,
            rows: 1,
            may_guess: false,
            has_guessed: false,
            tally: Tally::default(),
            bindings: FxHashMap::default(),
            bound: FxHashSet::default(),
            loops: Vec::new(),
            outputs: FxHashMap::default(),
            versions: 0,
            written: Vec::new(),
        }
    }

    pub fn graph(&self, frame: Frame) -> &'a Graph {
        self.frames[frame.0].0
    }

    fn scope(&self, frame: Frame) -> Scope {
        self.frames[frame.0].2
    }

    fn enter(&mut self, graph: &'a Graph, parameters: impl IntoIterator<Item = Binding>, scope: Scope) -> Frame {
        let frame = Frame(self.frames.len());
        self.frames.push((graph, precision::rounded(graph, &vec![false; graph.value_count()]).into(), scope));
        self.bindings.extend(graph.parameters().iter().map(|&parameter| (frame, parameter)).zip(parameters));
        frame
    }

    pub fn point(&mut self, coords: Coords) -> Point {
        self.guarded_point(IndexMap::new(coords))
    }

    pub fn guarded_point(&mut self, place: IndexMap) -> Point {
        *self.point_ids.entry(Rc::new(place)).or_insert_with_key(|place| {
            self.points.push(place.clone());
            Point(self.points.len() - 1)
        })
    }

    /// The element in its own type.
    pub fn exact(&mut self, frame: Frame, value: Value, point: Point) -> Lowered<NodeId> {
        let element = self.value(frame, value, point)?;
        Ok(self.builder.convert(element, self.graph(frame).dtype(value)))
    }

    /// The element, in its own type or in f32.
    pub fn value(&mut self, frame: Frame, value: Value, point: Point) -> Lowered<NodeId> {
        if let Some(&known) = self.known.get(&(frame, value, point)) {
            return Ok(known);
        }
        self.budget = self.budget.checked_sub(1).ok_or(NotInRegisters::BodyTooLarge)?;
        let (graph, place) = (self.graph(frame), self.points[point.0].clone());
        let element = match self.bindings.get(&(frame, value)).cloned() {
            Some(Binding::Outer(frame, value)) => self.exact(frame, value, point)?,
            Some(Binding::Registers(registers)) => {
                registers.read(&mut self.builder, &linearize(&place.coords, graph.dims(value)))?
            }
            Some(Binding::Branches(results)) => self.choose_branch(&results, point)?,
            Some(Binding::Memory(version)) => self.load(version, graph.ty(value), &place),
            Some(Binding::Scalar(scalar)) => scalar,
            None if frame == Self::TOP && (self.is_loaded)(value) => {
                self.load(buffer_of(value), graph.ty(value), &place)
            }
            None => self.compute(frame, value, point)?,
        };
        self.known.insert((frame, value, point), element);
        Ok(element)
    }

    fn load(&mut self, buffer: BufferId, ty: &TensorType, place: &IndexMap) -> NodeId {
        let offset = linearize(&place.coords, &ty.dims);
        let guard =
            if can_hoist(&offset, &place.guard, ty.elements()) { Guard::default() } else { place.guard.clone() };
        self.builder.push(kernel::Op::Load { buffer, offset, guard }, ty.dtype)
    }

    /// Evaluates the value's own operation, even if the value is stored.
    pub fn compute(&mut self, frame: Frame, value: Value, point: Point) -> Lowered<NodeId> {
        let (graph, place) = (self.graph(frame), self.points[point.0].clone());
        let (node, dtype) = (graph.definition(value), graph.dtype(value));
        if frame == Self::TOP {
            self.visited.push(graph.producer(value));
        }
        let element = match &node.op {
            Op::Splat(scalar) => self.builder.constant(*scalar),
            Op::Iota(dim) => {
                let coordinate = &place.coords[*dim];
                let wide = if coordinate.fits_32_bits() { DType::I32 } else { DType::I64 };
                let index = self.builder.push(kernel::Op::Index(coordinate.clone()), wide);
                self.builder.convert(index, dtype)
            }
            Op::Map(op) => {
                let mut operands = SmallVec::<[NodeId; 3]>::new();
                for &operand in &node.operands {
                    operands.push(self.value(frame, operand, point)?);
                }
                self.count_map(frame, value, op.cost().into());
                self.map(*op, &operands, dtype)
            }
            Op::View(map) => self.view(frame, map, &node.operands, point)?,
            Op::Concatenate(dim) => self.concatenate(frame, *dim, &node.operands, &place)?,
            Op::Reduce { dims, combiner } => match self.across_rows(frame, node)? {
                Some((usual, contradicts)) => {
                    self.guess_false(frame, contradicts, NotInRegisters::RowsDepend)?;
                    self.bool(usual)
                }
                None => self.unroll_reduction(frame, node, dims, combiner, &place)?[graph.result_number(value)],
            },
            Op::Dot(dot) => self.unroll_dot(frame, node, dot, &place)?,
            Op::Scatter(_) if node.results.len() == 1 => {
                let registers = self.scatter_in_registers(frame, node)?;
                self.bindings.insert((frame, value), Binding::Registers(Rc::new(registers)));
                self.value(frame, value, point)?
            }
            // Only in a loop that keeps its state in registers, where there is no memory to save by ordering.
            Op::Barrier => self.exact(frame, node.operands[graph.result_number(value)], point)?,
            Op::While(_) | Op::Case(_) => {
                self.bind_control_flow(frame, node)?;
                self.value(frame, value, point)?
            }
            _ => return Err(NotInRegisters::NeedsBuffers),
        };
        let keeps_excess = dtype.bits() == 16 && !self.frames[frame.0].1[value.index()];
        Ok(if keeps_excess { element } else { self.builder.convert(element, dtype) })
    }

    pub fn widen(&mut self, element: NodeId) -> NodeId {
        self.builder.convert(element, self.builder.node(element).dtype.arithmetic())
    }

    fn map(&mut self, op: ScalarOp, operands: &[NodeId], dtype: DType) -> NodeId {
        match op {
            ScalarOp::Convert | ScalarOp::Bitcast => self.builder.map(op, operands, dtype),
            ScalarOp::Select => self.select(operands[0], operands[1], operands[2]),
            ScalarOp::ReducePrecision { exponent_bits, mantissa_bits } if dtype != dtype.arithmetic() => {
                // Asking for all of the type's own exponent must not flush its subnormals.
                let keeps_range =
                    dtype.float_format().is_some_and(|format| u32::from(exponent_bits) >= format.exponent_bits);
                let op = ScalarOp::ReducePrecision {
                    exponent_bits: if keeps_range { 8 } else { exponent_bits },
                    mantissa_bits,
                };
                self.map(op, operands, dtype.arithmetic())
            }
            _ => {
                let wide: SmallVec<[_; 3]> = operands.iter().map(|&operand| self.widen(operand)).collect();
                self.builder.map(op, &wide, dtype.arithmetic())
            }
        }
    }

    fn select(&mut self, condition: NodeId, mut a: NodeId, mut b: NodeId) -> NodeId {
        if self.builder.node(a).dtype != self.builder.node(b).dtype {
            (a, b) = (self.widen(a), self.widen(b));
        }
        self.builder.map(ScalarOp::Select, &[condition, a, b], self.builder.node(a).dtype)
    }

    /// `inside` where `guard` holds, and `outside` elsewhere.
    fn either(&mut self, guard: Guard, inside: NodeId, outside: NodeId) -> NodeId {
        let holds = self.builder.push(kernel::Op::Holds(guard), DType::Bool);
        self.select(holds, inside, outside)
    }

    fn view(&mut self, frame: Frame, map: &IndexMap, operands: &[Value], point: Point) -> Lowered<NodeId> {
        let ViewOperands { source, symbols, otherwise } = ViewOperands::of(map, operands);
        let IndexMap { coords, guard } = self.follow(frame, map, symbols, point)?;
        if frame != Self::TOP && is_oversized(&coords) {
            return Err(NotInRegisters::IndexTooComplex);
        }
        let wanted = self.points[point.0].guard.clone().and(&guard);
        if let Some(fill) = otherwise.filter(|_| wanted.is_never()) {
            return self.value(frame, fill, point);
        }
        // An unrolled loop would compute one element again for each guard under which it is wanted.
        let dims = self.graph(frame).dims(source);
        let needs_no_guard =
            frame != Self::TOP && coords.iter().zip(dims).all(|(at, &extent)| Guard::within(at, extent).is_always());
        let there =
            self.guarded_point(IndexMap { coords, guard: if needs_no_guard { Guard::default() } else { wanted } });
        let inside = self.value(frame, source, there)?;
        let Some(fill) = otherwise.filter(|_| !guard.is_always()) else { return Ok(inside) };
        let outside = self.value(frame, fill, point)?;
        Ok(self.either(guard, inside, outside))
    }

    /// Applies `map` at `point`, reading and clamping its symbols.
    fn follow(&mut self, frame: Frame, map: &IndexMap, symbols: &[Value], point: Point) -> Lowered<IndexMap> {
        let indices = symbols.iter().map(|&symbol| self.value(frame, symbol, point)).collect::<Lowered<Vec<_>>>()?;
        let place = self.points[point.0].clone();
        Ok(map.substitute(&mut |variable| {
            Some(match variable {
                Variable::Axis { id, .. } => place.coords[id as usize].clone(),
                Variable::Symbol { id, min, max } => self.symbol(indices[id as usize], min, max),
            })
        }))
    }

    fn symbol(&mut self, mut index: NodeId, min: i64, max: i64) -> Expr {
        let dtype = self.builder.node(index).dtype;
        let (least, greatest) = dtype.integer_range();
        let (min, max) = (least.clamp(min.into(), max.into()), greatest.clamp(min.into(), max.into()));
        // The limits are compared in the index's own type, where it can express them.
        for (op, limit, binds) in [(ScalarOp::Max, min, min > least), (ScalarOp::Min, max, max < greatest)] {
            if binds {
                let limit = self.builder.constant(Scalar::from_int(dtype, limit));
                index = self.builder.map(op, &[index, limit], dtype);
            }
        }
        let narrow = i32::try_from(min).is_ok() && i32::try_from(max).is_ok();
        let index = self.builder.convert(index, if narrow { DType::I32 } else { DType::I64 });
        match self.builder.as_constant(index) {
            Some(known) => Expr::from(known.to_int().clamp(min, max) as i64),
            None => Expr::symbol(index.0, min as i64, max as i64),
        }
    }

    fn concatenate(&mut self, frame: Frame, dim: usize, parts: &[Value], place: &IndexMap) -> Lowered<NodeId> {
        let (mut start, mut element) = (0, None);
        for &part in parts {
            let extent = self.graph(frame).dims(part)[dim];
            let mut within = place.clone();
            within.coords[dim] = place.coords[dim].clone() - start;
            within.guard = within.guard.and(&Guard::within(&within.coords[dim], extent));
            start += extent;
            if !within.guard.is_never() {
                let reached = Guard::default().and_at_least_zero(within.coords[dim].clone());
                let there = self.guarded_point(within);
                let found = self.value(frame, part, there)?;
                element = Some(element.map_or(found, |earlier| self.either(reached, found, earlier)));
            }
        }
        let dtype = self.graph(frame).dtype(parts[0]);
        Ok(element.unwrap_or_else(|| self.builder.constant(Scalar::zero(dtype))))
    }

    /// The inputs or initial values of a reduction or scan at `point`, in the types that `combiner` takes.
    pub fn combiner_arguments(
        &mut self,
        frame: Frame,
        combiner: &ScalarFn,
        values: &[Value],
        point: Point,
    ) -> Lowered<Vec<NodeId>> {
        let mut arguments = Vec::new();
        for (&value, &dtype) in values.iter().zip(&combiner.parameters) {
            let element = self.value(frame, value, point)?;
            arguments.push(self.builder.convert(element, dtype));
        }
        Ok(arguments)
    }

    fn call(&mut self, function: &ScalarFn, arguments: &[NodeId]) -> Vec<NodeId> {
        let results = function.apply(arguments, |inst, operands| match *inst {
            ScalarInst::Constant(value) => self.builder.constant(value),
            ScalarInst::Map { op, dtype, .. } => {
                let result = self.map(op, operands, dtype);
                self.builder.convert(result, dtype)
            }
        });
        results.into_vec()
    }

    /// The store of the update at `point` of a scatter.
    pub fn scatter(
        &mut self,
        frame: Frame,
        node: &Node,
        buffers: SmallVec<[BufferId; 1]>,
        point: Point,
    ) -> Lowered<Store> {
        let Op::Scatter(scatter) = &node.op else { return Err(NotInRegisters::NeedsBuffers) };
        let ScatterOperands { destinations, updates, mask, symbols } =
            ScatterOperands::of(buffers.len(), &node.operands);
        let IndexMap { coords, guard } = self.follow(frame, &scatter.map, symbols, point)?;
        let mask = self.value(frame, mask, point)?;
        Ok(Store {
            buffers,
            values: updates.iter().map(|&update| self.exact(frame, update, point)).collect::<Lowered<_>>()?,
            offset: linearize(&coords, self.graph(frame).dims(destinations[0])),
            guard,
            mask: Some(mask).filter(|&mask| self.builder.as_constant(mask) != Some(Scalar::bool(true))),
            write: scatter
                .combiner
                .clone()
                .map_or(Write::Replace, |combiner| Write::Combine { combiner, unique: scatter.unique }),
        })
    }
}

/// The element of each operand that a dot multiplies for its result at `coords`, at `along` in the contracted dimensions.
pub fn operand_coords(graph: &Graph, node: &Node, dot: &Dot, coords: &[Expr], along: &[Expr]) -> [Coords; 2] {
    dot.operand_coords([0, 1].map(|side| graph.ty(node.operands[side]).rank()), coords, along)
}

/// Whether a load is safe without its guard, and would then vary along fewer axes.
fn can_hoist(offset: &Expr, guard: &Guard, elements: i64) -> bool {
    let mut narrower = false;
    for constraint in guard.constraints() {
        constraint.for_each_variable(|variable| {
            narrower |= matches!(variable, Variable::Axis { id, .. } if !offset.uses_axis(id))
        });
    }
    narrower && Guard::within(offset, elements).is_always()
}

/// A simple combiner of narrow floats works in f32.
pub fn accumulator(combiner: &Arc<ScalarFn>) -> Arc<ScalarFn> {
    match combiner.as_binary() {
        Some(op) => Arc::new(ScalarFn::binary(op, combiner.parameters[0].arithmetic())),
        None => combiner.clone(),
    }
}
