//! `vpapi`. Each subcommand is a module with an `Arguments` and a `run`.

mod agent;
mod human;
mod top;
mod validate;
mod vms;

use std::{io, process::ExitCode};

use clap::Parser;

/// Performance counters, steal, IO and energy, in and around virtual machines.
#[derive(Parser)]
#[command(name = "vpapi", version)]
enum Command {
    /// Watch this host's VMs, down to their vCPUs
    Top(top::Arguments),
    /// Check this machine's counts against code of known length
    Validate(validate::Arguments),
    /// List this host's VMs, with their totals
    Vms(vms::Arguments),
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Top(arguments) => top::run(&arguments),
        Command::Validate(arguments) => validate::run(&arguments),
        Command::Vms(arguments) => vms::run(&arguments),
    };
    outcome.unwrap_or_else(|error| {
        let kind = error.downcast_ref().map(io::Error::kind);
        // The reader of a pipe has seen enough.
        if kind == Some(io::ErrorKind::BrokenPipe) {
            return ExitCode::SUCCESS;
        }
        eprintln!("vpapi: {error:#}");
        ExitCode::FAILURE
    })
}
