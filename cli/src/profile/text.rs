//! Profiles for a terminal.

use std::collections::BTreeMap;

use vpapi::Source;
use vpapi::sampling::Flaw;
use vpapi_counters::catalog;
use vpapi_snapshot::printable;

use super::stacks::Profile;
use crate::human::figure;
use crate::table::Table;

fn count(number: u64) -> String {
    figure("", number as f64)
}

/// What was sampled, and all that is known to be missing.
pub fn heading(profile: &Profile) -> String {
    let summary = profile.summary.as_ref();
    let source = summary.map(|own| format!(" from the {}", own.source));
    let mut lines = vec![format!(
        "{}: {} samples of {}{}, {} lost",
        profile.path.display(),
        count(profile.total.samples),
        profile.event,
        source.unwrap_or_default(),
        count(profile.lost),
    )];
    if !profile.finished {
        lines.push("the recording did not come to its end, so its last samples are missing".into());
    }
    let flaws = summary
        .into_iter()
        .flat_map(|own| own.flaws.iter().copied());
    let flaws = flaws.chain(profile.throttled.then_some(Flaw::Throttled));
    lines.extend(flaws.map(|flaw| format!("samples are missing, because {flaw}")));
    if let Some(doubtful @ 1..) = summary.map(|own| own.doubtful) {
        let number = count(doubtful);
        lines.push(format!(
            "{number} were too close to a context switch to be sure whose they are"
        ));
    }
    let is_timer = |event: catalog::Event| event.terms.iter().any(|term| term.native.is_clock());
    if summary.is_some_and(|own| own.source == Source::Kernel)
        && catalog::resolve(&profile.event).is_ok_and(is_timer)
    {
        lines.push("in a VM, a timer also charges stolen time to whatever was running".into());
    }
    lines.extend(profile.warnings.iter().cloned());
    let lines: Vec<_> = lines.iter().map(|line| printable(line)).collect();
    lines.join("\n  ") + "\n"
}

/// A warning if two profiles are of different things.
pub fn mismatch(before: &Profile, after: &Profile) -> String {
    let encodings = |profile: &Profile| {
        let terms = catalog::resolve(&profile.event).ok()?.terms;
        Some(
            terms
                .into_iter()
                .map(|term| term.native.encodings)
                .collect::<Vec<_>>(),
        )
    };
    let same = before.event.eq_ignore_ascii_case(&after.event)
        || encodings(before).is_some_and(|own| Some(own) == encodings(after));
    match same {
        true => String::new(),
        false => "  the recordings are of different events\n".into(),
    }
}

/// The functions with the most samples of their own.
pub fn top(profile: &Profile, most: usize) -> String {
    let mut rows: Vec<_> = (profile.functions.iter().zip(profile.by_function()))
        .filter(|(_, (_, all))| all.samples > 0)
        .collect();
    rows.sort_by_key(|&(function, (own, all))| (!own.events, !all.events, function));
    let has_callers = profile.stacks.keys().any(|stack| stack.len() > 2);
    let mut table = Table::new(if has_callers { ">>>><<" } else { ">>><<" });
    let mut row = |cells: [&str; 6]| {
        let mut cells = cells.to_vec();
        if !has_callers {
            cells.remove(2);
        }
        table.row(&cells);
    };
    row(["share", "±", "with callees", "samples", "file", "function"]);
    for (function, (own, all)) in rows.iter().take(most) {
        let (share, margin) = profile.share(own.events);
        row([
            &format!("{share:.1}%"),
            &format!("{margin:.1}"),
            &format!("{:.1}%", profile.share(all.events).0),
            &count(own.samples),
            &function.file,
            &function.name,
        ]);
    }
    format!("{table}{}", rest(rows.len(), most))
}

fn rest(rows: usize, most: usize) -> String {
    match rows.saturating_sub(most) {
        0 => String::new(),
        more => format!("  and {more} more: see --top\n"),
    }
}

