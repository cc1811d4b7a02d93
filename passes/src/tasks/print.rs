//! Tasks as text. A nest's buffer `b7` is the value `%7`.

use std::fmt::{self, Write};

use xlac_ir::commas;

use super::{Region, Task, Tasks, Trips, Work};

impl fmt::Display for Tasks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (number, function) in self.functions.iter().enumerate() {
            let name = if number + 1 == self.functions.len() { "main".into() } else { format!("function {number}") };
            function.write(f, &name)?;
        }
        Ok(())
    }
}

impl Region {
    fn write(&self, f: &mut dyn Write, name: &str) -> fmt::Result {
        let parameters = self.graph.parameters().iter().map(|&value| format!("{value}: {}", self.graph.ty(value)));
        writeln!(f, "{name}({})", commas(parameters))?;
        let mut body = String::new();
        self.tasks.iter().try_for_each(|task| self.write_task(&mut body, task))?;
        writeln!(body, "return {}", commas(&self.graph.results))?;
        write_indented(f, &body)
    }

    fn write_task(&self, f: &mut dyn Write, Task { work, footprint, .. }: &Task) -> fmt::Result {
        let kind = match work {
            Work::Nests(_) => "kernel".into(),
            Work::Attention(inner) => inner.label().into(),
            Work::Node(node) => self.graph.node(*node).op.name().into(),
            Work::Loop { trips: Trips::Count(count), .. } => format!("repeat {count} times"),
            Work::Loop { .. } => "while".into(),
            Work::Case { .. } => "case".into(),
            Work::Parallel { .. } => "parallel".into(),
            Work::Call { function, .. } => format!("function {function}"),
        };
        let results = footprint.writes.iter().map(|&value| format!("{value}: {}", self.graph.ty(value)));
        write!(f, "{} = {kind}({})", commas(results), commas(&footprint.reads))?;
        footprint.updates.iter().try_for_each(|(new, old)| write!(f, ", {new} updates {old}"))?;
        writeln!(f)?;

        let mut inside: String = work.nests().iter().map(ToString::to_string).collect();
        for region in work.regions() {
            let name = match work {
                Work::Case { .. } => "branch",
                Work::Parallel { .. } => "instance",
                _ if region.is_loop_body => "body",
                _ => "condition",
            };
            region.write(&mut inside, name)?;
        }
        write_indented(f, &inside)
    }
}

fn write_indented(f: &mut dyn Write, text: &str) -> fmt::Result {
    text.lines().try_for_each(|line| writeln!(f, "  {line}"))
}
