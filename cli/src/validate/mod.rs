//! `vpapi validate`: do this machine's counts match code of known length?

mod kernels;
mod report;
mod trials;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;

use self::kernels::Kernel;
use self::report::{EventReport, Verdict};

/// The version of the JSON report.
const FORMAT_VERSION: u32 = 1;

#[derive(clap::Args)]
pub struct Arguments {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// Fails if an event counts wrongly, or if none can be counted.
pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let cpu = trials::stay();
    let check = |event, per_round: fn(&Kernel) -> u64| {
        EventReport::new(event, trials::run(event, per_round, cpu))
    };
    let events = [
        check("PAPI_TOT_INS", |kernel| kernel.instructions),
        check("PAPI_BR_INS", |kernel| kernel.branches),
    ];

    let mut out = io::stdout().lock();
    if arguments.json {
        let json = serde_json::json!({ "version": FORMAT_VERSION, "events": events });
        writeln!(out, "{}", crate::json::text(&json)?)?;
    } else {
        events
            .iter()
            .try_for_each(|event| writeln!(out, "{event}"))?;
    }
    let mut verdicts = events
        .iter()
        .map(|event| event.verdict)
        .filter(|&verdict| verdict != Verdict::Unavailable)
        .peekable();
    let sound = verdicts.peek().is_some() && verdicts.all(|verdict| verdict != Verdict::Wrong);
    Ok(if sound {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}
