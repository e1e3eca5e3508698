//! Finds marks whose exits have no address to know them by. No IO.
//!
//! Round trips align the clocks only to tens of microseconds, and there are other exits that
//! near. But each mark's exit follows its first timestamp by nearly the same time, so one offset
//! puts a whole row of marks on exits at once. This moves estimates, never bounds.

use std::cmp::Reverse;

use crate::broker::attribution::nearest_exit;
use crate::broker::clock::Moment;
use crate::broker::timeline::Timeline;

/// Marks that share one offset.
pub const ROW: usize = 32;
/// How much the time from a mark's timestamp to its exit varies.
const JITTER_NS: u64 = 1_500;
/// The exits that are tried on each side of a mark's likeliest moment.
const REACH: usize = 12;
/// The searches that a row takes.
pub const STEPS: usize = 2 * REACH * ROW;

/// A mark as the guest saw it, and as far as the clock places it.
pub struct Beat<'a> {
    pub before: u64,
    pub after: u64,
    pub timeline: Option<&'a Timeline>,
    pub moment: Moment,
}

impl Beat<'_> {
    /// The exit nearest to where `offset` puts it, if that is within `slack_ns`.
    fn exit(&self, offset: u64, slack_ns: u64) -> Option<u64> {
        let time = self.before.wrapping_add(offset);
        let (low, high) = (
            time.saturating_sub(JITTER_NS),
            time.saturating_add(slack_ns),
        );
        let (low, high) = (low.max(self.moment.low), high.min(self.moment.high));
        nearest_exit(self.timeline?, low..=high, time)
    }

    /// The offsets that would put it on an exit, each with its distance from the clock's.
    fn offsets(&self) -> impl Iterator<Item = (u64, u64)> {
        let Moment { low, at, high } = self.moment;
        self.timeline.into_iter().flat_map(move |timeline| {
            let first = timeline.first_ending_after(at).saturating_sub(REACH);
            let exits = timeline.runs()[first..]
                .iter()
                .take(2 * REACH)
                .map(|run| run.end);
            exits
                .filter(move |exit| (low..=high).contains(exit))
                .map(move |exit| (exit.wrapping_sub(self.before), exit.abs_diff(at)))
        })
    }
}

/// Moves the best guess of each of a row of marks to its exit.
pub fn follow(row: &mut [Beat]) {
    // Nothing interrupted the quickest mark.
    let quickest = row
        .iter()
        .min_by_key(|beat| beat.after.wrapping_sub(beat.before));
    let best = quickest
        .into_iter()
        .flat_map(Beat::offsets)
        .max_by_key(|&(offset, distance)| {
            let on_exits = row.iter().filter_map(|beat| beat.exit(offset, JITTER_NS));
            (on_exits.count(), Reverse(distance))
        });
    let Some((offset, _)) = best else {
        return;
    };
    for beat in row {
        let slack_ns = beat.after.saturating_sub(beat.before).max(JITTER_NS);
        beat.moment.at = beat.exit(offset, slack_ns).unwrap_or(beat.moment.at);
    }
}

#[test]
fn marks_are_found_among_other_exits_when_the_clock_is_far_off() {
    const OFFSET: u64 = 7_000_000;
    let marks = [100_000, 118_000, 260_000, 275_000, 390_000, 411_000];
    let mut exits: Vec<u64> = marks
        .iter()
        .map(|mark| mark + 900)
        .chain([131_000, 290_000, 405_000])
        .collect();
    exits.sort_unstable();
    let mut timeline = Timeline::new(OFFSET);
    exits.iter().for_each(|exit| timeline.exit(OFFSET + exit));
    let mut row = marks.map(|before| {
        let at = OFFSET + before + 20_000;
        let moment = Moment {
            low: at - 50_000,
            at,
            high: at + 50_000,
        };
        Beat {
            before,
            after: before + 3_000,
            timeline: Some(&timeline),
            moment,
        }
    });
    follow(&mut row);
    assert_eq!(
        row.map(|beat| beat.moment.at),
        marks.map(|mark| OFFSET + mark + 900)
    );
}
