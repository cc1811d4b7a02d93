//! XSpace, the message that XProf reads, and that JAX makes Perfetto's trace from.

use std::collections::BTreeMap;
use std::time::Duration;

use prost::Message;

/// A device's rows of events.
pub struct Timeline<'a> {
    pub name: String,
    /// Each has a number and a name.
    pub rows: Vec<(i64, &'static str, Vec<Interval<'a>>)>,
}

pub struct Interval<'a> {
    pub name: &'a str,
    /// Since the Unix epoch.
    pub start: Duration,
    pub end: Duration,
    pub texts: Vec<(&'static str, &'a str)>,
    pub numbers: Vec<(&'static str, u64)>,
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
    #[prost(message, repeated, tag = "3")]
    lines: Vec<Line>,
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
    #[prost(int64, tag = "1")]
    id: i64,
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

/// Each timeline comes with its device's id.
pub fn encode<'a>(timelines: impl Iterator<Item = (usize, Timeline<'a>)>) -> Vec<u8> {
    Space { planes: timelines.map(|(id, timeline)| plane(id, timeline)).collect() }.encode_to_vec()
}

fn plane(id: usize, Timeline { name, rows }: Timeline) -> Plane {
    let picoseconds = |time: Duration| time.as_nanos() as i64 * 1000;
    let (mut event_names, mut stat_names, mut lines) = (Names::default(), Names::default(), Vec::new());
    for (id, name, intervals) in rows {
        let Some(origin) = intervals.iter().map(|interval| interval.start).min() else { continue };
        let event = |Interval { name, start, end, texts, numbers }| {
            let texts = texts
                .into_iter()
                .filter(|(_, text)| !text.is_empty())
                .map(|(name, text)| (name, None, Some(text.into())));
            let stats = texts.chain(numbers.into_iter().map(|(name, number)| (name, Some(number), None)));
            Event {
                name: event_names.id(name),
                offset_ps: picoseconds(start - origin),
                duration_ps: picoseconds(end.saturating_sub(start)),
                stats: stats.map(|(name, number, text)| Stat { name: stat_names.id(name), number, text }).collect(),
            }
        };
        let events = intervals.into_iter().map(event).collect();
        lines.push(Line { id, name: name.into(), unix_ns: origin.as_nanos() as i64, events });
    }
    Plane { id: id as i64, name, lines, event_names: event_names.table(), stat_names: stat_names.table() }
}
