//! The command `vpapi`, as a library so that the fuzz targets can call it.
//!
//! Each subcommand is a module with an `Arguments` and a `run`.

mod ab;
mod advice;
mod agent;
mod attached;
mod blame;
mod causes;
mod child;
mod compare;
mod destination;
mod doctor;
mod enable_page;
mod events;
mod exec;
mod exec_watcher;
#[cfg(test)]
mod fixture;
mod hotspot_rows;
mod human;
mod import;
mod ledger;
mod metrics;
mod output;
mod page;
mod probe;
mod profile;
mod record;
mod recover;
mod show;
mod stat;
mod statistics;
mod table;
mod tasks;
mod terminal;
mod top;
mod usage;
mod validate;
mod vms;
mod why;

use std::{ffi::OsString, io, process::ExitCode};

use clap::{CommandFactory, Parser};

/// Performance counters, steal, IO and energy, in and around virtual machines.
#[derive(Parser)]
#[command(name = "vpapi", version)]
enum Command {
    /// Say what can be measured here, and how to get the rest
    Doctor(doctor::Arguments),
    /// List the events that can be counted here, with their sources
    Events(events::Arguments),
    /// Measure a command, with all its threads and children
    Stat(stat::Arguments),
    /// Profile a command, with all its threads and children, into a perf.data file
    Record(profile::record::Arguments),
    /// Show the hot functions of a recording, or how two differ
    Report(profile::report::Arguments),
    /// Run a program that was built for PAPI on this library
    Exec(exec::Arguments),
    /// Explain the difference in time between runs
    Compare(compare::Arguments),
    /// Run two commands in turn, until it is clear which is slower and by how much
    Ab(ab::Arguments),
    /// Measure what this machine delivers: its clock, arithmetic, memory, exits and noise
    Probe(probe::Arguments),
    /// Show one run record, with its findings
    Show(show::Arguments),
    /// Write the region reports of a job that was killed, from its journals
    Recover(recover::Arguments),
    /// Watch this host's VMs, down to their vCPUs
    Top(top::Arguments),
    /// Ask Prometheus what each VM or project used in a period
    Usage(usage::Arguments),
    /// Check this machine's counts against code of known length
    Validate(validate::Arguments),
    /// List this host's VMs, with their totals
    Vms(vms::Arguments),
    /// Say what slowed a VM or this host, who did it, and what to do
    Why(why::Arguments),
    /// In a guest, as root: let all users read the shared page. The packages have udev do this
    EnablePage,
    #[command(hide = true)]
    Manuals(vpapi_manuals::Arguments),
}

pub use self::advice::catalogue as findings;

/// Runs a command line, whose first word is the program's name.
pub fn run(words: impl IntoIterator<Item = OsString>) -> ExitCode {
    let outcome = match Command::parse_from(words) {
        Command::Doctor(arguments) => doctor::run(&arguments),
        Command::Events(arguments) => events::run(&arguments),
        Command::Stat(arguments) => stat::run(&arguments),
        Command::Record(arguments) => profile::record::run(&arguments),
        Command::Report(arguments) => profile::report::run(&arguments),
        Command::Exec(arguments) => exec::run(&arguments),
        Command::Compare(arguments) => compare::run(&arguments),
        Command::Ab(arguments) => ab::run(&arguments),
        Command::Probe(arguments) => probe::run(&arguments),
        Command::Show(arguments) => show::run(&arguments),
        Command::Recover(arguments) => recover::run(&arguments),
        Command::Top(arguments) => top::run(&arguments),
        Command::Usage(arguments) => usage::run(&arguments),
        Command::Validate(arguments) => validate::run(&arguments),
        Command::Vms(arguments) => vms::run(&arguments),
        Command::Why(arguments) => why::run(&arguments),
        Command::EnablePage => enable_page::run(),
        Command::Manuals(arguments) => arguments
            .write(Command::command())
            .map(|()| ExitCode::SUCCESS),
    };
    outcome.unwrap_or_else(|error| {
        let kind = error.downcast_ref().map(io::Error::kind);
        // The reader closed the pipe, as `head` does. That is no failure.
        if kind == Some(io::ErrorKind::BrokenPipe) {
            return ExitCode::SUCCESS;
        }
        terminal::say(format_args!("vpapi: {error:#}\n"));
        ExitCode::FAILURE
    })
}
