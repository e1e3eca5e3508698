//! Sets of CPUs, and what the machine has spent on them.

use std::collections::{BTreeMap, BTreeSet};

use vpapi_counters::steal::{self, CpuLine};

pub type Cpus = BTreeSet<u32>;

/// Those that a thread may run on. None, if it has ended.
pub fn affinity(thread: i32) -> Cpus {
    let cpus = vpapi_counters::affinity::of(thread);
    cpus.map(Cpus::from_iter).unwrap_or_default()
}

/// Each CPU's line of `/proc/stat` at one moment.
#[derive(Default)]
pub struct CpuTimes(BTreeMap<u32, CpuLine>);

impl CpuTimes {
    pub fn now() -> Self {
        let mut lines = BTreeMap::new();
        steal::read(|line| lines.extend(line.cpu.map(|cpu| (cpu, line)))).ok();
        Self(lines)
    }

    pub fn sum(&self, cpus: &Cpus, time: fn(&CpuLine) -> u64) -> u64 {
        let lines = cpus.iter().filter_map(|cpu| self.0.get(cpu));
        lines.map(time).fold(0, u64::saturating_add)
    }
}
