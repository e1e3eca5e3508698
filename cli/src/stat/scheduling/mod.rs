//! Samples a command's threads and their surroundings: its ledger, and its timeline.
//!
//! This needs no perf, and adds nothing to the command's context switches.

mod blocked;
mod cpus;
mod gpus;
mod history;
mod limits;
mod rivals;
mod survey;
mod tally;
mod tasks;
mod waits;

use std::time::{Duration, Instant};

use vpapi_counters::machine::Machine;

use self::blocked::Blocked;
use self::cpus::{CpuTimes, Cpus};
use self::gpus::Gpus;
use self::history::History;
use self::survey::Survey;
pub use self::tasks::Tasks;
use self::waits::Waits;
use super::figures::PERF_CLOCK;
use crate::record::counts::{CYCLES, INSTRUCTIONS, with_common_names};
use crate::record::names::*;
use crate::record::{CPU, IO, Names, Run, Value, Values, whole};
use crate::tasks::{Budget, Sleep};

const PERIOD: Duration = Duration::from_millis(50);
/// Each sample interrupts the command, whose vPMU is then programmed anew. So it gets fewer.
const VPMU_PERIOD: Duration = Duration::from_millis(500);
/// Where the whole guest is counted, a sample's own instructions are in the command's count.
const WHOLE_GUEST_PERIOD: Duration = Duration::from_secs(1);
/// A job that sleeps or starts short processes is sampled this often,
const EAGER_PERIOD: Duration = Duration::from_millis(10);
/// until there are so many samples.
const EAGER_SAMPLES: usize = 40;
/// Surveys come at twice the age of the previous one, and at least this often.
const SURVEY_PERIOD: Duration = Duration::from_secs(4);
/// Rivals are looked for once a job has waited for so many nanoseconds,
const CONTENDED_NS: u64 = 20_000_000;
/// and for one part in so many of the time. It waits for less behind these samples themselves.
const CONTENDED_DIVISOR: u64 = 12;
/// A thread is busy, or a job sleeps, by multiples of this share of an interval.
const NOTABLE: f64 = 0.05;
const UNSEEN: &str = "it ended too soon to be sampled";

pub struct Sampler {
    pub next: Instant,
    pub tasks: Tasks,
    start: Instant,
    last: Instant,
    next_survey: Instant,
    /// For the threads, for the timeline's counts, and for surveys.
    budgets: [Budget; 3],
    is_on_vpmu: bool,
    is_counted: bool,
    is_eager: bool,
    /// Since the latest look for rivals: for how long it has waited for a CPU, and of how much time.
    waited_ns: [u64; 2],
    busiest: i32,
    /// The CPUs that it was given, and those that its threads have been allowed on.
    allowed: Cpus,
    usable: Cpus,
    before: CpuTimes,
    survey: Survey,
    waits: Waits,
    blocked: Blocked,
    gpus: Option<Gpus>,
    ran_ns: u64,
    history: Option<History>,
}

fn nanoseconds(time: Duration) -> u64 {
    time.as_nanos().try_into().unwrap_or(u64::MAX)
}

impl Sampler {
    /// A child that `is_new` has no descendants yet.
    pub fn new(pid: i32, is_new: bool, keeps_timeline: bool) -> Self {
        let mut allowed = Cpus::from_iter(Machine::this().cpus("online"));
        // A running job may have bound each thread to a CPU of its own.
        if is_new {
            allowed = &allowed & &cpus::affinity(pid);
        }
        let now = Instant::now();
        let mut sampler = Self {
            next: now,
            tasks: Tasks::of(pid, is_new),
            start: now,
            last: now,
            next_survey: now,
            budgets: Default::default(),
            is_on_vpmu: false,
            is_counted: false,
            is_eager: false,
            waited_ns: [0; 2],
            busiest: pid,
            allowed,
            usable: Cpus::new(),
            survey: Survey::new(pid),
            waits: Waits::default(),
            blocked: Blocked::default(),
            gpus: Gpus::new(),
            ran_ns: 0,
            history: keeps_timeline.then(History::default),
            before: CpuTimes::now(),
        };
        let mut totals = sampler.totals(&Values::new());
        totals.extend([(INSTRUCTIONS, 0), (CYCLES, 0)]);
        if let Some(history) = &mut sampler.history {
            history.add(0, totals);
        }
        sampler
    }

    pub fn start(&mut self, start: Instant, is_on_vpmu: bool) {
        self.is_on_vpmu = is_on_vpmu;
        self.start = start;
        self.last = start;
        self.next = start + PERIOD;
    }

    /// Samples seldom from now on, since the whole guest is counted.
    pub fn slow_down(&mut self) {
        self.is_counted = true;
        self.next = self.last + WHOLE_GUEST_PERIOD;
    }

