//! Records: how they are made from a nest, compared, kept in memory and turned into the nest's stores.

use xlac_ir::DType;
use xlac_ir::graph::SortOrder;
use xlac_ir::index::{Expr, Guard, delinearize};
use xlac_ir::kernel::{Nest, NodeId, Op};
use xlac_ir::lir::{Builder, Reg};
use xlac_ir::scalar::{Scalar, ScalarFn, ScalarInst};

use crate::schedule::common::arithmetic::{Arithmetic, ceil_div};
use crate::schedule::common::evaluate::{Evaluator, Indexing, Place, Point, variable};
use crate::schedule::common::phase::Context;

/// The compared values, and last the position in the row, as an `I32`.
pub type Record = Vec<Reg>;

/// Selection pays when it keeps at most one element in this many.
const SPARSE: i64 = 8;

pub const DIGIT_BITS: i64 = 8;
pub const RADIX: i64 = 1 << DIGIT_BITS;

#[derive(Clone)]
pub struct Sort<'a> {
    nest: &'a Nest,
    node: NodeId,
    inputs: &'a [NodeId],
    /// The numbers of the inputs that decide the order.
    compared: Vec<usize>,
    /// Without one, the order is that of an unsigned key.
    pub comparator: Option<&'a ScalarFn>,
    /// The types of a record. A key has at least 32 bits.
    pub fields: Vec<DType>,
    pub rows: i64,
    pub length: i64,
    pub keep: i64,
}

fn reads_parameter(function: &ScalarFn, parameter: usize) -> bool {
    let operands = function.body.iter().flat_map(|inst| match inst {
        ScalarInst::Map { operands, .. } => &operands[..],
        ScalarInst::Constant(_) => &[],
    });
    operands.chain(&function.results).any(|&value| value as usize == parameter)
}

impl<'a> Sort<'a> {
    pub fn of(nest: &'a Nest) -> Self {
        let found = nest.nodes.iter().enumerate().find_map(|(id, node)| match &node.op {
            Op::Sort { order, keep, inputs } => Some((NodeId::new(id), order, *keep, inputs)),
            _ => None,
        });
        let (node, order, keep, inputs) = found.expect("a nest of this form has a sort");
        let comparator = if let SortOrder::Comparator(less) = order { Some(&**less) } else { None };
        let is_compared = |&input: &usize| {
            comparator
                .map_or(input == 0, |less| reads_parameter(less, 2 * input) || reads_parameter(less, 2 * input + 1))
        };
        let compared: Vec<usize> = (0..inputs.len()).filter(is_compared).collect();
        let field = |&input: &usize| match nest.node(inputs[input]).dtype {
            narrow if comparator.is_none() && narrow.bits() < 32 => DType::U32,
            dtype => dtype,
        };
        let fields = compared.iter().map(field).chain([DType::I32]).collect();
        let (rows, length) = (nest.points(nest.outer_axes()), nest.points(nest.inner_axes()));
        Self { nest, node, inputs, compared, comparator, fields, rows, length, keep: keep.min(length) }
    }

    /// The one input that the stores need, if the key follows from it alone. It can then travel without a position.
    pub fn sole_value(&self) -> Option<NodeId> {
        let mut read = self.nest.nodes.iter().filter_map(|node| match node.op {
            Op::Result(of, number) if of == self.node => Some(self.inputs[number as usize]),
            _ => None,
        });
        let (Some(value), None) = (read.next(), read.next()) else { return None };
        let mut follows: Vec<bool> = Vec::with_capacity(self.nest.nodes.len());
        for (id, node) in self.nest.nodes.iter().enumerate() {
            follows.push(match &node.op {
                _ if id == value.index() => true,
                Op::Map(_, operands) => operands.iter().all(|operand| follows[operand.index()]),
                op => matches!(op, Op::Constant(_)),
            });
        }
        follows[self.inputs[0].index()].then_some(value)
    }

    pub fn dtype(&self, node: NodeId) -> DType {
        self.nest.node(node).dtype
    }

    /// An input at `position`, which may be out of range.
    pub fn read_value(&self, b: &mut Builder, places: &[Place], row: &Expr, position: &Expr, node: NodeId) -> Reg {
        Evaluator::new(self.nest, places).value(b, &mut self.point(row, position, 1), node)
    }

    /// The key of an element whose [sole value](Self::sole_value), `node`, is `value`.
    pub fn key_of(&self, b: &mut Builder, node: NodeId, value: Reg) -> Reg {
        let mut point = self.point(&0.into(), &0.into(), 1);
        point.set(node, value);
        let key = Evaluator::new(self.nest, &[]).value(b, &mut point, self.inputs[0]);
        b.convert(key, self.fields[0])
    }

    /// Whether so few elements are kept that selecting them beats sorting the row.
    pub fn keeps_few(&self) -> bool {
        self.comparator.is_none() && self.keep * SPARSE <= self.length
    }

    /// How many digits a key has.
    pub fn digits(&self) -> i64 {
        ceil_div(self.nest.node(self.inputs[0]).dtype.bits().into(), DIGIT_BITS)
    }

    fn point(&self, row: &Expr, position: &Expr, lanes: u32) -> Point {
        let mut coords = delinearize(row, &self.nest.extents[..self.nest.outer]);
        coords.push(position.clone());
        Point::new(coords, lanes)
    }

