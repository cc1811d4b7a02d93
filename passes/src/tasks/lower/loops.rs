//! Lowers loops and branches to scalars, with a loop's state in the registers of the rows that run it.

use std::rc::Rc;

use xlac_ir::DType;
use xlac_ir::graph::{Node, Op, Value};
use xlac_ir::index::{Coords, Expr, Guard, delinearize};
use xlac_ir::kernel::{self, NestBuilder, NodeId, RegisterLoop, Store, Trip};
use xlac_ir::scalar::{Scalar, ScalarOp};

use super::{Binding, Frame, Lowered, Lowerer};
use crate::analysis::induction;
use crate::analysis::operands::as_splat;
use crate::remarks::NotInRegisters;
use crate::tasks::buffer_of;

/// The most scalars that one row carries, or writes in an iteration.
pub const MOST_REGISTERS: i64 = 96;

/// Which row of the nest holds each element of a tensor: its row-major position is `(high * rows + row) * low + rest`.
#[derive(Clone, Copy, Debug)]
pub struct RowLayout {
    high: i64,
    /// 1 if every row holds the whole tensor.
    pub rows: i64,
    low: i64,
}

/// A tensor's elements as one row holds them.
pub struct Registers {
    layout: RowLayout,
    elements: Vec<NodeId>,
}

impl RowLayout {
    /// Takes the first run of dimensions that has as many elements as there are rows.
    fn of(dims: &[i64], rows: i64) -> Lowered<Self> {
        let all = dims.iter().product();
        let layout = layouts(dims).find(|layout| layout.rows == rows).unwrap_or(Self { high: 1, rows: 1, low: all });
        if layout.count() <= MOST_REGISTERS { Ok(layout) } else { Err(NotInRegisters::StateTooLarge) }
    }

    fn count(self) -> i64 {
        self.high * self.low
    }

    fn row(self) -> Expr {
        Expr::axis(0, self.rows) * self.low
    }

    /// The position of a row's `number`th element, less [`Self::row`].
    fn place(self, number: i64) -> i64 {
        number / self.low * self.rows * self.low + number % self.low
    }

    fn coords(self, dims: &[i64]) -> impl Iterator<Item = Coords> {
        (0..self.count()).map(move |number| delinearize(&(self.row() + self.place(number)), dims))
    }
}

/// Each way to take a run of neighbouring dimensions as the rows.
pub fn layouts(dims: &[i64]) -> impl Iterator<Item = RowLayout> {
    let product = |dims: &[i64]| dims.iter().product();
    let runs = (0..dims.len()).flat_map(move |start| (start + 1..=dims.len()).map(move |end| (start, end)));
    runs.map(move |(start, end)| RowLayout {
        high: product(&dims[..start]),
        rows: product(&dims[start..end]),
        low: product(&dims[end..]),
    })
}

impl Registers {
    /// The stores that write these elements to the buffer of `result`, in a nest of so many `rows`.
    pub fn stores(self, result: Value, rows: i64) -> impl Iterator<Item = Store> {
        let Self { layout, elements } = self;
        let guard = Guard::within(&Expr::axis(0, rows), layout.rows);
        (0..).zip(elements).map(move |(number, element)| Store {
            guard: guard.clone(),
            ..Store::new(buffer_of(result), layout.row() + layout.place(number), element)
        })
    }

    pub fn read(&self, builder: &mut NestBuilder, position: &Expr) -> Lowered<NodeId> {
        let place = position.clone() - self.layout.row();
        let own_row = place.floor_div(self.layout.low).modulo(self.layout.rows).as_constant() == Some(0);
        if !own_row {
            return Err(NotInRegisters::RowsDepend);
        }
        let mut found = None;
        for (number, &element) in (0..).zip(&self.elements) {
            let here = Guard::within(&(place.clone() - self.layout.place(number)), 1);
            if !here.is_never() {
                let holds = builder.push(kernel::Op::Holds(here), DType::Bool);
                let dtype = builder.node(element).dtype;
                found =
                    Some(found.map_or(element, |other| builder.map(ScalarOp::Select, &[holds, element, other], dtype)));
            }
        }
        Ok(found.unwrap_or(self.elements[0]))
    }
}

