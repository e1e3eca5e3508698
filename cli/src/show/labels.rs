//! What a record's figures are called in tables, and in which group each stands.

use crate::record::names::*;

pub const COUNTS: &str = "Counts";
const WHOLE_VM: &str = "The whole VM";

/// Each group's title, and its figures with their labels. Any other figure is among [`COUNTS`].
pub const GROUPS: [(&str, &[(&str, &str)]); 6] = [
    (
        "Time",
        &[
            (WALL, "real time"),
            (CORRECTED_WALL, "real time without steal"),
            (USER, "user time"),
            (SYSTEM, "system time"),
            (RAN, "CPU time without steal"),
            (TASK_CLOCK, "task clock"),
            (COUNTING, "cost of counting"),
        ],
    ),
    (
        "Lost to the host",
        &[
            (STEAL, "steal"),
            (QUOTA_STEAL, "steal by the VM's quota"),
            (OWN_STEAL, "steal by its own threads"),
            (NEIGHBOUR_STEAL, "steal by other VMs"),
            (HOST_STEAL, "steal by the host"),
            (AGENT_STEAL, "steal by vpapi's agent"),
            (OVERHEAD, "host overhead"),
        ],
    ),
    (
        "Waiting",
        &[
            (CPU_WAIT, "waiting for a CPU"),
            (QUOTA_WAIT, "waiting for the quota"),
            (DISK_WAIT, "waiting for a disk"),
            (LOCK_WAIT, "waiting for locks"),
            (RANK_WAIT, "waiting behind its other ranks"),
            (MEMORY_WAIT, "waiting for memory"),
            (NETWORK_WAIT, "waiting for the network"),
            (PIPE_WAIT, "waiting for a pipe"),
            (TIMER_WAIT, "asleep on a timer"),
            (DEVICE_WAIT, "waiting for a terminal or a device"),
            (MPI, "waiting in MPI"),
        ],
    ),
    (
        COUNTS,
        &[
            ("PAPI_TOT_INS", "instructions"),
            ("PAPI_TOT_CYC", "cycles"),
            (SWITCHES, "context switches"),
            (FAULTS, "page faults"),
        ],
    ),
    (
        "Memory, storage and energy",
        &[
            (PEAK, "peak memory"),
            (HUGE_PAGES, "percent in huge pages"),
            (MEMORY_LIMIT, "memory limit"),
            (STORAGE[0], "read from storage"),
            (STORAGE[1], "written to storage"),
            (ENERGY, "energy"),
            ("energy", "energy of the CPUs"),
        ],
    ),
    (
        WHOLE_VM,
        &[
            ("vm:::run_ns", "run time"),
            ("vm:::steal_ns", "steal"),
            ("vm:::exits", "exits to the host"),
            ("vm:::disk_read_bytes", "read from disks"),
            ("vm:::disk_write_bytes", "written to disks"),
            ("vm:::net_rx_bytes", "received"),
            ("vm:::net_tx_bytes", "sent"),
        ],
    ),
];

/// These serve the causes and the findings, and would only crowd the table of `stat`.
const INTERNAL: [(&str, &str); 21] = [
    (ON_CPU, "real time without waiting"),
    (PEAK_CPU, "peak CPU use, in percent"),
    (OTHERS_CPU, "CPU time of other tasks"),
    (MPI_CPU, "CPU time in MPI"),
    (MPI_STEAL, "steal in MPI"),
    (ALLOWED_CPUS, "CPUs that it was given"),
    (USABLE_CPUS, "CPUs that it could use"),
    (WORKERS, "busy threads"),
    (READY, "ready threads, in percent of one"),
    (SERIAL, "time on one thread"),
    (BOUND, "time lost to binding"),
    (IDLE_CPU, "idle time of its CPUs"),
    (CPU_LIMIT, "CPU limit, in percent"),
    (MEMORY_LIMIT_HITS, "hits of the memory limit"),
    (MAJOR_FAULTS, "major page faults"),
    (SWAPPED, "size in swap"),
    (GPU_BUSY, "time of the GPU's kernels"),
    (THREADS, "threads"),
    (LONGEST_THREAD, "time of the longest thread"),
    ("vm:::agent_ns", "whole VM: the agent's time"),
    ("vm:::host_overhead_ns", "whole VM: host overhead"),
];

fn internal_label(name: &str) -> Option<String> {
    if let Some(cause) = name
        .strip_prefix("vm:::steal_")
        .and_then(|rest| rest.strip_suffix("_ns"))
    {
        return Some(format!("whole VM: steal by {}", cause.replace('_', " ")));
    }
    let found = INTERNAL.iter().find(|(key, _)| *key == name);
    found.map(|&(_, label)| label.into())
}

pub fn is_internal(name: &str) -> bool {
    internal_label(name).is_some()
}

/// A figure's group, its place there, and its label.
pub fn find(name: &str) -> Option<(&'static str, usize, &'static str)> {
    GROUPS.iter().find_map(|(title, figures)| {
        let at = figures.iter().position(|figure| figure.0 == name)?;
        Some((*title, at, figures[at].1))
    })
}

pub fn label(name: &str) -> &str {
    find(name).map_or(name, |found| found.2)
}

/// A label for tables that have no groups.
pub fn ungrouped_label(name: &str) -> String {
    match find(name) {
        Some((WHOLE_VM, _, label)) => format!("whole VM: {label}"),
        _ => internal_label(name).unwrap_or_else(|| label(name).into()),
    }
}

pub fn metric_label(name: &str) -> &str {
    match name {
        "cpu_utilisation" => "CPU utilisation",
        "ipc" => "IPC",
        "gflops" => "GFLOP/s",
        other => other,
    }
}
