//! The rules for time in which a job did not run.

use super::evidence::{idle_polling, part_of_steal};
use super::rule::Rule;
use crate::causes::Cause::*;
use crate::human::duration;
use crate::record::Settings;
use crate::record::names::*;

/// `names` after some `words`, or nothing.
fn naming(words: &str, names: &[String]) -> String {
    if names.is_empty() {
        return String::new();
    }
    format!("{words}{}", names.join(", "))
}

pub const RULES: &[Rule] = &[
    Rule {
        id: "vm_quota",
        title: "The VM used up its CPU quota on the host",
        when: "The host has traced the steal to this",
        causes: &[VmQuota],
        evidence: |case, _| part_of_steal(case, QUOTA_STEAL),
        change: |_| {
            "take a larger instance type, or have the quota raised; another host would not help"
                .into()
        },
    },
    Rule {
        id: "vm_own_threads",
        title: "The VM's own threads share a CPU of the host's",
        when: "The host has traced the steal to this",
        causes: &[OwnThreads],
        evidence: |case, _| part_of_steal(case, OWN_STEAL),
        change: |_| {
            "have the operator give the VM a host CPU for each vCPU and for its IO threads, or run fewer threads".into()
        },
    },
    Rule {
        id: "neighbours",
        title: "Other VMs took the host's CPUs",
        when: "The host has traced the steal to this",
        causes: &[OtherVms],
        evidence: |case, _| part_of_steal(case, NEIGHBOUR_STEAL),
        change: |_| {
            "take an instance type with dedicated CPUs, or have the VM moved to another host".into()
        },
    },
    Rule {
        id: "host_processes",
        title: "The host's own processes took its CPUs",
        when: "The host has traced the steal to this",
        causes: &[HostProcesses],
        evidence: |case, _| part_of_steal(case, HOST_STEAL),
        change: |_| "have the operator keep the host's services off the CPUs of VMs".into(),
    },
    Rule {
        id: "steal",
        title: "The host gave the CPUs to others",
        when: "There was steal whose cause is not known",
        causes: &[Steal],
        evidence: |case, _| Some(format!("steal is {}", case.told(STEAL)?)),
        change: |_| {
            "take an instance type with dedicated CPUs, or ask the operator about neighbours and the VM's quota".into()
        },
    },
    Rule {
        id: "cpu_quota",
        title: "A cgroup's quota stopped the job",
        when: "Its cgroup was throttled",
        causes: &[Quota],
        evidence: |case, _| {
            let seen = case.now(CPU_LIMIT).map(|percent| percent / 100.0);
            let limit = match seen.or_else(|| case.machine()?.cpu_limit) {
                Some(cpus) => format!("at a limit of {cpus:.2} CPUs"),
                None => "by a limit outside its container".into(),
            };
            Some(format!(
                "it was throttled for {}, {limit}",
                case.told(QUOTA_WAIT)?
            ))
        },
        change: |_| {
            "raise cpu.max (docker --cpus, Kubernetes' limits.cpu, systemd's CPUQuota), or run fewer threads".into()
        },
    },
    Rule {
        id: "other_processes",
        title: "Other processes took the job's CPUs",
        when: "It waited for a CPU, and others have the CPU time to match. It names them",
        causes: &[Cpu],
        evidence: |case, ns| {
            if case.growth(OTHERS_CPU)? < ns / 2.0 {
                return None;
            }
            let waited = case.told(CPU_WAIT)?;
            let others = case.told(OTHERS_CPU)?;
            let rivals = naming(", above all ", &case.names().rivals);
            Some(format!(
                "it waited for a CPU for {waited}, while others ran for {others}{rivals}"
            ))
        },
        change: |case| match &case.names().rivals[..] {
            [] => "find them with top, and stop them or give them other CPUs".into(),
            rivals => format!(
                "stop {}, or give the job CPUs of its own with taskset",
                rivals.join(" and ")
            ),
        },
    },
    Rule {
        id: "cpu_wait",
        title: "The job was ready, and got no CPU",
        when: "It waited for a CPU, and nothing shows for whom",
        causes: &[Cpu],
        evidence: |case, _| {
            let waited = case.told(CPU_WAIT)?;
            Some(format!(
                "it waited for {waited}, and neither other processes nor a quota account for that"
            ))
        },
        change: |_| {
            "to tell the cause, run `vpapi stat` outside the container: before Linux 6.6, a quota there leaves no trace inside".into()
        },
    },
    Rule {
        id: "disk",
        title: "The job waited for a disk",
        when: "It slept on files, or the kernel worked up to 50 µs on each request. It names them",
        causes: &[Disk],
        evidence: |case, _| {
            let [read, written] = STORAGE.map(|name| case.told(name));
            let bytes = read
                .zip(written)
                .map(|(a, b)| format!(", to read {a} and write {b}"));
            let files = naming(", above all for ", &case.names().files);
            Some(format!(
                "it was blocked for {}{files}{}; system time, which includes the requests, is {}",
                case.told(DISK_WAIT)?,
                bytes.unwrap_or_default(),
                case.told(SYSTEM)?
            ))
        },
        change: |_| {
            "use a volume with more IOPS or a local disk, or make fewer and larger requests, and fewer calls of fsync".into()
        },
    },
    Rule {
        id: "network",
        title: "The job waited for the network",
        when: "It slept on sockets. It names the peer",
        causes: &[Network],
        evidence: |case, _| {
            let peers = naming(", with a connection to ", &case.names().peers);
            Some(format!(
                "it slept on sockets for {}{peers}",
                case.told(NETWORK_WAIT)?
            ))
        },
        change: |_| {
            "measure the peer and the way to it, or have several requests under way at once".into()
        },
    },
    Rule {
        id: "locks",
        title: "Threads waited for each other",
        when: "It slept on locks and barriers",
        causes: &[Lock],
        evidence: |case, _| {
            Some(format!(
                "they slept on locks and barriers for {}",
                case.told(LOCK_WAIT)?
            ))
        },
        change: |_| {
            "hold locks for less time, and divide the work evenly; `vpapi stat --per-thread` shows each thread's share".into()
        },
    },
    Rule {
        id: "idle_polling",
        title: "Idle CPUs are slow to wake",
        when: "Only this side is a VM that halts at once, and it has enough context switches for the extra sleep",
        causes: &[OtherWaiting, Pipe, Timer, Unknown],
        evidence: idle_polling,
        change: |_| Settings::FOR_IDLE_POLLING.into(),
    },
    Rule {
        id: "pipe",
        title: "The job waited for another process",
        when: "It slept for longer on pipes and local sockets",
        causes: &[Pipe],
        evidence: |case, _| {
            case.baseline?;
            Some(format!(
                "it slept on pipes and local sockets for {}",
                case.told(PIPE_WAIT)?
            ))
        },
        change: |_| "run `vpapi stat` on the process at the other end".into(),
    },
    Rule {
        id: "sleeping",
        title: "The job slept for longer",
        when: "It slept for longer on timers, terminals and devices",
        causes: &[OtherWaiting, Timer, Device],
        evidence: |case, ns| {
            case.baseline?;
            Some(match case.told(TIMER_WAIT).zip(case.told(DEVICE_WAIT)) {
                Some((timers, devices)) => format!(
                    "it slept on timers for {timers}, and on terminals and devices for {devices}"
                ),
                None => format!(
                    "{} more went by with no thread ready, and not for a disk",
                    duration(ns)
                ),
            })
        },
        change: |_| "look for retries, polling with pauses, and input that it waits for".into(),
    },
    Rule {
        id: "waiting",
        title: "The job was off the CPU for longer",
        when: "It was off the CPU for longer, and nothing shows why",
        causes: &[Waiting, Unknown],
        evidence: |case, _| {
            case.baseline?;
            let time = case.told(RAN).or_else(|| case.told(TASK_CLOCK))?;
            Some(format!(
                "CPU time is {time}, real time is {}, and nothing shows what it waited for",
                case.told(WALL)?
            ))
        },
        change: |_| {
            "to learn for what, run `vpapi stat` on both sides, on the program that does the work, for a second or more".into()
        },
    },
];
