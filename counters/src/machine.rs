//! What kind of machine this is, from `/proc` and `/sys` alone: no hypervisor is ever asked.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::{host::text, steal};

/// The kernel's files under one root.
#[derive(Clone, Debug)]
pub struct Machine {
    root: PathBuf,
}

/// Whether the kernel's CPU clock for a thread includes the time stolen from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StealAccounting {
    /// Stolen time is charged to whichever thread was running.
    Included,
    /// The kernel leaves it out (`CONFIG_PARAVIRT_TIME_ACCOUNTING`).
    LeftOut,
}

/// DMI vendors and products that only virtual machines have.
const VIRTUAL_PRODUCTS: &[&str] = &[
    "QEMU",
    "KVM",
    "Virtual Machine",
    "VMware",
    "Xen",
    "OpenStack",
    "Cloud Hypervisor",
    "Google Compute Engine",
    "Amazon EC2",
    "Parallels",
    "Apple Virtualization",
    "Alibaba Cloud ECS",
];

impl Machine {
    /// The machine that this process runs on.
    pub fn this() -> Self {
        Self::at("/")
    }

    /// The machine whose `/proc`, `/sys` and `/boot` lie under `root`.
    pub fn at(root: impl AsRef<Path>) -> Self {
        Self {
            root: root.as_ref().to_owned(),
        }
    }

    /// A small file's text without the space around it, or nothing if it cannot be read.
    pub fn text(&self, path: &str) -> String {
        let text = text::read(&self.root.join(path)).unwrap_or_default();
        text.trim_matches([' ', '\n', '\0']).to_owned()
    }

    /// The upstream version of the kernel. Debian calls 6.1.119 "6.1.0", and says more in its build line.
    pub fn kernel_version(&self) -> [u32; 3] {
        let build = self.text("proc/sys/kernel/version");
        let release = self.text("proc/sys/kernel/osrelease");
        let version = match build.split_once(" Debian ") {
            Some((_, version)) => version,
            None => &release,
        };
        let numbers = version.split(|c: char| !c.is_ascii_digit());
        let mut numbers = numbers.flat_map(str::parse);
        [(); 3].map(|()| numbers.next().unwrap_or_default())
    }

    /// The first CPU's value for `key` in `/proc/cpuinfo`.
    pub fn cpuinfo(&self, key: &str) -> Option<String> {
        let file = File::open(self.root.join("proc/cpuinfo")).ok()?;
        let lines = BufReader::new(file).lines().map_while(Result::ok);
        lines.take_while(|line| !line.is_empty()).find_map(|line| {
            let (name, value) = line.split_once(':')?;
            (name.trim() == key).then(|| value.trim().to_owned())
        })
    }

    /// The CPU's highest frequency, if the kernel gives one. That of an Arm guest does not.
    pub fn max_mhz(&self) -> Option<u32> {
        let scaled = self.text("sys/devices/system/cpu/cpu0/cpufreq/cpuinfo_max_freq");
        let fixed = || self.cpuinfo("cpu MHz")?.split('.').next()?.parse().ok();
        let mhz = scaled.parse().ok().map(|khz: u32| khz / 1000);
        mhz.or_else(fixed).filter(|&mhz| mhz > 0)
    }

    /// Whether the CPU is of AMD's design, as Hygon's are too.
    pub fn is_amd(&self) -> bool {
        matches!(
            self.cpuinfo("vendor_id").as_deref(),
            Some("AuthenticAMD" | "HygonGenuine")
        )
    }

    /// Whether this guest has only AMD's four oldest counters. KVM gives those to every AMD guest,
    /// also to one that was to have no vPMU.
    pub fn has_legacy_amd_vpmu(&self) -> bool {
        let flags = self.cpuinfo("flags").unwrap_or_default();
        let has = |flag| flags.split(' ').any(|listed| listed == flag);
        self.is_amd() && has("hypervisor") && !has("perfctr_core")
    }

    /// Whether this guest is shown an AMD CPU from before Zen, as under QEMU's default model. Its
    /// kernel then programs the K7's event codes, on a host that is most likely a Zen.
    pub fn uses_k7_codes(&self) -> bool {
        let family = self.cpuinfo("cpu family").and_then(|n| n.parse().ok());
        self.has_legacy_amd_vpmu() && family.is_some_and(|family: u32| family < 0x17)
    }