impl<'a> Lowerer<'a> {
    /// Binds the results of a loop or branch that is nested in the loop being lowered.
    pub(super) fn bind_control_flow(&mut self, frame: Frame, node: &'a Node) -> Lowered<()> {
        let bindings: Vec<_> = match &node.op {
            Op::Case(branches) => {
                // Every branch is evaluated, so none may hold a loop that runs for ever when it is not taken.
                if branches.iter().flat_map(|branch| branch.nodes()).any(|node| !node.op.subgraphs().is_empty()) {
                    return Err(NotInRegisters::NestedBranch);
                }
                let arguments = || node.operands[1..].iter().map(|&operand| Binding::Outer(frame, operand));
                let entered: Vec<_> = branches.iter().map(|branch| (self.enter(branch, arguments()), branch)).collect();
                let nth =
                    |number: usize| entered.iter().map(|(frame, branch)| (*frame, branch.results[number])).collect();
                (0..node.results.len()).map(|number| Binding::Branches(node.operands[0], nth(number))).collect()
            }
            _ => {
                let finals = self.register_loop(frame, node, &vec![false; node.results.len()])?;
                finals.into_iter().flatten().map(|registers| Binding::Registers(Rc::new(registers))).collect()
            }
        };
        self.bindings.extend(node.results.iter().map(|&result| (frame, result)).zip(bindings));
        Ok(())
    }

    fn elements(&mut self, frame: Frame, value: Value, layout: RowLayout) -> Lowered<Vec<NodeId>> {
        let dims = self.graph(frame).dims(value);
        let element = |coords| {
            let point = self.point(coords);
            self.exact(frame, value, point)
        };
        layout.coords(dims).map(element).collect()
    }

    /// Gives the final value of each slot that is not `stacked`.
    pub fn register_loop(&mut self, frame: Frame, node: &'a Node, stacked: &[bool]) -> Lowered<Vec<Option<Registers>>> {
        let (graph, id) = (self.graph(frame), self.loops);
        let (Op::While(inner), 0..64) = (&node.op, id) else { return Err(NotInRegisters::TooManyLoops) };
        self.loops += 1;
        let count = induction::trip_count(graph, inner, &node.operands);

        let mut bindings: Vec<_> = node.operands.iter().map(|&operand| Binding::Outer(frame, operand)).collect();
        let (mut carried, mut inits, mut olds) = (Vec::new(), Vec::new(), Vec::new());
        for slot in (0..stacked.len()).filter(|&slot| !stacked[slot]) {
            let (ty, first) = (graph.ty(node.operands[slot]), inits.len());
            let layout = RowLayout::of(&ty.dims, self.rows)?;
            inits.extend(self.elements(frame, node.operands[slot], layout)?);
            olds.extend(
                (first..inits.len())
                    .map(|slot| self.builder.push(kernel::Op::Carried { id, slot: slot as u32 }, ty.dtype)),
            );
            let mut elements = olds[first..].to_vec();
            if let (Some(step), Some(_), Some(_)) =
                (induction::step(inner, slot), as_splat(graph, node.operands[slot]), count)
            {
                elements.fill(self.counter(id, inits[first], step));
            }
            bindings[slot] = Binding::Registers(Rc::new(Registers { layout, elements }));
            carried.push((slot, layout, first));
        }
        if inits.len() as i64 > 2 * MOST_REGISTERS {
            return Err(NotInRegisters::StateTooLarge);
        }

        let body = self.enter(&inner.body, bindings.clone());
        let (mut next, mut stores) = (Vec::new(), Vec::new());
        for &(slot, layout, _) in &carried {
            next.extend(self.elements(body, inner.body.results[slot], layout)?);
        }
        for slot in (0..stacked.len()).filter(|&slot| stacked[slot]) {
            stores.extend(self.stacked_stores(body, inner.body.results[slot], node.results[slot])?);
        }
        let trip = match count {
            Some(count) => Trip::Times(count),
            None => {
                let condition = self.enter(&inner.condition, bindings);
                Trip::While(self.condition(condition, &olds, &next, stores.is_empty())?)
            }
        };

        let dtype = inits.first().map_or(DType::Bool, |&first| self.builder.node(first).dtype);
        let whole =
            self.builder.push(kernel::Op::Loop(Box::new(RegisterLoop { id, trip, inits, next, stores })), dtype);
        let mut finals: Vec<_> = stacked.iter().map(|_| None).collect();
        for (slot, layout, first) in carried {
            let dtype = graph.dtype(node.results[slot]);
            let read = |number| self.builder.push(kernel::Op::Result(whole, number as u32), dtype);
            finals[slot] =
                Some(Registers { layout, elements: (first..first + layout.count() as usize).map(read).collect() });
        }
        Ok(finals)
    }

