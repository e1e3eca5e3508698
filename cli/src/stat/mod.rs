//! `vpapi stat`: measures a command, with all its threads and children.

mod event_sets;
mod figures;
mod intervals;
mod regions;
mod report;
mod saver;
mod switch_budget;
mod vpmu_cost;
mod whole_guest;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use vpapi_counters::{job::Job, machine::Machine, schedstat};

use self::event_sets::EventSets;
use self::figures::{Figures, PERF_CLOCK};
use self::intervals::Intervals;
use self::regions::Collector;
use self::saver::Saver;
use self::switch_budget::SwitchBudget;
use crate::child::{self, CannotRun, Signals, Suspended};
use crate::exec_watcher::ExecWatcher;
use crate::human::duration;
use crate::record::{Description, Record, Run, names};
use crate::terminal::say;

const MAX_EVENTS: usize = 64;

#[derive(clap::Args)]
pub struct Arguments {
    /// Events to count, separated by commas; times, steal, IO and energy always are
    #[arg(short, long, default_value = "PAPI_TOT_INS,PAPI_TOT_CYC")]
    events: Vec<String>,
    /// Run the command this many times, or until it fails
    #[arg(short, long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=10_000))]
    repeats: u32,
    /// Also print the counts every MS milliseconds
    #[arg(short = 'I', long, value_name = "MS", value_parser = clap::value_parser!(u32).range(10..))]
    interval: Option<u32>,
    /// Write the run record, for `vpapi compare`
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// How the broker counts the command
    #[arg(long, value_enum, default_value_t = Count::Auto)]
    count: Count,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Count {
    /// Its threads, until they switch so often that the whole guest is the better way
    Auto,
    /// Its threads, even where that slows it down
    Threads,
    /// The whole guest, which costs nothing, and is right only if little else runs
    Guest,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let events: Vec<_> = arguments
        .events
        .iter()
        .flat_map(|list| split_events(list))
        .collect();
    ensure!(
        events.len() <= MAX_EVENTS,
        "at most {MAX_EVENTS} events can be counted"
    );
    vpapi::Config::get()?;
    let job = Job::from_env();
    let saver = arguments
        .output
        .as_deref()
        .map(|path| Saver::new(path, &job));
    let mut saver = saver.transpose()?;
    child::adopt_orphans();
    let mut measurer = Measurer {
        signals: Signals::block(),
        figures: Figures::of(&Machine::this()),
        count: match arguments.count {
            Count::Auto if job.ranks.is_some_and(|ranks| ranks > 1) => Count::Threads,
            count => count,
        },
        arguments,
        events,
    };
    let mut record = Record {
        command: arguments
            .command
            .iter()
            .map(|word| word.to_string_lossy().into())
            .collect(),
        machine: Some(Description::read(Path::new("/"))),
        job: job.ranks.is_some_and(|ranks| ranks > 1).then_some(job),
        ..Record::of(Vec::new())
    };
    let mut status = 0;
    for number in 1..=arguments.repeats {
        let mut run = match measurer.measure() {
            Ok(run) => run,
            Err(error) => {
                saver.iter_mut().try_for_each(|own| own.save(&record))?;
                return Ok(error.downcast::<CannotRun>()?.report());
            }
        };
        let wall = duration(run.values[names::WALL].number());
        if record.job.is_some() {
            // The other ranks have a `stat` of their own.
            run.missing_ranks = 0;
        }
        status = run.status;
        record.runs.push(run);
        // If this fails, so will the last one, which comes after the summary.
        let _ = saver.as_mut().map(|own| own.save_if_due(&record));
        if arguments.repeats > 1 {
            say(format_args!(
                "vpapi: run {number} of {}: {wall}\n",
                arguments.repeats
            ));
        }
        if status != 0 || measurer.signals.ending.is_some() {
            break;
        }
    }
    say(report::summary(&record, &measurer.events));
    saver.iter_mut().try_for_each(|own| own.save(&record))?;
    Ok(status.into())
}

/// Splits at the commas that are not inside `PMU/.../`.
fn split_events(list: &str) -> Vec<String> {
    let mut inside = false;
    let names = list.split(|c| {
        inside ^= c == '/';
        c == ',' && !inside
    });
    names
        .map(|name| name.trim().to_owned())
        .filter(|name| !name.is_empty())
        .collect()
}

struct Measurer<'a> {
    arguments: &'a Arguments,
    events: Vec<String>,
    figures: Figures,
    signals: Signals,
    /// `Auto` becomes what an earlier run has shown to be right.
    count: Count,
}

/// The time that the CPUs and the command had had when the counts began.
struct Start {
    busy_ns: u64,
    own_ns: u64,
}

