//! Narrow layers: matmuls of many rows with small weights, alone or as a chain.
//!
//! A block keeps all the weights in shared memory. Each warpgroup takes 64 rows at a time through every layer, from
//! registers to registers, and meets no other. While one waits for memory or the tensor cores, others run their epilogues.

mod weights;

use std::fmt;

use rustc_hash::FxHashMap;
use weights::{Columns, Weights, as_words};
use xlac_ir::index::Expr;
use xlac_ir::kernel::{AxisSet, BufferId, Link, Matmul, Nest, Op, Store};
use xlac_ir::lir::matrix::{Left, Matrix, Mma, PANEL, WARP_ROWS, WARPGROUP_WARPS};
use xlac_ir::lir::{Builder, Reg, Stmt};
use xlac_ir::scalar::Scalar;
use xlac_ir::{DType, Target};

use super::mma::{QUAD, WARP, WARPGROUP_ROWS, WARPGROUP_THREADS, variables, warpgroup};
use super::traffic::{Stream, Traffic};
use crate::schedule::common::arithmetic::ceil_div;
use crate::schedule::common::cost::{Candidate, WorkEstimate};
use crate::schedule::common::evaluate::{Evaluator, Indexing, Place, Point, lane, loads_under, thread};
use crate::schedule::common::phase::{Context, Phase};
use crate::schedule::common::space::Space;

/// The registers that a thread needs besides those of matrices.
const SPARE_REGISTERS: i64 = 56;
const MAX_WARPGROUPS: i64 = 6;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Layers {
    warpgroups: i64,
    blocks: i64,
}

/// A layer, with its loads of what earlier ones have left in registers.
struct Layer<'a> {
    matmul: Matmul<'a>,
    links: Vec<Link>,
}

/// The `nests` as a chain, and the type that the tensor cores take.
fn chain<'a>(nests: &[&'a Nest], target: &Target) -> Option<(Vec<Layer<'a>>, DType)> {
    let matmuls: Vec<Matmul> = nests.iter().map(|nest| Matmul::of(nest)).collect::<Option<_>>()?;
    let dtype = matmuls[0].layer_type(target)?;
    let layer = |(number, &matmul): (usize, &Matmul<'a>)| {
        let links: Option<Vec<_>> = matmuls[..number].iter().map(|earlier| earlier.links_to_layer(&matmul)).collect();
        (matmul.layer_type(target) == Some(dtype)).then_some(Layer { matmul, links: links?.concat() })
    };
    let fits = matmuls.iter().map(Matmul::weight_bytes).sum::<i64>() <= target.scratch_bytes.into();
    Some((matmuls.iter().enumerate().map(layer).collect::<Option<_>>().filter(|_| fits)?, dtype))
}

impl Layers {
    pub fn candidate(nests: &[&Nest], context: &Context) -> Option<Candidate<Self>> {
        let (target, (layers, dtype)) = (context.target, chain(nests, context.target)?);
        let (cores, tiles) = (i64::from(target.cores), ceil_div(layers[0].matmul.sizes()[0], WARPGROUP_ROWS));
        let registers = |(number, layer): (usize, &Layer)| {
            let [_, columns, k] = layer.matmul.sizes();
            let held = if number + 1 < layers.len() { columns } else { columns.min(PANEL) };
            let residual = if layer.links.iter().any(|link| link.offset == 1) { columns } else { 0 };
            let (nest, dependence) = (layer.matmul.nest, layer.matmul.nest.dependence());
            let mut loads = loads_under(nest, &layer.matmul.factors[..1]);
            loads.retain(|load| dependence[load.index()] & nest.inner_axes() != 0);
            let loaded: i64 = loads.iter().map(|&load| nest.node(load).dtype.bytes()).sum();
            k * loaded.max(dtype.bytes()) / 8 + (held + residual) / 2 + SPARE_REGISTERS
        };
        let most =
            i64::from(target.core_registers) / WARPGROUP_THREADS / layers.iter().enumerate().map(registers).max()?;
        let warpgroups = most.clamp(1, MAX_WARPGROUPS).min(ceil_div(tiles, cores));
        let schedule = Self { warpgroups, blocks: ceil_div(tiles, warpgroups).min(cores) };

        let mut work = WorkEstimate { blocks: schedule.blocks, threads: schedule.threads(), ..WorkEstimate::default() };
        for Layer { matmul: Matmul { nest, .. }, links } in &layers {
            let (traffic, products) = (Traffic::new(nest, context), nest.points(!0));
            let moves = |stream: &&Stream| links.iter().all(|link| stream.load() != Some(link.load));
            let bytes = traffic.streams.iter().filter(moves).map(|stream| stream.total_bytes.min(stream.buffer_bytes));
            work.memory_bytes += bytes.sum::<i64>() as f64;
            work.instructions += (nest.operations() - 2 * products).max(0) as f64;
            work.matrix_flops += (products * dtype.bytes()) as f64;
        }
        Some(Candidate::new(schedule, &work, target))
    }

