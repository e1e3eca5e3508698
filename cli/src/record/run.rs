//! A record, and its runs.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use vpapi_counters::job::Job;

use super::{Description, Hotspots, Timeline, Value, Values, names};

pub const FORMAT: &str = "vpapi-run";
pub const VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub format: String,
    pub version: u32,
    #[serde(default)]
    pub command: Vec<String>,
    pub machine: Option<Description>,
    /// The job of which `stat` was one rank. A whole job's record has no rank.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job: Option<Job>,
    /// The node of that rank.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    /// The variables that set the number of its threads, and their binding.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub environment: BTreeMap<String, String>,
    /// That rank has more runs to make.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unfinished: bool,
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
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub metrics: BTreeMap<String, Metric>,
    #[serde(default, skip_serializing_if = "Timeline::is_empty")]
    pub timeline: Timeline,
    /// The busiest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub threads: Vec<Thread>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ranks: Vec<Rank>,
    #[serde(default, skip_serializing_if = "Names::is_empty")]
    pub names: Names,
    /// From `stat --profile`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub profile: Option<Hotspots>,
    /// The MPI profile's `functions` and `sites`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mpi: Option<serde_json::Value>,
}

/// What stood behind a run's waiting. Each list begins with the most important.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Names {
    /// Other processes that ran on its CPUs.
    pub rivals: Vec<String>,
    /// Files that it waited for, each with its device.
    pub files: Vec<String>,
    /// The far ends of sockets that it waited on.
    pub peers: Vec<String>,
    /// The variable that its threading library takes the number of threads from.
    pub threads_variable: Option<String>,
}

impl Names {
    /// The most names in a list.
    pub const MOST: usize = 3;

    fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Adds those of another run or rank, as far as there is room.
    pub fn add(&mut self, other: &Self) {
        for (ours, theirs) in [
            (&mut self.rivals, &other.rivals),
            (&mut self.files, &other.files),
            (&mut self.peers, &other.peers),
        ] {
            for name in theirs {
                if ours.len() < Self::MOST && !ours.contains(name) {
                    ours.push(name.clone());
                }
            }
        }
        if self.threads_variable.is_none() {
            self.threads_variable.clone_from(&other.threads_variable);
        }
    }
}

/// A figure that is computed from others.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Metric {
    pub value: f64,
    pub unit: String,
    pub source: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub low: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub high: Option<f64>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub estimate: bool,
}

/// A thread's times, up to the last sample in which it lived.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Thread {
    pub pid: i32,
    pub tid: i32,
    pub name: String,
    pub cpu_ns: u64,
    pub cpu_wait_ns: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rank {
    pub rank: u32,
    pub host: String,
    pub values: Values,
}

fn is_zero(count: &u32) -> bool {
    *count == 0
}

impl Record {
    pub fn of(runs: Vec<Run>) -> Self {
        Self {
            format: FORMAT.into(),
            version: VERSION,
            command: Vec::new(),
            machine: None,
            job: None,
            host: None,
            environment: BTreeMap::new(),
            unfinished: false,
            runs,
        }
    }

    /// The mean of its runs' profiles.
    pub fn hotspots(&self) -> Option<Hotspots> {
        Hotspots::mean(self.runs.iter().map(|run| run.profile.as_ref()))
    }

    /// The run whose real time is the median.
    pub fn typical_run(&self) -> Option<&Run> {
        let mut runs: Vec<_> = self.runs.iter().collect();
        runs.sort_by_key(|run| run.values.get(names::WALL).map(|wall| wall.value));
        runs.get(runs.len() / 2).copied()
    }
}

impl Run {
    pub fn number(&self, name: &str) -> Option<f64> {
        self.values.get(name).map(Value::number)
    }

    pub fn has_real_time(&self) -> bool {
        self.values
            .get(names::WALL)
            .is_some_and(|wall| wall.value > 0)
    }
}
