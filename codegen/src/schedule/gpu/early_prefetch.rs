//! A product of a vector and a large matrix asks the cache for its matrix while the launch before it still runs. In
//! decoding that launch is usually small, and leaves memory idle. A prefetch is safe even if it writes the matrix.

use xlac_ir::index::{Expr, Guard};
use xlac_ir::kernel::{BufferId, Form, Nest, NodeId};
use xlac_ir::lir::Builder;
use xlac_ir::lir::pipeline::Pipeline;

use super::queue::emit;
use crate::schedule::common::evaluate::{Indexing, Place, reductions, thread};
use crate::schedule::common::phase::{Context, Phase};

const MIN_BYTES: i64 = 1 << 20;

/// What one prefetch brings.
const FETCHED_BYTES: i64 = 64;

/// `phase` is the first of the kernel.
pub fn before<'a>(phase: Phase<'a>, context: &Context) -> Phase<'a> {
    let Context { kernel, target, .. } = *context;
    let bytes = |buffer: BufferId| kernel.buffer(buffer).elements * kernel.buffer(buffer).dtype.bytes();
    let matrices = kernel.nests().into_iter().flat_map(|nest| matrices(nest, context));
    let matrices: Vec<BufferId> = matrices.filter(|&buffer| bytes(buffer) >= MIN_BYTES).collect();
    if matrices.is_empty() || !target.tile_pipelines || !target.dependent_launch || phase.cooperative {
        return phase;
    }
    let total: i64 = matrices.iter().map(|&buffer| bytes(buffer)).sum();
    let share = (f64::from(target.cache_bytes) / total as f64).min(1.0);
    let (rest, threads, early_blocks) = (phase.body, i64::from(phase.threads), phase.blocks.min(target.cores.into()));
    let body = move |b: &mut Builder, places: &[Place], block: Expr| {
        let (own, is_early) = (block.clone() * threads + thread(b), b.holds(&Guard::within(&block, early_blocks)));
        b.masked(is_early, |b| {
            for place in matrices.iter().map(|buffer| places[buffer.index()]) {
                let step = FETCHED_BYTES / place.dtype.bytes();
                let count = (share * place.elements as f64) as i64 / step;
                b.stride(&own, count, early_blocks * threads, |b, number| place.prefetch(b, &(number * step)));
            }
        });
        b.program.dependent_launch = true;
        emit(b, Pipeline::AwaitEarlierLaunches);
        rest(b, places, block);
    };
    Phase { body: Box::new(body), ..phase }
}

/// The matrices, if the nest only multiplies such by vectors.
fn matrices(nest: &Nest, context: &Context) -> Vec<BufferId> {
    let (dependence, all) = (nest.dependence(), nest.outer_axes() | nest.inner_axes());
    let has_vector = |factors: &[NodeId]| factors.iter().any(|factor| dependence[factor.index()] != all);
    let is_product =
        nest.form == Form::Reduce && reductions(nest).iter().all(|sum| sum.factors(nest).is_some_and(has_vector));
    let is_matrix = |&buffer: &BufferId| {
        let buffer = context.kernel.buffer(buffer);
        is_product && !buffer.written && buffer.elements == nest.points(!0)
    };
    let mut matrices: Vec<BufferId> = nest.loads().map(|load| load.0).filter(is_matrix).collect();
    matrices.dedup();
    matrices
}
