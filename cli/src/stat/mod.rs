//! `vpapi stat`: measures a command, with all its threads and children.

mod command;
mod event_sets;
mod figures;
mod input;
mod intervals;
mod mpi;
mod plan;
mod process;
mod regions;
mod saver;
mod scheduling;
mod tree_io;
mod vpmu_cost;
mod whole_guest;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use vpapi_counters::{job::Job, machine::Machine};

pub use self::command::Measurer;
pub use self::figures::Figures;
use self::figures::{KERNEL_STEAL, PERF_CLOCK};
use self::input::Input;
pub use self::plan::{Count, Plan};
use self::saver::Saver;
use crate::attached::Attached;
use crate::child::{self, CannotRun, Signals};
use crate::human::duration;
use crate::output::Output;
use crate::record::{Description, Record, Run, names};
use crate::terminal::say;
use crate::{destination, metrics, profile, show};

const MAX_EVENTS: usize = 64;

#[derive(clap::Args)]
pub struct Arguments {
    /// Events to count, separated by commas; times, steal, IO and energy are always measured
    #[arg(short, long, default_value = "PAPI_TOT_INS,PAPI_TOT_CYC")]
    events: Vec<String>,
    /// Groups of metrics, separated by commas: ipc, flops, cache, branch, topdown
    #[arg(short = 'M', long, value_name = "GROUPS", value_delimiter = ',')]
    metrics: Vec<String>,
    /// Run the command this many times, or until it fails
    #[arg(short, long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=10_000))]
    repeats: u32,
    /// Also print the counts every MS milliseconds
    #[arg(short = 'I', long, value_name = "MS", value_parser = clap::value_parser!(u32).range(10..))]
    interval: Option<u32>,
    /// Write the run record, for `vpapi compare`
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Whether the host's agent counts the command's threads or the whole guest
    #[arg(long, value_enum, default_value_t = Count::Auto)]
    count: Count,
    /// Also write a page with charts
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Also profile the real time, and keep the hot functions with their kinds of code
    #[arg(long)]
    profile: bool,
    /// Also print each thread's time
    #[arg(long)]
    per_thread: bool,
    /// Print JSON in place of the tables, with the ledger and the findings. It goes to standard error too
    #[arg(long)]
    json: bool,
    /// Measure this running process: until it exits, until COMMAND (such as `sleep 10`) exits, or until Ctrl-C
    #[arg(short, long, conflicts_with = "count", value_parser = clap::value_parser!(i32).range(1..))]
    pid: Option<i32>,
    /// The command and its arguments
    #[arg(required_unless_present = "pid", trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let metrics = metrics::named(&arguments.metrics)?;
    let mut events: Vec<_> = (arguments
        .events
        .iter()
        .flat_map(|list| profile::events::split(list)))
    .collect();
    for name in metrics::events(&metrics) {
        if !events.iter().any(|event| event == name) {
            events.push(name.into());
        }
    }
    ensure!(
        events.len() <= MAX_EVENTS,
        "at most {MAX_EVENTS} events can be counted"
    );
    vpapi::Config::get()?;
    let job = Job::from_env();
    let is_rank = job.ranks.is_some_and(|ranks| ranks > 1);
    let saver = arguments
        .output
        .as_deref()
        .map(|path| Saver::new(path, &job));
    let mut saver = saver.transpose()?;
    (arguments.html.as_deref()).map(Output::new).transpose()?;
    let is_repeated = arguments.repeats > 1 && arguments.pid.is_none();
    let input = is_repeated.then(Input::watch).transpose()?;
    child::raise_descriptor_limit();
    child::adopt_orphans();
    let mut signals = Signals::block();
    let plan = Plan {
        command: arguments.command.clone(),
        events,
        figures: Figures::of(&Machine::this()),
        count: arguments.count,
        interval: arguments.interval,
        keeps_timeline: saver.is_some() || arguments.html.is_some(),
        keeps_profile: arguments.profile,
        is_silent: false,
        rank: is_rank.then(|| job.rank.unwrap_or(0)),
    };
    let words = arguments
        .command
        .iter()
        .map(|word| word.to_string_lossy().into());
    let mut record = Record {
        command: match arguments.pid {
            Some(pid) => Attached::to(pid)?.words(),
            None => words.collect(),
        },
        machine: Some(Description::read(Path::new("/"))),
        job: is_rank.then_some(job),
        host: is_rank.then(node_name),
        unfinished: is_rank,
        environment: threading_variables(arguments.pid),
        ..Record::of(Vec::new())
    };
    let mut measurer = Measurer::new(&plan);
    let mut status = 0;
    let mut rewound = Ok(());
    for number in 1..=arguments.repeats {
        let measured = match arguments.pid {
            Some(pid) => process::measure(&plan, pid, &mut signals),
            None => measurer.measure(&mut signals),
        };
        let mut run = match measured {
            Ok(run) => run,
            Err(error) => {
                saver.iter_mut().try_for_each(|saver| saver.save(&record))?;
                return Ok(error.downcast::<CannotRun>()?.report());
            }
        };
        keep_what_was_asked(&mut run, &plan);
        metrics::add_to(&mut run, &metrics);
        let wall = duration(run.values[names::WALL].number());
        status = run.status;
        record.runs.push(run);
        let mut is_last = number == arguments.repeats || status != 0 || signals.ending.is_some();
        if !is_last && let Some(input) = &input {
            rewound = input.rewind();
            is_last = rewound.is_err();
        }
        record.unfinished &= !is_last;
        // An error is left to the final save, which meets it again after the summary is shown.
        let _ = saver.as_mut().map(|saver| saver.save_if_due(&record));
        if arguments.repeats > 1 && !arguments.json && plan.rank.unwrap_or(0) == 0 {
            say(format_args!(
                "vpapi: run {number} of {}: {wall}\n",
                arguments.repeats
            ));
        }
        if is_last {
            break;
        }
    }
    // Thousands of tables would help nobody, so a job that keeps a record prints only that.
    let is_part = is_rank && saver.is_some();
    let is_own = |(path, rank): (&Path, _)| destination::has_number(path, rank);
    let summary = |record: &Record, per_thread| {
        if arguments.json {
            show::json(record)
        } else {
            Ok(show::summary(record, &plan.events, per_thread))
        }
    };
    if !is_part
        || arguments
            .output
            .as_deref()
            .zip(plan.rank)
            .is_some_and(is_own)
    {
        say(summary(&record, arguments.per_thread)?);
    }
    saver.iter_mut().try_for_each(|saver| saver.save(&record))?;
    let job = match saver {
        Some(saver) if is_part => saver.merge_if_last(&record, &metrics)?,
        _ => None,
    };
    if let Some(job) = &job {
        say(summary(job, false)?);
    }
    let shown = job
        .as_ref()
        .or((!is_part && plan.rank.unwrap_or(0) == 0).then_some(&record));
    if let Some((path, record)) = arguments.html.as_ref().zip(shown) {
        Output::new(path)?.write(&show::page(record, &plan.events))?;
    }
    rewound.map(|()| status.into())
}

