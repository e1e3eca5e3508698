//! The parts of a period of which Prometheus knows nothing.
//!
//! Totals only rise, so an outage loses nothing of a VM that is scraped before and after it.

use std::collections::BTreeSet;

use anyhow::Result;

use super::growth::{FRESH, Period};
use super::prometheus::Series;
use crate::record::whole;

/// The coverage is checked in up to so many steps,
const MAX_STEPS: u64 = 10_000;
/// each at least so many seconds long.
const MIN_STEP: u64 = 300;

/// From one time to another, in seconds since 1970.
pub type Stretch = (u64, u64);

fn seconds(time: f64) -> u64 {
    whole(time).unsigned_abs()
}

impl Period<'_> {
    /// The length of a step, and how many there are.
    fn steps(&self) -> (u64, u64) {
        let length = self.to - self.from;
        let step = MIN_STEP.max(length.div_ceil(MAX_STEPS));
        (step, length.div_ceil(step))
    }

    /// The share of the period in which Prometheus has scraped some agent.
    pub fn coverage(&self) -> Result<f64> {
        let (step, count) = self.steps();
        let scraped = |metric| format!("count(last_over_time(vpapi_{metric}_info[{step}s]))");
        let query = format!("{} or {}", scraped("agent"), scraped("vm"));
        let series = self.prometheus.range(&query, self.to, step, count)?;
        Ok(series.first().map_or(0, |series| series.samples.len()) as f64 / count as f64)
    }

    /// Each host, with a stretch in which it was not scraped. That may be two steps too long.
    pub fn outages(&self) -> Result<Vec<(String, Stretch)>> {
        let (step, count) = self.steps();
        let query = format!("count by (host_name) (last_over_time(vpapi_host_info[{step}s]))");
        let mut outages = Vec::new();
        for Series {
            mut labels,
            samples,
        } in self.prometheus.range(&query, self.to, step, count)?
        {
            let host = labels.remove("host_name").unwrap_or_default();
            let mut previous = self.to.saturating_sub(count * step);
            for time in samples
                .iter()
                .map(|sample| seconds(sample.0))
                .chain([self.to + step])
            {
                if time > previous + step {
                    outages.push((
                        host.clone(),
                        (
                            previous.saturating_sub(step).max(self.from),
                            time.min(self.to),
                        ),
                    ));
                }
                previous = time;
            }
        }
        Ok(outages)
    }

    fn ids(&self, selector: &str, length: u64, end: u64) -> Result<BTreeSet<String>> {
        let query = format!("count by (vm_id) (last_over_time({selector}[{length}s]))");
        let series = self.prometheus.at(&query, end)?.into_iter();
        Ok(series
            .filter_map(|mut series| series.labels.remove("vm_id"))
            .collect())
    }

    /// The ids of the VMs that were scraped at the period's start.
    pub fn seen_at_start(&self) -> Result<BTreeSet<String>> {
        self.ids("vpapi_vm_info", FRESH, self.from)
    }

    /// The ids of those that were scraped at its end, or were seen to have ended.
    pub fn seen_to_end(&self) -> Result<BTreeSet<String>> {
        let mut ids = self.ids("vpapi_vm_info", FRESH, self.to)?;
        ids.extend(self.ids(
            r#"vpapi_vm_state{state="ended"}"#,
            self.to - self.from,
            self.to,
        )?);
        Ok(ids)
    }

    /// The times of a VM's first and last scrapes in the period.
    pub fn scraped(&self, id: &str) -> Result<Stretch> {
        let query = format!(
            "vpapi_vm_info{{vm_id={}}}[{}s]",
            serde_json::to_string(id)?,
            self.to - self.from
        );
        let series = self.prometheus.at(&query, self.to)?;
        let times = series
            .iter()
            .flat_map(|series| &series.samples)
            .map(|sample| seconds(sample.0));
        Ok((
            times.clone().min().unwrap_or(self.to),
            times.max().unwrap_or(self.from),
        ))
    }
}
