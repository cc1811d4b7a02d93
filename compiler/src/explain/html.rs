//! The report as one page that needs nothing else: the graph of commands beside their table, and scratch memory.

// Names come from the user's module, and must stay text.
use html_escape::encode_double_quoted_attribute as escape;

use super::{Report, Step, quantity, time};

const ROW_HEIGHT: usize = 44;
const GRAPH_WIDTH: usize = 160;

const STYLE: &str = "body{font:14px system-ui,sans-serif;margin:2em;color:#222}h1{font-size:1.3em}h2{font-size:1.1em}\
    .plan{display:flex;align-items:flex-start}.plan svg{flex:none}table{border-collapse:collapse;table-layout:fixed;width:100%}\
    tr{height:44px}td,th{padding:0 .6em;white-space:nowrap;overflow:hidden;text-overflow:ellipsis;text-align:left}\
    tr:nth-child(even){background:#f4f6f8}.n{text-align:right;width:6em}small,dd{color:#666}small{display:block;overflow:hidden}\
    path{fill:none;stroke:#4878a8;opacity:.55}circle,rect{fill:#4878a8}dt{margin-top:.6em}";

impl Report {
    pub fn html(&self) -> String {
        let note = |(reason, sources): &(String, String)| format!("<dt>{}<dd>{}", escape(reason), escape(sources));
        format!(
            "<!doctype html>\n<html lang=en><meta charset=utf-8><title>{}</title><style>{STYLE}</style>\n<h1>{}</h1>\n\
             <h2>Scratch memory in use, command by command</h2>\n{}\n<h2>Commands, and whose results each reads</h2>\n\
             <div class=plan>{}\n<table><tr><th class=n>#<th>command and source lines<th class=n>bytes<th class=n>flops\
             <th class=n>roofline\n{}</table></div>\n<h2>Why it is not faster</h2>\n<dl>{}</dl>\n",
            escape(&self.name),
            escape(&self.summary()),
            self.timeline(),
            self.graph(),
            self.steps.iter().enumerate().map(row).collect::<String>(),
            self.notes.iter().map(note).collect::<String>(),
        )
    }

    fn timeline(&self) -> String {
        let peak = self.steps.iter().map(|step| step.live_bytes).max().unwrap_or(0).max(1);
        let bar = |(number, step): (usize, &Step)| {
            let (height, bytes) = (100.0 * step.live_bytes as f64 / peak as f64, quantity(step.live_bytes as f64, "B"));
            format!(
                "<rect x={number} y={:.1} width=1 height={height:.1}><title>{number}: {bytes}</title></rect>",
                100.0 - height
            )
        };
        let bars: String = self.steps.iter().enumerate().map(bar).collect();
        format!(
            "<svg width=100% height=140 viewBox='0 0 {} 100' preserveAspectRatio=none>{bars}</svg>",
            self.steps.len()
        )
    }

    /// An arc from each command to those that read its results, level with the rows of the table.
    fn graph(&self) -> String {
        let (x, y) = (GRAPH_WIDTH - 8, |number: usize| (number + 1) * ROW_HEIGHT + ROW_HEIGHT / 2);
        let node = |(number, step): (usize, &Step)| {
            let arc = |&from: &usize| {
                let bend = x - (24 * ((number - from).ilog2() as usize + 1)).min(x);
                format!("<path d='M{x} {0}C{bend} {0} {bend} {1} {x} {1}'/>", y(from), y(number))
            };
            format!("{}<circle cx={x} cy={} r=4 />", step.inputs.iter().map(arc).collect::<String>(), y(number))
        };
        let nodes: String = self.steps.iter().enumerate().map(node).collect();
        format!("<svg width={GRAPH_WIDTH} height={}>{nodes}</svg>", y(self.steps.len()))
    }
}

fn row((number, step): (usize, &Step)) -> String {
    let (title, sources) = (escape(&step.title), escape(&step.sources));
    let schedule: String = step.schedule.lines().map(|line| format!("<small>{}</small>", escape(line))).collect();
    let (bytes, flops, roofline) = (quantity(step.bytes, "B"), quantity(step.flops, "flop"), time(step.roofline_ns));
    format!(
        "<tr><td class=n>{number}<td style=padding-left:{}em title=\"{sources}\">{title}<small>{sources}</small>{schedule}\
         <td class=n>{bytes}<td class=n>{flops}<td class=n>{roofline}\n",
        1 + 2 * step.depth
    )
}
