//! Timed commands as an XSpace, the message that XProf reads.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use prost::Message;
use xlac_runtime::format::Platform;
use xlac_runtime::{Device, Span};

/// One execution on one device.
pub struct Run<'a> {
    pub program: &'a str,
    pub device: &'a Device,
    pub spans: Vec<Span>,
    pub end: SystemTime,
}

#[derive(Message)]
struct Space {
    #[prost(message, repeated, tag = "1")]
    planes: Vec<Plane>,
}

#[derive(Message)]
struct Plane {
    #[prost(int64, tag = "1")]
    id: i64,
    #[prost(string, tag = "2")]
    name: String,
    #[prost(message, required, tag = "3")]
    line: Line,
    #[prost(btree_map = "int64, message", tag = "4")]
    event_names: BTreeMap<i64, Name>,
    #[prost(btree_map = "int64, message", tag = "5")]
    stat_names: BTreeMap<i64, Name>,
}

#[derive(PartialEq, Message)]
struct Name {
    #[prost(int64, tag = "1")]
    id: i64,
    #[prost(string, tag = "2")]
    name: String,
}

#[derive(Message)]
struct Line {
    #[prost(string, tag = "2")]
    name: String,
    #[prost(int64, tag = "3")]
    unix_ns: i64,
    #[prost(message, repeated, tag = "4")]
    events: Vec<Event>,
}

#[derive(Message)]
struct Event {
    #[prost(int64, tag = "1")]
    name: i64,
    #[prost(int64, required, tag = "2")]
    offset_ps: i64,
    #[prost(int64, tag = "3")]
    duration_ps: i64,
    #[prost(message, repeated, tag = "4")]
    stats: Vec<Stat>,
}

#[derive(Message)]
struct Stat {
    #[prost(int64, tag = "1")]
    name: i64,
    #[prost(uint64, optional, tag = "3")]
    number: Option<u64>,
    #[prost(string, optional, tag = "5")]
    text: Option<String>,
}

/// Numbers a plane's names from 1.
#[derive(Default)]
struct Names<'a>(BTreeMap<&'a str, i64>);

impl<'a> Names<'a> {
    fn id(&mut self, name: &'a str) -> i64 {
        let next = self.0.len() as i64 + 1;
        *self.0.entry(name).or_insert(next)
    }

    fn table(self) -> BTreeMap<i64, Name> {
        self.0.into_iter().map(|(name, id)| (id, Name { id, name: name.into() })).collect()
    }
}

impl Run<'_> {
    /// Since the Unix epoch. Spans count from the execution's start, and the last one ends when it does.
    fn start(&self) -> Duration {
        let length = self.spans.iter().map(|span| span.start + span.duration).max().unwrap_or_default();
        self.end.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().saturating_sub(length)
    }
}

pub fn encode<'a>(runs: impl Iterator<Item = Run<'a>>) -> Vec<u8> {
    let mut by_device = BTreeMap::<_, Vec<_>>::new();
    runs.for_each(|run| by_device.entry(run.device.id()).or_default().push(run));
    Space { planes: by_device.iter().map(|(&id, runs)| plane(id, runs)).collect() }.encode_to_vec()
}

fn plane(id: usize, runs: &[Run]) -> Plane {
    let picoseconds = |time: Duration| time.as_nanos() as i64 * 1000;
    let origin = runs.iter().map(Run::start).min().unwrap_or_default();
    let (mut event_names, mut stat_names, mut events) = (Names::default(), Names::default(), Vec::new());
    for run in runs {
        let offset = run.start() - origin;
        for Span { label, cost, start, duration, .. } in &run.spans {
            let texts = [("hlo_module", run.program), ("hlo_op", label)].map(|(name, text)| (name, None, Some(text)));
            let numbers = [("flops", cost.flops), ("bytes_accessed", cost.bytes)];
            let stats = texts.into_iter().chain(numbers.map(|(name, number)| (name, Some(number as u64), None)));
            events.push(Event {
                name: event_names.id(label),
                offset_ps: picoseconds(offset + *start),
                duration_ps: picoseconds(*duration),
                stats: stats
                    .map(|(name, number, text)| Stat { name: stat_names.id(name), number, text: text.map(Into::into) })
                    .collect(),
            });
        }
    }
    let kind = if runs[0].device.description().target.platform() == Platform::Cpu { "CUSTOM" } else { "GPU" };
    Plane {
        id: id as i64,
        name: format!("/device:{kind}:{id}"),
        line: Line { name: "xlac".into(), unix_ns: origin.as_nanos() as i64, events },
        event_names: event_names.table(),
        stat_names: stat_names.table(),
    }
}
