//! `vpapi compare`: explains the difference in time between runs.

mod comparison;
mod html;
mod input;
mod probes;
mod text;
mod warnings;
mod words;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use vpapi_snapshot::printable;

use self::comparison::Comparison;
use self::input::Input;
use crate::import;
use crate::output::Output;
use crate::record::probe::Probe;
use crate::terminal::say;

/// The exit status for `--fail-above`. 1 is for a failure, and 2 for wrong arguments.
pub const NOT_PASSED: u8 = 3;

#[derive(clap::Args)]
pub struct Arguments {
    /// A run record, an MPI summary, a papi_hl_output folder, the output of perf stat, or a probe
    baseline: PathBuf,
    /// What to compare with it, in any of those forms
    #[arg(required_unless_present = "vs")]
    others: Vec<PathBuf>,
    /// Take the files before this as repeats of the baseline, and these as repeats of the other side
    #[arg(long, value_name = "FILE", num_args = 1..)]
    vs: Vec<PathBuf>,
    /// What `vpapi probe` measured on the baseline's machine and on the other
    #[arg(long, value_names = ["BASELINE", "OTHER"], num_args = 2)]
    probes: Vec<PathBuf>,
    /// Also write a page with charts
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Print JSON
    #[arg(long, conflicts_with = "csv")]
    json: bool,
    /// Print CSV
    #[arg(long)]
    csv: bool,
    /// Also print every figure of the whole runs
    #[arg(short, long, conflicts_with_all = ["json", "csv"])]
    all: bool,
    /// Exit with 3 if a whole run is more than PCT percent slower, beyond its noise, or if a run failed
    #[arg(long, value_name = "PCT", value_parser = percentage)]
    fail_above: Option<f64>,
}

pub fn percentage(text: &str) -> Result<f64, &'static str> {
    let number = text.trim_end_matches('%').parse::<f64>().ok();
    number
        .filter(|number| number.is_finite() && *number >= 0.0)
        .ok_or("give a percentage of 0 or more, such as 2.5")
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    if let Some(baseline) = import::probe(&arguments.baseline)? {
        return compare_probes(arguments, &baseline);
    }
    let probes = match &arguments.probes[..] {
        [.., baseline, other] => Some([probes::read(baseline)?, probes::read(other)?]),
        _ => None,
    };
    let first = std::slice::from_ref(&arguments.baseline);
    let (baseline, sides) = if arguments.vs.is_empty() {
        (
            Input::read(first)?,
            Vec::from_iter(arguments.others.chunks(1)),
        )
    } else {
        (
            Input::read(&[first, &arguments.others].concat())?,
            vec![&arguments.vs[..]],
        )
    };
    let mut comparisons = Vec::new();
    for paths in sides {
        let comparison = Comparison::of(&baseline, &Input::read(paths)?, probes.as_ref());
        comparisons.push(comparison.context("a run has no real time")?);
    }
    if let Some(path) = &arguments.html {
        Output::new(path)?.write(&html::page(&comparisons))?;
    }
    let printed = io::stdout().write_all(render(arguments, &comparisons)?.as_bytes());

    let mut status = ExitCode::SUCCESS;
    for comparison in &comparisons {
        if arguments.csv {
            for warning in &comparison.warnings {
                say(format_args!("vpapi: warning: {}\n", printable(warning)));
            }
        }
        if let Some(limit) = arguments.fail_above
            && let Some(objection) = objection(comparison, limit)
        {
            say(format_args!("vpapi: {}\n", printable(&objection)));
            status = NOT_PASSED.into();
        }
    }
    match printed {
        // A closed pipe is no error here, so that the status still reports a slow run.
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(status),
    }
}

fn compare_probes(arguments: &Arguments, baseline: &Probe) -> Result<ExitCode> {
    let has_options = arguments.html.is_some() || arguments.csv || arguments.fail_above.is_some();
    if arguments.others.len() != 1 || !arguments.vs.is_empty() || has_options {
        bail!("probes are compared two at a time, and their only option is --json");
    }
    let path = &arguments.others[0];
    let other = probes::read(path)?;
    let shown = if arguments.json {
        probes::json(baseline, &other)?
    } else {
        probes::table([(&arguments.baseline, baseline), (path, &other)])
    };
    io::stdout().write_all(shown.as_bytes())?;
    Ok(ExitCode::SUCCESS)
}

/// Why a comparison does not pass `--fail-above`.
fn objection(comparison: &Comparison, limit: f64) -> Option<String> {
    if let Some(failure) = &comparison.failure {
        return Some(format!("{failure}, so the times cannot be compared"));
    }
    let wall = comparison.whole.wall_ns;
    let percent = wall.percent()?;
    if percent <= limit || wall.is_beyond_noise() == Some(false) {
        return None;
    }
    let name = &comparison.other;
    Some(format!(
        "{name} is {percent:.1}% slower, and the limit is {limit}%"
    ))
}

fn render(arguments: &Arguments, comparisons: &[Comparison]) -> Result<String> {
    if arguments.json {
        let json = serde_json::json!({"format": "vpapi-comparison", "version": 1, "comparisons": comparisons});
        return Ok(vpapi_snapshot::printable_json(&json)? + "\n");
    }
    if arguments.csv {
        return text::csv(comparisons);
    }
    let one = |comparison| {
        text::terminal(comparison)
            + &if arguments.all {
                text::figures(comparison)
            } else {
                String::new()
            }
    };
    Ok(comparisons.iter().map(one).collect::<Vec<_>>().join("\n"))
}
