//! Which of a VMM's threads are vCPUs.

use std::{collections::BTreeMap, fs, io, path::Path};

use vpapi_counters::host::{TaskStat, task_ids};

use super::Vmm;

/// The vCPU threads of `process`, a folder under `/proc`, each after its number in the VM.
///
/// `vcpus` gives KVM's id for each vCPU descriptor. A thread without a telling name is a vCPU if
/// it is waiting in `KVM_RUN`, or has been in guest mode; until then it is missing.
pub fn vcpu_threads(
    process: &Path,
    vmm: &Vmm,
    vcpus: &BTreeMap<i32, u32>,
) -> io::Result<Vec<(u32, i32)>> {
    let mut tasks = Vec::new();
    for thread in task_ids(&process.join("task"))? {
        let task = process.join(format!("task/{thread}"));
        tasks.extend(TaskStat::read(&task).map(|stat| (thread, stat, task)));
    }
    // VMMs create their vCPUs in order.
    tasks.sort_by_key(|(thread, stat, _)| (stat.start_ticks, *thread));
    if let Vmm::Declared(declared) = vmm {
        tasks.retain(|(_, stat, _)| declared.vcpu_threads.matches(&stat.name));
        return Ok((0..).zip(tasks.iter().map(|task| task.0)).collect());
    }
    // A helper thread inherits the name of the vCPU thread that started it, so of several with one
    // name, the oldest is the vCPU.
    let named = tasks.iter().rev();
    let named = named.filter_map(|(thread, stat, _)| Some((index_in(&stat.name)?, *thread)));
    let named: BTreeMap<_, _> = named.collect();
    if !named.is_empty() {
        return Ok(named.into_iter().collect());
    }
    // KVM's own worker is cloned inside KVM_RUN, and seems to be in that call for ever.
    tasks.retain(|(_, stat, _)| !stat.name.starts_with("kvm-"));
    tasks.retain(|(_, stat, task)| {
        let call = || fs::read_to_string(task.join("syscall")).unwrap_or_default();
        stat.guest_ticks > 0 || run_descriptor(&call()).is_some_and(|fd| vcpus.contains_key(&fd))
    });
    Ok((0..).zip(tasks.iter().map(|task| task.0)).collect())
}

/// How many of the `created` vCPUs were unplugged. QEMU ends their threads, and keeps their
/// descriptors. Without names, a missing thread may only not have run yet.
pub fn unplugged_vcpus(process: &Path, threads: &[(u32, i32)], created: usize) -> usize {
    let is_named = |(_, thread): &(u32, i32)| {
        let stat = TaskStat::read(&process.join(format!("task/{thread}")));
        stat.is_ok_and(|stat| stat.name.ends_with("/KVM"))
    };
    match created.checked_sub(threads.len()) {
        Some(missing @ 1..) if threads.iter().any(is_named) => missing,
        _ => 0,
    }
}

/// The N of `CPU N/KVM` (QEMU), `fc_vcpu N` (Firecracker) and `vcpuN` (Cloud Hypervisor).
fn index_in(name: &str) -> Option<u32> {
    let qemu = name
        .strip_prefix("CPU ")
        .and_then(|rest| rest.strip_suffix("/KVM"));
    let number = qemu
        .or(name.strip_prefix("fc_vcpu "))
        .or(name.strip_prefix("vcpu"));
    number?.parse().ok()
}

/// The descriptor on which a thread calls `KVM_RUN`, from its `syscall` file.
fn run_descriptor(call: &str) -> Option<i32> {
    let words: Vec<_> = call.split(' ').take(3).collect();
    match words[..] {
        [number, fd, "0xae80"] if number.parse() == Ok(libc::SYS_ioctl) => {
            i32::from_str_radix(fd.strip_prefix("0x")?, 16).ok()
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixture::Tree;

    /// Threads are given as (id, name, guest ticks, system call).
    fn process(threads: &[(i32, &str, u64, &str)]) -> Tree {
        let tree = Tree::of(&[]);
        for (id, name, guest, call) in threads {
            let stat = format!("{id} ({name}) S {}{guest} 0", "0 ".repeat(39));
            tree.write(&format!("task/{id}/stat"), &stat);
            tree.write(
                &format!("task/{id}/syscall"),
                &format!("{} {call}", libc::SYS_ioctl),
            );
        }
        tree
    }

    fn find(threads: &[(i32, &str, u64, &str)]) -> Vec<(u32, i32)> {
        vcpu_threads(
            process(threads).root(),
            &Vmm::Qemu,
            &[(17, 0), (18, 1)].into(),
        )
        .unwrap()
    }

    #[test]
    fn names_give_the_numbers() {
        let threads = [
            (5, "qemu", 0, ""),
            (6, "CPU 1/KVM", 0, ""),
            (7, "CPU 0/KVM", 0, ""),
            (8, "CPU 0/KVM", 0, ""),
        ];
        assert_eq!(find(&threads), [(0, 7), (1, 6)]);
        assert_eq!(
            ["fc_vcpu 3", "vcpu3", "fc_api"].map(index_in),
            [Some(3), Some(3), None]
        );
    }

    #[test]
    fn nameless_vcpus_are_known_by_what_they_do() {
        let threads = [
            (5, "qemu", 0, "0x9 0xae80 0x0"),
            (6, "qemu", 4, ""),
            (7, "qemu", 0, "0x12 0xae80 0x0"),
            (8, "qemu", 0, "0x11 0x5401 0x0"),
            (9, "kvm-nx-lpage-re", 0, "0x11 0xae80 0x0"),
        ];
        assert_eq!(find(&threads), [(0, 6), (1, 7)]);
    }

    #[test]
    fn only_names_show_that_a_vcpu_was_unplugged() {
        let unplugged = |name| unplugged_vcpus(process(&[(6, name, 4, "")]).root(), &[(0, 6)], 3);
        assert_eq!(["CPU 0/KVM", "qemu"].map(unplugged), [2, 0]);
    }
}
