//! A VM's memory, and the time for which it was stalled.

use std::{io, path::Path};

use vpapi_counters::host::{Cgroup, TaskMemory, TaskStat};
use vpapi_snapshot::{Memory, Pressure};

use crate::discovery::Process;

const SHARED: &str = "the VM has no control group of its own, of version 2";

/// The control group that holds the VMM's process and its `vcpus`' groups, if it holds no other
/// process. A KubeVirt container has helpers, but they too work for this VM alone.
pub(super) fn own_group<'a>(
    process: &Process,
    vcpus: impl IntoIterator<Item = &'a Cgroup>,
    is_kubevirt: bool,
) -> Option<Cgroup> {
    let main = Cgroup::of(Path::new("/"), process.folder()).ok()?;
    let group = vcpus.into_iter().try_fold(main, Cgroup::common_ancestor)?;
    // The kernel puts its workers for a VM into that VM's group. They have no memory.
    let is_own = |pid: &i32| {
        let memory = || TaskMemory::read(format!("/proc/{pid}").as_ref());
        *pid == process.pid() || is_kubevirt || memory().is_err()
    };
    let is_alone = !group.is_root() && group.processes().ok()?.iter().all(is_own);
    is_alone.then_some(group)
}

pub(super) fn memory(
    process: &Process,
    stat: &TaskStat,
    group: Option<&Cgroup>,
) -> io::Result<Memory> {
    let memory = TaskMemory::read(process.folder())?;
    Ok(Memory {
        resident_bytes: memory.resident_bytes + memory.hugetlb_bytes,
        swapped_bytes: memory.swapped_bytes,
        hugetlb_bytes: memory.hugetlb_bytes,
        transparent_huge_bytes: group.and_then(|group| group.transparent_huge_bytes().ok()),
        major_faults: stat.major_faults,
    })
}

pub(super) fn pressure(group: Option<&Cgroup>) -> io::Result<Pressure> {
    let group = group.ok_or(io::Error::other(SHARED))?;
    Ok(Pressure {
        cpu_ns: group.stalled_ns("cpu")?,
        memory_ns: group.stalled_ns("memory")?,
        io_ns: group.stalled_ns("io")?,
    })
}
