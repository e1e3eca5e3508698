//! Notices a command that switches so often that following it would slow it down.
//!
//! Each perf event on a command adds to each of its context switches, and the broker's records of
//! them add much more. If the command is all that runs, the whole guest's count can take their place.

use std::time::{Duration, Instant};

use vpapi_counters::clock;
use vpapi_counters::schedstat::{self, Usage};

use super::whole_guest;

/// So many timeslices in a row must not be shorter than this on average. Below a millisecond,
/// following them costs over 2%, and the first limit finds the worst cases soon. It leaves room for
/// what following adds to a timeslice, which is over 25 us in the x86 lab.
const LIMITS: [(u64, u64); 2] = [(16, 60_000), (200, 1_000_000)];
/// Checks begin at the shorter interval, and slow down as the command goes on.
const INTERVALS: [Duration; 2] = [Duration::from_micros(200), Duration::from_millis(100)];
/// Tasks other than `stat` may have run for this long, and for this part of the command's time.
const OTHERS: (u64, u64) = (10_000_000, 100);
/// A neighbour that has just begun to switch is within that allowance. So once the command has run
/// for this long, it must also have the CPUs to itself for as long again.
const TRIAL: Duration = Duration::from_millis(10);

pub struct SwitchBudget {
    began: Instant,
    /// For each limit: when the timeslices began that it has not judged yet, and the totals then.
    windows: [(Instant, Usage); 2],
    /// The command's time and that of all tasks but `stat`, when its trial began.
    trial: Option<(u64, u64)>,
    pub next_check: Instant,
}

pub enum Verdict {
    CommandSwitches,
    OthersMaySwitch,
}

/// Whether a command that has run for `own_ns` is nearly all that has apart from `stat`, since such
/// tasks had had `tasks_ns`.
pub fn has_run_alone(own_ns: u64, tasks_ns: u64) -> bool {
    let most = tasks_ns + own_ns + OTHERS.0 + own_ns / OTHERS.1;
    busy_without_stat_ns().is_some_and(|now| now <= most)
}

/// `stat` is left out because following a command that switches often takes it a quarter of a CPU.
fn busy_without_stat_ns() -> Option<u64> {
    Some(whole_guest::busy_ns()?.saturating_sub(clock::process()))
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
            trial: None,
            next_check: began + INTERVALS[0],
        })
    }

    /// Who makes this machine's timeslices too short, once they are. `own_ns` reads the command's time.
    pub fn check(&mut self, own_ns: impl FnOnce() -> Option<u64>) -> Option<Verdict> {
        let now = Instant::now();
        if now < self.next_check || (self.trial.is_none() && !self.is_exceeded(now)) {
            return None;
        }
        if now - self.began < TRIAL {
            return Some(Verdict::CommandSwitches);
        }
        let Some((own_ns, busy_ns)) = own_ns().zip(busy_without_stat_ns()) else {
            return Some(Verdict::OthersMaySwitch);
        };
        self.next_check = now + TRIAL;
        let before = self.trial.replace((own_ns, busy_ns))?;
        Some(
            match 4 * own_ns.saturating_sub(before.0) >= 3 * busy_ns.saturating_sub(before.1) {
                true => Verdict::CommandSwitches,
                false => Verdict::OthersMaySwitch,
            },
        )
    }

    /// Whether this machine's recent timeslices were too short.
    fn is_exceeded(&mut self, now: Instant) -> bool {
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
