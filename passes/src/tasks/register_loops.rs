//! Makes one nest of a loop whose state fits in registers. One row runs the whole loop, or many run it independently.
//!
//! The analysis is the lowering itself. With a guess at which dimensions are the rows, each element of the next state is
//! lowered; the guess holds if every read of the state then lands in the reader's own row.

use xlac_ir::Target;
use xlac_ir::graph::{Attempt, Graph, Loop, Node, Op, Value};
use xlac_ir::index::{Expr, axes_of};
use xlac_ir::kernel::{Form, Nest, NestBuilder, Store};

pub use super::lower::registers::MAX_REGISTERS;
use super::lower::registers::layouts;
use super::lower::{Lowered, Lowerer, precision};
use super::{Region, Task, Work, Writes, buffer_of};
use crate::analysis::storage::storage;
use crate::analysis::write_only::{WriteChain, write_chains};
use crate::remarks::{NotInRegisters, Remark};

/// The most elements that lowering evaluates before it gives up.
const BUDGET: usize = 40_000;

/// The most nodes in an unrolled loop.
const MAX_BODY: usize = 6000;

/// In a parallel region a row has many threads or lanes, which share the work on any longer array.
const MAX_REGISTERS_IN_A_BLOCK: i64 = 4;

pub fn form(Region { graph, tasks, .. }: &mut Region, target: &Target, remarks: &mut Vec<Remark>) {
    let uses = graph.use_counts();
    for task in tasks {
        if let Work::Loop { node, .. } = task.work {
            match lower(graph, graph.node(node), &uses, target) {
                Ok(lowered) => *task = lowered.task,
                Err(reason) => remarks.push(Remark::new(graph.node(node).origin, reason)),
            }
        }
    }
}

/// How many rows run `node`, if it is a register loop. `uses` are the graph's use counts.
pub fn rows(graph: &Graph, node: &Node, uses: &[u32], target: &Target) -> Lowered<i64> {
    Ok(lower(graph, node, uses, target)?.rows)
}

fn lower(graph: &Graph, node: &Node, uses: &[u32], target: &Target) -> Lowered<LoweredLoop> {
    let Op::While(inner) = &node.op else { return Err(NotInRegisters::NoState) };
    let observed: Vec<_> = node.results.iter().map(|result| uses[result.index()] > 0).collect();
    Candidate { graph, node, inner, observed: &observed, may_guess: false }.lower(target)
}

/// How many rows run the loop of `node`, if it is a register loop only with guesses.
pub fn rows_with_guesses(graph: &Graph, node: &Node, attempt: &Attempt, target: &Target) -> Lowered<Option<i64>> {
    let lowered = Candidate::of_attempt(graph, node, attempt).lower(target)?;
    Ok(lowered.has_guessed.then_some(lowered.rows))
}

/// The task of an attempt, for which [`rows_with_guesses`] has found the rows.
pub fn attempt(graph: &Graph, node: &Node, attempt: &Attempt) -> Task {
    let (candidate, rows) =
        (Candidate::of_attempt(graph, node, attempt), graph.ty(node.results[attempt.observed.len()]).elements());
    let lowered = candidate.lower_with(&write_chains(&attempt.inner), rows, None);
    lowered.expect("an attempt is made only of a loop that lowers").task
}

/// The elements of the largest value that is computed within `op`.
fn widest(op: &Op) -> i64 {
    let within = |graph: &Graph| {
        let computed =
            graph.nodes().iter().filter(|node| !matches!(node.op, Op::Parameter(_) | Op::Constant(_) | Op::Scatter(_)));
        let own = |node: &Node| node.results.first().map_or(0, |&result| graph.ty(result).elements());
        computed.map(|node| own(node).max(widest(&node.op))).max()
    };
    op.subgraphs().into_iter().filter_map(within).max().unwrap_or(0)
}

struct Candidate<'a> {
    graph: &'a Graph,
    node: &'a Node,
    inner: &'a Loop,
    /// For each slot of the state, whether its final value must be right.
    observed: &'a [bool],
    may_guess: bool,
}

struct LoweredLoop {
    task: Task,
    rows: i64,
    has_guessed: bool,
}

impl<'a> Candidate<'a> {
    fn of_attempt(graph: &'a Graph, node: &'a Node, Attempt { inner, observed }: &'a Attempt) -> Self {
        Self { graph, node, inner, observed, may_guess: true }
    }

