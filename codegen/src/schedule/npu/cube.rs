//! GEMMs on the cube cores, which read and write only plain matrices.
//!
//! An operand that is no such matrix is computed into the workspace first, and work after the product starts from
//! there.

use std::ops::Range;

use xlac_ir::DType;
use xlac_ir::accuracy::matrix_unit_run;
use xlac_ir::index::{Expr, Guard, axes_of, delinearize};
use xlac_ir::kernel::{BufferId, Form, Nest, NodeId, Op, Store};
use xlac_ir::lir::Builder;
use xlac_ir::lir::strip::{self, Call, Layout};
use xlac_ir::scalar::ScalarOp;

use super::emitter::{self, call};
use super::plan::Part;
use crate::schedule::common::arithmetic::ceil_div;
use crate::schedule::common::cost::{Candidate, WorkEstimate};
use crate::schedule::common::evaluate::{Indexing, Place, has_narrow_results};
use crate::schedule::common::gemm::GemmView;
use crate::schedule::common::phase::{Context, Phase};
use crate::schedule::common::space::Space;
use std::fmt;
use xlac_ir::{MatrixUnit, Target};

/// The unit multiplies squares of 16, and a core takes up to 128 rows and columns at once.
const UNIT: i64 = 16;
const SIDE: i64 = 128;
/// The unit's copies step by no more elements than this.
const WIDEST_PITCH: i64 = u16::MAX as i64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cube {
    cube_cores: i64,
    /// Split-K: the most of K that is summed into one result.
    run: i64,
    /// For the work before and after the GEMM: the vector cores, and their longest strips.
    cores: i64,
    longest: i64,
}

impl Cube {
    /// Nothing if the nest is no GEMM, is too large for the unit, or does not start from zero.
    pub fn candidate(nest: &Nest, target: &Target, longest: i64, cores: i64) -> Option<Candidate<Self>> {
        let Some(MatrixUnit::Cube { vector_cores }) = target.matrix_unit else { return None };
        let GemmView { sum, dtype, own: [rows, columns], k, .. } = GemmView::of(nest, target)?;
        let starts_at_zero = matches!(nest.node(sum.inits[0]).op, Op::Constant(init) if init.to_f64() == 0.0);
        let fits = [&rows, &columns, &k].iter().all(|axes| axes.points() <= WIDEST_PITCH);
        let (cube_cores, run) =
            (ceil_div(cores, vector_cores.into()), matrix_unit_run(dtype, has_narrow_results(nest)));
        let blocks = ceil_div(nest.points(nest.outer_axes()), SIDE * SIDE).min(cores);
        let work = WorkEstimate { blocks, matrix_flops: 2.0 * nest.points(!0) as f64, ..WorkEstimate::default() };
        (starts_at_zero && fits).then(|| Candidate::new(Self { cube_cores, run, cores, longest }, &work, target))
    }

    pub fn phases<'a>(self, nest: &'a Nest, context: &mut Context<'a>) -> Vec<Phase<'a>> {
        phases(&GemmView::of(nest, context.target).expect("the schedule is of this nest"), self, context)
    }
}

impl fmt::Display for Cube {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "gemm on the cube unit cores={} tile={SIDE}x{SIDE}x{}", self.cube_cores, self.run)
    }
}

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
    gemm: &'c GemmView<'a>,
    context: &'c mut Context<'a>,
    places: Vec<Place>,
}

impl Arrays<'_, '_> {
    /// A dense matrix for each batch, and the offset of its elements. Further `copies` follow the first.
    fn add(&mut self, dtype: DType, sides: [&Space; 2], transposed: bool, copies: i64) -> (Matrix, Expr) {
        let [slow, fast] = if transposed { [sides[1], sides[0]] } else { sides };
        let (batch, size) = (&self.gemm.batch, slow.points() * fast.points());
        let buffer = BufferId::new(self.context.places.len() + self.places.len());
        self.places.push(Place { strict: true, ..self.context.reserve(dtype, copies * batch.points() * size) });
        let start = batch.number() * size;
        let offset = start.clone() + slow.number() * fast.points() + fast.number();
        (Matrix { buffer, start, pitch: fast.points(), transposed }, offset)
    }
}

