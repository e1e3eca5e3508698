//! The presets, the VM's figures and the metrics, from their catalogues.

use anyhow::Result;
use vpapi_counters::catalog::{PRESET_NAMES, common_metrics};

use crate::markdown::{assert_current, source, table};

#[test]
fn every_event_is_listed() -> Result<()> {
    let presets = PRESET_NAMES
        .iter()
        .map(|preset| [format!("`{}`", preset.name), preset.description.into()]);
    let figure =
        |[name, unit, meaning]: [&str; 3]| [format!("`vm:::{name}`"), unit.into(), meaning.into()];
    let metrics = common_metrics();
    let metrics = metrics.map(|metric| {
        [
            format!("`{}`", metric.group),
            format!("`{}`", metric.name),
            metric.unit.into(),
        ]
    });
    let page = format!(
        "# The list of events

[Events](../events.md) describes the other kinds of names.

## The whole VM

{}
## Metrics of stat

{}
The group `topdown` has `retiring`, `bad_speculation`, `frontend_bound`, `backend_bound`, and on AMD `smt_contention`.
It is for Zen 4 and 5, Ice Lake, Golden Cove, Neoverse V2, and N2 from r0p3.

## Presets

{}
## Presets that differ from PAPI's

{}",
        table(["Event", "Unit", "Meaning"], &Vec::from_iter(vpapi_agent::vm::figure_catalogue().map(figure))),
        table(["Group", "Metric", "Unit"], &Vec::from_iter(metrics)),
        table(["Preset", "Meaning"], &Vec::from_iter(presets)),
        source("counters/src/catalog/presets/differences.md")?
    );
    assert_current("events", &page)
}
