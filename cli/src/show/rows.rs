//! A record's figures as the cells of tables.

use std::collections::{BTreeMap, BTreeSet};

use super::labels::{self, COUNTS, GROUPS};
use crate::human::{duration, relative_margin, with_unit};
use crate::ledger::Ledger;
use crate::metrics;
use crate::record::names::WAITS;
use crate::record::{Metric, Record, Run, Value, Values};
use crate::statistics::Sample;

pub type Rows = Vec<Vec<String>>;

/// The whole run's figures.
pub struct Whole<'a> {
    /// Each group that has any, with its title.
    pub groups: Vec<(&'static str, Rows)>,
    /// The names of those that some run lacks.
    pub unknown: Vec<&'a str>,
}

/// `events` are those that the user asked for.
pub fn whole<'a>(record: &'a Record, events: &[String]) -> Whole<'a> {
    let runs = &record.runs;
    let all = (runs.iter()).flat_map(|run| run.values.keys().chain(run.unknown.keys()));
    let values: Vec<_> = runs.iter().map(|run| &run.values).collect();
    let is_known = |name: &&str| values.iter().all(|run| run.contains_key(*name));
    let (known, unknown): (Vec<_>, _) = ordered(all, events).into_iter().partition(is_known);
    let has_ledger = Ledger::of(record).is_some();
    let group = |title| {
        let is_its = |name: &&str| {
            labels::find(name).map_or(COUNTS, |(group, _, _)| group) == title
                && !(has_ledger && WAITS.contains(name))
        };
        let mut rows = rows(
            &Vec::from_iter(known.iter().copied().filter(is_its)),
            &values,
        );
        if title == COUNTS {
            rows.extend(metric_rows(&Vec::from_iter(
                runs.iter().map(|run| run.metrics.clone()),
            )));
        }
        (!rows.is_empty()).then_some((title, rows))
    };
    let groups = GROUPS
        .iter()
        .filter_map(|&(title, _)| group(title))
        .collect();
    Whole { groups, unknown }
}

impl Whole<'_> {
    /// One line for all that is unknown.
    pub fn unknown_line(&self) -> Option<String> {
        let labels = Vec::from_iter(self.unknown.iter().map(|name| labels::label(name)));
        (!labels.is_empty()).then(|| format!("Unknown: {}.", labels.join(", ")))
    }
}

pub fn regions<'a>(record: &'a Record, events: &[String]) -> Vec<(&'a str, Rows)> {
    let names: BTreeSet<_> = record
        .runs
        .iter()
        .flat_map(|run| run.regions.keys())
        .collect();
    let region = |name: &'a String| {
        let values: Vec<_> = record
            .runs
            .iter()
            .filter_map(|run| run.regions.get(name))
            .collect();
        let mut rows = rows(
            &ordered(values.iter().flat_map(|run| run.keys()), events),
            &values,
        );
        rows.extend(metric_rows(
            &values
                .iter()
                .map(|run| metrics::of(run))
                .collect::<Vec<_>>(),
        ));
        (name.as_str(), rows)
    };
    names.into_iter().map(region).collect()
}

/// With its heads.
pub fn threads(run: &Run) -> Rows {
    let heads = [
        "thread",
        "pid",
        "tid",
        "CPU time",
        "share",
        "waiting for a CPU",
    ];
    let total: f64 = run.threads.iter().map(|thread| thread.cpu_ns as f64).sum();
    let rows = run.threads.iter().map(|thread| {
        vec![
            thread.name.clone(),
            thread.pid.to_string(),
            thread.tid.to_string(),
            duration(thread.cpu_ns as f64),
            format!("{:.1}%", 100.0 * thread.cpu_ns as f64 / total.max(1.0)),
            duration(thread.cpu_wait_ns as f64),
        ]
    });
    [heads.map(str::to_owned).into()]
        .into_iter()
        .chain(rows)
        .collect()
}

fn spread(sample: Sample) -> String {
    if sample.mean == 0.0 {
        return String::new();
    }
    sample
        .margin()
        .map_or(String::new(), |margin| relative_margin(margin, sample.mean))
}

/// Those that every run has.
fn metric_rows(runs: &[BTreeMap<String, Metric>]) -> Rows {
    let row = |(name, first): (&String, &Metric)| {
        let all: Vec<_> = runs
            .iter()
            .map(|run| run.get(name))
            .collect::<Option<_>>()?;
        let sample = Sample::of(all.iter().map(|metric| metric.value));
        let end = |end: fn(&Metric) -> Option<f64>| {
            let ends = all.iter().map(|metric| {
                end(metric).or((metric.low.is_none() && !metric.estimate).then_some(metric.value))
            });
            Some(ends.sum::<Option<f64>>()? / all.len() as f64)
        };
        let bounds = match (end(|metric| metric.low), end(|metric| metric.high)) {
            _ if all
                .iter()
                .all(|metric| metric.low.is_none() && !metric.estimate) =>
            {
                Some("exact".into())
            }
            (Some(low), Some(high)) => Some(format!("between {low:.3} and {high:.3}")),
            (Some(low @ 0.001..), _) => Some(format!("at least {low:.3}")),
            _ if all.iter().any(|metric| metric.estimate) => None,
            _ => Some("no bounds".into()),
        };
        let estimate = all
            .iter()
            .any(|metric| metric.estimate)
            .then(|| "estimate".to_owned());
        let notes: Vec<_> = [Some(first.unit.clone()), estimate, bounds]
            .into_iter()
            .flatten()
            .collect();
        let mean = format!("{:.3}", sample.mean);
        Some(vec![
            labels::metric_label(name).into(),
            mean,
            spread(sample),
            first.source.clone(),
            notes.join(", "),
        ])
    };
    runs.iter().take(1).flatten().filter_map(row).collect()
}

/// In the order of the groups. The other counts come after the usual ones, `events` first.
fn ordered<'a>(names: impl Iterator<Item = &'a String>, events: &[String]) -> Vec<&'a str> {
    let shown = names.filter(|name| events.contains(name) || !labels::is_internal(name));
    let mut names = Vec::from_iter(BTreeSet::from_iter(shown.map(String::as_str)));
    names.sort_by_key(|name| {
        let (title, at, _) = labels::find(name).unwrap_or((COUNTS, usize::MAX, ""));
        let group = GROUPS.iter().position(|&(group, _)| group == title);
        (
            group,
            at,
            events
                .iter()
                .position(|event| event == name)
                .unwrap_or(usize::MAX),
        )
    });
    names
}

fn rows(names: &[&str], runs: &[&Values]) -> Rows {
    let mut rows = Rows::new();
    for &name in names {
        let label = labels::label(name);
        let values: Option<Vec<_>> = runs.iter().map(|values| values.get(name)).collect();
        let Some(values) = values else {
            rows.push(vec![label.into(), "unknown".into()]);
            continue;
        };
        let sample = Sample::of(values.iter().map(|value| value.number()));
        rows.push(vec![
            label.into(),
            with_unit(name, sample.mean),
            spread(sample),
            values[0].source.clone(),
            quality(name, &values),
        ]);
    }
    rows
}

/// The quality of the mean of `values`, of which there is at least one.
fn quality(name: &str, values: &[&Value]) -> String {
    let mut sum = values[0].clone();
    for value in &values[1..] {
        sum.add(value);
    }
    if sum.is_exact() {
        return "exact".into();
    }
    let mean = |total: i64| with_unit(name, total as f64 / values.len() as f64);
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