    /// Whether this guest is shown one of QEMU's named CPU models, such as `Skylake-Server`, and so
    /// may run on a newer CPU. No real one has such a name.
    pub fn has_named_cpu_model(&self) -> bool {
        let name = self.cpuinfo("model name").unwrap_or_default();
        let named = [
            "Intel Xeon Processor (",
            "Intel Core Processor (",
            "AMD EPYC Processor",
            "AMD EPYC-",
        ];
        named.iter().any(|start| name.starts_with(start)) && self.is_virtual()
    }

    /// A parameter of KVM or of its module for this CPU, if that is loaded and has it.
    pub fn kvm_parameter(&self, name: &str) -> Option<bool> {
        let values = ["kvm", "kvm_intel", "kvm_amd"]
            .map(|module| self.text(&format!("sys/module/{module}/parameters/{name}")));
        let value = values.into_iter().find(|value| !value.is_empty())?;
        Some(value.starts_with(['Y', '1']))
    }

    /// Whether KVM lets the CPU deliver a guest's interrupts with no exit, by APICv or AVIC.
    pub fn posts_interrupts(&self) -> bool {
        ["enable_apicv", "avic"]
            .iter()
            .any(|name| self.kvm_parameter(name) == Some(true))
    }

    /// Whether KVM is set to hand the whole PMU to guests. A hardware event that does not exclude
    /// guests then fails to open, or stops such VMs from starting.
    pub fn has_mediated_vpmu(&self) -> bool {
        self.kvm_parameter("enable_mediated_pmu") == Some(true)
    }

    /// Whether `/sys` shows the kernel's modules, so that a missing parameter means something.
    pub fn shows_modules(&self) -> bool {
        fs::read_dir(self.root.join("sys/module")).is_ok_and(|mut all| all.next().is_some())
    }

    /// Whether the kernel runs under a hypervisor. A machine that does not tell is taken for
    /// a guest, since that makes no time exact.
    pub fn is_virtual(&self) -> bool {
        self.under_hypervisor().unwrap_or(true)
    }

    /// Whether the kernel runs under a hypervisor, unless the files that would tell are hidden.
    pub fn under_hypervisor(&self) -> Option<bool> {
        if let Some(flags) = self.cpuinfo("flags") {
            return Some(flags.split(' ').any(|flag| flag == "hypervisor"));
        }
        // Arm has no such flag. A guest calls its firmware through the hypervisor, and only
        // a kernel that owns the hypervisor's level offers KVM.
        let method = self.text("sys/firmware/devicetree/base/psci/method");
        if method == "hvc" || self.has_steal_driver() {
            return Some(true);
        }
        let product = ["sys_vendor", "product_name"]
            .map(|file| self.text(&format!("sys/class/dmi/id/{file}")))
            .join(" ");
        let is_host = self.root.join("sys/class/misc/kvm").exists() || product.contains(".metal");
        if !is_host && VIRTUAL_PRODUCTS.iter().any(|name| product.contains(name)) {
            return Some(true);
        }
        // On x86 a guest may offer KVM too, and may have any vendor.
        let is_arm = self.cpuinfo("Features").is_some();
        (is_arm && (is_host || method == "smc" || !product.trim().is_empty())).then_some(false)
    }

    /// Whether the kernel shows that it has set up a steal clock. Others, KVM's on x86 among
    /// them, show only by the steal that they report.
    pub fn has_steal_driver(&self) -> bool {
        self.text("sys/devices/system/cpu/hotplug/states")
            .contains("pvtime")
            || self.text("sys/hypervisor/type") == "xen"
    }

    /// Whether the kernel is known to get steal from its hypervisor. Under Hyper-V it does not.
    fn has_steal_clock(&self) -> bool {
        let mut steal_ns = 0;
        let stat = File::open(self.root.join("proc/stat"));
        let _ = stat.and_then(|stat| steal::read_from(stat, |line| steal_ns |= line.steal_ns));
        steal_ns > 0 || self.has_steal_driver()
    }

    /// Whether the kernel configuration at `path` sets `option`. `None` if it is no such file.
    /// It has some 300 KB, so it is read only as far as the option.
    fn is_built_with(&self, path: &str, option: &str) -> Option<bool> {
        let file = File::open(self.root.join(path)).ok()?;
        let mut is_config = false;
        for line in BufReader::new(file).lines().map_while(Result::ok) {
            match line.trim_start_matches("# ").strip_prefix(option) {
                Some(rest) if rest.starts_with(['=', ' ']) => return Some(rest.starts_with("=y")),
                _ => is_config = is_config || line.contains("CONFIG_"),
            }
        }
        is_config.then_some(false)
    }

