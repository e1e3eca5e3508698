//! What the host's PMU can do for guests.

use std::{fs, path::Path, sync::OnceLock};

use perf_event::{Builder, events::Hardware};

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

/// Why hardware events of the VM with this command line cannot be counted.
pub fn obstacle(command: &Command) -> Option<&'static str> {
    if command.confidential {
        return Some("the VM is confidential, so the host cannot count in it");
    }
    // Read each time: KVM may be loaded again with other parameters.
    is_mediated("/".as_ref()).then_some(MEDIATED)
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
        builder.exclude_guest(true);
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
