//! The run record: what `stat` writes, and what every input of `compare` becomes.

mod machine;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use vpapi::{Quality, Reading};
use vpapi_counters::job::Job;

pub use self::machine::{Description, hypervisor};

pub const FORMAT: &str = "vpapi-run";
pub const VERSION: u32 = 1;

/// The figures that are no events.
pub mod names {
    pub const WALL: &str = "wall_ns";
    pub const USER: &str = "user_ns";
    pub const SYSTEM: &str = "system_ns";
    /// The command's part of the VM's steal, summed over its threads.
    pub const STEAL: &str = "steal_ns";
    /// Its part of the host's work for the VM.
    pub const OVERHEAD: &str = "host_overhead_ns";
    /// The CPU time that a vPMU's counters added to its context switches.
    pub const COUNTING: &str = "counting_cost_ns";
    /// The part of its steal in which the agent may have worked for this VM.
    pub const AGENT_STEAL: &str = "agent_steal_ns";
    /// CPU time without steal.
    pub const RAN: &str = "corrected_cpu_ns";
    pub const CORRECTED_WALL: &str = "corrected_wall_ns";
    /// Time on a CPU by perf's clock, which always includes steal.
    pub const TASK_CLOCK: &str = "task_clock_ns";
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub format: String,
    pub version: u32,
    #[serde(default)]
    pub command: Vec<String>,
    pub machine: Option<Description>,
    /// The job of which `stat` was one rank.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job: Option<Job>,
    pub runs: Vec<Run>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Run {
    /// As a shell gives it.
    #[serde(default)]
    pub status: u8,
    pub values: Values,
    /// Why each missing figure is missing.
    #[serde(default)]
    pub unknown: BTreeMap<String, String>,
    /// Each region's figures, summed over its calls, threads and processes.
    #[serde(default)]
    pub regions: BTreeMap<String, Values>,
    /// How many processes those come from, if that is known.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub processes: u32,
    /// How many ranks of their job have reported none.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub missing_ranks: u32,
}

fn is_zero(count: &u32) -> bool {
    *count == 0
}

pub type Values = BTreeMap<String, Value>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Value {
    pub value: i64,
    pub source: String,
    /// The truth is at least this. Without it and `estimate`, the value is exact.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub low: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub high: Option<i64>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub estimate: bool,
    /// The share of the time that was counted, if not all of it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub share: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gap: Option<String>,
}

impl Record {
    pub fn of(runs: Vec<Run>) -> Self {
        Self {
            format: FORMAT.into(),
            version: VERSION,
            command: Vec::new(),
            machine: None,
            job: None,
            runs,
        }
    }
}

impl Run {
    pub fn has_real_time(&self) -> bool {
        self.values
            .get(names::WALL)
            .is_some_and(|wall| wall.value > 0)
    }
}

impl Value {
    pub fn exact(value: i64, source: &str) -> Self {
        Self {
            value,
            source: source.into(),
            ..Self::default()
        }
    }

    pub fn estimate(value: f64, source: &str) -> Self {
        Self {
            estimate: true,
            ..Self::exact(whole(value), source)
        }
    }

    pub fn qualified(value: i64, source: &str, quality: Quality) -> Self {
        Self {
            low: quality.bounds.map(|bounds| bounds.low),
            high: quality.bounds.and_then(|bounds| bounds.high),
            estimate: quality.estimate,
            share: Some(quality.share).filter(|&share| share < 1.0),
            gap: quality.gap.map(|gap| gap.to_string()),
            ..Self::exact(value, source)
        }
    }

    /// Notes that a part is missing, which leaves only the lower bound.
    pub fn add_gap(&mut self, cause: &str) {
        (self.low, self.high) = (Some(self.bounds().0), None);
        self.gap = Some(cause.into());
    }

    pub fn number(&self) -> f64 {
        self.value as f64
    }

    pub fn is_exact(&self) -> bool {
        self.low.is_none() && !self.estimate && self.share.is_none() && self.gap.is_none()
    }

    /// The lowest and the highest that the truth can be.
    pub fn bounds(&self) -> (i64, Option<i64>) {
        match self.low {
            Some(low) => (low, self.high),
            None if self.is_exact() => (self.value, Some(self.value)),
            None => (0, None),
        }
    }

    /// Makes this the sum of both, with the worse quality.
    pub fn add(&mut self, other: &Self) {
        if self.low.is_some() || other.low.is_some() {
            let (ours, theirs) = (self.bounds(), other.bounds());
            self.low = Some(ours.0.saturating_add(theirs.0));
            self.high = ours.1.zip(theirs.1).map(|(a, b)| a.saturating_add(b));
        }
        self.value = self.value.saturating_add(other.value);
        self.estimate |= other.estimate;
        self.share = self.share.into_iter().chain(other.share).reduce(f64::min);
        self.gap = self.gap.take().or_else(|| other.gap.clone());
    }
}

impl From<Reading> for Value {
    fn from(reading: Reading) -> Self {
        Self::qualified(reading.value, reading.source.name(), reading.quality)
    }
}

/// The nearest integer.
#[expect(clippy::cast_possible_truncation, reason = "the cast saturates")]
pub fn whole(value: f64) -> i64 {
    value.round() as i64
}