    /// How the kernel accounts steal, if its command line or its installed configuration tells.
    pub fn steal_accounting(&self) -> Option<StealAccounting> {
        let command_line = self.text("proc/cmdline");
        if command_line.split(' ').any(|word| word == "no-steal-acc") {
            return Some(StealAccounting::Included);
        }
        let release = self.text("proc/sys/kernel/osrelease");
        let configs = [
            format!("boot/config-{release}"),
            format!("lib/modules/{release}/config"),
        ];
        let is_set = |path: &String| self.is_built_with(path, "CONFIG_PARAVIRT_TIME_ACCOUNTING");
        if !configs.iter().find_map(is_set)? {
            return Some(StealAccounting::Included);
        }
        // A kernel can leave out only the steal that it is told of.
        (!command_line.is_empty() && self.has_steal_clock()).then_some(StealAccounting::LeftOut)
    }

    /// `kernel.perf_event_paranoid`, on a kernel that has perf events.
    pub fn perf_event_paranoid(&self) -> Option<i32> {
        self.text("proc/sys/kernel/perf_event_paranoid")
            .parse()
            .ok()
    }

    /// Whether the kernel has a driver for the CPU's own counters.
    pub fn has_pmu(&self) -> bool {
        !self.core_pmus().is_empty()
    }

    /// The perf types of the PMUs that belong to the CPU's cores.
    pub fn core_pmus(&self) -> Vec<u32> {
        let pmus = self.core_pmu_folders().into_iter();
        pmus.map(|(kind, _)| kind).collect()
    }

    /// Those types in order, each with its folder.
    pub(crate) fn core_pmu_folders(&self) -> Vec<(u32, PathBuf)> {
        let core = |pmu: fs::DirEntry| {
            let folder = pmu.path();
            // A kind of core that is switched off has an empty list.
            let has_cpus =
                || text::read(&folder.join("cpus")).is_ok_and(|cpus| !cpus.trim().is_empty());
            if pmu.file_name() != "cpu" && !has_cpus() {
                return None;
            }
            Some((text::value(&folder.join("type")).ok()?, folder))
        };
        let pmus = fs::read_dir(self.root.join("sys/bus/event_source/devices"));
        let mut cores: Vec<_> = pmus
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(core)
            .collect();
        cores.sort();
        cores
    }

    /// The CPUs that have the core PMU of this type, on a CPU with several.
    pub fn cpus_of_pmu(&self, kind: u32) -> Vec<u16> {
        let pmus = self.core_pmu_folders().into_iter();
        (pmus.filter(|pmu| pmu.0 == kind))
            .flat_map(|(_, folder)| Self::at(folder).list("cpus"))
            .collect()
    }

    /// The CPUs that are `online`, `present` or `possible`.
    pub fn cpus(&self, which: &str) -> Vec<u32> {
        let list = self.list(&format!("sys/devices/system/cpu/{which}"));
        list.into_iter().map(u32::from).collect()
    }

    /// A number that changes each time `cpu` comes online. It is the inode of the CPU's `topology`,
    /// which the kernel removes when the CPU goes offline.
    pub fn hotplug_generation(&self, cpu: u32) -> Option<u64> {
        let topology = format!("sys/devices/system/cpu/cpu{cpu}/topology");
        Some(self.root.join(topology).metadata().ok()?.ino())
    }

    /// The CPUs that are online, and those that are next to come online. A VM may list hundreds as
    /// possible, and each that is watched costs memory, so there are about as many of these again.
    pub fn cpus_to_watch(&self) -> [Vec<u32>; 2] {
        let online = self.cpus("online");
        let mut next = self.cpus("possible");
        next.retain(|cpu| online.binary_search(cpu).is_err());
        next.truncate(online.len().max(4));
        [online, next]
    }

    /// `kernel.perf_event_max_sample_rate`, which the kernel lowers by itself if samples take long.
    pub fn max_sample_rate(&self) -> u64 {
        let rate = self.text("proc/sys/kernel/perf_event_max_sample_rate");
        rate.parse().unwrap_or(100_000)
    }

