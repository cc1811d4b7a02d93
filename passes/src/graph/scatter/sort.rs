//! Gives the colliding updates of a scatter one order, where threads would otherwise race to apply them.
//!
//! The updates are sorted by where they land. Each run of equal places then becomes one update, by a segmented scan;
//! or, if the combiner cannot be regrouped, the runs are applied one member at a time.

use std::sync::Arc;

use smallvec::smallvec;
use xlac_ir::graph::{Graph, Loop, Op, Scatter, SortOrder, Value};
use xlac_ir::index::{Coords, Expr, IndexMap, axes_of, delinearize, linearize};
use xlac_ir::scalar::{Comparison, Scalar, ScalarFn, ScalarInst, ScalarOp};
use xlac_ir::{DType, TensorType};

use crate::analysis::operands::{ScatterOperands, varies_along};
use crate::rewrite::{one, rebuild_nested, with_parameters};

/// A scatter of several operands is left as it is, since one thread does all of it.
pub fn sort_scatters(graph: &Graph) -> Graph {
    rebuild_nested(graph, sort_scatters, |out, node, operands| match &node.op {
        Op::Scatter(scatter) if !scatter.unique && node.results.len() == 1 => in_order(out, scatter, operands).map(one),
        _ => None,
    })
}

/// How the updates that land on one element are applied.
enum Collisions {
    LastWins,
    /// They are folded by this operation, and then combined with the element.
    Fold(ScalarOp),
    OneByOne,
}

/// Nothing, if every order gives the same bits.
fn collisions(combiner: Option<&ScalarFn>) -> Option<Collisions> {
    let Some(combiner) = combiner else { return Some(Collisions::LastWins) };
    let is_float = combiner.parameters[0].is_float();
    match combiner.as_arithmetic() {
        Some(ScalarOp::Sub) => is_float.then_some(Collisions::Fold(ScalarOp::Add)),
        Some(op) => is_float.then_some(Collisions::Fold(op)),
        None => combiner.as_binary().is_none().then_some(Collisions::OneByOne),
    }
}

/// The scatter as one whose updates do not collide, unless their order cannot show.
pub fn in_order(graph: &mut Graph, scatter: &Scatter, operands: &[Value]) -> Option<Value> {
    let collisions = collisions(scatter.combiner.as_deref())?;
    let parts = ScatterOperands::of(1, operands);
    let (destination, rows) = (parts.destinations[0], Rows::of(graph, &scatter.map, &parts));
    if rows.count() < 2 || graph.ty(parts.updates[0]).elements() == 0 || graph.ty(destination).elements() == 0 {
        return None;
    }
    let places = rows.place_of_each(graph, &scatter.map, &parts);
    let numbers = graph.iota(unsigned_for(rows.count(), 32), &[rows.count()], 0);
    let sort = Op::Sort { dim: 0, order: SortOrder::Key, keep: rows.count() };
    let sorted = graph.add(sort, &[places, numbers], graph.types(&[places, numbers]));
    let (places, updates) = (sorted[0], rows.gather(graph, parts.updates[0], sorted[1]));

    let (starts, ends) = (rows.differs(graph, places, -1), rows.differs(graph, places, 1));
    let write = Write { rows: &rows, combiner: scatter.combiner.clone() };
    Some(match collisions {
        Collisions::LastWins => write.at_once(graph, destination, updates, places, ends),
        Collisions::Fold(op) if graph.dtype(destination).bits() >= 32 => {
            let totals = segmented_scan(graph, op, updates, starts);
            write.at_once(graph, destination, totals, places, ends)
        }
        Collisions::Fold(op) => {
            // The old element joins its total before that is rounded to a narrow type.
            let totals = segmented_scan(graph, op, updates, starts);
            let old = write.old_rows(graph, destination, places);
            let old = graph.convert(old, graph.dtype(totals));
            let new = graph.map(scatter.combiner.as_ref()?.as_arithmetic()?, &[old, totals]);
            let new = graph.convert(new, graph.dtype(destination));
            Write { combiner: None, ..write }.at_once(graph, destination, new, places, ends)
        }
        Collisions::OneByOne => write.in_rounds(graph, destination, updates, places, starts),
    })
}

/// The narrowest type of at least `bits` that holds `most`. A radix sort takes a pass for each byte.
fn unsigned_for(most: i64, bits: u32) -> DType {
    let holds = |dtype: &DType| dtype.bits() >= bits && dtype.integer_range().1 >= most.into();
    [DType::U8, DType::U16, DType::U32].into_iter().find(holds).unwrap_or(DType::U64)
}

/// The updates as rows, any two of which land on the same elements or on none in common.
pub struct Rows {
    update_dims: Vec<i64>,
    destination_dims: Vec<i64>,
    /// The dimensions along a row.
    along: Vec<Along>,
}

