//! Kernels as text, for people and snapshots.

use std::fmt;

use super::{BufferId, Kernel, Nest, Op, Repeat, Span, Step, Storage, Store, Trip, Write};
use crate::commas;
use crate::graph::SortOrder;
use crate::index::Guard;

impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let buffers = self.buffers.iter().enumerate().map(|(id, buffer)| {
            let is_settled = self.overlap.settled.contains(&BufferId::new(id));
            let role = if buffer.written {
                "out "
            } else if is_settled {
                "settled "
            } else {
                ""
            };
            format!("b{id}: {role}{}[{}]", buffer.dtype, buffer.elements)
        });
        let makes_way = if self.overlap.makes_way { " makes_way" } else { "" };
        writeln!(f, "kernel {}({}){makes_way}", self.label(), commas(buffers))?;
        for (id, local) in (self.buffers.len()..).zip(&self.locals) {
            writeln!(f, "  b{id}: local {}[{}]", local.dtype, local.elements)?;
        }
        write_steps(f, &self.steps)
    }
}

fn write_steps(f: &mut fmt::Formatter<'_>, steps: &[Step]) -> fmt::Result {
    steps.iter().try_for_each(|step| step.to_string().lines().try_for_each(|line| writeln!(f, "  {line}")))
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let inner = match self {
            Self::Nest(nest) => return nest.fmt(f),
            Self::Attention(inner) => return inner.fmt(f),
            Self::Parallel(region) => {
                writeln!(f, "parallel {} instances", region.instances)?;
                for (id, (buffer, storage)) in region.body.buffers.iter().zip(&region.storage).enumerate() {
                    writeln!(f, "  b{id}: {}[{}] {storage}", buffer.dtype, buffer.elements)?;
                }
                return write_steps(f, &region.body.steps);
            }
            Self::Branch(inner) => {
                return inner.branches.iter().enumerate().try_for_each(|(number, branch)| {
                    writeln!(f, "branch {number} of {}", inner.index)?;
                    write_steps(f, branch)
                });
            }
            Self::Loop(inner) => inner,
        };
        match &inner.repeat {
            Repeat::Times(count) => writeln!(f, "repeat {count} times")?,
            Repeat::While { condition, predicate } => {
                writeln!(f, "test")?;
                write_steps(f, condition)?;
                writeln!(f, "while {predicate}")?;
            }
        }
        write_steps(f, &inner.body)?;
        inner.swaps.iter().try_for_each(|(current, next)| writeln!(f, "  swap {current}, {next}"))
    }
}

impl fmt::Display for Storage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Outer { buffer, start, step } => write!(f, "in the kernel's {buffer} at {start} + {step}*instance"),
            Self::OnChip { start } => write!(f, "on the chip at {start}"),
            Self::Instance => f.write_str("is the instance"),
        }
    }
}

impl fmt::Display for Nest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let axes: Vec<_> = self.extents.iter().enumerate().map(|(id, extent)| format!("i{id} < {extent}")).collect();
        let (outer, inner) = axes.split_at(self.outer);
        write!(f, "for ({})", commas(outer))?;
        if inner.is_empty() { writeln!(f) } else { writeln!(f, " along ({})", commas(inner)) }?;
        for (id, node) in self.nodes.iter().enumerate() {
            writeln!(f, "  v{id}: {} = {}", node.dtype, node.op)?;
        }
        self.stores.iter().try_for_each(|store| writeln!(f, "  {store}"))
    }
}

fn condition(guard: &Guard) -> String {
    if guard.is_always() { String::new() } else { format!(" if {guard}") }
}

impl fmt::Display for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Constant(value) => write!(f, "{value}"),
            Self::Index(expr) => write!(f, "index {expr}"),
            Self::Holds(guard) => write!(f, "{guard}"),
            Self::Load { buffer, offset, guard } => write!(f, "{buffer}[{offset}]{}", condition(guard)),
            Self::Map(op, operands) => write!(f, "{op} {}", commas(operands)),
            Self::Reduce { span, combiner, inputs, inits } => {
                let span = if *span == Span::Row { "row" } else { "column" };
                write!(f, "reduce {span} {combiner} {} from {}", commas(inputs), commas(inits))
            }
            Self::Scan { reverse, combiner, inputs, inits } => {
                let direction = if *reverse { " in reverse" } else { "" };
                write!(f, "scan {combiner} {} from {}{direction}", commas(inputs), commas(inits))
            }
            Self::Sort { order: SortOrder::Key, keep, inputs } => write!(f, "sort {} keep {keep}", commas(inputs)),
            Self::Sort { order: SortOrder::Comparator(less), keep, inputs } => {
                write!(f, "sort {} by {less} keep {keep}", commas(inputs))
            }
            Self::Carried { id, slot } => write!(f, "slot {slot} of loop {id}"),
            Self::Iteration { id } => write!(f, "iteration of loop {id}"),
            Self::Loop(inner) => {
                match inner.trip {
                    Trip::Times(count) => write!(f, "loop {} {count} times", inner.id),
                    Trip::While(holds) => write!(f, "loop {} while {holds}", inner.id),
                }?;
                write!(f, " from {} next {}", commas(&inner.inits), commas(&inner.next))?;
                inner.stores.iter().try_for_each(|store| write!(f, "\n    {store}"))
            }
            Self::Result(node, number) => write!(f, "{node}.{number}"),
        }
    }
}

impl fmt::Display for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}[{}] ", commas(&self.buffers), self.offset)?;
        if let Write::Combine { combiner, unique } = &self.write {
            write!(f, "{}{combiner}", if *unique { "" } else { "atomic " })?;
        }
        write!(f, "= {}{}", commas(&self.values), condition(&self.guard))?;
        self.mask.iter().try_for_each(|mask| write!(f, " where {mask}"))
    }
}
