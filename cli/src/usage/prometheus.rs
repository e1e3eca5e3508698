//! Queries to Prometheus. They go through curl, which brings TLS, proxies and credentials.

use std::{collections::BTreeMap, process::Command};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

pub type Labels = BTreeMap<String, String>;

/// Times are in seconds since 1970.
pub struct Series {
    pub labels: Labels,
    /// Each sample's time and value.
    pub samples: Vec<(f64, f64)>,
}

#[derive(Deserialize)]
#[serde(tag = "status", rename_all = "lowercase")]
enum Answer {
    Success {
        data: Data,
        #[serde(default)]
        warnings: Vec<String>,
        /// VictoriaMetrics says it so.
        #[serde(default, rename = "isPartial")]
        is_partial: bool,
    },
    Error {
        error: String,
    },
}

#[derive(Deserialize)]
struct Data {
    result: Vec<Found>,
}

#[derive(Deserialize)]
struct Found {
    metric: Labels,
    value: Option<(f64, String)>,
    #[serde(default)]
    values: Vec<(f64, String)>,
}

/// The address of a server.
pub struct Prometheus<'a>(pub &'a str);

impl Prometheus<'_> {
    pub fn at(&self, query: &str, time: u64) -> Result<Vec<Series>> {
        self.ask("query", &[format!("query={query}"), format!("time={time}")])
    }

    /// At `end`, and every `step` before it, `count` times in all.
    pub fn range(&self, query: &str, end: u64, step: u64, count: u64) -> Result<Vec<Series>> {
        let start = end.saturating_sub((count - 1) * step);
        let fields = [
            format!("query={query}"),
            format!("start={start}"),
            format!("end={end}"),
            format!("step={step}"),
        ];
        self.ask("query_range", &fields)
    }

    fn ask(&self, route: &str, fields: &[String]) -> Result<Vec<Series>> {
        let url = format!("{}/api/v1/{route}", self.0.trim().trim_end_matches('/'));
        let mut curl = Command::new("curl");
        curl.args("--silent --show-error --compressed --netrc-optional --globoff".split(' '));
        curl.args("--proto =http,https --connect-timeout 20 --max-time 600".split(' '));
        curl.args(fields.iter().flat_map(|field| ["--data-urlencode", field]));
        let output = curl.args(["--url", &url]).output();
        let output = output.context("cannot run curl, which `vpapi usage` needs")?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        ensure!(
            output.status.success(),
            "cannot reach Prometheus: {}",
            complaint.trim()
        );
        let found = match serde_json::from_slice(&output.stdout) {
            Ok(Answer::Success {
                is_partial: true, ..
            }) => bail!("Prometheus's answer is partial"),
            Ok(Answer::Success { data, warnings, .. }) if warnings.is_empty() => data.result,
            // As when Thanos, or a remote read, could not reach a store.
            Ok(Answer::Success { warnings, .. }) => bail!(
                "Prometheus's answer may be partial: {}",
                warnings.join("; ")
            ),
            Ok(Answer::Error { error }) => bail!("Prometheus refuses the query: {error}"),
            Err(_) => bail!(
                "the answer is not from Prometheus's API: {:.100}",
                String::from_utf8_lossy(&output.stdout).trim()
            ),
        };
        let series = |mut found: Found| {
            found.metric.remove("__name__");
            let samples = found.value.into_iter().chain(found.values);
            let samples = samples.map(|(time, value)| Ok((time, value.parse()?)));
            Ok(Series {
                labels: found.metric,
                samples: samples.collect::<Result<_>>()?,
            })
        };
        found.into_iter().map(series).collect()
    }
}
