//! Makes one nest of a loop whose state fits in registers. One row runs the whole loop, or many run it independently.
//!
//! The analysis is the lowering itself. With a guess at which dimensions are the rows, each element of the next state is
//! lowered; the guess holds if every read of the state then lands in the reader's own row.

use xlac_ir::graph::{Graph, Loop, Node, Op};
use xlac_ir::kernel::{Form, Nest};

use super::lower::loops::{MOST_REGISTERS, layouts};
use super::lower::{Lowered, Lowerer, precision};
use super::{Region, Task, Work, Writes};
use crate::analysis::stacking::stacked_outputs;
use crate::analysis::storage::storage;
use crate::remarks::{NotInRegisters, Remark};

/// The most elements that lowering evaluates before it gives up.
const BUDGET: usize = 12_000;

/// The most nodes in an unrolled loop.
const LARGEST_BODY: usize = 4000;

pub fn form(Region { graph, tasks, .. }: &mut Region, remarks: &mut Vec<Remark>) {
    for task in tasks {
        if let Work::Loop { node, .. } = task.work
            && let node @ Node { op: Op::While(inner), .. } = graph.node(node)
        {
            match lower(graph, node, inner) {
                Ok(nest) => *task = nest,
                Err(reason) => remarks.push(Remark::new(node.origin, reason)),
            }
        }
    }
}

/// The whole loop as one nest, trying the most rows first.
fn lower(graph: &Graph, node: &Node, inner: &Loop) -> Lowered<Task> {
    if node.op.has_effects() {
        return Err(NotInRegisters::SideEffects);
    }
    let stacked = stacked_outputs(inner);
    let state = node.results.iter().zip(&stacked).filter(|(_, stacked)| !**stacked).map(|(&value, _)| graph.ty(value));
    // A loop that only counts has its rows in what it writes.
    let written = inner.body.results.iter().zip(&stacked).filter(|(_, stacked)| **stacked);
    let slices = written.map(|(&result, _)| inner.body.ty(inner.body.definition(result).operands[1]));
    let largest = state.chain(slices).max_by_key(|ty| ty.elements()).ok_or(NotInRegisters::NoState)?;
    let mut counts: Vec<i64> = layouts(&largest.dims).map(|layout| layout.rows).chain([1]).collect();
    counts.retain(|&rows| rows > 0 && largest.elements() / rows <= MOST_REGISTERS);
    counts.sort_unstable_by(|a, b| b.cmp(a));
    counts.dedup();
    let mut outcome = Err(NotInRegisters::StateTooLarge);
    for rows in counts {
        outcome = outcome.or_else(|_| lower_with(graph, node, &stacked, rows));
    }
    outcome
}

fn lower_with(graph: &Graph, node: &Node, stacked: &[bool], rows: i64) -> Lowered<Task> {
    let is_loaded =
        |value| storage(graph, value) == value && !matches!(graph.definition(value).op, Op::Splat(_) | Op::Iota(_));
    let rounded = precision::rounded(graph, &vec![true; graph.value_count()]);
    let mut lowerer = Lowerer::new(graph, rounded.into(), &is_loaded, BUDGET);
    lowerer.rows = rows;
    let finals = lowerer.register_loop(Lowerer::TOP, node, stacked)?;
    let (mut stores, mut updates) = (Vec::new(), Vec::new());
    for ((&result, &operand), registers) in node.results.iter().zip(&node.operands).zip(finals) {
        match registers {
            Some(registers) => stores.extend(registers.stores(result, rows)),
            None => updates.push((result, storage(graph, operand))),
        }
    }
    let nodes = lowerer.builder.finish();
    if nodes.len() > LARGEST_BODY {
        return Err(NotInRegisters::BodyTooLarge);
    }
    let extents = if rows > 1 { vec![rows] } else { Vec::new() };
    let nest = Nest { outer: extents.len(), extents, form: Form::Loop, nodes, stores };
    Ok(Task::of_nest(nest, updates, vec![node.origin], Writes::Opaque))
}
