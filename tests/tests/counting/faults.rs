//! When the agent or the VM fails in mid-measurement, the program goes on and is told.

use anyhow::Result;
use vpapi_lab::{AGENT_CONFIG, Signal};
use vpapi_tests::{Measured, Places, command};

const GAP_BROKER_LOST: u32 = 3;
const GAP_CLOCK_STEPPED: u32 = 4;

/// Lets time pass in the lab.
fn pause(lab: &Places, ms: u32) -> Result<()> {
    lab.host.check(command(&format!("usleep {ms}000")))?;
    Ok(())
}

/// Runs `fault` during a region, which must end with one of `gaps`. The next must be right.
fn survives(
    lab: &mut Places,
    gaps: &[u32],
    fault: impl FnOnce(&mut Places) -> Result<()>,
) -> Result<()> {
    let mut program = lab.plain.spawn(
        command("survivor")
            .brokered()
            .env("VPAPI_TIMEOUT_MS", "200"),
    )?;
    program.wait_for("started")?;
    pause(lab, 20)?;
    fault(lab)?;
    pause(lab, 20)?;
    program.signal(Signal::USR1)?;
    let output = program.wait()?;
    assert_eq!(output.status, 0, "{output:?}");
    let [during, after] = &Measured::parse(&output.stdout)?[..] else {
        panic!("{output:?}")
    };
    println!("{during:?}");
    assert!(
        gaps.contains(&during.gap) && during.high == i64::MAX,
        "{during:?}"
    );
    assert!(
        during.value > 0 && during.value < during.truth + during.truth / 100,
        "{during:?}"
    );
    after.assert_within(0.1, "broker");
    assert_eq!(after.gap, 0);
    Ok(())
}

#[test]
fn a_measurement_survives_the_agent_and_the_vm_being_interrupted() -> Result<()> {
    let mut lab = Places::boot(&["survivor"])?;
    survives(&mut lab, &[GAP_BROKER_LOST], |lab| {
        lab.agent.kill()?;
        lab.agent = lab.host.start_agent(AGENT_CONFIG)?;
        Ok(())
    })?;
    survives(&mut lab, &[GAP_BROKER_LOST], |lab| {
        lab.agent.signal(Signal::STOP)?;
        pause(lab, 300)?;
        Ok(lab.agent.signal(Signal::CONT)?)
    })?;
    survives(&mut lab, &[GAP_CLOCK_STEPPED], |lab| {
        lab.plain.monitor("stop")?;
        pause(lab, 300)?;
        lab.plain.monitor("cont")?;
        Ok(())
    })?;
    survives(&mut lab, &[GAP_BROKER_LOST], |lab| {
        Ok(lab.plain.save_and_restore()?)
    })
}
