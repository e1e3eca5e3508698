//! What a profile is of, how it was made, and all that is known to be missing from it.

use std::collections::BTreeSet;

use vpapi::Source;
use vpapi::sampling::Flaw;
use vpapi_snapshot::printable;

use super::events::{self, Role};
use super::hotspots;
use super::stacks::Profile;
use super::text::count;
use crate::human::duration;
use crate::record::Kind;

pub fn heading(profile: &Profile) -> String {
    let source = profile.notes.first().map(|notes| notes.source.as_str());
    let more = match profile.paths.len() {
        0 | 1 => String::new(),
        files => format!(" and {} more", files - 1),
    };
    let mut lines = vec![format!(
        "{}{more}: {} samples of {}{}, {} lost",
        profile
            .paths
            .first()
            .map(|path| path.to_string_lossy())
            .unwrap_or_default(),
        count(profile.whole().samples),
        profile.event(),
        source
            .map(|source| format!(" from the {source}"))
            .unwrap_or_default(),
        count(profile.lost),
    )];
    if profile.event() == events::REAL_TIME {
        lines.push(division(profile));
    }
    if profile.notes.iter().any(|notes| !notes.counted.is_empty()) {
        lines.extend(counted(profile));
    } else {
        lines.extend(profile.shown()[1..].iter().map(|&event| {
            let samples = count(profile.total.of(event).samples);
            format!("and {samples} of {}", profile.events[event].name)
        }));
    }
    if profile.is_counted {
        lines.push("code that runs for less than the time between two samples gets counts of the code before it".into());
    }
    if profile.is_unfinished {
        lines.push("the recording did not come to its end, so its last samples are missing".into());
    }
    let flaws = profile
        .notes
        .iter()
        .flat_map(|notes| notes.flaws.iter().copied());
    let flaws: BTreeSet<_> = flaws
        .chain(profile.throttled.then_some(Flaw::Throttled))
        .collect();
    lines.extend(
        flaws
            .iter()
            .map(|flaw| format!("samples are missing, because {flaw}")),
    );
    let doubtful = sum(profile.notes.iter().map(|notes| notes.doubtful));
    for (number, what) in [
        (
            doubtful,
            "were too close to a context switch to be sure whose they are",
        ),
        (
            sum(profile.notes.iter().map(|notes| notes.uncounted)),
            "more have no counts, since their threads could not be followed",
        ),
        (
            profile.cut_chains,
            "lack their outermost callers: too little of the stack was stored, or a file cannot be unwound",
        ),
    ] {
        lines.extend((number > 0).then(|| format!("{} {what}", count(number))));
    }
    if source.is_some_and(|source| source.parse() == Ok(Source::Kernel))
        && profile.events[profile.chosen].role == Some(Role::Clock)
    {
        lines.push("in a VM, a timer also charges stolen time to whatever was running".into());
    }
    lines.extend(profile.warnings.iter().cloned());
    let lines: Vec<_> = lines.iter().map(|line| printable(line)).collect();
    lines.join("\n  ") + "\n"
}

/// What a profile of real time adds up to.
fn division(profile: &Profile) -> String {
    let kinds = hotspots::of(profile).kinds;
    let others = [
        Kind::Kernel,
        Kind::Blocked,
        Kind::WaitingForCpu,
        Kind::NotSeen,
    ];
    let mut parts = vec![("in user mode", kinds.of(&Kind::USER))];
    parts.extend(others.map(|kind| (kind.label(), kinds.of(&[kind]))));
    let parts = parts.iter().filter(|(_, ns)| *ns > 0.0);
    let parts = parts.map(|(label, ns)| format!("{:.1}% {label}", 100.0 * ns / kinds.total()));
    format!(
        "they stand for {}: {}",
        duration(kinds.total()),
        Vec::from_iter(parts).join(", ")
    )
}

fn sum(numbers: impl Iterator<Item = u64>) -> u64 {
    numbers.fold(0, u64::saturating_add)
}

/// How vpapi's counted samples were made, and how far the chosen event's counts can be off.
fn counted(profile: &Profile) -> Vec<String> {
    let mut lines = vec![format!(
        "a timer took them, and each has its thread's counts since the one before; {} leaves out steal",
        events::TASK_CLOCK
    )];
    let totals = || {
        (profile.notes.iter()).filter_map(|notes| notes.counted.get(profile.chosen.checked_sub(1)?))
    };
    let all = sum(totals().map(|total| total.count));
    let margin = sum(totals().map(|total| total.margin));
    if all > 0 {
        let percent = |part: u64| 100.0 * part as f64 / all as f64;
        lines.push(format!(
            "a sample's count is off by at most {:.1}% on average, and {:.1}% of the events are in no sample",
            percent(margin),
            percent(all.saturating_sub(profile.whole().events)),
        ));
    }
    lines
}

/// A warning if two profiles are of different things.
pub fn mismatch(before: &Profile, after: &Profile) -> &'static str {
    if events::is_same(before.event(), after.event()) {
        ""
    } else {
        "  the recordings are of different events\n"
    }
}
