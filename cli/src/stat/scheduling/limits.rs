//! The quotas and memory limits of the control groups that a job has been seen in.

use std::collections::BTreeMap;

use vpapi_counters::host::{Cgroup, Mount};

use crate::tasks::process_folder;

#[derive(Default)]
pub struct Groups {
    /// Each with its total at first sight: of throttled time, and of hits of its memory limit.
    cpu: BTreeMap<Cgroup, u64>,
    memory: BTreeMap<Cgroup, u64>,
}

/// What they have done to the job.
#[derive(Clone, Copy, Default)]
pub struct Limited {
    pub throttled_ns: u64,
    pub cpus: Option<f64>,
    pub memory_bytes: Option<u64>,
    pub memory_hits: u64,
}

impl Groups {
    /// Adds the groups of the process `pid`.
    pub fn follow(&mut self, pid: i32, mounts: &[Mount]) {
        let process = process_folder(pid);
        let of = |controller| Cgroup::with_controller("/".as_ref(), mounts, &process, controller);
        for group in of("cpu") {
            (self.cpu.entry(group)).or_insert_with_key(|group| group.throttled_ns().unwrap_or(0));
        }
        for group in of("memory") {
            (self.memory.entry(group))
                .or_insert_with_key(|group| group.memory_limit_hits().unwrap_or(0));
        }
    }

    /// Adds what has happened so far to `limited`. A group may be removed when the job ends.
    pub fn update(&self, limited: &mut Limited) {
        for (group, &first) in &self.cpu {
            let ns = group.throttled_ns().unwrap_or(0).saturating_sub(first);
            limited.throttled_ns = limited.throttled_ns.max(ns);
            limited.cpus = limited
                .cpus
                .into_iter()
                .chain(group.cpus())
                .reduce(f64::min);
        }
        for (group, &first) in &self.memory {
            let hits = group.memory_limit_hits().unwrap_or(0).saturating_sub(first);
            limited.memory_hits = limited.memory_hits.max(hits);
            limited.memory_bytes = limited
                .memory_bytes
                .into_iter()
                .chain(group.memory_bytes())
                .min();
        }
    }
}
