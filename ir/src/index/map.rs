//! Maps from the coordinates of one tensor to those of another.

use std::fmt;

use super::{Expr, Guard, Variable};
use crate::{commas, row_major_strides};

pub type Coords = Vec<Expr>;

/// Axis `i` for each dimension `i`.
pub fn axes_of(dims: &[i64]) -> Coords {
    (0..).zip(dims).map(|(id, &extent)| Expr::axis(id, extent)).collect()
}

/// Whether composing should stop. Each reshape after a transpose can double an index, so a chain grows exponentially.
pub fn is_oversized<'a>(exprs: impl IntoIterator<Item = &'a Expr>) -> bool {
    const MAX_ATOMS: usize = 128;
    exprs.into_iter().map(Expr::size).sum::<usize>() > MAX_ATOMS
}

/// The row-major position of `coords`.
pub fn linearize(coords: &[Expr], dims: &[i64]) -> Expr {
    Expr::weighted_sum(coords.iter().cloned().zip(row_major_strides(dims)))
}

/// The coordinates of a row-major position. The first is not wrapped, so a position out of range stays so.
pub fn delinearize(position: &Expr, dims: &[i64]) -> Coords {
    let outermost = dims.iter().position(|&extent| extent != 1);
    let coordinate = |(dim, stride): (usize, i64)| match position.floor_div(stride) {
        whole if Some(dim) == outermost => whole,
        digit => digit.modulo(dims[dim].max(1)),
    };
    row_major_strides(dims).into_iter().enumerate().map(coordinate).collect()
}

/// For each point of a domain, where `guard` holds: the `coords` of an element in another tensor.
///
/// Axis `i` is dimension `i` of the domain. Symbol `k` is the element of index operand `k` at the same point.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct IndexMap {
    pub coords: Coords,
    pub guard: Guard,
}

impl IndexMap {
    pub fn new(coords: Coords) -> Self {
        Self { coords, guard: Guard::default() }
    }

    pub fn identity(dims: &[i64]) -> Self {
        Self::new(axes_of(dims))
    }

    pub fn reshape(source: &[i64], result: &[i64]) -> Self {
        Self::new(delinearize(&linearize(&axes_of(result), result), source))
    }

    /// This map as seen from another domain, whose point `coords` names in this one's.
    pub fn at(&self, coords: &[Expr]) -> Self {
        self.map(|expr| expr.at(coords))
    }

    pub fn substitute(&self, replace: &mut dyn FnMut(Variable) -> Option<Expr>) -> Self {
        self.map(|expr| expr.substitute(replace))
    }

    fn map(&self, mut rewrite: impl FnMut(&Expr) -> Expr) -> Self {
        Self { coords: self.coords.iter().map(&mut rewrite).collect(), guard: self.guard.map(rewrite) }
    }

    pub fn exprs(&self) -> impl Iterator<Item = &Expr> {
        self.coords.iter().chain(self.guard.constraints())
    }

    pub fn uses_axis(&self, axis: u32) -> bool {
        self.exprs().any(|expr| expr.uses_axis(axis))
    }

    pub fn has_symbols(&self) -> bool {
        self.exprs().any(Expr::has_symbols)
    }
}

impl fmt::Display for IndexMap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{}]", commas(&self.coords))?;
        if self.guard.is_always() { Ok(()) } else { write!(f, " if {}", self.guard) }
    }
}