    /// A point of the timeline, given the events' `values` so far.
    fn totals(&self, values: &Values) -> history::Totals {
        if self.history.is_none() {
            return history::Totals::new();
        }
        let values = with_common_names(values);
        let get = |name| Some(values.get(name).filter(|value| value.gap.is_none())?.value);
        let steal_ns = CpuTimes::now().sum(&self.allowed, |cpu| cpu.steal_ns);
        let totals = [
            (CPU, get(PERF_CLOCK).or(Some(self.ran_ns.cast_signed()))),
            (STEAL, Some(steal_ns.cast_signed())),
            (IO, self.tasks.storage_bytes().map(u64::cast_signed)),
            (INSTRUCTIONS, get(INSTRUCTIONS)),
            (CYCLES, get(CYCLES)),
        ];
        (totals
            .into_iter()
            .filter_map(|(name, total)| Some((name, total?))))
        .collect()
    }

    /// Unless the job `lives`, its threads' states say nothing.
    fn advance(&mut self, now: Instant, lives: bool) {
        let ns = nanoseconds(now - std::mem::replace(&mut self.last, now));
        let sample = self.tasks.advance(ns);
        let steps = &sample.steps;
        let cpus = self.allowed.len();
        self.ran_ns += steps.iter().map(|step| step.run_ns).sum::<u64>();
        self.busiest = sample.busiest.unwrap_or(self.busiest);
        // A thread that ends takes its accounts with it, so the other intervals stand in for this one.
        if !sample.has_lost_some || !(lives || self.waits.has_accounts()) {
            self.waits.add_accounts(ns, steps, cpus);
        }
        let notable_ns = NOTABLE * ns as f64;
        for step in steps {
            if (step.run_ns + step.wait_ns) as f64 > notable_ns {
                self.usable.extend(&step.cpus);
            }
        }
        if let Some(gpus) = &mut self.gpus {
            gpus.sample(ns as f64);
        }
        if !lives {
            return;
        }
        // If all wait for children, those have come or gone while the threads were read.
        let has_missed_children = sample.has_lost_some
            && !steps.iter().any(|step| step.is_ready)
            && sample
                .sleeps
                .iter()
                .all(|sleep| sleep.rank() <= Sleep::Pipe.rank());
        if !has_missed_children {
            self.waits.add_states(ns, steps, cpus);
        }
        // Threads that have ended may have waited throughout.
        let waited = steps.iter().map(|step| step.wait_ns).max().unwrap_or(0);
        self.waited_ns[0] += if sample.has_lost_some { ns } else { waited };
        self.waited_ns[1] += ns;
        let active_ns = steps.iter().map(|step| step.run_ns + step.wait_ns).max();
        let paused_ns = ns.saturating_sub(active_ns.unwrap_or(0)) as f64;
        self.blocked
            .add(paused_ns, sample.sleeps, &self.survey.mounts);
        let has_few_sleeps =
            self.blocked.samples < EAGER_SAMPLES && self.waits.samples < 5 * EAGER_SAMPLES;
        self.is_eager = (paused_ns > 4.0 * notable_ns && has_few_sleeps)
            || (sample.has_lost_some && self.waits.samples < 2 * EAGER_SAMPLES);
    }

    /// The CPUs that its threads have been allowed on, as far as that is known.
    fn cpus(&self) -> &Cpus {
        if self.usable.is_empty() {
            &self.allowed
        } else {
            &self.usable
        }
    }

    fn take_survey(&mut self, now: Instant) {
        let cpus = self.cpus().clone();
        let [waited_ns, of_ns] = self.waited_ns;
        let is_contended = waited_ns >= CONTENDED_NS.max(of_ns / CONTENDED_DIVISOR);
        if is_contended || of_ns >= nanoseconds(SURVEY_PERIOD) {
            self.waited_ns = [0; 2];
        }
        let contended = is_contended.then_some(&cpus);
        self.survey
            .take(self.tasks.processes(), self.busiest, contended);
        self.next_survey = now + (now - self.start).min(SURVEY_PERIOD);
    }

    /// `read` gives the counts of the events so far. Returns whether it has sampled.
    pub fn sample_if_due(&mut self, read: impl FnOnce() -> Values) -> bool {
        let now = Instant::now();
        if now < self.next {
            return false;
        }
        let ns = nanoseconds(now - self.start).cast_signed();
        let [mut threads, mut counts, mut surveys] = self.budgets;
        threads.spend(|| self.advance(now, true));
        if now >= self.next_survey && surveys.is_available() && !self.is_counted {
            surveys.spend(|| self.take_survey(now));
        }
        if counts.is_available()
            && self
                .history
                .as_ref()
                .is_some_and(|history| history.is_due(ns))
        {
            let totals = counts.spend(|| self.totals(&read()));
            if let Some(history) = &mut self.history {
                history.add(ns, totals);
            }
        }
        self.budgets = [threads, counts, surveys];
        // Uneven periods do not fall into step with the job's own, or with those of its quota.
        let jitter = 1.0 + f64::from(u32::try_from(ns % 64).unwrap_or(0)) / 256.0;
        let pause = if self.is_counted {
            threads.pause().max(WHOLE_GUEST_PERIOD)
        } else if self.is_on_vpmu {
            threads
                .pause()
                .max((2 * (now - self.start)).clamp(PERIOD, VPMU_PERIOD))
        } else if self.is_eager {
            threads.short_pause().max(EAGER_PERIOD)
        } else {
            threads.pause().max(PERIOD)
        };
        self.next = now + pause.mul_f64(jitter);
        true
    }

