//! Starts a command, and measures it to its end.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};
use vpapi_counters::schedstat;

use super::event_sets::EventSets;
use super::figures::{self, PERF_CLOCK, UNWAITED};
use super::intervals::Intervals;
use super::plan::{Count, Plan};
use super::regions::Collector;
use super::scheduling::Sampler;
use super::{mpi, vpmu_cost, whole_guest};
use crate::child::{self, CannotRun, Signals, Suspended};
use crate::exec_watcher::{ExecWatcher, Followed};
use crate::profile::brief::Brief;
use crate::record::{Run, names};

/// The machine's totals go on rising after the command has ended, so they must be read within this time.
const MAX_DELAY: Duration = Duration::from_millis(250);

pub struct Measurer<'a> {
    plan: &'a Plan,
    /// `Auto` becomes what an earlier run has shown to be right.
    count: Count,
}

impl<'a> Measurer<'a> {
    pub fn new(plan: &'a Plan) -> Self {
        let count = match plan.count {
            Count::Auto if plan.rank.is_some() => Count::Threads,
            count => count,
        };
        Self { plan, count }
    }

    pub fn measure(&mut self, signals: &mut Signals) -> Result<Run> {
        let program = &self.plan.command[0];
        let mut command = Command::new(program);
        command.args(&self.plan.command[1..]);
        if self.plan.is_silent {
            command
                .stdin(Stdio::null())
                .stdout(Stdio::null())
                .stderr(Stdio::null());
        }
        let countable = |name: &&String| vpapi::query(name, &vpapi::Options::default()).is_ok();
        let for_regions: Vec<_> = self.plan.events.iter().filter(countable).cloned().collect();
        let collector = Collector::new(&mut command, &for_regions, self.plan.figures.is_virtual);
        // Only rank 0 writes the MPI profile.
        let mpi = (self.plan.rank.unwrap_or(0) == 0).then(|| mpi::Collector::new(&mut command));
        let suspended = Suspended::spawn(command).context("cannot start a process")?;

        let mut run = Run::default();
        let mut sets = EventSets::new(suspended.pid);
        sets.watch_execs_elsewhere();
        if self.count == Count::Guest {
            sets.prefer_whole_guest();
        }
        let is_idle = || schedstat::has_more_runnable(1) == Some(false);
        if self.count == Count::Auto && self.plan.figures.is_virtual && is_idle() {
            vpapi::internal::on_cpu_totals(child::wake);
            sets.allow_cpu_totals();
        }
        for name in &self.plan.events {
            sets.require(name, &mut run)?;
        }
        self.plan.figures.add_to(&mut sets, &mut run);
        let watcher = sets
            .follows_command()
            .then(|| ExecWatcher::start(suspended.pid));
        let mut watcher = watcher.and_then(Result::ok);
        let mut sampler = Sampler::new(suspended.pid, true, self.plan.keeps_timeline);
        let profile = self
            .plan
            .keeps_profile
            .then(|| Brief::prepare(suspended.pid, true));
        let profile = profile.transpose()?;
        sets.start(&mut run);
        let earlier_ns = cpu_time_ns(suspended.pid);
        let before = whole_guest::cpu_times();
        let time_of_day = SystemTime::now();
        let start = Instant::now();
        sampler.start(start, sets.events_of(vpapi::Source::Vpmu).is_some());
        let mut child = suspended
            .release()
            .map_err(|error| CannotRun::new(program, error))?;
        let profile = profile.map(|profile| profile.start(start)).transpose()?;
        let mut intervals = self.plan.interval.map(|ms| Intervals::new(start, ms));
        let mut followed = None;
        loop {
            if sets.uses_cpu_totals() {
                sampler.slow_down();
                // Each perf event on a command adds to each of its switches.
                if !self.plan.events.iter().any(|name| name == PERF_CLOCK) {
                    sets.close_unasked(PERF_CLOCK, &mut run);
                }
                if !sets.has_events_on_command()
                    && let Some(watcher) = watcher.take()
                {
                    followed = Some(watcher.finish());
                }
            }
            let printing = intervals.iter().map(|intervals| intervals.next);
            let until = printing.chain([sampler.next]).min();
            if child.wait(signals, until)? {
                break;
            }
            if let Some(intervals) = &mut intervals {
                intervals.print_if_due(|| sets.read());
            }
            if sampler.sample_if_due(|| sets.read_perf()) {
                sets.check_vpmu();
            }
        }
        let end = child.ended_at();
        let wall_ns = i64::try_from((end - start).as_nanos())?;
        sets.read_into(&mut run);
        let times = whole_guest::cpu_times().zip(before);
        if end.elapsed() > MAX_DELAY {
            figures::mark_as_read_late(&mut run);
        }
        let profile = profile.map(|profile| profile.stop(end));
        let stopped = sampler.stop(end, &run.values);
        let followed = followed.or_else(|| watcher.map(ExecWatcher::finish));

        let usage;
        (run.status, usage) = child.reap()?;
        let machine = whole_guest::between(times);
        let mut cause_of_gap = None;
        match followed.unwrap_or(Followed::Unknown) {
            Followed::All => {}
            Followed::NotAll(cause) => sets.withdraw_perf_events(&mut run, &cause),
            Followed::Unknown if figures::has_perf_seen_all(&run, &usage) => {}
            Followed::Unknown => cause_of_gap = Some(vpapi::Gap::Unfollowed.to_string()),
        }
        if let Some(cause) = &cause_of_gap {
            sets.add_gap_to_perf_events(&mut run, cause);
        }
        (self.plan.figures).complete(&mut run, wall_ns, machine, &usage, UNWAITED);
        let cpu_ns = (usage.user_ns + usage.system_ns).cast_unsigned();
        if let Some(was_alone) = sets.settle(&mut run, cpu_ns.saturating_sub(earlier_ns)) {
            // Settling has read the counts anew.
            if let Some(cause) = &cause_of_gap {
                sets.add_gap_to_perf_events(&mut run, cause);
            }
            if self.plan.count == Count::Auto {
                self.count = if was_alone {
                    Count::Guest
                } else {
                    Count::Threads
                };
            }
        }
        if let Some((events, options)) = sets.events_of(vpapi::Source::Vpmu) {
            let cost = vpmu_cost::estimate(&events, options, usage.switches, &run);
            (run.values).extend(cost.map(|cost| (names::COUNTING.to_owned(), cost)));
        }
        sampler.add_to(&mut run, stopped);
        collector.add_to(&mut run, time_of_day);
        if let Some(mpi) = mpi.flatten() {
            mpi.add_to(&mut run, self.plan.rank.is_some());
        }
        run.profile = profile.and_then(Brief::hotspots);
        Ok(run)
    }
}

/// The CPU time of a process that is waiting to be released. If that is not known, it may be any.
fn cpu_time_ns(process: i32) -> u64 {
    let thread = schedstat::Thread::at(Path::new(&format!("/proc/{process}")));
    thread.usage().map_or(u64::MAX, |usage| usage.busy_ns)
}
