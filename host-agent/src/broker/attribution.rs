//! A thread's counts from a timeline and the spans in which it ran. No IO.
//!
//! A run that lies inside a span is the thread's, exactly. Of a run that a span's edge cuts,
//! the thread has an estimated part, between what it must and what it can have had.

use std::ops::RangeInclusive;

use vpapi_protocol::Tally;

use super::clock::Moment;
use super::effort::Effort;
use super::timeline::{CAPACITY, Run, Timeline};

/// A switch this soon after an entry was most likely caused by the interrupt behind the exit,
/// so that no user code ran in between. This moves the estimate, never the bounds.
const INTERRUPT_TO_SWITCH_NS: u64 = 30_000;
/// Likewise for a switch this close to an exit: guests ring a bell at each switch if they can.
const SWITCH_TO_EXIT_NS: u64 = 5_000;
/// The most of the clocks' error by which a guess is moved to an exit.
pub const CLOCK_SLACK_NS: u64 = 250_000;
/// How much better the thread's own recent rate predicts its part of a run than the others'.
const OWN_RATE_TRUST: f64 = 10.0;
/// The stretch of the past that the thread's own rate is taken from.
const RATE_MEMORY_NS: f64 = 20e6;

/// One counter of a session.
#[derive(Clone, Debug)]
pub struct Counter {
    /// Its place in the timeline's runs.
    pub slot: usize,
    /// The most that it can count in a nanosecond, if anything limits that.
    ceiling: Option<f64>,
    /// Count and time of recent runs that were the thread's alone.
    own: (f64, f64),
}

impl Counter {
    pub fn new(slot: usize, ceiling: Option<f64>) -> Self {
        Self {
            slot,
            ceiling,
            own: (0.0, 0.0),
        }
    }

    fn forget_old_rate(&mut self) {
        let kept = (RATE_MEMORY_NS / self.own.1.max(1.0)).min(1.0);
        self.own = (self.own.0 * kept, self.own.1 * kept);
    }

    #[inline]
    fn learn_rate(&mut self, share: &Share) {
        if share.likely == share.run.end - share.run.start {
            let cell = share.run.cell(self.slot);
            self.own.0 += cell.count as f64;
            self.own.1 += cell.counted_ns as f64;
        }
    }

    /// The most of `count` that can fall in `ns`.
    fn most(&self, count: u64, ns: u64) -> u64 {
        match self.ceiling {
            _ if ns == 0 => 0,
            Some(ceiling) => count.min(whole((ns as f64 * ceiling).ceil())),
            None => count,
        }
    }

    /// The thread's likely part of `count`, when it had `ours` of a run and others `theirs`.
    fn likely(&self, count: u64, ours: u64, theirs: u64) -> u64 {
        let (count, ours, theirs) = (count as f64, ours as f64, theirs as f64);
        if self.own.1 == 0.0 {
            return whole(count * ours / (ours + theirs));
        }
        let rate = self.own.0 / self.own.1;
        // Often the others were kernel threads or idleness, and counted nothing.
        if count <= rate * (ours + (ours / 10.0).min(INTERRUPT_TO_SWITCH_NS as f64)) {
            return whole(count);
        }
        // What the thread's rate does not explain goes to the side that is less certain.
        let doubt = ours.powi(2) / (ours.powi(2) + (OWN_RATE_TRUST * theirs).powi(2));
        whole(rate * ours + doubt * (count - rate * (ours + theirs)))
    }
}

#[expect(
    clippy::cast_possible_truncation,
    clippy::cast_sign_loss,
    reason = "the cast saturates"
)]
fn whole(value: f64) -> u64 {
    value.round() as u64
}

/// How much of one run lies in the spans.
struct Share<'a> {
    run: &'a Run,
    surely: u64,
    likely: u64,
    possibly: u64,
}

impl Share<'_> {
    #[inline]
    fn add_to(&self, tally: &mut Tally, counter: &Counter) {
        let run = self.run;
        let (cell, length) = (run.cell(counter.slot), run.end - run.start);
        let missed_ns = run.guest_ns.saturating_sub(cell.counted_ns);
        if self.surely == length {
            tally.value += cell.count;
            tally.counted_ns += cell.counted_ns;
            tally.missed_ns += missed_ns;
            return;
        }
        let low = cell.count - counter.most(cell.count, length - self.surely);
        let high = counter.most(cell.count, self.possibly).max(low);
        let part = |ns: u64| whole(ns as f64 * self.likely as f64 / length as f64);
        let ours = part(run.guest_ns);
        let value = counter
            .likely(cell.count, ours, run.guest_ns - ours)
            .clamp(low, high);
        tally.value += value;
        tally.below += value - low;
        tally.above += high - value;
        tally.counted_ns += part(cell.counted_ns);
        tally.missed_ns += part(missed_ns).max(missed_ns.min(1));
    }
}

/// Collects spans, and sums over them.
#[derive(Default)]
pub struct Attribution<'a> {
    shares: Vec<Share<'a>>,
    /// Shares that have been cleared. They count towards the limit on work.
    cleared: usize,
    pub effort: Effort,
}

