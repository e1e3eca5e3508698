//! The alerts, from the rules that Prometheus loads.

use anyhow::{Context, Result};
use regex::Regex;
use yaml_rust2::{Yaml, YamlLoader};

use crate::markdown::{assert_current, source, table};

#[test]
fn every_alert_is_listed_with_what_to_do() -> Result<()> {
    let file = YamlLoader::load_from_str(&source("deploy/alerts.yml")?)?;
    let label = Regex::new(r"\{\{ \$labels\.(\w+) \}\}")?;
    let value = Regex::new(r"\{\{ \$value[^}]*\}\}")?;
    let groups = file[0]["groups"].as_vec().context("no groups")?;
    let mut rows = Vec::new();
    for rule in groups.iter().flat_map(|group| group["rules"].clone()) {
        let Some(name) = rule["alert"].as_str() else {
            continue;
        };
        let text = |field: &Yaml| {
            let text = field
                .as_str()
                .with_context(|| format!("{name} lacks a field"))?;
            let text = label.replace_all(text, "*$1*");
            anyhow::Ok(value.replace_all(&text, "*so much*").into_owned())
        };
        rows.push([
            format!("`{name}`"),
            text(&rule["labels"]["severity"])?,
            rule["for"].as_str().unwrap_or("at once").to_owned(),
            text(&rule["annotations"]["summary"])?,
            text(&rule["annotations"]["action"])?,
        ]);
    }
    let heads = ["Alert", "Severity", "After", "What it says", "What to do"];
    let intro = "# Alerts\n\n`deploy/alerts.yml` has their thresholds.";
    assert_current("alerts", &format!("{intro}\n\n{}", table(heads, &rows)))
}