impl Measurer<'_> {
    fn measure(&mut self) -> Result<Run> {
        let program = &self.arguments.command[0];
        let mut command = Command::new(program);
        command.args(&self.arguments.command[1..]);
        let countable = |name: &&String| vpapi::query(name, &vpapi::Options::default()).is_ok();
        let for_regions: Vec<_> = self.events.iter().filter(countable).cloned().collect();
        let collector = Collector::new(&mut command, &for_regions, self.figures.is_virtual)?;
        let suspended =
            Suspended::spawn(command, &self.signals).context("cannot start a process")?;

        let (mut run, mut sets) = (Run::default(), EventSets::new(suspended.pid));
        if self.count == Count::Guest {
            sets.prefer_whole_guest();
        }
        for name in &self.events {
            sets.require(name, &mut run)?;
        }
        self.figures.add_to(&mut sets, &mut run);
        let is_idle = || schedstat::has_more_runnable(1) == Some(false);
        if self.count == Count::Auto && self.figures.is_virtual && is_idle() {
            sets.add_standby();
        }
        let watcher = sets
            .follows_command()
            .then(|| ExecWatcher::start(suspended.pid));
        let mut watcher = watcher.and_then(Result::ok);
        let began = sets
            .may_count_whole_guest()
            .then(|| Start::of(suspended.pid))
            .flatten();
        sets.start(&mut run);
        let (before, start) = (whole_guest::cpu_times(), Instant::now());
        let mut child = suspended
            .release()
            .map_err(|error| CannotRun::new(program, error))?;
        let mut budget = sets.has_standby().then(SwitchBudget::start).flatten();
        let mut intervals = self.arguments.interval.map(|ms| Intervals::new(start, ms));
        loop {
            let checks = budget.iter().map(|own| own.next_check);
            let until = checks.chain(intervals.iter().map(|own| own.next)).min();
            if child.wait(&mut self.signals, until)? {
                break;
            }
            (intervals.iter_mut()).for_each(|own| own.print_if_due(&mut sets));
            if budget.take_if(SwitchBudget::is_exceeded).is_some() {
                self.stop_following(began.as_ref(), &mut sets, &mut run);
                (watcher.take_if(|_| !sets.follows_command())).map(ExecWatcher::finish);
            }
        }
        let wall_ns = i64::try_from(start.elapsed().as_nanos())?;
        sets.read_into(&mut run);
        let times = whole_guest::cpu_times().zip(before);
        let ended_ns = began.as_ref().and_then(|_| whole_guest::busy_ns());
        let busy_ns = times.map(|(now, then)| now.busy_ns.saturating_sub(then.busy_ns));
        let user_ns = times.map(|(now, then)| now.user_ns.saturating_sub(then.user_ns));
        if let Some(cause) = watcher.and_then(ExecWatcher::finish) {
            sets.withdraw_perf_events(&mut run, &cause);
        }

        let usage;
        (run.status, usage) = child.reap()?;
        self.figures.complete(&mut run, wall_ns, busy_ns, &usage);
        let others_ns = began.zip(ended_ns).map(|(began, ended_ns)| {
            let own_ns = (usage.user_ns + usage.system_ns).cast_unsigned();
            (ended_ns + began.own_ns).saturating_sub(began.busy_ns + own_ns)
        });
        let objection = whole_guest::objection(&run, user_ns);
        if self.arguments.count == Count::Auto && sets.prefers_whole_guest() {
            self.count = objection.as_ref().map_or(Count::Guest, |_| Count::Threads);
        }
        sets.judge_whole_guest(&mut run, others_ns, objection.as_deref());
        if let Some((events, options)) = sets.events_of(vpapi::Source::Vpmu) {
            let cost = vpmu_cost::estimate(&events, options, usage.switches, &run);
            (run.values).extend(cost.map(|cost| (names::COUNTING.to_owned(), cost)));
        }
        if let Some(clock) = run.values.get(names::TASK_CLOCK).cloned() {
            let asked = self.events.iter().find(|name| *name == PERF_CLOCK);
            run.values.extend(asked.map(|name| (name.clone(), clock)));
        }
        // It would only repeat `steal_ns`, in another unit.
        if !self.events.iter().any(|name| name == figures::KERNEL_STEAL) {
            run.values.remove(figures::KERNEL_STEAL);
        }
        match collector.collect() {
            Ok(own) => {
                (run.regions, run.processes) = (own.regions, own.processes);
                run.missing_ranks = own.missing_ranks;
            }
            Err(error) => say(format_args!("vpapi: the regions are left out: {error:#}\n")),
        }
        Ok(run)
    }

    /// Counts the whole guest from now on, if the command has been all that ran.
    fn stop_following(&self, began: Option<&Start>, sets: &mut EventSets, run: &mut Run) {
        let own_ns = sets.read_one(PERF_CLOCK).map(i64::cast_unsigned);
        let is_alone =
            |(own_ns, began): (_, &Start)| switch_budget::has_run_alone(own_ns, began.busy_ns);
        let unasked =
            Some(PERF_CLOCK).filter(|&clock| !self.events.iter().any(|name| name == clock));
        if own_ns.zip(began).is_some_and(is_alone) {
            sets.stop_following(unasked, run);
        }
    }
}

impl Start {
    fn of(process: i32) -> Option<Self> {
        let busy_ns = whole_guest::busy_ns()?;
        let thread = schedstat::Thread::at(Path::new(&format!("/proc/{process}")));
        let own_ns = thread.usage()?.busy_ns;
        Some(Self { busy_ns, own_ns })
    }
}

#[test]
fn commas_inside_an_event_do_not_split_it() {
    assert_eq!(
        split_events("cs, cpu/event=1,umask=2/u,,r11"),
        ["cs", "cpu/event=1,umask=2/u", "r11"]
    );
}
