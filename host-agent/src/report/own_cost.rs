//! The agent's own cost and losses.

use std::{fs, sync::atomic::Ordering::Relaxed};

use rustix::process::{Resource, getrlimit};
use vpapi_counters::clock;

use crate::agent::Agent;

pub(super) fn read(agent: &Agent) -> vpapi_snapshot::Agent {
    let broker = agent.broker.stats();
    let cpu_ns = clock::process();
    let memory = fs::read_to_string("/proc/self/statm").unwrap_or_default();
    let pages = memory
        .split(' ')
        .nth(1)
        .and_then(|pages| pages.parse::<u64>().ok());
    // Since Linux 6.2, the folder's size is its number of entries.
    let descriptors = fs::metadata("/proc/self/fd")
        .map(|folder| folder.len())
        .ok();
    let listed = || fs::read_dir("/proc/self/fd").map_or(0, |entries| entries.count() as u64);
    vpapi_snapshot::Agent {
        release: env!("CARGO_PKG_VERSION").to_owned(),
        cpu_ns,
        resident_bytes: pages.unwrap_or_default() * rustix::param::page_size() as u64,
        descriptors: descriptors
            .filter(|&count| count > 0)
            .unwrap_or_else(listed),
        descriptor_limit: getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX),
        reload_failed: agent.reload_failed.load(Relaxed),
        sessions: broker.sessions as u64,
        broker_counters: broker.counters_held as u64,
        timeline_samples: broker.samples,
        timeline_lost: broker.lost_samples,
        refusals: broker.refusals,
        unknown_callers: agent.unknown_callers.load(Relaxed),
        ..Default::default()
    }
}
