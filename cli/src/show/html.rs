//! One record as a page.

use super::{rows, text};
use crate::advice::Advice;
use crate::hotspot_rows;
use crate::ledger::{self, Ledger};
use crate::page::{self, escape, section, table};
use crate::record::Record;

pub fn page(record: &Record, events: &[String]) -> String {
    let command = record.command.join(" ");
    let mut html = format!(
        "<h2>{} <small>runs: {}</small></h2>\n",
        escape(&command),
        record.runs.len()
    );
    html += &page::advice(&Advice::alone(record), text::WHOLE);
    if let Some(ledger) = Ledger::of(record) {
        let verdict = escape(&ledger::verdict(record).join(" "));
        html += &section(
            "The ledger",
            &format!("{}<p>{verdict}</p>\n", table(&ledger.rows(), false)),
        );
    }
    if let Some(hotspots) = record.hotspots() {
        html += &page::shares("Functions", &hotspot_rows::functions(&hotspots, usize::MAX));
        html += &page::shares("Kinds of code", &hotspot_rows::kinds(&hotspots.kinds));
    }
    if let Some(run) = record.typical_run() {
        html += &section(
            "Over time",
            &page::timelines(&[("other", "the run of median length", &run.timeline)]),
        );
        html += &(page::threads("Threads", run) + &page::mpi("MPI", run));
    }
    let whole = rows::whole(record, events);
    for (title, rows) in &whole.groups {
        html += &section(title, &table(rows, false));
    }
    html.extend((whole.unknown_line()).map(|line| format!("<p>{}</p>\n", escape(&line))));
    for (name, rows) in rows::regions(record, events) {
        html += &section(&format!("Region {name}"), &table(&rows, false));
    }
    page::document("vpapi-run", &html)
}
