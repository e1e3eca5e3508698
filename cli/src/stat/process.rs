//! `stat -p`: measures a process that is running already, with its descendants.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};
use vpapi_counters::steal::TICK_NS;

use super::event_sets::{EventSets, is_of_perf};
use super::figures::PERF_CLOCK;
use super::intervals::Intervals;
use super::plan::Plan;
use super::scheduling::{Sampler, Tasks};
use super::tree_io::TreeIo;
use super::whole_guest;
use crate::attached::Attached;
use crate::child::{Signals, Usage};
use crate::profile::brief::Brief;
use crate::record::names::*;
use crate::record::{Run, Values};

const MAX_THREADS: usize = 1024;
const MAX_TRIES: u32 = 5;
const PARTIAL: &str = "the process has ended, or a child was not waited for";

/// The event sets of each thread. The first has the events that are not a thread's.
struct Threads(Vec<EventSets>);

impl Threads {
    /// A thread that starts before its parent has counters gets none. So this begins anew if one
    /// has started meanwhile. It also says whether it has got them all in the end.
    fn open_all(plan: &Plan, process: &Attached, pid: i32, run: &mut Run) -> Result<(Self, bool)> {
        let list = || Vec::from_iter(Tasks::of(pid, false).thread_ids());
        let mut ids = list();
        let mut tries = 0;
        loop {
            ensure!(
                ids.len() <= MAX_THREADS,
                "process {pid} has more than {MAX_THREADS} threads"
            );
            *run = Run::default();
            let threads = Self::open(plan, process.first_thread().unwrap_or(pid), &ids, run)?;
            let opened = BTreeSet::from_iter(std::mem::replace(&mut ids, list()));
            let has_all = ids.iter().all(|id| opened.contains(id));
            tries += 1;
            if has_all || tries == MAX_TRIES {
                return Ok((threads, has_all));
            }
        }
    }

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
            let mut sets = EventSets::new(thread);
            let mut of_thread = Run::default();
            events
                .iter()
                .try_for_each(|name| sets.require(name, &mut of_thread))?;
            if Path::new(&format!("/proc/{thread}")).exists() {
                run.unknown.extend(of_thread.unknown);
                all.push(sets);
            }
        }
        Ok(Self(all))
    }

    /// An event that one thread lacks is unknown.
    fn read_into(&mut self, run: &mut Run) {
        for sets in &mut self.0 {
            let mut of_thread = Run::default();
            sets.read_into(&mut of_thread);
            run.unknown.extend(of_thread.unknown);
            for (name, value) in of_thread.values {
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
        .fold([0; 3], |[user, system, faults], account| {
            [
                user + account.user_ticks * TICK_NS,
                system + account.system_ticks * TICK_NS,
                faults + account.faults,
            ]
        })
}

pub fn measure(plan: &Plan, pid: i32, signals: &mut Signals) -> Result<Run> {
    let mut process = Attached::to(pid)?;
    let mut run = Run::default();
    let (mut threads, has_all) = Threads::open_all(plan, &process, pid, &mut run)?;
    let profile = plan
        .keeps_profile
        .then(|| Brief::prepare(pid, false))
        .transpose()?;
    let first_started = Instant::now();
    for sets in &mut threads.0 {
        sets.start(&mut run);
    }
    let mut sampler = Sampler::new(pid, false, plan.keeps_timeline);
    let mut io = TreeIo::default();
    io.update(sampler.tasks.processes());
    let before = accounts(&sampler);
    let times = whole_guest::cpu_times();
    let start = Instant::now();
    sampler.start(start, threads.0[0].events_of(vpapi::Source::Vpmu).is_some());
    if threads.0[0].uses_cpu_totals() {
        sampler.slow_down();
    }
    process.limit_to(&plan.command)?;
    let profile = profile.map(|profile| profile.start(start)).transpose()?;
    let mut after = before;
    let mut intervals = plan.interval.map(|ms| Intervals::new(start, ms));
    let mut update = |sampler: &Sampler, process: &Attached, io: &mut TreeIo| {
        let now = accounts(sampler);
        if !process.has_ended() {
            after = now;
            io.update(sampler.tasks.processes());
        }
    };
    loop {
        let next = intervals
            .as_ref()
            .map_or(sampler.next, |due| due.next.min(sampler.next));
        if process.wait(signals, Some(next))? {
            break;
        }
        if let Some(intervals) = &mut intervals {
            intervals.print_if_due(|| {
                sampler.tasks.list();
                update(&sampler, &process, &mut io);
                let mut values = threads.read();
                io.correct(&mut values);
                values
            });
        }
        if sampler.sample_if_due(|| threads.read()) {
            update(&sampler, &process, &mut io);
            for sets in &mut threads.0 {
                sets.check_vpmu();
            }
        }
    }
    let end = Instant::now();
    threads.read_into(&mut run);
    let longest = first_started.elapsed();
    if !has_all {
        threads.0[0].add_gap_to_perf_events(&mut run, "threads kept starting while stat attached");
    }
    let profile = profile.map(|profile| profile.stop(end));
    let stopped = sampler.stop(end, &run.values);
    update(&sampler, &process, &mut io);
    io.correct(&mut run.values);
    let times = whole_guest::cpu_times().zip(times);
    let [user_ns, system_ns, faults] =
        [0, 1, 2].map(|index| after[index].saturating_sub(before[index]).cast_signed());
    // Each process has four times in ticks, and perf's clocks ran from before the first reading.
    let ticks = 4 * sampler.tasks.processes().len() as u64 + 1;
    let early_ns = i64::try_from((start - first_started).as_nanos())?;
    let usage = Usage {
        user_ns,
        system_ns,
        faults,
        rounding_ns: (ticks * TICK_NS).cast_signed() + early_ns * i64::try_from(threads.0.len())?,
        has_survivors: process.has_ended(),
        ..Usage::default()
    };
    let wall_ns = i64::try_from((end - start).as_nanos())?;
    (plan.figures).complete(
        &mut run,
        wall_ns,
        whole_guest::between(times),
        &usage,
        PARTIAL,
    );
    // The process runs on while its counters are started and read, which a silent agent makes slow.
    if let Some(wall) = run.values.get_mut(WALL) {
        wall.low = Some(wall_ns);
        wall.high = Some(i64::try_from(longest.as_nanos())?);
    }
    // `/proc` has neither of these for a stretch of time, and CPU time only in ticks.
    run.values
        .retain(|name, _| ![SWITCHES, MAJOR_FAULTS, PEAK].contains(&&**name));
    run.values
        .entry(RAN.into())
        .and_modify(|ran| ran.estimate = true);
    // The process ran on while `/proc` was read, and its times are rounded.
    let least_ns = (user_ns + system_ns - usage.rounding_ns).max(0);
    threads.0[0].settle(&mut run, least_ns.cast_unsigned());
    sampler.add_to(&mut run, stopped);
    run.profile = profile.and_then(Brief::hotspots);
    run.status = process.finish()?;
    Ok(run)
}
