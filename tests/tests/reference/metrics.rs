//! The metrics, from what the agent serves for a snapshot that has every figure.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use regex::Regex;
use vpapi_snapshot::Snapshot;

use crate::markdown::{assert_current, source, table};

#[test]
fn every_metric_is_listed() -> Result<()> {
    let snapshot = source("tests/released/inputs/every-metric.json")?;
    let page = vpapi_agent::report::render(&Snapshot::from_json(snapshot.as_bytes())?, true);
    let declared = Regex::new(r#"\(\("(\w+)", ""#)?;
    for found in declared.captures_iter(&source("host-agent/src/report/prometheus.rs")?) {
        let name = &found[1];
        let is_served = page.contains(&format!("# HELP vpapi_{name} "));
        assert!(is_served, "every-metric.json has no figure for {name}");
    }
    let label = Regex::new(r#"[{,](\w+)=""#)?;
    let mut rows = Vec::new();
    for family in page.split("# HELP ").skip(1) {
        let mut lines = family.lines();
        let first = lines.next().and_then(|line| line.split_once(' '));
        let (name, help) = first.context("a metric has no help")?;
        let kind = lines.next().and_then(|line| line.rsplit(' ').next());
        let labels = lines.flat_map(|line| label.captures_iter(line));
        let labels = BTreeSet::from_iter(labels.map(|found| format!("`{}`", &found[1])));
        rows.push([
            format!("`{name}`"),
            kind.context("a metric has no type")?.to_owned(),
            Vec::from_iter(labels).join(", "),
            help.to_owned(),
        ]);
    }
    rows.sort();
    let heads = ["Metric", "Type", "Labels", "Meaning"];
    let intro =
        "# Metrics\n\nThe agent serves these at `/metrics`. What it cannot see has no series.";
    assert_current("metrics", &format!("{intro}\n\n{}", table(heads, &rows)))
}
