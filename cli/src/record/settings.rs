//! The settings that commonly make a VM slow.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};
use vpapi_counters::machine::Machine;

/// Reading one of these takes a system call, and in a VM an exit too.
const SLOW_CLOCKS: [&str; 3] = ["hpet", "acpi_pm", "pit"];
const VECTOR_FLAGS: [&str; 9] = [
    "sse4_2", "avx", "avx2", "fma", "avx512f", "amx_tile", "asimd", "sve", "sve2",
];

/// What is `None` is unknown.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    /// For transparent huge pages: `always`, `madvise` or `never`.
    pub huge_pages: Option<String>,
    pub clock_source: Option<String>,
    pub vector_extensions: Option<Vec<String>>,
    pub numa_balancing: Option<bool>,
    /// Whether an idle CPU polls for a while before it halts.
    pub idle_polling: Option<bool>,
    /// The kernel's mitigation of each flaw of the CPU that has one.
    pub mitigations: Option<BTreeMap<String, String>>,
}

impl Settings {
    pub const FOR_HUGE_PAGES: &str =
        "as root: echo always > /sys/kernel/mm/transparent_hugepage/enabled";
    pub const FOR_CLOCK: &str = "as root: write tsc or kvm-clock to /sys/devices/system/clocksource/clocksource0/current_clocksource, and remove clocksource= from the kernel's command line";
    pub const FOR_VECTORS: &str = "give the VM the host's CPU model (QEMU: -cpu host; libvirt: <cpu mode='host-passthrough'/>)";
    pub const FOR_NUMA_BALANCING: &str =
        "as root: sysctl kernel.numa_balancing=0, and bind the job's threads and memory";
    pub const FOR_IDLE_POLLING: &str =
        "if this VM has CPUs of its own, as root: modprobe cpuidle-haltpoll force=1";

    pub fn read(root: &Path) -> Self {
        let machine = Machine::at(root);
        let text = |path: &str| Some(machine.text(path)).filter(|text| !text.is_empty());
        let huge_pages = || {
            let choices = text("sys/kernel/mm/transparent_hugepage/enabled")?;
            let chosen = choices.split_once('[')?.1.split_once(']')?.0;
            // A launcher can turn them off for its children alone.
            let is_off = machine.text("proc/self/status").contains("THP_enabled:\t0");
            Some(if is_off { "never" } else { chosen }.to_owned())
        };
        let flags = (machine.cpuinfo("flags")).or_else(|| machine.cpuinfo("Features"));
        let vectors = |flags: String| {
            let flags = flags.split(' ').filter(|flag| VECTOR_FLAGS.contains(flag));
            flags.map(str::to_owned).collect()
        };
        let flaws = std::fs::read_dir(root.join("sys/devices/system/cpu/vulnerabilities"));
        let mitigation = |flaw: std::fs::DirEntry| {
            let state = std::fs::read_to_string(flaw.path()).ok()?;
            let state = state.strip_prefix("Mitigation: ")?.trim().to_owned();
            Some((flaw.file_name().into_string().ok()?, state))
        };
        let polls = |line: String| {
            line.split(' ').any(|word| word == "idle=poll")
                || machine.text("sys/devices/system/cpu/cpuidle/current_driver") == "haltpoll"
        };
        Self {
            huge_pages: huge_pages(),
            clock_source: text("sys/devices/system/clocksource/clocksource0/current_clocksource"),
            vector_extensions: flags.map(vectors),
            numa_balancing: text("proc/sys/kernel/numa_balancing").map(|mode| mode != "0"),
            idle_polling: text("proc/cmdline").map(polls),
            mitigations: (flaws.ok()).map(|all| all.flatten().filter_map(mitigation).collect()),
        }
    }

    /// The bits of the CPU's widest vectors. Those of SVE are not known.
    pub fn vector_bits(&self) -> Option<u32> {
        let extensions = self.vector_extensions.as_ref()?;
        let has = |name| extensions.iter().any(|extension| extension == name);
        Some(if has("avx512f") {
            512
        } else if has("avx") {
            256
        } else {
            128
        })
    }

    pub fn has_slow_clock(&self) -> Option<bool> {
        (self.clock_source.as_deref()).map(|source| SLOW_CLOCKS.contains(&source))
    }
}

#[test]
fn settings_are_read_as_the_kernel_spells_them() {
    let root = crate::fixture::tree(&[
        ("proc/cpuinfo", "flags\t: fpu sse4_2 avx avx_vnni\n"),
        ("proc/cmdline", "ro idle=poll\n"),
        ("proc/sys/kernel/numa_balancing", "1\n"),
        (
            "sys/kernel/mm/transparent_hugepage/enabled",
            "always [madvise] never\n",
        ),
        (
            "sys/devices/system/clocksource/clocksource0/current_clocksource",
            "hpet\n",
        ),
        (
            "sys/devices/system/cpu/vulnerabilities/meltdown",
            "Mitigation: PTI\n",
        ),
        (
            "sys/devices/system/cpu/vulnerabilities/mds",
            "Not affected\n",
        ),
    ]);
    let expected = Settings {
        huge_pages: Some("madvise".into()),
        clock_source: Some("hpet".into()),
        vector_extensions: Some(vec!["sse4_2".into(), "avx".into()]),
        numa_balancing: Some(true),
        idle_polling: Some(true),
        mitigations: Some([("meltdown".into(), "PTI".into())].into()),
    };
    assert_eq!(Settings::read(root.path()), expected);
}
