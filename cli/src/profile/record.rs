//! `vpapi record`: samples a command, with all its threads and children.

use std::ffi::OsString;
use std::fs::File;
use std::io::Write;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::time::Instant;

use anyhow::{Context, Result, bail};
use clap::value_parser;
use vpapi::ErrorKind;
use vpapi::sampling::{Pace, Precision, Sampler, Settings, Subject};
use vpapi_counters::job::Job;

use super::backup::Backup;
use super::events::{self, CYCLES, INSTRUCTIONS, TASK_CLOCK};
use super::heading::heading;
use super::real_time::{self, Profiler};
use super::replay::Replay;
use super::symbols::Symbols;
use super::{DEFAULT_FILE, file};
use crate::attached::Attached;
use crate::child::{self, CannotRun, Signals, Suspended};
use crate::destination::Destination;
use crate::exec_watcher::{ExecWatcher, Followed};
use crate::output::replaceable;
use crate::terminal::say;

/// The bytes of stack in a sample, as in perf.
const STACK_BYTES: usize = 8192;
const FREQUENCY: u64 = 999;

#[derive(clap::Args)]
pub struct Arguments {
    /// The events to sample, with commas [default: PAPI_TOT_CYC, or real time where there are no cycles]
    #[arg(short, long)]
    event: Vec<String>,
    /// Profile the real time, with callers: user mode, the kernel and blocked time. It needs no perf
    #[arg(long, conflicts_with_all = ["event", "period", "precise", "memory"])]
    real_time: bool,
    /// Take about this many samples in each second [default: 999, and for real time up to 199]
    #[arg(short = 'F', long, value_name = "HZ", value_parser = value_parser!(u64).range(1..))]
    frequency: Option<u64>,
    /// Take a sample after every N events instead
    #[arg(short = 'c', long, value_name = "N", conflicts_with = "frequency", value_parser = value_parser!(u64).range(1..))]
    period: Option<u64>,
    /// Record each sample's callers, by their frame pointers
    #[arg(short = 'g', long)]
    call_chains: bool,
    /// Record callers by frame pointers (fp), or from a copy of the stack (dwarf, or dwarf,BYTES)
    #[arg(long, value_name = "HOW", value_parser = stack_bytes)]
    call_graph: Option<usize>,
    /// Use PEBS or IBS, so that each sample has the exact instruction
    #[arg(long)]
    precise: bool,
    /// Also record each access's address, latency and level [default event: mem-loads]
    #[arg(long)]
    memory: bool,
    /// The size of the buffer for each CPU [default: 256, or 2048 with dwarf]
    #[arg(long, value_name = "KIB", value_parser = value_parser!(u32).range(4..=1 << 20))]
    buffer: Option<u32>,
    /// Where to write; an earlier file gets the ending .old
    #[arg(short, long, value_name = "FILE", default_value = DEFAULT_FILE)]
    output: PathBuf,
    /// Sample this running process: until it exits, until COMMAND (such as `sleep 10`) exits, or until Ctrl-C
    #[arg(short, long, value_parser = value_parser!(i32).range(1..))]
    pid: Option<i32>,
    /// The command and its arguments
    #[arg(required_unless_present = "pid", trailing_var_arg = true)]
    command: Vec<OsString>,
}

