//! `vpapi validate`: do this machine's counts match code of known length?

mod full_pmu;
mod kernels;
mod report;
mod trials;

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use vpapi_counters::{machine::Machine, report_header};
use vpapi_snapshot::printable;

use self::full_pmu::FullPmu;
use self::kernels::{KERNELS, Kernel, SYSTEM_CALLS};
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
    let cpu = trials::pin_to_cpu();
    let check = |event, kernels: &[Kernel], per_round: fn(&Kernel) -> u64| {
        EventReport::new(event, trials::run(event, kernels, per_round, cpu))
    };
    let events = [
        check(
            "PAPI_TOT_INS",
            &[&KERNELS[..], &[SYSTEM_CALLS]].concat(),
            |kernel| kernel.instructions,
        ),
        check("PAPI_BR_INS", &KERNELS, |kernel| kernel.branches),
    ];
    let counts = events[0].verdict != Verdict::Unavailable;
    let full_pmu = counts.then(FullPmu::run).transpose()?;
    let machine = report_header::facts(&Machine::this());

    let mut out = io::stdout().lock();
    if arguments.json {
        let json = serde_json::json!({
            "version": FORMAT_VERSION,
            "machine": BTreeMap::from_iter(machine),
            "events": events,
            "full_pmu": full_pmu,
        });
        writeln!(out, "{}", vpapi_snapshot::printable_json(&json)?)?;
    } else {
        for (name, value) in machine {
            writeln!(out, "{name:8}{}", printable(&value))?;
        }
        events
            .iter()
            .try_for_each(|event| write!(out, "\n{event}"))?;
        full_pmu
            .iter()
            .try_for_each(|full| write!(out, "\n{full}"))?;
    }
    let mut verdicts = events
        .iter()
        .map(|event| event.verdict)
        .chain(full_pmu.map(|full| full.verdict))
        .filter(|&verdict| verdict != Verdict::Unavailable)
        .peekable();
    let sound = verdicts.peek().is_some() && verdicts.all(|verdict| verdict != Verdict::Wrong);
    Ok(if sound {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}
