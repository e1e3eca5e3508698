//! By how much counters grew in a period.
//!
//! PromQL's `increase` extrapolates, and misses all that a VM did before its first scrape. This
//! takes each counter's last value, less the one before the period.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use super::prometheus::{Labels, Prometheus, Series};

/// A sample stands for a time up to so many seconds later. Prometheus scrapes at least twice as often.
pub const FRESH: u64 = 600;
/// These tell our counters apart. Series that differ in others are copies of one counter, from
/// replicas, from several jobs, or from before and after a change of the target's labels.
const OWN_LABELS: [&str; 6] = ["vm_id", "device", "direction", "source", "event", "mode"];

pub struct Period<'a> {
    pub prometheus: Prometheus<'a>,
    /// In seconds since 1970.
    pub from: u64,
    pub to: u64,
}

pub struct Growth {
    pub value: f64,
    /// The VM is older than the period, and was not scraped at its start.
    pub is_partial: bool,
}

/// Each counter's samples from all its copies, in the order of their times.
fn merged(all: Vec<Series>) -> BTreeMap<Labels, Vec<(f64, f64)>> {
    let mut counters = BTreeMap::<_, Vec<_>>::new();
    for mut series in all {
        series
            .labels
            .retain(|name, _| OWN_LABELS.contains(&name.as_str()));
        counters
            .entry(series.labels)
            .or_default()
            .extend(series.samples);
    }
    for samples in counters.values_mut() {
        samples.sort_by(|a, b| a.0.total_cmp(&b.0));
    }
    counters
}

impl Period<'_> {
    /// Each series' latest value in the period.
    pub fn last(&self, selector: &str) -> Result<Vec<Series>> {
        let seconds = self.to - self.from;
        self.prometheus
            .at(&format!("last_over_time({selector}[{seconds}s])"), self.to)
    }

    /// Each counter's highest or lowest value, as `how` is `max` or `min`.
    fn extreme(
        &self,
        how: &str,
        selector: &str,
        seconds: u64,
        end: u64,
    ) -> Result<BTreeMap<Labels, f64>> {
        let labels = OWN_LABELS.join(", ");
        let query = format!("{how} by ({labels}) ({how}_over_time({selector}[{seconds}s]))");
        let series = self.prometheus.at(&query, end)?.into_iter();
        Ok(series
            .filter_map(|series| Some((series.labels, series.samples.first()?.1)))
            .collect())
    }

    /// `is_new` says whether a counter's VM started in the period, so that all its counts lie in it.
    pub fn growth(
        &self,
        (metric, matchers): (&str, &str),
        is_new: impl Fn(&Labels) -> bool,
    ) -> Result<Vec<(Labels, Growth)>> {
        let selector = format!("{metric}{{{matchers}}}");
        let mut before = self.extreme("max", &selector, FRESH, self.from)?;
        let mut first = self.extreme("min", &selector, self.to - self.from, self.to)?;
        let mut last = self.extreme("max", &selector, self.to - self.from, self.to)?;
        for (labels, samples) in self.fallen(metric, matchers)? {
            let totals = without_resets(&samples);
            let (earlier, within) =
                totals.split_at(samples.partition_point(|sample| sample.0 <= self.from as f64));
            before.extend(earlier.last().map(|&total| (labels.clone(), total)));
            first.extend(within.first().map(|&total| (labels.clone(), total)));
            last.extend(within.last().map(|&total| (labels, total)));
        }
        let growth = |(labels, last): (Labels, f64)| {
            let base = before
                .get(&labels)
                .copied()
                .or(is_new(&labels).then_some(0.0));
            let value = (last - base.or(first.get(&labels).copied()).unwrap_or(last)).max(0.0);
            let is_partial = base.is_none();
            (labels, Growth { value, is_partial })
        };
        Ok(last.into_iter().map(growth).collect())
    }

    /// All samples of the VMs that have a counter which fell, as when an agent has lost its state file.
    fn fallen(&self, metric: &str, matchers: &str) -> Result<BTreeMap<Labels, Vec<(f64, f64)>>> {
        let seconds = self.to - self.from + FRESH;
        let query = format!("resets({metric}{{{matchers}}}[{seconds}s]) > 0");
        let fallen = self.prometheus.at(&query, self.to)?;
        let ids: BTreeSet<_> = fallen
            .iter()
            .filter_map(|series| series.labels.get("vm_id"))
            .collect();
        let mut counters = BTreeMap::new();
        for id in ids {
            let id = serde_json::to_string(id)?;
            let query = format!("{metric}{{vm_id={id},{matchers}}}[{seconds}s]");
            counters.extend(merged(self.prometheus.at(&query, self.to)?));
        }
        Ok(counters)
    }
}

/// The total at each sample. The times of two replicas' samples are not exact, so a small fall is no reset.
fn without_resets(samples: &[(f64, f64)]) -> Vec<f64> {
    let mut carried = 0.0;
    let mut peak = 0.0_f64;
    let mut totals = Vec::new();
    for &(_, value) in samples {
        if value < peak / 2.0 {
            carried += std::mem::take(&mut peak);
        }
        peak = peak.max(value);
        totals.push(carried + peak);
    }
    totals
}

#[test]
fn a_reset_loses_nothing_and_a_late_replica_adds_nothing() {
    let samples = [10.0, 20.0, 19.0, 30.0, 1.0, 5.0].map(|value| (0.0, value));
    assert_eq!(
        without_resets(&samples),
        [10.0, 20.0, 20.0, 30.0, 31.0, 35.0]
    );
}
