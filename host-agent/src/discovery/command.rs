//! What a VMM's program and command line say about its VM.

use std::{collections::BTreeSet, path::PathBuf};

use vpapi_snapshot::Identity;

use super::{Storage, options::Options, qemu};
use crate::config::Declared;

/// The program that runs a VM.
#[derive(Clone, Debug, PartialEq)]
pub enum Vmm {
    /// QEMU, by hand or under libvirt or Proxmox.
    Qemu,
    /// Firecracker.
    Firecracker,
    /// Cloud Hypervisor.
    CloudHypervisor,
    /// Whatever the configuration vouches for.
    Declared(Declared),
}

impl Vmm {
    /// The VMM whose program has this file name.
    pub fn of_program(name: &str) -> Option<Self> {
        // After an upgrade, the old program runs on.
        let name = name.trim_end_matches(" (deleted)");
        if name.starts_with("qemu-system-") || matches!(name, "qemu-kvm" | "kvm") {
            Some(Self::Qemu)
        } else if name.starts_with("firecracker") {
            Some(Self::Firecracker)
        } else {
            name.starts_with("cloud-hypervisor")
                .then_some(Self::CloudHypervisor)
        }
    }

    /// Its name in snapshots.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Qemu => "qemu",
            Self::Firecracker => "firecracker",
            Self::CloudHypervisor => "cloud-hypervisor",
            Self::Declared(_) => "declared",
        }
    }

    /// Whether it turns its guest's vsock connections into Unix-socket connections.
    pub fn forwards_vsock(&self) -> bool {
        matches!(self, Self::Firecracker | Self::CloudHypervisor)
    }
}

/// The facts on a VMM's command line.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Command {
    /// What the VM is called.
    pub identity: Identity,
    /// The address of its vhost-vsock device.
    pub cid: Option<u32>,
    /// The sockets on which the VMM takes orders.
    pub monitors: Vec<PathBuf>,
    /// What lies behind its disks.
    pub storage: Storage,
    /// Network back ends that are no interface of the host's, each with its type.
    pub other_nics: BTreeSet<(String, String)>,
    /// The guest's state is hidden from the host.
    pub confidential: bool,
}

impl Command {
    /// Reads the `arguments` of process `pid`.
    pub fn parse(vmm: &Vmm, pid: i32, arguments: &[String]) -> Self {
        let value = |option: &str| {
            let at = arguments.iter().position(|argument| argument == option);
            let joined = |argument: &String| {
                Some(argument.strip_prefix(option)?.strip_prefix('=')?.to_owned())
            };
            at.and_then(|at| arguments.get(at + 1).cloned())
                .or_else(|| arguments.iter().find_map(joined))
        };
        let mut command = Self::default();
        match vmm {
            Vmm::Qemu => command = qemu::parse(arguments),
            Vmm::Firecracker => {
                command.identity.name = value("--id").unwrap_or_default();
                let api = value("--api-sock").unwrap_or("/run/firecracker.socket".into());
                command.monitors.push(api.into());
            }
            Vmm::CloudHypervisor => {
                let api = value("--api-socket").map(|api| Options::parse(&api, Some("path")));
                let api = api.as_ref().and_then(|api| api.get("path"));
                command.monitors.extend(api.map(PathBuf::from));
                let platform = value("--platform").map(|text| Options::parse(&text, None));
                if let Some(platform) = platform {
                    command.identity.uuid = platform
                        .get("system_uuid")
                        .or(platform.get("uuid"))
                        .map(str::to_owned);
                    command.confidential = platform.is_on("tdx") || platform.is_on("sev_snp");
                }
            }
            Vmm::Declared(declared) => {
                command.identity.name.clone_from(&declared.name);
                command.cid = declared.cid;
            }
        }
        command.identity.vmm = vmm.name().to_owned();
        if command.identity.name.is_empty() {
            command.identity.name = format!("{}-{pid}", vmm.name());
        }
        command
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(program: &str, line: &str) -> Command {
        let arguments: Vec<_> = line.split(' ').map(str::to_owned).collect();
        Command::parse(&Vmm::of_program(program).unwrap(), 7, &arguments)
    }

    #[test]
    fn programs_are_recognised_after_an_upgrade() {
        assert_eq!(Vmm::of_program("qemu-kvm (deleted)"), Some(Vmm::Qemu));
        assert_eq!(Vmm::of_program("qemu-img"), None);
    }

    #[test]
    fn micro_vms_are_named() {
        let jailed = parse(
            "firecracker-v1.7.0-x86_64",
            "/firecracker --id fn-12 --start-time-us 1",
        );
        assert_eq!(jailed.identity.name, "fn-12");
        assert_eq!(jailed.monitors, [PathBuf::from("/run/firecracker.socket")]);
        let cloud = parse(
            "cloud-hypervisor",
            "ch --api-socket=path=/a --platform uuid=1-2,tdx=on",
        );
        assert_eq!(cloud.identity.name, "cloud-hypervisor-7");
        assert_eq!(cloud.identity.uuid.as_deref(), Some("1-2"));
        assert_eq!(
            (cloud.monitors, cloud.confidential),
            (vec!["/a".into()], true)
        );
    }

    #[test]
    fn cloud_hypervisor_has_several_spellings() {
        let cloud = parse(
            "cloud-hypervisor-static",
            "ch --api-socket /a --platform system_uuid=3-4,sev_snp=True",
        );
        assert_eq!(cloud.identity.uuid.as_deref(), Some("3-4"));
        assert_eq!(
            (cloud.monitors, cloud.confidential),
            (vec!["/a".into()], true)
        );
    }
}
