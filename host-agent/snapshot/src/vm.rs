//! One VM in a snapshot. Read, written, received and sent are from the guest's point of view.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Blame, Seen, StealByCause};

/// What a VM is called, by those who run it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    /// Any text at all: show it through [`printable`](crate::printable).
    pub name: String,
    /// `qemu`, `firecracker`, `cloud-hypervisor` or `declared`.
    pub vmm: String,
    /// `libvirt`, `openstack`, `kubevirt` or `proxmox`.
    pub manager: Option<String>,
    /// Its UUID, or its number under Proxmox.
    pub uuid: Option<String>,
    /// The name of its OpenStack project.
    pub project: Option<String>,
    /// The id of that project.
    pub project_id: Option<String>,
    /// What its tenant calls it in OpenStack or KubeVirt.
    pub instance_name: Option<String>,
    /// Its OpenStack flavor.
    pub flavor: Option<String>,
    /// The OpenStack user who owns it.
    pub user: Option<String>,
    /// Its KubeVirt namespace.
    pub namespace: Option<String>,
}

/// What a VM is doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    /// Its guest works, or is idle.
    #[default]
    Running,
    /// Its VMM keeps the vCPUs out of the guest.
    Paused,
    /// Its VMM is stopped by a signal or a debugger.
    Frozen,
    /// Its VMM has exited.
    Ended,
}

impl State {
    /// Its name in JSON and in labels.
    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Paused => "paused",
            Self::Frozen => "frozen",
            Self::Ended => "ended",
        }
    }
}

/// A VM.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Vm {
    /// Never used again while the agent runs.
    pub id: u64,
    /// No other VM on any host has it, and it outlives a restart of the agent.
    #[serde(default)]
    pub unique_id: String,
    /// When its VMM started, in seconds since 1970.
    pub start_time: Option<u64>,
    /// What it is doing.
    #[serde(default)]
    pub state: State,
    /// What it is called.
    #[serde(flatten)]
    pub identity: Identity,
    /// Its VMM's process.
    pub pid: i32,
    /// Its address on vhost-vsock.
    pub cid: Option<u32>,
    /// Its VMM is stopped by a signal or a debugger.
    pub frozen: bool,
    /// How many vCPUs it has, whether or not their threads are known yet.
    pub vcpu_count: usize,
    /// The vCPUs whose threads are known.
    pub vcpus: Vec<Vcpu>,
    /// The sum over them.
    pub time: Seen<Time>,
    /// CPU time of the VMM outside guest mode. It is an estimate, from clock ticks.
    pub host_overhead_ns: Seen<u64>,
    /// The metered events, summed over the vCPUs.
    pub events: Vec<EventCount>,
    /// Exits from guest mode.
    pub exits: Seen<Exits>,
    /// Time for which CPU quotas have held it back.
    pub throttled_ns: Seen<u64>,
    /// Its disks.
    pub disks: Vec<Device<DiskIo>>,
    /// Its network interfaces.
    pub nics: Vec<Device<NetIo>>,
    /// Its share of the CPU packages' energy, by the model.
    pub energy_uj: Seen<u64>,
    /// The causes of its steal, if the agent is configured to find them.
    pub blame: Option<Seen<Blame>>,
    /// Its VMM's memory, the guest's included.
    #[serde(default)]
    pub memory: Seen<Memory>,
    /// The time for which it was stalled.
    #[serde(default)]
    pub pressure: Seen<Pressure>,
    /// For about how long the agent has worked for its guest.
    #[serde(default)]
    pub agent_ns: u64,
    /// Its use of each L3 cache, if resctrl is mounted.
    pub caches: Option<Seen<Vec<CacheUse>>>,
    /// By reason, the exits that the agent has timed. It does that briefly, while they are frequent.
    #[serde(default)]
    pub timed_exits: BTreeMap<String, TimedExits>,
    /// Read only for a [`Query`](crate::Query) that is to explain.
    pub settings: Option<Settings>,
}

/// The use of one L3 cache, by resctrl.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CacheUse {
    /// The cache's id.
    pub cache: u32,
    /// What is in it now.
    pub occupancy_bytes: Option<u64>,
    /// The traffic between it and memory.
    pub traffic_bytes: Option<u64>,
}

/// Some exits of one reason.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TimedExits {
    /// How many.
    pub count: u64,
    /// The time until the vCPU was back in its guest. A vCPU that lost its CPU meanwhile adds none.
    pub host_ns: u64,
}

/// Where a VM may run, where its memory is, and what limits it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settings {
    /// The CPUs that any of its vCPUs may use.
    pub cpus: Vec<u32>,
    /// The folder of its own control group.
    pub cgroup: Option<String>,
    /// Each NUMA node, with the bytes that it has there.
    pub memory_by_node: Vec<(u32, u64)>,
    /// Its quota of CPU time.
    pub cpu_limit: Option<Limit>,
    /// Its limit on memory.
    pub memory_limit: Option<Limit>,
    /// The memory of all that this limit holds for.
    pub memory_under_limit_bytes: Option<u64>,
    /// Its limit on IO.
    pub io_limit: Option<Limit>,
}

