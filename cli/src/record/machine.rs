//! The machine of a run, from `/proc` and `/sys` alone.

use std::collections::BTreeSet;
use std::path::Path;

use serde::{Deserialize, Serialize};
use vpapi_counters::host::{Cgroup, Mount, Topology};
use vpapi_counters::machine::Machine;

use super::Settings;

/// What is `None` is unknown, or for a limit, not set.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Description {
    pub kernel: Option<String>,
    pub cpu: Option<String>,
    pub cpus: Option<usize>,
    /// The CPUs that the command may run on.
    pub allowed_cpus: Option<String>,
    pub mhz: Option<f64>,
    pub governor: Option<String>,
    pub threads_per_core: Option<usize>,
    pub numa_nodes: Option<usize>,
    pub memory_bytes: Option<u64>,
    /// The tightest quota of the control groups, in CPUs.
    pub cpu_limit: Option<f64>,
    pub memory_limit_bytes: Option<u64>,
    /// `none` on bare metal.
    pub hypervisor: Option<String>,
    #[serde(flatten)]
    pub settings: Settings,
}

impl Description {
    pub fn read(root: &Path) -> Self {
        let machine = Machine::at(root);
        let text = |path: &str| Some(machine.text(path)).filter(|text| !text.is_empty());
        let keyed = |path, key: &str| {
            Some(
                text(path)?
                    .lines()
                    .find_map(|line| line.strip_prefix(key))?
                    .trim()
                    .to_owned(),
            )
        };
        let cpufreq = |file| text(&format!("sys/devices/system/cpu/cpu0/cpufreq/{file}"));
        let cpus = Topology::read(root).0;
        let siblings = |core| cpus.values().filter(|cpu| cpu.core == core).count();
        let nodes: BTreeSet<_> = cpus.values().filter_map(|cpu| cpu.node).collect();
        let mounts = Mount::all(root);
        let groups = |controller| {
            Cgroup::with_controller(root, &mounts, &root.join("proc/self"), controller)
        };
        let arm = || {
            Some(format!(
                "Arm {} {}",
                machine.cpuinfo("CPU implementer")?,
                machine.cpuinfo("CPU part")?
            ))
        };
        Self {
            kernel: text("proc/sys/kernel/osrelease"),
            cpu: machine.cpuinfo("model name").or_else(arm),
            cpus: Some(machine.cpus("online").len()).filter(|&count| count > 0),
            allowed_cpus: keyed("proc/self/status", "Cpus_allowed_list:"),
            mhz: (cpufreq("cpuinfo_max_freq")
                .and_then(|khz| Some(khz.parse::<f64>().ok()? / 1000.0)))
            .or_else(|| machine.cpuinfo("cpu MHz")?.parse().ok()),
            governor: cpufreq("scaling_governor"),
            threads_per_core: cpus.values().map(|cpu| siblings(cpu.core)).max(),
            numa_nodes: Some(nodes.len()).filter(|&count| count > 0),
            memory_bytes: keyed("proc/meminfo", "MemTotal:").and_then(|total| {
                total
                    .strip_suffix(" kB")?
                    .parse::<u64>()
                    .ok()?
                    .checked_mul(1024)
            }),
            cpu_limit: groups("cpu")
                .iter()
                .filter_map(Cgroup::cpus)
                .reduce(f64::min),
            memory_limit_bytes: groups("memory")
                .iter()
                .filter_map(Cgroup::memory_bytes)
                .min(),
            hypervisor: Some(hypervisor(&machine).unwrap_or_else(|| "none".into())),
            settings: Settings::read(root),
        }
    }
}

/// The hypervisor's name, as far as the kernel's files tell it. `None` on bare metal.
pub fn hypervisor(machine: &Machine) -> Option<String> {
    match machine.under_hypervisor() {
        Some(true) => {}
        Some(false) => return None,
        None => return Some("unknown: /proc and /sys do not tell".into()),
    }
    let clocks = machine.text("sys/devices/system/clocksource/clocksource0/available_clocksource");
    let states = machine.text("sys/devices/system/cpu/hotplug/states");
    let signs = format!("{clocks} {states} {}", machine.text("sys/hypervisor/type"));
    let kinds = [
        ("kvm-clock", "KVM"),
        ("x86/kvm:", "KVM"),
        ("pvtime", "KVM"),
        ("hyperv", "Hyper-V"),
        ("xen", "Xen"),
    ];
    let kind = kinds
        .into_iter()
        .find(|(sign, _)| signs.contains(sign))
        .map(|kind| kind.1);
    Some(
        match (kind, &*machine.text("sys/class/dmi/id/sys_vendor")) {
            (Some(kind), "") => kind.to_owned(),
            (Some(kind), vendor) => format!("{kind} ({vendor})"),
            (None, "") => "unnamed".to_owned(),
            (None, vendor) => vendor.to_owned(),
        },
    )
}

#[test]
fn the_tightest_limits_above_the_process_are_found() {
    let root = crate::fixture::tree(&[
        (
            "proc/cpuinfo",
            "model name\t: Xeon\ncpu MHz\t: 2400.5\nflags\t: hypervisor\n",
        ),
        ("proc/self/cgroup", "0::/jobs/one\n"),
        (
            "proc/self/mountinfo",
            "9 8 0:2 / /sys/fs/cgroup rw - cgroup2 none rw\n",
        ),
        ("sys/fs/cgroup/jobs/cpu.max", "150000 100000\n"),
        ("sys/fs/cgroup/jobs/memory.max", "max\n"),
        ("sys/fs/cgroup/jobs/one/cpu.max", "max 100000\n"),
        ("sys/fs/cgroup/jobs/one/memory.max", "4096\n"),
        (
            "sys/devices/system/clocksource/clocksource0/available_clocksource",
            "kvm-clock tsc\n",
        ),
    ]);
    let expected = Description {
        cpu: Some("Xeon".into()),
        mhz: Some(2400.5),
        cpu_limit: Some(1.5),
        memory_limit_bytes: Some(4096),
        hypervisor: Some("KVM".into()),
        settings: Settings::read(root.path()),
        ..Description::default()
    };
    assert_eq!(Description::read(root.path()), expected);
}
