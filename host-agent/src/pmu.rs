//! What the host's PMU can do for guests.

use std::sync::OnceLock;

use perf_event::{Builder, events::Hardware};
use vpapi_counters::machine::Machine;

use crate::discovery::Command;

/// Why no guest's events can be counted on a host with a mediated vPMU.
pub const MEDIATED: &str = "this host hands its PMU to guests (enable_mediated_pmu), \
    so it cannot count in them: use the guest's own vPMU";

/// Whether KVM is set to hand the whole PMU to guests. One host event that counts
/// guests would then stop such VMs from starting.
fn is_mediated(machine: &Machine) -> bool {
    ["kvm_intel", "kvm_amd", "kvm"].iter().any(|module| {
        let parameter = format!("sys/module/{module}/parameters/enable_mediated_pmu");
        machine.text(&parameter).starts_with(['Y', '1'])
    })
}

/// Why hardware events of the VM with this command line cannot be counted, given the [`host_obstacle`].
pub fn obstacle(command: &Command, of_host: Option<&'static str>) -> Option<&'static str> {
    if command.confidential {
        return Some("the VM is confidential, so the host cannot count in it");
    }
    of_host
}

/// Why hardware events cannot be counted in any VM of this host.
pub fn host_obstacle() -> Option<&'static str> {
    static FLAW: OnceLock<Option<&str>> = OnceLock::new();
    // Read each time: KVM may be loaded again with other parameters.
    let mediated = is_mediated(&Machine::this()).then_some(MEDIATED);
    mediated.or_else(|| *FLAW.get_or_init(|| flaw(&Machine::this())))
}

/// Why guest-only counters would open here, and then count something else.
fn flaw(machine: &Machine) -> Option<&'static str> {
    if machine.cpuinfo("vendor_id").is_some() {
        // KVM drops the GuestOnly and HostOnly bits that its guest writes.
        return (machine.is_amd() && machine.is_virtual() && machine.has_pmu())
            .then_some("this host is itself a VM, and AMD's vPMU cannot tell its guests from it");
    }
    // Arm's KVM used to let a counter into a guest's user mode only when it loaded the vCPU.
    let is_mended = version(machine) >= [6, 6]
        || machine
            .text("proc/kallsyms")
            .contains("kvm_vcpu_pmu_resync_el0");
    (!is_mended).then_some("before Linux 6.6, an arm64 host loses counts of a guest's user mode")
}

/// Why the broker would credit counts to the wrong runs here. Metering needs no timeline.
pub fn timeline_flaw(machine: &Machine) -> Option<&'static str> {
    // VMX's fast path went back into the guest past `kvm_entry`.
    let affected = ([5, 8]..[5, 11]).contains(&version(machine));
    (affected && machine.cpuinfo("vendor_id").is_some() && !machine.is_amd())
        .then_some("before Linux 5.11, an Intel host does not trace every entry into a guest")
}

fn version(machine: &Machine) -> [u32; 2] {
    let release = machine.text("proc/sys/kernel/osrelease");
    let mut numbers = release
        .split(|c: char| !c.is_ascii_digit())
        .flat_map(str::parse);
    [(); 2].map(|()| numbers.next().unwrap_or_default())
}

/// How many general counters each CPU has: the largest group that the kernel accepts.
pub fn size() -> usize {
    static SIZE: OnceLock<usize> = OnceLock::new();
    // An event that has no fixed counter of its own.
    let event = if cfg!(target_arch = "x86_64") {
        Hardware::BRANCH_MISSES
    } else {
        Hardware::INSTRUCTIONS
    };
    *SIZE.get_or_init(|| {
        let mut builder = Builder::new(event);
        // Arm's driver counts a disabled leader only if it is to be enabled on exec.
        builder.exclude_guest(true).enable_on_exec(true);
        let Ok(mut leader) = builder.build() else {
            return 0;
        };
        // Members count towards the group's size only while they are enabled.
        builder.enabled(true);
        let members: Vec<_> = (1..64)
            .map_while(|_| builder.build_with_group(&mut leader).ok())
            .collect();
        1 + members.len()
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixture::Tree;

    const INTEL: &str = "vendor_id\t: GenuineIntel\nflags\t: vmx";
    const AMD: &str = "vendor_id\t: AuthenticAMD\nflags\t: svm";
    const ARM: &str = "CPU implementer\t: 0x41";

    fn host(cpuinfo: &str, release: &str) -> (Tree, Machine) {
        let tree = Tree::of(&[
            ("proc/cpuinfo", cpuinfo),
            ("proc/sys/kernel/osrelease", release),
            ("sys/bus/event_source/devices/cpu/type", "4\n"),
        ]);
        let machine = Machine::at(tree.root());
        (tree, machine)
    }

    #[test]
    fn an_old_arm_kernel_is_refused_unless_it_has_the_fix() {
        for (release, symbols, refused) in [
            ("6.1.0-28-arm64", "0 T kvm_vcpu_pmu_restore_guest", true),
            (
                "5.14.0-503.el9.aarch64",
                "0 T kvm_vcpu_pmu_resync_el0",
                false,
            ),
            ("6.12.9+bpo-arm64", "", false),
        ] {
            let (tree, machine) = host(ARM, release);
            tree.write("proc/kallsyms", symbols);
            assert_eq!(flaw(&machine).is_some(), refused, "{release}");
        }
    }

    #[test]
    fn of_x86_hosts_only_a_nested_amd_one_is_refused() {
        for (cpu, flag, refused) in [
            (AMD, "hypervisor", true),
            (AMD, "", false),
            (INTEL, "hypervisor", false),
        ] {
            let (_tree, machine) = host(&format!("{cpu} {flag}"), "6.1.0");
            assert_eq!(flaw(&machine).is_some(), refused, "{cpu} {flag}");
        }
    }

    #[test]
    fn an_old_intel_kernel_keeps_no_timeline() {
        for (cpu, release, refused) in [
            (INTEL, "5.10.0-32-amd64", true),
            (INTEL, "5.11.0", false),
            (AMD, "5.10.0-32-amd64", false),
            (ARM, "5.10.0-32-arm64", false),
        ] {
            let (_tree, machine) = host(cpu, release);
            assert_eq!(
                timeline_flaw(&machine).is_some(),
                refused,
                "{cpu} {release}"
            );
        }
    }

    #[test]
    fn mediation_is_read_from_the_modules_parameter() {
        let (tree, machine) = host(AMD, "7.0.0");
        assert!(!is_mediated(&machine));
        for (value, mediated) in [("N\n", false), ("Y\n", true)] {
            tree.write("sys/module/kvm_amd/parameters/enable_mediated_pmu", value);
            assert_eq!(is_mediated(&machine), mediated);
        }
    }
}
