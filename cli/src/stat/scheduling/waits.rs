//! Divides a run's real time into running, waiting for a CPU, and being blocked. No IO.
//!
//! A job is *active* while one of its threads is ready. On an empty machine it would then keep as many
//! CPUs busy as it has ready threads, or as they may use. That is its *parallelism*, and its CPU time
//! divided by that is its *running* time. For the rest of the active time, something kept it waiting.

use std::collections::{BTreeMap, BTreeSet};

use super::cpus::Cpus;
use crate::record::names::*;
use crate::record::whole;

/// The threads' accounts must have this share of the CPU time,
const COVERAGE: f64 = 0.8;
/// less this many nanoseconds.
const COVERAGE_SLACK_NS: f64 = 10e6;
/// And their intervals must make up a third of the real time.
const MOST_SCALED: f64 = 3.0;
/// A shorter interval says little about how many threads ran at once.
const SHORTEST_NS: f64 = 20e6;
/// With fewer ready threads than this, a job is serial.
const SERIAL_THREADS: f64 = 1.5;
/// A thread is busy if it is ready for this share of the active time.
const BUSY: f64 = 0.25;
/// A peak of busy threads is brief below this share of the active time.
const BRIEF: f64 = 0.2;

/// One thread in one interval.
#[derive(Clone, Default)]
pub struct Step {
    pub run_ns: u64,
    /// Ready, and without a CPU.
    pub wait_ns: u64,
    /// It was running or ready at the end.
    pub is_ready: bool,
    /// Where it may run, unless it was idle throughout.
    pub cpus: Cpus,
}

/// Sums over intervals.
#[derive(Clone, Default)]
struct Sums {
    ns: f64,
    active: f64,
    serial: f64,
    /// Summed over threads: the ready time, that up to the CPUs that they may use, and that up to
    /// the CPUs that the job was given.
    ready: f64,
    demand: f64,
    unbound_demand: f64,
    /// The active time with each number of busy threads.
    by_workers: BTreeMap<usize, f64>,
}

impl Sums {
    /// For a run that no sample has seen. It is taken to be active for just as long as its work needs.
    fn of_totals(totals: &Totals) -> Self {
        let ran = totals.occupied_ns;
        let active = ran.min(totals.wall_ns);
        let workers = whole((ran / totals.wall_ns).max(1.0));
        Self {
            ns: totals.wall_ns,
            active,
            serial: if workers == 1 { active } else { 0.0 },
            ready: ran,
            demand: ran,
            unbound_demand: ran,
            by_workers: [(usize::try_from(workers).unwrap_or(1), active)].into(),
        }
    }

    /// The most busy threads, leaving out brief peaks.
    fn workers(&self) -> f64 {
        let mut ns = 0.0;
        for (&workers, &active) in self.by_workers.iter().rev() {
            ns += active;
            if ns >= BRIEF * self.active {
                return workers as f64;
            }
        }
        1.0
    }

    /// `ready` gives the time for which a thread was ready in the interval of `ns`.
    fn add(&mut self, ns: f64, steps: &[Step], allowed: usize, ready: impl Fn(&Step) -> f64) {
        let mut by_cpus = BTreeMap::<&Cpus, f64>::new();
        let mut active = 0.0_f64;
        for step in steps.iter().filter(|step| ready(step) > 0.0) {
            *by_cpus.entry(&step.cpus).or_default() += ready(step);
            active = active.max(ready(step));
        }
        let usable = by_cpus
            .keys()
            .copied()
            .flatten()
            .collect::<BTreeSet<_>>()
            .len();
        // A thread that has ended since has no CPUs to show.
        let count = |cpus: usize| if cpus == 0 { allowed } else { cpus } as f64;
        // Threads that take turns keep the job active for longer than any one of them.
        let ran: f64 = steps.iter().map(|step| step.run_ns as f64).sum();
        let active = active.max(if active > 0.0 {
            (ran / count(usable)).min(ns)
        } else {
            0.0
        });
        let all: f64 = by_cpus.values().sum();
        let demands = by_cpus
            .iter()
            .map(|(cpus, ns)| ns.min(count(cpus.len()) * active));
        let demand = demands.sum::<f64>().min(count(usable) * active);
        self.ns += ns;
        self.active += active;
        self.ready += all;
        self.demand += demand;
        self.unbound_demand += all.min(count(allowed) * active).max(demand);
        if all < SERIAL_THREADS * active {
            self.serial += active;
        }
        let busy = steps.iter().filter(|step| ready(step) > BUSY * active);
        if active > 0.0 {
            *self.by_workers.entry(busy.count()).or_default() += active;
        }
    }
}