/// How much of the stack `--call-graph` stores.
fn stack_bytes(how: &str) -> Result<usize> {
    Ok(
        match how
            .to_ascii_lowercase()
            .split(',')
            .map(str::trim)
            .collect::<Vec<_>>()[..]
        {
            ["fp"] => 0,
            ["dwarf"] => STACK_BYTES,
            ["dwarf", bytes] => bytes.parse::<NonZeroUsize>()?.get(),
            _ => bail!("give fp, dwarf, or dwarf,BYTES"),
        },
    )
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let mut destination = Destination::new(&arguments.output, &Job::from_env(), file::rank_of);
    replaceable(destination.path())?;
    child::raise_descriptor_limit();
    let mut signals = Signals::block();
    let recorded = match arguments.pid {
        Some(pid) => sample_process(arguments, pid, &mut destination, &mut signals),
        None => sample_command(arguments, &mut destination, &mut signals),
    };
    let (status, missing) = match recorded {
        Ok(outcome) => outcome,
        Err(error) => return Ok(error.downcast::<CannotRun>()?.report()),
    };
    let output = &replaceable(destination.path())?;
    let mut replay = Replay::new(Symbols::of_this_machine());
    replay.read(&std::path::absolute(output)?)?;
    let appended = File::options().append(true).open(output);
    appended
        .and_then(|mut file| file.write_all(&replay.symbols.appendix()))
        .with_context(|| unwritable(output))?;
    replay.profile.paths = vec![output.clone()];
    say(format_args!("vpapi: {}", heading(&replay.finish())));
    if let Some(cause) = missing {
        say(format_args!("vpapi: samples are missing: {cause}\n"));
    }
    Ok(status.into())
}