    /// The record at `position`, which may be out of range. Its fields are vectors of `lanes`.
    pub fn read(&self, b: &mut Builder, places: &[Place], row: &Expr, position: &Expr, lanes: u32) -> Record {
        let nodes: Vec<NodeId> = self.compared.iter().map(|&input| self.inputs[input]).collect();
        let mut values = Evaluator::new(self.nest, places).values(b, &mut self.point(row, position, lanes), &nodes);
        values.push(b.index(position));
        let field = |(value, &dtype)| {
            let value = b.convert(value, dtype);
            b.splat(value, lanes)
        };
        values.into_iter().zip(&self.fields).map(field).collect()
    }

    /// Does the nest's stores for the record that ends at `place`, if that place is kept. `row` is in range.
    pub fn finish(&self, b: &mut Builder, places: &[Place], row: &Expr, place: &Expr, record: &[Reg]) {
        let mut source = self.point(row, &variable(record[record.len() - 1], self.length), 1);
        if self.comparator.is_some() {
            self.compared.iter().zip(record).for_each(|(&input, &value)| source.set(self.inputs[input], value));
        }
        self.finish_from(b, places, row, place, source);
    }

    /// The same for a [sole value](Self::sole_value).
    pub fn finish_value(
        &self,
        b: &mut Builder,
        places: &[Place],
        row: &Expr,
        place: &Expr,
        (node, value): (NodeId, Reg),
    ) {
        let mut source = self.point(row, place, 1);
        source.set(node, value);
        self.finish_from(b, places, row, place, source);
    }

    fn finish_from(&self, b: &mut Builder, places: &[Place], row: &Expr, place: &Expr, mut source: Point) {
        let evaluator = Evaluator::new(self.nest, places);
        let kept = b.holds(&Guard::within(place, self.keep));
        b.masked(kept, |b| {
            let mut point = self.point(row, place, 1);
            (source.inside, point.inside) = (!0, !0);
            for (id, node) in self.nest.nodes.iter().enumerate() {
                if let Op::Result(of, number) = node.op
                    && of == self.node
                {
                    point.set(NodeId::new(id), evaluator.value(b, &mut source, self.inputs[number as usize]));
                }
            }
            evaluator.run(b, &mut [point], &self.nest.stores);
        });
    }

    /// Whether `left` goes strictly before `right` by their values alone.
    pub fn less(&self, b: &mut Builder, left: &[Reg], right: &[Reg]) -> Reg {
        let Some(less) = self.comparator else { return b.below(left[0], right[0]) };
        let mut arguments: Vec<Reg> = less.parameters.iter().map(|&dtype| b.constant(Scalar::zero(dtype), 1)).collect();
        for (field, &input) in self.compared.iter().enumerate() {
            (arguments[2 * input], arguments[2 * input + 1]) = (left[field], right[field]);
        }
        b.call(less, &arguments)[0]
    }

    /// Whether `left` goes before `right`, with ties settled by position.
    pub fn precedes(&self, b: &mut Builder, left: &[Reg], right: &[Reg]) -> Reg {
        let was_first = b.below(left[left.len() - 1], right[right.len() - 1]);
        if self.comparator.is_none() {
            let (less, tied) = (self.less(b, left, right), b.equal(left[0], right[0]));
            return b.select(tied, was_first, less);
        }
        let (earlier, later) = (b.select_all(was_first, left, right), b.select_all(was_first, right, left));
        let overtakes = self.less(b, &later, &earlier);
        b.xor(was_first, overtakes)
    }

    /// A record with a key, which every real one precedes.
    pub fn last_record(&self, b: &mut Builder) -> Record {
        self.fields.iter().map(|&dtype| b.constant(Scalar::highest(dtype), 1)).collect()
    }
}

/// Digit number `pass` of a key, from the least significant.
pub fn digit(b: &mut Builder, key: Reg, pass: Reg) -> Expr {
    let shift = b.mul(pass, DIGIT_BITS);
    let shift = b.convert(shift, b.ty(key).dtype);
    let shifted = b.shift_right(key, shift);
    let shifted = b.convert(shifted, DType::I32);
    variable(b.and(shifted, RADIX - 1), RADIX)
}

/// Records in memory, with an array for each field.
#[derive(Clone)]
pub struct Table {
    pub columns: Vec<Place>,
}

impl Table {
    pub fn shared(b: &mut Builder, sort: &Sort, records: i64) -> Self {
        Self { columns: sort.fields.iter().map(|&dtype| Place::shared(b, dtype, records)).collect() }
    }

    pub fn reserve(context: &mut Context, sort: &Sort, records: i64) -> Self {
        Self { columns: sort.fields.iter().map(|&dtype| context.reserve(dtype, records)).collect() }
    }

    pub fn get(&self, b: &mut Builder, slot: &Expr) -> Record {
        self.columns.iter().map(|column| get(b, column, slot)).collect()
    }

    pub fn set(&self, b: &mut Builder, slot: &Expr, mask: Option<Reg>, record: &[Reg]) {
        for (column, &value) in self.columns.iter().zip(record) {
            column.store(b, slot, mask, value, b.ty(value).lanes);
        }
    }
}

pub fn get(b: &mut Builder, array: &Place, slot: &Expr) -> Reg {
    array.load(b, slot, &Guard::default(), 1)
}

pub fn set(b: &mut Builder, array: &Place, slot: &Expr, value: Reg) {
    array.store(b, slot, None, value, 1);
}