    /// The whole loop as one nest, trying the most rows first.
    fn lower(&self, target: &Target) -> Lowered<LoweredLoop> {
        if self.node.op.has_effects() && !self.may_guess {
            return Err(NotInRegisters::SideEffects);
        }
        let (body, chains) = (&self.inner.body, write_chains(self.inner));
        // A loop that only counts has its rows in what it writes.
        let sample = |(&result, chain): (&Value, &Option<WriteChain>)| match chain {
            Some(chain) => Some(body.ty(body.definition(*chain.scatters.first()?).operands[1])),
            None => Some(body.ty(result)),
        };
        let largest = body.results.iter().zip(&chains).filter_map(sample).max_by_key(|ty| ty.elements());
        let largest = largest.ok_or(NotInRegisters::NoState)?;
        let mut counts: Vec<i64> = layouts(&largest.dims).map(|layout| layout.rows).chain([1]).collect();
        counts.retain(|&rows| rows > 0 && largest.elements() / rows <= MAX_REGISTERS);
        counts.retain(|&rows| !target.is_block || widest(&self.node.op) / rows <= MAX_REGISTERS_IN_A_BLOCK);
        counts.sort_unstable_by(|a, b| b.cmp(a));
        counts.dedup();
        let mut outcome = Err(NotInRegisters::StateTooLarge);
        for rows in counts {
            // With too few rows the state is always too large, which says less than an earlier refusal.
            outcome = outcome.or_else(|earlier| {
                self.lower_with(&chains, rows, Some(target))
                    .map_err(|later| if later == NotInRegisters::StateTooLarge { earlier } else { later })
            });
        }
        outcome
    }

    /// With a `target`, it is also refused if it would be slow there.
    fn lower_with(&self, chains: &[Option<WriteChain>], rows: i64, target: Option<&Target>) -> Lowered<LoweredLoop> {
        let Self { graph, node, inner, observed, may_guess } = *self;
        let is_loaded =
            |value| storage(graph, value) == value && !matches!(graph.definition(value).op, Op::Splat(_) | Op::Iota(_));
        let rounded = precision::rounded(graph, &vec![true; graph.value_count()]);
        let mut lowerer = Lowerer::new(graph, rounded.into(), &is_loaded, BUDGET);
        (lowerer.rows, lowerer.may_guess) = (rows, may_guess);
        let outputs: Vec<_> =
            chains.iter().zip(&node.results).map(|(chain, &result)| chain.as_ref().map(|_| result)).collect();
        let finals = lowerer.register_loop(Lowerer::TOP, inner, &node.operands, &outputs, observed)?;
        lowerer.check_rows_write_apart()?;
        target.map_or(Ok(()), |target| lowerer.check_is_fast(target))?;

        let (mut stores, mut updates) = (Vec::new(), Vec::new());
        for ((&result, &operand), registers) in node.results.iter().zip(&node.operands).zip(finals.state) {
            match registers {
                Some(registers) => stores.extend(registers.stores(result, rows)),
                None => updates.push((result, storage(graph, operand))),
            }
        }
        let gave_up = node.results.get(outputs.len()).zip(finals.flag);
        stores.extend(gave_up.map(|(&flags, flag)| Store::new(buffer_of(flags), Expr::axis(0, rows), flag)));

        let extents = if rows > 1 { vec![rows] } else { Vec::new() };
        let nodes = std::mem::take(&mut lowerer.builder).finish();
        let (all, mut live) =
            (Nest { outer: extents.len(), extents, form: Form::Loop, nodes, stores }, NestBuilder::default());
        let stores = live.splice(&all, &axes_of(&all.extents), &mut |buffer| buffer);
        let nest = Nest { nodes: live.finish(), stores, ..all };
        if nest.loads().any(|(buffer, _)| lowerer.is_version(buffer)) {
            return Err(NotInRegisters::StateTooLarge);
        }
        if nest.nodes.len() > MAX_BODY {
            return Err(NotInRegisters::BodyTooLarge);
        }
        let task = Task::of_nest(nest, updates, vec![node.origin], Writes::Opaque);
        Ok(LoweredLoop { task, rows, has_guessed: lowerer.has_guessed })
    }
}
