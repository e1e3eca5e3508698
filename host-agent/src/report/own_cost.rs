//! The agent's own cost and losses.

use std::{fs, sync::atomic::Ordering::Relaxed};

use rustix::process::{Resource, getrlimit};

use crate::{agent::Agent, broker::Stats, discovery::Process, units::nanos};

#[derive(Default)]
struct Cost {
    cpu_ns: u64,
    resident_bytes: u64,
    descriptors: u64,
}

fn cost(pid: i32) -> Option<Cost> {
    let process = Process::open(pid).ok()?;
    let memory = fs::read_to_string(process.folder().join("statm")).ok()?;
    let pages: u64 = memory.split(' ').nth(1)?.parse().ok()?;
    let folder = process.folder().join("fd");
    // Since Linux 6.2, the folder's size is its number of entries.
    let descriptors = match fs::metadata(&folder).ok()?.len() {
        0 => fs::read_dir(&folder).map_or(0, |entries| entries.count() as u64),
        count => count,
    };
    Some(Cost {
        cpu_ns: nanos(process.cpu_time().ok()?),
        resident_bytes: pages * rustix::param::page_size() as u64,
        descriptors,
    })
}

/// For both processes together.
pub(super) fn read(agent: &Agent, broker: Stats) -> vpapi_snapshot::Agent {
    let pids = [std::process::id().cast_signed(), agent.broker.pid()];
    let [of_main, of_broker] = pids.map(|pid| cost(pid).unwrap_or_default());
    vpapi_snapshot::Agent {
        release: env!("CARGO_PKG_VERSION").to_owned(),
        cpu_ns: of_main.cpu_ns + of_broker.cpu_ns,
        resident_bytes: of_main.resident_bytes + of_broker.resident_bytes,
        // Each process has a limit of its own.
        descriptors: of_main.descriptors.max(of_broker.descriptors),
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
