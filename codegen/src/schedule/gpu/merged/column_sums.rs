//! A matmul and a nest that sums its columns, as two other nests. The matmul's epilogue takes over all the work at each
//! point and leaves rows of subtotals, and a small reduction adds those up.

use xlac_ir::Target;
use xlac_ir::index::{Expr, Guard, axes_of, delinearize};
use xlac_ir::kernel::{Buffer, BufferId, Kernel, Matmul, Nest, NestBuilder, NodeId, Op, Step, Store, Write};
use xlac_ir::lir::Module;

use crate::schedule::common::evaluate::reductions;
use crate::schedule::common::phase::Context;
use crate::schedule::gpu::budget::Budget;
use crate::schedule::gpu::nest;
use crate::schedule::gpu::pipelined::{self, Tiling};
use crate::schedule::gpu::traffic::Traffic;

/// The kernel with just the first of those. It combines each sum's terms into one more local, of one row.
pub fn fused(kernel: &Kernel) -> Option<Kernel> {
    let [Step::Nest(first), Step::Nest(later)] = &kernel.steps[..] else { return None };
    let matmul = Matmul::of(first)?;
    let links = matmul.links_to_column_sums(later)?;
    let mut builder = NestBuilder::default();
    let mut stores = builder.splice(first, &axes_of(&first.extents), &mut |buffer| buffer);
    for store in stores.iter().filter(|store| links.iter().any(|link| link.buffer == store.buffers[0])) {
        builder.forward(store.buffers[0], store.values[0]);
    }
    stores.retain(|store| !kernel.is_local(store.buffers[0]));

    let (mut locals, mut terms) = (kernel.locals.clone(), later.clone());
    terms.stores.retain(|store| is_at_each_point(later, store));
    for sum in reductions(later) {
        let buffer = BufferId::new(kernel.buffers.len() + locals.len());
        let write = Write::Combine { combiner: sum.combiner.clone().into(), unique: false };
        terms.stores.push(Store { write, ..Store::new(buffer, later.position(later.outer_axes()), sum.inputs[0]) });
        locals.push(Buffer { dtype: later.node(sum.node).dtype, elements: matmul.sizes()[1], written: true });
    }
    let (across, down) = later.extents.split_at(later.outer);
    let axes = [delinearize(&first.position(matmul.columns), across), delinearize(&first.position(matmul.rows), down)];
    stores.extend(builder.splice(&terms, &axes.concat(), &mut |buffer| buffer));
    let nest = Nest { nodes: builder.finish(), stores, ..first.clone() };
    Some(Kernel { locals, steps: vec![Step::Nest(nest)], ..kernel.clone() })
}

fn is_at_each_point(nest: &Nest, store: &Store) -> bool {
    Nest::axes_in(&store.offset, &nest.dependence()) & nest.inner_axes() != 0
}

/// What is left of the `later` nest: its sums, of so many `rows` of subtotals in the buffers from `first` on, and their uses.
fn totals(later: &Nest, first: usize, rows: i64) -> Nest {
    let (extents, sums) = ([&later.extents[..later.outer], &[rows]].concat(), reductions(later));
    let subtotal =
        Expr::axis(later.outer as u32, rows) * later.points(later.outer_axes()) + later.position(later.outer_axes());
    let mut axes = axes_of(&later.extents);
    axes[later.outer..].fill(0.into());
    let (mut builder, mut rest) = (NestBuilder::default(), later.clone());
    rest.stores.retain(|store| !is_at_each_point(later, store));
    let mut replace = |builder: &mut NestBuilder, id: NodeId, copies: &[NodeId]| {
        let (number, sum) = sums.iter().enumerate().find(|(_, sum)| sum.node == id)?;
        let (buffer, dtype) = (BufferId::new(first + number), later.node(id).dtype);
        let inputs = vec![builder.push(Op::Load { buffer, offset: subtotal.clone(), guard: Guard::default() }, dtype)];
        let (combiner, inits) = (sum.combiner.clone().into(), vec![copies[sum.inits[0].index()]]);
        Some(builder.push(Op::Reduce { span: sum.span, combiner, inputs, inits }, dtype))
    };
    let stores = builder.splice_with(&rest, &axes, &mut |buffer| buffer, &mut replace);
    let nest = Nest { extents, nodes: builder.finish(), stores, ..rest };
    // Copying it again drops what the old terms were computed from.
    let mut builder = NestBuilder::default();
    let stores = builder.splice(&nest, &axes_of(&nest.extents), &mut |buffer| buffer);
    Nest { nodes: builder.finish(), stores, ..nest }
}

pub fn lower(kernel: &Kernel, tiling: Tiling, target: &Target) -> Module {
    let mut fused = fused(kernel).expect("the schedule is of this kernel");
    let rows = pipelined::subtotals(&Traffic::new(fused.nests()[0], &Context::new(&fused, target)), tiling);
    fused.locals[kernel.locals.len()..].iter_mut().for_each(|subtotals| subtotals.elements *= rows);
    fused.steps.push(Step::Nest(totals(kernel.nests()[1], kernel.buffers.len() + kernel.locals.len(), rows)));
    let (mut context, nests) = (Context::new(&fused, target), fused.nests());
    let last = nest::best(nests[1], &context, Budget::whole(target));
    let mut phases = vec![pipelined::phase(&Traffic::new(nests[0], &context), None, tiling)];
    phases.extend(last.schedule.phases(nests[1], &mut context));
    context.launch(&phases)
}