    /// A counter computed from the iteration number is the same in all rows, so what it indexes loads as a vector.
    fn counter(&mut self, id: u32, start: NodeId, step: Scalar) -> NodeId {
        let iteration = self.builder.push(kernel::Op::Iteration { id }, DType::I32);
        let (iteration, step_node) = (self.builder.convert(iteration, step.dtype()), self.builder.constant(step));
        let distance = self.builder.map(ScalarOp::Mul, &[iteration, step_node], step.dtype());
        self.builder.map(ScalarOp::Add, &[distance, start], step.dtype())
    }

    fn stacked_stores(&mut self, body: Frame, scattered: Value, result: Value) -> Lowered<Vec<Store>> {
        let node = self.graph(body).definition(scattered);
        let dims = self.graph(body).dims(node.operands[1]);
        let layout = RowLayout::of(dims, self.rows)?;
        let store = |coords| {
            let point = self.point(coords);
            let store = self.scatter(body, node, [buffer_of(result)].into(), point)?;
            // Iterations are ordered only within a row, so each row needs elements of its own.
            let (dependent, rows) =
                (store.offset.stride(0).is_some_and(|stride| stride != 0), Expr::axis(0, self.rows));
            if layout.rows > 1 && !dependent {
                return Err(NotInRegisters::RowsCollide);
            }
            Ok(Store { guard: store.guard.and(&Guard::within(&rows, layout.rows)), ..store })
        };
        layout.coords(dims).map(store).collect()
    }

    /// Whether this row goes on. A batched loop runs while any row does, and leaves the finished ones as they are;
    /// each row may then stop by itself.
    fn condition(&mut self, frame: Frame, olds: &[NodeId], next: &[NodeId], is_pure: bool) -> Lowered<NodeId> {
        let graph = self.graph(frame);
        let test = graph.definition(graph.results[0]);
        if let Op::Reduce { combiner, .. } = &test.op
            && combiner.as_binary() == Some(ScalarOp::Or)
            && as_splat(graph, test.operands[1]) == Some(Scalar::bool(false))
            && self.rows > 1
            && graph.ty(test.operands[0]).elements() == self.rows
        {
            let goes_on = self.elements(frame, test.operands[0], RowLayout { high: 1, rows: self.rows, low: 1 })?[0];
            let rests = |(old, new): (&NodeId, &NodeId)| match &self.builder.node(*new).op {
                kernel::Op::Map(ScalarOp::Select, operands) => operands[0] == goes_on && operands[2] == *old,
                _ => new == old,
            };
            return if is_pure && olds.iter().zip(next).all(rests) {
                Ok(goes_on)
            } else {
                Err(NotInRegisters::RowsStopTogether)
            };
        }
        let scalar = self.point(Vec::new());
        self.exact(frame, graph.results[0], scalar)
    }
}