/// A dimension of the updates that is copied to one of the destination's, at a fixed offset.
struct Along {
    update_dim: usize,
    destination_dim: usize,
    offset: i64,
}

impl Rows {
    pub fn of(graph: &Graph, map: &IndexMap, parts: &ScatterOperands) -> Self {
        let update_dims = graph.dims(parts.updates[0]).to_vec();
        let along = |(update_dim, axis): (usize, Expr)| {
            let destination_dim = map.coords.iter().position(|coordinate| coordinate.uses_axis(update_dim as u32))?;
            let offset = (map.coords[destination_dim].clone() - axis).as_constant()?;
            let uses = map.exprs().filter(|expr| expr.uses_axis(update_dim as u32)).count();
            let moves = parts.symbols.iter().chain([&parts.mask]).any(|&value| varies_along(graph, value, update_dim));
            (uses == 1 && !moves).then_some(Along { update_dim, destination_dim, offset })
        };
        let along = axes_of(&update_dims).into_iter().enumerate().filter_map(along).collect();
        Self { update_dims, destination_dims: graph.dims(parts.destinations[0]).to_vec(), along }
    }

    /// The dimensions of the updates that tell rows apart, and their extents.
    fn across_updates(&self) -> (Vec<usize>, Vec<i64>) {
        let is_across = |(dim, _): &(usize, i64)| self.along.iter().all(|along| along.update_dim != *dim);
        self.update_dims.iter().copied().enumerate().filter(is_across).unzip()
    }

    /// The dimensions of the destination that tell places apart, and their extents.
    fn across_destination(&self) -> (Vec<usize>, Vec<i64>) {
        let is_across = |(dim, _): &(usize, i64)| self.along.iter().all(|along| along.destination_dim != *dim);
        self.destination_dims.iter().copied().enumerate().filter(is_across).unzip()
    }

    pub fn count(&self) -> i64 {
        self.across_updates().1.iter().product()
    }

    /// How many places a row can land on. A row that is dropped gets this as its place.
    pub fn places(&self) -> i64 {
        self.across_destination().1.iter().product()
    }

    /// The shape of the rows in a list.
    fn dims(&self) -> Vec<i64> {
        [self.count()].into_iter().chain(self.along.iter().map(|along| self.update_dims[along.update_dim])).collect()
    }

    /// The number of the place where each row lands.
    fn place_of_each(&self, graph: &mut Graph, map: &IndexMap, parts: &ScatterOperands) -> Value {
        let ((dims, extents), (destination_dims, destination_extents)) =
            (self.across_updates(), self.across_destination());
        let first_of_row = spread(self.update_dims.len(), &dims, axes_of(&extents));
        let IndexMap { coords, guard } = map.at(&first_of_row);
        let place =
            linearize(&Vec::from_iter(destination_dims.iter().map(|&dim| coords[dim].clone())), &destination_extents);
        let mut of_row = |&value: &Value| graph.view(value, first_of_row.clone(), &extents);
        let (symbols, mask) = (Vec::from_iter(parts.symbols.iter().map(&mut of_row)), of_row(&parts.mask));

        let dtype = unsigned_for(self.places(), 8);
        let numbers = graph.iota(dtype, &[self.places()], 0);
        let nowhere = graph.splat(Scalar::from_int(dtype, self.places().into()), &extents);
        let places = graph.guarded_view(numbers, IndexMap { coords: vec![place], guard }, &symbols, nowhere);
        let places = graph.map(ScalarOp::Select, &[mask, places, nowhere]);
        graph.reshape(places, &[self.count()])
    }

    /// The rows of `updates` that `numbers` name, as a list.
    fn gather(&self, graph: &mut Graph, updates: Value, numbers: Value) -> Value {
        let ((dims, extents), listed) = (self.across_updates(), self.dims());
        let number = Expr::symbol(0, 0, self.count() - 1);
        let mut coords = spread(self.update_dims.len(), &dims, delinearize(&number, &extents));
        for (along, axis) in self.along.iter().zip(axes_of(&listed).into_iter().skip(1)) {
            coords[along.update_dim] = axis;
        }
        let numbers = graph.broadcast(numbers, &listed, &[0]);
        let ty = TensorType::new(graph.dtype(updates), &listed);
        graph.push(Op::View(IndexMap::new(coords)), &[updates, numbers], ty)
    }

    /// Whether each of the sorted `places` differs from the one that is `step` further on. The last of those that
    /// land nowhere does not.
    fn differs(&self, graph: &mut Graph, places: Value, step: i64) -> Value {
        let nowhere = graph.splat(Scalar::from_int(graph.dtype(places), self.places().into()), &[]);
        let neighbours = graph.pad(places, nowhere, &[(-step, step, 0)]);
        graph.map(ScalarOp::Compare(Comparison::Ne), &[places, neighbours])
    }
}

