//! How much the agent slows a guest down. In the lab, its own work is on the guest's CPU too.

use anyhow::{Result, ensure};
use vpapi_lab::AGENT_CONFIG;
use vpapi_snapshot::Snapshot;
use vpapi_tests::{Place, Places, command, table};

/// One that only computes, and one that exits every 10,000 instructions.
/// Both run for seconds, so that what the agent does now and then is in every run.
const GUESTS: [&str; 2] = ["-n 3000000000 -i", "-n 2000000000 -x 200000"];

pub fn of_the_agent(lab: &mut Places) -> Result<()> {
    let times = |lab: &Places, event: &str| -> Result<Vec<f64>> {
        let time = |guest| lab.measure(Place::Broker, &format!("count -e {event} {guest}"));
        GUESTS
            .iter()
            .map(|guest| Ok(time(guest)?[1].value as f64))
            .collect()
    };
    lab.agent.kill()?;
    let alone = times(lab, "perf::TASK-CLOCK")?;
    let mut rows = table(
        &[
            &format!("an {} guest slows by", lab.host.arch()),
            "compute-bound",
            "an exit every 10,000 instructions",
        ],
        1,
    );
    for (title, metered, event) in [
        (
            "agent, with no session and no metering",
            "",
            "perf::TASK-CLOCK",
        ),
        (
            "metering",
            "'PAPI_TOT_INS', 'PAPI_TOT_CYC'",
            "perf::TASK-CLOCK",
        ),
    ] {
        eprintln!("measuring: {title}");
        lab.agent = lab.host.start_agent(&format!(
            "{AGENT_CONFIG}[operator]\n[metering]\nevents = [{metered}]\n"
        ))?;
        let seen = Snapshot::from_json(lab.host.check(command("vpapi vms --json"))?.as_bytes())?;
        ensure!(
            (seen.agent.metering_counters == 0) == metered.is_empty(),
            "the agent does not meter as it was told"
        );
        let times = times(lab, event)?.into_iter().zip(&alone);
        let slower = times.map(|(time, alone)| format!("{:+.2}%", 100.0 * (time / alone - 1.0)));
        rows.add_row([title.to_owned()].into_iter().chain(slower));
        lab.agent.kill()?;
    }
    println!("\n{rows}");
    Ok(())
}