    /// The numbers in a file such as `0-3,8`.
    pub fn list(&self, path: &str) -> Vec<u16> {
        let range = |part: &str| {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            Some(first.parse().ok()?..=last.parse().ok()?)
        };
        let text = self.text(path);
        text.split(',').filter_map(range).flatten().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with<T>(files: &[(&str, &str)], ask: impl Fn(&Machine) -> T) -> T {
        ask(&Machine::at(text::fixture(files).path()))
    }

    #[test]
    fn guests_are_told_from_hosts() {
        let vendor = ("sys/class/dmi/id/sys_vendor", "Amazon EC2\n");
        assert!(with(
            &[("proc/cpuinfo", "flags\t\t: fpu hypervisor\n")],
            Machine::is_virtual
        ));
        assert!(!with(
            &[("proc/cpuinfo", "flags\t\t: fpu vmx\n"), vendor],
            Machine::is_virtual
        ));
        assert!(with(
            &[("sys/firmware/devicetree/base/psci/method", "hvc\0")],
            Machine::is_virtual
        ));
        assert!(with(&[vendor], Machine::is_virtual));
        let metal = ("sys/class/dmi/id/product_name", "c7g.metal\n");
        assert!(!with(&[ARM, vendor, metal], Machine::is_virtual));
    }

    const ARM: (&str, &str) = ("proc/cpuinfo", "Features\t: fp asimd\n");

    #[test]
    fn hidden_files_do_not_make_a_guest_bare_metal() {
        let nested = ("sys/class/misc/kvm/dev", "10:232\n");
        let cloud = ("sys/class/dmi/id/sys_vendor", "Some Cloud\n");
        for files in [&[][..], &[ARM], &[nested, cloud]] {
            assert_eq!(with(files, Machine::under_hypervisor), None, "{files:?}");
            assert!(with(files, Machine::is_virtual));
        }
    }

    #[test]
    fn steal_accounting_follows_the_build_and_the_command_line() {
        let release = ("proc/sys/kernel/osrelease", "6.1\n");
        let on = ("boot/config-6.1", "CONFIG_PARAVIRT_TIME_ACCOUNTING=y\n");
        let off = (
            "boot/config-6.1",
            "# CONFIG_PARAVIRT_TIME_ACCOUNTING is not set\n",
        );
        let overruled = ("proc/cmdline", "quiet no-steal-acc\n");
        let quiet = ("proc/cmdline", "quiet\n");
        let [stolen, never_stolen] = ["cpu  9 0 9 9 0 0 0 4 0 0\n", "cpu  9 0 9 9 0 0 0 0 0 0\n"]
            .map(|stat| ("proc/stat", stat));
        let accounting = |files: &[_]| with(files, Machine::steal_accounting);
        assert_eq!(
            accounting(&[release, on, quiet, stolen]),
            Some(StealAccounting::LeftOut)
        );
        assert_eq!(accounting(&[release, on, quiet, never_stolen]), None);
        assert_eq!(accounting(&[release, on, stolen]), None);
        assert_eq!(
            with(&[release, off], Machine::steal_accounting),
            Some(StealAccounting::Included)
        );
        assert_eq!(
            with(&[release, on, overruled], Machine::steal_accounting),
            Some(StealAccounting::Included)
        );
        assert_eq!(with(&[release], Machine::steal_accounting), None);
    }

    #[test]
    fn cpu_lists_are_expanded() {
        let online = [("sys/devices/system/cpu/online", "0-2,5\n")];
        assert_eq!(
            with(&online, |machine| machine.cpus("online")),
            [0, 1, 2, 5]
        );
    }

    #[test]
    fn an_x86_guests_hotplug_state_proves_no_steal_clock() {
        let has = |state| {
            with(
                &[("sys/devices/system/cpu/hotplug/states", state)],
                Machine::has_steal_driver,
            )
        };
        assert!(has("201: hypervisor/arm/pvtime:online\n") && !has("201: x86/kvm:online\n"));
    }

    #[test]
    fn mediation_is_read_from_the_modules_parameter() {
        let parameter = "sys/module/kvm_amd/parameters/enable_mediated_pmu";
        assert!(!with(&[], Machine::has_mediated_vpmu));
        assert!(!with(&[(parameter, "N\n")], Machine::has_mediated_vpmu));
        assert!(with(&[(parameter, "Y\n")], Machine::has_mediated_vpmu));
    }

    #[test]
    fn hygons_cpus_are_amds() {
        let is_amd = |cpuinfo| with(&[("proc/cpuinfo", cpuinfo)], Machine::is_amd);
        assert!(is_amd("vendor_id\t: HygonGenuine\n") && !is_amd("vendor_id\t: GenuineIntel\n"));
    }

    #[test]
    fn a_kind_of_core_that_is_switched_off_has_no_pmu() {
        let pmus = [
            ("sys/bus/event_source/devices/cpu_core/type", "4\n"),
            ("sys/bus/event_source/devices/cpu_core/cpus", "0-7\n"),
            ("sys/bus/event_source/devices/cpu_atom/type", "10\n"),
            ("sys/bus/event_source/devices/cpu_atom/cpus", "\n"),
            ("sys/bus/event_source/devices/power/type", "9\n"),
        ];
        assert_eq!(with(&pmus, Machine::core_pmus), [4]);
    }
}
