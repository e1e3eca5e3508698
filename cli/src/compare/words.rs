//! The cells and sentences that the terminal and the HTML share.

use super::comparison::{Figure, Scope, Verdict};
use crate::causes::{Cause, Part};
use crate::human::{duration, relative_margin, with_unit};
use crate::record::counts::{CYCLES, INSTRUCTIONS};
use crate::show::labels::ungrouped_label;
use crate::statistics::Change;

pub const EXTRA: &str = "the extra time";
pub const CAUSE_HEADS: [&str; 4] = ["cause", "extra time", "95% interval", "share"];
pub const FIGURE_HEADS: [&str; 6] = [
    "figure",
    "baseline",
    "other",
    "change",
    "95% interval",
    "source",
];

pub fn headline(scope: &Scope) -> String {
    let wall = scope.wall_ns;
    let [change, margin] = percentages(wall);
    let verdict = match scope.verdict {
        Verdict::Slower => "slower",
        Verdict::Faster => "faster",
        Verdict::NoSignificantDifference => "no significant difference",
        Verdict::Untested => "significance unknown",
    };
    let change = format!("{change} {margin}");
    let threads = scope.threads.map_or(String::new(), |[before, after]| {
        format!(", by the longest of {before} and of {after} threads")
    });
    format!(
        "{} to {}, {}: {verdict}{threads}",
        duration(wall.baseline),
        duration(wall.other),
        change.trim_end()
    )
}

/// Whether to show the causes. They are hidden if the difference is within the noise.
pub fn has_causes(scope: &Scope) -> bool {
    scope.verdict != Verdict::NoSignificantDifference && scope.wall_ns.difference != 0.0
}

/// Whether counts of instructions or the host have told something of the causes.
pub fn has_counted_causes(scope: &Scope) -> bool {
    let counted = [Cause::MoreInstructions, Cause::HostOverhead];
    shown_causes(scope).any(|(part, _)| counted.contains(&part.cause))
}

/// Each cause that is known, and then its known parts. A part comes with `true`.
pub fn shown_causes(scope: &Scope) -> impl Iterator<Item = (&Part, bool)> {
    let all = scope.causes.iter().flat_map(|cause| {
        let parts = cause.parts.iter().map(|part| (part, true));
        [(cause, false)].into_iter().chain(parts)
    });
    all.filter(|(part, _)| part.ns.is_some())
}

pub fn cause_cells(part: &Part, scope: &Scope) -> [String; 4] {
    let label = part.cause.label().to_owned();
    let Some(ns) = part.ns else {
        return [label, "unknown".into(), String::new(), String::new()];
    };
    let sign = if ns.difference >= 0.5 { "+" } else { "" };
    let margin = ns
        .margin
        .map_or(String::new(), |margin| format!("± {}", duration(margin)));
    // Where another cause has gone the other way, one can exceed the whole.
    let share = (ns.difference / scope.wall_ns.difference).clamp(-1.0, 1.0);
    let share = crate::record::whole(100.0 * share);
    [
        label,
        format!("{sign}{}", duration(ns.difference)),
        margin,
        format!("{share}%"),
    ]
}

/// A row for each figure, unless it is zero on both sides.
pub fn figure_rows(scope: &Scope) -> impl Iterator<Item = [String; 6]> {
    let shown = scope
        .figures
        .iter()
        .filter(|(_, figure)| figure.change.baseline != 0.0 || figure.change.other != 0.0);
    shown.map(|(name, figure)| figure_cells(name, figure))
}

fn figure_cells(
    name: &str,
    Figure {
        change,
        sources: [a, b],
        exact,
    }: &Figure,
) -> [String; 6] {
    let [percent, margin] = percentages(*change);
    let sources = if a == b {
        a.clone()
    } else {
        format!("{a}, {b}")
    };
    let sources = if *exact {
        sources
    } else {
        sources + " (inexact)"
    };
    [
        ungrouped_label(name),
        with_unit(name, change.baseline),
        with_unit(name, change.other),
        percent,
        margin,
        sources,
    ]
}

/// What it would take to know the causes that are unknown.
pub fn advice(scope: &Scope) -> Option<String> {
    let has_counts = [INSTRUCTIONS, CYCLES]
        .iter()
        .all(|name| scope.figures.contains_key(*name));
    let needs = |part: &Part| match part.cause {
        _ if part.ns.is_some() => None,
        Cause::Steal => Some("a steal clock"),
        Cause::HostOverhead => Some("a broker"),
        Cause::MoreInstructions | Cause::SlowerInstructions => {
            (!has_counts).then_some("counts of instructions and cycles")
        }
        Cause::Waiting | Cause::Unexplained => Some("CPU time, such as the event perf::TASK-CLOCK"),
        _ => None,
    };
    let mut needs: Vec<_> = scope.causes.iter().filter_map(needs).collect();
    needs.dedup();
    (!needs.is_empty()).then(|| {
        format!(
            "To divide \"unexplained\" further, both sides need: {}.",
            needs.join("; ")
        )
    })
}

fn percentages(change: Change) -> [String; 2] {
    let Some(percent) = change.percent() else {
        return Default::default();
    };
    let margin = change
        .margin
        .map(|margin| relative_margin(margin, change.baseline));
    [format!("{percent:+.1}%"), margin.unwrap_or_default()]
}
