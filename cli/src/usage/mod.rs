//! `vpapi usage`.

mod growth;
mod ledger;
mod missing;
mod prometheus;

use std::{
    collections::BTreeMap,
    io::{self, Write},
    process::ExitCode,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use anyhow::{Result, ensure};
use vpapi_snapshot::printable;

use self::{
    growth::Period,
    ledger::{Amount, FIGURES, Usage},
    missing::Stretch,
    prometheus::Prometheus,
};
use crate::{
    human::si,
    table::{Table, escape_formula},
};

const CSV_VERSION: &str = "1";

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

#[derive(Clone, Copy, clap::ValueEnum)]
enum Grouping {
    /// Each VM. One with a UUID keeps its row across reboots and migrations
    Vm,
    /// Each OpenStack project or KubeVirt namespace
    Project,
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

fn date(seconds: u64) -> String {
    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(seconds)).to_string()
}

struct Row {
    names: Vec<String>,
    amounts: Vec<Option<Amount>>,
    missing: Vec<Stretch>,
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

/// The heads of the names, and the rows. Those with the most CPU time come first.
fn group(mut vms: Vec<Usage>, by: Grouping) -> (&'static [&'static str], Vec<Row>) {
    vms.sort_by(|a, b| {
        a.start_time
            .unwrap_or(0.0)
            .total_cmp(&b.start_time.unwrap_or(0.0))
    });
    let mut rows = BTreeMap::<_, Row>::new();
    for vm in vms {
        let first = |labels: &[&str]| {
            let mut found = labels.iter().filter_map(|label| vm.names.get(*label));
            found.next().cloned().unwrap_or_default()
        };
        let name = first(&["vm"]);
        let project = first(&["project", "vm_namespace"]);
        let started = vm
            .start_time
            .map(|at| date(crate::record::whole(at).unsigned_abs()));
        let (id, names) = match by {
            Grouping::Vm => {
                let id = first(&["uuid", "vm_id"]);
                (
                    [name.clone(), id.clone()],
                    vec![name, project, started.unwrap_or_default(), id],
                )
            }
            Grouping::Project => {
                let id = first(&["project_id"]);
                ([project.clone(), id.clone()], vec![project, id])
            }
        };
        let amounts = vm.amounts;
        let Some(row) = rows.get_mut(&id) else {
            rows.insert(
                id,
                Row {
                    names,
                    amounts,
                    missing: vm.missing,
                },
            );
            continue;
        };
        row.missing.extend(vm.missing);
        for (sum, more) in row.amounts.iter_mut().zip(amounts) {
            let is_partial = sum.is_some() != more.is_some();
            *sum = sum.iter().chain(&more).copied().reduce(|a, b| Amount {
                value: a.value + b.value,
                is_estimate: a.is_estimate || b.is_estimate,
            });
            if let Some(sum) = sum {
                sum.is_estimate |= is_partial;
            }
        }
    }
    let mut rows: Vec<_> = rows.into_values().collect();
    let cpu = |row: &Row| row.amounts[0].unwrap_or_default().value;
    rows.sort_by(|a, b| cpu(b).total_cmp(&cpu(a)));
    match by {
        Grouping::Vm => (&["vm", "project", "started", "id"], rows),
        Grouping::Project => (&["project", "id"], rows),
    }
}

fn table(heads: &[&str], rows: &[Row]) -> Table {
    let mut table = Table::new("<".repeat(heads.len()) + &">".repeat(FIGURES.len()));
    let heads = heads.iter().map(|head| head.to_uppercase());
    table.row(&Vec::from_iter(
        heads.chain(FIGURES.map(|(_, head, _)| head.into())),
    ));
    for row in rows {
        let names = (row.names.iter()).map(|name| if name.is_empty() { "-" } else { name }.into());
        let amounts = row.amounts.iter().map(|amount| match amount {
            Some(amount) => format!(
                "{}{}",
                if amount.is_estimate { "~" } else { "" },
                si(amount.value)
            ),
            None => "-".into(),
        });
        table.row(&Vec::from_iter(names.chain(amounts)));
    }
    table
}

fn write_csv(heads: &[&str], rows: &[Row]) -> io::Result<()> {
    let mut csv = csv::Writer::from_writer(Vec::new());
    let columns = FIGURES.map(|(column, _, _)| column);
    csv.write_record(
        heads
            .iter()
            .chain(&columns)
            .chain(&["estimates", "version", "missing"]),
    )?;
    for row in rows {
        let names = row.names.iter().map(|name| escape_formula(name));
        let figures = || columns.into_iter().zip(&row.amounts);
        let amounts = figures().map(|(column, amount)| {
            let digits = if column.ends_with("_seconds") { 3 } else { 0 };
            amount.map_or(String::new(), |amount| format!("{:.digits$}", amount.value))
        });
        let estimates =
            figures().filter(|(_, amount)| amount.is_some_and(|amount| amount.is_estimate));
        let estimates = Vec::from_iter(estimates.map(|(column, _)| column)).join(" ");
        let missing = row
            .missing
            .iter()
            .map(|&(from, to)| format!("{}/{}", date(from), date(to)));
        let missing = Vec::from_iter(missing).join(" ");
        csv.write_record(
            names
                .chain(amounts)
                .chain([estimates, CSV_VERSION.into(), missing]),
        )?;
    }
    io::stdout().write_all(&csv.into_inner().map_err(io::Error::other)?)
}
