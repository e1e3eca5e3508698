//! What `vpapi probe` has measured of a machine.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Description;
use crate::human::{duration, si};
use crate::statistics::Interval;

pub const FORMAT: &str = "vpapi-probe";
pub const VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Probe {
    pub format: String,
    pub version: u32,
    pub machine: Description,
    /// How many threads the figures for all CPUs had.
    pub threads: usize,
    /// By the keys of [`FIGURES`].
    pub figures: BTreeMap<String, Interval>,
}

impl Probe {
    /// Its machine, in a few words.
    pub fn summary(&self) -> String {
        let cpu = self.machine.cpu.as_deref().unwrap_or("an unknown CPU");
        let place = match self.machine.hypervisor.as_deref() {
            Some("none") => ", on bare metal".into(),
            Some(name) => format!(", in a VM: {name}"),
            None => String::new(),
        };
        format!("{} CPUs of {cpu}{place}", self.threads)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Unit {
    /// So many of these in a second. More is better.
    Rate(&'static str),
    Nanoseconds,
    Percent,
}

#[derive(Clone, Copy)]
pub struct Figure {
    pub key: &'static str,
    pub label: &'static str,
    pub unit: Unit,
}

const fn figure(key: &'static str, label: &'static str, unit: Unit) -> Figure {
    Figure { key, label, unit }
}

const FLOPS: Unit = Unit::Rate("FLOP/s");
const BYTES: Unit = Unit::Rate("B/s");

pub const CLOCK: Figure = figure("clock_hz", "clock rate", Unit::Rate("Hz"));
/// In the order of [`Kind::FLOAT`](super::Kind::FLOAT).
pub const ARITHMETIC: [Figure; 4] = [
    figure("flops_scalar", "scalar arithmetic", FLOPS),
    figure("flops_128", "128-bit arithmetic", FLOPS),
    figure("flops_256", "256-bit arithmetic", FLOPS),
    figure("flops_512", "512-bit arithmetic", FLOPS),
];
pub const ARITHMETIC_ALL: Figure = figure("flops_all", "widest arithmetic, all CPUs", FLOPS);
pub const READ: Figure = figure("read_bytes_per_second", "memory reads", BYTES);
pub const READ_ALL: Figure = figure("read_all_bytes_per_second", "memory reads, all CPUs", BYTES);
pub const TRIAD: Figure = figure("triad_bytes_per_second", "memory triad", BYTES);
pub const TRIAD_ALL: Figure = figure(
    "triad_all_bytes_per_second",
    "memory triad, all CPUs",
    BYTES,
);
pub const LATENCY: Figure = figure("latency_ns", "memory latency", Unit::Nanoseconds);
pub const LATENCY_ALL: Figure = figure(
    "latency_all_ns",
    "memory latency, all CPUs",
    Unit::Nanoseconds,
);
pub const TLB_MISS: Figure = figure("tlb_miss_ns", "a TLB miss", Unit::Nanoseconds);
pub const EXIT: Figure = figure("exit_ns", "an exit (cpuid)", Unit::Nanoseconds);
pub const SYSTEM_CALL: Figure = figure("system_call_ns", "a system call", Unit::Nanoseconds);
pub const WAKE_UP: Figure = figure("wake_up_ns", "a wake-up", Unit::Nanoseconds);
pub const NOISE: Figure = figure("noise_percent", "time lost to noise", Unit::Percent);

/// In the order of tables.
pub const FIGURES: [Figure; 17] = [
    CLOCK,
    ARITHMETIC[0],
    ARITHMETIC[1],
    ARITHMETIC[2],
    ARITHMETIC[3],
    ARITHMETIC_ALL,
    READ,
    READ_ALL,
    TRIAD,
    TRIAD_ALL,
    LATENCY,
    LATENCY_ALL,
    TLB_MISS,
    EXIT,
    SYSTEM_CALL,
    WAKE_UP,
    NOISE,
];

impl Figure {
    pub fn told(&self, value: f64) -> String {
        match self.unit {
            Unit::Rate(unit) => {
                let scaled = si(value);
                let digits = scaled.trim_end_matches(char::is_alphabetic);
                format!("{digits} {}{unit}", &scaled[digits.len()..])
            }
            Unit::Nanoseconds if value < 100.0 => format!("{value:.1} ns"),
            Unit::Nanoseconds => duration(value),
            Unit::Percent => format!("{value:.2}%"),
        }
    }

    /// How many times as long the same work takes on the `other` machine. `None` unless both have the
    /// figure, and their intervals lie apart.
    pub fn slowdown(&self, baseline: &Probe, other: &Probe) -> Option<f64> {
        let before = baseline.figures.get(self.key)?;
        let now = other.figures.get(self.key)?;
        if before.low <= now.high && now.low <= before.high {
            return None;
        }
        let ratio = match self.unit {
            Unit::Rate(_) => before.value / now.value,
            Unit::Nanoseconds => now.value / before.value,
            Unit::Percent => (100.0 - before.value) / (100.0 - now.value),
        };
        (ratio.is_finite() && ratio > 0.0).then_some(ratio)
    }
}