#[derive(Default)]
pub struct Waits {
    /// By the scheduler's accounts, in the intervals in which no thread ended and took them with it.
    accounts: Sums,
    ran: f64,
    most_threads: f64,
    /// By the threads' states at each sample. That is coarser, and holds for short-lived ones too.
    states: Sums,
    pub samples: usize,
}

/// What the kernel has counted over the whole run.
pub struct Totals {
    pub wall_ns: f64,
    /// The command's CPU time, as the scheduler counts it, and with steal.
    pub accounted_ns: f64,
    pub occupied_ns: f64,
    /// Summed over its CPUs: what other tasks ran, and for how long a quota stopped it.
    pub others_ns: f64,
    pub throttled_ns: f64,
}

/// Three parts that add up to the real time, and the figures behind them.
pub struct Division {
    pub for_cpu_ns: f64,
    pub blocked_ns: f64,
    pub figures: Vec<(&'static str, f64)>,
}

impl Waits {
    /// Adds an interval by its threads' accounts. The job was given so many `cpus`.
    pub fn add_accounts(&mut self, ns: u64, steps: &[Step], cpus: usize) {
        let ns = ns as f64;
        let ran = steps.iter().map(|step| step.run_ns as f64).sum::<f64>();
        self.ran += ran;
        self.most_threads = self.most_threads.max(ran / ns.max(SHORTEST_NS));
        (self.accounts).add(ns, steps, cpus, |step| (step.run_ns + step.wait_ns) as f64);
    }

    /// Adds an interval by its threads' states at the end.
    pub fn add_states(&mut self, ns: u64, steps: &[Step], cpus: usize) {
        let ns = ns as f64;
        self.samples += 1;
        (self.states).add(ns, steps, cpus, |step| if step.is_ready { ns } else { 0.0 });
    }

    pub fn has_accounts(&self) -> bool {
        self.accounts.ns > 0.0
    }

    fn are_accounts_whole(&self, totals: &Totals) -> bool {
        let scale = totals.wall_ns / self.accounts.ns;
        scale <= MOST_SCALED
            && self.ran * scale >= COVERAGE * totals.accounted_ns - COVERAGE_SLACK_NS
    }

    /// It is not if the run was too short for a sample, and its CPU time was that of other tasks than the first.
    pub fn is_waiting_known(&self, totals: &Totals) -> bool {
        self.samples > 0 || self.are_accounts_whole(totals)
    }

