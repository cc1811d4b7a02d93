//! Sums the steps' times by the user's scopes and by source lines.

use std::collections::{BTreeMap, HashMap};

use super::steps::Step;

/// Smaller parts of the whole are not listed.
const LEAST_SHARE: f64 = 0.01;
const MAX_LINES: usize = 12;

#[derive(Clone, Default)]
pub struct Part {
    pub depth: usize,
    pub name: String,
    /// A line's text, or its ops.
    pub detail: String,
    pub ns: f64,
    /// How much of that is in a gradient's backward pass.
    pub backward_ns: f64,
}

impl Part {
    fn of(name: String, steps: &[&Step]) -> Self {
        let backward_ns = steps.iter().filter(|step| step.place.is_backward).map(|step| step.own_ns).sum();
        Self { name, ns: steps.iter().map(|step| step.own_ns).sum(), backward_ns, ..Self::default() }
    }
}

/// Groups of steps with equal keys, the slowest first, without those too small to list.
fn groups<'s, K: Ord>(steps: &[&'s Step], total_ns: f64, key: impl Fn(&Step) -> K) -> Vec<(K, Vec<&'s Step>)> {
    let mut groups = BTreeMap::<K, Vec<&Step>>::new();
    steps.iter().filter(|step| step.own_ns > 0.0).for_each(|&step| groups.entry(key(step)).or_default().push(step));
    let ns = |steps: &[&Step]| steps.iter().map(|step| step.own_ns).sum::<f64>();
    let mut groups = Vec::from_iter(groups.into_iter().filter(|(_, steps)| ns(steps) >= LEAST_SHARE * total_ns));
    groups.sort_by(|a, b| ns(&b.1).total_cmp(&ns(&a.1)));
    groups
}

/// A tree, each scope before those within it. It is empty if the program names no scopes.
pub fn by_scope(steps: &[Step], total_ns: f64) -> Vec<Part> {
    fn visit(steps: &[&Step], depth: usize, total_ns: f64, parts: &mut Vec<Part>) {
        const MAX_DEPTH: usize = 8;
        let groups = groups(steps, total_ns, |step| step.place.scopes.get(depth).cloned());
        if depth == MAX_DEPTH || groups.iter().all(|(scope, _)| scope.is_none()) {
            return;
        }
        for (scope, steps) in groups {
            let name = scope.clone().unwrap_or_else(|| if depth == 0 { "(no scope)" } else { "(the rest)" }.into());
            parts.push(Part { depth, ..Part::of(name, &steps) });
            scope.inspect(|_| visit(&steps, depth + 1, total_ns, parts));
        }
    }
    let mut parts = Vec::new();
    visit(&Vec::from_iter(steps), 0, total_ns, &mut parts);
    parts
}

pub fn by_line(steps: &[Step], total_ns: f64, texts: &HashMap<(String, u32), String>) -> Vec<Part> {
    let part = |(line, steps): (Option<(String, u32)>, Vec<&Step>)| {
        let name = steps[0].place.short_line().unwrap_or_else(|| "(no line)".into());
        let op = |step: &Step| if step.place.op.is_empty() { "copy".into() } else { step.place.op.clone() };
        let ops = || Vec::from_iter(groups(&steps, 0.0, op).into_iter().take(4).map(|(op, _)| op)).join(", ");
        Part { detail: line.and_then(|line| texts.get(&line).cloned()).unwrap_or_else(ops), ..Part::of(name, &steps) }
    };
    groups(&Vec::from_iter(steps), total_ns, |step| step.place.line.clone())
        .into_iter()
        .take(MAX_LINES)
        .map(part)
        .collect()
}
