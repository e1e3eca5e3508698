//! The rows of a bill, as a table and as CSV.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::time::{Duration, UNIX_EPOCH};

use super::ledger::{Amount, FIGURES, Usage};
use super::missing::Stretch;
use crate::human::si;
use crate::table::{Table, escape_formula};

const CSV_VERSION: &str = "1";

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Grouping {
    /// Each VM. One with a UUID keeps its row across reboots and migrations
    Vm,
    /// Each OpenStack project or KubeVirt namespace
    Project,
}

pub fn date(seconds: u64) -> String {
    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(seconds)).to_string()
}

pub struct Row {
    pub names: Vec<String>,
    amounts: Vec<Option<Amount>>,
    pub missing: Vec<Stretch>,
}

/// The heads of the names, and the rows. Those with the most CPU time come first.
pub fn group(mut vms: Vec<Usage>, by: Grouping) -> (&'static [&'static str], Vec<Row>) {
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
            *sum = match (*sum, more) {
                (Some(sum), Some(more)) => Some(Amount {
                    value: sum.value + more.value,
                    is_estimate: sum.is_estimate || more.is_estimate,
                }),
                (Some(part), None) | (None, Some(part)) => Some(Amount {
                    is_estimate: true,
                    ..part
                }),
                (None, None) => None,
            };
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

pub fn table(heads: &[&str], rows: &[Row]) -> Table {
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

pub fn write_csv(heads: &[&str], rows: &[Row]) -> io::Result<()> {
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
