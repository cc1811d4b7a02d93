//! Matrix products, on cores of their own that read and write only plain matrices.
//!
//! A factor that is no such matrix is computed into the workspace first, and work after the product starts from there.

use std::ops::Range;

use xlac_ir::DType;
use xlac_ir::accuracy::matrix_unit_run;
use xlac_ir::index::{Expr, Guard, axes_of, delinearize};
use xlac_ir::kernel::{BufferId, Form, Nest, NodeId, Op, Store};
use xlac_ir::lir::Builder;
use xlac_ir::lir::strip::{self, Call, Layout};
use xlac_ir::scalar::ScalarOp;

use super::emitter::call;
use super::plan::Plan;
use crate::schedule::arithmetic::ceil_div;
use crate::schedule::evaluate::{Indexing, Place, has_narrow_results};
use crate::schedule::phase::{Context, Phase};
use crate::schedule::product::Product;
use crate::schedule::space::Space;

/// The unit multiplies squares of 16, and a core takes up to 128 rows and columns at once.
const UNIT: i64 = 16;
const SIDE: i64 = 128;
/// Vector cores for each core that multiplies.
const CORES_PER_CUBE: i64 = 2;
/// The unit's copies step by no more elements than this.
const WIDEST_PITCH: i64 = u16::MAX as i64;

/// A matrix in a buffer. `start` is over the batch axes.
#[derive(Clone)]
struct Matrix {
    buffer: BufferId,
    start: Expr,
    pitch: i64,
    transposed: bool,
}

impl Matrix {
    /// The matrix that `offset` walks over, if it is a plain one.
    fn at(nest: &Nest, buffer: BufferId, offset: &Expr, sides: [&Space; 2]) -> Option<Self> {
        let mut coords = axes_of(&nest.extents);
        let ids = [0, 1].map(|side| (nest.extents.len() + side) as u32);
        let numbers = [0, 1].map(|side| Expr::axis(ids[side], sides[side].points()));
        (0..2).for_each(|side| sides[side].place(&numbers[side], &mut coords));
        let offset = offset.at(&coords);
        let [down, across] = [offset.stride(ids[0])?, offset.stride(ids[1])?];
        let (pitch, transposed) = if across == 1 { (down, false) } else { (across, true) };
        let line = sides[usize::from(!transposed)].points();
        let is_plain = (across == 1 || down == 1) && (line..=WIDEST_PITCH).contains(&pitch) && !offset.has_symbols();
        let [rows, columns] = numbers;
        is_plain.then(|| Self { buffer, start: offset - rows * down - columns * across, pitch, transposed })
    }

    /// Of the part from a row and a column on.
    fn layout(&self, b: &mut Builder, places: &[Place], batch: &[Expr], [row, column]: [Expr; 2]) -> Layout {
        let within = if self.transposed { column * self.pitch + row } else { row * self.pitch + column };
        let start = places[self.buffer.index()].address(b, &(self.start.at(batch) + within), 1);
        Layout { start, pitch: self.pitch, transposed: self.transposed }
    }
}

/// The arrays that a product adds to the workspace. Its nests name them as buffers after the kernel's own.
struct Arrays<'c, 'a> {
    product: &'c Product<'a>,
    context: &'c mut Context<'a>,
    places: Vec<Place>,
}

impl Arrays<'_, '_> {
    /// A dense matrix for each batch, and the offset of its elements. Further `copies` follow the first.
    fn add(&mut self, dtype: DType, sides: [&Space; 2], transposed: bool, copies: i64) -> (Matrix, Expr) {
        let [slow, fast] = if transposed { [sides[1], sides[0]] } else { sides };
        let (batch, size) = (&self.product.batch, slow.points() * fast.points());
        let buffer = BufferId::new(self.context.places.len() + self.places.len());
        self.places.push(Place { strict: true, ..self.context.reserve(dtype, copies * batch.points() * size) });
        let start = batch.number() * size;
        let offset = start.clone() + slow.number() * fast.points() + fast.number();
        (Matrix { buffer, start, pitch: fast.points(), transposed }, offset)
    }
}

