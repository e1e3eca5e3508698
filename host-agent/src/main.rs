//! `vpapi-agent`.

use std::process::ExitCode;

use clap::Parser;
use vpapi_agent::daemon::{self, Settings};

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
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let log = tracing_subscriber::fmt().with_writer(std::io::stderr);
    log.with_max_level(arguments.log).with_target(false).init();
    daemon::run(&arguments.settings).map_or_else(
        |error| {
            eprintln!("vpapi-agent: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
