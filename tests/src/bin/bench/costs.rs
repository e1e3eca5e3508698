//! The output of `cost.c` and `floor.c`.

use anyhow::{Context, Result};
use vpapi_tests::thousands;

pub struct Cost {
    pub call: String,
    pub median: i64,
    pub tail: i64,
}

pub struct Costs(pub Vec<Cost>);

impl Costs {
    pub fn parse(output: &str) -> Result<Self> {
        let cost = |line: &str| {
            let [call, median, tail] = line.split('\t').collect::<Vec<_>>()[..] else {
                return None;
            };
            Some(Cost {
                call: call.to_owned(),
                median: median.parse().ok()?,
                tail: tail.parse().ok()?,
            })
        };
        let costs = output
            .lines()
            .map(|line| cost(line).with_context(|| format!("cannot read {line:?}")));
        costs.collect::<Result<_>>().map(Self)
    }

    pub fn of(&self, call: &str) -> Option<&Cost> {
        self.0.iter().find(|cost| cost.call == call)
    }

    /// The median, the 99th percentile, and how many times `ours` that is.
    pub fn beside(&self, ours: &Cost) -> [String; 3] {
        match self.of(&ours.call) {
            Some(theirs) => [
                thousands(theirs.median),
                thousands(theirs.tail),
                format!("{:.2}x", theirs.median as f64 / ours.median as f64),
            ],
            None => ["cannot".into(), String::new(), String::new()],
        }
    }
}