    /// The last sample. The command has ended, and has not been reaped.
    pub fn stop(&mut self, end: Instant, values: &Values) -> Stopped {
        let after = CpuTimes::now();
        self.advance(end, false);
        let cpus = self.cpus().clone();
        self.survey.finish(self.tasks.processes(), &cpus);
        Stopped {
            after,
            totals: self.totals(values),
        }
    }

    /// The figures of the ledger, for a `run` that has its times.
    fn ledger(&self, run: &Run, after: &CpuTimes) -> Vec<(&'static str, f64)> {
        let get = |name| run.number(name).unwrap_or(0.0);
        let wall_ns = get(WALL);
        let accounted_ns = get(USER) + get(SYSTEM);
        let spent = |cpus, time| {
            after
                .sum(cpus, time)
                .saturating_sub(self.before.sum(cpus, time)) as f64
        };
        // The ticks of `/proc/stat` leave steal out.
        let own_ns = run.number(RAN).unwrap_or(accounted_ns);
        let others_ns = (spent(self.cpus(), |cpu| cpu.busy_ns) - own_ns).max(0.0);
        let all = &self.allowed | &self.usable;
        let taken_ns = spent(&all, |cpu| cpu.busy_ns.saturating_add(cpu.steal_ns));
        let totals = waits::Totals {
            wall_ns,
            accounted_ns,
            occupied_ns: run.number(RAN).map_or(accounted_ns, |ran| ran + get(STEAL)),
            others_ns,
            throttled_ns: self.survey.limited.throttled_ns as f64,
        };
        let division = self.waits.divide(&totals);
        let of_ranks = self.survey.rivals.share_of_ranks();
        let mut figures = division.figures;
        figures.extend([
            (CPU_WAIT, division.for_cpu_ns * (1.0 - of_ranks)),
            (RANK_WAIT, division.for_cpu_ns * of_ranks),
            (OTHERS_CPU, others_ns * (1.0 - of_ranks)),
            (IDLE_CPU, (all.len() as f64 * wall_ns - taken_ns).max(0.0)),
            (ALLOWED_CPUS, all.len() as f64),
            (USABLE_CPUS, self.cpus().len() as f64),
        ]);
        figures.extend(
            self.blocked
                .figures(division.blocked_ns, self.survey.lacks_memory()),
        );
        figures.extend(self.survey.figures());
        if let Some(gpus) = &self.gpus
            && self.survey.uses_cuda
        {
            figures.push((GPU_BUSY, gpus.busy_ns.min(wall_ns)));
        }
        if !self.waits.is_waiting_known(&totals) {
            figures.retain(|(name, _)| !WAITS.contains(name));
        }
        figures
    }

    /// Adds the ledger, the threads and the timeline to a `run` that has its other figures.
    pub fn add_to(self, run: &mut Run, mut stopped: Stopped) {
        let get = |name| run.number(name).unwrap_or(0.0);
        let wall_ns = get(WALL);
        let accounted_ns = get(USER) + get(SYSTEM);
        let figures = self.ledger(run, &stopped.after);
        if !run.values.contains_key(TASK_CLOCK) {
            if self.ran_ns as f64 >= 0.8 * accounted_ns {
                stopped
                    .totals
                    .entry(CPU)
                    .and_modify(|total| *total = whole(accounted_ns));
            } else {
                // Most of it was that of threads that no sample has seen.
                stopped.totals.remove(CPU);
            }
        }
        // What the run has had to withdraw must not be charted either.
        let known = with_common_names(&run.values);
        (stopped.totals).retain(|name, _| [CPU, IO].contains(name) || known.contains_key(*name));
        for (name, value) in figures {
            run.values
                .insert(name.to_owned(), Value::estimate(value, "kernel"));
        }
        if !run.values.contains_key(CPU_WAIT) {
            run.unknown.insert(CPU_WAIT.into(), UNSEEN.into());
        }
        let timeline = |history: History| history.into_timeline(whole(wall_ns), stopped.totals);
        run.timeline = self.history.map(timeline).unwrap_or_default();
        run.names = Names {
            rivals: self.survey.rivals.names.heaviest(),
            files: self.blocked.files.heaviest(),
            peers: self.blocked.peers.heaviest(),
            threads_variable: self.survey.threads_variable.map(str::to_owned),
        };
        run.threads = self.tasks.into_threads();
    }
}

/// What was read at the end of a run.
pub struct Stopped {
    after: CpuTimes,
    totals: history::Totals,
}