    /// Whether neighbouring threads of a lone layer would load from far apart, as they do if its rows lie side by side.
    pub fn loads_across(traffic: &Traffic) -> bool {
        Matmul::of(traffic.nest).is_some_and(|matmul| {
            let (loads, last) = (loads_under(traffic.nest, &matmul.factors[..1]), traffic.nest.extents.len() - 1);
            let inputs =
                traffic.streams.iter().filter(|stream| stream.load().is_some_and(|load| loads.contains(&load)));
            inputs.max_by_key(|stream| stream.total_bytes).is_some_and(|input| input.step(last) > 1)
        })
    }

    fn threads(&self) -> i64 {
        self.warpgroups * WARPGROUP_THREADS
    }

    pub fn phase<'a>(self, nests: &[&'a Nest], context: &Context<'a>) -> Phase<'a> {
        let (kernel, line_bytes) = (context.kernel, i64::from(context.target.line_bytes));
        let (layers, dtype) = chain(nests, context.target).expect("the schedule is of these nests");
        let is_linked = |buffer| layers.iter().flat_map(|layer| &layer.links).any(|link| link.buffer == buffer);
        let unwritten: Vec<BufferId> =
            nests.iter().flat_map(|nest| &nest.stores).map(|store| store.buffers[0]).collect();
        let unwritten =
            Vec::from_iter(unwritten.into_iter().filter(|&buffer| kernel.is_local(buffer) && is_linked(buffer)));
        Phase::new(self.blocks, self.threads() as u32, move |b, places, block| {
            let weights: Vec<Weights> = layers.iter().map(|layer| Weights::stage(b, &layer.matmul, places)).collect();
            // The wait orders those stores before what the tensor cores read.
            b.stmt(Stmt::Matrix(Matrix::AwaitCopies(0)));
            b.stmt(Stmt::Barrier);
            let (first, step) = (warpgroup(b) * self.blocks + block, self.warpgroups * self.blocks);
            b.stride(&first, ceil_div(layers[0].matmul.sizes()[0], WARPGROUP_ROWS), step, |b, number| {
                // Hoisted biases and scales would take the registers that the matrices need.
                b.apart(|b| {
                    let own = thread(b);
                    let within =
                        own.floor_div(WARP).modulo(WARPGROUP_WARPS) * WARP_ROWS + own.modulo(WARP).floor_div(QUAD);
                    let rows = [0, WARP_ROWS / 2].map(|down| number.clone() * WARPGROUP_ROWS + within.clone() + down);
                    let (columns, member) = (Columns::of(dtype), own.modulo(QUAD));
                    let mut tile = Tile { places, columns, rows, member, held: FxHashMap::default() };
                    layers.iter().for_each(|layer| tile.prefetch(b, layer, step * WARPGROUP_ROWS, line_bytes));
                    layers.iter().zip(&weights).for_each(|(layer, weights)| tile.run(b, layer, weights, &unwritten));
                });
            });
        })
    }
}

/// A thread's part of 64 rows.
struct Tile<'a> {
    places: &'a [Place],
    columns: Columns,
    rows: [Expr; 2],
    /// Its place among the threads that share those.
    member: Expr,
    /// The results so far: for each run of columns, a vector in each row.
    held: FxHashMap<BufferId, Vec<Reg>>,
}

