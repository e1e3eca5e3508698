//! Findings: what made a run slow, with the evidence, and what to change.

mod case;
mod code;
mod evidence;
mod finding;
mod functions;
mod machines;
mod parallel;
mod rule;
mod rules;
pub mod stragglers;
mod waiting;

use serde::Serialize;
use vpapi_snapshot::printable;

use self::case::Case;
use self::finding::Finding;
use self::rule::Rule;
use self::stragglers::Straggler;
use crate::causes::{self, Cause, Part};
use crate::ledger::{self, Ledger};
use crate::record::counts::{counts_kernel, with_common_names};
use crate::record::probe::Probe;
use crate::record::{Record, names};
use crate::statistics::Change;
use crate::table::Table;

const MAX_FINDINGS: usize = 3;
/// A finding accounts for at least this share of the extra time.
const OF_THE_EXTRA: f64 = 0.15;
/// Without a baseline, it accounts for this share of the real time,
const OF_ONE_RUN: f64 = 0.1;
/// and for this many nanoseconds.
const LEAST_NS: f64 = 50e6;
const SPREAD: &str = "No one cause accounts for 15% of the extra time and 50 ms. Longer runs under `vpapi stat` would tell more.";
const DRIFT: &str =
    "It may be slower by under 5%, and machines drift by as much. More repeats would tell.";

#[derive(Default, Serialize)]
pub struct Advice {
    /// The largest first.
    pub findings: Vec<Finding>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub stragglers: Vec<Straggler>,
    /// Why a slower run has no finding.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<&'static str>,
}

/// The time of each cause by `figure`. That of waiting is left to its parts, if they are known.
fn times_of(causes: &[Part], figure: fn(Change) -> f64) -> Vec<(Cause, f64)> {
    let is_divided = |part: &Part| {
        part.cause == Cause::Waiting && part.parts.iter().any(|part| part.ns.is_some())
    };
    let parts = causes
        .iter()
        .flat_map(Part::with_parts)
        .filter(|part| !is_divided(part));
    parts
        .filter_map(|part| Some((part.cause, figure(part.ns?))))
        .collect()
}

const LATER_RULES: [&[Rule]; 4] = [
    rules::SETTINGS,
    machines::RULES,
    waiting::RULES,
    rules::WORK,
];

/// The id, the title and the condition of every finding, in the order in which they are tried.
pub fn catalogue() -> Vec<[&'static str; 3]> {
    let mut all = vec![[
        stragglers::ID,
        "A node held the job up",
        "Some ranks' time outside MPI, or else their real or lost time, has grown beyond the lower quartile",
    ]];
    all.extend(
        parallel::RULES
            .iter()
            .map(|rule| [rule.id, rule.title, rule.when]),
    );
    all.extend(
        code::RULES
            .iter()
            .map(|rule| [rule.id, rule.title, rule.when]),
    );
    all.extend(
        LATER_RULES
            .into_iter()
            .flatten()
            .map(|rule| [rule.id, rule.title, rule.when]),
    );
    all
}

/// The findings of some `rules`, which take their causes out of `times`. They lack their shares.
fn apply(
    rules: &[Rule],
    case: &Case,
    times: &mut Vec<(Cause, f64)>,
    least_ns: f64,
) -> Vec<Finding> {
    let mut findings = Vec::new();
    for rule in rules {
        let mut its = times.clone();
        its.retain(|(cause, ns)| rule.causes.contains(cause) && *ns > 0.0);
        let ns: f64 = its.iter().map(|(_, ns)| ns).sum();
        if ns < least_ns {
            continue;
        }
        let Some(evidence) = (rule.evidence)(case, ns) else {
            continue;
        };
        times.retain(|(cause, _)| !rule.causes.contains(cause));
        if Cause::OF_STEAL.contains(&rule.causes[0]) {
            take(times, &[Cause::Steal], ns);
        }
        findings.push(Finding {
            id: rule.id,
            title: rule.title.into(),
            ns,
            share: 0.0,
            evidence: evidence + &functions::naming(case, &its, ns).unwrap_or_default(),
            change: (rule.change)(case),
        });
    }
    findings
}

/// Applies the rules about kinds of code. Against a baseline, they have at most the extra time of the job's work.
fn apply_to_code(case: &Case, times: &mut [(Cause, f64)], least_ns: f64) -> Vec<Finding> {
    use Cause::*;
    let mut findings = Vec::new();
    for rule in code::RULES {
        let Some((mut ns, evidence)) = (rule.find)(case).filter(|(ns, _)| *ns >= least_ns) else {
            continue;
        };
        if case.baseline.is_some() {
            ns *= code::with_waiting(case);
            ns = take(
                times,
                &[MoreInstructions, SlowerInstructions, User, Parallelism],
                ns,
            );
        }
        if ns >= least_ns {
            findings.push(Finding {
                id: rule.id,
                title: rule.title.into(),
                ns,
                share: 0.0,
                evidence,
                change: rule.change.into(),
            });
        }
    }
    findings
}

