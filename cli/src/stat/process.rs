//! `stat -p`: measures a process that is running already, with its descendants.

use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};
use vpapi_counters::steal::TICK_NS;

use super::event_sets::{EventSets, is_of_perf};
use super::figures::PERF_CLOCK;
use super::intervals::Intervals;
use super::plan::Plan;
use super::scheduling::{Sampler, Tasks};
use super::whole_guest;
use crate::attached::Attached;
use crate::child::{Signals, Usage};
use crate::record::names::*;
use crate::record::{Run, Values};

const MAX_THREADS: usize = 1024;
const PARTIAL: &str = "the process has ended, or its accounts are too coarse for so short a time";

/// The event sets of each thread. The first has the events that are not a thread's.
struct Threads(Vec<EventSets>);

impl Threads {
    fn open(plan: &Plan, oldest: i32, ids: &[i32], run: &mut Run) -> Result<Self> {
        let mut first = EventSets::new(oldest);
        plan.events
            .iter()
            .try_for_each(|name| first.require(name, run))?;
        plan.figures.add_to(&mut first, run);
        let events = plan.events.iter().map(String::as_str).chain([PERF_CLOCK]);
        let events: Vec<_> = events
            .filter(|name| is_of_perf(name) && first.follows(name))
            .collect();
        let mut all = vec![first];
        for &thread in ids.iter().filter(|&&thread| thread != oldest) {
            let (mut sets, mut own) = (EventSets::new(thread), Run::default());
            events
                .iter()
                .try_for_each(|name| sets.require(name, &mut own))?;
            if Path::new(&format!("/proc/{thread}")).exists() {
                run.unknown.extend(own.unknown);
                all.push(sets);
            }
        }
        all.iter_mut().for_each(|sets| sets.start(run));
        Ok(Self(all))
    }

    /// An event that one thread lacks is unknown.
    fn read_into(&mut self, run: &mut Run) {
        for sets in &mut self.0 {
            let mut own = Run::default();
            sets.read_into(&mut own);
            run.unknown.extend(own.unknown);
            for (name, value) in own.values {
                (run.values.entry(name).and_modify(|sum| sum.add(&value))).or_insert(value);
            }
        }
        run.values.retain(|name, _| !run.unknown.contains_key(name));
    }

    fn read(&mut self) -> Values {
        let mut run = Run::default();
        self.read_into(&mut run);
        run.values
    }
}

/// User time, system time and page faults.
fn accounts(sampler: &Sampler) -> [u64; 3] {
    sampler
        .tasks
        .accounts()
        .fold([0; 3], |[user, system, faults], own| {
            [
                user + own.user_ticks * TICK_NS,
                system + own.system_ticks * TICK_NS,
                faults + own.faults,
            ]
        })
}

pub fn measure(plan: &Plan, pid: i32, signals: &mut Signals) -> Result<Run> {
    let (mut process, mut run) = (Attached::to(pid)?, Run::default());
    let ids: Vec<_> = Tasks::of(pid, false).thread_ids().collect();
    ensure!(
        ids.len() <= MAX_THREADS,
        "process {pid} has more than {MAX_THREADS} threads"
    );
    let mut threads = Threads::open(plan, process.first_thread().unwrap_or(pid), &ids, &mut run)?;
    let mut sampler = Sampler::new(pid, false, plan.keeps_timeline);
    let (before, times, start) = (accounts(&sampler), whole_guest::cpu_times(), Instant::now());
    sampler.start(start, threads.0[0].events_of(vpapi::Source::Vpmu).is_some());
    if threads.0[0].counts_whole_guest() {
        sampler.slow_down();
    }
    process.limit_to(&plan.command, signals)?;
    let (mut after, mut intervals) = (before, plan.interval.map(|ms| Intervals::new(start, ms)));
    let mut update = |sampler: &Sampler, process: &Attached| {
        let now = accounts(sampler);
        after = if process.has_ended() { after } else { now };
    };
    while !process.wait(
        signals,
        intervals
            .iter()
            .map(|own| own.next)
            .chain([sampler.next])
            .min(),
    )? {
        (intervals.iter_mut()).for_each(|own| own.print_if_due(|| threads.read()));
        if sampler.sample_if_due(|| threads.read()) {
            update(&sampler, &process);
        }
    }
    let end = Instant::now();
    threads.read_into(&mut run);
    let stopped = sampler.stop(end, &run.values);
    update(&sampler, &process);
    let times = whole_guest::cpu_times().zip(times);
    let [user_ns, system_ns, faults] =
        [0, 1, 2].map(|own| after[own].saturating_sub(before[own]).cast_signed());
    let has_survivors = process.has_ended();
    let usage = Usage {
        user_ns,
        system_ns,
        faults,
        has_survivors,
        ..Usage::default()
    };
    let busy_ns = times.map(|(now, then)| now.busy_ns.saturating_sub(then.busy_ns));
    let wall_ns = i64::try_from((end - start).as_nanos())?;
    plan.figures
        .complete(&mut run, wall_ns, busy_ns, &usage, PARTIAL);
    // `/proc` has neither of these for a stretch of time, and CPU time only in ticks.
    run.values
        .retain(|name, _| ![SWITCHES, PEAK].contains(&&**name));
    run.values
        .entry(RAN.into())
        .and_modify(|ran| ran.estimate = true);
    let user_ns = times.map(|(now, then)| now.user_ns.saturating_sub(then.user_ns));
    let objection = whole_guest::objection(&run, user_ns);
    threads.0[0].judge_whole_guest(&mut run, None, objection.as_deref());
    sampler.add_to(&mut run, stopped);
    run.status = process.finish()?;
    Ok(run)
}
