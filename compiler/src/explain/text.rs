//! The report for a terminal.

use std::fmt;

use super::{Report, quantity, time};

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}\n", self.summary().escape_debug())?;
        writeln!(
            f,
            "{:>5}{:>11}{:>13}{:>11}  command, then its source ops and their lines",
            "", "bytes", "flops", "roofline"
        )?;
        for (number, step) in self.steps.iter().enumerate() {
            let (bytes, flops, indent) =
                (quantity(step.bytes, "B"), quantity(step.flops, "flop"), "  ".repeat(step.depth));
            writeln!(f, "{number:>5}{bytes:>11}{flops:>13}{:>11}  {indent}{}", time(step.roofline_ns), step.title)?;
            if !step.sources.is_empty() {
                writeln!(f, "{:44}{indent}{}", "", step.sources)?;
            }
            step.schedule.lines().try_for_each(|line| writeln!(f, "{:44}{indent}{line}", ""))?;
        }
        self.notes.iter().try_for_each(|(reason, sources)| writeln!(f, "\n{reason}\n    {sources}"))
    }
}
