//! A contraction as a matmul of two matrices, and the nests that can take its results while they are on the chip.

use super::{AxisSet, BufferId, Form, Nest, NodeId, Op, Span, Store};
use crate::index::Expr;
use crate::lir::matrix::{CHUNK, PANEL};
use crate::scalar::ScalarOp;
use crate::{DType, Target};

/// With up to so many rows, a matmul takes as long as its other operand does to arrive.
pub const FEW_ROWS: i64 = 32;

/// A *narrow layer* has rows enough to give each core so many, and weights of no more elements, rows or columns than this.
const ROWS_PER_CORE: i64 = 64;
const MAX_WEIGHTS: i64 = 128 * 128;
const MAX_WIDTH: i64 = 256;

/// Every block of a matmul repeats its prologue, which must therefore have few elements.
const PROLOGUE_POINTS: i64 = 4096;

/// Whether a matmul of so many rows, columns and K is a narrow layer: one whose weights a block keeps on the chip.
pub fn is_narrow_layer([rows, columns, k]: [i64; 3], target: &Target) -> bool {
    (target.tile_pipelines && rows >= ROWS_PER_CORE * i64::from(target.cores))
        && columns.max(k) <= MAX_WIDTH
        && columns * k <= MAX_WEIGHTS
}

/// A contraction with one sum and no batch. The axes of its rows come before those of its columns.
#[derive(Clone, Copy)]
pub struct Matmul<'a> {
    pub nest: &'a Nest,
    pub sum: NodeId,
    /// Left and right, before any conversion that loses nothing.
    pub factors: [NodeId; 2],
    pub rows: AxisSet,
    pub columns: AxisSet,
}

/// A later nest's load of what a matmul has stored.
#[derive(Clone, Copy)]
pub struct Link {
    pub buffer: BufferId,
    pub load: NodeId,
    /// Which of the offsets that were asked for it has.
    pub offset: usize,
}

impl<'a> Matmul<'a> {
    pub fn of(nest: &'a Nest) -> Option<Self> {
        let mut sums = nest.nodes.iter().enumerate().filter_map(|(id, node)| match &node.op {
            Op::Reduce { inputs, .. } => Some((NodeId::new(id), inputs[0])),
            _ => None,
        });
        let (Form::Contraction { stationary: false, .. }, Some((sum, product)), None) =
            (nest.form, sums.next(), sums.next())
        else {
            return None;
        };
        let (mut factors, dependence) = (nest.narrow_factors(product)?, nest.dependence());
        let own = |factor: NodeId| dependence[factor.index()] & nest.outer_axes();
        factors.sort_by_key(|&factor| own(factor));
        let [rows, columns] = factors.map(own);
        (rows + columns == nest.outer_axes() && rows & columns == 0 && rows & (rows + 1) == 0).then_some(Self {
            nest,
            sum,
            factors,
            rows,
            columns,
        })
    }

    /// How many rows and columns it has, and K.
    pub fn sizes(&self) -> [i64; 3] {
        [self.rows, self.columns, self.nest.inner_axes()].map(|axes| self.nest.points(axes))
    }

    /// The type in which the tensor cores multiply, if it is a [narrow layer](is_narrow_layer).
    pub fn layer_type(&self, target: &Target) -> Option<DType> {
        let [left, right] = self.factors.map(|factor| self.nest.node(factor).dtype);
        let may_round = matches!(self.nest.form, Form::Contraction { exact: false, .. });
        let suits = left == right && (matches!(left, DType::BF16 | DType::F16) || left == DType::F32 && may_round);
        (suits && self.nest.node(self.sum).dtype == DType::F32 && target.multiplies(left))
            .then_some(left)
            .filter(|_| is_narrow_layer(self.sizes(), target))
    }

    /// The shared memory that a layer's weights take, at most.
    pub fn weight_bytes(&self) -> i64 {
        let ([_, columns, k], bytes) = (self.sizes(), self.nest.node(self.factors[1]).dtype.bytes());
        let padded = |count: i64, unit: i64| (count + unit - 1) / unit * unit;
        padded(columns, PANEL / bytes) * padded(k * bytes, 2 * PANEL)
    }

    /// The loads by which a `later` layer reads this one's results: at its row and K (0), or at its row and column (1).
    /// Nothing if it reads them in any other way.
    pub fn links_to_layer(&self, later: &Matmul) -> Option<Vec<Link>> {
        let ([rows, width, _], nest) = (self.sizes(), later.nest);
        let offsets = [nest.inner_axes(), later.columns]
            .map(|axes| (nest.points(axes) == width).then(|| nest.position(later.rows) * width + nest.position(axes)));
        self.links(nest, &offsets).filter(|_| later.sizes()[0] == rows)
    }

