//! Two machines, by their probes.

use std::path::Path;

use anyhow::{Context, Result};
use serde_json::json;
use vpapi_snapshot::printable;

use crate::import;
use crate::record::probe::{FIGURES, Probe};
use crate::table::Table;

/// Two probes of one machine differ by less than this factor, whatever their intervals say.
const DRIFT: f64 = 1.03;

pub fn read(path: &Path) -> Result<Probe> {
    import::probe(path)?.with_context(|| format!("{} is not from `vpapi probe`", path.display()))
}

pub fn table(sides: [(&Path, &Probe); 2]) -> String {
    let mut text = String::new();
    for (role, (path, probe)) in ["baseline", "other"].into_iter().zip(sides) {
        text += &printable(&format!("{role}: {}, {}", path.display(), probe.summary()));
        text += "\n";
    }
    let [(_, baseline), (_, other)] = sides;
    let mut table = Table::new("<>><");
    table.row(&["", "baseline", "other", "the same work takes"]);
    for figure in FIGURES {
        let found = [baseline, other].map(|probe| probe.figures.get(figure.key));
        let verdict = match (found, figure.slowdown(baseline, other)) {
            ([None, None], _) => continue,
            (_, Some(ratio)) if ratio >= 2.0 => format!("{ratio:.1} times as long"),
            (_, Some(ratio)) if ratio >= DRIFT => format!("{:.0}% longer", 100.0 * (ratio - 1.0)),
            (_, Some(ratio)) if ratio <= 1.0 / DRIFT => {
                format!("{:.0}% less time", 100.0 * (1.0 - ratio))
            }
            ([Some(_), Some(_)], _) => "as long".into(),
            _ => String::new(),
        };
        let [before, now] =
            found.map(|found| found.map_or("none".into(), |found| figure.told(found.value)));
        table.row(&[figure.label, &before, &now, &verdict]);
    }
    format!("{text}\n{table}")
}

pub fn json(baseline: &Probe, other: &Probe) -> Result<String> {
    let slowdowns =
        FIGURES.map(|figure| (figure.key.into(), figure.slowdown(baseline, other).into()));
    let all = json!({
        "format": "vpapi-probe-comparison",
        "version": 1,
        "baseline": baseline,
        "other": other,
        "slowdowns": serde_json::Map::from_iter(slowdowns),
    });
    Ok(vpapi_snapshot::printable_json(&all)? + "\n")
}
