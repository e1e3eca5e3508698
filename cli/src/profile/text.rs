//! Profiles for a terminal.

use std::collections::BTreeMap;

use super::events::Role;
use super::hotspots;
use super::stacks::{Profile, Weights};
use crate::hotspot_rows;
use crate::human::figure;
use crate::table::Table;

/// IPC is not shown from fewer samples than this, where each event took its own.
const IPC_SAMPLES: u64 = 100;

pub fn count(number: u64) -> String {
    figure("", number as f64)
}

/// The columns for events: the chosen one's share, its margin, the others' shares, and IPC.
struct Columns<'a> {
    profile: &'a Profile,
    shown: Vec<usize>,
    /// Instructions and cycles.
    ipc: Option<(usize, usize)>,
}

impl<'a> Columns<'a> {
    fn new(profile: &'a Profile) -> Self {
        let ipc = (profile.find(Role::Instructions)).zip(profile.find(Role::Cycles));
        Self {
            profile,
            shown: profile.shown(),
            ipc,
        }
    }

    fn titles(&self) -> Vec<String> {
        let others = self.shown[1..]
            .iter()
            .map(|&event| &*self.profile.events[event].name);
        let titles = ["share", "±"].into_iter().chain(others);
        (titles.chain(self.ipc.map(|_| "IPC")).map(Into::into)).collect()
    }

    /// The counts of a function may have begun in another, and those of a thread cannot have.
    fn cells(&self, weights: &Weights, is_function: bool) -> Vec<String> {
        let share = |&event: &usize| self.profile.share(event, weights.of(event).events);
        let mut cells: Vec<_> = (self
            .shown
            .iter()
            .map(|event| format!("{:.1}%", share(event).0)))
        .collect();
        cells.insert(1, format!("{:.1}", share(&self.profile.chosen).1));
        cells.extend(self.ipc.map(|(instructions, cycles)| {
            let instructions = weights.of(instructions);
            let cycles = weights.of(cycles);
            let ratio = |of: u64, to: u64| format!("{:.3}", of as f64 / to as f64);
            match self.profile.is_counted {
                true if !is_function && cycles.events > 0 => {
                    ratio(instructions.events, cycles.events)
                }
                true if 2 * cycles.within > cycles.events => {
                    ratio(instructions.within, cycles.within)
                }
                false if instructions.samples.min(cycles.samples) >= IPC_SAMPLES => {
                    ratio(instructions.events, cycles.events)
                }
                _ => "-".into(),
            }
        }));
        cells
    }
}

/// Numbers, and two columns of names after them.
fn table(rows: &[Vec<String>], all: usize, most: usize) -> String {
    let alignments = ">".repeat(rows[0].len() - 2) + "<<";
    format!("{}{}", Table::of(alignments, rows), rest(all, most))
}

/// The functions with the most samples of their own.
pub fn top(profile: &Profile, most: usize) -> String {
    let columns = Columns::new(profile);
    let chosen = profile.chosen;
    let mut sums: Vec<_> = (profile.functions.iter().zip(profile.by_function()))
        .filter(|(_, (exclusive, all))| {
            *all > 0
                || columns
                    .shown
                    .iter()
                    .any(|&event| exclusive.of(event).samples > 0)
        })
        .collect();
    sums.sort_by_key(|(function, (exclusive, all))| {
        (!exclusive.of(chosen).events, !all, *function)
    });
    let hotspots = hotspots::of(profile);
    let has_callers = profile.stacks.keys().any(|stack| stack.len() > 2);
    let row = |mut cells: Vec<String>, all: String, last: [String; 3]| {
        cells.splice(2..2, has_callers.then_some(all));
        cells.into_iter().chain(last).collect()
    };
    let titles = row(
        columns.titles(),
        "with callees".into(),
        ["samples", "file", "function"].map(Into::into),
    );
    let rows = sums.iter().take(most).map(|(function, (exclusive, all))| {
        let all = format!("{:.1}%", profile.share(chosen, *all).0);
        let last = [
            count(exclusive.of(chosen).samples),
            function.file.clone(),
            match hotspots.find(&function.name) {
                Some(hotspot) if function.file.is_empty() => hotspot.told(),
                _ => function.name.clone(),
            },
        ];
        row(columns.cells(exclusive, true), all, last)
    });
    table(
        &[titles].into_iter().chain(rows).collect::<Vec<_>>(),
        sums.len(),
        most,
    )
}

