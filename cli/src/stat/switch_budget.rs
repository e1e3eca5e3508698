//! Notices a command that switches so often that following it would slow it down.
//!
//! Each perf event on a command adds to each of its context switches, and the broker's records of
//! them add much more. If the command is all that runs, the whole guest's count can take their place.

use std::time::{Duration, Instant};

use vpapi_counters::schedstat::{self, Usage};

use super::whole_guest;

/// So many timeslices in a row must not be shorter than this on average. Below a millisecond,
/// following them costs over 2%, and the first limit finds the worst cases soon.
const LIMITS: [(u64, u64); 2] = [(16, 40_000), (200, 1_000_000)];
/// Checks begin at the shorter interval, and slow down as the command goes on.
const INTERVALS: [Duration; 2] = [Duration::from_micros(200), Duration::from_millis(100)];
/// Other tasks may have run for this long, most of it `stat` itself, and this part of the command's time.
const OTHERS: (u64, u64) = (10_000_000, 100);

pub struct SwitchBudget {
    began: Instant,
    /// For each limit: when the timeslices began that it has not judged yet, and the totals then.
    windows: [(Instant, Usage); 2],
    pub next_check: Instant,
}

/// Whether a command that has run for `own_ns` is nearly all that has, since the CPUs were `busy_ns`.
pub fn has_run_alone(own_ns: u64, busy_ns: u64) -> bool {
    let most = busy_ns + own_ns + OTHERS.0 + own_ns / OTHERS.1;
    whole_guest::busy_ns().is_some_and(|now| now <= most)
}

fn totals() -> Option<Usage> {
    let mut all = Usage::default();
    let add = |_, own: Usage| {
        all.busy_ns += own.busy_ns;
        all.timeslices += own.timeslices;
    };
    schedstat::cpus(add).ok()?;
    // Each check takes a timeslice, and begins another for the task that it has interrupted.
    all.timeslices = all
        .timeslices
        .saturating_sub(2 * vpapi::internal::switches());
    Some(all)
}

impl SwitchBudget {
    /// `None` if the scheduler's accounts cannot be read.
    pub fn start() -> Option<Self> {
        let began = Instant::now();
        Some(Self {
            began,
            windows: [(began, totals()?); 2],
            next_check: began + INTERVALS[0],
        })
    }

    /// Whether this machine's recent timeslices were too short.
    pub fn is_exceeded(&mut self) -> bool {
        let now = Instant::now();
        if now < self.next_check {
            return false;
        }
        self.next_check = now + ((now - self.began) / 2).clamp(INTERVALS[0], INTERVALS[1]);
        let Some(after) = totals() else {
            return false;
        };
        (self.windows.iter_mut().zip(LIMITS)).any(|(window, (fewest, shortest_ns))| {
            let (since, before) = *window;
            let timeslices = after.timeslices.saturating_sub(before.timeslices);
            if timeslices < fewest {
                return false;
            }
            *window = (now, after);
            // Switches lengthen a run by less where several CPUs share them.
            let busy_ns = after.busy_ns.saturating_sub(before.busy_ns);
            (now - since).as_nanos().max(busy_ns.into()) < u128::from(timeslices * shortest_ns)
        })
    }
}
