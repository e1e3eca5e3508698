//! `vpapi show`, and the same report at the end of `stat`.

mod html;
mod json;
pub mod labels;
mod rows;
mod text;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};

pub use self::html::page;
pub use self::json::json;
pub use self::text::summary;
use crate::output::Output;
use crate::{import, metrics};

#[derive(clap::Args)]
pub struct Arguments {
    /// A run record, or anything else that `compare` reads
    record: PathBuf,
    /// Also write a page with charts
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Also print each thread's time
    #[arg(long)]
    per_thread: bool,
    /// Print JSON, with the ledger and the findings
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    if let Some(probe) = import::probe(&arguments.record)? {
        ensure!(arguments.html.is_none(), "a probe has no page");
        io::stdout().write_all(crate::probe::render(&probe, arguments.json)?.as_bytes())?;
        return Ok(ExitCode::SUCCESS);
    }
    let mut record = import::read(&arguments.record)?;
    if record.command.is_empty() {
        record.command.push(arguments.record.display().to_string());
    }
    for run in record.runs.iter_mut().filter(|run| run.metrics.is_empty()) {
        run.metrics = metrics::of(&run.values);
    }
    if let Some(path) = &arguments.html {
        Output::new(path)?.write(&page(&record, &[]))?;
    }
    let shown = if arguments.json {
        json(&record)?
    } else {
        summary(&record, &[], arguments.per_thread)
    };
    io::stdout().write_all(shown.as_bytes())?;
    Ok(ExitCode::SUCCESS)
}
