//! The parts of a snapshot that belong to no VM.

use serde::{Deserialize, Serialize};

use crate::blame::Tracing;
use crate::vm::{CacheUse, Pressure};

/// What the VMs share.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hardware {
    /// Those that are online.
    pub cpus: Vec<HostCpu>,
    /// The use of each L3 cache by all tasks, if resctrl is mounted.
    pub caches: Vec<CacheUse>,
    /// The time in which any of the host's tasks was stalled.
    pub pressure: Option<Pressure>,
}

/// One logical CPU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostCpu {
    /// Its number.
    pub number: u32,
    /// The lowest number on its core.
    pub core: u32,
    /// The id of its L3 cache.
    pub cache: Option<u32>,
    /// Its NUMA node.
    pub node: Option<u32>,
    /// The time for which it has run nothing.
    pub idle_ns: u64,
}

/// The agent's own cost and losses.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Agent {
    /// Its release.
    pub release: String,
    /// CPU time that it has used.
    pub cpu_ns: u64,
    /// Its resident memory.
    pub resident_bytes: u64,
    /// The descriptors of whichever of its processes holds more.
    pub descriptors: u64,
    /// Descriptors that each may hold.
    pub descriptor_limit: u64,
    /// How long this snapshot took.
    pub collection_ns: u64,
    /// Whether the latest reload of the configuration was refused.
    pub reload_failed: bool,
    /// Counters held for metering.
    pub metering_counters: u64,
    /// Guests' open connections.
    pub sessions: u64,
    /// Counters held for them.
    pub broker_counters: u64,
    /// Samples taken for their timelines.
    pub timeline_samples: u64,
    /// Samples that the kernel dropped.
    pub timeline_lost: u64,
    /// Connections and requests that were refused.
    pub refusals: u64,
    /// Callers that were no known VM.
    pub unknown_callers: u64,
    /// Processes that it may not look at, and that may be VMs.
    #[serde(default)]
    pub hidden_processes: u64,
    /// How much of the scheduler it has traced, if it divides steal by its causes.
    pub tracing: Option<Tracing>,
}

/// A process that holds a KVM VM, and that the agent does not take for one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ignored {
    /// Its id.
    pub pid: i32,
    /// The kind of cause.
    pub cause: IgnoredCause,
    /// The cause, in words.
    pub explanation: String,
}

/// Why a VM is ignored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum IgnoredCause {
    /// Its user is not trusted.
    User,
    /// Its program is no VMM that the agent knows.
    Program,
    /// The agent may not inspect it.
    Unreadable,
}

/// Energy since the agent started, in microjoules.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Energy {
    /// The time that it covers. It grows in steps, with each reading of the meters.
    pub measured_ns: u64,
    /// What each meter has measured. Some overlap: a wall meter includes the CPU packages.
    pub meters: Vec<EnergyMeter>,
    /// How the model shares out the CPU packages' energy, if a meter measures them.
    pub shares: Option<EnergyShares>,
}

/// One source of energy readings.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EnergyMeter {
    /// Unique on this host.
    pub name: String,
    /// `powercap`, `hwmon` or `nvml`.
    pub source: String,
    /// What it has measured.
    pub microjoules: u64,
}

/// The other four fields add up to `package_uj`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct EnergyShares {
    /// All CPU packages.
    pub package_uj: u64,
    /// What they would have used with nothing to do.
    pub idle_uj: u64,
    /// The share of the host's own work.
    pub host_uj: u64,
    /// The shares of the running VMs.
    pub vms_uj: u64,
    /// The shares of VMs that have stopped.
    pub ended_vms_uj: u64,
}