    pub fn divide(&self, totals: &Totals) -> Division {
        let wall_ns = totals.wall_ns;
        let sums = if self.are_accounts_whole(totals) {
            &self.accounts
        } else if self.samples > 0 {
            &self.states
        } else {
            &Sums::of_totals(totals)
        };
        let share = |ns: f64| ns / sums.active.max(1.0);
        let parallelism = share(sums.demand).max(1.0);
        let least_running = (totals.occupied_ns / parallelism).min(wall_ns);
        let throttled = totals.throttled_ns / parallelism;
        let active = (sums.active * wall_ns / sums.ns).clamp(least_running, wall_ns);
        // The scheduler also has threads wait for each other beside an idle CPU. So time is lost only as
        // far as others ran, or as none of the job's threads can have run.
        let explained =
            (totals.others_ns / parallelism + throttled).max(active - totals.occupied_ns);
        let lost = (active - least_running).min(explained);
        let running = active - lost;
        // Some kernels count a throttled thread as ready, and others as asleep.
        let quota = throttled.min(wall_ns - running);
        let for_cpu_ns = (lost - quota).max(0.0);
        let unbound = sums.demand.max(1.0) / sums.unbound_demand.max(1.0);
        let figures = vec![
            (ON_CPU, running),
            (QUOTA_WAIT, quota),
            (
                PEAK_CPU,
                100.0 * self.most_threads.max(totals.accounted_ns / wall_ns),
            ),
            (WORKERS, sums.workers()),
            (READY, 100.0 * share(sums.ready)),
            (SERIAL, running * share(sums.serial)),
            (BOUND, running * (1.0 - unbound)),
        ];
        Division {
            for_cpu_ns,
            blocked_ns: (wall_ns - running - quota - for_cpu_ns).max(0.0),
            figures,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BOTH: &[u32] = &[0, 1];

    /// Ten intervals of 100 ms on two CPUs. Gives the milliseconds of running, of that lost to binding,
    /// of waiting for a CPU and for the quota, and of being blocked.
    fn divide(threads: &[(u64, u64, &[u32])], others_ms: f64, throttled_ms: f64) -> [i64; 5] {
        let step = |&(run, wait, cpus): &(u64, u64, &[u32])| Step {
            run_ns: run * 1_000_000,
            wait_ns: wait * 1_000_000,
            is_ready: true,
            cpus: cpus.iter().copied().collect(),
        };
        let steps: Vec<_> = threads.iter().map(step).collect();
        let mut waits = Waits::default();
        for _ in 0..10 {
            waits.add_accounts(100_000_000, &steps, 2);
        }
        let totals = Totals {
            wall_ns: 1e9,
            accounted_ns: waits.ran,
            occupied_ns: waits.ran,
            others_ns: others_ms * 1e6,
            throttled_ns: throttled_ms * 1e6,
        };
        let division = waits.divide(&totals);
        let figures = BTreeMap::from_iter(division.figures);
        [
            figures[ON_CPU],
            figures[BOUND],
            division.for_cpu_ns,
            figures[QUOTA_WAIT],
            division.blocked_ns,
        ]
        .map(|ns| whole(ns / 1e6))
    }

    #[test]
    fn a_jobs_own_threads_are_not_its_rivals() {
        assert_eq!(divide(&[(50, 50, BOTH); 4], 0.0, 0.0), [1000, 0, 0, 0, 0]);
        assert_eq!(
            divide(&[(50, 50, BOTH); 2], 1000.0, 0.0),
            [500, 0, 500, 0, 0]
        );
        assert_eq!(divide(&[(50, 50, BOTH); 2], 0.0, 0.0), [1000, 0, 0, 0, 0]);
    }

    #[test]
    fn a_rival_on_one_cpu_of_two_takes_a_quarter() {
        let threads = [(100, 0, BOTH), (50, 50, BOTH)];
        assert_eq!(divide(&threads, 500.0, 0.0), [750, 0, 250, 0, 0]);
    }

    #[test]
    fn two_threads_on_one_cpu_lose_half_to_their_binding() {
        let threads = [(50, 50, &[0][..]); 2];
        assert_eq!(divide(&threads, 900.0, 0.0), [1000, 500, 0, 0, 0]);
    }

    #[test]
    fn throttling_is_not_also_waiting_for_a_cpu_or_being_blocked() {
        assert_eq!(
            divide(&[(40, 60, BOTH); 2], 0.0, 1200.0),
            [400, 0, 0, 600, 0]
        );
        assert_eq!(divide(&[(40, 0, BOTH)], 0.0, 600.0), [400, 0, 0, 600, 0]);
        assert_eq!(divide(&[(20, 0, BOTH)], 0.0, 0.0), [200, 0, 0, 0, 800]);
    }
}