    /// The same for a nest that sums each column in one pass, as a bias's gradient or a batch's statistics do.
    pub fn links_to_column_sums(&self, later: &Nest) -> Option<Vec<Link>> {
        let ([rows, columns, _], dependence) = (self.sizes(), later.dependence());
        let mut is_summed = Vec::with_capacity(later.nodes.len());
        for node in &later.nodes {
            let mut waits = false;
            node.op.for_each_operand(&mut |operand| waits |= is_summed[operand.index()]);
            if let Op::Reduce { span, combiner, .. } = &node.op {
                (*span == Span::Row && combiner.identity().is_some() && !waits).then_some(())?;
                waits = true;
            }
            is_summed.push(waits);
        }
        let suits = |store: &Store| match Nest::axes_in(&store.offset, &dependence) {
            _ if *store != Store::new(store.buffers[0], store.offset.clone(), store.values[0]) => false,
            axes if axes == later.outer_axes() | later.inner_axes() => !is_summed[store.values[0].index()],
            axes => axes == later.outer_axes(),
        };
        let [across, down] = [later.outer_axes(), later.inner_axes()];
        let has_shape = later.form == Form::Reduce && [down, across].map(|axes| later.points(axes)) == [rows, columns];
        (has_shape && rows > 1 && later.stores.iter().all(suits))
            .then(|| self.links(later, &[Some(later.position(down) * columns + later.position(across))]))?
    }

    fn links(&self, later: &Nest, offsets: &[Option<Expr>]) -> Option<Vec<Link>> {
        let (mut links, row_major) = (Vec::new(), self.nest.position(self.nest.outer_axes()));
        for (id, node) in later.nodes.iter().enumerate() {
            let Op::Load { buffer, offset, guard } = &node.op else { continue };
            for store in self.nest.stores.iter().filter(|store| store.buffers.contains(buffer)) {
                let is_plain = *store == Store::new(*buffer, row_major.clone(), store.values[0]) && guard.is_always();
                let offset = offsets.iter().position(|wanted| wanted.as_ref() == Some(offset)).filter(|_| is_plain)?;
                links.push(Link { buffer: *buffer, load: NodeId::new(id), offset });
            }
        }
        Some(links)
    }
}

impl Nest {
    /// Whether it reduces a few short rows, and has a store of 16-bit floats for each, as a norm does in decoding. The blocks of a
    /// thin matmul can then each run it, and keep its results to themselves.
    pub fn can_be_prologue(&self) -> bool {
        let (position, length) = (self.position(self.inner_axes()), self.points(self.inner_axes()));
        let is_row = |(row, store): (i64, &Store)| {
            *store == Store::new(self.stores[0].buffers[0], position.clone() + row * length, store.values[0])
                && matches!(self.node(store.values[0]).dtype, DType::BF16 | DType::F16)
        };
        let is_simple = |op: &Op| !matches!(op, Op::Reduce { span: Span::Column, .. } | Op::Loop(_));
        (self.form == Form::Reduce && self.outer == 0 && self.nodes.iter().all(|node| is_simple(&node.op)))
            && self.extents.last().is_some_and(|extent| extent % CHUNK == 0)
            && (1..=(PROLOGUE_POINTS / length).min(CHUNK)).contains(&(self.stores.len() as i64))
            && (0..).zip(&self.stores).all(is_row)
    }

    /// The two nodes of which `product` is the product, before any conversion that loses nothing.
    pub fn narrow_factors(&self, product: NodeId) -> Option<[NodeId; 2]> {
        let Op::Map(ScalarOp::Mul, wide) = &self.node(product).op else { return None };
        Some([wide[0], wide[1]].map(|wide| match &self.node(wide).op {
            Op::Map(ScalarOp::Convert, narrow) if self.node(narrow[0]).dtype.bits() <= 16 => narrow[0],
            _ => wide,
        }))
    }

    /// The row-major number of a point among those of some `axes`.
    pub fn position(&self, axes: AxisSet) -> Expr {
        let members = (0..).zip(&self.extents).filter(|(axis, _)| axes >> axis & 1 == 1);
        members.fold(0.into(), |number: Expr, (axis, &extent)| number * extent + Expr::axis(axis, extent))
    }
}
