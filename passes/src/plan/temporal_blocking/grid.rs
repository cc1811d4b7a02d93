//! Splits arrays into an interior, in which no boundary condition is left, and the edges across each axis.

use xlac_ir::index::{Expr, linearize};
use xlac_ir::kernel::{BufferId, Nest};

use super::history::History;
use crate::plan::SlotId;

const WIDEST_EDGE: i64 = 16;

/// The arrays of one size that a loop changes.
pub struct Grid<'a> {
    pub history: &'a History<'a>,
    /// Each slot, and the buffer for its last value.
    pub results: &'a [(SlotId, BufferId)],
    pub shape: Vec<i64>,
}

impl Grid<'_> {
    /// The nests of the edges, and that of the interior, whose rows start at a multiple of `lanes`.
    pub fn nests(&self, lanes: i64) -> Option<(Vec<Nest>, Nest)> {
        let mut margins: Vec<i64> = self.shape.iter().map(|extent| WIDEST_EDGE.min(extent / 4)).collect();
        let size = |margins: &[i64]| self.part(margins, None).map(|interior| interior.nodes.len());
        let plainest = size(&margins)?;
        for axis in 0..margins.len() {
            let (widest, unit) = (margins[axis], if axis + 1 == margins.len() { lanes } else { 1 });
            margins[axis] = 0;
            while margins[axis] < widest && size(&margins).is_none_or(|size| size > plainest) {
                margins[axis] = widest.min(margins[axis] + unit);
            }
        }
        let edges = (0..margins.len()).filter(|&axis| margins[axis] > 0).map(|axis| self.part(&margins, Some(axis)));
        edges.collect::<Option<_>>().zip(self.part(&margins, None))
    }

    /// The interior, or both edges `across` an axis without the corners that belong to earlier axes.
    fn part(&self, margins: &[i64], across: Option<usize>) -> Option<Nest> {
        let mut extents = Vec::new();
        let mut new_axis = |extent: i64| {
            let axis = Expr::axis(extents.len() as u32, extent);
            extents.extend((extent > 1).then_some(extent));
            axis
        };
        let coordinate = |(axis, (&extent, &margin)): (usize, (&i64, &i64))| match across {
            Some(across) if axis == across => new_axis(2) * (extent - margin) + new_axis(margin),
            Some(across) if axis > across => new_axis(extent),
            _ => new_axis(extent - 2 * margin) + margin,
        };
        let coords: Vec<Expr> = self.shape.iter().zip(margins).enumerate().map(coordinate).collect();
        self.history.nest(extents, &linearize(&coords, &self.shape), self.results)
    }
}
