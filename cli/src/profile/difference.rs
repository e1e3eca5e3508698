//! How two profiles differ, in seconds or in events.

use std::collections::BTreeMap;

use super::events::Role;
use super::stacks::{Profile, Weight};
use super::text::{count, rest};
use crate::human::duration;
use crate::table::Table;

/// The variance of a function's events. The number of its samples is taken to be Poisson's.
fn variance(weight: Weight, whole: Weight) -> f64 {
    let (events, samples) = match weight.samples {
        // One more sample might have come.
        0 => (whole.events as f64 / whole.samples.max(1) as f64, 1.0),
        samples => (weight.events as f64, samples as f64),
    };
    events * events / samples
}

/// The functions that changed most. They are matched by name, since files get renamed.
pub fn table(before: &Profile, after: &Profile, most: usize) -> String {
    let mut weights = BTreeMap::<&str, [Weight; 2]>::new();
    for (side, profile) in [before, after].into_iter().enumerate() {
        for (function, (exclusive, _)) in profile.functions.iter().zip(profile.by_function()) {
            let exclusive = exclusive.of(profile.chosen);
            if exclusive.samples > 0 {
                let sum = &mut weights.entry(&function.name).or_default()[side];
                sum.samples += exclusive.samples;
                sum.events += exclusive.events;
            }
        }
    }
    let mut rows = Vec::from_iter(weights);
    rows.sort_by_key(|(_, [old, new])| std::cmp::Reverse(old.events.abs_diff(new.events)));

    let is_time = |profile: &Profile| profile.events[profile.chosen].role == Some(Role::Clock);
    let are_times = is_time(before) && is_time(after);
    let amount = |events: u64| {
        if are_times {
            duration(events as f64)
        } else {
            count(events)
        }
    };
    let mut table = Table::new(">>>><<");
    table.row(&["before", "after", "change", "±", "", "function"]);
    for &(name, [old, new]) in rows.iter().take(most) {
        let change = old.events.abs_diff(new.events);
        let margin = 1.96 * (variance(old, before.whole()) + variance(new, after.whole())).sqrt();
        let sign = if new.events < old.events { '-' } else { '+' };
        table.row(&[
            amount(old.events).as_str(),
            &amount(new.events),
            &format!("{sign}{}", amount(change)),
            &amount(crate::record::whole(margin).unsigned_abs()),
            if change as f64 <= margin { "noise" } else { "" },
            name,
        ]);
    }
    let old = before.whole().events;
    let new = after.whole().events;
    format!(
        "{table}{}\nAll samples stand for {}{} before and {} after: {:+.1}%\n",
        rest(rows.len(), most),
        amount(old),
        if are_times { "" } else { " events" },
        amount(new),
        100.0 * (new as f64 / old as f64 - 1.0),
    )
}

#[test]
fn a_function_that_keeps_its_share_of_a_longer_run_is_no_noise() {
    use super::text::tests::{profile, words};

    let before = profile(&[(&["hot"], 900), (&["steady"], 100)]);
    let after = profile(&[(&["hot"], 2700), (&["steady"], 110)]);
    let table = table(&before, &after, 9);
    // 1.96 × √3600 samples of 1,000 events.
    assert_eq!(
        words(&table, 1),
        ["900,000", "2,700,000", "+1,800,000", "117,600", "hot"]
    );
    assert_eq!(words(&table, 2)[4..], ["noise", "steady"]);
    assert!(table.ends_with("1,000,000 events before and 2,810,000 after: +181.0%\n"));
}