/// The functions whose shares changed most. They are matched by name, since files get renamed.
pub fn difference(before: &Profile, after: &Profile, most: usize) -> String {
    let mut events = BTreeMap::<&str, [u64; 2]>::new();
    for (side, profile) in [before, after].into_iter().enumerate() {
        for (function, (own, _)) in profile.functions.iter().zip(profile.by_function()) {
            if own.samples > 0 {
                events.entry(&function.name).or_default()[side] += own.events;
            }
        }
    }
    let shares = |(name, [old, new]): (_, [u64; 2])| (name, before.share(old), after.share(new));
    let mut rows: Vec<_> = events.into_iter().map(shares).collect();
    let change = |&(_, old, new): &(&str, (f64, f64), (f64, f64))| (new.0 - old.0).abs();
    rows.sort_by(|one, other| change(other).total_cmp(&change(one)));

    let mut table = Table::new(">>>><<");
    table.row(&["before", "after", "change", "±", "", "function"]);
    for &(name, old, new) in rows.iter().take(most) {
        let (change, margin) = (new.0 - old.0, old.1.hypot(new.1));
        table.row(&[
            format!("{:.1}%", old.0).as_str(),
            &format!("{:.1}%", new.0),
            &format!("{change:+.1}"),
            &format!("{margin:.1}"),
            if change.abs() <= margin { "noise" } else { "" },
            name,
        ]);
    }
    let (old, new) = (before.total.events, after.total.events);
    format!(
        "{table}{}\nAll samples stand for {} events before and {} after: {:+.1}%\n",
        rest(rows.len(), most),
        count(old),
        count(new),
        100.0 * (new as f64 / old as f64 - 1.0),
    )
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;
    use crate::profile::symbols::Function;

    /// Stacks of names under a process, each with its samples of 1,000 events.
    pub fn profile(stacks: &[(&[&str], u64)]) -> Profile {
        let mut profile = Profile::default();
        for &(names, samples) in stacks {
            let number = |&name: &&str| {
                let known = profile.functions.iter().position(|own| own.name == name);
                known.unwrap_or_else(|| {
                    let (name, file) = (name.into(), "app".into());
                    profile.functions.push(Function { name, file });
                    profile.functions.len() - 1
                })
            };
            let stack: Vec<_> = ["process"].iter().chain(names).map(number).collect();
            (0..samples).for_each(|_| profile.count(stack.clone(), 1000).unwrap());
        }
        profile
    }

    fn words(table: &str, line: usize) -> Vec<&str> {
        table
            .lines()
            .nth(line)
            .unwrap()
            .split_whitespace()
            .collect()
    }

    #[test]
    fn a_recursive_function_counts_once_for_each_sample() {
        let table = top(
            &profile(&[(&["main", "f", "f"], 600), (&["main", "f", "\x1b[2J"], 400)]),
            2,
        );
        // 1.96 × √(0.6 × 0.4 / 1000) is 3.0%.
        assert_eq!(
            words(&table, 1),
            ["60.0%", "3.0", "100.0%", "600", "app", "f"]
        );
        assert_eq!(words(&table, 2)[5], r"\u{1b}[2J");
        assert!(table.ends_with("and 1 more: see --top\n"), "{table}");
    }

    #[test]
    fn a_change_within_its_interval_is_called_noise() {
        let before = profile(&[(&["a"], 500), (&["b"], 300), (&["gone"], 200)]);
        let table = difference(&before, &profile(&[(&["a"], 345), (&["b"], 155)]), 9);
        assert_eq!(words(&table, 1)[..3], ["20.0%", "0.0%", "-20.0"]);
        assert_eq!(words(&table, 2), ["50.0%", "69.0%", "+19.0", "5.1", "a"]);
        assert_eq!(words(&table, 3)[4..], ["noise", "b"]);
        assert!(table.ends_with("1,000,000 events before and 500,000 after: -50.0%\n"));
    }
}
