//! When a command is better counted by CPU totals, and its share of those once it has ended.

use std::collections::BTreeMap;

use vpapi_protocol::CpuSet;

use super::share::{Division, Share};
use crate::actions::Kernel;
use crate::policy::POLICY;
use crate::rate::Burst;
use crate::switches::{Switch, SwitchKind};

/// The kernel's accounts of a command since its count began.
#[derive(Clone, Copy, Debug)]
pub struct CommandTime {
    /// All of its CPU time.
    pub total_ns: u64,
    /// The part in user mode, without steal.
    pub user_ns: u64,
}

/// A time for each CPU.
type CpuTimes = BTreeMap<u32, u64>;

/// What the records of one ring show.
#[derive(Clone, Copy, Default)]
struct Ring {
    bursts: [Burst; 2],
    running_since: Option<u64>,
}

/// What had been spent at one moment.
struct Spent {
    time: u64,
    busy: CpuTimes,
    /// By this process, and by the command according to its records.
    process_ns: u64,
    followed_ns: u64,
    exits: u64,
}

/// How far the choice for CPU totals has come.
enum Choice {
    /// The records have cost little so far.
    Watching,
    /// They have cost too much, and it remains to be seen who else runs from this moment on.
    OnTrial(Spent),
    /// Others have run too much in every trial, or the accounts cannot be read.
    Following,
}

pub(crate) struct CommandAccounts {
    rings: Vec<Ring>,
    /// A window has been filled since the latest decision.
    is_costly: bool,
    followed_ns: u64,
    exits: u64,
    choice: Choice,
    failed_trials: u32,
    start: Spent,
    user_at_start: CpuTimes,
    /// The CPUs' user time, and this process's CPU time, when the totals began.
    user_at_totals: CpuTimes,
    process_at_totals: u64,
    /// What other tasks were seen to have before that.
    earlier_others_ns: u64,
    /// This process's CPU time when the totals were last cut.
    pub process_at_cut: u64,
}

/// The scheduler adds a timeslice when it ends, so this ends the open ones by running on each CPU.
/// A CPU that cannot be visited is left out.
fn busy_times(guest: &mut impl Kernel, cpus: &CpuSet) -> CpuTimes {
    let unvisited = cpus
        .iter()
        .filter(|&cpu| guest.visit(cpu, |_| ()).is_none());
    let unvisited: CpuSet = unvisited.collect();
    let mut times = CpuTimes::new();
    guest.busy_times(|cpu, ns| {
        if !unvisited.contains(cpu) {
            times.insert(cpu, ns);
        }
    });
    times
}

fn user_times(guest: &mut impl Kernel) -> CpuTimes {
    let mut times = CpuTimes::new();
    guest.user_times(|cpu, ns| times.extend([(cpu, ns)]));
    times
}

/// The most that `cpus` can have spent between two readings.
fn between(before: &CpuTimes, after: &CpuTimes, cpus: &CpuSet) -> Option<u64> {
    let spent = |cpu| {
        Some(
            after
                .get(&cpu)?
                .saturating_sub(*before.get(&cpu).unwrap_or(&0)),
        )
    };
    cpus.iter().map(spent).sum()
}

impl CommandAccounts {
    /// For a command that has this many `rings`, and is about to run on `cpus`.
    pub fn start(guest: &mut impl Kernel, rings: usize, cpus: &CpuSet) -> Self {
        let user = user_times(guest);
        let busy = busy_times(guest, cpus);
        let process_ns = guest.process_time();
        Self {
            rings: vec![Ring::default(); rings],
            is_costly: false,
            followed_ns: 0,
            exits: 0,
            choice: if busy.is_empty() {
                Choice::Following
            } else {
                Choice::Watching
            },
            failed_trials: 0,
            start: Spent {
                time: guest.now(),
                busy,
                process_ns,
                followed_ns: 0,
                exits: 0,
            },
            user_at_start: user.clone(),
            user_at_totals: user,
            process_at_totals: process_ns,
            earlier_others_ns: 0,
            process_at_cut: process_ns,
        }
    }

    pub fn note(&mut self, ring: usize, switch: Switch) {
        let ring = &mut self.rings[ring];
        for (burst, window) in ring.bursts.iter_mut().zip(POLICY.command_windows) {
            self.is_costly |= burst.add(switch.time, window);
        }
        if switch.kind == SwitchKind::In {
            ring.running_since = Some(switch.time);
        } else if let Some(since) = ring.running_since.take() {
            self.followed_ns += switch.time.saturating_sub(since);
        }
        self.exits += u64::from(switch.kind == SwitchKind::Exited);
    }

