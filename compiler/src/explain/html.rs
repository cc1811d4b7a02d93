//! The report as one page that needs nothing else.

// Names come from the user's module, and must stay text.
use html_escape::encode_double_quoted_attribute as escape;

use super::advice::Advice;
use super::breakdown::Part;
use super::steps::Step;
use super::{Report, bytes, quantity, time};

/// As in `page.css`.
const ROW_HEIGHT: usize = 44;
const GRAPH_WIDTH: usize = 110;

impl Report {
    pub fn html(&self) -> String {
        let note = |(reason, sources): &(String, String)| format!("<dt>{}<dd>{}", escape(reason), escape(sources));
        let advice: String = self.advice.iter().map(|advice| self.advice_row(advice)).collect();
        let key = match self.lines.iter().any(|part| part.backward_ns > 0.0) {
            true => "<span class=key></span>forward<span class='key backward'></span>backward",
            false => "",
        };
        format!(
            "<!doctype html>\n<html lang=en><meta charset=utf-8><title>{name}</title><style>{}</style>\n\
             <h1>{name}: {}</h1>\n<p>{}<p class=note>{}{key}\n{}{}\
             <h2>What to change</h2>\n{}\n\
             <h2>Scratch memory in use, command by command</h2>\n{}\n\
             <details open><summary>Commands, and whose results each reads</summary>\n<div class=plan>{}\n\
             <table><tr><th class='n short'>#<th>command and source lines<th class=n>time<th class='n short'>runs\
             <th class=n>bytes<th class=n>flops<th class=n>roofline\n{}</table></div></details>\n\
             <details><summary>What the compiler left undone</summary>\n<dl>{}</dl></details>\n",
            include_str!("page.css"),
            escape(&self.headline),
            self.memory,
            self.caveat,
            self.parts("Time by scope", &self.scopes),
            self.parts("Time by line", &self.lines),
            if advice.is_empty() {
                "<p>Nothing stands out.".into()
            } else {
                format!("<table class=advice>{advice}</table>")
            },
            self.timeline(),
            self.graph(),
            self.steps.iter().enumerate().map(step_row).collect::<String>(),
            self.notes.iter().map(note).collect::<String>(),
            name = escape(&self.name),
        )
    }

    fn share_cells(&self, nanoseconds: f64) -> String {
        format!("<td class=n>{}<td class='n short'>{:.0}%", time(nanoseconds), self.percent(nanoseconds))
    }

    fn parts(&self, heading: &str, parts: &[Part]) -> String {
        let row = |Part { depth, name, detail, ns, backward_ns }: &Part| {
            let [forward, backward] = [ns - backward_ns, *backward_ns].map(|ns| self.percent(ns));
            format!(
                "<tr>{}<td class=bar><i style=width:{forward:.1}%></i><i style=width:{backward:.1}%></i>\
                 <td style=padding-left:{}em>{} &ensp;<code class=note>{}</code>\n",
                self.share_cells(*ns),
                0.6 + 1.2 * *depth as f64,
                escape(name),
                escape(detail)
            )
        };
        let rows: String = parts.iter().map(row).collect();
        if rows.is_empty() { rows } else { format!("<h2>{heading}</h2>\n<table>{rows}</table>\n") }
    }

    fn advice_row(&self, Advice { text, ns, places }: &Advice) -> String {
        let quoted = |(number, piece)| {
            if number % 2 == 1 { format!("<code>{}</code>", escape(piece)) } else { escape(piece).into() }
        };
        let text: String = text.split('`').enumerate().map(quoted).collect();
        format!("<tr>{}<td>{text}<small>{}</small>\n", self.share_cells(*ns), escape(places))
    }

    fn timeline(&self) -> String {
        let own = Vec::from_iter(self.steps.iter().take_while(|step| step.command.0 == self.steps[0].command.0));
        let peak = own.iter().map(|step| step.live_bytes).max().unwrap_or(0);
        let bar = |(number, step): (usize, &&Step)| {
            let height = 100.0 * step.live_bytes as f64 / peak.max(1) as f64;
            format!(
                "<rect x={number} y={:.1} width=.94 height={height:.1}><title>{number}: {}, {}</title></rect>",
                100.0 - height,
                bytes(step.live_bytes as f64),
                escape(&step.title)
            )
        };
        let bars: String = own.iter().enumerate().map(bar).collect();
        format!(
            "<p class=note>The highest bar is {}.</p><svg width=100% height=80 viewBox='0 0 {} 100' preserveAspectRatio=none>{bars}</svg>",
            bytes(peak as f64),
            own.len()
        )
    }

    /// An arc from each command to those that read its results, level with the rows of the table.
    fn graph(&self) -> String {
        let (x, y) = (GRAPH_WIDTH - 8, |number: usize| (number + 1) * ROW_HEIGHT + ROW_HEIGHT / 2);
        let node = |(number, step): (usize, &Step)| {
            let arc = |&from: &usize| {
                let bend = x - (20 * ((number - from).ilog2() as usize + 1)).min(x);
                format!("<path d='M{x} {0}C{bend} {0} {bend} {1} {x} {1}'/>", y(from), y(number))
            };
            format!("{}<circle cx={x} cy={} r=4 />", step.inputs.iter().map(arc).collect::<String>(), y(number))
        };
        let nodes: String = self.steps.iter().enumerate().map(node).collect();
        format!("<svg width={GRAPH_WIDTH} height={}>{nodes}</svg>", y(self.steps.len()))
    }
}

fn step_row((number, step): (usize, &Step)) -> String {
    let (title, sources, schedule) = (escape(&step.title), escape(&step.sources), escape(&step.schedule));
    let one_run = match step.own_ns > 0.0 {
        true => [step.runs.to_string(), bytes(step.bytes), quantity(step.flops, "flop"), time(step.roofline_ns)],
        false => Default::default(),
    };
    format!(
        "<tr><td class=n>{number}<td style=padding-left:{}em title=\"{sources}\n{schedule}\">{title}<small>{sources}</small>\
         <td class=n>{}<td class=n>{}\n",
        1 + 2 * step.depth,
        time(step.total_ns),
        one_run.join("<td class=n>")
    )
}
