//! Places marks whose exits have no address to know them by. No IO.
//!
//! Only round trips then align the clocks, and on a crowded host each takes milliseconds. But
//! there a vCPU is absent for most of the time, and the guest cannot have read its clock then.

use vpapi_protocol::{Edge, Mark, Span};

use super::{CpuMap, Lane, Timelines};
use crate::broker::attribution::{CLOCK_SLACK_NS, nearest_exit};
use crate::broker::clock::Moment;
use crate::broker::effort::{Effort, PLACING};
use crate::broker::timeline::Timeline;

impl Lane {
    /// Places a mark by its times, and learns its vCPU.
    pub(super) fn place_by_time(
        &self,
        mark: &Mark,
        timelines: &impl Timelines,
        cpus: &mut CpuMap,
    ) -> Moment {
        let window = self.window(mark);
        let snapped = mark.cpu.and_then(|cpu| {
            // Guests number their CPUs in the VMM's order, and a nudge's exit must bear that out.
            let assumed = || timelines.vcpus().nth(cpu as usize).filter(|_| mark.nudged);
            let vcpu = cpus.get(cpu, timelines.vcpus()).or_else(assumed)?;
            let snapped = snap(mark, window, timelines.timeline(vcpu)?)?;
            cpus.learn(cpu, vcpu);
            Some(snapped)
        });
        snapped.unwrap_or(window)
    }

    /// Aligns the clocks by the edges of `spans`, and then places their marks again.
    pub(super) async fn realign(
        &mut self,
        spans: &[Span],
        timelines: &impl Timelines,
        cpus: &CpuMap,
    ) {
        if self.clock.has_stepped() {
            return;
        }
        let timeline = |cpu| timelines.timeline(cpus.get(cpu, timelines.vcpus())?);
        let edges = || (spans.iter()).flat_map(|span| [span.from, span.to].map(|e| (span.cpu, e)));
        let mut effort = Effort::default();
        for (cpu, edge) in edges() {
            // Other edges may have been timed on another CPU.
            let (cpu, times) = match edge {
                Edge::Switch(time) => (Some(cpu), [Some(time), None]),
                Edge::Mark(tag) => match self.timed.get(usize::from(tag)) {
                    Some(Some(mark)) => (mark.cpu, [Some(mark.before), Some(mark.after)]),
                    _ => continue,
                },
                _ => continue,
            };
            if let Some(timeline) = cpu.and_then(timeline) {
                (times.into_iter().flatten()).for_each(|time| self.ran_at(time, timeline));
                effort.spend(2 * PLACING).await;
            }
        }
        for (_, edge) in edges() {
            if let Edge::Mark(tag) = edge
                && let Some(mark) = self.timed.get_mut(usize::from(tag)).and_then(Option::take)
            {
                let window = self.window(&mark);
                let snapped = (mark.cpu).and_then(|cpu| snap(&mark, window, timeline(cpu)?));
                self.marks[usize::from(tag)] = Some(snapped.unwrap_or(window));
            }
        }
    }

    /// The guest read `time` on the vCPU of `timeline`, so that vCPU was running.
    fn ran_at(&mut self, time: u64, timeline: &Timeline) {
        let Moment { low, high, .. } = self.clock.place(time);
        if let Some((_, entry)) = timeline.absence(low).filter(|&(_, entry)| entry <= high) {
            self.clock.host_then_guest(entry, time);
        }
        if let Some((exit, _)) = timeline.absence(high).filter(|&(exit, _)| exit >= low) {
            self.clock.guest_then_host(time, exit);
        }
    }

    fn window(&self, mark: &Mark) -> Moment {
        let before = self.clock.place(mark.before);
        let after = self.clock.place(mark.after.max(mark.before));
        Moment {
            low: before.low,
            at: before.at.midpoint(after.at),
            high: after.high,
        }
    }
}

/// Moves the guess in a mark's `window` to its exit. `None` if the window holds no exit.
fn snap(mark: &Mark, window: Moment, timeline: &Timeline) -> Option<Moment> {
    let exit = nearest_exit(timeline, window.low..=window.high, window.at)?;
    // A nudge need not exit, so one that is far from the guess is more likely some other.
    let reach = mark.after.saturating_sub(mark.before) / 2 + CLOCK_SLACK_NS;
    let near = exit.abs_diff(window.at) <= reach;
    Some(Moment {
        at: if near { exit } else { window.at },
        ..window
    })
}
