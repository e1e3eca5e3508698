//! The commands that pin, cap and move a VM: libvirt's for its domains, and otherwise the kernel's files.

use std::borrow::Cow;

use vpapi_snapshot::{Limit, Vm};

use super::window::settings;

fn quoted(word: &str) -> Cow<'_, str> {
    // Only a NUL cannot be quoted, and no name or path has one.
    shlex::try_quote(word).unwrap_or_default()
}

/// How `virsh` is to name it, if libvirt runs it on this host.
fn domain(vm: &Vm) -> Option<Cow<'_, str>> {
    let identity = &vm.identity;
    if !matches!(identity.manager.as_deref(), Some("libvirt" | "openstack")) {
        return None;
    }
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    let is_safe =
        identity.name.chars().all(is_plain) && identity.name.starts_with(char::is_alphabetic);
    Some(match &identity.uuid {
        Some(uuid) if !is_safe => quoted(uuid),
        _ => quoted(&identity.name),
    })
}

pub fn list(numbers: &[u32]) -> String {
    Vec::from_iter(numbers.iter().map(u32::to_string)).join(",")
}

pub fn pin_process(pid: i32, cpus: &[u32]) -> String {
    format!("taskset -a -cp {} {pid}", list(cpus))
}

pub fn pin(vm: &Vm, cpus: &[u32]) -> String {
    match domain(vm) {
        Some(domain) => {
            let last = vm.vcpu_count.saturating_sub(1);
            format!(
                "for vcpu in $(seq 0 {last}); do virsh vcpupin {domain} $vcpu {} --live; done",
                list(cpus)
            )
        }
        None => pin_process(vm.pid, cpus),
    }
}

/// Gives each vCPU half a CPU at most.
pub fn cap(vm: &Vm) -> Option<String> {
    if let Some(domain) = domain(vm) {
        return Some(format!(
            "virsh schedinfo {domain} --live --set vcpu_period=100000 --set vcpu_quota=50000"
        ));
    }
    let file = format!("{}/cpu.max", settings(vm).cgroup.as_ref()?);
    Some(write(&format!("{} 100000", 50_000 * vm.vcpu_count), &file))
}

pub fn migrate(vm: &Vm) -> Option<String> {
    match (vm.identity.manager.as_deref(), &vm.identity.uuid) {
        (Some("openstack"), Some(uuid)) => Some(format!(
            "openstack server migrate --live-migration {}",
            quoted(uuid)
        )),
        (Some("proxmox"), Some(number)) => {
            Some(format!("qm migrate {} OTHER-HOST --online", quoted(number)))
        }
        _ => Some(format!(
            "virsh migrate --live {} qemu+ssh://OTHER-HOST/system",
            domain(vm)?
        )),
    }
}

pub fn move_memory(vm: &Vm, nodes: &[u32]) -> Option<String> {
    if let Some(domain) = domain(vm) {
        return Some(format!(
            "virsh numatune {domain} --nodeset {} --live",
            list(nodes)
        ));
    }
    Some(write(
        &list(nodes),
        &format!("{}/cpuset.mems", settings(vm).cgroup.as_ref()?),
    ))
}

/// libvirt would put a limit of its own back, so it lifts those.
pub fn lift(vm: &Vm, limit: &Limit) -> String {
    let is_own = settings(vm)
        .cgroup
        .as_ref()
        .is_some_and(|cgroup| limit.file.starts_with(cgroup));
    let name = limit.file.rsplit('/').next().unwrap_or_default();
    match (domain(vm), name) {
        (Some(domain), "cpu.max") if is_own => {
            format!("virsh schedinfo {domain} --live --set vcpu_quota=-1 --set global_quota=-1")
        }
        (Some(domain), "memory.max") if is_own => {
            format!("virsh memtune {domain} --hard-limit -1 --live")
        }
        (_, "io.max") => {
            let device = limit.value.split(' ').next().unwrap_or_default();
            write(
                &format!("{device} rbps=max wbps=max riops=max wiops=max"),
                &limit.file,
            )
        }
        _ => write("max", &limit.file),
    }
}

fn write(text: &str, file: &str) -> String {
    format!("echo {} > {}", quoted(text), quoted(file))
}

#[test]
fn a_tenants_name_never_reaches_the_shell() {
    let mut vm = Vm {
        vcpu_count: 2,
        ..Vm::default()
    };
    vm.identity.manager = Some("libvirt".into());
    vm.identity.name = "web".into();
    assert_eq!(
        pin(&vm, &[2, 3]),
        "for vcpu in $(seq 0 1); do virsh vcpupin web $vcpu 2,3 --live; done"
    );
    vm.identity.name = "a; reboot".into();
    assert!(pin(&vm, &[2]).contains("vcpupin 'a; reboot' "));
    vm.identity.uuid = Some("5f0c".into());
    assert!(pin(&vm, &[2]).contains("vcpupin 5f0c "));
}