    /// Whether CPU totals should take the place of the records now.
    pub fn wants_totals(&mut self, guest: &mut impl Kernel, cpus: &CpuSet) -> bool {
        let now = guest.now();
        let is_costly = std::mem::take(&mut self.is_costly);
        match &self.choice {
            Choice::Watching if is_costly => {
                if now - self.start.time < POLICY.command_trial_ns {
                    return true;
                }
                self.choice = Choice::OnTrial(self.spent(guest, cpus));
            }
            Choice::OnTrial(before) if now - before.time > POLICY.stale_trial_ns => {
                self.choice = Choice::Watching;
            }
            Choice::OnTrial(before) if now - before.time >= POLICY.command_trial_ns => {
                let after = self.spent(guest, cpus);
                let is_alone = after
                    .others_since(before, cpus)
                    .is_some_and(|[others, all]| 100 * others <= POLICY.others_percent * all);
                if is_alone {
                    let earlier = after.others_since(&self.start, cpus);
                    self.earlier_others_ns = earlier.map_or(0, |[others, _]| others);
                    return true;
                }
                self.failed_trials += 1;
                self.choice = if self.failed_trials < POLICY.command_trials {
                    Choice::OnTrial(after)
                } else {
                    Choice::Following
                };
            }
            _ => {}
        }
        false
    }

    fn spent(&self, guest: &mut impl Kernel, cpus: &CpuSet) -> Spent {
        let running = self.rings.iter().filter_map(|ring| ring.running_since);
        let busy = busy_times(guest, cpus);
        let time = guest.now();
        let open_ns: u64 = running.map(|since| time.saturating_sub(since)).sum();
        Spent {
            time,
            busy,
            process_ns: guest.process_time(),
            followed_ns: self.followed_ns + open_ns,
            exits: self.exits,
        }
    }

    /// For just before the last span of the records ends.
    pub fn end_records(&mut self, guest: &mut impl Kernel) {
        self.process_at_totals = guest.process_time();
    }

    /// For just after that.
    pub fn begin_totals(&mut self, guest: &mut impl Kernel) {
        // Without a trial, the command has run for no longer than a tick.
        if matches!(self.choice, Choice::OnTrial(_)) {
            self.user_at_totals = user_times(guest);
        }
    }

    /// The command's share of the totals of `cpus`. It is not confined to them if they have had
    /// less time than it has.
    pub fn share(&self, guest: &mut impl Kernel, cpus: &CpuSet, command: CommandTime) -> Share {
        // This process's time before and after the totals is in the accounts, and not in the count.
        let outside_ns = (self.process_at_totals - self.start.process_ns)
            + (guest.process_time() - self.process_at_cut);
        let busy_ns = between(&self.start.busy, &busy_times(guest, cpus), cpus);
        let is_confined = busy_ns.is_none_or(|ns| command.total_ns <= ns + POLICY.command_slack_ns);
        let others_ns = match busy_ns {
            Some(busy_ns) if is_confined => {
                Some(busy_ns.saturating_sub(command.total_ns + outside_ns))
            }
            _ => None,
        };

        // Kernel threads count nothing in user mode, so the estimate goes by user time.
        let user = user_times(guest);
        let in_run_ns = between(&self.user_at_start, &user, cpus).unwrap_or(0);
        let in_totals_ns = between(&self.user_at_totals, &user, cpus)
            .unwrap_or(0)
            .max(1);
        let likely_ns = in_run_ns
            .saturating_sub(command.user_ns + outside_ns + self.earlier_others_ns)
            .min(others_ns.unwrap_or(u64::MAX));
        let error_ns = POLICY.tick_error_ns + command.user_ns / 100 * POLICY.tick_error_percent;
        let own_ns = if likely_ns <= error_ns {
            in_totals_ns
        } else {
            // A short command beside busy neighbours is lost in the ticks' error.
            let least_ns = command.user_ns.saturating_sub(self.followed_ns);
            in_totals_ns.saturating_sub(likely_ns).max(least_ns)
        };
        Share {
            own_ns: command.total_ns,
            division: Some(Division {
                own_ns,
                busy_ns: in_totals_ns,
                others_ns,
            }),
            is_confined,
        }
    }
}

impl Spent {
    /// The time of other processes since `before`, and that of them and the command together.
    fn others_since(&self, before: &Self, cpus: &CpuSet) -> Option<[u64; 2]> {
        let busy_ns = between(&before.busy, &self.busy, cpus)?;
        let all_ns = busy_ns.saturating_sub(self.process_ns - before.process_ns);
        let command_ns = self.followed_ns.saturating_sub(before.followed_ns)
            + (self.exits - before.exits) * POLICY.task_exit_ns;
        Some([all_ns.saturating_sub(command_ns), all_ns])
    }
}
