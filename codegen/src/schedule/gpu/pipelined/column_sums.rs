//! Sums of the result's columns. A persistent block keeps to the same columns, so each warp of its epilogue holds their
//! subtotals in registers, and writes them once.

use xlac_ir::index::{Expr, Guard};
use xlac_ir::kernel::{Store, Write};
use xlac_ir::lir::{Builder, Reg, Shuffle, Var};
use xlac_ir::scalar::{Scalar, ScalarOp};

use super::Block;
use crate::schedule::common::arithmetic::Arithmetic;
use crate::schedule::common::evaluate::{Indexing, Point};
use crate::schedule::gpu::mma::WARP;

struct Sum<'a> {
    store: &'a Store,
    op: ScalarOp,
    identity: Scalar,
    /// The thread's columns of each chunk that has other columns, those of the next chunk first.
    subtotals: Vec<Vec<Var>>,
}

pub struct ColumnSums<'a> {
    block: &'a Block<'a>,
    /// Among those of the epilogue.
    thread: Expr,
    sums: Vec<Sum<'a>>,
}

impl<'a> ColumnSums<'a> {
    pub fn new(b: &mut Builder, block: &'a Block<'a>, thread: Expr) -> Self {
        let (tiled, mut all) = (block.tiled, Self { block, thread, sums: Vec::new() });
        for &store in &tiled.gemm.column_sums {
            let Write::Combine { combiner, .. } = &store.write else { unreachable!("it combines") };
            let (op, identity) = combiner.as_binary().zip(combiner.identity()).expect("it is one operation");
            let (start, own) = (b.constant(identity, 1), (tiled.lanes() >> all.distances().count()).max(1));
            let chunks = if tiled.gemm.stores_along == 1 { tiled.chunks() } else { 1 };
            let subtotals = (0..chunks).map(|_| (0..own).map(|_| b.var(start)).collect()).collect();
            all.sums.push(Sum { store, op, identity, subtotals });
        }
        all
    }

    /// How many vectors lie across a chunk.
    fn across(&self) -> i64 {
        let tiled = self.block.tiled;
        tiled.chunk()[tiled.gemm.stores_along] / tiled.lanes()
    }

    /// Between the threads of a warp that have the same columns.
    fn distances(&self) -> impl Iterator<Item = i64> + use<> {
        (self.across().ilog2()..WARP.ilog2()).map(|power| 1 << power)
    }

    /// Takes in the points of a chunk, which `visit` shows to the function that it is given.
    pub fn add_chunk(&self, b: &mut Builder, visit: impl FnOnce(&mut Builder, &dyn Fn(&mut Builder, &mut Point))) {
        let Block { tiled, walk, .. } = self.block;
        let (lanes, rows) = (tiled.lanes() as u32, tiled.gemm.sides[1 - tiled.gemm.stores_along].free.axes());
        let start = |sum: &Sum| {
            let identity = b.constant(sum.identity, lanes);
            b.var(identity)
        };
        let vectors: Vec<Var> = self.sums.iter().map(start).collect();
        visit(b, &|b, point| {
            for (sum, &vector) in self.sums.iter().zip(&vectors) {
                let (old, term) = (b.get(vector), walk.evaluator.value(b, point, sum.store.values[0]));
                let new = b.map(sum.op, &[old, term]);
                let new = walk.evaluator.inside(b, point, rows).map_or(new, |inside| b.select(inside, new, old));
                b.set(vector, new);
            }
        });
        for (sum, &vector) in self.sums.iter().zip(&vectors) {
            let vector = b.get(vector);
            let columns = (0..lanes).map(|lane| b.extract(vector, lane)).collect();
            let added = self.across_warp(b, sum.op, columns);
            let mut values: Vec<Reg> = sum.subtotals.iter().flatten().map(|&var| b.get(var)).collect();
            values.iter_mut().zip(&added).for_each(|(value, &added)| *value = b.map(sum.op, &[*value, added]));
            values.rotate_left(added.len());
            sum.subtotals.iter().flatten().zip(values).for_each(|(&var, value)| b.set(var, value));
        }
    }

    /// Adds up the rows of a warp. Of two threads that exchange `columns`, each keeps half while there are several.
    fn across_warp(&self, b: &mut Builder, op: ScalarOp, columns: Vec<Reg>) -> Vec<Reg> {
        self.distances().fold(columns, |columns, distance| {
            let (low, high) =
                if columns.len() > 1 { columns.split_at(columns.len() / 2) } else { (&columns[..], &columns[..]) };
            let bit = b.index(&self.thread.floor_div(distance).modulo(2));
            let is_low = b.equal(bit, 0);
            let (kept, given) = (b.select_all(is_low, low, high), b.select_all(is_low, high, low));
            let exchange = |(kept, given)| {
                let taken = b.shuffled(Shuffle::Xor, given, distance);
                b.map(op, &[kept, taken])
            };
            kept.into_iter().zip(given).map(exchange).collect()
        })
    }

    /// Writes the warp's row of each sum's subtotals.
    pub fn store(&self, b: &mut Builder) {
        let Block { tiled, walk, .. } = self.block;
        for sum in &self.sums {
            let (fast, (first, number)) = (tiled.gemm.stores_along, walk.place_among_columns());
            let (columns, mut width, mut is_first) =
                (tiled.gemm.sides[fast].free.points(), tiled.lanes(), Guard::default());
            let mut first = first + self.thread.modulo(self.across()) * width;
            for bit in self.distances().map(|distance| self.thread.floor_div(distance).modulo(2)) {
                match width {
                    1 => is_first = is_first.and(&Guard::within(&bit, 1)),
                    _ => (first, width) = (first + bit * (width / 2), width / 2),
                }
            }
            let row = number * tiled.epilogue_warps() + self.thread.floor_div(WARP);
            let place = walk.evaluator.places[sum.store.buffers[0].index()];
            for (chunk, subtotals) in (0..).zip(&sum.subtotals) {
                for (lane, &subtotal) in (0..).zip(subtotals) {
                    let column = first.clone() + (chunk * tiled.chunk()[fast] + lane);
                    let (exists, value) = (b.holds(&Guard::within(&column, columns).and(&is_first)), b.get(subtotal));
                    place.store(b, &(row.clone() * columns + column), exists, value, 1);
                }
            }
        }
    }
}
