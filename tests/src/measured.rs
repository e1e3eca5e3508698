//! The readings that the C programs print with `known.h`.

use anyhow::{Context, Result};
use serde::Deserialize;
use vpapi_lab::{Cmd, Machine};

/// One reading, beside what the program knows to be true.
#[derive(Clone, Debug, Deserialize)]
pub struct Measured {
    /// The event, or the kind of time.
    pub name: String,
    /// The length of the loop.
    pub truth: i64,
    /// What the library said.
    pub value: i64,
    /// Its lower bound.
    pub low: i64,
    /// Its upper bound, or `i64::MAX`.
    pub high: i64,
    /// Its source's name.
    pub source: String,
    /// The share of the time that was counted.
    pub share: f64,
    /// One of `papi_virt.h`'s `PAPIX_GAP_*`.
    pub gap: u32,
    /// `papi_virt.h`'s `PAPIX_EXACT` and its kin.
    pub flags: u32,
}

impl Measured {
    /// Every reading in a program's output.
    pub fn parse(output: &str) -> Result<Vec<Self>> {
        output
            .lines()
            .map(|line| serde_json::from_str(line).with_context(|| format!("in {line:?}")))
            .collect()
    }

    /// Runs a program, which must succeed, and returns its readings.
    pub fn all(machine: &Machine, cmd: Cmd) -> Result<Vec<Self>> {
        Self::parse(&machine.check(cmd)?)
    }

    /// Runs a program, which must succeed, and returns its first reading.
    pub fn first(machine: &Machine, cmd: Cmd) -> Result<Self> {
        Self::all(machine, cmd)?
            .into_iter()
            .next()
            .context("the program printed no reading")
    }

    /// How far the value is from the truth, in percent.
    pub fn error(&self) -> f64 {
        100.0 * (self.value - self.truth) as f64 / self.truth as f64
    }

    /// The larger distance from the value to a bound, in percent of the truth.
    pub fn width(&self) -> f64 {
        100.0 * (self.high - self.value).max(self.value - self.low) as f64 / self.truth as f64
    }

    /// Whether the truth lies inside the bounds.
    pub fn holds_truth(&self) -> bool {
        (self.low..=self.high).contains(&self.truth)
    }

    /// Whether the bounds hold a count that the same code can really have in the lab.
    ///
    /// Its PMU now and then counts an interrupted instruction twice, on every source. And each of
    /// the two clock reads in a brokered region takes 8 instructions more just after a whole
    /// second, or 18 more if a tick interrupts it.
    pub fn holds_a_possible_truth(&self) -> bool {
        let bounds = self.low.saturating_sub(2)..=self.high;
        [0, 8, 16, 18]
            .iter()
            .any(|more| bounds.contains(&(self.truth + more)))
    }

    /// Whether the library calls it exact.
    pub fn is_exact(&self) -> bool {
        self.flags & 0x1 != 0
    }

    /// Whether the library calls it an estimate.
    pub fn is_estimate(&self) -> bool {
        self.flags & 0x4 != 0
    }

    /// Panics unless it comes from `source` and is within `percent` of the truth.
    #[track_caller]
    pub fn assert_within(&self, percent: f64, source: &str) {
        println!("{:+.5}% {self:?}", self.error());
        assert!(
            self.error().abs() <= percent,
            "{:+.4}% is not within {percent}%: {self:?}",
            self.error()
        );
        assert_eq!(self.source, source);
    }
}