/// Takes up to `most_ns` from the times of these `causes`, and returns how much it has got.
fn take(times: &mut [(Cause, f64)], causes: &[Cause], most_ns: f64) -> f64 {
    let mut taken_ns = 0.0;
    for (_, ns) in times.iter_mut().filter(|(cause, _)| causes.contains(cause)) {
        let part_ns = ns.min(most_ns - taken_ns).max(0.0);
        *ns -= part_ns;
        taken_ns += part_ns;
    }
    taken_ns
}

impl Advice {
    /// For a record that is `extra_ns` slower than its baseline, for these `causes`.
    pub fn against(
        [baseline, other]: [&Record; 2],
        probes: Option<&[Probe; 2]>,
        causes: &[Part],
        extra_ns: f64,
    ) -> Self {
        let by_ledger = ledger::changes([baseline, other], causes);
        let mut least_ns = OF_THE_EXTRA * extra_ns;
        if by_ledger.is_some() {
            // Ticks and samples are too coarse for less.
            least_ns = least_ns.max(LEAST_NS);
        }
        let times = by_ledger.unwrap_or_else(|| times_of(causes, |change| change.difference));
        let mut case = Case::new(Some(baseline), other);
        case.probes = probes;
        let mut advice = Self::of(&case, times, extra_ns, least_ns);
        if advice.findings.is_empty() {
            advice.reason = Some(SPREAD);
        }
        advice
    }

    /// For a record that is slower by too little.
    pub fn within_drift() -> Self {
        Self {
            reason: Some(DRIFT),
            ..Self::default()
        }
    }

    /// For a record with no baseline. Only time that is lost for certain can be judged.
    pub fn alone(record: &Record) -> Self {
        let Some(first) = record.runs.first() else {
            return Self::default();
        };
        let case = Case::new(None, record);
        let runs: Vec<_> = (record.runs.iter().map(|run| with_common_names(&run.values))).collect();
        let causes = causes::explain([&runs, &runs], [counts_kernel(&first.values); 2]);
        let mut times = times_of(&causes, |change| change.other);
        if let Some(ledger) = Ledger::of(record) {
            // The ledger has the rest.
            times.retain(|(cause, _)| {
                Cause::OF_STEAL.contains(cause)
                    || [Cause::HostOverhead, Cause::Measuring].contains(cause)
            });
            times.extend(ledger.lines.iter().map(|line| (line.cause, line.ns)));
            times.extend(case.now(names::BOUND).map(|ns| (Cause::Parallelism, ns)));
        }
        // Time in user mode is no loss, unless it goes on waiting for a GPU.
        if case.now(names::GPU_BUSY).is_none() {
            let work = [
                Cause::MoreInstructions,
                Cause::SlowerInstructions,
                Cause::User,
                Cause::Mpi,
            ];
            times.retain(|(cause, _)| !work.contains(cause));
        }
        let wall = case.now(names::WALL).unwrap_or(0.0);
        Self::of(&case, times, wall, (OF_ONE_RUN * wall).max(LEAST_NS))
    }

    /// Each cause's time goes to the first rule that has evidence for it.
    fn of(case: &Case, mut times: Vec<(Cause, f64)>, whole_ns: f64, least_ns: f64) -> Self {
        let stragglers = stragglers::find(case.baseline, case.record, least_ns);
        let mut findings = Vec::from_iter(stragglers::finding(&stragglers, whole_ns));
        // Threads that lack a CPU spin, so those rules come before that for spinning.
        findings.extend(apply(parallel::RULES, case, &mut times, least_ns));
        findings.extend(apply_to_code(case, &mut times, least_ns));
        for rules in LATER_RULES {
            findings.extend(apply(rules, case, &mut times, least_ns));
        }
        // Where something else has become faster, the causes add up to more than the whole.
        let of_rules = &mut findings[usize::from(!stragglers.is_empty())..];
        let all_ns: f64 = of_rules.iter().map(|finding| finding.ns).sum();
        for finding in of_rules {
            finding.ns *= (whole_ns / all_ns).min(1.0);
            finding.share = (finding.ns / whole_ns).min(1.0);
        }
        findings.sort_by(|a, b| b.ns.total_cmp(&a.ns));
        findings.truncate(MAX_FINDINGS);
        Self {
            findings,
            stragglers,
            reason: None,
        }
    }

    /// For a terminal. `whole` is what the findings' shares are of.
    pub fn text(&self, whole: &str) -> String {
        let mut text = String::new();
        if !self.stragglers.is_empty() {
            let table = Table::of("<<>>><", &stragglers::rows(&self.stragglers));
            text += &format!("\nThese held the other ranks up:\n{table}");
        }
        for (finding, number) in self.findings.iter().zip(1..) {
            text += &format!(
                "\n{number}. {}\n   Evidence: {}.\n   Change: {}.\n",
                printable(&finding.headline(whole)),
                printable(&finding.evidence),
                printable(&finding.change)
            );
        }
        if let Some(reason) = self.reason {
            text += &format!("\n{reason}\n");
        }
        text
    }
}
