//! `vpapi events`: what can be counted here, and from which source.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use serde::Serialize;
use vpapi::Options;
use vpapi_counters::catalog::PRESET_NAMES;

use crate::table::Table;
use crate::terminal::say;

#[derive(clap::Args)]
pub struct Arguments {
    /// List only the events with this in their name or description
    pattern: Option<String>,
    /// Also list what cannot be counted, with the cause
    #[arg(short, long)]
    all: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Row {
    name: String,
    description: String,
    source: Option<&'static str>,
    /// Why it cannot be counted.
    cause: Option<String>,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    vpapi::Config::get()?;
    let pattern = arguments
        .pattern
        .as_deref()
        .unwrap_or_default()
        .to_lowercase();
    let matches = |row: &Row| {
        format!("{} {}", row.name, row.description)
            .to_lowercase()
            .contains(&pattern)
    };
    let mut rows: Vec<_> = candidates().into_iter().filter(matches).collect();
    for row in rows.iter_mut().filter(|row| row.cause.is_none()) {
        match vpapi::query(&row.name, &Options::default()) {
            Ok(event) => row.source = Some(event.source.name()),
            Err(error) => row.cause = Some(error.to_string()),
        }
    }
    let known = rows.len();
    rows.retain(|row| arguments.all || row.source.is_some());
    let mut out = io::stdout().lock();
    if arguments.json {
        let json = serde_json::json!({"format": "vpapi-events", "version": 1, "events": rows});
        writeln!(out, "{}", vpapi_snapshot::printable_json(&json)?)?;
        return Ok(ExitCode::SUCCESS);
    }
    let mut table = Table::new("<<<");
    for row in &rows {
        table.row(&[
            &row.name,
            row.source.unwrap_or("none"),
            row.cause.as_ref().unwrap_or(&row.description),
        ]);
    }
    write!(out, "{table}")?;
    match known - rows.len() {
        0 if known == 0 => say(format_args!("vpapi: no event matches {pattern:?}\n")),
        0 => {}
        hidden => say(format_args!(
            "vpapi: {hidden} more cannot be counted here; --all says why\n"
        )),
    }
    Ok(ExitCode::SUCCESS)
}

fn candidates() -> Vec<Row> {
    let row = |name, description| Row {
        name,
        description,
        source: None,
        cause: None,
    };
    let mut rows: Vec<_> = PRESET_NAMES
        .iter()
        .map(|preset| row(preset.name.into(), preset.description.into()))
        .collect();
    let defined = vpapi::internal::user_events();
    rows.extend(defined.map(|event| row(event.name.clone(), event.description.clone())));
    for event in vpapi::native_events() {
        if event.masks.is_empty() {
            rows.push(row(event.name.clone(), event.description));
        }
        rows.extend(
            event
                .masks
                .into_iter()
                .map(|(mask, words)| row(format!("{}:{mask}", event.name), words)),
        );
    }
    for component in vpapi::components() {
        match component.events() {
            Ok(events) => rows.extend(events.into_iter().map(|event| match &*event.unit {
                "" => row(event.name, event.description),
                unit => row(event.name, format!("{} ({unit})", event.description)),
            })),
            Err(error) => rows.push(Row {
                cause: Some(error.to_string()),
                ..row(
                    format!("{}:::*", component.name()),
                    component.description().into(),
                )
            }),
        }
    }
    rows
}