/// A limit of a control group.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limit {
    /// The file that sets it.
    pub file: String,
    /// That file's first line.
    pub value: String,
}

/// The host's memory that a VM has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Memory {
    /// In RAM, huge pages included.
    pub resident_bytes: u64,
    /// In swap, without the memory that it shares with other processes.
    pub swapped_bytes: u64,
    /// In reserved huge pages.
    pub hugetlb_bytes: u64,
    /// In transparent huge pages, if it has a control group of its own that counts memory.
    pub transparent_huge_bytes: Option<u64>,
    /// Page faults that waited for a disk.
    pub major_faults: u64,
}

/// The time in which at least one of a VM's threads was stalled, by the kernel's PSI.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pressure {
    /// For a CPU.
    pub cpu_ns: u64,
    /// For memory.
    pub memory_ns: u64,
    /// For IO.
    pub io_ns: u64,
}

/// One vCPU.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Vcpu {
    /// Its number in the VM.
    pub index: u32,
    /// Its thread on the host.
    pub thread: i32,
    /// Run time and steal.
    pub time: Seen<Time>,
    /// Where it last ran.
    pub place: Option<Place>,
    /// The metered events.
    pub events: Vec<EventCount>,
    /// Exits from guest mode, where the VMM keeps KVM's statistics open.
    pub exits: Option<Exits>,
    /// Its part of [`Blame::steal_ns`].
    pub steal_ns: Option<StealByCause>,
}

/// Run time and steal.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Time {
    /// Time on a host CPU.
    pub run_ns: u64,
    /// Time spent waiting for one.
    pub steal_ns: u64,
}

/// Where a vCPU last ran.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    /// The host's CPU.
    pub cpu: u32,
    /// Its NUMA node.
    pub node: Option<u32>,
    /// A vCPU of another VM last ran on an SMT sibling of that CPU.
    pub shares_core: bool,
}

/// What the CPU was running while an event was counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    /// The guest's programs.
    GuestUser,
    /// The guest's kernel.
    GuestKernel,
    /// KVM and the VMM, on the vCPU's thread.
    Host,
    /// All three: the kernel's software events cannot tell them apart.
    All,
}

impl Mode {
    /// Its name in JSON and in labels.
    pub fn name(self) -> &'static str {
        match self {
            Self::GuestUser => "guest_user",
            Self::GuestKernel => "guest_kernel",
            Self::Host => "host",
            Self::All => "all",
        }
    }
}

/// One metered event in one mode.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EventCount {
    /// Its name, as configured.
    pub event: String,
    /// The mode.
    pub mode: Mode,
    /// The count while agents have metered it.
    pub count: Seen<Count>,
}

/// A count, and how much of it was really counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Count {
    /// Scaled up for the time in which the counter was off the PMU.
    pub value: u64,
    /// How long the counter was enabled.
    pub enabled_ns: u64,
    /// How long it was on the PMU. If that is less than `enabled_ns`, `value` is an estimate.
    pub running_ns: u64,
}

/// Exits from guest mode.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Exits {
    /// All of them.
    pub total: u64,
    /// Those that KVM counts by reason. The reasons overlap, and do not cover every exit.
    pub reasons: BTreeMap<String, u64>,
}

/// A disk or a network interface.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Device<T> {
    /// Unique among the VM's devices of its kind.
    pub name: String,
    /// Where the figures come from, such as `qmp` or `tap`.
    pub source: String,
    /// The source counts at another layer than the guest's device, so its totals may differ.
    pub estimate: bool,
    /// The VMM did not answer in time, so the figures are its previous ones.
    pub stale: bool,
    /// The totals.
    pub io: Seen<T>,
}

/// Totals of a disk.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DiskIo {
    /// Bytes read.
    pub read_bytes: u64,
    /// Bytes written.
    pub write_bytes: u64,
    /// Reads, if the source counts them.
    pub read_ops: Option<u64>,
    /// Writes, if the source counts them.
    pub write_ops: Option<u64>,
    /// The time that all reads took, if the source knows it.
    pub read_ns: Option<u64>,
    /// The time that all writes took.
    pub write_ns: Option<u64>,
}

/// Totals of a network interface.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NetIo {
    /// Bytes that the guest received.
    pub rx_bytes: u64,
    /// Bytes that it sent.
    pub tx_bytes: u64,
    /// Packets that it received.
    pub rx_packets: u64,
    /// Packets that it sent.
    pub tx_packets: u64,
    /// Packets for the guest that the host dropped.
    pub rx_dropped: Option<u64>,
    /// Packets from the guest that the host dropped.
    pub tx_dropped: Option<u64>,
}

impl<T> Device<T> {
    /// A device whose figures are exact and fresh, or not visible.
    pub fn new(name: impl Into<String>, source: &str, io: Seen<T>) -> Self {
        Self {
            name: name.into(),
            source: source.to_owned(),
            estimate: false,
            stale: false,
            io,
        }
    }
}

impl std::ops::Add for Count {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            value: self.value.saturating_add(other.value),
            enabled_ns: self.enabled_ns.saturating_add(other.enabled_ns),
            running_ns: self.running_ns.saturating_add(other.running_ns),
        }
    }
}