/// Coordinates that are `values` in `dims`, and zero elsewhere.
fn spread(rank: usize, dims: &[usize], values: Coords) -> Coords {
    let mut coords = vec![Expr::default(); rank];
    dims.iter().zip(values).for_each(|(&dim, value)| coords[dim] = value);
    coords
}

/// A running `op` along the first dimension, in the arithmetic type, which begins afresh wherever `starts` holds.
fn segmented_scan(graph: &mut Graph, op: ScalarOp, values: Value, starts: Value) -> Value {
    let TensorType { dtype, dims } = graph.ty(values).clone();
    let wide = dtype.arithmetic();
    let body = vec![
        ScalarInst::Map { op, operands: smallvec![0, 2], dtype: wide },
        ScalarInst::Map { op: ScalarOp::Select, operands: smallvec![3, 2, 4], dtype: wide },
        ScalarInst::Map { op: ScalarOp::Or, operands: smallvec![1, 3], dtype: DType::Bool },
    ];
    let combiner = Arc::new(ScalarFn { parameters: [wide, DType::Bool].repeat(2), body, results: vec![5, 6] });
    let identity = ScalarFn::binary(op, wide).identity().expect("sums and products have one");
    let inputs = [graph.convert(values, wide), graph.broadcast(starts, &dims, &[0])];
    let inits = [identity, Scalar::bool(false)].map(|init| graph.splat(init, &[]));
    let scan = Op::Scan { dim: 0, reverse: false, combiner };
    graph.add(scan, &[inputs, inits].concat(), graph.types(&inputs))[0]
}

/// Writes a list of rows to their places.
struct Write<'a> {
    rows: &'a Rows,
    combiner: Option<Arc<ScalarFn>>,
}

impl Write<'_> {
    /// From an element of the list to the destination's, with the row's place as its symbol.
    fn map(&self) -> IndexMap {
        let rows = self.rows;
        let ((dims, extents), place) = (rows.across_destination(), Expr::symbol(0, 0, rows.places() - 1));
        let mut coords = spread(rows.destination_dims.len(), &dims, delinearize(&place, &extents));
        for (along, axis) in rows.along.iter().zip(axes_of(&rows.dims()).into_iter().skip(1)) {
            coords[along.destination_dim] = axis + along.offset;
        }
        IndexMap::new(coords)
    }

    /// What `destination` holds at `places`, as a list.
    fn old_rows(&self, graph: &mut Graph, destination: Value, places: Value) -> Value {
        let listed = self.rows.dims();
        let places = graph.broadcast(places, &listed, &[0]);
        graph.push(Op::View(self.map()), &[destination, places], TensorType::new(graph.dtype(destination), &listed))
    }

    /// The rows that are `chosen` have different places.
    fn at_once(&self, graph: &mut Graph, destination: Value, updates: Value, places: Value, chosen: Value) -> Value {
        let listed = self.rows.dims();
        let [chosen, places] = [chosen, places].map(|list| graph.broadcast(list, &listed, &[0]));
        let scatter = Scatter { map: self.map(), combiner: self.combiner.clone(), unique: true };
        graph.push(
            Op::Scatter(Arc::new(scatter)),
            &[destination, updates, chosen, places],
            graph.ty(destination).clone(),
        )
    }

    /// Round `n` writes the `n`th row of each run.
    fn in_rounds(&self, graph: &mut Graph, destination: Value, updates: Value, places: Value, starts: Value) -> Value {
        let count = [self.rows.count()];
        let nowhere = graph.splat(Scalar::from_int(graph.dtype(places), self.rows.places().into()), &count);
        let lands = graph.map(ScalarOp::Compare(Comparison::Ne), &[places, nowhere]);
        let ones = graph.convert(lands, DType::I64);
        let turns = segmented_scan(graph, ScalarOp::Add, ones, starts);
        let turns = graph.map(ScalarOp::Mul, &[turns, ones]);
        let (first, last) = (graph.splat(Scalar::from_int(DType::I64, 1), &[]), graph.fold(ScalarOp::Max, turns, &[0]));
        let operands = [first, destination, last, turns, updates, places];

        let (mut condition, state) = with_parameters(graph.types(&operands));
        condition.results = vec![condition.map(ScalarOp::Compare(Comparison::Le), &[state[0], state[2]])];
        let (mut body, state) = with_parameters(graph.types(&operands));
        body.origin = graph.origin;
        let (round, step) = (body.broadcast(state[0], &count, &[]), body.splat_like(1.0, state[0]));
        let chosen = body.map(ScalarOp::Compare(Comparison::Eq), &[state[3], round]);
        let written = self.at_once(&mut body, state[1], state[4], state[5], chosen);
        body.results = vec![body.map(ScalarOp::Add, &[state[0], step]), written];
        graph.add(Op::While(Arc::new(Loop { condition, body })), &operands, graph.types(&operands[..2]))[1]
    }
}
