//! One VM, and what the host can see of it.

mod accounts;
mod caches;
mod counters;
mod description;
mod disks;
mod exit_timing;
mod exits;
pub(crate) mod figures;
mod layout;
mod lifetime;
mod meter_counter;
mod metering;
mod monitor_state;
mod network;
mod resources;
mod vcpu;

use std::{
    collections::BTreeMap,
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::SystemTime,
};

pub use caches::caches_of_host;
pub use exit_timing::time_frequent_exits;
pub use exits::{LOCKED_DOWN, is_locked_down};
pub use figures::figure_catalogue;
pub use layout::Layout;
pub use lifetime::Lifetime;
pub use network::Namespaces;
use parking_lot::Mutex;
pub use resources::pressure_of_host;
pub use vcpu::Vcpu;
use vpapi_counters::host::{Cgroup, KvmDebugStats, TaskStat};

use crate::{
    discovery::{Command, Process, Vmm, holds_vsock, parse_arguments},
    units::{nanos, ticks},
};

/// A VM that discovery has found and trusts.
pub struct Vm {
    /// Never used again while the agent runs.
    pub id: u64,
    /// The same after a restart of the agent.
    pub unique_id: String,
    /// When its VMM started, in seconds since 1970.
    pub start_time: u64,
    /// Its VMM's process.
    pub process: Process,
    /// The kind of VMM.
    pub vmm: Vmm,
    /// The user ids of the process, when it was found.
    pub users: Vec<u32>,
    /// What its command line says.
    pub command: Command,
    layout: Mutex<layout::Cache>,
    debug_stats: Mutex<Option<KvmDebugStats>>,
    exit_timing: Mutex<accounts::ExitTiming>,
    traffic: Mutex<accounts::TrafficAccount>,
    pub(crate) lifetime: Mutex<Lifetime>,
    /// Whether a quota has been seen to hold it back.
    pub(crate) was_throttled: AtomicBool,
    last_shown: Mutex<vpapi_snapshot::Vm>,
    /// What its VMM has said of its disks.
    pub(crate) monitor: Mutex<monitor_state::MonitorState>,
    /// For about how long the broker's process has worked for it.
    pub broker_ns: AtomicU64,
    /// For how long the main process has worked on the broker's questions about it.
    pub answering_ns: AtomicU64,
}

impl Vm {
    /// Inspects `process`.
    pub fn new(id: u64, process: Process, vmm: Vmm, users: Vec<u32>) -> io::Result<Self> {
        let command = parse_arguments(&vmm, process.pid(), &process.arguments()?);
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let vm = Self {
            id,
            unique_id: process.unique_id()?,
            start_time: now.saturating_sub(process.age()?).as_secs(),
            process,
            vmm,
            users,
            command,
            layout: Mutex::default(),
            debug_stats: Mutex::default(),
            exit_timing: Mutex::default(),
            traffic: Mutex::default(),
            lifetime: Mutex::default(),
            was_throttled: AtomicBool::default(),
            last_shown: Mutex::default(),
            monitor: Mutex::default(),
            broker_ns: AtomicU64::new(0),
            answering_ns: AtomicU64::new(0),
        };
        vm.layout.lock().inspect(&vm.sources())?;
        Ok(vm)
    }

    /// Its vCPUs and devices, read again if they seem to have changed.
    pub fn layout(&self) -> Arc<Layout> {
        self.layout.lock().current(&self.sources())
    }

    fn sources(&self) -> layout::Sources<'_> {
        layout::Sources {
            id: self.id,
            process: &self.process,
            vmm: &self.vmm,
            command: &self.command,
        }
    }

    /// Its vCPUs and devices as they were last read.
    pub fn last_layout(&self) -> Arc<Layout> {
        self.layout.lock().last()
    }

    /// Its CID, unless the device has just been unplugged. Before Linux 6.2 its layout has no sign of that.
    pub fn present_cid(&self) -> Option<u32> {
        let layout = self.layout();
        let cid = layout.cid?;
        if let Some(fd) = layout.descriptors.vhost_vsock
            && !holds_vsock(self.process.folder(), fd)
        {
            return None;
        }
        Some(cid)
    }

    /// Closes the descriptors that are held for it, even if others still have an `Arc` of it.
    pub fn close(&self) {
        self.layout.lock().close();
    }

    /// Whether its VMM runs and discovery still trusts it.
    pub fn is_open(&self) -> bool {
        self.layout.lock().is_open() && self.process.is_alive()
    }

    /// For about how long the agent has worked for its guest.
    pub fn agent_ns(&self) -> u64 {
        self.broker_ns
            .load(Relaxed)
            .saturating_add(self.answering_ns.load(Relaxed))
    }

    /// Each vCPU's thread, and its steal so far.
    pub fn read_steal(&self) -> Vec<(i32, u64)> {
        let steal = |vcpu: &Arc<Vcpu>| Some((vcpu.thread, vcpu.time().ok()?.steal_ns));
        self.last_layout().vcpus.iter().filter_map(steal).collect()
    }

    /// Whether all its vCPUs wait for their VMM. Those of an idle guest wait in KVM.
    pub fn seems_paused(&self, layout: &Layout) -> bool {
        let waits = |vcpu: &Arc<Vcpu>| self.process.waits_on_futex(vcpu.thread);
        layout.descriptors.kvm && !layout.vcpus.is_empty() && layout.vcpus.iter().all(waits)
    }

    /// Time for which CPU quotas have held its vCPUs back, and whether several of them are in one
    /// group's account of that.
    pub fn throttling(&self, layout: &Layout) -> Result<(u64, bool), String> {
        let groups = (layout.groups.as_ref())
            .ok_or("the VM's control group, of version 2, cannot be read")?;
        let parts: BTreeMap<_, _> = groups
            .iter()
            .flat_map(Cgroup::throttling_accounts)
            .collect();
        let is_shared = parts.len() < layout.vcpus.len();
        let parts = parts.into_iter().map(|(group, ns)| (group.to_string(), ns));
        let ns = self.lifetime.lock().sum_of_parts("throttled", parts);
        self.was_throttled.store(ns > 0, Relaxed);
        Ok((ns, is_shared))
    }

    /// CPU time of the whole VMM outside guest mode, given the `stat` of its process.
    pub fn host_overhead_ns(&self, stat: &TaskStat) -> io::Result<u64> {
        let overhead = self
            .process
            .cpu_time()?
            .saturating_sub(ticks(stat.guest_ticks));
        let mut ns = nanos(overhead);
        let mut lifetime = self.lifetime.lock();
        lifetime.advance("overhead".into(), lifetime::Kind::Steady, &mut ns);
        Ok(ns)
    }
}
