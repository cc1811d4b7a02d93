//! Small tensors inside a register loop, of which each row holds its own part as scalars.

use xlac_ir::DType;
use xlac_ir::graph::{Node, Value};
use xlac_ir::index::{Coords, Expr, Guard, delinearize};
use xlac_ir::kernel::{self, NestBuilder, NodeId, Store, Write};
use xlac_ir::scalar::ScalarOp;

use super::{Frame, Lowered, Lowerer};
use crate::remarks::NotInRegisters;
use crate::tasks::buffer_of;

/// The most scalars that one row carries, or writes in an iteration.
pub const MAX_REGISTERS: i64 = 96;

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
    pub(super) layout: RowLayout,
    pub(super) elements: Vec<NodeId>,
}

impl RowLayout {
    /// Takes the first run of dimensions that has as many elements as there are rows.
    pub fn of(dims: &[i64], rows: i64) -> Lowered<Self> {
        let all = dims.iter().product();
        let layout = layouts(dims).find(|layout| layout.rows == rows).unwrap_or(Self { high: 1, rows: 1, low: all });
        if layout.count() <= MAX_REGISTERS { Ok(layout) } else { Err(NotInRegisters::StateTooLarge) }
    }

    pub fn count(self) -> i64 {
        self.high * self.low
    }

    /// Whether each row holds the element that it finds at `position`.
    pub fn owns(self, position: &Expr) -> bool {
        (position.clone() - self.row()).floor_div(self.low).modulo(self.rows).as_constant() == Some(0)
    }

    /// The numbers of the row's elements that may be the one at `position`, each with the condition that it is.
    fn candidates(self, position: &Expr) -> Lowered<impl Iterator<Item = (usize, Guard)> + use<>> {
        let place = position.clone() - self.row();
        let here = move |number| (number as usize, Guard::within(&(place.clone() - self.place(number)), 1));
        let found = (0..self.count()).map(here).filter(|(_, here)| !here.is_never());
        if self.owns(position) { Ok(found) } else { Err(NotInRegisters::RowsDepend) }
    }

    fn row(self) -> Expr {
        Expr::axis(0, self.rows) * self.low
    }

    /// The position of a row's `number`th element, less [`Self::row`].
    fn place(self, number: i64) -> i64 {
        number / self.low * self.rows * self.low + number % self.low
    }

    pub fn coords(self, dims: &[i64]) -> impl Iterator<Item = Coords> {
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
        let mut found = None;
        for (number, here) in self.layout.candidates(position)? {
            let (element, holds) = (self.elements[number], builder.push(kernel::Op::Holds(here), DType::Bool));
            let dtype = builder.node(element).dtype;
            found = Some(found.map_or(element, |other| builder.map(ScalarOp::Select, &[holds, element, other], dtype)));
        }
        Ok(found.unwrap_or(self.elements[0]))
    }
}

impl Lowerer<'_> {
    /// The row's part of `value`.
    pub(super) fn registers(&mut self, frame: Frame, value: Value) -> Lowered<Registers> {
        let dims = self.graph(frame).dims(value);
        let layout = RowLayout::of(dims, self.rows)?;
        let element = |coords| {
            let point = self.point(coords);
            self.exact(frame, value, point)
        };
        Ok(Registers { layout, elements: layout.coords(dims).map(element).collect::<Lowered<_>>()? })
    }

    /// The row's own updates of a scatter, as stores to the buffer of `destination`, and how they are laid out.
    pub(super) fn updates(
        &mut self,
        frame: Frame,
        node: &Node,
        destination: Value,
    ) -> Lowered<(RowLayout, Vec<Store>)> {
        let dims = self.graph(frame).dims(node.operands[1]);
        let layout = RowLayout::of(dims, self.rows)?;
        let store = |coords| {
            let point = self.point(coords);
            self.scatter(frame, node, [buffer_of(destination)].into(), point)
        };
        Ok((layout, layout.coords(dims).map(store).collect::<Lowered<_>>()?))
    }

    /// A scatter into registers: each element selects among the updates that may land on it.
    pub(super) fn scatter_in_registers(&mut self, frame: Frame, node: &Node) -> Lowered<Registers> {
        let Registers { layout, mut elements } = self.registers(frame, node.operands[0])?;
        let (of_updates, updates) = self.updates(frame, node, node.results[0])?;
        if of_updates.rows != layout.rows {
            return Err(NotInRegisters::RowsDepend);
        }
        for Store { values, offset, guard, mask, write, .. } in updates {
            for (number, here) in layout.candidates(&offset)? {
                let lands = self.builder.push(kernel::Op::Holds(here.and(&guard)), DType::Bool);
                let (lands, old) = (self.all([lands].into_iter().chain(mask)), elements[number]);
                let new = match &write {
                    Write::Replace => values[0],
                    Write::Combine { combiner, .. } => self.call(combiner, &[old, values[0]])[0],
                };
                elements[number] = self.select(lands, new, old);
            }
        }
        Ok(Registers { layout, elements })
    }
}