fn unwritable(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

/// The exit status, and why samples are missing if some are.
type Outcome = (u8, Option<String>);

fn sample_command(
    arguments: &Arguments,
    to: &mut Destination,
    signals: &mut Signals,
) -> Result<Outcome> {
    let program = &arguments.command[0];
    let mut command = Command::new(program);
    command.args(&arguments.command[1..]);
    let suspended = Suspended::spawn(command).context("cannot start a process")?;
    let (backup, method) = create(arguments, to, Subject::Command(suspended.pid))?;
    let watcher = match method {
        Method::Events(_) => ExecWatcher::start(suspended.pid).ok(),
        Method::RealTime(_) => {
            child::adopt_orphans();
            None
        }
    };
    let release = || {
        Ok(suspended
            .release()
            .map_err(|error| CannotRun::new(program, error))?)
    };
    let (mut child, sampling) = method.start_with(release)?;
    backup.replace();
    child.wait(signals, None)?;
    let stopped = sampling.stop(child.ended_at());
    let (status, _) = child.reap()?;
    let missing = stopped.with_context(|| unwritable(to.path()))?;
    match watcher.map(ExecWatcher::finish) {
        Some(Followed::NotAll(cause)) => Ok((status, Some(cause))),
        _ => Ok((status, missing)),
    }
}

fn sample_process(
    arguments: &Arguments,
    pid: i32,
    to: &mut Destination,
    signals: &mut Signals,
) -> Result<Outcome> {
    let mut process = Attached::to(pid)?;
    let (backup, method) = create(arguments, to, Subject::Process(pid))?;
    let ((), sampling) = method.start_with(|| process.limit_to(&arguments.command))?;
    backup.replace();
    process.wait(signals, None)?;
    let missing = sampling
        .stop(Instant::now())
        .with_context(|| unwritable(to.path()))?;
    Ok((process.finish()?, missing))
}

/// How the samples will be taken.
enum Method {
    Events(Sampler),
    RealTime(Box<Profiler>),
}

/// The same, once it has begun.
enum Sampling {
    Events(Sampler),
    RealTime(real_time::Running),
}

impl Method {
    /// Starts sampling, and has `release` start the command.
    fn start_with<T>(self, release: impl FnOnce() -> Result<T>) -> Result<(T, Sampling)> {
        match self {
            Self::Events(sampler) => {
                sampler.start()?;
                Ok((release()?, Sampling::Events(sampler)))
            }
            Self::RealTime(profiler) => {
                let start = Instant::now();
                Ok((release()?, Sampling::RealTime(profiler.start(start)?)))
            }
        }
    }
}

impl Sampling {
    /// Returns why samples are missing, if the file does not say.
    fn stop(self, end: Instant) -> Result<Option<String>> {
        match self {
            Self::Events(sampler) => Ok(sampler.stop().map(|_| None)?),
            Self::RealTime(running) => Ok(running.stop(end)?),
        }
    }
}

fn create(
    arguments: &Arguments,
    to: &mut Destination,
    subject: Subject,
) -> Result<(Backup, Method)> {
    to.create(|path| {
        let path = replaceable(path)?;
        let backup = Backup::set_aside(path.clone()).with_context(|| unwritable(&path))?;
        if !arguments.real_time
            && let Some(sampler) = open(arguments, &path, subject)?
        {
            return Ok((backup, Method::Events(sampler)));
        }
        let profiler = match subject {
            Subject::Command(pid) => Profiler::create(&path, pid, true, arguments.frequency),
            Subject::Process(pid) => Profiler::create(&path, pid, false, arguments.frequency),
            _ => bail!("real time is that of a command or a process"),
        };
        let profiler = profiler.with_context(|| unwritable(&path))?;
        Ok((backup, Method::RealTime(Box::new(profiler))))
    })
}

/// `None` if no event was asked for, and neither a PMU nor a broker is there.
fn open(arguments: &Arguments, output: &Path, subject: Subject) -> Result<Option<Sampler>> {
    let frequency = Pace::Frequency(arguments.frequency.unwrap_or(FREQUENCY));
    let pace = arguments.period.map_or(frequency, Pace::Period);
    let (precision, default) = match (arguments.memory, arguments.precise) {
        (true, _) => (Precision::Memory, "mem-loads"),
        (_, true) => (Precision::Instruction, CYCLES),
        _ => (Precision::Skid, CYCLES),
    };
    let mut base = Settings::new(default, pace);
    base.subject = subject;
    base.precision = precision;
    base.call_chains = arguments.call_chains || arguments.call_graph.is_some();
    base.stack_bytes = arguments.call_graph.unwrap_or(0);
    let buffer = if base.stack_bytes > 0 { 2048 } else { 256 };
    base.buffer_bytes = arguments.buffer.unwrap_or(buffer) as usize * 1024;
    let open = |settings: &Settings| Sampler::open(settings, Some(output), None);
    let asked: Vec<_> = arguments
        .event
        .iter()
        .flat_map(|list| events::split(list))
        .collect();
    let or = |defaults: &[&str]| {
        if asked.is_empty() {
            defaults.iter().map(|&name| name.to_owned()).collect()
        } else {
            asked.clone()
        }
    };
    let wanted = or(&[default]);
    let cannot = || format!("cannot sample {}", wanted.join(", "));
    let mut error = match open(&events::sampled(&base, &wanted)) {
        Err(error) if precision == Precision::Skid => error,
        opened => return opened.map(Some).with_context(cannot),
    };
    // The host does not sample, or not like this, or not an event of several counters.
    if wanted.iter().any(|name| events::is_brokered(name)) {
        match events::counted(&base, &or(&[CYCLES, INSTRUCTIONS])).map(|settings| open(&settings)) {
            Some(Ok(sampler)) => return Ok(Some(sampler)),
            Some(Err(other)) => error = other,
            None if asked.is_empty() && !base.call_chains => {}
            None => {
                let advice = "with -F in place of -c, a timer takes the samples and the broker counts between them";
                bail!("{}: {error}; {advice}", cannot());
            }
        }
    }
    if !asked.is_empty() || ![ErrorKind::Unavailable, ErrorKind::Forbidden].contains(&error.kind())
    {
        return Err(error).with_context(cannot);
    }
    // A host with no PMU still knows the time without steal.
    let counted = events::counted(&base, &[]).and_then(|settings| open(&settings).ok());
    let sampler = match counted {
        Some(sampler) => sampler,
        None if arguments.period.is_some() => open(&events::sampled(&base, &[TASK_CLOCK.into()]))?,
        None => return Ok(None),
    };
    say(format_args!("vpapi: sampling on a timer: {error}\n"));
    Ok(Some(sampler))
}
