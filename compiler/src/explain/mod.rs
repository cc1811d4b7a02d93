//! `xlac explain`: where a program's time goes, by the user's own scopes and lines, and what to change.
//!
//! `steps` prices each command of the plan, `breakdown` sums those by scope and by line, and `advice` looks for
//! remedies. `text` and `html` show the result.

mod advice;
mod breakdown;
mod html;
mod sources;
mod steps;
mod text;

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use xlac_ir::Target;
use xlac_runtime::Span;

use self::advice::Advice;
use self::breakdown::Part;
use self::sources::Sources;
use self::steps::Step;
use crate::Options;
use crate::stages::Planned;

/// What a caller may know beyond the module.
#[derive(Default)]
pub struct Evidence {
    pub measured: Option<Measured>,
    /// The text of source lines, by file and number.
    pub lines: HashMap<(String, u32), String>,
}

/// One call of the program.
pub struct Measured {
    pub device: String,
    /// From start to finish, when nothing is being timed inside it.
    pub call: Duration,
    pub spans: Vec<Span>,
}

pub struct Report {
    name: String,
    headline: String,
    caveat: &'static str,
    steps: Vec<Step>,
    /// The sum of all steps' own times.
    total_ns: f64,
    scopes: Vec<Part>,
    lines: Vec<Part>,
    advice: Vec<Advice>,
    /// Each remark of the passes, with the source ops that it applies to.
    notes: Vec<(String, String)>,
    memory: String,
}

impl Report {
    /// `file` and `source` are the module's name and bytes.
    pub(crate) fn new(planned: &Planned, file: &str, source: &[u8], options: &Options, evidence: &Evidence) -> Self {
        let (sources, target) = (Sources::new(planned, file, source), options.target());
        let (steps, arena) = steps::of(planned, &sources, &target, evidence.measured.as_ref());
        let total_ns = steps.iter().map(|step| step.own_ns).sum();
        let (headline, caveat) = headline(&steps, total_ns, options, evidence.measured.as_ref());

        let mut reasons = BTreeMap::<_, Vec<_>>::new();
        for remark in &planned.plan.remarks {
            reasons.entry(remark.reason.to_string()).or_default().push(remark.origin);
        }
        let mut memory = format!("{} commands, {} of scratch memory", steps.len(), bytes(arena.bytes as f64));
        if arena.host_bytes > 0 {
            memory += &format!(", and {} offloaded to the host", bytes(arena.host_bytes as f64));
        }
        Self {
            name: planned.program.name.clone(),
            headline,
            caveat,
            total_ns,
            scopes: breakdown::by_scope(&steps, total_ns),
            lines: breakdown::by_line(&steps, total_ns, &evidence.lines),
            advice: advice::of(planned, &steps, total_ns, &target),
            notes: reasons.into_iter().map(|(text, origins)| (text, sources.describe(&origins))).collect(),
            memory,
            steps,
        }
    }

    fn percent(&self, nanoseconds: f64) -> f64 {
        100.0 * nanoseconds / self.total_ns.max(1.0)
    }
}

fn headline(steps: &[Step], total_ns: f64, options: &Options, measured: Option<&Measured>) -> (String, &'static str) {
    match measured {
        Some(Measured { device, call, .. }) => (
            format!("{} a call, measured on {device}", time(call.as_nanos() as f64)),
            "The times below are of each command by itself, so short ones take longer than within a call.",
        ),
        None => (
            format!("at least {} a call on {}, estimated", time(total_ns), options.machine),
            match steps.iter().any(|step| step.depends_on_data) {
                true => "Nothing was run, so a loop of unknown length counts once, and every branch counts.",
                false => "Nothing was run. Each command is priced at the device's peak rates, plus its launch.",
            },
        ),
    }
}

/// A command this short is mostly its launch.
fn is_short(nanoseconds: f64, target: &Target) -> bool {
    nanoseconds < f64::from(target.launch_ns)
}

fn bytes(amount: f64) -> String {
    quantity(amount, "B")
}

fn quantity(amount: f64, unit: &str) -> String {
    let power = (amount.max(1.0).log10() as usize / 3).min(4);
    format!(
        "{:.*} {}{unit}",
        usize::from(power > 0),
        amount / 1e3f64.powi(power as i32),
        ["", "k", "M", "G", "T"][power]
    )
}

fn time(nanoseconds: f64) -> String {
    match nanoseconds {
        ..1e6 => format!("{:.1} µs", nanoseconds / 1e3),
        ..1e9 => format!("{:.2} ms", nanoseconds / 1e6),
        _ => format!("{:.2} s", nanoseconds / 1e9),
    }
}
