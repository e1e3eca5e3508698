//! What a VM keeps between two readings of its memory traffic, and of its exits.

use std::{collections::BTreeMap, time::Instant};

use vpapi_snapshot::TimedExits;

/// Traffic to memory, as a guest may know it.
#[derive(Clone, Copy, Default)]
pub struct Traffic {
    pub own_bytes: u64,
    /// Through the caches that the VM's vCPUs were at.
    pub others_bytes: u64,
}

#[derive(Default)]
pub(super) struct TrafficAccount {
    pub sums: Traffic,
    pub read: Option<Instant>,
    /// By cache, the totals at that time.
    pub latest: BTreeMap<u32, Traffic>,
}

#[derive(Default)]
pub(super) struct ExitTiming {
    /// The VM's exits at the previous snapshot.
    pub counted: Option<(Instant, u64)>,
    pub timed: Option<Instant>,
    pub by_reason: BTreeMap<String, TimedExits>,
}
