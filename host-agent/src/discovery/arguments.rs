//! Parses the command line of each kind of VMM.

use std::path::PathBuf;

use super::{Command, Vmm, options::Options, qemu};

/// Reads the `arguments` of process `pid`.
pub fn parse_arguments(vmm: &Vmm, pid: i32, arguments: &[String]) -> Command {
    let value = |option: &str| {
        let at = arguments.iter().position(|argument| argument == option);
        let joined =
            |argument: &String| Some(argument.strip_prefix(option)?.strip_prefix('=')?.to_owned());
        at.and_then(|at| arguments.get(at + 1).cloned())
            .or_else(|| arguments.iter().find_map(joined))
    };
    let mut command = Command::default();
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

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(program: &str, line: &str) -> Command {
        let arguments: Vec<_> = line.split(' ').map(str::to_owned).collect();
        parse_arguments(&Vmm::of_program(program).unwrap(), 7, &arguments)
    }

    #[test]
    fn programs_are_recognised_after_an_upgrade() {
        assert_eq!(Vmm::of_program("qemu-kvm (deleted)"), Some(Vmm::Qemu));
        assert_eq!(Vmm::of_program(".qemu-kvm-wrapped_"), Some(Vmm::Qemu));
        assert_eq!(Vmm::of_program("qemu-img"), None);
    }

    #[test]
    fn a_kubevirt_vm_has_its_namespace() {
        let names = |more| {
            let line = format!("qemu -name guest=lab_web-1,debug-threads=on {more}");
            let identity = parse("qemu-kvm", &line).identity;
            identity.namespace.zip(identity.instance_name)
        };
        let expected = Some(("lab".to_owned(), "web-1".to_owned()));
        assert_eq!(names("-smbios type=1,manufacturer=KubeVirt"), expected);
        assert_eq!(
            names("-object secret,file=/var/run/kubevirt-private/key"),
            expected
        );
        assert_eq!(names("-m 512"), None);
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
