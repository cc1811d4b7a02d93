//! Recognises the loads that the copy engine can do: those of a matrix with contiguous rows.

use xlac_ir::DType;
use xlac_ir::index::{Atom, Expr, Guard, axes_of};
use xlac_ir::kernel::{AxisSet, BufferId, Nest, NodeId, Op};
use xlac_ir::lir::matrix::PANEL;

use super::layout::{CHUNK_BYTES, Layout};
use crate::schedule::common::space::Space;
use crate::schedule::gpu::traffic::Stream;

/// The copy engine's strides are below this.
const MAX_STRIDE_BYTES: i64 = 1 << 40;

/// A load under an operand, as one of a stack of matrices. Pairs are for the operand's own axes, and for K.
#[derive(Clone)]
pub struct Window {
    pub load: NodeId,
    pub buffer: BufferId,
    pub dtype: DType,
    /// Whether its rows run along K.
    pub k_major: bool,
    /// How many neighbouring points read one element, as packed weights and their scales have it.
    pub shares: [i64; 2],
    pub extents: [i64; 2],
    /// Where the load's guard ends an axis early, at a length that depends on the batch.
    pub lengths: [Option<Expr>; 2],
    /// Whether the guard has other conditions. Tiles are copied whole, so their readers must apply those.
    pub is_guarded: bool,
    /// Matrix `number` starts at `start + number * stride`, and its rows are `pitch` apart.
    pub start: i64,
    pub number: Expr,
    pub stride: i64,
    pub pitch: i64,
}

impl Window {
    pub fn of(nest: &Nest, stream: &Stream, spaces: [&Space; 2], batch: AxisSet) -> Option<Self> {
        let load = stream.load()?;
        let (Op::Load { buffer, offset, guard }, dtype) = (&nest.node(load).op, nest.node(load).dtype) else {
            return None;
        };
        // Each space gets an axis that counts through it.
        let (mut coords, ids) = (axes_of(&nest.extents), [0, 1].map(|along| (nest.extents.len() + along) as u32));
        let positions = [0, 1].map(|along| Expr::axis(ids[along], spaces[along].points()));
        spaces.iter().zip(&positions).for_each(|(space, position)| space.place(position, &mut coords));
        let dependence = nest.dependence();
        let is_of_batch = |expr: &Expr| Nest::axes_in(expr, &dependence) & !batch == 0;

        let (mut base, mut steps) = (offset.at(&coords), [(1, spaces[1].points()); 2]);
        for (position, step) in positions.iter().zip(&mut steps) {
            let Some(id) = position.as_axis() else { continue };
            let (atom, stride) = base.terms().iter().find(|term| term.0.uses_axis(id))?;
            let share = if let Atom::Div(_, share) = atom { *share } else { 1 };
            *step = (share, *stride);
            base = base - position.floor_div(share) * step.1;
        }
        let k_major = steps[1].1 == 1;
        let [(share, unit), (_, pitch)] = Self::by_speed(k_major, steps);
        let (start, moving) = (base.constant_term(), base.clone() - base.constant_term());
        let stride = if moving.divisor() == 0 { pitch } else { moving.divisor() };
        let is_aligned = |elements: i64| {
            elements * dtype.bytes() % CHUNK_BYTES == 0 && (0..MAX_STRIDE_BYTES).contains(&(elements * dtype.bytes()))
        };
        let suits = is_of_batch(&base)
            && unit == 1
            && pitch > 0
            && [start, stride, pitch].into_iter().all(is_aligned)
            && steps.iter().all(|&(share, _)| (share as u64).is_power_of_two())
            && PANEL / share * dtype.bytes() >= CHUNK_BYTES
            && dtype.bytes() <= 4
            && dtype != DType::Bool
            && moving.bounds().0 >= 0;
        let number = suits.then(|| moving.floor_div(stride)).filter(Expr::fits_32_bits)?;

        // Tiles are aligned to the end of a shortened axis, and only the slower one can start anywhere.
        let (mut lengths, slow) = ([None, None], usize::from(!k_major));
        let (of_data, fixed): (Vec<_>, Vec<_>) =
            guard.constraints().iter().partition(|constraint| constraint.has_symbols());
        let is_guarded = !fixed.is_empty();
        for constraint in of_data {
            let length = constraint.at(&coords) + positions[slow].clone() + 1;
            (is_of_batch(&length) && lengths[slow].replace(length).is_none()).then_some(())?;
        }
        let (shares, extents) =
            (steps.map(|step| step.0), [0, 1].map(|at| (spaces[at].points() - 1) / steps[at].0 + 1));
        let fits = extents.iter().all(|&extent| extent <= i64::from(i32::MAX / 2))
            && (!is_guarded || Guard::within(offset, stream.buffer_bytes / stream.bytes).is_always());
        fits.then_some(Self {
            load,
            buffer: *buffer,
            dtype,
            k_major,
            shares,
            extents,
            lengths,
            is_guarded,
            start,
            number,
            stride,
            pitch,
        })
    }

    /// All loads of the window's elements, and their guards.
    pub fn loads<'n>(&self, nest: &'n Nest) -> Vec<(NodeId, &'n Guard)> {
        let own = nest.node(self.load).op.exprs()[0];
        let same = nest.nodes.iter().enumerate().filter_map(|(id, node)| match &node.op {
            Op::Load { buffer, offset, guard } if (*buffer, offset) == (self.buffer, own) => {
                Some((NodeId::new(id), guard))
            }
            _ => None,
        });
        same.filter(|(_, guard)| !guard.constraints().iter().any(Expr::has_symbols)).collect()
    }

    fn by_speed<T>(k_major: bool, [own, k]: [T; 2]) -> [T; 2] {
        if k_major { [k, own] } else { [own, k] }
    }

    /// The column and the row that a point reads.
    pub fn element(&self, point: [&Expr; 2]) -> [Expr; 2] {
        Self::by_speed(self.k_major, [0, 1].map(|along| point[along].floor_div(self.shares[along])))
    }

    /// The columns and rows of each matrix.
    pub fn size(&self) -> [i64; 2] {
        Self::by_speed(self.k_major, self.extents)
    }

    /// What a tile of so many points reads.
    pub fn layout(&self, points: [i64; 2]) -> Layout {
        let [columns, rows] = Self::by_speed(self.k_major, [0, 1].map(|at| (points[at] / self.shares[at]).max(1)));
        Layout { dtype: self.dtype, rows, columns }
    }
}
