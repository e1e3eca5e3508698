//! A VM's steal, divided by its causes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// Why a vCPU that was ready had no CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StealCause {
    /// The VM had used up a CPU quota.
    Quota,
    /// Another thread of the same VM had the CPU.
    OwnThreads,
    /// Another VM had it.
    OtherVms,
    /// One of the host's own processes had it.
    Host,
    /// The agent had it.
    Agent,
    /// The CPU was idle, and slow to wake. A quota in cgroup version 1 looks the same.
    IdleCpu,
    /// The agent was sampling, and saw none of these waits.
    Unknown,
}

impl StealCause {
    /// All of them.
    pub const ALL: [Self; 7] = [
        Self::Quota,
        Self::OwnThreads,
        Self::OtherVms,
        Self::Host,
        Self::Agent,
        Self::IdleCpu,
        Self::Unknown,
    ];

    /// Its name in JSON and in labels.
    pub fn name(self) -> &'static str {
        match self {
            Self::Quota => "quota",
            Self::OwnThreads => "own_threads",
            Self::OtherVms => "other_vms",
            Self::Host => "host",
            Self::Agent => "agent",
            Self::IdleCpu => "idle_cpu",
            Self::Unknown => "unknown",
        }
    }
}

/// Nanoseconds of steal for each cause.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StealByCause(pub BTreeMap<StealCause, u64>);

impl StealByCause {
    /// The steal that has this cause.
    pub fn of(&self, cause: StealCause) -> u64 {
        self.0.get(&cause).copied().unwrap_or_default()
    }

    /// Adds to one cause.
    pub fn add(&mut self, cause: StealCause, ns: u64) {
        *self.0.entry(cause).or_default() += ns;
    }
}

/// Who hurt a VM, and how much it hurt others, while agents have traced it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Blame {
    /// The causes add up to its steal in that time.
    pub steal_ns: StealByCause,
    /// Its steal since this agent started. `culprits` and `host_processes` go no further back.
    #[serde(default)]
    pub recent_steal_ns: u64,
    /// The running VMs among [`StealCause::OtherVms`]. The worst of late comes first.
    pub culprits: Vec<Culprit>,
    /// The worst parts of [`StealCause::Host`] of late, by the name of the process. The names are untrusted.
    #[serde(default)]
    pub host_processes: BTreeMap<String, HostProcess>,
    /// The steal that it has caused other VMs, each divided by its number of vCPUs. Undivided, a
    /// small VM would seem to hurt a large one as much as it is hurt.
    pub caused_ns: u64,
    /// The waits that the agent saw from start to end. Unless it samples, they add up to the steal.
    pub waits: Waits,
}

/// The host's processes of one name that have kept a VM waiting.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostProcess {
    /// One that has done so lately.
    pub pid: i32,
    /// The steal that they have caused.
    pub steal_ns: u64,
}

/// A VM that has kept another waiting.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Culprit {
    /// Its [`Vm::id`](crate::Vm::id).
    pub id: u64,
    /// The steal that it has caused this victim.
    pub steal_ns: u64,
    /// How fast that has grown in about the last minute.
    pub ns_per_second: u64,
}

/// A histogram of the times for which vCPUs waited for a CPU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Waits {
    /// How many were no longer than each of [`Waits::LIMITS_NS`].
    pub at_most: [u64; 4],
    /// How many there were.
    pub count: u64,
    /// Their sum.
    pub total_ns: u64,
}

impl Waits {
    /// 0.1, 1, 10 and 100 ms.
    pub const LIMITS_NS: [u64; 4] = [100_000, 1_000_000, 10_000_000, 100_000_000];

    /// Adds one wait.
    pub fn add(&mut self, ns: u64) {
        self.merge(Self {
            at_most: Self::LIMITS_NS.map(|limit| u64::from(ns <= limit)),
            count: 1,
            total_ns: ns,
        });
    }

    /// Adds another histogram.
    pub fn merge(&mut self, other: Self) {
        self.at_most = std::array::from_fn(|at| self.at_most[at] + other.at_most[at]);
        self.count += other.count;
        self.total_ns += other.total_ns;
    }
}

/// How much of the host's scheduling the agent has traced.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tracing {
    /// The context switches that it saw.
    pub switches: u64,
    /// The time in which it traced, as a mean over the CPUs.
    pub traced_ns: u64,
    /// The time in which it did not, since switches came too fast.
    pub skipped_ns: u64,
}
