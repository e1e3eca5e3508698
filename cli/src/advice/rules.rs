//! The rules for settings and for the job's own work.

use super::evidence::*;
use super::rule::Rule;
use crate::causes::Cause::*;
use crate::record::Settings;
use crate::record::counts::{CYCLES, INSTRUCTIONS};
use crate::record::names::*;

pub const SETTINGS: &[Rule] = &[
    Rule {
        id: "memory_limit",
        title: "The job ran out of memory",
        when: "It waited for reclaim or swap, or reached its limit and read its own pages back",
        causes: &[Memory, Kernel, Disk],
        evidence: memory_shortage,
        change: |case| match case.told_alone(MEMORY_LIMIT) {
            Some(limit) => format!(
                "raise its limit of {limit} (docker --memory, sbatch --mem, systemd's MemoryMax), or use less memory"
            ),
            None => "take a machine with more memory, or run less beside the job".into(),
        },
    },
    Rule {
        id: "huge_pages",
        title: "Memory is in small pages",
        when: "A process of 32 MB or more lacks huge pages, and has the page faults to match",
        causes: &[Kernel, User, SlowerInstructions],
        evidence: huge_pages,
        change: |_| Settings::FOR_HUGE_PAGES.into(),
    },
    Rule {
        id: "clock_source",
        title: "The clock is slow to read",
        when: "The clock is `hpet`, `acpi_pm` or `pit`, and page faults do not explain the system time",
        causes: &[Kernel, HostOverhead],
        evidence: clock_source,
        change: |_| Settings::FOR_CLOCK.into(),
    },
    Rule {
        id: "vector_extensions",
        title: "The CPU model lacks vector extensions",
        when: "The CPU lacks extensions of the baseline's, and user time has grown",
        causes: &[MoreInstructions, User],
        evidence: |case, _| {
            let (before, now) = case.both(|machine| machine.settings.vector_extensions.as_ref())?;
            let lost: Vec<_> = before
                .iter()
                .filter(|extension| !now.contains(extension))
                .cloned()
                .collect();
            let is_same_kind =
                now.iter().any(|extension| before.contains(extension)) || now.is_empty();
            if lost.is_empty() || !is_same_kind {
                return None;
            }
            let time = case.told(USER)?;
            Some(format!(
                "only the baseline has {}, and user time is {time}",
                lost.join(", ")
            ))
        },
        change: |_| Settings::FOR_VECTORS.into(),
    },
    Rule {
        id: "numa_balancing",
        title: "NUMA balancing moves the job's memory",
        when: "It is on only here, and page faults explain the system time",
        causes: &[Kernel],
        evidence: |case, ns| {
            let settings = case.both(|machine| machine.settings.numa_balancing)?;
            if settings != (false, true) || !faults_explain(case, ns) {
                return None;
            }
            let faults = case.told(FAULTS)?;
            Some(format!(
                "it is off in the baseline, and page faults are {faults}"
            ))
        },
        change: |_| Settings::FOR_NUMA_BALANCING.into(),
    },
    Rule {
        id: "smt",
        title: "Threads share cores",
        when: "A core has more threads, and a parallel job's user time has grown",
        causes: &[SlowerInstructions, User],
        evidence: |case, _| {
            let (before, now) = case.both(|machine| machine.threads_per_core)?;
            if now <= before || !is_parallel(case) {
                return None;
            }
            let time = case.told(USER)?;
            Some(format!(
                "a core has {now} threads (baseline: {before}), and user time is {time}"
            ))
        },
        change: |_| {
            "run one thread on each core (OMP_PLACES=cores, srun --hint=nomultithread), or take a VM without SMT".into()
        },
    },
    Rule {
        id: "numa_nodes",
        title: "The VM hides its NUMA nodes",
        when: "As many CPUs are in fewer nodes, and a parallel job's user time has grown",
        causes: &[SlowerInstructions, User],
        evidence: |case, _| {
            let (before, now) = case.both(|machine| machine.numa_nodes)?;
            let cpus = case.both(|machine| machine.cpus)?;
            let is_hidden = now < before && cpus.1 >= cpus.0 && is_parallel(case);
            if !is_hidden {
                return None;
            }
            let time = case.told(USER)?;
            Some(format!(
                "as many CPUs are in {now} nodes (baseline: {before}), and user time is {time}"
            ))
        },
        change: |_| "give the VM the host's NUMA layout, with its vCPUs and memory pinned".into(),
    },
    Rule {
        id: "page_faults",
        title: "Page faults",
        when: "There are enough page faults to explain the system time",
        causes: &[Kernel],
        evidence: |case, ns| {
            if !faults_explain(case, ns) {
                return None;
            }
            let faults = case.told(FAULTS)?;
            let is_large = case.baseline.is_some() || case.now(PEAK)? >= LARGE_BYTES;
            if !is_large {
                return None;
            }
            let time = case.told(SYSTEM)?;
            Some(format!(
                "page faults are {faults}, and system time is {time}"
            ))
        },
        change: |_| {
            "use buffers again instead of freeing them, or raise MALLOC_MMAP_THRESHOLD_ and MALLOC_TRIM_THRESHOLD_".into()
        },
    },
    Rule {
        id: "mitigations",
        title: "Mitigations may slow the kernel",
        when: "More flaws are mitigated, and system time has grown",
        causes: &[Kernel],
        evidence: |case, _| {
            let (before, now) = case.both(|machine| machine.settings.mitigations.as_ref())?;
            let added: Vec<_> = now
                .keys()
                .filter(|flaw| !before.contains_key(*flaw))
                .cloned()
                .collect();
            if added.is_empty() {
                return None;
            }
            let time = case.told(SYSTEM)?;
            Some(format!(
                "the baseline does not mitigate {}, and system time is {time}",
                added.join(", ")
            ))
        },
        change: |_| {
            "give the VM the host's CPU model, so that its kernel knows which flaws the CPU has, or make fewer system calls".into()
        },
    },
];

