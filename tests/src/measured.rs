//! The readings that the C programs print with `known.h`.

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::Value;
use vpapi_lab::{Cmd, Machine};

const EXACT: u32 = 0x1;
const BOUNDED: u32 = 0x2;
const ESTIMATE: u32 = 0x4;
/// Stands for a gap in a report or a record, which give its cause in words.
const SOME_GAP: u32 = u32::MAX;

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

    /// Each region's `PAPI_TOT_INS` in some high-level reports. Its name begins with its truth.
    pub fn regions(reports: &str) -> Result<Vec<Self>> {
        let mut readings = Vec::new();
        for report in serde_json::Deserializer::from_str(reports).into_iter::<Value>() {
            let report = report?;
            let source = &report["event_definitions"]["PAPI_TOT_INS"]["source"];
            for thread in report["threads"]
                .as_object()
                .context("no threads")?
                .values()
            {
                for (id, region) in thread["regions"].as_object().context("no regions")? {
                    let reading =
                        Self::region(region, &thread["quality"][id]["PAPI_TOT_INS"], source);
                    readings.push(reading.with_context(|| format!("cannot read {region}"))?);
                }
            }
        }
        Ok(readings)
    }

    fn region(region: &Value, quality: &Value, source: &Value) -> Option<Self> {
        let number = |text: &Value| text.as_str()?.parse::<i64>().ok();
        let name = region["name"].as_str()?;
        let value = number(&region["PAPI_TOT_INS"])?;
        let mut reading = Self {
            name: name.into(),
            truth: name.split(' ').next()?.parse().ok()?,
            value,
            low: value,
            high: value,
            source: source.as_str()?.into(),
            share: 1.0,
            gap: 0,
            flags: EXACT,
        };
        if !quality.is_null() {
            reading.low = number(&quality["low"]).unwrap_or(0);
            reading.high = number(&quality["high"]).unwrap_or(i64::MAX);
            reading.flags = if quality["estimate"].is_null() {
                BOUNDED
            } else {
                ESTIMATE
            };
            reading.gap = if quality["gap"].is_null() {
                0
            } else {
                SOME_GAP
            };
        }
        Some(reading)
    }

    /// A value of a run record, beside its `truth`.
    pub fn of_record(value: &Value, truth: i64) -> Result<Self> {
        let number = value["value"]
            .as_i64()
            .with_context(|| format!("{value} has no value"))?;
        let is_estimate = value["estimate"] == true;
        let (flags, low, high) = match value["low"].as_i64() {
            None if is_estimate => (ESTIMATE, 0, i64::MAX),
            None => (EXACT, number, number),
            Some(low) => {
                let flags = if is_estimate { ESTIMATE } else { BOUNDED };
                (flags, low, value["high"].as_i64().unwrap_or(i64::MAX))
            }
        };
        Ok(Self {
            name: String::new(),
            truth,
            value: number,
            low,
            high,
            source: value["source"].as_str().unwrap_or_default().into(),
            share: value["share"].as_f64().unwrap_or(1.0),
            gap: if value["gap"].is_null() { 0 } else { SOME_GAP },
            flags,
        })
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

    /// Whether the bounds allow the truth, or a count that is up to `own_cost` above it.
    pub fn allows(&self, own_cost: i64) -> bool {
        self.low <= self.truth + own_cost && self.truth <= self.high
    }

    /// Whether it has an upper bound, and no gap.
    pub fn is_bounded(&self) -> bool {
        self.high < i64::MAX && self.gap == 0
    }

    /// Panics unless it [allows](Self::allows) the truth. That says nothing of the bounds' width.
    #[track_caller]
    pub fn assert_allows(&self, own_cost: i64) {
        assert!(
            self.allows(own_cost),
            "the bounds exclude the truth: {self:?}"
        );
    }

    /// Panics if it has a gap, or its [width](Self::width) is over `percent`.
    #[track_caller]
    pub fn assert_width(&self, percent: f64) {
        let width = self.width();
        println!("±{width:.4}% at {}", std::panic::Location::caller());
        assert!(
            self.is_bounded() && width <= percent,
            "±{width:.4}% is wider than {percent}%: {self:?}"
        );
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
        self.flags & EXACT != 0
    }

    /// Whether the library calls it an estimate.
    pub fn is_estimate(&self) -> bool {
        self.flags & ESTIMATE != 0
    }

    /// Panics unless it comes from `source` and is within `percent` of the truth.
    #[track_caller]
    pub fn assert_within(&self, percent: f64, source: &str) {
        println!(
            "{:+.5}% at {}: {self:?}",
            self.error(),
            std::panic::Location::caller()
        );
        assert!(
            self.error().abs() <= percent,
            "{:+.4}% is not within {percent}%: {self:?}",
            self.error()
        );
        assert_eq!(self.source, source);
    }
}
