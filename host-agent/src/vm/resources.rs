//! A VM's memory, its limits, and the time for which it was stalled.

use std::{collections::BTreeSet, io, path::Path};

use vpapi_counters::affinity;
use vpapi_counters::host::{Cgroup, TaskMemory, TaskStat, stalled_ns};
use vpapi_snapshot::{Limit, Memory, Pressure, Settings};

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
    stalls(|resource| group.stalled_ns(resource))
}

/// The time in which any of the host's tasks was stalled.
pub fn pressure_of_host() -> io::Result<Pressure> {
    stalls(|resource| stalled_ns(&Path::new("/proc/pressure").join(resource)))
}

fn stalls(of: impl Fn(&str) -> io::Result<u64>) -> io::Result<Pressure> {
    Ok(Pressure {
        cpu_ns: of("cpu")?,
        memory_ns: of("memory")?,
        io_ns: of("io")?,
    })
}

/// For a VM with these vCPU `threads`, which are in the `groups`.
pub(super) fn settings(
    threads: impl Iterator<Item = i32>,
    groups: &[&Cgroup],
    own: Option<&Cgroup>,
) -> Settings {
    let cpus: BTreeSet<_> = threads.flat_map(affinity::of).flatten().collect();
    let limit = |files: &[&str]| {
        let (group, file, value) = groups.iter().find_map(|group| group.limit(files))?;
        let file = file.display().to_string();
        Some((group, Limit { file, value }))
    };
    let (memory_group, memory_limit) = limit(&["memory.high", "memory.max"]).unzip();
    Settings {
        cpus: cpus.into_iter().collect(),
        cgroup: own.map(|group| group.folder().display().to_string()),
        memory_by_node: own
            .and_then(|group| group.bytes_by_node().ok())
            .unwrap_or_default(),
        cpu_limit: limit(&["cpu.max"]).map(|(_, limit)| limit),
        memory_limit,
        memory_under_limit_bytes: memory_group.and_then(|group| group.used_bytes()),
        io_limit: limit(&["io.max"]).map(|(_, limit)| limit),
    }
}
