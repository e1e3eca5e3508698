//! What happened on the host in the window, and before it.

use vpapi_snapshot::{Answer, HostCpu, Settings, Snapshot, Vm};

/// A CPU that was busy for less than this share of the window is free.
const FREE: f64 = 0.2;
/// A VM that wanted less than this much of a CPU is measured against it, so that the few
/// wake-ups of an idle VM are no cause.
const IDLE: f64 = 0.1;

pub struct Window {
    /// The totals' growth in the window.
    pub growth: Snapshot,
    /// The same for stretches before it.
    pub earlier: Vec<Snapshot>,
}

/// No settings, for a VM whose own could not be read.
static UNKNOWN: Settings = Settings {
    cpus: Vec::new(),
    cgroup: None,
    memory_by_node: Vec::new(),
    cpu_limit: None,
    memory_limit: None,
    memory_under_limit_bytes: None,
    io_limit: None,
};

pub fn settings(vm: &Vm) -> &Settings {
    vm.settings.as_ref().unwrap_or(&UNKNOWN)
}

/// The time for which a VM's vCPUs ran, or were ready to.
pub fn ready_ns(vm: &Vm) -> f64 {
    vm.time
        .value()
        .map_or(0, |time| time.run_ns + time.steal_ns) as f64
}

impl Window {
    pub fn of(answer: &Answer) -> Option<Self> {
        let pairs = answer.earlier.windows(2);
        Some(Self {
            growth: answer.now.since(answer.earlier.last()?),
            earlier: pairs.map(|pair| pair[1].since(&pair[0])).collect(),
        })
    }

    pub fn length_ns(&self) -> f64 {
        self.growth.monotonic_ns.max(1) as f64
    }

    pub fn vms(&self) -> &[Vm] {
        &self.growth.vms
    }

    pub fn cpus(&self) -> &[HostCpu] {
        &self.growth.hardware.cpus
    }

    /// `ns` as a share of the time for which `vm` ran or was ready to.
    pub fn share(&self, vm: &Vm, ns: f64) -> f64 {
        ns / ready_ns(vm).max(IDLE * self.length_ns())
    }

    /// How busy all CPUs were.
    pub fn busy_share(&self) -> f64 {
        let idle_ns: u64 = self.cpus().iter().map(|cpu| cpu.idle_ns).sum();
        (1.0 - idle_ns as f64 / self.length_ns() / self.cpus().len().max(1) as f64).max(0.0)
    }

    /// How many CPUs the VMs used or waited for.
    pub fn demand(&self) -> f64 {
        self.vms().iter().map(ready_ns).sum::<f64>() / self.length_ns()
    }

    /// `count` of the free CPUs that are `wanted`, if there are that many. First come those that no VM is
    /// pinned to, that are on the node `near`, and whose whole core is free.
    pub fn free_cpus(
        &self,
        count: usize,
        near: Option<u32>,
        wanted: impl Fn(&HostCpu) -> bool,
    ) -> Option<Vec<u32>> {
        let is_free = |cpu: &HostCpu| cpu.idle_ns as f64 > (1.0 - FREE) * self.length_ns();
        let mut free: Vec<_> = self
            .cpus()
            .iter()
            .filter(|cpu| is_free(cpu) && wanted(cpu))
            .collect();
        free.sort_by_cached_key(|cpu| {
            let mut pinned = self
                .vms()
                .iter()
                .map(|vm| &settings(vm).cpus)
                .filter(|cpus| cpus.len() < self.cpus().len());
            let mut siblings = self.cpus().iter().filter(|other| other.core == cpu.core);
            let is_reserved = pinned.any(|cpus| cpus.contains(&cpu.number));
            (
                is_reserved,
                cpu.node != near,
                !siblings.all(is_free),
                cpu.number != cpu.core,
            )
        });
        let mut chosen: Vec<_> = free
            .get(..count.max(1))?
            .iter()
            .map(|cpu| cpu.number)
            .collect();
        chosen.sort_unstable();
        Some(chosen)
    }
}

/// The NUMA node on which a VM's first vCPU last ran.
pub fn node(vm: &Vm) -> Option<u32> {
    vm.vcpus.first()?.place?.node
}