/// The spans cover the timelines many times over, as no real thread's do.
#[derive(Debug)]
pub struct TooMuchWork;

impl<'a> Attribution<'a> {
    /// Adds a span. `vcpus` scales the limit on the work that one request may cause.
    pub async fn add(
        &mut self,
        timeline: &'a Timeline,
        from: Moment,
        to: Moment,
        vcpus: usize,
    ) -> Result<(), TooMuchWork> {
        if self.cleared + self.shares.len() > 2 * CAPACITY * vcpus {
            return Err(TooMuchWork);
        }
        let runs = &timeline.runs()[timeline.first_ending_after(from.low)..];
        for stride in runs.chunks(Effort::STRIDE) {
            let reached = stride.iter().take_while(|run| run.start < to.high);
            let reached = reached.map(|run| self.share(run, from, to, vcpus)).count();
            self.effort.spend(reached).await;
            if reached < stride.len() {
                break;
            }
        }
        Ok(())
    }

    #[inline]
    fn share(&mut self, run: &'a Run, from: Moment, to: Moment, vcpus: usize) {
        let overlap = |from: u64, to: u64| to.min(run.end).saturating_sub(from.max(run.start));
        let (surely, likely, possibly) = (
            overlap(from.high, to.low),
            overlap(from.at, to.at),
            overlap(from.low, to.high),
        );
        let mut latest = self.shares.iter_mut().rev().take(2 * vcpus);
        match latest.find(|share| std::ptr::eq(share.run, run)) {
            Some(share) => {
                let length = run.end - run.start;
                share.surely = length.min(share.surely + surely);
                share.likely = length.min(share.likely + likely);
                share.possibly = length.min(share.possibly + possibly);
            }
            None if possibly > 0 => self.shares.push(Share {
                run,
                surely,
                likely,
                possibly,
            }),
            None => {}
        }
    }

    /// Forgets the spans.
    pub fn clear(&mut self) {
        self.cleared += self.shares.len();
        self.shares.clear();
    }

    /// Gives `each` what each of the `counters` counted in the spans.
    pub async fn tally(&mut self, counters: &mut [Counter], mut each: impl FnMut(Tally)) {
        for counter in counters {
            counter.forget_old_rate();
            for stride in self.shares.chunks(Effort::STRIDE) {
                stride.iter().for_each(|share| counter.learn_rate(share));
                self.effort.spend(stride.len()).await;
            }
            let mut tally = Tally::default();
            for stride in self.shares.chunks(Effort::STRIDE) {
                stride
                    .iter()
                    .for_each(|share| share.add_to(&mut tally, counter));
                self.effort.spend(stride.len()).await;
            }
            each(tally);
        }
    }
}

/// Moves the best guess for a switch to the exit that it caused, or to the entry after the
/// exit that caused it.
pub fn snap_switch(timeline: &Timeline, switch: Moment, by_interrupt: bool) -> Moment {
    let run = timeline.runs().get(timeline.first_ending_after(switch.at));
    let Some(run) = run.filter(|run| !run.is_merged() && run.start < switch.at) else {
        return switch;
    };
    let (since_entry, until_exit) = (switch.at - run.start, run.end - switch.at);
    let after_entry = match by_interrupt {
        true => INTERRUPT_TO_SWITCH_NS,
        false => SWITCH_TO_EXIT_NS,
    };
    // Clocks that only round trips align can be off by more than either distance.
    let slack = ((switch.high - switch.low) / 2).min(CLOCK_SLACK_NS);
    let at = if until_exit <= (SWITCH_TO_EXIT_NS + slack).min(since_entry) {
        run.end
    } else if since_entry <= after_entry + slack {
        run.start
    } else {
        switch.at
    };
    Moment { at, ..switch }
}

/// The exit `within` some times that is nearest to `time`.
pub fn nearest_exit(timeline: &Timeline, within: RangeInclusive<u64>, time: u64) -> Option<u64> {
    let next = timeline.first_ending_after(time);
    [next.checked_sub(1), Some(next)]
        .into_iter()
        .filter_map(|index| Some(timeline.runs().get(index?)?.end))
        .filter(|exit| within.contains(exit))
        .min_by_key(|exit| exit.abs_diff(time))
}

#[test]
fn a_switch_finds_its_exit_as_far_off_as_the_clocks_may_be() {
    let mut timeline = Timeline::new(0);
    timeline.enter(1_000_000);
    timeline.exit(5_000_000);
    let snapped = |at: u64, error: u64| {
        let (low, high) = (at - error, at + error);
        snap_switch(&timeline, Moment { low, at, high }, true).at
    };
    assert_eq!(snapped(1_080_000, 1_000), 1_080_000);
    assert_eq!(snapped(1_080_000, 70_000), 1_000_000);
    assert_eq!(snapped(4_950_000, 1_000), 4_950_000);
    assert_eq!(snapped(4_950_000, 70_000), 5_000_000);
    assert_eq!(snapped(2_000_000, 2_000_000), 2_000_000);
}
