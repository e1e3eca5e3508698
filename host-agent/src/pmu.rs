//! What the host's PMU can do for guests.

use std::{fs, path::Path, sync::OnceLock};

use perf_event::{Builder, events::Hardware};

use vpapi_counters::machine::Machine;

use crate::discovery::Command;

/// Why no guest's events can be counted on a host with a mediated vPMU.
pub const MEDIATED: &str = "this host hands its PMU to guests (enable_mediated_pmu), \
    so it cannot count in them: use the guest's own vPMU";

/// Whether KVM, under `root`, is set to hand the whole PMU to guests. One host event that counts
/// guests would then stop such VMs from starting.
pub fn is_mediated(root: &Path) -> bool {
    ["kvm_intel", "kvm_amd", "kvm"].iter().any(|module| {
        let parameter = format!("sys/module/{module}/parameters/enable_mediated_pmu");
        fs::read(root.join(parameter)).is_ok_and(|value| matches!(value.first(), Some(b'Y' | b'1')))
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
    let mediated = is_mediated("/".as_ref()).then_some(MEDIATED);
    mediated.or_else(|| *FLAW.get_or_init(|| flaw(&Machine::this())))
}

/// Why guest-only counters would open here, and then count something else.
fn flaw(machine: &Machine) -> Option<&'static str> {
    if let Some(vendor) = machine.cpuinfo("vendor_id") {
        // KVM drops the GuestOnly and HostOnly bits that its guest writes.
        let amd = ["AuthenticAMD", "HygonGenuine"].contains(&vendor.as_str());
        return (amd && machine.is_virtual() && machine.has_pmu())
            .then_some("this host is itself a VM, and AMD's vPMU cannot tell its guests from it");
    }
    // Arm's KVM used to let a counter into a guest's user mode only when it loaded the vCPU.
    let release = machine.text("proc/sys/kernel/osrelease");
    let version: Vec<u32> = release
        .split(['.', '-'])
        .take(2)
        .flat_map(str::parse)
        .collect();
    let is_mended = version >= vec![6, 6]
        || machine
            .text("proc/kallsyms")
            .contains("kvm_vcpu_pmu_resync_el0");
    (!is_mended).then_some("before Linux 6.6, an arm64 host loses counts of a guest's user mode")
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

    #[test]
    fn an_old_arm_kernel_is_refused_unless_it_has_the_fix() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir_all(root.path().join("proc/sys/kernel")).unwrap();
        for (release, symbols, refused) in [
            ("6.1.0-28-arm64", "0 T kvm_vcpu_pmu_restore_guest", true),
            (
                "5.14.0-503.el9.aarch64",
                "0 T kvm_vcpu_pmu_resync_el0",
                false,
            ),
            ("6.12.9+bpo-arm64", "", false),
        ] {
            fs::write(root.path().join("proc/sys/kernel/osrelease"), release).unwrap();
            fs::write(root.path().join("proc/kallsyms"), symbols).unwrap();
            assert_eq!(
                flaw(&Machine::at(root.path())).is_some(),
                refused,
                "{release}"
            );
        }
    }

    #[test]
    fn mediation_is_read_from_the_modules_parameter() {
        let root = tempfile::tempdir().unwrap();
        let parameters = root.path().join("sys/module/kvm_amd/parameters");
        fs::create_dir_all(&parameters).unwrap();
        assert!(!is_mediated(root.path()));
        for (value, mediated) in [("N\n", false), ("Y\n", true)] {
            fs::write(parameters.join("enable_mediated_pmu"), value).unwrap();
            assert_eq!(is_mediated(root.path()), mediated);
        }
    }
}