/// Nothing if the product is too large for the unit, or does not start from zero.
pub fn phases<'a>(product: &Product<'a>, context: &mut Context<'a>, longest: i64) -> Option<Vec<Phase<'a>>> {
    let (Product { nest, sum, own: [rows, columns], depth, .. }, cores) = (product, i64::from(context.target.cores));
    let starts_at_zero = matches!(nest.node(sum.inits[0]).op, Op::Constant(init) if init.to_f64() == 0.0);
    if !starts_at_zero || [rows, columns, depth].iter().any(|axes| axes.points() > WIDEST_PITCH) {
        return None;
    }
    let map = |nest: Nest| Plan::new(Nest { form: Form::Map, outer: nest.extents.len(), ..nest }, !0, longest);
    let (mut arrays, mut before) = (Arrays { product, context, places: Vec::new() }, Vec::new());
    let [left, right] = [0, 1].map(|side| {
        let (factor, sides) = (product.factors[side], [[rows, depth], [depth, columns]][side]);
        let in_place = match &nest.node(factor).op {
            Op::Load { buffer, offset, guard } if guard.is_always() => Matrix::at(nest, *buffer, offset, sides),
            _ => None,
        };
        in_place.unwrap_or_else(|| {
            let (matrix, offset) = arrays.add(product.dtype, sides, product.runs_along_depth(side) == (side == 1), 1);
            before.push(map(Nest { stores: vec![Store::new(matrix.buffer, offset, factor)], ..(*nest).clone() }));
            matrix
        })
    });

    let run = matrix_unit_run(product.dtype, has_narrow_results(nest));
    let splits = ceil_div(depth.points(), run);
    let is_sum = |node: NodeId| nest.node(node).op == Op::Result(sum.node, 0);
    let in_place = match &nest.stores[..] {
        [store] if splits == 1 && is_sum(store.values[0]) && store.guard.is_always() && store.mask.is_none() => {
            Matrix::at(nest, store.buffers[0], &store.offset, [rows, columns]).filter(|matrix| !matrix.transposed)
        }
        _ => None,
    };
    let mut after = None;
    let result = in_place.unwrap_or_else(|| {
        let ((matrix, offset), mut rest) = (arrays.add(DType::F32, [rows, columns], false, splits), (*nest).clone());
        let load = |offset| Op::Load { buffer: matrix.buffer, offset, guard: Guard::default() };
        if splits > 1 {
            // The sum along K becomes one of the partial products.
            let split = Expr::axis(nest.outer as u32, splits) * nest.points(nest.outer_axes());
            rest.nodes[sum.inputs[0].index()].op = load(offset + split);
            rest.extents = [&nest.extents[..nest.outer], &[splits]].concat();
            after = Some(Plan::new(Nest { form: Form::Reduce, ..rest }, nest.outer_axes(), longest));
            return matrix;
        }
        for id in (0..nest.nodes.len()).filter(|&id| is_sum(NodeId::new(id))) {
            rest.nodes[id].op = load(offset.clone());
        }
        after = Some(map(rest));
        matrix
    });

    let more = arrays.places;
    let (matrices, cubes) = ([left, right, result], ceil_div(cores, CORES_PER_CUBE));
    // A launch has one K, so a shorter last split takes a second one.
    let (whole, rest) = (depth.points() / run, depth.points() % run);
    let multiplications = [(0..whole, run), (whole..splits, rest)].into_iter().filter(|(splits, _)| !splits.is_empty());
    let multiply = |(splits, depth)| {
        multiply(product.clone(), matrices.clone(), SplitK { splits, run, depth }, more.clone(), cubes)
    };
    let phase = |plan: Plan| plan.phase(cores, more.clone());
    Some(before.into_iter().map(phase).chain(multiplications.map(multiply)).chain(after.map(phase)).collect())
}

/// Some parts of K, which start `run` apart and are `depth` long. Each has a result of its own.
struct SplitK {
    splits: Range<i64>,
    run: i64,
    depth: i64,
}

fn multiply(product: Product<'_>, matrices: [Matrix; 3], k: SplitK, more: Vec<Place>, cores: i64) -> Phase<'_> {
    let extents = [0, 1].map(|side| product.own[side].points());
    let most = extents.map(|extent| (ceil_div(extent, UNIT) * UNIT).min(SIDE));
    let grid = [
        product.batch.points(),
        ceil_div(extents[0], most[0]),
        ceil_div(extents[1], most[1]),
        k.splits.end - k.splits.start,
    ];
    let (parts, blocks) = (grid.iter().product(), grid.iter().product::<i64>().min(cores));
    Phase::new(blocks, 1, move |b, places, block| {
        let places = [places, &more].concat();
        b.stride(&block, parts, blocks, |b, part| {
            let (digits, mut batch) = (delinearize(&part, &grid), vec![Expr::from(0); product.nest.extents.len()]);
            product.batch.place(&digits[0], &mut batch);
            let first = [0, 1].map(|side| digits[1 + side].clone() * most[side]);
            let size = [0, 1].map(|side| {
                let rest = b.index(&(-first[side].clone() + extents[side]));
                b.map_int(ScalarOp::Min, rest, most[side])
            });
            let (split, [row, column]) = (digits[3].clone() + k.splits.start, first);
            let (start, result_row) = (split.clone() * k.run, split * (grid[0] * extents[0]) + row.clone());
            let corners = [[row, start.clone()], [start, column.clone()], [result_row, column]];
            let matrices = [0, 1, 2].map(|which| matrices[which].layout(b, &places, &batch, corners[which].clone()));
            let (dtype, depth) = (product.dtype, k.depth);
            call(b, Call::Multiply(Box::new(strip::Product { dtype, matrices, size, most, depth })));
        });
    })
}
