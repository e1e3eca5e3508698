//! `vpapi probe`: what this machine really delivers.
//!
//! Each figure is timed in many short rounds, in turn with the others, so that a disturbance widens
//! all intervals and spoils no single figure.

mod kernels;
mod memory;
mod parts;
mod system;
mod team;

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::ValueEnum;
use vpapi_snapshot::printable;

use self::parts::Part;
use self::team::{Team, Timed};
use crate::output::Output;
use crate::record::Description;
use crate::record::probe::{FIGURES, FORMAT, NOISE, Probe, VERSION};
use crate::statistics::{Interval, Sample};
use crate::table::Table;

/// How long each figure is timed in a round.
const SLICE: Duration = Duration::from_millis(15);

#[derive(clap::Args)]
pub struct Arguments {
    /// Write the record, for `vpapi compare`
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Measure only these, separated by commas
    #[arg(long, value_name = "PARTS", value_delimiter = ',')]
    only: Vec<Part>,
    /// Leave these out
    #[arg(long, value_name = "PARTS", value_delimiter = ',')]
    skip: Vec<Part>,
    /// How often each figure is timed, for 15 ms
    #[arg(long, value_name = "N", default_value_t = 21, value_parser = clap::value_parser!(u32).range(6..=10_000))]
    rounds: u32,
    /// Print the record in place of the table
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let output = arguments.output.as_deref().map(Output::new).transpose()?;
    let is_wanted = |part: &Part| {
        (arguments.only.is_empty() || arguments.only.contains(part))
            && !arguments.skip.contains(part)
    };
    let parts: Vec<_> = Part::value_variants()
        .iter()
        .copied()
        .filter(is_wanted)
        .collect();
    let machine = Description::read(Path::new("/"));
    let team = Team::of_allowed_cpus(machine.cpu_limit)?;
    let mut figures = BTreeMap::new();
    for together in parts::measurements(&parts, &team, &machine) {
        figures.extend(summarise(together()?, arguments.rounds)?);
    }
    let probe = Probe {
        format: FORMAT.into(),
        version: VERSION,
        machine,
        threads: team.len(),
        figures,
    };
    if let Some(output) = output {
        output.write(&render(&probe, true)?)?;
    }
    io::stdout().write_all(render(&probe, arguments.json)?.as_bytes())?;
    Ok(ExitCode::SUCCESS)
}

/// Times each of `all` in each round.
fn summarise(mut all: Vec<Timed<'_>>, rounds: u32) -> Result<Vec<(String, Interval)>> {
    let mut values = vec![Vec::new(); all.len()];
    for _ in 0..rounds {
        for (timed, values) in all.iter_mut().zip(&mut values) {
            values.push((timed.measure)(SLICE)?);
        }
    }
    let summary = |(timed, values): (&Timed<'_>, &Vec<f64>)| {
        let interval = if timed.figure.key == NOISE.key {
            // Rare and long pauses are the point of it, and a median would hide them.
            let sample = Sample::of(values.iter().copied());
            sample.margin().map(|margin| Interval {
                value: sample.mean,
                low: sample.mean - margin,
                high: sample.mean + margin,
            })
        } else {
            Interval::of_median(values, 0.95)
        };
        let interval = interval.context("there are too few rounds")?;
        Ok((
            timed.figure.key.to_owned(),
            interval.map(|value| value.max(0.0)),
        ))
    };
    all.iter().zip(&values).map(summary).collect()
}

pub fn render(probe: &Probe, as_json: bool) -> Result<String> {
    if as_json {
        return Ok(vpapi_snapshot::printable_json(probe)? + "\n");
    }
    let mut table = Table::new("<>><");
    table.row(&["", "measured", "95% interval", ""]);
    for figure in FIGURES {
        if let Some(found) = probe.figures.get(figure.key) {
            let [value, low, high] =
                [found.value, found.low, found.high].map(|value| figure.told(value));
            table.row(&[figure.label, &value, &format!("{low} to {high}")]);
        }
    }
    Ok(format!("{}\n\n{table}", printable(&probe.summary())))
}
