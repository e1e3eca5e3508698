//! What the pages of `compare` and `stat` share. A page has no script, and fetches nothing.

mod markup;
mod timeline;

pub use self::markup::{chart, escape, row, table};
pub use self::timeline::timelines;
use crate::advice::{Advice, stragglers};
use crate::hotspot_rows;
use crate::human::duration;
use crate::record::Run;

const THREADS_SHOWN: usize = 16;

/// `format` names the kind of page.
pub fn document(format: &str, body: &str) -> String {
    format!(
        r#"<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="generator" content="{format} 1">
<title>Where the time went</title>
<style>
{}</style>
<h1>Where the time went</h1>
{body}</html>
"#,
        include_str!("page.css")
    )
}

/// Nothing if there is no `body`.
pub fn section(title: &str, body: &str) -> String {
    match body {
        "" => String::new(),
        _ => format!("<section>\n<h3>{}</h3>\n{body}</section>\n", escape(title)),
    }
}

/// `whole` is what the findings' shares are of.
pub fn advice(advice: &Advice, whole: &str) -> String {
    let items = advice.findings.iter().map(|finding| {
        let [headline, evidence, change] =
            [&finding.headline(whole), &finding.evidence, &finding.change].map(|text| escape(text));
        format!("<li><b>{headline}</b><br>Evidence: {evidence}.<br>Change: {change}.</li>\n")
    });
    let mut html = items.collect::<String>();
    if !html.is_empty() {
        html = format!("<ol>\n{html}</ol>\n");
    }
    html.extend(
        advice
            .reason
            .map(|reason| format!("<p>{}</p>\n", escape(reason))),
    );
    if !advice.stragglers.is_empty() {
        html += &table(&stragglers::rows(&advice.stragglers), true);
    }
    section("Findings", &html)
}

/// Each thread's share of the CPU time, if there are several.
pub fn threads(title: &str, run: &Run) -> String {
    let [busiest, _, ..] = &run.threads[..] else {
        return String::new();
    };
    let total: f64 = run.threads.iter().map(|thread| thread.cpu_ns as f64).sum();
    let rows = run.threads.iter().take(THREADS_SHOWN).map(|thread| {
        let ns = thread.cpu_ns as f64;
        let cells = [
            format!("{} {}", thread.name, thread.tid),
            duration(ns),
            format!("{:.0}%", 100.0 * ns / total.max(1.0)),
        ];
        let bar = chart("other", 0.0, 100.0 * ns / busiest.cpu_ns.max(1) as f64, "");
        row("td", &cells, &bar)
    });
    let heads = row("th", &["thread", "CPU time", "share"], "<th></th>");
    let rows: String = rows.collect();
    section(
        title,
        &format!("<table class=\"threads\">\n{heads}{rows}</table>\n"),
    )
}

/// A table that has its heads, unless it has nothing else.
pub fn listing(title: &str, rows: &[Vec<String>]) -> String {
    match rows {
        [] | [_] => String::new(),
        _ => section(title, &table(rows, true)),
    }
}

pub fn mpi(title: &str, run: &Run) -> String {
    listing(title, &hotspot_rows::mpi_sites(run))
}

/// A table that has its heads, and a percentage in its second column, which also becomes a bar.
pub fn shares(title: &str, rows: &[Vec<String>]) -> String {
    let mut html = String::new();
    for cells in &rows[1..] {
        let percent = cells[1].trim_end_matches('%').parse().unwrap_or(0.0);
        html += &row("td", &cells[..2], &chart("other", 0.0, percent, ""));
        for note in cells[2..].iter().filter(|note| !note.is_empty()) {
            html += &format!(
                "<tr class=\"part\"><td colspan=\"3\"><small>{}</small></td></tr>\n",
                escape(note)
            );
        }
    }
    section(title, &format!("<table>\n{html}</table>\n"))
}
