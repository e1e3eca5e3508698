//! The release on one side of the broker, and today's build on the other. The programs that count
//! are the release's too, compiled against its headers.

use anyhow::{Context, Result};
use serde_json::Value;
use vpapi_lab::{AGENT_CONFIG, Arch, Cmd};
use vpapi_tests::released::Release;
use vpapi_tests::{Place, Places, command, skip};

/// The release, and a lab of today's programs with its test programs in the guest.
fn boot() -> Result<Option<(Release, Places)>> {
    let Some(release) = Release::build(Arch::Arm64)? else {
        skip("this clone lacks the released commit; try git fetch --unshallow");
        return Ok(None);
    };
    let lab = Places::boot(&[])?;
    for name in ["count", "laps", "sampled"] {
        lab.plain.put(release.program(Arch::Arm64, name)?)?;
    }
    Ok(Some((release, lab)))
}

fn check_reads(lab: &Places) -> Result<()> {
    // In the arm64 lab an instruction takes one cycle.
    for options in ["-e PAPI_TOT_INS,PAPI_TOT_CYC", "-r 10000000", "-N spin"] {
        let readings = lab.measure(Place::Broker, &format!("count -n 100000000 {options}"))?;
        let (_real_time, counts) = readings.split_last().context("no readings")?;
        assert_eq!(counts.len(), options.split(',').count());
        for count in counts {
            count.assert_within(0.1, "broker");
            assert_eq!(count.gap, 0, "{count:?}");
        }
    }
    Ok(())
}

/// The name of each region of `laps.c` is its length.
fn check_regions(lab: &Places) -> Result<()> {
    let cmd = Cmd::sh("laps 50 1000000 && cat papi_hl_output/*").brokered();
    let report = lab.plain.check(cmd.env("PAPI_EVENTS", "PAPI_TOT_INS"))?;
    let report: Value = serde_json::from_str(&report)?;
    let event = &report["event_definitions"]["PAPI_TOT_INS"];
    assert_eq!(event["source"], "broker");
    let regions = report["threads"]["0"]["regions"].as_object();
    let regions = regions.context("no regions")?;
    assert_eq!(regions.len(), 50);
    for region in regions.values() {
        let number = |key: &str| anyhow::Ok(region[key].as_str().unwrap_or("").parse::<u64>()?);
        let (truth, count) = (number("name")?, number("PAPI_TOT_INS")?);
        assert!(count.abs_diff(truth) <= truth / 100, "{region}");
    }
    Ok(())
}

/// `sampled.c` spends 60%, 30% and 10% of its cycles in three functions.
fn check_samples(lab: &Places) -> Result<()> {
    for how in ["overflow", "sample"] {
        let line = format!("sampled 50000000 {how} PAPI_TOT_CYC 500000");
        let output = lab.plain.check(command(&line).brokered())?;
        print!("{how}: {output}");
        let sampled: Value = serde_json::from_str(&output)?;
        assert_eq!(sampled["source"], "broker");
        for problem in ["wrong", "lost", "flaws"] {
            assert_eq!(sampled[problem], 0, "{problem}: {output}");
        }
        for (function, expected) in [60, 30, 10, 0].into_iter().enumerate() {
            let samples = sampled["parts"][function].as_u64().context("no samples")?;
            assert!(samples.abs_diff(expected) <= 3, "{output}");
        }
    }
    Ok(())
}

fn check(lab: &Places) -> Result<()> {
    check_reads(lab)?;
    check_regions(lab)?;
    check_samples(lab)
}

#[test]
#[ignore = "slow: run by make test-slow"]
fn the_released_library_works_with_todays_agent() -> Result<()> {
    let Some((release, lab)) = boot()? else {
        return Ok(());
    };
    release.install(&lab.plain)?;
    check(&lab)
}

#[test]
#[ignore = "slow: run by make test-slow"]
fn todays_library_works_with_the_released_agent() -> Result<()> {
    let Some((release, mut lab)) = boot()? else {
        return Ok(());
    };
    lab.agent.kill()?;
    release.install(&lab.host)?;
    lab.agent = lab.host.start_agent(AGENT_CONFIG)?;

    // That agent does not know of laps that end in no mark.
    lab.plain
        .check(command("vpapi record -g -- sampled 300000000").brokered())?;
    let report = lab.plain.check(command("vpapi report -n 1"))?;
    let row = report.lines().find(|line| line.ends_with(" sixty"));
    let ipc = row.and_then(|row| row.split_whitespace().nth(5));
    let ipc: f64 = ipc.with_context(|| report.clone())?.parse()?;
    assert!(
        (ipc - 1.0).abs() < 0.05 && !report.contains("missing"),
        "{report}"
    );
    check(&lab)
}
