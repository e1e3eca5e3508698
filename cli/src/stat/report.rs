//! The table that `stat` prints.

use std::collections::BTreeSet;

use vpapi_snapshot::printable;

use crate::human::figure;
use crate::record::names::*;
use crate::record::{Record, Run, Value, Values};
use crate::statistics::Sample;
use crate::table::Table;

/// The figures that come first, with what people call them.
const LABELS: [(&str, &str); 10] = [
    (WALL, "real time"),
    (CORRECTED_WALL, "real time without steal"),
    (USER, "user time"),
    (SYSTEM, "system time"),
    (RAN, "CPU time without steal"),
    (STEAL, "steal"),
    (AGENT_STEAL, "steal by vpapi's agent"),
    (OVERHEAD, "host overhead"),
    (COUNTING, "cost of counting"),
    (TASK_CLOCK, "task clock"),
];

/// From this share of the real time, the cost of counting gets a warning.
const NOTICEABLE: f64 = 0.02;

pub fn summary(record: &Record, events: &[String]) -> String {
    let runs = &record.runs;
    let unknown = |name: &str| runs.iter().find_map(|run| run.unknown.get(name));
    let all = runs
        .iter()
        .flat_map(|run| run.values.keys().chain(run.unknown.keys()));
    let mut table = rows(
        &ordered(all, events),
        &runs.iter().map(|run| &run.values).collect::<Vec<_>>(),
    )
    .to_string();
    for region in runs
        .iter()
        .flat_map(|run| run.regions.keys())
        .collect::<BTreeSet<_>>()
    {
        let values: Vec<_> = runs
            .iter()
            .filter_map(|run| run.regions.get(region))
            .collect();
        let names = ordered(values.iter().flat_map(|values| values.keys()), events);
        table += &format!("\nRegion {}:\n{}", printable(region), rows(&names, &values));
    }
    let repeats = match runs.len() {
        1 => String::new(),
        count => format!(", mean of {count} runs with 95% intervals"),
    };
    let mut text = format!(
        "\n{}{repeats}:\n{table}",
        printable(&record.command.join(" "))
    );
    if let Some(ranks @ 1..) = runs.iter().map(|run| run.missing_ranks).max() {
        text += &format!(
            "\nThere are no regions from {ranks} of the ranks. For those on other machines, set PAPI_OUTPUT_DIRECTORY to a shared folder.\n"
        );
    }
    let share =
        |run: &Run| Some(run.values.get(COUNTING)?.number() / run.values.get(WALL)?.number());
    if runs
        .iter()
        .filter_map(share)
        .any(|share| share >= NOTICEABLE)
    {
        text += "\nCounting has slowed this command, since a vPMU is programmed anew at each context switch. A broker costs far less, and `-e ''` counts no events.\n";
    }
    let lack = events
        .iter()
        .map(String::as_str)
        .chain([STEAL])
        .find_map(unknown);
    if let Some(cause) = lack {
        text += &format!("\nFor more, see `vpapi doctor`: {}\n", printable(cause));
    }
    text
}

fn ordered<'a>(names: impl Iterator<Item = &'a String>, events: &[String]) -> Vec<&'a str> {
    let mut names: Vec<_> = names
        .map(String::as_str)
        .collect::<BTreeSet<_>>()
        .into_iter()
        .collect();
    let first = || {
        LABELS
            .iter()
            .map(|label| label.0)
            .chain(events.iter().map(String::as_str))
    };
    names.sort_by_key(|name| {
        first()
            .position(|known| known == *name)
            .unwrap_or(usize::MAX)
    });
    names
}

fn rows(names: &[&str], runs: &[&Values]) -> Table {
    let mut table = Table::new("<>><<");
    for &name in names {
        let label = LABELS
            .iter()
            .find(|label| label.0 == name)
            .map_or(name, |label| label.1);
        let values: Option<Vec<_>> = runs.iter().map(|values| values.get(name)).collect();
        let Some(values) = values else {
            table.row(&[label, "unknown"]);
            continue;
        };
        let sample = Sample::of(values.iter().map(|value| value.number()));
        let spread = sample.margin().filter(|_| sample.mean != 0.0);
        let spread = spread.map_or(String::new(), |margin| {
            format!("± {:.1}%", 100.0 * margin / sample.mean)
        });
        table.row(&[
            label,
            &figure(name, sample.mean),
            &spread,
            &values[0].source,
            &quality(name, &values),
        ]);
    }
    table
}

/// The quality of the mean of `values`, of which there is at least one.
pub fn quality(name: &str, values: &[&Value]) -> String {
    let mut sum = values[0].clone();
    values[1..].iter().for_each(|value| sum.add(value));
    if sum.is_exact() {
        return "exact".into();
    }
    let mean = |total: i64| figure(name, total as f64 / values.len() as f64);
    let bounds = match (sum.low, sum.high) {
        (Some(low), Some(high)) => Some(format!("between {} and {}", mean(low), mean(high))),
        (Some(low @ 1..), None) => Some(format!("at least {}", mean(low))),
        (Some(_), None) if !sum.estimate => Some("no bounds".to_owned()),
        _ => None,
    };
    let parts = [
        sum.estimate.then(|| "estimate".to_owned()),
        sum.share
            .map(|share| format!("counted {:.0}% of the time", (share * 100.0).floor())),
        bounds,
        sum.gap.map(|gap| format!("gap: {gap}")),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

/// One line for each value, with its change since `before`.
pub fn interval(seconds: f64, before: &Values, now: &Values) -> Table {
    let mut table = Table::new("><><<");
    for (name, value) in now {
        let step = value.number() - before.get(name).map_or(0.0, Value::number);
        let quality = if value.is_exact() { "exact" } else { "inexact" };
        table.row(&[
            &format!("{seconds:9.3} s"),
            name,
            &format!("{:>15}", figure(name, step)),
            &value.source,
            quality,
        ]);
    }
    table
}