/// The variables that set the number of a command's threads and their binding. Those of a running
/// process may be any.
fn threading_variables(running: Option<i32>) -> BTreeMap<String, String> {
    let mut variables = BTreeMap::new();
    if running.is_some() {
        return variables;
    }
    for (name, value) in std::env::vars_os() {
        let name = name.to_string_lossy();
        let is_of_openmp = ["OMP_", "GOMP_", "KMP_"]
            .iter()
            .any(|prefix| name.starts_with(prefix));
        if is_of_openmp || name.ends_with("_NUM_THREADS") {
            variables.insert(name.into(), value.to_string_lossy().into());
        }
    }
    variables
}

/// Slurm's name for this node, or else its own.
fn node_name() -> String {
    let host_name = |_| rustix::system::uname().nodename().to_string_lossy().into();
    std::env::var("SLURMD_NODENAME").unwrap_or_else(host_name)
}

fn keep_what_was_asked(run: &mut Run, plan: &Plan) {
    if let Some(clock) = run.values.get(names::TASK_CLOCK).cloned() {
        let asked = plan.events.iter().find(|name| *name == PERF_CLOCK);
        run.values.extend(asked.map(|name| (name.clone(), clock)));
    }
    // It would only repeat `steal_ns`, in another unit.
    if !plan.events.iter().any(|name| name == KERNEL_STEAL) {
        run.values.remove(KERNEL_STEAL);
    }
    if plan.rank.is_some() {
        // The other ranks have a `stat` of their own.
        run.missing_ranks = 0;
    }
}
