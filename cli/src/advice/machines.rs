//! The rules for a machine that is simply slower, by the probes of both.

use super::case::Case;
use super::evidence::is_parallel;
use super::rule::Rule;
use crate::causes::Cause::*;
use crate::ledger::Bound;
use crate::record::Kind;
use crate::record::names::{SYSTEM, USER};
use crate::record::probe::*;

/// A machine is slower from this factor on,
const SLOWER: f64 = 1.1;
/// and that explains a job if it accounts for this share of the job's growth.
const EXPLAINED: f64 = 0.4;

fn bound(case: &Case) -> Option<Bound> {
    Some(Bound::of(case.record, case.hotspots[1].as_ref()?)?.0)
}

/// Whether the figures for all CPUs apply. They are totals, so both probes must have had as many threads.
fn uses_all_cpus(case: &Case) -> bool {
    is_parallel(case) && (case.probes).is_some_and(|[before, now]| before.threads == now.threads)
}

/// Tells of the figure that has got worst, if that explains the growth of the job's `time`.
fn slowest(case: &Case, figures: &[Figure], time: &str) -> Option<String> {
    let [before, now] = case.probes?;
    let slowdowns = figures
        .iter()
        .filter_map(|figure| Some((figure, figure.slowdown(before, now)?)));
    let (figure, slowdown) = slowdowns.max_by(|a, b| a.1.total_cmp(&b.1))?;
    if slowdown < SLOWER || (slowdown - 1.0) * case.before(time)? < EXPLAINED * case.growth(time)? {
        return None;
    }
    let [before, now] = [before, now].map(|probe| figure.told(probe.figures[figure.key].value));
    Some(format!(
        "by the probes, the same work takes {:.0}% longer here ({}: {now}, baseline: {before})",
        100.0 * (slowdown - 1.0),
        figure.label
    ))
}

pub const RULES: &[Rule] = &[
    Rule {
        id: "slower_memory",
        title: "Memory is slower here, and the job is bound by memory",
        when: "Loads and stores take 60% of its user time, and the probes' memory is 10% slower, which explains 40% of the growth",
        causes: &[User, SlowerInstructions],
        evidence: |case, _| {
            if bound(case)? != Bound::Memory {
                return None;
            }
            if uses_all_cpus(case) {
                slowest(case, &[READ_ALL, TRIAD_ALL, LATENCY_ALL], USER)
            } else {
                slowest(case, &[READ, TRIAD, LATENCY], USER)
            }
        },
        change: |_| {
            "take an instance type with more bandwidth for each CPU, or ask the operator about neighbours, NUMA and huge pages".into()
        },
    },
    Rule {
        id: "slower_cpu",
        title: "The CPU is slower here",
        when: "The probes' clock or arithmetic is 10% slower, which explains 40% of the growth",
        causes: &[User, SlowerInstructions],
        evidence: |case, _| {
            let mut figures = vec![CLOCK];
            match bound(case) {
                Some(Bound::Memory) => return None,
                Some(Bound::Arithmetic) => {
                    let shares = case.hotspots[1].as_ref()?.kinds.shares();
                    let width = |(kind, _): &(Kind, f64)| {
                        Kind::FLOAT.iter().position(|float| float == kind)
                    };
                    figures.push(ARITHMETIC[shares.iter().find_map(width)?]);
                    if uses_all_cpus(case) {
                        figures.push(ARITHMETIC_ALL);
                    }
                }
                None => {}
            }
            slowest(case, &figures, USER)
        },
        change: |_| {
            "take an instance type with a faster CPU and whole cores, or check the frequency governor".into()
        },
    },
    Rule {
        id: "slower_kernel",
        title: "The kernel's work costs more here",
        when: "The probes' system calls, wake-ups or clock are 10% slower, which explains 40% of the growth",
        causes: &[Kernel, HostOverhead],
        evidence: |case, _| slowest(case, &[SYSTEM_CALL, WAKE_UP, CLOCK], SYSTEM),
        change: |_| "make fewer and larger system calls, and wake threads less often".into(),
    },
];
