//! The rules for how a job uses its CPUs and its GPU. Threads that lack a CPU make the others spin, so
//! these take the time of extra work too.

use super::case::Case;
use super::rule::Rule;
use crate::causes::Cause::{self, *};
use crate::human::duration;
use crate::ledger::has_too_many_threads;
use crate::record::names::*;

const SPINNING: &[Cause] = &[
    Parallelism,
    Ranks,
    Mpi,
    Lock,
    User,
    Kernel,
    MoreInstructions,
    SlowerInstructions,
];
/// A GPU that is busy for this share of the time bounds its job.
const GPU_BOUND: f64 = 0.8;
/// One that is busy for less than this is starved.
const GPU_STARVED: f64 = 0.5;
/// A share of the real time that shows a rule to apply.
const NOTABLE: f64 = 0.1;

fn gpu_share(case: &Case) -> Option<f64> {
    Some(case.now(GPU_BUSY)? / case.now(WALL)?)
}

fn has_grown(case: &Case, name: &str) -> Option<()> {
    (case.growth(name)? >= NOTABLE * case.now(WALL)?).then_some(())
}

/// The threading variables that differ from the baseline's, or without one, all that are set.
fn variables(case: &Case) -> String {
    let now = &case.record.environment;
    let before = case.baseline.map(|baseline| &baseline.environment);
    let mut names: Vec<_> = now
        .keys()
        .chain(before.into_iter().flat_map(|all| all.keys()))
        .collect();
    names.sort_unstable();
    names.dedup();
    let mut told = String::new();
    for name in names {
        let value = now.get(name).map_or("unset", String::as_str);
        match before.map(|all| all.get(name).map_or("unset", String::as_str)) {
            Some(earlier) if earlier == value => {}
            Some(earlier) => told += &format!("; {name} is {value} (baseline: {earlier})"),
            None => told += &format!("; {name} is {value}"),
        }
    }
    told
}

fn set_threads(case: &Case, threads: Option<f64>) -> String {
    let threads = threads.unwrap_or(1.0);
    match case.names().threads_variable {
        Some(variable) => format!("set {variable}={threads:.0}"),
        None => format!("set the number of its threads or processes to {threads:.0}"),
    }
}

pub const RULES: &[Rule] = &[
    Rule {
        id: "gpu",
        title: "The job is bound by its GPU",
        when: "The GPU was busy for 80% of the time",
        causes: &[
            User,
            Kernel,
            MoreInstructions,
            SlowerInstructions,
            Device,
            Pipe,
            Lock,
            Timer,
            Unknown,
        ],
        evidence: |case, ns| {
            if gpu_share(case)? < GPU_BOUND || case.growth(GPU_BUSY)? < ns / 2.0 {
                return None;
            }
            Some(format!(
                "the GPU ran kernels for {}, and CUDA spins or sleeps meanwhile",
                case.told(GPU_BUSY)?
            ))
        },
        change: |_| {
            "profile its kernels with Nsight, and check the GPU's clocks and its other users with nvidia-smi".into()
        },
    },
    Rule {
        id: "gpu_starved",
        title: "The job leaves its GPU idle",
        when: "The GPU was busy for under 50% of the time, while the CPUs worked",
        causes: &[User, MoreInstructions, SlowerInstructions],
        evidence: |case, _| {
            if gpu_share(case)? >= GPU_STARVED {
                return None;
            }
            Some(format!(
                "the GPU ran kernels for {}, and user time is {}",
                case.told(GPU_BUSY)?,
                case.told(USER)?
            ))
        },
        change: |_| {
            "prepare its input on more threads, and in larger batches; `vpapi record` shows what the CPUs do".into()
        },
    },
    Rule {
        id: "binding",
        title: "The job's threads or ranks are bound to the same CPUs",
        when: "Busy threads or ranks shared CPUs, beside others that they were given",
        causes: SPINNING,
        evidence: |case, _| {
            if has_grown(case, RANK_WAIT).is_some() {
                return Some(format!(
                    "a rank waited behind the others for {}",
                    case.told(RANK_WAIT)?
                ));
            }
            has_grown(case, BOUND)?;
            Some(format!(
                "its {:.0} busy threads could use {:.0} of its {:.0} CPUs, which cost {}{}",
                case.now(WORKERS)?,
                case.now(USABLE_CPUS)?,
                case.now(ALLOWED_CPUS)?,
                duration(case.now(BOUND)?),
                variables(case)
            ))
        },
        change: |_| {
            "give each a core of its own (mpirun --bind-to core --map-by core, srun --cpu-bind=cores, OMP_PLACES=cores), or bind none".into()
        },
    },
    Rule {
        id: "fewer_cpus",
        title: "The job had fewer CPUs",
        when: "It could use fewer CPUs than the baseline, and than it has busy threads",
        causes: &[Parallelism],
        evidence: |case, _| {
            case.baseline?;
            if case.growth(USABLE_CPUS)? > -0.5 || case.now(WORKERS)? <= case.now(USABLE_CPUS)? {
                return None;
            }
            Some(format!(
                "its {:.0} busy threads could use {} CPUs",
                case.now(WORKERS)?,
                case.told(USABLE_CPUS)?
            ))
        },
        change: |case| {
            format!(
                "give it {:.0} CPUs (taskset, docker --cpuset-cpus, srun -c)",
                case.before(USABLE_CPUS).unwrap_or(1.0)
            )
        },
    },
    Rule {
        id: "too_many_threads",
        title: "The job has more threads than CPUs",
        when: "1.5 or more threads were ready for each CPU, which is more than in the baseline",
        causes: SPINNING,
        evidence: |case, _| {
            let each = has_too_many_threads(case.record)?;
            let before = case.before(READY)? / 100.0 / case.before(USABLE_CPUS)?;
            if each < 1.3 * before {
                return None;
            }
            Some(format!(
                "{each:.1} threads were ready for each CPU (baseline: {before:.1}), so they switch or spin: user time is {}, and system time {}{}",
                case.told(USER)?,
                case.told(SYSTEM)?,
                variables(case)
            ))
        },
        change: |case| set_threads(case, case.now(USABLE_CPUS)),
    },
    Rule {
        id: "fewer_threads",
        title: "The job ran on fewer threads",
        when: "Less ran in parallel, on fewer busy threads",
        causes: &[Parallelism],
        evidence: |case, _| {
            let could_run = case.before(WORKERS)?.min(case.before(USABLE_CPUS)?);
            if case.now(WORKERS)? > could_run - 0.5 {
                return None;
            }
            Some(format!(
                "its number of busy threads is {}{}",
                case.told(WORKERS)?,
                variables(case)
            ))
        },
        change: |case| {
            set_threads(
                case,
                case.before(WORKERS)
                    .zip(case.now(ALLOWED_CPUS))
                    .map(|(a, b)| a.min(b)),
            )
        },
    },
    Rule {
        id: "serial",
        title: "Less of the job ran in parallel",
        when: "Less ran in parallel, on as many threads",
        causes: &[Parallelism],
        evidence: |case, _| Some(format!("one thread ran alone for {}", case.told(SERIAL)?)),
        change: |_| {
            "divide the work evenly, and shorten the serial phases; `vpapi stat --per-thread` shows each thread's share".into()
        },
    },
];
