//! `vpapi usage`.

mod growth;
mod ledger;
mod missing;
mod prometheus;
mod rows;

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Result, ensure};
use vpapi_snapshot::printable;

use self::growth::Period;
use self::prometheus::Prometheus;
use self::rows::{Grouping, date, group, table, write_csv};

/// The options.
#[derive(clap::Args)]
pub struct Arguments {
    /// The Prometheus that scrapes the agents, such as http://localhost:9090
    #[arg(long, env = "VPAPI_PROMETHEUS", value_name = "URL")]
    prometheus: String,
    /// The start of the period: a time ago such as 30d, or in UTC 2026-11-01 or 2026-11-01T08:00:00
    #[arg(long, default_value = "24h", value_name = "TIME", value_parser = time)]
    since: u64,
    /// Its end [default: now]
    #[arg(long, value_name = "TIME", value_parser = time)]
    until: Option<u64>,
    /// What gets a row
    #[arg(long, default_value = "vm")]
    by: Grouping,
    /// Print CSV, with every digit
    #[arg(long)]
    csv: bool,
}

/// Seconds since 1970.
fn time(text: &str) -> Result<u64, &'static str> {
    let text = text.trim();
    let ago = humantime::parse_duration(text).ok();
    let time = (ago.and_then(|ago| SystemTime::now().checked_sub(ago)))
        .or(humantime::parse_rfc3339_weak(text).ok())
        .or(humantime::parse_rfc3339_weak(&format!("{text}T00:00:00")).ok());
    let time = time.and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    (time.map(|time| time.as_secs()))
        .ok_or("give a time ago such as 12h or 30d, or in UTC 2026-11-01 or 2026-11-01T08:00:00")
}

/// Prints what was used in the period.
pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let now = UNIX_EPOCH.elapsed()?.as_secs() + 1;
    let period = Period {
        prometheus: Prometheus(&arguments.prometheus),
        from: arguments.since,
        to: arguments.until.unwrap_or(now).min(now),
    };
    ensure!(
        period.from < period.to,
        "--since must be before --until, and in the past"
    );
    let from = date(period.from);
    let to = date(period.to);
    let vms = ledger::read(&period)?;
    ensure!(
        !vms.is_empty(),
        "Prometheus has no VM of vpapi's from {from} to {to}"
    );
    let (heads, rows) = group(vms, arguments.by);
    let coverage = period.coverage()?;
    let covered = format!(
        "Prometheus has scrapes for {:.1}% of the period",
        (1000.0 * coverage).floor() / 10.0
    );
    let mut notes = Vec::new();
    for (host, (from, to)) in period.outages()? {
        notes.push(format!(
            "{host} was not scraped from {} to {}: a VM that ran only then is missing",
            date(from),
            date(to)
        ));
    }
    if arguments.csv {
        notes.extend((coverage < 1.0).then_some(covered));
        for note in notes {
            writeln!(io::stderr(), "vpapi: {}", printable(&note))?;
        }
        write_csv(heads, &rows)?;
    } else {
        for row in &rows {
            for &(from, to) in &row.missing {
                notes.push(format!(
                    "What {} used from {} to {} is missing",
                    row.names[0],
                    date(from),
                    date(to)
                ));
            }
        }
        let legend = "- not visible   ~ estimate, or only part of the period";
        writeln!(
            io::stdout(),
            "From {from} to {to}:\n{}\n{legend}\n{covered}.",
            table(heads, &rows)
        )?;
        for note in notes {
            writeln!(io::stdout(), "{}.", printable(&note))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
