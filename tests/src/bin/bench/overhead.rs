//! How much the agent slows a guest down. In the lab, its own work is on the guest's CPU too.

use anyhow::Result;
use vpapi_lab::AGENT_CONFIG;
use vpapi_tests::{Place, Places, table};

/// One that only computes, and one that exits every 10,000 instructions.
const GUESTS: [&str; 2] = ["-n 1000000000 -i", "-n 200000000 -x 20000"];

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
            "the guest slows by",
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
        ("a session open", "", "PAPI_TOT_INS"),
        (
            "metering",
            "'PAPI_TOT_INS', 'PAPI_TOT_CYC'",
            "perf::TASK-CLOCK",
        ),
    ] {
        eprintln!("measuring: {title}");
        lab.agent = lab
            .host
            .start_agent(&format!("{AGENT_CONFIG}[metering]\nevents = [{metered}]\n"))?;
        let times = times(lab, event)?.into_iter().zip(&alone);
        let slower = times.map(|(time, alone)| format!("{:+.2}%", 100.0 * (time / alone - 1.0)));
        rows.add_row([title.to_owned()].into_iter().chain(slower));
        lab.agent.kill()?;
    }
    println!("\n{rows}");
    Ok(())
}