fn phases<'a>(
    gemm: &GemmView<'a>,
    Cube { cube_cores, run, cores, longest }: Cube,
    context: &mut Context<'a>,
) -> Vec<Phase<'a>> {
    let (GemmView { nest, sum, own: [rows, columns], k, .. }, target) = (gemm, context.target);
    let map = |nest: Nest| Part::new(Nest { form: Form::Map, outer: nest.extents.len(), ..nest }, !0);
    let (mut arrays, mut before) = (Arrays { gemm, context, places: Vec::new() }, Vec::new());
    let [left, right] = [0, 1].map(|side| {
        let (operand, sides) = (gemm.operands[side], [[rows, k], [k, columns]][side]);
        let in_place = match &nest.node(operand).op {
            Op::Load { buffer, offset, guard } if guard.is_always() => Matrix::at(nest, *buffer, offset, sides),
            _ => None,
        };
        in_place.unwrap_or_else(|| {
            let (matrix, offset) = arrays.add(gemm.dtype, sides, gemm.is_k_major(side) == (side == 1), 1);
            before.push(map(Nest { stores: vec![Store::new(matrix.buffer, offset, operand)], ..(*nest).clone() }));
            matrix
        })
    });

    let splits = ceil_div(k.points(), run);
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
            after = Some(Part::new(Nest { form: Form::Reduce, ..rest }, nest.outer_axes()));
            return matrix;
        }
        for id in (0..nest.nodes.len()).filter(|&id| is_sum(NodeId::new(id))) {
            rest.nodes[id].op = load(offset.clone());
        }
        after = Some(map(rest));
        matrix
    });

    let more = arrays.places;
    let matrices = [left, right, result];
    // A launch has one K, so a shorter last split takes a second one.
    let (whole, rest) = (k.points() / run, k.points() % run);
    let multiplications = [(0..whole, run), (whole..splits, rest)].into_iter().filter(|(splits, _)| !splits.is_empty());
    let multiply =
        |(splits, k)| multiply(gemm.clone(), matrices.clone(), SplitK { splits, run, k }, more.clone(), cube_cores);
    let phase = |part: Part| {
        let strips = part.strips(target, longest, cores).schedule;
        emitter::phase(part.cut(strips), more.clone())
    };
    before.into_iter().map(phase).chain(multiplications.map(multiply)).chain(after.map(phase)).collect()
}

/// Some parts of K, which start `run` apart and are `depth` long. Each has a result of its own.
struct SplitK {
    splits: Range<i64>,
    run: i64,
    k: i64,
}

fn multiply(gemm: GemmView<'_>, matrices: [Matrix; 3], part_of_k: SplitK, more: Vec<Place>, cores: i64) -> Phase<'_> {
    let extents = [0, 1].map(|side| gemm.own[side].points());
    let most = extents.map(|extent| (ceil_div(extent, UNIT) * UNIT).min(SIDE));
    let grid = [
        gemm.batch.points(),
        ceil_div(extents[0], most[0]),
        ceil_div(extents[1], most[1]),
        part_of_k.splits.end - part_of_k.splits.start,
    ];
    let (parts, blocks) = (grid.iter().product(), grid.iter().product::<i64>().min(cores));
    Phase::new(blocks, 1, move |b, places, block| {
        let places = [places, &more].concat();
        b.stride(&block, parts, blocks, |b, part| {
            let (digits, mut batch) = (delinearize(&part, &grid), vec![Expr::from(0); gemm.nest.extents.len()]);
            gemm.batch.place(&digits[0], &mut batch);
            let first = [0, 1].map(|side| digits[1 + side].clone() * most[side]);
            let size = [0, 1].map(|side| {
                let rest = b.index(&(-first[side].clone() + extents[side]));
                b.map_int(ScalarOp::Min, rest, most[side])
            });
            let (split, [row, column]) = (digits[3].clone() + part_of_k.splits.start, first);
            let (start, result_row) = (split.clone() * part_of_k.run, split * (grid[0] * extents[0]) + row.clone());
            let corners = [[row, start.clone()], [start, column.clone()], [result_row, column]];
            let matrices = [0, 1, 2].map(|which| matrices[which].layout(b, &places, &batch, corners[which].clone()));
            let (dtype, k) = (gemm.dtype, part_of_k.k);
            call(b, Call::Multiply(Box::new(strip::Gemm { dtype, matrices, size, most, k })));
        });
    })
}
