//! The looks at a job's surroundings that are too costly for each sample: its limits, its memory,
//! its libraries and its rivals.

use std::collections::BTreeSet;

use vpapi_counters::host::{Mount, TaskMemory};
use vpapi_counters::machine::Machine;

use super::cpus::Cpus;
use super::limits::{Groups, Limited};
use super::rivals::Rivals;
use crate::record::names::*;
use crate::tasks::process_folder;

/// So many of a job's processes are looked at.
const PROCESSES: usize = 16;
/// Huge pages do not matter to a smaller process.
const LARGE_BYTES: u64 = 16 << 20;
/// Threading libraries, and the variable that each takes its number of threads from.
const RUNTIMES: [(&str, &str); 5] = [
    ("libgomp", "OMP_NUM_THREADS"),
    ("libomp", "OMP_NUM_THREADS"),
    ("libiomp", "OMP_NUM_THREADS"),
    ("openblas", "OPENBLAS_NUM_THREADS"),
    ("libmkl", "MKL_NUM_THREADS"),
];

pub struct Survey {
    pub mounts: Vec<Mount>,
    groups: Groups,
    pub limited: Limited,
    pub rivals: Rivals,
    swapped_bytes: u64,
    /// The most private memory that a process has had, and how much of that was in huge pages.
    largest: Option<[u64; 2]>,
    pub threads_variable: Option<&'static str>,
    pub uses_cuda: bool,
}

impl Survey {
    pub fn new(pid: i32) -> Self {
        let mounts = Mount::all("/".as_ref());
        let mut groups = Groups::default();
        groups.follow(pid, &mounts);
        Self {
            mounts,
            groups,
            limited: Limited::default(),
            rivals: Rivals::default(),
            swapped_bytes: 0,
            largest: None,
            threads_variable: None,
            uses_cuda: false,
        }
    }

    /// `busiest` is one of the `processes`. Rivals are looked for only on `contended` CPUs.
    pub fn take(&mut self, processes: &BTreeSet<i32>, busiest: i32, contended: Option<&Cpus>) {
        if let Some(cpus) = contended {
            self.rivals.look(processes, cpus);
        }
        self.groups.follow(busiest, &self.mounts);
        self.groups.update(&mut self.limited);

        let memory = |&pid: &i32| Some((pid, TaskMemory::read(&process_folder(pid)).ok()?));
        let all: Vec<_> = processes
            .iter()
            .rev()
            .take(PROCESSES)
            .filter_map(memory)
            .collect();
        let swapped_bytes = all.iter().map(|(_, memory)| memory.swapped_bytes).sum();
        self.swapped_bytes = self.swapped_bytes.max(swapped_bytes);
        if let Some((pid, memory)) = all.iter().max_by_key(|(_, memory)| memory.resident_bytes)
            && memory.resident_bytes + memory.hugetlb_bytes >= LARGE_BYTES
        {
            self.largest = self.largest.max(private_memory(*pid, memory));
        }

        let maps = Machine::at(process_folder(busiest)).text("maps");
        let runtime = RUNTIMES.iter().find(|(library, _)| maps.contains(library));
        self.threads_variable = runtime
            .map(|(_, variable)| *variable)
            .or(self.threads_variable);
        self.uses_cuda |= maps.contains("/libcuda.so");
    }

    /// For when the job has ended.
    pub fn finish(&mut self, processes: &BTreeSet<i32>, cpus: &Cpus) {
        self.groups.update(&mut self.limited);
        if self.rivals.has_looked() {
            self.rivals.look(processes, cpus);
        }
    }

    pub fn lacks_memory(&self) -> bool {
        self.swapped_bytes > 0 || self.limited.memory_hits > 0
    }

    pub fn figures(&self) -> impl Iterator<Item = (&'static str, f64)> {
        let limit = self.limited.memory_bytes;
        let huge = self.largest.filter(|[all, _]| *all >= LARGE_BYTES);
        let figures = [
            (CPU_LIMIT, self.limited.cpus.map(|cpus| 100.0 * cpus)),
            (MEMORY_LIMIT, limit.map(|bytes| bytes as f64)),
            (MEMORY_LIMIT_HITS, Some(self.limited.memory_hits as f64)),
            (SWAPPED, Some(self.swapped_bytes as f64)),
            (
                HUGE_PAGES,
                huge.map(|[all, huge]| 100.0 * huge as f64 / all as f64),
            ),
        ];
        figures
            .into_iter()
            .filter_map(|(name, value)| Some((name, value?)))
    }
}

/// A process's private memory, and how much of it is in huge pages.
fn private_memory(pid: i32, memory: &TaskMemory) -> Option<[u64; 2]> {
    let sums = Machine::at(process_folder(pid)).text("smaps_rollup");
    let bytes = |key| {
        let rest = sums.lines().find_map(|line| line.strip_prefix(key))?;
        Some(rest.trim().strip_suffix(" kB")?.parse::<u64>().ok()? * 1024 + memory.hugetlb_bytes)
    };
    Some([bytes("Anonymous:")?, bytes("AnonHugePages:")?])
}
