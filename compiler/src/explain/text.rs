//! The report for a terminal.

use std::fmt::{self, Write};

use super::breakdown::Part;
use super::{Report, bytes, quantity, time};

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = String::new();
        self.write(&mut text)?;
        // Names come from the user's module, and must not steer the terminal.
        text.chars().try_for_each(|it| match it.is_control() && it != '\n' {
            true => write!(f, "{}", it.escape_debug()),
            false => f.write_char(it),
        })
    }
}

impl Report {
    fn write(&self, f: &mut String) -> fmt::Result {
        writeln!(f, "{}: {}\n{}\n{}", self.name, self.headline, self.memory, self.caveat)?;
        self.write_parts(f, "Time by scope", &self.scopes)?;
        self.write_parts(f, "Time by line", &self.lines)?;
        writeln!(f, "\nWhat to change")?;
        for advice in &self.advice {
            writeln!(f, "{}  {}", self.share(advice.ns), advice.text)?;
            if !advice.places.is_empty() {
                writeln!(f, "{:19}{}", "", advice.places)?;
            }
        }
        if self.advice.is_empty() {
            writeln!(f, "  Nothing stands out.")?;
        }

        writeln!(f, "\nCommands, with the bytes, flops and roofline time of one run")?;
        writeln!(f, "{:>5}{:>11}{:>7}{:>11}{:>13}{:>11}", "", "time", "runs", "bytes", "flops", "roofline")?;
        for (number, step) in self.steps.iter().enumerate() {
            let indent = "  ".repeat(step.depth);
            write!(f, "{number:>5}{:>11}", time(step.total_ns))?;
            match step.own_ns > 0.0 {
                true => {
                    let (bytes, flops) = (bytes(step.bytes), quantity(step.flops, "flop"));
                    write!(f, "{:>7}{bytes:>11}{flops:>13}{:>11}", step.runs, time(step.roofline_ns))?
                }
                false => write!(f, "{:42}", "")?,
            }
            writeln!(f, "  {indent}{}", step.title)?;
            step.sources
                .lines()
                .chain(step.schedule.lines())
                .try_for_each(|line| writeln!(f, "{:62}{indent}{line}", ""))?;
        }
        if !self.notes.is_empty() {
            writeln!(f, "\nWhat the compiler left undone")?;
        }
        self.notes.iter().try_for_each(|(reason, sources)| writeln!(f, "  {reason}\n      {sources}"))
    }

    fn write_parts(&self, f: &mut String, heading: &str, parts: &[Part]) -> fmt::Result {
        if !parts.is_empty() {
            writeln!(f, "\n{heading}")?;
        }
        for Part { depth, name, detail, ns, backward_ns } in parts {
            let mut line =
                format!("{}  {}{name}  {detail}", self.share(*ns), "  ".repeat(*depth)).trim_end().to_owned();
            if *backward_ns > 0.0 {
                write!(line, "  ({:.0}% backward)", 100.0 * backward_ns / ns)?;
            }
            writeln!(f, "{line}")?;
        }
        Ok(())
    }

    fn share(&self, nanoseconds: f64) -> String {
        format!("{:>11}{:>5.0}%", time(nanoseconds), self.percent(nanoseconds))
    }
}