/// The threads, processes or ranks with the most samples, each with its hottest function.
pub fn groups(profile: &Profile, title: &str, most: usize) -> String {
    let columns = Columns::new(profile);
    let chosen = profile.chosen;
    let mut sums = BTreeMap::<usize, (Weights, BTreeMap<usize, u64>)>::new();
    for (stack, weights) in &profile.stacks {
        let (all, functions) = sums.entry(stack[0]).or_default();
        all.add(weights);
        *functions.entry(stack[stack.len() - 1]).or_default() += weights.of(chosen).events;
    }
    let mut sums: Vec<_> = sums.into_iter().collect();
    sums.sort_by_key(|(_, (all, _))| !all.of(chosen).events);
    let mut rows = vec![
        [
            columns.titles(),
            ["samples", title, "hottest function"]
                .map(Into::into)
                .into(),
        ]
        .concat(),
    ];
    for (group, (all, functions)) in sums.iter().take(most) {
        let hottest = functions
            .iter()
            .max_by_key(|entry| entry.1)
            .map(|(&function, &events)| {
                let share = 100.0 * events as f64 / all.of(chosen).events.max(1) as f64;
                format!("{} ({share:.1}%)", profile.functions[function].name)
            });
        let last = [
            count(all.of(chosen).samples),
            profile.functions[*group].name.clone(),
            hottest.unwrap_or_default(),
        ];
        rows.push([columns.cells(all, false), last.into()].concat());
    }
    table(&rows, sums.len(), most)
}

pub fn rest(rows: usize, most: usize) -> String {
    match rows.saturating_sub(most) {
        0 => String::new(),
        more => format!("  and {more} more: see --top\n"),
    }
}

/// The kinds of code, in all and in each of the hottest functions.
pub fn code(profile: &Profile, most: usize) -> String {
    let hotspots = hotspots::of(profile);
    format!(
        "{}\n{}\nThese are shares of the samples, and no counts of instructions.\n",
        Table::of("<>", &hotspot_rows::kinds(&hotspots.kinds)),
        Table::of("<><", &hotspot_rows::functions(&hotspots, most))
    )
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;
    use crate::profile::symbols::Function;

    /// Stacks of names under a process, each with its samples of 1,000 events.
    pub fn profile(stacks: &[(&[&str], u64)]) -> Profile {
        let mut profile = Profile::default();
        let events = ["cycles", "instructions"].map(Into::into).into();
        profile
            .add_recording("perf.data".as_ref(), events, None)
            .unwrap();
        for &(names, samples) in stacks {
            let number = |&name: &&str| {
                let known = profile
                    .functions
                    .iter()
                    .position(|function| function.name == name);
                known.unwrap_or_else(|| {
                    let name = name.into();
                    let file = "app".into();
                    profile.functions.push(Function { name, file });
                    profile.functions.len() - 1
                })
            };
            let stack: Vec<_> = ["process"].iter().chain(names).map(number).collect();
            for _ in 0..samples {
                profile.count(&stack, &[(0, 1000)], true).unwrap();
            }
        }
        profile
    }

    pub fn words(table: &str, line: usize) -> Vec<&str> {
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
    fn ipc_comes_from_counts_that_began_in_the_same_function() {
        let mut counted = profile(&[(&["long"], 0), (&["short"], 0)]);
        counted.is_counted = true;
        for (function, instructions, is_within) in [
            (1, 900, false),
            (1, 250, true),
            (1, 250, true),
            (2, 600, false),
        ] {
            counted
                .count(&[0, function], &[(0, 1000), (1, instructions)], is_within)
                .unwrap();
        }
        let table = top(&counted, 2);
        assert_eq!(
            words(&table, 1)[2..],
            ["70.0%", "0.250", "3", "app", "long"]
        );
        assert_eq!(words(&table, 2)[2..], ["30.0%", "-", "1", "app", "short"]);
        assert_eq!(
            words(&groups(&counted, "thread", 2), 1)[3..],
            ["0.500", "4", "process", "long", "(75.0%)"]
        );
    }
}
