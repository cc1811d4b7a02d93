//! Lays out timed commands, the scopes around them, and copies of buffers as each device's rows of a trace.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use xlac_runtime::format::{Platform, Source};
use xlac_runtime::{Device, Span};

use super::xspace::{self, Interval, Timeline};

/// XProf's number for the row of scopes. It does not count what is on that row as work.
const SCOPES_ROW: i64 = 0xdead_beef + 1;

/// One execution on one device.
pub struct Run<'a> {
    pub program: &'a str,
    pub sources: &'a [Source],
    pub device: &'a Device,
    pub spans: Vec<Span>,
    pub end: SystemTime,
}

pub struct Copy {
    pub name: &'static str,
    pub device: Device,
    pub bytes: u64,
    pub start: SystemTime,
    pub end: SystemTime,
}

fn since_epoch(time: SystemTime) -> Duration {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default()
}

pub fn encode(runs: &[Run], copies: &[Copy]) -> Vec<u8> {
    let is_gpu = |device: &Device| device.description().target.platform() != Platform::Cpu;
    let devices = runs.iter().map(|run| run.device).chain(copies.iter().map(|copy| &copy.device));
    let timeline = |(id, is_gpu): (usize, bool)| {
        let (mut commands, mut scopes) = (Vec::new(), Vec::new());
        runs.iter().filter(|run| run.device.id() == id).for_each(|run| run.lay_out(&mut commands, &mut scopes));
        let copies = copies.iter().filter(|copy| copy.device.id() == id).map(|copy| Interval {
            name: copy.name,
            start: since_epoch(copy.start),
            end: since_epoch(copy.end),
            texts: Vec::new(),
            numbers: vec![("bytes_accessed", copy.bytes)],
        });
        let rows = vec![
            (0, "Commands", commands),
            (1, "Copies", copies.collect()),
            (SCOPES_ROW, "Framework Name Scope", scopes),
        ];
        (id, Timeline { name: format!("/device:{}:{id}", if is_gpu { "GPU" } else { "CUSTOM" }), rows })
    };
    xspace::encode(BTreeSet::from_iter(devices.map(|device| (device.id(), is_gpu(device)))).into_iter().map(timeline))
}

impl Run<'_> {
    /// Consecutive commands of one scope share an interval for it.
    fn lay_out<'a>(&'a self, commands: &mut Vec<Interval<'a>>, scopes: &mut Vec<Interval<'a>>) {
        // Spans count from the execution's start, and the last one ends when it does.
        let length = self.spans.iter().map(|span| span.start + span.duration).max().unwrap_or_default();
        let (origin, mut open) = (since_epoch(self.end).saturating_sub(length), Vec::<usize>::new());
        for span in &self.spans {
            let source = span.source.and_then(|source| self.sources.get(source as usize));
            let (scope, line) = source.map_or(("", ""), |source| (&source.scope, &source.line));
            let (start, end) = (origin + span.start, origin + span.start + span.duration);
            commands.push(Interval {
                name: &span.label,
                start,
                end,
                texts: vec![("hlo_module", self.program), ("hlo_op", &span.label), ("name", scope), ("source", line)],
                numbers: vec![("flops", span.cost.flops as u64), ("bytes_accessed", span.cost.bytes as u64)],
            });
            // The last part is the op's own name. A command without scopes stays in the outermost.
            let path = match scope.rsplit_once('/') {
                Some((path, _)) => Vec::from_iter(path.split('/')),
                None => Vec::from_iter(open.first().map(|&outermost| scopes[outermost].name)),
            };
            open.truncate(open.iter().zip(&path).take_while(|&(&at, name)| scopes[at].name == *name).count());
            for name in &path[open.len()..] {
                open.push(scopes.len());
                scopes.push(Interval { name, start, end, texts: Vec::new(), numbers: Vec::new() });
            }
            open.iter().for_each(|&at| scopes[at].end = end);
        }
    }
}