impl Tile<'_> {
    /// The coordinates of a `row`, at a `place` among the points of some other `axes`.
    fn coords(matmul: &Matmul, row: &Expr, axes: AxisSet, place: &Expr) -> Vec<Expr> {
        let mut coords = vec![0.into(); matmul.nest.extents.len()];
        Space::of(matmul.nest, matmul.rows).place(row, &mut coords);
        Space::of(matmul.nest, axes).place(place, &mut coords);
        coords
    }

    /// The thread's vector of this `number`, along K (0) or the columns (1).
    fn point(&self, Layer { matmul, links }: &Layer, along: usize, number: usize) -> Point {
        let (axes, lanes) = ([matmul.nest.inner_axes(), matmul.columns][along], self.columns.lanes);
        let place = (self.member.clone() + number as i64 / 2 * QUAD) * lanes + lane(lanes as u32);
        let mut point = Point::new(Self::coords(matmul, &self.rows[number % 2], axes, &place), lanes as u32);
        for link in links.iter().filter(|link| link.offset == along) {
            point.set(link.load, self.held[&link.buffer][number]);
        }
        point
    }

    /// Asks the cache for what the layer will load of the rows so far `ahead`.
    fn prefetch(&self, b: &mut Builder, Layer { matmul, links }: &Layer, ahead: i64, line_bytes: i64) {
        let (nest, evaluator) = (matmul.nest, Evaluator::new(matmul.nest, self.places));
        for (id, node) in nest.nodes.iter().enumerate() {
            let Op::Load { buffer, offset, guard } = &node.op else { continue };
            let (axes, line) = (evaluator.dependence[id] & !matmul.rows, line_bytes / node.dtype.bytes());
            let is_whole = evaluator.dependence[id] & matmul.rows == matmul.rows && axes != 0;
            if !is_whole
                || !guard.is_always()
                || offset.has_symbols()
                || links.iter().any(|link| link.buffer == *buffer)
            {
                continue;
            }
            let lines = ceil_div(nest.points(axes), line);
            for first in (0..2 * lines).step_by(QUAD as usize) {
                let number = self.member.clone() + first;
                let row = self.rows[0].clone() + number.modulo(2) * (WARP_ROWS / 2) + ahead;
                let coords = Self::coords(matmul, &row, axes, &(number.floor_div(2) * line));
                let inside = evaluator.inside(b, &Point::new(coords.clone(), 1), matmul.rows | axes);
                b.masked(inside, |b| self.places[buffer.index()].prefetch(b, &offset.at(&coords)));
            }
        }
    }

    fn run(&mut self, b: &mut Builder, layer: &Layer, weights: &Weights, unwritten: &[BufferId]) {
        let Matmul { nest, sum, .. } = layer.matmul;
        let (evaluator, Columns { dtype, lanes }) = (Evaluator::new(nest, self.places), self.columns);
        let (left, width) = (self.operand(b, layer, &evaluator), self.columns.padded(layer.matmul.sizes()[1]));
        let is_written = |store: &&Store| !unwritten.contains(&store.buffers[0]);
        for first in (0..width).step_by(PANEL as usize) {
            let accumulators = variables(b, DType::F32, (width - first).min(PANEL) / 2);
            let product = Mma {
                dtypes: [dtype; 2],
                accumulators: accumulators.clone(),
                accumulate: false,
                left: Left::Pairs(left.clone()),
                right: weights.0.tile(b, &0.into(), first.into()),
                transposed: true,
                k: left.len() as i64 / 4 * WARP_ROWS,
            };
            b.stmt(Stmt::Matrix(Matrix::Multiply(vec![product])));
            b.stmt(Stmt::Matrix(Matrix::AwaitMma(accumulators.clone())));
            let mut points = Vec::new();
            // Of each four accumulators, two are in the first row and two in the second.
            for (run, half) in accumulators.chunks(2 * lanes as usize).flat_map(|run| [(run, 0), (run, 1)]) {
                let own = run.chunks(2).skip(half).step_by(2).flatten();
                let sums: Vec<Reg> = own.map(|&accumulator| b.get(accumulator)).collect();
                let mut point = self.point(layer, 1, (2 * first / (QUAD * lanes)) as usize + points.len());
                point.set_results(sum, &[b.pack(&sums)]);
                points.push(point);
            }
            evaluator.run(b, &mut points, nest.stores.iter().filter(is_written));
            for store in &nest.stores {
                let values = points.iter_mut().map(|point| evaluator.value(b, point, store.values[0]));
                self.held.entry(store.buffers[0]).or_default().extend(values);
            }
        }
    }

    /// The thread's words of the left operand, with zeros past the end of K.
    fn operand(&self, b: &mut Builder, layer: &Layer, evaluator: &Evaluator) -> Vec<Reg> {
        let (Columns { dtype, lanes }, left) = (self.columns, layer.matmul.factors[0]);
        let runs = self.columns.padded(layer.matmul.sizes()[2]) / (QUAD * lanes);
        let mut points: Vec<Point> = (0..2 * runs as usize).map(|number| self.point(layer, 0, number)).collect();
        points.iter_mut().for_each(|point| evaluator.load_ahead(b, point, &[left]));
        let words = |point: &mut Point| {
            let (value, zero) = (evaluator.value(b, point, left), b.constant(Scalar::zero(dtype), 1));
            let inside = evaluator.inside(b, point, evaluator.nest.inner_axes());
            let value = inside.map_or(value, |inside| b.select(inside, value, zero));
            let elements: Vec<Reg> = (0..lanes as u32).map(|lane| b.extract(value, lane)).collect();
            as_words(b, &elements)
        };
        let vectors: Vec<Vec<Reg>> = points.iter_mut().map(words).collect();
        vectors
            .chunks(2)
            .flat_map(|rows| rows[0].iter().zip(&rows[1]).flat_map(|(&upper, &lower)| [upper, lower]))
            .collect()
    }
}

impl fmt::Display for Layers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "narrow layers blocks={} warpgroups={}", self.blocks, self.warpgroups)
    }
}