pub const WORK: &[Rule] = &[
    Rule {
        id: "mpi",
        title: "The ranks waited for each other in MPI",
        when: "The ranks' time in MPI has grown",
        causes: &[Mpi],
        evidence: |case, _| Some(format!("a rank's mean time in MPI is {}", case.told(MPI)?)),
        change: |_| {
            "divide the work evenly, or use a faster network; `--html` lists the calls that take the time".into()
        },
    },
    Rule {
        id: "host_overhead",
        title: "The host worked for the VM",
        when: "The broker has measured the host's time for the VM",
        causes: &[HostOverhead],
        evidence: |case, _| {
            Some(format!(
                "its time is {}, and exits are {}",
                case.told(OVERHEAD)?,
                case.told("vm:::exits")?
            ))
        },
        change: |_| {
            "use virtio or passed-through devices, and make fewer and larger requests".into()
        },
    },
    Rule {
        id: "more_instructions",
        title: "The job did more work",
        when: "It retired more instructions",
        causes: &[MoreInstructions],
        evidence: |case, _| Some(format!("instructions are {}", case.told(INSTRUCTIONS)?)),
        change: |_| {
            "check the input, the libraries and spinning at barriers; `vpapi report` compares two recordings".into()
        },
    },
    Rule {
        id: "slower_instructions",
        title: "Each instruction took longer",
        when: "The time for each instruction has grown",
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
        change: |_| {
            "`vpapi stat -M cache,branch` shows where; check the frequency, and that the host backs the VM with huge pages".into()
        },
    },
    Rule {
        id: "kernel_time",
        title: "The kernel worked for longer",
        when: "System time has grown, for none of the causes above",
        causes: &[Kernel],
        evidence: |case, _| {
            case.baseline
                .and(Some(format!("system time is {}", case.told(SYSTEM)?)))
        },
        change: |_| {
            "make fewer and larger system calls; `vpapi stat --profile` shows which take the time"
                .into()
        },
    },
    Rule {
        id: "user_time",
        title: "The job's own code ran for longer",
        when: "User time has grown, for none of the causes above",
        causes: &[User],
        evidence: |case, _| {
            case.baseline
                .and(Some(format!("user time is {}", case.told(USER)?)))
        },
        change: |case| {
            match case.hotspots {
            [Some(_), Some(_)] => "check that function's input and its build; `compare --probes` tells whether this machine is slower".into(),
            _ => "run `vpapi stat --profile` on both sides to find the function, and `vpapi probe` to compare the machines".into(),
        }
        },
    },
    Rule {
        id: "measuring",
        title: "Counting slowed the job",
        when: "A vPMU or the agent took the time",
        causes: &[Measuring],
        evidence: |case, _| Some(format!("context switches are {}", case.told(SWITCHES)?)),
        change: |_| "use a broker and `--count guest`, or count no events with `-e ''`".into(),
    },
];
