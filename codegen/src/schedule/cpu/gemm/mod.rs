//! GEMMs, and convolutions as implicit GEMMs.
//!
//! One operand runs along the lanes: a block packs a *panel set* of it into its scratch memory. That is a cache block
//! of several panels, each a few vectors wide. The other is read an element at a time. A tile of accumulators stays in
//! registers while a panel streams past, and the rest of the nest is evaluated as soon as the tile's rows have met the
//! whole panel set.

mod axes;
mod blocking;
mod pack;
mod shape;
mod tile;
mod unit;

use xlac_ir::index::{Expr, Guard, linearize};
use xlac_ir::kernel::{BufferId, Form, Nest, NestBuilder, Op, Store};

use self::blocking::Rows;
pub use self::shape::Gemm;
use super::block::{timed, with_place};
use super::map;
use crate::schedule::common::evaluate::Place;
use crate::schedule::common::phase::{Context, Phase};

pub fn phases<'a>(gemm: &'a Gemm, nest: &Nest, context: &mut Context<'a>) -> Vec<Phase<'a>> {
    let mut nest = nest.clone();
    if gemm.blocking.rows != Rows::Stored {
        return multiply(nest, gemm, context);
    }
    let copy = store_lhs(&mut nest, gemm, BufferId::new(context.places.len()));
    let place = context.reserve(nest.node(gemm.lhs).dtype, copy.points(!0));
    let phases = [map::helper(copy, context.target)].into_iter().chain(multiply(nest, gemm, context));
    phases.map(|phase| with_place(phase, place)).collect()
}

/// With split-K, the blocks leave their accumulators in the workspace, and a second phase adds those up.
fn multiply<'a>(nest: Nest, gemm: &'a Gemm, context: &mut Context<'a>) -> Vec<Phase<'a>> {
    let (results, splits) = (gemm.blocks().iter().product::<i64>(), gemm.splits());
    let reserve = |_| context.reserve(gemm.dtype, results * splits * gemm.accumulators());
    let partials: Vec<Place> = (0..gemm.cascade().levels()).filter(|_| splits > 1).map(reserve).collect();
    let merge = (splits > 1).then(|| {
        let (nest, partials) = (nest.clone(), partials.clone());
        let serial_ns = results * splits * gemm.accumulators() / i64::from(gemm.lanes);
        timed(results, serial_ns, move |b, places, block| tile::merge(b, &nest, gemm, (places, &partials), &block))
    });
    let main = timed(results * splits, gemm.blocking.serial_ns, move |b, places, block| {
        tile::multiply(b, &nest, gemm, (places, &partials), &block);
    });
    [main].into_iter().chain(merge).collect()
}

/// Gives a map that writes the left operand to `buffer`, and makes `nest` read it from there.
fn store_lhs(nest: &mut Nest, gemm: &Gemm, buffer: BufferId) -> Nest {
    let axes = [&gemm.batch.list[..], &gemm.rows.list, &gemm.k.list].concat();
    let extents: Vec<i64> = axes.iter().map(|&axis| nest.extents[axis]).collect();
    let coords: Vec<Expr> = axes.iter().map(|&axis| Expr::axis(axis as u32, nest.extents[axis])).collect();
    let offset = linearize(&coords, &extents);

    let mut renamed = vec![Expr::from(0); nest.extents.len()];
    (0..).zip(&axes).for_each(|(id, &axis)| renamed[axis] = Expr::axis(id, nest.extents[axis]));
    let source = Nest { stores: vec![Store::new(buffer, offset.clone(), gemm.lhs)], ..nest.clone() };
    let mut builder = NestBuilder::default();
    let stores = builder.splice(&source, &renamed, &mut |buffer| buffer);

    nest.nodes[gemm.lhs.index()].op = Op::Load { buffer, offset, guard: Guard::default() };
    Nest { outer: extents.len(), extents, form: Form::Map, nodes: builder.finish(), stores }
}
