//! `vpapi-agent`.

use std::{io, process::ExitCode};

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use vpapi_agent::{
    attach, check,
    daemon::{self, Settings},
    resctrl_groups,
    selftest::{self, Verdict},
    separation,
};

/// Serves KVM guests their counters, and reports steal, IO and energy for each VM.
///
/// It listens only where its configuration or flags say. SIGHUP reloads the configuration.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    #[command(flatten)]
    settings: Settings,
    /// The least that is logged: error, warn, info, debug or trace
    #[arg(long, env = "VPAPI_LOG", default_value = "info", value_name = "LEVEL")]
    log: tracing::Level,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Explain what this host allows, and how to fix the rest. Fails only on a bad configuration
    Check(check::Arguments),
    /// Hot-plug a vsock device and a shared page into running libvirt domains, such as OpenStack's instances
    AttachVsock(attach::Arguments),
    /// As root: give each VM a monitoring group in resctrl, so that the agent sees its use of cache
    /// and memory bandwidth. It runs until it is stopped
    Resctrl(resctrl_groups::Arguments),
    /// Run a tiny guest under KVM to check modes, marks, the timeline and a full PMU. Exits with 0
    /// if all work, 3 if the host has no counters for guests, and 1 otherwise
    Selftest,
    #[command(hide = true)]
    Broker,
    #[command(hide = true)]
    Manuals(vpapi_manuals::Arguments),
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let log = tracing_subscriber::fmt().with_writer(io::stderr);
    log.with_max_level(arguments.log).with_target(false).init();
    run(&arguments).unwrap_or_else(|error| {
        eprintln!("vpapi-agent: {error:#}");
        ExitCode::FAILURE
    })
}

fn run(arguments: &Arguments) -> Result<ExitCode> {
    // If this fails, perf cannot be used at all, and whatever needs it says so.
    let _ = vpapi_counters::perf::align_clock();
    match &arguments.command {
        None => daemon::run(&arguments.settings)?,
        Some(Command::Check(options)) => {
            check::run(options, &arguments.settings.load()?, &mut io::stdout())?
        }
        Some(Command::AttachVsock(options)) => attach::run(options, &mut io::stdout())?,
        Some(Command::Resctrl(options)) => resctrl_groups::run(options)?,
        Some(Command::Broker) => separation::run_broker()?,
        Some(Command::Manuals(manuals)) => manuals.write(Arguments::command())?,
        Some(Command::Selftest) => match selftest::run(&mut io::stdout())? {
            Verdict::Pass => {}
            Verdict::NoCounters => return Ok(ExitCode::from(3)),
            Verdict::Fail => return Ok(ExitCode::FAILURE),
        },
    }
    Ok(ExitCode::SUCCESS)
}
