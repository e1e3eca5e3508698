//! Each finding's causes, its evidence and its remedy. Those that name a setting come first.

use super::case::Case;
use super::evidence::*;
use crate::causes::Cause::{self, *};
use crate::human::duration;
use crate::record::Settings;
use crate::record::counts::{CYCLES, INSTRUCTIONS};
use crate::record::names::*;

pub struct Rule {
    pub id: &'static str,
    pub title: &'static str,
    /// It accounts for the time of these.
    pub causes: &'static [Cause],
    /// Given that time, what shows that the rule applies.
    pub evidence: fn(&Case, f64) -> Option<String>,
    pub change: &'static str,
}

pub const RULES: &[Rule] = &[
    Rule {
        id: "huge_pages",
        title: "Memory is in small pages",
        causes: &[Kernel, User, SlowerInstructions],
        evidence: huge_pages,
        change: Settings::FOR_HUGE_PAGES,
    },
    Rule {
        id: "clock_source",
        title: "The clock is slow to read",
        causes: &[Kernel, HostOverhead],
        evidence: clock_source,
        change: Settings::FOR_CLOCK,
    },
    Rule {
        id: "vector_extensions",
        title: "The CPU model lacks vector extensions",
        causes: &[MoreInstructions, User],
        evidence: |case, _| {
            let (before, now) = case.both(|own| own.settings.vector_extensions.as_ref())?;
            let lost: Vec<_> = before
                .iter()
                .filter(|own| !now.contains(own))
                .cloned()
                .collect();
            let is_same_kind = now.iter().any(|own| before.contains(own)) || now.is_empty();
            let time = case
                .told(USER)
                .filter(|_| !lost.is_empty() && is_same_kind)?;
            Some(format!(
                "only the baseline has {}, and user time is {time}",
                lost.join(", ")
            ))
        },
        change: Settings::FOR_VECTORS,
    },
    Rule {
        id: "numa_balancing",
        title: "NUMA balancing moves the job's memory",
        causes: &[Kernel],
        evidence: |case, ns| {
            let settings = case.both(|own| own.settings.numa_balancing)?;
            let faults = case
                .told(FAULTS)
                .filter(|_| settings == (false, true) && faults_explain(case, ns))?;
            Some(format!(
                "it is off in the baseline, and page faults are {faults}"
            ))
        },
        change: Settings::FOR_NUMA_BALANCING,
    },
    Rule {
        id: "smt",
        title: "Threads share cores",
        causes: &[SlowerInstructions, User],
        evidence: |case, _| {
            let (before, now) = case.both(|own| own.threads_per_core)?;
            let time = case
                .told(USER)
                .filter(|_| now > before && is_parallel(case))?;
            Some(format!(
                "a core has {now} threads (baseline: {before}), and user time is {time}"
            ))
        },
        change: "run one thread on each core (OMP_PLACES=cores, srun --hint=nomultithread), or take a VM without SMT",
    },
    Rule {
        id: "numa_nodes",
        title: "The VM hides its NUMA nodes",
        causes: &[SlowerInstructions, User],
        evidence: |case, _| {
            let (before, now) = case.both(|own| own.numa_nodes)?;
            let cpus = case.both(|own| own.cpus)?;
            let is_hidden = now < before && cpus.1 >= cpus.0 && is_parallel(case);
            let time = case.told(USER).filter(|_| is_hidden)?;
            Some(format!(
                "as many CPUs are in {now} nodes (baseline: {before}), and user time is {time}"
            ))
        },
        change: "give the VM the host's NUMA layout, with its vCPUs and memory pinned",
    },
    Rule {
        id: "page_faults",
        title: "Page faults",
        causes: &[Kernel],
        evidence: |case, ns| {
            let faults = case.told(FAULTS).filter(|_| faults_explain(case, ns))?;
            let is_large = case.baseline.is_some() || case.now(PEAK)? >= LARGE_BYTES;
            let time = case.told(SYSTEM).filter(|_| is_large)?;
            Some(format!(
                "page faults are {faults}, and system time is {time}"
            ))
        },
        change: "use buffers again instead of freeing them, or raise MALLOC_MMAP_THRESHOLD_ and MALLOC_TRIM_THRESHOLD_",
    },
    Rule {
        id: "mitigations",
        title: "Mitigations may slow the kernel",
        causes: &[Kernel],
        evidence: |case, _| {
            let (before, now) = case.both(|own| own.settings.mitigations.as_ref())?;
            let added: Vec<_> = now
                .keys()
                .filter(|own| !before.contains_key(*own))
                .cloned()
                .collect();
            let time = case.told(SYSTEM).filter(|_| !added.is_empty())?;
            Some(format!(
                "the baseline does not mitigate {}, and system time is {time}",
                added.join(", ")
            ))
        },
        change: "give the VM the host's CPU model, so that its kernel knows which flaws the CPU has, or make fewer system calls",
    },
    Rule {
        id: "vm_quota",
        title: "The VM used up its CPU quota on the host",
        causes: &[VmQuota],
        evidence: |case, _| part_of_steal(case, QUOTA_STEAL),
        change: "take a larger instance type, or have the quota raised; another host would not help",
    },
    Rule {
        id: "vm_own_threads",
        title: "The VM's own threads share a CPU of the host's",
        causes: &[OwnThreads],
        evidence: |case, _| part_of_steal(case, OWN_STEAL),
        change: "have the operator give the VM a host CPU for each vCPU and for its IO threads, or run fewer threads",
    },
    Rule {
        id: "neighbours",
        title: "Other VMs took the host's CPUs",
        causes: &[OtherVms],
        evidence: |case, _| part_of_steal(case, NEIGHBOUR_STEAL),
        change: "take an instance type with dedicated CPUs, or have the VM moved to another host",
    },
    Rule {
        id: "host_processes",
        title: "The host's own processes took its CPUs",
        causes: &[HostProcesses],
        evidence: |case, _| part_of_steal(case, HOST_STEAL),
        change: "have the operator keep the host's services off the CPUs of VMs",
    },
    Rule {
        id: "steal",
        title: "The host gave the CPUs to others",
        causes: &[Steal],
        evidence: |case, _| Some(format!("steal is {}", case.told(STEAL)?)),
        change: "take an instance type with dedicated CPUs, or ask the operator about neighbours and the VM's quota",
    },
    Rule {
        id: "cpu_quota",
        title: "A cgroup's quota stopped the job",
        causes: &[Quota],
        evidence: |case, _| {
            let limit = case.machine().and_then(|own| own.cpu_limit);
            let limit = limit.map(|cpus| format!(", at a limit of {cpus:.2} CPUs"));
            Some(format!(
                "it was throttled for {}{}",
                case.told(QUOTA_WAIT)?,
                limit.unwrap_or_default()
            ))
        },
        change: "raise cpu.max (docker --cpus, Kubernetes' limits.cpu, systemd's CPUQuota), or run fewer threads",
    },
    Rule {
        id: "other_processes",
        title: "Other processes took the job's CPUs",
        causes: &[Cpu],
        evidence: |case, ns| {
            let others = case
                .told(OTHERS_CPU)
                .filter(|_| case.growth(OTHERS_CPU) >= Some(ns / 2.0))?;
            Some(format!(
                "it waited for a CPU for {}, while others ran for {others}",
                case.told(CPU_WAIT)?
            ))
        },
        change: "find them with top, and stop them or give them other CPUs",
    },
    Rule {
        id: "cpu_wait",
        title: "The job was ready, and got no CPU",
        causes: &[Cpu],
        evidence: |case, _| Some(format!("it waited for a CPU for {}", case.told(CPU_WAIT)?)),
        change: "check that no two of its threads are bound to one CPU, and for a quota in cgroup version 1",
    },
    Rule {
        id: "disk",
        title: "The job waited for a disk",
        causes: &[Disk],
        evidence: |case, _| {
            let [read, written] = STORAGE.map(|name| case.told(name));
            let bytes = read
                .zip(written)
                .map(|(a, b)| format!(", to read {a} and write {b} bytes"));
            Some(format!(
                "it was blocked for {}{}",
                case.told(DISK_WAIT)?,
                bytes.unwrap_or_default()
            ))
        },
        change: "use a volume with more IOPS or a local disk, or make fewer and larger requests",
    },
    Rule {
        id: "locks",
        title: "Threads waited for each other",
        causes: &[OtherWaiting],
        evidence: |case, ns| {
            let time = case
                .told(LOCK_WAIT)
                .filter(|_| case.growth(LOCK_WAIT) >= Some(ns / 3.0))?;
            Some(format!("they slept on locks and barriers for {time}"))
        },
        change: "hold locks for less time, and divide the work evenly; `vpapi stat --per-thread` shows each thread's share",
    },
    Rule {
        id: "idle_polling",
        title: "Idle CPUs are slow to wake",
        causes: &[OtherWaiting],
        evidence: idle_polling,
        change: Settings::FOR_IDLE_POLLING,
    },
    Rule {
        id: "sleeping",
        title: "The job slept for longer",
        causes: &[OtherWaiting],
        evidence: |case, ns| {
            let told = format!(
                "{} more went by with no thread ready, and not for a disk or a lock",
                duration(ns)
            );
            case.baseline.and(Some(told))
        },
        change: "look at what it waits for: the network, a pipe, another process or a timer",
    },
    Rule {
        id: "waiting",
        title: "The job was off the CPU for longer",
        causes: &[Waiting],
        evidence: |case, _| {
            let is_undivided = case.baseline.is_some() && case.growth(CPU_WAIT).is_none();
            let time = case
                .told(RAN)
                .filter(|_| is_undivided && case.now(MPI).is_none())?;
            Some(format!(
                "CPU time is {time}, and real time is {}",
                case.told(WALL)?
            ))
        },
        change: "to learn for what, run `vpapi stat` on the program that does the work, on both sides",
    },
    Rule {
        id: "host_overhead",
        title: "The host worked for the VM",
        causes: &[HostOverhead],
        evidence: |case, _| {
            Some(format!(
                "its time is {}, and exits are {}",
                case.told(OVERHEAD)?,
                case.told("vm:::exits")?
            ))
        },
        change: "use virtio or passed-through devices, and make fewer and larger requests",
    },
    Rule {
        id: "more_instructions",
        title: "The job did more work",
        causes: &[MoreInstructions],
        evidence: |case, _| Some(format!("instructions are {}", case.told(INSTRUCTIONS)?)),
        change: "check the input, the libraries and spinning at barriers; `vpapi report` compares two recordings",
    },
    Rule {
        id: "slower_instructions",
        title: "Each instruction took longer",
        causes: &[SlowerInstructions],
        evidence: |case, _| {
            let counts = [
                case.told(INSTRUCTIONS)?,
                case.told(CYCLES)?,
                case.told(RAN)?,
            ];
            Some(format!(
                "{} instructions took {} cycles and {}",
                counts[0], counts[1], counts[2]
            ))
        },
        change: "`vpapi stat -M cache,branch` shows where; check the frequency, and that the host backs the VM with huge pages",
    },
    Rule {
        id: "kernel_time",
        title: "The kernel worked for longer",
        causes: &[Kernel],
        evidence: |case, _| {
            case.baseline
                .and(Some(format!("system time is {}", case.told(SYSTEM)?)))
        },
        change: "`strace -c` shows which system calls take it",
    },
    Rule {
        id: "user_time",
        title: "The job's own code ran for longer",
        causes: &[User],
        evidence: |case, _| Some(format!("user time is {}", case.told(USER)?)),
        change: "`vpapi record` shows where; with a vPMU or a broker, `compare` tells more instructions from slower ones",
    },
    Rule {
        id: "measuring",
        title: "Counting slowed the job",
        causes: &[Measuring],
        evidence: |case, _| Some(format!("context switches are {}", case.told(SWITCHES)?)),
        change: "use a broker and `--count guest`, or count no events with `-e ''`",
    },
];
